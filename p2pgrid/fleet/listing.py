"""The facts about every node of a grid, for `fleet` and the dashboard."""

import time
from collections import Counter
from concurrent.futures import as_completed
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import msgspec
import trio
from msgspec import Struct, field

from p2pgrid.agent import pushable
from p2pgrid.fleet import operator
from p2pgrid.fleet.census import Census, Device
from p2pgrid.fleet.operator import Session
from p2pgrid.model.times import EARLIEST_US, LATEST_US, SECOND_US, iso
from p2pgrid.net.control import Document
from p2pgrid.protocol.messages import PROTOCOL_VERSION
from p2pgrid.protocol.orders import Order


class Applied(Struct):
    version: int = 0
    latest: int = 0
    stamp_us: int = 0
    state: str = "applied"
    detail: str = ""


class Greeting(Struct):
    protocol: int
    age_s: float


class Said(Struct):
    """A node's vitals. It may run another release, so any of these can be missing."""

    key: str | None = None
    version: str | None = None
    protocol: int | None = None
    clock: str | None = None
    time_us: int | None = None
    backlog: int | None = None
    lost: int | None = None
    last_reading_us: int | None = None
    waiting_since_us: int | None = None
    settings: dict[str, Applied] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    foreign: dict[str, Greeting] = field(default_factory=dict)
    heard_us: int | None = None


def gather(folder: Path, joined: Session | None = None) -> Document:
    """From a grid's folder or an operator's, on any thread. It joins the grid, unless `joined`.

    It blocks until each live node has answered, or has had 15 probe intervals to. With the grid out
    of reach, `problem` says so, and the folder's nodes are still listed.
    """
    with nullcontext(joined) if joined else operator.attempt(folder) as session:
        census = Census(folder, session)
        if isinstance(session, Session):
            answers, problem = ask_vitals(session, census.in_service), None
            foreign = session.look(
                lambda peer: {
                    key.hex(): Greeting(one.version, trio.current_time() - one.heard_at)
                    for key, one in peer.links.foreign.items()
                }
            )
        else:
            answers, problem = {}, str(session)
            foreign = {key.hex(): Greeting(one.version, 0) for key, one in session.foreign.items()}
    for said in answers.values():
        foreign = said.foreign | foreign
    now_us, order = time.time_ns() // 1000, census.book.order("grid")
    rows = [
        _row(census, node, answers.get(node.link_key), foreign.get(node.link_key.hex()), now_us)
        for node in census.nodes
    ]
    namesakes = Counter(device.name for device in census.in_service)
    for row in rows:
        if namesakes[row["name"]] > 1 and row["state"] != "revoked":
            row["problems"].append(
                f"another device has this name. This one's key is {row['key'][:8]}"
            )
    return {
        "time": _time(now_us),
        "problem": problem,
        "settings_version": order.version if order else 0,
        "nodes": rows,
    }


def ask_vitals(session: Session, devices: list[Device]) -> dict[bytes, Said]:
    """By key, of those that answer."""
    live = set(session.live())
    keys = {(device.name, device.link_key.hex()): device.link_key for device in devices}
    replies = {session.submit(name, "vitals"): name for name in live & {name for name, _ in keys}}
    answers = {}
    # Each is timed as it comes, to compare the node's clock with ours.
    for reply in as_completed(replies):
        said = _read(reply.result() or b"")
        if said and (link_key := keys.get((replies[reply], said.key or ""))):
            said.heard_us = time.time_ns() // 1000
            answers[link_key] = said
    return answers


def _read(vitals: bytes | str) -> Said | None:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(vitals, type=Said)
    return None


def _time(time_us: int | None) -> str | None:
    is_a_time = time_us is not None and EARLIEST_US <= time_us <= LATEST_US
    return iso(time_us - time_us % SECOND_US) if time_us and is_a_time else None


def standing(order: Order | None, applied: Applied | None) -> Document:
    """How a node stands with the latest order on a subject. `applied` is what it last said."""
    latest = order.version if order else 0
    if applied is None or (order and applied.stamp_us < order.stamp_us):
        version = applied.version if applied else None
        return {"version": version, "latest": latest, "state": "waiting", "detail": ""}
    told: Document = msgspec.structs.asdict(applied)
    del told["stamp_us"]
    return told


def _row(
    census: Census, device: Device, answer: Said | None, foreign: Greeting | None, now_us: int
) -> Document:
    recalled: dict[str, Any] = device.recalled or {}
    said = answer or _read(recalled.get("vitals", "")) or Said()
    stored_us, heard_us = recalled.get("last_reading_us"), said.heard_us or recalled.get("heard_us")
    state = census.state_of(device, has_answered=answer is not None, is_foreign=bool(foreign))
    problems, protocol = list(said.problems), said.protocol
    if foreign and state == "other protocol":
        protocol, heard_us = foreign.protocol, now_us - round(min(foreign.age_s, 1e9) * SECOND_US)
        problems.append(
            f"it speaks protocol {protocol}, and this p2pgrid {PROTOCOL_VERSION}. "
            "Its readings wait in its spool"
        )
    settings = {
        scope: standing(
            census.book.order(pushable.subject_of(scope, device.link_key)), said.settings.get(scope)
        )
        for scope in pushable.SCOPES
    }
    span = census.timeline(device).at(now_us)
    offset_us = said.time_us - said.heard_us if said.time_us and said.heard_us else None
    return {
        "name": device.name,
        "role": device.role or None,
        "key": device.link_key.hex(),
        "station": span.place.station,
        "stolen": span.place.is_stolen,
        "position": span.cause.position if span.cause else device.position,
        "in_folder": device.enrolled is not None,
        "state": state,
        # Unless the node has just answered, what follows is what it said at this time.
        "heard": _time(heard_us),
        "last_reading": _time(said.last_reading_us or stored_us),
        "last_stored": _time(stored_us),
        "backlog": said.backlog,
        "waiting_since": _time(said.waiting_since_us),
        "lost": said.lost,
        "clock": said.clock,
        "clock_offset_s": None if offset_us is None else round(offset_us / SECOND_US, 1),
        "version": said.version,
        "protocol": protocol,
        "settings_version": settings["grid"]["version"],
        "settings": settings,
        "problems": problems,
    }
