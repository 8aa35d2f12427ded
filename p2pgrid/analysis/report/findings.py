"""Everything that a report says, worked out from a source."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from p2pgrid.analysis import indexing, movement, places
from p2pgrid.analysis.means import whole_periods
from p2pgrid.analysis.report import clouds, journeys, records, sites, streets, survey, wind, yearly
from p2pgrid.analysis.report.question import Question, named
from p2pgrid.analysis.report.records import Record
from p2pgrid.analysis.report.sites import Site
from p2pgrid.files.clock import zone_named
from p2pgrid.model import indices
from p2pgrid.model.datasets import Selection
from p2pgrid.model.errors import UserError, some
from p2pgrid.model.quantities import POLLUTANTS, canonical
from p2pgrid.model.times import DAY_US
from p2pgrid.source import Source

# The order of a council's report.
_FIRST = "no2", "pm10", "pm25", "o3", "so2", "co", "benzene"


class Findings(NamedTuple):
    title: str
    # Without its folder, host or user, since a report is passed on.
    source: str
    pollutants: list[str]
    fixed: list[Site]
    mobile: list[Site]
    records: list[Record]
    years: list[yearly.Year]
    standard: indices.Standard
    # The table of `aqi`.
    days: pd.DataFrame
    winds: list[wind.Wind]
    clouds: clouds.Clouds | None
    travels: journeys.Travels
    assumed_zone: str | None


def gather(source: Source, question: Question, tell: Callable[[str], None]) -> Findings:
    standard, asked = question.standard, question.selection
    if question.clock:
        zone_named(question.clock, "--clock")
    roads = streets.read(question.streets_file) if question.streets_file else []

    def tell_of_list(note: str) -> None:
        # The reader leaves out full names, but a report shows them.
        if ": left out " not in note:
            tell(note)

    stations, _ = places.described(source, question.stations_file, tell_of_list)
    pollutants = _pollutants(source, question)
    declared, mobile = (
        named(n, source.name, stations) for n in (question.reference, question.mobile)
    )
    shown = named(asked.stations, source.name, stations) or set(stations)
    # A site's year is annualised with its neighbours, whether or not they are in the report.
    needed = shown | {n for n, known in stations.items() if sites.is_background(known.site_type)}
    span = whole_periods(asked, DAY_US)._replace(stations=tuple(sorted(needed)), quantities=())

    moved = movement.find(source, span, stations, tell)
    mobile |= moved.mobile
    known, assumed_zone = sites.settled(places.placed(source, stations, moved.places), question)

    fixed = [known[name] for name in sorted(needed - mobile)]
    span = span._replace(stations=tuple(site.name for site in fixed), quantities=tuple(pollutants))
    means = records.read_means(source, span, moved) if fixed else {}
    surveyed = survey.take(source, span) if fixed else survey.Survey({}, {})
    everyone = records.of_sites(fixed, span, means, surveyed, moved, declared)
    own = [record for record in everyone if record.site.name in shown]
    travellers = [known[name] for name in sorted(shown & mobile)]
    travels = journeys.read(source, asked._replace(quantities=span.quantities), travellers, roads)
    if not own and travels.journeys.empty:
        raise UserError(_why_nothing(source, travellers))

    means = {
        average: table[table["station"].isin(shown - mobile)] for average, table in means.items()
    }
    with_records = list({record.site.name: record.site for record in own}.values())
    found = clouds.stored(source, asked, [*with_records, *travellers][0].zone, tell)
    if found is None and own:
        found = clouds.of_hours(
            means["1h"][records.is_during(means["1h"]["time"], span)], pollutants
        )
    measured = {record.pollutant for record in own} | set(travels.journeys.get("pollutant", ()))
    return Findings(
        question.title,
        _bare_name(source),
        [name for name in pollutants if name in measured],
        *(with_records, travellers, own, yearly.of_records(own, everyone), standard),
        _days(standard, means, span),
        _winds(source, question, known) if own else [],
        *(found, travels, assumed_zone),
    )


def _bare_name(source: Source) -> str:
    if "://" in source.name:
        return source.name.split("://", 1)[1].partition("/")[2] or "a PostgreSQL warehouse"
    return Path(source.name).name


def _pollutants(source: Source, question: Question) -> list[str]:
    held = source.quantities()
    known = [name for name in dict.fromkeys([*_FIRST, *POLLUTANTS]) if name in held]
    # Such as "DT8530_PM2.5". Its unit is not known, so no limit is applied to it.
    words = set(POLLUTANTS) - {"no"}
    alike = [name for name in held if words & set(map(canonical, re.split(r"[^\w.]|_", name)))]
    if pollutants := source.spelled(question.selection.quantities) or known or alike:
        return pollutants
    raise UserError(
        f"{source.name} has no pollutant by a known name: choose with --pollutant from "
        f"{', '.join(held[:12]) or 'nothing'}"
    )


def _why_nothing(source: Source, mobile: list[Site]) -> str:
    if mobile:
        return (
            f"{source.name} has no fixed site's means and no journey. {mobile[0].name} may be "
            "mobile: if it was moved, give one place's --from and --until"
        )
    return f"{source.name} has no valid hourly or daily mean at the stations and times asked for"


def _days(standard: indices.Standard, means: records.Means, span: Selection) -> pd.DataFrame:
    if not any(table.filter(standard.pollutants).count().any() for table in means.values()):
        return pd.DataFrame()
    days = indexing.daily_index(standard, means).dropna(subset="index")
    return days.iloc[np.flatnonzero(records.is_during(days["date"], span))]


def _winds(source: Source, question: Question, known: dict[str, Site]) -> list[wind.Wind]:
    if question.wind is None:
        where = {name: site.position for name, site in known.items()}
        return wind.read(source, question.selection, where)
    where = {name: station.position for name, station in question.wind.stations().items()}
    if winds := wind.read(question.wind, question.selection, where):
        return winds
    raise UserError(f"{question.wind.name} has no hourly wind speed and direction for that time")


def advice(findings: Findings) -> list[str]:
    """What was assumed, and the option that settles it."""
    indicative = {record.site.name for record in findings.records if not record.is_reference}
    unplaced = [site.name for site in findings.fixed if site.position is None]
    idle = {site.name for site in findings.mobile} - set(
        findings.travels.journeys.get("station", ())
    )
    notes = {
        f"Labelled indicative, for want of a publisher's ratification: {some(sorted(indicative))}. "
        "Name reference monitors with --reference NAME, or --reference all.": indicative,
        f"Local time is taken to be {findings.assumed_zone}, since no station has a position. "
        "Say otherwise with --clock.": findings.assumed_zone,
        f"No position for {some(unplaced)}. With --stations FILE they are "
        "mapped and annualised, and Scottish sites get Scotland's objectives.": unplaced,
        f"Mobile or moved, so in no table, and with no journey: {some(sorted(idle))}.": idle,
        "Journeys are grouped by square. For street names, give --streets FILE.geojson.": (
            findings.travels.streets.empty and not findings.travels.squares.empty
        ),
    }
    return [note for note, applies in notes.items() if applies]
