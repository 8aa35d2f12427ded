"""From readings to points, and from pieces to cloud centres."""

from collections.abc import Sequence

import numpy as np

from p2pgrid.mining.kmeans import KMeans, Pieces, merge, nearest, squared_distances
from p2pgrid.mining.summaries import condense
from p2pgrid.model import flags
from p2pgrid.model.rows import UNDATED, Floats, Ints, Rows

# No sensor reads this far off its scale, and squares of anything smaller stay finite.
MAX_SCALED = 1e9
MAX_RIVALS = 2
_RIVAL_COST = 1.02
_RIVAL_DISTANCE = 0.1
_STARTS = 32
_FINALISTS = 4
_PIECES_FOR_SEARCH = 600


def step_means(rows: Rows, features: Sequence[str], scale: Sequence[float], step_us: int) -> Rows:
    """A row of feature means per step, at its first reading's time; or per row if the step is 0.

    Flagged values, rows with no feature, and rows whose time is a guess are left out.
    """
    times_us, means = _means(rows, features, scale, step_us)
    return Rows(times_us, dict(zip(features, means.T, strict=True)))


def to_points(rows: Rows, features: Sequence[str], scale: Sequence[float], step_us: int) -> Floats:
    points: Floats = _means(rows, features, scale, step_us)[1] / np.array(scale)
    return points


def _means(
    rows: Rows, features: Sequence[str], scale: Sequence[float], step_us: int
) -> tuple[Ints, Floats]:
    times_us, values = rows.times_us, np.array([flags.usable(rows, name) for name in features])
    is_usable = np.abs(values) <= MAX_SCALED * np.array(scale)[:, None]
    values = np.where(is_usable, values, np.nan)
    if not (is_kept := is_usable.any(axis=0) & (rows.numbers(UNDATED) != 1)).all():
        times_us, values = times_us[is_kept], values.compress(is_kept, axis=1)
    steps = times_us // (step_us or 1)
    # Rows that are in order and a step or more apart are their own means.
    if not step_us or (steps[1:] > steps[:-1]).all():
        return times_us, values.T
    _, first, labels = np.unique(steps, return_index=True, return_inverse=True)
    return times_us[first], merge(Pieces.of(values.T), labels, len(first)).centres


def search(pieces: Pieces, k: int, rng: np.random.Generator) -> Floats:
    """Promising starts for `fit`: the best distinct outcomes of many runs on a coarser summary."""
    kmeans = KMeans(condense(pieces, _PIECES_FOR_SEARCH))
    centres, costs = kmeans.descend(kmeans.seed(k, _STARTS, rng))
    _, distinct = np.unique(costs.astype(np.float32), return_index=True)
    return centres[distinct[:_FINALISTS]]


def fit(pieces: Pieces, starts: Floats) -> list[Floats]:
    """The cheapest centres found, then any that differ but cost nearly as little.

    Summaries blur costs, so the next wave may show that a rival is the better. Each set of centres
    is in canonical order, and has no centre without points.
    """
    found, costs = KMeans(pieces).descend(starts)
    contenders: list[Floats] = []
    for index in costs.argsort(kind="stable"):
        if contenders and (
            len(contenders) > MAX_RIVALS or costs[index] > _RIVAL_COST * costs.min()
        ):
            break
        centres = found[index][canonical_order(found[index])]
        centres = centres[np.unique(nearest(pieces.centres, centres))]
        if all(largest_move(other, centres) > _RIVAL_DISTANCE for other in contenders):
            contenders.append(centres)
    return contenders


def canonical_order(centres: Floats) -> Ints:
    order: Ints = np.lexsort([*centres.T, np.nansum(centres, axis=1)])
    return order


def largest_move(before: Floats, after: Floats) -> float:
    if len(before) != len(after):
        return np.inf
    return float(np.sqrt(squared_distances(after, before).min(axis=0).max()))


def average_clusters(descriptions: Sequence[Pieces]) -> tuple[Pieces, list[Ints]]:
    """The paper's update: count-weighted means of the nodes' corresponding clusters.

    The paper does not say which clusters correspond. Here each description is paired with those
    before it, closest pairs first. Returns the means, and where each description's clusters went.
    """
    anchors = np.empty((0, descriptions[0].centres.shape[1]))
    places: list[Ints] = []
    for description in descriptions:
        place = np.full(len(description.counts), -1)
        distances = squared_distances(description.centres, anchors)
        for _ in range(min(distances.shape)):
            anchor, cluster = np.unravel_index(distances.argmin(), distances.shape)
            place[cluster] = anchor
            distances[anchor, :] = distances[:, cluster] = np.inf
        unpaired = place < 0
        place[unpaired] = len(anchors) + np.arange(unpaired.sum())
        anchors = np.vstack([anchors, description.centres[unpaired]])
        places.append(place)
    return merge(Pieces.join(descriptions), np.concatenate(places), len(anchors)), places
