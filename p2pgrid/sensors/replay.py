"""Recorded rows, played back at full speed or to a timetable that all nodes share."""

import time
from collections.abc import AsyncIterator, Iterable

import numpy as np
import trio

from p2pgrid.model.rows import Rows
from p2pgrid.model.settings import ReplaySettings
from p2pgrid.model.times import END_OF_TIME_US, to_us

_TICK_S = 0.25


def due_before_us(replay: ReplaySettings | None) -> int:
    """Rows from before this data time are due by now. Going by the clock survives a restart."""
    if replay is None or not replay.duration_s:
        return END_OF_TIME_US
    progress = (time.time() - replay.begins.timestamp()) / replay.duration_s
    start_us, end_us = to_us(replay.start), to_us(replay.end)
    return END_OF_TIME_US if progress >= 1 else start_us + round(progress * (end_us - start_us))


async def play(
    batches: Iterable[Rows], skip: int, replay: ReplaySettings | None
) -> AsyncIterator[tuple[Rows, int]]:
    """Yields rows, perhaps none, with the data time before which no more will come."""
    for batch in batches:
        rows, skip = batch[skip:], max(0, skip - len(batch))
        while len(rows):
            due_us = due_before_us(replay)
            due = int(np.searchsorted(rows.times_us, due_us))
            # The next batch may start at the very time at which this one ends.
            yield rows[:due], min(due_us, int(rows.times_us[-1]))
            rows = rows[due:]
            if len(rows):
                await trio.sleep(_TICK_S)
    while True:
        due_us = due_before_us(replay)
        yield Rows.join([]), due_us
        if due_us == END_OF_TIME_US:
            return
        await trio.sleep(_TICK_S)
