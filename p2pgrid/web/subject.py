"""What a dashboard shows: a warehouse and, where there is one, the grid that fills it."""

import time
from pathlib import Path
from typing import NamedTuple

from p2pgrid.agent import paths
from p2pgrid.files import toml
from p2pgrid.model.errors import UserError
from p2pgrid.model.settings import GridSettings
from p2pgrid.model.times import SECOND_US, to_us
from p2pgrid.sensors.replay import due_before_us
from p2pgrid.source import resolve
from p2pgrid.warehouse.location import Location, locate
from p2pgrid.warehouse.reader import reading
from p2pgrid.warehouse.sqlite import is_sqlite


class Subject(NamedTuple):
    warehouse: Location
    # A grid's, a node's or an operator's. Paths are absolute, since asking a node changes folder.
    folder: Path | None

    def clock(self) -> tuple[int, bool]:
        """The time that the data should have reached, and whether it is that of a replay."""
        settings = self.folder and toml.load(self.folder / paths.GRID_SETTINGS, GridSettings)
        if settings and settings.replay:
            return min(due_before_us(settings.replay), to_us(settings.replay.end)), True
        return int(time.time()) * SECOND_US, False

    @property
    def is_synthetic(self) -> bool:
        folders = [self.folder, isinstance(self.warehouse, Path) and self.warehouse.parent]
        return any(folder and (folder / paths.SYNTHETIC).exists() for folder in folders)


def find(source: str, grid: Path | None, *, is_live: bool = True) -> Subject:
    if grid and not (grid / paths.GRID_SETTINGS).exists():
        raise UserError(f"--grid: {grid} is not the folder of a grid, a node or an operator")
    named, warehouse = locate(source, Path()), resolve(source, may_be_new=is_live)
    if isinstance(named, Path) and (named / paths.GRID_SETTINGS).exists():
        grid = grid or named  # Its warehouse may be down or not yet made, which the page will say.
    elif isinstance(warehouse, Path) and not is_sqlite(warehouse):
        raise UserError(
            f"{warehouse} is not a warehouse. Make one: p2pgrid import FILE --warehouse air.db"
        )
    else:
        with reading(warehouse):
            pass
    return Subject(
        warehouse.resolve() if isinstance(warehouse, Path) else warehouse, grid and grid.resolve()
    )
