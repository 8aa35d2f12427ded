"""Which of a spool's readings and results to send next, and noting their receipts."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import msgspec

from p2pgrid import database
from p2pgrid.model.errors import MalformedError
from p2pgrid.model.rows import BATCH_BYTES, BATCH_ROWS, Rows
from p2pgrid.protocol.messages import Batch, Offer, Ranges
from p2pgrid.protocol.results import Result
from p2pgrid.protocol.stores import Undelivered, gaps
from p2pgrid.spool import minutes
from p2pgrid.spool.chunks import State, packed_in, rows_in
from p2pgrid.spool.readings import Readings

_BATCHES = 2
_COLUMNS = "first_seq, end_seq, next_to_send, step, size_bytes, rows"
_WAITS = f"state = {State.WAITING}"
_WAITING = f"chunks INDEXED BY chunks_waiting WHERE {_WAITS}"


class _Chunk(NamedTuple):
    first: int
    end: int
    next_to_send: int
    step: int
    size_bytes: int
    sealed: bytes

    @classmethod
    def checked(cls, row: Sequence[Any]) -> "_Chunk":
        """Damage can leave a cell of any type."""
        chunk = cls(*row)
        is_sound = all(isinstance(cell, int) for cell in row[:-1])
        if not (is_sound and chunk.first <= chunk.next_to_send < chunk.end):
            raise MalformedError("a chunk waits with readings that it does not hold")
        return chunk

    def adjoins(self, other: "_Chunk") -> bool:
        return self.next_to_send == other.end or self.end == other.next_to_send

    def unsent(self, stream: bytes) -> Rows:
        return rows_in(self.sealed, stream, self.first, self.end)[self.next_to_send - self.first :]


class Outbox(Readings):
    def _recount(self) -> None:
        super()._recount()
        # Where each of the last batches to get a receipt began.
        self._just_marked: set[tuple[bytes, int]] = set()

    @property
    def _waiting_in_chunks(self) -> int:
        return self.backlog - sum(run.waiting for run in self._recent.runs)

    def waiting_since_us(self) -> int:
        """When the oldest reading that is not yet delivered or averaged was taken, or 0."""
        oldest = self._db.execute(f"SELECT stream, {_COLUMNS} FROM {_WAITING} ORDER BY id LIMIT 1")
        unsent = [_Chunk.checked(chunk).unsent(stream) for stream, *chunk in oldest.fetchall()]
        unsent += [run.rows[-run.waiting :] for run in self._recent.runs if run.waiting]
        unsent += [run.rows for run in self._recent.runs if run.state is State.TO_AVERAGE]
        query = f"SELECT first_us FROM {minutes.TO_AVERAGE} ORDER BY last_us LIMIT 1"
        to_average = [int(first_us) for (first_us,) in self._db.execute(query).fetchall()]
        return min([*to_average, *(int(rows.times_us.min()) for rows in unsent)], default=0)

    def undelivered(self, max_results: int, batch_bytes: int = BATCH_BYTES) -> Undelivered:
        """The oldest readings, and the newest too, so that a backlog never holds those up."""
        runs = [run for run in self._recent.runs if run.waiting]
        oldest = self._from_chunks("ASC", None, batch_bytes) if self._waiting_in_chunks else None
        if self._waiting_in_chunks and not oldest:
            raise MalformedError("an index has lost readings that wait")
        batches = [oldest] if oldest else []
        for run in runs[len(batches) - _BATCHES :]:
            rows = run.rows[-run.waiting :]
            batches.append(_batch(run.stream, run.next_to_send, rows, run.step, batch_bytes))
        if oldest and not runs and _count(batches) < self.backlog:
            batches += filter(None, [self._from_chunks("DESC", oldest, batch_bytes)])
        if any((batch.stream, batch.first) in self._just_marked for batch in batches):
            raise MalformedError("readings still wait after their receipt")
        query = "SELECT body FROM results WHERE delivered = 0 ORDER BY start_us LIMIT ?"
        bodies = self._db.execute(query, (max_results,)).fetchall()
        results = [msgspec.msgpack.decode(body, type=Result) for (body,) in bodies]
        is_all = _count(batches) >= self.backlog and len(results) < max_results
        return Undelivered(batches, results, is_all)

    def _from_chunks(self, order: str, taken: Batch | None, batch_bytes: int) -> Batch | None:
        """A run of one stream's waiting chunks, from the oldest or back from the newest."""
        outside = "NOT (stream = ? AND end_seq > ? AND first_seq < ?)"
        span = (taken.stream, taken.first, taken.end) if taken else (b"", 0, 0)
        query = f"SELECT stream FROM {_WAITING} AND {outside} ORDER BY id {order} LIMIT 1"
        streams = self._db.execute(query, span).fetchall()
        chosen: list[_Chunk] = []
        count = size_bytes = 0
        query = (
            f"SELECT {_COLUMNS} FROM chunks "
            f"WHERE {_WAITS} AND {outside} AND stream = ? ORDER BY first_seq {order}"
        )
        stream = streams[0][0] if streams else None
        with closing(self._db.execute(query, (*span, stream))) as found:
            for chunk in map(_Chunk.checked, found):
                count += chunk.end - chunk.first
                size_bytes += chunk.size_bytes
                if chosen and (count > BATCH_ROWS or size_bytes > batch_bytes):
                    break
                if chosen and not chunk.adjoins(chosen[-1]):
                    break
                chosen.append(chunk)
        if not chosen or stream is None:
            return None
        first, end, next_to_send, step, size_bytes, sealed = min(chosen)
        is_whole = size_bytes <= batch_bytes or step >= end - first
        if len(chosen) == 1 and next_to_send == first and is_whole:
            return Batch(stream, first, end, packed_in(sealed, stream, first, end))
        rows = Rows.join([chunk.unsent(stream) for chunk in sorted(chosen)])
        return _batch(stream, next_to_send, rows, step, batch_bytes)

    def mark_delivered(self, batches: list[Batch], results: list[Offer]) -> None:
        if results or self._waiting_in_chunks:
            with database.transaction(self._db):
                marked = sum(map(self._mark_chunks, batches))
                self._db.executemany(
                    "UPDATE results SET delivered = 1 "
                    "WHERE basis = ? AND start_us = ? AND rank = ?",
                    map(msgspec.structs.astuple, results),
                )
            self.backlog -= marked
        self._just_marked = {(batch.stream, batch.first) for batch in batches}
        for batch in batches:
            for run in self._recent.runs:
                is_ours = run.waiting and run.stream == batch.stream
                if is_ours and batch.first <= run.next_to_send < batch.end:
                    self.backlog -= min(batch.end, run.end) - run.next_to_send
                    run.next_to_send = min(batch.end, run.end)

    def _mark_chunks(self, batch: Batch) -> int:
        """A batch may end within a chunk: one cut for a slow link, or made since it was sent."""
        which = (
            f"{_WAITS} AND stream = ?1 AND first_seq BETWEEN ?2 - {BATCH_ROWS} AND ?3 - 1 "
            "AND next_to_send BETWEEN ?2 AND ?3 - 1"
        )
        span = batch.stream, batch.first, batch.end
        query = f"SELECT sum(min(end_seq, ?3) - next_to_send) FROM chunks WHERE {which}"
        count = self._number(query, *span)
        self._db.execute(
            "UPDATE chunks SET next_to_send = min(end_seq, ?3), "
            f"state = iif(end_seq <= ?3, {State.DELIVERED}, state) WHERE {which}",
            span,
        )
        return count

    def reconcile(self, ledger: dict[bytes, Ranges]) -> int:
        # Each run's first reading that was delivered and is now missing, if there is any.
        missing = [
            (run, first)
            for run in self._recent.runs
            for first, _ in gaps(ledger.get(run.stream, []), run.first, run.next_to_send)[:1]
        ]
        with database.transaction(self._db):
            lost = self._db.executemany(
                f"UPDATE chunks SET state = {State.WAITING}, next_to_send = max(first_seq, ?2) "
                f"WHERE state IN ({State.WAITING}, {State.DELIVERED}) AND stream = ?1 "
                "AND first_seq < ?3 AND next_to_send > max(first_seq, ?2)",
                [
                    (stream, *gap)
                    for stream, end in self._db.execute("SELECT * FROM streams").fetchall()
                    for gap in gaps(ledger.get(stream, []), 0, end)
                ],
            )
            if missing or lost.rowcount > 0:
                self._db.execute("UPDATE results SET delivered = 0")
        for run, first in missing:
            run.next_to_send = first
        before = self.backlog
        self._recount()
        return self.backlog - before


def _batch(stream: bytes, first: int, rows: Rows, step: int, batch_bytes: int) -> Batch:
    """Of as many of the first rows as fit."""
    rows = rows[: max(1, step, len(rows) * batch_bytes // rows.size_bytes)]
    return Batch(stream, first, first + len(rows), rows.pack())


def _count(batches: list[Batch]) -> int:
    return sum(batch.end - batch.first for batch in batches)
