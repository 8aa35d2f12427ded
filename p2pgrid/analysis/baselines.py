"""What is usual at each station, by weekday and hour."""

import pandas as pd

from p2pgrid.analysis import timing
from p2pgrid.analysis.timing import WEEKDAYS
from p2pgrid.model.sums import is_bearing, is_measured
from p2pgrid.model.times import HOUR_US

_SERIES = ["station", "quantity"]
_COLUMNS = [*_SERIES, "weekday", "hour", "hours", "mean", "p10", "median", "p90"]


def by_hour_of_week(hourly: pd.DataFrame, zone: str) -> pd.DataFrame:
    clock = timing.on_clock(timing.times_us(hourly["time"]) // HOUR_US, zone)
    keys = {"weekday": clock.day_of_week, "hour": clock.hour}
    # Apart from the table's columns, which may have any name.
    index = pd.MultiIndex.from_arrays([hourly["station"], *keys.values()], names=["station", *keys])
    by_hour = hourly.drop(columns=["time", "station"]).set_axis(index).groupby(level=[0, 1, 2])
    parts = []
    for name in hourly.columns.drop(["time", "station"]):
        if is_measured(name) and not is_bearing(name):
            values = by_hour[name]
            spread = {"p10": values.quantile(0.1), "p90": values.quantile(0.9)}
            part = values.agg(hours="count", mean="mean", median="median").assign(**spread)
            parts.append(part[part["hours"] > 0].reset_index().assign(quantity=name))
    if not parts:
        return pd.DataFrame(columns=_COLUMNS)
    table: pd.DataFrame = pd.concat(parts)[_COLUMNS].sort_values(_COLUMNS[:4], ignore_index=True)
    return table.assign(weekday=table["weekday"].map(dict(enumerate(WEEKDAYS)))).round(4)


def outline(baselines: pd.DataFrame) -> pd.DataFrame:
    """A row for each series, from the means of its medians."""
    if baselines.empty:
        return pd.DataFrame()
    by_hour = baselines.groupby([*_SERIES, "hour"])["median"].mean().unstack()
    is_weekend, medians = baselines["weekday"].isin(WEEKDAYS[5:]), baselines["median"]
    weeks = baselines.assign(weekdays=medians.mask(is_weekend), weekends=medians.where(is_weekend))
    table = weeks.groupby(_SERIES).agg({"hours": "sum", "weekdays": "mean", "weekends": "mean"})
    table["lowest_hour"], table["lowest"] = by_hour.idxmin(axis=1), by_hour.min(axis=1)
    table["highest_hour"], table["highest"] = by_hour.idxmax(axis=1), by_hour.max(axis=1)
    return table.reset_index().round(4)
