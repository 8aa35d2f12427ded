"""`correlate`: which series are set against which, over what periods and at what lags."""

import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from p2pgrid.analysis import frames, lagged, timing, tracks
from p2pgrid.analysis.tracks import Track
from p2pgrid.model.datasets import Selection
from p2pgrid.model.errors import UserError, some
from p2pgrid.model.nodes import Position
from p2pgrid.model.quantities import POLLUTANTS
from p2pgrid.model.sums import is_bearing
from p2pgrid.model.times import HOUR_US
from p2pgrid.source import Source

_DAY_H, _WEEK_H = 24, 168
_MOST_LAGS = 1000
# Periods beyond those shared, from which a series' usual value is still taken.
_MARGIN_DAYS, _MARGIN_PERIODS = 14, 4


class Question(NamedTuple):
    names: Sequence[str]
    pollutants: Sequence[str] = ()
    with_station: str | None = None
    average: str | None = None
    # A duration, or a number of periods.
    max_lag: str | int | None = None
    circular: Sequence[str] = ()


def correlate(
    source: frames.Readable,
    other: frames.Readable | None = None,
    *,
    with_: str | Sequence[str],
    pollutants: Sequence[str] = (),
    with_station: str | None = None,
    average: str | None = None,
    max_lag: str | int | None = None,
    circular: Sequence[str] = (),
    start: frames.Moment = None,
    end: frames.Moment = None,
    stations: Sequence[str] = (),
    **options: Any,
) -> pd.DataFrame:
    """A row for each station, pollutant, series named in `with_` and lag.

    Those series are in `other`, or else in `source`. At a positive `lag` the series comes first
    and the pollutant follows it. A pair that cannot be correlated is left out with a warning.
    """
    names, pollutants, circular = map(frames.listed, (with_, pollutants, circular))
    ours = frames.opened(source, **options)
    return answer(
        ours,
        ours if other is None else frames.opened(other, **options),
        Question(names, pollutants, with_station, average, max_lag, circular),
        frames.selected(start, end, stations),
        lambda note: warnings.warn(note, frames.FileNote, 4),
    )


def answer(
    source: Source,
    other: Source,
    question: Question,
    selection: Selection,
    tell: Callable[[str], None],
) -> pd.DataFrame:
    if not question.names:
        raise UserError("name a series to correlate the pollutants with")
    names = other.spelled(question.names)
    bearings = other.spelled(question.circular) + list(filter(is_bearing, names))
    held = [name for name in source.quantities() if name in POLLUTANTS]
    if not (pollutants := source.spelled(question.pollutants) or held):
        raise UserError(f"{source.name} has no pollutant: give the source that has them first")
    chosen = (question.with_station,) if question.with_station else ()
    theirs = tracks.read(other, selection._replace(stations=chosen), names, bearings)
    offers = {name: [track for track in theirs if track.name == name] for name in names}
    if empty := [name for name in names if not offers[name]]:
        where = f" at {question.with_station}" if chosen else ""
        raise UserError(f"{other.name} has no usable {empty[0]}{where} in the time asked for")
    positions = functools.cache(_positions)
    rows, problems = [], []
    ours = tracks.read(source, selection, pollutants, ())
    for track in sorted(ours, key=lambda track: track.station):
        for offered in offers.values():
            try:
                partner, pairing = _partner(track, offered, map(positions, (source, other)))
                if source is not other or partner[:2] != track[:2]:
                    rows += _rows(track, partner, "chosen" if chosen else pairing, question)
            except _UnpairedError as problem:
                problems.append(str(problem))
    if not rows:
        raise UserError(problems[0] if problems else f"{source.name} has no pollutant to correlate")
    for note in dict.fromkeys(problems):
        tell(f"Left out: {note}")
    return pd.DataFrame(rows).round(4)


class _UnpairedError(Exception):
    """One pair cannot be correlated. Others still may be."""


def _positions(source: Source) -> dict[str, Position]:
    return {name: known.position for name, known in source.stations().items() if known.position}


