"""The spool's file: opening and syncing it, keeping it within its quota, and outliving damage."""

import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from p2pgrid import database
from p2pgrid.model.errors import UserError
from p2pgrid.spool.quota import Lost, Quota, keep_reserve, release_reserve
from p2pgrid.spool.salvage import SYMPTOMS, finish_salvage, is_damage, salvage
from p2pgrid.spool.schema import FORMAT

# More than this in one run is a failing card or a fault of ours, and copies would fill the disk.
_MAX_RECOVERIES = 3
# The kernel caches the file too, in memory that it can take back.
_CACHE_KIB = 128
# Syncing the file's times as well would cost the card a commit of the file system's journal.
_sync = os.fdatasync if sys.platform == "linux" else os.fsync


class SpoolFile:
    backlog: int
    undated: int

    def __init__(self, path: Path | None, quota: Quota | None) -> None:
        # SQLite keeps its log beside the file that a link points to.
        self._path = path.resolve() if path else None
        self._quota = quota
        self.set_aside = finish_salvage(self._path) if self._path else None
        self._recoveries = 0
        # Outlives damage to the file: a number used twice would be skipped as a repeat.
        self._next_seqs: dict[bytes, int] = {}
        try:
            self._open()
        except (UserError, *SYMPTOMS) as error:
            if not self.recover(error):
                raise
        if quota and self._path:
            keep_reserve(self._path)

    def _open(self) -> None:
        """Each layer above extends this, to read what it keeps in memory."""
        self._db = database.connect(self._path, FORMAT)
        self._db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        self._synced_changes = 0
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
                _sync(log.fileno())
            self._synced_changes = self._db.total_changes

    @contextmanager
    def _growing(self) -> Iterator[None]:
        """A transaction that adds to the spool, after making room."""
        with database.transaction(self._db):
            quota, path = self._quota, self._path
            lost = quota.enforce(self._db, path) if quota and path else Lost(0, 0)
            losses = self._with_loss("quota", sum(lost))
            yield
        self.losses = losses
        self.backlog -= lost.dated
        self.undated -= lost.undated

    def count_loss(self, cause: str, readings: int) -> None:
        self.losses = self._with_loss(cause, readings)

    def _with_loss(self, cause: str, readings: int) -> dict[str, int]:
        """Returns the losses as they will be once this commits."""
        if readings <= 0:
            return self.losses
        self._db.execute(
            "INSERT INTO losses VALUES (?1, ?2) ON CONFLICT DO UPDATE SET readings = readings + ?2",
            (cause, readings),
        )
        return dict(self._db.execute("SELECT * FROM losses"))

    def _number(self, query: str, *values: object) -> int:
        return int(self._db.execute(query, values).fetchone()[0] or 0)
