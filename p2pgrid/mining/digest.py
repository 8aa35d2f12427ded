"""What a node on a thin link sends: a row for each window, and the readings of event windows."""

from collections.abc import Collection, Mapping

import numpy as np

from p2pgrid.model import flags, sums
from p2pgrid.model.rows import MAX_MAGNITUDE, PERIOD, Column, Rows
from p2pgrid.model.times import SECOND_US


def digest(
    rows: Rows,
    window_us: int,
    aggregates: Mapping[tuple[int, str], float],
    event_starts_us: Collection[int],
) -> Rows:
    """`aggregates` are by window and quantity."""
    rows = rows[np.argsort(rows.times_us, kind="stable")]
    starts_us, windows = np.unique(rows.times_us // window_us * window_us, return_inverse=True)
    # A slow sensor's lone reading keeps its own time and period, and so its capture.
    firsts, is_lone = np.searchsorted(windows, range(len(starts_us))), np.bincount(windows) == 1
    times_us = np.where(is_lone, rows.times_us[firsts], starts_us)
    periods_s = np.where(is_lone, rows.numbers(PERIOD)[firsts], window_us / SECOND_US)
    columns: dict[str, Column] = {PERIOD: periods_s}
    details = rows[np.isin(starts_us[windows], list(event_starts_us)) & ~is_lone[windows]]
    for name in (name for name in sums.measured(rows) if not sums.is_bearing(name)):
        values = flags.usable(rows, name)
        is_usable = np.abs(values) < MAX_MAGNITUDE
        totals = np.bincount(windows, np.where(is_usable, values, 0))
        counts = np.bincount(windows, is_usable)
        columns[name] = totals / np.where(counts, counts, np.nan)
        own = [aggregates.get((start_us, name), np.nan) for start_us in starts_us.tolist()]
        if not np.isnan(own).all():
            columns[name + flags.AGGREGATE] = np.array(own)
        # Their window's row stands for them in every mean.
        words = [
            f"{cell or ''} {flags.DETAIL}".strip() for cell in details.texts(name + flags.FLAG)
        ]
        details.columns[name + flags.FLAG] = np.array(words, object)
    return Rows.join([Rows(times_us, columns), *([details] if len(details) else [])])
