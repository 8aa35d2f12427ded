"""Checking a node from its folder, whether or not its daemon runs, and saying what to do."""

import os
import pwd
import shutil
import stat
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import structlog
import zmq

from p2pgrid.agent import keys, paths, pushable, revocations, tryout
from p2pgrid.agent.config import NodeConfig
from p2pgrid.agent.recordings import open_recordings
from p2pgrid.files import toml
from p2pgrid.model import flags
from p2pgrid.model.errors import UserError, describe, printable
from p2pgrid.model.settings import GridSettings
from p2pgrid.net import control
from p2pgrid.net.control import Document
from p2pgrid.net.knock import knock
from p2pgrid.protocol.identity import Identity
from p2pgrid.protocol.messages import Trust
from p2pgrid.sensors import calibrations, ports
from p2pgrid.sensors import config as kinds
from p2pgrid.sensors.clock import MachineClock

_LEAST_FREE_MIB = 100
_STALE_AFTER_S = 120


class Finding(NamedTuple):
    check: str
    state: Literal["ok", "warning", "fault"]
    detail: str


def report(folder: Path, status: Document | None = None) -> Document:
    """A daemon that examines itself for an operator gives its own `status`."""
    if status is None:
        structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    try:
        findings = list(_examine(folder, status))
    except (OSError, zmq.ZMQError) as error:  # A look at a daemon must not bring it down.
        findings = [Finding("Doctor", "fault", printable(str(error)))]
    is_well = all(finding.state != "fault" for finding in findings)
    return {"ok": is_well, "findings": [finding._asdict() for finding in findings]}


def _examine(folder: Path, status: Document | None) -> Iterator[Finding]:
    """Changes nothing in the folder."""
    try:
        paths.check_node_folder(folder)
        config = toml.load(folder / paths.NODE_CONFIG, NodeConfig)
        settings = toml.load(folder / paths.GRID_SETTINGS, GridSettings)
        identity = keys.read_identity(folder)
        revoked = revocations.keys_of(revocations.read(folder, identity.authority_key))
        open_recordings(folder, config, identity.certificate.station)
    except PermissionError as error:
        yield Finding("Folder", "fault", f"{describe(error)}. Run this as the folder's owner")
        return
    except (UserError, OSError) as error:
        yield Finding("Folder", "fault", describe(error))
        return
    me = identity.certificate
    yield Finding("Folder", "ok", f"{me.name}, {me.role}")
    yield _keys(folder, me.link_key in revoked)
    if me.role != "operator":
        if difference := pushable.unpushed(folder, settings):
            yield Finding("Settings", "warning", difference)
        try:
            status = status or control.ask(folder, "status", 5)
            yield Finding("Daemon", "ok", f"running, version {status['version']}")
        except control.NotAnsweringError as error:
            yield Finding("Daemon", "fault", str(error))
        yield _clock(config, status)
        yield _disk(folder, config)
        yield from _ports(config)
        sensors = status["sensors"] if status else tryout.try_sensors(folder, config)
        yield from _sensors(config, settings, sensors, me.role, status["uptime_s"] if status else 0)
        yield from _calibrations(folder / calibrations.FILE_NAME, me.station, sensors)
    yield from _seeds(identity, config, status)
    if status:
        yield _gateway(status)
        named = ("sensor ", "no sensors", "the time is", "calibrations ", "this node is revoked")
        past = " lost to ", "'s settings was "
        yield from (
            Finding("Status", "warning" if any(p in problem for p in past) else "fault", problem)
            for problem in status["problems"]
            if not problem.startswith(named)
        )
    elif me.role != "operator":
        yield Finding(
            "Gateway", "warning", "only a running daemon can tell: start it, and ask again"
        )


def _keys(folder: Path, is_revoked: bool) -> Finding:
    path = folder / paths.IDENTITY
    if is_revoked:
        return Finding("Keys", "fault", "this node is revoked: enrol it again, in a new folder")
    if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        return Finding("Keys", "fault", f"other users can use this node's key: chmod 600 {path}")
    if (folder / paths.AUTHORITY).exists():
        advice = "whoever takes this device can admit nodes: move it to your own computer"
        return Finding("Keys", "fault", f"{paths.AUTHORITY} is here, so {advice}")
    owner = folder.stat().st_uid
    if foreign := [p.name for p in folder.glob(f"{paths.SPOOL}*") if p.stat().st_uid != owner]:
        name = next((user.pw_name for user in pwd.getpwall() if user.pw_uid == owner), owner)
        return Finding("Keys", "fault", f"{foreign[0]} is another user's: chown -R {name} {folder}")
    return Finding("Keys", "ok", "match the certificate, and are private")


def _clock(config: NodeConfig, status: Document | None) -> Finding:
    clock = MachineClock(is_always_right=config.clock == "system")
    source = status["clock"] if status else clock.read()[1].name.lower()
    advice = "turn NTP on with `timedatectl set-ntp true`, or add a GPS"
    if source == Trust.NONE.name.lower():
        return Finding("Clock", "fault", f"not trusted, so readings wait to be dated: {advice}")
    if source == Trust.UNAIDED.name.lower():
        return Finding("Clock", "warning", f"nothing has set it, so it may be wrong: {advice}")
    return Finding("Clock", "ok", source)


