"""Simulates small live grids under random faults, heals them, and demands that all is well.

    python scripts/faults.py [--seeds 1000] [--first 0] [--sabotage ledger|refutation]

A seed draws a grid, its topology, and loss, repeats, reordering, one-way links, crashes, partitions
and clock jumps. Every other seed has zones of three nodes, so that a small grid has a deep tree.
"""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from random import Random
from unittest.mock import patch

import msgspec
import numpy as np

from p2pgrid.model.rows import Rows
from p2pgrid.model.times import END_OF_TIME_US, SECOND_US
from p2pgrid.protocol import zones
from p2pgrid.protocol.members import Members
from p2pgrid.protocol.messages import State
from p2pgrid.protocol.windows import window_points
from p2pgrid.scenario.east_london import sites
from p2pgrid.scenario.script import prepare
from p2pgrid.sim.casting import assemble
from p2pgrid.sim.config import SimConfig
from p2pgrid.sim.simulation import Simulation
from p2pgrid.warehouse import ledger

WINDOW_S, WINDOWS = 60, 3
FAULTS_FOR_S = 150
HEAL_WITHIN_S = 600


def draw_links(rng, sensors, buses, gateways):
    """A random tree with a few short cuts, and buses that reach two nodes each."""
    fixed = [site.name for site in sites(sensors)] + [f"gateway-{n + 1}" for n in range(gateways)]
    rng.shuffle(fixed)
    links = [[name, rng.choice(fixed[:place])] for place, name in enumerate(fixed) if place]
    links += [rng.sample(fixed, 2) for _ in range(rng.randint(0, 4))]
    return links + [
        [f"synthetic-bus-{n + 1}", name] for n in range(buses) for name in rng.sample(fixed, 2)
    ]


def draw_config(seed):
    rng = Random(seed)
    sensors, buses, gateways = rng.randint(2, 14), rng.choice([0, 0, 1, 2]), rng.randint(1, 3)
    network = {"delay_s": rng.choice([0.005, 0.03, 0.1]), "jitter_s": rng.choice([0, 0.05])}
    network |= {"topology": rng.choice(["all", "all", "nat"]), "clock_skew_s": rng.choice([0, 3])}
    if rng.random() < 0.3:
        network |= {"topology": "links", "links": draw_links(rng, sensors, buses, gateways)}
    faults = []
    for _ in range(rng.randint(2, 8)):
        at_s = rng.uniform(0, FAULTS_FOR_S - 1)
        fault = {"at_s": at_s, "for_s": min(rng.expovariate(1 / 30), FAULTS_FOR_S - at_s)}
        victims = {"share": rng.uniform(0.05, 0.6)}
        if rng.random() < 0.25:
            victims = {"nodes": [f"gateway-{rng.randint(1, gateways)}"]}
        noise = {kind: rng.uniform(0, 0.3) for kind in ("loss", "repeats", "reordering")}
        jump = {"by_s": rng.choice([-1, 1]) * rng.choice([5, 45, 3600, 400 * 86_400])}
        kinds = [
            {"type": "noise", **noise},
            {"type": "crash", "spread_s": rng.choice([0, 10]), **victims},
            {"type": "partition", **victims},
            {"type": "partition", "one_way": True, **victims},
            {"type": "clock", **jump, **victims},
        ]
        faults.append(fault | rng.choice(kinds))
    return {
        "seed": seed,
        "live": True,
        "duration_s": WINDOW_S * WINDOWS,
        "gateways": gateways,
        "scenario": {"sensors": sensors, "buses": buses, "seed": seed},
        "clouds": {"window": f"{WINDOW_S}s", "step": "row", "iens": rng.randint(1, 3)},
        "gossip": {"delivery_interval_s": 3, "upload_interval_s": 5},
        "network": network,
        "faults": faults,
    }


