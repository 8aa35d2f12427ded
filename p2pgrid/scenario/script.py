"""What is played: each station's rows, from a user's file or from the synthetic day."""

import hashlib
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from p2pgrid.files import packed
from p2pgrid.mining.clouds import MAX_SCALED
from p2pgrid.model import plane
from p2pgrid.model.datasets import Station
from p2pgrid.model.errors import UserError, needs_extra
from p2pgrid.model.nodes import MAX_NAME_CHARS, Position, Role, folder_safe
from p2pgrid.model.quantities import POLLUTANTS, canonical
from p2pgrid.model.rows import Rows
from p2pgrid.model.settings import CloudSettings
from p2pgrid.scenario import east_london
from p2pgrid.scenario.config import PlayConfig, ScenarioConfig

# In the order in which a swarm or a simulation lists its nodes.
ROLES = "static", "mobile", "gateway"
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
    def heading(self) -> dict[str, object]:
        """What the report of a swarm or a simulation starts with."""
        clouds = self.clouds
        return {
            "source": self.source,
            "synthetic": self.is_synthetic,
            "features": clouds.feature_names,
            "scale": [float(clouds.known_scales[name]) for name in clouds.feature_names],
            **{key: getattr(clouds, key) for key in ("method", "k", "iens", "window")},
        }

    @property
    def fingerprint(self) -> str:
        parts = (hashlib.sha256(part.station.encode() + part.recording) for part in self.parts)
        return hashlib.sha256(b"".join(part.digest() for part in parts)).hexdigest()


def prepare(config: PlayConfig, max_stations: int, tell: Callable[[str], None]) -> Script:
    positions: dict[str, Position] = {}
    if config.data or config.stations:
        with needs_extra("analysis", "reading a data file"):
            from p2pgrid.files import reader
        positions = (
            _placed(reader.read_stations(Path(config.stations), tell)) if config.stations else {}
        )
    if (config.data or config.stations) and config.scenario != ScenarioConfig(
        seed=config.scenario.seed
    ):
        tell(f"{config.data or config.stations} says which stations there are, not the scenario")
    if config.data is None:
        seed = config.scenario.seed
        source = f"a synthetic day in East London (seed {seed}; invented, not measured)"
        if config.stations and not positions:
            raise UserError(f"{config.stations} has no station with a position")
        _check_size(
            len(positions) or config.scenario.sensors, max_stations, config.stations or source
        )
        stations = _synthetic(config.scenario, positions)
    else:
        source = config.data
        table, described = reader.read_whole(Path(source), config.file, tell)
        stations, positions = table.by_station(), _placed(described) | positions
        _check_size(len(stations), max_stations, source)
    clouds = _settle_features(config.clouds, list(stations.values()), source)
    parts = [
        Part(name, "mobile", None, packed.encode(rows))
        if _travels(rows)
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


def _placed(stations: dict[str, Station]) -> dict[str, Position]:
    return {name: station.position for name, station in stations.items() if station.position}


def _check_size(stations: int, limit: int, source: str) -> None:
    if stations > limit:
        raise UserError(f"{source} has {stations} stations, and at most {limit} can be played")


def _synthetic(scenario: ScenarioConfig, planned: dict[str, Position]) -> dict[str, Rows]:
    """Planned sites take the place of the scenario's own, and of its buses."""
    sites = east_london.sites(len(planned) or scenario.sensors)
    stations = {site.name: east_london.site_readings(site, scenario.seed) for site in sites}
    if planned:
        return {
            name: Rows(rows.times_us, {key: rows.columns[key] for key in east_london.FEATURES})
            for name, rows in zip(planned, stations.values(), strict=True)
        }
    return dict(sorted(stations.items())) | {
        f"synthetic-bus-{number + 1}": east_london.bus_readings(number, scenario.seed)
        for number in range(scenario.buses)
    }


def cast(parts: list[Part], gateways: int) -> dict[str, Part]:
    """Every node by name, gateways first."""
    if all(part.role == "mobile" for part in parts):
        parts = [*parts, Part("roadside", "static", None, b"")]  # Mobile nodes need one to cluster.
    parts = [*(Part(f"gateway-{n + 1}", "gateway", None, b"") for n in range(gateways)), *parts]
    return dict(zip(_node_names([part.station for part in parts]), parts, strict=True))


def _node_names(wanted: list[str]) -> list[str]:
    names: dict[str, str] = {}
    for text in wanted:
        name = folder_safe(text)
        numbered = (f"{name[: MAX_NAME_CHARS - 5]}-{number}" for number in itertools.count(2))
        name = next(n for n in itertools.chain([name], numbered) if n.casefold() not in names)
        names[name.casefold()] = name
    return list(names.values())


def _travels(rows: Rows) -> bool:
    """Whether it takes a mobile node. GPS jitter does not, nor a station that was once moved."""
    fixes = rows.fixes
    fixes = fixes[plane.is_fix(*fixes.T)]
    if len(np.unique(fixes @ [1, 1j])) < _MOBILE_FIXES:
        return False
    corners = np.quantile(fixes, [0.05, 0.95], axis=0).tolist()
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
