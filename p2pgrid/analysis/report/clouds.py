"""The clouds of the whole period: those that the grid stored, or else found from hourly means."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from p2pgrid.analysis import recurring
from p2pgrid.mining import clouds, kmeans
from p2pgrid.mining.kmeans import Pieces
from p2pgrid.model.datasets import Selection
from p2pgrid.model.quantities import POLLUTANTS
from p2pgrid.model.rows import Floats
from p2pgrid.model.settings import CloudSettings, PatternSettings
from p2pgrid.model.times import from_iso
from p2pgrid.protocol.results import WindowReport, cloud_name
from p2pgrid.source import Source

_POINTS_FITTED = 40_000
# A pollutant is a feature if it has this share of the best measured one's hours.
_LEAST_SHARE = 1 / 3


class Clouds(NamedTuple):
    # How many the grid stored. With none, the clouds are of the sites' hourly means.
    windows: int
    features: list[str]
    scale: list[float]
    # From the cleanest to the dirtiest.
    names: list[str]
    centres: Floats
    shares: Floats
    # The share of each one's time in each cloud.
    members: dict[str, Floats]
    recurring: list[dict[str, Any]]


def stored(
    source: Source, selection: Selection, zone: str, tell: Callable[[str], None]
) -> Clouds | None:
    """None for some of the stations, since the grid's clouds are those of all."""
    if selection.stations or selection.quantities:
        return None
    every = recurring.stored_windows(source, selection, tell)
    windows = [window for window in every if _is_in(window, selection) and window.clouds]
    if not windows:
        return None
    found = [cloud for window in windows for cloud in window.clouds]
    names = [cloud.name for cloud in max(windows, key=lambda window: len(window.clouds)).clouds]
    pieces = Pieces(np.array([c.centre for c in found], float), np.array([c.count for c in found]))
    merged = kmeans.merge(pieces, np.array([names.index(c.name) for c in found]), len(names))
    homes: dict[str, Counter[str]] = defaultdict(Counter)
    for cloud in found:
        for node in cloud.nodes or ():
            homes[node][cloud.name] += 1
    patterns = recurring.find(source, every, PatternSettings(), selection, zone, selection.start_us)
    return Clouds(
        *(len(windows), windows[0].features, windows[0].scale, names, merged.centres),
        merged.counts / max(1, merged.counts.sum()),
        {node: np.array([own[n] for n in names]) / own.total() for node, own in homes.items()},
        [pattern.row for pattern in patterns],
    )


def _is_in(window: WindowReport, selection: Selection) -> bool:
    return selection.start_us <= from_iso(window.start) < selection.end_us


def of_hours(hourly: pd.DataFrame, pollutants: Sequence[str]) -> Clouds | None:
    """As a grid would find them in one long window, with the default settings."""
    counts = hourly.filter([name for name in pollutants if name in POLLUTANTS]).count()
    features = [str(name) for name, n in counts.items() if n and n >= _LEAST_SHARE * counts.max()]
    if not features:
        return None
    scale = [POLLUTANTS[name].scale for name in features]
    is_kept = hourly[features].notna().any(axis=1).to_numpy()
    points = np.column_stack([hourly[name].to_numpy(np.float64)[is_kept] for name in features])
    points /= scale
    rng = np.random.default_rng(0)
    sample = Pieces.of(points[rng.permutation(len(points))[:_POINTS_FITTED]])
    centres = clouds.fit(sample, clouds.search(sample, CloudSettings().k, rng))[0]
    parts = np.array_split(points, 1 + len(points) // _POINTS_FITTED)
    labels = np.concatenate([kmeans.nearest(part, centres) for part in parts])
    merged = kmeans.merge(Pieces.of(points), labels, len(centres))
    which, stations = pd.factorize(hourly["station"][is_kept])
    hours = np.zeros((len(stations), len(centres)))
    np.add.at(hours, (which, labels), 1)
    return Clouds(
        *(0, features, scale, [cloud_name(i, len(centres)) for i in range(len(centres))]),
        *(merged.centres * scale, merged.counts / len(points)),
        dict(zip(stations, hours / hours.sum(axis=1, keepdims=True), strict=True)),
        [],
    )
