"""Means over fixed UTC periods, with data capture. Longer ones are means of the valid hours."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from p2pgrid.analysis import movement, timing
from p2pgrid.model import sums
from p2pgrid.model.datasets import CONTEXT, Selection
from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import PERIOD, Column, Rows, Table
from p2pgrid.model.sums import HOUR_S, Sums, is_bearing
from p2pgrid.model.times import A_MONDAY_US, DAY_US, SECOND_US
from p2pgrid.source import Source
from p2pgrid.warehouse.reader import reading

_KEYS = ["starts_us", "station", "quantity"]
_ENTRIES_AT_ONCE = 250_000
# Summing has a cost for each station, which fewer rows than this would not repay.
_ROWS_PER_STATION = 1000
_BITS = [1 << bit for bit in range(5)]


class _Entries(NamedTuple):
    """All the sums of some whole periods. Stations and quantities are places in the lists."""

    sums: pd.DataFrame
    stations: list[str]
    quantities: list[str]


def tables(
    source: Source, selection: Selection, average: str, capture: float = sums.ENOUGH_CAPTURE
) -> Iterator[Table]:
    """In order of time. Periods that the selection's times cut through are taken whole."""
    return (table for (table,) in together(source, selection, [average], capture))


def together(
    source: Source,
    selection: Selection,
    averages: Sequence[str],
    capture: float = sums.ENOUGH_CAPTURE,
) -> Iterator[list[Table]]:
    """From one pass. If there are several, each is whole hours and divides the last."""
    if not 0 <= capture <= 1:
        raise UserError(f"capture is a share from 0 to 1, such as 0.75, not {capture}")
    periods_s = [_period_us(average) // SECOND_US for average in averages]
    selection = whole_periods(selection, periods_s[-1] * SECOND_US)
    read = _stored if source.is_warehouse and periods_s[0] >= HOUR_S else _summed
    for entries in read(source, selection, periods_s[-1]):
        yield [_table(entries, period_s, capture) for period_s in periods_s]


def marked_tables(
    source: Source, selection: Selection, average: str, capture: float, tell: Callable[[str], None]
) -> Iterator[Table]:
    """For means that leave the source behind, and with it the signs that a station moves."""
    period_us = _period_us(average)
    moved = movement.find(source, whole_periods(selection, period_us), source.stations(), tell)
    for table in tables(source, selection, average, capture):
        yield moved.marked(table, period_us)


def whole_periods(selection: Selection, period_us: int) -> Selection:
    return selection._replace(
        start_us=_floor(selection.start_us, period_us),
        end_us=_floor(selection.end_us - 1, period_us) + period_us,
    )


def _period_us(average: str) -> int:
    period_us = timing.length_us("--average", average)
    period_s = period_us // SECOND_US
    if period_s % HOUR_S and HOUR_S % period_s:
        raise UserError(f"an average of {average} must divide an hour, or be whole hours")
    return period_us


def _stored(source: Source, selection: Selection, period_s: int) -> Iterator[_Entries]:
    with reading(source.place) as warehouse:
        selection.check(source.name, list(warehouse.stations()), warehouse.columns())
        summed, period_us = warehouse.summed(selection), period_s * SECOND_US
        first_us, last_us = summed.span_us() or (0, 0)
        start_us = _floor(max(first_us, selection.start_us), period_us)
        end_us = min(_floor(last_us, period_us) + period_us, selection.end_us)
        hours = _ENTRIES_AT_ONCE // max(1, len(summed.stations) * len(summed.quantities))
        step_us = max(1, hours * HOUR_S // period_s) * period_us
        for at_us in range(start_us, max(end_us, start_us + 1), step_us):
            found = summed.between(at_us, min(at_us + step_us, end_us)).T
            stations, quantities, starts_s, periods_s, _, counts, marks = found.astype(np.int64)
            found_sums = _framed(
                pd.Index(summed.stations.keys()).get_indexer(pd.Index(stations)),
                pd.Index(summed.quantities.keys()).get_indexer(pd.Index(quantities)),
                *(starts_s * SECOND_US, periods_s, found[4], counts, marks),
            )
            yield _Entries(found_sums, [*summed.stations.values()], [*summed.quantities.values()])


def _summed(source: Source, selection: Selection, period_s: int) -> Iterator[_Entries]:
    """Only the sums of periods that are still open are held."""
    if selection.quantities and source.is_warehouse:
        # So that the database passes over the other rows.
        columns = (name for name in source.columns() if name not in CONTEXT)
        selection = selection._replace(having=tuple(filter(selection.has_column, columns)))
    numbers: dict[str, int] = {}
    held, quantities = _framed(*[np.empty(0, np.int64)] * 7), []
    for table in _pooled(source.tables(selection)):
        quantities = sums.measured(table.rows)
        if len(table.rows):
            held = _joined(held, _sums_of(table, min(period_s, HOUR_S), numbers))
            # A publisher's day that is still to come may count as the UTC day that has begun.
            open_us = _floor(int(table.rows.times_us[-1]) - DAY_US // 2, period_s * SECOND_US)
            closed, held = held[held["starts_us"] < open_us], held[held["starts_us"] >= open_us]
            yield _Entries(closed, list(numbers), quantities)
    yield _Entries(held, list(numbers), quantities)


def _sums_of(table: Table, period_s: int, numbers: dict[str, int]) -> pd.DataFrame:
    """A station that is new to `numbers` is added to them."""
    parts = []
    for station, rows in table.by_station().items():
        own, number = sums.sum_up(rows, period_s), numbers.setdefault(station, len(numbers))
        parts.append((np.full(len(own.counts), number), *own[1:]))
    return _framed(*map(np.concatenate, zip(*parts, strict=True)))


def _pooled(parts: Iterable[Table]) -> Iterator[Table]:
    pool, stations = [], set[str]()
    for part in parts:
        pool.append(part)
        stations.update(part.stations)
        if sum(len(rows) for _, rows in pool) >= _ROWS_PER_STATION * len(stations):
            yield Table.join(pool)
            pool, stations = [], set()
    if pool:
        yield Table.join(pool)


def _framed(*columns: ArrayLike) -> pd.DataFrame:
    names = "station", "quantity", *Sums._fields[2:]
    return pd.DataFrame(dict(zip(names, columns, strict=True)), copy=False)


def _floor(time_us: int, period_us: int) -> int:
    return time_us - (time_us - A_MONDAY_US) % period_us


def _joined(earlier: pd.DataFrame, later: pd.DataFrame) -> pd.DataFrame:
    """A period that lay across the two parts gets one entry."""
    both = pd.concat([earlier, later], ignore_index=True)
    is_near = both["starts_us"].between(later["starts_us"].min(), earlier["starts_us"].max())
    near, keys = both[is_near], [*_KEYS, "periods_s"]
    if near.empty:
        return both
    both = both[~is_near]
    bits = {f"bit{bit}": near["marks"] & bit for bit in _BITS}
    how = {"totals": "sum", "counts": "sum"} | dict.fromkeys(bits, "max")
    merged = near.assign(**bits).groupby(keys, as_index=False).agg(how)
    merged["marks"] = sum(map(merged.pop, bits))
    return pd.concat([both, merged], ignore_index=True)


def _table(entries: _Entries, period_s: int, capture: float) -> Table:
    found, base_s = entries.sums, min(period_s, HOUR_S)
    is_angle = np.array(list(map(is_bearing, entries.quantities)), bool)[found["quantity"]]
    found = found.assign(
        mean=(found["totals"] / found["counts"]).mask(is_angle & (found["counts"] > 1)),
        capture=sums.capture(found["marks"].to_numpy(np.int64)),
    )
    if period_s > base_s:
        found = _coarsened(found[~is_angle], period_s)
    else:
        found = found[found["periods_s"] == base_s]
    found = found.loc[found["capture"] >= capture, [*_KEYS, "mean"]]
    stations, ranks = np.unique(np.array(entries.stations, object), return_inverse=True)
    codes = ranks[found["station"]]
    periods, starts_us = pd.factorize(found["starts_us"], sort=True)
    rows, places = np.unique(periods * len(stations) + codes, return_inverse=True)
    values = np.full((len(entries.quantities), len(rows)), np.nan)
    values[found["quantity"].to_numpy(), places] = found["mean"]
    columns: dict[str, Column] = dict(zip(entries.quantities, values, strict=True))
    if period_s != HOUR_S:
        columns[PERIOD] = np.full(len(rows), float(period_s))
    periods, codes = np.divmod(rows, max(1, len(stations)))
    times_us = np.asarray(starts_us, np.int64)[periods]
    return Table(stations[codes], Rows(times_us, columns))


def _coarsened(entries: pd.DataFrame, period_s: int) -> pd.DataFrame:
    """From valid hours or, where those are too few, from a publisher's own longer means."""
    is_usable = (period_s % entries["periods_s"] == 0) & (entries["capture"] >= sums.ENOUGH_CAPTURE)
    parts = entries[is_usable]
    starts_us = parts["starts_us"] - (parts["starts_us"] - A_MONDAY_US) % (period_s * SECOND_US)
    grouped = parts.assign(starts_us=starts_us).groupby([*_KEYS, "periods_s"], as_index=False)
    found = grouped.agg(mean=("mean", "mean"), parts=("mean", "size"))
    found["capture"] = (found["parts"] * found["periods_s"] / period_s).clip(upper=1)
    found["enough"] = found["capture"].clip(upper=sums.ENOUGH_CAPTURE)
    best_first = found.sort_values(["enough", "periods_s"], ascending=[False, True], kind="stable")
    return best_first.drop_duplicates(_KEYS)
