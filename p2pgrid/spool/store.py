"""Readings and results, kept from the moment that they exist until well after their receipt."""

import itertools
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from p2pgrid import database
from p2pgrid.mining.minutes import by_minute
from p2pgrid.model.errors import MalformedError, UserError
from p2pgrid.model.nodes import Address
from p2pgrid.model.rows import BATCH_BYTES, BATCH_ROWS, UNDATED, Ints, Rows
from p2pgrid.model.times import EARLIEST_US, END_OF_TIME_US, LATEST_US
from p2pgrid.protocol.links import Contact
from p2pgrid.protocol.messages import Batch, Offer, Ranges, WarehouseId
from p2pgrid.protocol.results import Result
from p2pgrid.protocol.spells import Spell
from p2pgrid.protocol.stores import Parcel, Undelivered, gaps
from p2pgrid.spool import minutes
from p2pgrid.spool.quota import Lost, Quota, release_reserve
from p2pgrid.spool.salvage import SYMPTOMS, finish_salvage, is_damage, salvage
from p2pgrid.spool.schema import FORMAT

# More than this in one run is a failing card or a fault of ours, and copies would fill the disk.
_MAX_RECOVERIES = 3
_STAYS = 2


class Spool:
    """For one thread at a time. Only its plain attributes may be read from another."""

    def __init__(
        self, path: Path | None, quota: Quota | None = None, *, is_thin: bool = False
    ) -> None:
        """With no path it is kept in memory, for a simulation."""
        # SQLite keeps its log beside the file that a link points to.
        self._path = path.resolve() if path else None
        self._quota = quota
        self._is_thin = is_thin
        self.makes_minute_means = False
        # Readings from then on will get into a digest. Any that come too late for it are sent.
        self._digests_from_us = END_OF_TIME_US
        self._digest_stream = os.urandom(8)
        self.set_aside = finish_salvage(self._path) if self._path else None
        self._recoveries = 0
        # Outlives damage to the file: a number used twice would be skipped as a repeat.
        self._next_seqs: dict[bytes, int] = {}
        try:
            self._open()
        except (UserError, *SYMPTOMS) as error:
            if not self.recover(error):
                raise

    def _open(self) -> None:
        self._db = database.connect(self._path, FORMAT)
        self._synced_changes = 0
        known = self._db.execute("SELECT * FROM contacts")
        self.contacts = [Contact(Address.parse(address), link_key) for address, link_key in known]
        last = self._db.execute("SELECT created_us, token FROM warehouse").fetchone()
        self.warehouse = WarehouseId(*last) if last else None
        self.recall_alerts()
        self._recount()

    def _recount(self) -> None:
        self.undated = self._number("SELECT sum(count) FROM undated")
        # Damage can leave a cell of any type.
        query = "SELECT CAST(ifnull(stream, '') AS BLOB), CAST(total(next_seq) AS INTEGER)"
        counts: dict[bytes, int] = dict(self._db.execute(f"{query} FROM streams GROUP BY 1"))
        of_readings = counts.keys() - map(minutes.stream_of_means, counts)
        self.sampled = sum(counts[stream] for stream in of_readings) + self.undated
        self.backlog = self._number(
            "SELECT sum(end_seq - first_seq) FROM chunks WHERE delivered = 0"
        )
        self.losses: dict[str, int] = dict(self._db.execute("SELECT * FROM losses"))

    def recover(self, error: Exception) -> bool:
        """If the error means that the file is damaged, carries on in a new one."""
        if self._path is None:
            return False
        if self._quota and getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL:
            release_reserve(self._db, self._path)
        is_damaged = is_damage(error) or is_damage(error.__cause__)
        if not is_damaged or self._recoveries >= _MAX_RECOVERIES:
            return False
        if hasattr(self, "_db"):
            self._db.close()
        salvage(self._path, self._next_seqs)
        self.set_aside, self._recoveries = finish_salvage(self._path), self._recoveries + 1
        self._open()
        return True

    def close(self) -> None:
        self._db.close()

    def sync(self) -> None:
        """Puts every commit so far on the disk itself, with one sync and only if there is any."""
        if self._path and self._db.total_changes != self._synced_changes:
            with Path(f"{self._path}-wal").open("rb") as log:
                os.fsync(log.fileno())
            self._synced_changes = self._db.total_changes

    @contextmanager
    def _growing(self) -> Iterator[None]:
        """A transaction that adds to the spool, after making room."""
        with database.transaction(self._db):
            quota, path = self._quota, self._path
            lost = quota.enforce(self._db, path) if quota and path else Lost(0, 0)
            self.count_loss("quota", sum(lost))
            yield
        self.backlog -= lost.dated
        self.undated -= lost.undated

    def count_loss(self, cause: str, readings: int) -> None:
        if readings > 0:
            self._db.execute(
                "INSERT INTO losses VALUES (?1, ?2) "
                "ON CONFLICT DO UPDATE SET readings = readings + ?2",
                (cause, readings),
            )
            self.losses = dict(self._db.execute("SELECT * FROM losses"))

    def _number(self, query: str, *values: object) -> int:
        return int(self._db.execute(query, values).fetchone()[0] or 0)

    def next_seq(self, stream: bytes) -> int:
        """Commits with the readings, so it is also the cursor of a replay."""
        return self._number("SELECT max(next_seq) FROM streams WHERE stream = ?", stream)

    def claim_file(self, name: str, stream: bytes) -> bool:
        """False if a file of this name was played with other content."""
        with database.transaction(self._db):
            self._db.execute("INSERT OR IGNORE INTO files VALUES (?, ?)", (name, stream))
            # What damage took from a replay is still in its file, so play on from the first gap.
            held = self._db.execute(
                "SELECT first_seq, end_seq FROM chunks WHERE stream = ?", (stream,)
            )
            for first, _ in gaps(held.fetchall(), 0, self.next_seq(stream))[:1]:
                key = stream, first
                self._db.execute("DELETE FROM chunks WHERE stream = ? AND first_seq >= ?", key)
                self._db.execute("REPLACE INTO streams VALUES (?, ?)", key)
        self._recount()
        return bool(self._number("SELECT stream = ? FROM files WHERE name = ?", stream, name))

    def append(self, stream: bytes, rows: Rows) -> None:
        with self._growing():
            waiting = self._insert(stream, rows)
        self.sampled += len(rows)
        self.backlog += waiting

    def average_some(self, now_us: int) -> int:
        """Queues the means of some minutes that have ended, and returns how many."""
        with database.transaction(self._db):
            needed_for_us = self._quota.needed_for_us if self._quota else 0
            means = minutes.take_means(self._db, now_us, needed_for_us)
            count = sum(self._insert(stream, mean, is_digest=True) for stream, mean in means)
        self.backlog += count
        return count

    def _insert(self, stream: bytes, rows: Rows, *, is_digest: bool = False) -> int:
        """Returns how many of them are to be delivered."""
        seq, waiting = self.next_seq(stream), 0
        is_averaged = self.makes_minute_means and not is_digest
        parts = by_minute(rows) if is_averaged else [rows]
        for batch in (batch for part in parts for batch in part.batches()):
            span = int(batch.times_us.min()), int(batch.times_us.max())
            stays = span[0] >= self._digests_from_us and not (is_digest or UNDATED in batch.columns)
            state = minutes.TO_AVERAGE if is_averaged else _STAYS if stays else 0, is_digest
            self._db.execute(
                "INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (stream, seq, seq + len(batch), *span, batch.size_bytes, *state, batch.pack()),
            )
            waiting += 0 if stays or is_averaged else len(batch)
            seq += len(batch)
        self._db.execute("REPLACE INTO streams VALUES (?, ?)", (stream, seq))
        self._next_seqs[stream] = seq
        return waiting

    def hold(self, stream: bytes, rows: Rows, boot: str, guess_us: int) -> None:
        """Keeps readings whose times count from the start of `boot`, until they can be dated."""
        with self._growing():
            values = [(stream, boot, guess_us, len(part), part.pack()) for part in rows.batches()]
            self._db.executemany("INSERT INTO undated VALUES (NULL, ?, ?, ?, ?, ?)", values)
        self.sampled += len(rows)
        self.undated += len(rows)

    def date_some(self, boot: str, boot_time_us: int | None) -> Rows:
        """Releases some held readings, and returns them: none if no more can be released yet.

        Those of an earlier boot can never be dated, so they go with a guess and a flag.
        """
        with database.transaction(self._db):
            held = self._db.execute(
                "DELETE FROM undated WHERE id IN "
                "(SELECT id FROM undated WHERE boot != ? OR ? ORDER BY id LIMIT 128) RETURNING *",
                (boot, boot_time_us is not None),
            ).fetchall()
            released, waiting = [], 0
            for stream, group in itertools.groupby(sorted(held), lambda row: row[1]):
                parts = []
                for _, _, their_boot, guess_us, _, packed in group:
                    rows, is_datable = Rows.unpack(packed), their_boot == boot
                    times_us = rows.times_us + ((boot_time_us or 0) if is_datable else guess_us)
                    flag = {} if is_datable else {UNDATED: np.ones(len(rows))}
                    parts.append(Rows(times_us.clip(EARLIEST_US, LATEST_US), rows.columns | flag))
                released.append(Rows.join(parts))
                waiting += self._insert(stream, released[-1])
        self.undated -= sum(map(len, released))
        self.backlog += waiting
        return Rows.join(released)

    def _chunks(self, start_us: int, end_us: int, which: str = "NOT is_digest") -> Iterator[Rows]:
        query = f"SELECT rows FROM chunks WHERE last_us >= ? AND first_us < ? AND {which}"
        query += " ORDER BY last_us"
        for (packed,) in self._db.execute(query, (start_us, end_us)):
            yield Rows.unpack(packed).between(start_us, end_us)

    def rows_between(self, start_us: int, end_us: int) -> Rows:
        return Rows.join(list(self._chunks(start_us, end_us)))

    def times_since(self, start_us: int) -> Ints:
        """Of our own readings, and of guests' points."""
        parts = [rows.times_us for rows in self._chunks(start_us, END_OF_TIME_US)]
        guests = self._db.execute("SELECT rows FROM guests WHERE last_us >= ?", (start_us,))
        parts += [Rows.unpack(packed).times_us for (packed,) in guests]
        return np.concatenate([np.empty(0, np.int64), *parts])

    def latest_us(self) -> int:
        return self._number("SELECT max(last_us) FROM chunks")

    def waiting_since_us(self) -> int:
        """When the oldest reading that is not yet delivered was taken, or 0."""
        waiting = "chunks INDEXED BY chunks_waiting WHERE delivered = 0 ORDER BY id LIMIT 1"
        to_average = f"{minutes.WAITING} ORDER BY last_us LIMIT 1"
        firsts = (f"(SELECT first_us FROM {chunks})" for chunks in (waiting, to_average))
        return self._number(f"SELECT coalesce({', '.join(firsts)})")

    def latest_rows(self, span_us: int) -> Rows:
        end_us = self.latest_us() + 1
        return self.rows_between(end_us - span_us, end_us)

    def time_after(self, start_us: int, rows: int) -> int:
        query = (
            "SELECT last_us, end_seq - first_seq FROM chunks WHERE last_us >= ? ORDER BY last_us"
        )
        with closing(self._db.execute(query, (start_us,))) as chunks:
            for last_us, count in chunks:
                if (rows := rows - count) <= 0:
                    return int(last_us)
        return END_OF_TIME_US

    def parcel(self, basis: bytes) -> Parcel | None:
        query = "SELECT host, from_us, until_us, rows FROM parcels WHERE basis = ?"
        return next(map(Parcel._make, self._db.execute(query, (basis,)).fetchall()), None)

    def keep_parcel(self, basis: bytes, parcel: Parcel) -> None:
        self._db.execute("REPLACE INTO parcels VALUES (?, ?, ?, ?, ?)", (basis, *parcel))
        self.sync()  # Forgetting it in a power cut would let the points count twice.

    def keep_guest(self, name: str, basis: bytes, from_us: int, points: Rows) -> None:
        span = int(points.times_us.min()), int(points.times_us.max())
        with self._growing():
            self._db.execute(
                "INSERT OR IGNORE INTO guests VALUES (?, ?, ?, ?, ?, ?)",
                (name, basis, from_us, *span, points.pack()),
            )

    def guests_between(self, basis: bytes, start_us: int, end_us: int) -> dict[str, Rows]:
        parts: dict[str, list[Rows]] = {}
        for name, packed in self._db.execute(
            "SELECT node, rows FROM guests WHERE basis = ? AND last_us >= ? AND first_us < ?",
            (basis, start_us, end_us),
        ):
            parts.setdefault(name, []).append(Rows.unpack(packed).between(start_us, end_us))
        return {name: Rows.join(parts[name]) for name in sorted(parts)}

    def result(self, basis: bytes, start_us: int) -> Result | None:
        query = "SELECT body FROM results WHERE basis = ? AND start_us = ?"
        return next(_results(self._db.execute(query, (basis, start_us))), None)

    def result_starts(self) -> list[int]:
        return [start_us for (start_us,) in self._db.execute("SELECT start_us FROM results")]

    def keep_result(self, result: Result) -> None:
        with self._growing():
            self._db.execute(
                "REPLACE INTO results VALUES (?, ?, ?, 0, ?)",
                (result.basis.digest, result.start_us, result.rank, msgspec.msgpack.encode(result)),
            )

    def undelivered(self, max_results: int, batch_bytes: int = BATCH_BYTES) -> Undelivered:
        """The oldest readings, and the newest too, so that a backlog never holds those up."""
        batches: list[Batch] = []
        for order in ("ASC", "DESC"):
            if sum(batch.end - batch.first for batch in batches) < self.backlog:
                batches.append(self._batch(order, batches, batch_bytes))
        query = "SELECT body FROM results WHERE delivered = 0 ORDER BY start_us LIMIT ?"
        results = list(_results(self._db.execute(query, (max_results,))))
        has_all_rows = sum(batch.end - batch.first for batch in batches) >= self.backlog
        return Undelivered(batches, results, has_all_rows and len(results) < max_results)

    def _batch(self, order: str, taken: list[Batch], batch_bytes: int) -> Batch:
        """A run of one stream's undelivered chunks, from the oldest or back from the newest."""
        outside = "delivered = 0 AND NOT (stream = ? AND first_seq >= ? AND first_seq < ?)"
        span = (taken[0].stream, taken[0].first, taken[0].end) if taken else (b"", 0, 0)
        (stream,) = _expected(
            self._db.execute(
                f"SELECT stream FROM chunks INDEXED BY chunks_waiting WHERE {outside} "
                f"ORDER BY id {order} LIMIT 1",
                span,
            )
        )
        chunks = self._db.execute(
            f"SELECT first_seq, end_seq, size_bytes, rows FROM chunks WHERE {outside} "
            f"AND stream = ? ORDER BY first_seq {order}",
            (*span, stream),
        )
        first, end, size_bytes, packed = _expected(chunks)
        parts = {first: packed}
        for next_first, next_end, next_size, packed in chunks:
            size_bytes += next_size
            is_full = size_bytes > batch_bytes or end - first + next_end - next_first > BATCH_ROWS
            if is_full or (next_first != end and next_end != first):
                break
            parts[next_first] = packed
            first, end = min(first, next_first), max(end, next_end)
        chunks.close()
        # Unpacking even a lone chunk finds damage here, where it can be dealt with.
        rows = Rows.join([Rows.unpack(parts[seq]) for seq in sorted(parts)])
        if len(rows) != end - first:
            raise MalformedError("a chunk does not hold the readings that it names")
        return Batch(stream, first, end, parts[first] if len(parts) == 1 else rows.pack())

    def mark_delivered(self, batches: list[Batch], results: list[Offer]) -> None:
        with database.transaction(self._db):
            marked = [
                count
                for batch in batches
                for (count,) in self._db.execute(
                    "UPDATE chunks SET delivered = 1 "
                    "WHERE delivered = 0 AND stream = ? AND first_seq >= ? AND first_seq < ? "
                    "RETURNING end_seq - first_seq",
                    (batch.stream, batch.first, batch.end),
                )
            ]
            self._db.executemany(
                "UPDATE results SET delivered = 1 WHERE basis = ? AND start_us = ? AND rank = ?",
                map(msgspec.structs.astuple, results),
            )
        self.backlog -= sum(marked)

    def reconcile(self, ledger: dict[bytes, Ranges]) -> int:
        with database.transaction(self._db):
            lost = self._db.executemany(
                "UPDATE chunks SET delivered = 0 "
                "WHERE delivered = 1 AND stream = ? AND end_seq > ? AND first_seq < ?",
                [
                    (stream, *gap)
                    for stream, end in self._db.execute("SELECT * FROM streams").fetchall()
                    for gap in gaps(ledger.get(stream, []), 0, end)
                ],
            )
            if lost.rowcount > 0:
                self._db.execute("UPDATE results SET delivered = 0")
        before = self.backlog
        self._recount()
        return self.backlog - before

    def keep_warehouse(self, warehouse: WarehouseId) -> None:
        self._db.execute(
            "REPLACE INTO warehouse VALUES (1, ?, ?)", msgspec.structs.astuple(warehouse)
        )
        self.warehouse = warehouse

    def recall_alerts(self) -> None:
        spells = self._db.execute("SELECT body FROM spells").fetchall()
        self.spells = [msgspec.msgpack.decode(body, type=Spell) for (body,) in spells]
        self.learned: bytes | None = self._db.execute("SELECT max(body) FROM learned").fetchone()[0]
        self.roll: dict[str, bytes] = dict(self._db.execute("SELECT * FROM roll"))

    def keep_roll(self, roll: dict[str, bytes]) -> None:
        with database.transaction(self._db):
            self._db.executemany("REPLACE INTO roll VALUES (?, ?)", roll.items())

    def keep_spells(self, changes: dict[str, Spell | None]) -> None:
        with database.transaction(self._db):
            self._db.executemany("DELETE FROM spells WHERE key = ?", zip(changes, strict=True))
            kept = ((key, msgspec.msgpack.encode(spell)) for key, spell in changes.items() if spell)
            self._db.executemany("INSERT INTO spells VALUES (?, ?)", kept)

    def held_back(self, start_us: int, end_us: int) -> Rows:
        if self._is_thin:
            self._digests_from_us = end_us
        return Rows.join(list(self._chunks(start_us, end_us, f"+delivered = {_STAYS}")))

    def keep_learned(self, learned: bytes, digest: Rows | None) -> None:
        with self._growing():
            self._db.execute("REPLACE INTO learned VALUES (1, ?)", (learned,))
            count = self._insert(self._digest_stream, digest, is_digest=True) if digest else 0
        self.sampled += count
        self.backlog += count

    def keep_contacts(self, contacts: list[Contact]) -> None:
        with database.transaction(self._db):
            self._db.execute("DELETE FROM contacts")
            rows = [(str(address), link_key) for address, link_key in contacts]
            self._db.executemany("INSERT INTO contacts VALUES (?, ?)", rows)


def _expected(cursor: sqlite3.Cursor) -> tuple[Any, ...]:
    if (row := cursor.fetchone()) is None:
        raise MalformedError("an index has lost readings that wait")
    return tuple(row)


def _results(bodies: sqlite3.Cursor) -> Iterator[Result]:
    return (msgspec.msgpack.decode(body, type=Result) for (body,) in bodies.fetchall())
