"""The newest readings, kept so that each costs the card one small page.

A commit rewrites every page that it touches, and a new chunk touches eight or so. So readings first
go over old ones, in the slots of a table with no index. They are read from memory, and their
receipts are noted only there: after a crash they are sent again, and the ledger skips them. When
the slots are used up, their readings become chunks together, which also pack far better.
"""

import sqlite3
from dataclasses import dataclass

from p2pgrid.model.rows import BATCH_BYTES, BATCH_ROWS, Rows
from p2pgrid.spool.chunks import State, rows_in, seal

SLOTS = 256


@dataclass
class Run:
    """Consecutive readings of one stream."""

    stream: bytes
    first: int
    state: State
    rows: Rows
    # Those before this one are delivered.
    next_to_send: int
    # The most that came at once. No batch is cut smaller.
    step: int

    @property
    def end(self) -> int:
        return self.first + len(self.rows)

    @property
    def waiting(self) -> int:
        return self.end - self.next_to_send if self.state is State.WAITING else 0


class Recent:
    def __init__(self) -> None:
        # The one that grew last comes last.
        self.runs: list[Run] = []
        self.slots_used = self._count = self._size_bytes = 0

    @classmethod
    def read(cls, db: sqlite3.Connection) -> "Recent":
        recent = cls()
        for slot, stream, first, state, sealed in db.execute(
            "SELECT recent.* FROM recent LEFT JOIN streams USING (stream) "
            "WHERE first_seq >= ifnull(next_seq, 0) ORDER BY first_seq"
        ).fetchall():
            rows = rows_in(sealed, stream, first, state)
            recent._note(Run(stream, first, State(state), rows, first, len(rows)))
            recent.slots_used = max(recent.slots_used, slot + 1)
        return recent

    def has_room_for(self, rows: Rows) -> bool:
        return (
            self.slots_used < SLOTS
            and self._count + len(rows) <= BATCH_ROWS
            and self._size_bytes + rows.size_bytes <= BATCH_BYTES
        )

    def last_of(self, stream: bytes) -> Run | None:
        return next((run for run in reversed(self.runs) if run.stream == stream), None)

    def add(self, db: sqlite3.Connection, run: Run) -> None:
        label = run.stream, run.first, run.state.value
        # An update keeps to its page, where REPLACE would delete first and could move others.
        db.execute(
            "INSERT INTO recent VALUES (?1, ?2, ?3, ?4, ?5) "
            "ON CONFLICT DO UPDATE SET stream = ?2, first_seq = ?3, state = ?4, rows = ?5",
            (self.slots_used, *label, seal(run.rows, *label)),
        )
        self.slots_used += 1
        self._note(run)

    def _note(self, run: Run) -> None:
        self._count += len(run.rows)
        self._size_bytes += run.rows.size_bytes
        last, parts = self.last_of(run.stream), [run.rows]
        if last and (last.end, last.state) == (run.first, run.state):
            self.runs = [other for other in self.runs if other is not last]
            last.step = max(last.step, run.step)
            run, parts = last, [last.rows, run.rows]
        run.rows = Rows.join(parts)
        self.runs.append(run)
