"""What the nearest nodes saw in a window. A head asks only when it is in doubt or alarmed.

A witness answers from its spool, and goes on to the later windows that have closed. So neither
node waits on the other's judging, and a backlog takes one question for hundreds of windows.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from p2pgrid.mining.detector import Detector, Windows, in_windows
from p2pgrid.model.rows import BATCH_ROWS
from p2pgrid.model.times import END_OF_TIME_US
from p2pgrid.protocol.agenda import Agenda, Timer
from p2pgrid.protocol.members import Member, Members
from p2pgrid.protocol.messages import Doubt, State, Testimony
from p2pgrid.protocol.messages.alerting import MAX_TESTIFIED_WINDOWS
from p2pgrid.protocol.routes import Router
from p2pgrid.protocol.spells import MAX_BESIDE
from p2pgrid.protocol.stores import SpoolStore

_FURTHEST_M = 10_000
_PATIENCE_PROBES = 4

# For each quantity, one node's evidence.
Seen = dict[str, float]


def stretch_end_us(spool: SpoolStore, from_us: int, ready_us: int, window_us: int) -> int:
    """How far to read at one go: whole windows, with about a batch of readings."""
    return min(ready_us, (spool.time_after(from_us, BATCH_ROWS) // window_us + 1) * window_us)


@dataclass
class _Hearing:
    start_us: int
    awaited: set[Member]
    then: Callable[[], None]
    timer: Timer


class Witnesses:
    """The asker's side."""

    def __init__(self, agenda: Agenda, members: Members, router: Router, interval_s: float) -> None:
        self._agenda = agenda
        self._members = members
        self._router = router
        self._patience_s = _PATIENCE_PROBES * interval_s
        self._nearest: list[Member] | None = None
        self._told: dict[Member, Testimony] = {}
        self._hearing: _Hearing | None = None
        members.listeners.append(self._member_changed)

    def _member_changed(self, _: Member) -> None:
        self._nearest = None

    @property
    def nearest(self) -> list[Member]:
        """Without positions, the next by name, so that all are still linked in a ring."""
        if self._nearest is None:
            me = self._members.me
            others = (
                member
                for member in self._members.by_name.values()
                if member.is_live and member.is_fixed and member.record.has_sensors
                if member is not me
            )
            nearest = heapq.nsmallest(MAX_BESIDE, others, self._distance)
            self._nearest = [m for m in nearest if self._distance(m)[0] <= _FURTHEST_M]
        return self._nearest

    def _distance(self, member: Member) -> tuple[float, bool, str]:
        me = self._members.me
        here, there = me.record.position, member.record.position
        metres = here.metres_to(there) if here and there else _FURTHEST_M
        return metres, member.name < me.name, member.name

    def _has_told(self, member: Member, start_us: int) -> bool:
        told = self._told.get(member)
        return told is not None and told.start_us <= start_us < told.until_us

    def heard(self, start_us: int) -> list[Seen]:
        """From those that have told of this window, the nearest first."""
        told = (self._told[member] for member in self.nearest if self._has_told(member, start_us))
        return [testimony.evidence.get(start_us, {}) for testimony in told]

    def ask(self, start_us: int, then: Callable[[], None]) -> bool:
        """False if there is nobody left to ask. Otherwise `then` follows the answers."""
        awaited = [
            m for m in self.nearest if m.state is State.ALIVE and not self._has_told(m, start_us)
        ]
        if awaited:
            timer = self._agenda.after(self._patience_s, self._conclude)
            self._hearing = _Hearing(start_us, set(awaited), then, timer)
        for member in awaited:
            self._router.send(member, Doubt(start_us))
        return bool(awaited)

    def forget(self) -> None:
        self._told = {}

    def receive(self, sender: Member, testimony: Testimony) -> None:
        hearing = self._hearing
        if hearing and hearing.start_us == testimony.start_us and sender in hearing.awaited:
            hearing.awaited.remove(sender)
            self._told[sender] = testimony
            if not hearing.awaited:
                self._conclude()

    def _conclude(self) -> None:
        if hearing := self._hearing:
            self._hearing = None
            hearing.timer.cancel()
            hearing.then()


class Witness:
    """The side that answers."""

    def __init__(
        self,
        agenda: Agenda,
        router: Router,
        spool: SpoolStore,
        window_us: int,
        detector_of: Callable[[str], Detector],
    ) -> None:
        self._agenda = agenda
        self._router = router
        self._spool = spool
        self._window_us = window_us
        self._detector_of = detector_of
        self._closed_until_us = -END_OF_TIME_US
        # Each asker's latest question, while its window is open or its last is being answered.
        self._held: dict[Member, int] = {}
        self._answering: set[Member] = set()

    def receive(self, asker: Member, doubt: Doubt) -> None:
        self._held[asker] = doubt.start_us
        self.answer_until(self._closed_until_us)

    def answer_until(self, closed_until_us: int) -> None:
        self._closed_until_us = closed_until_us
        for asker, start_us in list(self._held.items()):
            if start_us < closed_until_us and asker not in self._answering:
                del self._held[asker]
                self._answering.add(asker)
                job = partial(self._recall, start_us, closed_until_us)
                self._agenda.work("spool", job, partial(self._testify, asker, start_us))

    def _recall(self, start_us: int, closed_until_us: int) -> tuple[int, Windows]:
        until_us = stretch_end_us(self._spool, start_us, closed_until_us, self._window_us)
        rows = self._spool.rows_between(start_us, until_us)
        starts_us = np.unique(rows.times_us - rows.times_us % self._window_us)
        if len(starts_us) > MAX_TESTIFIED_WINDOWS:
            until_us = int(starts_us[MAX_TESTIFIED_WINDOWS])
        return until_us, in_windows(rows.between(start_us, until_us), self._window_us)

    def _testify(self, asker: Member, start_us: int, recalled: tuple[int, Windows]) -> None:
        until_us, windows = recalled
        evidence: dict[int, Seen] = {}
        for quantity, own in windows.items():
            detector = self._detector_of(quantity)
            for at_us, values in own.items():
                evidence.setdefault(at_us, {})[quantity] = detector.evidence(values)
        self._router.send(asker, Testimony(start_us, until_us, evidence))
        self._answering.remove(asker)
        self.answer_until(self._closed_until_us)
