"""What sets the windows that had a pattern apart from the rest: their times, and other series.

Neighbouring windows are alike, so evidence is counted in days and weeks.
"""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from p2pgrid.analysis.timing import WEEKDAYS, on_clock
from p2pgrid.model.rows import Ints
from p2pgrid.model.sums import is_bearing
from p2pgrid.model.times import DAY_US, HOUR_US

_TURNS = 500
_LEAST_LIFT = 1.1
_LEAST_EFFECT = 0.3
_LEAST_ERRORS = 3
_LEAST_DAYS = 3


def grid_wide(hourly: pd.DataFrame) -> pd.DataFrame:
    """One series per quantity, by time. Directions are unit vectors, as complex numbers."""
    series = {}
    for name in hourly.columns.drop(["time", "station"]):
        rows = hourly.dropna(subset=name)
        values = rows[name]
        if is_bearing(name):
            values = pd.Series(np.exp(1j * np.radians(values.to_numpy())), rows.index)
        else:
            # Or a busy road's counter going down would look like a quiet hour.
            values = values - values.groupby(rows["station"]).transform("mean") + values.mean()
        series[name] = values.groupby(rows["time"]).mean()
    return pd.DataFrame(series)


class Occasions:
    """The hours that windows cover. Its methods take which of the windows had a pattern."""

    def __init__(self, starts_us: Ints, length_us: int, zone: str, series: pd.DataFrame) -> None:
        self._length_us = length_us
        self._firsts = starts_us // HOUR_US
        self._ends = (starts_us + length_us - 1) // HOUR_US + 1
        self._hours = self._covered(np.ones(len(starts_us), bool))
        self._clock = on_clock(self._hours, zone)
        self._dates = self._clock.normalize()
        self._series = series.reindex(pd.to_datetime(self._hours * HOUR_US, unit="us", utc=True))

    def _covered(self, chosen: NDArray[np.bool_]) -> Ints:
        firsts, ends = self._firsts[chosen], self._ends[chosen]
        hours = firsts[:, None] + np.arange((ends - firsts).max())
        return np.unique(hours[hours < ends[:, None]])

    def _had(self, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.isin(self._hours, self._covered(chosen))

    def when(self, chosen: NDArray[np.bool_]) -> dict[str, Any]:
        had = pd.Series(self._had(chosen), dtype=float)
        days = had.groupby(self._dates).mean()
        dates = pd.DatetimeIndex(days.index)
        mondays = dates - pd.to_timedelta(dates.day_of_week, unit="D")
        hours = had.groupby([self._dates, self._clock.hour]).mean()
        weekdays = days.groupby([mondays, dates.day_of_week]).mean()
        return {
            "days": int((days > 0).sum()),
            "hours": _favoured(hours, 24, self._length_us // HOUR_US),
            "weekdays": [WEEKDAYS[d] for d in _favoured(weekdays, 7, self._length_us // DAY_US)],
        }

    def companions(self, chosen: NDArray[np.bool_]) -> list[dict[str, Any]]:
        """The series that differ while it lasts, the strongest first."""
        had, found = self._had(chosen), []
        for name in self._series:
            values = self._series[name].to_numpy()
            sides = [side & ~np.isnan(values) for side in (had, ~had)]
            days = [self._dates[side].nunique() for side in sides]
            known = values[sides[0] | sides[1]]
            if min(days) < _LEAST_DAYS or np.allclose(known, known[0]):
                continue
            during, otherwise = (values[side].mean() for side in sides)
            effect = abs(during - otherwise) / known.std()
            if effect >= max(_LEAST_EFFECT, _LEAST_ERRORS * np.sqrt(1 / days[0] + 1 / days[1])):
                means = np.array([during, otherwise])
                means = np.angle(means, deg=True) % 360 if is_bearing(str(name)) else means
                figures = np.round([*means, effect], 4).tolist()
                keys = "series", "during", "otherwise", "effect"
                found.append(dict(zip(keys, [name, *figures], strict=True)))
        return sorted(found, key=lambda companion: -companion["effect"])


def _favoured(shares: "pd.Series[float]", parts: int, window_parts: int) -> list[int]:
    """The parts of a cycle that have more than their share, unless chance could explain it.

    `shares` is by cycle and part. Chance is each cycle turned round by a random number of
    windows, which keeps the length of episodes and loses their timing.
    """
    step = max(1, window_parts)
    if step >= parts:
        return []
    table = shares.unstack().reindex(columns=range(parts))
    excess = table.sub(table.mean(axis=1), axis=0).fillna(0).to_numpy()
    excess = excess[excess.any(axis=1)]
    rng, unevenness = np.random.default_rng(0), np.square(excess.sum(axis=0)).sum()
    for _ in range(_TURNS):
        turned = (np.arange(parts) + step * rng.integers(parts, size=(len(excess), 1))) % parts
        if np.square(np.take_along_axis(excess, turned, 1).sum(axis=0)).sum() >= 0.999 * unevenness:
            return []
    return np.flatnonzero(table.mean() >= _LEAST_LIFT * shares.mean()).tolist()


def in_words(hours: list[int], weekdays: list[str]) -> str:
    """As Mon-Fri 07-10h, 22-02h. A span of hours ends when its last one does."""
    days = _runs([WEEKDAYS.index(day) for day in weekdays], 7)
    day_spans = ("-".join(WEEKDAYS[day] for day in dict.fromkeys(run)) for run in days)
    hour_spans = (f"{first:02}-{last + 1:02}h" for first, last in _runs(hours, 24))
    return f"{', '.join(day_spans)} {', '.join(hour_spans)}".strip()


def _runs(some: list[int], parts: int) -> list[tuple[int, int]]:
    """The first and last of each unbroken run, round a cycle."""
    return [
        (first, next(at for at in itertools.count(first) if (at + 1) % parts not in some) % parts)
        for first in some
        if (first - 1) % parts not in some
    ]
