"""Recording deployments and revocations, and sending them to the grid.

Each deployment is an order of its own, so these can be recorded with the grid out of reach, or from
an older copy of the folder, and no other is lost. Any later command that joins passes them on.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace as changed

from p2pgrid.agent import books, keys, revocations
from p2pgrid.fleet import bundles, operator
from p2pgrid.fleet.census import Census, Device
from p2pgrid.model.deployments import Deployment, Kind, Timeline
from p2pgrid.model.errors import UserError
from p2pgrid.model.times import EARLIEST_US, END_OF_TIME_US, LATEST_US, iso
from p2pgrid.net.control import Document
from p2pgrid.protocol.identity import Revocation, Signed, sign

_CONFIRM_PAUSES_S = 0.1, 0.3, 1, 2, 4


class Change:
    """Orders and a revocation, which are recorded and sent together."""

    def __init__(self, census: Census, authority: bytes) -> None:
        self.census, self._authority = census, authority
        self.now_us = time.time_ns() // 1000
        self._subjects: list[str] = []
        self._shut_out: Device | None = None

    def deploy(self, device: Device, kind: Kind, since_us: int, **rest: object) -> None:
        about = {"link_key": device.link_key, "node": device.name, "home": device.home}
        fields = {"kind": kind, "since_us": since_us, **about, **rest}
        self.order(msgspec.convert(fields, Deployment))

    def order(self, one: Deployment) -> None:
        ends_us = [] if one.until_us == END_OF_TIME_US else [one.until_us]
        if not all(EARLIEST_US <= us <= LATEST_US for us in (one.since_us, *ends_us)):
            raise UserError("a deployment must lie between the years 1700 and 2200")
        book = self.census.book
        book.take(books.next_order(book, one.subject, one, self._authority))
        self._subjects.append(one.subject)

    def end_colocation(self, timeline: Timeline, at_us: int) -> None:
        for one in timeline.deployments:
            if one.kind == "co-location" and one.since_us <= at_us < one.until_us:
                self.order(changed(one, until_us=at_us, is_cancelled=one.since_us == at_us))

    def steal(self, device: Device, since_us: int | None) -> None:
        if since_us is not None:
            if since_us > self.now_us:
                raise UserError(f"--stolen is {iso(since_us)}, which is in the future")
            self.deploy(device, "theft", since_us)

    def revoke(self, device: Device) -> None:
        self._shut_out = device
        if not device.is_revoked:
            device.is_revoked = True
            revocation = Revocation(device.name, device.link_key)
            self.census.revoked.append(sign(revocation, self._authority))

    def commit(self) -> Document:
        census, grid, session = self.census, self.census.folder, self.census.session
        held = [census.book.held[subject] for subject in self._subjects]
        orders: list[Signed] = [one.signed for one in held]
        books.add(grid, census.book.authority_key, orders)
        if self._shut_out:
            revocations.add_to_all(grid, census.revoked)
            if self._shut_out.enrolled:  # A card that was made from it could never join.
                bundles.discard(grid, self._shut_out.enrolled)
        ranks = {one.rank.hex() for one in held}
        confirmed: set[str] = set()
        is_stored = False
        if session:
            session.issue(orders, census.revoked)
            confirmed, is_stored = self._confirm(session, ranks)
        outcome: Document = {"sent": session is not None, "stored": is_stored if ranks else None}
        if self._shut_out:
            others = {device.name for device in census.in_service}
            outcome |= {"confirmed": sorted(confirmed), "unconfirmed": sorted(others - confirmed)}
        return outcome

    def _confirm(self, session: operator.Session, ranks: set[str]) -> tuple[set[str], bool]:
        """The nodes that have the revocation on disk, and whether the warehouse has the rest."""
        key = self._shut_out.link_key.hex() if self._shut_out else None
        confirmed: set[str] = set()
        is_stored = not ranks
        for pause_s in _CONFIRM_PAUSES_S:
            asking = set(session.live()) - confirmed if key else set()
            if is_stored and not asking:
                break
            time.sleep(pause_s)
            replies = session.ask_each(asking, "revoked")
            confirmed |= {name for name, reply in replies.items() if key in reply["keys"]}
            is_stored = is_stored or any(ranks <= set(r["deployed"]) for r in self.census.rolls())
        return confirmed, is_stored


@contextmanager
def changing(grid: Path) -> Iterator[Change]:
    authority = keys.read_authority(grid)
    with operator.attempt(grid) as session:
        yield Change(Census(grid, session), authority)
