"""Files into the warehouse. A row is known by its station, period and time: none goes in twice."""

from collections import Counter, defaultdict

import numpy as np

from p2pgrid.model import flags, sums
from p2pgrid.model.datasets import Station
from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import PERIOD, Floats, Ints, Rows, Table
from p2pgrid.model.times import HOUR_US, iso
from p2pgrid.warehouse import amendments, rivalry, schema
from p2pgrid.warehouse.amendments import Correction
from p2pgrid.warehouse.shelves import Lot, Shelves, Stream


class Importer:
    """For use inside one transaction."""

    def __init__(self, shelves: Shelves) -> None:
        self._shelves = shelves
        # Of rows: added, updated and unchanged. Of values: replaced, and kept over the file's.
        self.counts: Counter[str] = Counter()

    def describe(self, stations: dict[str, Station], *, is_list: bool) -> None:
        """What the file does not say stays as it was. A list's position outranks a node's own."""
        db, alike = self._shelves.db, defaultdict(list)
        for (stored,) in db.execute("SELECT name FROM station_rows"):
            alike[stored.casefold()].append(stored)
        known = ", ".join(
            f"{column} = coalesce(?, {column})"
            for column in ("lat", "lon", "site_type", "region", "is_listed")
        )
        for name, (position, *words) in stations.items():
            same = alike[name.casefold()]
            station_id = self._shelves.station_id(same[0] if len(same) == 1 else name)
            values = *(position or (None, None)), *words, 1 if position and is_list else None
            db.execute(f"UPDATE station_rows SET {known} WHERE id = ?", (*values, station_id))

    def take(self, table: Table) -> None:
        # A column of nothing reads as numbers, and would stand beside the text one of its name.
        columns = table.rows.columns.items()
        filled = {
            n: c for n, c in columns if n == flags.quantity_of(n) or rivalry.is_filled(c).any()
        }
        rows = Rows(table.rows.times_us, filled)
        self._shelves.make_room(rows)
        for station, own in Table(table.stations, rows).by_station().items():
            self._shelves.hold(station)
            corrections = amendments.in_force(self._shelves.db, station)
            own = _as_raw(amendments.restored(own, corrections))
            periods_s = _periods_s(own)
            for period_s in np.unique(periods_s).tolist():
                stream = self._shelves.imported_stream(station, int(period_s))
                self._take(stream, station, own[periods_s == period_s], corrections)
            if position := own[:1].last_position:
                self._shelves.place(stream.station_id, position)

    def _take(
        self, stream: Stream, station: str, rows: Rows, corrections: list[Correction]
    ) -> None:
        shelves, first_us, last_us = self._shelves, int(rows.times_us[0]), int(rows.times_us[-1])
        span = rivalry.whole_hours(first_us, last_us)
        seqs, had_values = _seqs(rows.times_us, station), rivalry.has_values(rows)
        is_new, is_updated = np.ones(len(rows), bool), np.zeros(len(rows), bool)
        changed_us: list[int] = []
        rivals = shelves.rivals_of(stream)
        period_s = rivals[stream] or 0
        # Its own stream comes last, and so is given only the values that no other has beaten.
        for other, their_period_s in reversed(rivals.items()):
            for old_seqs, stored in shelves.fetch(
                other, *span, is_import=their_period_s is not None
            ):
                old = amendments.restored(stored, corrections)
                if their_period_s is None:
                    # What a node sent itself stays, as when its export is imported again.
                    _, rows = self._count(rivalry.beside_node(old, rows, period_s))
                    had_values |= np.isin(rows.times_us, old.times_us)
                    continue
                settled = rivalry.between_files(old, their_period_s, rows, period_s, stored)
                left, rows = self._count(settled)
                if other == stream:
                    _, ours, theirs = np.intersect1d(seqs, old_seqs, True, return_indices=True)
                    left = rivalry.overlaid(left, _spread(rows[ours], theirs, len(left)))
                    is_new[ours] = False
                    is_updated[ours] = rivalry.differing(old[theirs], left[theirs])
                if (is_changed := rivalry.differing(old, left)).any():
                    changed = amendments.amended(left[is_changed], corrections)
                    shelves.replace(other, old_seqs[is_changed], changed)
                    changed_us += changed.times_us[[0, -1]].tolist()
        if changed_us:
            shelves.sum_again(stream.station_id, min(changed_us), max(changed_us) + 1)
        is_new &= ~had_values | rivalry.has_values(rows)
        if is_new.any():
            new = amendments.amended(rows if is_new.all() else rows[is_new], corrections)
            shelves.check_whole(stream.station_id, int(new.times_us[0]))
            shelves.make_room(new)
            shelves.add([Lot(stream, seqs[is_new], new)])
        self.counts["added"] += int(is_new.sum())
        self.counts["updated"] += int(is_updated.sum())
        self.counts["unchanged"] += int((~is_new & ~is_updated).sum())

    def _count(self, settled: rivalry.Settled) -> tuple[Rows, Rows]:
        self.counts.update(replaced=settled.replaced, kept=settled.kept)
        return settled.old, settled.new


def _spread(rows: Rows, places: Ints, size: int) -> Rows:
    """These rows at those places, among empty ones."""
    picks = np.full(size, len(rows))
    picks[places] = np.arange(len(rows))
    return Rows.join([rows, Rows(np.zeros(1, np.int64), {})])[picks]


def _as_raw(rows: Rows) -> Rows:
    """Another warehouse's corrections are not ours to undo."""
    columns = dict(rows.columns)
    for name in rows.columns:
        if name.endswith(flags.DELIVERED):
            raw, delivered = flags.quantity_of(name) + flags.RAW, columns.pop(name)
            if rivalry.is_filled(delivered).any():
                columns[raw] = np.where(np.isnan(rows.numbers(raw)), delivered, rows.numbers(raw))
    return Rows(rows.times_us, columns)


def _periods_s(rows: Rows) -> Floats:
    """Rows that state none are hourly if all are on the hour, and otherwise have 0."""
    periods_s = np.nan_to_num(rows.numbers(PERIOD)).clip(0, 2**31)
    is_hourly = not (rows.times_us[periods_s == 0] % HOUR_US).any()
    return np.where(periods_s == 0, sums.HOUR_S * is_hourly, periods_s)


def _seqs(times_us: Ints, station: str) -> Ints:
    """The times are in order. Rows that share one are all kept, and told apart by their turn."""
    turns = np.arange(len(times_us)) - np.searchsorted(times_us, times_us)
    if turns.max() >= schema.ROWS_AT_A_TIME:
        time = iso(int(times_us[turns.argmax()]))
        raise UserError(f"{station} has over {schema.ROWS_AT_A_TIME} rows for the one time {time}")
    return times_us * schema.ROWS_AT_A_TIME + turns
