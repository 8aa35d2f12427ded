"""Readings and results, kept from the moment that they exist until well after their receipt."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from p2pgrid import database
from p2pgrid.model.nodes import Address
from p2pgrid.model.rows import BATCH_BYTES, BATCH_ROWS, Ints, Rows
from p2pgrid.model.times import END_OF_TIME_US
from p2pgrid.protocol.links import Contact
from p2pgrid.protocol.messages import Batch, Offer, Ranges
from p2pgrid.protocol.results import Result
from p2pgrid.protocol.stores import Undelivered, gaps

FORMAT = database.Format(
    kind="spool",
    application_id=int.from_bytes(b"p2gS"),
    version=1,
    schema=(
        "CREATE TABLE streams (stream BLOB PRIMARY KEY, next_seq INTEGER NOT NULL)",
        """CREATE TABLE chunks (
            id INTEGER PRIMARY KEY, stream BLOB NOT NULL,
            first_seq INTEGER NOT NULL, end_seq INTEGER NOT NULL,
            first_us INTEGER NOT NULL, last_us INTEGER NOT NULL,
            size_bytes INTEGER NOT NULL, delivered INTEGER NOT NULL, rows BLOB NOT NULL)""",
        "CREATE INDEX chunks_by_time ON chunks (last_us, first_us)",
        "CREATE INDEX chunks_by_state ON chunks (delivered, stream, first_seq)",
        "CREATE INDEX chunks_waiting ON chunks (id) WHERE delivered = 0",
        """CREATE TABLE results (
            basis BLOB NOT NULL, start_us INTEGER NOT NULL, rank BLOB NOT NULL,
            delivered INTEGER NOT NULL, body BLOB NOT NULL, PRIMARY KEY (start_us, basis))""",
        "CREATE INDEX results_by_state ON results (delivered, start_us)",
        "CREATE TABLE files (name TEXT PRIMARY KEY, stream BLOB NOT NULL)",
        "CREATE TABLE contacts (address TEXT NOT NULL, link_key BLOB NOT NULL)",
    ),
    # A crash of the process loses nothing, and an SD card is spared a sync for every reading.
    synchronous="NORMAL",
)


class Quota(NamedTuple):
    size_bytes: int
    needed_for_us: int


class Spool:
    """For one thread at a time. Only `sampled` and `backlog` may be read from another."""

    def __init__(self, path: Path, quota: Quota | None = None) -> None:
        self._db = database.connect(path, FORMAT)
        self._quota = quota
        self.sampled = self._number("SELECT sum(next_seq) FROM streams")
        self.backlog = self._count_backlog()

    def close(self) -> None:
        self._db.close()

    def _number(self, query: str, *values: object) -> int:
        return int(self._db.execute(query, values).fetchone()[0] or 0)

    def _count_backlog(self) -> int:
        return self._number("SELECT sum(end_seq - first_seq) FROM chunks WHERE delivered = 0")

    def next_seq(self, stream: bytes) -> int:
        """Commits with the readings, so it is also the cursor of a replay."""
        return self._number("SELECT max(next_seq) FROM streams WHERE stream = ?", stream)

    def claim_file(self, name: str, stream: bytes) -> bool:
        """False if a file of this name was played with other content."""
        self._db.execute("INSERT OR IGNORE INTO files VALUES (?, ?)", (name, stream))
        return bool(self._number("SELECT stream = ? FROM files WHERE name = ?", stream, name))

    def append(self, stream: bytes, rows: Rows) -> None:
        with database.transaction(self._db):
            seq = self.next_seq(stream)
            for batch in rows.batches():
                span = int(batch.times_us.min()), int(batch.times_us.max())
                self._db.execute(
                    "INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?, ?, 0, ?)",
                    (stream, seq, seq + len(batch), *span, batch.size_bytes, batch.pack()),
                )
                seq += len(batch)
            self._db.execute("INSERT OR REPLACE INTO streams VALUES (?, ?)", (stream, seq))
            self._keep_to_quota()
        self.sampled += len(rows)
        self.backlog += len(rows)

    def _keep_to_quota(self) -> None:
        """Drops the oldest of what the warehouse has, but nothing that a window still needs."""
        while self._quota and self._quota.size_bytes < self._number(
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ):
            changes = self._db.total_changes
            for table, time in (("chunks", "last_us"), ("results", "start_us")):
                self._db.execute(
                    f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} "
                    f"WHERE +delivered = 1 AND {time} < (SELECT max({time}) FROM {table}) - ? "
                    f"ORDER BY {time} LIMIT ?)",
                    (self._quota.needed_for_us, 64 if table == "chunks" else 1),
                )
            if changes == self._db.total_changes:
                return

    def _chunks(self, start_us: int, end_us: int) -> Iterator[Rows]:
        query = "SELECT rows FROM chunks WHERE last_us >= ? AND first_us < ? ORDER BY last_us"
        for (packed,) in self._db.execute(query, (start_us, end_us)):
            rows = Rows.unpack(packed)
            yield rows[(rows.times_us >= start_us) & (rows.times_us < end_us)]

    def rows_between(self, start_us: int, end_us: int) -> Rows:
        return Rows.join(list(self._chunks(start_us, end_us)))

    def times_since(self, start_us: int) -> Ints:
        parts = [rows.times_us for rows in self._chunks(start_us, END_OF_TIME_US)]
        return np.concatenate([np.empty(0, np.int64), *parts])

    def latest_rows(self, span_us: int) -> Rows:
        end_us = self._number("SELECT max(last_us) FROM chunks") + 1
        return self.rows_between(end_us - span_us, end_us)

    def result(self, basis: bytes, start_us: int) -> Result | None:
        query = "SELECT body FROM results WHERE basis = ? AND start_us = ?"
        return next(_results(self._db.execute(query, (basis, start_us))), None)

    def keep_result(self, result: Result) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO results VALUES (?, ?, ?, 0, ?)",
            (result.basis.digest, result.start_us, result.rank, msgspec.msgpack.encode(result)),
        )
        self._keep_to_quota()

    def undelivered(self, max_results: int) -> Undelivered:
        """The oldest readings, and the newest too, so that a backlog never holds those up."""
        batches: list[Batch] = []
        for order in ("ASC", "DESC"):
            if sum(batch.end - batch.first for batch in batches) < self.backlog:
                batches.append(self._batch(order, batches))
        query = "SELECT body FROM results WHERE delivered = 0 ORDER BY start_us LIMIT ?"
        results = list(_results(self._db.execute(query, (max_results,))))
        has_all_rows = sum(batch.end - batch.first for batch in batches) >= self.backlog
        return Undelivered(batches, results, has_all_rows and len(results) < max_results)

    def _batch(self, order: str, taken: list[Batch]) -> Batch:
        """A run of one stream's undelivered chunks, from the oldest or back from the newest."""
        outside = "delivered = 0 AND NOT (stream = ? AND first_seq >= ? AND first_seq < ?)"
        span = (taken[0].stream, taken[0].first, taken[0].end) if taken else (b"", 0, 0)
        (stream,) = self._db.execute(
            f"SELECT stream FROM chunks INDEXED BY chunks_waiting WHERE {outside} "
            f"ORDER BY id {order} LIMIT 1",
            span,
        ).fetchone()
        chunks = self._db.execute(
            f"SELECT first_seq, end_seq, size_bytes, rows FROM chunks WHERE {outside} "
            f"AND stream = ? ORDER BY first_seq {order}",
            (*span, stream),
        )
        first, end, size_bytes, packed = chunks.fetchone()
        parts = {first: packed}
        for next_first, next_end, next_size, packed in chunks:
            size_bytes += next_size
            is_full = size_bytes > BATCH_BYTES or end - first + next_end - next_first > BATCH_ROWS
            if is_full or (next_first != end and next_end != first):
                break
            parts[next_first] = packed
            first, end = min(first, next_first), max(end, next_end)
        chunks.close()
        if len(parts) == 1:
            return Batch(stream, first, end, parts[first])
        return Batch(
            stream, first, end, Rows.join([Rows.unpack(parts[n]) for n in sorted(parts)]).pack()
        )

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
        before, self.backlog = self.backlog, self._count_backlog()
        return self.backlog - before

    def contacts(self) -> list[Contact]:
        rows = self._db.execute("SELECT * FROM contacts")
        return [Contact(Address.parse(address), link_key) for address, link_key in rows]

    def keep_contacts(self, contacts: list[Contact]) -> None:
        with database.transaction(self._db):
            self._db.execute("DELETE FROM contacts")
            rows = [(str(address), link_key) for address, link_key in contacts]
            self._db.executemany("INSERT INTO contacts VALUES (?, ?)", rows)


def _results(bodies: sqlite3.Cursor) -> Iterator[Result]:
    return (msgspec.msgpack.decode(body, type=Result) for (body,) in bodies.fetchall())
