"""Finding the header of delimited text, below any titles."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TextIO

from p2pgrid.files import measures, recognition, spreadsheet, stamps
from p2pgrid.files.cells import MISSING
from p2pgrid.files.recognition import Match
from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import MAX_COLUMNS

MAX_LINE_CHARS = 32_768
_HEADER_WITHIN_LINES = 50
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_BLANK = "", "-"
# A date, and then a value and a flag for each hour.
AIRBASE_FIELDS = 49


class Header(NamedTuple):
    headings: list[str]
    match: Match
    # The rows above it.
    titles: list[list[str]]
    separator: str = ""
    lines_before_data: int = 0


class Sought(NamedTuple):
    """The kind of table that a file should hold."""

    recognise: Callable[[list[str]], Match | None] = recognition.recognise
    needs: str = "a time column, or with station, lat, lon"


DATA = Sought()


def tidied(headings: list[str]) -> list[str]:
    cleaned = (" ".join(heading.lstrip("\ufeff").split()) for heading in headings)
    return [spreadsheet.unescape(heading) if heading.strip(",") else "" for heading in cleaned]


def check_width(path: Path, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise UserError(f"{path} has {columns} columns, and the limit is {MAX_COLUMNS}")


def no_header(
    path: Path, likeliest: list[str], within: str = "", sought: Sought = DATA
) -> UserError:
    found = f": the likeliest has {', '.join(likeliest)[:120]}" if len(likeliest) > 1 else ""
    return UserError(f"{path} has no header with {sought.needs}{within}{found}")


def find(path: Path, file: TextIO, sought: Sought = DATA) -> Header:
    lines = [file.readline(MAX_LINE_CHARS) for _ in range(_HEADER_WITHIN_LINES + 1)]
    split = {separator: [_cells(line, separator) for line in lines] for separator in ",;\t|"}
    found: list[Header] = []
    for number in range(_HEADER_WITHIN_LINES):
        for separator, rows in split.items():
            headings, titles = tidied(rows[number]), rows[:number]
            filled = list(filter(None, headings))
            if len(filled) == AIRBASE_FIELDS and _is_airbase(filled) and not found:
                return Header(*recognition.airbase(), titles, separator, number)
            if len(headings) < 2 or not filled or any(_DATE.match(cell) for cell in filled):
                continue
            if found and any(map(_NUMBER.fullmatch, filled)):
                continue
            if _has_row_names(headings, rows[number + 1]):
                headings.insert(0, "")
            if not headings[0] and _DATE.match("".join(rows[number + 1][:1])):
                headings[0] = "" if recognition.recognise(headings) else "time"  # pandas' index.
            if sum(map(bool, headings)) > 1 and (match := sought.recognise(headings)):
                if has_units := _is_units(rows[number + 1], match):
                    headings = _with_units(headings, rows[number + 1], match)
                found.append(Header(headings, match, titles, separator, number + 1 + has_units))
    if not found:
        likeliest = max((row for rows in split.values() for row in rows), key=len)
        within = f", in its first {_HEADER_WITHIN_LINES} lines" if lines[-1] else ""
        raise no_header(path, likeliest, within, sought)
    # A title such as "Date, printed today" also has a time column, but fewer others.
    header = max(found, key=lambda header: sum(map(bool, header.headings)))
    check_width(path, len(header.headings))
    return header


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _is_airbase(cells: list[str]) -> bool:
    flags = {cell.lstrip("-") for cell in cells[2::2]}
    is_numbers = all(map(_NUMBER.fullmatch, cells[1:]))
    return bool(_DATE.fullmatch(cells[0])) and is_numbers and flags <= set("01234")


def _is_units(row: list[str], match: Match) -> bool:
    """It has no time and no number. Units that are not known count if it has no station either."""
    times, stations = (
        [
            cell
            for n, cell in enumerate(row)
            if n in match.roles.get(role, ()) and cell not in _BLANK
        ]
        for role in ("time", "station")
    )
    words = [cell for cell in row if cell not in _BLANK]
    if not any(row) or any(map(_NUMBER.fullmatch, row)) or not all(map(stamps.is_remark, times)):
        return False
    if "time" not in match.roles:
        return not stations and all(map(measures.is_unit, words))
    return any(map(measures.is_unit, words)) or not (times or stations or " " in "".join(words))


def _with_units(headings: list[str], row: list[str], match: Match) -> list[str]:
    """A unit joins its heading only where it may convert values, or tells two columns apart."""
    named = list(headings)
    for n, (heading, unit) in enumerate(zip(headings, row, strict=False)):
        is_converted = measures.grid_name(heading) in measures.UNITS or (n,) == match.roles.get(
            "value"
        )
        if (
            (is_converted or headings.count(heading) > 1)
            and heading
            and unit.lower() not in MISSING
        ):
            named[n] = f"{heading} ({unit.strip('()[]')})"
    return named


def _has_row_names(headings: list[str], row: list[str]) -> bool:
    """R's write.table gives them no heading."""
    is_shifted = len(row) == len(headings) + 1 and row[0].isdigit() and _DATE.match(row[1])
    return bool(is_shifted) and headings[0].lower() in ("date", "time")
