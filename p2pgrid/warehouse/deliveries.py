"""Storing deliveries. Rows and the ledger change in one transaction: that is the exactly once.

Each step is taken for all of a commit's deliveries at once. Live ones have a reading or two, and
one at a time they would cost numpy calls, and round trips to PostgreSQL, many times their worth.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from p2pgrid.model.deployments import Span
from p2pgrid.model.errors import MalformedError, StorageError
from p2pgrid.model.rows import Ints, Rows
from p2pgrid.model.times import END_OF_TIME_US
from p2pgrid.protocol.identity import Certificate
from p2pgrid.protocol.messages import Batch
from p2pgrid.protocol.stores import Consignment, Stored
from p2pgrid.warehouse import amendments, arrivals, deployments, findings, ledger
from p2pgrid.warehouse.amendments import Correction
from p2pgrid.warehouse.backend import Backend
from p2pgrid.warehouse.shelves import Lot, Shelves

# Gets a station, a node and rows, once these are stored, with any corrections.
Watch = Callable[[str, str, Rows], None]
_BUSY = "another gateway or a command is still writing this station's readings"


class _Rules(NamedTuple):
    """Where a node's readings go, and what is done to them at each station."""

    spans: list[Span]
    corrections: dict[str, list[Correction]]


class _Piece(NamedTuple):
    span: Span
    seqs: Ints
    rows: Rows


@dataclass(slots=True)
class _Opened:
    """A batch's rows, with a place made for them, or why it is refused."""

    consignment: Consignment
    batch: Batch
    pieces: list[_Piece]
    refusal: str | None = None


def store(shelves: Shelves, consignments: list[Consignment], watch: Watch | None) -> list[Stored]:
    db, senders = shelves.db, [consignment.sender for consignment in consignments]
    # Changes of schema come first and apart, so that they never wait while holding row locks.
    shelves.look()
    rules = _rules(db, senders)
    opened = [
        [_open(shelves, consignment, batch, own) for batch in consignment.delivery.batches]
        for consignment, own in zip(consignments, rules, strict=True)
    ]
    with db.transaction():
        has_locks = _lock(db, consignments, opened)
        rules_now = _rules(db, senders)
        for batches, has_lock, then, now in zip(opened, has_locks, rules, rules_now, strict=True):
            for one in batches if not has_lock or then != now else ():
                one.refusal = _BUSY
        accepted = [one for batches in opened for one in batches if not one.refusal]
        _store_readings(shelves, accepted)
        wanted = [
            findings.store_clouds(db, sender.name, delivery, has_lock)
            for (sender, delivery, _), has_lock in zip(consignments, has_locks, strict=True)
        ]
    if watch:
        for one in accepted:
            for span, _, rows in one.pieces:
                watch(span.place.station, one.consignment.sender.name, rows)
    return [
        Stored(offers, [one.refusal for one in batches])
        for offers, batches in zip(wanted, opened, strict=True)
    ]


def _rules(db: Backend, senders: list[Certificate]) -> list[_Rules]:
    devices = [(sender.link_key, sender.station) for sender in senders]
    spans = [timeline.spans for timeline in deployments.timelines(db, devices)]
    in_force = amendments.in_force_at(db, list({s.place.station for own in spans for s in own}))
    return [
        _Rules(own, {span.place.station: in_force[span.place.station] for span in own})
        for own in spans
    ]


def _open(shelves: Shelves, consignment: Consignment, batch: Batch, rules: _Rules) -> _Opened:
    pieces = []
    try:
        rows = Rows.unpack(batch.rows)
        if not len(rows) or len(rows) != batch.end - batch.first:
            raise MalformedError("a batch does not hold the readings that it names")
        for span in rules.spans:
            seqs, part = np.arange(batch.first, batch.end), rows
            if len(rules.spans) > 1:
                is_inside = (rows.times_us >= span.start_us) & (rows.times_us < span.end_us)
                seqs, part = seqs[is_inside], rows[is_inside]
            if len(seqs):
                part = amendments.stolen(part, True) if span.place.is_stolen else part
                part = amendments.amended(part, rules.corrections[span.place.station])
                shelves.make_room(part)
                pieces.append(_Piece(span, seqs, part))
    except (MalformedError, StorageError) as error:
        # A long query can keep a column from being added, which must not hold up other nodes.
        return _Opened(consignment, batch, [], str(error))
    return _Opened(consignment, batch, pieces)


def _lock(db: Backend, consignments: list[Consignment], opened: list[list[_Opened]]) -> list[bool]:
    """The lock on a node's first station also stands for its ledger."""
    needs = [
        {sender.station, *(piece.span.place.station for one in batches for piece in one.pieces)}
        if batches or delivery.shares
        else set()
        for (sender, delivery, _), batches in zip(consignments, opened, strict=True)
    ]
    stations = sorted(set().union(*needs))
    held = set(itertools.compress(stations, db.try_locks([f"station {s}" for s in stations])))
    return [needed <= held for needed in needs]


def _store_readings(shelves: Shelves, accepted: list[_Opened]) -> None:
    entries = [_entry(one) for one in accepted]
    fresh = [
        (entry, one.consignment.position, piece)
        for one, entry, gaps in zip(
            accepted, entries, ledger.enter(shelves.db, entries), strict=True
        )
        for gap, whole in itertools.product(gaps, one.pieces)
        if len((piece := whole if gap == entry[2:4] else _within(whole, gap)).seqs)
    ]
    streams = shelves.streams(
        [(e.node, e.stream, piece.span.place.station, e.link_key) for e, _, piece in fresh]
    )
    lots, followed = [], {}
    for stream, (_, position, (span, seqs, rows)) in zip(streams, fresh, strict=True):
        lots.append(Lot(stream, seqs, rows))
        if sent_to := span.cause and span.cause.position:
            shelves.place(stream.station_id, sent_to)
        # Where a node is now says nothing of a station that it has left, nor of one that it was
        # sent to with no position.
        is_there = span.end_us == END_OF_TIME_US and not span.place.is_stolen
        if position and is_there and (sent_to or not span.cause):
            followed[stream.station_id] = position
    arrivals.shelve(shelves, lots)
    shelves.follow(followed)


def _entry(opened: _Opened) -> ledger.Entry:
    sender, batch = opened.consignment.sender, opened.batch
    last_us = max(int(piece.rows.times_us.max()) for piece in opened.pieces)
    return ledger.Entry(sender.name, batch.stream, batch.first, batch.end, last_us, sender.link_key)


def _within(piece: _Piece, gap: tuple[int, int]) -> _Piece:
    inside = slice(*piece.seqs.searchsorted(gap))
    return _Piece(piece.span, piece.seqs[inside], piece.rows[inside])
