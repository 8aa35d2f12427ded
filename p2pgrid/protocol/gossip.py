"""Spreading the member table: changes are pushed at once, and digests repair what was missed."""

from collections.abc import Callable

from p2pgrid.protocol.agenda import Agenda
from p2pgrid.protocol.identity import Signed
from p2pgrid.protocol.links import Links
from p2pgrid.protocol.members import Member, Members
from p2pgrid.protocol.messages import Gossip, Revocations, Roster, Run, State

_FANOUT = 4
_GATHER_PROBES = 0.05
_RUMOURS_PER_MESSAGE = 500


class Gossiper:
    def __init__(
        self, agenda: Agenda, members: Members, links: Links, interval_s: float, has_seeds: bool
    ) -> None:
        self._agenda = agenda
        self._members = members
        self._links = links
        self._interval_s = interval_s
        self._news: dict[Run, Member] = {}
        self._logged: dict[str, State] = {}
        # Until then, an empty table means that we know nothing, not that the grid is empty.
        self.has_joined = not has_seeds
        self.on_joined: Callable[[], None] = lambda: None
        self.on_revoked: Callable[[], None] = lambda: None
        members.listeners.append(self._member_changed)
        links.on_linked.append(self._tell_revocations)

    def _tell_revocations(self, peer: Member) -> None:
        if self._members.revoked:
            self._links.send(peer, Revocations(list(self._members.revoked.values())))

    def take_revocations(self, revocations: list[Signed]) -> None:
        if news := list(filter(self._members.is_new_revocation, revocations)):
            # The revoked node is told too, before its link goes, for the mobile nodes behind it.
            for neighbour in self._links.neighbours:
                self._links.send(neighbour, Revocations(news))
            for signed in news:
                self._members.revoke(signed)
            self.on_revoked()

    def _member_changed(self, member: Member) -> None:
        if not self._news:
            self._agenda.after(_GATHER_PROBES * self._interval_s, self._spread)
        self._news[member.run] = member
        state = self._members.by_name[member.name].state
        if member.name != self._members.me.name and self._logged.get(member.name) is not state:
            self._logged[member.name] = state
            self._agenda.info(f"peer {state.name.lower()}", peer=member.name)

    def _spread(self) -> None:
        news, self._news = list(self._news.values()), {}
        neighbours = [member for member in self._links.neighbours if not member.record.is_metered]
        for neighbour in self._agenda.rng.sample(neighbours, min(_FANOUT, len(neighbours))):
            self.tell(neighbour, news)
        # Other news can wait for a metered node's next probe, but an operator is about to ask.
        if operators := [member for member in news if member.role == "operator"]:
            for neighbour in self._links.neighbours:
                if neighbour.record.is_metered:
                    self.tell(neighbour, operators)

    def tell(self, listener: Member, about: list[Member]) -> None:
        for start in range(0, len(about), _RUMOURS_PER_MESSAGE):
            part = about[start : start + _RUMOURS_PER_MESSAGE]
            self._links.send(listener, Gossip([member.rumour() for member in part]))

    def compare(self, peer: Member, digest: int) -> None:
        # The digest leaves out failed members, of whom a newcomer has yet to hear.
        if digest != self._members.digest or not self.has_joined:
            self._send_roster(peer, wants_reply=True)

    def _joined(self) -> None:
        if not self.has_joined:
            self.has_joined = True
            self.on_joined()

    def _send_roster(self, peer: Member, *, wants_reply: bool) -> None:
        versions = {run: member.version for run, member in self._members.by_run.items()}
        self._tell_revocations(peer)
        self._links.send(peer, Roster(versions, wants_reply))

    def receive(self, sender: Member, message: Gossip | Roster) -> None:
        if isinstance(message, Gossip):
            for rumour in message.rumours:
                self._members.hear(rumour)
            return
        theirs = message.versions
        newer = [m for run, m in self._members.by_run.items() if m.version > theirs.get(run, (-1,))]
        self.tell(sender, newer)
        if message.wants_reply:
            self._send_roster(sender, wants_reply=False)
        else:
            self._joined()

    def leave(self) -> None:
        self._members.announce(left=True)
        for neighbour in self._links.neighbours:
            self.tell(neighbour, [self._members.me])
