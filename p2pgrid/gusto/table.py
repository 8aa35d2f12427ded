"""A text table of numbers along a spectral axis, with whatever stands above and below it.

The last line of numbers gives the separator and the width. The axis is the column headed so, or
else the first; or it is the first row, where each further row is a spectrum.
"""

import csv
import gzip
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from p2pgrid.gusto.setup import AxisUnit
from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import Floats

MAX_BYTES = 64 * 1024 * 1024
_MAX_HEADER_LINES = 500
_MAX_LABELS = 3
_MIN_ROW_PIXELS = 30
_NUMBER = re.compile(r"[+\-\u2212]?(\d+([.,' \u2019\u00a0\u202f]\d+)*\.?|\.\d+)([eEdD][+-]?\d+)?")
_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "-"})
_GROUPED = re.compile(r"\D?\d{1,3}([.,' \u2019\u00a0\u202f]\d{3})+")
_AXIS_HEADING = re.compile(r"\W*(wave|lambda|nm\b)", re.I)
_PIXEL_HEADING = re.compile(r"\W*(pixel|index|channel)\W*(number|no\.?)?$", re.I)
_UNIT_WORDS: dict[AxisUnit, str] = {
    "nm": r"(?<![a-z])nm\b",
    "angstrom": "ngstr|å",
    "cm-1": r"cm\^?-1|cm⁻¹|1/cm|wavenumber",
}


class Columns(NamedTuple):
    header: list[str]
    axis: Floats
    # Empty where there is no heading.
    names: list[str]
    # A row for each name. NaN where a cell is empty.
    values: Floats


def read_lines(path: Path) -> list[str]:
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a file")
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is not a whole gzip file: {error}") from error
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES >> 20} MiB: split it")
    if b"\0" in content:
        raise UserError(f"{path} is binary or UTF-16: save it as plain text")
    return content.decode("utf-8-sig", "replace").splitlines()


def read(path: Path) -> Columns:
    try:
        return _parse(read_lines(path))
    except (ValueError, csv.Error) as error:
        raise UserError(f"{path}: {error}") from error


