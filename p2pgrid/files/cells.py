"""Numbers and times as people and spreadsheets spell them.

The functions take a column's distinct cells, and raise `CellError` with the one that is at fault.
"""

import re
import warnings
from datetime import UTC, datetime, timedelta
from typing import Literal

import numpy as np
from dateutil import parser, tz

from p2pgrid.model.rows import Floats, Ints
from p2pgrid.model.times import EARLIEST_US, LATEST_US, to_us

DateOrder = Literal["day", "month"]

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "no data", "nodata"})
_SIGNS_AND_GROUPING = str.maketrans({"\N{MINUS SIGN}": "-"} | dict.fromkeys(" '\u2019\u00a0\u202f"))
_SPACED_THOUSANDS = re.compile(r"\D?\d{1,3}([ '\u2019\u00a0\u202f]\d{3})+([.,]\d*)?")
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}(\{group}\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)(e[+-]?\d+)?|[+-]?inf",
        re.IGNORECASE | re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(?:\d{4}|\d{2})(?!\d)")
_END_OF_DAY = re.compile(r"(?<=[ T])24(?=:00(:00)?(?![:\d]))")
_ZONES = {"BST": tz.tzoffset("BST", 3600)}
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


class CellError(Exception):
    def __init__(self, cell: str, problem: str) -> None:
        super().__init__(problem)
        self.cell = cell


def _plain(cell: str) -> str:
    is_spaced = _SPACED_THOUSANDS.fullmatch(cell)
    return cell.translate(_SIGNS_AND_GROUPING) if is_spaced else cell.replace("\N{MINUS SIGN}", "-")


def decimal_marks(cells: list[str]) -> set[str]:
    """The decimal marks with which every cell is a number. Raises if there is none."""
    marks = set(_NUMBERS)
    for cell in cells:
        if cell.lower() not in MISSING:
            plain = _plain(cell)
            fitting = {mark for mark in marks if _NUMBERS[mark].fullmatch(plain)}
            if not fitting:
                is_number = any(number.fullmatch(plain) for number in _NUMBERS.values())
                problem = (
                    "has another decimal mark than earlier rows" if is_number else "is not a number"
                )
                raise CellError(cell, problem)
            marks = fitting
    return marks


def numbers(cells: list[str], marks: set[str]) -> Floats:
    if len(marks) > 1 and (unclear := next((cell for cell in cells if "," in cell), None)):
        raise CellError(
            unclear, "may have a decimal comma or a thousands comma: save it with decimal points"
        )
    to_python = str.maketrans({".": "", ",": "."} if marks == {","} else {",": ""})
    return np.array(
        [np.nan if c.lower() in MISSING else float(_plain(c).translate(to_python)) for c in cells]
    )


def times_us(cells: list[str], order: DateOrder | None) -> Ints:
    """A time with no offset is UTC."""
    is_day_first = (order or _date_order(cells)) == "day"
    found = []
    for cell in cells:
        try:
            moment = _moment(cell, is_day_first)
            found.append(to_us(moment if moment.tzinfo else moment.replace(tzinfo=UTC)))
        except (ValueError, OverflowError, parser.UnknownTimezoneWarning) as error:
            raise CellError(cell, "is not a time such as 2024-01-31T09:00:00Z") from error
        if not EARLIEST_US <= found[-1] <= LATEST_US:
            raise CellError(cell, "is not between the years 1700 and 2200")
    return np.array(found, np.int64)


def _date_order(cells: list[str]) -> DateOrder:
    dates = [match for cell in cells if (match := _DAY_AND_MONTH.match(cell))]
    if short := next((date for date in dates if date[2] == "-" and len(date[0]) <= 8), None):
        raise CellError(
            short.string, "could be year first: write the year in full, or say --date-order"
        )
    if any(int(date[1]) > 12 for date in dates) or all(date[2] == "." for date in dates):
        return "day"
    if any(int(date[3]) > 12 for date in dates):
        return "month"
    if unclear := next((date for date in dates if int(date[1]) != int(date[3])), None):
        raise CellError(
            unclear.string,
            "could be day or month first: say --date-order day or --date-order month",
        )
    return "day"


def _moment(cell: str, is_day_first: bool) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", cell):
        days = float(cell.replace(",", "."))
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(days * 86_400))
    if re.fullmatch(r"1\d{9}(\.\d+)?|1\d{12}", cell):
        return datetime.fromtimestamp(
            float(cell) / (1000 if cell.isdigit() and len(cell) == 13 else 1), UTC
        )
    if re.search(r":\d\d[.,]\d{6}0*[1-9]", cell):
        raise CellError(cell, "is finer than a microsecond")
    cell, ends_day = _END_OF_DAY.subn("00", cell)
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        moment = _spelled_otherwise(cell, is_day_first)
    return moment + timedelta(days=ends_day)


def _spelled_otherwise(cell: str, is_day_first: bool) -> datetime:
    date = _DAY_AND_MONTH.match(cell)
    # dateutil reads "GMT+1" as one hour behind, and a user means one hour ahead.
    cell = re.sub(r"(?:GMT|UTC)(?=[+-])", "", cell)
    with warnings.catch_warnings(action="error"):
        # It also fills in missing fields from a default, which two defaults give away.
        first, second = (
            parser.parse(
                cell, default=default, dayfirst=is_day_first and bool(date), tzinfos=_ZONES
            )
            for default in (datetime(2001, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC))
        )
    if first != second or (date and first.day != int(date[1 if is_day_first else 3])):
        raise ValueError("the date is incomplete, or in the other order")
    # Readings lie in the past, so a short year such as 75 is not 2075.
    is_next_century = str(first.year) not in cell and first.year > datetime.now(UTC).year
    return first.replace(year=first.year - 100) if is_next_century else first
