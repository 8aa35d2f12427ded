"""Getting at what a file holds: compressed files, workbooks, Parquet and R's data files."""

import bz2
import csv
import gzip
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from p2pgrid.files.stamps import clock_of
from p2pgrid.model.errors import UserError, needs_extra

MAX_BYTES = 4 << 30
# Workbooks and R's files cannot be read in parts.
MAX_WHOLE_BYTES = 256 << 20
MAX_WORKBOOK_CELLS = 10_000_000
MAX_PARQUET_CELLS = 200_000_000
# Tables shrink to a fiftieth or so. Up to the floor, any ratio is harmless.
MAX_EXPANSION, _EXPANSION_FLOOR_BYTES = 200, 16 << 20
_ZIP = b"PK\3\4"
_FILLED_CELL = re.compile(rb'[<:]c r="([A-Z]{1,3})(\d{1,9})"[^/>]*>')
_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


class Content(NamedTuple):
    """Delimited text, or else Parquet."""

    path: Path
    is_parquet: bool
    # The name of the table that was taken from an R file.
    title: str = ""


def unpack(path: Path, scratch: Path, tell: Callable[[str], None]) -> Content:
    """Whatever has to be expanded or converted is written to the folder `scratch`."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise UserError(f"{path} is a pipe or a device: save its data to a file first")
    _check_size(path, path.stat().st_size, MAX_BYTES)
    inner = path
    with _blaming_damage(path):
        if packed := _packed(path, path):
            inner = _expanded(path, packed, scratch / "expanded")
            if again := _packed(path, inner):
                again.close()
                raise UserError(f"{path} is compressed twice over: unpack it first")
        magic = _magic(inner)
        if magic.startswith(b"\xd0\xcf\x11\xe0"):
            raise UserError(f"{path} is a workbook of the old kind or is locked: save it as xlsx")
        if magic.startswith(_ZIP):
            return Content(_workbook_as_csv(path, inner, scratch / "sheet.csv", tell), False)
        if magic.startswith((b"RDX2\n", b"RDX3\n", b"X\n\0\0\0")):
            return _r_table_as_parquet(path, inner, scratch / "table.parquet", tell)
    return Content(inner, magic.startswith(b"PAR1"))


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


@contextmanager
def _blaming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as e:
        if getattr(e, "errno", None):
            raise
        raise UserError(f"{path} is a workbook or archive that cannot be opened: {e}") from e


def _check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(f"{path} holds over {limit >> 20:,} MiB: split it")


def check_expansion(path: Path, size: int, limit: int = MAX_BYTES) -> None:
    _check_size(path, size, limit)
    if size > max(_EXPANSION_FLOOR_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise UserError(
            f"{path} expands to over {MAX_EXPANSION} times its size: save it uncompressed"
        )


def _packed(path: Path, inner: Path) -> IO[bytes] | None:
    magic = _magic(inner)
    if not magic.startswith(_ZIP):
        return next((read(inner) for m, read in _UNPACKERS.items() if magic.startswith(m)), None)
    with zipfile.ZipFile(inner) as archive:
        names = [n for n in archive.namelist() if not (n.endswith("/") or n.startswith("__MACOSX"))]
        if "[Content_Types].xml" in names:
            return None
        if len(names) != 1:
            raise UserError(f"{path} holds {len(names)} files: unpack it, and give one at a time")
        check_expansion(path, archive.getinfo(names[0]).file_size)
        return archive.open(names[0])


def _expanded(path: Path, packed: IO[bytes], out: Path) -> Path:
    with packed, out.open("wb") as file:
        while block := packed.read(1 << 20):
            file.write(block)
            check_expansion(path, file.tell())
    return out


def _workbook_as_csv(path: Path, inner: Path, out: Path, tell: Callable[[str], None]) -> Path:
    with needs_extra("analysis", "reading a workbook"):
        from python_calamine import CalamineError, CalamineWorkbook

    with zipfile.ZipFile(inner) as archive:
        check_expansion(path, sum(entry.file_size for entry in archive.filelist), MAX_WHOLE_BYTES)
        for name in archive.namelist():
            if "worksheets/" in name and _extent(archive.read(name)) > MAX_WORKBOOK_CELLS:
                raise UserError(f"{path} spans over {MAX_WORKBOOK_CELLS:,} cells: save it as CSV")
    try:
        with inner.open("rb") as source, CalamineWorkbook.from_filelike(source) as book:
            sheets = map(partial(book.get_sheet_by_name, load_merged_cells=False), book.sheet_names)
            sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
            if len(book.sheet_names) > 1:
                tell(f"{path}: of {len(book.sheet_names)} sheets, read the largest, {sheet.name!r}")
            with out.open("w", encoding="utf-8", newline="") as file:
                rows = sheet.iter_rows() if sheet.height else ()
                csv.writer(file).writerows(map(_spelled, row) for row in rows)
    except CalamineError as error:
        raise UserError(f"{path} is a workbook that cannot be opened: {error}") from error
    return out


def _extent(sheet: bytes) -> int:
    """A sheet is loaded as a full rectangle, so one far cell could use up the memory."""
    rows = columns = 0
    for letters, digits in map(re.Match.groups, _FILLED_CELL.finditer(sheet)):
        # Base 36 puts columns in order.
        rows, columns = max(rows, int(digits)), max(columns, int(letters, 36))
    return rows * sum((columns // 36**n % 36 - 9) * 26**n for n in range(3) if columns >= 36**n)


def _spelled(cell: object) -> str:
    """Workbooks keep times as fractions of a day, which miss the second by a little."""
    if isinstance(cell, datetime):
        moment = pd.Timestamp(cell).round("10ms")
        if moment.year <= 1900:
            return _spelled(timedelta(days=1, hours=moment.hour, minutes=moment.minute))
        return moment.isoformat().removesuffix("T00:00:00")
    if isinstance(cell, time):
        cell = pd.Timedelta(cell.isoformat())
    if isinstance(cell, timedelta):
        return clock_of(cell)
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _r_table_as_parquet(path: Path, inner: Path, out: Path, tell: Callable[[str], None]) -> Content:
    with needs_extra("analysis", "reading an R data file"):
        import rdata

    _check_size(path, inner.stat().st_size, MAX_WHOLE_BYTES)
    classes = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "POSIXct": lambda seconds, _: pd.to_datetime(seconds, unit="s", utc=True).round("us").array,
        "Date": lambda days, _: pd.to_datetime(days, unit="D").array,
    }
    try:
        with warnings.catch_warnings(action="ignore"):
            found = rdata.conversion.convert(rdata.parser.parse_file(inner), classes)
        objects = found if isinstance(found, dict) else {"": found}
        tables = {str(name): t for name, t in objects.items() if isinstance(t, pd.DataFrame)}
        # Defra adds tables of means, whose names extend that of the hourly one.
        name = min(tables, key=lambda name: (-len(tables[name]), len(name)), default=None)
        if name is not None:
            pq.write_table(pa.Table.from_pandas(tables[name], preserve_index=False), out)
    except Exception as error:  # The parser has no error type of its own.
        raise UserError(f"{path} cannot be read as R data: {str(error)[:100]!r}") from error
    if name is None:
        raise UserError(f"{path} holds no data frame")
    if others := sorted(tables.keys() - {name}):
        tell(f"{path}: read the table {name}, and left out {', '.join(others)}")
    return Content(out, True, name)
