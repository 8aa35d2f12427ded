"""A node's readings coming to a station, from a delivery or from another station."""

import itertools
from contextlib import suppress

from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import Rows
from p2pgrid.warehouse import rivalry, schema
from p2pgrid.warehouse.shelves import Lot, Shelves, Stream


def shelve(shelves: Shelves, lots: list[Lot]) -> None:
    shelves.add(lots)
    query = f"SELECT 1 FROM streams WHERE station_id = ? AND node = '{schema.IMPORTED}' LIMIT 1"
    have_imports = shelves.db.each(query, [[lot.stream.station_id] for lot in lots])
    for stream, _, rows in itertools.compress(lots, have_imports):
        _displace_imported(shelves, stream, rows)


def _displace_imported(shelves: Shelves, stream: Stream, rows: Rows) -> None:
    """A node's card may have been imported before the node came back to deliver it."""
    span = rivalry.whole_hours(int(rows.times_us.min()), int(rows.times_us.max()))
    for other, period_s in shelves.rivals_of(stream).items():
        if period_s is None:
            continue
        shelves.look()
        # Where means can no longer change, the delivery must still go through.
        with suppress(UserError):
            shelves.check_whole(stream.station_id, span[0])
            for seqs, old in list(shelves.fetch(other, *span, is_import=True)):
                left = rivalry.beside_node(rows, old, period_s).new
                is_changed, is_left = rivalry.differing(old, left), rivalry.has_values(left)
                if is_changed.any():
                    is_gone, is_left = is_changed & ~is_left, is_changed & is_left
                    shelves.remove(other, seqs[is_gone], old.times_us[is_gone])
                    if is_left.any():
                        shelves.replace(other, seqs[is_left], left[is_left])
                    shelves.sum_again(stream.station_id, *span)
