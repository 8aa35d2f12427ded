"""What a running node says of itself through its control socket."""

import os
import time
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import trio
from msgspec import Meta, Struct

from p2pgrid import __version__
from p2pgrid.agent import alerting, doctor, logs, now, patterns, problems, pushable
from p2pgrid.agent.config import NodeConfig
from p2pgrid.agent.driver import Driver
from p2pgrid.agent.revocations import keys_of
from p2pgrid.agent.sampling import Sampler
from p2pgrid.agent.snapshots import NO_WAREHOUSE, Snapshots
from p2pgrid.agent.vitals import Vitals
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Position
from p2pgrid.model.settings import GridSettings
from p2pgrid.model.times import END_OF_TIME_US, iso, to_us
from p2pgrid.net.control import Document
from p2pgrid.protocol.costs import MESSAGE_BYTES
from p2pgrid.protocol.events import Ask
from p2pgrid.protocol.members import Member
from p2pgrid.protocol.messages import Load
from p2pgrid.protocol.nearby import Findings
from p2pgrid.protocol.node import Node
from p2pgrid.protocol.results import lies_in, report
from p2pgrid.sensors.replay import due_before_us
from p2pgrid.spool.store import Spool

_DROP_REASONS = ("malformed", "oversized", "unenrolled", "handshake", "rate", "protocol")


class _Request(Struct):
    version: Literal[1]
    command: str
    action: Literal["confirm", "dismiss", "mute", "unmute"] | None = None
    target: str = ""
    near: Position = Position(0, 0)
    within_m: float = 0
    span_us: Annotated[int, Meta(ge=1, le=2**53)] = 1
    lines: Annotated[int, Meta(ge=1)] = 100
    only_warnings: bool = False
    only_linked: bool = False


def _load(load: Load) -> Document:
    return {
        "streams": load.streams,
        "rows_per_s": round(load.rows_per_s, 2),
        "capacity": round(load.capacity, 3),
        "stalled": load.is_stalled,
    }


