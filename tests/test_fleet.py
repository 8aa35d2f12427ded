"""Running a fleet from a laptop, with real processes. Only the gateway accepts connections."""

import json
import shutil
import socket
import sys
import tarfile
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import pytest
from inline import be_impatient, command, document, output
from processes import SENSOR, error_line
from stores import query
from test_integrations_live import scrape
from testbed import P2PGRID, Process, ask, eventually, free_port

from p2pgrid.agent import enrolment
from p2pgrid.agent.config import NodeConfig
from p2pgrid.agent.integrations.config import Metrics
from p2pgrid.agent.sites import Site
from p2pgrid.fleet import bundles, listing, operator
from p2pgrid.model.nodes import Position
from p2pgrid.net import control
from p2pgrid.sensors.config import Command
from p2pgrid.web import fleet as page

CALIBRATION = '[[calibrations]]\nquantity = "no2"\nsince = 2020-01-01T00:00:00Z\nslope = 2\n'
NEXT_PROTOCOL = """
from p2pgrid.protocol.messages import codec
codec._PREFIX = bytes([2])
from p2pgrid.cli import main
main()
"""


class Fleet:
    """Each device has a copy of its folder, as a card does."""

    def __init__(self, stack, grid):
        self._stack, self.grid, self.devices = stack, grid, grid.parent / "devices"
        self.processes = {}
        path = grid / "grid.toml"
        text = path.read_text().replace("mine = true", "mine = false")
        path.write_text(text.replace("upload_interval_s = 10.0", "upload_interval_s = 0.3"))
        metrics = Metrics(listen=f"127.0.0.1:{free_port()}")
        config = NodeConfig(listen=f"127.0.0.1:{free_port()}", clock="system", metrics=metrics)
        self.hub = enrolment.write_node(grid, "hub", "hub", "gateway", config)

    def enrol(self, name, no2, role="static", **more):
        sensor = Command(command=[sys.executable, "-S", "sensor.py", str(no2)])
        config = NodeConfig(
            listen="none",
            clock="system",
            position=Position(51.5, 0),
            seeds=[self.hub.seed],
            sensors=[sensor],
            **more,
        )
        node = enrolment.write_node(self.grid, name, name, role, config)
        (node.folder / "sensor.py").write_text(SENSOR)

    def start(self, name, program=P2PGRID):
        if not (folder := self.devices / name).exists():
            shutil.copytree(self.grid / "nodes" / name, folder)
        process = Process([*program, "run", folder], self.devices / f"{name}.log").start()
        self._stack.callback(process.kill)
        self.processes[name] = process

    def up(self, *names):
        for name in names:
            self.start(name)
        eventually(lambda: all(self.ask(name).get("gateway") for name in names))

    def stop(self, name):
        self.processes[name].popen.terminate()
        assert self.processes[name].popen.wait(30) == 0

    def ask(self, name, command="status"):
        return ask(self.devices / name, command)

    def rows(self):
        with operator.session(self.grid) as joined:
            return {node["name"]: node for node in listing.gather(self.grid, joined)["nodes"]}

    def on_the_page(self):
        with closing(page.Fleet(self.grid)) as seen:
            return {node["name"]: node for node in seen.survey(with_details=False)["nodes"]}

    def scraped_no2(self):
        found = scrape(self.hub.config.metrics.address.port)
        wanted = "concentration_grams_per_cubic_meter", "no2"
        return {key[1]: round(value * 1e6) for key, value in found.items() if key[::2] == wanted}

    def push(self, *options):
        printed, error = command("config", "push", self.grid, *options, "--json")
        assert printed, error
        nodes = {node["name"]: node for node in json.loads(printed)["nodes"]}
        has_failed = any(node["state"] in ("undone", "refused") for node in nodes.values())
        assert bool(error) == has_failed
        return nodes

    def stored(self, sql):
        return query(self.devices / "hub/warehouse.db", sql)

    def check_logs(self):
        for log in self.devices.glob("*.log"):
            # A sensor's own traceback, at its closed pipe, is no fault of the daemon's.
            assert "/p2pgrid/agent/" not in log.read_text(), log.read_text()[-3000:]


@pytest.fixture
def town(grid):
    with ExitStack() as stack:
        town = Fleet(stack, grid)
        yield town
        town.check_logs()


def states(nodes):
    return {name: node["state"] for name, node in nodes.items()}


