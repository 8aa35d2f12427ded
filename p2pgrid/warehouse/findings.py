"""Storing what the grid has worked out: each window's clouds, and alerts."""

import msgspec

from p2pgrid.protocol.episodes import Episode
from p2pgrid.protocol.messages import Delivery, Offer
from p2pgrid.protocol.results import Result, Shares, WindowReport, is_alike, report
from p2pgrid.protocol.stores import offer_of
from p2pgrid.warehouse.backend import Backend


def store_clouds(db: Backend, host: str, delivery: Delivery, has_lock: bool) -> list[Offer]:
    """Returns the offers that are wanted. `has_lock` is for the host's station."""
    for result in delivery.results:
        _store_result(db, result)
    for offer, shares in delivery.shares if has_lock else ():
        _store_shares(db, offer, host, shares)
    # An offer that is wanted comes again, and its shares with it.
    is_deferred = bool(delivery.shares) and not has_lock
    return [offer for offer in delivery.offers if is_deferred or _is_wanted(db, offer)]


def _is_wanted(db: Backend, offer: Offer) -> bool:
    query = "SELECT 1 FROM windows WHERE basis = ? AND start_us = ? AND rank >= ?"
    return not db.execute(query, msgspec.structs.astuple(offer))


def _store_result(db: Backend, result: Result) -> None:
    offer = offer_of(result)
    if not (db.try_lock(f"window {result.start_us}") and _is_wanted(db, offer)):
        return
    key, alike_rank, new = (offer.basis, offer.start_us), offer.rank, report(result)
    for rank, old in db.execute(
        "DELETE FROM windows WHERE basis = ? AND start_us = ? RETURNING alike_rank, report", key
    ):
        if is_alike(msgspec.json.decode(old, type=WindowReport), new):
            alike_rank = rank
    db.execute(
        "INSERT INTO windows VALUES (?, ?, ?, ?, ?)",
        (*key, offer.rank, alike_rank, msgspec.json.encode(new).decode()),
    )
    _store_shares(db, offer, "", result.public.shares)


def _store_shares(db: Backend, offer: Offer, host: str, shares: Shares) -> None:
    key = offer.basis, offer.start_us, host, offer.rank
    whose = "FROM shares WHERE basis = ? AND start_us = ? AND host = ?"
    if db.execute(f"SELECT 1 {whose} AND rank >= ? LIMIT 1", key):
        return
    db.execute(f"DELETE {whose}", key[:3])
    rows = [
        (*key, node, cloud, points)
        for node, counts in shares.items()
        for cloud, points in enumerate(counts)
        if points
    ]
    db.each("INSERT INTO shares VALUES (?, ?, ?, ?, ?, ?, ?)", rows)


def store_alerts(db: Backend, episodes: list[Episode]) -> bool:
    """False if another gateway is at it, which is no fault."""
    with db.transaction():
        if not db.try_lock("alerts"):
            return False
        for episode in episodes:
            # Any of its spells may have led an episode that has since become part of this.
            db.each("DELETE FROM alert_rows WHERE alert = ?", [[s.key] for s in episode.spells])
            alert = episode.alert()
            span = episode.lead.start_us, None if episode.is_open else episode.until_us
            db.execute(
                "INSERT INTO alert_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    *(alert.id, alert.kind, *span, alert.scope, " ".join(alert.nodes)),
                    *(int(alert.breach), alert.verdict, alert.text),
                    msgspec.json.encode(alert).decode(),
                ),
            )
    return True
