"""The failure detector: SWIM's direct and indirect probes, with Lifeguard's additions.

- Neighbours are probed in turn. One whose link breaks, or that is accused, is probed at once.
- With no direct answer in half an interval, three neighbours are asked to try. A large grid takes
  longer over its direct tries, since every node pays for every false accusation.
- A node that is accused, or hears not even a nack from its helpers, doubts itself and slows down.
- A suspect is told so before it is probed, which lets it refute at once.
"""

import bisect
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from p2pgrid.protocol.agenda import Agenda, Timer
from p2pgrid.protocol.clock import PeerClock
from p2pgrid.protocol.gossip import Gossiper
from p2pgrid.protocol.links import Contact, Links
from p2pgrid.protocol.members import METERED_SLOWDOWN, Member, Members
from p2pgrid.protocol.messages import Ack, Nack, Ping, PingRequest, ProbeMessage, Run, State

_HELPERS, _HELP_FOR = 3, 0.7
_BRISK_TRIES = 3
_MAX_SELF_DOUBT = 7
_RECHECK_PAUSE = 15
_ROUND_TRIPS, _MAX_ANSWER_PROBES = 1.5, 5


@dataclass
class _Probe:
    target: Member
    incarnation: int
    timer: Timer
    sent_at: float
    # Who asked us to probe on their behalf, and their number for it.
    asked_by: tuple[Member, int] | None
    is_brisk: bool
    helpers: list[Member] = field(default_factory=list)
    nacks: int = 0
    pings: int = 1


