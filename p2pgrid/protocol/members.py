"""The table of members, and the rules by which rumours change it (SWIM, with Lifeguard).

- A member is one run of a node. Only it can raise its incarnation, which it signs.
- A higher incarnation wins. At the same one, left beats failed beats suspect beats alive.
- A run that hears itself accused refutes it with a higher incarnation.
- A suspect fails after a timeout that shrinks as independent accusers agree, to little with four.
- Word of a failure is believed only of a member that we have ourselves suspected for a while.
  Otherwise the two sides of a healed partition would condemn each other's healthy nodes.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple, get_args

from msgspec.structs import replace

from p2pgrid.model.errors import MalformedError
from p2pgrid.model.nodes import Address, Role
from p2pgrid.protocol.agenda import Agenda, Timer
from p2pgrid.protocol.identity import (
    Certificate,
    Identity,
    Revocation,
    Signed,
    certified,
    read_unverified,
    sign,
    verify,
)
from p2pgrid.protocol.messages import MAX_ACCUSERS, PAGES, Record, Rumour, Run, State
from p2pgrid.protocol.zones import mark_of

# How much less often a metered node probes, is probed and delivers.
METERED_SLOWDOWN = 30
_SUSPICION_PROBES, _CERTAIN_PROBES = 3, 1.25
_UNCONFIRMED_FACTOR = 4
_TOMBSTONE_PROBES = 600
_LARGE_GRID = 80


class Credentials(NamedTuple):
    certificate: Certificate
    record: Record
    signed_record: Signed


def check_record(signed: Signed, authority_key: bytes) -> Credentials:
    certificate = certified(read_unverified(signed, Record).certificate, authority_key)
    record = verify(signed, certificate.signing_key, Record)
    try:
        if record.address is not None:
            Address.parse(record.address)
    except ValueError as error:
        raise MalformedError(str(error)) from error
    if record.position and not record.position.is_on_earth:
        raise MalformedError("a position is not on Earth")
    return Credentials(certificate, record, signed)


RecordCheck = Callable[[Signed, bytes], Credentials]


def _page_of(name: str) -> int:
    return mark_of(name) % PAGES


def _mark(content: bytes) -> int:
    """Marks are summed into digests, so that one change costs one step."""
    return int.from_bytes(blake2b(content, digest_size=3).digest())


@dataclass(eq=False, slots=True)
class Member:
    certificate: Certificate
    record: Record
    signed_record: Signed
    state: State
    since: float
    accusers: tuple[Run, ...] = ()
    suspicion: Timer | None = None
    # A further run of a known name may be an old one, told of by a node that was long away.
    doubted_at: float = -math.inf
    mark: int = 0

    @property
    def name(self) -> str:
        return self.certificate.name

    @property
    def run(self) -> Run:
        return self.record.run

    @property
    def is_live(self) -> bool:
        return self.state <= State.SUSPECT

    @property
    def role(self) -> Role:
        return self.certificate.role

    @property
    def is_fixed(self) -> bool:
        """Only nodes that stay put relay for others, or judge whether others are alive."""
        return self.certificate.role in ("static", "gateway")

    @property
    def clusters(self) -> bool:
        role = self.certificate.role
        return role == "static" or (role == "gateway" and self.record.has_sensors)

    @property
    def version(self) -> tuple[int, State]:
        return self.record.incarnation, self.state

    @property
    def address(self) -> Address | None:
        return Address.parse(self.record.address) if self.record.address else None

    def rumour(self, *, with_record: bool) -> Rumour:
        record = self.signed_record if with_record else None
        return Rumour(self.run, *self.version, self.accusers, record)


class Members:
    """What happens every second, or with every rumour, never reads the whole table."""

    def __init__(
        self, agenda: Agenda, identity: Identity, own: Record, interval_s: float, check: RecordCheck
    ) -> None:
        self._agenda = agenda
        self._identity = identity
        self._interval_s = interval_s
        self._check = check
        self.by_run: dict[Run, Member] = {}
        self._runs_of: dict[str, list[Member]] = {}
        # The best run of each name: the healthiest, and then the latest.
        self.by_name: dict[str, Member] = {}
        self.names: list[str] = []
        self._names_by_role: dict[Role, list[str]] = {role: [] for role in get_args(Role)}
        self._name_by_key: dict[bytes, str] = {}
        self.lost: dict[str, Member] = {}
        self.pages: list[list[Member]] = [[] for _ in range(PAGES)]
        self.page_digests = [0] * PAGES
        self.listeners: list[Callable[[Member], None]] = []
        self.on_accused: Callable[[], None] = lambda: None
        self.revoked: dict[bytes, Signed] = {}
        self._revoked_digest = self.orders_digest = 0
        self._struck: set[str] = set()
        # When a node that may have been the only way to others was last lost.
        self.last_loss_at = -math.inf
        signed = sign(own, identity.signing_secret)
        self.me = Member(identity.certificate, own, signed, State.ALIVE, agenda.now)
        self._add(self.me)
        self._changed(self.me)

    @property
    def digest(self) -> int:
        """Equal on two nodes that agree about members, revocations and orders."""
        return sum(self.page_digests) + self._revoked_digest + self.orders_digest

    @property
    def magnitude(self) -> float:
        """1 up to ten nodes, and 3 at a thousand. What all must hear of is said less readily."""
        return max(1.0, math.log10(len(self.names)))

    @property
    def is_small(self) -> bool:
        """Then a false accusation costs little, and failures are looked for briskly."""
        return len(self.names) < _LARGE_GRID

    def pause_s(self, probes_at_100: float) -> float:
        """None up to ten nodes, this many intervals at a hundred, and four times that at 1,000."""
        return probes_at_100 * (self.magnitude - 1) ** 2 * self._interval_s

    def with_key(self, link_key: bytes) -> Member | None:
        member = self.by_name.get(self._name_by_key.get(link_key, ""))
        return member if member and member.certificate.link_key == link_key else None

    def authenticate(self, signed: Signed) -> Credentials:
        credentials = self._check(signed, self._identity.authority_key)
        known = self.by_run.get(credentials.record.run)
        if known and known.record.certificate != credentials.record.certificate:
            raise MalformedError("a record claims another node's run")
        return credentials

    def is_new_revocation(self, signed: Signed) -> bool:
        if read_unverified(signed, Revocation).link_key in self.revoked:
            return False
        return bool(verify(signed, self._identity.authority_key, Revocation))

    def revoke(self, checked: Signed) -> None:
        self.revoked[read_unverified(checked, Revocation).link_key] = checked
        self._revoked_digest = sum(map(_mark, self.revoked))
        for member in list(self.by_run.values()):
            if self.is_revoked(member):
                self._review_name(member.name)
                if member is not self.me and member.is_live:
                    self._set_state(member, State.FAILED)

    def is_revoked(self, member: Member) -> bool:
        return member.certificate.link_key in self.revoked

    @property
    def is_feeding(self) -> bool:
        """Two daemons on one cloned card would fight over one summary, so the lower run has it."""
        twins = [run.run for run in self._runs_of[self.me.name] if run.state is State.ALIVE]
        return self.me.clusters and self.me.run == min(twins, default=None)

    def known(self, role: Role) -> Iterable[Member]:
        # A name that was revoked can be enrolled again in another role.
        return (m for name in self._names_by_role[role] if (m := self.by_name[name]).role == role)

    def current(self, role: Role) -> list[Member]:
        """The live, latest run of each node of a role."""
        return [member for member in self.known(role) if member.is_live]

    def announce(self, **changes: object) -> None:
        """Publish our own record again, under a higher incarnation."""
        me = self.me
        me.record = replace(me.record, incarnation=me.record.incarnation + 1, **changes)
        me.signed_record = sign(me.record, self._identity.signing_secret)
        me.state = State.LEFT if me.record.left else State.ALIVE
        self._changed(me)

    def hear(self, rumour: Rumour) -> None:
        member = self.by_run.get(rumour.run)
        if member is self.me:
            if (rumour.incarnation, rumour.state) > self.me.version:
                self.on_accused()
                self.announce()
        elif member is None or rumour.incarnation > member.record.incarnation:
            if rumour.record:
                self._take_record(member, rumour, self.authenticate(rumour.record))
        elif rumour.incarnation == member.record.incarnation:
            self._take_accusation(member, rumour)

    def _take_record(self, member: Member | None, rumour: Rumour, told: Credentials) -> None:
        certificate, record, signed = told
        claimed = rumour.run, rumour.incarnation, rumour.state is State.LEFT
        if claimed != (record.run, record.incarnation, record.left):
            raise MalformedError("a rumour contradicts its record")
        if certificate.link_key in self.revoked:
            return
        state = rumour.state
        is_new_namesake = member is None and certificate.name == self.me.name
        is_new_namesake &= certificate.role != "operator"  # An operator may run two commands.
        if member is None:
            if state >= State.FAILED and certificate.name in self.by_name:
                return
            member = Member(*told, state, self._agenda.now)
            if certificate.name in self.by_name:
                member.doubted_at = self._agenda.now
            self._add(member)
        elif state is State.FAILED and member.is_live:
            state = State.SUSPECT
        member.record, member.signed_record = record, signed
        self._set_state(member, state, rumour.accusers)
        if is_new_namesake:
            # Most likely it is what we were before a crash. If it is a clone, it will refute this.
            self.suspect(member, self.me.run)

    def _add(self, member: Member) -> None:
        name, runs = member.name, self._runs_of.setdefault(member.name, [])
        if not runs:
            bisect.insort(self.names, name)
            self.by_name[name] = member
            self.page_digests[_page_of(name)] += _mark(name.encode())
        if not runs or name not in self._names_by_role[member.role]:
            self._names_by_role[member.role].append(name)
        self.by_run[member.run], self._name_by_key[member.certificate.link_key] = member, name
        runs.append(member)
        self.pages[_page_of(name)].append(member)
        if len(runs) > 1:
            self._review_name(name)

    def _review_name(self, name: str) -> None:
        """A newcomer can never learn a name that is revoked, so it has no part in the digest."""
        is_struck = all(map(self.is_revoked, self._runs_of[name]))
        if is_struck != (name in self._struck):
            self._struck ^= {name}
            self.page_digests[_page_of(name)] += (-1 if is_struck else 1) * _mark(name.encode())

    def _take_accusation(self, member: Member, rumour: Rumour) -> None:
        if rumour.state is State.FAILED and member.state is State.SUSPECT:
            if self._agenda.now - member.since >= self._certain_s:
                self._set_state(member, State.FAILED)
        elif rumour.state in (State.SUSPECT, State.FAILED):
            self.suspect(member, *rumour.accusers)

    def suspect(self, member: Member, *accusers: Run) -> None:
        together = tuple(dict.fromkeys(member.accusers + accusers))[:MAX_ACCUSERS]
        if member.state is State.ALIVE:
            self._set_state(member, State.SUSPECT, accusers)
        elif member.state is State.SUSPECT and together != member.accusers:
            member.accusers = together
            self._time_suspicion(member)
            self._changed(member)

    @property
    def _least_suspicion_s(self) -> float:
        return _SUSPICION_PROBES * self.magnitude * self._interval_s

    @property
    def _certain_s(self) -> float:
        """Time for a refutation to spread, of one that four nodes have told and not heard from."""
        return max(_CERTAIN_PROBES * self._interval_s, self.pause_s(2))

    def _time_suspicion(self, member: Member) -> None:
        if member.suspicion:
            member.suspicion.cancel()
        alive = (other for other in self.by_name.values() if other.state is State.ALIVE)
        needed = len(list(itertools.islice(alive, MAX_ACCUSERS))) - 1
        confirmed = (
            math.log(max(1, len(member.accusers))) / math.log(needed + 1) if needed > 0 else 1
        )
        factor = max(1.0, _UNCONFIRMED_FACTOR - (_UNCONFIRMED_FACTOR - 1) * confirmed)
        is_certain = len(member.accusers) == MAX_ACCUSERS
        timeout_s = self._certain_s if is_certain else factor * self._least_suspicion_s
        remaining_s = member.since + timeout_s - self._agenda.now
        member.suspicion = self._agenda.after(
            remaining_s, lambda: self._set_state(member, State.FAILED)
        )

    def _set_state(self, member: Member, state: State, accusers: tuple[Run, ...] = ()) -> None:
        if member.is_fixed and member.is_live and state >= State.FAILED:
            self.last_loss_at = self._agenda.now
        member.state, member.since = state, self._agenda.now
        member.accusers = tuple(dict.fromkeys(accusers)) if state is State.SUSPECT else ()
        if state is State.SUSPECT:
            self._time_suspicion(member)
        elif member.suspicion:
            member.suspicion.cancel()
        if not member.is_live:
            self._agenda.after(_TOMBSTONE_PROBES * self._interval_s, lambda: self._forget(member))
        self._changed(member)

    def _changed(self, member: Member) -> None:
        name, run = member.name, member.run
        mark = _mark(b"%s%d %d" % (run, *member.version)) if member.is_live else 0
        self.page_digests[_page_of(name)] += mark - member.mark
        member.mark = mark
        if len(runs := self._runs_of[name]) > 1 and name != self.me.name:
            self.by_name[name] = min(reversed(runs), key=lambda m: min(m.state, State.FAILED))
        if self.by_name[name].is_live:
            self.lost.pop(name, None)
        else:
            self.lost[name] = self.by_name[name]
        for listener in self.listeners:
            listener(member)

    def _forget(self, member: Member) -> None:
        """A node's last run is kept for good, so that it is listed and dialled. Older ones go."""
        if member.is_live or self.by_run.get(member.run) is not member:
            return
        if self.by_name[member.name] is member:
            self._agenda.after(_TOMBSTONE_PROBES * self._interval_s, lambda: self._forget(member))
        else:
            del self.by_run[member.run]
            self.pages[_page_of(member.name)].remove(member)
            self._runs_of[member.name].remove(member)
