"""A SOURCE: a warehouse, the folder of a grid or gateway that has one, or a data file."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from p2pgrid.agent import enrolment, paths
from p2pgrid.model.datasets import FileOptions, Selection, Station
from p2pgrid.model.errors import UserError, needs_extra
from p2pgrid.model.quantities import canonical
from p2pgrid.model.rows import Rows, Table
from p2pgrid.model.sums import is_measured
from p2pgrid.model.times import iso
from p2pgrid.warehouse.location import Location, locate, public_name
from p2pgrid.warehouse.reader import reading
from p2pgrid.warehouse.sqlite import is_sqlite

_ROWS_AT_ONCE = 100_000


def resolve(source: str, *, may_be_new: bool = False) -> Location:
    place = locate(source, Path())
    if isinstance(place, str) or not place.is_dir():
        return place
    nodes = []
    if (place / paths.NODE_CONFIG).exists():
        nodes = [enrolment.read_node(place)]
    elif (place / paths.AUTHORITY).exists():
        nodes = enrolment.enrolled(place)
    elif (place / paths.WAREHOUSE).exists():
        return place / paths.WAREHOUSE
    for node in nodes:
        if node.certificate.role == "gateway":
            return _warehouse_of(node, may_be_new)
    raise UserError(f"{place} is not the folder of a gateway, or of a grid that has one")


def _warehouse_of(gateway: enrolment.Enrolled, may_be_new: bool) -> Location:
    place = locate(gateway.config.warehouse, gateway.folder)
    if isinstance(place, str):
        return place
    if not (may_be_new or place.exists()):
        raise UserError(
            f"there is no warehouse at {place.resolve()}: the gateway {gateway.certificate.name} "
            "has not run yet, or runs on another machine, where this command would work"
        )
    return place.resolve()


def _grid_of(text: str, warehouse: Location) -> Path | None:
    """The grid's folder that it was named by, or that it lies in."""
    named = locate(text, Path())
    places = (place.absolute() for place in (named, warehouse) if isinstance(place, Path))
    folders = (folder for place in places for folder in (place, *place.parents[:3]))
    return next((folder for folder in folders if (folder / paths.NODES).is_dir()), None)


class Source:
    grid: Path | None = None

    def __init__(self, text: str, options: FileOptions, tell: Callable[[str], None]) -> None:
        self.place = place = resolve(text)
        self.name = public_name(place) if isinstance(place, str) else str(place)
        self.is_warehouse = isinstance(place, str) or is_sqlite(place)
        self.grid = _grid_of(text, place) if self.is_warehouse else None
        self._options = options
        # One job may read many times, and a note is worth hearing once.
        self._tell = functools.cache(tell)

    def _read_file(self) -> tuple[Table, dict[str, Station]]:
        with needs_extra("analysis", "reading a data file"):
            from p2pgrid.files.reader import read_whole
        return read_whole(Path(self.place), self._options, self._tell)

    @functools.cached_property
    def _file(self) -> tuple[Table, dict[str, Station]]:
        """Its rows by time and then station, and all its stations by name."""
        (stations, rows), described = self._read_file()
        numbers = {name: number for number, name in enumerate(sorted(set(stations)))}
        codes = np.fromiter(map(numbers.__getitem__, stations), np.int64, len(stations))
        order = np.lexsort([codes, rows.times_us])
        firsts = rows[order[np.unique(codes[order], return_index=True)[1]]]
        return Table(stations[order], rows[order]), {
            name: described.get(name) or Station(firsts[n : n + 1].last_position)
            for name, n in numbers.items()
        }

    def stations(self) -> dict[str, Station]:
        if self.is_warehouse:
            with reading(self.place) as warehouse:
                return warehouse.stations()
        return dict(self._file[1])

    def columns(self) -> list[str]:
        if self.is_warehouse:
            with reading(self.place) as warehouse:
                return warehouse.columns()
        return list(self._file[0].rows.columns)

    def quantities(self) -> list[str]:
        return list(filter(is_measured, self.columns()))

    def spelled(self, wanted: Sequence[str]) -> list[str]:
        """Those quantities, as it spells them."""
        held = self.quantities() if wanted else []
        Selection(quantities=tuple(wanted)).check(self.name, [], held)
        spelling = {name.casefold(): name for name in held}
        plain = map(canonical, wanted)
        return list(dict.fromkeys(n if n in held else spelling[n.casefold()] for n in plain))

    def check_numbers(self, rows: Rows, name: str) -> None:
        if rows.texts(name).any():
            raise UserError(f"{self.name} has text in {name}, where numbers are needed")

    def tables(self, selection: Selection) -> Iterator[Table]:
        """Its rows by time and then station, in at least one part. All have the same columns."""
        if self.is_warehouse:
            with reading(self.place) as warehouse:
                selection.check(self.name, list(warehouse.stations()), warehouse.columns())
                if before_us := warehouse.pruned_before_us(selection):
                    self._tell(f"Readings before {iso(before_us)} were pruned. Their means remain.")
                yield from warehouse.tables(selection)
            return
        whole, known = self._file
        selection.check(self.name, list(known), list(whole.rows.columns))
        stations, rows = selection.of(whole)
        for start in range(0, max(1, len(rows)), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            yield Table(stations[part], rows[part])
