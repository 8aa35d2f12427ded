"""The warehouse as one SQLite file, which gateways on the same machine can share."""

import math
import socket
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np

from p2pgrid import database
from p2pgrid.model.errors import StorageError
from p2pgrid.model.rows import Ints, Rows
from p2pgrid.model.sums import Sums
from p2pgrid.warehouse import schema
from p2pgrid.warehouse.backend import Backend, Row

# Many rows to a statement go in about twice as fast as one.
_VALUES_PER_STATEMENT = 2000


def _time_of(column: str) -> str:
    micros = f"({column} % 1000000 + 1000000) % 1000000"
    return f"""strftime('%Y-%m-%dT%H:%M:%S', ({column} - {micros}) / 1000000, 'unixepoch')
        || iif({micros}, printf('.%06d', {micros}), '') || 'Z'"""


_ONLY_READING = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)
_CLOUD_KEY = """lower(hex(basis)) AS settings,
    json_extract(report, '$.start') AS window_start, json_extract(report, '$.end') AS window_end,
    json_extract(cloud.value, '$.name') AS cloud"""
_EACH_CLOUD = "windows, json_each(report, '$.clouds') AS cloud"
_FEATURE = "json_extract(report, '$.features[' || part.key || ']')"

_FORMAT = database.Format(
    kind="warehouse",
    application_id=int.from_bytes(b"p2gW"),
    version=schema.VERSION,
    schema=(
        *schema.tables("INTEGER", "BLOB"),
        f"""INSERT INTO warehouse_info VALUES ({schema.VERSION},
            CAST((julianday('now') - 2440587.5) * 86400e6 AS INTEGER), randomblob(8))""",
        """CREATE TABLE reading_rows (
            stream_id INTEGER NOT NULL, seq INTEGER NOT NULL, time_us INTEGER NOT NULL,
            PRIMARY KEY (stream_id, seq)) WITHOUT ROWID""",
        f"""CREATE VIEW clouds AS SELECT {_CLOUD_KEY}, {_FEATURE} AS feature, part.value AS centre,
            (SELECT value FROM json_each(cloud.value, '$.levels') WHERE key = {_FEATURE}) AS level,
            json_extract(cloud.value, '$.count') AS points,
            json_extract(cloud.value, '$.local_to') AS local_to,
            json_extract(report, '$.method') AS method
        FROM {_EACH_CLOUD}, json_each(cloud.value, '$.centre') AS part""",
        f"""CREATE VIEW cloud_nodes AS SELECT {_CLOUD_KEY}, node
        FROM {_EACH_CLOUD} JOIN {schema.HOMES}
        USING (basis, start_us) WHERE number = cloud.key""",
        f"{schema.sums_table('TEXT')} WITHOUT ROWID",
        *schema.first_views(_time_of, "substr(time, 1, 11) || '00:00:00Z'"),
    ),
    # A receipt promises that the readings will survive a power cut.
    synchronous="FULL",
)


def is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.seekable() and file.read(16) == b"SQLite format 3\0"


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise StorageError(str(error)) from error


