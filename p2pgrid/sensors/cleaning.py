"""Cleaning live readings: no missing-value codes, no impossible fixes, and a position for each."""

from p2pgrid.model.nodes import Position
from p2pgrid.model.quantities import MISSING_CODES, POLLUTANTS
from p2pgrid.model.times import SECOND_US

Reading = dict[str, float]
_FIX_LASTS_US = 5 * SECOND_US


class Cleaner:
    """One for all of a node's sensors, since the GPS may be a program of its own."""

    def __init__(self) -> None:
        self._fix: Position | None = None
        self._fix_at_us = 0

    def clean(self, reading: Reading, now_us: int) -> Reading:
        """Empty if nothing was measured but a position."""
        values = {name: value for name, value in reading.items() if name not in Position._fields}
        if len(values) == len(reading) - 2:
            fix = Position(reading["lat"], reading["lon"])
            # Receivers without a fix report 0, 0.
            if fix.is_on_earth and any(fix):
                self._fix, self._fix_at_us = fix, now_us
        for name in values.keys() & POLLUTANTS:
            values[name] = float("nan") if values[name] in MISSING_CODES else values[name]
        is_fresh = now_us - self._fix_at_us <= _FIX_LASTS_US
        return {**self._fix._asdict(), **values} if values and self._fix and is_fresh else values
