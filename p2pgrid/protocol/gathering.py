"""The summaries that one node holds for one window: the parts of each zone that it is in.

No point can count twice, whatever anyone believes about membership. A node's points start in the
one summary under its name. A zone's summary is made from one summary of each of its parts, and
those never overlap: the zones that a node is in, it summarises itself and takes from nobody.
"""

from collections.abc import Iterator

from p2pgrid.protocol import zones
from p2pgrid.protocol.messages import Summary, Version
from p2pgrid.protocol.results import Tally

# Only a sick peer comes near these. Past them, what we merge would not fit the wire.
_MAX_POINTS, _MAX_NODES = 3 * 10**9, 2**24
_NO_VERSION = (-1,)


class Gathering:
    def __init__(self, name: str) -> None:
        self._name = name
        # By key, the parts of the root, then of our zone at level 1, and so on down to nodes.
        self._hold([{}])

    def _hold(self, levels: list[dict[str, Summary]]) -> None:
        """Every poll asks about every open window, so what follows from `levels` is kept ready."""
        self._levels, self.depth = levels, len(levels) - 1
        self._versions = [{key: s.version for key, s in parts.items()} for parts in levels]
        total = Tally.total(summary.tally for summary in self._taken(0))
        self._points, self._nodes = total.points, total.nodes

    def __len__(self) -> int:
        return sum(map(len, self._levels))

    def deepen(self, depth: int) -> bool:
        """A window's depth only grows, so nodes that differ about it soon agree on the greatest."""
        if depth <= self.depth:
            return False
        *above, nodes = self._levels
        near = {key: s for key, s in nodes.items() if zones.shared_levels(self._name, key) >= depth}
        self._hold([*above, *({} for _ in range(depth - len(above))), near])
        return True

    def clear(self) -> None:
        self._hold([{} for _ in self._levels])

    def own_key(self, level: int) -> str:
        """The part of our zone at this level that we are in."""
        return self._name if level == self.depth else zones.zone_of(self._name, level + 1)

    def own(self, level: int) -> Summary | None:
        return self._levels[level].get(self.own_key(level))

    def keep_own(self, summary: Summary) -> None:
        level = len(summary.key) - 2 if zones.is_zone(summary.key) else self.depth
        if level == self.depth:
            self._points, self._nodes = self._totals_with(level, summary)
        self._levels[level][summary.key] = summary
        self._versions[level][summary.key] = summary.version

    def _totals_with(self, level: int, summary: Summary) -> tuple[int, int]:
        """The points and nodes of all that is taken, if this replaced its namesake."""
        _, points, nodes = self._versions[level].get(summary.key, (0, 0, 0))
        tally = summary.tally
        return self._points - points + tally.points, self._nodes - nodes + tally.nodes

    def take(self, summary: Summary) -> bool:
        """Keeps a peer's summary if it has a place here and is news."""
        key = summary.key
        if zones.is_zone(key):
            level = len(key) - 2
            is_sibling = 0 <= level < self.depth and key[:-1] == zones.zone_of(self._name, level)
            if not is_sibling or key == self.own_key(level):
                return False
        else:
            level = self.depth
            if zones.shared_levels(self._name, key) < level:
                return False
        version = summary.version
        if self._versions[level].get(key, _NO_VERSION) >= version:
            return False
        points, nodes = self._totals_with(level, summary)
        if points > _MAX_POINTS or nodes > _MAX_NODES:
            return False
        self._points, self._nodes = points, nodes
        self._levels[level][key], self._versions[level][key] = summary, version
        return True

    def parts(self, level: int) -> list[Summary]:
        return [summary for _, summary in sorted(self._levels[level].items())]

    def tally_of_top_zone(self) -> Tally:
        """All that we hold of our zone at level 1, whether or not it is merged yet."""
        return Tally.total(summary.tally for summary in self._taken(1))

    def _taken(self, from_level: int) -> Iterator[Summary]:
        """All but the zones that we merged ourselves, so that none overlap."""
        return (
            summary
            for level in range(from_level, self.depth + 1)
            for key, summary in self._levels[level].items()
            if level == self.depth or key != self.own_key(level)
        )

    def lacking(self, level: int, wave: int, census: zones.Census, *, unheard: bool) -> list[str]:
        """The parts that have yet to reach a wave. Without `unheard`, only those held at all."""
        zone, held = zones.zone_of(self._name, level), self._levels[level]
        if level == self.depth:
            keys = census.names_in(zone)
        else:
            own = self.own_key(level)
            keys = [key for key in census.zones_in(zone) if key != own]
        return [key for key in keys if (held[key].wave < wave if key in held else unheard)]

    def _shared_with(self, peer: str) -> list[dict[str, Version]]:
        return self._versions[: zones.shared_levels(self._name, peer) + 1]

    def versions_for(self, peer: str) -> dict[str, Version]:
        versions: dict[str, Version] = {}
        for of_level in self._shared_with(peer):
            versions |= of_level
        return versions

    def news_for(self, peer: str, theirs: dict[str, Version]) -> list[Summary]:
        return [
            self._levels[level][key]
            for level, versions in enumerate(self._shared_with(peer))
            if not versions.items() <= theirs.items()
            for key, version in versions.items()
            if version > theirs.get(key, _NO_VERSION) and key != zones.zone_of(peer, level + 1)
        ]
