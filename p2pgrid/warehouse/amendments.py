"""What a correction does to rows, and how that is taken back. Each leaves its mark in the row."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from p2pgrid.model import flags, sums
from p2pgrid.model.rows import Column, Rows
from p2pgrid.warehouse.backend import Backend
from p2pgrid.warehouse.rivalry import is_imputed

_RECALIBRATED = "recalibrated"
_Mask = NDArray[np.bool_]


class Correction(NamedTuple):
    kind: Literal["flag", "calibration"]
    station: str
    # None for all that the station measures.
    quantity: str | None
    start_us: int
    end_us: int
    slope: float | None = None
    intercept: float | None = None

    def covered(self, rows: Rows) -> dict[str, _Mask]:
        is_inside = (rows.times_us >= self.start_us) & (rows.times_us < self.end_us)
        names = [name for name in sums.measured(rows) if self.quantity in (None, name)]
        masks = {name: is_inside & ~np.isnan(rows.numbers(name)) for name in names}
        if self.kind == "calibration":
            # An imputed value did not come from this station's sensor.
            masks = {name: mask & ~is_imputed(rows, name) for name, mask in masks.items()}
        return {name: mask for name, mask in masks.items() if mask.any()}


def in_force(db: Backend, station: str) -> list[Correction]:
    return in_force_at(db, [station])[station]


def in_force_at(db: Backend, stations: list[str]) -> dict[str, list[Correction]]:
    """Oldest first: where two calibrations overlap, the later counts."""
    query = f"SELECT {', '.join(Correction._fields)} FROM correction_rows"
    query += " WHERE station = ? AND undone_us IS NULL ORDER BY id"
    found = zip(stations, db.each(query, [[station] for station in stations]), strict=True)
    return {station: list(map(Correction._make, rows)) for station, rows in found}


def amended(rows: Rows, corrections: Sequence[Correction]) -> Rows:
    """Doing it twice changes nothing more."""
    for correction in corrections:
        changes: dict[str, Column] = {}
        for name, mask in correction.covered(rows).items():
            if correction.slope is None or correction.intercept is None:
                changes |= _marked(rows, name + flags.FLAG, mask, flags.WITHDRAWN, True)
            else:
                values, before = rows.numbers(name), rows.numbers(name + flags.DELIVERED)
                calibrated = (
                    correction.slope * flags.uncalibrated(rows, name) + correction.intercept
                )
                changes[name + flags.DELIVERED] = np.where(mask & np.isnan(before), values, before)
                changes[name] = np.where(mask, calibrated, values)
                changes |= _marked(rows, name + flags.CORRECTION, mask, _RECALIBRATED, True)
        rows = Rows(rows.times_us, rows.columns | changes)
    return rows


def restored(rows: Rows, corrections: Sequence[Correction]) -> Rows:
    """As they were before these, and before any others of their kind that overlap them."""
    for correction in corrections:
        changes: dict[str, Column] = {}
        for name, mask in correction.covered(rows).items():
            if correction.kind == "flag":
                changes |= _marked(rows, name + flags.FLAG, mask, flags.WITHDRAWN, False)
            else:
                before = rows.numbers(name + flags.DELIVERED)
                changes[name] = np.where(mask & ~np.isnan(before), before, rows.numbers(name))
                changes[name + flags.DELIVERED] = np.where(mask, np.nan, before)
                changes |= _marked(rows, name + flags.CORRECTION, mask, _RECALIBRATED, False)
        rows = Rows(rows.times_us, rows.columns | changes)
    return rows


def stolen(rows: Rows, is_on: bool) -> Rows:
    """With the flag on each of their values, or on none."""
    changes: dict[str, Column] = {}
    for name in sums.measured(rows):
        if is_on or name + flags.FLAG in rows.columns:
            has_value = ~np.isnan(rows.numbers(name))
            changes |= _marked(rows, name + flags.FLAG, has_value, flags.STOLEN, is_on)
    return Rows(rows.times_us, rows.columns | changes)


def _marked(rows: Rows, column: str, mask: _Mask, word: str, is_on: bool) -> dict[str, Column]:
    cells = rows.texts(column).copy()
    changed = {
        cell: " ".join([*(w for w in (cell or "").split() if w != word), *[word] * is_on]) or None
        for cell in set(cells[mask])
    }
    cells[mask] = [changed[cell] for cell in cells[mask]]
    return {column: cells}
