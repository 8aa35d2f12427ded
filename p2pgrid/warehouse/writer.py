"""Storing deliveries. Rows and the ledger change in one transaction: that is the exactly once."""

import hashlib
import itertools

import msgspec

from p2pgrid.model.errors import MalformedError
from p2pgrid.model.rows import Rows, is_text
from p2pgrid.protocol.identity import Certificate
from p2pgrid.protocol.messages import Batch, Offer, Ranges, WarehouseId
from p2pgrid.protocol.results import Result, report
from p2pgrid.protocol.stores import Consignment, Stored, gaps
from p2pgrid.warehouse import location, schema

_BUSY = "another gateway is still storing this node's readings"


class Warehouse:
    """For one thread at a time. Any number of gateways may write to the same database."""

    def __init__(self, where: location.Location) -> None:
        self._db = location.connect(where, create=True)
        self._quantities: dict[str, schema.Quantity] = {}

    def close(self) -> None:
        self._db.close()

    def identify(self) -> tuple[WarehouseId, int]:
        ((created_us, token),) = self._db.execute("SELECT created_us, token FROM warehouse_info")
        digest = hashlib.blake2b(token + self._db.place().encode(), digest_size=8).digest()
        return WarehouseId(created_us, digest), self._db.epoch

    def store(self, consignments: list[Consignment]) -> list[Stored]:
        # Changes of schema come first and apart, so that they never wait while holding row locks.
        self._quantities = schema.quantities(self._db)
        unpacked = [[self._prepare(b) for b in delivery.batches] for _, delivery in consignments]
        with self._db.transaction():
            return [self._store(*pair) for pair in zip(consignments, unpacked, strict=True)]

    def _prepare(self, batch: Batch) -> Rows | str:
        """The batch's rows, with a place made for them, or why it is refused."""
        try:
            rows = Rows.unpack(batch.rows)
            if not len(rows) or len(rows) != batch.end - batch.first:
                raise MalformedError("a batch does not hold the readings that it names")
            if self._lacks_columns(rows):
                self._add_columns(rows)
        except MalformedError as error:
            return str(error)
        self._db.make_room(rows.times_us)
        return rows

    def _lacks_columns(self, rows: Rows) -> bool:
        known = self._quantities
        return any(
            n not in known or is_text(v) > known[n].has_text for n, v in rows.columns.items()
        )

    def _add_columns(self, rows: Rows) -> None:
        db = self._db
        with db.transaction(alone=True):
            known = schema.quantities(db)
            if len(known.keys() | rows.columns.keys()) > schema.MAX_QUANTITIES:
                raise MalformedError(
                    f"a warehouse holds at most {schema.MAX_QUANTITIES} quantities"
                )
            # Readers lock a view before its table, so we do too.
            for view in schema.reading_views("", {}):
                db.execute(f"DROP VIEW {view}")
            for name, column in rows.columns.items():
                if name not in known:
                    query = "INSERT INTO quantities (name, has_text) VALUES (?, 0) RETURNING id"
                    known[name] = schema.Quantity(db.execute(query, [name])[0][0], False)
                    db.execute(f"ALTER TABLE reading_rows ADD q{known[name].id} {db.number_type}")
                if is_text(column) and not known[name].has_text:
                    db.execute("UPDATE quantities SET has_text = 1 WHERE name = ?", [name])
                    db.execute(f"ALTER TABLE reading_rows ADD t{known[name].id} TEXT")
            known = schema.quantities(db)
            for statement in schema.reading_views(db.time_expression, known).values():
                db.execute(statement)
        self._quantities = known

    def _store(self, consignment: Consignment, unpacked: list[Rows | str]) -> Stored:
        sender, delivery = consignment
        if unpacked and not self._db.try_lock(f"node {sender.name}"):
            unpacked = [_BUSY] * len(unpacked)
        for batch, rows in zip(delivery.batches, unpacked, strict=True):
            if isinstance(rows, Rows):
                self._store_batch(sender, batch, rows)
        for result in delivery.results:
            self._store_result(result)
        wanted = [offer for offer in delivery.offers if self._is_wanted(offer)]
        return Stored(wanted, [rows if isinstance(rows, str) else None for rows in unpacked])

    def _store_batch(self, sender: Certificate, batch: Batch, rows: Rows) -> None:
        db, key = self._db, (sender.name, batch.stream)
        ((stream_id,),) = db.execute(
            "SELECT id FROM streams WHERE node = ? AND stream = ?", key
        ) or db.execute(
            "INSERT INTO streams (node, stream, station) VALUES (?, ?, ?) RETURNING id",
            (*key, sender.station),
        )
        touching: Ranges = db.execute(
            "DELETE FROM ledger WHERE stream_id = ? AND first_seq <= ? AND end_seq >= ? "
            "RETURNING first_seq, end_seq",
            (stream_id, batch.end, batch.first),
        )
        bounds = [batch.first, batch.end, *itertools.chain(*touching)]
        db.execute("INSERT INTO ledger VALUES (?, ?, ?)", (stream_id, min(bounds), max(bounds)))
        columns = [
            f"{'t' if is_text(v) else 'q'}{self._quantities[n].id}" for n, v in rows.columns.items()
        ]
        for first, end in gaps(touching, batch.first, batch.end):
            db.insert(stream_id, first, rows[first - batch.first : end - batch.first], columns)

    def _store_result(self, result: Result) -> None:
        if self._db.try_lock(f"window {result.start_us}"):
            document = msgspec.json.encode(report(result)).decode()
            self._db.execute(
                "INSERT INTO windows VALUES (?, ?, ?, ?) ON CONFLICT (basis, start_us) DO UPDATE "
                "SET rank = excluded.rank, report = excluded.report "
                "WHERE excluded.rank > windows.rank",
                (result.basis.digest, result.start_us, result.rank, document),
            )

    def _is_wanted(self, offer: Offer) -> bool:
        query = "SELECT 1 FROM windows WHERE basis = ? AND start_us = ? AND rank >= ?"
        return not self._db.execute(query, msgspec.structs.astuple(offer))

    def ledger(self, node: str) -> dict[bytes, Ranges]:
        streams: dict[bytes, Ranges] = {}
        for stream, first, end in self._db.execute(
            "SELECT stream, first_seq, end_seq FROM ledger JOIN streams ON id = stream_id "
            "WHERE node = ? ORDER BY first_seq",
            (node,),
        ):
            streams.setdefault(stream, []).append((first, end))
        return streams
