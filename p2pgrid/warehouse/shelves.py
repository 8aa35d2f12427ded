"""Rows going into and out of the tables, with the sums that must always match them.

Deliveries, imports and corrections all write through this, inside a transaction of their own.
"""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from p2pgrid.model import sums
from p2pgrid.model.errors import MalformedError, StorageError, UserError
from p2pgrid.model.nodes import Position
from p2pgrid.model.rows import Column, Ints, Rows, is_text
from p2pgrid.model.times import HOUR_US, iso
from p2pgrid.warehouse import schema
from p2pgrid.warehouse.backend import Backend, Row

_CELLS_AT_ONCE = 1_000_000
_SEQS_AT_ONCE = 5000
_LOCK_TRIES = 100
_STREAM = "SELECT id, station_id FROM streams WHERE node = ? AND stream = ? AND station = ?"


class Stream(NamedTuple):
    id: int
    station_id: int


class Lot(NamedTuple):
    stream: Stream
    seqs: Ints
    rows: Rows


def _kinds(rows: Rows) -> tuple[tuple[str, bool], ...]:
    return tuple(zip(rows.columns, map(is_text, rows.columns.values()), strict=True))


class Shelves:
    def __init__(self, db: Backend) -> None:
        self.db = db
        self._known: schema.Quantities = {}

    def look(self) -> None:
        """Others may have added columns."""
        self._known = schema.quantities(self.db)

    def make_room(self, rows: Rows) -> None:
        if not all(map(self._known.__contains__, _kinds(rows))):
            self._add_columns(rows)
        self.db.make_room(rows.times_us)

    def _add_columns(self, rows: Rows) -> None:
        db = self.db
        with db.transaction(alone=True):
            known = schema.quantities(db)
            new = [kind for kind in _kinds(rows) if kind not in known]
            if len(known) + len(new) > schema.MAX_QUANTITIES:
                raise MalformedError(
                    f"a warehouse holds at most {schema.MAX_QUANTITIES} quantities"
                )
            self._define_views(known)  # Readers lock a view before its table, so we do too.
            for name, as_text in new:
                ((number,),) = db.execute(
                    "INSERT INTO quantities (name, is_text, is_bearing) VALUES (?, ?, ?) "
                    "RETURNING id",
                    [name, int(as_text), int(sums.is_bearing(name))],
                )
                known[name, as_text] = number
                column_type = "TEXT" if as_text else db.number_type
                db.execute(f"ALTER TABLE reading_rows ADD q{number} {column_type}")
            self._define_views(known)
        self._known = known

    def _define_views(self, known: schema.Quantities) -> None:
        for name, select in schema.reading_views(self.db.time_expression, known).items():
            self.db.redefine_view(name, select)

    def station_id(self, name: str) -> int:
        self.db.execute("INSERT INTO station_rows (name) VALUES (?) ON CONFLICT DO NOTHING", [name])
        return int(self.db.execute("SELECT id FROM station_rows WHERE name = ?", [name])[0][0])

    def stream(
        self, node: str, token: bytes, station: str, link_key: bytes | None = None
    ) -> Stream:
        found = self.db.execute(_STREAM, (node, token, station)) or self.db.execute(
            "INSERT INTO streams (node, stream, station, station_id, link_key) "
            "VALUES (?, ?, ?, ?, ?) RETURNING id, station_id",
            (node, token, station, self.station_id(station), link_key),
        )
        return Stream(*found[0])

    def streams(self, keys: list[tuple[str, bytes, str, bytes]]) -> list[Stream]:
        found = self.db.each(_STREAM, [key[:3] for key in keys])
        pairs = zip(keys, found, strict=True)
        return [Stream(*rows[0]) if rows else self.stream(*key) for key, rows in pairs]

    def streams_of(self, station_id: int) -> dict[Stream, str]:
        """Each with its node."""
        query = "SELECT id, node FROM streams WHERE station_id = ? ORDER BY id"
        return {Stream(n, station_id): node for n, node in self.db.execute(query, [station_id])}

    def imported_stream(self, station: str, period_s: int) -> Stream:
        token = period_s.to_bytes(8) + hashlib.blake2b(station.encode(), digest_size=16).digest()
        return self.stream(schema.IMPORTED, token, station)

    def rivals_of(self, stream: Stream) -> dict[Stream, int | None]:
        """The stream, and then any others that go into the same sums. Imports have a period."""
        query = "SELECT id, node, stream FROM streams WHERE station_id = ? ORDER BY id != ?, id"
        periods_s = {
            Stream(number, stream.station_id): (
                int.from_bytes(token[:8]) if node == schema.IMPORTED else None
            )
            for number, node, token in self.db.execute(query, (stream.station_id, stream.id))
        }
        return {
            other: period_s
            for other, period_s in periods_s.items()
            if other == stream or max(period_s or 0, periods_s[stream] or 0) <= sums.HOUR_S
        }

    def hold(self, station: str) -> None:
        """Until the transaction ends, gateways leave this station's readings with their nodes."""
        for _ in range(_LOCK_TRIES):
            if self.db.try_lock(f"station {station}"):
                # A row is rewritten whole, so a column that came while we waited must be known.
                return self.look()
            time.sleep(0.1)
        raise StorageError(f"something else is still writing {station}'s readings")

    def place(self, station_id: int, position: Position) -> None:
        query = "UPDATE station_rows SET lat = ?, lon = ? WHERE id = ? AND lat IS NULL"
        self.db.execute(query, (*position, station_id))

    def follow(self, positions: dict[int, Position]) -> None:
        """A node may have been corrected, or its host may now hide it. A list's word stands."""
        self.db.each(
            "UPDATE station_rows SET lat = ?, lon = ? "
            "WHERE id = ? AND is_listed = 0 AND (lat IS NULL OR lat != ? OR lon != ?)",
            [(*position, station_id, *position) for station_id, position in positions.items()],
        )

    def add(self, lots: list[Lot]) -> None:
        by_columns = defaultdict(list)
        for lot in lots:
            by_columns[_kinds(lot.rows)].append(lot)
        for alike in by_columns.values():
            streams, seqs, parts = zip(*alike, strict=True)
            stream_ids, station_ids = np.array(streams).T
            owners = np.repeat(np.arange(len(alike)), list(map(len, seqs)))
            rows = Rows.join(parts)
            self._insert(stream_ids[owners], np.concatenate(seqs), rows)
            owners, summed = sums.sum_apart(rows, owners)
            self._add_sums(station_ids[owners], summed)

    def _insert(self, stream_ids: Ints, seqs: Ints, rows: Rows) -> None:
        self.db.insert(stream_ids, seqs, rows, [f"q{self._known[kind]}" for kind in _kinds(rows)])

    def _add_sums(self, station_ids: Ints, summed: sums.Sums) -> None:
        if len(summed.counts):
            numbers = np.array([self._known[name, False] for name in summed.names])
            self.db.add_sums(station_ids, numbers[summed.quantities], summed)

    def replace(self, stream: Stream, seqs: Ints, rows: Rows) -> None:
        """The sums are then out of date, until `sum_again`."""
        self.make_room(rows)
        self.remove(stream, seqs, rows.times_us)
        self._insert(np.full(len(seqs), stream.id), seqs, rows)

    def remove(self, stream: Stream, seqs: Ints, times_us: Ints) -> None:
        for start in range(0, len(seqs), _SEQS_AT_ONCE):
            part = slice(start, start + _SEQS_AT_ONCE)
            listed = ", ".join(map(str, seqs[part].tolist()))
            self.db.execute(
                f"DELETE FROM reading_rows WHERE stream_id = {stream.id} AND seq IN ({listed}) "
                f"AND time_us BETWEEN {times_us[part].min()} AND {times_us[part].max()}"
            )

    def sum_again(self, station_id: int, start_us: int, end_us: int) -> None:
        start_us, end_us = start_us - start_us % HOUR_US, end_us + -end_us % HOUR_US
        self.check_whole(station_id, start_us)
        self.db.execute(
            f"DELETE FROM hour_sums WHERE station_id = {station_id} AND quantity_id IN "
            f"(SELECT id FROM quantities) AND {self.db.sums_between(start_us, end_us)}"
        )
        for stream, node in self.streams_of(station_id).items():
            # The readings just before tell whether a first one on the hour is that hour's mean.
            span = start_us - HOUR_US // 2, end_us
            for _, rows in self.fetch(stream, *span, is_import=node == schema.IMPORTED):
                summed = sums.sum_up(rows).since(start_us)
                self._add_sums(np.full(len(summed.counts), station_id), summed)

    def whole_from(self, station: str, start_us: int) -> int:
        """`start_us`, or the end of what was pruned if that is later."""
        query = "SELECT pruned_before_us FROM station_rows WHERE name = ? AND pruned_before_us > ?"
        return next((us for (us,) in self.db.execute(query, (station, start_us))), start_us)

    def check_whole(self, station_id: int, start_us: int) -> None:
        query = (
            "SELECT name, pruned_before_us FROM station_rows WHERE id = ? AND pruned_before_us > ?"
        )
        for name, before_us in self.db.execute(query, (station_id, start_us)):
            raise UserError(
                f"{name}'s readings from before {iso(before_us)} were pruned, so its means there "
                "can no longer change"
            )

    def fetch(
        self, stream: Stream, start_us: int, end_us: int, *, is_import: bool
    ) -> Iterator[tuple[Ints, Rows]]:
        """In parts, by sequence number, and with only the columns that they fill."""
        where = f"stream_id = {stream.id} AND time_us >= {start_us} AND time_us < {end_us}"
        if is_import:
            where += f" AND seq >= {schema.seq_at(start_us)} AND seq < {schema.seq_at(end_us)}"
        size, after = _CELLS_AT_ONCE // (2 + len(self._known)), ""
        rest = f"FROM reading_rows WHERE {where}"
        while found := self.db.execute(f"{self._select()} {rest}{after} ORDER BY seq LIMIT {size}"):
            if len(found) < size:
                yield self._unpack(found)
                return
            if is_import and found[0][1] < (hour_us := found[-1][1] - found[-1][1] % HOUR_US):
                found = [row for row in found if row[1] < hour_us]  # Rivals are judged by the hour.
            yield self._unpack(found)
            after = f" AND seq > {found[-1][0]}"

    def _select(self) -> str:
        """Whoever takes one part may add a column before the next."""
        return ", ".join(["SELECT seq, time_us", *(f"q{n}" for n in self._known.values())])

    def _unpack(self, found: Sequence[Row]) -> tuple[Ints, Rows]:
        seqs, times_us, *cells = np.array(found, object).T
        columns: dict[str, Column] = {}
        for (name, as_text), values in zip(self._known, cells, strict=True):
            if np.not_equal(values, np.array(None)).any():
                if name in columns:
                    raise UserError(f"{name} has both numbers and text here, so it cannot change")
                columns[name] = values if as_text else values.astype(np.float64)
        return seqs.astype(np.int64), Rows(times_us.astype(np.int64), columns)
