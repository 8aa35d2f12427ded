"""The tables that both databases share, and how quantities become columns and the readings view.

A quantity is the column q<id> of reading_rows, so no user's text ever names a table's column. The
views only ever gain columns at their end, which keeps users' own views and grants on them whole.
"""

from collections.abc import Callable

from p2pgrid.model.sums import DAY_S, ENOUGH_CAPTURE, FINER, HOUR_S
from p2pgrid.model.times import EARLIEST_US, LATEST_US
from p2pgrid.warehouse.backend import Backend

VERSION = 1
MAX_QUANTITIES = 500
ROWS_WITH_STATIONS = "reading_rows JOIN streams ON streams.id = stream_id"
# The cloud that has most of each node's points. A mobile node's may be with several hosts.
HOMES = """(SELECT basis, start_us, node, cloud AS number FROM (
    SELECT basis, start_us, node, cloud, row_number() OVER (
        PARTITION BY basis, start_us, node ORDER BY sum(points) DESC, cloud) AS place
    FROM shares JOIN windows USING (basis, start_us)
    WHERE shares.rank BETWEEN alike_rank AND windows.rank GROUP BY basis, start_us, node, cloud
    ) AS ranked WHERE place = 1) AS homes"""
# PostgreSQL cuts a longer name short.
_MAX_NAME_BYTES = 63


# The node of rows that came from a file. No real one can have a slash in its name.
IMPORTED = "/import"
# An imported row's sequence number is its time by this, plus its turn among rows of that time.
ROWS_AT_A_TIME = 1024


def seq_at(time_us: int) -> int:
    return min(max(time_us, EARLIEST_US), LATEST_US + 1) * ROWS_AT_A_TIME


def tables(id_type: str, bytes_type: str) -> tuple[str, ...]:
    return (
        f"""CREATE TABLE station_rows (
            id {id_type} PRIMARY KEY, name TEXT NOT NULL UNIQUE,
            lat DOUBLE PRECISION, lon DOUBLE PRECISION, site_type TEXT, region TEXT,
            pruned_before_us BIGINT, is_listed INTEGER NOT NULL DEFAULT 0)""",
        f"""CREATE TABLE correction_rows (
            id {id_type} PRIMARY KEY, kind TEXT NOT NULL, station TEXT NOT NULL, quantity TEXT,
            start_us BIGINT NOT NULL, end_us BIGINT NOT NULL,
            slope DOUBLE PRECISION, intercept DOUBLE PRECISION,
            reason TEXT NOT NULL, made_us BIGINT NOT NULL, undone_us BIGINT, undo_reason TEXT)""",
        "CREATE INDEX corrections_by_station ON correction_rows (station)",
        """CREATE TABLE alert_rows (
            alert TEXT PRIMARY KEY, kind TEXT NOT NULL, start_us BIGINT NOT NULL, end_us BIGINT,
            scope TEXT NOT NULL, nodes TEXT NOT NULL, breach INTEGER NOT NULL, verdict TEXT,
            summary TEXT NOT NULL, document TEXT NOT NULL)""",
        f"""CREATE TABLE warehouse_info (
            version INTEGER NOT NULL, created_us BIGINT NOT NULL, token {bytes_type} NOT NULL)""",
        # A stream has a row for each station that its device was at. Imports have no key.
        f"""CREATE TABLE streams (
            id {id_type} PRIMARY KEY, node TEXT NOT NULL, stream {bytes_type} NOT NULL,
            station TEXT NOT NULL, station_id BIGINT NOT NULL, link_key {bytes_type},
            UNIQUE (node, stream, station))""",
        "CREATE INDEX streams_by_station ON streams (station_id)",
        f"""CREATE TABLE ledger (
            node TEXT NOT NULL, stream {bytes_type} NOT NULL,
            first_seq BIGINT NOT NULL, end_seq BIGINT NOT NULL, last_us BIGINT NOT NULL,
            link_key {bytes_type} NOT NULL, PRIMARY KEY (node, stream, first_seq))""",
        f"""CREATE TABLE deployment_rows (
            link_key {bytes_type} NOT NULL, subject TEXT NOT NULL, rank {bytes_type} NOT NULL,
            node TEXT NOT NULL, kind TEXT NOT NULL, station TEXT,
            start_us BIGINT NOT NULL, end_us BIGINT, is_cancelled INTEGER NOT NULL,
            document TEXT NOT NULL, PRIMARY KEY (link_key, subject))""",
        # What each device last said of itself.
        f"""CREATE TABLE node_rows (
            link_key {bytes_type} PRIMARY KEY, node TEXT NOT NULL, role TEXT NOT NULL,
            home TEXT NOT NULL, heard_us BIGINT NOT NULL, vitals {bytes_type} NOT NULL)""",
        f"""CREATE TABLE quantities (
            id {id_type} PRIMARY KEY, name TEXT NOT NULL, is_text INTEGER NOT NULL,
            is_bearing INTEGER NOT NULL, UNIQUE (name, is_text))""",
        # Results from alike_rank up to rank had much the same clouds, so their shares still hold.
        f"""CREATE TABLE windows (
            basis {bytes_type} NOT NULL, start_us BIGINT NOT NULL, rank {bytes_type} NOT NULL,
            alike_rank {bytes_type} NOT NULL, report TEXT NOT NULL,
            PRIMARY KEY (basis, start_us))""",
        # A node's points in a cloud, as told by the host that held them, or by the result itself.
        f"""CREATE TABLE shares (
            basis {bytes_type} NOT NULL, start_us BIGINT NOT NULL, host TEXT NOT NULL,
            rank {bytes_type} NOT NULL, node TEXT NOT NULL, cloud INTEGER NOT NULL,
            points BIGINT NOT NULL, PRIMARY KEY (basis, start_us, host, node, cloud))""",
    )


