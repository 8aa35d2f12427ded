"""Laying out a swarm's grid folder: an ordinary grid, whose nodes each replay a file."""

import itertools
import os
import random
import socket
import sys
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from p2pgrid.agent import enrolment, paths
from p2pgrid.agent.config import NodeConfig, ReplayConfig
from p2pgrid.agent.enrolment import Enrolled
from p2pgrid.files import packed, toml
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import MAX_NAME_CHARS, folder_safe
from p2pgrid.model.settings import GossipSettings, GridSettings, ReplaySettings
from p2pgrid.model.times import from_us
from p2pgrid.swarm.config import SwarmConfig
from p2pgrid.swarm.script import Script
from p2pgrid.warehouse.reader import reading

_DATA_FINGERPRINT = "swarm.sha256"
_RECORDING = f"replay{packed.SUFFIX}"
_START_S_PER_AGENT = 0.01


def claim(grid: Path, script: Script) -> None:
    """Takes a new folder, one fresh from `init`, or that of an earlier swarm of the same data."""
    marker = grid / _DATA_FINGERPRINT
    if marker.exists():
        if marker.read_text().strip() != script.fingerprint:
            raise UserError(f"{grid} holds a swarm of other data: choose another --dir")
        return
    if not (grid / paths.AUTHORITY).exists():
        enrolment.create_grid(grid)
    elif paths.node_folders(grid) or (
        toml.load(grid / paths.GRID_SETTINGS, GridSettings) != enrolment.DEFAULT_SETTINGS
    ):
        raise UserError(f"{grid} is a grid that a swarm would overwrite: choose another --dir")
    marker.write_text(script.fingerprint + "\n")


def stage(
    grid: Path, config: SwarmConfig, script: Script, ports: ExitStack
) -> tuple[GridSettings, list[Enrolled]]:
    """Returns the gateways first. Their ports stay reserved until `ports` is closed."""
    wanted = [part.station for part in script.parts]
    wanted += [f"gateway-{number + 1}" for number in range(config.gateways)]
    names = _node_names(wanted)
    static_names, gateway_names = names[: len(script.parts)], names[len(script.parts) :]
    begins = datetime.now(UTC).timestamp() + _START_S_PER_AGENT * len(names)
    begins -= config.duration_s * _share_played(grid, script)
    settings = GridSettings(
        clouds=script.clouds,
        gossip=config.gossip or _timers_for(len(names)),
        replay=ReplaySettings(
            start=from_us(script.start_us),
            end=from_us(script.end_us),
            begins=datetime.fromtimestamp(begins, UTC),
            duration_s=config.duration_s,
            nodes=static_names,
        ),
    )
    (grid / paths.GRID_SETTINGS).write_text(toml.render(settings), encoding="utf-8")
    gateways: list[Enrolled] = []
    for name in gateway_names:
        node_config = NodeConfig(
            listen=_reserve_port(ports),
            warehouse=enrolment.SHARED_WAREHOUSE,
            seeds=[other.seed for other in gateways],
        )
        gateways.append(enrolment.write_node(grid, name, name, "gateway", node_config))
    statics: list[Enrolled] = []
    for name, part in zip(static_names, script.parts, strict=True):
        node_config = NodeConfig(
            listen=_reserve_port(ports),
            position=part.position,
            seeds=[random.choice(gateways).seed],
            sensors=[ReplayConfig(file=_RECORDING)],
        )
        statics.append(enrolment.write_node(grid, name, part.station, "static", node_config))
        (statics[-1].folder / _RECORDING).write_bytes(part.recording)
    return settings, gateways + statics


def _share_played(grid: Path, script: Script) -> float:
    """A swarm that is run again takes up its timetable where it stopped."""
    if not (grid / paths.WAREHOUSE).exists():
        return 0
    with reading(grid / paths.WAREHOUSE) as warehouse:
        latest_us = warehouse.latest_us() or script.start_us
    return (latest_us - script.start_us) / max(1, script.end_us - script.start_us)


def _node_names(wanted: list[str]) -> list[str]:
    names: dict[str, str] = {}
    for text in wanted:
        name = folder_safe(text)
        numbered = (f"{name[: MAX_NAME_CHARS - 5]}-{number}" for number in itertools.count(2))
        name = next(n for n in itertools.chain([name], numbered) if n.casefold() not in names)
        names[name.casefold()] = name
    return list(names.values())


def _timers_for(agents: int) -> GossipSettings:
    """Agents that share a core answer late, and would take each other for dead."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    crowding = max(1.0, agents / cores / 12)
    return GossipSettings(
        probe_interval_s=round(crowding, 2),
        poll_interval_s=round(0.02 * crowding, 3),
        delivery_interval_s=round(0.1 * crowding, 2),
    )


def _reserve_port(ports: ExitStack) -> str:
    # Linux gives a bound port to no one else, yet lets the agent listen on it beside us.
    holder = ports.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{holder.getsockname()[1]}"
    if sys.platform != "linux":
        holder.close()
    return address
