"""A node's spool. To its parts this adds the peers and the warehouse that the node last knew."""

import msgspec

from p2pgrid import database
from p2pgrid.model.nodes import Address
from p2pgrid.protocol.links import Contact
from p2pgrid.protocol.messages import WarehouseId
from p2pgrid.spool.alerts import ForAlerts
from p2pgrid.spool.clouds import ForClouds
from p2pgrid.spool.outbox import Outbox


class Spool(Outbox, ForClouds, ForAlerts):
    """For one thread at a time. Only its plain attributes may be read from another."""

    def _open(self) -> None:
        super()._open()
        known = self._db.execute("SELECT * FROM contacts")
        self.contacts = [Contact(Address.parse(address), link_key) for address, link_key in known]
        last = self._db.execute("SELECT created_us, token FROM warehouse").fetchone()
        self.warehouse = WarehouseId(*last) if last else None

    def keep_warehouse(self, warehouse: WarehouseId) -> None:
        self._db.execute(
            "REPLACE INTO warehouse VALUES (1, ?, ?)", msgspec.structs.astuple(warehouse)
        )
        self.warehouse = warehouse

    def keep_contacts(self, contacts: list[Contact]) -> None:
        with database.transaction(self._db):
            self._db.execute("DELETE FROM contacts")
            rows = [(str(address), link_key) for address, link_key in contacts]
            self._db.executemany("INSERT INTO contacts VALUES (?, ?)", rows)
