"""A cluster head: it judges its own and its guests' windows in time order, and raises spells."""

from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec import Struct

from p2pgrid.mining.detector import Case, Detector, Judgement, Sighting, State, in_windows
from p2pgrid.mining.digest import Digest
from p2pgrid.model.rows import Rows
from p2pgrid.model.settings import GridSettings
from p2pgrid.model.times import END_OF_TIME_US, HOUR_US, SECOND_US, duration_us
from p2pgrid.protocol.agenda import Agenda
from p2pgrid.protocol.board import Board
from p2pgrid.protocol.members import Member, Members
from p2pgrid.protocol.messages import Doubt, Testimony
from p2pgrid.protocol.mobile import closing_time_us
from p2pgrid.protocol.results import Basis
from p2pgrid.protocol.routes import Router
from p2pgrid.protocol.spells import MAX_BESIDE, Course, Spell
from p2pgrid.protocol.stores import SpoolStore
from p2pgrid.protocol.witnesses import Seen, Witness, Witnesses, stretch_end_us

# A spell with no readings for this long is over. Some stations give only one an hour.
_UNSEEN_US = 2 * HOUR_US
_MAX_DETECTORS, _MAX_LESSONS, _CASES_PER_LESSON = 128, 128, 12
# A timer with no delay would fire at once, and a backlog would leave probes unanswered.
_WINDOWS_BETWEEN_PAUSES, _PAUSE_S = 64, 1e-4
_HINDSIGHT_WEIGHT = 0.3

# A node and a quantity.
Series = tuple[str, str]


class _Window(NamedTuple):
    start_us: int
    values: dict[Series, list[float]]


class _Stretch(NamedTuple):
    """What is read at one go. It has a digest if any of that is kept from a thin link."""

    until_us: int
    windows: deque[_Window]
    digest: Digest | None


class _Lesson(Struct, array_like=True):
    """The windows of a spell, and which of its verdicts have been learned from."""

    cases: list[Case]
    verdict: int = 0
    hindsight: int = 0


class _Memory(Struct, array_like=True):
    window_us: int
    judged_until_us: int = -END_OF_TIME_US
    states: dict[Series, State] = {}
    lessons: dict[str, _Lesson] = {}


