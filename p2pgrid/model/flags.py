"""What is wrong with a value, and the columns that go with a quantity's own.

Flags are words in a text column, so they read the same in SQL, in a spreadsheet and when replayed.
"""

import numpy as np

from p2pgrid.model.rows import MAX_MAGNITUDE, UNDATED, Floats, Rows

WARM_UP = "warm-up"
OUT_OF_RANGE = "out-of-range"
STUCK = "stuck"
DAMP = "damp"
SATURATED = "saturated"
POOR_FIT = "poor-fit"
# By its publisher, and by a correction in the warehouse.
INVALID, WITHDRAWN = "invalid", "withdrawn"
# Taken after its device was stolen.
STOLEN = "stolen"
# A sound reading from a thin link, whose window's mean is stored as well.
DETAIL = "detail"
# Estimated from other stations. It is no measurement, so no mean, index or limit counts it.
IMPUTED = "imputed"
_OF_THE_SENSOR = WARM_UP, OUT_OF_RANGE, STUCK, DAMP, SATURATED, POOR_FIT
EXCLUDING = frozenset({*_OF_THE_SENSOR, INVALID, WITHDRAWN, STOLEN, DETAIL, IMPUTED})
DAMP_CORRECTED = "damp-corrected"
# Particles beside a hygrometer that has failed. It may stay so all winter, so they still count.
UNCORRECTED = "uncorrected"
KNOWN = EXCLUDING | {DAMP_CORRECTED, UNCORRECTED}

# Endings of column names: pm25_flag, pm25_raw and so on.
FLAG = "_flag"
RAW = "_raw"
# Corrected for humidity, where a calibration was then applied too.
UNCALIBRATED = "_uncalibrated"
CORRECTION = "_correction"
# In a correction, followed by the date from which the calibration holds.
CALIBRATED = "cal-"
# One standard deviation.
UNCERTAINTY = "_sd"
# The value as it reached the warehouse, where it has been calibrated again there.
DELIVERED = "_delivered"
# From a publisher: whether it has finished checking the value.
STATUS, RATIFIED, PROVISIONAL = "_status", "ratified", "provisional"
# From a thin link: a window's peak or spread, by its class.
AGGREGATE = "_aggregate"
# The ends of an imputed value's 90% interval.
LOWER, UPPER = "_lower90", "_upper90"
# How many readings a minute mean is of, which is its weight in longer means.
SAMPLES = "_samples"
COMPANIONS = (
    *(FLAG, AGGREGATE, RAW, UNCALIBRATED, CORRECTION, UNCERTAINTY, DELIVERED, STATUS),
    *(LOWER, UPPER, SAMPLES),
)


def quantity_of(column: str) -> str:
    return next((column.removesuffix(end) for end in COMPANIONS if column.endswith(end)), column)


def excludes(flags: str | None) -> bool:
    return not EXCLUDING.isdisjoint((flags or "").lower().split())


def usable(rows: Rows, name: str) -> Floats:
    """A quantity's values for clouds and means: NaN where a flag rules one out."""
    if name + FLAG not in rows.columns:
        return rows.numbers(name)
    values, flags = rows.numbers(name), rows.texts(name + FLAG)
    ruled_out = set(filter(excludes, set(flags)))
    return np.where([flag in ruled_out for flag in flags], np.nan, values) if ruled_out else values


def countable(rows: Rows, name: str) -> Floats:
    """The usable values, less any that is too large to sum or whose time is a guess."""
    values = usable(rows, name)
    return np.where((np.abs(values) < MAX_MAGNITUDE) & (rows.numbers(UNDATED) != 1), values, np.nan)


def uncalibrated(rows: Rows, name: str) -> Floats:
    """A quantity's values as they were before any calibration, on the node or in the warehouse."""

    def first_of(*columns: str) -> Floats:
        first, second = map(rows.numbers, columns)
        return np.where(np.isnan(first), second, first)

    is_calibrated = [CALIBRATED in (text or "") for text in rows.texts(name + CORRECTION)]
    before = first_of(name + UNCALIBRATED, name + RAW)
    return np.where(is_calibrated, before, first_of(name + DELIVERED, name))
