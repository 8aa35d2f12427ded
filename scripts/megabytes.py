"""Measures a fleet's megabytes per node per month: on the wire, in the spool and in the warehouse.

    sudo python scripts/megabytes.py [--posts 30] [--buses 4] [--minutes 15] [--probe-s 1]

Every node is a real daemon with the default settings, in a network namespace of its own, and only
the gateway accepts connections. The readings are synthetic. See docs/fleet/size.md.
"""

import argparse
import json
import sqlite3
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace
from testbed import P2PGRID, Lan, Process, ask, eventually

from p2pgrid.agent import enrolment, paths
from p2pgrid.agent.sites import Site
from p2pgrid.files import toml
from p2pgrid.model.nodes import Address, Position
from p2pgrid.model.settings import GossipSettings
from p2pgrid.model.sums import DAY_S
from p2pgrid.model.times import SECOND_US
from p2pgrid.protocol.members import METERED_SLOWDOWN
from p2pgrid.sensors.config import Command
from p2pgrid.spool.chunks import State
from p2pgrid.spool.store import Spool

MONTH_DAYS = 30
# Enough that a page more or less does not show.
ROWS_WEIGHED = 20_000
# Prints a line every so many seconds: of particles, of the weather, or of a drive at 8 m/s.
SENSOR = """
import json, math, random, sys, time
kind, every_s, level = sys.argv[1], float(sys.argv[2]), random.uniform(6, 14)
while True:
    pm, turn = level * random.lognormvariate(0, 0.1), time.time() * 8 / 1000
    values = {
        "air": {"pm1": round(0.7 * pm, 1), "pm25": round(pm, 1), "pm10": round(1.6 * pm, 1)},
        "weather": {
            name: round(random.gauss(usual, 0.2), 2)
            for name, usual in {"temp": 14, "rh": 45, "pressure": 1012}.items()
        },
        "gps": {
            "lat": round(51.52 + 0.009 * math.sin(turn), 6),
            "lon": round(-0.02 + 0.0144 * math.cos(turn), 6),
        },
    }
    print(json.dumps(values[kind]), flush=True)
    time.sleep(every_s - time.time() % every_s)
"""


def sensor(kind, every_s):
    return Command(name=kind, command=[sys.executable, "-S", "-c", SENSOR, kind, str(every_s)])


def fleet(posts, buses):
    """Every other node sends minute means. Two posts of a larger fleet are not metered."""
    for number in range(posts + buses):
        is_bus = number >= posts
        yield Site(
            f"node-{number:02}",
            "mobile" if is_bus else "static",
            position=None if is_bus else Position(51.51 + number / 1500, -0.02),
            is_metered=posts < 4 or number >= 2,
            sensors=[sensor("air", 1), sensor("weather", 10), *[sensor("gps", 1)] * is_bus],
            is_behind_nat=True,
            sends_minute_means=number % 2 == 1,
        )


def kind_of(node):
    config = node.config
    return (
        "bus" if node.certificate.role == "mobile" else "lamp post",
        "metered" if config.metered else "not metered",
        "minute means" if config.minute_means else "every second",
    )


def wire_bytes(namespace):
    """The kernel's count of IP packets' bytes, both ways: headers, ACKs and handshakes too."""
    lines = Path(f"/proc/{namespace.pid}/net/netstat").read_text().splitlines()
    counters = dict(zip(*(line.split() for line in lines if line.startswith("IpExt")), strict=True))
    return int(counters["InOctets"]) + int(counters["OutOctets"])


def weigh(path, table, where, keys):
    """The bytes that some rows add to their table and its indexes.

    A file grows by whole pages, so they are copied many times into an empty one, with `keys` moved.
    """
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(":memory:")) as scales:
        scales.execute(f"PRAGMA page_size = {source.execute('PRAGMA page_size').fetchone()[0]}")
        query = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql NOT NULL ORDER BY rowid"
        for (statement,) in source.execute(query, [table]):
            scales.execute(statement)
        cursor = source.execute(f"SELECT * FROM {table} WHERE {where}")
        names, rows = [column[0] for column in cursor.description], cursor.fetchall()
        if not rows:
            return 0
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        (before,), copies = scales.execute(size).fetchone(), ROWS_WEIGHED // len(rows) + 1
        step = max(row[names.index(keys[0])] for row in rows) + 1 if keys[0] != "start_us" else 1
        scales.executemany(
            f"INSERT INTO {table} VALUES ({', '.join('?' * len(names))})",
            (
                [v + copy * step if n in keys else v for n, v in zip(names, row, strict=True)]
                for copy in range(copies)
                for row in rows
            ),
        )
        return (scales.execute(size).fetchone()[0] - before) / copies


def weigh_chunks(spool, which, start_us, end_us):
    """A chunk that lies partly in the span counts for that part of its time."""
    where = f"{which} AND last_us >= {start_us} AND first_us < {end_us}"
    within = (
        f"(min(last_us + 1, {end_us}) - max(first_us, {start_us})) / (last_us + 1.0 - first_us)"
    )
    with closing(sqlite3.connect(spool)) as db:
        query = f"SELECT sum(length(rows) * {within}) / sum(length(rows)) FROM chunks WHERE {where}"
        (share,) = db.execute(query).fetchone()
    keys = ["id", "first_seq", "end_seq", "next_to_send"]
    return (share or 0) * weigh(spool, "chunks", where, keys)


