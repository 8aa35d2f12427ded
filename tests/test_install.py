"""scripts/install and its unit. The script runs in namespaces whose changes vanish with them."""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest
import trial
from conftest import need
from processes import started
from testbed import P2PGRID, ask, eventually

from p2pgrid.agent import enrolment
from p2pgrid.fleet import bundles
from p2pgrid.model.nodes import Address

ROOT = Path(__file__).resolve().parent.parent
UNIT = ROOT / "configs" / "p2pgrid.service"
STATE = "/var/lib/p2pgrid"
INSTALL = ROOT / "scripts/install", "--trial"

# An overlay's top has the mode of its upper folder, which also lets the service's user through
# a private home to the Python that runs these tests.
NAMESPACES = """
set -e
mount -t tmpfs tmpfs /run
mkdir -p /run/systemd/system
for folder; do
  layers=$(mktemp -d -p /run)
  mkdir -m 755 $layers/upper $layers/work
  mount -t overlay overlay -o "lowerdir=$folder,upperdir=$layers/upper,workdir=$layers/work" \
    "$folder"
done
echo ready
read
"""

# Starts the installed unit's command as its user, and waits for READY=1.
SYSTEMCTL = """
import contextlib, os, select, signal, socket, subprocess, sys
from pathlib import Path

verb, pid_file = sys.argv[1], Path("/run/service.pid")
pid = int(pid_file.read_text()) if pid_file.exists() else None
with open("/run/systemctl.log", "a") as log:
    print(verb, file=log)
if verb == "is-active":
    sys.exit(pid is None)
if verb in ("stop", "restart") and pid:
    with contextlib.suppress(ProcessLookupError):
        ended = os.pidfd_open(pid)
        os.kill(pid, signal.SIGTERM)
        select.select([ended], [], [])
    pid_file.unlink()
if verb == "restart":
    search = "/run/systemd/system.control", "/etc/systemd/system"
    units = [Path(folder, "p2pgrid.service") for folder in search]
    lines = next(filter(Path.exists, units)).read_text().splitlines()
    unit = dict(line.split("=", 1) for line in lines if "=" in line)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    listener.bind("\\0notify")
    journal = open("/run/journal", "a")
    daemon = subprocess.Popen(
        unit["ExecStart"].split(), user=unit["User"], group=unit["User"], cwd="/",
        env={"NOTIFY_SOCKET": "@notify"}, stdout=journal, stderr=journal, start_new_session=True,
    )
    if listener not in select.select([listener, os.pidfd_open(daemon.pid)], [], [], 30)[0]:
        sys.exit(1)
    pid_file.write_text(str(daemon.pid))
"""

# Its environments borrow the packages of the one that runs these tests, and need no network.
PYTHON = """
import os, sys, sysconfig, venv
from pathlib import Path

if sys.argv[1:3] != ["-m", "venv"]:
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
venv.create(sys.argv[3], symlinks=True)
packages = Path(sysconfig.get_path("purelib", "venv", {"base": sys.argv[3]}))
(packages / "borrowed.pth").write_text(os.environ["BORROWED"])
(packages / "pip.py").write_text(os.environ["PIP"])
"""

PIP = """
import os, sys
from pathlib import Path

with open("/run/extras", "a") as extras:
    print(sys.argv[-1].rpartition("[")[2][:-1], file=extras)
if os.environ.get("FAULT") == "offline":
    sys.exit(1)
fault = {
    "crash": "1 / 0",
    "late crash": "from p2pgrid.agent import systemd; systemd.notify('READY=1'); 1 / 0",
}.get(os.environ.get("FAULT"), "")
body = f"{fault}\\nfrom p2pgrid.__main__ import main; main()"
command = Path(sys.prefix, "bin", "p2pgrid")
command.write_text(f"#!{sys.executable} -B\\n{body}\\n")
command.chmod(0o755)
"""


