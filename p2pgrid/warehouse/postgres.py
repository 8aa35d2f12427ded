"""The warehouse in PostgreSQL, for gateways on several machines. Rows are partitioned by month."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import psycopg
from psycopg.conninfo import conninfo_to_dict

from p2pgrid.model.errors import StorageError, UserError
from p2pgrid.model.rows import Ints, Rows, is_text
from p2pgrid.model.sums import Sums
from p2pgrid.warehouse import schema
from p2pgrid.warehouse.backend import Backend, Row

_SCHEMA_LOCK = "SELECT pg_advisory_xact_lock(hashtextextended('p2pgrid schema', 0))"
# A dead or frozen peer must not hold a connection, or its locks, for ever.
_CONNECTION: dict[str, str | int | None] = {
    "application_name": "p2pgrid",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
_WRITER_SETTINGS = """SET lock_timeout = '5s'; SET idle_in_transaction_session_timeout = '15s';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'"""


def _time_of(column: str) -> str:
    return f"to_timestamp({column} / 1000000) + {column} % 1000000 * interval '1 microsecond'"


_CLOUD_KEY = """encode(basis, 'hex') AS settings, (doc ->> 'start')::timestamptz AS window_start,
    (doc ->> 'end')::timestamptz AS window_end, c.cloud ->> 'name' AS cloud"""
_DOCUMENTS = "(SELECT basis, start_us, report::jsonb AS doc FROM windows) AS w"
_EACH_CLOUD = f"{_DOCUMENTS}, jsonb_array_elements(doc -> 'clouds') AS c (cloud)"
_SCHEMA = (
    *schema.tables("BIGINT GENERATED ALWAYS AS IDENTITY", "BYTEA"),
    f"""INSERT INTO warehouse_info VALUES ({schema.VERSION},
        extract(epoch FROM now()) * 1e6, uuid_send(gen_random_uuid()))""",
    # The ledger keeps rows unique. A key here would say it again, at the cost of every COPY.
    """CREATE TABLE reading_rows (
        stream_id BIGINT NOT NULL, seq BIGINT NOT NULL, time_us BIGINT NOT NULL)
        PARTITION BY RANGE (time_us)""",
    f"""CREATE VIEW clouds AS SELECT {_CLOUD_KEY}, feature,
        (c.cloud -> 'centre' ->> (number::int - 1))::float8 AS centre,
        c.cloud -> 'levels' ->> feature AS level, (c.cloud ->> 'count')::bigint AS points,
        c.cloud ->> 'local_to' AS local_to, doc ->> 'method' AS method
    FROM {_EACH_CLOUD},
        jsonb_array_elements_text(doc -> 'features') WITH ORDINALITY AS f (feature, number)""",
    f"""CREATE VIEW cloud_nodes AS SELECT {_CLOUD_KEY}, node
    FROM {schema.HOMES} JOIN {_DOCUMENTS} USING (basis, start_us),
        LATERAL (SELECT doc -> 'clouds' -> number) AS c (cloud) WHERE c.cloud IS NOT NULL""",
    # This costs a COPY next to nothing, and finds a file's rows, which lie together.
    "CREATE INDEX ON reading_rows USING brin (stream_id)",
    schema.sums_table("TIMESTAMPTZ"),
    *schema.first_views(_time_of, "date_trunc('day', time, 'UTC')"),
)


