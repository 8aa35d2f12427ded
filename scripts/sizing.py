"""Simulates one 15-minute window of a calm grid with the default settings, and scales it to a day.

    python scripts/sizing.py [--nodes 10 100 1000] [--every 60 1]

Each node is static and reads four pollutants and its position every so many seconds. The readings
are synthetic.
"""

import argparse
import math
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
from scale import NODES_PER_GATEWAY

from p2pgrid.model.rows import Rows
from p2pgrid.model.sums import DAY_S
from p2pgrid.model.times import SECOND_US
from p2pgrid.scenario.config import load
from p2pgrid.scenario.east_london import FEATURES
from p2pgrid.scenario.script import prepare
from p2pgrid.sim import outcome
from p2pgrid.sim.casting import assemble
from p2pgrid.sim.config import SimConfig
from p2pgrid.sim.simulation import Simulation

WINDOW_S = 900


def resampled(rows, times_us, rng):
    columns = {name: np.interp(times_us, rows.times_us, v) for name, v in rows.columns.items()}
    for name in FEATURES:
        columns[name] = (columns[name] * rng.lognormal(0, 0.05, len(times_us))).round(1)
    return Rows(times_us, columns)


def measure(nodes, every_s):
    gateways = math.ceil(nodes / NODES_PER_GATEWAY)
    plan = {"live": True, "duration_s": 2 * WINDOW_S, "gateways": gateways}
    config = load(None, SimConfig, plan | {"scenario": {"sensors": nodes, "buses": 0}})
    script = prepare(config, nodes, print)
    cast, rng = assemble(config, script, print), np.random.default_rng(0)
    times_us = np.arange(cast.start_us, cast.end_us, every_s * SECOND_US)
    for name, actor in cast.actors.items():
        if len(actor.rows):
            cast.actors[name] = actor._replace(rows=resampled(actor.rows, times_us, rng))
    sim = Simulation(config, script, cast)
    unsettled = sim.run()
    assert not unsettled, unsettled
    found = outcome.describe(sim, outcome.judge(sim), unsettled)
    with tempfile.TemporaryDirectory() as folder:
        sim.warehouse.copy_to(path := Path(folder, "warehouse.db"))
        with closing(sqlite3.connect(path)) as db:
            query = "SELECT sum(pgsize) FROM dbstat WHERE name = 'reading_rows'"
            reading_bytes = db.execute(query).fetchone()[0] / found["stored"]
    return found, reading_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument("--every", type=int, nargs="+", default=[60, 1], metavar="SECONDS")
    args = parser.parse_args()
    for every_s in args.every:
        for nodes in args.nodes:
            found, reading_bytes = measure(nodes, every_s)
            joining, steady = found["traffic"]["joining"], found["traffic"]["steady"]
            kinds = ", ".join(
                f"{kind} {size * DAY_S / WINDOW_S / 1e6:.1f}"
                for kind, size in steady["static"]["bytes_by_kind"].items()
            )
            print(
                f"{nodes} nodes, a reading every {every_s} s: "
                f"a node {steady['static']['bytes_per_day'] / 1e6:.1f} MB a day ({kinds}) "
                f"and {joining['static']['bytes'] / 1e6:.2f} MB to join; "
                f"each of {len(found['gateways'])} gateways "
                f"{steady['gateway']['bytes_per_day'] / 1e6:,.0f} MB a day; "
                f"{reading_bytes:.0f} bytes a stored reading; APMM {found['apmm']}%; "
                f"agreed within {found['agree_s']['most']} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
