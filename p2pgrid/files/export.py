"""Writing a tidy table, part by part."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from p2pgrid.files import spreadsheet
from p2pgrid.files.atomic import replacing
from p2pgrid.model.errors import UserError, needs_extra
from p2pgrid.model.rows import Column, Table, is_text
from p2pgrid.model.times import iso

_NEEDS_QUOTES = re.compile(r'[",;\r\n\t]')


def write(tables: Iterator[Table], path: Path) -> int:
    """`tables` is at least one table, all with the same columns. Returns the number of rows."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise UserError(f"cannot tell the format of {path}: end its name with .csv or .parquet")
    with replacing(path) as draft:
        if suffix == ".parquet":
            return _write_parquet(tables, draft)
        with draft.open("w", encoding="utf-8", newline="") as file:
            return write_csv(tables, file)


def write_csv(tables: Iterator[Table], file: TextIO) -> int:
    first, count = next(tables), 0
    file.write(",".join(map(_text_cell, ["time", "station", *first.rows.columns])) + "\n")
    for stations, rows in itertools.chain([first], tables):
        times, which = np.unique(rows.times_us, return_inverse=True)
        columns = [_pick([iso(time) for time in times.tolist()], which)]
        columns += map(_cells, [stations, *rows.columns.values()])
        file.writelines(f"{line}\n" for line in map(",".join, zip(*columns, strict=True)))
        count += len(rows)
    return count


def _cells(column: Column) -> list[str]:
    """Measurements repeat, so each distinct value is formatted once."""
    if is_text(column):
        cells = {text: _text_cell(text or "") for text in set(column)}
        return [cells[text] for text in column]
    values, which = np.unique(column, return_inverse=True)
    return _pick(["" if value != value else repr(value) for value in values.tolist()], which)


def _pick(cells: list[str], which: NDArray[np.intp]) -> list[str]:
    picked: list[str] = np.array(cells, object)[which].tolist()
    return picked


def _text_cell(text: str) -> str:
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
