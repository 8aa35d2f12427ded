"""A node's spool. Its layers hold the file, the readings and their delivery, and this the rest."""

import msgspec
import numpy as np

from p2pgrid import database
from p2pgrid.model.nodes import Address
from p2pgrid.model.rows import Ints, Rows
from p2pgrid.model.times import END_OF_TIME_US
from p2pgrid.protocol.links import Contact
from p2pgrid.protocol.messages import WarehouseId
from p2pgrid.protocol.results import Result
from p2pgrid.protocol.spells import Spell
from p2pgrid.protocol.stores import Parcel
from p2pgrid.spool.outbox import Outbox


class Spool(Outbox):
    """For one thread at a time. Only its plain attributes may be read from another."""

    def _open(self) -> None:
        super()._open()
        known = self._db.execute("SELECT * FROM contacts")
        self.contacts = [Contact(Address.parse(address), link_key) for address, link_key in known]
        last = self._db.execute("SELECT created_us, token FROM warehouse").fetchone()
        self.warehouse = WarehouseId(*last) if last else None
        self.recall_alerts()

    def times_since(self, start_us: int) -> Ints:
        """Of our own readings, and of guests' points."""
        parts = [rows.times_us for rows in self._parts(start_us, END_OF_TIME_US)]
        guests = self._db.execute("SELECT rows FROM guests WHERE last_us >= ?", (start_us,))
        parts += [Rows.unpack(packed).times_us for (packed,) in guests]
        return np.concatenate([np.empty(0, np.int64), *parts])

    def parcel(self, basis: bytes) -> Parcel | None:
        query = "SELECT host, from_us, until_us, rows FROM parcels WHERE basis = ?"
        return next(map(Parcel._make, self._db.execute(query, (basis,)).fetchall()), None)

    def keep_parcel(self, basis: bytes, parcel: Parcel) -> None:
        self._db.execute("REPLACE INTO parcels VALUES (?, ?, ?, ?, ?)", (basis, *parcel))
        self.sync()  # Forgetting it in a power cut would let the points count twice.

    def keep_guest(self, name: str, basis: bytes, from_us: int, points: Rows) -> None:
        span = int(points.times_us.min()), int(points.times_us.max())
        with self._growing():
            self._db.execute(
                "INSERT OR IGNORE INTO guests VALUES (?, ?, ?, ?, ?, ?)",
                (name, basis, from_us, *span, points.pack()),
            )

    def guests_between(self, basis: bytes, start_us: int, end_us: int) -> dict[str, Rows]:
        parts: dict[str, list[Rows]] = {}
        for name, packed in self._db.execute(
            "SELECT node, rows FROM guests WHERE basis = ? AND last_us >= ? AND first_us < ?",
            (basis, start_us, end_us),
        ):
            parts.setdefault(name, []).append(Rows.unpack(packed).between(start_us, end_us))
        return {name: Rows.join(parts[name]) for name in sorted(parts)}

    def result(self, basis: bytes, start_us: int) -> Result | None:
        query = "SELECT body FROM results WHERE basis = ? AND start_us = ?"
        found = self._db.execute(query, (basis, start_us)).fetchone()
        return msgspec.msgpack.decode(found[0], type=Result) if found else None

    def result_starts(self) -> list[int]:
        return [start_us for (start_us,) in self._db.execute("SELECT start_us FROM results")]

    def keep_result(self, result: Result) -> None:
        with self._growing():
            self._db.execute(
                "REPLACE INTO results VALUES (?, ?, ?, 0, ?)",
                (result.basis.digest, result.start_us, result.rank, msgspec.msgpack.encode(result)),
            )

    def keep_warehouse(self, warehouse: WarehouseId) -> None:
        self._db.execute(
            "REPLACE INTO warehouse VALUES (1, ?, ?)", msgspec.structs.astuple(warehouse)
        )
        self.warehouse = warehouse

    def recall_alerts(self) -> None:
        spells = self._db.execute("SELECT body FROM spells").fetchall()
        self.spells = [msgspec.msgpack.decode(body, type=Spell) for (body,) in spells]
        self.learned: bytes | None = self._db.execute("SELECT max(body) FROM learned").fetchone()[0]
        self.roll: dict[str, bytes] = dict(self._db.execute("SELECT * FROM roll"))

    def keep_roll(self, roll: dict[str, bytes]) -> None:
        with database.transaction(self._db):
            self._db.executemany("REPLACE INTO roll VALUES (?, ?)", roll.items())

    def keep_spells(self, changes: dict[str, Spell | None]) -> None:
        with database.transaction(self._db):
            self._db.executemany("DELETE FROM spells WHERE key = ?", zip(changes, strict=True))
            kept = ((key, msgspec.msgpack.encode(spell)) for key, spell in changes.items() if spell)
            self._db.executemany("INSERT INTO spells VALUES (?, ?)", kept)

    def keep_learned(self, learned: bytes, digest: Rows | None) -> None:
        with self._growing():
            self._db.execute("REPLACE INTO learned VALUES (1, ?)", (learned,))
            count = self._insert_next(self._digest_stream, digest, is_digest=True) if digest else 0
        self.sampled += count
        self.backlog += count

    def keep_contacts(self, contacts: list[Contact]) -> None:
        with database.transaction(self._db):
            self._db.execute("DELETE FROM contacts")
            rows = [(str(address), link_key) for address, link_key in contacts]
            self._db.executemany("INSERT INTO contacts VALUES (?, ?)", rows)
