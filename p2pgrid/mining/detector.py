"""Decides, window by window, whether one quantity at one source calls for an alert.

There are two ways to an alert. The learner's is quick, and rewards move it. A breach of the health
limit is slow, and reads nothing that was learned.
"""

import math
from bisect import bisect
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median_low

import msgspec
import numpy as np

from p2pgrid.mining.uncertain import Learner, Lessons, Level, aggregate
from p2pgrid.model import flags
from p2pgrid.model.health import LIMITS, UNIT_LIMIT, Limit
from p2pgrid.model.rows import MAX_MAGNITUDE, Rows
from p2pgrid.model.sums import DAY_S, HOUR_S
from p2pgrid.model.times import SECOND_US

WATCHED = tuple(LIMITS)
# For each watched quantity, the values in each window that has any, by its start.
Windows = dict[str, dict[int, list[float]]]

# Where each sub-class's cut starts: 0 is max_support and 1 is min_confidence.
POSITIONS = {"shared": 0.5, "sustained": 1.0, "local": 2.0, "lasting": 0.6}
_SUBCLASSES = tuple(POSITIONS)

# Seconds, and the fewest readings, for which a level must hold. A cigarette is over sooner.
_SUSTAINED = 1800, 2
_LASTING = 3600, 3
# An alert outlives its last high window by this, so that a lull does not split an episode.
_LINGER_S = 900
_HALF_LIFE_DAYS = 90
# The slowest source gives a value an hour.
_SLOWEST_S = HOUR_S
# Memory is kept in slots, so that its size does not depend on the window.
_RUN_SLOT_S = 300
_SLOTS_PER_PERIOD = 24


class Slot(msgspec.Struct, array_like=True):
    start_s: int
    value: float
    windows: int = 1


class State(msgspec.Struct):
    lessons: Lessons = msgspec.field(default_factory=Lessons)
    # Means, over the limit's averaging period.
    exposure: list[Slot] = []
    # Lowest medians, since the last normal window.
    run: list[Slot] = []
    last_s: int | None = None
    open_until_s: int | None = None
    subclass: str = ""


class Case(msgspec.Struct, array_like=True):
    mean: float
    # One for each sub-class, or none if the window was normal.
    scores: tuple[float, ...] = ()
    is_breach: bool = False


class Sighting(msgspec.Struct):
    start_us: int
    level: Level
    mean: float
    peak: float
    aggregate: float
    evidence: float


class Judgement(msgspec.Struct):
    is_event: bool
    is_breach: bool
    # Of an event, one of POSITIONS or "breach". Otherwise "normal", "spike" or "unconfirmed".
    subclass: str
    case: Case


def in_windows(rows: Rows, window_us: int) -> Windows:
    rows = rows[np.argsort(rows.times_us, kind="stable")]
    starts_us = rows.times_us - rows.times_us % window_us
    windows: Windows = {}
    for quantity in filter(rows.columns.__contains__, WATCHED):
        values = flags.countable(rows, quantity)
        is_kept = ~np.isnan(values)
        for start_us, value in zip(
            starts_us[is_kept].tolist(), values[is_kept].tolist(), strict=True
        ):
            windows.setdefault(quantity, {}).setdefault(start_us, []).append(value)
    return windows


