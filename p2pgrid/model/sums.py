"""Running sums, from which a period's mean and data capture follow whenever its readings arrive.

Capture is the share of a period's four quarters that have a usable reading. But readings that come
only once or twice a period are taken for means of the whole or of its halves, as hourly data is.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from p2pgrid.model import flags
from p2pgrid.model.datasets import CONTEXT
from p2pgrid.model.rows import PERIOD, Floats, Ints, Rows, is_text
from p2pgrid.model.times import DAY_US, SECOND_US

HOUR_S, DAY_S = 3600, 86_400
ENOUGH_CAPTURE = 0.75
# Bits 0 to 3 of a mark are the quarters that have a reading. This one says that some are finer.
FINER = 16
_BEARINGS = "wd", "wdir", "winddir", "winddirection"


class Sums(NamedTuple):
    """An entry for each quantity and period that has a usable reading."""

    names: list[str]
    # Places in `names`.
    quantities: Ints
    starts_us: Ints
    periods_s: Ints
    totals: Floats
    counts: Ints
    marks: Ints

    def since(self, start_us: int) -> "Sums":
        is_kept = self.starts_us >= start_us
        return Sums(self.names, *(getattr(self, name)[is_kept] for name in self._fields[1:]))


def capture(marks: Ints) -> Floats:
    return np.where(marks & FINER, np.bitwise_count(marks & (FINER - 1)) / 4, 1.0)


def is_measured(name: str) -> bool:
    return name not in CONTEXT and not name.endswith(flags.COMPANIONS)


def is_bearing(name: str) -> bool:
    """The mean of 350° and 10° is not 180°, so these have a mean only of one reading."""
    return "".join(filter(str.isalpha, name.lower())) in _BEARINGS


def measured(rows: Rows) -> list[str]:
    return [
        name for name, cells in rows.columns.items() if is_measured(name) and not is_text(cells)
    ]


def sum_up(rows: Rows, period_s: int = HOUR_S) -> Sums:
    """Of one station. A row that says it covers a longer period is summed under that one."""
    return sum_apart(rows, np.zeros(len(rows), np.int64), period_s)[1]


def sum_apart(rows: Rows, owners: Ints, period_s: int = HOUR_S) -> tuple[Ints, Sums]:
    """`sum_up` of each owner's rows, in one go. Also returns the owner of each entry."""
    order = _order(owners, rows.times_us)
    rows, owners, names = rows[order], owners[order], measured(rows)
    values = np.array([flags.countable(rows, n) for n in names]).reshape(len(names), len(rows))
    is_usable = ~np.isnan(values)
    stated_s = np.fmax(rows.numbers(PERIOD), 0).clip(max=2**31).astype(np.int64)
    is_longer, period_us = stated_s > max(period_s, HOUR_S), period_s * SECOND_US
    starts_us, periods_s = rows.times_us // period_us * period_us, np.full(len(rows), period_s)
    if is_longer.any():
        # A publisher's day starts at its own midnight, and counts as the UTC day with most of it.
        nearest_day_us = (rows.times_us + DAY_US // 2) // DAY_US * DAY_US
        own_starts_us = np.where(stated_s % DAY_S == 0, nearest_day_us, rows.times_us)
        starts_us[is_longer], periods_s[is_longer] = own_starts_us[is_longer], stated_s[is_longer]
    into_us, half_us = np.where(is_longer, 0, rows.times_us - starts_us), period_us // 2
    is_off_beat = (into_us != 0) & (into_us != half_us) & ~_sparse(rows.times_us, owners, half_us)
    is_finer = np.where(stated_s > 0, stated_s * SECOND_US < half_us, is_off_beat)
    marks = np.tile(1 << (4 * into_us // period_us) | FINER * is_finer, (len(names), 1))
    if not is_finer.all() and is_finer.any():
        is_in_doubt = np.isin(owners, owners[is_finer]) & ~is_longer
        for name, own in zip(names, marks, strict=True):
            places = np.flatnonzero(is_in_doubt & ~np.isnan(rows.numbers(name)))
            own[places[_crowded(rows.times_us[places], owners[places], half_us)]] |= FINER
    weights = is_usable
    if any(name + flags.SAMPLES in rows.columns for name in names):
        samples = np.array([rows.numbers(name + flags.SAMPLES) for name in names])
        samples = np.where(stated_s > 0, np.nan_to_num(samples), 1).clip(1, 2**31).round()
        values, weights = values * samples, is_usable * samples.astype(np.int64)
    order = _order(owners, periods_s, starts_us)
    keys = np.array([owners, periods_s, starts_us])[:, order]
    is_first = np.ones(len(rows), bool)
    is_first[1:] = (keys[:, 1:] != keys[:, :-1]).any(axis=0)
    firsts = np.flatnonzero(is_first)
    counts = np.add.reduceat(weights[:, order], firsts, axis=1, dtype=np.int64)
    totals = np.add.reduceat(np.where(is_usable, values, 0)[:, order], firsts, axis=1)
    marks = np.bitwise_or.reduceat((is_usable * marks)[:, order], firsts, axis=1)
    at = quantities, groups = np.nonzero(counts)
    owners, periods_s, starts_us = keys[:, firsts[groups]]
    return owners, Sums(names, quantities, starts_us, periods_s, totals[at], counts[at], marks[at])


def _order(*keys: Ints) -> slice | Ints:
    """By the first key, then the next. Rows mostly are in order, and a slice copies nothing."""
    is_tied, is_sorted = np.ones(max(len(keys[0]) - 1, 0), bool), True
    for key in keys:
        is_sorted = is_sorted and not (is_tied & (key[1:] < key[:-1])).any()
        is_tied &= key[1:] == key[:-1]
    return slice(None) if is_sorted else np.lexsort(keys[::-1])


def _gaps_us(times_us: Ints, owners: Ints) -> Ints:
    """Between neighbours, and 0 between two owners."""
    return np.where(owners[1:] == owners[:-1], times_us[1:] - times_us[:-1], 0)


def _crowded(times_us: Ints, owners: Ints, gap_us: int) -> Ints:
    """Places of times that have a neighbour within the gap, and so are not a period's mean."""
    gaps_us = _gaps_us(times_us, owners)
    before = np.flatnonzero((gaps_us > 0) & (gaps_us < gap_us))
    return np.concatenate([before, before + 1])


def _sparse(times_us: Ints, owners: Ints, half_us: int) -> NDArray[np.bool_]:
    """Rows of the owners whose readings come once or twice a period."""
    gaps_us, is_sparse = _gaps_us(times_us, owners), np.zeros(len(owners), bool)
    for owner in set(owners[1:][gaps_us >= half_us].tolist()):
        start, end = owners.searchsorted([owner, owner + 1])
        own = gaps_us[start : end - 1]
        own = own[own > 0]
        is_even = len(own) >= 2 and own.min() >= half_us and np.median(own) <= 2 * half_us
        is_sparse[start:end] = is_even
    return is_sparse