class Inspector:
    def __init__(
        self,
        driver: Driver[Node],
        spool: Spool,
        sampler: Sampler,
        vitals: Vitals,
        folder: Path,
        config: NodeConfig,
        settings: GridSettings,
    ) -> None:
        self._driver = driver
        self._node = driver.node
        self._me = driver.node.members.me
        self._spool = spool
        self._sampler = sampler
        self._vitals = vitals
        self._folder = folder
        self._config = config
        self._settings = settings
        self.snapshots: Snapshots | None = None
        self._started_at = trio.current_time()

    async def answer(self, line: bytes) -> bytes:
        try:
            return msgspec.json.encode(await self._document(line))
        except UserError as error:
            return msgspec.json.encode({"error": str(error)})

    async def _document(self, line: bytes) -> Document:
        try:
            request = msgspec.json.decode(line, type=_Request)
        except (ValueError, RecursionError) as error:
            return {"error": f"the daemon, version {__version__}, cannot read the request: {error}"}
        match request.command:
            case "status":
                return self.status(only_linked=request.only_linked)
            case "peers":
                return {"name": self._me.name, "peers": self._peers()}
            case "clouds":
                return patterns.label(self._node, self._clouds())
            case "alerts":
                return alerting.answer(
                    self._driver, request.action, request.target, request.span_us
                )
            case "vitals":
                return await self._vitals.full()
            case "roll":
                return await self._vitals.roll()
            case "settings":
                return pushable.values_of(self._config)
            case "logs":
                lines = logs.recent(request.lines, only_warnings=request.only_warnings)
                return {"name": self._me.name, "lines": lines}
            case "doctor":
                return await trio.to_thread.run_sync(
                    doctor.report, self._folder, self.status(), abandon_on_cancel=True
                )
            case "snapshot":
                snapshots = self.snapshots
                return await snapshots.answer(line) if snapshots else {"error": NO_WAREHOUSE}
            case "progress":
                return self._progress()
            case "revoked":
                return {"keys": [key.hex() for key in keys_of(self._node.kept_revocations)]}
            case "now":
                return await self._now(request)
        what = f"{request.command[:40]!r}"
        raise UserError(f"{self._me.name} has p2pgrid {__version__}, which cannot answer {what}")

    def status(self, *, only_linked: bool = False) -> Document:
        node, gateway, traffic = self._node, self._node.courier.gateway, self._node.links.traffic
        route = node.router.route_to(gateway) if gateway else None
        uptime_s = trio.current_time() - self._started_at
        messages = traffic["messages_sent"] + traffic["messages_received"]
        on_the_wire = traffic["bytes_sent"] + traffic["bytes_received"] + messages * MESSAGE_BYTES
        streams = node.intake.balancer.rates if node.intake else {}
        return {
            **self._describe(self._me),
            "pid": os.getpid(),
            **self._vitals.brief(),
            "key": self._me.certificate.link_key.hex(),
            "uptime_s": round(uptime_s, 1),
            "sensors": [
                sensor.describe(self._sampler.refinery.latest.get(sensor, {}))
                for sensor in self._sampler.sensors
            ],
            "gateway": gateway.name if gateway else None,
            "route": None if route is None else [relay.name for relay in route],
            "relayed": node.router.relayed,
            "gateways": [
                {"name": name, "state": member.state.name.lower(), **_load(member.record.load)}
                for name, member in sorted(node.members.by_name.items())
                if member.record.load and not node.members.is_revoked(member)
            ],
            "streams": [
                {
                    "node": member.name,
                    "rows_per_s": round(rate, 2),
                    "route": [relay.name for relay in node.router.route_to(member) or []],
                }
                for member, rate in sorted(streams.items(), key=lambda item: item[0].name)
            ],
            "latest_window": iso(node.clouds.latest.start_us) if node.clouds.latest else None,
            "open_windows": node.clouds.open_windows,
            "traffic": {
                **traffic,
                "disconnects": self._driver.transport.disconnects,
                "bytes_per_day": round(on_the_wire * 86_400 / max(uptime_s, 1)),
            },
            "dropped": {reason: node.links.dropped[reason] for reason in _DROP_REASONS},
            "problems": self._vitals.problems(),
            "peers": [peer for peer in self._peers() if peer["linked"] or not only_linked],
        }

    def _describe(self, member: Member) -> Document:
        link_key, home = member.certificate.link_key, member.certificate.station
        now_us = self._sampler.now_us or time.time_ns() // 1000
        return {
            "name": member.name,
            "role": member.certificate.role,
            "station": self._node.orders.book.timeline(link_key, home).at(now_us).place.station,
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
                "revoked": self._node.members.is_revoked(member),
            }
            for name, member in sorted(self._node.members.by_name.items())
            if name != self._me.name and member.role != "operator"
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
            "lies_in": None,
            "next_end": iso(clouds.next_close_us) if clouds.next_close_us else None,
        }
        if clouds.latest is None:
            return document
        window, home = report(clouds.latest), lies_in(clouds.latest.shares.get(self._me.name, []))
        document["lies_in"] = None if home is None else window.clouds[home].name
        return document | msgspec.structs.asdict(window)

    def _progress(self) -> Document:
        """The little that a swarm needs to know, which it asks often."""
        clouds = self._node.clouds
        alerts = self._node.alerts
        is_played = clouds.clock_us == END_OF_TIME_US and (alerts is None or alerts.is_idle)
        return {
            "sampled": self._spool.sampled,
            "backlog": self._spool.backlog,
            "done": is_played and clouds.is_idle and self._node.courier.is_idle,
            "latest": f"{clouds.latest.start_us} {clouds.latest.rank.hex()}"
            if clouds.latest
            else "",
            "alerts": alerts.board.digest if alerts and self._me.is_fixed else None,
            "problem": next(problems.holding_up_delivery(self._driver), None),
        }

    async def _now(self, request: _Request) -> Document:
        send, receive = trio.open_memory_channel[Findings](1)
        self._driver.handle(Ask(request.near, request.within_m, request.span_us, send.send_nowait))
        findings = await receive.receive()
        replay = self._settings.replay
        now_us = self._sampler.now_us or time.time_ns() // 1000
        if replay:
            now_us = min(due_before_us(replay), to_us(replay.end))
        return now.summarise(findings, request.near, request.within_m, request.span_us, now_us)
