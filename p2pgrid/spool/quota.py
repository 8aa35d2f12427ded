"""Keeping a spool within its size. What the warehouse already has goes first."""

import os
import shutil
import sqlite3
from pathlib import Path
from typing import NamedTuple

from p2pgrid.spool.chunks import State

_SHORT_BYTES = 32 * 1024 * 1024
_RESERVE_BYTES = 2 * 1024 * 1024
_SLACK_BYTES = 64 * 1024


class Lost(NamedTuple):
    """Undelivered readings that had to go."""

    dated: int
    undated: int


class Quota(NamedTuple):
    size_bytes: int
    # How far back from the newest reading windows may still need rows.
    needed_for_us: int

    def enforce(self, db: sqlite3.Connection, path: Path) -> Lost:
        used, allocated = _sizes(db)
        free = keep_reserve(path)
        # On a filling disk, the file stops growing and reuses its own pages.
        as_it_is = min(self.size_bytes, allocated - _SLACK_BYTES)
        comfortable = as_it_is if free < _SHORT_BYTES else self.size_bytes
        bearable = as_it_is if free < _RESERVE_BYTES / 2 else self.size_bytes
        while used > comfortable and self._drop_delivered(db):
            used, _ = _sizes(db)
        lost = Lost(0, 0)
        while used > bearable and any(dropped := self._drop_undelivered(db)):
            lost = Lost(lost.dated + dropped.dated, lost.undated + dropped.undated)
            used, _ = _sizes(db)
        return lost

    def _drop_delivered(self, db: sqlite3.Connection) -> bool:
        before = db.total_changes
        for table, time, is_spare in (
            ("chunks", "last_us", f"state > {State.WAITING}"),
            ("results", "start_us", "delivered = 1"),
            ("guests", "last_us", "1"),
        ):
            # Without this look, a spool that is all backlog would be scanned at every write.
            if db.execute(f"SELECT 1 FROM {table} WHERE {is_spare} LIMIT 1").fetchone():
                db.execute(
                    f"DELETE FROM {table} WHERE rowid = (SELECT rowid FROM {table} "
                    f"WHERE +{is_spare} AND {time} < (SELECT max({time}) FROM {table}) - ? "
                    f"ORDER BY {time} LIMIT 1)",
                    (self.needed_for_us,),
                )
        return db.total_changes > before

    def _drop_undelivered(self, db: sqlite3.Connection) -> Lost:
        dated = db.execute(
            "DELETE FROM chunks WHERE id = (SELECT id FROM chunks INDEXED BY chunks_waiting "
            f"WHERE state = {State.WAITING} AND last_us < (SELECT max(last_us) FROM chunks) - ? "
            "ORDER BY id LIMIT 1) RETURNING end_seq - next_to_send",
            (self.needed_for_us,),
        ).fetchall()
        if dated:
            return Lost(dated[0][0], 0)
        undated = db.execute(
            "DELETE FROM undated WHERE id = (SELECT min(id) FROM undated) RETURNING count"
        ).fetchall()
        return Lost(0, undated[0][0] if undated else 0)


def _reserve(path: Path) -> Path:
    return path.with_suffix(".reserve")


def keep_reserve(path: Path) -> int:
    """Even to drop a reading takes room, so some is set by. Returns the disk's free bytes."""
    free = shutil.disk_usage(path.parent).free
    if free > 2 * _RESERVE_BYTES and not _reserve(path).exists():
        _reserve(path).write_bytes(os.urandom(_RESERVE_BYTES))
    return free


def release_reserve(db: sqlite3.Connection, path: Path) -> None:
    _reserve(path).unlink(missing_ok=True)
    db.execute("PRAGMA wal_checkpoint(RESTART)")


def _sizes(db: sqlite3.Connection) -> tuple[int, int]:
    """The bytes in use, and the bytes of the file."""
    query = "SELECT * FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    pages, free, page_bytes = db.execute(query).fetchone()
    return (pages - free) * page_bytes, pages * page_bytes
