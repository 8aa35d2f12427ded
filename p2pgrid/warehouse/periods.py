"""Reading a few hours of a warehouse, in a time that does not grow with all the rest of it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
import numpy as np

from p2pgrid.model import flags, sums
from p2pgrid.model.datasets import Selection
from p2pgrid.model.deployments import Deployment, Timeline
from p2pgrid.model.nodes import Position
from p2pgrid.model.rows import UNDATED, Rows
from p2pgrid.model.times import END_OF_TIME_US, HOUR_US, SECOND_US
from p2pgrid.protocol.results import WindowReport
from p2pgrid.warehouse import schema
from p2pgrid.warehouse.location import Location
from p2pgrid.warehouse.reader import WarehouseReader, listed, reading
from p2pgrid.warehouse.sqlite import Sqlite

# A node's sensors do not reach its stream quite in order of time.
_DISORDER_US = 600 * SECOND_US
# About 200 m, which GPS jitter does not reach.
_AWAY_DEGREES = 0.002


@contextmanager
def period(where: Location) -> Iterator["PeriodReader"]:
    with reading(where) as whole:
        yield PeriodReader(whole)


class PeriodReader:
    """Bounds are whole hours."""

    def __init__(self, whole: WarehouseReader) -> None:
        self.whole = whole
        self.summed = whole.summed(Selection())
        self._db = self.summed.db
        self._known = schema.quantities(self._db)
        self._ids = {name: number for number, name in self.summed.stations.items()}

    def timelines(self) -> dict[str, Timeline]:
        """By node, for those that have delivered."""
        query = "SELECT node, link_key, station FROM streams WHERE node != ? ORDER BY id"
        devices = {node: rest for node, *rest in self._db.execute(query, [schema.IMPORTED])}
        told = defaultdict(list)
        for key, text in self._db.execute("SELECT link_key, document FROM deployment_rows"):
            told[key].append(msgspec.json.decode(text, type=Deployment))
        return {
            node: Timeline(told[key][0].home if told[key] else station, told[key])
            for node, (key, station) in devices.items()
        }

    def newest(self, quantities: Sequence[str], before_us: int) -> dict[str, tuple[int, bool]]:
        """When each station's last usable quarter of an hour ends, and whether it is hourly."""
        numbers = [n for n, name in self.summed.quantities.items() if name in quantities]
        found = self._db.execute(
            f"SELECT s.name, (SELECT {self._db.sum_seconds} * {2 * sums.FINER} + marks "
            "FROM hour_sums WHERE station_id = s.id AND quantity_id = q.id "
            f"AND period_s = {sums.HOUR_S} AND {self._db.sums_between(-END_OF_TIME_US, before_us)} "
            "ORDER BY time DESC LIMIT 1) FROM station_rows AS s, quantities AS q "
            f"WHERE q.id IN {listed(numbers)}"
        )
        ends: dict[str, list[tuple[int, bool]]] = defaultdict(list)
        for name, packed in found:
            if packed is not None:
                start_s, marks = divmod(packed, 2 * sums.FINER)
                is_hourly = not marks & sums.FINER
                quarters = 4 if is_hourly else (marks - sums.FINER).bit_length()
                ends[name].append((start_s * SECOND_US + quarters * HOUR_US // 4, is_hourly))
        return {name: max(own) for name, own in ends.items()}

    def windows(self, start_us: int, end_us: int, gap_us: int) -> list[WindowReport]:
        """The last to start by `start_us`, and then at most one in each `gap_us`."""
        for basis in self.whole.bases():
            starts = self._db.execute(
                f"SELECT max(start_us) FROM windows WHERE basis = ? AND start_us <= {start_us} "
                "UNION ALL SELECT max(start_us) FROM windows WHERE basis = ? "
                f"AND start_us > {start_us} AND start_us < {end_us} "
                f"GROUP BY (start_us - ({start_us})) / {gap_us}",
                [basis, basis],
            )
            if starts_us := [us for (us,) in starts if us is not None]:
                return self.whole.windows(basis, starts_us=starts_us)
        return []

    def alerts(self, count: int) -> list[str]:
        """As JSON: those that go on, and then the latest."""
        order = "end_us IS NULL DESC, start_us DESC"
        query = f"SELECT document FROM alert_rows ORDER BY {order} LIMIT {count}"
        return [document for (document,) in self._db.execute(query)]

    def moves(self, station: str, home: Position | None, start_us: int, end_us: int) -> bool:
        """Whether it has a fix away from its home. A node that has a home stays there."""
        lat, lon = (self._known.get((name, False)) for name in ("lat", "lon"))
        if not (lat and lon):
            return False
        is_away = f"q{lat} IS NOT NULL AND q{lon} IS NOT NULL"
        if home:
            is_away = f"abs(q{lat} - ({home.lat})) + abs(q{lon} - ({home.lon})) > {_AWAY_DEGREES}"
        return any(
            self._db.execute(f"SELECT 1 FROM reading_rows WHERE {part} AND {is_away} LIMIT 1")
            for part in self._parts(station, start_us, end_us, only_imported=bool(home))
        )

    def rows(self, station: str, names: Sequence[str], start_us: int, end_us: int) -> Rows:
        """These columns in order of time, with their flags."""
        kinds = [(name, False) for name in (*names, UNDATED)]
        kinds += [(name + flags.FLAG, True) for name in names]
        kinds = [kind for kind in kinds if kind in self._known]
        rows = self._fetch(kinds, self._parts(station, start_us, end_us))
        if self._lacks_some(station, names, rows, start_us, end_us):
            rows = self._fetch(kinds, self._parts(station, start_us, end_us, may_seek=False))
        return rows[np.argsort(rows.times_us, kind="stable")]

    def _lacks_some(
        self, station: str, names: Sequence[str], rows: Rows, start_us: int, end_us: int
    ) -> bool:
        """A clock that was set back hides rows from a search by halves, but not from the sums."""
        only = Selection(start_us, end_us, (station,))
        if self.whole.pruned_before_us(only):
            return False
        summed = self.summed._replace(
            stations={self._ids[station]: station},
            quantities={n: name for n, name in self.summed.quantities.items() if name in names},
        )
        *_, periods_s, _, counts, _ = summed.between(start_us, end_us).T
        found = sum(
            (np.isfinite(flags.usable(rows, name)) & (rows.numbers(UNDATED) != 1)).sum()
            for name in summed.quantities.values()
        )
        return bool(found < counts[periods_s == sums.HOUR_S].sum())

    def _fetch(self, kinds: list[tuple[str, bool]], parts: Iterator[str]) -> Rows:
        selected = ", ".join(["time_us", *(f"q{self._known[kind]}" for kind in kinds)])
        query = f"SELECT {selected} FROM reading_rows WHERE "
        found = [row for part in parts for row in self._db.execute(query + part)]
        times_us, *cells = np.array(found, object).reshape(-1, 1 + len(kinds)).T
        return Rows(
            times_us.astype(np.int64),
            {
                name: values if is_text else values.astype(np.float64)
                for (name, is_text), values in zip(kinds, cells, strict=True)
            },
        )

    def _parts(
        self,
        station: str,
        start_us: int,
        end_us: int,
        *,
        only_imported: bool = False,
        may_seek: bool = True,
    ) -> Iterator[str]:
        """Conditions on reading_rows. SQLite keeps them by sequence number, and not by time."""
        query = "SELECT id, node FROM streams WHERE station_id = ?"
        streams = [
            number
            for number, node in self._db.execute(query, [self._ids[station]])
            if node == schema.IMPORTED or not only_imported
        ]
        during = f"time_us >= {start_us} AND time_us < {end_us}"
        if may_seek and isinstance(self._db, Sqlite):
            for stream in streams:
                first = self._first_seq(stream, start_us - _DISORDER_US)
                end = self._first_seq(stream, end_us + _DISORDER_US)
                if first < end:
                    yield f"stream_id = {stream} AND seq >= {first} AND seq < {end} AND {during}"
        elif streams:
            yield f"stream_id IN {listed(streams)} AND {during}"

    def _first_seq(self, stream: int, time_us: int) -> int:
        """The sequence number at which the stream reaches this time."""
        query = "SELECT seq, time_us FROM reading_rows WHERE stream_id = ? {} LIMIT 1"
        ends = [self._db.execute(query.format(f"ORDER BY seq {o}"), [stream]) for o in ("", "DESC")]
        if not all(ends):
            return 0
        [(low, first_us)], [(high, last_us)] = ends
        if first_us >= time_us or last_us < time_us:
            return int(low if first_us >= time_us else high + 1)
        while low < high:
            middle = (low + high) // 2
            probe = query.format("AND seq >= ? ORDER BY seq")
            ((seq, found_us),) = self._db.execute(probe, [stream, middle])
            low, high = (seq + 1, high) if found_us < time_us else (low, middle)
        return int(low)
