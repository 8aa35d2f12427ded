"""Reading a warehouse, also while gateways write to it."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import msgspec
import numpy as np

from p2pgrid.model.datasets import Selection, Station
from p2pgrid.model.errors import StorageError, UserError
from p2pgrid.model.nodes import Position
from p2pgrid.model.rows import Column, Floats, Rows, Table
from p2pgrid.model.sums import is_measured
from p2pgrid.model.times import END_OF_TIME_US, SECOND_US
from p2pgrid.protocol.results import WindowReport
from p2pgrid.warehouse import location, schema
from p2pgrid.warehouse.backend import Backend

_CELLS_AT_ONCE = 500_000
_SUMS_AT_ONCE = 10_000
_EVERYTHING = Selection()


class UnreadableError(UserError):
    pass


@contextmanager
def reading(where: location.Location) -> Iterator["WarehouseReader"]:
    try:
        with closing(location.connect(where, create=False)) as db, db.snapshot():
            yield WarehouseReader(db)
    except StorageError as error:
        name = location.public_name(where)
        raise UnreadableError(f"cannot read the warehouse {name}: {error}") from error


def _expression(name: str, known: schema.Quantities) -> str:
    as_text, as_number = known.get((name, True)), known.get((name, False))
    if as_text and as_number:
        return f"coalesce(q{as_text}, CAST(q{as_number} AS TEXT))"
    return f"q{as_text or as_number}"


class WarehouseReader:
    def __init__(self, db: Backend) -> None:
        self._db = db

    def latest_us(self) -> int | None:
        latest_us: int | None = self._db.execute("SELECT max(time_us) FROM reading_rows")[0][0]
        return latest_us

    def count_rows(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM reading_rows")[0][0])

    def count_windows(self, basis: bytes) -> int:
        return int(self._db.execute("SELECT count(*) FROM windows WHERE basis = ?", [basis])[0][0])

    def bases(self) -> list[bytes]:
        """The settings that windows were found under, those of the latest window first."""
        query = "SELECT basis FROM windows GROUP BY 1 ORDER BY max(start_us) DESC, count(*) DESC, 1"
        return [bytes(basis) for (basis,) in self._db.execute(query)]

    def start_of_last(self, basis: bytes, count: int) -> int | None:
        """Where the last `count` windows start, if there are that many."""
        query = "SELECT start_us FROM windows WHERE basis = ? ORDER BY 1 DESC LIMIT 1 OFFSET ?"
        return next((us for (us,) in self._db.execute(query, [basis, count - 1])), None)

    def windows(
        self, basis: bytes, nodes_from_us: int = -END_OF_TIME_US, starts_us: Sequence[int] = ()
    ) -> list[WindowReport]:
        """All, or those at `starts_us`. Listing nodes is slow, so earlier ones can go without."""
        homes = defaultdict(list)
        where = "WHERE basis = ?" + (f" AND start_us IN {listed(starts_us)}" if starts_us else "")
        query = f"SELECT start_us, number, node FROM {schema.HOMES} {where} AND start_us >= ?"
        for start_us, number, node in self._db.execute(query, [basis, nodes_from_us]):
            homes[start_us, number].append(node)
        windows = []
        query = f"SELECT start_us, report FROM windows {where} ORDER BY start_us"
        for start_us, report in self._db.execute(query, [basis]):
            windows.append(msgspec.json.decode(report, type=WindowReport))
            for number, cloud in enumerate(windows[-1].clouds):
                cloud.nodes = sorted(homes[start_us, number])
        return windows

    def stations(self) -> dict[str, Station]:
        found = self._db.execute("SELECT name, lat, lon, site_type, region FROM station_rows")
        return {
            name: Station(None if lat is None else Position(lat, lon), *rest)
            for name, lat, lon, *rest in sorted(found)
        }

    def columns(self) -> list[str]:
        names = dict.fromkeys(name for name, _ in schema.quantities(self._db))
        return sorted(names, key=lambda name: name not in ("lat", "lon"))

    def pruned_before_us(self, selection: Selection) -> int | None:
        """If readings of the selection may have been dropped."""
        found = self._db.execute("SELECT name, pruned_before_us FROM station_rows")
        times_us = [us for name, us in found if us is not None and selection.has_station(name)]
        return max((us for us in times_us if us > selection.start_us), default=None)

    def ask(self, query: str) -> Iterator[Sequence[Any]]:
        return self._db.ask(query)

    def _station_ids(self, selection: Selection) -> dict[int, str]:
        found = self._db.execute("SELECT id, name FROM station_rows")
        return {number: name for number, name in found if selection.has_station(name)}

    def summed(self, selection: Selection) -> "Summed":
        quantities = {
            number: name
            for (name, as_text), number in schema.quantities(self._db).items()
            if is_measured(name) and selection.has_column(name) and not as_text
        }
        return Summed(self._db, self._station_ids(selection), quantities)

    def tables(self, selection: Selection = _EVERYTHING) -> Iterator[Table]:
        """Readings by time and then station, in parts. The last part may be empty."""
        known = schema.quantities(self._db)
        names = list(filter(selection.has_column, self.columns()))
        selected = ["time_us", "station", *(_expression(name, known) for name in names)]
        stations = f"AND station_id IN {listed(self._station_ids(selection))}"
        filled = [f"{_expression(n, known)} IS NOT NULL" for n in names if n in selection.having]
        having = f"AND ({' OR '.join(filled) or 'FALSE'})"
        query = (
            f"SELECT {', '.join(selected)} FROM {schema.ROWS_WITH_STATIONS} "
            f"WHERE time_us >= {selection.start_us} AND time_us < {selection.end_us} "
            f"{stations if selection.stations else ''} {having if selection.having else ''} "
            f"ORDER BY time_us, {self._db.station_order}, stream_id, seq"
        )
        for part in self._db.stream(query, _CELLS_AT_ONCE // len(selected)):
            cells = np.array(part, object).reshape(-1, len(selected))
            columns: dict[str, Column] = {
                name: values if (name, True) in known else values.astype(np.float64)
                for name, values in zip(names, cells.T[2:], strict=True)
            }
            yield selection.of(Table(cells[:, 1], Rows(cells[:, 0].astype(np.int64), columns)))


def listed(numbers: Iterable[int]) -> str:
    return f"({', '.join(map(str, [-1, *numbers]))})"


class Summed(NamedTuple):
    """The hourly sums of some stations and quantities, each by its number."""

    db: Backend
    stations: dict[int, str]
    quantities: dict[int, str]

    @property
    def _where(self) -> str:
        return f"s.id IN {listed(self.stations)} AND q.id IN {listed(self.quantities)}"

    def span_us(self) -> tuple[int, int] | None:
        """The first and the last start, found by the key and not by reading all."""
        series = "FROM hour_sums WHERE station_id = s.id AND quantity_id = q.id"
        ends = (
            f"(SELECT {self.db.sum_seconds} {series} ORDER BY time {o} LIMIT 1)"
            for o in ("", "DESC")
        )
        ((first_s, last_s),) = self.db.execute(
            "SELECT min({}), max({}) ".format(*ends)
            + f"FROM station_rows AS s, quantities AS q WHERE {self._where}"
        )
        return None if first_s is None else (first_s * SECOND_US, last_s * SECOND_US)

    def between(self, start_us: int, end_us: int) -> Floats:
        """A row each: station, quantity, start in seconds, period, total, count and marks."""
        query = (
            f"SELECT s.id, q.id, {self.db.sum_seconds}, period_s, total, count, marks "
            f"FROM {schema.NAMED_SUMS} AND {self._where} "
            f"AND {self.db.sums_between(start_us, end_us)}"
        )
        # As tuples, all of them at once would take five times the memory.
        parts = map(itertools.chain.from_iterable, self.db.stream(query, _SUMS_AT_ONCE))
        return np.concatenate([np.fromiter(part, np.float64) for part in parts]).reshape(-1, 7)
