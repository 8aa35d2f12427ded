"""From spells to alerts. Nodes that hold the same spells work out the same episodes."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

from msgspec import Struct

from p2pgrid.model.errors import some
from p2pgrid.model.nodes import Position
from p2pgrid.model.quantities import label
from p2pgrid.model.times import END_OF_TIME_US, HOUR_US, MINUTE_US, iso
from p2pgrid.protocol.spells import Kind, Spell

WIDESPREAD_NODES = 3
# A lull shorter than this does not end an episode, so a flapping one is not told of again.
LULL_US = HOUR_US
# Nodes that fall silent this close together have one cause, such as a power cut.
_TOGETHER_US = 2 * MINUTE_US
# A spell takes in others for this long only, so a drifting sensor cannot hide what comes later.
_SPREADING_US = 2 * LULL_US
_NAMES_IN_TEXT = 5
_HEADLINES = {
    "silence": "No word from",
    "sensor": "A failed sensor at",
    "warehouse": "A failing warehouse at",
    "disk": "A filling disk at",
}


class Alert(Struct):
    """An episode as users get it."""

    id: str
    kind: Kind
    # Only of our own words and nodes' names, so it is safe in a chat message.
    text: str
    start: str
    end: str | None
    nodes: list[str]
    scope: str
    # Each quantity's highest mean over a window.
    peaks: dict[str, float]
    breach: bool
    details: list[str]
    position: Position | None
    verdict: str | None


class Episode(NamedTuple):
    # The earliest first.
    spells: list[Spell]

    @property
    def lead(self) -> Spell:
        return self.spells[0]

    @property
    def nodes(self) -> list[str]:
        return sorted({spell.node for spell in self.spells})

    @property
    def is_widespread(self) -> bool:
        """One bus on its round counts once."""
        return len(self.nodes) >= WIDESPREAD_NODES

    @property
    def is_open(self) -> bool:
        return any(spell.is_open for spell in self.spells)

    @property
    def is_breach(self) -> bool:
        return any(spell.course.is_breach for spell in self.spells)

    @property
    def until_us(self) -> int:
        return max(spell.course.until_us for spell in self.spells)

    @property
    def verdict(self) -> tuple[int, bool]:
        return max(spell.verdict for spell in self.spells)

    def alert(self) -> Alert:
        lead, nodes, peaks = self.lead, self.nodes, dict[str, float]()
        for spell in self.spells if lead.kind == "pollution" else ():
            peaks[spell.subject] = max(peaks.get(spell.subject, 0), spell.course.peak)
        what = ", ".join(map(label, sorted(peaks)))
        headline = _HEADLINES.get(lead.kind) or (
            f"{what} over a health limit at" if self.is_breach else f"High {what} at"
        )
        if lead.kind == "silence" and all(spell.node == spell.head for spell in self.spells):
            headline = "No other node is heard by"
        number, is_real = self.verdict
        return Alert(
            lead.key,
            lead.kind,
            f"{headline} {some(nodes, _NAMES_IN_TEXT)}",
            iso(lead.start_us),
            None if self.is_open else iso(self.until_us),
            nodes,
            "widespread" if self.is_widespread else "local",
            dict(sorted(peaks.items())),
            self.is_breach,
            sorted({spell.course.detail for spell in self.spells} - {""})[:_NAMES_IN_TEXT],
            lead.position,
            ("confirmed" if is_real else "dismissed") if number else None,
        )


def _reach_us(spell: Spell) -> int:
    if spell.kind == "pollution":
        # An open one is told of each hour.
        return spell.course.until_us + LULL_US * (2 if spell.is_open else 1)
    lull_us = 0 if spell.kind == "silence" else LULL_US
    return END_OF_TIME_US if spell.is_open else spell.course.until_us + lull_us


def _belongs(earlier: Spell, later: Spell) -> bool:
    """Given that they are at the same or nearest nodes, and overlap."""
    is_same = (earlier.node, earlier.subject) == (later.node, later.subject)
    is_soon = earlier.kind != "pollution" or later.start_us - earlier.start_us <= _SPREADING_US
    return (is_same or is_soon) and earlier.is_dismissed == later.is_dismissed


class _Groups:
    def __init__(self, spells: list[Spell]) -> None:
        self._spells = spells
        self._leads = list(range(len(spells)))

    def _lead_of(self, place: int) -> int:
        while (lead := self._leads[place]) != place:
            self._leads[place] = self._leads[lead]
            place = lead
        return place

    def join(self, one: int, other: int) -> None:
        first, second = sorted(map(self._lead_of, (one, other)))
        self._leads[second] = first

    def by_lead(self) -> dict[int, Episode]:
        episodes: dict[int, Episode] = defaultdict(lambda: Episode([]))
        for place, spell in enumerate(self._spells):
            episodes[self._lead_of(place)].spells.append(spell)
        return episodes


def episodes(all_spells: Iterable[Spell]) -> list[Episode]:
    """The earliest first."""
    spells = sorted((s for s in all_spells if s.kind != "mute"), key=lambda s: (s.start_us, s.key))
    groups = _Groups(spells)
    # Earlier spells that still reach the present, under each name that a later one may share.
    reaching: dict[tuple[str, ...], list[int]] = defaultdict(list)
    last_silence = 0
    for place, spell in enumerate(spells):
        filed: list[tuple[str, ...]] = [(spell.kind, spell.node, spell.subject)]
        sought = filed
        if spell.kind == "pollution":
            names = {spell.node, spell.head}
            filed = [*product(["at"], names), *product(["beside"], spell.beside)]
            sought = [*product(["at"], [*names, *spell.beside]), *product(["beside"], names)]
        elif spell.kind == "warehouse":
            filed = sought = [(spell.kind,)]
        elif spell.kind == "silence":
            previous = spells[last_silence]
            is_together = spell.start_us - previous.start_us <= _TOGETHER_US
            if previous.kind == "silence" and is_together and _belongs(previous, spell):
                groups.join(last_silence, place)
            last_silence = place
        for name in sought:
            reaching[name] = [p for p in reaching[name] if _reach_us(spells[p]) > spell.start_us]
            for earlier in reaching[name]:
                if _belongs(spells[earlier], spell):
                    groups.join(earlier, place)
        for name in filed:
            reaching[name].append(place)
    _absorb_into_widespread(groups)
    return list(groups.by_lead().values())


def _absorb_into_widespread(groups: _Groups) -> None:
    """A smog passes some nodes by, and its patches are still one episode."""
    running: list[tuple[int, int, Episode]] = []
    for lead, episode in groups.by_lead().items():
        if (first := episode.lead).kind == "pollution":
            quantities = {spell.subject for spell in episode.spells}
            running = [other for other in running if other[1] > first.start_us]
            for place, _, other in running:
                is_soon = first.start_us - other.lead.start_us <= _SPREADING_US
                if (
                    (other.is_widespread or (episode.is_widespread and is_soon))
                    and any(spell.subject in quantities for spell in other.spells)
                    and other.lead.is_dismissed == first.is_dismissed
                ):
                    groups.join(place, lead)
            running.append((lead, max(map(_reach_us, episode.spells)), episode))
