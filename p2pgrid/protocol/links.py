"""Two-way links to members, and the handshake that opens one.

- Nothing is served on a connection until its Hello has shown a certificate of this grid for the
  very key that the transport authenticated.
- Sending to a member that has no link dials one.
- A greeting in another version of the protocol gets one Bye in ours, so that both ends know.
- Each key has a share of the links and of the traffic, so one sick peer cannot crowd out the rest.
"""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from p2pgrid.model.errors import MalformedError
from p2pgrid.model.nodes import Address
from p2pgrid.protocol import messages
from p2pgrid.protocol.agenda import Agenda, Connection, Dial, HangUp, Send
from p2pgrid.protocol.identity import Revocation, read_unverified
from p2pgrid.protocol.limits import Limits
from p2pgrid.protocol.members import Member, Members
from p2pgrid.protocol.messages import Bye, Hello, Message, Rumour, Run, State

# Times here count probe intervals.
_MAX_DIAL_TIME = 10

# The round trips of TCP, ZeroMQ, CURVE and our Hello.
_DIAL_TRIPS = 5
_MAX_QUEUED = 16
_MAX_LINKS_PER_KEY = 8
_MAX_UNANSWERED_PROBES = 2
_MAX_FOREIGN = 1024


class Contact(NamedTuple):
    address: Address
    link_key: bytes


class Foreign(NamedTuple):
    """A key that last greeted us in a version of the protocol that we cannot speak."""

    version: int
    heard_at: float
    # Set if we dialled it.
    address: Address | None


@dataclass(eq=False)
class Link:
    connection: Connection
    link_key: bytes
    opened_at: float
    # Set on a link that we dialled.
    contact: Contact | None = None
    member: Member | None = None
    queued: list[tuple[Run, bytes]] = field(default_factory=list)
    unanswered_probes: int = 0
    # The last two. The lesser is taken, since one may have waited for a resend or a dial.
    round_trips_s: tuple[float, ...] = ()
    # Our own address, as the other end sees it.
    seen_at: Address | None = None