class Device:
    def __init__(self, pid, programs):
        self._enter = ["nsenter", f"--target={pid}", "--mount", "--net"]
        self._enter.append(f"--pid=/proc/{pid}/ns/pid_for_children")
        self._root = Path(f"/proc/{pid}/root")
        self._environment = {
            "PATH": f"{programs}:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "BORROWED": f"{ROOT}\n{sysconfig.get_path('purelib')}\n",
            "PIP": PIP,
        }

    def path(self, name):
        return self._root / name.lstrip("/")

    def run(self, *command, fault=""):
        return subprocess.run(
            [*self._enter, *map(str, command)],
            env=self._environment | {"FAULT": fault},
            capture_output=True,
            text=True,
            timeout=60,
        )

    def start(self, *command):
        """It ends with the namespaces, at the latest."""
        return subprocess.Popen([*self._enter, *map(str, command)], env=self._environment)

    def output(self, *command):
        finished = self.run(*command)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    def install(self, *arguments, trial_s=0):
        self.output(*INSTALL, trial_s, *arguments)

    def refusal(self, *arguments, fault="", trial_s=0):
        finished = self.run(*INSTALL, trial_s, *arguments, fault=fault)
        assert finished.returncode == 1
        return finished.stderr.splitlines()

    def status(self):
        return json.loads(self.output("p2pgrid", "status", "--json"))

    def releases(self):
        return sorted(self.path("/opt/p2pgrid").glob("release-*"))


