"""What a spool keeps for the clouds: results, and the points of mobile nodes."""

import msgspec
import numpy as np

from p2pgrid.model.rows import Ints, Rows
from p2pgrid.model.times import END_OF_TIME_US
from p2pgrid.protocol.results import Result
from p2pgrid.protocol.stores import Parcel
from p2pgrid.spool.readings import Readings


class ForClouds(Readings):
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
