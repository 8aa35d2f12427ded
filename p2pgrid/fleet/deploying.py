"""The operator's side of devices and places: `move`, `replace` and `revoke`.

Each deployment is an order of its own, so these can be recorded with the grid out of reach, or from
an older copy of the folder, and no other is lost. Any later command that joins passes them on.
"""

import itertools
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace as changed

from p2pgrid.agent import books, enrolment, keys, paths, revocations
from p2pgrid.agent.config import NodeConfig
from p2pgrid.fleet import bundles, listing, operator
from p2pgrid.fleet.census import Census, Device
from p2pgrid.model.deployments import Deployment, Kind, Timeline
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import MAX_NAME_CHARS, Address, Position, folder_safe
from p2pgrid.model.rows import MAX_TEXT_CHARS
from p2pgrid.model.times import EARLIEST_US, END_OF_TIME_US, LATEST_US, SECOND_US, iso
from p2pgrid.net.control import Document
from p2pgrid.protocol.identity import Revocation, Signed, sign
from p2pgrid.sensors import config as kinds

_CONFIRM_PAUSES_S = 0.1, 0.3, 1, 2, 4
# Readings that have waited less are the batch that is being gathered, and are waited for.
_OVERDUE_US = 120 * SECOND_US
_RETIRED = "retired"


class _Change:
    """Orders and a revocation, which are recorded and sent together."""

    def __init__(self, census: Census, authority: bytes) -> None:
        self.census, self._authority = census, authority
        self.now_us = time.time_ns() // 1000
        self._subjects: list[str] = []
        self._shut_out: Device | None = None

    def deploy(self, device: Device, kind: Kind, since_us: int, **rest: object) -> None:
        about = {"link_key": device.link_key, "node": device.name, "home": device.home}
        fields = {"kind": kind, "since_us": since_us, **about, **rest}
        self.order(msgspec.convert(fields, Deployment))

    def order(self, one: Deployment) -> None:
        ends_us = [] if one.until_us == END_OF_TIME_US else [one.until_us]
        if not all(EARLIEST_US <= us <= LATEST_US for us in (one.since_us, *ends_us)):
            raise UserError("a deployment must lie between the years 1700 and 2200")
        book = self.census.book
        book.take(books.next_order(book, one.subject, one, self._authority))
        self._subjects.append(one.subject)

    def steal(self, device: Device, since_us: int | None) -> None:
        if since_us is not None:
            if since_us > self.now_us:
                raise UserError(f"--stolen is {iso(since_us)}, which is in the future")
            self.deploy(device, "theft", since_us)

    def revoke(self, device: Device) -> None:
        self._shut_out = device
        if not device.is_revoked:
            device.is_revoked = True
            revocation = Revocation(device.name, device.link_key)
            self.census.revoked.append(sign(revocation, self._authority))

    def commit(self) -> Document:
        census, grid, session = self.census, self.census.folder, self.census.session
        held = [census.book.held[subject] for subject in self._subjects]
        orders: list[Signed] = [one.signed for one in held]
        books.add(grid, census.book.authority_key, orders)
        if self._shut_out:
            for place in (grid, *paths.node_folders(grid)):
                revocations.write(place, census.revoked)
            if self._shut_out.enrolled:  # A card that was made from it could never join.
                bundles.discard(grid, self._shut_out.enrolled)
        ranks = {one.rank.hex() for one in held}
        confirmed: set[str] = set()
        is_stored = False
        if session:
            session.issue(orders, census.revoked)
            confirmed, is_stored = self._confirm(session, ranks)
        outcome: Document = {"sent": session is not None, "stored": is_stored if ranks else None}
        if self._shut_out:
            others = {device.name for device in census.in_service}
            outcome |= {"confirmed": sorted(confirmed), "unconfirmed": sorted(others - confirmed)}
        return outcome

    def _confirm(self, session: operator.Session, ranks: set[str]) -> tuple[set[str], bool]:
        """The nodes that have the revocation on disk, and whether the warehouse has the rest."""
        key = self._shut_out.link_key.hex() if self._shut_out else None
        confirmed: set[str] = set()
        is_stored = not ranks
        for pause_s in _CONFIRM_PAUSES_S:
            asking = set(session.live()) - confirmed if key else set()
            if is_stored and not asking:
                break
            time.sleep(pause_s)
            replies = session.ask_each(asking, "revoked")
            confirmed |= {name for name, reply in replies.items() if key in reply["keys"]}
            is_stored = is_stored or any(ranks <= set(r["deployed"]) for r in self.census.rolls())
        return confirmed, is_stored


@contextmanager
def _changing(grid: Path) -> Iterator[_Change]:
    authority = keys.read_authority(grid)
    with operator.attempt(grid) as session:
        yield _Change(Census(grid, session), authority)


def revoke(grid: Path, name: str, stolen_us: int | None = None) -> Document:
    """Records the revocation, pushes it, and reports which nodes have it on their disks."""
    with _changing(grid) as change:
        device = change.census.named(name)
        change.steal(device, stolen_us)
        change.revoke(device)
        return {"name": device.name, **change.commit()}


def _node(census: Census, name: str) -> Device:
    if (device := census.named(name)).role == "operator":
        raise UserError(f"{name} is an operator, which has no station")
    return device


def _station(census: Census, text: str) -> str:
    """A slip in letter case must not start a second series."""
    text = text.strip()
    if not (text and text.isprintable() and len(text) <= MAX_TEXT_CHARS - MAX_NAME_CHARS - 1):
        raise UserError(f"{text[:80]!r} cannot name a station")
    known = {span.place.station for node in census.nodes for span in census.timeline(node).spans}
    alike = [name for name in sorted(known) if name.casefold() == text.casefold()]
    return text if text in known or not alike else alike[0]


