"""The warehouse's tables, which are ours, and its views, which are for users."""

import sqlite3
from typing import NamedTuple

from p2pgrid import database

MAX_QUANTITIES = 500

# Each quantity is a column q<id> of reading_rows, so no user's text ever names a table's column.
_TABLES = (
    """CREATE TABLE streams (
        id INTEGER PRIMARY KEY, node TEXT NOT NULL, stream BLOB NOT NULL, station TEXT NOT NULL,
        UNIQUE (node, stream))""",
    """CREATE TABLE ledger (
        stream_id INTEGER NOT NULL, first_seq INTEGER NOT NULL, end_seq INTEGER NOT NULL,
        PRIMARY KEY (stream_id, first_seq)) WITHOUT ROWID""",
    """CREATE TABLE quantities (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, has_text INTEGER NOT NULL)""",
    """CREATE TABLE reading_rows (
        stream_id INTEGER NOT NULL, seq INTEGER NOT NULL, time_us INTEGER NOT NULL,
        PRIMARY KEY (stream_id, seq)) WITHOUT ROWID""",
    """CREATE TABLE windows (
        basis BLOB NOT NULL, start_us INTEGER NOT NULL, rank BLOB NOT NULL, report TEXT NOT NULL,
        PRIMARY KEY (basis, start_us))""",
)

_CLOUD_KEY = """lower(hex(basis)) AS settings,
    json_extract(report, '$.start') AS window_start, json_extract(report, '$.end') AS window_end,
    json_extract(cloud.value, '$.name') AS cloud"""
_EACH_CLOUD = "windows, json_each(report, '$.clouds') AS cloud"
_FEATURE = "json_extract(report, '$.features[' || part.key || ']')"
_CLOUD_VIEWS = (
    f"""CREATE VIEW clouds AS SELECT {_CLOUD_KEY}, {_FEATURE} AS feature, part.value AS centre,
        (SELECT value FROM json_each(cloud.value, '$.levels') WHERE key = {_FEATURE}) AS level,
        json_extract(cloud.value, '$.count') AS points,
        json_extract(cloud.value, '$.local_to') AS local_to,
        json_extract(report, '$.method') AS method
    FROM {_EACH_CLOUD}, json_each(cloud.value, '$.centre') AS part""",
    f"""CREATE VIEW cloud_nodes AS SELECT {_CLOUD_KEY}, part.value AS node
    FROM {_EACH_CLOUD}, json_each(cloud.value, '$.nodes') AS part""",
)

_MICROS = "(time_us % 1000000 + 1000000) % 1000000"
_ISO_TIME = f"""strftime('%Y-%m-%dT%H:%M:%S', (time_us - {_MICROS}) / 1000000, 'unixepoch')
    || iif({_MICROS}, printf('.%06d', {_MICROS}), '') || 'Z'"""
ROWS_WITH_STATIONS = "reading_rows JOIN streams ON streams.id = stream_id"


class Quantity(NamedTuple):
    column: str
    has_text: bool


def quantities(db: sqlite3.Connection) -> dict[str, Quantity]:
    query = "SELECT id, name, has_text FROM quantities ORDER BY name NOT IN ('lat', 'lon'), id"
    return {name: Quantity(f"q{id}", bool(has_text)) for id, name, has_text in db.execute(query)}


def readings_view(known: dict[str, Quantity]) -> str:
    columns = "".join(f", {q.column} AS {_quoted(name)}" for name, q in known.items())
    select = f"SELECT {_ISO_TIME} AS time, station{columns} FROM {ROWS_WITH_STATIONS}"
    return f"CREATE VIEW readings AS {select}"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


FORMAT = database.Format(
    kind="warehouse",
    application_id=int.from_bytes(b"p2gW"),
    version=1,
    schema=(*_TABLES, *_CLOUD_VIEWS, readings_view({})),
    # A receipt promises that the readings will survive a power cut.
    synchronous="FULL",
)
