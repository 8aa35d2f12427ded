"""What the warehouse needs of a database. Everything else is the same SQL for both kinds."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from p2pgrid.model.rows import Ints, Rows
from p2pgrid.model.sums import Sums
from p2pgrid.model.times import EARLIEST_US, LATEST_US, SECOND_US, iso

Row = tuple[Any, ...]


class Backend(ABC):
    """Its methods raise `StorageError` when the database fails. Queries use ? for parameters."""

    # How many times it has connected.
    epoch = 0
    number_type: str
    # Expressions over reading_rows and streams: the time for users, and a bytewise station.
    time_expression: str
    station_order: str
    # Over hour_sums: its time in seconds since 1970.
    sum_seconds: str

    @abstractmethod
    def place(self) -> str:
        """Differs between two copies of one warehouse."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def execute(self, query: str, values: Sequence[object] | None = None) -> list[Row]: ...

    @abstractmethod
    def each(self, query: str, values: Sequence[Sequence[object]]) -> list[list[Row]]:
        """Runs it once for each set of values, in one round trip."""

    @abstractmethod
    def stream(self, query: str, size: int) -> Iterator[list[Row]]:
        """Inside a transaction. The last part is shorter than `size`."""

    @abstractmethod
    def transaction(self, *, alone: bool = False) -> AbstractContextManager[None]:
        """`alone` waits for any other that changes the schema. One may lie inside another."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]:
        """A transaction that only reads, and sees one state throughout."""

    @abstractmethod
    def try_locks(self, keys: list[str]) -> list[bool]:
        """Until the transaction ends. False if another gateway has it, which may be frozen."""

    def try_lock(self, key: str) -> bool:
        return self.try_locks([key])[0]

    @abstractmethod
    def redefine_view(self, name: str, select: str) -> None: ...

    @abstractmethod
    def make_room(self, times_us: Ints) -> None:
        """Before rows with these times are inserted."""

    @abstractmethod
    def insert(self, stream_ids: Ints, seqs: Ints, rows: Rows, columns: list[str]) -> None: ...

    @abstractmethod
    def add_sums(self, station_ids: Ints, quantity_ids: Ints, sums: Sums) -> None: ...

    @abstractmethod
    def long_transaction(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def ask(self, query: str) -> Iterator[Sequence[Any]]:
        """A user's own query, inside a snapshot, able only to read. The first row is the names."""

    def sums_between(self, start_us: int, end_us: int) -> str:
        """A condition on hour_sums. The bounds are whole seconds."""
        start, end = (
            iso(min(max(us, EARLIEST_US), LATEST_US + SECOND_US)) for us in (start_us, end_us)
        )
        return f"time >= '{start}' AND time < '{end}'"