def _disk(folder: Path, config: NodeConfig) -> Finding:
    free_mib = shutil.disk_usage(folder).free >> 20
    spool_mib = sum(path.stat().st_size for path in folder.glob(f"{paths.SPOOL}*")) >> 20
    if not os.access(folder, os.W_OK):
        return Finding("Disk", "fault", "read-only: check the folder's owner, and the card")
    if free_mib < _LEAST_FREE_MIB:
        return Finding("Disk", "fault", f"only {free_mib} MiB are free: delete something")
    if free_mib + spool_mib < config.spool_quota_mib:
        advice = "less than the spool may take: free some, or lower spool_quota_mib"
        return Finding("Disk", "warning", f"{free_mib:,} MiB free, which is {advice}")
    return Finding("Disk", "ok", f"{free_mib:,} MiB free, and {spool_mib:,} in the spool")


def _ports(config: NodeConfig) -> Iterator[Finding]:
    wanted = [s.port for s in config.sensors if isinstance(s, kinds.Particles | kinds.Nmea)]
    devices = [Path(port).resolve() for port in wanted]
    for port in dict.fromkeys(wanted):
        is_shared = devices.count(Path(port).resolve()) > 1
        fault = (
            "two sensors have it: give each its own `port`" if is_shared else ports.fault_of(port)
        )
        yield Finding(
            f"Port {port}", "fault" if fault else "ok", fault or "is there, and permitted"
        )


def _sensors(
    config: NodeConfig, settings: GridSettings, sensors: list[Document], role: str, uptime_s: float
) -> Iterator[Finding]:
    if not config.sensors and role != "gateway":
        yield Finding("Sensors", "fault", "there are none: add a [[sensors]] table to node.toml")
    live = [sensor for sensor in config.sensors if isinstance(sensor, kinds.Live)]
    if [sensor.driver for sensor in live] != [sensor["driver"] for sensor in sensors]:
        yield Finding("Sensors", "fault", "node.toml has changed: restart the daemon")
        return
    yield from map(partial(_sensor, uptime_s), live, sensors)
    measured = {name for sensor in sensors for name in sensor["latest"]}
    features = settings.clouds.feature_names
    if sensors and all(s["readings"] for s in sensors) and measured.isdisjoint(features):
        detail = f"it measures none of {', '.join(features)}, so it has no part in the clouds"
        yield Finding("Sensors", "warning", detail)


def _sensor(uptime_s: float, config: kinds.Live, sensor: Document) -> Finding:
    finding = partial(Finding, f"Sensor {sensor['name']}")
    is_gps, age_s = isinstance(config, kinds.Nmea | kinds.Gpsd), sensor["age_s"]
    quiet_s = _STALE_AFTER_S + getattr(config, "sleep_s", 0) + getattr(config, "every_s", 0)
    if sensor["problem"]:
        return finding("fault", sensor["problem"])
    if age_s is None or age_s > quiet_s:
        advice = (
            "see that it prints JSON lines and flushes them" if config.driver == "command" else ""
        )
        advice = "a GPS needs open sky, and minutes for its first fix" if is_gps else advice
        if uptime_s > quiet_s and not is_gps:
            return finding(
                "fault", f"no recent reading: {advice or 'check its device and the log'}"
            )
        return finding("warning", f"no recent reading: {advice or 'wait a minute, and ask again'}")
    marks = {
        f"{name.removesuffix(flags.FLAG)} is {words}"
        for name, words in sensor["latest"].items()
        if name.endswith(flags.FLAG) and flags.excludes(words) and flags.WARM_UP not in words
    }
    if marks:
        return finding("warning", f"{', '.join(sorted(marks))}: inspect the sensor and its inlet")
    if sensor["rejected"] > max(3, sensor["readings"] / 20):
        return finding(
            "warning", f"{sensor['rejected']} were unreadable: check its cable and power"
        )
    return finding("ok", sensor["summary"])


def _calibrations(path: Path, station: str, sensors: list[Document]) -> Iterator[Finding]:
    if not path.exists():
        return
    try:
        applied = calibrations.in_force(calibrations.read(path, station), time.time_ns() // 1000)
    except (UserError, OSError) as error:
        yield Finding("Calibrations", "fault", describe(error))
        return
    unused = applied.keys() - {name for sensor in sensors for name in sensor["latest"]}
    if not applied:
        yield Finding("Calibrations", "warning", f"none has begun that is for {station}")
    elif unused:
        yield Finding("Calibrations", "warning", f"no sensor gives {', '.join(sorted(unused))}")
    else:
        dated = (f"{name} since {one.since.date()}" for name, one in applied.items())
        yield Finding("Calibrations", "ok", ", ".join(dated))


def _seeds(identity: Identity, config: NodeConfig, status: Document | None) -> Iterator[Finding]:
    with ThreadPoolExecutor(8) as pool:
        faults = list(pool.map(partial(knock, identity), (seed.contact for seed in config.seeds)))
    has_peers = bool(status) and any(peer["linked"] for peer in (status or {})["peers"])
    # Any one way in is enough.
    state: Literal["warning", "fault"] = "warning" if None in faults or has_peers else "fault"
    for seed, fault in zip(config.seeds, faults, strict=True):
        yield Finding(f"Seed {seed.address}", state if fault else "ok", fault or "answers")


def _gateway(status: Document) -> Finding:
    name, waiting = status["gateway"], f"{status['backlog']:,} readings wait here"
    if name is None:
        return Finding("Gateway", "fault", f"none is live, and {waiting}: start one, or see Seeds")
    if status["route"] is None:
        return Finding("Gateway", "fault", f"no way to {name}, and {waiting}: check its firewall")
    if any(gateway["stalled"] for gateway in status["gateways"] if gateway["name"] == name):
        return Finding("Gateway", "fault", f"{name}'s warehouse is stalled: run doctor there")
    return Finding("Gateway", "ok", f"{name}; {waiting}")
