"""A copy of the map as one file, for a public site."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from p2pgrid.files.atomic import replacing
from p2pgrid.fleet.census import Census
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Position
from p2pgrid.model.quantities import POLLUTANTS
from p2pgrid.model.times import HOUR_US, from_iso
from p2pgrid.net.control import Document, NotAnsweringError
from p2pgrid.warehouse.periods import period
from p2pgrid.web import air, homes, pages, traces
from p2pgrid.web.fleet import Fleet
from p2pgrid.web.subject import Subject

_HOW = "Give the grid's folder, or --snap METRES to use the warehouse's positions (0: as they are)"


def write(
    subject: Subject,
    out: Path,
    look: pages.Look,
    span: air.Span | None,
    snap_m: float | None,
    tell: Callable[[str], None],
) -> Document:
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out} must end in .html: the copy is one page")
    document = air.document(subject, span)
    # A warehouse may also hold traffic counts or health records, which are not ours to publish.
    of_the_air = {*POLLUTANTS, *(name for w in document["windows"] for name in w["features"])}
    for by_name in (document["quantities"], *(s["means"] for s in document["stations"])):
        _keep_only(of_the_air, by_name)
    document["stations"] = stations = [s for s in document["stations"] if s["means"] or s["moves"]]
    if not stations:
        raise UserError(f"the air has no readings from {document['from']} to {document['until']}")
    published, cells_m = _published(subject.folder) if subject.folder else ({}, {})
    with period(subject.warehouse) as reader:
        of_nodes = {span.place.station for one in reader.timelines().values() for span in one.spans}

    def coarse(station: str, position: Position | None) -> Position | None:
        return position and Position(*position).snapped(max(snap_m or 0, cells_m.get(station, 0)))

    # The warehouse may have a list's position, or not yet know that a host has hidden theirs.
    placed = [s for s in stations if s["position"]]
    unknown = [s for s in placed if s["name"] in of_nodes and s["name"] not in published]
    if unknown and snap_m is None:
        if len(unknown) == len(placed):
            raise UserError(f"cannot tell which positions the nodes now publish. {_HOW}")
        tell(f"{len(unknown)} stations, such as {unknown[0]['name']}, are left unplaced. {_HOW}")
        published |= {station["name"]: None for station in unknown}
    for station in placed:
        name = station["name"]
        station["position"] = coarse(name, published.get(name, station["position"]))
    hours_us = range(from_iso(document["from"]), from_iso(document["until"]), HOUR_US)
    has_vehicles = any(station["moves"] for station in stations)
    hours = [traces.tracks(subject, (us, us + HOUR_US)) for us in hours_us if has_vehicles]
    by_vehicle = defaultdict(list)
    for track in (track for hour in hours for track in hour["tracks"]):
        track["positions"] = [coarse(track["station"], fix) for fix in track["positions"]]
        _keep_only(of_the_air, track["values"])
        by_vehicle[track["station"]].append(track)
    if exact := [name for name in by_vehicle if snap_m is None and not cells_m.get(name)]:
        tell("Tracks are cut where they stop, which may be a home. --snap 0 shows them whole")
        for name in exact:
            homes.hide(by_vehicle[name])
    with replacing(out) as draft:
        html = pages.self_contained(look, {"map": document, "hours": hours})
        draft.write_text(html, encoding="utf-8")
    span_shown = {key: document[key] for key in ("from", "until")}
    return {"out": str(out), "stations": len(stations), **span_shown}


def _keep_only(names: set[str], by_name: Document) -> None:
    for name in by_name.keys() - names:
        del by_name[name]


def _published(folder: Path) -> tuple[dict[str, Position | None], dict[str, float]]:
    """By station: the position that its node gives out, and the `snap_m` in the folders here."""
    census, now_us = Census(folder), time.time_ns() // 1000
    positions: dict[str, Position | None] = {}
    cells_m: dict[str, float] = {}
    for device in census.nodes:
        if device.enrolled:
            config = device.enrolled.config
            timeline = census.timeline(device)
            if config.position and not device.is_revoked:
                positions[device.home] = config.position
            if (sent := timeline.at(now_us).cause) and sent.position and not device.is_revoked:
                positions[sent.station] = sent.position
            # A station keeps the secrecy of every device that has been there.
            for station in {span.place.station for span in timeline.spans}:
                cells_m[station] = max(config.snap_m, cells_m.get(station, 0))
    with closing(Fleet(folder)) as fleet, suppress(NotAnsweringError):
        met = [n for n in fleet.survey(with_details=False)["nodes"] if n["unseen_s"] is not None]
        # Where a device was replaced, the one that runs has the last word.
        members = sorted(met, key=lambda node: -node["unseen_s"])
        positions |= {node["station"]: node["position"] for node in members}
    return positions, cells_m
