"""`replace`: another device continues a station's series, and the old one is shut out."""

import itertools
import shutil
import time
from pathlib import Path

from msgspec.structs import replace as changed

from p2pgrid.agent import enrolment, revocations
from p2pgrid.agent.config import NodeConfig
from p2pgrid.fleet import bundles, listing
from p2pgrid.fleet.census import Census, Device
from p2pgrid.fleet.changes import changing
from p2pgrid.model.deployments import Timeline
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import MAX_NAME_CHARS, Address, Position, folder_safe
from p2pgrid.model.times import EARLIEST_US, END_OF_TIME_US, SECOND_US, iso
from p2pgrid.net.control import Document
from p2pgrid.sensors import config as kinds

# Readings that have waited less are the batch that is being gathered, and are waited for.
_OVERDUE_US = 120 * SECOND_US
_RETIRED = "retired"


def replace(
    grid: Path,
    name: str,
    new_name: str | None,
    since_us: int | None,
    stolen_us: int | None,
    *,
    keeps_key: bool,
) -> Document:
    with changing(grid) as change:
        census, old = change.census, change.census.node_named(name)
        name, at_us = old.name, since_us or change.now_us
        timeline = census.timeline(old)
        moves = Timeline(old.home, (d for d in timeline.deployments if d.kind == "move"))
        station = moves.at(END_OF_TIME_US).place.station
        if station == f"{name}@{_RETIRED}":
            raise UserError(
                f"{name} has been replaced already. To tell the grid again, or to give another "
                f"time for a theft, use: p2pgrid revoke {grid} {name}"
            )
        if moves.deployments and at_us <= moves.deployments[-1].since_us:
            raise UserError(f"{name} came to {station} only at {iso(moves.spans[-1].start_us)}")
        if not keeps_key and stolen_us is None:
            _check_can_go(census, old, min(at_us, change.now_us))
        change.steal(old, stolen_us)
        change.end_colocation(timeline, at_us)
        change.deploy(old, "move", at_us, station=f"{name}@{_RETIRED}")
        position = census.position_of(station)
        new, left_out = _successor(census, old, new_name or _free_name(census, station), position)
        change.end_colocation(census.timeline(new), at_us)
        change.deploy(new, "move", at_us, station=station, position=new.hidden(position))
        if not keeps_key:
            change.revoke(old)
        had_bundle = old.enrolled and bundles.place_of(grid, old.enrolled).exists()
        outcome = change.commit()
        bundle = None
        if had_bundle and left_out is not None:
            bundle = bundles.refresh(grid, [new.name], lambda _: None)[new.name]
        return {
            "name": name,
            "station": station,
            "since": iso(at_us),
            "stolen": None if stolen_us is None else iso(stolen_us),
            "revoked": old.is_revoked,
            "new": new.name,
            "folder": str(new.enrolled.folder.absolute()) if new.enrolled else None,
            "is_new": left_out is not None,
            "bundle": bundle and str(bundle.absolute()),
            "left_out": left_out or [],
            **outcome,
        }


def _check_can_go(census: Census, old: Device, at_us: int) -> None:
    """Nothing may be lost with its key: no node's way in, and none of its readings."""
    stranded = [
        other.name
        for other in census.in_service
        if other.enrolled
        and {seed.contact.link_key for seed in other.enrolled.config.seeds} == {old.link_key}
    ]
    if stranded:
        raise UserError(
            f"{old.name} is the only seed of {', '.join(stranded[:5])}: push other seeds first"
        )
    while census.session and (said := listing.ask_vitals(census.session, [old]).get(old.link_key)):
        is_undated = said.clock == "none" and said.backlog
        waiting_us = EARLIEST_US if is_undated else said.waiting_since_us or END_OF_TIME_US
        if waiting_us >= at_us:
            return
        if waiting_us < (said.time_us or time.time_ns() // 1000) - _OVERDUE_US:
            raise UserError(
                f"{old.name} still has {said.backlog:,} readings to deliver, which a revoked key "
                "cannot: wait for them, or add --keep-key and revoke it later"
            )
        time.sleep(0.5)


def _taken(census: Census) -> set[str]:
    return {enrolment.spelling(device.name) for device in census.devices.values()}


def _free_name(census: Census, station: str) -> str:
    stem, taken = folder_safe(station)[: MAX_NAME_CHARS - 5], _taken(census)
    names = (f"{stem}-{number}" for number in itertools.count(2))
    return next(name for name in names if enrolment.spelling(name) not in taken)


def _successor(
    census: Census, old: Device, name: str, position: Position | None
) -> tuple[Device, list[str] | None]:
    """A spare that is enrolled already; or a new node, and what it did not get of the old one's."""
    if any(device.name == name for device in census.devices.values()):
        spare = census.node_named(name)
        if spare is old or spare.is_revoked:
            raise UserError(f"{name} cannot take over: it is revoked, or the device that goes")
        return spare, None
    if old.enrolled is None or old.role == "gateway":
        raise UserError(
            f"{old.name} is a gateway, or has no folder here, so its settings cannot be copied. "
            "Enrol the new device first, and name it with --with"
        )
    enrolment.check_name(name, _taken(census))
    config, role = old.enrolled.config, old.enrolled.certificate.role
    # These hold the old device's own calibration, or its own readings.
    own = kinds.Ads1115 | kinds.Gusto | kinds.Replay
    sensors = [sensor for sensor in config.sensors if not isinstance(sensor, own)]
    config = changed(config, sensors=sensors, **_network(census, old, config))
    left_out = [sensor.driver for sensor in old.enrolled.config.sensors if isinstance(sensor, own)]
    # Its secrets went with the old device, and without their files a node does not start.
    if config.metrics and (config.metrics.token_file or config.metrics.tls_file):
        config, left_out = changed(config, metrics=None), [*left_out, "[metrics]"]
    if position and position != old.position:  # The old one had been moved.
        config = changed(config, position=position)
    # Its certificate has a station of its own, for what it reads before it is put up.
    node = enrolment.write_node(census.folder, name, name, role, config)
    _copy_programs(old.enrolled.folder, node.folder, config)
    new = Device(name, node.certificate.link_key, role, name, node)
    census.devices[new.link_key] = new
    return new, left_out


def _network(census: Census, old: Device, config: NodeConfig) -> dict[str, object]:
    """The old device's seeds may have been wrong, and nobody can mend those of a new one."""
    nodes = [d.enrolled for d in census.in_service if d.enrolled and d is not old]
    dialable = [node for node in nodes if node.is_dialable]
    gateways = [node.seed for node in dialable if node.certificate.role == "gateway"]
    gone = {old.link_key, *revocations.keys_of(census.revoked)}
    seeds = [s for s in dict.fromkeys([*gateways, *config.seeds]) if s.contact.link_key not in gone]
    listen = config.listen_address
    if listen and listen.is_loopback:  # On one machine, the old one may still have its port.
        return {"seeds": seeds, "listen": str(Address(listen.host, enrolment.free_port(dialable)))}
    return {"seeds": seeds}


def _copy_programs(old: Path, new: Path, config: NodeConfig) -> None:
    words = (w for s in config.sensors if isinstance(s, kinds.Command) for w in s.command)
    files = {path.name: path for path in old.iterdir() if path.is_file()}
    for name in {word.removeprefix("./") for word in words} & files.keys():
        if not (new / name).exists():
            shutil.copy(files[name], new / name)
