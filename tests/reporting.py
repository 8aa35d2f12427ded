"""Synthetic sources, and commands and reports that are run on them in this process."""

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from p2pgrid.analysis import frames
from p2pgrid.analysis.report import findings, yearly_table
from p2pgrid.analysis.report.question import Question
from p2pgrid.cli import app
from p2pgrid.files import results

LONDON = 51.5, -0.1
DEGREE_M = 111_195


def station(name, every="h", start="2023-01-01", zone="UTC", **columns):
    count = max(np.size(values) for values in columns.values())
    times = pd.date_range(start, periods=count, freq=every, tz=zone).tz_convert("UTC")
    return pd.DataFrame({"time": times, "station": name, **columns})


def hourly(station="a", start="2023-01-01", hours=8760, at=None, **columns):
    times = pd.date_range(start, periods=hours, freq="h", tz="UTC")
    place = {"lat": at[0], "lon": at[1]} if at else {}
    return pd.DataFrame({"time": times, "station": station, **place, **columns})


def drive(station, start, north_m, **columns):
    """A reading a second, on a line due north of LONDON."""
    times = pd.date_range(start, periods=len(north_m), freq="s", tz="UTC")
    place = {"lat": LONDON[0] + np.asarray(north_m) / DEGREE_M, "lon": LONDON[1]}
    return pd.DataFrame({"time": times, "station": station, **place, **columns})


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def gathered(*sources, **asked):
    source = pd.concat(sources) if isinstance(sources[0], pd.DataFrame) else sources[0]
    return findings.gather(frames.opened(source), Question(**asked), lambda note: None)


def rows_of(found):
    rows = results.records(yearly_table.of(found.years))
    return {(row["station"], row["year"], row["pollutant"]): row for row in rows}


def only_row(*sources, **asked):
    (row,) = rows_of(gathered(*sources, **{"reference": ["all"]} | asked)).values()
    return row


def picked(row, *names):
    return tuple(row[name] for name in names)
