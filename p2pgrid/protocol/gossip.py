"""Spreading the member table: changes are pushed at once, and digests repair what was missed."""

from collections.abc import Callable

from p2pgrid.protocol.agenda import Agenda
from p2pgrid.protocol.identity import Signed
from p2pgrid.protocol.links import Links
from p2pgrid.protocol.members import Member, Members
from p2pgrid.protocol.messages import (
    PAGES,
    Digests,
    Gossip,
    MemberMessage,
    Revocations,
    Roster,
    Rumour,
    Run,
    State,
)

_FANOUT = 4
_GATHER_PROBES = 0.05
_COMPARE_PAUSE = 1.5
_RUMOURS_PER_MESSAGE = 500
_EVENTS = {state: f"peer {state.name.lower()}" for state in State}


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
        self._compare_at = agenda.now
        # Until then, an empty table means that we know nothing, not that the grid is empty.
        self.has_joined = not has_seeds
        self.on_joined: Callable[[], None] = lambda: None
        self.on_revoked: Callable[[], None] = lambda: None
        self.on_differing: Callable[[Member], None] = lambda peer: None
        self.is_unsure: Callable[[], bool] = lambda: False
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
        # What a newcomer learns, the others know already.
        if self.has_joined or member is self._members.me:
            if not self._news:
                self._agenda.after(_GATHER_PROBES * self._interval_s, self._spread)
            self._news[member.run] = member
        name = member.name
        state = self._members.by_name[name].state
        is_a_node = member.role != "operator"  # One comes and goes with every command.
        if self._logged.get(name) is not state and name != self._members.me.name and is_a_node:
            self._logged[name] = state
            self._agenda.info(_EVENTS[state], peer=name)

    def _spread(self) -> None:
        news, self._news = list(self._news.values()), {}
        accusations = State.SUSPECT, State.FAILED
        rumours = [member.rumour(with_record=member.state not in accusations) for member in news]
        neighbours = [member for member in self._links.neighbours if not member.record.is_metered]
        is_urgent = self._members.is_small and any(m.state in accusations for m in news)
        fanout = len(neighbours) if is_urgent else min(_FANOUT, len(neighbours))
        for neighbour in self._agenda.rng.sample(neighbours, fanout):
            self._send(neighbour, rumours)
        # Other news can wait for a node's next probe, but an operator is about to ask.
        if operators := [member for member in news if member.role == "operator"]:
            for neighbour in self._links.neighbours:
                if neighbour.record.is_metered or any(map(self._links.is_linked, operators)):
                    self.tell(neighbour, operators)

    def tell(self, listener: Member, about: list[Member]) -> None:
        self._send(listener, [member.rumour(with_record=True) for member in about])

    def _send(self, listener: Member, rumours: list[Rumour]) -> None:
        for start in range(0, len(rumours), _RUMOURS_PER_MESSAGE):
            self._links.send(listener, Gossip(rumours[start : start + _RUMOURS_PER_MESSAGE]))

    def compare(self, peer: Member, digest: int) -> None:
        may_differ = digest != self._members.digest or self.is_unsure()
        if not self.has_joined:
            self._send_roster(peer, list(range(PAGES)), wants_reply=True)
        elif may_differ and self._agenda.now >= self._compare_at:
            # In a large grid, tables mostly differ by a rumour that is about to arrive anyway.
            self._compare_at = self._agenda.now + self._members.pause_s(_COMPARE_PAUSE)
            self._tell_revocations(peer)
            self.on_differing(peer)
            self._links.send(peer, Digests(self._members.page_digests))

    def _joined(self) -> None:
        if not self.has_joined:
            self.has_joined = True
            self.on_joined()

    def _on_pages(self, pages: list[int]) -> list[Member]:
        return [member for page in sorted(set(pages)) for member in self._members.pages[page]]

    def _send_roster(self, peer: Member, pages: list[int], *, wants_reply: bool) -> None:
        versions = {member.run: member.version for member in self._on_pages(pages)}
        self._links.send(peer, Roster(pages, versions, wants_reply))

    def receive(self, sender: Member, message: MemberMessage) -> None:
        if isinstance(message, Gossip):
            for rumour in message.rumours:
                self._members.hear(rumour)
        elif isinstance(message, Digests):
            self._tell_revocations(sender)
            self.on_differing(sender)
            ours = self._members.page_digests
            if differing := [page for page in range(PAGES) if ours[page] != message.pages[page]]:
                self._send_roster(sender, differing, wants_reply=True)
        else:
            self._answer_roster(sender, message)

    def _answer_roster(self, sender: Member, roster: Roster) -> None:
        rumours = []
        for member in self._on_pages(roster.pages):
            theirs = roster.versions.get(member.run, (-1,))
            if member.version > theirs:
                rumours.append(member.rumour(with_record=member.record.incarnation > theirs[0]))
        self._send(sender, rumours)
        if roster.wants_reply:
            self._send_roster(sender, roster.pages, wants_reply=False)
        elif len(roster.pages) == PAGES:
            self._joined()

    def leave(self) -> None:
        self._members.announce(left=True)
        for neighbour in self._links.neighbours:
            self.tell(neighbour, [self._members.me])
