"""Measures the detector against its targets, and exits 1 on a miss.

    P2PGRID_DATA=FOLDER python scripts/alert_figures.py [PART ...]

The parts are earthquake, labelled, injected, feedback and untouched. The earthquake experiment
is synthetic, as are all injected episodes and glitches.
"""

import os
import sys
from functools import cache
from pathlib import Path

import alert_series
import alert_windows
import numpy as np
from alert_scoring import Thresholds, Truth, detect, joined

from p2pgrid.mining.detector import WATCHED

SEEDS = 20
TUNING, SCORED = ("2023-01", "2023-12"), ("2024-01", "2025-10")
# The quantity, where its series come from, and the days in each.
SETTINGS = [
    ("pm25", "hourly", 120),
    ("no2", "hourly", 120),
    ("pm25", "by minute", 20),
    ("pm25", "lone", 19),
]


def data():
    return Path(os.environ["P2PGRID_DATA"])


@cache
def london():
    return alert_series.London(data())


def injected_series(quantity, source, days, period, seed):
    rng = np.random.default_rng([seed, period == SCORED])
    if source == "lone":
        base = alert_series.purpleair(data())
        half = base[:, -144 * days :] if period == SCORED else base[:, : 144 * days]
        return alert_series.inject(rng, half, quantity, 10)
    base = london().district(rng, quantity, period, days)
    if source == "hourly, glitchy":
        return alert_series.inject(rng, base, quantity, 60, 1, alert_series.GLITCH_EVERY / 4)
    if source == "hourly":
        return alert_series.inject(rng, base, quantity, 60)
    return alert_series.inject(rng, alert_series.by_minute(rng, base), quantity, 1, 5)


def verdict(is_met):
    return "met" if is_met else "MISSED"


def shares(counts, total):
    return ", ".join(f"{name} {count / total:.2%}" for name, count in counts.items())


def earthquake():
    for knock_s in 10, 5, 0:
        rngs = [np.random.default_rng(seed) for seed in range(SEEDS)]
        areas = [alert_windows.earthquake_area(rng, knock_s) for rng in rngs for _ in range(6)]
        counts = sum(alert_windows.mistakes([area]) for area in areas)
        ratio = counts["ours"] / min(counts["mean"], counts["maximum"])
        print(f"knocks up to {knock_s} s: {shares(counts, sum(len(x[1][1]) for x in areas))}")
        print(f"  ratio {ratio:.2f}, target 0.5: {verdict(ratio <= 0.5)}")
        yield ratio <= 0.5


def labelled():
    for name, channels in alert_windows.labelled_sets(data() / "events").items():
        tuning, scored = (labels for _, labels in channels[0])
        counts = alert_windows.mistakes(channels)
        counts["commoner label"] = (scored != (tuning.mean() > 0.5)).sum()
        print(f"{name}, {len(scored)} windows: {shares(counts, len(scored))}")
    return []


def show(name, score):
    print(
        f"  {name}: recall {score.recall:.1%}, false {score.false:.2f} a station-month"
        f" ({score.false_with_smog:.2f} counting real smog), open {score.open_share:.1%},"
        f" delay {score.delay_s / 60:.0f} min"
    )


def injected():
    for quantity, source, days in SETTINGS:
        seeds = range(SEEDS * (5 if source == "lone" else 1))
        periods = []
        for period in TUNING, SCORED:
            many = [injected_series(quantity, source, days, period, seed) for seed in seeds]
            rules = Thresholds(many)
            periods.append((rules, rules.truth.score(joined(map(detect, many), False))))
        (tuning, ours_in_tuning), (scored, ours) = periods
        print(f"{quantity}, {source}: {len(scored.truth.spans)} episodes at sites")
        show("ours", ours)
        for name, holds in ("fixed", [1]), ("held", [2, 3, 6] if source != "hourly" else [2, 3]):
            rule = tuning.best(ours_in_tuning.recall, holds)
            # Recall drifts between periods, so hindsight gives the comparison at equal recall.
            rivals = scored.score(rule), scored.score(scored.best(ours.recall, holds))
            show(f"{name}, {rule.statistic} over {rule.threshold:.0f} for {rule.held}", rivals[0])
            show(f"{name}, with hindsight", rivals[1])
            ratios = [ours.false / rival.false for rival in rivals]
            print(f"    ratios {ratios[0]:.2f} and {ratios[1]:.2f}")
            if name == "fixed":
                print(f"    target 0.5: {verdict(max(ratios) <= 0.5)}")
                yield max(ratios) <= 0.5


def feedback():
    for quantity, source, days in (
        ("pm25", "hourly", 360),
        ("no2", "hourly", 360),
        ("pm25", "by minute", 120),
        ("pm25", "hourly, glitchy", 360),
    ):
        errors = []
        for seed in range(SEEDS):
            series = injected_series(quantity, source, days, SCORED, seed)
            truth, (sites, windows, _) = Truth([series]), series.values.shape
            third = joined([np.tile(np.arange(windows) * 3 // windows, (sites, 1))], -1)
            for operator in None, np.random.default_rng(seed):
                is_open = joined([detect(series, operator)], False)
                scores = [truth.score(is_open, third == n) for n in range(3)]
                errors.append([(score.false, score.missed) for score in scores])
        frozen, taught = np.array(errors[::2]), np.array(errors[1::2])
        print(f"{quantity}, {source}: false + missed a station-month, by thirds of {days} days")
        for name, each in ("frozen", frozen), ("taught", taught):
            print(f"  {name}:", ", ".join(f"{a:.2f} + {b:.2f}" for a, b in each.mean(axis=0)))
        gains = (frozen - taught)[:, -1].sum(axis=1)
        error = gains.std(ddof=1) / np.sqrt(len(gains))
        is_met = gains.mean() > 2 * error
        print(f"  last third lower by {gains.mean():.2f} ± {error:.2f}: {verdict(is_met)}")
        yield is_met


def untouched():
    for quantity in WATCHED:
        series = london().untouched(quantity, "2024-01", "2024-12")
        truth, sites = Truth([series]), len(series.values)
        score = truth.score(joined([detect(series)], False))
        print(
            f"{quantity}, {sites} stations: {score.alerts:.2f} alerts a station-month,"
            f" {score.false:.2f} outside a breach, open {score.open_share:.2%}"
        )
    return []


def main():
    parts = {x.__name__: x for x in (earthquake, labelled, injected, feedback, untouched)}
    if "P2PGRID_DATA" not in os.environ or not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    targets = []
    for name in sys.argv[1:] or parts:
        print(f"\n{name}")
        targets += parts[name]()
    sys.exit(0 if all(targets) else 1)


if __name__ == "__main__":
    main()
