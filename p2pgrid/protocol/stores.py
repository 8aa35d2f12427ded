"""What the protocol needs of the disk. These are only ever called inside jobs, off the loop."""

from typing import NamedTuple, Protocol

from p2pgrid.model.rows import Rows
from p2pgrid.protocol.identity import Certificate
from p2pgrid.protocol.messages import Batch, Delivery, Offer, Ranges, Receipt
from p2pgrid.protocol.results import Result


class Consignment(NamedTuple):
    sender: Certificate
    delivery: Delivery


class Undelivered(NamedTuple):
    batches: list[Batch]
    results: list[Result]
    is_all: bool


class SpoolStore(Protocol):
    def rows_between(self, start_us: int, end_us: int) -> Rows: ...

    def latest_rows(self, span_us: int) -> Rows: ...

    def result(self, basis: bytes, start_us: int) -> Result | None: ...

    def keep_result(self, result: Result) -> None: ...

    def undelivered(self, max_results: int) -> Undelivered: ...

    def mark_delivered(self, batches: list[Batch], results: list[Offer]) -> None: ...

    def reconcile(self, ledger: dict[bytes, Ranges]) -> int:
        """Queue again what the ledger lacks, and return how many readings that is."""


class WarehouseStore(Protocol):
    def store(self, consignments: list[Consignment]) -> list[Receipt]:
        """One transaction, with the ledger. What is there already is skipped."""

    def ledger(self, node: str) -> dict[bytes, Ranges]: ...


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
