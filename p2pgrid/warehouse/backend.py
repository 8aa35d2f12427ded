"""What the warehouse needs of a database. Everything else is the same SQL for both kinds."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from p2pgrid.model.rows import Ints, Rows

Row = tuple[Any, ...]


class Backend(ABC):
    """Its methods raise `StorageError` when the database fails. Queries use ? for parameters."""

    # How many times it has connected.
    epoch = 0
    number_type: str
    # Expressions over reading_rows and streams: the time for users, and a bytewise station.
    time_expression: str
    station_order: str

    @abstractmethod
    def place(self) -> str:
        """Differs between two copies of one warehouse."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def execute(self, query: str, values: Sequence[object] | None = None) -> list[Row]: ...

    @abstractmethod
    def stream(self, query: str, size: int) -> Iterator[list[Row]]:
        """Inside a transaction. The last part is shorter than `size`."""

    @abstractmethod
    def transaction(self, *, alone: bool = False) -> AbstractContextManager[None]:
        """`alone` waits for any other that changes the schema."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]:
        """A transaction that only reads, and sees one state throughout."""

    @abstractmethod
    def try_lock(self, key: str) -> bool:
        """Until the transaction ends. False if another gateway has it, which may be frozen."""

    @abstractmethod
    def redefine_view(self, name: str, select: str) -> None: ...

    @abstractmethod
    def make_room(self, times_us: Ints) -> None:
        """Outside a transaction, before rows with these times are inserted."""

    @abstractmethod
    def insert(self, stream_id: int, first: int, rows: Rows, columns: list[str]) -> None: ...
