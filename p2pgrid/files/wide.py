"""Tables with a column for each quantity."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from p2pgrid.files import layouts, measures, recognition
from p2pgrid.files.clock import Clock
from p2pgrid.files.measures import fold
from p2pgrid.files.sheet import Cells, Part, Sheet, part_rows
from p2pgrid.files.sites import PLACE_ROLES, Sites
from p2pgrid.files.spill import in_whole_hours
from p2pgrid.files.values import Spelling, Values, check_name, tell_of_ratio
from p2pgrid.model import flags
from p2pgrid.model.errors import UserError
from p2pgrid.model.quantities import POLLUTANTS
from p2pgrid.model.rows import PERIOD, Column, Ints, Rows, Table
from p2pgrid.model.units import GASES

_CLOCK_HEADING = re.compile(r"(time|hour)(?![a-z])", re.IGNORECASE)


@dataclass
class Series:
    column: int
    heading: str
    # Set where the titles or the heading name it.
    station: str = ""
    name: str = ""
    # The quantity whose unit it takes.
    kind: str = ""
    unit: str = ""
    status_columns: tuple[int, ...] = ()
    unit_columns: tuple[int, ...] = ()


class Wide:
    def __init__(
        self, sheet: Sheet, first: Part, clock: Clock, sites: Sites, as_quantity: str | None
    ) -> None:
        self._sheet, self._clock, self._sites = sheet, clock, sites
        self.dropped: list[str] = []
        self._series = self._find(first)
        if not sites.columns:
            self._place()
        for station in dict.fromkeys(series.station for series in self._series):
            self._name([series for series in self._series if series.station == station], first)
        if as_quantity:
            self._name_only_series(as_quantity)
        self.survey_columns: list[int] = []
        self._tell_of_units_elsewhere(first)

    def _tell_of_units_elsewhere(self, first: Part) -> None:
        texts = [cell for row in self._sheet.header.titles for cell in row]
        for series in self._series:
            if recognition.UNIT_HEADING.fullmatch(fold(series.heading)):
                texts += first.cells(series.column).distinct
        if any(s.kind in GASES and not (s.unit or s.status_columns) for s in self._series):
            tell_of_ratio(self._sheet, " ".join(texts), "its heading")

    def _find(self, first: Part) -> list[Series]:
        sheet, layout, found = self._sheet, self._sheet.layout, list[Series]()
        taken = {*self._clock.columns, *self._sites.columns}
        if not layout.is_plain:
            taken |= {column for role in PLACE_ROLES for column in sheet.roles.get(role, ())}
        spare = {*sheet.roles.get("name", ()), *sheet.roles.get("station", ())}
        for column, heading in enumerate(sheet.header.headings):
            folded = fold(heading)
            if column in taken or not (heading or column in sheet.unnamed):
                continue
            if column == 0 and folded in ("", "unnamed0") and _counts_rows(first, 0, 1):
                self.dropped.append("the row numbers")
            elif column in spare or (folded and re.fullmatch(layout.bookkeeping, folded)):
                self.dropped.append(heading)
            elif found and layout.stamps == "end" and recognition.STATUS_HEADING.fullmatch(folded):
                found[-1].status_columns = (column,)
            elif found and not layout.is_plain and recognition.UNIT_HEADING.fullmatch(folded):
                found[-1].unit_columns = (column,)
            else:
                if found and found[-1].status_columns:  # pandas numbers the repeats of a heading.
                    heading = re.sub(r"(?<=[a-zA-Z)])\.\d+$", "", heading)
                found.append(Series(column, heading or f"column {column + 1}"))
        return found

    def _place(self) -> None:
        titled = {}
        if self._sheet.layout.stamps == "end" and self._series:
            titled = self._sites.in_titles([series.column for series in self._series])
        for series in self._series:
            series.station = titled.get(series.column, "")
            if self._sheet.layout.name.startswith("LAQN") and ": " in series.heading:
                station, series.heading = series.heading.rsplit(": ", 1)
                series.station = self._sites.rename(station)
        if not (self._series and all(series.station for series in self._series)):
            self._sites.name_by_file()

    def _name(self, group: list[Series], first: Part) -> None:
        sheet, layout = self._sheet, self._sheet.layout
        for pattern, name, unit in layout.measures:
            fitting = (s for s in group if not s.name and re.fullmatch(pattern, fold(s.heading)))
            if name not in (s.name for s in group) and (series := next(fitting, None)):
                series.name, series.kind, series.unit = name, name.split("_")[0], unit
                if name in POLLUTANTS and fold(series.heading) != name:
                    sheet.note(f"{name} is read from the column {series.heading!r}")
        positions = {sheet.roles[role][0]: role for role in ("lat", "lon") if role in sheet.roles}
        # A column that already has one of the grid's names has first claim to it.
        for series in sorted(group, key=lambda s: not measures.grid_name(s.heading, False)):
            if series.name:
                continue
            own = series.heading if layout.is_plain else measures.own_name(series.heading)
            bare, series.unit = measures.name_and_unit(series.heading)
            # A column such as temp_c may be from an export, which must read back the same.
            is_own = measures.grid_name(bare) in measures.WEATHER and series.heading.isidentifier()
            if layout is layouts.TIDY and is_own:
                bare, series.unit = series.heading, ""
            by_any_name = layout is not layouts.TIDY or bool(series.unit)
            grid = positions.get(series.column) or measures.grid_name(bare, by_any_name)
            rival = next((s for s in group if s.name == grid), None)
            if grid == "no" and not series.unit and _counts_rows(first, series.column, 3):
                sheet.note("the column no counts the rows, so it is stored as 'No.' and is not NO")
                grid, own = None, "No."
            elif rival and series.station:
                own = f"{grid}_{sum(s.kind == grid for s in group) + 1}"
                sheet.note(f"{series.station} has several columns for {grid}: a later one is {own}")
                series.name, series.kind = own, rival.kind
                continue
            elif rival and fold(rival.heading) != fold(series.heading):
                sheet.note(f"{grid} is read from {rival.heading!r}, and {own!r} is just stored")
                grid = None
            elif not grid and measures.grid_name(re.split(r"[ (\[]", own)[0]) in POLLUTANTS:
                sheet.note(f"{own!r} is not a pollutant in a known unit, so it is just stored")
            series.name, series.kind = grid or own, grid or ""
            series.unit = series.unit if grid else ""
        names = [series.name.lower() for series in group]
        for series in group:
            if names.count(series.name.lower()) > 1 or series.name.lower() in ("time", "station"):
                raise UserError(
                    f"{sheet.path} has two columns for {series.name.lower()}: rename or remove one"
                )
            check_name(sheet, series.name)

    def _name_only_series(self, quantity: str) -> None:
        unknown = [series for series in self._series if not series.kind]
        if len(unknown) != 1 or any(series.kind in POLLUTANTS for series in self._series):
            raise UserError(f"{self._sheet.path} names its quantities: leave out --as-quantity")
        bare, unknown[0].unit = measures.name_and_unit(quantity)
        unknown[0].name = unknown[0].kind = measures.grid_name(bare) or quantity
        check_name(self._sheet, unknown[0].name)

    def spellings(self) -> dict[int, Spelling]:
        return {
            s.column: Spelling(s.name, s.kind in POLLUTANTS or bool(s.unit or s.status_columns))
            for s in self._series
        }

    def tables(self, parts: Iterator[Part], values: Values) -> Iterator[Table]:
        self._check_dates_alone()
        tables = self._tables(parts, values)
        if not self._clock.parts_overlap:
            yield from tables
            return
        # The warehouse would take a row's repeat in a later table for its correction.
        timed = ((table.rows.times_us, table) for table in tables)
        size = part_rows(len(self._sheet.header.headings))
        for heap in in_whole_hours(timed, _picked, self._sheet.scratch, size):
            table = Table.join(list(heap))
            self._tell_of_repeats(pd.factorize(table.stations)[0], table.rows.times_us)
            yield table

    def _tables(self, parts: Iterator[Part], values: Values) -> Iterator[Table]:
        for part in parts:
            stations = self._sites.of(part)
            times_us, periods_s = self._clock.read(part, stations.which)
            self._tell_of_repeats(stations.which, times_us, part)
            shared: dict[str, Column] = {} if periods_s is None else {PERIOD: periods_s}
            if self._sites.moving and not self._sheet.layout.is_plain:
                shared |= {r: values.numbers(part, *self._sheet.roles[r]) for r in ("lat", "lon")}
            by_station: dict[str, dict[str, Column]] = {} if self._series else {"": {}}
            for series in self._series:
                by_station.setdefault(series.station, {}).update(self._read(part, series, values))
            for station, columns in by_station.items():
                names = stations._replace(distinct=[station]) if station else stations
                yield Table(names.each(str), Rows(times_us, columns | shared))

    def _tell_of_repeats(self, stations: Ints, times_us: Ints, part: Part | None = None) -> None:
        """They suggest a column of stations, directions or hours that was not understood."""
        # Rows of different periods may well start together.
        if any(series.name == PERIOD for series in self._series):
            return
        if (is_repeat := pd.Index(times_us * (stations.max() + 1) + stations).duplicated()).any():
            self._sheet.note(
                "a station and time come again, and all such rows are kept: if a column tells "
                "them apart, name it station",
                part.frame.index[int(is_repeat.argmax())] if part and not part.is_typed else None,
            )

    def _check_dates_alone(self) -> None:
        name = next((s.name for s in self._series if _CLOCK_HEADING.match(s.name)), None)
        if name and len(self._clock.columns) == 1 and not self._clock.has_time_of_day:
            raise UserError(
                f"{self._sheet.path} has dates alone and a column {name!r}: name it time, with "
                "values such as 09:00, or rename it if it is not the time of day"
            )

    def _read(self, part: Part, series: Series, values: Values) -> dict[str, Column]:
        name = series.name
        if not values.spellings[series.column].marks:
            text = part.text(name, series.column)
            words = {word for cell in text.distinct for word in cell.lower().split()}
            if name.endswith(flags.FLAG) and (foreign := words - flags.KNOWN):
                self._sheet.note(
                    f"{name} has {min(foreign)[:60]!r}, which is kept, and excludes nothing"
                )
            return {name: text.each(lambda cell: cell or None)}
        status, units = part.cells(*series.status_columns), part.cells(*series.unit_columns)
        if not series.unit_columns:
            # The data selector writes the status and the unit in one cell.
            split = [cell.partition(" ") for cell in status.distinct]
            units = Cells([unit or series.unit for _, _, unit in split], status.which)
            status = Cells([word for word, _, _ in split], status.which)
        numbers = values.measured(
            part, name, series.kind, values.numbers(part, series.column), units
        )
        verdicts = values.verdicts(numbers, status, part.cells()) if series.status_columns else {}
        return {name: numbers} | {name + ending: column for ending, column in verdicts.items()}


def _picked(table: Table, places: Ints) -> Table:
    return Table(table.stations[places], table.rows[places])


def _counts_rows(part: Part, column: int, at_least: int) -> bool:
    found = part.cells(column)
    if len(part) < at_least or not all(cell.isdecimal() for cell in found.distinct):
        return False
    return at_least == 1 or bool((np.diff(found.each(int)) == 1).all())
