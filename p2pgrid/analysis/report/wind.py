"""Mean concentration by wind speed and direction, as in openair's polarPlot."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from p2pgrid.analysis import tracks
from p2pgrid.analysis.report.records import Record
from p2pgrid.analysis.report.sites import Site
from p2pgrid.files.measures import fold
from p2pgrid.model.datasets import Selection
from p2pgrid.model.nodes import Position
from p2pgrid.model.rows import Floats, Ints
from p2pgrid.model.sums import is_bearing
from p2pgrid.source import Source

# The surface has this many cells from its middle to each edge.
CELLS = 30
# With their units. A tidy table keeps its own names, and not all of those give one.
_SPEEDS = dict.fromkeys(["ws", "wsms", "windms", "windspeedms"], "m/s") | {
    "windspeed": "",
    "wspd": "",
}
_LEAST_HOURS = 100
_FURTHEST_M = 50_000
# No hour's mean wind is faster, so anything more is a code for a missing value.
_FASTEST = 75
# In cells. Less data is smoothed more widely.
_SMOOTHING = 2.0, 4.0
# A cell is drawn if about this many hours lie within reach of it, and this share of all.
_LEAST_NEAR, _LEAST_SHARE = 3, 1 / 4000


class Wind(NamedTuple):
    station: str
    position: Position | None
    starts_h: Ints
    # Complex: the speed, times the unit vector of the bearing that it blows from.
    vectors: NDArray[Any]
    unit: str


class Polar(NamedTuple):
    wind_from: str
    hours: int
    top_speed: float
    unit: str
    # Rows run from south to north, and columns from west to east. NaN where data is scarce.
    surface: Floats


def read(source: Source, selection: Selection, places: Mapping[str, Position | None]) -> list[Wind]:
    held = source.quantities()
    bearing = next(filter(is_bearing, held), None)
    plain = {fold(name): name for name in held}
    spelling = next((name for name in _SPEEDS if name in plain), None)
    if bearing is None or spelling is None:
        return []
    speed_name = plain[spelling]
    span = Selection(selection.start_us, selection.end_us)
    found = tracks.read(source, span, [speed_name, bearing], [bearing])
    hourly = {(track.station, track.name): track for track in found if track.step_h < 24}
    winds = []
    for (station, name), speed in hourly.items():
        if name == speed_name and (direction := hourly.get((station, bearing))):
            hours, ours, theirs = np.intersect1d(
                speed.starts_h, direction.starts_h, return_indices=True
            )
            speeds, bearings = speed.values[ours], np.angle(direction.values[theirs])
            is_kept = (speeds >= 0) & (speeds < _FASTEST)
            vectors = (speeds * np.exp(1j * bearings))[is_kept]
            winds.append(
                Wind(station, places.get(station), hours[is_kept], vectors, _SPEEDS[spelling])
            )
    return winds


def wind_at(site: Site, winds: list[Wind]) -> Wind | None:
    """Its own, or the nearest. Without positions, another's will do only if it is the only one."""
    for wind in winds:
        if wind.station.casefold() == site.name.casefold():
            return wind
    here = site.position
    away_m = {i: here.metres_to(w.position) for i, w in enumerate(winds) if here and w.position}
    if away_m and away_m[nearest := min(away_m, key=away_m.__getitem__)] <= _FURTHEST_M:
        return winds[nearest]
    return winds[0] if len(winds) == 1 and not away_m else None


def polar(record: Record, wind: Wind) -> Polar | None:
    """A Gaussian-weighted mean about each point of the plane of the wind's two components."""
    places = wind.starts_h - record.start_h
    is_inside = (places >= 0) & (places < len(record.hours))
    values, vectors = record.hours[places[is_inside]], wind.vectors[is_inside]
    values, vectors = values[~np.isnan(values)], vectors[~np.isnan(values)]
    if len(values) < _LEAST_HOURS or not (top := float(np.quantile(np.abs(vectors), 0.995))):
        return None
    edges = (np.arange(-CELLS, CELLS + 2) - 0.5) * top / CELLS
    width = float(np.clip(12 * len(values) ** (-1 / 6), *_SMOOTHING))
    counts, totals = (
        gaussian_filter(
            np.histogram2d(vectors.real, vectors.imag, [edges, edges], weights=weights)[0],
            width,
            mode="constant",
        )
        for weights in (None, values)
    )
    north, east = np.indices(counts.shape) - CELLS
    least = max(_LEAST_NEAR, _LEAST_SHARE * len(values))
    is_drawn = (counts * 2 * np.pi * width**2 >= least) & (np.hypot(north, east) <= CELLS)
    if not is_drawn.any():
        return None
    surface = np.divide(totals, counts, out=np.full_like(totals, np.nan), where=is_drawn)
    return Polar(wind.station, len(values), top, wind.unit, surface)
