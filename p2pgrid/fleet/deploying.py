"""Which station a device is at: `move`, `deployments`, and `revoke` with its theft."""

from pathlib import Path

from msgspec.structs import replace as changed

from p2pgrid.fleet import operator
from p2pgrid.fleet.census import Census, Device
from p2pgrid.fleet.changes import changing
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import MAX_NAME_CHARS, Position
from p2pgrid.model.rows import MAX_TEXT_CHARS
from p2pgrid.model.times import END_OF_TIME_US, SECOND_US, iso
from p2pgrid.net.control import Document


def revoke(grid: Path, name: str, stolen_us: int | None = None) -> Document:
    """Records the revocation, pushes it, and reports which nodes have it on their disks."""
    with changing(grid) as change:
        device = change.census.named(name)
        change.steal(device, stolen_us)
        change.revoke(device)
        return {"name": device.name, **change.commit()}


def _station(census: Census, text: str) -> str:
    """A slip in letter case must not start a second series."""
    text = text.strip()
    if not (text and text.isprintable() and len(text) <= MAX_TEXT_CHARS - MAX_NAME_CHARS - 1):
        raise UserError(f"{text[:80]!r} cannot name a station")
    known = {span.place.station for node in census.nodes for span in census.timeline(node).spans}
    alike = [name for name in sorted(known) if name.casefold() == text.casefold()]
    return text if text in known or not alike else alike[0]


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
    with changing(grid) as change:
        census, device = change.census, change.census.node_named(name)
        station = _station(census, station)
        position = device.hidden(position or census.position_of(station))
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
            change.end_colocation(timeline, start_us)
            change.deploy(device, "move", start_us, station=station, position=position)
        others = [
            other.name
            for other in census.in_service
            if other is not device and census.timeline(other).at(start_us).place.station == station
        ]
        return {**_history(census, device), "shares_with": others, **change.commit()}


def undo(grid: Path, name: str, since_us: int) -> Document:
    """Takes back what began within that second, which is as exactly as times are shown."""
    with changing(grid) as change:
        device = change.census.node_named(name)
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
