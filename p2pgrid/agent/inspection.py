"""What a running node says of itself through its control socket."""

import os
import time
from collections import Counter
from typing import Annotated, Literal

import msgspec
import trio
from msgspec import Meta, Struct

from p2pgrid import __version__
from p2pgrid.agent import now
from p2pgrid.agent.driver import Driver
from p2pgrid.agent.sampling import Sampler
from p2pgrid.model.nodes import Position
from p2pgrid.model.settings import GridSettings
from p2pgrid.model.times import END_OF_TIME_US, iso, to_us
from p2pgrid.net.control import Document
from p2pgrid.protocol.members import Member
from p2pgrid.protocol.messages import State
from p2pgrid.protocol.nearby import Findings
from p2pgrid.protocol.node import Ask
from p2pgrid.protocol.results import report
from p2pgrid.sensors.replay import due_before_us
from p2pgrid.spool.store import Spool

_DROP_REASONS = ("malformed", "oversized", "unenrolled", "handshake")


class _Request(Struct):
    version: Literal[1]
    command: Literal["status", "peers", "clouds", "now", "progress"]
    near: Position = Position(0, 0)
    within_m: float = 0
    span_us: Annotated[int, Meta(ge=1, le=2**53)] = 1


class Inspector:
    def __init__(
        self, driver: Driver, spool: Spool, sampler: Sampler, settings: GridSettings
    ) -> None:
        self._driver = driver
        self._node = driver.node
        self._me = driver.node.members.me
        self._spool = spool
        self._sampler = sampler
        self._settings = settings
        self._started_at = trio.current_time()

    async def answer(self, line: bytes) -> Document:
        try:
            request = msgspec.json.decode(line, type=_Request)
        except (ValueError, RecursionError) as error:
            return {"error": f"the daemon, version {__version__}, cannot read the request: {error}"}
        match request.command:
            case "status":
                return self._status()
            case "peers":
                return {"name": self._me.name, "peers": self._peers()}
            case "clouds":
                return self._clouds()
            case "progress":
                return self._progress()
            case "now":
                return await self._now(request)

    def _status(self) -> Document:
        node, courier = self._node, self._node.courier
        return {
            **self._describe(self._me),
            "pid": os.getpid(),
            "version": __version__,
            "key": self._me.certificate.link_key.hex(),
            "uptime_s": round(trio.current_time() - self._started_at, 1),
            "sampled": self._spool.sampled,
            "backlog": self._spool.backlog,
            "gateway": courier.gateway.name if courier.gateway else None,
            "latest_window": iso(node.clouds.latest.start_us) if node.clouds.latest else None,
            "open_windows": node.clouds.open_windows,
            "traffic": {**node.links.traffic, "disconnects": self._driver.transport.disconnects},
            "dropped": {reason: node.links.dropped[reason] for reason in _DROP_REASONS},
            "problems": self._problems(),
            "peers": self._peers(),
        }

    def _problems(self) -> list[str]:
        node, lanes = self._node, self._driver.lanes.items()
        problems = [f"the {name} fails: {lane.problem}" for name, lane in lanes if lane.problem]
        problems += [f"sensor: {s.problem}" for s in self._sampler.commands if s.problem]
        if node.courier.refusal:
            problems.append(f"the gateway refuses our readings: {node.courier.refusal}")
        if self._me.certificate.role == "static" and not self._me.record.has_sensors:
            problems.append("no sensors: add a [[sensors]] table to node.toml")
        problems += [
            f"{member.name} has other [clouds] settings, so it clusters apart"
            for member in node.members.by_name.values()
            if member.is_live and member.record.basis != self._me.record.basis
        ]
        runs = Counter(m.name for m in node.members.by_run.values() if m.state is State.ALIVE)
        problems += [f"{count} daemons run as {name}" for name, count in runs.items() if count > 1]
        return problems

    @staticmethod
    def _describe(member: Member) -> Document:
        return {
            "name": member.name,
            "role": member.certificate.role,
            "station": member.certificate.station,
            "address": member.record.address,
            "position": member.record.position,
        }

    def _peers(self) -> list[Document]:
        return [
            {
                **self._describe(member),
                "state": member.state.name.lower(),
                "for_s": round(trio.current_time() - member.since, 1),
                "linked": self._node.links.is_linked(member),
            }
            for name, member in sorted(self._node.members.by_name.items())
            if name != self._me.name
        ]

    def _clouds(self) -> Document:
        clouds = self._node.clouds
        document: Document = {
            "name": self._me.name,
            "features": clouds.basis.features,
            "scale": clouds.basis.scale,
            "start": None,
            "end": None,
            "clouds": [],
            "next_end": iso(clouds.next_close_us) if clouds.next_close_us else None,
        }
        return document | (msgspec.structs.asdict(report(clouds.latest)) if clouds.latest else {})

    def _progress(self) -> Document:
        """The little that a swarm needs to know, which it asks often."""
        clouds = self._node.clouds
        is_played = clouds.clock_us == END_OF_TIME_US
        return {
            "sampled": self._spool.sampled,
            "backlog": self._spool.backlog,
            "done": is_played and clouds.is_idle and self._node.courier.is_idle,
            "latest": f"{clouds.latest.start_us} {clouds.latest.rank.hex()}"
            if clouds.latest
            else "",
            "problem": self._node.courier.refusal
            or next((lane.problem for lane in self._driver.lanes.values() if lane.problem), None),
        }

    async def _now(self, request: _Request) -> Document:
        send, receive = trio.open_memory_channel[Findings](1)
        self._driver.handle(Ask(request.near, request.within_m, request.span_us, send.send_nowait))
        findings = await receive.receive()
        replay = self._settings.replay
        now_us = min(due_before_us(replay), to_us(replay.end)) if replay else time.time_ns() // 1000
        return now.summarise(findings, request.near, request.within_m, request.span_us, now_us)
