"""What a swarm plays: each station's rows, from a user's file or from the synthetic day."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from p2pgrid.files import packed
from p2pgrid.mining.clouds import MAX_SCALED
from p2pgrid.model.errors import UserError, needs_extra
from p2pgrid.model.nodes import Position, Role
from p2pgrid.model.quantities import POLLUTANTS, canonical
from p2pgrid.model.rows import Rows
from p2pgrid.model.settings import CloudSettings
from p2pgrid.scenario import east_london
from p2pgrid.swarm.config import SwarmConfig

MAX_STATIONS = 500
_MOBILE_FIXES, _MOBILE_SPAN_M = 10, 200


class Part(NamedTuple):
    station: str
    role: Role
    position: Position | None
    recording: bytes


class Script(NamedTuple):
    source: str
    is_synthetic: bool
    parts: list[Part]
    rows: int
    start_us: int
    end_us: int
    clouds: CloudSettings

    @property
    def fingerprint(self) -> str:
        parts = (hashlib.sha256(part.station.encode() + part.recording) for part in self.parts)
        return hashlib.sha256(b"".join(part.digest() for part in parts)).hexdigest()


def prepare(config: SwarmConfig, tell: Callable[[str], None]) -> Script:
    positions: dict[str, Position] = {}
    if config.data is None:
        seed = config.scenario.seed
        source = f"a synthetic day in East London (seed {seed}; invented, not measured)"
        sites = sorted(east_london.sites(config.scenario.sensors), key=lambda site: site.name)
        stations = {site.name: east_london.site_readings(site, seed) for site in sites}
        for number in range(config.scenario.buses):
            stations[f"synthetic-bus-{number + 1}"] = east_london.bus_readings(number, seed)
    else:
        with needs_extra("analysis", "reading a data file"):
            from p2pgrid.files import tidy
        source = config.data
        stations = tidy.read_table(Path(source), config.date_order, tell).by_station()
        positions = tidy.read_positions(Path(config.stations), tell) if config.stations else {}
    if len(stations) > MAX_STATIONS:
        raise UserError(f"{source} has {len(stations)} stations, and a swarm takes {MAX_STATIONS}")
    clouds = _settle_features(config.clouds, list(stations.values()), source)
    parts = [
        Part(name, "mobile", None, packed.encode(rows))
        if _moves(rows)
        else Part(name, "static", positions.get(name) or rows.last_position, packed.encode(rows))
        for name, rows in stations.items()
    ]
    if config.stations and (
        unplaced := [p.station for p in parts if p.role == "static" and not p.position]
    ):
        tell(
            f"{config.stations} has no position for {len(unplaced)} stations, such as {unplaced[0]}"
        )
    for name in clouds.features:
        limit = MAX_SCALED * clouds.known_scales[name]
        if wild := sum(
            int((np.abs(rows.numbers(name)) > limit).sum()) for rows in stations.values()
        ):
            tell(f"{wild} {name} values are infinite or over {limit:g}: stored, but not clustered")
    return Script(
        source,
        config.data is None,
        parts,
        rows=sum(map(len, stations.values())),
        start_us=min(int(rows.times_us[0]) for rows in stations.values()),
        end_us=max(int(rows.times_us[-1]) for rows in stations.values()),
        clouds=clouds,
    )


def _moves(rows: Rows) -> bool:
    """Neither GPS jitter nor a station that was once moved counts."""
    fixes = np.unique(rows.fixes, axis=0)
    if len(fixes) < _MOBILE_FIXES:
        return False
    corners = np.quantile(rows.fixes, [0.05, 0.95], axis=0).tolist()
    return Position(*corners[0]).metres_to(Position(*corners[1])) > _MOBILE_SPAN_M


def _settle_features(clouds: CloudSettings, stations: list[Rows], source: str) -> CloudSettings:
    """By default, every pollutant that has values. Other quantities take a scale from the data."""
    measured = [
        name
        for name in stations[0].columns
        if any(np.isfinite(rows.numbers(name)).any() for rows in stations)
    ]
    spelled = {name.lower(): name for name in measured}
    features = [spelled.get(canonical(name).lower(), name) for name in clouds.features]
    features = features or [name for name in measured if name in POLLUTANTS]
    available = ", ".join(measured) or "none"
    if not features:
        raise UserError(
            f"{source} has no pollutant: choose --features from its numbers: {available}"
        )
    scale = {spelled.get(canonical(name).lower(), name): v for name, v in clouds.scale.items()}
    for name in [*features, *(name for name in scale if name not in POLLUTANTS)]:
        if name not in measured:
            raise UserError(f"{source} has no numbers for {name!r}. It has them for: {available}")
        if name not in POLLUTANTS and name not in scale:
            sizes = np.abs(np.concatenate([rows.numbers(name) for rows in stations]))
            high = float(f"{np.quantile(sizes[np.isfinite(sizes)], 0.9):.2g}")
            scale[name] = min(max(high, 1e-9), 1e18) if high else 1.0
    scale = {name: value for name, value in scale.items() if name in features}
    try:
        return replace(clouds, features=features, scale=scale)
    except ValueError as error:
        raise UserError(f"clouds.{error}") from error
