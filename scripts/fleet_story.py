"""A fleet's life in one story, told with the commands of docs/fleet and checked at every step.

    sudo python scripts/fleet_story.py [--posts 30] [--buses 4] [--short] [--older-backup]

The laptop, the gateway and each node have a folder and a network namespace of their own, and only
the gateway accepts connections. The readings are synthetic. Every wait has a deadline.
"""

import argparse
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
from msgspec.structs import replace
from testbed import P2PGRID, Lan, Process, ask, free_port
from testbed import eventually as poll

from p2pgrid.agent import pushable
from p2pgrid.agent.config import NodeConfig
from p2pgrid.files import toml
from p2pgrid.fleet import bundles
from p2pgrid.model.settings import GridSettings
from p2pgrid.model.times import END_OF_TIME_US
from p2pgrid.sensors.config import Command
from p2pgrid.spool.store import Spool

# It numbers its readings through restarts, and notes each in a file that p2pgrid never reads.
SENSOR = """
import json, os, random, sys, time
level = random.uniform(5, 60)
with open("printed.txt", "a+", buffering=1) as notes:
    notes.seek(0)
    serial = len(notes.readlines())
    while not os.path.exists("../hush"):
        values = {name: level * random.uniform(0.8, 1.2) for name in ("no2", "pm25", "pm10")}
        if sys.argv[2] == "mobile":
            values |= {"lat": 51.51 + serial / 50_000, "lon": -0.02}
        notes.write(f"{serial} {os.getpid()} {time.time()}\\n")
        print(json.dumps(values | {"serial": serial}), flush=True)
        serial += 1
        time.sleep(float(sys.argv[1]))
time.sleep(1)
open("hushed", "w").close()
parent = os.getppid()
while os.getppid() == parent:
    time.sleep(1)
"""
ASLEEP, MISLED, STOLEN, SUCCESSOR = "post-01", "post-02", "post-03", "post-03-2"
NEW_K = 4
# Windows are short, so that clouds are found within the story. --short has quicker timers too.
SETTINGS = ["clouds.window=20s", "clouds.step=2s"]
SHORT_SETTINGS = [
    "clouds.window=2s",
    "clouds.step=row",
    "clouds.deadline_s=2",
    "gossip.probe_interval_s=0.25",
    "gossip.delivery_interval_s=0.2",
    "gossip.upload_interval_s=0.5",
    "patterns.mine=false",
]


