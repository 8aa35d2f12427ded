"""One station's readings as columns, and the packed form in which they travel and rest."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from p2pgrid.model import deltas
from p2pgrid.model.errors import MalformedError
from p2pgrid.model.nodes import Position
from p2pgrid.model.times import EARLIEST_US, LATEST_US

FORMAT_VERSION = 1
MAX_COLUMNS = 200
MAX_COLUMN_NAME_CHARS = 100
MAX_TEXT_CHARS = 1000
# A column that is 1 where a reading's time is only a guess.
UNDATED = "undated"
# A column of the seconds that a row's values are means over, where that is more than an hour.
PERIOD = "period_s"
# No measurement is larger, and sums of anything smaller stay finite.
MAX_MAGNITUDE = 1e30
BATCH_ROWS = 4096
BATCH_BYTES = 256 * 1024
_MAX_UNPACKED_BYTES = 8 * 1024 * 1024
# For fewer rows, steps save no bytes and take several times as long.
_FEWEST_TO_SQUEEZE = 8

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
# Missing is NaN in a column of numbers and None in a column of text.
Column = Floats | NDArray[np.object_]

_Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT_CHARS)]
_Decimals = Annotated[int, msgspec.Meta(ge=0, le=deltas.MAX_DECIMALS)]
# Doubles, or the decimal places of a column that is among the steps, or text.
_Cells = bytes | _Decimals | Annotated[list[_Text | None], msgspec.Meta(max_length=BATCH_ROWS)]


class _Packed(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    version: Annotated[int, msgspec.Meta(ge=1, le=FORMAT_VERSION)]
    times: bytes | deltas.Steps
    columns: Annotated[dict[str, _Cells], msgspec.Meta(max_length=MAX_COLUMNS)]


_DECODER = msgspec.msgpack.Decoder(_Packed)


def is_column_name(name: str) -> bool:
    reserved = name.lower() in ("time", "station")
    return 0 < len(name) <= MAX_COLUMN_NAME_CHARS and name.isprintable() and not reserved


def is_text(column: Column) -> bool:
    return column.dtype.hasobject


@dataclass(frozen=True)
class Rows:
    times_us: Ints
    columns: dict[str, Column]

    def __len__(self) -> int:
        return len(self.times_us)

    def __getitem__(self, which: slice | Ints | NDArray[np.bool_]) -> "Rows":
        return Rows(self.times_us[which], {name: v[which] for name, v in self.columns.items()})

    def between(self, start_us: int, end_us: int) -> "Rows":
        return self[(self.times_us >= start_us) & (self.times_us < end_us)]

    def numbers(self, name: str) -> Floats:
        """A column's numbers, all NaN if it is absent or holds text."""
        column = self.columns.get(name)
        if column is None or is_text(column):
            return np.full(len(self), np.nan)
        return np.asarray(column, np.float64)

    def texts(self, name: str) -> NDArray[np.object_]:
        """A column's text, all None if it is absent or holds numbers."""
        column = self.columns.get(name)
        if column is None or not is_text(column):
            return np.full(len(self), None, object)
        return np.asarray(column, object)

    @property
    def fixes(self) -> Floats:
        """(lat, lon) of each reading that has a position."""
        fixes = np.column_stack([self.numbers("lat"), self.numbers("lon")])
        known: Floats = fixes[~np.isnan(fixes).any(axis=1)]
        return known

    @property
    def last_position(self) -> Position | None:
        return next((Position(*fix) for fix in self.fixes[-1:].tolist()), None)

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> Self:
        columns: dict[str, Column] = {}
        for name in dict.fromkeys(name for part in parts for name in part.columns):
            present = [part.columns[name] for part in parts if name in part.columns]
            texts = sum(map(is_text, present))
            if len(present) == len(parts) and texts in (0, len(parts)):
                columns[name] = np.concatenate(present, dtype=object if texts else np.float64)
                continue
            columns[name] = np.concatenate([part.numbers(name) for part in parts])
            if texts and np.isnan(columns[name]).all():
                columns[name] = np.concatenate([part.texts(name) for part in parts])
        return cls(np.concatenate([np.empty(0, np.int64), *(p.times_us for p in parts)]), columns)

    @property
    def size_bytes(self) -> int:
        """An upper bound on the packed size of the values."""
        return self.times_us.nbytes + sum(
            sum(4 * len(cell or "") + 3 for cell in column) if is_text(column) else column.nbytes
            for column in self.columns.values()
        )

    def batches(self) -> Iterator["Rows"]:
        """Consecutive slices that each fit in a message."""
        for start in range(0, len(self), BATCH_ROWS):
            batch = self[start : start + BATCH_ROWS]
            if len(batch) > 1 and batch.size_bytes > BATCH_BYTES:
                yield from batch[: len(batch) // 2].batches()
                yield from batch[len(batch) // 2 :].batches()
            else:
                yield batch

    def pack(self) -> bytes:
        times: bytes | deltas.Steps = self.times_us.astype("<i8").tobytes()
        decimals: dict[str, int | None] = {}
        if len(self) >= _FEWEST_TO_SQUEEZE:
            numbers = {name: v for name, v in self.columns.items() if not is_text(v)}
            times, places = deltas.squeeze(self.times_us, list(numbers.values()))
            decimals = dict(zip(numbers, places, strict=True))
        columns = {name: _cells(v, decimals.get(name)) for name, v in self.columns.items()}
        return zlib.compress(msgspec.msgpack.encode(_Packed(FORMAT_VERSION, times, columns)), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        try:
            inflater = zlib.decompressobj()
            body = inflater.decompress(packed, _MAX_UNPACKED_BYTES)
            if not inflater.eof:
                raise ValueError("cut short or too large")
            times_us, columns = _columns(_DECODER.decode(body))
        except (ValueError, zlib.error) as error:
            raise MalformedError(f"unreadable rows: {error}") from error
        return cls(times_us, columns)


def _cells(column: Column, decimals: int | None) -> _Cells:
    if decimals is not None:
        return decimals
    return column.tolist() if is_text(column) else column.astype("<f8", copy=False).tobytes()


def _columns(packed: _Packed) -> tuple[Ints, dict[str, Column]]:
    decimals = {name: cells for name, cells in packed.columns.items() if isinstance(cells, int)}
    if isinstance(packed.times, deltas.Steps):
        times_us, values = deltas.expand(
            packed.times, list(decimals.values()), _MAX_UNPACKED_BYTES // 8
        )
        expanded = iter(values)
    elif decimals:
        raise ValueError("a column has no steps")
    else:
        times_us = np.frombuffer(packed.times, "<i8")
    if len(times_us) and not EARLIEST_US <= times_us.min() <= times_us.max() <= LATEST_US:
        raise ValueError("a time is out of range")
    columns: dict[str, Column] = {}
    for name, cells in packed.columns.items():
        if isinstance(cells, bytes):
            columns[name] = np.frombuffer(cells, "<f8")
        elif isinstance(cells, int):
            columns[name] = next(expanded)
        elif any("\0" in cell for cell in cells if cell):
            raise ValueError("a text has a NUL character, which SQL cannot hold")
        else:
            columns[name] = np.array(cells, object)
        if not is_column_name(name) or len(columns[name]) != len(times_us):
            raise ValueError("a column has a bad name or length")
    return times_us, columns


class Table(NamedTuple):
    """Rows from any number of stations."""

    stations: NDArray[np.object_]
    rows: Rows

    @classmethod
    def join(cls, parts: Sequence["Table"]) -> "Table":
        stations = np.concatenate([np.empty(0, object), *(part.stations for part in parts)])
        return cls(stations, Rows.join([part.rows for part in parts]))

    def by_station(self) -> dict[str, Rows]:
        """Each station's rows, in time order."""
        numbers: dict[str, int] = {}
        codes = np.array([numbers.setdefault(name, len(numbers)) for name in self.stations], int)
        order = np.lexsort([self.rows.times_us, codes])
        parts = np.split(order, np.bincount(codes).cumsum()[:-1])
        return {name: self.rows[parts[numbers[name]]] for name in sorted(numbers)}