class Prober:
    def __init__(
        self,
        agenda: Agenda,
        members: Members,
        links: Links,
        gossiper: Gossiper,
        clock: PeerClock,
        interval_s: float,
    ) -> None:
        self._agenda = agenda
        self._members = members
        self._links = links
        self._gossiper = gossiper
        self._clock = clock
        self._interval_s = interval_s
        self._probes: dict[int, _Probe] = {}
        self._numbers = itertools.count()
        self._turns: list[Member] = []
        self._probing: set[Run] = set()
        self._probed_at: dict[str, float] = {}
        self.self_doubt = 0
        links.on_dialled, links.on_lost = self._probe, partial(self._probe, had_link=True)
        links.on_unreachable = self._unreachable
        members.on_accused = lambda: self._doubt(+1)
        members.listeners.append(self._member_changed)
        agenda.after(0, self._tick)

    @property
    def _period_s(self) -> float:
        return self._interval_s * (1 + self.self_doubt)

    def _answer_s(self, target: Member) -> float:
        """Half an interval, unless the link is known to be slower than that."""
        slow_s = _ROUND_TRIPS * self._links.round_trip_s(target)
        return max(self._period_s / 2, min(slow_s, _MAX_ANSWER_PROBES * self._interval_s))

    def _helpers_s(self, target: Member) -> float:
        """The larger the grid, the likelier that a helper must first dial the target."""
        return 2 * self._answer_s(target) * self._members.magnitude

    def _is_metered(self, peer: Member) -> bool:
        """At either end of the link."""
        return peer.record.is_metered or self._members.me.record.is_metered

    def _is_brisk(self, target: Member) -> bool:
        """Then the direct tries share one wait, and the helpers' nacks end the probe."""
        round_trip_s = self._links.round_trip_s(target)
        is_quick = _BRISK_TRIES * _ROUND_TRIPS * round_trip_s <= self._interval_s / 2
        is_cheap = self._members.is_small and not self._is_metered(target)
        return is_cheap and is_quick and not self.self_doubt

    def _try_s(self, target: Member, is_brisk: bool) -> float:
        return self._answer_s(target) / (_BRISK_TRIES if is_brisk else 1)

    def _doubt(self, change: int) -> None:
        self.self_doubt = min(max(self.self_doubt + change, 0), _MAX_SELF_DOUBT)

    def _tick(self) -> None:
        self._turns = [member for member in self._turns if self._links.is_linked(member)]
        if not self._turns:
            self._turns = [member for member in self._links.neighbours if self._is_due(member)]
            self._agenda.rng.shuffle(self._turns)
        if self._turns:
            self._probe(self._turns.pop())
        self._check_successor()
        self._agenda.after(self._period_s * self._agenda.rng.uniform(0.9, 1.1), self._tick)

    def _is_due(self, member: Member) -> bool:
        pause_s = METERED_SLOWDOWN * self._interval_s if self._is_metered(member) else 0
        return self._agenda.now >= self._probed_at.get(member.name, -math.inf) + pause_s

    def _is_in_doubt(self, member: Member) -> bool:
        """Most nodes that we cannot dial are well, behind NAT or out of range. But one may have
        been cut off along with a node that was lost, and then nobody is linked to it to notice."""
        last_word_at = max(member.since, self._probed_at.get(member.name, -math.inf))
        is_unwatched = member.state is State.ALIVE and not self._links.is_linked(member)
        # A large grid is always losing someone, and each check may cost a handshake.
        is_rested = self._agenda.now >= last_word_at + self._members.pause_s(_RECHECK_PAUSE)
        lost_at = self._members.last_loss_at if is_rested else -math.inf
        return is_unwatched and last_word_at <= max(lost_at, member.doubted_at)

    def _unreachable(self, contact: Contact) -> None:
        if (member := self._members.with_key(contact.link_key)) and self._is_in_doubt(member):
            self._probe(member)

    def _check_successor(self) -> None:
        """Each node answers for the names from its own up to the next fixed node's."""
        me, names = self._members.me, self._members.names
        if me.is_fixed:
            place = bisect.bisect_left(names, me.name)
            for step in range(1, len(names)):
                member = self._members.by_name[names[(place + step) % len(names)]]
                if self._is_in_doubt(member):
                    self._probe(member)
                if member.is_fixed and member.state is State.ALIVE:
                    return

    def _member_changed(self, member: Member) -> None:
        is_unchecked = member.state is State.SUSPECT and self._members.me.run not in member.accusers
        if is_unchecked and self._links.is_linked(member):
            self._probe(member)

    def _probe(self, target: Member, *, had_link: bool = False) -> None:
        if target.run not in self._probing:
            self._probing.add(target.run)
            self._probed_at[target.name] = self._agenda.now
            is_brisk = (had_link or self._links.is_linked(target)) and self._is_brisk(target)
            self._ping(target, self._try_again, None, is_brisk)

    def _ping(
        self,
        target: Member,
        on_timeout: Callable[[int], None],
        asked_by: tuple[Member, int] | None,
        is_brisk: bool = False,
    ) -> None:
        number = next(self._numbers)
        timeout_s = _HELP_FOR * self._interval_s if asked_by else self._try_s(target, is_brisk)
        timer = self._agenda.after(timeout_s, lambda: on_timeout(number))
        incarnation, now = target.record.incarnation, self._agenda.now
        self._probes[number] = _Probe(target, incarnation, timer, now, asked_by, is_brisk)
        if target.state is not State.ALIVE:
            self._gossiper.tell(target, [target])
        self._links.send(target, Ping(number))

    def _try_again(self, number: int) -> None:
        probe = self._probes[number]
        self._links.send(probe.target, Ping(number))
        probe.pings += 1
        # Without a link, each try takes a handshake.
        per_magnitude = 2 if self._links.is_linked(probe.target) else 6
        tries = _BRISK_TRIES if probe.is_brisk else per_magnitude * (self._members.magnitude - 1)
        if probe.pings < 1 + tries:
            probe.timer = self._agenda.after(
                self._try_s(probe.target, probe.is_brisk), lambda: self._try_again(number)
            )
        else:
            self._ask_helpers(number, probe)

    def _ask_helpers(self, number: int, probe: _Probe) -> None:
        others = [
            member
            for member in self._links.neighbours
            if member is not probe.target and member.state is State.ALIVE and member.is_fixed
            if not member.record.is_metered
        ]
        probe.helpers = self._agenda.rng.sample(others, min(_HELPERS, len(others)))
        for helper in probe.helpers:
            self._links.send(helper, PingRequest(number, probe.target.run))
        probe.timer = self._agenda.after(
            self._helpers_s(probe.target), lambda: self._unanswered(number)
        )

    def _unanswered(self, number: int) -> None:
        probe = self._probes.pop(number)
        self._doubt(max(0, len(probe.helpers) - probe.nacks))
        self._links.probe_unanswered(probe.target)
        if probe.target.record.incarnation == probe.incarnation and self._members.me.is_fixed:
            self._members.suspect(probe.target, self._members.me.run)
        self._probing.discard(probe.target.run)

    def _nack(self, number: int) -> None:
        probe = self._probes[number]
        if probe.asked_by:
            asker, their_number = probe.asked_by
            self._links.send(asker, Nack(their_number))
        # A late answer is still worth passing on.
        probe.timer = self._agenda.after(
            self._helpers_s(probe.target), lambda: self._forget(number)
        )

    def _forget(self, number: int) -> None:
        del self._probes[number]

    def receive(self, sender: Member, message: ProbeMessage) -> None:
        if isinstance(message, Ping):
            self._links.send(
                sender,
                Ack(message.probe, self._members.digest, *self._clock.read(), self._clock.stratum),
            )
        elif isinstance(message, PingRequest):
            if target := self._members.by_run.get(message.target):
                self._ping(target, self._nack, (sender, message.probe))
            else:
                self._links.send(sender, Nack(message.probe))
        elif probe := self._probes.get(message.probe):
            if isinstance(message, Nack):
                probe.nacks += sender in probe.helpers
                if probe.nacks == _HELPERS and probe.is_brisk:
                    probe.timer.cancel()
                    self._unanswered(message.probe)
            elif sender is probe.target or sender in probe.helpers:
                if sender is probe.target:
                    self._links.time_round_trip(sender, self._agenda.now - probe.sent_at)
                self._clock.hear(sender, message.time_us, message.trust, message.stratum)
                self._answered(message.probe, sender, message.roster_digest)

    def _answered(self, number: int, sender: Member, roster_digest: int | None) -> None:
        probe = self._probes.pop(number)
        probe.timer.cancel()
        if probe.asked_by:
            asker, their_number = probe.asked_by
            self._links.send(asker, Ack(their_number, None))
            return
        self._probing.discard(probe.target.run)
        self._doubt(-1)
        if roster_digest is None:
            self._links.probe_unanswered(probe.target)
        else:
            self._gossiper.compare(sender, roster_digest)