class Sqlite(Backend):
    # With no declared type, SQLite converts nothing.
    number_type = ""
    time_expression = _time_of("time_us")
    sum_seconds = "CAST(strftime('%s', time) AS INTEGER)"
    station_order = "station"

    def __init__(self, path: Path | None, *, create: bool) -> None:
        self._db = database.connect(path, _FORMAT, create=create)
        if create:
            self._use_log()
        self._place = f"{socket.gethostname()} {_machine_id()} {path and path.resolve()}"

    def place(self) -> str:
        return self._place

    def close(self) -> None:
        self._db.close()

    def execute(self, query: str, values: Sequence[object] | None = None) -> list[Row]:
        with _failures():
            return self._db.execute(query, values or ()).fetchall()

    def each(self, query: str, values: Sequence[Sequence[object]]) -> list[list[Row]]:
        cursor = self._db.cursor()
        with _failures():
            return [cursor.execute(query, own).fetchall() for own in values]

    def stream(self, query: str, size: int) -> Iterator[list[Row]]:
        with _failures():
            cursor = self._db.execute(query)
            while len(part := cursor.fetchmany(size)) == size:
                yield part
            yield part

    @contextmanager
    def transaction(self, *, alone: bool = False) -> Iterator[None]:
        is_inside = self._db.in_transaction
        with _failures(), nullcontext() if is_inside else database.transaction(self._db):
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self.execute("PRAGMA query_only = 1")
        self.execute("BEGIN")
        with _failures(), self._db:
            yield

    def try_locks(self, keys: list[str]) -> list[bool]:
        return [True] * len(keys)  # A transaction has the whole file to itself.

    def redefine_view(self, name: str, select: str) -> None:
        self.execute(f"DROP VIEW {name}")
        self.execute(f"CREATE VIEW {name} AS {select}")

    def make_room(self, times_us: Ints) -> None:
        """One table holds all times."""

    def insert(self, stream_ids: Ints, seqs: Ints, rows: Rows, columns: list[str]) -> None:
        names = ", ".join(["stream_id", "seq", "time_us", *columns])
        by_column = [stream_ids, seqs, rows.times_us, *rows.columns.values()]  # NaN binds as NULL.
        self._insert_many(f"INSERT INTO reading_rows ({names}) VALUES {{}}", by_column)

    def add_sums(self, station_ids: Ints, quantity_ids: Ints, sums: Sums) -> None:
        starts_us, which = np.unique(sums.starts_us, return_inverse=True)
        times = np.datetime_as_string(starts_us.astype("datetime64[us]"), "s", "UTC").astype(object)
        by_column = [station_ids, quantity_ids, times[which], *sums[3:]]
        self._insert_many(f"INSERT INTO hour_sums VALUES {{}} {schema.ADD_TO_SUMS}", by_column)

    def _insert_many(self, statement: str, by_column: Sequence[Any]) -> None:
        width, start = len(by_column), 0
        values: list[object] = [None] * (width * len(by_column[0]))
        for index, column in enumerate(by_column):
            values[index::width] = column.tolist()
        # Only three sizes, since each is compiled and kept.
        most = max(1, _VALUES_PER_STATEMENT // width)
        for rows in most, math.isqrt(most), 1:
            step = rows * width
            if starts := range(start, len(values) - step + 1, step):
                slots = ", ".join([f"(?{', ?' * (width - 1)})"] * rows)
                self._db.executemany(
                    statement.format(slots), (values[n : n + step] for n in starts)
                )
                start = starts[-1] + step

    @contextmanager
    def long_transaction(self) -> Iterator[None]:
        self.execute("PRAGMA cache_size = -65536")
        # The log writes every page twice, for readers that an empty warehouse does not have.
        if not self.execute("SELECT 1 FROM streams LIMIT 1"):
            with suppress(StorageError):  # Another has it open after all.
                self.execute("PRAGMA journal_mode = DELETE")
        try:
            with self.transaction():
                yield
        finally:
            self._use_log()

    def _use_log(self) -> None:
        with suppress(StorageError):  # The next writer to open it tries again.
            self.execute("PRAGMA journal_mode = WAL")

    def ask(self, query: str) -> Iterator[Sequence[Any]]:
        self.execute("SELECT 1 FROM json_each('[]')")  # Its first use looks like a write.
        # A read-only connection could still make files, by ATTACH or VACUUM INTO.
        self._db.set_authorizer(lambda action, *_: int(action not in _ONLY_READING))
        try:
            with _failures():
                cursor = self._db.execute(query)
                yield [column[0] for column in cursor.description or ()]
                yield from cursor
        finally:
            self._db.set_authorizer(None)


def _machine_id() -> str:
    path = Path("/etc/machine-id")
    return path.read_text() if path.exists() else ""
