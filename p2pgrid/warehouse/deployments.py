"""Keeping readings at the stations where their devices were, however late that is said."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import msgspec

from p2pgrid.model.deployments import Deployment, Span, Timeline
from p2pgrid.model.errors import MalformedError, UserError
from p2pgrid.model.times import END_OF_TIME_US
from p2pgrid.protocol.orders import Dated
from p2pgrid.warehouse import amendments, arrivals, corrections
from p2pgrid.warehouse.backend import Backend
from p2pgrid.warehouse.shelves import Lot, Shelves, Stream

_TIMELINES_KEPT = 4096


def timelines(db: Backend, devices: Sequence[tuple[bytes, str]]) -> list[Timeline]:
    """Of each link key and home."""
    query = "SELECT document FROM deployment_rows WHERE link_key = ?"
    found = zip(devices, db.each(query, [device[:1] for device in devices]), strict=True)
    return [_timeline(home, *(text for (text,) in rows)) for (_, home), rows in found]


# Every delivery asks twice, and the answer hardly ever changes.
@lru_cache(_TIMELINES_KEPT)
def _timeline(home: str, *documents: str) -> Timeline:
    return Timeline(home, (msgspec.json.decode(text, type=Deployment) for text in documents))


def record(shelves: Shelves, dated: list[Dated]) -> list[str]:
    """A device at a time, each with all its readings or not at all. Returns what went wrong."""
    by_device, problems = defaultdict(list), []
    for one in _news(shelves.db, dated):
        by_device[one.deployment.link_key].append(one)
    for news in by_device.values():
        try:
            with shelves.db.transaction():
                shelves.hold(news[0].deployment.home)
                # Another gateway may have got there while we waited.
                if fresh := _news(shelves.db, news):
                    _record(shelves, fresh)
        except (UserError, MalformedError) as error:
            problems.append(f"{news[0].deployment.node}'s readings cannot be moved: {error}")
    return problems


def _news(db: Backend, dated: list[Dated]) -> list[Dated]:
    ranks: dict[str, bytes] = dict(db.execute("SELECT subject, rank FROM deployment_rows"))
    return [one for one in dated if one.rank > ranks.get(one.deployment.subject, b"")]


def _record(shelves: Shelves, news: list[Dated]) -> None:
    db, device = shelves.db, news[0].deployment
    (before,) = timelines(db, [(device.link_key, device.home)])
    for one, _, rank in news:
        key = one.link_key, one.subject
        db.execute("DELETE FROM deployment_rows WHERE link_key = ? AND subject = ?", key)
        span = one.since_us, None if one.until_us == END_OF_TIME_US else one.until_us
        db.execute(
            "INSERT INTO deployment_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(*key, rank, one.node, one.kind, one.station or None, *span),
                *(int(one.is_cancelled), msgspec.json.encode(one).decode()),
            ),
        )
    (after,) = timelines(db, [(device.link_key, device.home)])
    for station in sorted({span.place.station for span in (*before.spans, *after.spans)}):
        shelves.hold(station)
    for one, stamp_us, _ in news:
        is_arrival = after.at(one.since_us - 1).place.station != one.station
        if one.kind == "move" and is_arrival and not one.is_cancelled:
            corrections.end_calibrations(shelves, one.station, one.since_us, stamp_us)
    query = "SELECT id, station_id, station, stream FROM streams WHERE node = ? AND link_key = ?"
    for change in after.changes_from(before):
        for *stream, station, token in db.execute(query, (device.node, device.link_key)):
            _move(shelves, device, Stream(*stream), station, token, change)
    for one, _, _ in news:
        if one.position and not one.is_cancelled:
            query = "UPDATE station_rows SET lat = ?, lon = ? WHERE name = ?"
            db.execute(query, (*one.position, one.station))


def _move(
    shelves: Shelves, device: Deployment, source: Stream, station: str, token: bytes, to: Span
) -> None:
    """Each station's corrections are its own, so the rows shed the one's and take the other's."""
    db, target = shelves.db, to.place.station
    old, new = amendments.in_force(db, station), amendments.in_force(db, target)
    # Where readings were pruned, the means can no longer change.
    start_us = shelves.whole_from(target, shelves.whole_from(station, to.start_us))
    times_us: list[int] = []
    for seqs, rows in shelves.fetch(source, start_us, to.end_us, is_import=False):
        times_us += int(rows.times_us.min()), int(rows.times_us.max())
        rows = amendments.stolen(amendments.restored(rows, old), to.place.is_stolen)
        rows = amendments.amended(rows, new)
        shelves.make_room(rows)
        shelves.remove(source, seqs, rows.times_us)
        stream = shelves.stream(device.node, token, target, device.link_key)
        arrivals.shelve(shelves, [Lot(stream, seqs, rows)])
        if to.cause and to.cause.position:
            shelves.place(stream.station_id, to.cause.position)
    if times_us:
        shelves.sum_again(source.station_id, min(times_us), max(times_us) + 1)
        _drop_if_empty(db, source)


def _drop_if_empty(db: Backend, stream: Stream) -> None:
    """So that a station which never had a reading of its own is not listed."""
    db.execute(
        f"DELETE FROM streams WHERE id = {stream.id} "
        f"AND NOT EXISTS (SELECT 1 FROM reading_rows WHERE stream_id = {stream.id})"
    )
    db.execute(
        f"DELETE FROM station_rows WHERE id = {stream.station_id} "
        "AND site_type IS NULL AND region IS NULL AND pruned_before_us IS NULL "
        f"AND NOT EXISTS (SELECT 1 FROM streams WHERE station_id = {stream.station_id})"
    )
