"""What a user's file holds, how to read it where it does not say, and which part is wanted."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from p2pgrid.model import flags
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Position
from p2pgrid.model.quantities import canonical
from p2pgrid.model.rows import PERIOD, UNDATED, Rows, Table, is_text
from p2pgrid.model.settings import Section
from p2pgrid.model.times import END_OF_TIME_US

# Columns that are 1 in the means of a station that moves, and of a fixed one while it was away.
MOBILE, AWAY = "mobile", "away"
# Columns that describe a row, and are no quantity of their own.
CONTEXT = "lat", "lon", UNDATED, PERIOD, MOBILE, AWAY


class FileOptions(Section, frozen=True, kw_only=True):
    date_order: Annotated[
        Literal["day", "month"] | None,
        Meta(description='Which comes first in a date such as 01/02/2024: "day" or "month".'),
    ] = None
    timezone: Annotated[
        str | None,
        Meta(description='The zone of times that name none, such as "Europe/London" or "+01:00".'),
    ] = None
    stamps: Annotated[
        Literal["start", "end"] | None,
        Meta(description='Whether a time marks the "start" or the "end" of its period.'),
    ] = None
    as_station: Annotated[
        str | None, Meta(description="The name to give a file's one station.")
    ] = None
    as_quantity: Annotated[
        str | None, Meta(description='What a file that does not say holds, such as "no2".')
    ] = None


class Station(NamedTuple):
    position: Position | None = None
    site_type: str | None = None
    region: str | None = None


class Dataset(NamedTuple):
    # Such as "UK-AIR flat file".
    layout: str
    # None for a list of stations. Any part may raise, and each has only the columns that it needs.
    parts: Iterator[Table]
    # Complete once `parts` is used up.
    stations: dict[str, Station]


class Selection(NamedTuple):
    start_us: int = -END_OF_TIME_US
    end_us: int = END_OF_TIME_US
    # Empty for all. Letter case does not matter.
    stations: tuple[str, ...] = ()
    quantities: tuple[str, ...] = ()
    # Only rows with a value in one of these columns, if any are named. They need not exist.
    having: tuple[str, ...] = ()

    def has_station(self, name: str) -> bool:
        return not self.stations or name.casefold() in map(str.casefold, self.stations)

    def has_column(self, name: str) -> bool:
        wanted = {canonical(quantity).casefold() for quantity in self.quantities}
        return not wanted or name in CONTEXT or flags.quantity_of(name).casefold() in wanted

    def check(self, source: str, stations: list[str], columns: list[str]) -> None:
        """A name that matches nothing is a slip, and would give an empty answer in silence."""
        quantities = [name for name in columns if name == flags.quantity_of(name)]
        for kind, wanted, known in (
            ("station", self.stations, stations),
            ("quantity", map(canonical, self.quantities), quantities),
        ):
            for name in wanted:
                if name.casefold() not in map(str.casefold, known):
                    some = ", ".join(get_close_matches(name, known, 3) or known[:8]) or "none"
                    raise UserError(f"{source} has no {kind} {name!r}. It has {some}")

    def of(self, table: Table) -> Table:
        stations, rows = table
        is_kept = (rows.times_us >= self.start_us) & (rows.times_us < self.end_us)
        if self.stations:
            kept = set(filter(self.has_station, set(stations)))
            is_kept &= np.fromiter(map(kept.__contains__, stations), bool, len(stations))
        columns = {name: column for name, column in rows.columns.items() if self.has_column(name)}
        rows = Rows(rows.times_us, columns)
        if self.quantities:
            named = [name for name in columns if name not in CONTEXT or name in self.quantities]
            is_kept &= _has_any(rows, named)
        if self.having:
            is_kept &= _has_any(rows, [name for name in columns if name in self.having])
        return Table(stations, rows) if is_kept.all() else Table(stations[is_kept], rows[is_kept])


def _has_any(rows: Rows, names: list[str]) -> NDArray[np.bool_]:
    has = [
        c.astype(bool) if is_text(c) else ~np.isnan(c) for c in map(rows.columns.__getitem__, names)
    ]
    return np.asarray(np.any(has, 0))
