"""Reading a source into a Network: which hours, which stations, and which series may be lent."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from p2pgrid.analysis import means, movement, places
from p2pgrid.analysis.imputation.network import LEAST_DONORS, Network, Panel, Singles
from p2pgrid.analysis.imputation.question import Question, Tell
from p2pgrid.model.datasets import Selection, Station
from p2pgrid.model.errors import UserError, some
from p2pgrid.model.quantities import POLLUTANTS, canonical
from p2pgrid.model.rows import Floats, Ints, Rows, Table
from p2pgrid.model.times import HOUR_US, iso
from p2pgrid.source import Source

MOST_STATIONS = 500
MOST_STATION_HOURS = 30_000_000
LEAST_HOURS = 48
_LEAST_CORRELATION = 0.3
# A logger's code for a fault, and far past any air. One such value would skew every hour's weights.
_IMPOSSIBLE = 99_999
# A longer silence of the whole network is not counted, so one stray date costs nothing.
_LONGEST_SILENCE_HOURS = 7 * 24


class Gathered(NamedTuple):
    network: Network
    # The hourly means of every quantity, in time order, and where each row lies in the network.
    rows: Rows
    stations: Ints
    hours: Ints
    # What is to be imputed.
    pollutants: list[str]
    targets: list[int]


def gather(
    source: Source,
    question: Question,
    selection: Selection,
    tell: Tell,
    hold_last_year: bool = False,
) -> Gathered:
    question.check()
    known, only_listed = places.described(source, question.station_list, tell)
    if len(known) > MOST_STATIONS:
        raise UserError(
            f"{source.name} has {len(known):,} stations, and the limit is {MOST_STATIONS}"
        )
    moved = movement.find(source, means.whole_periods(selection, HOUR_US), known, tell)
    known = places.placed(source, known, moved.places)
    asked = Selection(stations=question.at).has_station
    if question.at and (moving := min(filter(asked, moved.mobile), default=None)):
        raise UserError(f"{moving} moves, so there is no one place to impute for")
    names, rows = _in_place(Table.join(list(means.tables(source, selection, "1h"))), moved, tell)
    if not len(rows):
        raise UserError(
            f"{source.name} has no valid hourly mean at a fixed site in the times asked for"
        )
    present = set(names)
    stations = {name: station for name, station in known.items() if name in present}
    Selection(stations=question.at).check(source.name, [*known, *only_listed], [])
    if question.at:
        stations |= {name: s for name, s in (known | only_listed).items() if asked(name)}
    times_us = _hours(rows.times_us)
    if len(stations) * len(times_us) > MOST_STATION_HOURS:
        raise UserError(
            f"{len(stations)} stations over {len(times_us):,} hours are past the limit of "
            f"{MOST_STATION_HOURS:,} station-hours: choose a period with --from and --until"
        )
    training = _before_last_year(times_us) if hold_last_year else slice(None)
    cells = (
        pd.Index(stations.keys()).get_indexer(pd.Index(names)),
        np.searchsorted(times_us, rows.times_us),
    )
    panels, captures = {}, {}
    for pollutant in filter(POLLUTANTS.__contains__, rows.columns):
        values = np.full((len(stations), len(times_us)), np.nan, np.float32)
        values[cells] = rows.numbers(pollutant)
        _drop_impossible(values, pollutant, list(stations), tell)
        donors = _donors(values[:, training], question.capture, pollutant, list(stations), tell)
        captures[pollutant] = (~np.isnan(values[:, training])).mean(axis=1)
        if len(donors):
            panels[pollutant] = Panel(donors, values[donors])
    pollutants = _imputable(panels, captures, source.name, question, tell)
    _tell_unplaced(stations, tell)
    for pollutant in pollutants:
        _tell_unrelated(pollutant, panels[pollutant].values[:, training], tell)
    targets = [number for number, name in enumerate(stations) if asked(name)]
    return Gathered(
        Network(stations, times_us, panels, training), rows, *cells, pollutants, targets
    )


def _in_place(hourly: Table, moved: movement.Movement, tell: Tell) -> Table:
    if not (moved.mobile or moved.away):
        return hourly
    names, rows = hourly
    if moved.mobile:
        tell(f"Leaving out what moves or was moved: {some(sorted(moved.mobile))}.")
    is_away = moved.is_away(names, rows.times_us, HOUR_US)
    if is_away.any():
        tell(f"Leaving out the hours spent elsewhere by {some(sorted(set(names[is_away])))}.")
    is_kept = ~(is_away | pd.Index(names).isin(moved.mobile))
    return Table(names[is_kept], rows[is_kept])


def _hours(times_us: Ints) -> Ints:
    seen = np.unique(times_us // HOUR_US)
    spells = np.split(seen, np.flatnonzero(np.diff(seen) > _LONGEST_SILENCE_HOURS) + 1)
    hours: Ints = np.concatenate([np.arange(spell[0], spell[-1] + 1) for spell in spells])
    return hours * HOUR_US


def _before_last_year(times_us: Ints) -> slice:
    years = times_us.astype("datetime64[us]").astype("datetime64[Y]")
    first = int(np.searchsorted(years, years[-1]))
    if min(first, len(times_us) - first) < LEAST_HOURS:
        raise UserError(
            f"testing on the last year needs {LEAST_HOURS} hours in it and as many before it, "
            f"but the readings run from {iso(int(times_us[0]))} to {iso(int(times_us[-1]))}"
        )
    return slice(first)


def _drop_impossible(values: Singles, pollutant: str, names: list[str], tell: Tell) -> None:
    is_impossible = np.abs(values) >= _IMPOSSIBLE
    if where := [names[number] for number in np.flatnonzero(is_impossible.any(axis=1))]:
        tell(f"Not learning from {pollutant} values of {_IMPOSSIBLE:,} or more, at {some(where)}.")
        values[is_impossible] = np.nan


def _donors(values: Singles, capture: float, pollutant: str, names: list[str], tell: Tell) -> Ints:
    hours = (~np.isnan(values)).sum(axis=1)
    is_enough = hours >= max(capture * values.shape[1], LEAST_HOURS)
    is_constant = is_enough & (np.fmin.reduce(values, axis=1) == np.fmax.reduce(values, axis=1))
    for is_left, reason in (
        (is_constant, "is constant"),
        (~is_enough & (hours > 0), f"has under {capture:.0%} capture or {LEAST_HOURS} hours"),
    ):
        if left := [names[number] for number in np.flatnonzero(is_left)]:
            tell(f"Not learning from {pollutant} at {some(left)}, where it {reason}.")
    return np.flatnonzero(is_enough & ~is_constant)


def _imputable(
    panels: dict[str, Panel],
    captures: dict[str, Floats],
    source: str,
    question: Question,
    tell: Tell,
) -> list[str]:
    held = list(captures)
    wanted = list(dict.fromkeys(map(canonical, question.pollutants))) or held
    if not held:
        raise UserError(f"{source} has none of {', '.join(POLLUTANTS)}")
    if absent := [name for name in wanted if name not in held]:
        raise UserError(f"{source} has no pollutant {absent[0]!r}. It has {', '.join(held)}")
    counts = {name: len(panels[name].donors) if name in panels else 0 for name in wanted}
    few = {name: count for name, count in counts.items() if count < LEAST_DONORS}
    problem = (
        f"imputing takes {LEAST_DONORS} stations with {question.capture:.0%} capture (--capture) "
        f"and {LEAST_HOURS} hours, but " + ", ".join(f"{name} has {n}" for name, n in few.items())
    )
    if few and (question.pollutants or len(few) == len(wanted)):
        if (best := max(captures[name].max() for name in few)) < question.capture:
            problem += f". The best has a value in {best:.0%} of the hours: lower --capture, "
            problem += "or choose a period with --from and --until"
        raise UserError(f"too few stations in {source}: {problem}")
    if few:
        tell(f"Leaving out {', '.join(few)}: {problem}.")
    return [name for name in wanted if name not in few]


def _tell_unplaced(stations: dict[str, Station], tell: Tell) -> None:
    if unplaced := [name for name, station in stations.items() if not station.position]:
        tell(
            f"No position for {some(unplaced)} (--stations gives them). Only site type and "
            "other pollutants tie them to the rest, and for them 1nn and 2nn are ca."
        )


def _tell_unrelated(pollutant: str, values: Singles, tell: Tell) -> None:
    shapes = np.nan_to_num(values - np.nanmean(values, axis=1, keepdims=True))
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    closest = np.median((shapes @ shapes.T - 2 * np.eye(len(shapes))).max(axis=1))
    if closest < _LEAST_CORRELATION:
        tell(
            f"{pollutant} at one station says little of another (r = {closest:.2f} with the "
            "likest), so imputed values give its usual level and not its hours."
        )
