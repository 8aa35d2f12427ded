"""`patterns`: a source's baselines and its recurring clouds."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from p2pgrid.analysis import baselines, frames, recurring
from p2pgrid.files import toml
from p2pgrid.files.clock import zone_named
from p2pgrid.model.datasets import Selection
from p2pgrid.model.settings import PatternSettings
from p2pgrid.source import Source


class Patterns(NamedTuple):
    baselines: pd.DataFrame
    clouds: pd.DataFrame
    # Why there are no recurring clouds, if there are none.
    note: str | None


def patterns(
    source: frames.Readable,
    *,
    clock: str = "UTC",
    tolerance: float | None = None,
    windows: int | None = None,
    start: frames.Moment = None,
    end: frames.Moment = None,
    stations: Sequence[str] = (),
    **options: Any,
) -> Patterns:
    """Baselines by station, quantity, weekday and hour, and a row for each recurring cloud.

    Hours and weekdays are those of the time zone `clock`. `tolerance` and `windows` are as under
    [patterns] in grid.toml. `stations` chooses among the baselines only.
    """
    return answer(
        frames.opened(source, **options),
        frames.selected(start, end, stations),
        settled(PatternSettings(), tolerance, windows),
        clock,
        lambda note: warnings.warn(note, frames.FileNote, 5),
    )


def settled(
    usual: PatternSettings, tolerance: float | None, windows: int | None
) -> PatternSettings:
    given = {
        "tolerance": usual.tolerance if tolerance is None else tolerance,
        "windows": usual.windows if windows is None else windows,
    }
    return toml.validate(given, PatternSettings, "the options")


def answer(
    source: Source,
    selection: Selection,
    settings: PatternSettings,
    zone: str,
    tell: Callable[[str], None],
) -> Patterns:
    zone_named(zone, "--clock")
    usual = baselines.by_hour_of_week(frames.hourly(source, selection), zone)
    rows, note = _clouds(source, selection, settings, zone, tell)
    return Patterns(usual, pd.DataFrame(rows), None if rows else note)


def _clouds(
    source: Source,
    selection: Selection,
    settings: PatternSettings,
    zone: str,
    tell: Callable[[str], None],
) -> tuple[list[dict[str, Any]], str]:
    """The rows, and what to say if there are none."""
    windows = recurring.stored_windows(source, selection, tell)
    if not windows:
        return [], (
            f"{source.name} has no stored windows, so it has no recurring clouds. A grid stores "
            "them, and so does: p2pgrid swarm --data FILE --window 3h --dir GRID"
        )
    found = recurring.find(source, windows, settings, selection, zone, selection.start_us)
    return [one.row for one in found], (
        f"No cloud recurs in the time asked for. A pattern takes {settings.windows} windows, "
        f"and {source.name} has {len(windows):,} in all."
    )
