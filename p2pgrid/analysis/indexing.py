"""A day's air-quality index, as a function of tables of means."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from p2pgrid.analysis import running
from p2pgrid.model.index_values import index_of
from p2pgrid.model.indices import DAQI, Averaging, Scale, Standard
from p2pgrid.model.rows import Floats
from p2pgrid.model.sums import ENOUGH_CAPTURE

CONCENTRATION = "_concentration"
_RUNNING_HOURS = 8
_MEANS_A_DAY = {"15m": 96, "1h": 24, "8h": 24, "8h-ahead": 24, "1d": 1}


def basis(averaging: Averaging) -> str:
    """The `average` of the table that such means are taken from."""
    return "1h" if averaging.startswith("8h") else averaging


def daily_means(hourly: pd.DataFrame, pollutants: list[str]) -> pd.DataFrame:
    """For a table of hourly means that is no source's."""
    days = hourly.groupby([hourly["time"].dt.floor("D"), "station"])[pollutants]
    return days.mean().where(days.count() >= ENOUGH_CAPTURE * _MEANS_A_DAY["1h"]).reset_index()


def filled(means: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """A tidy table in order of time, with the others' values where it has none."""
    keys = ["time", "station"]
    return (
        means.set_index(keys).combine_first(others.groupby(keys).mean()).sort_index().reset_index()
    )


def daily_index(
    standard: Standard,
    means: Mapping[str, pd.DataFrame],
    among: Mapping[str, pd.DataFrame] | None = None,
) -> pd.DataFrame:
    """A row for each station and UTC day that has any mean, or any in `among`.

    `means` are tidy tables by their `average`: "15m", "1h" and "1d". Any but one may be absent.
    """
    days = pd.concat(_days(table, standard.pollutants) for table in (among or means).values())
    rows = pd.MultiIndex.from_frame(days.drop_duplicates().sort_values(["date", "station"]))
    own = {name: _pollutant(standard, name, means, rows) for name in standard.pollutants}
    indices = pd.DataFrame({name: found["index"] for name, found in own.items()})
    worst = indices.max(axis=1)
    bands = pd.cut(
        worst, [*standard.bands, np.inf], right=False, labels=list(standard.bands.values())
    )
    columns = {
        "index": worst.astype("Int64"),
        "band": bands.astype("str"),
        **{name: indices[name].astype("Int64") for name in own},
        "worst": names(indices.eq(worst, axis=0)),
        "lacking": names(indices.isna()),
        "partial": names(pd.DataFrame({name: found["is_partial"] for name, found in own.items()})),
        **{name + CONCENTRATION: found["mean"].round(6) for name, found in own.items()},
    }
    return pd.DataFrame(columns).reset_index()


def daqi_of_hours(pollutant: str, hours: Floats) -> Floats:
    """One pollutant's own index for each day, from an unbroken run of whole days' hourly means."""
    indices = [np.full(len(hours) // 24, np.nan)]
    for scale in DAQI.scales:
        if scale.pollutant == pollutant and scale.averaging != "15m":
            means = running.of_run(hours, _RUNNING_HOURS) if scale.averaging == "8h" else hours
            days = peaks(means, scale.least_means)
            if scale.averaging == "1d":
                days = running.of_run(hours, 24)[23::24]
            indices.append(index_of(scale, days, DAQI.truncates))
    return np.asarray(np.fmax.reduce(indices))


def peaks(hours: Floats, least: float) -> Floats:
    """Each day's highest, if it has that many values."""
    days = hours.reshape(-1, 24)
    return np.where((~np.isnan(days)).sum(axis=1) >= least, np.fmax.reduce(days, 1), np.nan)


def _dated(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(date=table["time"].dt.tz_convert(None).dt.floor("D"))


def _days(table: pd.DataFrame, pollutants: list[str]) -> pd.DataFrame:
    measured = table[table.filter(pollutants).notna().any(axis=1)]
    return _dated(measured)[["date", "station"]].drop_duplicates()


def _pollutant(
    standard: Standard, name: str, means: Mapping[str, pd.DataFrame], rows: pd.MultiIndex
) -> pd.DataFrame:
    scales = [scale for scale in standard.scales if scale.pollutant == name]
    found = [_daily_peaks(scale, means, rows) for scale in scales]
    highest = np.array([days["max"].to_numpy(np.float64) for days in found])
    indices = np.array(
        [
            index_of(scale, row, standard.truncates)
            for scale, row in zip(scales, highest, strict=True)
        ]
    )
    chosen = np.nan_to_num(indices, nan=-1).argmax(axis=0), np.arange(len(rows))
    is_known = ~np.isnan(indices[chosen])
    # A pollutant's first scale is the one that is meant to cover the day.
    is_whole = found[0]["count"] >= ENOUGH_CAPTURE * _MEANS_A_DAY[scales[0].averaging]
    mean = np.where(is_known, highest[chosen], np.nan)
    columns = {"index": indices[chosen], "mean": mean, "is_partial": is_known & ~is_whole}
    return pd.DataFrame(columns, rows)


def _daily_peaks(
    scale: Scale, means: Mapping[str, pd.DataFrame], rows: pd.MultiIndex
) -> pd.DataFrame:
    name, table = scale.pollutant, means.get(basis(scale.averaging))
    if table is None or name not in table:
        return pd.DataFrame({"max": np.nan, "count": 0}, rows)
    table = table[["time", "station", name]].dropna()
    if scale.averaging.startswith("8h"):
        table = running.of_table(table, name, _RUNNING_HOURS)
    if scale.averaging == "8h-ahead":
        table["time"] -= pd.Timedelta(hours=_RUNNING_HOURS - 1)
    days = _dated(table).groupby(["date", "station"])[name].agg(["max", "count"])
    return days[days["count"] >= scale.least_means].reindex(rows)


def names(is_named: pd.DataFrame) -> "pd.Series[str]":
    """For each row, its true columns' names with spaces between."""
    words = np.array([f"{name} " for name in is_named], object)
    joined = np.where(is_named.to_numpy(bool), words, "").sum(axis=1)
    return pd.Series(joined, is_named.index, "str").str.rstrip()
