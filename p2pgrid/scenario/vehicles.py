"""Vehicles that drive a route to and fro."""

import itertools
from collections.abc import Sequence

import numpy as np

from p2pgrid.model import flags, plane
from p2pgrid.model.nodes import Position
from p2pgrid.model.rows import Floats, Ints, Rows, is_text
from p2pgrid.model.times import SECOND_US


def shuttle(stops: Floats, legs_m: Floats, driven_m: Floats) -> Floats:
    """Where it is after each distance, in the coordinates of `stops`."""
    along_m = np.append(0, legs_m.cumsum())
    out_m = along_m[-1] - np.abs(driven_m % (2 * along_m[-1] or 1) - along_m[-1])
    return np.column_stack([np.interp(out_m, along_m, x) for x in stops.T])


def drive(
    route: Sequence[Position],
    metres_per_s: float,
    times_us: Ints,
    stations: Sequence[tuple[Position, Rows]],
) -> Rows:
    """Invented readings: wherever it is, it reads what the nearest station last did."""
    stops = np.array(route)
    legs_m = np.array([a.metres_to(b) for a, b in itertools.pairwise(route)])
    fixes = shuttle(stops, legs_m, metres_per_s * (times_us - times_us[0]) / SECOND_US).round(5)
    waypoints, which = np.unique(fixes.round(3), axis=0, return_inverse=True)
    places = plane.metres(np.array([position for position, _ in stations]), route[0])
    nearest = np.array(
        [((places - at) ** 2).sum(axis=1).argmin() for at in plane.metres(waypoints, route[0])]
    )
    names = [name for name, column in stations[0][1].columns.items() if not is_text(column)]
    columns = {name: np.full(len(times_us), np.nan) for name in names}
    for station in np.unique(nearest):
        rows, is_near = stations[station][1], nearest[which] == station
        latest = (np.searchsorted(rows.times_us, times_us[is_near], "right") - 1).clip(0)
        for name, column in columns.items():
            column[is_near] = flags.usable(rows, name)[latest]
    return Rows(times_us, {**columns, "lat": fixes[:, 0], "lon": fixes[:, 1]})
