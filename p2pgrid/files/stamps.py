"""Times as people and spreadsheets spell them."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

from p2pgrid.files import offsets
from p2pgrid.files.cells import CellError
from p2pgrid.model.rows import Ints
from p2pgrid.model.sums import DAY_S
from p2pgrid.model.times import EARLIEST_US, HOUR_US, LATEST_US, MINUTE_US, SECOND_US, to_us

DAY_AND_MONTH = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|\d{2})(?!\d)")
TIME_OF_DAY = re.compile(r"\d{1,2}(:|\.\d\d(\.\d\d)?$| ?[ap]m$)|0[.,]\d+$", re.IGNORECASE)
DAY_FRACTION = re.compile(r"0([.,]\d+)?|1([.,]0*)?")
_END_OF_DAY = re.compile(r"(?<=[ T])24(?=:00(:00)?(?![:\d]))")
# Seconds or milliseconds from 2001 to 2030, which cannot be a date and an hour.
_UNIX_TIME = r"^1[0-8]\d{8}(\d{3})?$"
_DATE_AND_CLOCK = (
    r"^(?P<date>[^:]*[ T])(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:\.\d{1,6})?))?(?P<rest>[^\d.,:].*|)$"
)
# Spellings that are rewritten as ISO 8601, which is much quicker to read than any other.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^(\d{4})[/ ](\d\d?)[/ ](\d\d?)\b", lambda m: f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}"),
        (r"^(\d{4})/(\d\d)/(\d\d)T", r"\1-\2-\3T"),
        (r"^(\d{4})[- ](\d\d?)$", lambda m: f"{m[1]}-{m[2]:0>2}-01"),
        (r"^([A-Za-z]{3,9})[ -](\d{4})$", r"1 \1 \2"),
        (r"^([\d/.-]{6,}) (\d\d?) ([0-5]?\d)$", lambda m: f"{m[1]} {m[2]}:{m[3]:0>2}"),
        (r"(?<=\d)(z| UTC| GMT)$", "Z"),
        (r" (\d\d?)\.(\d\d)\.(\d\d)$", r" \1:\2:\3"),
        (r" (\d\d?)\.([0-5]\d)$", r" \1:\2"),
        (r"^(\S+) (\d\d?)$", r"\1 \2:00"),
        (r"(?<=\d) (\d):", r" 0\1:"),
    )
]
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
_DEFAULTS = datetime.fromisoformat("2001-01-01"), datetime.fromisoformat("2004-03-03")
_UNREADABLE = ValueError, OverflowError, parser.UnknownTimezoneWarning


def times_us(cells: list[str], is_day_first: bool) -> tuple[Ints, NDArray[np.bool_]]:
    """Also says which name their zone. The others are given as if they were in UTC."""
    texts = pa.array(cells, pa.string())
    found, is_zoned = _all_alike(texts) or _by_date(texts, is_day_first)
    if (is_bad := (found < EARLIEST_US) | (found > LATEST_US)).any():
        raise CellError(cells[is_bad.argmax()], "is not between the years 1700 and 2200")
    return found, is_zoned


def _all_alike(texts: pa.Array) -> tuple[Ints, NDArray[np.bool_]] | None:
    """If all are Unix times, or all ISO 8601."""
    if pc.all(pc.match_substring_regex(texts, _UNIX_TIME)).as_py():
        numbers = np.array(texts.cast(pa.int64()))
        return numbers * np.where(numbers < 10**10, SECOND_US, 1000), np.ones(len(texts), bool)
    for zone in ("UTC", None):
        with suppress(pa.ArrowInvalid):
            texts[:1].cast(kind := pa.timestamp("us", zone))  # Failing on every cell is slow.
            return np.array(texts.cast(kind).cast(pa.int64())), np.full(len(texts), bool(zone))
    return None


def _by_date(texts: pa.Array, is_day_first: bool) -> tuple[Ints, NDArray[np.bool_]]:
    """The time of day is taken off and added again, so that each date is read only once."""
    date, hour, minute, second, rest = pc.extract_regex(texts, _DATE_AND_CLOCK).flatten()
    # Before AM or PM, the hour has to stay.
    is_kept = pc.match_substring_regex(rest, "[AaPp]")
    starts = pc.binary_join_element_wise(date, pc.if_else(is_kept, hour, "00"), ":00", rest, "")
    encoded = pc.coalesce(starts, texts).dictionary_encode()
    distinct, which = encoded.dictionary.to_pylist(), np.array(encoded.indices)
    try:
        found, is_zoned = map(np.array, zip(*(_us(c, is_day_first) for c in distinct), strict=True))
    except CellError as error:
        place = int(np.argmax(which == distinct.index(error.cell)))
        raise CellError(texts[place].as_py(), str(error)) from error
    found = found[which]
    clock = pc.if_else(is_kept, "", hour), minute, second
    for digits, unit_us in zip(clock, (HOUR_US, MINUTE_US, SECOND_US), strict=True):
        count = pc.utf8_lpad(digits.fill_null(""), 1, "0").cast(pa.float64())
        found += np.rint(np.array(count) * unit_us).astype(np.int64)
    return found, is_zoned[which]


def is_remark(cell: str) -> bool:
    """Words where a time is expected."""
    with suppress(CellError):
        _us(cell, True)
        return False
    return bool(re.match(r"[^\d+\-\u2212.,]", cell))


@lru_cache(1 << 17)
def _us(cell: str, is_day_first: bool) -> tuple[int, bool]:
    try:
        moment = _moment(cell, is_day_first)
        return to_us(moment if moment.tzinfo else moment.replace(tzinfo=UTC)), bool(moment.tzinfo)
    except _UNREADABLE as error:
        raise CellError(cell, "is not a time such as 2024-01-31T09:00:00Z") from error


def _moment(cell: str, is_day_first: bool) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", cell):
        return _SPREADSHEET_EPOCH + _days(cell)
    if re.fullmatch(r"(19[6-9]|20\d)\d(0[1-9]|1[0-2])([0-2]\d|3[01])([01]\d|2[0-4])", cell):
        # As Unix seconds it would be in 2032 or later.
        cell = f"{cell[:4]}-{cell[4:6]}-{cell[6:8]} {cell[8:]}:00"
    if re.fullmatch(r"1?\d{9}(\.\d+)?|1\d{12}", cell):
        return datetime.fromtimestamp(
            float(cell) / (1000 if cell.isdigit() and len(cell) == 13 else 1), UTC
        )
    if re.search(r":\d\d[.,]\d{6}0*[1-9]", cell):
        raise CellError(cell, "is finer than a microsecond")
    if serial := re.fullmatch(r"(\d{5}) (.+)", cell):
        cell = f"{_moment(serial[1], is_day_first):%Y-%m-%d} {serial[2]}"
    if (date := DAY_AND_MONTH.match(cell)) and len(date[4]) == 4:
        day, month = date.group(1, 3) if is_day_first else date.group(3, 1)
        if int(month) > 12:
            raise ValueError("the date is in the other order")
        cell = f"{date[4]}-{month:0>2}-{day:0>2}{cell[date.end() :]}"
    for pattern, replacement in _REWRITES:
        cell = pattern.sub(replacement, cell)
    cell, ends_day = _END_OF_DAY.subn("00", cell)
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        moment = _spelled_otherwise(cell, is_day_first)
    return moment + timedelta(days=ends_day)


def as_clock(fraction: str) -> str:
    """A time of day that a spreadsheet wrote as its share of the day."""
    if not DAY_FRACTION.fullmatch(fraction):
        raise CellError(fraction, "is not a part of a day, as other times in the file are")
    return clock_of(_days(fraction))


def clock_of(since_midnight: timedelta) -> str:
    minutes, seconds = divmod(round(since_midnight.total_seconds()), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


def _days(cell: str) -> timedelta:
    return timedelta(seconds=round(float(cell.replace(",", ".")) * DAY_S))


def _spelled_otherwise(cell: str, is_day_first: bool) -> datetime:
    date = DAY_AND_MONTH.match(cell)
    # dateutil reads "GMT+1" as one hour behind, and a user means one hour ahead.
    cell = re.sub(r"(?:GMT|UTC) *(?=[+-])", "", cell)
    # It would also let a name in brackets outrank the offset before it.
    cell = re.sub(r"(:\d\d *[+-]\d\d:?\d\d) \([A-Za-z ]+\)$", r"\1", cell)
    with warnings.catch_warnings(action="error"):
        # It also fills in missing fields from a default, which two defaults give away.
        first, second = (
            parser.parse(
                cell, default=default, dayfirst=is_day_first and bool(date), tzinfos=offsets.NAMED
            )
            for default in _DEFAULTS
        )
    if first != second or (date and first.day != int(date[1 if is_day_first else 3])):
        raise ValueError("the date is incomplete, or in the other order")
    # Readings lie in the past, so a short year such as 75 is not 2075.
    is_next_century = str(first.year) not in cell and first.year > datetime.now(UTC).year
    return first.replace(year=first.year - 100) if is_next_century else first
