"""Tables with a row for each value, which are pivoted."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from p2pgrid.files import measures
from p2pgrid.files import sheet as sheets
from p2pgrid.files.clock import Clock
from p2pgrid.files.sheet import Cells, Part, Sheet
from p2pgrid.files.sites import Sites
from p2pgrid.files.spill import in_whole_hours
from p2pgrid.files.values import Spelling, Values, check_name
from p2pgrid.model import flags
from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import MAX_COLUMNS, PERIOD, Column, Rows, Table
from p2pgrid.model.times import iso

# More values than this for one station, time and quantity mean that a column was misunderstood.
_MAX_CLASHING = 4
_VERDICTS = flags.STATUS, flags.FLAG


class Long:
    def __init__(self, sheet: Sheet, clock: Clock, sites: Sites, as_quantity: str | None) -> None:
        self._sheet, self._clock, self._sites, roles = sheet, clock, sites, sheet.roles
        sites.name_by_file()
        if as_quantity and "quantity" in roles:
            raise UserError(f"{sheet.path} names its quantities: leave out --as-quantity")
        self._only, self._only_unit = measures.name_and_unit(as_quantity or "")
        if unit := re.search(r"\((.+)\)$", sheet.header.headings[roles["value"][0]]):
            self._only_unit = self._only_unit or unit[1]
        if not (as_quantity or "quantity" in roles):
            said = re.match(sheet.layout.file_name, sheet.path.name)
            self._only = sheet.layout.codes.get(said[2].lstrip("0") if said and said[2] else "", "")
            if not self._only:
                raise UserError(
                    f"{sheet.path} looks like an {sheet.layout.name}, which has no header to say "
                    "what it holds: name that with --as-quantity, as in --as-quantity no2"
                )
            sheet.note(f"the quantity is {self._only}, by the code in the file's name")
        used = {column for columns in roles.values() for column in columns}
        self.dropped = [h for n, h in enumerate(sheet.header.headings) if h and n not in used]
        self.survey_columns = [*roles.get("quantity", ()), *roles.get("instrument", ())]
        self._instruments: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._names: dict[str, None] = {}
        self._counts = Counter[str]()

    def spellings(self) -> dict[int, Spelling]:
        return {self._sheet.roles["value"][0]: Spelling("value", True)}

    def _cells(self, part: Part, role: str) -> Cells:
        return part.cells(*self._sheet.roles.get(role, ()))

    def _series(self, part: Part, stations: Cells) -> tuple[list[tuple[str, str, str]], Cells]:
        """The distinct (station, quantity, instrument), and the rows of each."""
        quantities, instruments = self._cells(part, "quantity"), self._cells(part, "instrument")
        spelled = [
            self._sheet.layout.codes.get(c.lower(), c) or self._only for c in quantities.distinct
        ]
        if "" in spelled:
            raise part.fault(quantities.which == spelled.index(""), "the quantity is empty")
        bare = [measures.name_and_unit(cell)[0] for cell in spelled]
        names = [measures.grid_name(cell) or measures.own_name(cell) for cell in bare]
        self._names |= dict.fromkeys(names)
        if len(self._names) > MAX_COLUMNS:
            raise UserError(f"{self._sheet.path} has over {MAX_COLUMNS} quantities")
        shape = len(stations.distinct), len(names), len(instruments.distinct)
        keys = np.ravel_multi_index((stations.which, quantities.which, instruments.which), shape)
        which, distinct = pd.factorize(keys)
        series = [
            (stations.distinct[station], names[name], instruments.distinct[instrument])
            for station, name, instrument in zip(*np.unravel_index(distinct, shape), strict=True)
        ]
        return series, Cells([name for _, name, _ in series], which)

    def survey(self, part: Part, stations: Cells) -> None:
        for station, name, instrument in self._series(part, stations)[0]:
            self._instruments[station, name].add(instrument)

    def _column(self, station: str, name: str, instrument: str) -> str:
        instruments = sorted(self._instruments[station, name], key=lambda text: (len(text), text))
        if place := instruments.index(instrument):
            self._sheet.note(
                f"{station} has several instruments for {name}: {instruments[0]!r} is read as "
                f"{name}, and {instrument!r} as {name}_{place + 1}"
            )
            name = f"{name}_{place + 1}"
        check_name(self._sheet, name)
        return name

    def tables(self, parts: Iterator[Part], values: Values) -> Iterator[Table]:
        # A row's values may lie far apart in the file.
        records = (self._records(part, values) for part in parts)
        timed = ((part["time"].to_numpy(np.int64), part) for part in records)
        for heap in in_whole_hours(timed, pd.DataFrame.take, self._sheet.scratch, sheets.PART_ROWS):
            yield self._pivot(pd.concat(heap, ignore_index=True))
        if repeats := self._counts["repeats"]:
            self._sheet.note(f"{repeats} rows repeat another's value, and are read once")
        if clashes := self._counts["clashes"]:
            self._sheet.note(
                f"{clashes} values differ from an earlier one of the same station, time and "
                "quantity, and are kept in columns that end in _alt1, _alt2 or _alt3"
            )

    def _units(self, part: Part) -> Cells:
        """From the unit column, or else from a quantity such as "NO2 (ppb)"."""
        units, quantities = self._cells(part, "unit"), self._cells(part, "quantity")
        named = [measures.name_and_unit(cell)[1] or self._only_unit for cell in quantities.distinct]
        is_bare = np.array([not unit for unit in units.distinct])[units.which]
        which = np.where(is_bare, len(units.distinct) + quantities.which, units.which)
        return Cells(units.distinct + named, which)

    def _records(self, part: Part, values: Values) -> pd.DataFrame:
        roles, stations = self._sheet.roles, self._sites.of(part)
        series, names = self._series(part, stations)
        times_us, periods_s = self._clock.read(part, names.which)
        numbers, units = values.numbers(part, *roles["value"]), self._units(part)
        for name in dict.fromkeys(names.distinct):
            is_own = (np.array(names.distinct) == name)[names.which]
            own = values.measured(part, name, name, np.where(is_own, numbers, np.nan), units)
            numbers[is_own] = own[is_own]
        columns = Cells([self._column(*one) for one in series], names.which)
        verdicts = values.verdicts(
            numbers, self._cells(part, "status"), self._cells(part, "validity")
        )
        places = ("lat", "lon") if self._sites.moving else ()
        return pd.DataFrame(
            {
                "station": pd.Categorical(stations.each(str)),
                "time": times_us,
                PERIOD: 0.0 if periods_s is None else np.nan_to_num(periods_s),
                **{role: values.numbers(part, *roles[role]) for role in places},
                "name": pd.Categorical(columns.each(str)),
                "value": numbers,
                **{
                    ending: pd.Categorical(verdicts.get(ending, [None] * len(part)))
                    for ending in _VERDICTS
                },
            }
        )

    def _pivot(self, records: pd.DataFrame) -> Table:
        keys = [key for key in ("station", "time", PERIOD, "lat", "lon") if key in records]
        records["row"] = records.groupby(keys, dropna=False, observed=True).ngroup()
        rows = records.drop_duplicates("row").sort_values("row")
        columns: dict[str, Column] = {
            name: np.full(len(rows), np.nan) for name in records["name"].unique()
        }
        filled = records.dropna(subset="value")
        distinct = filled.drop_duplicates(["row", "name", "value", flags.FLAG])
        # A value that is called invalid gives way to one that is not.
        distinct = distinct.iloc[np.argsort(distinct[flags.FLAG].notna().to_numpy(), kind="stable")]
        ranks = distinct.groupby(["row", "name"], observed=True).cumcount()
        self._counts.update(repeats=len(filled) - len(distinct), clashes=int((ranks > 0).sum()))
        if (ranks >= _MAX_CLASHING).any():
            worst = distinct[ranks >= _MAX_CLASHING].iloc[0]
            raise UserError(
                f"{self._sheet.path} has over {_MAX_CLASHING} values of {worst['name']} for "
                f"{worst['station']} at {iso(int(worst['time']))}: put what tells them apart in a "
                "column named instrument, or in the time"
            )
        for (quantity, rank), found in distinct.groupby(["name", ranks], observed=True):
            name, places = f"{quantity}_alt{rank}" if rank else str(quantity), found["row"]
            columns.setdefault(name, np.full(len(rows), np.nan))[places] = found["value"]
            for ending in _VERDICTS:
                if (is_said := found[ending].notna()).any():
                    columns[name + ending] = np.full(len(rows), None, object)
                    columns[name + ending][places[is_said]] = found[ending][is_said]
        columns = dict(sorted(columns.items()))
        if rows[PERIOD].any():
            columns[PERIOD] = rows[PERIOD].replace(0, np.nan).to_numpy(np.float64, copy=True)
        columns |= {key: rows[key].to_numpy(np.float64, copy=True) for key in keys[3:]}
        times_us = rows["time"].to_numpy(np.int64, copy=True)
        return Table(rows["station"].to_numpy(object), Rows(times_us, columns))
