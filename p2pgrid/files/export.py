"""Writing a tidy table, part by part."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, TextIO

import numpy as np
from numpy.typing import NDArray

from p2pgrid.files import geojson, spreadsheet
from p2pgrid.files.atomic import check_folder, replacing
from p2pgrid.model import flags
from p2pgrid.model.datasets import Station
from p2pgrid.model.errors import UserError, needs_extra
from p2pgrid.model.rows import Column, Rows, Table, is_text
from p2pgrid.model.times import iso

_NEEDS_QUOTES = re.compile(r'[",;\r\n\t]')


Format = Literal["csv", "parquet", "geojson", "openair"]
_SUFFIXES: dict[str, Format] = {".csv": "csv", ".parquet": "parquet", ".geojson": "geojson"}
_OPENAIR_NAMES = {
    "date": "date_2",
    "site": "site_2",
    "pm25": "pm2.5",
    "temp": "air_temp",
    "lat": "latitude",
    "lon": "longitude",
}


def format_of(path: Path | None, given: Format | None) -> Format:
    if path is None:
        if given == "parquet":
            raise UserError("Parquet needs a file: add -o OUT.parquet")
        return given or "csv"
    by_name = _SUFFIXES.get(path.suffix.lower())
    if given and by_name not in (None, "csv" if given == "openair" else given):
        raise UserError(f"{path} is not named as a file of the format {given} is")
    if (kind := given or by_name) is None:
        raise UserError(
            f"cannot tell the format of {path}: end its name with {', '.join(_SUFFIXES)}"
        )
    return kind


def check_apart(path: Path, sources: Iterable[Path | str]) -> None:
    files = [source for source in sources if isinstance(source, Path) and source.exists()]
    if path.exists() and any(map(path.samefile, files)):
        raise UserError(f"{path} is the source itself: choose another name for the output")


def check_table(path: Path, sources: Iterable[Path | str]) -> None:
    """A name that will not do is better found before the work."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise UserError(f"{path} must end with .csv or .parquet")
    if path.is_dir():
        raise UserError(f"{path} is a folder: name a file for the output")
    check_folder(path)
    check_apart(path, sources)


def write(
    tables: Iterator[Table], path: Path, kind: Format, stations: Mapping[str, Station]
) -> int:
    """`tables` is at least one table, all with the same columns. Returns the number of rows."""
    with replacing(path) as draft:
        if kind == "parquet":
            return _write_parquet(tables, draft)
        with draft.open("w", encoding="utf-8", newline="") as file:
            return write_text(tables, file, kind, stations)


def write_text(
    tables: Iterator[Table], file: TextIO, kind: Format, stations: Mapping[str, Station]
) -> int:
    tables = itertools.chain([next(tables)], tables)  # Any refusal comes before the first byte.
    if kind == "geojson":
        return geojson.write(tables, file, stations)
    if kind == "openair":
        return write_csv(map(_for_openair, tables), file, ("date", "site"), _as_r_reads)
    return write_csv(tables, file)


def _for_openair(table: Table) -> Table:
    """openair knows no flags, and would average what they rule out."""
    rows = table.rows
    columns = {
        _OPENAIR_NAMES.get(name, name): column if is_text(column) else flags.usable(rows, name)
        for name, column in rows.columns.items()
        if name == flags.quantity_of(name)
    }
    return Table(table.stations, Rows(rows.times_us, columns))


def _as_r_reads(time_us: int) -> str:
    return iso(time_us).replace("T", " ").removesuffix("Z")


def write_csv(
    tables: Iterator[Table],
    file: TextIO,
    keys: tuple[str, str] = ("time", "station"),
    spell_time: Callable[[int], str] = iso,
) -> int:
    first, count = next(tables), 0
    file.write(",".join(map(text_cell, [*keys, *first.rows.columns])) + "\n")
    for stations, rows in itertools.chain([first], tables):
        times, which = np.unique(rows.times_us, return_inverse=True)
        columns = [_pick(list(map(spell_time, times.tolist())), which)]
        columns += map(_cells, [stations, *rows.columns.values()])
        file.writelines(f"{line}\n" for line in map(",".join, zip(*columns, strict=True)))
        count += len(rows)
    return count


def _cells(column: Column) -> list[str]:
    """Measurements repeat, so each distinct value is formatted once."""
    if is_text(column):
        cells = {text: text_cell(text or "") for text in set(column)}
        return [cells[text] for text in column]
    values, which = np.unique(column, return_inverse=True)
    return _pick(["" if value != value else repr(value) for value in values.tolist()], which)


def _pick(cells: list[str], which: NDArray[np.intp]) -> list[str]:
    picked: list[str] = np.array(cells, object)[which].tolist()
    return picked


def text_cell(text: str) -> str:
    text = spreadsheet.escape(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _write_parquet(tables: Iterator[Table], path: Path) -> int:
    with needs_extra("analysis", "writing Parquet"):
        import pyarrow as pa
        import pyarrow.parquet as pq

    def to_arrow(table: Table) -> pa.Table:
        columns = {"station": table.stations, **table.rows.columns}
        arrays = {
            name: pa.array(
                values, pa.string() if is_text(values) else pa.float64(), from_pandas=True
            )
            for name, values in columns.items()
        }
        return pa.table(
            {"time": pa.array(table.rows.times_us, pa.timestamp("us", "UTC")), **arrays}
        )

    first, count = to_arrow(next(tables)), 0
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in itertools.chain([first], map(to_arrow, tables)):
            writer.write_table(table)
            count += len(table)
    return count