def _partner(
    track: Track, offered: list[Track], places: Iterable[dict[str, Position]]
) -> tuple[Track, str]:
    for partner in offered:
        if partner.station.casefold() == track.station.casefold():
            return partner, "same station"
    if len(offered) == 1:
        return offered[0], "only station"
    ours, theirs = places
    if track.station in ours and all(partner.station in theirs for partner in offered):
        here = ours[track.station]
        return min(offered, key=lambda partner: here.metres_to(theirs[partner.station])), "nearest"
    listed = some([partner.station for partner in offered], 5)
    raise _UnpairedError(
        f"{track.station} has no {offered[0].name}, and {len(offered)} other stations have "
        f"({listed}): choose one with --with-station"
    )


def _rows(track: Track, partner: Track, pairing: str, question: Question) -> list[dict[str, Any]]:
    step_h = _step_h(track, partner, question.average)
    max_lag = _max_lag(question.max_lag, step_h)
    margin = max_lag + max(_MARGIN_PERIODS, _MARGIN_DAYS * _DAY_H // step_h)
    ours, theirs = tracks.aligned([track, partner], step_h, margin)
    lags = lagged.correlations(ours, theirs, step_h, max_lag)
    table = pd.DataFrame(lags)
    if table["pearson"].isna().all():
        both = f"{_called(track)} and {_called(partner)}"
        if table["pairs"].max() < lagged.LEAST_PAIRS:
            raise _UnpairedError(
                f"{both} share {lags[max_lag].pairs} periods of {_duration(step_h)}, "
                f"and at least {lagged.LEAST_PAIRS} are needed"
            )
        for one, values in ((partner, theirs), (track, ours)):
            if lagged.is_constant(values[~np.isnan(values)]):
                raise _UnpairedError(f"{_called(one)} is constant, so it has no correlation")
        raise _UnpairedError(f"one of {both} is constant in the periods that they share")
    # Unadjusted, the strongest lag would often be the one that lines up two daily cycles.
    strongest = table["adjusted" if table["adjusted"].notna().any() else "pearson"].abs().idxmax()
    return [
        {
            "station": track.station,
            "pollutant": track.name,
            "with": partner.name,
            "with_station": partner.station,
            "pairing": pairing,
            "period": _duration(step_h),
            "lag": lag.lag,
            "timing": _timing(track.name, partner.name, lag.lag * step_h),
            **lag._asdict(),
            "strongest": place == strongest,
        }
        for place, lag in enumerate(lags)
    ]


def _step_h(track: Track, partner: Track, average: str | None) -> int:
    slower = max(track, partner, key=lambda one: one.step_h)
    pace = f"{_called(slower)} has a value every {_duration(slower.step_h)}"
    step_h = _hours("--average", average) if average else slower.step_h
    if step_h < slower.step_h:
        raise _UnpairedError(f"{pace}, so --average cannot be {average}")
    if slower.step_h > 2 * _WEEK_H:
        raise _UnpairedError(f"{pace}, and series more than two weeks apart cannot be paired")
    return step_h


def _max_lag(asked: str | int | None, step_h: int) -> int:
    if asked is None:
        return _DAY_H // step_h if step_h < _DAY_H else 7 if step_h == _DAY_H else 4
    text = str(asked).strip()
    periods = int(text) if text.isdecimal() else _hours("--max-lag", text) // step_h
    if periods > _MOST_LAGS:
        raise UserError(f"--max-lag is over {_MOST_LAGS} periods: lower it, or raise --average")
    return periods


def _hours(option: str, text: str) -> int:
    hours, rest = divmod(timing.length_us(option, text), HOUR_US)
    if rest:
        raise UserError(f"{option}: {text!r} is not whole hours, days or weeks, as 6h, 1d or 2w")
    return hours


def _called(track: Track) -> str:
    return f"{track.name} at {track.station}"


def _duration(hours: int) -> str:
    return timing.duration_text(hours * HOUR_US)


def _timing(pollutant: str, name: str, lag_h: int) -> str:
    if not lag_h:
        return "same period"
    return f"{pollutant} {_duration(abs(lag_h))} {'after' if lag_h > 0 else 'before'} {name}"
