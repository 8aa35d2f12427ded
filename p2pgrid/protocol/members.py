"""The table of members, and the rules by which rumours change it (SWIM, with Lifeguard).

- A member is one run of a node. Only it can raise its incarnation, which it signs.
- A higher incarnation wins. At the same one, left beats failed beats suspect beats alive.
- A run that hears itself accused refutes it with a higher incarnation.
- A suspect fails after a timeout that shrinks as independent accusers agree.
- Word of a failure is believed only of a member that we have ourselves suspected for a while.
  Otherwise the two sides of a healed partition would condemn each other's healthy nodes.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from p2pgrid.model.errors import MalformedError
from p2pgrid.model.nodes import Address, Role
from p2pgrid.protocol.agenda import Agenda, Timer
from p2pgrid.protocol.identity import (
    Certificate,
    Identity,
    Revocation,
    Signed,
    read_unverified,
    sign,
    verify,
)
from p2pgrid.protocol.messages import Record, Rumour, Run, State

# How much less often a metered node probes, is probed and delivers.
METERED_SLOWDOWN = 30
_SUSPICION_PROBES = 3
_UNCONFIRMED_FACTOR = 4
_CONFIRMATIONS = 3
_TOMBSTONE_PROBES = 600


@dataclass(eq=False)
class Member:
    certificate: Certificate
    record: Record
    signed_record: Signed
    state: State
    since: float
    accusers: list[Run] = field(default_factory=list)
    suspicion: Timer | None = None
    # A further run of a known name may be an old one, told of by a node that was long away.
    doubted_at: float = -math.inf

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
        return self.role in ("static", "gateway")

    @property
    def clusters(self) -> bool:
        return self.role == "static" or (self.role == "gateway" and self.record.has_sensors)

    @property
    def version(self) -> tuple[int, State]:
        return self.record.incarnation, self.state

    @property
    def address(self) -> Address | None:
        return Address.parse(self.record.address) if self.record.address else None

    def rumour(self) -> Rumour:
        accuser = self.accusers[-1] if self.accusers else None
        return Rumour(self.run, *self.version, accuser, self.signed_record)


class Members:
    def __init__(self, agenda: Agenda, identity: Identity, own: Record, interval_s: float) -> None:
        self._agenda = agenda
        self._identity = identity
        self._interval_s = interval_s
        signed = sign(own, identity.signing_secret)
        self.me = Member(identity.certificate, own, signed, State.ALIVE, agenda.now)
        self.by_run = {own.run: self.me}
        self._runs_of = {self.me.name: [self.me]}
        # The best run of each name: the healthiest, and then the latest.
        self.by_name = {self.me.name: self.me}
        self.listeners: list[Callable[[Member], None]] = []
        self.on_accused: Callable[[], None] = lambda: None
        self._digest: int | None = None
        self.revoked: dict[bytes, Signed] = {}
        # When a node that may have been the only way to others was last lost.
        self.last_loss_at = -math.inf

    @property
    def digest(self) -> int:
        """Equal on two nodes that agree about who is live."""
        if self._digest is None:
            live = sorted((m.run, *m.version) for m in self.by_run.values() if m.is_live)
            parts = [*(b"%s%d %d" % version for version in live), *sorted(self.revoked)]
            self._digest = zlib.crc32(b"".join(parts))
        return self._digest

    def authenticate(self, signed: Signed) -> tuple[Certificate, Record]:
        claimed = read_unverified(signed, Record)
        known = self.by_run.get(claimed.run)
        if known and known.signed_record == signed:
            return known.certificate, known.record
        if known and known.record.certificate != claimed.certificate:
            raise MalformedError("a record claims another node's run")
        certificate = verify(claimed.certificate, self._identity.authority_key, Certificate)
        record = verify(signed, certificate.signing_key, Record)
        try:
            if record.address is not None:
                Address.parse(record.address)
        except ValueError as error:
            raise MalformedError(str(error)) from error
        if record.position and not record.position.is_on_earth:
            raise MalformedError("a position is not on Earth")
        return certificate, record

    def is_new_revocation(self, signed: Signed) -> bool:
        if read_unverified(signed, Revocation).link_key in self.revoked:
            return False
        return bool(verify(signed, self._identity.authority_key, Revocation))

    def revoke(self, checked: Signed) -> None:
        self.revoked[read_unverified(checked, Revocation).link_key], self._digest = checked, None
        for member in list(self.by_run.values()):
            if member is not self.me and member.is_live and self.is_revoked(member):
                self._set_state(member, State.FAILED)

    def is_revoked(self, member: Member) -> bool:
        return member.certificate.link_key in self.revoked

    @property
    def is_feeding(self) -> bool:
        """Two daemons on one cloned card would fight over one summary, so the lower run has it."""
        twins = [run.run for run in self._runs_of[self.me.name] if run.state is State.ALIVE]
        return self.me.clusters and self.me.run == min(twins, default=None)

    def current(self, role: Role) -> list[Member]:
        """The live, latest run of each node of a role."""
        return [m for m in self.by_name.values() if m.role == role and m.is_live]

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
            self._take_record(member, rumour)
        elif rumour.incarnation == member.record.incarnation:
            self._take_accusation(member, rumour)

    def _take_record(self, member: Member | None, rumour: Rumour) -> None:
        certificate, record = self.authenticate(rumour.record)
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
            member = Member(certificate, record, rumour.record, state, self._agenda.now)
            if certificate.name in self.by_name:
                member.doubted_at = self._agenda.now
            self.by_run[record.run] = member
            self._runs_of.setdefault(member.name, []).append(member)
        elif state is State.FAILED and member.is_live:
            state = State.SUSPECT
        member.record, member.signed_record = record, rumour.record
        self._set_state(member, state, rumour.accuser)
        if is_new_namesake:
            # Most likely it is what we were before a crash. If it is a clone, it will refute this.
            self.suspect(member, self.me.run)

    def _take_accusation(self, member: Member, rumour: Rumour) -> None:
        if rumour.state is State.FAILED and member.state is State.SUSPECT:
            if self._agenda.now - member.since >= self._least_suspicion_s / 2:
                self._set_state(member, State.FAILED)
        elif rumour.state in (State.SUSPECT, State.FAILED):
            self.suspect(member, rumour.accuser)

    def suspect(self, member: Member, accuser: Run | None) -> None:
        if member.state is State.ALIVE:
            self._set_state(member, State.SUSPECT, accuser)
        elif (
            member.state is State.SUSPECT
            and accuser
            and accuser not in member.accusers
            and len(member.accusers) <= _CONFIRMATIONS
        ):
            member.accusers.append(accuser)
            self._time_suspicion(member)
            self._changed(member)

    @property
    def _least_suspicion_s(self) -> float:
        return _SUSPICION_PROBES * max(1.0, math.log10(len(self.by_name))) * self._interval_s

    def _time_suspicion(self, member: Member) -> None:
        if member.suspicion:
            member.suspicion.cancel()
        witnesses = sum(other.state is State.ALIVE for other in self.by_name.values()) - 1
        needed = min(_CONFIRMATIONS, witnesses)
        confirmed = (
            math.log(max(1, len(member.accusers))) / math.log(needed + 1) if needed > 0 else 1
        )
        factor = max(1.0, _UNCONFIRMED_FACTOR - (_UNCONFIRMED_FACTOR - 1) * confirmed)
        remaining_s = member.since + factor * self._least_suspicion_s - self._agenda.now
        member.suspicion = self._agenda.after(
            remaining_s, lambda: self._set_state(member, State.FAILED)
        )

    def _set_state(self, member: Member, state: State, accuser: Run | None = None) -> None:
        if member.is_fixed and member.is_live and state >= State.FAILED:
            self.last_loss_at = self._agenda.now
        member.state, member.since = state, self._agenda.now
        member.accusers = [accuser] if accuser and state is State.SUSPECT else []
        if state is State.SUSPECT:
            self._time_suspicion(member)
        elif member.suspicion:
            member.suspicion.cancel()
        if not member.is_live:
            self._agenda.after(_TOMBSTONE_PROBES * self._interval_s, lambda: self._forget(member))
        self._changed(member)

    def _changed(self, member: Member) -> None:
        self._digest = None
        if member.name != self.me.name:
            self.by_name[member.name] = min(
                reversed(self._runs_of[member.name]), key=lambda run: min(run.state, State.FAILED)
            )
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
            self._runs_of[member.name].remove(member)
