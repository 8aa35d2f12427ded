"""Turning spooled readings into minute means, each reading exactly once.

The readings stay for a day, for the node's own clouds, alerts and `now`. Only the means travel.
"""

import hashlib
import sqlite3
from collections.abc import Iterator

from p2pgrid.mining.minutes import mean_of
from p2pgrid.model.rows import UNDATED, Rows
from p2pgrid.model.times import HOUR_US, MINUTE_US
from p2pgrid.spool.chunks import State, rows_in

_KEPT_FOR_US = 24 * HOUR_US
_MINUTES_AT_ONCE = 30
TO_AVERAGE = f"chunks INDEXED BY chunks_to_average WHERE state = {State.TO_AVERAGE}"


def take_means(
    db: sqlite3.Connection, now_us: int, needed_for_us: int
) -> Iterator[tuple[bytes, Rows]]:
    """Some ended minutes' means with their streams, to be stored in the same transaction."""
    open_us = now_us - now_us % MINUTE_US
    for _ in range(_MINUTES_AT_ONCE):
        # Readings from well ahead were left by a wrong clock, and nothing will be added to them.
        query = f"SELECT last_us FROM {TO_AVERAGE} AND last_us NOT BETWEEN ? AND ? ORDER BY last_us"
        found = db.execute(f"{query} LIMIT 1", (open_us, open_us + 2 * MINUTE_US - 1)).fetchall()
        if not found:
            break
        yield from _take_minute(db, found[0][0] - found[0][0] % MINUTE_US)
    db.execute(
        f"DELETE FROM chunks INDEXED BY chunks_averaged WHERE state = {State.AVERAGED} "
        "AND last_us < ?",
        (open_us - max(_KEPT_FOR_US, needed_for_us),),
    )


def _take_minute(db: sqlite3.Connection, start_us: int) -> Iterator[tuple[bytes, Rows]]:
    taken = db.execute(
        f"UPDATE chunks SET state = {State.AVERAGED} WHERE id IN "
        f"(SELECT id FROM {TO_AVERAGE} AND last_us >= ? AND last_us < ?) "
        "RETURNING first_us, stream, first_seq, end_seq, rows",
        (start_us, start_us + MINUTE_US),
    )
    groups: dict[bool, tuple[bytes, list[Rows]]] = {}
    for _, stream, first, end, sealed in sorted(taken):
        rows = rows_in(sealed, stream, first, end)
        groups.setdefault(rows.numbers(UNDATED)[0] == 1, (stream, []))[1].append(rows)
    for first_stream, parts in groups.values():
        # A power cut or a restore can undo this after the mean was delivered. It is then made again
        # under the same stream and number, and the ledger skips it. So the stream goes by the
        # earliest reading: the order of the chunks may differ the second time.
        yield from ((stream_of_means(first_stream), mean) for mean in mean_of(Rows.join(parts)))


def stream_of_means(stream: bytes) -> bytes:
    return hashlib.blake2b(stream, digest_size=8, person=b"minutes").digest()
