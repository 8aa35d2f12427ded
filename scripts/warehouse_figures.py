"""Holds the warehouse to its targets at full size, and exits 1 on a miss.

    python scripts/warehouse_figures.py DATA_FOLDER [--only import|means]

London's 1.5 million rows must import in under 15 s. Ten copies, under other stations' names, must
take at most 12 times as long, in under 1 GiB. A month's hourly means must come in under a second.
The month is synthetic: 30 nodes that read two pollutants each second. It needs 5 GB of disk.
"""

import argparse
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from testbed import P2PGRID

from p2pgrid.model.rows import Rows
from p2pgrid.protocol.identity import Certificate
from p2pgrid.protocol.messages import Batch, Delivery
from p2pgrid.protocol.stores import Consignment
from p2pgrid.warehouse.writer import Warehouse

NODES, DAYS, ROWS_IN_A_BATCH = 30, 31, 3600
MARCH_US = pd.Timestamp("2024-03-01").value // 1000
HOURLY = "SELECT * FROM hourly WHERE time >= '2024-03-01' AND time < '2024-04-01'"


def timed(label, *arguments):
    """Seconds and MiB."""
    command = ["/usr/bin/time", "-f", "%e %M", *P2PGRID, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds, peak_kib = map(float, finished.stderr.split()[-2:])
    print(f"{label}: {seconds} s, {peak_kib / 1024:.0f} MiB", flush=True)
    return seconds, peak_kib / 1024


def imports(data, folder):
    london, ten = data / "london_laqn/hourly.parquet", folder / "ten.parquet"
    table = pd.read_parquet(london)
    copies = (table.assign(station=table["station"].astype(str) + f"-{n}") for n in range(10))
    pd.concat(copies).to_parquet(ten, index=False)
    one_s, _ = timed("import of London", "import", london, "--warehouse", folder / "one.db")
    ten_s, mib = timed("import of ten copies", "import", ten, "--warehouse", folder / "ten.db")
    (folder / "ten.db").unlink()
    return one_s < 15 and ten_s <= 12 * one_s and mib < 1024


def fill(where, count, hours):
    """With that many nodes' readings from 1 March 2024 on, stored as a gateway stores them."""
    random = np.random.default_rng(1)
    nodes = [Certificate(f"n{n}", f"n{n}", "static", bytes(32), bytes(32)) for n in range(count)]
    with closing(Warehouse(where)) as warehouse:
        for first in range(0, hours * 3600, ROWS_IN_A_BATCH):
            end = first + ROWS_IN_A_BATCH
            columns = {name: random.random(ROWS_IN_A_BATCH) * 50 for name in ("no2", "pm25")}
            rows = Rows(MARCH_US + np.arange(first, end) * 1_000_000, columns)
            delivery = Delivery(0, [Batch(bytes(8), first, end, rows.pack())], [], [])
            warehouse.store([Consignment(node, delivery) for node in nodes])


def means(folder):
    fill(path := folder / "month.db", NODES, 24 * DAYS)
    asked_s, _ = timed("query of the hourly view", "query", path, HOURLY)
    exported_s, _ = timed("export --average 1h", "export", path, "--average", "1h")
    return max(asked_s, exported_s) < 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["import", "means"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        met = [
            options.only == "means" or imports(options.data, Path(folder)),
            options.only == "import" or means(Path(folder)),
        ]
    sys.exit(0 if all(met) else "A target was missed.")
