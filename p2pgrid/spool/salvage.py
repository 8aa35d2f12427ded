"""Starting a new spool from what can still be read of a damaged one, which is kept beside it."""

import contextlib
import itertools
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from p2pgrid import database
from p2pgrid.model.errors import MalformedError, StorageError
from p2pgrid.model.rows import Rows
from p2pgrid.protocol.results import Result
from p2pgrid.protocol.spells import Spell
from p2pgrid.spool.chunks import State, packed_in
from p2pgrid.spool.schema import FORMAT

# A garbled length makes SQLite ask for more memory than there is.
SYMPTOMS = (
    sqlite3.DatabaseError,
    MalformedError,
    msgspec.DecodeError,
    UnicodeDecodeError,
    MemoryError,
)
_SINGLE_STEPS = 4096
_NOT_THE_FILES_FAULT = {
    getattr(sqlite3, f"SQLITE_{name}")
    for name in ("FULL", "IOERR", "BUSY", "LOCKED", "CANTOPEN", "READONLY", "NOMEM", "PERM")
}


def is_damage(error: BaseException | None) -> bool:
    if isinstance(error, sqlite3.DatabaseError):
        # A damaged schema shows as a missing table or the like, so only known causes are excused.
        return getattr(error, "sqlite_errorcode", 0) & 0xFF not in _NOT_THE_FILES_FAULT
    return isinstance(error, SYMPTOMS)


def finish_salvage(path: Path) -> Path | None:
    """Puts a salvaged spool in place, if one is ready, and returns where the damaged one went.

    Nothing is moved until the new file is whole, so a crash at any point loses no more.
    """
    salvaged = path.with_suffix(".salvaged")
    if not salvaged.exists():
        return None
    names = (path.with_name(f"{path.stem}.damaged-{n}{path.suffix}") for n in itertools.count(1))
    aside = next(name for name in names if not name.exists())
    for suffix in ("-wal", "-shm", ""):
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{aside}{suffix}")
    salvaged.rename(path)
    return aside


def salvage(path: Path, next_seqs: dict[bytes, int]) -> None:
    draft = path.with_suffix(".salvaging")
    for stale in path.parent.glob(f"{draft.name}*"):
        stale.unlink()
    with (
        contextlib.closing(database.connect(draft, FORMAT)) as new,
        contextlib.closing(sqlite3.connect(path)) as old,
        database.transaction(new),
    ):
        # This makes SQLite read what it can of a file that is shorter than its header says.
        old.execute("PRAGMA writable_schema = ON")
        for (table,) in new.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table'"
        ).fetchall():
            for row in _readable_rows(old, table):
                with contextlib.suppress(
                    MalformedError, ValueError, TypeError, sqlite3.IntegrityError
                ):
                    _check(table, row)
                    new.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        new.execute(
            "INSERT INTO streams SELECT stream, max(end_seq) FROM chunks WHERE 1 GROUP BY stream "
            "ON CONFLICT DO UPDATE SET next_seq = max(next_seq, excluded.next_seq)"
        )
        new.executemany("REPLACE INTO streams VALUES (?, ?)", next_seqs.items())
        # The readings missing from among those that wait. Some may have been delivered already.
        new.execute(
            f"""WITH waiting AS (SELECT stream, min(first_seq) AS oldest FROM chunks
                    WHERE state = {State.WAITING} GROUP BY stream),
                holes AS (SELECT next_seq - oldest - sum(end_seq - first_seq) AS missing
                    FROM waiting JOIN streams USING (stream) JOIN chunks USING (stream)
                    WHERE first_seq >= oldest GROUP BY stream)
            INSERT INTO losses SELECT 'damage', missing FROM holes WHERE missing > 0
            ON CONFLICT DO UPDATE SET readings = readings + excluded.readings"""
        )
    if Path(f"{draft}-wal").exists():  # Closing could not move the log into the file.
        raise StorageError("there is no room to salvage the spool")
    draft.rename(path.with_suffix(".salvaged"))


def _check(table: str, row: list[Any]) -> None:
    match table:
        case "results":
            msgspec.msgpack.decode(row[-1], type=Result)
        case "spells":
            msgspec.msgpack.decode(row[-1], type=Spell)
        case "guests" | "parcels":
            Rows.unpack(row[-1])
        case "undated":
            packed_in(row[-1])
        case "recent":
            packed_in(row[-1], *row[1:4])
        case "chunks":
            packed_in(row[-1], *row[1:4])
            _, _, first, end, next_to_send, state, *numbers, _ = row
            if not all(isinstance(number, int) for number in numbers):
                raise MalformedError("a chunk's times or sizes are not numbers")
            if state == State.WAITING and next_to_send not in range(first, end):
                row[4] = first


def _readable_rows(db: sqlite3.Connection, table: str) -> Iterator[list[Any]]:
    """A row at a time, stepping over bad pages: singly at first, and then in growing leaps."""
    try:
        db.execute(f"SELECT * FROM {table} LIMIT 0")
    except SYMPTOMS:
        return  # The table's definition is lost, so no step would find a row.
    after = failures = 0
    while after < 2**40:
        try:
            query = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1"
            found = db.execute(query, (after,)).fetchone()
        except SYMPTOMS:
            failures += 1
            after += 1 << max(0, failures - _SINGLE_STEPS)
            continue
        if found is None or found[0] <= after:
            return
        (after, *row), failures = found, 0
        yield row
