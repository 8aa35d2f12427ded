"""`flag`, `recalibrate`, `corrections` and `prune`: from a user's words to a change."""

import time
from typing import Any

from p2pgrid.model.datasets import Selection
from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import MAX_TEXT_CHARS
from p2pgrid.model.sums import is_measured
from p2pgrid.model.times import EARLIEST_US, HOUR_US, LATEST_US, iso
from p2pgrid.source import resolve
from p2pgrid.warehouse import corrections, retention
from p2pgrid.warehouse.amendments import Correction
from p2pgrid.warehouse.editing import connected, editing
from p2pgrid.warehouse.reader import WarehouseReader

Document = dict[str, Any]


def correct(
    warehouse: str, selection: Selection, reason: str, line: tuple[float, float] | None = None
) -> Document:
    """With a slope and an intercept it calibrates, and with none it flags."""
    _check_reason(reason)
    if line and not all(abs(number) <= 1e9 for number in line):
        raise UserError("--slope and --intercept must be numbers within ±1e9")
    if not EARLIEST_US <= selection.start_us < selection.end_us <= LATEST_US:
        raise UserError("the period must lie between the years 1700 and 2200")
    made = []
    with editing(resolve(warehouse)) as shelves:
        reader = WarehouseReader(shelves.db)
        stations, names = list(reader.stations()), list(filter(is_measured, reader.columns()))
        selection.check("the warehouse", stations, names)
        quantities = filter(selection.has_column, names) if selection.quantities else [None]
        # Two stations may differ only in letter case, and then the one that was typed is meant.
        chosen = [name for name in stations if name in selection.stations]
        chosen = (
            chosen
            if len(chosen) == len(selection.stations)
            else list(filter(selection.has_station, stations))
        )
        for quantity in quantities:
            for station in chosen:
                where = station, quantity, selection.start_us, selection.end_us
                correction = (
                    Correction("calibration", *where, *line) if line else Correction("flag", *where)
                )
                number, rows = corrections.make(shelves, correction, reason.strip())
                made.append({"id": number, "station": station, "quantity": quantity, "rows": rows})
    return {"corrections": made}


def undo(warehouse: str, number: int, reason: str) -> Document:
    _check_reason(reason)
    with editing(resolve(warehouse)) as shelves:
        return {"id": number, "rows": corrections.undo(shelves, number, reason.strip())}


def _check_reason(reason: str) -> None:
    if not (reason.strip() and reason.isprintable() and len(reason) <= MAX_TEXT_CHARS):
        raise UserError(f"--reason must say why, in a line of up to {MAX_TEXT_CHARS} characters")


def prune(warehouse: str, before_us: int, *, is_trial: bool) -> Document:
    if before_us > time.time_ns() // 1000:
        raise UserError(f"--before is {iso(before_us)}, which is in the future")
    before_us -= before_us % HOUR_US
    with connected(resolve(warehouse)) as db:
        rows = retention.prune(db, before_us, is_trial=is_trial)
    return {"before": iso(before_us), "rows": rows, "dropped": not is_trial}