def _split(lines: Iterable[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _is_number(cell: str) -> bool:
    return len(cell) < 60 and bool(_NUMBER.fullmatch(cell.strip()))


def _numeric_span(cells: list[str]) -> slice | None:
    """Where a line's numbers are, unless it is text."""
    where = [index for index, cell in enumerate(cells) if _is_number(cell)]
    if len(where) < 2 or (len(where) < _MIN_ROW_PIXELS and "".join(cells[: where[0]]).strip()):
        return None
    is_clean = len(where) >= sum(cell.strip().lower() not in _MISSING for cell in cells[where[0] :])
    return slice(where[0], where[-1] + 1) if is_clean and where[0] <= _MAX_LABELS else None


def _last_data_line(lines: list[str]) -> tuple[int, str, slice]:
    for index in range(len(lines) - 1, max(-1, len(lines) - _MAX_HEADER_LINES), -1):
        line = lines[index]
        # Beside a decimal point, a comma between numbers is the separator.
        for separator in "\t;|, " if "." in line else "\t;| ,":
            if separator in line and (span := _numeric_span(_split([line], separator)[0])):
                return index, separator, span
    raise ValueError("there is no table with wavelengths, values and nothing else in its rows")


def _parse(lines: list[str]) -> Columns:
    last, separator, span = _last_data_line(lines)
    above: list[list[str]] = []
    for line in lines[: min(last, _MAX_HEADER_LINES)]:
        found = _numeric_span(heading := _split([line], separator)[0])
        if found and (found.start <= span.start or found.stop - found.start >= _MIN_ROW_PIXELS):
            first = len(above)
            break
        above.append(heading)
    else:
        first = last
    line_numbers = [
        number
        for number, line in enumerate(lines[first : last + 1], first + 1)
        if line.strip(' \t;,|"')[:1] not in ("", "#") or number == first + 1
    ]
    rows = _split([lines[number - 1] for number in line_numbers], separator)
    if len(rows) < 2 or len(rows) != len(line_numbers):
        raise ValueError("it has under two rows of numbers, or a quote that is not closed")
    if _is_row_of_wavelengths(rows):
        return _by_row(lines[:first], rows, line_numbers)
    if not _is_number(rows[0][span.start]):  # Spectra may be headed by numbers.
        above.append(rows[0])
        first, rows, line_numbers = first + 1, rows[1:], line_numbers[1:]
    stop = max(span.stop, (_numeric_span(rows[0]) or span).stop)
    cells = _cut(rows, slice(span.start, stop), line_numbers)
    names = _headings(above, slice(span.start, stop))
    axis = next((index for index, name in enumerate(names) if _AXIS_HEADING.match(name)), 0)
    others = [i for i, name in enumerate(names) if i != axis and not _PIXEL_HEADING.match(name)]
    if not others:
        raise ValueError("it has wavelengths but no values")
    numbers = _numbers(cells, [row[axis] for row in cells], line_numbers).T
    return Columns(lines[:first], numbers[axis], [names[i] for i in others], numbers[others])


def _is_row_of_wavelengths(rows: list[list[str]]) -> bool:
    cells = rows[0][_numeric_span(rows[0]) or slice(0)]
    if len(cells) < _MIN_ROW_PIXELS or not all(map(_is_number, cells)):
        return False
    steps = np.diff(_numbers([cells], cells, [1])[0])
    is_counting = cells[0].strip() in ("0", "1") and (steps == 1).all()
    is_labelled = re.search("wave|nm", rows[0][0], re.I) and len(rows) > _MIN_ROW_PIXELS
    if is_counting or (is_labelled and _is_number(rows[1][0])):
        return False
    return bool((steps > 0).all() or (steps < 0).all())


def _by_row(header: list[str], rows: list[list[str]], line_numbers: list[int]) -> Columns:
    span = _numeric_span(rows[0]) or slice(0)
    # The row of wavelengths may lack the cells that stand over the labels.
    extra = max(0, (_numeric_span(rows[-1]) or span).stop - span.stop)
    rows[0] = [""] * extra + rows[0]
    span = slice(span.start + extra, span.stop + extra)
    cells = _cut(rows, span, line_numbers)
    numbers = _numbers(cells, cells[0], line_numbers)
    names = [" ".join(row[: span.start]).strip() for row in rows[1:]]
    return Columns([*header, " ".join(rows[0][: span.start])], numbers[0], names, numbers[1:])


def _cut(rows: list[list[str]], span: slice, line_numbers: list[int]) -> list[list[str]]:
    for row, number in zip(rows, line_numbers, strict=True):
        if len(row) != span.stop and (
            len(row) < span.stop or any(map(_is_number, row[span.stop :]))
        ):
            raise ValueError(f"line {number} has {len(row)} cells, and others have {span.stop}")
    return [row[span] for row in rows]


def _headings(above: list[list[str]], span: slice) -> list[str]:
    nearest = [cells for cells in above if "".join(cells).strip()][:-4:-1]
    # A spoilt first row of numbers must not hide the headings above it.
    for cells in sorted(nearest, key=lambda cells: _is_number(cells[-1])):
        names = [cell.strip() for cell in (cells[1:] if cells[0] == "#" else cells)]
        is_units = all(re.fullmatch(r"[\[(].*[\])]|", name) for name in names)
        if not is_units and len(names) >= span.stop and not any(names[span.stop + 1 :]):
            return names[span]
    return [""] * (span.stop - span.start)


def _numbers(rows: list[list[str]], axis: list[str], line_numbers: list[int]) -> Floats:
    try:
        return np.array(rows, float)
    except ValueError:
        pass
    # Wavelengths are never grouped in thousands without having decimals too, so they tell the mark.
    marks = re.findall("[.,]", next((cell for cell in axis if re.search("[.,]", cell)), ""))
    mark = marks[-1] if marks else "." if any("." in "".join(row) for row in rows) else ","
    return np.array(
        [[_number(c, mark, n) for c in row] for row, n in zip(rows, line_numbers, strict=True)]
    )


def _number(cell: str, mark: str, line_number: int) -> float:
    plain = cell.strip().lower().replace("\u2212", "-")
    if plain in _MISSING:
        return np.nan
    whole, _, fraction = plain.partition(mark)
    if _GROUPED.fullmatch(whole):
        whole = re.sub(r"[^\d-]", "", whole)
    try:
        if "." in whole:
            raise ValueError
        return float((f"{whole}.{fraction}" if mark in plain else whole).replace("d", "e"))
    except ValueError:
        raise ValueError(
            f"line {line_number}: {cell[:40]!r} is not a number with the decimal mark {mark!r}"
        ) from None


def in_nm(
    table: Columns, path: Path, range_nm: tuple[float, float], unit: AxisUnit | None = None
) -> Columns:
    """With a rising axis in nm. Its unit is the one with which it reaches the fit's range."""
    keep = np.isfinite(table.axis) & (table.axis > 0)
    axis = table.axis[keep]
    readings: dict[AxisUnit, Floats] = {"nm": axis, "angstrom": axis / 10, "cm-1": 1e7 / axis}
    units = [
        name
        for name, nm in readings.items()
        if unit in (name, None) and (nm < range_nm[1]).any() and (nm > range_nm[0]).any()
    ]
    if len(units) > 1:
        header = " ".join(table.header).lower()
        units = [name for name in units if re.search(_UNIT_WORDS[name], header)] or units
    span = f"{np.nanmin(table.axis):g} to {np.nanmax(table.axis):g}"
    if not units:
        raise UserError(
            f"{path} runs from {span}, which misses range_nm, {range_nm[0]:g} to {range_nm[1]:g}"
        )
    if len(units) > 1:
        raise UserError(
            f"{path} runs from {span}, in {' or '.join(units)}: put the unit in its heading"
        )
    order = np.argsort(readings[units[0]], kind="stable")
    return table._replace(axis=readings[units[0]][order], values=table.values[:, keep][:, order])
