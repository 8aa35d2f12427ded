"""A minute of one node's readings as one row, which gives the same means as they would."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from p2pgrid.model import flags
from p2pgrid.model.datasets import CONTEXT
from p2pgrid.model.rows import MAX_COLUMNS, MAX_TEXT_CHARS, PERIOD, UNDATED, Floats, Rows, is_text
from p2pgrid.model.sums import is_bearing
from p2pgrid.model.times import MINUTE_US, SECOND_US

_Cells = dict[str, float | str]


def by_minute(rows: Rows) -> Iterator[Rows]:
    """Consecutive runs, none of which leaves its minute or mixes dated readings with undated."""
    keys = 2 * (rows.times_us // MINUTE_US) + (rows.numbers(UNDATED) == 1)
    cuts = (np.flatnonzero(np.diff(keys)) + 1).tolist()
    return (rows[start:end] for start, end in zip([0, *cuts], [*cuts, len(rows)], strict=True))


def mean_of(rows: Rows) -> Iterator[Rows]:
    """Of such a run. There is a further row only if the columns do not fit in one."""
    shared: _Cells = {PERIOD: MINUTE_US / SECOND_US}
    if rows.numbers(UNDATED)[0] == 1:
        shared[UNDATED] = 1.0
    # A mean position would cut a bus's corners, and could give away more than a snapped one.
    if len(fixes := rows[np.argsort(rows.times_us, kind="stable")].fixes):
        shared["lat"], shared["lon"] = fixes[len(fixes) // 2].tolist()
    parts = [dict(shared)]
    for name in dict.fromkeys(map(flags.quantity_of, rows.columns)):
        cells = {} if name in CONTEXT else _quantity(rows, name)
        if len(parts[-1]) + len(cells) > MAX_COLUMNS:
            parts.append(dict(shared))
        parts[-1] |= cells
    start_us = rows.times_us[:1] // MINUTE_US * MINUTE_US
    for part in parts:
        columns = {
            n: np.array([v], object if isinstance(v, str) else float) for n, v in part.items()
        }
        yield Rows(start_us, columns)


def _quantity(rows: Rows, name: str) -> _Cells:
    """From its usable readings or, where there is none, from the flagged ones, with their flags."""
    values = rows.numbers(name)
    choices = ~np.isnan(flags.usable(rows, name)), ~np.isnan(values)
    chosen = next((mask for mask in choices if mask.any()), np.ones(len(rows), bool))
    cells: _Cells = {}
    for column in (name, *(name + ending for ending in flags.COMPANIONS)):
        if column in rows.columns and is_text(rows.columns[column]):
            cells[column] = _words(rows.texts(column)[chosen])
        elif column in rows.columns:
            cells[column] = _mean(rows.numbers(column)[chosen], is_angle=is_bearing(column))
    cells = {column: cell for column, cell in cells.items() if cell == cell and cell != ""}
    if name in cells:
        cells[name + flags.SAMPLES] = float(chosen.sum())
        # A correction may cover only part of the minute, and a later calibration starts from these.
        if name + flags.RAW in cells:
            raw = rows.numbers(name + flags.RAW)
            cells[name + flags.RAW] = _mean(np.where(np.isnan(raw), values, raw)[chosen])
        if flags.CALIBRATED in str(cells.get(name + flags.CORRECTION)):
            before = _mean(flags.uncalibrated(rows, name)[chosen])
            if name + flags.UNCALIBRATED in cells or before != cells.get(name + flags.RAW):
                cells[name + flags.UNCALIBRATED] = before
    return cells


def _mean(values: Floats, is_angle: bool = False) -> float:
    values = values[~np.isnan(values)]
    if not len(values):
        return np.nan
    if is_angle:
        return round(float(np.angle(np.exp(1j * np.radians(values)).sum(), deg=True)), 6) % 360
    # Without the rounding, sixty readings of 0.1 would show as 0.09999999999999991.
    return float(f"{values.mean():.12g}")


def _words(cells: NDArray[np.object_]) -> str:
    words = dict.fromkeys(word for cell in cells if cell for word in cell.split())
    return " ".join(sorted(words, key=lambda word: not flags.excludes(word)))[:MAX_TEXT_CHARS]
