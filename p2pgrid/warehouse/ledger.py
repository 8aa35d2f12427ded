"""Which readings of each stream the warehouse has, as ranges of sequence numbers."""

from collections import defaultdict
from typing import NamedTuple

from p2pgrid.protocol.messages import Ranges
from p2pgrid.protocol.stores import gaps
from p2pgrid.warehouse.backend import Backend


class Entry(NamedTuple):
    node: str
    stream: bytes
    first: int
    end: int
    last_us: int
    link_key: bytes


def enter(db: Backend, entries: list[Entry]) -> list[Ranges]:
    """Returns the part of each that is new. Ranges that touch become one."""
    found = db.each(
        "SELECT * FROM ledger WHERE node = ? AND stream = ? AND end_seq >= ? AND first_seq <= ?",
        [entry[:4] for entry in entries],
    )
    before = {Entry(*row) for rows in found for row in rows}
    by_stream: dict[object, list[Entry]] = defaultdict(list)
    for old in before:
        by_stream[old[:2]].append(old)
    news = []
    for entry in entries:
        held, (node, stream, first, end, last_us, link_key) = by_stream[entry[:2]], entry
        touching = [old for old in held if old.end >= first and old.first <= end]
        news.append(gaps([(old.first, old.end) for old in touching], first, end))
        for old in touching:
            held.remove(old)
            first, end, last_us = min(first, old.first), max(end, old.end), max(last_us, old[4])
        held.append(Entry(node, stream, first, end, last_us, link_key))
    after = [entry for held in by_stream.values() for entry in held]
    db.each(
        "DELETE FROM ledger WHERE node = ? AND stream = ? AND first_seq = ?",
        list({old[:3] for old in before} - {new[:3] for new in after}),
    )
    db.each(
        "INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (node, stream, first_seq) "
        "DO UPDATE SET end_seq = excluded.end_seq, last_us = excluded.last_us, "
        "link_key = excluded.link_key",
        after,
    )
    return news


def read(db: Backend, node: str) -> dict[bytes, Ranges]:
    streams: dict[bytes, Ranges] = {}
    query = "SELECT stream, first_seq, end_seq FROM ledger WHERE node = ? ORDER BY first_seq"
    for stream, first, end in db.execute(query, [node]):
        streams.setdefault(stream, []).append((first, end))
    return streams
