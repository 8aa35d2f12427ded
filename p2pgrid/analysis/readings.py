"""Which of a quantity's values count."""

import numpy as np

from p2pgrid.model import flags
from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import MAX_MAGNITUDE, UNDATED, Floats, Rows


def counted(rows: Rows, name: str) -> Floats:
    """NaN where a value is flagged, undated or too large to be a measurement."""
    values = flags.usable(rows, name)
    return np.where((np.abs(values) < MAX_MAGNITUDE) & (rows.numbers(UNDATED) != 1), values, np.nan)


def check_numbers(rows: Rows, name: str, source: str) -> None:
    if rows.texts(name).any():
        raise UserError(f"{source} has text in {name}, where numbers are needed")
