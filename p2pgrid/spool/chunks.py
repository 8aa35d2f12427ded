"""A chunk is a run of one stream's readings, packed as it will travel, behind a checksum."""

import enum
import zlib

from p2pgrid.model.errors import MalformedError
from p2pgrid.model.rows import Rows

_CHECKSUM_BYTES = 4


class State(enum.IntEnum):
    """The quota drops those above WAITING first, and never one below it."""

    TO_AVERAGE = -1
    WAITING = 0
    DELIVERED = 1
    # On a thin link, a digest goes instead.
    HELD_BACK = 2
    AVERAGED = 3


def _checksum(packed: bytes, label: tuple[object, ...]) -> bytes:
    return zlib.crc32(packed, zlib.crc32(repr(label).encode())).to_bytes(_CHECKSUM_BYTES)


def seal(rows: Rows, *label: object) -> bytes:
    """The checksum covers the `label` too, so damage cannot give readings another name."""
    packed = rows.pack()
    return _checksum(packed, label) + packed


def packed_in(sealed: object, *label: object) -> bytes:
    if isinstance(sealed, bytes):
        packed = sealed[_CHECKSUM_BYTES:]
        if sealed[:_CHECKSUM_BYTES] == _checksum(packed, label):
            return packed
    raise MalformedError("some readings do not match their checksum")


def rows_in(sealed: object, *label: object) -> Rows:
    return Rows.unpack(packed_in(sealed, *label))
