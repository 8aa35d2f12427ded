"""The tables that both databases share, and how quantities become columns and the readings view.

A quantity's numbers are the column q<id> of reading_rows, and its texts, if it has any, are t<id>.
So no user's text ever names a table's column.
"""

from typing import NamedTuple

from p2pgrid.warehouse.backend import Backend

VERSION = 1
MAX_QUANTITIES = 500
ROWS_WITH_STATIONS = "reading_rows JOIN streams ON streams.id = stream_id"
# PostgreSQL cuts a longer name short.
_MAX_NAME_BYTES = 63


def tables(id_type: str, bytes_type: str) -> tuple[str, ...]:
    return (
        f"""CREATE TABLE warehouse_info (
            version INTEGER NOT NULL, created_us BIGINT NOT NULL, token {bytes_type} NOT NULL)""",
        f"""CREATE TABLE streams (
            id {id_type} PRIMARY KEY, node TEXT NOT NULL, stream {bytes_type} NOT NULL,
            station TEXT NOT NULL, UNIQUE (node, stream))""",
        """CREATE TABLE ledger (
            stream_id BIGINT NOT NULL, first_seq BIGINT NOT NULL, end_seq BIGINT NOT NULL,
            PRIMARY KEY (stream_id, first_seq))""",
        f"""CREATE TABLE quantities (
            id {id_type} PRIMARY KEY, name TEXT NOT NULL UNIQUE, has_text INTEGER NOT NULL)""",
        f"""CREATE TABLE windows (
            basis {bytes_type} NOT NULL, start_us BIGINT NOT NULL, rank {bytes_type} NOT NULL,
            report TEXT NOT NULL, PRIMARY KEY (basis, start_us))""",
    )


class Quantity(NamedTuple):
    id: int
    has_text: bool

    @property
    def expression(self) -> str:
        return f"coalesce(t{self.id}, CAST(q{self.id} AS TEXT))" if self.has_text else f"q{self.id}"


def quantities(db: Backend) -> dict[str, Quantity]:
    query = "SELECT id, name, has_text FROM quantities ORDER BY name NOT IN ('lat', 'lon'), id"
    return {name: Quantity(id, bool(has_text)) for id, name, has_text in db.execute(query)}


def reading_views(time_expression: str, known: dict[str, Quantity]) -> dict[str, str]:
    views = {}
    for view, extra in (("readings", []), ("node_readings", ["node", "stream_id", "seq"])):
        columns = [f"{time_expression} AS time", "station", *extra]
        taken = {"time", "station", *extra}
        for name, quantity in known.items():
            if name.casefold() in taken or len(name.encode()) > _MAX_NAME_BYTES:
                name = f"{name.encode()[:50].decode(errors='ignore')} ({quantity.id})"
            while name.casefold() in taken:
                name += "'"
            taken.add(name.casefold())
            columns.append(f"{quantity.expression} AS {_quoted(name)}")
        views[view] = f"CREATE VIEW {view} AS SELECT {', '.join(columns)} FROM {ROWS_WITH_STATIONS}"
    return views


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