def build(seed):
    config = msgspec.convert(draw_config(seed), SimConfig)
    script = prepare(config, 100, print)
    cast = assemble(config, script, print)
    # A reading a minute would leave little to lose, and windows too small to need waves.
    rng = np.random.default_rng(seed)
    for name, actor in cast.actors.items():
        if actor.role == "static":
            times_us = np.arange(cast.start_us, cast.end_us, round(0.9 * SECOND_US))
            level = rng.uniform(2, 4, 2)
            columns = dict(
                zip(("no2", "o3"), rng.lognormal(level, 0.4, (len(times_us), 2)).T, strict=True)
            )
            cast.actors[name] = actor._replace(rows=Rows(times_us, columns))
    return Simulation(config, script, cast)


def readings_problem(sim):
    """Compares what the warehouse has with what the spools have, value by value."""

    def counted(station, rows):
        values = zip(rows.times_us.tolist(), rows.numbers("no2").tolist(), strict=True)
        return Counter((name, *value) for name, value in zip(station, values, strict=False))

    sampled, stored = Counter(), Counter()
    for host in sim.hosts:
        rows = host.spool.rows_between(-END_OF_TIME_US, END_OF_TIME_US)
        sampled += counted([host.name] * len(rows), rows)
    for table in sim.warehouse.reader().tables():
        stored += counted(*table)
    if sampled != stored:
        return f"{(sampled - stored).total()} readings lost, {(stored - sampled).total()} repeated"
    return None if sampled else "nothing was sampled"


def membership_problem(sim):
    running = {node.members.me.run: State.ALIVE for node in sim.nodes.values()}
    for host, node in sim.nodes.items():
        if {run: m.state for run, m in node.members.by_run.items() if m.is_live} != running:
            return f"{host.name} is wrong about who is alive"
    return None if len(running) == len(sim.hosts) else "a node did not come back"


def clouds_problem(sim):
    basis, fixed = sim.basis, [host for host in sim.hosts if host.is_fixed]
    for fits in sim.meter.fits.values():
        for _, fit in fits:
            if len(set(covered := sim.meter.covered_by(fit))) < len(covered):
                return "a node was counted twice"
    for start_us in range(sim.cast.start_us, sim.cast.end_us, basis.length_us):
        results = [host.spool.result(basis.digest, start_us) for host in fixed]
        if len({result and result.rank for result in results}) > 1:
            return f"the nodes disagree about the window at {start_us}"
        held = sum(
            len(points)
            for host in fixed
            for points in window_points(host.spool, basis, host.name, start_us).values()
        )
        if results[0] and results[0].points > held:
            return f"{results[0].points} points were counted, and there are only {held}"
    return None if sim.hosts[0].node.clouds.latest else "there are no clouds"


def sabotage(rule):
    """Breaks a rule on purpose, to show that these checks can fail."""
    if rule == "ledger":
        return patch.object(ledger, "gaps", lambda stored, first, end: [(first, end)])
    hear = Members.hear
    return patch.object(Members, "hear", lambda self, r: r.run == self.me.run or hear(self, r))


def check(seed, broken=None):
    """Returns what is wrong, or None."""
    with ExitStack() as stack:
        if seed % 2:
            stack.enter_context(patch.object(zones, "ZONE_NODES", 3 if seed % 4 == 1 else 1))
        if broken:
            stack.enter_context(sabotage(broken))
        sim = build(seed)
        try:
            sim.run()
            # Older windows are merged at the slow pace of an idle grid's polls.
            for _ in range(HEAL_WITHIN_S // 10):
                problem = membership_problem(sim) or readings_problem(sim) or clouds_problem(sim)
                if not problem:
                    break
                sim.net.run(10)
        except Exception as error:
            problem = repr(error)
    return problem


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--sabotage", choices=["ledger", "refutation"])
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    args = parser.parse_args()
    seeds, failed = range(args.first, args.first + args.seeds), 0
    with ProcessPoolExecutor(args.processes) as pool:
        problems = pool.map(partial(check, broken=args.sabotage), seeds)
        for seed, problem in zip(seeds, problems, strict=True):
            if problem:
                failed += 1
                print(f"seed {seed}: {problem}", flush=True)
    print(f"{len(seeds) - failed} of {len(seeds)} seeds ended well")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