def _position_of(census: Census, station: str) -> Position | None:
    dated = sorted(census.book.deployments(), key=lambda one: one.stamp_us, reverse=True)
    given = [d.position for d, _, _ in dated if d.station == station and not d.is_cancelled]
    homes = [node.position for node in census.nodes if node.home == station]
    return next(filter(None, [*given, *homes]), None)


def _hidden(position: Position | None, device: Device) -> Position | None:
    """Every node holds every deployment."""
    return position and position.snapped(device.enrolled.config.snap_m if device.enrolled else 0)


def move(
    grid: Path,
    name: str,
    station: str,
    since_us: int | None,
    until_us: int | None = None,
    position: Position | None = None,
    *,
    is_beside: bool = False,
) -> Document:
    with _changing(grid) as change:
        census, device = change.census, _node(change.census, name)
        station = _station(census, station)
        position = _hidden(position or _position_of(census, station), device)
        timeline, start_us = census.timeline(device), since_us or change.now_us
        running = timeline.at(start_us).cause
        if is_beside:
            station = f"{device.name}@{station}"
            if since_us is None and running and running.station == station:
                start_us = running.since_us  # It is only being given an end.
            if until_us is not None and until_us <= start_us:
                raise UserError("--until must be later than --from")
            span = {"station": station, "until_us": until_us or END_OF_TIME_US}
            change.deploy(device, "co-location", start_us, **span, position=position)
        else:
            _end_colocation(change, timeline, start_us)
            change.deploy(device, "move", start_us, station=station, position=position)
        others = [
            other.name
            for other in census.in_service
            if other is not device and census.timeline(other).at(start_us).place.station == station
        ]
        return {**_history(census, device), "shares_with": others, **change.commit()}


def _end_colocation(change: _Change, timeline: Timeline, at_us: int) -> None:
    for one in timeline.deployments:
        if one.kind == "co-location" and one.since_us <= at_us < one.until_us:
            change.order(changed(one, until_us=at_us, is_cancelled=one.since_us == at_us))


def undo(grid: Path, name: str, since_us: int) -> Document:
    """Takes back what began within that second, which is as exactly as times are shown."""
    with _changing(grid) as change:
        device = _node(change.census, name)
        timeline = change.census.timeline(device)
        found = [d for d in timeline.deployments if 0 <= d.since_us - since_us < SECOND_US]
        if not found:
            raise UserError(f"{name} has no deployment from {iso(since_us)}: see `deployments`")
        for one in found:
            change.order(changed(one, is_cancelled=True))
        return {**_history(change.census, device), **change.commit()}


def _history(census: Census, device: Device) -> Document:
    def moment(time_us: int) -> str | None:
        return iso(time_us) if abs(time_us) < END_OF_TIME_US else None

    spans = [
        {
            "station": span.place.station,
            "kind": span.cause.kind if span.cause else "enrolled",
            "since": moment(span.start_us),
            "until": moment(span.end_us),
            "stolen": span.place.is_stolen,
        }
        for span in census.timeline(device).spans
    ]
    return {"name": device.name, "revoked": device.is_revoked, "deployments": spans}


def histories(folder: Path) -> Document:
    with operator.attempt(folder) as session:
        census = Census(folder, session)
    nodes = [_history(census, device) for device in census.nodes]
    return {"problem": None if census.session else str(session), "nodes": nodes}


def replace(
    grid: Path,
    name: str,
    new_name: str | None,
    since_us: int | None,
    stolen_us: int | None,
    *,
    keeps_key: bool,
) -> Document:
    with _changing(grid) as change:
        census, old = change.census, _node(change.census, name)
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
        _end_colocation(change, timeline, at_us)
        change.deploy(old, "move", at_us, station=f"{name}@{_RETIRED}")
        position = _position_of(census, station)
        new, left_out = _successor(census, old, new_name or _free_name(census, station), position)
        _end_colocation(change, census.timeline(new), at_us)
        change.deploy(new, "move", at_us, station=station, position=_hidden(position, new))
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
        waiting_us = said.waiting_since_us or END_OF_TIME_US
        if waiting_us >= at_us:
            return
        if waiting_us < (said.time_us or time.time_ns() // 1000) - _OVERDUE_US:
            raise UserError(
                f"{old.name} still has {said.backlog:,} readings to deliver, which a revoked key "
                "cannot: wait for them, or add --keep-key and revoke it later"
            )
        time.sleep(0.5)


def _free_name(census: Census, station: str) -> str:
    taken = {device.name.casefold() for device in census.devices.values()}
    stem = folder_safe(station)[: MAX_NAME_CHARS - 5]
    return next(n for i in itertools.count(2) if (n := f"{stem}-{i}").casefold() not in taken)


def _successor(
    census: Census, old: Device, name: str, position: Position | None
) -> tuple[Device, list[str] | None]:
    """A spare that is enrolled already; or a new node, and what it did not get of the old one's."""
    if any(device.name == name for device in census.devices.values()):
        spare = _node(census, name)
        if spare is old or spare.is_revoked:
            raise UserError(f"{name} cannot take over: it is revoked, or the device that goes")
        return spare, None
    if old.enrolled is None or old.role == "gateway":
        raise UserError(
            f"{old.name} is a gateway, or has no folder here, so its settings cannot be copied. "
            "Enrol the new device first, and name it with --with"
        )
    taken = {device.name.casefold() for device in census.devices.values()}
    if name != folder_safe(name) or name.casefold() in taken:
        raise UserError(f"{name[:80]!r} cannot name a node: it is taken, or is no folder's name")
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
