"""Measuring each period of each series, on every core."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from p2pgrid.analysis.recurrence import cores, embedding, measures
from p2pgrid.analysis.recurrence.matrix import Matrix
from p2pgrid.analysis.recurrence.pictures import Picture, picture_of
from p2pgrid.analysis.recurrence.settings import Settings, UnfitError
from p2pgrid.analysis.recurrence.spacing import Regular
from p2pgrid.analysis.recurrence.subjects import Subject, called
from p2pgrid.analysis.timing import duration_text
from p2pgrid.model.times import iso

# Up to this many steps, a period is quick enough to be one thread's task.
_SHORT_PERIOD = 30_000


class Done(NamedTuple):
    row: dict[str, Any]
    picture: Picture | None


class _Job(NamedTuple):
    subject: Subject
    period: tuple[int, int]
    # With the dimension and delay of the whole series, so that its periods can be compared.
    settings: Settings

    @property
    def parts(self) -> list[Regular]:
        return [one.between(*self.period) for one in self.subject.series]


def run(
    divided: list[tuple[Subject, list[tuple[int, int]]]],
    settings: Settings,
    pictures: int,
    leave_out: Callable[[str], None],
    progress: Callable[[str, float], None],
) -> Iterator[Done]:
    """In order. `pictures` is how many will be drawn together, or 0 for none."""
    each = settings._replace(threads=max(1, settings.cores // max(1, len(divided))))
    planned = cores.shared(lambda series: _planned(*series, each), divided, settings.cores)
    plans = []
    for place, ((subject, _), plan) in enumerate(zip(divided, planned, strict=True), 1):
        if isinstance(plan, str):
            leave_out(f"{called(subject.names)} {plan}")
        else:
            plans.append(plan)
        progress("Choosing dimensions and delays", place / len(divided))
    jobs, by_place = [job for plan in plans for job in plan], {}
    for place, outcome in _outcomes(jobs, settings.cores, pictures):
        by_place[place] = outcome
        progress("Counting recurrences", len(by_place) / len(jobs))
    outcomes = map(by_place.pop, range(len(jobs)))
    for plan in plans:
        unfit = []
        for job in plan:
            if isinstance(outcome := next(outcomes), Done):
                yield outcome
            else:
                unfit.append(f"from {iso(job.period[0])} {outcome}" if len(plan) > 1 else outcome)
        if unfit:
            more = f" (the first of {len(unfit):,} periods left out)" if len(unfit) > 1 else ""
            leave_out(f"{called(plan[0].subject.names)} {unfit[0]}{more}")


def _planned(
    subject: Subject, periods: list[tuple[int, int]], settings: Settings
) -> list[_Job] | str:
    """A job for each period, or why the series is left out."""
    if not periods:
        return "lies outside every whole window"
    whole, settings = [one.values for one in subject.series], subject.settled(settings)
    steps = max(len(subject.series[0].between(*period).values) for period in periods)
    try:
        measures.check_length(steps)
        measures.check(whole)
        dim, delay = embedding.choose(whole, settings, steps)
    except UnfitError as problem:
        return str(problem)
    settings = settings._replace(dim=dim, delay=delay)
    return [_Job(subject, period, settings) for period in periods]


def _outcomes(jobs: list[_Job], threads: int, pictures: int) -> Iterator[tuple[int, Done | str]]:
    """By place in `jobs`. Short periods take a thread each, and a long one takes them all."""
    is_short = np.array([len(job.parts[0].values) <= _SHORT_PERIOD for job in jobs], bool)
    is_short &= is_short.sum() >= threads
    short = np.flatnonzero(is_short).tolist()
    done = cores.shared(lambda place: _outcome(jobs[place], 1, pictures), short, threads)
    yield from zip(short, done, strict=True)
    for place in np.flatnonzero(~is_short).tolist():
        yield place, _outcome(jobs[place], threads, pictures)


def _outcome(job: _Job, threads: int, pictures: int) -> Done | str:
    """The period's row and any picture, or why it is left out."""
    parts, settings = job.parts, job.settings._replace(threads=threads)
    try:
        matrix = measures.matrix_of([part.values for part in parts], settings)
    except UnfitError as problem:
        return str(problem)
    result = measures.measure(matrix)
    picture = picture_of(matrix, result, pictures, job.subject.names, parts) if pictures else None
    return Done(_row(job.subject, job.period, parts, matrix, result), picture)


def _row(
    subject: Subject,
    period: tuple[int, int],
    parts: list[Regular],
    matrix: Matrix,
    result: measures.Measures,
) -> dict[str, Any]:
    row: dict[str, Any] = {
        "station": subject.names[0].station,
        "pollutant": subject.names[0].quantity,
    }
    for partner in subject.names[1:]:
        row |= {"with": partner.quantity, "with_station": partner.station}
    row |= {"start": period[0], "end": period[1], **result._asdict()}
    if matrix.is_cross:
        row["standardised"] = matrix.settings.standardise
    else:
        del row["peak_lag"]
    values = min(np.count_nonzero(~np.isnan(part.values)) for part in parts)
    steps = parts[0].place(period[1]) - parts[0].place(period[0])
    return row | {"capture": round(values / steps, 4), "spacing": duration_text(parts[0].step_us)}
