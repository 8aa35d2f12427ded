"""Laying out a swarm's grid folder: an ordinary grid, whose nodes each replay a file."""

import random
import socket
import sys
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

from p2pgrid.agent import enrolment, paths
from p2pgrid.agent.config import NOWHERE, NodeConfig
from p2pgrid.agent.enrolment import Enrolled
from p2pgrid.files import packed, toml
from p2pgrid.model.errors import UserError
from p2pgrid.model.machine import CORES
from p2pgrid.model.settings import AlertSettings, GossipSettings, GridSettings, ReplaySettings
from p2pgrid.model.times import from_us
from p2pgrid.scenario import script as scenario
from p2pgrid.scenario.script import Script
from p2pgrid.sensors.config import Replay
from p2pgrid.swarm.config import SwarmConfig
from p2pgrid.warehouse.location import Location, locate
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
    if script.is_synthetic:
        (grid / paths.SYNTHETIC).touch()


def warehouse_of(grid: Path, config: SwarmConfig) -> Location:
    return locate(config.warehouse or paths.WAREHOUSE, grid)


def stage(
    grid: Path, config: SwarmConfig, script: Script, ports: ExitStack
) -> tuple[GridSettings, list[Enrolled]]:
    """Returns the gateways first. Their ports stay reserved until `ports` is closed."""
    cast = scenario.cast(script.parts, config.gateways)
    begins = datetime.now(UTC).timestamp() + _START_S_PER_AGENT * len(cast)
    if config.duration_s and paths.node_folders(grid):
        begins -= config.duration_s * _share_played(warehouse_of(grid, config), script)
    settings = GridSettings(
        clouds=script.clouds,
        gossip=config.gossip or _timers_for(len(cast)),
        alerts=config.alerts or AlertSettings(enabled=False),
        patterns=config.patterns,
        replay=ReplaySettings(
            start=from_us(script.start_us),
            end=from_us(script.end_us),
            begins=datetime.fromtimestamp(begins, UTC),
            duration_s=config.duration_s,
            nodes=[name for name, part in cast.items() if part.role == "static"],
            mobiles=[name for name, part in cast.items() if part.role == "mobile"],
        ),
    )
    (grid / paths.GRID_SETTINGS).write_text(toml.render(settings), encoding="utf-8")
    warehouse = str(warehouse_of(grid.absolute(), config)) if config.warehouse else None
    agents: list[Enrolled] = []
    for name, part in cast.items():
        seeds = [agent.seed for agent in agents[: config.gateways]]
        is_gateway = part.role == "gateway"
        node_config = NodeConfig(
            listen=NOWHERE if part.role == "mobile" else _reserve_port(ports),
            position=part.position,
            warehouse=(is_gateway and warehouse) or enrolment.SHARED_WAREHOUSE,
            seeds=random.sample(seeds, min(2, len(seeds))),
            sensors=[Replay(file=_RECORDING)] if part.recording else [],
        )
        agents.append(enrolment.write_node(grid, name, part.station, part.role, node_config))
        if part.recording:
            (agents[-1].folder / _RECORDING).write_bytes(part.recording)
    return settings, agents


def _share_played(warehouse: Location, script: Script) -> float:
    """A swarm that is run again takes up its timetable where it stopped."""
    latest_us = None
    with suppress(UserError), reading(warehouse) as reader:  # It may not have been made yet.
        latest_us = reader.latest_us()
    played_us = (latest_us or script.start_us) - script.start_us
    return played_us / max(1, script.end_us - script.start_us)


def _timers_for(agents: int) -> GossipSettings:
    """Agents that share a core answer late, and would take each other for dead."""
    crowding = max(1.0, agents / CORES / 12)
    return GossipSettings(
        probe_interval_s=round(crowding, 2),
        # In a crowd, polls would take the time that their answers need.
        poll_interval_s=round(0.02 * (2 * crowding - 1), 3),
        delivery_interval_s=round(0.1 * crowding, 2),
        upload_interval_s=round(0.2 * crowding, 2),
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
