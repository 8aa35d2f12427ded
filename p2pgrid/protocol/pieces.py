"""(centre, count) pairs on the wire: little-endian float32 features, then a uint32 count."""

from functools import cache

import numpy as np

from p2pgrid.mining.clouds import MAX_SCALED
from p2pgrid.mining.kmeans import Pieces
from p2pgrid.model.errors import MalformedError
from p2pgrid.protocol.results import MAX_POINTS_PER_NODE


@cache
def layout(features: int) -> np.dtype[np.void]:
    return np.dtype([("centre", "<f4", (features,)), ("count", "<u4")])


def pack(pieces: Pieces) -> bytes:
    packed = np.empty(len(pieces.counts), layout(pieces.centres.shape[1]))
    packed["centre"], packed["count"] = pieces
    return packed.tobytes()


def unpack(packed: bytes, features: int) -> Pieces:
    pairs = np.frombuffer(packed, layout(features))
    with np.errstate(invalid="ignore"):  # A signalling NaN is as missing as any other.
        return Pieces(pairs["centre"].astype(np.float64), pairs["count"].astype(np.int64))


def check(summaries: list[bytes], features: int, max_pieces: float = np.inf) -> None:
    """Refuse what no honest node sends. All at once, because a message holds many small ones."""
    size = layout(features).itemsize
    lengths = np.array([len(packed) for packed in summaries if packed], np.int64)
    if not len(lengths):
        return
    if (lengths % size).any() or lengths.max() > max_pieces * size:
        raise MalformedError("a summary has the wrong size")
    centres, counts = unpack(b"".join(summaries), features)
    if (np.abs(centres) > MAX_SCALED).any() or np.isnan(centres).all(axis=1).any():
        raise MalformedError("a summary has an infinite or empty centre")
    totals = np.add.reduceat(counts, (lengths.cumsum() - lengths) // size)
    if counts.min() < 1 or totals.max() > MAX_POINTS_PER_NODE:
        raise MalformedError("a summary has an impossible count")
