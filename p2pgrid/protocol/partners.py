"""Whom a node polls inside its zones.

Random links seldom lead into a small zone, so a node keeps a few partners in each that it is in.
One that cannot be dialled is reached through other nodes.
"""

from p2pgrid.protocol import zones
from p2pgrid.protocol.members import Member
from p2pgrid.protocol.messages import State
from p2pgrid.protocol.windows import Surroundings

_PARTNERS = 2
_CANDIDATES = 8


class Partners:
    def __init__(self, around: Surroundings, census: zones.Census) -> None:
        self._agenda, self._members = around.agenda, around.members
        self._links, self._overlay = around.links, around.overlay
        self._census = census
        self._by_level: dict[int, list[Member]] = {}

    def within(self, level: int) -> list[Member]:
        """Partners and neighbours in our zone at this level."""
        zone = zones.zone_of(self._members.me.name, level)
        partners = [m for m in self._by_level.get(level, []) if m.state is State.ALIVE]
        if len(partners) < _PARTNERS:
            partners += self._draw(self._census.names_in(zone), partners)
        self._keep(level, partners[:_PARTNERS])
        linked = [
            member
            for member in self._links.neighbours
            if zones.place_of(member.name).startswith(zone) and member.name in self._census
            if not member.record.is_metered
        ]
        return list(dict.fromkeys([*self._by_level[level], *linked]))

    def turn_to(self, level: int, part: str) -> None:
        """Takes a partner from a part that gossip has not brought: a zone's links may be split."""
        partners = self._by_level.get(level, [])
        names = self._census.names_in(part) if zones.is_zone(part) else [part]
        self._keep(level, [*self._draw(names, partners)[:1], *partners][:_PARTNERS])

    def _draw(self, names: list[str], taken: list[Member]) -> list[Member]:
        drawn = self._agenda.rng.sample(names, min(_CANDIDATES, len(names)))
        members = [
            member
            for member in map(self._members.by_name.get, drawn)
            if member and member.state is State.ALIVE
            if member is not self._members.me and member not in taken
        ]
        return sorted(members, key=lambda m: (m.record.is_metered, m.record.address is None))

    def _keep(self, level: int, partners: list[Member]) -> None:
        self._overlay.kept[f"zone {level}"] = self._by_level[level] = partners
