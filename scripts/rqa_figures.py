"""Measures recurrence analysis beside AccRQA and pyunicorn, and repeats the paper's study.

    python scripts/rqa_figures.py DATA_FOLDER [--only PART] [--peers VENV]

The peers are installed from PyPI into VENV, or into a temporary environment. Each timing is one
call in a fresh process after a small one to warm up, and the two sides take turns.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import peers

PEERS = "accrqa", "pyunicorn"
BLOOMSBURY = "london_long/bloomsbury_1992_2025.parquet"
POLLUTANTS = "co", "no", "no2", "so2", "pm10", "pm25"
SIX = "rec", "det", "mean_line", "entropy", "lam", "trapping_time"
# The peers leave out a pair at exactly the radius, so this lies between the data's rounded steps.
TIMED = {"dim": 3, "delay": 1, "radius": 10.1, "norm": "euclidean"}
RADII = {"radius": 5}, {"radius_sd": 1}, {"rate": 0.05}


def by_p2pgrid(x, **settings):
    from p2pgrid.analysis import rqa

    found = rqa(x, **settings, threads=int(os.environ.get("OMP_NUM_THREADS", 1)))
    return [getattr(found, name) for name in SIX]


def by_accrqa(x, dim, delay, radius, norm):
    import accrqa

    arguments = x, delay, dim, 2, radius, accrqa.accrqaDistance(norm)
    options = {"comp_platform": accrqa.accrqaCompPlatform("cpu"), "tidy_data": False}
    det, mean_line, _, entropy, rec = accrqa.DET(*arguments, **options).ravel()
    lam, trapping_time, *_ = accrqa.LAM(*arguments, calculate_ENTR=False, **options).ravel()
    return [rec, det, mean_line, entropy, lam, trapping_time]


def by_accrqa_float32(x, **settings):
    return by_accrqa(x.astype(np.float32), **settings)


def by_pyunicorn(x, dim, delay, radius, norm):
    from pyunicorn.timeseries import RecurrencePlot

    metric = {"l1": "manhattan", "max": "supremum"}.get(norm, norm)
    plot = RecurrencePlot(x, metric, dim=dim, tau=delay, threshold=radius, silence_level=2)
    lines = plot.determinism(), plot.average_diaglength(), plot.diag_entropy()
    return [plot.recurrence_rate(), *lines, plot.laminarity(), plot.trapping_time()]


def work():
    """In the child: one tool on the cases that stdin lists."""
    tool, cases = json.load(sys.stdin)
    measure, results = globals()[f"by_{tool}"], []
    for values, settings in cases:
        x = np.array(values)
        measure(x[:200].copy(), **settings)
        wall, cpu = time.perf_counter(), time.process_time()
        found = list(map(float, measure(x, **settings)))
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        results.append({"measures": found, "wall": wall, "CPU": cpu})
    print(json.dumps(results))


def run(python, tool, cases, threads=1):
    finished = subprocess.run(
        [python, "-c", "import rqa_figures; rqa_figures.work()"],
        input=json.dumps([tool, [(x.tolist(), settings) for x, settings in cases]]),
        cwd=Path(__file__).parent,
        env=os.environ | {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(finished.stdout.splitlines()[-1])


def install(venv):
    python = peers.install(venv, *PEERS, "pandas")
    frozen = subprocess.check_output([python, "-m", "pip", "freeze"], text=True)
    print("Peers:", *(line for line in frozen.split() if line.lower().startswith(PEERS)))
    return python


def six_years(data):
    table = pd.read_parquet(data / BLOOMSBURY)
    return table[(table["time"] >= "2005") & (table["time"] < "2011")]


def longest_run(column):
    """Of measurements with no gap."""
    runs = column.isna().cumsum()[column.notna()]
    return column[runs.index[runs == runs.mode()[0]]].to_numpy(float)


def apart(ours, theirs):
    return np.abs(np.subtract(ours["measures"], theirs["measures"]))


def speed(data, peer, repeats):
    # AccRQA has no notion of a gap, so for this alone they are bridged by straight lines.
    x = six_years(data)["no2"].interpolate(limit_direction="both").to_numpy(float)
    print(f"{len(x):,} points, {TIMED}. Median (least to most) of {repeats} runs.")
    sides = {"p2pgrid": sys.executable, "accrqa": peer, "accrqa_float32": peer}
    for threads in sorted({1, os.cpu_count()}):
        turns = [
            {tool: run(python, tool, [(x, TIMED)], threads)[0] for tool, python in sides.items()}
            for _ in range(repeats)
        ]
        for tool in sides:
            for clock in ("wall", "CPU"):
                seconds = peers.spread([turn[tool][clock] for turn in turns], ".2f")
                ratios = peers.spread(
                    [turn[tool][clock] / turn["p2pgrid"][clock] for turn in turns]
                )
                ratio = "" if tool == "p2pgrid" else f", {ratios} times p2pgrid's"
                print(f"  threads {threads}, {tool}, {clock}: {seconds} s{ratio}", flush=True)
    # It counts the line of identity among the diagonal lines.
    (ours,) = run(sys.executable, "p2pgrid", [(x, TIMED | {"theiler": 0})])
    differences = zip(SIX, apart(ours, turns[0]["accrqa"]), strict=True)
    print("  Differences from AccRQA:", ", ".join(f"{name} {d:.1e}" for name, d in differences))


def agreement(data, peer):
    table = six_years(data)
    cases = [
        (x, {"dim": dim, "delay": delay, "radius": float(x.std()), "norm": norm})
        for x in (longest_run(table[name]) for name in POLLUTANTS)
        for dim, delay in ((1, 1), (3, 1), (5, 6))
        for norm in ("euclidean", "l1", "max")
    ]
    found = run(sys.executable, "p2pgrid", cases), run(peer, "pyunicorn", cases)
    worst, lengths = np.max(list(map(apart, *found)), 0), [len(x) for x, _ in cases]
    print(f"Against pyunicorn, {len(cases)} cases of {min(lengths):,} to {max(lengths):,} hours:")
    print("  largest differences:", *(f"{n} {d:.1e}" for n, d in zip(SIX, worst, strict=True)))


def study(data):
    from p2pgrid.analysis import rqa_table

    table = six_years(data)
    warnings.simplefilter("ignore")
    print("Medians of the months that have half their data.")
    for radius in RADII:
        rows = rqa_table(table, pollutants=POLLUTANTS, by="month", **radius)
        print(f"The study with {radius}:\n{medians(rows)}", flush=True)
    for name in POLLUTANTS:
        shares = table[name].value_counts(normalize=True)
        print(f"{name}: sd {table[name].std():.2f}, three values make {shares.iloc[:3].sum():.0%}")
    # It was measured in whole ppb, which are 2.66 µg/m³.
    spread_out = table["so2"] + np.random.default_rng(0).uniform(-1.33, 1.33, len(table))
    both = table.assign(so2_unrounded=spread_out)
    for radius in (2, 5):
        rows = rqa_table(
            both, pollutants=["so2", "so2_unrounded"], by="month", dim=6, delay=18, radius=radius
        )
        print(f"SO2, and SO2 spread at random over its rounding:\n{medians(rows)}")


def medians(rows):
    rows = rows.assign(identity=1 / (rows["rec"] * rows["states"]))
    months = rows[rows["capture"] >= 0.5].groupby("pollutant", sort=False)
    shown = ["identity", "dim", "delay", "radius", "rec", "det", "ratio", "entropy", "trend"]
    return months[shown].median().round(4).to_string()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["speed", "agreement", "study"])
    parser.add_argument("--peers", type=Path, metavar="VENV")
    parser.add_argument("--repeats", type=int, default=5)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if asked.only in (None, "speed", "agreement"):
            peer = install(asked.peers or Path(scratch, "peers"))
        if asked.only in (None, "agreement"):
            agreement(asked.data, peer)
        if asked.only in (None, "speed"):
            speed(asked.data, peer, asked.repeats)
        if asked.only in (None, "study"):
            study(asked.data)