class Postgres(Backend):
    """Connects when it is first used, and again after any failure."""

    number_type = "DOUBLE PRECISION"
    time_expression = _time_of("time_us")
    sum_seconds = "extract(epoch FROM time)::bigint"
    station_order = 'station COLLATE "C"'

    def __init__(self, url: str, public_name: str, *, create: bool) -> None:
        try:
            self._parameters = _CONNECTION | conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            # libpq's own message would quote the URL.
            raise UserError(f"{public_name} is not a valid PostgreSQL URL") from None
        self._name = public_name
        self._create = create
        self._connection: psycopg.Connection[Row] | None = None
        self._months: set[int] = set()
        self._place = ""

    @contextmanager
    def _connected(self) -> Iterator[psycopg.Connection[Row]]:
        try:
            if self._connection is None:
                self._connect()
            assert self._connection
            yield self._connection
        except psycopg.Error as error:
            self.close()
            is_locked = isinstance(error, psycopg.errors.LockNotAvailable)
            advice = ": a long query or an open transaction is in the way" if is_locked else ""
            raise StorageError(" ".join(str(error).split()) + advice) from None

    def _connect(self) -> None:
        conninfo = psycopg.conninfo.make_conninfo("", **self._parameters)
        connection = self._connection = psycopg.connect(conninfo, autocommit=True)
        self._months.clear()
        is_there = "SELECT to_regclass('warehouse_info') IS NOT NULL"
        if self._create:
            connection.execute(_WRITER_SETTINGS)
            if not self.execute(is_there)[0][0]:
                with self.transaction(alone=True):
                    # Unlike to_regclass, this sees what another gateway made while we waited.
                    made = "SELECT 1 FROM pg_tables WHERE tablename = 'warehouse_info'"
                    if not self.execute(f"{made} AND schemaname = current_schema"):
                        connection.execute(";".join(_SCHEMA).encode())
        version = self.execute(is_there)[0][0] and self.execute(
            "SELECT version FROM warehouse_info"
        )
        if version != [(schema.VERSION,)]:
            self.close()
            raise StorageError(
                f"{self._name} is a warehouse of a later format: upgrade p2pgrid"
                if version
                else f"{self._name} is not a p2pgrid warehouse"
            )
        query = (
            "SELECT system_identifier, current_database(), current_schema FROM pg_control_system()"
        )
        self._place = str(self.execute(query)[0])
        self.epoch += 1

    def place(self) -> str:
        with self._connected():
            return self._place

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def execute(self, query: str, values: Sequence[object] | None = None) -> list[Row]:
        with self._connected() as connection:
            cursor = connection.execute(
                (query.replace("?", "%s") if values else query).encode(), values
            )
            return cursor.fetchall() if cursor.description else []

    def each(self, query: str, values: Sequence[Sequence[object]]) -> list[list[Row]]:
        if len(values) <= 1:
            return [self.execute(query, own) for own in values]  # Quicker than a pipeline.
        with self._connected() as connection, connection.cursor() as cursor:
            cursor.executemany(query.replace("?", "%s").encode(), values, returning=True)
            return [cursor.fetchall() if cursor.description else [] for _ in cursor.results()]

    def stream(self, query: str, size: int) -> Iterator[list[Row]]:
        with self._connected() as connection, connection.cursor("export", binary=True) as cursor:
            cursor.execute(query.encode())
            while len(part := cursor.fetchmany(size)) == size:
                yield part
            yield part

    @contextmanager
    def transaction(self, *, alone: bool = False) -> Iterator[None]:
        with self._connected() as connection, connection.transaction():
            if alone:
                connection.execute(_SCHEMA_LOCK)
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self.transaction():
            self.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield

    def try_locks(self, keys: list[str]) -> list[bool]:
        query = "SELECT pg_try_advisory_xact_lock(hashtextextended(?, 0))"
        return [rows[0][0] for rows in self.each(query, [[key] for key in keys])]

    def redefine_view(self, name: str, select: str) -> None:
        # Every gateway's writes queue behind this lock, so it is not waited for long.
        self.execute("SET LOCAL lock_timeout = '1s'")
        self.execute(f"CREATE OR REPLACE VIEW {name} AS {select}")

    def make_room(self, times_us: Ints) -> None:
        months = np.unique(
            times_us.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)
        )
        for month in sorted(set(months.tolist()) - self._months):
            bounds = np.array([month, month + 1], "datetime64[M]")
            start_us, end_us = bounds.astype("datetime64[us]").astype(np.int64).tolist()
            name = f"reading_rows_{str(bounds[0]).replace('-', '_')}"
            with self.transaction(alone=True):
                query = (
                    "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = current_schema"
                )
                if not self.execute(query, [name]):
                    # Attaching, unlike creating in place, does not wait for readers to finish.
                    self.execute(f"CREATE TABLE {name} (LIKE reading_rows)")
                    self.execute(
                        f"ALTER TABLE reading_rows ATTACH PARTITION {name} "
                        f"FOR VALUES FROM ({start_us}) TO ({end_us})"
                    )
            self._months.add(month)

    def insert(self, stream_ids: Ints, seqs: Ints, rows: Rows, columns: list[str]) -> None:
        names = ", ".join(["stream_id", "seq", "time_us", *columns])
        types = ["text" if is_text(column) else "float8" for column in rows.columns.values()]
        cells = [
            (
                column if is_text(column) else np.where(np.isnan(column), np.array(None), column)
            ).tolist()
            for column in rows.columns.values()
        ]
        statement = f"COPY reading_rows ({names}) FROM STDIN (FORMAT BINARY)".encode()
        with self._connected() as connection, connection.cursor().copy(statement) as copy:
            copy.set_types(["int8", "int8", "int8", *types])
            keys = stream_ids.tolist(), seqs.tolist(), rows.times_us.tolist()
            for row in zip(*keys, *cells, strict=True):
                copy.write_row(row)

    def add_sums(self, station_ids: Ints, quantity_ids: Ints, sums: Sums) -> None:
        columns = [station_ids, quantity_ids, sums.starts_us // 1_000_000, *sums[3:]]
        arrays = ", ".join(f"%b::{'float8' if c.dtype.kind == 'f' else 'int8'}[]" for c in columns)
        statement = f"""INSERT INTO hour_sums
            SELECT station, quantity, to_timestamp(start_s), period_s,
                sum(total), sum(count), bit_or(marks)
            FROM unnest({arrays}) AS new (station, quantity, start_s, period_s, total, count, marks)
            GROUP BY station, quantity, start_s, period_s {schema.ADD_TO_SUMS}"""
        with self._connected() as connection:
            connection.execute(statement.encode(), [column.tolist() for column in columns])

    @contextmanager
    def long_transaction(self) -> Iterator[None]:
        with self.transaction():
            self.execute("SET LOCAL idle_in_transaction_session_timeout = '10min'")
            yield

    def ask(self, query: str) -> Iterator[Sequence[Any]]:
        self.execute("SET LOCAL timezone = 'UTC'")
        # A cursor takes one SELECT and nothing else, so the query cannot end the snapshot.
        with self._connected() as connection, connection.cursor("asked") as cursor:
            cursor.itersize = 5000
            cursor.execute(query.encode())
            yield [column.name for column in cursor.description or ()]
            yield from cursor
