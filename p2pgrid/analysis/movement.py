"""Which stations move. Their values are of no one place, so no limit or neighbour may use them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from p2pgrid.agent import enrolment, paths
from p2pgrid.model import plane
from p2pgrid.model.datasets import AWAY, MOBILE, Selection, Station
from p2pgrid.model.errors import UserError, some
from p2pgrid.model.nodes import Position
from p2pgrid.model.rows import UNDATED, Ints, Rows, Table
from p2pgrid.model.times import HOUR_US, MINUTE_US
from p2pgrid.source import Source
from p2pgrid.warehouse.reader import reading

# Further than this from its usual place, a station measures other air.
AWAY_M = 100
# A fixed receiver strays now and then. One that is away for more of its minutes is mobile.
_MOST_STRAY = 0.01
_SIGNS = "lat", MOBILE, AWAY


class Movement(NamedTuple):
    mobile: set[str]
    # Of the others: where their fixes put them, and when they were away, in hours since 1970.
    places: dict[str, Position]
    away: dict[str, Ints]

    def is_away(
        self, stations: "NDArray[np.object_] | pd.Series[Any]", starts_us: Ints, period_us: int
    ) -> NDArray[np.bool_]:
        """For means over periods: whether the station was away in an hour that one touches."""
        found = np.zeros(len(stations), bool)
        rows_of = pd.Series(found).groupby(pd.Index(stations)).indices if self.away else {}
        for station in self.away.keys() & rows_of.keys():
            own, hours = rows_of[station], self.away[station]
            firsts, lasts = starts_us[own] // HOUR_US, (starts_us[own] + period_us - 1) // HOUR_US
            found[own] = np.searchsorted(hours, firsts) < np.searchsorted(hours, lasts, "right")
        return found

    def marked(self, means: Table, period_us: int) -> Table:
        """Means have no positions, so they need a column that says what the positions did."""
        stations, rows = means
        marks = {}
        if self.mobile:
            marks[MOBILE] = pd.Index(stations).isin(self.mobile)
        if self.away:
            marks[AWAY] = self.is_away(stations, rows.times_us, period_us)
        columns = {name: np.where(mark, 1.0, np.nan) for name, mark in marks.items()}
        return Table(stations, Rows(rows.times_us, rows.columns | columns))


def find(
    source: Source, span: Selection, stations: Mapping[str, Station], tell: Callable[[str], None]
) -> Movement:
    """Among the span's stations and times. `stations` is what is known of the source's."""
    stations = {name: known for name, known in stations.items() if span.has_station(name)}
    roles = _enrolled_roles(source)
    mobile = {
        name
        for name, known in stations.items()
        if roles.get(name) == "mobile" or "mobile" in (known.site_type or "").lower()
    }
    others = tuple(name for name in stations if name not in mobile)
    signs = tuple(name for name in source.columns() if name in _SIGNS)
    if not (others and signs):
        return Movement(mobile, {}, {})
    found = _from_rows(source, span._replace(stations=others, quantities=signs, having=signs))
    placed = {name for name in others if stations[name].position or name in found.places}
    unknown = set(others) - placed - found.mobile - roles.keys()
    if untraced := _pruned(source, span, unknown):
        tell(
            f"Taken for mobile, being pruned and with no position: {some(sorted(untraced))}. "
            "Place fixed sites with a station list."
        )
    return found._replace(mobile=mobile | found.mobile | untraced)


def _enrolled_roles(source: Source) -> dict[str, str]:
    """A vehicle whose GPS has failed is known only by its certificate, in the grid's folder."""
    roles: dict[str, str] = {}
    for folder in paths.node_folders(source.grid) if source.grid else ():
        # Whoever may read a warehouse need not be able to read its nodes' keys.
        with suppress(OSError, UserError):
            certificate = enrolment.read_node(folder).certificate
            if roles.get(certificate.station) != "mobile":
                roles[certificate.station] = certificate.role
    return roles


def _pruned(source: Source, span: Selection, names: set[str]) -> set[str]:
    """Pruning leaves a vehicle's hourly means, and takes the fixes that showed it to move."""
    if not (source.is_warehouse and names):
        return set()
    with reading(source.place) as warehouse:
        return {n for n in names if warehouse.pruned_before_us(span._replace(stations=(n,)))}


def _from_rows(source: Source, span: Selection) -> Movement:
    mobile: set[str] = set()
    minutes, away = [], []
    for stations, rows in source.tables(span):
        mobile.update(stations[rows.numbers(MOBILE) == 1])
        is_marked = rows.numbers(AWAY) == 1
        away.append(_hours(stations[is_marked], rows.times_us[is_marked] // HOUR_US))
        minutes.append(_minutes(Table(stations, rows)))
    places = {}
    for station, fixes in pd.concat(minutes).groupby("station"):
        usual = Position(float(fixes["lat"].median()), float(fixes["lon"].median()))
        is_away = np.hypot(*plane.metres(fixes[["lat", "lon"]].to_numpy(), usual).T) > AWAY_M
        if is_away.mean() > _MOST_STRAY:
            mobile.add(str(station))
        places[str(station)] = usual
        away.append(_hours(station, fixes["minute"].to_numpy()[is_away] // 60))
    by_station = pd.concat(away).groupby("station")["hour"]
    return Movement(
        mobile,
        {name: place for name, place in places.items() if name not in mobile},
        {str(name): np.unique(hours) for name, hours in by_station if name not in mobile},
    )


def _hours(stations: object, hours: Ints) -> pd.DataFrame:
    return pd.DataFrame({"station": stations, "hour": hours})


def _minutes(table: Table) -> pd.DataFrame:
    """Each minute's median fix, which a single wild one does not move."""
    stations, rows = table
    lat, lon = rows.numbers("lat"), rows.numbers("lon")
    fixes = {"station": stations, "minute": rows.times_us // MINUTE_US, "lat": lat, "lon": lon}
    is_known = plane.is_fix(lat, lon) & (rows.numbers(UNDATED) != 1)
    known = pd.DataFrame({name: cells[is_known] for name, cells in fixes.items()})
    return known.groupby(["station", "minute"], as_index=False).median()
