"""Weighted k-means on points with missing features.

A missing feature is NaN. It adds nothing to a distance and nothing to a mean, so a node that
measures one pollutant still takes part. Centres are never NaN while they are being fitted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from p2pgrid.model.rows import Floats, Ints

_MAX_ITERATIONS = 300


class Pieces(NamedTuple):
    """(centre, count) pairs. A point is a piece with a count of one."""

    centres: Floats
    counts: Ints

    @classmethod
    def of(cls, points: Floats) -> "Pieces":
        return cls(points, np.ones(len(points), np.int64))

    @classmethod
    def join(cls, parts: Sequence["Pieces"]) -> "Pieces":
        return cls(np.vstack([p.centres for p in parts]), np.concatenate([p.counts for p in parts]))


def squared_distances(points: Floats, centres: Floats) -> Floats:
    """A row per centre and a column per point, over the features that both have."""
    total = np.zeros((len(centres), len(points)))
    for feature in range(points.shape[1]):
        total += np.fmax((centres[:, feature, None] - points[:, feature]) ** 2, 0)
    return total


def nearest(points: Floats, centres: Floats) -> Ints:
    labels: Ints = squared_distances(points, centres).argmin(axis=0)
    return labels


def merge(pieces: Pieces, labels: Ints, groups: int) -> Pieces:
    """One piece per label. A feature that none of a group's pieces has stays NaN."""
    centres = np.full((groups, pieces.centres.shape[1]), np.nan)
    for feature, values in enumerate(pieces.centres.T):
        present = ~np.isnan(values)
        weight = np.bincount(labels, pieces.counts * present, groups)
        total = np.bincount(labels, pieces.counts * np.where(present, values, 0), groups)
        np.divide(total, weight, out=centres[:, feature], where=weight > 0)
    return Pieces(centres, np.bincount(labels, pieces.counts, groups).astype(np.int64))


class KMeans:
    """Runs many starts at once, as matrix products: arrays are (start, centre, feature)."""

    def __init__(self, pieces: Pieces) -> None:
        present = ~np.isnan(pieces.centres)
        self._counts = pieces.counts.astype(np.float64)
        mean = merge(pieces, np.zeros(len(present), np.int64), 1).centres[0]
        self._mean: Floats = np.nan_to_num(mean)
        # Working about the mean keeps the expanded square accurate, and fills gaps with the mean.
        self._values = np.where(present, pieces.centres - self._mean, 0)
        self._norms = (self._values**2).sum(axis=1)
        self._terms = np.vstack([present.T, -2 * self._values.T])
        self._moments = np.hstack([present, self._values]) * self._counts[:, None]

    def _excess(self, centres: Floats) -> Floats:
        """Squared distances, less the part that is the same for every centre."""
        flat = centres.reshape(-1, centres.shape[2])
        excess: Floats = np.hstack([flat**2, flat]) @ self._terms
        return excess.reshape(*centres.shape[:2], -1)

    def seed(self, k: int, starts: int, rng: np.random.Generator) -> Floats:
        """Greedy k-means++: each centre is the best of a few drawn by squared distance."""
        every = np.arange(starts)
        centres = np.empty((starts, k, self._values.shape[1]))
        odds = np.broadcast_to(self._counts, (starts, len(self._counts)))
        closest = np.full(odds.shape, np.inf)
        for index in range(k):
            cumulative = odds.cumsum(axis=1)
            draws = rng.random((starts, 2 if index else 1, 1)) * cumulative[:, -1, None, None]
            candidates = self._values[(cumulative[:, None, :] < draws).sum(axis=2)]
            distances = np.maximum(self._excess(candidates) + self._norms, 0)
            np.minimum(distances, closest[:, None, :], out=distances)
            best = (distances @ self._counts).argmin(axis=1)
            centres[:, index], closest = candidates[every, best], distances[every, best]
            odds = closest * self._counts
        return centres + self._mean

    def descend(self, starts: Floats) -> tuple[Floats, Floats]:
        """Lloyd's algorithm from each start until it stands still. Returns centres and costs."""
        centres = starts - self._mean
        _, k, features = centres.shape
        costs = np.empty(len(centres))
        moving = np.arange(len(centres))
        for _ in range(_MAX_ITERATIONS):
            current = centres[moving]
            excess = self._excess(current)
            least = excess.min(axis=1)
            costs[moving] = least @ self._counts
            belongs = excess == least[:, None, :]
            if np.count_nonzero(belongs) > least.size:
                belongs &= belongs.cumsum(axis=1) == 1  # A tie goes to the first centre.
            moments = belongs.reshape(len(moving) * k, -1).astype(np.float64) @ self._moments
            weight, total = moments[:, :features], moments[:, features:]
            flat = current.reshape(-1, features)
            moved = np.divide(total, weight, out=flat.copy(), where=weight > 0)
            centres[moving] = moved.reshape(current.shape)
            moving = moving[np.abs(moved - flat).reshape(len(moving), -1).max(axis=1) > 1e-9]
            if not len(moving):
                break
        return centres + self._mean, costs + self._norms @ self._counts
