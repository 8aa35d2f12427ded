"""Times as pandas holds them, and durations as users write them."""

from typing import Any

import numpy as np
import pandas as pd

from p2pgrid.files.clock import zone_named
from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import Ints
from p2pgrid.model.times import A_MONDAY_US, DAY_US, HOUR_US, MINUTE_US, SECOND_US, duration_us

WEEKDAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"
A_MONDAY_H = A_MONDAY_US // HOUR_US


def times_us(times: "pd.Series[Any]") -> Ints:
    return times.to_numpy("M8[us]").view(np.int64)


def on_clock(hours: Ints, zone: str) -> pd.DatetimeIndex:
    """What the zone's clocks show at these hours since 1970."""
    times = pd.DatetimeIndex((hours * HOUR_US).astype("M8[us]"), tz="UTC")
    return times.tz_convert(zone_named(zone, "--clock")).tz_localize(None)


def length_us(option: str, text: str) -> int:
    if not isinstance(text, str):
        raise UserError(f"{option} is a duration as text, such as '30d', not {text!r}")
    if (text := text.strip()).endswith("M"):
        raise UserError(f"{option}: {text} could be minutes or months: write m, or days as in 30d")
    try:
        return duration_us(text.lower())
    except ValueError as error:
        raise UserError(f"{option}: {error}") from error


def duration_text(span_us: int) -> str:
    for size_us, unit in ((7 * DAY_US, "w"), (DAY_US, "d"), (HOUR_US, "h"), (MINUTE_US, "m")):
        if not span_us % size_us:
            return f"{span_us // size_us}{unit}"
    return f"{span_us / SECOND_US:.10g}s"