class Fleet:
    def __init__(self, stack, posts, buses, is_short, has_older_backup):
        self._stack, self.is_short, self.has_older_backup = stack, is_short, has_older_backup
        self.root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="p2pgrid-")))
        self.grid, self.cards = self.root / "laptop" / "city", self.root / "cards"
        self.backup = self.root / "city.zip"
        self.posts = [f"post-{number:02}" for number in range(1, posts + 1)]
        self.nodes = [*self.posts, *(f"bus-{number}" for number in range(1, buses + 1))]
        # A mean is sent only when its minute has ended, which a short story cannot wait for.
        self.averaging = [] if is_short else self.nodes[4::5]
        self.lan, self.processes = Lan(stack, ["hub", "laptop", SUCCESSOR, *self.nodes]), {}
        for name in self.lan.hosts.keys() - {"hub"}:
            self.lan.firewall(name, "iif lo accept", "tcp flags & (syn | ack) == syn drop")

    @property
    def in_service(self):
        return [name for name in self.processes if name != STOLEN or SUCCESSOR not in self.nodes]

    def operator(self, *words, exits=0):
        command = [*self.lan.hosts["laptop"].enter, *P2PGRID, *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == exits, f"{words}: {done.returncode}\n{done.stdout}{done.stderr}"
        return json.loads(done.stdout) if "--json" in words else done.stdout

    def listing(self):
        return {row["name"]: row for row in self.operator("fleet", self.grid, "--json")["nodes"]}

    def flash(self, name):
        with tarfile.open(self.grid / bundles.FOLDER / name / bundles.NODE_ARCHIVE) as archive:
            archive.extractall(self.cards / name, filter="data")

    def boot(self, name):
        command = [*self.lan.hosts[name].enter, *P2PGRID, "run", self.cards / name]
        self.processes[name] = Process(command, self.root / f"{name}.log").start()
        self._stack.callback(self.processes[name].kill)

    def switch_off(self, *names):
        for name in names:
            self.processes[name].signal(signal.SIGTERM)
        assert [self.processes[name].popen.wait(60) for name in names] == [0] * len(names)

    def status(self, name):
        return ask(self.cards / name)

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def k_on(self, name):
        return toml.load(self.cards / name / "grid.toml", GridSettings).clouds.k

    def printed(self, name):
        lines = (self.cards / name / "printed.txt").read_text().splitlines()
        return pd.DataFrame([map(float, x.split()) for x in lines], columns=["serial", "run", "at"])

    def query(self, sql, path=None):
        uri = f"file:{path or self.cards / 'hub' / 'warehouse.db'}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as db:
            return pd.read_sql(sql, db)

    def stored(self):
        """Rows by node."""
        counts = self.query("SELECT node, count(*) AS n FROM node_readings GROUP BY node")
        return dict(zip(counts.node, counts.n, strict=True))

    def wait(self, what, check, names=(None,)):
        """Until `check` has held for each name."""
        left = list(names)

        def has_held():
            left[:] = [name for name in left if not check(name)]
            if left and not self.is_short:
                time.sleep(1)  # Asking costs the daemons time too.
            return not left

        try:
            poll(has_held, 60 if self.is_short else 240)
        except AssertionError:
            raise AssertionError(f"never {what}: {left}") from None

    def wait_for_more_rows(self, names):
        before = self.stored()
        self.wait("delivered", lambda n: self.stored().get(n, 0) > before.get(n, 0), names)


def enrol(fleet):
    grid, sites = fleet.grid, fleet.root / "sites.csv"
    lines = ["name,role,lat,lon,address,minute means"]
    for number, name in enumerate(fleet.nodes):
        place = f"static,{51.51 + number / 1500:.4f},-0.02" if name in fleet.posts else "mobile,,"
        lines.append(f"{name},{place},,{'yes' if name in fleet.averaging else 'no'}")
    sites.write_text("\n".join([*lines, f"hub,gateway,,,{fleet.lan.addresses['hub']},"]))
    fleet.operator("init", grid)
    settings = toml.load(grid / "grid.toml", GridSettings)
    settings = pushable.assigned(settings, SHORT_SETTINGS if fleet.is_short else SETTINGS)
    (grid / "grid.toml").write_text(toml.render(settings))
    metered = [] if fleet.is_short else ["--metered"]
    fleet.operator("enrol", grid, "--sites", sites, "--behind-nat", *metered)
    for name in ["hub", *fleet.nodes]:
        folder = grid / "nodes" / name
        config = toml.load(folder / "node.toml", NodeConfig)
        if name == "hub":  # There is no NTP here, so the nodes take their time from this one.
            config = replace(config, clock="system")
        else:
            (folder / "sensor.py").write_text(SENSOR)
            words = "0.2" if fleet.is_short else "1", "static" if name in fleet.posts else "mobile"
            sensor = Command(command=[sys.executable, "-S", "sensor.py", *words])
            config = replace(config, sensors=[sensor])
        (folder / "node.toml").write_text(toml.render(config))
    fleet.operator("bundle", grid)
    for name in ["hub", *fleet.nodes]:
        fleet.flash(name)
    fleet.boot("hub")
    fleet.wait("started", fleet.status, ["hub"])
    states = {name: row["state"] for name, row in fleet.listing().items()}
    assert states == {"hub": "alive"} | dict.fromkeys(fleet.nodes, "never seen"), states
    for name in fleet.nodes:
        fleet.boot(name)
    fleet.wait("delivered", lambda name: name in fleet.stored(), fleet.nodes)
    for name in fleet.nodes:
        links = {peer["name"] for peer in fleet.status(name)["peers"] if peer["linked"]}
        assert links == {"hub"}, (name, links)
    return {"nodes": len(fleet.nodes), "with_minute_means": len(fleet.averaging)}


def change_k(fleet):
    fleet.switch_off(ASLEEP)
    pushed = fleet.operator("config", "push", fleet.grid, "--set", f"clouds.k={NEW_K}", "--json")
    states = {node["name"]: node["state"] for node in pushed["nodes"]}
    assert states == dict.fromkeys(fleet.in_service, "applied") | {ASLEEP: "waiting"}, states
    assert [name for name in fleet.in_service if fleet.k_on(name) != NEW_K] == [ASLEEP]
    fleet.boot(ASLEEP)

    def has_new_clouds(name):
        found = ask(fleet.cards / name, "clouds")
        is_whole = found.get("nodes_covered", 0) >= len(fleet.posts)
        return is_whole and len(found["clouds"]) == NEW_K

    fleet.wait(f"found {NEW_K} clouds of all posts", has_new_clouds, fleet.posts)
    assert fleet.k_on(ASLEEP) == NEW_K
    return {"applied_at_once": len(states) - 1, "on_return": 1}


def push_a_bad_seed(fleet):
    files = [folder / MISLED / "node.toml" for folder in (fleet.cards, fleet.grid / "nodes")]
    before = [toml.load(file, NodeConfig) for file in files]
    change = "--node", MISLED, "--set", f"seeds.0.address=127.0.0.1:{free_port()}"
    trial = "--trial", 2 if fleet.is_short else 10
    pushed = fleet.operator("config", "push", fleet.grid, *change, *trial, "--json", exits=1)
    assert [node["state"] for node in pushed["nodes"]] == ["undone"], pushed
    assert [toml.load(file, NodeConfig) for file in files] == before
    fleet.wait_for_more_rows([MISLED])
    return {"state": "undone"}


def back_up(fleet):
    saved = fleet.operator("backup", fleet.grid, "-o", fleet.backup, "--json")
    assert len(saved["warehouses"]) == 1, saved
    assert "not encrypted" not in fleet.log("hub"), "the gateway took the backup for an intruder"
    assert fleet.backup.stat().st_mode & 0o077 == 0
    fleet.wait_for_more_rows([name for name in fleet.in_service if name != "hub"])
    return {"bytes": saved["bytes"]}


def replace_a_stolen_node(fleet):
    """The thief leaves it running, to the story's end."""
    fleet.stolen_at = datetime.now(UTC)
    latest = f"SELECT max(serial) AS serial FROM node_readings WHERE node = '{STOLEN}'"
    taken_at = len(fleet.printed(STOLEN)) + 2
    fleet.wait("delivered for the thief", lambda _: fleet.query(latest).serial[0] > taken_at)
    when = "--stolen", fleet.stolen_at.isoformat()
    outcome = fleet.operator("replace", fleet.grid, STOLEN, *when, "--json")
    assert (outcome["new"], outcome["unconfirmed"]) == (SUCCESSOR, [SUCCESSOR]), outcome
    fleet.accepted = fleet.stored()[STOLEN]
    fleet.nodes.append(SUCCESSOR)
    fleet.operator("bundle", fleet.grid, SUCCESSOR)
    fleet.flash(SUCCESSOR)
    fleet.boot(SUCCESSOR)
    refusal = f'"sender": "{fleet.lan.addresses[STOLEN]}", "detail": "{STOLEN} is revoked"'
    fleet.wait("refused the key", lambda _: refusal in fleet.log("hub"))
    fleet.wait_for_more_rows([SUCCESSOR])
    assert fleet.stored()[STOLEN] == fleet.accepted
    assert fleet.status(STOLEN)["backlog"] > 0
    return {"confirmed": len(outcome["confirmed"])}


def lose_and_restore(fleet):
    had = fleet.stored()
    fleet.processes["hub"].kill()
    shutil.rmtree(fleet.cards / "hub")
    shutil.rmtree(fleet.grid.parent)
    fleet.grid = fleet.root / "new-laptop" / "city"
    fleet.operator("restore", fleet.backup, fleet.grid)
    shutil.copytree(fleet.grid / "nodes" / "hub", fleet.cards / "hub")
    kept = fleet.stored()
    gaps = {name: had[name] - kept.get(name, 0) for name in fleet.in_service if name != "hub"}
    assert min(gaps.values()) > 0, gaps
    fleet.unrefillable = had[STOLEN] - kept[STOLEN]
    started = time.monotonic()
    fleet.boot("hub")
    fleet.wait("refilled", lambda name: fleet.stored().get(name, 0) > had[name], gaps)
    refilled_s = round(time.monotonic() - started, 1)
    assert ("cannot refill" in fleet.log("hub")) == fleet.has_older_backup
    fleet.operator("config", "pull", fleet.grid)
    assert toml.load(fleet.grid / "grid.toml", GridSettings).clouds.k == NEW_K
    rows = fleet.listing()
    seen = {name: (row["state"], row["settings_version"]) for name, row in rows.items()}
    assert seen.pop(STOLEN)[0] == "revoked"
    assert seen == dict.fromkeys(fleet.in_service, ("alive", 1)), seen
    assert rows[SUCCESSOR]["station"] == STOLEN
    return {"gap_rows": int(sum(gaps.values())), "refilled_s": refilled_s}


def sampled_by(fleet, name):
    """Its spool's readings, which must be all that the sensor printed while the node listened."""
    with closing(Spool(fleet.cards / name / "spool.db")) as spool:
        serials = spool.rows_between(0, END_OF_TIME_US).numbers("serial")
        assert not spool.losses, (name, spool.losses)
    printed = fleet.printed(name)
    is_read = printed.serial.isin(serials)
    assert is_read.sum() == len(serials), f"{name} has a reading twice, or one never printed"
    # A program that is being stopped can still print, to nobody.
    runs, unread = printed.groupby("run"), printed[~is_read]
    last_read = printed.serial.where(is_read, -1).groupby(printed.run).transform("max")
    is_cut_short = (printed.serial > last_read) & (runs["at"].transform("max") - printed["at"] < 1)
    is_cut_short &= printed.run != printed.run.iloc[-1]
    assert (is_read | is_cut_short).all(), f"{name} skipped some of {list(unread.serial)}"
    return sorted(serials), len(unread)


def count_every_reading(fleet):
    (fleet.cards / "hush").touch()
    fleet.wait("hushed", lambda name: (fleet.cards / name / "hushed").exists(), fleet.nodes)

    def has_delivered(name):
        weight = "serial_samples" if name in fleet.averaging else 1
        stored = fleet.query(f"SELECT total({weight}) FROM node_readings WHERE node = '{name}'")
        return stored.iloc[0, 0] >= fleet.status(name).get("sampled", float("inf"))

    fleet.wait("delivered all", has_delivered, set(fleet.nodes) - {STOLEN})
    fleet.switch_off(*fleet.processes)
    table = fleet.query("SELECT * FROM node_readings ORDER BY serial")
    assert set(table.node) == set(fleet.nodes)
    readings = unread = 0
    for name, rows in table.groupby("node"):
        serials, cut_short = sampled_by(fleet, name)
        if name == STOLEN:
            assert len(serials) > fleet.accepted
            serials = serials[: fleet.accepted - fleet.unrefillable]
        if name in fleet.averaging:
            assert rows.serial_samples.sum() == len(serials), name
            assert round((rows.serial * rows.serial_samples).sum()) == sum(serials), name
        else:
            assert list(rows.serial) == serials, (name, set(rows.serial) ^ set(serials))
        readings, unread = readings + len(serials), unread + cut_short
    flags = table.get("pm25_flag", pd.Series("", table.index)).fillna("").str.contains("stolen")
    is_late = pd.to_datetime(table.time, utc=True, format="ISO8601") >= fleet.stolen_at
    assert flags.equals(is_late & (table.node == STOLEN))
    assert flags.any() or fleet.unrefillable
    assert set(table.station[table.node == SUCCESSOR]) == {STOLEN}
    assert not [name for name in fleet.processes if "Traceback" in fleet.log(name)]
    return {
        "readings": readings,
        "rows": len(table),
        "flagged_stolen": int(flags.sum()),
        "printed_as_a_sensor_was_stopped": unread,
        "lost_with_the_stolen_key": int(fleet.unrefillable),
    }


@contextmanager
def keeping_evidence(fleet):
    try:
        yield
    except Exception:
        kept = tempfile.mkdtemp(prefix="p2pgrid-story-")
        for log in fleet.root.glob("*.log"):
            shutil.copy(log, kept)
        print(f"The daemons' logs are in {kept}", file=sys.stderr)
        raise


def tell(posts, buses, is_short=False, has_older_backup=False):
    """Each step's figures, by its name."""
    middle = [replace_a_stolen_node, back_up][:: -1 if has_older_backup else 1]
    steps = enrol, change_k, push_a_bad_seed, *middle, lose_and_restore, count_every_reading
    told = {}
    with ExitStack() as stack:
        fleet = Fleet(stack, posts, buses, is_short, has_older_backup)
        stack.enter_context(keeping_evidence(fleet))
        for step in steps:
            started = time.monotonic()
            figures = told[step.__name__] = step(fleet)
            print(f"{step.__name__} ({time.monotonic() - started:.0f} s): {figures}", flush=True)
    assert has_older_backup or not fleet.unrefillable
    return told


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--posts", type=int, default=30, help="3 or more")
    parser.add_argument("--buses", type=int, default=4)
    parser.add_argument("--short", action="store_true", help="quick timers, as CI runs it")
    parser.add_argument("--older-backup", action="store_true", help="back up before the theft")
    args = parser.parse_args()
    if args.posts < 3:
        parser.error("the story needs 3 posts or more")
    tell(args.posts, args.buses, args.short, args.older_backup)


if __name__ == "__main__":
    main()
