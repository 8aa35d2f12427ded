"""Means by hour, weekday and month on the local clock, as in openair's timeVariation."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from p2pgrid.analysis.report.records import Record, new_year_h
from p2pgrid.analysis.timing import A_MONDAY_H, on_clock
from p2pgrid.model.rows import Floats, Ints

_LEAST_FOR_INTERVAL = 4


class Curve(NamedTuple):
    means: Floats
    # Half of the 95% confidence interval of each mean. NaN where there are too few values.
    margins: Floats


class Cycles(NamedTuple):
    week: Curve
    working_day: Curve
    weekend_day: Curve
    weekdays: Curve
    months: Curve


@functools.lru_cache(maxsize=16)
def _local_hours(years: range, zone: str) -> Ints:
    hours = np.arange(new_year_h(years.start), new_year_h(years.stop))
    return np.asarray(on_clock(hours, zone), "M8[h]").astype(np.int64)


def of_records(records: Sequence[Record]) -> Cycles:
    """Of one site, or of the mean of several, each by its own clock."""
    hours, hourly = _together([(_local_hours(r.years, r.site.zone), r.hours) for r in records])
    # A site with only a publisher's daily means has no hours, and its days are already local.
    days, daily = _together(
        [(r.start_h // 24 + np.arange(len(r.days)), r.days) for r in records]
        if not len(hours)
        else [(hours // 24, hourly)]
    )
    of_week = (hours - A_MONDAY_H) % 168
    is_weekend = of_week >= 120
    return Cycles(
        _curve(of_week, hourly, 168),
        _curve(hours[~is_weekend] % 24, hourly[~is_weekend], 24),
        _curve(hours[is_weekend] % 24, hourly[is_weekend], 24),
        _curve((days - A_MONDAY_H // 24) % 7, daily, 7),
        _curve(days.astype("M8[D]").astype("M8[M]").astype(np.int64) % 12, daily, 12),
    )


def _together(runs: Sequence[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    """A mean for each time. Each run counts from its own level, so a gap in one makes no step."""
    known = [(times[~np.isnan(v)], v[~np.isnan(v)]) for times, v in runs if not np.isnan(v).all()]
    if not known:
        return np.empty(0, np.int64), np.empty(0)
    times = np.concatenate([times for times, _ in known])
    offsets = np.concatenate([values - values.mean() for _, values in known])
    counts, totals = (np.bincount(times - times.min(), weights) for weights in (None, offsets))
    level = np.mean([values.mean() for _, values in known])
    return np.flatnonzero(counts) + times.min(), totals[counts > 0] / counts[counts > 0] + level


def _curve(places: Ints, values: Floats, size: int) -> Curve:
    counts = np.bincount(places, minlength=size)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = np.bincount(places, values, size) / counts
        variances = np.bincount(places, (values - means[places]) ** 2, size) / (counts - 1)
        margins = stdtrit(counts - 1, 0.975) * np.sqrt(variances / counts)
    return Curve(means, np.where(counts >= _LEAST_FOR_INTERVAL, margins, np.nan))
