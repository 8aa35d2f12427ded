"""What mobile nodes met, by journey and by street. None of it is set against a limit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from p2pgrid.analysis.movement import AWAY_M
from p2pgrid.analysis.report import streets
from p2pgrid.analysis.report.sites import Site
from p2pgrid.files.clock import zone_named
from p2pgrid.model import flags, plane
from p2pgrid.model.datasets import Selection
from p2pgrid.model.nodes import Position
from p2pgrid.model.rows import UNDATED, Ints, Rows
from p2pgrid.model.times import SECOND_US
from p2pgrid.source import Source

SQUARE_M = 100
STREET_COLUMNS = "street", "road"
_STEP_S = 5
# A stop or a silence this long ends a journey.
_BREAK_S = 600
# Between one minute's median fix and the next. A receiver at rest wanders less.
_MOVING_M = 30
# Faster than this in m/s, a fix is wild.
_FASTEST = 100
_SUMS = "totals", "seconds"


class Travels(NamedTuple):
    # Each has a row per pollutant, and is empty if nothing travelled.
    journeys: pd.DataFrame
    squares: pd.DataFrame
    streets: pd.DataFrame
    # What `east` and `north` of the squares are counted from.
    origin: Position


def read(
    source: Source, selection: Selection, sites: Sequence[Site], roads: list[streets.Street]
) -> Travels:
    pollutants = list(selection.quantities)
    journeys: list[dict[str, Any]] = []
    squares, named, origin, finder = [], [], None, None
    for site, steps in _steps(source, selection, sites):
        fixes = steps[["lat", "lon"]].to_numpy()
        if origin is None:
            # Whole degrees, so that every report of a city has the same squares.
            origin = Position(*np.median(fixes, axis=0).round().tolist())
            finder = streets.Finder(roads, origin) if roads else None
        steps[["east", "north"]] = plane.metres(fixes, origin)
        steps = _on_journeys(steps)
        if steps.empty:
            continue
        for _, trip in steps.groupby("journey"):
            journeys += _journey(site, trip, pollutants)
        points = steps[["east", "north"]].to_numpy()
        if finder:
            steps["street"] = steps["street"].where(
                steps["street"].notna(), finder.names_at(points)
            )
        steps[["east", "north"]] = (points // SQUARE_M + 0.5) * SQUARE_M
        squares.append(_visits(steps, ["east", "north"], pollutants))
        named.append(_visits(steps, ["street"], pollutants))
    origin = origin or Position(0, 0)
    by_square = _places(squares, ["east", "north"])
    if not by_square.empty:
        middles = plane.degrees(by_square[["east", "north"]].to_numpy(), origin)
        by_square[["lat", "lon"]] = middles.round(4)
    return Travels(pd.DataFrame(journeys), by_square, _places(named, ["street"]), origin)


def _steps(
    source: Source, selection: Selection, sites: Sequence[Site]
) -> Iterator[tuple[Site, pd.DataFrame]]:
    """Each one's means over a few seconds. A warehouse may hold more than fits in memory."""
    columns = [name for name in source.quantities() if name.lower() in STREET_COLUMNS][:1]
    for group in [[site] for site in sites] if source.is_warehouse else [sites] if sites else []:
        parts = defaultdict(list)
        names = tuple(site.name for site in group)
        for table in source.tables(
            selection._replace(stations=names, quantities=(), having=("lat",))
        ):
            for station, rows in table.by_station().items():
                parts[station].append(_thinned(rows, selection.quantities, columns))
        for site in group:
            if parts[site.name] and len(steps := pd.concat(parts[site.name])):
                yield site, steps[~steps.index.duplicated()].reset_index()


