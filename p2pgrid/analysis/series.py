"""One station's means of one quantity, gathered from a source part by part."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from p2pgrid.model import flags
from p2pgrid.model.datasets import Selection
from p2pgrid.model.errors import UserError, some
from p2pgrid.model.quantities import canonical
from p2pgrid.model.rows import PERIOD, Floats, Ints
from p2pgrid.model.times import SECOND_US
from p2pgrid.source import Source


class Series(NamedTuple):
    station: str
    starts_us: Ints
    means: Floats
    counts: Ints
    # The usual gap between its readings.
    spacing_us: int


def gather(
    source: Source, column: str, station: str | None, period_us: int, shift_us: int, is_raw: bool
) -> Series:
    """With no station, the source must have just one that measures this.

    With `is_raw`, the values are as they were before any calibration.
    """
    name = _column(source, column)
    parts: dict[str, list[tuple[ArrayLike, ...]]] = {}
    gaps_us: list[int] = []
    chosen = Selection(
        stations=(station,) if station else (), quantities=(flags.quantity_of(name),)
    )
    for table in source.tables(chosen):
        source.check_numbers(table.rows, name)
        for where, rows in table.by_station().items():
            values = flags.countable(rows, name)
            is_kept = ~np.isnan(values)
            if is_raw:
                is_kept &= np.isfinite(values := flags.uncalibrated(rows, name))
            # A publisher's longer means are no part of the periods in which they start.
            if (is_within := is_kept & ~(rows.numbers(PERIOD) * SECOND_US > period_us)).any():
                is_kept = is_within
            if len(times_us := rows.times_us[is_kept] + shift_us):
                starts, which = np.unique(times_us // period_us, return_inverse=True)
                totals, counts = np.bincount(which, values[is_kept]), np.bincount(which)
                parts.setdefault(where, []).append((starts, totals, counts))
                if len(steps_us := np.diff(np.unique(times_us)).astype(np.int64)):
                    gaps_us.append(int(np.median(steps_us)))
    if not parts:
        at = f" at {station}" if station else ""
        raise UserError(f"{source.name} has no {column} values{at}, or only flagged ones")
    if len(parts) > 1 and station not in parts:
        raise UserError(f"{source.name} has {column} for {some(list(parts), 5)}: say which station")
    where = station if station in parts else min(parts)
    starts, totals, counts = map(np.concatenate, zip(*parts[where], strict=True))
    starts, which = np.unique(starts, return_inverse=True)
    counts = np.bincount(which, counts).astype(np.int64)
    means = np.bincount(which, totals) / counts
    return Series(where, starts * period_us, means, counts, int(np.median(gaps_us or [0])))


def _column(source: Source, wanted: str) -> str:
    def plain(name: str) -> str:
        return "".join(filter(str.isalnum, canonical(name).casefold()))

    held = source.columns()
    alike = [name for name in held if plain(name) == plain(wanted)]
    if wanted in alike or len(alike) == 1:
        return wanted if wanted in alike else alike[0]
    shown = [name for name in held if not name.endswith(flags.COMPANIONS)]
    raise UserError(f"{source.name} has no column {wanted}. It has {', '.join(shown)}")
