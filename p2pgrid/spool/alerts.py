"""What a spool keeps for alerts: spells, what was learned, and which nodes were seen."""

import msgspec

from p2pgrid import database
from p2pgrid.model.rows import Rows
from p2pgrid.protocol.spells import Spell
from p2pgrid.spool.readings import Readings


class ForAlerts(Readings):
    def _open(self) -> None:
        super()._open()
        self.recall_alerts()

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
