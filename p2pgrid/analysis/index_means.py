"""`aqi`: reading the means that an index needs."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from p2pgrid.analysis import frames, index_imputed, indexing, timing
from p2pgrid.model import indices
from p2pgrid.model.datasets import Selection
from p2pgrid.model.errors import UserError
from p2pgrid.model.times import DAY_US
from p2pgrid.source import Source


def aqi(
    source: frames.Readable,
    index: str = "daqi",
    *,
    start: frames.Moment = None,
    end: frames.Moment = None,
    stations: Sequence[str] = (),
    imputed: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """A row per station and UTC day: `date`, `station`, `index`, and each pollutant's own.

    `index` is "daqi", "epa" or "eaqi". `lacking` names the pollutants that a day's index is
    without, and `partial` those seen for under 75% of the day. With `imputed`, on a table from
    `impute`, `index_with_imputed` stands beside `index`. The rest is as for `read`.
    """
    standard, selection = indices.named(index), frames.selected(start, end, stations)
    return of_source(frames.opened(source, **options), standard, selection, imputed)


def of_source(
    source: Source, standard: indices.Standard, selection: Selection, imputed: bool = False
) -> pd.DataFrame:
    """Days that the selection's times cut through are taken whole."""
    means = _read_means(source, standard, selection)
    if imputed:
        days = index_imputed.both_ways(source, standard, _wider(selection), means)
    else:
        days = indexing.daily_index(standard, means)
    starts_us = timing.times_us(days["date"])
    is_asked = (starts_us + DAY_US > selection.start_us) & (starts_us < selection.end_us)
    if not is_asked.any():
        raise UserError(
            f"{source.name} has no valid mean that the {standard.title} uses, "
            "at the stations and times asked for"
        )
    return days[is_asked].reset_index(drop=True)


def _read_means(
    source: Source, standard: indices.Standard, selection: Selection
) -> dict[str, pd.DataFrame]:
    held = source.quantities()
    scales = [scale for scale in standard.scales if scale.pollutant in held]
    if not scales:
        raise UserError(f"{source.name} has none of {', '.join(standard.pollutants)}")
    wanted: dict[str, list[str]] = {}
    for scale in scales:
        wanted.setdefault(indexing.basis(scale.averaging), []).append(scale.pollutant)
    # Every pollutant's hours, so that a day with too few still has a row that says so.
    every = _wider(selection)._replace(quantities=tuple(scale.pollutant for scale in scales))
    found = frames.averaged(source, every, ["1h", "1d"] if "1d" in wanted else ["1h"])
    if "1d" in wanted:
        found["1d"] = found["1d"].filter(["time", "station", *wanted["1d"]])
    if "15m" in wanted:
        found |= frames.averaged(source, every._replace(quantities=tuple(wanted["15m"])), ["15m"])
    return found


def _wider(selection: Selection) -> Selection:
    """Running means reach into the days on either side."""
    return selection._replace(
        start_us=selection.start_us - 2 * DAY_US, end_us=selection.end_us + 2 * DAY_US
    )
