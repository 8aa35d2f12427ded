"""Dividing time into UTC months or years, or into sliding windows."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from p2pgrid.analysis.timing import length_us
from p2pgrid.model.errors import UserError

_UNITS = {"month": "M", "year": "Y"}
_MOST_WINDOWS = 20_000


class Division(NamedTuple):
    by: str | None = None
    window: str | None = None
    step: str | None = None

    def check(self) -> None:
        if self.by and self.by not in _UNITS:
            raise UserError(f"--by is month or year, not {self.by!r}")
        if self.by and self.window:
            raise UserError("give --by or --window, not both")
        if self.step and not self.window:
            raise UserError("--step is how far a window moves, so it needs --window")
        if self.window:
            self._lengths_us()

    def periods(self, start_us: int, end_us: int) -> list[tuple[int, int]]:
        """Months and years cover this time. Windows stay inside it."""
        if self.by:
            ends = np.array([start_us, end_us - 1], "datetime64[us]")
            first, last = ends.astype(f"datetime64[{_UNITS[self.by]}]")
            edges = np.arange(first, last + 2).astype("datetime64[us]").astype(np.int64).tolist()
            return list(pairwise(edges))
        if not self.window:
            return [(start_us, end_us)]
        window_us, step_us = self._lengths_us()
        starts = range(start_us, end_us - window_us + 1, step_us)
        if not starts:
            raise UserError(f"the series is too short for a window of {self.window}")
        if len(starts) > _MOST_WINDOWS:
            raise UserError(
                f"that is {len(starts):,} windows, and the limit is {_MOST_WINDOWS:,}: raise --step"
            )
        return [(at_us, at_us + window_us) for at_us in starts]

    def _lengths_us(self) -> tuple[int, int]:
        assert self.window
        return length_us("--window", self.window), length_us("--step", self.step or self.window)
