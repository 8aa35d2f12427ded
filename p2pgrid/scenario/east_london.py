"""A synthetic day around Tower Hamlets and Bromley. None of it is measured.

The map, the pollutants and the hours are those of section 6 of the sensor grid paper. The values
are invented: a background, plus each kind of place's emissions as they rise and fall through the
day, shaped after the paper's Table 2, times seeded noise.
"""

import itertools
import string
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from p2pgrid.model import plane
from p2pgrid.model.nodes import Position
from p2pgrid.model.rows import Floats, Ints, Rows
from p2pgrid.model.times import SECOND_US, to_us
from p2pgrid.scenario.vehicles import shuttle

FEATURES = ["no", "no2", "so2", "o3"]
COLUMNS, ROWS = 14, 10
SENSORS = COLUMNS * ROWS

_FIRST_HOUR, _SECONDS = 8, 36_000
_BUS_M_PER_S = 5
_DAY = datetime(2024, 3, 20, _FIRST_HOUR, tzinfo=UTC)
_NORTH_WEST = Position(51.5290, -0.0330)
_CELL_M = 150
# A neighbouring cell gets about a sixth of what a source's own cell does.
_REACH_CELLS = 0.75

# Where two claim a cell, the first has it.
_PLACES = {
    "school": "B7 C8 D6 F10 G2 H8 K8 L3",
    "gasworks": "D1 D2 E1 E2",
    "hospital": "C5 K4",
    "road": "A6 B6 C7 D7 E7 F8 G8 H9 I9 J9 K10 L10",
    # The second main road runs beside factories that lie just off the map.
    "eastroad": "M1 M2 M3 M4 M5 L5 L6 L7 L8 L9",
}

# Hour of the day: µg/m³ of NO, NO2, SO2 and O3, joined by straight lines.
_Profile = dict[float, tuple[float, float, float, float]]
_BACKGROUND: _Profile = {
    8: (9, 12, 6, 22),
    12: (6, 10, 6, 34),
    15.5: (4, 11, 7, 38),
    18: (6, 13, 7, 36),
}
_QUIET = (2, 2, 1, 0)
_RUSH: _Profile = {
    8: (55, 12, 32, 0),
    9: (80, 17, 46, -8),
    9.5: (78, 16, 44, -8),
    11: (12, 4, 4, 0),
}
_EMISSIONS: dict[str, _Profile] = {
    "school": {
        8: (25, 2, 1, 0), 9: (62, 3, 2, -4), 9.5: (56, 3, 2, -4), 10.5: _QUIET, 14.5: _QUIET,
        15.5: (8, 42, 19, 84), 16: (8, 40, 18, 80), 16.75: _QUIET,
    },
    "gasworks": {
        10: (1, 1, 3, 0), 13: (2, 3, 40, 0), 15.5: (2, 4, 58, 0), 16.5: (3, 6, 56, 4),
        17: (6, 16, 54, 30),
    },
    "hospital": {16: _QUIET, 17: (6, 16, 48, 30)},
    "road": {**_RUSH, 16: (6, 4, 2, 2), 17: (30, 46, 20, 84)},
    "eastroad": {**_RUSH, 16: (6, 4, 4, 2), 17: (9, 17, 50, 32)},
}  # fmt: skip


class Site(NamedTuple):
    cell: str
    place: str
    # Once every cell has a sensor, further ones share the cells.
    turn: int = 0

    @property
    def name(self) -> str:
        return f"synthetic-{self.place}-{self.cell}" + (f"-{self.turn + 1}" if self.turn else "")


def _coordinates(cell: str) -> tuple[int, int]:
    return string.ascii_uppercase.index(cell[0]), int(cell[1:]) - 1


def sites(count: int) -> list[Site]:
    """Taken from each kind of place in turn, so that a few sensors still see every pattern."""
    kinds = [[Site(cell, place) for cell in cells.split()] for place, cells in _PLACES.items()]
    taken = {site.cell for kind in kinds for site in kind}
    cells = [f"{c}{row + 1}" for c in string.ascii_uppercase[:COLUMNS] for row in range(ROWS)]
    # A stride that shares no factor with the number of cells scatters them over the map.
    homes = [cells[index * 37 % SENSORS] for index in range(SENSORS)]
    kinds.insert(0, [Site(cell, "homes") for cell in homes if cell not in taken])
    once = [site for turn in itertools.zip_longest(*kinds) for site in turn if site]
    return [once[n % SENSORS]._replace(turn=n // SENSORS) for n in range(count)]


def site_readings(site: Site, seed: int) -> Rows:
    """One a minute."""
    here = _coordinates(site.cell)
    seconds = np.arange(0, _SECONDS, 60)
    rng = np.random.default_rng([seed, *here, site.turn])
    spot = here + (rng.uniform(-0.5, 0.5, 2) if site.turn else np.zeros(2))
    return _readings(seconds, np.tile(spot, (len(seconds), 1)), rng)


def bus_readings(number: int, seed: int) -> Rows:
    """One a second, from a bus that shuttles along one of the two main roads."""
    rng = np.random.default_rng([seed, SENSORS, number])
    stops = np.array([_coordinates(c) for c in _PLACES[("road", "eastroad")[number % 2]].split()])
    legs_m = np.hypot(*np.diff(stops, axis=0).T) * _CELL_M
    seconds = np.arange(_SECONDS)
    driven_m = rng.uniform(0, 2 * legs_m.sum()) + _BUS_M_PER_S * seconds
    return _readings(seconds, shuttle(stops, legs_m, driven_m), rng)


def _through_the_day(profile: _Profile, seconds: Ints) -> Floats:
    levels = np.array(list(profile.values())).T
    hours = _FIRST_HOUR + seconds / 3600
    return np.column_stack([np.interp(hours, list(profile), level) for level in levels])


def _readings(seconds: Ints, cells: Floats, rng: np.random.Generator) -> Rows:
    values, (east, south) = _through_the_day(_BACKGROUND, seconds), cells.T.copy()
    for place, sources in _PLACES.items():
        squares = [
            (east - x) ** 2 + (south - y) ** 2 for x, y in map(_coordinates, sources.split())
        ]
        exposure = np.exp(-np.min(squares, axis=0) / _REACH_CELLS**2) * rng.uniform(0.9, 1.1)
        values += exposure[:, None] * _through_the_day(_EMISSIONS[place], seconds)
    gusts = rng.normal(0, 0.06, (_SECONDS // 600 + 1, len(FEATURES)))
    slow = np.column_stack([np.interp(seconds / 600, np.arange(len(gusts)), g) for g in gusts.T])
    values = (values * np.exp(slow + rng.normal(0, 0.05, values.shape))).round(1)
    lat, lon = plane.degrees(cells * [_CELL_M, -_CELL_M], _NORTH_WEST).T
    return Rows(
        to_us(_DAY) + seconds * SECOND_US,
        {"lat": lat.round(5), "lon": lon.round(5), **dict(zip(FEATURES, values.T, strict=True))},
    )
