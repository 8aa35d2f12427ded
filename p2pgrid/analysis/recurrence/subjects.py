"""The series of a source that are to be analysed, each alone or with its partner."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow

from p2pgrid.analysis import means, timing
from p2pgrid.analysis.recurrence import spacing
from p2pgrid.analysis.recurrence.settings import Settings, UnfitError
from p2pgrid.model import flags
from p2pgrid.model.datasets import Selection
from p2pgrid.model.errors import UserError, some
from p2pgrid.model.quantities import POLLUTANTS, label
from p2pgrid.model.rows import PERIOD, Floats, Ints
from p2pgrid.model.sums import HOUR_S, is_bearing
from p2pgrid.source import Source


class Choice(NamedTuple):
    pollutants: Sequence[str] = ()
    average: str | None = None
    # For cross-recurrence: the partner's quantity and station, where they are not the same.
    with_: str | None = None
    with_station: str | None = None


class Name(NamedTuple):
    station: str
    quantity: str

    def __str__(self) -> str:
        return f"{label(self.quantity)} at {self.station}"


class Subject(NamedTuple):
    # One of each, or two.
    names: list[Name]
    series: list[spacing.Regular]

    def settled(self, settings: Settings) -> Settings:
        """Different quantities have no distance between them until they are standardised."""
        if settings.standardise is not None:
            return settings
        return settings._replace(standardise=len({name.quantity for name in self.names}) > 1)


# A series in parts: times, values and stated periods.
_Readings = list[tuple[Ints, Floats, Floats]]


def called(names: list[Name]) -> str:
    return " against ".join(map(str, names))


def read(
    source: Source,
    other: Source | None,
    choice: Choice,
    selection: Selection,
    leave_out: Callable[[str], None],
) -> list[Subject]:
    wanted = source.spelled(choice.pollutants)
    held = wanted or source.quantities()
    quantities = wanted or [name for name in held if name in POLLUTANTS]
    if not quantities:
        raise UserError(
            f"{source.name} has no pollutant: choose from {', '.join(held)} with --pollutant"
        )
    ours = _readings(source, selection, quantities, choice.average)
    if not ours:
        raise UserError(
            f"{source.name} has no usable {' or '.join(quantities)} in the time asked for"
        )
    for quantity in wanted:
        if all(name.quantity != quantity for name in ours):
            leave_out(f"{source.name} has no usable {quantity} in the time asked for")
    theirs: dict[Name, _Readings] | None = None
    partner_quantity = None
    if other or choice.with_ or choice.with_station:
        there = other or source
        offered = [name for name in there.quantities() if name in quantities]
        if choice.with_:
            offered = there.spelled([choice.with_])
            partner_quantity = offered[0]
        stations = (
            (choice.with_station,) if choice.with_station else () if other else selection.stations
        )
        theirs = _readings(there, selection._replace(stations=stations), offered, choice.average)
    step_us = timing.length_us("--average", choice.average) if choice.average else None
    subjects, itself = [], []
    for name in sorted(ours, key=lambda name: (name.station, quantities.index(name.quantity))):
        names, readings = [name], [ours.pop(name)]
        try:
            if theirs is not None:
                is_elsewhere = bool(other or choice.with_station)
                partner = _partner(name, partner_quantity or name.quantity, theirs, is_elsewhere)
                if partner == name and not other:
                    itself.append(name)
                    continue
                names, readings = [name, partner], [*readings, theirs[partner]]
            subjects.append(
                Subject(names, spacing.together([_regular(r, step_us) for r in readings]))
            )
        except UnfitError as problem:
            leave_out(f"{called(names)} {problem}")
    if itself and not subjects:
        leave_out(f"{itself[0]} is its own partner: name another quantity or station")
    return subjects


def _partner(name: Name, quantity: str, theirs: dict[Name, _Readings], is_elsewhere: bool) -> Name:
    offers = [offer for offer in theirs if offer.quantity == quantity]
    here = [offer for offer in offers if offer.station.casefold() == name.station.casefold()]
    if here or (is_elsewhere and len(offers) == 1):
        return (here or offers)[0]
    listed = some([offer.station for offer in offers], 5)
    advice = f": choose one of {listed} with --with-station" if offers else ""
    raise UnfitError(f"has no {label(quantity)} to be set against{advice}")


def _readings(
    source: Source, selection: Selection, quantities: list[str], average: str | None
) -> dict[Name, _Readings]:
    if bearing := next(filter(is_bearing, quantities), None):
        raise UserError(f"{bearing} is a direction, where 359 is next to 0: use its sine or cosine")
    if not quantities:
        return {}
    found: dict[Name, _Readings] = {}
    total = 0
    selection = selection._replace(quantities=tuple(quantities))
    for table in means.tables(source, selection, average) if average else source.tables(selection):
        for quantity in quantities:
            source.check_numbers(table.rows, quantity)
        for station, rows in table.by_station().items():
            periods_s = rows.numbers(PERIOD)
            for name in (Name(station, quantity) for quantity in quantities):
                values = flags.countable(rows, name.quantity)
                if (kept := ~np.isnan(values)).any():
                    part = rows.times_us[kept], values[kept], periods_s[kept]
                    found.setdefault(name, []).append(part)
                    total += len(part[0])
        if total > spacing.MOST_READINGS:
            raise UserError(
                f"that is over {spacing.MOST_READINGS:,} readings of {source.name}: "
                "choose fewer, or take means with --average"
            )
    # Arrow keeps what reading a file took, which is more than the analysis needs.
    pyarrow.default_memory_pool().release_unused()
    return found


def _regular(readings: _Readings, step_us: int | None) -> spacing.Regular:
    times_us, values, periods_s = map(np.concatenate, zip(*readings, strict=True))
    # A publisher's daily means among hourly values are no part of that series.
    periods_s = np.fmax(periods_s, HOUR_S)
    is_usual = periods_s <= 1.5 * np.median(periods_s)
    return spacing.regular(times_us[is_usual], values[is_usual], step_us)