def stored_bytes(node, warehouse, start_us, end_us):
    """What the span added for good to the spool, what it added for a day, and to the warehouse."""
    spool, name = node.folder / paths.SPOOL, node.certificate.name
    with closing(Spool(spool)) as opened:
        opened.make_chunks()
    passing = f"state IN ({State.TO_AVERAGE}, {State.AVERAGED})"
    lasting = weigh_chunks(spool, f"NOT {passing}", start_us, end_us)
    share = (end_us - start_us) / SECOND_US / DAY_S
    newest = "start_us = (SELECT max(start_us) FROM results)"
    lasting += weigh(spool, "results", newest, ["start_us"]) * 96 * share
    own = f"stream_id IN (SELECT id FROM streams WHERE node = '{name}')"
    during = f"time_us >= {start_us} AND time_us < {end_us}"
    rows = weigh(warehouse, "reading_rows", f"{own} AND {during}", ["seq"])
    last_hour = (
        f"station_id = (SELECT id FROM station_rows WHERE name = '{name}') "
        "AND time = (SELECT max(time) FROM hour_sums)"
    )
    rows += weigh(warehouse, "hour_sums", last_hour, ["station_id"]) * 24 * share
    return lasting, weigh_chunks(spool, passing, start_us, end_us), rows


def readings_stored(warehouse, name, span_us):
    """How many particle readings the warehouse's rows stand for."""
    with closing(sqlite3.connect(warehouse)) as db:
        numbers = dict(db.execute("SELECT name, id FROM quantities"))
        weight = f"coalesce(q{numbers['pm25_samples']}, 1)" if "pm25_samples" in numbers else 1
        query = (
            f"SELECT total({weight}) FROM reading_rows JOIN streams ON id = stream_id "
            f"WHERE node = ? AND q{numbers['pm25']} NOT NULL AND time_us >= ? AND time_us < ?"
        )
        return db.execute(query, (name, *span_us)).fetchone()[0]


def start(stack, grid, sites, probe_s):
    lan = Lan(stack, ["hub", *(site.name for site in sites)])
    enrolment.create_grid(grid)
    settings = replace(enrolment.DEFAULT_SETTINGS, gossip=GossipSettings(probe_interval_s=probe_s))
    (grid / paths.GRID_SETTINGS).write_text(toml.render(settings))
    hub = Site("hub", "gateway", Address(lan.addresses["hub"], 7447))
    nodes, processes = enrolment.enrol_all(grid, [hub, *sites]), []
    for node in nodes:
        name, role = node.certificate.name, node.certificate.role
        enrolment.write_node(grid, name, name, role, replace(node.config, clock="system"))
        command = [*lan.hosts[name].enter, *P2PGRID, "run", node.folder]
        processes.append(Process(command, grid / f"{name}.log").start())
        stack.callback(processes[-1].kill)
        eventually(lambda node=node: ask(node.folder).get("gateway"), 120)
    return lan, nodes, processes


def measure(posts, buses, minutes, probe_s):
    with ExitStack() as stack:
        grid = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="p2pgrid-")), "grid")
        lan, (hub, *nodes), processes = start(stack, grid, list(fleet(posts, buses)), probe_s)
        # Whole minutes, once the traffic of joining has passed.
        start_s = (time.time() // 60 + 2) * 60
        span_us, counts = (int(start_s) * SECOND_US, int(start_s + 60 * minutes) * SECOND_US), []
        for moment_us in span_us:
            time.sleep(moment_us / SECOND_US - time.time())
            counts.append({name: wire_bytes(host) for name, host in lan.hosts.items()})
        # The last minute's mean is made, and waits for a metered delivery.
        time.sleep(45 + METERED_SLOWDOWN * probe_s)
        assert all(process.popen.poll() is None for process in processes), "a daemon has ended"
        windows = sum("clouds found" in line for line in (grid / "hub.log").open())
        for process in processes:
            process.kill()
        warehouse, found = hub.folder / paths.WAREHOUSE, defaultdict(list)
        daily_mb = DAY_S / (60 * minutes) / 1e6
        wire = {name: (counts[1][name] - counts[0][name]) * daily_mb for name in lan.hosts}
        for node in nodes:
            name = node.certificate.name
            lasting, passing, rows = (b * daily_mb for b in stored_bytes(node, warehouse, *span_us))
            found[kind_of(node)].append(
                {
                    "wire_mb": wire[name] * MONTH_DAYS,
                    "spool_mb": lasting * MONTH_DAYS,
                    "spool_standing_mb": passing,
                    "warehouse_mb": rows * MONTH_DAYS,
                    "readings_per_s": readings_stored(warehouse, name, span_us) / (60 * minutes),
                }
            )
    kinds = [
        {"kind": ", ".join(kind), "nodes": len(each)}
        | {key: round(statistics.mean(one[key] for one in each), 2) for key in each[0]}
        | {"wire_mb_range": [round(pick(one["wire_mb"] for one in each)) for pick in (min, max)]}
        for kind, each in sorted(found.items())
    ]
    gateway_mb = round(wire["hub"] * MONTH_DAYS)
    return {"minutes": minutes, "results": windows, "gateway_wire_mb": gateway_mb, "kinds": kinds}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--posts", type=int, default=30)
    parser.add_argument("--buses", type=int, default=4)
    parser.add_argument("--minutes", type=int, default=15, help="best a multiple of the window, 15")
    parser.add_argument("--probe-s", type=float, default=1, help="the grid's probe_interval_s")
    args = parser.parse_args()
    print(json.dumps(measure(args.posts, args.buses, args.minutes, args.probe_s), indent=1))


if __name__ == "__main__":
    main()
