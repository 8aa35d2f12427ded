"""The spells that the grid knows. Changes are pushed at once, and digests repair what was missed.

Fixed nodes hold them all, and a mobile node those about itself. An empty board sends nothing.
"""

import heapq
from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from p2pgrid.model.settings import GridSettings
from p2pgrid.protocol.agenda import Agenda, Timer
from p2pgrid.protocol.episodes import Episode, episodes
from p2pgrid.protocol.links import Links
from p2pgrid.protocol.members import METERED_SLOWDOWN, Member, Members
from p2pgrid.protocol.messages import MAX_SPELLS, BoardMessage, Pinned, Spells, Stock
from p2pgrid.protocol.spells import Kind, Spell
from p2pgrid.protocol.stores import SpoolStore

_FANOUT = 6
# Times count probe intervals.
_GATHER, _SOONEST_COMPARE, _SLOWEST_COMPARE = 0.05, 1, 60
_SPELLS_PER_MESSAGE = 500


class Board:
    def __init__(
        self,
        agenda: Agenda,
        members: Members,
        links: Links,
        spool: SpoolStore,
        settings: GridSettings,
    ) -> None:
        self._agenda = agenda
        self._members = members
        self._links = links
        self._spool = spool
        self._interval_s = settings.gossip.probe_interval_s
        # A replay's nodes can be years apart, so its oldest spells may be its newest news.
        self._forgets = settings.replay is None
        self.spells = {spell.key: spell for spell in spool.spells}
        self.open = {key: spell for key, spell in self.spells.items() if spell.is_open}
        self.digest = sum(spell.mark for spell in self.spells.values())
        self.listeners: list[Callable[[Spell], None]] = []
        self._news: set[str] = set()
        self._unkept: set[str] = set()
        self._is_keeping = False
        self._episodes: list[Episode] | None = None
        self._comparison: Timer | None = None
        if self.spells:
            self._compare_after(_SOONEST_COMPARE)
        links.on_linked.append(self._offer)

    @property
    def is_idle(self) -> bool:
        return not (self._news or self._is_keeping)

    @property
    def episodes(self) -> list[Episode]:
        if self._episodes is None:
            self._episodes = episodes(self.spells.values())
        return self._episodes

    def open_of(self, kind: Kind) -> list[Spell]:
        return [spell for spell in self.open.values() if spell.kind == kind]

    def muted(self, now_us: int) -> dict[str, int]:
        """Each muted node, and until when. A node's latest mute is the one that counts."""
        mutes = sorted(self.open_of("mute"), key=lambda spell: (spell.start_us, spell.key))
        latest = {spell.node: spell.course.until_us for spell in mutes}
        return {node: until_us for node, until_us in latest.items() if until_us > now_us}

    def pin(self, told: Spell) -> None:
        old = self.spells.get(told.key)
        spell = old.merged(told) if old else told
        if spell == old:
            return
        if not self._news:
            self._agenda.after(_GATHER * self._interval_s, self._spread)
        self._drop(spell.key)
        self.spells[spell.key] = spell
        self.digest += spell.mark
        if spell.is_open:
            self.open[spell.key] = spell
        self._news.add(spell.key)
        for listener in self.listeners:
            listener(spell)

    def revise(self, spell: Spell) -> None:
        """A head's word on its own spell, which overrides whatever others made of its silence."""
        known = self.spells.get(spell.key, spell)
        self.pin(replace(spell, revision=known.revision + 1))

    def _drop(self, key: str) -> None:
        if old := self.spells.pop(key, None):
            self.digest -= old.mark
        self.open.pop(key, None)
        self._unkept.add(key)
        self._episodes = None

    def _spread(self) -> None:
        # All nodes forget the same ones, so what is forgotten does not come back.
        for spell in heapq.nsmallest(
            len(self.spells) - MAX_SPELLS if self._forgets else 0,
            self.spells.values(),
            key=lambda spell: (spell.is_open, spell.course.until_us, spell.key),
        ):
            self._drop(spell.key)
        news, self._news = [self.spells[k] for k in sorted(self._news) if k in self.spells], set()
        fixed = [m for m in self._links.neighbours if m.is_fixed and not m.record.is_metered]
        subjects = {spell.node for spell in news}
        chosen = self._agenda.rng.sample(fixed, min(_FANOUT, len(fixed)))
        chosen += [m for m in self._links.neighbours if m.name in subjects and m not in chosen]
        for neighbour in chosen:
            self._send(neighbour, news)
        # Other news can wait for a metered node's next comparison, but it might call the webhook.
        for neighbour in self._links.neighbours:
            if neighbour.record.is_metered and neighbour not in chosen:
                self._send(neighbour, [spell for spell in news if spell.turn[0]])
        self._compare_after(_SOONEST_COMPARE)
        self._keep()

    def _keep(self) -> None:
        if self._unkept and not self._is_keeping:
            changes = {key: self.spells.get(key) for key in self._unkept}
            self._unkept, self._is_keeping = set(), True
            self._agenda.work("spool", partial(self._spool.keep_spells, changes), self._kept)

    def _kept(self, _: None) -> None:
        self._is_keeping = False
        self._keep()

    def _shared(self, peer: Member, spells: Iterable[Spell]) -> list[Spell]:
        me = self._members.me
        if peer.role == "operator":
            return []
        if me.is_fixed and peer.is_fixed:
            return list(spells)
        return [spell for spell in spells if spell.node == (peer if me.is_fixed else me).name]

    def _digest_for(self, peer: Member) -> int:
        if self._members.me.is_fixed and peer.is_fixed:
            return self.digest
        return sum(spell.mark for spell in self._shared(peer, self.spells.values()))

    def _send(self, peer: Member, spells: Iterable[Spell]) -> None:
        shared = self._shared(peer, spells)
        for start in range(0, len(shared), _SPELLS_PER_MESSAGE):
            self._links.send(peer, Spells(shared[start : start + _SPELLS_PER_MESSAGE]))

    def _offer(self, peer: Member) -> None:
        if digest := self._digest_for(peer):
            self._links.send(peer, Pinned(digest))

    def _compare_after(self, probes: float) -> None:
        if self._comparison:
            self._comparison.cancel()
        if self._members.me.record.is_metered:
            probes = max(probes, METERED_SLOWDOWN)
        self._comparison = self._agenda.after(
            probes * self._interval_s, partial(self._compare, probes)
        )

    def _compare(self, waited_probes: float) -> None:
        if neighbours := self._links.neighbours:
            self._offer(self._agenda.rng.choice(neighbours))
        self._compare_after(min(2 * waited_probes, _SLOWEST_COMPARE))

    def _send_stock(self, peer: Member, *, wants_reply: bool) -> None:
        marks = [spell.mark for spell in self._shared(peer, self.spells.values())]
        self._links.send(peer, Stock(marks[-MAX_SPELLS:], wants_reply))

    def receive(self, sender: Member, message: BoardMessage) -> None:
        if isinstance(message, Spells):
            told = self._shared(sender, message.spells)
            for spell in told:
                self.pin(spell)
            # One who is about to call the webhook again must hear that it has been done.
            ours = ((self.spells[spell.key], spell) for spell in told)
            self._send(sender, [own for own, theirs in ours if own.is_told > theirs.is_told])
        elif isinstance(message, Pinned):
            if message.digest != self._digest_for(sender):
                self._send_stock(sender, wants_reply=True)
        else:
            theirs = set(message.marks)
            self._send(sender, (s for s in self.spells.values() if s.mark not in theirs))
            if message.wants_reply:
                self._send_stock(sender, wants_reply=False)
