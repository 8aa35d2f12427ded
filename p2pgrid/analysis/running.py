"""Running means of hourly means."""

from numbers import Integral

import numpy as np
import pandas as pd

from p2pgrid.analysis import frames, timing
from p2pgrid.model.datasets import Selection
from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import Floats
from p2pgrid.model.sums import ENOUGH_CAPTURE
from p2pgrid.model.times import HOUR_US

_MOST_HOURS = 366 * 24


def running_means(source: frames.Readable, quantity: str, hours: int) -> pd.DataFrame:
    """A tidy table of the means of a source's hourly means over `hours`, given 75% capture.

    Each has the time of its last hour, as Defra's do. That hour need not have a value itself.
    """
    if not (isinstance(hours, Integral) and 1 <= hours <= _MOST_HOURS):
        raise UserError(f"hours is a whole number from 1 to {_MOST_HOURS:,}, not {hours!r}")
    source = frames.opened(source)
    (name,) = source.spelled([quantity])
    if name not in (table := frames.hourly(source, Selection(quantities=(name,)))):
        raise UserError(f"{source.name} has text in {name}, where numbers are needed")
    return of_table(table, name, hours)


def of_table(hourly: pd.DataFrame, quantity: str, hours: int) -> pd.DataFrame:
    """From a table of hourly means in order of time."""
    parts = [hourly.loc[[], ["time", "station", quantity]]]
    for station, rows in hourly.dropna(subset=quantity).groupby("station"):
        seen = timing.times_us(rows["time"]) // HOUR_US
        run = np.full(seen[-1] - seen[0] + hours, np.nan)
        run[seen - seen[0]] = rows[quantity]
        kept = np.flatnonzero(~np.isnan(means := of_run(run, hours)))
        times = pd.to_datetime((seen[0] + kept) * HOUR_US, unit="us", utc=True)
        parts.append(pd.DataFrame({"time": times, "station": station, quantity: means[kept]}))
    return pd.concat(parts, ignore_index=True)


def of_run(values: Floats, hours: int) -> Floats:
    """From an unbroken run of hours, with NaN for gaps."""
    least = int(np.ceil(ENOUGH_CAPTURE * hours))
    return pd.Series(values).rolling(hours, min_periods=least).mean().to_numpy(np.float64)