def test_settings_spread_are_undone_and_outlast_a_laptop_restored_from_an_older_backup(town):
    grid = town.grid
    town.enrol("a", 10)
    town.enrol("bus", 20, "mobile")
    backup = shutil.copytree(grid, grid.parent / "backup")
    town.enrol("off", 30)
    town.up("hub", "a", "bus")
    pushed = town.push("--set", "clouds.k=2")
    assert states(pushed) == {"a": "applied", "bus": "applied", "hub": "applied", "off": "waiting"}
    town.start("off")
    closed = f"seeds.0.address=127.0.0.1:{free_port()}"
    (undone,) = town.push("--node", "a", "--set", closed, "--trial", "2").values()
    assert (undone["state"], undone["detail"]) == (
        "undone",
        "none of the new seeds answered in 2 s",
    )
    for folder in (town.devices / "a", grid / "nodes/a"):
        assert enrolment.read_node(folder).config.seeds == [town.hub.seed]
    assert town.ask("a")["pid"] == town.processes["a"].popen.pid
    eventually(lambda: town.ask("off").get("settings", {}).get("grid", {}).get("version") == 1)

    shutil.rmtree(grid)
    backup.rename(grid)
    assert "config pull" in error_line("config", "push", grid, "--set", "clouds.iens=3")
    assert document("config", "pull", grid)["without_folder"] == ["off"]
    assert "\nk = 2\n" in (grid / "grid.toml").read_text()
    assert enrolment.read_node(grid / "nodes/a").config.seeds == [town.hub.seed]
    (grid / "nodes/bus/calibrations.toml").write_text(CALIBRATION)
    pushed = town.push("--node", "off", "--node", "bus", "--set", "spool_quota_mib=99")
    assert states(pushed) == {"off": "applied", "bus": "applied"}
    eventually(lambda: town.stored("SELECT 1 FROM readings WHERE station = 'bus' AND no2 = 40"))
    assert enrolment.read_node(town.devices / "off").config.sensors[0].command[-1] == "30"
    eventually(lambda: len(town.ask("off", "clouds").get("clouds", [])) == 2)
    text = output("fleet", grid)
    assert all(words in text for words in ("4 nodes: 4 alive", "1, own 0 (1 undone)", "1, own 1"))
    for name in ("a", "bus", "off"):
        sampled = eventually(lambda name=name: town.ask(name).get("sampled"))
        count = f"SELECT count(*) FROM readings WHERE station = '{name}'"
        eventually(lambda count=count, sampled=sampled: town.stored(count)[0][0] >= sampled)
        assert town.stored(count)[0][0] <= town.ask(name)["sampled"]


def test_a_gateway_undoes_a_port_that_it_cannot_have_and_one_that_its_nodes_do_not_know(town):
    town.enrol("a", 10)
    town.up("hub", "a")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"listen=127.0.0.1:{taken.getsockname()[1]}"
        assert "the port is in use" in town.push("--node", "hub", "--set", listen)["hub"]["detail"]
    listen = f"listen=127.0.0.1:{free_port()}"
    hub = town.push("--node", "hub", "--set", listen, "--trial", "2")["hub"]
    assert (hub["state"], town.ask("hub")["address"]) == ("undone", town.hub.config.listen)


def test_fleet_names_the_unseen_the_gone_and_the_foreign_and_reaches_behind_nat(town):
    for name in ("a", "gone", "newer", "unseen"):
        town.enrol(name, 10)
    town.start("newer", [sys.executable, "-c", NEXT_PROTOCOL])
    town.up("hub", "a", "gone")
    eventually(lambda: len(town.stored("SELECT DISTINCT station FROM readings")) == 2)
    town.stop("gone")
    eventually(lambda: "so readings wait in the spool" in str(town.ask("newer").get("problems")))
    rows = town.rows()
    assert states(rows) == {
        **{"a": "alive", "hub": "alive", "gone": "left"},
        **{"newer": "other protocol", "unseen": "never seen"},
    }
    assert states(town.on_the_page()) == states(rows)
    brief = control.ask(town.devices / "hub", "status", only_linked=True)
    assert [peer["name"] for peer in brief["peers"]] == ["a"]
    for name in ("a", "gone"):
        assert all(rows[name][fact] for fact in ("last_reading", "last_stored", "version", "clock"))
        assert (rows[name]["settings_version"], rows[name]["backlog"] >= 0) == (0, True)
    assert (rows["newer"]["protocol"], abs(rows["a"]["clock_offset_s"]) < 30) == (2, True)
    waiting = town.ask("newer")["backlog"]
    town.stop("newer")
    town.start("newer")
    findings = document("doctor", town.grid, "--node", "a")["findings"]
    assert {"check": "Sensor command", "state": "ok", "detail": "NO2 10, PM2.5 5"} in findings
    count = "SELECT count(*) FROM readings WHERE station = 'newer'"
    eventually(lambda: town.stored(count)[0][0] >= waiting > 0)
    assert "speaks version 2" in output("logs", town.grid, "--node", "hub", "--warnings")
    # From the run before this one.
    assert "reason=protocol" in output("logs", town.grid, "--node", "newer")


