"""Findings as one HTML file, with no script and nothing to fetch."""

import base64
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup

from p2pgrid import __version__
from p2pgrid.analysis.report import (
    calendars,
    charts,
    cycles,
    journeys,
    maps,
    objectives,
    summary,
    svg,
    trends,
    wind,
    yearly,
    yearly_table,
)
from p2pgrid.analysis.report.findings import Findings
from p2pgrid.analysis.report.records import LOSSES, OUTSIDE, Record, capture
from p2pgrid.analysis.report.sites import Site
from p2pgrid.files import results
from p2pgrid.model import quantities

# These keep the file small enough to e-mail. The tables always have every site.
MOST_SERIES_DRAWN, MOST_YEARS_DRAWN = 300, 5
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_CLOUD_COLOURS = {"Blue": "#3b8fd0", "Yellow": "#f3cf4a", "Red": "#a5182b", "Orange": "#ea8a2b"}


class Plots(NamedTuple):
    pollutant: str
    records: Sequence[Record]
    cycles: dict[str, Markup]
    trend: trends.Trend
    trend_chart: Markup | None


def render(findings: Findings) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "label": _label,
        "unit": quantities.unit,
        "number": _number,
        "percent": lambda share: _number(yearly.percent(share)),
        "day": _day,
        "csv": _csv_address,
        "cloud_colour": _cloud_colour,
    }
    environment.globals |= {
        "objectives": objectives,
        "yearly": yearly,
        "yearly_table": yearly_table,
        "summary": summary,
        "calendars": calendars,
        "maps": maps,
        "level": quantities.level,
        "least_months": trends.LEAST_MONTHS,
        "square_m": journeys.SQUARE_M,
    }
    page = _Page(findings)
    made = datetime.now(UTC).date()
    template = environment.get_template("report.html")
    return template.render(findings._asdict(), page=page, made=made, version=__version__)


def _label(name: str) -> str:
    words = quantities.label(name)
    return words.translate(_SUBSCRIPTS) if name in ("no2", "o3", "so2", "nh3") else words


def _number(value: float, pollutant: str = "") -> str:
    if math.isnan(value):
        return "\u2013"
    decimals = yearly.decimals_of(pollutant)
    return f"{yearly.rounded(value, decimals) + 0.0:,.{decimals}f}"


def _day(day: date | str) -> str:
    day = datetime.fromisoformat(day) if isinstance(day, str) else day
    return f"{day.day} {day:%b %Y}"


def _csv_address(table: pd.DataFrame) -> str:
    # Without the byte-order mark, Excel misreads the accents in names.
    return (
        "data:text/csv;base64,"
        + base64.b64encode(results.as_csv(table).encode("utf-8-sig")).decode()
    )


def _cloud_colour(name: str) -> str:
    """The other clouds' names are colours in CSS too."""
    return _CLOUD_COLOURS.get(name.split()[0], name.split()[0].lower())


