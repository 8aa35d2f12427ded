"""Putting a node's own readings into its spool, and reading them back by time."""

import itertools
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from p2pgrid import database
from p2pgrid.mining.minutes import by_minute
from p2pgrid.model.rows import UNDATED, Rows
from p2pgrid.model.times import EARLIEST_US, END_OF_TIME_US, LATEST_US
from p2pgrid.protocol.stores import gaps
from p2pgrid.spool import minutes
from p2pgrid.spool.chunks import State, rows_in, seal
from p2pgrid.spool.file import SpoolFile
from p2pgrid.spool.quota import Quota
from p2pgrid.spool.recent import SLOTS, Recent, Run
from p2pgrid.spool.salvage import SYMPTOMS


class Readings(SpoolFile):
    def __init__(
        self, path: Path | None, quota: Quota | None = None, *, is_thin: bool = False
    ) -> None:
        """With no path it is kept in memory, for a simulation."""
        self._is_thin = is_thin
        self.makes_minute_means = False
        # Readings from then on will get into a digest. Any that come too late for it are sent.
        self._digests_from_us = END_OF_TIME_US
        self._digest_stream = os.urandom(8)
        self._recent = Recent()
        super().__init__(path, quota)

    def _open(self) -> None:
        super()._open()
        if self._recent.runs:
            # Damage may have taken their slots, so the next reading makes chunks of them.
            self._recent.slots_used = SLOTS
        else:
            self._recent = Recent.read(self._db)
        self._recount()

    def _recount(self) -> None:
        self.undated = self._number("SELECT sum(count) FROM undated")
        # Damage can leave a cell of any type.
        query = "SELECT CAST(ifnull(stream, '') AS BLOB), CAST(total(next_seq) AS INTEGER)"
        counts: dict[bytes, int] = dict(self._db.execute(f"{query} FROM streams GROUP BY 1"))
        counts |= {run.stream: run.end for run in self._recent.runs}
        of_readings = counts.keys() - map(minutes.stream_of_means, counts)
        self.sampled = sum(counts[stream] for stream in of_readings) + self.undated
        self.backlog = sum(run.waiting for run in self._recent.runs) + self._number(
            f"SELECT sum(end_seq - next_to_send) FROM chunks WHERE state = {State.WAITING}"
        )

    def close(self) -> None:
        # Only to keep their receipts. If it fails, the readings are still in their slots.
        if any(run.next_to_send > run.first for run in self._recent.runs):
            with suppress(OSError, *SYMPTOMS):
                self.make_chunks()
        super().close()

    def next_seq(self, stream: bytes) -> int:
        """Commits with the readings, so it is also the cursor of a replay."""
        if run := self._recent.last_of(stream):
            return run.end
        return self._number("SELECT max(next_seq) FROM streams WHERE stream = ?", stream)

    def claim_file(self, name: str, stream: bytes) -> bool:
        """False if a file of this name was played with other content."""
        self.make_chunks()
        with database.transaction(self._db):
            self._db.execute("INSERT OR IGNORE INTO files VALUES (?, ?)", (name, stream))
            # What damage took from a replay is still in its file, so play on from the first gap.
            held = self._db.execute(
                "SELECT first_seq, end_seq FROM chunks WHERE stream = ?", (stream,)
            )
            for first, _ in gaps(held.fetchall(), 0, self.next_seq(stream))[:1]:
                key = stream, first
                self._db.execute("DELETE FROM chunks WHERE stream = ? AND first_seq >= ?", key)
                self._db.execute("DELETE FROM recent WHERE stream = ? AND first_seq >= ?", key)
                self._db.execute("REPLACE INTO streams VALUES (?, ?)", key)
        self._recount()
        return bool(self._number("SELECT stream = ? FROM files WHERE name = ?", stream, name))

    def append(self, stream: bytes, rows: Rows) -> None:
        if not len(rows):
            return
        if not self._recent.has_room_for(rows):
            self.make_chunks()
        run = self._next_run(stream, rows, self._state_of(rows))
        waiting = run.waiting
        if self._recent.has_room_for(rows):
            self._recent.add(self._db, run)
        else:
            with self._growing():
                self._insert(run)
            self._next_seqs[stream] = run.end
        self.sampled += len(rows)
        self.backlog += waiting

    def make_chunks(self) -> None:
        """Of the recent readings, which frees their slots."""
        if not self._recent.runs:
            return
        with self._growing():
            for run in self._recent.runs:
                self._insert(run)
            self._db.execute("DELETE FROM recent WHERE slot >= ?", (self._recent.slots_used,))
        self._next_seqs |= {run.stream: run.end for run in self._recent.runs}
        self._recent = Recent()

    def _state_of(self, rows: Rows) -> State:
        if self.makes_minute_means:
            return State.TO_AVERAGE
        is_digested = self._is_thin and rows.times_us.min() >= self._digests_from_us
        return State.HELD_BACK if is_digested and UNDATED not in rows.columns else State.WAITING

    def _next_run(self, stream: bytes, rows: Rows, state: State) -> Run:
        first = self.next_seq(stream)
        return Run(stream, first, state, rows, first, len(rows))

    def _insert(self, run: Run, *, is_digest: bool = False) -> None:
        first = run.first
        parts = by_minute(run.rows) if run.state is State.TO_AVERAGE else [run.rows]
        for rows in (batch for part in parts for batch in part.batches()):
            end, span = first + len(rows), (int(rows.times_us.min()), int(rows.times_us.max()))
            next_to_send = min(max(first, run.next_to_send), end)
            state = State.DELIVERED if next_to_send == end else run.state
            label, sizes = (run.stream, first, end), (run.step, rows.size_bytes)
            self._db.execute(
                "INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*label, next_to_send, state, *span, *sizes, is_digest, seal(rows, *label)),
            )
            first = end
        self._db.execute("REPLACE INTO streams VALUES (?, ?)", (run.stream, run.end))

    def _insert_next(self, stream: bytes, rows: Rows, *, is_digest: bool = False) -> int:
        """Within a transaction. Returns how many of them are to be delivered."""
        run = self._next_run(stream, rows, State.WAITING if is_digest else self._state_of(rows))
        self._insert(run, is_digest=is_digest)
        self._next_seqs[stream] = run.end
        return run.waiting

    def average_some(self, now_us: int) -> int:
        """Queues the means of some minutes that have ended, and returns how many."""
        if any(run.state is State.TO_AVERAGE for run in self._recent.runs):
            self.make_chunks()
        with database.transaction(self._db):
            needed_for_us = self._quota.needed_for_us if self._quota else 0
            means = minutes.take_means(self._db, now_us, needed_for_us)
            count = sum(self._insert_next(stream, mean, is_digest=True) for stream, mean in means)
        self.backlog += count
        return count

    def hold(self, stream: bytes, rows: Rows, boot: str, guess_us: int) -> None:
        """Keeps readings whose times count from the start of `boot`, until they can be dated."""
        with self._growing():
            values = [(stream, boot, guess_us, len(part), seal(part)) for part in rows.batches()]
            self._db.executemany("INSERT INTO undated VALUES (NULL, ?, ?, ?, ?, ?)", values)
        self.sampled += len(rows)
        self.undated += len(rows)

    def date_some(self, boot: str, boot_time_us: int | None) -> Rows:
        """Releases some held readings, and returns them: none if no more can be released yet.

        Those of an earlier boot can never be dated, so they go with a guess and a flag.
        """
        self.make_chunks()
        with database.transaction(self._db):
            held = self._db.execute(
                "DELETE FROM undated WHERE id IN "
                "(SELECT id FROM undated WHERE boot != ? OR ? ORDER BY id LIMIT 128) RETURNING *",
                (boot, boot_time_us is not None),
            ).fetchall()
            released, waiting = [], 0
            held.sort(key=lambda row: (row[1], row[0]))
            for stream, group in itertools.groupby(held, lambda row: row[1]):
                parts = []
                for _, _, their_boot, guess_us, _, sealed in group:
                    rows, is_datable = rows_in(sealed), their_boot == boot
                    times_us = rows.times_us + ((boot_time_us or 0) if is_datable else guess_us)
                    flag = {} if is_datable else {UNDATED: np.ones(len(rows))}
                    parts.append(Rows(times_us.clip(EARLIEST_US, LATEST_US), rows.columns | flag))
                released.append(Rows.join(parts))
                waiting += self._insert_next(stream, released[-1])
        self.undated -= sum(map(len, released))
        self.backlog += waiting
        return Rows.join(released)

    def _parts(self, start_us: int, end_us: int, state: State | None = None) -> Iterator[Rows]:
        chunks = self._db.execute(
            "SELECT rows, stream, first_seq, end_seq FROM chunks INDEXED BY chunks_by_time "
            "WHERE last_us >= ? AND first_us < ? AND NOT is_digest AND state = ifnull(?, state)",
            (start_us, end_us, state),
        )
        recent = (run.rows for run in self._recent.runs if state in (None, run.state))
        wholes = itertools.chain(itertools.starmap(rows_in, chunks), recent)
        return filter(len, (rows.between(start_us, end_us) for rows in wholes))

    def rows_between(self, start_us: int, end_us: int, state: State | None = None) -> Rows:
        """In order of time."""
        rows = Rows.join(list(self._parts(start_us, end_us, state)))
        return rows[np.argsort(rows.times_us, kind="stable")]

    def hold_back_from(self, time_us: int) -> None:
        self._digests_from_us = time_us

    def held_back(self, start_us: int, end_us: int) -> Rows:
        return self.rows_between(start_us, end_us, State.HELD_BACK)

    def latest_us(self) -> int:
        (stored_us,) = self._db.execute("SELECT max(last_us) FROM chunks").fetchone()
        recent_us = [int(run.rows.times_us.max()) for run in self._recent.runs]
        return max(recent_us if stored_us is None else [int(stored_us), *recent_us], default=0)

    def latest_rows(self, span_us: int) -> Rows:
        end_us = self.latest_us() + 1
        return self.rows_between(end_us - span_us, end_us)

    def time_after(self, start_us: int, rows: int) -> int:
        query = "SELECT last_us, end_seq - first_seq FROM chunks WHERE last_us >= ? ORDER BY 1"
        with closing(self._db.execute(query, (start_us,))) as chunks:
            for last_us, count in chunks:
                if (rows := rows - count) <= 0:
                    return int(last_us)
        # The recent readings are no more than one chunk's.
        return END_OF_TIME_US
