"""Parts of a large file, kept on disk between passes over it."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from p2pgrid.model.rows import Ints
from p2pgrid.model.times import HOUR_US

T = TypeVar("T")


class Spill(Generic[T]):
    """`path` is in a private folder, so nothing is unpickled but what was put there."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._count = 0

    def add(self, part: T) -> None:
        with self._path.open("ab") as file:
            pickle.dump(part, file, pickle.HIGHEST_PROTOCOL)
        self._count += 1

    def __iter__(self) -> Iterator[T]:
        if self._count:
            with self._path.open("rb") as file:
                yield from (pickle.load(file) for _ in range(self._count))


def in_whole_hours(
    parts: Iterable[tuple[Ints, T]], pick: Callable[[T, Ints], T], folder: Path, heap_rows: int
) -> list[Spill[T]]:
    """Deals parts, each with its times, into heaps. The rows of one time meet in one, in order.

    The warehouse judges a series by its spacing, so a heap is a run of hours and not a sample.
    """
    whole, counts = Spill[tuple[Ints, T]](folder / "undealt"), Counter[int]()
    for times_us, part in parts:
        whole.add((own := times_us // HOUR_US, part))
        hours, sizes = np.unique(own, return_counts=True)
        counts.update(dict(zip(hours.tolist(), sizes.tolist(), strict=True)))
    hours, sizes = np.array(sorted(counts.items())).T
    numbers = (sizes.cumsum() - sizes) // heap_rows
    heaps = {n: Spill[T](folder / f"heap{n}") for n in np.unique(numbers).tolist()}
    for own, part in whole:
        keys = numbers[hours.searchsorted(own)]
        for number in np.unique(keys).tolist():
            heaps[number].add(pick(part, np.flatnonzero(keys == number)))
    return list(heaps.values())
