"""A fixed site's record of one pollutant, as unbroken runs of hours and days over whole years."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from p2pgrid.analysis import frames, indexing, running, timing
from p2pgrid.analysis.movement import Movement
from p2pgrid.analysis.report.sites import Site
from p2pgrid.analysis.report.survey import LOSING, Survey
from p2pgrid.model import flags
from p2pgrid.model.datasets import AWAY, Selection
from p2pgrid.model.rows import PERIOD, Floats, Ints
from p2pgrid.model.sums import ENOUGH_CAPTURE
from p2pgrid.model.times import DAY_US, HOUR_US, duration_us
from p2pgrid.source import Source

# Why an hour does not count, besides a flag.
OUTSIDE, MISSING = "outside", "missing"
LOSSES = OUTSIDE, MISSING, *sorted(LOSING), AWAY
_KEPT = -1
_LEAST_HOURS = ENOUGH_CAPTURE * 24
_RUNNING = "o3", "co"

# Tidy tables by their `average`.
Means = dict[str, pd.DataFrame]


class Record(NamedTuple):
    site: Site
    pollutant: str
    is_reference: bool
    years: range
    # Each starts on 1 January of the first year, in UTC, and has NaN where there is no valid mean.
    hours: Floats
    days: Floats
    # The hours, with a publisher's daily mean standing for a day that has too few of them.
    covered: Floats
    # For the pollutants whose limits need them, and otherwise empty.
    quarters: Floats
    eight_hour_peaks: Floats
    # For each hour: its place in LOSSES, and whether it is ratified (NaN if nobody says).
    losses: NDArray[np.int8]
    ratified: NDArray[np.float32]

    @property
    def start_h(self) -> int:
        return new_year_h(self.years.start)

    def during(self, year: int, values: NDArray[Any]) -> NDArray[Any]:
        """One year of any of its runs."""
        first, end = (new_year_h(y) - self.start_h for y in (year, year + 1))
        return values[first * len(values) // len(self.hours) : end * len(values) // len(self.hours)]


def new_year_h(year: int) -> int:
    return int(np.datetime64(str(year), "h").astype(np.int64))


def year_of(hour: int) -> int:
    return int(np.datetime64(int(hour), "h").astype("M8[Y]").astype(np.int64)) + 1970


def is_during(times: "pd.Series[Any]", span: Selection) -> NDArray[np.bool_]:
    times_us = timing.times_us(times)
    return (times_us >= span.start_us) & (times_us < span.end_us)


def read_means(source: Source, selection: Selection, moved: Movement) -> Means:
    """With a day on either side, which running means reach into. Time spent away is left out."""
    wider = selection._replace(
        start_us=selection.start_us - DAY_US, end_us=selection.end_us + DAY_US
    )
    # Only a source with periods can have a publisher's own daily means.
    means = frames.averaged(source, wider, ["1h", "1d"] if PERIOD in source.columns() else ["1h"])
    if "so2" in selection.quantities:
        means |= frames.averaged(source, wider._replace(quantities=("so2",)), ["15m"])
    for average, table in means.items():
        times_us = timing.times_us(table["time"])
        means[average] = table[~moved.is_away(table["station"], times_us, duration_us(average))]
    days = indexing.daily_means(means["1h"], [n for n in selection.quantities if n in means["1h"]])
    return means | {"1d": indexing.filled(days, means["1d"]) if "1d" in means else days}


def of_sites(
    sites: Sequence[Site],
    selection: Selection,
    means: Means,
    survey: Survey,
    moved: Movement,
    declared: Collection[str],
) -> list[Record]:
    """`declared` are the stations that the user vouches for as reference monitors."""
    places = {average: table.groupby("station").indices for average, table in means.items()}
    records = []
    for site in sites:
        own = {a: table.iloc[places[a].get(site.name, [])] for a, table in means.items()}
        for pollutant in selection.quantities:
            record = _record(site, pollutant, own, survey, moved, selection)
            if record:
                is_reference = record.is_reference or site.name in declared
                records.append(record._replace(is_reference=is_reference))
    return records


def _record(
    site: Site, pollutant: str, means: Means, survey: Survey, moved: Movement, span: Selection
) -> Record | None:
    def series(table: pd.DataFrame | None) -> tuple[Ints, Floats]:
        if table is None or pollutant not in table:
            return np.empty(0, np.int64), np.empty(0)
        times_us, values = timing.times_us(table["time"]), table[pollutant].to_numpy(np.float64)
        is_kept = ~np.isnan(values) & (times_us >= span.start_us) & (times_us < span.end_us)
        return times_us[is_kept], values[is_kept]

    no_words = pd.Series([], np.empty(0, np.int64), "str")
    flagged = survey.flagged.get((site.name, pollutant), no_words)
    statuses = survey.statuses.get((site.name, pollutant), no_words)
    hourly, daily = series(means["1h"]), series(means["1d"])
    seen_h = np.concatenate([hourly[0] // HOUR_US, daily[0] // HOUR_US, flagged.index])
    if not len(seen_h):
        return None
    years = range(year_of(seen_h.min()), year_of(seen_h.max()) + 1)
    start_h = new_year_h(years.start)
    length_h = new_year_h(years.stop) - start_h

    def run(times_us: Ints, values: Floats, step_us: int) -> Floats:
        whole = np.full(length_h * HOUR_US // step_us, np.nan)
        places = (times_us - start_h * HOUR_US) // step_us
        is_inside = (places >= 0) & (places < len(whole))
        whole[places[is_inside]] = values[is_inside]
        return whole

    def by_hour(hours: Any, values: Any) -> Floats:
        return run(np.asarray(hours) * HOUR_US, np.asarray(values, np.float64), HOUR_US)

    hours, days = run(*hourly, HOUR_US), run(*daily, DAY_US)
    is_published = ~np.isnan(days) & np.isnan(indexing.peaks(hours, _LEAST_HOURS))
    covered = hours
    if is_published.any():
        covered = np.where(is_published.repeat(24), days.repeat(24), hours)
    quarters = peaks = np.empty(0)
    if pollutant == "so2":
        quarters = run(*series(means.get("15m")), HOUR_US // 4)
    if pollutant in _RUNNING and pollutant in means["1h"]:
        eights = run(*series(running.of_table(means["1h"], pollutant, 8)), HOUR_US)
        peaks = indexing.peaks(eights, _LEAST_HOURS)

    is_valid = ~np.isnan(covered)
    losses = by_hour(flagged.index, pd.Index(LOSSES).get_indexer(pd.Index(flagged)))
    away_h = moved.away.get(site.name, np.empty(0, np.int64))
    losses = np.fmax(losses, by_hour(away_h, np.full(len(away_h), LOSSES.index(AWAY))))
    first, last = np.flatnonzero(is_valid | ~np.isnan(losses))[[0, -1]]
    losses[first:last] = np.nan_to_num(losses[first:last], nan=LOSSES.index(MISSING))
    losses = np.where(is_valid, _KEPT, np.nan_to_num(losses, nan=LOSSES.index(OUTSIDE)))

    ratified = np.where(is_valid, by_hour(statuses.index, statuses == flags.RATIFIED), np.nan)
    # Makers of low-cost sensors say "provisional" too, but only a regulatory network ratifies.
    is_reference = bool((ratified == 1).any() and not np.isnan(ratified[is_valid]).any())
    return Record(
        *(site, pollutant, is_reference, years, hours, days, covered, quarters, peaks),
        losses.astype(np.int8),
        ratified.astype(np.float32),
    )


def capture(values: Floats) -> float:
    return float((~np.isnan(values)).mean()) if len(values) else 0.0


def mean(values: Floats) -> float:
    return float(np.nanmean(values)) if capture(values) else np.nan