def _thinned(rows: Rows, pollutants: Sequence[str], street_columns: list[str]) -> pd.DataFrame:
    rows = rows[
        plane.is_fix(rows.numbers("lat"), rows.numbers("lon")) & (rows.numbers(UNDATED) != 1)
    ]
    times_s = pd.Index(rows.times_us // (_STEP_S * SECOND_US) * _STEP_S, name="time_s")
    values = pd.DataFrame({_column(n): flags.countable(rows, n) for n in pollutants}, times_s)
    fixes = pd.DataFrame({name: rows.numbers(name) for name in ("lat", "lon")}, times_s)
    names = pd.Series(rows.texts("".join(street_columns)), times_s, object, "street")
    parts = (
        fixes.groupby(level=0).median(),
        values.groupby(level=0).mean(),
        names.groupby(level=0).first(),
    )
    return pd.concat(parts, axis=1)


def _column(pollutant: str) -> str:
    """Apart from the names that this module gives its own columns."""
    return f"of {pollutant}"


def _on_journeys(steps: pd.DataFrame) -> pd.DataFrame:
    """The steps that belong to one, with its number and the seconds that each stands for."""
    points = steps[["east", "north"]]
    settled = points.rolling(5, center=True, min_periods=1).median()
    gaps_s = steps["time_s"].diff().fillna(_STEP_S).clip(upper=_BREAK_S)
    steps = steps[_FASTEST * gaps_s >= np.hypot(*(points - settled).to_numpy().T)]
    minutes = steps.groupby(steps["time_s"] // 60)[["east", "north"]].median()
    times: Ints = minutes.index.to_numpy()
    moved_m = np.hypot(*np.diff(minutes.to_numpy(), axis=0).T)
    is_move = (moved_m > _MOVING_M) & (np.diff(times) * 60 < _BREAK_S)
    moving = np.union1d(times[:-1][is_move], times[1:][is_move])
    if not len(moving):
        return pd.DataFrame()
    breaks = np.flatnonzero(np.diff(moving) * 60 >= _BREAK_S)
    firsts, lasts = moving[np.append(0, breaks + 1)], moving[np.append(breaks, -1)]
    minute = steps["time_s"].to_numpy() // 60
    number = np.searchsorted(firsts, minute, "right") - 1
    is_inside = (number >= 0) & (minute <= lasts[number])
    steps = steps.assign(journey=number).iloc[np.flatnonzero(is_inside)]
    moves = steps.groupby("journey")[["east", "north"]].diff()
    steps["metres"] = (moves**2).sum(axis=1).pow(0.5).groupby(steps["journey"]).transform("sum")
    # Its first and last minutes may be spent mostly at rest, indoors or in a depot.
    for order in (1, -1):
        run = steps.iloc[::order]
        offsets = run[["east", "north"]] - run.groupby("journey")[["east", "north"]].transform(
            "first"
        )
        has_left = (
            (offsets**2).sum(axis=1).gt((_MOVING_M / 2) ** 2).groupby(run["journey"]).cummax()
        )
        steps = run[has_left].iloc[::order]
    trips = steps.groupby("journey")
    extent = trips[["east", "north"]].transform("max") - trips[["east", "north"]].transform("min")
    spans_s = -trips["time_s"].diff(-1)
    usual_s = spans_s.groupby(steps["journey"]).transform("median")
    # The last reading before a silence does not stand for all of it.
    steps = steps.assign(seconds=spans_s.where(spans_s <= 2 * usual_s, usual_s))
    journeys: pd.DataFrame = steps[np.hypot(*extent.to_numpy().T) > 2 * AWAY_M]
    return journeys


def _journey(site: Site, trip: pd.DataFrame, pollutants: list[str]) -> Iterator[dict[str, Any]]:
    times_s, seconds = trip["time_s"].to_numpy(), trip["seconds"].to_numpy()
    start = pd.Timestamp(times_s[0], unit="s", tz="UTC").tz_convert(
        zone_named(site.zone, "--clock")
    )
    length_s = times_s[-1] - times_s[0] + seconds[-1]
    for pollutant in pollutants:
        values = trip[_column(pollutant)].to_numpy()
        is_known = ~np.isnan(values)
        if not is_known.any():
            continue
        weights = seconds[is_known]
        _, minute = np.unique(times_s[is_known] // 60, return_inverse=True)
        totals, spans_s = (np.bincount(minute, w) for w in (values[is_known] * weights, weights))
        mean = totals.sum() / spans_s.sum()
        # The first and last minutes may be a few seconds long.
        is_whole = spans_s >= min(30, spans_s.max())
        yield {
            "station": site.name,
            "start": start.isoformat(),
            "minutes": round(length_s / 60, 1),
            "km": round(trip["metres"].iloc[0] / 1000, 2),
            "pollutant": pollutant,
            "capture": round(100 * weights.sum() / length_s, 1),
            "mean": round(mean, 2),
            "peak_minute": round((totals / spans_s)[is_whole].max(), 2),
            "exposure": round(mean * length_s / 3600, 2),
        }


def _visits(steps: pd.DataFrame, keys: list[str], pollutants: list[str]) -> pd.DataFrame:
    """A visit is one node's time in a place within one hour of one journey."""
    parts = []
    for pollutant in pollutants:
        own = steps.dropna(subset=_column(pollutant))
        own = own.assign(
            hour=own["time_s"] // 3600, totals=own[_column(pollutant)] * own["seconds"]
        )
        visits = own.groupby([*keys, "journey", "hour"], as_index=False)[list(_SUMS)].sum()
        parts.append(visits.assign(pollutant=pollutant))
    return pd.concat(parts)


def _places(visits: list[pd.DataFrame], keys: list[str]) -> pd.DataFrame:
    """Each visit counts once, so that one long wait behind a lorry does not mark a street."""
    if not sum(map(len, visits)):
        return pd.DataFrame()
    every = pd.concat(visits)
    places = every.assign(mean=every["totals"] / every["seconds"]).groupby(["pollutant", *keys])
    found = places.agg(
        visits=("mean", "size"),
        minutes=("seconds", "sum"),
        median=("mean", "median"),
        highest=("mean", "max"),
    )
    found["minutes"] /= 60
    return found.round(2).reset_index().sort_values("median", ascending=False, kind="stable")