class Detector:
    """Call `look` and then `resolve` for each window that has values, in time order."""

    def __init__(
        self, quantity: str, window_s: int, state: State | None = None, limit: float | None = None
    ) -> None:
        if limit is None and quantity not in LIMITS:
            raise ValueError(f"{quantity} has no health limit, so it needs one to be given")
        if limit is not None and not 0 < limit < MAX_MAGNITUDE:
            raise ValueError(f"a limit must be above zero and finite, not {limit}")
        if window_s < 1:
            raise ValueError(f"a window must last a second or more, not {window_s}")
        default = LIMITS.get(quantity, UNIT_LIMIT)
        self.limit: Limit = default if limit is None else default.at(limit)
        self.state = State() if state is None else state
        self.learner = Learner(self.limit.levels, tuple(POSITIONS.values()), self.state.lessons)
        self._window_s = window_s
        self._slot_s = max(window_s, self.limit.period_s // _SLOTS_PER_PERIOD)
        # Readings further apart than this say nothing of the air between them.
        self._longest_gap_s = 2 * max(window_s, _SLOWEST_S)

    def look(self, start_us: int, values: Sequence[float]) -> Sighting:
        # One quick pass shows up NaN and infinity, either of which would spoil the state.
        if not (len(values) and math.hypot(*values) < MAX_MAGNITUDE):
            most = MAX_MAGNITUDE
            values = [min(max(x, -most), most) for x in values if not math.isnan(x)] or [0.0]
        mean, peak = float(sum(values)) / len(values), float(max(values))
        level = self.learner.boundaries.level(mean)
        evidence = mean if level == "normal" else self.evidence(values)
        return Sighting(start_us, level, mean, peak, aggregate(level, values, mean, peak), evidence)

    def evidence(self, values: Sequence[float]) -> float:
        """The median, which a spike cannot move, or a normal window's mean, which needs no sort."""
        mean = float(sum(values)) / len(values)
        is_plain = len(values) == 1 or self.learner.boundaries.level(mean) == "normal"
        return mean if is_plain else float(median_low(values))

    def resolve(self, sighting: Sighting, nearby: Sequence[float]) -> Judgement:
        state, now_s = self.state, sighting.start_us // SECOND_US
        self._advance(now_s)
        self._expose(now_s, max(sighting.mean, 0.0))
        is_breach = self._is_breach()
        scores: tuple[float, ...] = ()
        if sighting.level == "normal":
            state.run.clear()
            subclass = "normal"
        else:
            scores = self._scores(now_s, sighting, nearby)
            best = self.learner.resolve(scores)
            is_high = sighting.evidence >= self.learner.boundaries.max_support
            if best is not None:
                state.subclass = _SUBCLASSES[best]
            if best is not None or (is_high and state.open_until_s is not None):
                state.open_until_s = now_s + self._window_s + _LINGER_S
            subclass = "unconfirmed" if is_high else "spike"
        if state.open_until_s is not None and now_s >= state.open_until_s:
            state.open_until_s = None
        is_open = state.open_until_s is not None
        subclass = state.subclass if is_open else "breach" if is_breach else subclass
        case = Case(sighting.mean, scores, is_breach)
        return Judgement(is_open or is_breach, is_breach, subclass, case)

    def reward(self, cases: Sequence[Case], is_event: bool, weight: float = 1.0) -> None:
        """An episode is one lesson however long it lasted."""
        if is_event and any(case.is_breach for case in cases):
            # It would have been raised at any cut, so it is no reason to lower one.
            return
        scored = [case for case in cases if len(case.scores) == len(_SUBCLASSES)]
        if scored and weight > 0:
            scores = [max(each) for each in zip(*(case.scores for case in scored), strict=True)]
            mean = max(case.mean for case in scored)
            self.learner.reward(mean, scores, is_event, min(weight, 1.0))

    def _advance(self, now_s: int) -> None:
        state = self.state
        last_s, state.last_s = now_s if state.last_s is None else state.last_s, now_s
        if not 0 <= now_s - last_s <= self._longest_gap_s:
            state.run.clear()
            state.open_until_s = None
        if now_s < last_s:
            # The clock was set back. Slots from the future would never expire.
            state.exposure = [slot for slot in state.exposure if slot.start_s <= now_s]
        elif days := now_s // DAY_S - last_s // DAY_S:
            self.learner.fade(0.5 ** (days / _HALF_LIFE_DAYS))

    def _expose(self, now_s: int, mean: float) -> None:
        slots, start_s = self.state.exposure, now_s - now_s % self._slot_s
        if slots and slots[-1].start_s >= start_s:
            slot = slots[-1]
            slot.windows += 1
            slot.value += (mean - slot.value) / slot.windows
            return
        slots.append(Slot(start_s, mean))
        while (age_s := start_s - slots[0].start_s) >= self.limit.period_s:
            # A slow source keeps a second value, since one alone may be wild.
            if len(slots) == 2 and age_s <= self._longest_gap_s:
                break
            del slots[0]

    def _is_breach(self) -> bool:
        slots, (limit, period_s, _) = self.state.exposure, self.limit
        means = [slot.value for slot in slots]
        if len(means) < 2 or sum(means) <= limit * len(means):
            return False
        means.sort()
        # A wild reading spoils one slot, so the highest counts only as much as the next.
        means[-1] = means[-2]
        mean = fmean(means)
        gaps_s = [b.start_s - a.start_s for a, b in pairwise(slots)]
        if max(gaps_s) > self._longest_gap_s:
            gaps_s = [min(gap_s, self._longest_gap_s) for gap_s in gaps_s]
        step_s = fmean(gaps_s)
        covered = len(means) * step_s / period_s
        if covered < 0.75:
            # Too little is known, unless clean air for all of the rest would still be a breach.
            mean *= covered
        # A few wild slots can lift a mean too, so the air must also be bad for part of the time.
        return mean > limit and (len(means) - bisect(means, limit)) * step_s >= period_s / 4

    def _scores(self, now_s: int, sighting: Sighting, nearby: Sequence[float]) -> tuple[float, ...]:
        """The concentration that each sub-class can stand behind, in the order of POSITIONS."""
        run, own = self.state.run, sighting.evidence
        if run and now_s - run[-1].start_s < _RUN_SLOT_S:
            run[-1].value = min(run[-1].value, own)
        else:
            run.append(Slot(now_s, own))
            del run[: -_LASTING[0] // _RUN_SLOT_S - 1]
        sustained, lasting = self._held(now_s, *_SUSTAINED), self._held(now_s, *_LASTING)
        others = sorted((float(x) for x in nearby if math.isfinite(x)), reverse=True)
        if not others:
            return 0.0, sustained, 0.0, lasting
        # Among three or more, one neighbour's own glitch is not enough.
        witness = others[1] if len(others) > 2 else others[0]
        return min(own, witness), 0.0, sustained, lasting

    def _held(self, now_s: int, duration_s: int, readings: int) -> float:
        """The level that the air has stayed above for this long, or 0."""
        lowest = math.inf
        for count, slot in enumerate(reversed(self.state.run), 1):
            lowest = min(lowest, slot.value)
            if count >= readings and now_s + self._window_s - slot.start_s >= duration_s:
                return lowest
        return 0.0
