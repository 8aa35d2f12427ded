"""Series at their own pace, hourly, daily or weekly, and putting two on the same periods."""

import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from p2pgrid.analysis import frames, timing
from p2pgrid.model import flags
from p2pgrid.model.datasets import Selection
from p2pgrid.model.rows import PERIOD, Ints, Rows, Table, is_text
from p2pgrid.model.sums import ENOUGH_CAPTURE, HOUR_S
from p2pgrid.model.times import HOUR_US
from p2pgrid.source import Source

# Real numbers, or for a bearing complex ones, whose mean is the mean of unit vectors.
Values = NDArray[Any]

# With more readings an hour than this, an hour's mean must have enough capture.
_FEW_READINGS = 2
# Opposite winds leave a vector too short to point anywhere.
_NO_DIRECTION = 1e-9
_POINTS = "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW"
_DEGREES = {point: 22.5 * place for place, point in enumerate(_POINTS.split())}


class Track(NamedTuple):
    station: str
    name: str
    # Hours since 1970, in order.
    starts_h: Ints
    values: Values
    # What each value stands for.
    step_h: int


def read(
    source: Source, selection: Selection, names: Sequence[str], bearings: Collection[str]
) -> list[Track]:
    """A track for each station and name that has any usable value."""
    selection = selection._replace(quantities=tuple(names))
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in names}
    for table in source.tables(selection):
        for name in parts:
            if name in bearings:
                table = _in_degrees(table, name)
            source.check_numbers(table.rows, name)
            parts[name].append(_hourly_totals(table, name, name in bearings))

    @functools.cache
    def valid_hours() -> dict[tuple[Any, Any], Ints]:
        return {
            (station, name): timing.times_us(rows["time"][rows[name].notna()]) // HOUR_US
            for station, rows in frames.hourly(source, selection).groupby("station")
            for name in rows.filter(list(names))
        }

    tracks = []
    for name, totals in parts.items():
        for station, rows in pd.concat(totals).groupby("station"):
            # Of hourly values and a publisher's longer means, those that cover more time.
            stated_h = int(np.bincount(rows["stated_h"], rows["stated_h"]).argmax())
            hours = rows[rows["stated_h"] == stated_h].groupby("start_h")[["total", "count"]].sum()
            means, usual_count = hours["total"] / hours["count"], hours["count"].median()
            if usual_count > _FEW_READINGS and name in bearings:
                means = means[hours["count"] >= ENOUGH_CAPTURE * usual_count]
            elif usual_count > _FEW_READINGS and stated_h == 1:
                means = means[means.index.isin(valid_hours().get((station, name), []))]
            starts_h = means.index.to_numpy(np.int64)
            step_h = stated_h if stated_h > 1 else _usual_gap_h(hours.index.to_numpy(np.int64))
            if len(means):
                tracks.append(Track(str(station), name, starts_h, means.to_numpy(), step_h))
    return tracks


def _in_degrees(table: Table, name: str) -> Table:
    """From points of the compass. Other words among them, such as "calm", are no direction."""
    stations, rows = table
    words = pd.Series(rows.texts(name), dtype="str").str.strip().str.upper()
    if not is_text(rows.columns[name]) or words.str.contains(r"\d").any():
        return table
    degrees = np.asarray(words.map(_DEGREES), np.float64)
    return Table(stations, Rows(rows.times_us, {**rows.columns, name: degrees}))


def _hourly_totals(table: Table, name: str, is_bearing: bool) -> pd.DataFrame:
    stations, rows = table
    values = flags.countable(rows, name)
    is_usable = ~np.isnan(values)
    if is_bearing:
        # Weather services write 990 or 999 for a wind with no direction.
        is_usable &= np.abs(values) <= 360
    stated_h = np.nan_to_num(rows.numbers(PERIOD)[is_usable] / HOUR_S).clip(1, 2**20)
    kept = {
        "station": stations[is_usable],
        "stated_h": stated_h.round().astype(np.int64),
        "start_h": rows.times_us[is_usable] // HOUR_US,
        "total": np.exp(1j * np.radians(values[is_usable])) if is_bearing else values[is_usable],
        "count": 1,
    }
    return pd.DataFrame(kept).groupby(["station", "stated_h", "start_h"], as_index=False).sum()


def _commonest(numbers: Ints) -> int:
    distinct, counts = np.unique(numbers, return_counts=True)
    return int(distinct[counts.argmax()])


def _usual_gap_h(starts_h: Ints) -> int:
    return _commonest(np.diff(starts_h)) if len(starts_h) > 1 else 1


def aligned(tracks: Sequence[Track], step_h: int, margin: int) -> list[Values]:
    """Each one's means in the same unbroken run of periods, with NaN in the gaps.

    The periods are those of the first track that has this step, so its weeks may start on any day.
    The run covers the time that all share, and `margin` periods on either side.
    """
    phases = (_commonest(t.starts_h % step_h) for t in tracks if t.step_h == step_h)
    origin_h = next(phases, timing.A_MONDAY_H)
    # Each goes where its middle is, so a day that summer time moves by an hour stays that day.
    periods = [(t.starts_h + (t.step_h - 1) // 2 - origin_h) // step_h for t in tracks]
    first = max(p[0] for p in periods) - margin
    length = max(0, min(p[-1] for p in periods) + margin + 1 - first)
    runs = []
    for track, places in zip(tracks, (p - first for p in periods), strict=True):
        is_inside = (places >= 0) & (places < length)
        totals = np.zeros(length, track.values.dtype)
        np.add.at(totals, places[is_inside], track.values[is_inside])
        counts = np.bincount(places[is_inside], minlength=length)
        is_valid = counts * track.step_h >= ENOUGH_CAPTURE * step_h
        if np.iscomplexobj(totals):
            counts = np.abs(totals)
            is_valid &= counts > _NO_DIRECTION
        runs.append(np.divide(totals, counts, out=np.full_like(totals, np.nan), where=is_valid))
    return runs