class Watch:
    def __init__(
        self,
        agenda: Agenda,
        members: Members,
        board: Board,
        router: Router,
        spool: SpoolStore,
        settings: GridSettings,
        is_muted: Callable[[str], bool],
    ) -> None:
        self._agenda = agenda
        self._members = members
        self._board = board
        self._spool = spool
        self._settings = settings
        self._is_muted = is_muted
        self._basis = Basis.of(settings).digest
        self._window_us = duration_us(settings.alerts.window)
        self._witnesses = Witnesses(agenda, members, router, settings.gossip.probe_interval_s)
        self._witness = Witness(
            agenda, router, spool, self._window_us, lambda q: self._detector((members.me.name, q))
        )
        self._limits = settings.alerts.known_limits
        memory = msgspec.msgpack.decode(spool.learned, type=_Memory) if spool.learned else None
        if memory is None or memory.window_us != self._window_us:
            memory = _Memory(self._window_us, memory.judged_until_us if memory else -END_OF_TIME_US)
        self._lessons = memory.lessons
        self._detectors: dict[Series, Detector] = {}
        for series, state in memory.states.items():
            self._detector(series, state)
        self._judged_until_us = self._read_until_us = memory.judged_until_us
        self._clock_us = -END_OF_TIME_US
        self._stretch: _Stretch | None = None
        self.on_digest: Callable[[], None] = lambda: None
        self._is_busy = False
        # Our open spells, which can be further on than the board's copies.
        self._open = {
            (spell.node, spell.subject): spell
            for spell in board.open_of("pollution")
            if spell.head == members.me.name
        }
        board.listeners.append(self._learn)
        members.listeners.append(self._member_changed)
        self._hold_back()

    def _member_changed(self, _: Member) -> None:
        if self._read_until_us == -END_OF_TIME_US:
            self.proceed()

    def receive(self, sender: Member, message: Doubt | Testimony) -> None:
        if isinstance(message, Doubt):
            self._witness.receive(sender, message)
        else:
            self._witnesses.receive(sender, message)

    def _hold_back(self) -> None:
        """Before the next reading: a window sent whole would outweigh an hour of digests."""
        job = partial(self._spool.hold_back_from, self._read_until_us)
        self._agenda.work("spool", job, lambda _: None)

    @property
    def is_idle(self) -> bool:
        return not self._is_busy and self._read_until_us >= self._ready_until_us

    @property
    def _ready_until_us(self) -> int:
        until_us = closing_time_us(self._clock_us, self._members, self._settings)
        return until_us if abs(until_us) >= END_OF_TIME_US else self._floor(until_us)

    def _floor(self, time_us: int) -> int:
        return time_us - time_us % self._window_us

    def _detector(self, series: Series, state: State | None = None) -> Detector:
        """The least recently used is forgotten, as when a bus has changed its route."""
        found, quantity = self._detectors.pop(series, None), series[1]
        self._detectors[series] = found or Detector(
            quantity, self._window_us // SECOND_US, state, self._limits.get(quantity)
        )
        if len(self._detectors) > _MAX_DETECTORS:
            del self._detectors[next(iter(self._detectors))]
        return self._detectors[series]

    def set_clock(self, clock_us: int) -> None:
        self._clock_us = clock_us
        is_live = self._settings.replay is None and abs(clock_us) < END_OF_TIME_US
        if is_live and not self._is_busy and self._read_until_us > clock_us + HOUR_US:
            # A wrong clock left it there, and we would be blind until then.
            self._judged_until_us = self._read_until_us = self._floor(clock_us)
            self._end_unseen(END_OF_TIME_US)
            self._hold_back()
        self.proceed()

    def proceed(self) -> None:
        self._witness.answer_until(ready_us := self._ready_until_us)
        if not self._is_busy and self._read_until_us < ready_us:
            self._is_busy = True
            self._agenda.work(
                "spool", partial(self._read, self._read_until_us, ready_us), self._got
            )

    def _read(self, from_us: int, ready_us: int) -> _Stretch:
        until_us = stretch_end_us(self._spool, from_us, ready_us, self._window_us)
        sources = self._spool.guests_between(self._basis, from_us, until_us)
        sources[self._members.me.name] = self._spool.rows_between(from_us, until_us)
        windows: dict[int, dict[Series, list[float]]] = defaultdict(dict)
        for node, rows in sources.items():
            for quantity, own in in_windows(rows, self._window_us).items():
                for start_us, values in own.items():
                    windows[start_us][node, quantity] = values
        in_order = deque(_Window(*window) for window in sorted(windows.items()))
        self._spool.hold_back_from(until_us)
        held_back = self._spool.held_back(from_us, until_us)
        digest = Digest(held_back, self._window_us) if len(held_back) else None
        return _Stretch(until_us, in_order, digest)

    def _got(self, stretch: _Stretch) -> None:
        self._read_until_us, self._stretch = stretch.until_us, stretch
        self._judge_on()

    def _judge_on(self) -> None:
        stretch = self._stretch
        assert stretch
        for _ in range(_WINDOWS_BETWEEN_PAUSES):
            if not stretch.windows:
                self._caught_up(stretch)
                return
            start_us, values = stretch.windows.popleft()
            sightings = {s: self._detector(s).look(start_us, own) for s, own in values.items()}
            if all(sighting.level == "normal" for sighting in sightings.values()):
                self._resolve(start_us, sightings, [])
            elif self._witnesses.ask(start_us, partial(self._heard, start_us, sightings)):
                return
            else:
                self._resolve(start_us, sightings, self._witnesses.heard(start_us))
        self._agenda.after(_PAUSE_S, self._judge_on)

    def _heard(self, start_us: int, sightings: dict[Series, Sighting]) -> None:
        self._resolve(start_us, sightings, self._witnesses.heard(start_us))
        self._judge_on()

    def _resolve(self, start_us: int, sightings: dict[Series, Sighting], heard: list[Seen]) -> None:
        me = self._members.me.name
        own = {quantity: s.evidence for (node, quantity), s in sightings.items() if node == me}
        self._end_unseen(start_us)
        for series, sighting in sightings.items():
            node, quantity = series
            others = heard if node == me else [own, *heard]
            nearby = [seen[quantity] for seen in others if quantity in seen][:MAX_BESIDE]
            judgement = self._detector(series).resolve(sighting, nearby)
            self._note(series, sighting, judgement)
            if node == me and self._stretch and self._stretch.digest:
                self._stretch.digest.note(quantity, sighting, judgement)
        self._judged_until_us = start_us + self._window_us

    def _note(self, series: Series, sighting: Sighting, judgement: Judgement) -> None:
        spell, until_us = self._open.pop(series, None), sighting.start_us + self._window_us
        if not judgement.is_breach and (not judgement.is_event or self._is_muted(series[0])):
            if spell:
                self._board.revise(spell.ended(sighting.start_us))
            return
        known = self._board.spells.get(spell.key) if spell else None
        if spell and known and known.is_dismissed and judgement.is_breach > spell.course.is_breach:
            self._board.revise(spell.ended(sighting.start_us))
            spell = None
        if spell is None:
            me, course = self._members.me, Course(until_us, peak=sighting.mean)
            beside = tuple(member.name for member in self._witnesses.nearest)
            spell = Spell(
                "pollution", *series, sighting.start_us, me.name, course, me.record.position, beside
            )
        is_breach = spell.course.is_breach or judgement.is_breach
        peak = max(spell.course.peak, sighting.mean)
        course = Course(until_us, False, is_breach, peak, spell.course.detail or judgement.subclass)
        self._open[series] = spell = msgspec.structs.replace(spell, course=course)
        lesson = self._lessons.setdefault(spell.key, _Lesson([]))
        lesson.cases = [*lesson.cases, judgement.case][:_CASES_PER_LESSON]
        if len(self._lessons) > _MAX_LESSONS:
            del self._lessons[next(iter(self._lessons))]
        # Every node hears each change, so a spell that merely goes on is told once an hour.
        told = self._board.open.get(spell.key)
        if (
            told is None
            or told.course.is_breach != is_breach
            or until_us - told.course.until_us >= HOUR_US
        ):
            self._board.revise(spell)

    def _end_unseen(self, now_us: int) -> None:
        for series, spell in list(self._open.items()):
            is_guest = spell.node != spell.head
            if now_us - spell.course.until_us > (self._window_us if is_guest else _UNSEEN_US):
                self._board.revise(self._open.pop(series).ended(0))

    def _caught_up(self, stretch: _Stretch) -> None:
        self._witnesses.forget()
        if self._read_until_us < END_OF_TIME_US:
            self._end_unseen(self._read_until_us)
            self._judged_until_us = self._read_until_us
        if digest := stretch.digest:
            self._judged_until_us = max(self._judged_until_us, digest.end_us)
        self._keep(self._rested, digest.to_send() if digest else None)

    def _rested(self, _: None) -> None:
        if self._stretch and self._stretch.digest:
            self.on_digest()
        self._is_busy, self._stretch = False, None
        self.proceed()

    def _keep(self, then: Callable[[None], None], to_send: Rows | None = None) -> None:
        states = {series: detector.state for series, detector in self._detectors.items()}
        memory = _Memory(self._window_us, self._judged_until_us, states, self._lessons)
        job = partial(self._spool.keep_learned, msgspec.msgpack.encode(memory), to_send)
        self._agenda.work("spool", job, then)

    def _learn(self, spell: Spell) -> None:
        lesson = self._lessons.get(spell.key)
        if lesson is None:
            return
        if spell.verdict[0] > lesson.verdict:
            is_real, weight = spell.verdict[1], 1.0
        elif spell.hindsight[0] > lesson.hindsight and not lesson.verdict:
            is_real, weight = spell.hindsight[1], _HINDSIGHT_WEIGHT
        else:
            return
        lesson.verdict, lesson.hindsight = spell.verdict[0], spell.hindsight[0]
        self._detector((spell.node, spell.subject)).reward(lesson.cases, is_real, weight)
        if not self._is_busy:
            self._keep(lambda _: None)