@pytest.fixture
def device(tmp_path):
    need(os.geteuid() == 0, "installing needs root")
    need(all(map(shutil.which, ["unshare", "nsenter", "setpriv"])), "install util-linux")
    programs = tmp_path / "programs"
    programs.mkdir()
    for name, text in {"systemctl": SYSTEMCTL, "python3": PYTHON}.items():
        (programs / name).write_text(f"#!{sys.executable}{text}")
        (programs / name).chmod(0o755)
    used = [ROOT, Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()]
    private = {f for path in used for f in (path, *path.parents) if not f.stat().st_mode & 1}
    overlaid = ["/etc", "/opt", "/usr/local", "/var", *sorted(private)]
    unshare = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with subprocess.Popen(
        [*unshare, "bash", "-c", NAMESPACES, "bash", *overlaid],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        need(holder.stdout.readline() == b"ready\n", "namespaces and overlays are not allowed")
        yield Device(holder.pid, programs)


@pytest.fixture
def city(tmp_path):
    enrolment.create_grid(tmp_path / "my city")
    return tmp_path / "my city"


@pytest.fixture
def hub(city):
    folder = enrolment.enrol(city, "hub", "gateway", Address.parse("192.0.2.1:7447")).folder
    edit(folder, 'clock = "auto"', 'clock = "system"')
    (folder / "my sensor").write_text("#!/bin/sh\nwhile sleep 0.1; do echo '{\"pm25\": 8}'; done\n")
    (folder / "my sensor").chmod(0o700)
    with (folder / "node.toml").open("a") as config:
        config.write('[[sensors]]\ndriver = "command"\ncommand = ["./my sensor"]\n')
    return folder


def edit(folder, old, new):
    text = (folder / "node.toml").read_text()
    assert old in text
    (folder / "node.toml").write_text(text.replace(old, new))


def test_systemd_accepts_the_unit(tmp_path):
    need(shutil.which("systemd-analyze"), "install systemd")
    # It checks that the program exists, and only warns of a setting that it does not know.
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/p2pgrid/current/bin/p2pgrid", "/bin/true"))
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0, verified.stderr
    assert UNIT.name not in verified.stdout + verified.stderr


@pytest.mark.parametrize("is_abstract", [False, True])
def test_the_daemon_says_that_it_is_ready_and_feeds_the_watchdog(
    city, tmp_path, monkeypatch, is_abstract
):
    need(sys.platform == "linux", "systemd is for Linux")
    folder = enrolment.enrol(city, "park", "static").folder
    address = f"@p2pgrid-{os.getpid()}" if is_abstract else "notify"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("NOTIFY_SOCKET", address)
    monkeypatch.setenv("WATCHDOG_USEC", "300000")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(address.replace("@", "\0"))
        listener.settimeout(30)
        with started("run", folder):
            assert listener.recv(100) == b"READY=1"
            assert ask(folder)["name"] == "park"
            listener.settimeout(3)
            assert [listener.recv(100) for _ in range(5)] == [b"WATCHDOG=1"] * 5


def test_a_node_runs_unprivileged_and_keeps_its_data_through_upgrades(device, hub):
    device.output("groupadd", "--force", "i2c")
    device.install(hub)
    # With the default settings, a gateway mines patterns.
    assert device.path("/run/extras").read_text().split() == ["sensors", "analysis,web"]
    assert "enable" in device.path("/run/systemctl.log").read_text().split()
    assert {"dialout", "i2c"} <= set(device.output("id", "-Gn", "p2pgrid").split())
    assert device.output("stat", "-c", "%U %a", STATE) == "p2pgrid 700\n"
    eventually(lambda: device.status()["sampled"] >= 10)
    before, (old_release,) = device.status(), device.releases()
    assert device.output("stat", "-c", "%U", f"/proc/{before['pid']}") == "p2pgrid\n"

    # The copy has since been run elsewhere, and has data of its own.
    stale = ["spool.db", "spool.reserve", "warehouse.db", "warehouse.db-wal", "revoked.json"]
    for name in (*stale, "orders.json", "pushed.json"):
        (hub / name).write_text("stale")
    (hub / "calibration.txt").write_text("1.1")
    edit(hub, "# position =", "position = [51.5, 0.0]")
    device.install(hub)
    device.install(trial_s=1.5)
    after, (new_release,) = device.status(), device.releases()
    assert new_release != old_release and after["pid"] != before["pid"]
    assert (after["key"], after["position"], after["lost"]) == (before["key"], [51.5, 0.0], 0)
    assert after["sampled"] >= before["sampled"]
    state = device.path(STATE)
    assert not [
        file for file in state.iterdir() if file.is_file() and file.read_bytes() == b"stale"
    ]
    assert (state / "calibration.txt").read_text() == "1.1"
    assert "# position =" in (state / "node.toml.previous").read_text()

    unprivileged = device.run("setpriv", "--reuid=65534", "p2pgrid", "status")
    assert unprivileged.returncode == 1 and "sudo p2pgrid status" in unprivileged.stderr


def test_a_failed_upgrade_leaves_the_old_version_running(device, city, hub):
    device.install(hub)
    pid, releases = device.status()["pid"], device.releases()
    settings = device.path(f"{STATE}/node.toml").read_text()

    (line,) = device.refusal(fault="offline")
    assert "pip could not install" in line
    (line,) = device.refusal(enrolment.enrol(city, "park", "static").folder)
    assert "holds another node" in line
    edit(hub, "metered = false", "meterd = false")
    (line,) = device.refusal(hub)
    assert "Did you mean metered?" in line
    assert (device.status()["pid"], device.releases()) == (pid, releases)

    edit(hub, "meterd = false", "metered = true")
    error, outcome = device.refusal(hub, fault="crash")
    assert "did not start" in error and "running again" in outcome
    assert (device.status()["name"], device.releases()) == ("hub", releases)
    assert device.path(f"{STATE}/node.toml").read_text() == settings


def test_a_version_that_starts_but_does_not_work_is_rolled_back(device, hub):
    device.install(hub)
    releases, program = device.releases(), (hub / "my sensor").read_text()
    eventually(lambda: device.status()["sampled"])
    (hub / "my sensor").write_text("#!/bin/sh\nexit 1\n")
    (hub / "new.txt").write_text("new")
    error, outcome = device.refusal(hub, trial_s=0.1)
    assert "did not" in error and "read the sensor" in error and "running again" in outcome
    assert device.path(f"{STATE}/my sensor").read_text() == program
    assert not device.path(f"{STATE}/new.txt").exists()

    error, _ = device.refusal(fault="late crash", trial_s=1)
    assert "then stopped" in error
    assert (device.status()["name"], device.releases()) == ("hub", releases)


def test_a_trial_wants_receipts_and_asks_only_for_what_was_done_before(monkeypatch):
    node = {"pid": 1, "peers": [], "clock": "none", "sensors": [], "problems": [], "route": []}
    node |= {"gateway": "hub", "gateways": [{"name": "hub", "stalled": False}]}

    def verdict(backlogs, before):
        monkeypatch.setattr(trial, "status", lambda: node | {"backlog": next(backlogs)})
        return trial.judge(0.02, before)

    assert "did not deliver readings" in verdict(itertools.count(1), [trial.DELIVERY])
    assert verdict(itertools.count(99, -1), [trial.DELIVERY]) is None
    assert "did not link to a peer" in verdict(itertools.repeat(0), ["link to a peer"])
    assert verdict(itertools.count(1), []) is None


def test_a_power_cut_during_a_trial_brings_the_old_version_back(device, hub):
    device.install(hub)
    (old,) = device.releases()
    unit = device.path("/run/systemd/system.control/p2pgrid.service")
    script = f"echo $$ > /run/installer.pid; exec {ROOT}/scripts/install --trial 60 > /run/said"
    installer = device.start("setsid", "--wait", "sh", "-c", script)
    said = device.path("/run/said")
    eventually(lambda: said.exists() and "Watching" in said.read_text())
    device.output("bash", "-c", "kill -HUP -- -$(cat /run/installer.pid)")  # As when SSH drops.
    assert device.status() and installer.poll() is None and unit.exists()
    device.output("bash", "-c", "kill -KILL -- -$(cat /run/installer.pid)")
    installer.wait(20)

    def running():
        return device.output("cat", f"/proc/{device.status()['pid']}/cmdline")

    assert old.name not in running()
    unit.unlink()  # As all of /run would be.
    device.output("systemctl", "restart", "p2pgrid")
    assert old.name in running()


def test_a_card_with_a_bundle_becomes_its_node(device, city, hub, tmp_path):
    bundle = bundles.refresh(city, ["hub"], print)["hub"]
    device.output("mount", "-t", "tmpfs", "tmpfs", "/boot")
    boot = device.path("/boot/firmware")
    shutil.copytree(bundle, boot)
    device.output("bash", "/boot/firmware/vendor-data")
    unit = device.path("/etc/systemd/system/p2pgrid-first-boot.service")
    command = re.search("ExecStart=(.*)", unit.read_text())[1].split()
    assert device.run(*command).returncode == 1
    assert "copy p2pgrid.tar.gz" in (boot / "p2pgrid-first-boot.log").read_text()

    with tarfile.open(boot / "p2pgrid.tar.gz", "w:gz") as program:
        for name in ("scripts/install", "configs/p2pgrid.service"):
            program.add(ROOT / name, name)
    device.output(*command)
    eventually(lambda: device.status()["sampled"])
    assert device.status()["key"] == enrolment.read_node(hub).certificate.link_key.hex()
    assert not (boot / "p2pgrid-node.tar.gz").exists() and not unit.exists()
    assert not device.path("/var/lib/p2pgrid-first-boot").exists()


def test_a_folder_that_cannot_work_on_a_device_is_refused(device, city):
    local = enrolment.enrol(city, "hub", "gateway").folder
    operator = enrolment.enrol(city, "laptop", "operator").folder
    for arguments, cause in [
        ([], "no node is installed yet"),
        ([city / "missing"], "is not a folder"),
        ([city], "is a grid's folder"),
        ([city / "nodes"], "it has no node.toml"),
        ([local, operator], "give one folder"),
        ([operator], "an operator's folder"),
        ([local], "only loopback addresses"),
    ]:
        (line,) = device.refusal(*arguments)
        assert cause in line
    edit(local, 'listen = "127.0.0.1', 'listen = "0.0.0.0')
    (line,) = device.refusal(local)
    assert "../../warehouse.db, outside the node's folder" in line
    assert not device.path(STATE).exists() and not device.releases()
    assert device.run("id", "p2pgrid").returncode == 1


def test_the_extras_follow_the_settings(device, hub):
    edit(hub, 'warehouse = "warehouse.db"', 'warehouse = "postgresql://grid@db/air"')
    edit(hub, '"command"\ncommand = ["./my sensor"]', '"replay"\nfile = "readings.csv"')
    settings = hub / "grid.toml"
    settings.write_text(settings.read_text().replace("mine = true", "mine = false"))
    device.refusal(hub, fault="crash")
    assert device.path("/run/extras").read_text().split() == ["sensors", "postgres,analysis,web"]


def test_a_folder_that_has_run_by_hand_brings_its_readings(device, hub):
    daemon = device.start("env", f"PYTHONPATH={ROOT}", *P2PGRID, "run", hub)
    status = eventually(lambda: (found := ask(hub)).get("sampled", 0) >= 10 and found)
    (line,) = device.refusal(hub)
    assert "a daemon is running" in line
    device.output("sh", "-c", f"kill {status['pid']}")
    daemon.wait(20)
    # With no sensor, every reading that it has is one that it brought.
    (hub / "my sensor").unlink()
    device.install(hub)
    assert device.status()["sampled"] >= status["sampled"]
