"""What the protocol needs of the disk. These are only ever called inside jobs, off the loop."""

from typing import NamedTuple, Protocol

from p2pgrid.model.nodes import Position
from p2pgrid.model.rows import Rows
from p2pgrid.protocol.episodes import Episode
from p2pgrid.protocol.identity import Certificate
from p2pgrid.protocol.messages import Batch, Delivery, Offer, Ranges, WarehouseId
from p2pgrid.protocol.orders import Dated
from p2pgrid.protocol.results import Result
from p2pgrid.protocol.spells import Spell


class Consignment(NamedTuple):
    sender: Certificate
    delivery: Delivery
    position: Position | None = None


class Undelivered(NamedTuple):
    batches: list[Batch]
    results: list[Result]
    is_all: bool


class Parcel(NamedTuple):
    """A mobile node's points from [from_us, until_us), and the static node that they are for."""

    host: str
    from_us: int
    until_us: int
    points: bytes | None


class SpoolStore(Protocol):
    sampled: int
    # The one that this node, as a gateway, last wrote to.
    warehouse: WarehouseId | None
    # As they were when it was opened.
    spells: list[Spell]
    learned: bytes | None
    # The link key of each node that was ever seen.
    roll: dict[str, bytes]

    def keep_roll(self, roll: dict[str, bytes]) -> None: ...

    def keep_spells(self, changes: dict[str, Spell | None]) -> None: ...

    def hold_back_from(self, time_us: int) -> None:
        """On a thin link, readings from then on wait for a digest, and earlier ones are sent."""

    def held_back(self, start_us: int, end_us: int) -> Rows: ...

    def keep_learned(self, learned: bytes, digest: Rows | None) -> None:
        """In one transaction, so that each window's digest is sent once."""

    def rows_between(self, start_us: int, end_us: int) -> Rows: ...

    def latest_rows(self, span_us: int) -> Rows: ...

    def time_after(self, start_us: int, rows: int) -> int:
        """The time by which about this many more readings were taken, or else the end of time."""

    def result(self, basis: bytes, start_us: int) -> Result | None: ...

    def keep_result(self, result: Result) -> None: ...

    def undelivered(self, max_results: int, batch_bytes: int) -> Undelivered: ...

    def mark_delivered(self, batches: list[Batch], results: list[Offer]) -> None: ...

    def reconcile(self, ledger: dict[bytes, Ranges]) -> int:
        """Queue again what the ledger lacks, and return how many readings that is."""

    def keep_warehouse(self, warehouse: WarehouseId) -> None: ...

    def parcel(self, basis: bytes) -> Parcel | None: ...

    def keep_parcel(self, basis: bytes, parcel: Parcel) -> None: ...

    def keep_guest(self, name: str, basis: bytes, from_us: int, points: Rows) -> None:
        """The same points again change nothing."""

    def guests_between(self, basis: bytes, start_us: int, end_us: int) -> dict[str, Rows]: ...


class Stored(NamedTuple):
    wanted: list[Offer]
    refusals: list[str | None]


class WarehouseStore(Protocol):
    def identify(self) -> tuple[WarehouseId, int]:
        """Connects if need be. Returns the warehouse and the number of this connection to it."""

    def store(self, consignments: list[Consignment]) -> list[Stored]:
        """One transaction, with the ledger. What is there already is skipped."""

    def store_alerts(self, episodes: list[Episode]) -> bool: ...

    def ledger(self, node: str) -> dict[bytes, Ranges]: ...

    def deploy(self, deployments: list[Dated]) -> list[str]:
        """Moves stored readings to where the new ones put them. Returns what could not be done."""

    def note(self, vitals: list[tuple[Certificate, bytes]]) -> None: ...


def offer_of(result: Result) -> Offer:
    return Offer(result.basis.digest, result.start_us, result.rank)


def gaps(ranges: Ranges, first: int, end: int) -> Ranges:
    """The parts of [first, end) that none of `ranges` covers."""
    missing = []
    for covered_first, covered_end in sorted(ranges):
        if first < min(covered_first, end):
            missing.append((first, min(covered_first, end)))
        first = max(first, covered_end)
    return [*missing, (first, end)] if first < end else missing
