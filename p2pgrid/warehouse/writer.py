"""The warehouse as a gateway has it open."""

import hashlib
from pathlib import Path

from p2pgrid.protocol.episodes import Episode
from p2pgrid.protocol.identity import Certificate
from p2pgrid.protocol.messages import Ranges, WarehouseId
from p2pgrid.protocol.orders import Dated
from p2pgrid.protocol.stores import Consignment, Stored
from p2pgrid.warehouse import deliveries, deployments, findings, ledger, location, roll
from p2pgrid.warehouse.reader import WarehouseReader
from p2pgrid.warehouse.shelves import Shelves


class Warehouse:
    """For one thread at a time. Any number of gateways may write to the same database."""

    def __init__(
        self, where: location.Location | None, watch: deliveries.Watch | None = None
    ) -> None:
        self._watch = watch
        self._db = location.connect(where, create=True)
        self._shelves = Shelves(self._db)

    def close(self) -> None:
        self._db.close()

    def reader(self) -> WarehouseReader:
        return WarehouseReader(self._db)

    def copy_to(self, path: Path) -> None:
        """Of a SQLite warehouse."""
        self._db.execute("VACUUM INTO ?", [str(path.absolute())])

    def identify(self) -> tuple[WarehouseId, int]:
        ((created_us, token),) = self._db.execute("SELECT created_us, token FROM warehouse_info")
        digest = hashlib.blake2b(token + self._db.place().encode(), digest_size=8).digest()
        return WarehouseId(created_us, digest), self._db.epoch

    def store(self, consignments: list[Consignment]) -> list[Stored]:
        return deliveries.store(self._shelves, consignments, self._watch)

    def store_alerts(self, episodes: list[Episode]) -> bool:
        return findings.store_alerts(self._db, episodes)

    def ledger(self, node: str) -> dict[bytes, Ranges]:
        return ledger.read(self._db, node)

    def deploy(self, dated: list[Dated]) -> list[str]:
        return deployments.record(self._shelves, dated)

    def note(self, vitals: list[tuple[Certificate, bytes]]) -> None:
        roll.note(self._db, vitals)

    def read_roll(self) -> roll.Roll:
        return roll.read(self._db)
