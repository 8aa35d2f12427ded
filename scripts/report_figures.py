"""The figures in docs/report.md: a report's size, and its table against a plain recount.

    python scripts/report_figures.py DATA/london_laqn

The folder holds hourly.parquet and stations.csv. The recount shares no code with the report.
"""

import csv
import math
import subprocess
import sys
import tempfile
from collections import defaultdict
from datetime import datetime, timedelta
from fractions import Fraction
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from scipy.signal import lfilter

from p2pgrid.analysis.report import trends

# Pollutant, column, level and percentile.
COUNTS = [
    ("no2", "uk_hour", 200, "99.8"),
    ("no2", "who_day", 25, "99"),
    ("pm10", "uk_day", 50, "90.4"),
    ("pm10", "who_day", 45, "99"),
    ("pm25", "who_day", 15, "99"),
    ("o3", "uk_8h", 100, "97.3"),
    ("o3", "who_8h", 100, "99"),
    ("so2", "uk_hour", 350, "99.7"),
    ("so2", "uk_day", 125, "99.2"),
    ("so2", "who_day", 40, "99"),
    ("co", "uk_8h", 10, "100"),
    ("co", "who_day", 4, "99"),
]
HOUR = timedelta(hours=1)


def mean(values):
    return math.fsum(values) / len(values)


def by_rank(values, percent):
    rank = math.floor(Fraction(percent) * len(values) / 100 + Fraction(1, 2))
    return sorted(values)[max(rank, 1) - 1]


def whole_days(series, how):
    days = defaultdict(list)
    for moment, value in series.items():
        days[moment.date()].append(value)
    return {day: how(values) for day, values in days.items() if len(values) >= 18}


def eight_hour_peaks(hours):
    windows = defaultdict(list)
    for moment, value in hours.items():
        for later in range(8):
            windows[moment + later * HOUR].append(value)
    return whole_days({end: mean(own) for end, own in windows.items() if len(own) >= 6}, max)


def recount(path):
    """By station, year and pollutant: what columns of the table should hold, unrounded."""
    table = pq.read_table(path)
    times = table["time"].to_numpy().astype("M8[us]").tolist()
    stations, expected = table["station"].to_pylist(), {}
    for pollutant in {row[0] for row in COUNTS} & set(table.column_names):
        series = defaultdict(dict)
        for moment, station, value in zip(
            times, stations, table[pollutant].to_pylist(), strict=True
        ):
            if value is not None and value not in (-99, -999, -9999):
                series[station][moment] = value
        for station, hours in series.items():
            runs = {"hour": hours, "day": whole_days(hours, mean)}
            runs["8h"] = eight_hour_peaks(hours) if pollutant in ("o3", "co") else {}
            for year in {moment.year for moment in hours}:
                own = {
                    k: [v for at, v in run.items() if at.year == year] for k, run in runs.items()
                }
                expected[station, year, pollutant] = _figures(pollutant, year, own)
    return expected


def _figures(pollutant, year, own):
    length = (
        datetime.fromisoformat(f"{year + 1}-01-01") - datetime.fromisoformat(f"{year}-01-01")
    ) / HOUR
    figures = {
        "hours": len(own["hour"]),
        "capture": math.floor(Fraction(1000 * len(own["hour"]), int(length))) / 10,
        "mean": mean(own["hour"]),
        "max_hour": max(own["hour"]),
        **{f"p{percent}": by_rank(own["hour"], percent) for percent in ("50", "95", "98")},
    }
    for name, column, level, percent in COUNTS:
        if name == pollutant and (values := own[column.split("_")[1]]):
            half = 0.05 if pollutant == "co" else 0.5
            above = level + (half - 1e-9 if column.startswith("uk") else 1e-6)
            figures[f"{column}_exceedances"] = sum(value >= above for value in values)
            figures[f"{column}_percentile"] = by_rank(values, percent)
    return figures


def differences(table_path, expected):
    """The figures that the table gives otherwise, beyond its rounding."""
    with table_path.open(encoding="utf-8") as file:
        rows = {(r["station"], int(r["year"]), r["pollutant"]): r for r in csv.DictReader(file)}
    wrong = [(key, "row") for key in rows.keys() ^ expected.keys()]
    for key in rows.keys() & expected.keys():
        slack = 0.00501 if key[2] == "co" else 0.0501
        wrong += [
            (key, name, rows[key][name], value)
            for name, value in expected[key].items()
            if not abs(float(rows[key][name] or "nan") - value) <= slack
        ]
    return wrong


def coverage(months, memory, runs):
    """How often a trend's interval holds the true slope, on synthetic months."""
    rng, years, hits = np.random.default_rng(1), np.arange(months) / 12, 0
    for _ in range(runs):
        noise = lfilter([3], [1, -memory], rng.normal(size=months + 50))[50:]
        slope = trends.slope(30 + 8 * np.cos(2 * np.pi * years) - years + noise)
        hits += abs(slope.change + 1) <= slope.margin
    return hits / runs


def main(folder):
    with tempfile.TemporaryDirectory() as scratch:
        out, table = Path(scratch, "report.html"), Path(scratch, "yearly.csv")
        command = [sys.executable, "-m", "p2pgrid", "report", folder / "hourly.parquet", "-o", out]
        command += ["--stations", folder / "stations.csv", "--reference", "all", "--csv", table]
        subprocess.run(command, check=True, capture_output=True)
        print(f"A file of {out.stat().st_size / 1e6:.1f} MB")
        expected = recount(folder / "hourly.parquet")
        wrong = differences(table, expected)
    figures = sum(map(len, expected.values()))
    print(f"{len(expected)} rows, {figures} figures, {len(wrong)} differ", *wrong[:10], sep="\n")
    for months in (24, 36, 120):
        shares = ", ".join(f"{coverage(months, memory, 500):.0%}" for memory in (0, 0.3, 0.6))
        print(f"Trend intervals over {months} months, with autocorrelation 0, 0.3, 0.6: {shares}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