class Links:
    def __init__(
        self,
        agenda: Agenda,
        members: Members,
        interval_s: float,
        port_to_publish: int | None,
    ) -> None:
        """`port_to_publish` is given if our host has to be learned from what peers see."""
        self._agenda = agenda
        self._members = members
        self._interval_s = interval_s
        self._port_to_publish = port_to_publish
        self._links: dict[Connection, Link] = {}
        self._by_run: dict[Run, list[Link]] = {}
        self._dialled: dict[Connection, Link] = {}
        self._dialling: dict[Contact, Link] = {}
        self._failures: Counter[Contact] = Counter()
        self._failed_at: dict[Contact, float] = {}
        self._dial_s = 0.0
        self._numbers = itertools.count()
        self.limits = Limits(members)
        self.dropped: Counter[str] = Counter()
        self.traffic: Counter[str] = Counter()
        self.foreign: dict[bytes, Foreign] = {}
        self.on_message: Callable[[Member, Message], None] = lambda member, message: None
        self.on_dialled: Callable[[Member], None] = lambda member: None
        self.on_linked: list[Callable[[Member], None]] = []
        self.on_unreachable: Callable[[Contact], None] = lambda contact: None
        self.on_lost: Callable[[Member], None] = lambda member: None
        members.listeners.append(self._member_changed)

    @property
    def neighbours(self) -> list[Member]:
        return [links[0].member for links in self._by_run.values() if links[0].member]

    @property
    def has_any(self) -> bool:
        return bool(self._by_run)

    @property
    def dialled(self) -> list[Link]:
        """The links that we opened or are opening, oldest first."""
        return list(self._dialled.values())

    def is_linked(self, member: Member) -> bool:
        return member.run in self._by_run

    def round_trip_s(self, member: Member) -> float:
        """For a link that is yet to be timed, as our last handshake went."""
        links = self._by_run.get(member.run)
        return min(links[-1].round_trips_s if links else (), default=self._dial_s / _DIAL_TRIPS)

    def time_round_trip(self, member: Member, seconds: float) -> None:
        for link in self._by_run.get(member.run, [])[-1:]:
            link.round_trips_s = *(link.round_trips_s[-1:] or [self.round_trip_s(member)]), seconds

    def send(self, member: Member, message: Message) -> None:
        """At most once: whoever needs an answer sets a timer."""
        if member is self._members.me:
            self._agenda.after(0, lambda: self.on_message(member, message))
        elif links := self._by_run.get(member.run):
            self._transmit(links[-1].connection, messages.encode(message))
        elif contact := contact_of(member):
            link = self.dial(contact)
            if len(link.queued) < _MAX_QUEUED:
                link.queued.append((member.run, messages.encode(message)))

    def _transmit(self, connection: Connection, payload: bytes) -> None:
        self.traffic["messages_sent"] += 1
        self.traffic["bytes_sent"] += len(payload)
        self._agenda.emit(Send(connection, payload))

    def receive(self, connection: Connection, link_key: bytes, host: str, payload: bytes) -> None:
        self.traffic["messages_received"] += 1
        self.traffic["bytes_received"] += len(payload)
        link = self._links.get(connection)
        if link and link.link_key != link_key:
            # Any client can claim a routing id. Only the key says who is there.
            self.closed(connection)
            link = None
        if len(payload) > messages.MAX_MESSAGE_BYTES:
            self.drop("oversized", host, f"{len(payload)} bytes")
        elif not self.limits.allows_message(link_key, len(payload), self._agenda.now):
            self.drop("rate", host, "too many messages or bytes a second")
        elif link and link.member:
            self._serve(link, link.member, payload)
        elif link or isinstance(connection, bytes):
            self._greet(link or Link(connection, link_key, self._agenda.now), host, payload)

    def _serve(self, link: Link, member: Member, payload: bytes) -> None:
        link.unanswered_probes = 0
        try:
            message = messages.decode(payload)
            if isinstance(message, Bye):
                self._remove(link)
            else:
                self.on_message(member, message)
        except messages.UnknownKindError:
            self.traffic["messages_unknown"] += 1
        except MalformedError as error:
            self.drop("malformed", member.name, str(error))

    def _greet(self, link: Link, host: str, payload: bytes) -> None:
        try:
            hello = messages.decode(payload)
            if not isinstance(hello, Hello):
                raise MalformedError("no certificate was shown")
            certificate, record, _ = self._members.authenticate(hello.record)
            if certificate.link_key != link.link_key:
                raise MalformedError("the certificate is for another key")
            if link.link_key in self._members.revoked:
                raise MalformedError(f"{certificate.name} is revoked")
        except MalformedError as error:
            if isinstance(error, messages.WrongVersionError) and payload:
                self._note_foreign(link, host, payload[0])
            else:
                self._turn_away(link, host, error)
            return
        self.foreign.pop(link.link_key, None)
        state = State.LEFT if record.left else State.ALIVE
        self._members.hear(Rumour(record.run, record.incarnation, state, (), hello.record))
        member = self._members.by_run.get(record.run)
        if member is None or member is self._members.me:
            return
        if self._port_to_publish is not None:
            with contextlib.suppress(ValueError):
                link.seen_at = Address.parse(str(Address(hello.your_host, self._port_to_publish)))
        same_key = [other for other in self._links.values() if other.link_key == link.link_key]
        for oldest in [other for other in same_key if other.member][: 1 - _MAX_LINKS_PER_KEY]:
            self.hang_up(oldest)
        link.member = member
        self._links[link.connection] = link
        self._by_run.setdefault(member.run, []).append(link)
        self.review_own_address()
        if link.contact is None:
            self._say_hello(link, host)
        else:
            self._dial_s = self._agenda.now - link.opened_at
            del self._dialling[link.contact]
            self._failures.pop(link.contact, None)
            self._failed_at.pop(link.contact, None)
            for run, queued in link.queued:
                if run == member.run:
                    self._transmit(link.connection, queued)
            link.queued.clear()
            self.on_dialled(member)
        for listener in self.on_linked:
            listener(member)

    def _note_foreign(self, link: Link, host: str, version: int) -> None:
        address = link.contact.address if link.contact else None
        self.foreign.pop(link.link_key, None)
        self.foreign[link.link_key] = Foreign(version, self._agenda.now, address)
        if len(self.foreign) > _MAX_FOREIGN:
            del self.foreign[next(iter(self.foreign))]
        self.drop("protocol", host, f"it speaks version {version}")
        if link.contact is None:
            self._transmit(link.connection, messages.encode(Bye()))

    def _turn_away(self, link: Link, host: str, error: MalformedError) -> None:
        if self.limits.is_member(link.link_key):
            # This is a member on a link that we gave up: tell it to dial again.
            self._transmit(link.connection, messages.encode(Bye()))
        else:
            self.drop("unenrolled", host, str(error))

    def refused(self, reason: str, host: str, detail: str, link_key: bytes) -> None:
        """Where a stolen device dials from is worth knowing."""
        if signed := self._members.revoked.get(link_key):
            detail = f"{read_unverified(signed, Revocation).name} is revoked"
        self.drop(reason, host, detail)

    def drop(self, reason: str, sender: str, detail: str) -> None:
        self.dropped[reason] += 1
        count = self.dropped[reason]
        if count.bit_count() == 1:  # Powers of two: a flood cannot fill the log.
            self._agenda.warning(
                "message dropped", reason=reason, sender=sender, detail=detail[:200], count=count
            )

    def _say_hello(self, link: Link, their_host: str) -> None:
        hello = Hello(self._members.me.signed_record, their_host)
        self._transmit(link.connection, messages.encode(hello))

    def review_own_address(self) -> None:
        """Peers may see us differently, so we keep an address while any link still bears it out."""
        if self._port_to_publish is None:
            return
        views = [link.seen_at for link in self._links.values() if link.seen_at]
        views = [address for address in views if not address.is_loopback] or views
        if views and self._members.me.address not in views:
            self._members.announce(address=str(views[-1]))

    def dial(self, contact: Contact) -> Link:
        if contact not in self._dialling:
            number = next(self._numbers)
            link = Link(number, contact.link_key, self._agenda.now, contact)
            self._links[number] = self._dialled[number] = self._dialling[contact] = link
            self._agenda.emit(Dial(number, *contact))
            self._say_hello(link, contact.address.host)
            usual = max(2, 1.5 * self._dial_s / self._interval_s)
            patience = min(_MAX_DIAL_TIME, usual + self._failures[contact])
            self._agenda.after(patience * self._interval_s, lambda: self._dial_expired(link))
        return self._dialling[contact]

    def _dial_expired(self, link: Link) -> None:
        if link.member is None:
            self.closed(link.connection)

    def closed(self, connection: Connection) -> None:
        """The connection is gone, and the other end did not say goodbye."""
        link = self._links.get(connection)
        if link is None:
            return
        self._remove(link)
        if link.member and not self.is_linked(link.member):
            self.on_lost(link.member)
        elif link.member is None and link.contact:
            self._failures[link.contact] += 1
            self._failed_at[link.contact] = self._agenda.now
            self.on_unreachable(link.contact)
            if not self._by_run and self._failures[link.contact].bit_count() == 1:
                self._agenda.warning(
                    "no answer: is it running, reachable and of this grid?",
                    address=str(link.contact.address),
                )

    def _remove(self, link: Link) -> None:
        del self._links[link.connection]
        self._dialled.pop(link.connection, None)
        self._agenda.emit(HangUp(link.connection))
        if link.member:
            self._by_run[link.member.run].remove(link)
            if not self._by_run[link.member.run]:
                del self._by_run[link.member.run]
        elif link.contact:
            del self._dialling[link.contact]

    def hang_up(self, link: Link) -> None:
        self._transmit(link.connection, messages.encode(Bye()))
        self._remove(link)

    def probe_unanswered(self, member: Member) -> None:
        """A connection can die without a sound, so one that stays silent is given up."""
        for link in list(self._by_run.get(member.run, ())):
            link.unanswered_probes += 1
            if link.unanswered_probes >= _MAX_UNANSWERED_PROBES:
                self.hang_up(link)

    def _member_changed(self, member: Member) -> None:
        if not member.is_live:
            for link in list(self._by_run.get(member.run, ())):
                self.hang_up(link)

    def failed_dials(self, contact: Contact) -> int:
        return self._failures[contact]

    def may_dial(self, contact: Contact, max_backoff: int) -> bool:
        if contact in self._dialling:
            return False
        if contact not in self._failed_at:
            return True
        backoff = min(2 ** min(self._failures[contact] - 1, 16) - 1, max_backoff)
        return self._agenda.now >= self._failed_at[contact] + backoff * self._interval_s

    def contacts(self) -> list[Contact]:
        """Our neighbours, worth remembering as a way back in after a restart."""
        return [contact for member in self.neighbours if (contact := contact_of(member))]


def contact_of(member: Member) -> Contact | None:
    address = member.address
    return Contact(address, member.certificate.link_key) if address else None
