"""Readings set out at even steps, with NaN wherever one is missing."""

from typing import NamedTuple

import numpy as np

from p2pgrid.analysis.recurrence.settings import UnfitError
from p2pgrid.analysis.timing import duration_text
from p2pgrid.model.rows import Floats, Ints
from p2pgrid.model.times import DAY_US, HOUR_US, SECOND_US, iso

# Held at once, however they are then divided.
MOST_READINGS = 20_000_000
# How far a reading may be from its step. Summer time moves a day by a 24th.
_SLACK = 0.1
_AVERAGE = "average it first, as with --average 1h"
_MONTH_US = 28 * DAY_US


class Regular(NamedTuple):
    start_us: int
    step_us: int
    values: Floats

    @property
    def end_us(self) -> int:
        return self.start_us + len(self.values) * self.step_us

    def place(self, time_us: int) -> int:
        """Of the first step from this time on. It may lie outside the series."""
        return -((self.start_us + int(_SLACK * self.step_us) - time_us) // self.step_us)

    def between(self, start_us: int, end_us: int) -> "Regular":
        first, last = max(0, self.place(start_us)), max(0, self.place(end_us))
        return Regular(self.start_us + first * self.step_us, self.step_us, self.values[first:last])


def regular(times_us: Ints, values: Floats, step_us: int | None = None) -> Regular:
    """Unless it is given, the step is the commonest gap."""
    is_present = ~np.isnan(values)
    order = np.argsort(times_us[is_present], kind="stable")
    times_us, values = times_us[is_present][order], values[is_present][order]
    is_repeat = np.diff(times_us) == 0
    if (differs := is_repeat & (np.diff(values) != 0)).any():
        at = iso(int(times_us[differs.argmax()]))
        raise UnfitError(f"has two different values at {at}: remove one, or {_AVERAGE}")
    repeats = np.flatnonzero(is_repeat)
    times_us, values = np.delete(times_us, repeats), np.delete(values, repeats)
    if len(times_us) < 2:
        raise UnfitError(f"is too short: it has {'one value' if len(values) else 'no values'}")
    step_us = step_us or _usual_gap_us(times_us)
    places = (times_us - times_us[0] + step_us // 2) // step_us
    # The first reading may be as late or early as any other.
    start_us = int(times_us[0] + np.median(times_us - times_us[0] - places * step_us))
    is_off = np.abs(times_us - start_us - places * step_us) > _SLACK * step_us
    is_off[1:] |= np.diff(places) == 0
    if is_off.any():
        raise UnfitError(
            f"is irregularly spaced: its usual step is {duration_text(step_us)}, but the value at "
            f"{iso(int(times_us[is_off.argmax()]))} falls between steps: {_remedy(step_us)}"
        )
    if places[-1] >= MOST_READINGS:
        raise UnfitError(
            f"spans over {MOST_READINGS:,} steps of {duration_text(step_us)}, from {iso(start_us)} "
            f"to {iso(int(times_us[-1]))}: take less time, or {_AVERAGE}"
        )
    spread = np.full(places[-1] + 1, np.nan)
    spread[places] = values
    return Regular(start_us, step_us, spread)


def _remedy(step_us: int) -> str:
    if step_us >= _MONTH_US:
        return "months and years differ in length, so give rqa() a plain array, with NaN for gaps"
    hours = max(1, round(step_us / HOUR_US))
    return _AVERAGE.replace("1h", duration_text(hours * HOUR_US))


def _usual_gap_us(times_us: Ints) -> int:
    gaps_us = np.diff(times_us)
    # In whole seconds, so that a clock's jitter does not make every gap unique.
    unit_us = SECOND_US if np.median(gaps_us) > (1 - _SLACK) * SECOND_US else SECOND_US // 1000
    gaps, counts = np.unique((gaps_us + unit_us // 2) // unit_us, return_counts=True)
    return max(1, int(gaps[counts.argmax()])) * unit_us


def together(series: list[Regular]) -> list[Regular]:
    """One series as it is, or two over the time that they share, step for step."""
    if len(series) == 1:
        return series
    first, second = series
    step_us = first.step_us
    if second.step_us != step_us:
        raise UnfitError(
            f"has steps of {duration_text(step_us)} and of {duration_text(second.step_us)}: "
            "give both the longer, as with --average"
        )
    shift = (second.start_us - first.start_us + step_us // 2) // step_us
    start, end = max(0, shift), min(len(first.values), shift + len(second.values))
    if start >= end:
        raise UnfitError("has no time in common")
    start_us = first.start_us + start * step_us
    parts = first.values[start:end], second.values[start - shift : end - shift]
    return [Regular(start_us, step_us, values) for values in parts]