# Each name, and whether as text, with the number of its column. One name can have both kinds.
Quantities = dict[tuple[str, bool], int]


def quantities(db: Backend) -> Quantities:
    query = "SELECT id, name, is_text FROM quantities ORDER BY id"
    return {(name, bool(is_text)): number for number, name, is_text in db.execute(query)}


def sums_table(time_type: str) -> str:
    """Its time is as users see it, so that a filter on the hourly view can use the key."""
    return f"""CREATE TABLE hour_sums (
        station_id BIGINT NOT NULL, quantity_id BIGINT NOT NULL, time {time_type} NOT NULL,
        period_s BIGINT NOT NULL, total DOUBLE PRECISION NOT NULL, count BIGINT NOT NULL,
        marks INTEGER NOT NULL, PRIMARY KEY (station_id, quantity_id, time, period_s))"""


ADD_TO_SUMS = """ON CONFLICT (station_id, quantity_id, time, period_s) DO UPDATE SET
    total = hour_sums.total + excluded.total, count = hour_sums.count + excluded.count,
    marks = hour_sums.marks | excluded.marks"""
# SQLite keeps to this order for a CROSS JOIN, and so seeks each station's span of each quantity.
NAMED_SUMS = """station_rows AS s CROSS JOIN quantities AS q CROSS JOIN hour_sums
    WHERE station_id = s.id AND quantity_id = q.id"""


def first_views(time_of: Callable[[str], str], day_of_time: str) -> list[str]:
    quarters = " + ".join(f"((marks >> {bit}) & 1)" for bit in range(4))
    capture = (
        f"CAST(CASE WHEN (marks & {FINER}) = 0 THEN 4 ELSE {quarters} END AS DOUBLE PRECISION) / 4"
    )
    is_bearing = "(q.is_bearing = 1)"
    is_hour = f"period_s = {HOUR_S}"
    by_day = f"""SELECT {day_of_time} AS time, s.name AS station, q.name AS quantity,
            avg(total / count) FILTER (WHERE {is_hour}) AS of_hours,
            CAST(count(*) FILTER (WHERE {is_hour}) AS DOUBLE PRECISION) / 24 AS share,
            avg(total / count) FILTER (WHERE period_s = {DAY_S}) AS published
        FROM {NAMED_SUMS} AND NOT {is_bearing} AND period_s IN ({HOUR_S}, {DAY_S})
            AND {capture} >= {ENOUGH_CAPTURE} GROUP BY 1, 2, 3"""
    from_hours = f"share >= {ENOUGH_CAPTURE} OR published IS NULL"
    views = reading_views(time_of("time_us"), {}) | {
        "hourly": f"""SELECT time, s.name AS station, q.name AS quantity,
            CASE WHEN count = 1 OR NOT {is_bearing} THEN total / count END AS mean,
            {capture} AS capture, count AS readings FROM {NAMED_SUMS} AND {is_hour}""",
        "daily": f"""SELECT time, station, quantity,
            CASE WHEN {from_hours} THEN of_hours ELSE published END AS mean,
            CASE WHEN {from_hours} THEN share ELSE 1.0 END AS capture FROM ({by_day}) AS days""",
        "stations": f"""SELECT name AS station, lat, lon, site_type, region,
            {time_of("pruned_before_us")} AS pruned_before FROM station_rows""",
        "corrections": f"""SELECT id, kind, station, quantity, {time_of("start_us")} AS since,
            {time_of("end_us")} AS until, slope, intercept, reason, {time_of("made_us")} AS made,
            {time_of("undone_us")} AS undone, undo_reason FROM correction_rows""",
        "deployments": f"""SELECT node, kind, station, {time_of("start_us")} AS since,
            {time_of("end_us")} AS until FROM deployment_rows WHERE is_cancelled = 0""",
        "alerts": f"""SELECT alert, kind, {time_of("start_us")} AS since,
            {time_of("end_us")} AS until, scope, nodes, breach, verdict, summary, document
            FROM alert_rows""",
    }
    return [f"CREATE VIEW {name} AS {select}" for name, select in views.items()]


def reading_views(time_expression: str, known: Quantities) -> dict[str, str]:
    views = {}
    for view, extra in (("readings", []), ("node_readings", ["node", "stream_id", "seq"])):
        columns = [f"{time_expression} AS time", "station", *extra]
        taken = {"time", "station", *extra}
        for (name, _), number in known.items():
            if name.casefold() in taken or len(name.encode()) > _MAX_NAME_BYTES:
                name = f"{name.encode()[:50].decode(errors='ignore')} ({number})"
            while name.casefold() in taken:
                name += "'"
            taken.add(name.casefold())
            columns.append(f"q{number} AS {_quoted(name)}")
        views[view] = f"SELECT {', '.join(columns)} FROM {ROWS_WITH_STATIONS}"
    return views


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
