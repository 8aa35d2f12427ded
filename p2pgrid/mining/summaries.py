"""Condensing points into a few (centre, count) pieces.

A piece only ever holds points that lack the same features, so its one count is right for every
feature that it has.
"""

from collections.abc import Sequence

import numpy as np

from p2pgrid.mining.kmeans import Pieces, merge, squared_distances
from p2pgrid.model.rows import Floats, Ints


def condense(pieces: Pieces, size: int, contenders: Sequence[Floats] = ()) -> Pieces:
    """About `size` pieces with the same counts and means as `pieces`."""
    if len(pieces.counts) <= size:
        return pieces
    labels = group(pieces, size, contenders)
    return merge(pieces, labels, int(labels.max()) + 1)


def group(pieces: Pieces, size: int, contenders: Sequence[Floats] = ()) -> Ints:
    """For each piece, which of about `size` it is to be merged into.

    Each of `contenders` is a set of cloud centres. No piece straddles a boundary of any of them,
    so their costs can be compared exactly. The pieces next to a boundary are the finest: those are
    the ones that change sides when it moves.
    """
    if len(pieces.counts) <= size:
        return np.arange(len(pieces.counts))
    # A row per feature, since a station has a few of them and can have years of points.
    values = np.ascontiguousarray(pieces.centres.T)
    is_had = np.array([not np.isnan(row).all() for row in values])
    is_had[0] = True  # A cut needs a coordinate, even if no piece has any.
    values = values[is_had]
    missing = np.isnan(values)
    kinds = (missing << np.arange(len(values))[:, None]).sum(axis=0)
    coordinates = np.where(missing, 0, values)
    weights = pieces.counts.astype(np.float64)
    margins = []
    for centres in contenders:
        if len(centres) > 1:
            cloud, lead = _nearest_and_lead(squared_distances(values.T, centres[:, is_had]))
            kinds = kinds * len(centres) + cloud
            margins.append(lead / (np.sqrt(squared_distances(centres, centres)).mean() + 1e-12))
    labels = np.searchsorted(np.unique(kinds), kinds)
    if margins:
        # Some pieces go on the shape of the whole, so that a later fit can still move far.
        labels = _split(coordinates, weights, labels, 2 * size // 5)
        margin = np.min(margins, axis=0)
        # The floor stops a point that lies on a boundary from drawing all the pieces to itself.
        margin += np.quantile(margin, 0.02) + 1e-12
        # With the margin as a coordinate, cuts run along a boundary more often than across it.
        coordinates, weights = np.vstack([coordinates, margin]), weights / margin**3
    return _split(coordinates, weights, labels, size)


def _nearest_and_lead(distances: Floats) -> tuple[Ints, Floats]:
    """For each column, the row of its least value, and how much greater the next least is."""
    first, second = distances[0], np.full(distances.shape[1], np.inf)
    nearest = np.zeros(len(first), np.int64)
    for index, row in enumerate(distances[1:], 1):
        nearest = np.where(row < first, index, nearest)
        first, second = np.minimum(first, row), np.minimum(second, np.maximum(first, row))
    return nearest, second - first


def _split(coordinates: Floats, weights: Floats, labels: Ints, size: int) -> Ints:
    """Halve the most spread-out groups, across their widest coordinate, until there are `size`."""
    every = np.arange(len(labels))
    groups = int(labels.max()) + 1
    moments, offsets = weights * coordinates, np.empty_like(coordinates)
    while groups < size:
        weight = np.bincount(labels, weights, groups)
        for x, moment, offset in zip(coordinates, moments, offsets, strict=True):
            np.subtract(x, (np.bincount(labels, moment, groups) / weight).take(labels), out=offset)
        spreads = np.array([np.bincount(labels, weights * x**2, groups) for x in offsets])
        above = offsets.take((len(labels) * spreads.argmax(axis=0)).take(labels) + every) > 0
        sides = 2 * labels + above
        divisible = np.bincount(sides, minlength=2 * groups).reshape(groups, 2).min(axis=1) > 0
        spread = spreads.sum(axis=0) * divisible
        chosen = np.argsort(-spread)[: min(size - groups, groups // 2 + 1, divisible.sum())]
        chosen = chosen[divisible[chosen]]
        if not len(chosen):
            break
        renamed = np.arange(groups).repeat(2)
        renamed[2 * chosen + 1] = groups + np.arange(len(chosen))
        labels = renamed.take(sides)
        groups += len(chosen)
    return labels
