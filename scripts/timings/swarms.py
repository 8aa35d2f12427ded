"""`swarm` and `simulate`. Each cell is a whole run, from a cold start until all is stored.

| Input | Small | Usual | Tenfold |
|---|---|---|---|
| The synthetic day | 3 sensors | 12 sensors and 6 buses | 140 sensors |
| London, one window: up to 82 stations, six pollutants | A week | 15 weeks | All 150 |
| London, hourly windows | 2 hours | 17 hours | A week |
| Beijing, weekly windows: 12 stations, often in smog | A week | 5 weeks | 50 weeks |
| A live simulation of the usual synthetic day | 1 minute | 5 minutes | 50 minutes |
| Readings in each of a detector's windows | 5 | 300 | 3,000 |
"""

import json

import numpy as np
import pandas as pd

from p2pgrid.mining.detector import Detector
from p2pgrid.model.times import MINUTE_US

CITIES = {"small": (3, 0), "usual": (12, 6), "tenfold": (140, 0)}
WEEK_H = 168
HOURS = {
    "london": {"small": WEEK_H, "usual": 15 * WEEK_H, "tenfold": 151 * WEEK_H},
    "london-hourly": {"small": 2, "usual": 17, "tenfold": WEEK_H},
    "beijing": {"small": WEEK_H, "usual": 5 * WEEK_H, "tenfold": 50 * WEEK_H},
}
LIVE_S = {"small": 60, "usual": 300, "tenfold": 3000}
READINGS = {"small": 5, "usual": 300, "tenfold": 3000}


def judge(values):
    detector = Detector("pm25", 300)
    for window in range(10_000):
        detector.resolve(detector.look(window * 5 * MINUTE_US, values), ())


def first_hours(watch, name, size):
    network = "beijing_prsa" if name == "beijing" else "london_laqn"
    table = pd.read_parquet(watch.data / network / "hourly.parquet")
    end = table["time"].min() + pd.Timedelta(hours=HOURS[name][size])
    path = watch.folder / f"{name}-{size}.parquet"
    table[table["time"] < end].to_parquet(path, index=False)
    return path


def measure(watch):
    for size in watch.sizes:
        city = watch.folder / f"{size}.toml"
        city.write_text("[scenario]\nsensors = {}\nbuses = {}\n".format(*CITIES[size]))
        london, hourly, beijing = (first_hours(watch, name, size) for name in HOURS)
        weekly = "--data", beijing, "--window", "1w"
        runs = {
            "swarm": [city],
            "swarm --data LONDON": ["--data", london],
            "swarm --data LONDON --window 1h": ["--data", hourly, "--window", "1h"],
            "swarm --data BEIJING --window 1w": weekly,
            "swarm --data BEIJING --window 1w --alerts": [*weekly, "--alerts"],
            "simulate": [city],
            "simulate --data BEIJING --window 1w": weekly,
            "simulate --live": ["--live", "--window", "1m", "--duration", LIVE_S[size]],
        }
        for number, (label, options) in enumerate(runs.items()):
            grid = watch.folder / f"{size}-{number}"
            arguments = label.split()[0], *options, "--dir", grid, "--json"
            outcome = json.loads(watch.command(label, size, *arguments))
            assert outcome["stored"] == outcome["sampled"] > 0, label
        clean_air = np.random.default_rng(0).uniform(5, 15, READINGS[size]).tolist()
        watch.call("Detector, 10,000 normal windows", size, judge, clean_air)
