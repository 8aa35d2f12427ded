"""`import`: files into a warehouse, all of them or none."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from p2pgrid.files.layouts import STATION_LIST
from p2pgrid.model.datasets import Dataset, FileOptions
from p2pgrid.model.errors import UserError, needs_extra
from p2pgrid.source import resolve
from p2pgrid.warehouse.editing import editing
from p2pgrid.warehouse.importer import Importer
from p2pgrid.warehouse.location import public_name
from p2pgrid.warehouse.sqlite import is_sqlite

_COUNTS = "added", "updated", "unchanged", "replaced", "kept"


def import_files(
    paths: list[Path],
    warehouse: str,
    options: FileOptions,
    tell: Callable[[str], None],
    progress: Callable[[str, float], None],
) -> dict[str, Any]:
    with needs_extra("analysis", "reading a data file"):
        from p2pgrid.files import reader
    place = resolve(warehouse, may_be_new=True)
    for path in paths:
        if is_sqlite(path):
            raise UserError(f"{path} is a database: export it to a file first")
    sizes = [max(1, path.stat().st_size) for path in paths]
    files: list[dict[str, Any]] = []

    def opened(number: int) -> Dataset:
        def advance(share: float) -> None:
            progress("Importing", (sum(sizes[:number]) + share * sizes[number]) / sum(sizes))

        dataset = reader.read(paths[number], options, tell, advance)
        first = list(itertools.islice(dataset.parts, 1))
        return dataset._replace(parts=itertools.chain(first, dataset.parts))

    # Most refusals come by the first part, and then no warehouse has been made or held up.
    datasets = itertools.chain([opened(0)], map(opened, range(1, len(paths))))
    with editing(place, create=True) as shelves:
        for path, dataset in zip(paths, datasets, strict=True):
            importer = Importer(shelves)
            for part in dataset.parts:
                importer.take(part)
            importer.describe(dataset.stations, is_list=dataset.layout == STATION_LIST.name)
            counts = {key: importer.counts[key] for key in _COUNTS}
            described = len(dataset.stations)
            files.append(
                {"file": str(path), "layout": dataset.layout, **counts, "described": described}
            )
    totals = {key: sum(file[key] for file in files) for key in _COUNTS}
    return {"warehouse": public_name(place), **totals, "files": files}
