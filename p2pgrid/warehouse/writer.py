"""Storing deliveries. Rows and the ledger change in one transaction: that is the exactly once."""

import itertools
from pathlib import Path

import msgspec

from p2pgrid import database
from p2pgrid.model.errors import MalformedError
from p2pgrid.model.rows import Rows, is_text
from p2pgrid.protocol.identity import Certificate
from p2pgrid.protocol.messages import Batch, Offer, Ranges, Receipt
from p2pgrid.protocol.results import Result, report
from p2pgrid.protocol.stores import Consignment, gaps
from p2pgrid.warehouse import schema

# Many rows to a statement go in about twice as fast as one.
_VALUES_PER_STATEMENT = 2000


class Warehouse:
    """For one thread at a time. Several gateways on one machine may share the file."""

    def __init__(self, path: Path) -> None:
        self._db = database.connect(path, schema.FORMAT)

    def close(self) -> None:
        self._db.close()

    def store(self, consignments: list[Consignment]) -> list[Receipt]:
        with database.transaction(self._db):
            return [self._store(consignment) for consignment in consignments]

    def _store(self, consignment: Consignment) -> Receipt:
        sender, delivery = consignment
        refusals: list[str | None] = []
        for batch in delivery.batches:
            try:
                self._store_batch(sender, batch)
                refusals.append(None)
            except MalformedError as error:
                refusals.append(str(error))
        for result in delivery.results:
            self._store_result(result)
        wanted = [offer for offer in delivery.offers if self._is_wanted(offer)]
        return Receipt(delivery.number, wanted, refusals)

    def _store_batch(self, sender: Certificate, batch: Batch) -> None:
        rows = Rows.unpack(batch.rows)
        if not len(rows) or len(rows) != batch.end - batch.first:
            raise MalformedError("a batch does not hold the readings that it names")
        columns = self._columns_for(rows)
        key = sender.name, batch.stream
        self._db.execute(
            "INSERT OR IGNORE INTO streams VALUES (NULL, ?, ?, ?)", (*key, sender.station)
        )
        query = "SELECT id FROM streams WHERE node = ? AND stream = ?"
        (stream_id,) = self._db.execute(query, key).fetchone()
        touching: Ranges = self._db.execute(
            "DELETE FROM ledger WHERE stream_id = ? AND first_seq <= ? AND end_seq >= ? "
            "RETURNING first_seq, end_seq",
            (stream_id, batch.end, batch.first),
        ).fetchall()
        bounds = [batch.first, batch.end, *itertools.chain(*touching)]
        self._db.execute(
            "INSERT INTO ledger VALUES (?, ?, ?)", (stream_id, min(bounds), max(bounds))
        )
        for first, end in gaps(touching, batch.first, batch.end):
            self._insert(stream_id, first, rows[first - batch.first : end - batch.first], columns)

    def _insert(self, stream_id: int, first: int, rows: Rows, columns: list[str]) -> None:
        names = ", ".join(["stream_id", "seq", "time_us", *columns])
        by_column = [range(first, first + len(rows)), rows.times_us.tolist()]
        by_column += [column.tolist() for column in rows.columns.values()]  # NaN binds as NULL.
        width = len(by_column)
        values: list[object] = [None] * (width * len(rows))
        for index, column in enumerate(by_column):
            values[index::width] = column
        stride = max(1, _VALUES_PER_STATEMENT // width)
        in_full = len(rows) // stride * stride * width
        for count, part in ((stride, values[:in_full]), (1, values[in_full:])):
            if part:
                slots = ", ".join([f"(?1{', ?' * width})"] * count)
                self._db.executemany(
                    f"INSERT INTO reading_rows ({names}) VALUES {slots}",
                    (
                        [stream_id, *part[start : start + count * width]]
                        for start in range(0, len(part), count * width)
                    ),
                )

    def _columns_for(self, rows: Rows) -> list[str]:
        known = schema.quantities(self._db)
        new = [name for name in rows.columns if name not in known]
        if len(known) + len(new) > schema.MAX_QUANTITIES:
            raise MalformedError(f"a warehouse holds at most {schema.MAX_QUANTITIES} quantities")
        for name in new:
            added = self._db.execute("INSERT INTO quantities VALUES (NULL, ?, 0)", (name,))
            # With no declared type, SQLite converts nothing: the text "007" stays as it is.
            self._db.execute(f"ALTER TABLE reading_rows ADD COLUMN q{added.lastrowid}")
        if new:
            known = schema.quantities(self._db)
            self._db.execute("DROP VIEW readings")
            self._db.execute(schema.readings_view(known))
        for name, column in rows.columns.items():
            if is_text(column) and not known[name].has_text:
                self._db.execute("UPDATE quantities SET has_text = 1 WHERE name = ?", (name,))
        return [known[name].column for name in rows.columns]

    def _store_result(self, result: Result) -> None:
        document = msgspec.json.encode(report(result)).decode()
        self._db.execute(
            "INSERT INTO windows VALUES (?, ?, ?, ?) ON CONFLICT (basis, start_us) DO UPDATE "
            "SET rank = excluded.rank, report = excluded.report WHERE excluded.rank > rank",
            (result.basis.digest, result.start_us, result.rank, document),
        )

    def _is_wanted(self, offer: Offer) -> bool:
        query = "SELECT 1 FROM windows WHERE basis = ? AND start_us = ? AND rank >= ?"
        return not self._db.execute(query, msgspec.structs.astuple(offer)).fetchone()

    def ledger(self, node: str) -> dict[bytes, Ranges]:
        streams: dict[bytes, Ranges] = {}
        for stream, first, end in self._db.execute(
            "SELECT stream, first_seq, end_seq FROM ledger JOIN streams ON id = stream_id "
            "WHERE node = ?",
            (node,),
        ):
            streams.setdefault(stream, []).append((first, end))
        return streams
