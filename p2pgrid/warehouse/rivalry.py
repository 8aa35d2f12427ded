"""Which values give way, when a file has some for a time or a period that is already stored.

A node's own values stay, and an imputed value gives way to any measurement. Among files, ratified
values beat provisional ones, readings beat a mean of them, and otherwise the later file wins.
A bare copy of what is stored says nothing new, and changes nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from p2pgrid.model import flags, sums
from p2pgrid.model.datasets import CONTEXT
from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import PERIOD, Column, Ints, Rows, is_text
from p2pgrid.model.times import HOUR_US, SECOND_US

Mask = NDArray[np.bool_]


class Settled(NamedTuple):
    old: Rows
    new: Rows
    # Values that gave way to a different one: stored ones, and the file's.
    replaced: int
    kept: int


def whole_hours(first_us: int, last_us: int) -> tuple[int, int]:
    return first_us - first_us % HOUR_US, last_us - last_us % HOUR_US + HOUR_US


def is_filled(column: Column) -> Mask:
    return column.astype(bool) if is_text(column) else ~np.isnan(column)


def differing(one: Rows, other: Rows) -> Mask:
    both, count = Rows.join([one, other]), len(one)
    differs = np.zeros(count, bool)
    for column in both.columns.values():
        filled = is_filled(column)
        differs |= (column[:count] != column[count:]) & (filled[:count] | filled[count:])
    return differs


def has_values(rows: Rows) -> Mask:
    filled = [is_filled(column) for name, column in rows.columns.items() if name not in CONTEXT]
    return np.asarray(np.any([np.zeros(len(rows), bool), *filled], axis=0))


def overlaid(under: Rows, over: Rows) -> Rows:
    columns, count = Rows.join([under, over]).columns, len(under)
    return Rows(
        under.times_us,
        {n: np.where(is_filled(c[count:]), c[count:], c[:count]) for n, c in columns.items()},
    )


class _Claims(NamedTuple):
    """What one side says of a quantity in each slot of time."""

    has_value: Mask
    has_start: Mask
    has_more: Mask
    is_ratified: Mask
    is_provisional: Mask
    states_period: Mask

    @property
    def is_made(self) -> Mask:
        """A ratified gap says something too."""
        return self.has_value | self.is_ratified


# From the claims of the stored and the new rows, the slots in which each gives way.
_Rule = Callable[[_Claims, _Claims], tuple[Mask, Mask]]


def _among_equals(old: _Claims, new: _Claims) -> tuple[Mask, Mask]:
    new_wins = new.is_made & (new.is_ratified | ~old.is_ratified)
    return new_wins, old.is_made & ~new_wins


def _fine_or_coarse(fine: _Claims, coarse: _Claims, tie: tuple[Mask, Mask]) -> tuple[Mask, Mask]:
    is_tie = fine.has_start & ~fine.has_more & ~fine.states_period
    is_checked = coarse.is_ratified & fine.is_provisional & ~fine.is_ratified
    # A value on the hour that states no period may be the one reading that the others lack.
    is_apart = ~coarse.states_period & ~fine.has_start & ~coarse.is_ratified
    coarse_loses = fine.has_value & ~is_checked & ~is_apart
    return np.where(is_tie, tie[0], is_checked), np.where(is_tie, tie[1], coarse_loses)


def between_files(
    old: Rows, old_period_s: int, new: Rows, new_period_s: int, shown: Rows
) -> Settled:
    """Both come back, without the values that lost. A period of 0 is that of readings.

    `shown` is the old rows as users see them, with the warehouse's corrections.
    """
    if old_period_s == new_period_s:
        return _settle(old, new, 0, _among_equals, shown)

    def rule(stored: _Claims, given: _Claims) -> tuple[Mask, Mask]:
        tie = _among_equals(stored, given)
        if old_period_s < new_period_s:
            return _fine_or_coarse(stored, given, tie)
        return _fine_or_coarse(given, stored, tie[::-1])[::-1]

    return _settle(old, new, max(old_period_s, new_period_s), rule, shown, spares_details=True)


def beside_node(delivered: Rows, imported: Rows, period_s: int) -> Settled:
    stated_s = np.nan_to_num(delivered.numbers(PERIOD)).clip(0, sums.HOUR_S).max(initial=period_s)
    return _settle(
        delivered, imported, int(stated_s), lambda own, _: (own.has_value & False, own.has_value)
    )


def is_imputed(rows: Rows, name: str) -> Mask:
    return _says(rows, name + flags.FLAG, flags.IMPUTED)


def _settle(
    old: Rows,
    new: Rows,
    slot_s: int,
    rule: _Rule,
    shown: Rows | None = None,
    *,
    spares_details: bool = False,
) -> Settled:
    slot_us = slot_s * SECOND_US or 1
    keys = np.concatenate([old.times_us, new.times_us]) // slot_us
    places = np.unique(keys, return_inverse=True)[1]
    size, theirs, ours = len(keys), places[: len(old)], places[len(old) :]
    replaced = kept = 0
    for name in old.columns.keys() & new.columns.keys() - set(CONTEXT):
        if name != flags.quantity_of(name):
            continue
        before, after = old.columns[name], new.columns[name]
        if is_text(before) != is_text(after) and is_filled(before).any() and is_filled(after).any():
            raise UserError(f"{name} is stored as numbers or text, and the file has the other")
        # A thin link's details stand beside their window's mean, and count in none.
        old_counts, new_counts = (
            ~_says(rows, name + flags.FLAG, flags.DETAIL) | (not spares_details)
            for rows in (old, new)
        )
        old_imputed, new_imputed = is_imputed(old, name), is_imputed(new, name)
        old_yields = old_imputed & np.isin(theirs, ours[is_filled(after) & ~new_imputed])
        new_yields = new_imputed & np.isin(ours, theirs[is_filled(before) & ~old_imputed])
        is_copied = _copied(shown, new, name, theirs, ours) if shown else np.zeros(size, bool)
        old_counts &= ~old_yields & ~is_copied[theirs]
        new_counts &= ~new_yields & ~is_copied[ours]
        old_loses, new_loses = rule(
            _claims(old[old_counts], name, theirs[old_counts], size, slot_us),
            _claims(new[new_counts], name, ours[new_counts], size, slot_us),
        )
        old_loses = old_loses[theirs] & old_counts | old_yields
        new_loses = new_loses[ours] & new_counts | new_yields
        replaced += _unmatched(before, old.times_us, old_loses, after, new.times_us)
        kept += _unmatched(after, new.times_us, new_loses, before, old.times_us)
        old, new = _cleared(old, name, old_loses), _cleared(new, name, new_loses | is_copied[ours])
    return Settled(old, new, replaced, kept)


def _copied(shown: Rows, new: Rows, name: str, theirs: Ints, ours: Ints) -> Mask:
    """The slots where the file has just the usable values that are shown, and nothing beside them.

    Means and `impute` give such copies. Taken as new, they would lose their status and raw values,
    and be recalibrated twice.
    """
    _, given, stored = np.intersect1d(new.times_us, shown.times_us, return_indices=True)
    is_copy = new.numbers(name)[given] == flags.usable(shown, name)[stored]
    for column in new.columns.keys() & {name + ending for ending in flags.COMPANIONS}:
        is_copy &= ~is_filled(new.columns[column][given])
    copies, in_file, in_store = (
        np.bincount(slots, minlength=len(shown) + len(new))
        for slots in (
            ours[given[is_copy]],
            ours[is_filled(new.columns[name])],
            theirs[~np.isnan(shown.numbers(name))],
        )
    )
    return np.asarray((copies > 0) & (copies == in_file) & (copies == in_store))


def _says(rows: Rows, column: str, word: str) -> Mask:
    if column not in rows.columns:
        return np.zeros(len(rows), bool)
    cells = rows.texts(column)
    saying = {cell for cell in set(cells) if cell and word in cell.lower().split()}
    return np.array([cell in saying for cell in cells], bool)


def _claims(rows: Rows, name: str, places: Ints, size: int, slot_us: int) -> _Claims:
    filled, is_start = is_filled(rows.columns[name]), rows.times_us % slot_us == 0
    masks = (
        *(filled, filled & is_start, filled & ~is_start),
        *(_says(rows, name + flags.STATUS, word) for word in (flags.RATIFIED, flags.PROVISIONAL)),
        filled & (rows.numbers(PERIOD) > 0),
    )
    return _Claims(*(np.bincount(places[mask], minlength=size) > 0 for mask in masks))


def _unmatched(cells: Column, times_us: Ints, lost: Mask, rivals: Column, their_us: Ints) -> int:
    lost = lost & is_filled(cells)
    if not lost.any():
        return 0
    matched = set(zip(their_us.tolist(), rivals.tolist(), strict=True))
    pairs = zip(times_us[lost].tolist(), cells[lost].tolist(), strict=True)
    return sum(pair not in matched for pair in pairs)


def _cleared(rows: Rows, quantity: str, mask: Mask) -> Rows:
    changes = {
        name: np.where(mask, np.array(None if is_text(column) else np.nan), column)
        for name, column in rows.columns.items()
        if flags.quantity_of(name) == quantity
    }
    return Rows(rows.times_us, rows.columns | changes)
