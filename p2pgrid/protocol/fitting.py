"""One wave's fit: from the summaries that a node holds to a result."""

import numpy as np

from p2pgrid.mining import clouds
from p2pgrid.mining.kmeans import Pieces, merge, nearest
from p2pgrid.model.rows import Ints
from p2pgrid.protocol import pieces as wire
from p2pgrid.protocol.messages import Summary
from p2pgrid.protocol.results import Basis, Result

# The wave of a summary that is the points themselves: it serves every wave.
EXACT = 255
_MAX_WAVES = 16


def fit_wave(
    basis: Basis, start_us: int, wave: int, summaries: list[Summary], previous: Result | None
) -> Result:
    """The same summaries give the same result, whichever node fits them."""
    features = len(basis.features)
    pieces = wire.unpack(b"".join(summary.pieces for summary in summaries), features)
    if not len(pieces.counts):
        return Result(basis, start_us, wave, True, [], [], {s.owner: [] for s in summaries})
    # Each wave searches afresh, since new pieces can show that another optimum was the better.
    starts = clouds.search(pieces, basis.k, np.random.default_rng([start_us % 2**63, wave]))
    before = previous.contenders if previous else []
    starts = np.array([*(centres for centres in before if len(centres) == basis.k), *starts])
    centres, *rivals = clouds.fit(pieces, starts)
    labels = nearest(pieces.centres, centres)
    nodes, mobiles = _count_by_node(summaries, pieces, labels, len(centres))
    is_final = (
        all(summary.wave == EXACT for summary in summaries)
        or wave + 1 >= _MAX_WAVES
        or any(clouds.largest_move(earlier, centres) <= basis.delta for earlier in before)
    )
    return Result(
        basis,
        start_us,
        wave,
        is_final,
        centres.tolist(),
        (~np.isnan(merge(pieces, labels, len(centres)).centres)).tolist(),
        nodes,
        [] if is_final else [rival.tolist() for rival in rivals],
        mobiles,
    )


def _count_by_node(
    summaries: list[Summary], pieces: Pieces, labels: Ints, k: int
) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """Points per cloud, for each owner and for each mobile node, whoever held its points."""
    piece_bytes = wire.layout(pieces.centres.shape[1]).itemsize
    rows = {(False, summary.owner): row for row, summary in enumerate(summaries)}
    origins, sizes = [], []
    for summary in summaries:
        origins.append(rows[False, summary.owner])
        sizes.append(len(summary.pieces) // piece_bytes - sum(n for _, n in summary.guests))
        for name, size in summary.guests:
            origins.append(rows.setdefault((True, name), len(rows)))
            sizes.append(size)
    counts = np.zeros((len(rows), k), np.int64)
    np.add.at(counts, (np.repeat(origins, sizes), labels), pieces.counts)
    nodes, mobiles = (
        {name: counts[row].tolist() for (is_mobile, name), row in rows.items() if is_mobile == kind}
        for kind in (False, True)
    )
    return nodes, mobiles
