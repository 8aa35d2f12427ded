"""A SOURCE on the command line: a warehouse, the folder of a grid or gateway, or a data file."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from p2pgrid.agent import paths
from p2pgrid.agent.config import NodeConfig
from p2pgrid.files import toml
from p2pgrid.model.errors import needs_extra
from p2pgrid.model.rows import Table
from p2pgrid.warehouse.reader import is_sqlite, reading

_ROWS_AT_ONCE = 100_000


def tables(
    source: Path, date_order: Literal["day", "month"] | None, tell: Callable[[str], None]
) -> Iterator[Table]:
    """Its rows by time and then station, in at least one part."""
    path = source / paths.WAREHOUSE if source.is_dir() else source
    if (source / paths.NODE_CONFIG).exists():
        path = source / toml.load(source / paths.NODE_CONFIG, NodeConfig).warehouse
    if is_sqlite(path):
        with reading(path) as warehouse:
            yield from warehouse.tables()
        return
    with needs_extra("analysis", "reading a data file"):
        from p2pgrid.files.tidy import read_table
    stations, rows = read_table(path, date_order, tell)
    place = {name: index for index, name in enumerate(sorted(set(stations)))}
    order = np.lexsort([np.array([place[name] for name in stations]), rows.times_us])
    for start in range(0, len(order), _ROWS_AT_ONCE):
        part = order[start : start + _ROWS_AT_ONCE]
        yield Table(stations[part], rows[part])
