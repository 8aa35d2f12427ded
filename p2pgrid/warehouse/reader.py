"""Reading a warehouse, also while gateways write to it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import numpy as np

from p2pgrid import database
from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import Column, Rows, Table
from p2pgrid.protocol.results import WindowReport
from p2pgrid.warehouse import schema

_CELLS_AT_ONCE = 500_000


def is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.seekable() and file.read(16) == b"SQLite format 3\0"


@contextmanager
def reading(path: Path) -> Iterator["WarehouseReader"]:
    try:
        with closing(database.connect(path, schema.FORMAT, create=False)) as db:
            yield WarehouseReader(db)
    except sqlite3.Error as error:
        raise UserError(f"cannot read the warehouse {path}: {error}") from error


class WarehouseReader:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._db.execute("PRAGMA query_only = 1")
        # One snapshot for everything that is read.
        self._db.execute("BEGIN")

    def latest_us(self) -> int | None:
        latest_us: int | None = self._db.execute(
            "SELECT max(time_us) FROM reading_rows"
        ).fetchone()[0]
        return latest_us

    def count_rows(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM reading_rows").fetchone()[0])

    def count_windows(self, basis: bytes) -> int:
        query = "SELECT count(*) FROM windows WHERE basis = ?"
        return int(self._db.execute(query, (basis,)).fetchone()[0])

    def windows(self, basis: bytes) -> list[WindowReport]:
        query = "SELECT report FROM windows WHERE basis = ? ORDER BY start_us"
        reports = self._db.execute(query, (basis,))
        return [msgspec.json.decode(report, type=WindowReport) for (report,) in reports]

    def tables(self) -> Iterator[Table]:
        """Every reading, by time and then station, in parts. The last part may be empty."""
        known = schema.quantities(self._db)
        selected = "".join(
            f", CAST({q.column} AS TEXT)" if q.has_text else f", {q.column}" for q in known.values()
        )
        cursor = self._db.execute(
            f"SELECT time_us, station{selected} FROM {schema.ROWS_WITH_STATIONS} "
            "ORDER BY time_us, station, stream_id, seq"
        )
        width = 2 + len(known)
        size = _CELLS_AT_ONCE // width
        while True:
            cells = np.array(cursor.fetchmany(size), object).reshape(-1, width)
            columns: dict[str, Column] = {
                name: values if quantity.has_text else values.astype(np.float64)
                for (name, quantity), values in zip(known.items(), cells.T[2:], strict=True)
            }
            yield Table(cells[:, 1], Rows(cells[:, 0].astype(np.int64), columns))
            if len(cells) < size:
                return
