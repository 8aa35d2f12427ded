"""Running a fleet of 3, 30 and 300 enrolled nodes, which have the positions of real AURN sites.

A gateway and two of the nodes run, each from a copy of its folder, with the default timers. The
warehouse has a week of synthetic readings, one a minute from each node: 30,000, 300,000 and
3 million rows. `backup` fetches it over the grid's link.
"""

import json
import shutil
import sys
from contextlib import ExitStack
from functools import partial
from urllib.request import ProxyHandler, build_opener

import pandas as pd
from backup_figures import fill
from browsing import dashboard
from msgspec.structs import replace
from testbed import P2PGRID, Process, ask, eventually

from p2pgrid.agent import enrolment, paths
from p2pgrid.model.nodes import folder_safe
from p2pgrid.sensors.config import Command

NODES = {"small": 3, "usual": 30, "tenfold": 300}
WEEK_MINUTES = 7 * 1440
SENSOR = """
import time
while True:
    print('{"no2": 20, "pm25": 8}', flush=True)
    time.sleep(1)
"""


def measure(watch):
    for size in watch.sizes:
        with ExitStack() as stack:
            _measure(watch, size, stack)
        shutil.rmtree(watch.folder / size)


def _list_sites(watch, count, out):
    sites = pd.read_csv(watch.data / "aurn_meta/stations.csv")[["name", "lat", "lon"]]
    sites["name"] = sites.name.map(folder_safe)
    sites = pd.concat([sites, sites.assign(name=sites.name + " 2")]).head(count)
    sites.assign(sensors="pms5003 bme280").to_csv(out, index=False)


def _start(stack, node, devices):
    folder = shutil.copytree(node.folder, devices / paths.NODES / node.folder.name)
    sensors = [Command(command=[sys.executable, "-S", "-c", SENSOR])] if node.config.sensors else []
    config, me = replace(node.config, sensors=sensors, clock="system"), node.certificate
    enrolment.write_node(devices, me.name, me.station, me.role, config)
    stack.callback(Process([*P2PGRID, "run", folder], devices / f"{me.name}.log").start().kill)
    return folder


def _first_map(stack, grid, warehouse):
    served = stack.enter_context(dashboard(warehouse, "--grid", grid))
    with build_opener(ProxyHandler({})).open(f"{served.url}api/map") as reply:
        return json.load(reply)


def _measure(watch, size, stack):
    def run(label, *arguments):
        return watch.command(label, size, *arguments)

    folder = watch.folder / size
    grid, devices, sites = folder / "city", folder / "devices", folder / "sites.csv"
    run("init", "init", grid)
    hub = enrolment.enrol(grid, "hub", "gateway")
    _list_sites(watch, NODES[size], sites)
    run("enrol --sites", "enrol", grid, "--sites", sites)
    nodes = [node for node in enrolment.enrolled(grid) if node != hub]
    run("enrol", "enrol", grid, "spare")
    run("bundle", "bundle", grid)

    devices.mkdir()
    fill(warehouse := devices / paths.WAREHOUSE, nodes, WEEK_MINUTES, 60)
    _, here, there = (_start(stack, node, devices) for node in (hub, *nodes[:2]))
    eventually(lambda: all(ask(f).get("gateway") and ask(f)["sampled"] for f in (here, there)))
    for command in ("status", "peers", "clouds", "alerts", "logs", "doctor"):
        run(command, command, here)
    run("now", "now", here, "--near", ",".join(map(str, nodes[1].config.position)))
    run("status --node", "status", grid, "--node", there.name)
    assert "3 alive" in run("fleet", "fleet", grid)
    with ExitStack() as serving:
        first_map = partial(_first_map, serving, grid, warehouse)
        assert len(watch.call("dashboard, to its first map", size, first_map)["stations"]) >= 3
    run("dashboard --static", "dashboard", warehouse, "--grid", grid, "-o", folder / "map.html")

    run("move", "move", grid, here.name, "--to", "school")
    run("deployments", "deployments", grid)
    run("replace", "replace", grid, nodes[2].folder.name)
    run("revoke", "revoke", grid, "spare")
    run("config push", "config", "push", grid, "--set", "clouds.k=4")
    run("config pull", "config", "pull", grid)
    assert "warehouse from hub" in run("backup", "backup", grid, "-o", folder / "city.zip")
    run("restore", "restore", folder / "city.zip", folder / "restored")
