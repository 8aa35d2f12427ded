"""What a node on a thin link sends: a row for each window, and the readings of event windows."""

import numpy as np

from p2pgrid.mining.detector import Judgement, Sighting
from p2pgrid.model import flags, sums
from p2pgrid.model.rows import PERIOD, Column, Rows
from p2pgrid.model.times import SECOND_US


class Digest:
    """Of the readings that were held back. It is told how each of their windows was judged."""

    def __init__(self, held_back: Rows, window_us: int) -> None:
        self._rows = held_back[np.argsort(held_back.times_us, kind="stable")]
        self._window_us = window_us
        self._aggregates: dict[tuple[int, str], float] = {}
        self.event_starts_us: set[int] = set()
        self.end_us = (int(self._rows.times_us[-1]) // window_us + 1) * window_us

    def note(self, quantity: str, sighting: Sighting, judgement: Judgement) -> None:
        self._aggregates[sighting.start_us, quantity] = sighting.aggregate
        if sighting.level == "event" or (judgement.is_event and sighting.level != "normal"):
            self.event_starts_us.add(sighting.start_us)

    def to_send(self) -> Rows:
        rows, window_us = self._rows, self._window_us
        starts_us, windows = np.unique(rows.times_us // window_us * window_us, return_inverse=True)
        # A slow sensor's lone reading keeps its own time and period, and so its capture.
        firsts, is_lone = np.searchsorted(windows, range(len(starts_us))), np.bincount(windows) == 1
        times_us = np.where(is_lone, rows.times_us[firsts], starts_us)
        periods_s = np.where(is_lone, rows.numbers(PERIOD)[firsts], window_us / SECOND_US)
        columns: dict[str, Column] = {PERIOD: periods_s}
        details = rows[np.isin(starts_us[windows], list(self.event_starts_us)) & ~is_lone[windows]]
        for name in (name for name in sums.measured(rows) if not sums.is_bearing(name)):
            values = flags.countable(rows, name)
            counts = np.bincount(windows, ~np.isnan(values))
            totals = np.bincount(windows, np.nan_to_num(values))
            columns[name] = totals / np.where(counts, counts, np.nan)
            own = [self._aggregates.get((start, name), np.nan) for start in starts_us.tolist()]
            if not np.isnan(own).all():
                columns[name + flags.AGGREGATE] = np.array(own)
            # Their window's row stands for them in every mean.
            words = [
                f"{cell or ''} {flags.DETAIL}".strip() for cell in details.texts(name + flags.FLAG)
            ]
            details.columns[name + flags.FLAG] = np.array(words, object)
        return Rows.join([Rows(times_us, columns), *([details] if len(details) else [])])
