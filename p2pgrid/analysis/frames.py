"""Sources as pandas tables."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from p2pgrid.analysis import means, timing
from p2pgrid.files import toml
from p2pgrid.model.datasets import FileOptions, Selection, Station
from p2pgrid.model.errors import UserError, describe
from p2pgrid.model.quantities import canonical
from p2pgrid.model.rows import Column, Rows, Table
from p2pgrid.model.sums import ENOUGH_CAPTURE
from p2pgrid.model.times import END_OF_TIME_US, to_us
from p2pgrid.source import Source

Readable = str | os.PathLike[str] | pd.DataFrame | Source
Moment = str | datetime | None


class FrameSource(Source):
    """A tidy DataFrame, wherever a SOURCE would do."""

    def __init__(self, frame: pd.DataFrame) -> None:
        frame = frame.rename(columns=lambda name: canonical(str(name)))
        if len(twice := frame.columns[frame.columns.duplicated()]):
            raise UserError(f"the table has two columns for {twice[0]}")
        if missing := [name for name in ("time", "station") if name not in frame]:
            raise UserError(f"the table has no {' or '.join(missing)} column")
        columns: dict[str, Column] = {
            str(name): values.to_numpy(np.float64, na_value=np.nan)
            if pd.api.types.is_numeric_dtype(values)
            else _texts(values)
            for name, values in frame.drop(columns=["time", "station"]).items()
        }
        try:
            if pd.api.types.is_numeric_dtype(frame["time"]):
                raise ValueError("they are numbers")
            times = pd.to_datetime(frame["time"], utc=True, format="ISO8601")
        except (ValueError, TypeError) as error:
            raise UserError("the table's times must be datetimes or ISO 8601 text") from error
        if times.isna().any() or frame["station"].isna().any():
            raise UserError("the table has a row with no time or no station")
        rows = Rows(timing.times_us(times), columns)
        self.name, self.is_warehouse = "the table", False
        self._table = Table(_texts(frame["station"]), rows)

    def _read_file(self) -> tuple[Table, dict[str, Station]]:
        return self._table, {}


def _texts(values: "pd.Series[Any]") -> NDArray[np.object_]:
    """Equal cells share one string, and a missing one is None."""
    which, distinct = pd.factorize(values.astype("str"))
    return np.array([*distinct, None], object)[which]


def opened(source: Readable, **options: Any) -> Source:
    if isinstance(source, Source):
        return source
    if isinstance(source, pd.DataFrame):
        return FrameSource(source)
    settled = toml.validate(options, FileOptions, "the options")
    with reading_files():
        return Source(os.fspath(source), settled, warn)


@contextmanager
def reading_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(describe(error)) from error


def warn(note: str) -> None:
    warnings.warn(note, FileNote, 2)


class FileNote(UserWarning):
    """What was understood of a file, or was not taken as it stood."""


def to_frame(tables: Iterable[Table]) -> pd.DataFrame:
    stations, rows = Table.join(list(tables))
    time = pd.to_datetime(rows.times_us, unit="us", utc=True).as_unit("us")
    keys = {"time": time, "station": pd.array(stations, "str")}
    return pd.DataFrame(keys | rows.columns, copy=False)


def hourly(source: Source, selection: Selection) -> pd.DataFrame:
    return to_frame(means.tables(source, selection, "1h"))


def averaged(
    source: Source, selection: Selection, averages: Sequence[str]
) -> dict[str, pd.DataFrame]:
    """Tidy tables by their `average`, as for `means.together`."""
    parts = zip(*means.together(source, selection, averages), strict=True)
    return dict(zip(averages, map(to_frame, parts), strict=True))


def listed(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def selected(start: Moment, end: Moment, stations: Sequence[str]) -> Selection:
    def time_us(moment: Moment, otherwise: int) -> int:
        try:
            # Left to itself, pandas would take 01/02/2024 for January.
            time = None if moment is None else pd.to_datetime(moment, utc=True, format="ISO8601")
        except ValueError:
            raise UserError(f"{moment!r} is not a time such as 2024-01-31") from None
        return otherwise if time is None else to_us(time)

    return Selection(
        time_us(start, -END_OF_TIME_US), time_us(end, END_OF_TIME_US), listed(stations)
    )


def read(
    source: Readable,
    *,
    average: str | None = None,
    start: Moment = None,
    end: Moment = None,
    stations: Sequence[str] = (),
    quantities: Sequence[str] = (),
    capture: float = ENOUGH_CAPTURE,
    **options: Any,
) -> pd.DataFrame:
    """A tidy table of any SOURCE: `time` in UTC, `station`, and a column per quantity.

    With `average`, such as "1h" or "1d", it has means over those periods. Flagged values stay out
    of them, and a mean with less than `capture` of its period is missing. `end` is not included.
    `options` say how to read a file: date_order, timezone, stamps, as_station and as_quantity.
    """
    selection = selected(start, end, stations)._replace(quantities=listed(quantities))
    source = opened(source, **options)
    if average:
        return to_frame(means.marked_tables(source, selection, average, capture, warn))
    return to_frame(source.tables(selection))
