"""Columns of numbers as small steps between whole numbers, which compress well. Nothing is lost.

Sensors give a few decimal places, so a column times a power of ten is mostly whole. One that is
not, to the last bit, is left out.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

MAX_DECIMALS = 7
_POWERS = 10.0 ** np.arange(MAX_DECIMALS + 1)
_SAMPLE = 16


class Steps(Struct, array_like=True, forbid_unknown_fields=True):
    """The times, and then each column."""

    firsts: bytes
    width: Annotated[int, Meta(ge=1, le=8)]
    # The lowest byte of every step, then the next byte of every step, and so on.
    planes: bytes
    # A bit for each cell of the columns, unless none is missing.
    missing: bytes


def squeeze(
    times_us: NDArray[np.int64], columns: Sequence[NDArray[np.generic]]
) -> tuple[Steps, list[int | None]]:
    """Also returns each column's decimal places, or None if it was left out."""
    values = np.array(columns, "<f8").reshape(len(columns), len(times_us))
    is_missing = np.isnan(values)
    values[is_missing] = 0
    with np.errstate(all="ignore"):
        # A sample's places nearly always do for the rest, and trying all on all is slow.
        decimals = _fewest_places(values[:, :: max(1, len(times_us) // _SAMPLE)])
        whole, is_exact = _scaled(values, decimals)
        if not is_exact.all():
            decimals[~is_exact] = _fewest_places(values[~is_exact])
            whole, is_exact = _scaled(values, decimals)
    whole, is_missing = np.vstack([times_us, whole[is_exact]]), is_missing[is_exact]
    steps = whole[:, 1:] - whole[:, :-1]
    unsigned = ((steps << 1) ^ (steps >> 63)).view("<u8")
    width = max(1, (int(unsigned.max()).bit_length() + 7) // 8)
    planes = unsigned.reshape(-1, 1).view(np.uint8)[:, :width].T.tobytes()
    missing = np.packbits(is_missing).tobytes() if is_missing.any() else b""
    places = [int(n) if exact else None for n, exact in zip(decimals, is_exact, strict=True)]
    return Steps(whole[:, 0].tobytes(), width, planes, missing), places


def _fewest_places(values: NDArray[np.float64]) -> NDArray[np.intp]:
    powers = _POWERS[:, None, None]
    places: NDArray[np.intp] = (np.rint(values * powers) / powers == values).all(axis=2).argmax(0)
    return places


def _scaled(
    values: NDArray[np.float64], decimals: NDArray[np.intp]
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    powers = _POWERS[decimals, None]
    whole = np.rint(values * powers).astype("<i8")
    return whole, np.all((whole / powers).view("<i8") == values.view("<i8"), axis=1)


def expand(
    steps: Steps, decimals: list[int], max_cells: int
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Raises ValueError if its parts do not fit together."""
    if len(steps.planes) > steps.width * max_cells:
        raise ValueError("too large")
    planes = np.frombuffer(steps.planes, np.uint8).reshape(steps.width, len(decimals) + 1, -1)
    unsigned = planes[-1].astype("<u8")
    for plane in planes[-2::-1]:
        unsigned <<= 8
        unsigned |= plane
    whole = np.empty((len(unsigned), unsigned.shape[1] + 1), "<i8")
    whole[:, 0] = np.frombuffer(steps.firsts, "<i8").reshape(len(whole))
    whole[:, 1:] = (unsigned >> 1).view("<i8") ^ -(unsigned & 1).view("<i8")
    whole.cumsum(axis=1, out=whole)
    values = whole[1:] / _POWERS[decimals, None]
    if steps.missing:
        bits = np.unpackbits(np.frombuffer(steps.missing, np.uint8), count=values.size)
        values[bits.reshape(values.shape).view(bool)] = np.nan
    return whole[0].copy(), values
