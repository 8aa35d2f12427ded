"""Opening the spool and the warehouse: SQLite files marked with their kind and version."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from p2pgrid.model.errors import UserError

_BUSY_TIMEOUT_S = 5


class Format(NamedTuple):
    kind: str
    application_id: int
    version: int
    schema: tuple[str, ...]
    synchronous: Literal["NORMAL", "FULL"]
    page_bytes: int = 4096


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    # Taking the write lock first makes two writers queue, where they would otherwise deadlock.
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def connect(path: Path | None, format: Format, *, create: bool = True) -> sqlite3.Connection:
    """A file that is anything else, or from a later release, is refused and left untouched.

    With no path, the database is a new one in memory.
    """
    try:
        db = sqlite3.connect(
            f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}" if path else ":memory:",
            uri=True,
            timeout=_BUSY_TIMEOUT_S,
            isolation_level=None,
            check_same_thread=False,
        )
        if create and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            _create(db, format)
        (application_id,) = db.execute("PRAGMA application_id").fetchone()
        (version,) = db.execute("PRAGMA user_version").fetchone()
        db.execute(f"PRAGMA synchronous = {format.synchronous}")
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise UserError(f"cannot open the {format.kind} {path}: {error}") from error
    if (application_id, version) == (format.application_id, format.version):
        return db
    db.close()
    if application_id != format.application_id:
        raise UserError(f"{path} is not a p2pgrid {format.kind}")
    raise UserError(
        f"{path} is a {format.kind} of format {version}, and this p2pgrid reads format "
        f"{format.version}: upgrade p2pgrid"
    )


def _create(db: sqlite3.Connection, format: Format) -> None:
    db.execute(f"PRAGMA page_size = {format.page_bytes}")
    db.execute("PRAGMA journal_mode = WAL")
    with transaction(db):
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in format.schema:
                db.execute(statement)
            db.execute(f"PRAGMA application_id = {format.application_id}")
            db.execute(f"PRAGMA user_version = {format.version}")
