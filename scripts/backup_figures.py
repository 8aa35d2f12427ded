"""Times a backup over a slow link, from a gateway that is storing readings.

    sudo python scripts/backup_figures.py [--rows 300000] [--rate 2mbit]

The laptop and the gateway are network namespaces. The readings are synthetic.
"""

import argparse
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from megabytes import sensor
from testbed import P2PGRID, Lan, Process, ask, eventually

from p2pgrid.agent import enrolment, paths
from p2pgrid.model.nodes import Address
from p2pgrid.model.rows import Rows
from p2pgrid.model.times import SECOND_US
from p2pgrid.protocol.messages import Batch, Delivery
from p2pgrid.protocol.stores import Consignment
from p2pgrid.warehouse.writer import Warehouse


def fill(path, nodes, count, every_s):
    """Gives each node that many readings, which end now."""
    rng, start_s = np.random.default_rng(0), int(time.time()) - count * every_s
    with closing(Warehouse(path)) as warehouse:
        for node in nodes:
            times_us = (start_s + np.arange(count) * every_s) * SECOND_US
            times_us += rng.integers(0, 2000, count)
            values = {q: rng.lognormal(2, 0.3, count).round(1) for q in ("pm1", "pm25", "pm10")}
            rows = Rows(times_us, values)
            for first in range(0, count, 100_000):
                part = rows[first : first + 100_000]
                batch = Batch(b"old data", first, first + len(part), part.pack())
                delivery = Delivery(0, [batch], [], [])
                warehouse.store([Consignment(node.certificate, delivery, node.config.position)])


def measure(stack, rows, rate):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="p2pgrid-")))
    lan, grid, device = Lan(stack, ["hub", "laptop"]), folder / "grid", folder / "device"
    shaping = "tbf", "rate", rate, "burst", "16kb", "latency", "400ms"
    lan.hosts["hub"].run("tc", "qdisc", "add", "dev", "eth0", "root", *shaping)
    enrolment.create_grid(grid)
    address = Address(lan.addresses["hub"], 7447)
    hub = enrolment.enrol(grid, "hub", "gateway", address, sensors=[sensor("air", 1)])
    shutil.copytree(hub.folder, device)
    fill(device / paths.WAREHOUSE, [hub], rows, 1)
    size_mb = (device / paths.WAREHOUSE).stat().st_size / 1e6
    daemon = Process([*lan.hosts["hub"].enter, *P2PGRID, "run", device], folder / "log").start()
    stack.callback(daemon.kill)
    eventually(lambda: ask(device).get("gateway"))
    laptop, file = [*lan.hosts["laptop"].enter, *P2PGRID], folder / "backup.zip"
    began = time.monotonic()
    subprocess.run([*laptop, "backup", grid, "-o", file], check=True, stdout=sys.stderr)
    backup_s = round(time.monotonic() - began, 1)
    subprocess.run([*laptop, "restore", file, folder / "new"], check=True, stdout=sys.stderr)
    with closing(sqlite3.connect(folder / "new/nodes/hub" / paths.WAREHOUSE)) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        counts = "SELECT count(*), (SELECT sum(end_seq - first_seq) FROM ledger) FROM reading_rows"
        stored, in_ledger = db.execute(counts).fetchone()
    assert stored == in_ledger >= rows
    sizes = {"warehouse_mb": round(size_mb), "backup_mb": round(file.stat().st_size / 1e6)}
    return sizes | {"rows": stored, "backup_s": backup_s}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--rate", default="2mbit", help="the gateway's uplink, as tc spells it")
    args = parser.parse_args()
    with ExitStack() as stack:
        print(json.dumps(measure(stack, args.rows, args.rate)))


if __name__ == "__main__":
    main()