class _Page:
    """What the templates ask for, beyond the findings themselves."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self.anchors = {site.name: f"site-{n}" for n, site in enumerate(findings.fixed, 1)}
        self.by_site: dict[str, list[Record]] = defaultdict(list)
        self.by_pollutant: dict[str, list[Record]] = {name: [] for name in findings.pollutants}
        for record in findings.records:
            self.by_site[record.site.name].append(record)
            self.by_pollutant[record.pollutant].append(record)
        self.by_pollutant = {name: own for name, own in self.by_pollutant.items() if own}
        self.years = {
            name: [year for year in findings.years if year.record.pollutant == name]
            for name in self.by_pollutant
        }
        self.years_at = Counter((y.record.site.name, y.record.pollutant) for y in findings.years)
        self.year = summary.leading_year(findings.years)
        self.part_years = summary.part_years(findings.years)
        leading = [year for own in self.years.values() for year in own if year.year == self.year]
        self.leading = {(year.record.site.name, year.record.pollutant): year for year in leading}
        self.has_annual_means = any(not math.isnan(year.annual_mean) for year in leading)
        self.tallies = summary.tallies(leading)
        counts = np.cumsum([len(own) for own in self.by_site.values()])
        self.drawn = findings.fixed[: max(1, int((counts <= MOST_SERIES_DRAWN).sum()))]
        self.trends = {(r.site.name, r.pollutant): trends.of_records([r]) for r in findings.records}
        self.zones = sorted({site.zone for site in [*findings.fixed, *findings.mobile]})
        self._days = dict(list(findings.days.groupby("station"))) if len(findings.days) else {}
        measured = ([r for r in own if capture(r.covered)] for own in self.by_pollutant.values())
        self.network = [self.plots(own) for own in measured if own]

    @property
    def period(self) -> tuple[date, date]:
        days = [
            np.datetime64(record.start_h + int(hour), "h").astype("M8[D]").item()
            for record in self._findings.records
            for hour in np.flatnonzero(record.losses != LOSSES.index(OUTSIDE))[[0, -1]]
        ]
        starts = self._findings.travels.journeys.get("start", ())
        days += [datetime.fromisoformat(start).date() for start in starts]
        return min(days), max(days)

    def plots(self, records: Sequence[Record]) -> Plots:
        name, pollutant = records[0].site.name, records[0].pollutant
        is_one = len(records) == 1
        trend = self.trends[name, pollutant] if is_one else trends.of_records(records)
        subject = f"{_label(pollutant)} at {name if is_one else 'all sites'}"
        drawn = charts.cycles(cycles.of_records(records), subject)
        return Plots(pollutant, records, drawn, trend, charts.trend(trend, subject))

    def slopes(self, pollutant: str) -> list[trends.Slope]:
        own = (self.trends[r.site.name, pollutant].slope for r in self.by_pollutant[pollutant])
        return [slope for slope in own if slope]

    def limits(self, pollutant: str) -> dict[str, list[objectives.Objective]]:
        """By their column. One has two where Scottish sites share a table with others."""
        found: dict[str, list[objectives.Objective]] = defaultdict(list)
        for regime in sorted({r.site.regime for r in self.by_pollutant[pollutant]}, reverse=True):
            for limit in objectives.of(pollutant, regime):
                found[limit.key] += [] if limit in found[limit.key] else [limit]
        return found

    def spread(self, pollutant: str) -> Markup | None:
        means = defaultdict(list)
        for year in self.years[pollutant]:
            if not math.isnan(year.annual_mean):
                means[year.year].append((year.annual_mean, year.record.is_reference))
        limits = defaultdict(list)
        for limit in (one for own in self.limits(pollutant).values() for one in own):
            if limit.period == "year":
                limits[limit.level].append(objectives.title(limit))
        if not (means and limits):
            return None
        latest = dict(sorted(means.items())[-MOST_YEARS_DRAWN:])
        names = {", ".join(words): level for level, words in limits.items()}
        return charts.spread(latest, names, _label(pollutant))

    def mean_map(self, pollutant: str) -> Markup | None:
        """Of annual means or, in a year when no site has one, of the means as measured."""
        means = {
            year.record.site: year.annual_mean if self.has_annual_means else year.mean
            for year in self.years[pollutant]
            if year.year == self.year and year.record.site.position
        }
        sites = sorted((s for s in means if not math.isnan(means[s])), key=lambda s: -means[s])
        if len(sites) < 2:
            return None
        values = np.array([means[site] for site in sites])
        bounds = svg.ticks(values.min(), values.max(), 8)
        colours = svg.ramp(len(bounds) - 1)
        markers = [
            maps.Marker(site, colours[step], _number(means[site], pollutant))
            for site, step in zip(sites, svg.steps_of(values, bounds), strict=True)
        ]
        drawn = maps.sites(markers, self._findings.fixed, f"Mean {_label(pollutant)} by site")
        return drawn + svg.scale(bounds, quantities.unit(pollutant))

    def cloud_map(self) -> Markup | None:
        if (clouds := self._findings.clouds) is None:
            return None
        markers = [
            maps.Marker(site, _cloud_colour(name), f"most often {name}")
            for site in self._findings.fixed
            if site.position and site.name in clouds.members
            for name in [clouds.names[int(clouds.members[site.name].argmax())]]
        ]
        if len(markers) < 2:
            return None
        markers.sort(key=lambda marker: -int(clouds.members[marker.site.name].argmax()))
        key = svg.key((_cloud_colour(name), name) for name in clouds.names)
        return maps.sites(markers, self._findings.fixed, "Each site's commonest cloud") + key

    def calendar(self, site: Site | None = None) -> tuple[calendars.Days, list[int]]:
        """The days' indices, and the years to draw."""
        table = self._days.get(site.name) if site else self._findings.days
        days = calendars.by_day(table) if table is not None and len(table) else {}
        return days, sorted({day.year for day in days})[-MOST_YEARS_DRAWN:]

    def band_days(self, year: int) -> dict[str, int]:
        days, bands = self._findings.days, self._findings.standard.bands
        highest = days[days["date"].dt.year == year].sort_values("index").groupby("date").last()
        return {band: int((highest["band"] == band).sum()) for band in bands.values()}

    def worst_days(self, count: int) -> list[dict[Any, Any]]:
        """Those above the lowest band: by how many sites were, and then by how far."""
        days = self._findings.days
        raised = days[days["index"] >= list(self._findings.standard.bands)[1]]
        by_date = raised.sort_values("index", kind="stable").groupby("date")
        worst = by_date.last().assign(sites=by_date.size())
        worst["of"] = days.groupby("date").size().reindex(worst.index)
        return worst.nlargest(count, ["sites", "index"]).reset_index().to_dict("records")

    def polars(self, site: Site) -> list[tuple[Record, wind.Polar]]:
        blowing = wind.wind_at(site, self._findings.winds)
        found = ((r, wind.polar(r, blowing)) for r in self.by_site[site.name] if blowing)
        return [(record, polar) for record, polar in found if polar]
