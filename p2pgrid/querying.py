"""A user's own SQL, with answers that are the same from either kind of warehouse."""

import csv
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import TextIO

from p2pgrid.files import spreadsheet
from p2pgrid.model.errors import StorageError, UserError
from p2pgrid.model.times import iso, to_us
from p2pgrid.source import resolve
from p2pgrid.warehouse.reader import reading

Cell = str | int | float | bool | None
# Made once, since every cell is tested against them.
_AS_THEY_ARE, _FRACTIONS = (int, str), (float, Decimal)


def ask(warehouse: str, query: str) -> Iterator[list[Cell]]:
    """The names of the columns, and then each row."""
    with reading(resolve(warehouse)) as reader:
        reader.columns()  # A fault of the connection should not be taken for the query's.
        try:
            for row in reader.ask(query):
                if not row:
                    raise UserError("the query is empty")
                yield list(map(_plain, row))
        except (StorageError, UnicodeEncodeError) as error:
            raise UserError(
                f"the query failed: {error}. It can be one SELECT, which only reads"
            ) from error


def _plain(value: object) -> Cell:
    if value is None or isinstance(value, _AS_THEY_ARE):
        return value
    if isinstance(value, _FRACTIONS):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, datetime):
        return iso(to_us(value if value.tzinfo else value.replace(tzinfo=UTC)))
    return value.hex() if isinstance(value, bytes) else str(value)


def write_csv(rows: Iterator[list[Cell]], file: TextIO) -> int:
    """Returns how many there were below the names."""
    writer, count = csv.writer(file, lineterminator="\n"), -1
    for row in rows:
        writer.writerow([spreadsheet.escape(c) if isinstance(c, str) else c for c in row])
        count += 1
    return count
