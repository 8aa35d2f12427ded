"""Which links a node keeps: a small, slowly reshuffled random set.

Seeds and lost members are dialled for ever, with back-off, which is what heals a partition.
"""

from collections.abc import Sequence

from p2pgrid.protocol.agenda import Agenda
from p2pgrid.protocol.links import Contact, Links, contact_of
from p2pgrid.protocol.members import Member, Members
from p2pgrid.protocol.messages import State

# Times here count probe intervals.
_RESHUFFLE_EVERY = 120
_YOUNG_FOR = 10
_MAX_BACKOFF = 30
_MAX_BACKOFF_WHEN_ALONE = 4
MAX_BACKOFF_IF_LIVE = 600


class Overlay:
    def __init__(
        self,
        agenda: Agenda,
        members: Members,
        links: Links,
        seeds: Sequence[Contact],
        wanted: int,
        interval_s: float,
    ) -> None:
        self._agenda = agenda
        self._members = members
        self._links = links
        self._seeds = seeds
        self._wanted = wanted
        self._interval_s = interval_s
        self._reshuffle_at = agenda.now + _RESHUFFLE_EVERY * interval_s * (1 + agenda.rng.random())
        # Links that are in use, and are not among the random ones.
        self.kept: list[Member | None] = []
        agenda.after(0, self._tick)

    def _tick(self) -> None:
        self._links.review_own_address()
        self._dial_the_lost()
        self.top_up()
        self._agenda.after(self._interval_s, self._tick)

    def top_up(self) -> None:
        now, me = self._agenda.now, self._members.me
        strangers = [
            contact
            for member in self._members.by_name.values()
            if member.state is State.ALIVE and member is not me and not member.record.is_metered
            if not self._links.is_linked(member) and (contact := contact_of(member))
        ]
        dialled = self._links.dialled
        ours = [link for link in dialled if link.member and link.member not in self.kept]
        is_spare = len(ours) > self._wanted and len(self._links.neighbours) > 1
        if is_spare and now - ours[0].opened_at > _YOUNG_FOR * self._interval_s:
            self._links.hang_up(ours[0])
        shortfall = self._wanted - len(ours) - sum(link.contact in strangers for link in dialled)
        if now >= self._reshuffle_at and self._wanted and not me.record.is_metered:
            self._reshuffle_at = now + _RESHUFFLE_EVERY * self._interval_s
            shortfall = max(shortfall, 1)
        self._dial_some(strangers, shortfall, MAX_BACKOFF_IF_LIVE)

    def _dial_the_lost(self) -> None:
        members, is_alone = self._members, not self._links.neighbours
        if not is_alone and not members.me.is_fixed:
            return
        known = members.by_name.values()
        # Alone, we cannot tell who is live, so we try everyone that we know of.
        live = {m.certificate.link_key for m in known if m.is_live and not is_alone}
        contacts = [*filter(None, map(contact_of, known)), *self._seeds]
        unwanted = {*live, *members.revoked, members.me.certificate.link_key}
        lost = [contact for contact in dict.fromkeys(contacts) if contact.link_key not in unwanted]
        self._dial_some(lost, *((4, _MAX_BACKOFF_WHEN_ALONE) if is_alone else (1, _MAX_BACKOFF)))

    def _dial_some(self, contacts: list[Contact], count: int, max_backoff: int) -> None:
        if count > 0:
            due = [contact for contact in contacts if self._links.may_dial(contact, max_backoff)]
            # Seeds are the likeliest to answer, so they never wait behind a crowd of others.
            self._agenda.rng.shuffle(due)
            is_alone = not self._links.neighbours
            for contact in sorted(due, key=lambda c: is_alone and c not in self._seeds)[:count]:
                self._links.dial(contact)
