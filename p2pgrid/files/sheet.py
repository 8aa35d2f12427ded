"""A file's table as parts of cells, which can be gone through more than once."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from p2pgrid.files import containers, header, layouts, recognition, spreadsheet, stamps
from p2pgrid.files.cells import CellError
from p2pgrid.files.spill import Spill
from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import MAX_TEXT_CHARS, Ints

PART_ROWS = 300_000
_PART_CELLS = 3_000_000
# Rows may end in a few empty fields that the header lacks.
_SPARE_FIELDS = 3
# PurpleAir's logger leaves these at the end of a line when it restarts.
_PADDING = "\x1a"

Tell = Callable[[str], None]
# Hears the share of the file that has been read, from 0 to 1.
Progress = Callable[[float], None]


class Cells(NamedTuple):
    """Cells repeat, so each distinct one is interpreted once."""

    distinct: list[str]
    which: Ints

    def each(self, meaning: Callable[[str], object]) -> NDArray[np.object_]:
        return np.array(list(map(meaning, self.distinct)), object)[self.which]

    def joined(self, other: "Cells") -> "Cells":
        which, pairs = pd.factorize(self.which * len(other.distinct) + other.which)
        both = (divmod(pair, len(other.distinct)) for pair in pairs.tolist())
        return Cells([f"{self.distinct[a]} {other.distinct[b]}" for a, b in both], which)


@dataclass
class Part:
    path: Path
    # Its columns are numbered. It is indexed by line of the file, or by row for Parquet.
    frame: pd.DataFrame
    is_typed: bool

    def __len__(self) -> int:
        return len(self.frame)

    def cells(self, *columns: int) -> Cells:
        """As text, in order of appearance. Those of several columns are joined by spaces."""
        if not columns:
            return Cells([""], np.zeros(len(self), np.int64))
        if len(columns) > 1:
            return self.cells(*columns[:-1]).joined(self.cells(columns[-1]))
        which, found = pd.factorize(self.frame[columns[0]], use_na_sentinel=False)
        cells = found.astype("str").fillna("")
        if pd.api.types.is_float_dtype(found):
            cells = cells.str.removesuffix(".0")
        if not self.is_typed:
            cells = cells.str.strip().str.rstrip(_PADDING)
        return Cells(cells.to_numpy(object).tolist(), which)

    def text(self, name: str, *columns: int) -> Cells:
        cells = self.cells(*columns)
        with self.blaming(name, cells):
            if long := next((cell for cell in cells.distinct if len(cell) > MAX_TEXT_CHARS), None):
                raise CellError(long, f"is over {MAX_TEXT_CHARS} characters long")
            if binary := next((cell for cell in cells.distinct if "\0" in cell), None):
                raise CellError(binary, "has a NUL character")
        if self.is_typed:
            return cells
        return Cells(list(map(spreadsheet.unescape, cells.distinct)), cells.which)

    @contextmanager
    def blaming(self, name: str, cells: Cells) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            is_bad = cells.which == cells.distinct.index(error.cell)
            raise self.fault(is_bad, f"{name} {error.cell[:60]!r} {error}") from error

    def fault(self, is_bad: NDArray[np.bool_], problem: str) -> UserError:
        place = "row" if self.is_typed else "line"
        return UserError(
            f"{self.path}, {place} {self.frame.index[int(is_bad.argmax())]}: {problem}"
        )

    def refuse(self, is_bad: NDArray[np.bool_], problem: str) -> None:
        if is_bad.any():
            raise self.fault(is_bad, problem)


class Sheet:
    def __init__(
        self, path: Path, scratch: Path, tell: Tell, sought: header.Sought = header.DATA
    ) -> None:
        self.path, self.scratch = path, scratch
        self.rows = 0
        # The columns that have no heading, but something in them.
        self.unnamed: set[int] = set()
        self._tell, self._told = tell, set[str]()
        self._content = content = containers.unpack(path, scratch, tell)
        self._spill = Spill[pd.DataFrame](scratch / "cells")
        with self._reading():
            if content.is_parquet:
                self.header = self._parquet_header()
            else:
                with content.path.open(encoding="utf-8-sig") as file:
                    self.header = header.find(path, file, sought)
        self.layout, self.roles = self.header.match

    def note(self, remark: str, line: object = None) -> None:
        """Each remark is made once, however many parts give cause."""
        if remark not in self._told:
            self._told.add(remark)
            self._tell(f"{self.path}{f', line {line}' if line else ''}: {remark}")

    def load(self, progress: Progress) -> None:
        """Parses text once. It comes before `parts`."""
        if not self._content.is_parquet:
            with self._reading():
                for frame in self._csv_frames(progress):
                    if len(frame):
                        self._spill.add(frame)
                        self.rows += len(frame)
        if not self.rows:
            raise UserError(f"{self.path} has a header but no rows")

    def parts(self, columns: list[int] | None = None) -> Iterator[Part]:
        """They have at least the given columns."""
        is_typed = self._content.is_parquet
        with self._reading():
            for frame in self._parquet_frames(columns) if is_typed else self._spill:
                yield Part(self.path, frame, is_typed)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError as error:
            raise UserError(f"{self.path} is not UTF-8 text: save it as CSV UTF-8") from error
        except (ValueError, OverflowError, pa.ArrowException, csv.Error, OSError) as error:
            cause = " ".join(str(error).rpartition("C error: ")[2].split())
            raise UserError(f"{self.path} cannot be read as a table: {cause}") from error

    def _parquet_header(self) -> header.Header:
        shape = pq.read_metadata(self._content.path)
        header.check_width(self.path, shape.num_columns)
        if shape.num_rows * shape.num_columns > (limit := containers.MAX_PARQUET_CELLS):
            raise UserError(f"{self.path} has over {limit:,} cells: split it")
        groups = map(shape.row_group, range(shape.num_row_groups))
        containers.check_expansion(self.path, sum(group.total_byte_size for group in groups))
        schema = shape.schema.to_arrow_schema()
        if nested := next((field.name for field in schema if pa.types.is_nested(field.type)), None):
            raise UserError(f"{self.path}: the column {nested[:60]!r} is nested: flatten it")
        self.rows = shape.num_rows
        headings = header.tidied([name.replace("__index_level_0__", "") for name in schema.names])
        if headings[-1:] == [""] and pa.types.is_timestamp(schema.types[-1]):  # pandas' index.
            headings[-1] = "" if recognition.recognise(headings) else "time"
        if not (match := recognition.recognise(headings, self._content.title)):
            raise header.no_header(self.path, headings)
        return header.Header(headings, match, [])

    def _parquet_frames(self, columns: list[int] | None) -> Iterator[pd.DataFrame]:
        # As a dictionary, a long text takes its room once and not for every row.
        schema = pq.read_schema(path := self._content.path)
        texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
        with pq.ParquetFile(path, read_dictionary=texts, pre_buffer=False) as file:
            names, start = file.schema_arrow.names, 1
            if len(set(names)) < len(names):
                raise UserError(f"{self.path} has two columns of one name: rename or remove one")
            numbers = sorted(set(columns or range(len(names))))
            wanted = [names[number] for number in numbers]
            for batch in file.iter_batches(part_rows(len(names)), None, wanted, False):
                frame = batch.to_pandas(
                    ignore_metadata=True, integer_object_nulls=True, use_threads=False
                ).set_axis(numbers, axis="columns")
                frame.index += start
                start += len(frame)
                yield frame

    def _csv_frames(self, progress: Progress) -> Iterator[pd.DataFrame]:
        is_airbase = self.layout is layouts.AIRBASE
        width = header.AIRBASE_FIELDS if is_airbase else len(self.header.headings)
        path, skipped = self._content.path, self.header.lines_before_data
        with path.open("rb") as binary, TextIOWrapper(binary, "utf-8-sig") as file:
            for _ in range(skipped):
                file.readline(header.MAX_LINE_CHARS)
            for frame in pd.read_csv(
                file,
                sep=self.header.separator,
                names=range(width + _SPARE_FIELDS),
                # Not "category", for which pandas would turn 007 into 7 and 1.250 into 1.25.
                dtype="str",
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                chunksize=part_rows(width),
            ):
                if not isinstance(frame.index, pd.RangeIndex):  # A long first row does this.
                    raise UserError(
                        f"{self.path}, line {skipped + 1}: more fields than the header has"
                    )
                frame.index += skipped + 1
                data = self._data(frame, width)
                yield _by_hour(data) if is_airbase else data
                progress(binary.tell() / path.stat().st_size)
            binary.seek(max(0, path.stat().st_size - header.MAX_LINE_CHARS))
            last_line = re.split(b"[\r\n]", binary.read())[-1]
        named = len(np.trim_zeros(np.array(self.header.headings) != "", "b"))
        is_short = last_line.count(self.header.separator.encode()) < named - 1
        if is_short and last_line.strip().lower() not in (b"", b"end"):
            self.note("the last line is short of fields, so the file may have been cut off")

    def _data(self, frame: pd.DataFrame, width: int) -> pd.DataFrame:
        """Without empty rows, remarks, and the headers of exports that were joined end to end."""
        filled, is_header = np.zeros(len(frame), np.int16), np.ones(len(frame), bool)
        headings = dict(enumerate(self.header.headings))
        for number in range(frame.shape[1]):
            (codes, cells), heading = pd.factorize(frame[number]), headings.get(number, "")
            frame[number] = pd.Categorical.from_codes(codes, cells, validate=False)
            bare = cells.str.strip(None if heading else ", \t")
            is_filled = np.asarray(bare != "")[codes]
            filled += is_filled
            if number >= width:
                Part(self.path, frame, False).refuse(is_filled, "more fields than the header has")
            elif not heading and is_filled.any():
                self.unnamed.add(number)
            elif heading and number:
                is_header &= np.asarray(bare == heading)[codes]
            if (has_break := np.asarray(cells.str.contains("\n", regex=False))).any():
                line = frame.index[int(has_break[codes].argmax())]
                self.note("a quoted cell runs over several lines", line)
        is_data = (filled > 0) & ~is_header
        if "time" in self.roles and (is_lone := filled == 1).any():
            lone = pd.Series(
                frame[is_lone].to_numpy(object).sum(1), frame.index[is_lone]
            ).str.strip()
            remarks = list(filter(stamps.is_remark, lone.unique()))
            is_data[is_lone] &= ~lone.isin(remarks).to_numpy()
            for remark in [cell for cell in remarks if cell.lower() != "end"][:3]:
                self.note(f"left out the remark {remark[:60]!r}", (lone == remark).idxmax())
        return frame.iloc[:, :width] if is_data.all() else frame.iloc[is_data, :width]


def part_rows(width: int) -> int:
    return min(PART_ROWS, _PART_CELLS // width)


def _by_hour(days: pd.DataFrame) -> pd.DataFrame:
    cells = days.to_numpy(object)
    clock = np.tile([f"{hour:02}:00" for hour in range(24)], len(days))
    columns = cells[:, 0].repeat(24), clock, cells[:, 1::2].ravel(), cells[:, 2::2].ravel()
    return pd.DataFrame(dict(enumerate(columns)), days.index.repeat(24), dtype="category")
