"""Runs real swarms on real data, and scores their clouds against a central k-means.

    python scripts/accuracy.py DATA_FOLDER [--periods 20] [--method paper]

DATA_FOLDER holds london_laqn/hourly.parquet and beijing_prsa/hourly.parquet. Each period is played
twice: its complete rows, against scikit-learn, and all its rows, against the NaN-aware reference
below. Every run's warehouse is exported and compared with its input.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

K = 3
STARTS = 20
NETWORKS = {
    "london_laqn": ("W", ["no2", "pm10"]),
    "beijing_prsa": ("M", ["no2", "o3", "so2", "pm25"]),
}


class Score(NamedTuple):
    agents: int
    apmm: float
    cost_ratio: float
    agree: bool
    stored_exactly: bool
    waves: int
    seconds: float


def periods(data, network, count, offset=0):
    """Whole weeks or months, spread evenly over the file."""
    table = pd.read_parquet(Path(data, network, "hourly.parquet"))
    labels = table["time"].dt.tz_localize(None).dt.to_period(NETWORKS[network][0])
    whole = sorted(labels.unique())[1:-1]
    for index in np.linspace(0, len(whole), count, endpoint=False).astype(int):
        period = whole[(index + offset) % len(whole)]
        yield str(period.start_time.date()), table[labels == period]


def distances(points, centres):
    return np.nansum((points[:, None, :] - centres[None]) ** 2, axis=2)


def nan_aware_kmeans(points, k=K):
    """Plain Lloyd's algorithm from k-means++ starts. It shares no code with p2pgrid."""
    rng = np.random.default_rng(0)
    present = ~np.isnan(points)
    filled = np.where(present, points, np.nanmean(points, axis=0))
    outcomes = []
    for _ in range(STARTS):
        centres = filled[[rng.integers(len(points))]]
        while len(centres) < k:
            odds = distances(points, centres).min(axis=1)
            centres = np.vstack([centres, filled[rng.choice(len(points), p=odds / odds.sum())]])
        labels = None
        while not np.array_equal(labels, labels := distances(points, centres).argmin(axis=1)):
            for cloud, feature in np.ndindex(centres.shape):
                values = points[(labels == cloud) & present[:, feature], feature]
                if len(values):
                    centres[cloud, feature] = values.mean()
        outcomes.append((distances(points, centres).min(axis=1).sum(), centres))
    return min(outcomes, key=lambda outcome: outcome[0])[1]


def central_kmeans(points):
    if np.isnan(points).any():
        return nan_aware_kmeans(points)
    with threadpool_limits(1):  # On a busy machine its threads spin, waiting for each other.
        return KMeans(K, n_init=STARTS, random_state=0).fit(points).cluster_centers_


def compare(points, owners, centres_by_node):
    """APMM (equation 1 of the paper) and the cost ratio. Each node labels its own points."""
    central = distances(points, central_kmeans(points))
    truth = central.argmin(axis=1)
    matches, cost = [], 0.0
    for node in np.unique(owners):
        theirs, own = distances(points, centres_by_node[node]), owners == node
        labels = theirs.argmin(axis=1)
        overlap = np.zeros((K, K))
        np.add.at(overlap, (labels, truth), 1)
        renamed = linear_sum_assignment(overlap, maximize=True)[1]
        matches.append((renamed[labels[own]] == truth[own]).mean())
        cost += theirs[own].min(axis=1).sum()
    return 100 * np.mean(matches), cost / central.min(axis=1).sum()


def p2pgrid(*arguments):
    command = [sys.executable, "-m", "p2pgrid", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, capture_output=True, timeout=600).stdout)


def same_rows(given, exported):
    def ordered(table):
        table = table[given.columns].astype({"time": "datetime64[us, UTC]"})
        return table.sort_values(["time", "station"]).reset_index(drop=True)

    return set(given) == set(exported) and ordered(given).equals(ordered(exported))


def score(table, features, folder, *options):
    source, grid, out = folder / "in.parquet", folder / "grid", folder / "out.parquet"
    table.to_parquet(source, index=False)
    started = time.monotonic()
    outcome = p2pgrid(
        *("swarm", "--data", source, "--dir", grid, "--features", ",".join(features)),
        *("--k", K, "--iens", 1, "--window", "all", *options),
    )
    seconds = time.monotonic() - started
    p2pgrid("export", outcome["warehouse"], "-o", out)
    scale, agents = np.array(outcome["scale"]), outcome["agents"]
    centres = {
        agent["station"]: np.array([cloud["centre"] for cloud in agent["clouds"]], float) / scale
        for agent in agents
        if agent["clouds"]
    }
    measured = table.dropna(subset=features, how="all")
    points = measured[features].to_numpy() / scale
    return Score(
        sum(agent["role"] == "static" for agent in agents),
        *compare(points, measured["station"].to_numpy(), centres),
        agree=all(agent["clouds"] == agents[0]["clouds"] for agent in agents)
        and sum(cloud["count"] for cloud in agents[0]["clouds"]) == len(points),
        stored_exactly=outcome["sampled"] == outcome["stored"] == len(table)
        and same_rows(table, pd.read_parquet(out)),
        waves=outcome["windows"][0]["waves"],
        seconds=seconds,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--periods", type=int, default=20)
    parser.add_argument("--offset", type=int, default=0, help="shift which periods are played")
    parser.add_argument("--method", default="waves")
    args = parser.parse_args()
    has_passed = True
    for network, (_, features) in NETWORKS.items():
        for rows in ("complete", "all"):
            scores = []
            for name, table in periods(args.data, network, args.periods, args.offset):
                played = table.dropna(subset=features) if rows == "complete" else table
                with tempfile.TemporaryDirectory() as folder:
                    scores.append(score(played, features, Path(folder), "--method", args.method))
                print(network, rows, name, scores[-1], file=sys.stderr)
            runs = pd.DataFrame(scores)
            print(
                f"{network}, {rows} rows, {runs.agents.min()}-{runs.agents.max()} agents: "
                f"APMM mean {runs.apmm.mean():.2f}%, least {runs.apmm.min():.2f}%; "
                f"cost ratio mean {runs.cost_ratio.mean():.5f}, most {runs.cost_ratio.max():.5f}; "
                f"agreed {runs.agree.sum()}/{len(runs)}; "
                f"stored exactly {runs.stored_exactly.sum()}/{len(runs)}; "
                f"median {runs.waves.median():g} waves and {runs.seconds.median():.1f} s",
                flush=True,
            )
            has_passed &= runs.apmm.mean() >= 99 and runs.cost_ratio.max() <= 1.002
            has_passed &= runs.agree.all() and runs.stored_exactly.all()
    sys.exit(0 if has_passed else "missed: 99% APMM, cost within 0.2%, agreement, exact storage")


if __name__ == "__main__":
    main()
