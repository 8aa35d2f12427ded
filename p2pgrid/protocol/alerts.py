"""A node's part in alerts, put together. A gateway also stores them, and judges in hindsight."""

from functools import partial

from msgspec.structs import replace

from p2pgrid.model.errors import UserError
from p2pgrid.model.settings import GridSettings
from p2pgrid.model.times import LATEST_US, MINUTE_US
from p2pgrid.protocol.agenda import Agenda
from p2pgrid.protocol.board import Board
from p2pgrid.protocol.episodes import Episode
from p2pgrid.protocol.herald import Call, Herald
from p2pgrid.protocol.links import Links
from p2pgrid.protocol.members import Member, Members
from p2pgrid.protocol.messages import AlertMessage, Doubt, Testimony
from p2pgrid.protocol.routes import Router
from p2pgrid.protocol.sentry import Faults, Sentry
from p2pgrid.protocol.spells import Course, Spell
from p2pgrid.protocol.stores import SpoolStore, WarehouseStore
from p2pgrid.protocol.watch import Watch

# An episode that only one node among others saw, and that is over this soon, was a glitch.
_GLITCH_US = 20 * MINUTE_US
_HINDSIGHT_PROBES = 10


class Alerts:
    def __init__(
        self,
        agenda: Agenda,
        members: Members,
        links: Links,
        router: Router,
        spool: SpoolStore,
        warehouse: WarehouseStore | None,
        call: Call | None,
        settings: GridSettings,
    ) -> None:
        self._agenda = agenda
        self._members = members
        self._warehouse = warehouse
        self._interval_s = interval_s = settings.gossip.probe_interval_s
        self.now_us = 0
        self._is_replay = settings.replay is not None
        self.board = board = Board(agenda, members, links, spool, settings)
        self._sentry = Sentry(agenda, members, board, spool, settings.alerts)
        self.watch = self.herald = None
        if members.me.clusters:
            self.watch = Watch(agenda, members, board, router, spool, settings, self._is_muted)
        if call and members.me.is_fixed:
            self.herald = Herald(agenda, members, board, call, interval_s)
        self._stored: dict[str, list[Spell]] = {}
        self._stored_as: tuple[object, int] = None, 0
        self._is_storing = False
        # When each spell that hindsight has not yet looked at last changed.
        self._changed_at = dict.fromkeys(board.spells if warehouse else (), agenda.now)
        if warehouse:
            board.listeners.append(lambda spell: self._changed_at.update({spell.key: agenda.now}))
        agenda.after(0, self._tick)

    @property
    def is_idle(self) -> bool:
        is_stored = not self._warehouse or self._stored_as[1] == self.board.digest
        return self.board.is_idle and is_stored and (self.watch is None or self.watch.is_idle)

    def _is_muted(self, node: str) -> bool:
        return node in self.board.muted(self.now_us)

    def checked(self, now_us: int, faults: Faults) -> None:
        self.now_us = now_us
        self._sentry.review(now_us, faults)

    def receive(self, sender: Member, message: AlertMessage) -> None:
        if not isinstance(message, Doubt | Testimony):
            self.board.receive(sender, message)
        elif sender.is_fixed and self.watch:
            self.watch.receive(sender, message)

    def _tick(self) -> None:
        if self.watch:
            self.watch.proceed()
        if self.herald and self.now_us:
            self.herald.review(0 if self._is_replay else self.now_us)
        if self._warehouse:
            self._look_back()
            self._store(self._warehouse)
        self._agenda.after(self._interval_s, self._tick)

    def _look_back(self) -> None:
        quiet_since = self._agenda.now - _HINDSIGHT_PROBES * self._interval_s
        if not any(at <= quiet_since for at in self._changed_at.values()):
            return
        self._changed_at = {key: at for key, at in self._changed_at.items() if at > quiet_since}
        for episode in self.board.episodes:
            is_settled = not any(spell.key in self._changed_at for spell in episode.spells)
            if is_settled and (is_real := _in_hindsight(episode)) is not None:
                for spell in episode.spells:
                    if not spell.hindsight[0] or is_real > spell.hindsight[1]:
                        self.board.pin(replace(spell, hindsight=(spell.hindsight[0] + 1, is_real)))

    def _store(self, warehouse: WarehouseStore) -> None:
        load = self._members.me.record.load
        # A new connection may find the warehouse put back to an older copy.
        state = (load.warehouse, load.epoch) if load else None, self.board.digest
        if self._is_storing or state == self._stored_as or not self.board.spells:
            return
        known = self._stored if state[0] == self._stored_as[0] else {}
        episodes, self._is_storing = self.board.episodes, True
        changed = [e for e in episodes if known.get(e.lead.key) != e.spells]

        def stored(is_done: bool) -> None:
            self._is_storing = False
            if is_done:
                self._stored = {episode.lead.key: episode.spells for episode in episodes}
                self._stored_as = state

        self._agenda.work("warehouse", partial(warehouse.store_alerts, changed), stored)

    def episode_of(self, alert: str) -> Episode:
        """Any spell's key names its episode, so an id still works after two have merged."""
        for episode in self.board.episodes:
            if any(spell.key == alert.strip().lower() for spell in episode.spells):
                return episode
        raise UserError(f"{self._members.me.name} knows no alert {alert!r}")

    def judge(self, alert: str, is_real: bool) -> None:
        episode = self.episode_of(alert)
        number, was_real = episode.verdict
        verdict = number + (not number or was_real != is_real), is_real
        for spell in episode.spells:
            self.board.pin(replace(spell, verdict=verdict))

    def check_mutable(self, node: str) -> None:
        me, named = self._members.me, {spell.node for spell in self.board.spells.values()}
        if node not in self._members.by_name and node not in named:
            raise UserError(f"{me.name} knows no node named {node!r}")
        if not me.is_fixed and node != me.name:
            raise UserError("a mobile node can mute only itself: ask a static one")

    def mute(self, node: str, span_us: int) -> None:
        me, mutes = self._members.me, [s for s in self.board.open_of("mute") if s.node == node]
        start_us = max([self.now_us, *(spell.start_us + 1 for spell in mutes)])
        for spell in mutes:
            self.board.pin(spell.ended(0))
        if span_us:
            course = Course(min(self.now_us + span_us, LATEST_US))
            self.board.pin(Spell("mute", node, "", start_us, me.name, course))


def _in_hindsight(episode: Episode) -> bool | None:
    """None where it cannot tell: a real fire can be seen by one node alone."""
    if episode.lead.kind != "pollution" or episode.is_open:
        return None
    if episode.is_widespread or episode.is_breach:
        return True
    is_brief = episode.until_us - episode.lead.start_us <= _GLITCH_US
    return False if is_brief and len(episode.nodes) == 1 and episode.lead.beside else None