def test_fleet_names_each_problem_once_with_the_nodes_that_have_it(grid, monkeypatch):
    be_impatient(monkeypatch)
    enrolment.enrol_all(grid, [Site(name) for name in "abcdefghijklmno"])
    facts = listing.gather(grid) | {"problem": None}
    for node in facts["nodes"]:
        node["problems"] = ["o differs"] * (node["name"] < "o") + ["no disk"] * (node["name"] > "m")
    monkeypatch.setattr(listing, "gather", lambda _: facts)
    assert output("fleet", grid).splitlines()[-2:] == [
        "a, b, c, d, e, f, g, h, i, j, k, l and 2 more: o differs",
        "n, o: no disk",
    ]


def test_a_stolen_node_is_replaced_and_a_restored_laptop_and_warehouse_learn_of_it(town):
    grid = town.grid
    town.enrol("park", 10, metrics=Metrics(listen=f"127.0.0.1:{free_port()}", token_file="token"))
    (grid / "nodes/park/token").write_text("the old device's own secret")
    output("bundle", grid, "park")
    (grid / "nodes/park/calibrations.toml").write_text(CALIBRATION)
    backup = shutil.copytree(grid, grid.parent / "backup")
    town.up("hub", "park")
    count = "SELECT count(*) FROM readings"
    before = eventually(lambda: town.stored(count)[0][0])
    stolen = datetime.now(UTC).isoformat()
    eventually(lambda: town.stored(count)[0][0] > before + 10)
    replaced = document("replace", grid, "park", "--stolen", stolen)
    assert (replaced["new"], replaced["confirmed"], replaced["stored"]) == ("park-2", ["hub"], True)
    assert replaced["left_out"] == ["[metrics]"]
    assert [str(place) for place in (grid / bundles.FOLDER).iterdir()] == [replaced["bundle"]]
    with tarfile.open(f"{replaced['bundle']}/{bundles.NODE_ARCHIVE}") as bundle:
        assert {"sensor.py", "token", "calibrations.toml"} & {*bundle.getnames()} == {"sensor.py"}
    assert states(town.on_the_page()) == {"hub": "alive", "park": "revoked", "park-2": "never seen"}
    town.up("park-2")
    series = """SELECT node, no2, no2_flag FROM node_readings WHERE station = 'park'
        GROUP BY 1, 2, 3 ORDER BY min(time)"""
    wanted = [("park", 20, None), ("park", 20, "stolen"), ("park-2", 10, None)]
    eventually(lambda: town.stored(series) == wanted and town.ask("hub")["dropped"]["handshake"])
    assert town.ask("park-2")["station"] == "park"
    eventually(lambda: town.scraped_no2() == {"park": 10})

    town.stop("park")
    town.stop("hub")
    for folder in (grid, town.devices / "hub"):
        shutil.rmtree(folder)
    backup.rename(grid)
    town.up("hub")
    nodes = "SELECT DISTINCT node, station FROM node_readings"
    eventually(lambda: town.stored(nodes) == [("park-2", "park")])
    assert "replaced already" in command("replace", grid, "park")[1]
    assert "park is revoked" in error_line("run", town.devices / "park")
    assert [node.certificate.name for node in enrolment.enrolled(grid)] == ["hub"]
    beside = document("move", grid, "park-2", "--beside", "MY1", "--position", "51.52,-0.15")
    assert [d["station"] for d in beside["deployments"]] == ["park-2", "park", "park-2@MY1"]
    eventually(lambda: town.ask("park-2")["position"] == [51.52, -0.15])
    eventually(lambda: town.stored("SELECT 1 FROM readings WHERE station = 'park-2@MY1'"))
    eventually(lambda: town.scraped_no2() == {"park-2@MY1": 10})
    assert document("revoke", grid, "park-2")["confirmed"] == ["hub"]
