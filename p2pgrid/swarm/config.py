"""A swarm's config file, with the command line laid over it."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from p2pgrid.files import toml
from p2pgrid.model.errors import UserError
from p2pgrid.model.settings import CloudSettings, GossipSettings, Section, Version
from p2pgrid.scenario.east_london import SENSORS


class ScenarioConfig(Section, frozen=True, kw_only=True):
    sensors: Annotated[
        int, Meta(ge=1, le=SENSORS, description=f"How many sensors, from 1 to {SENSORS}.")
    ] = 12
    buses: Annotated[
        int, Meta(ge=0, le=40, description="How many buses sample each second, from 0 to 40.")
    ] = 6
    seed: Annotated[int, Meta(ge=0, description="Seeds the noise: a whole number from 0.")] = 1


class SwarmConfig(Section, frozen=True, kw_only=True):
    version: Version = 1
    data: Annotated[
        str | None,
        Meta(description="The path of a tidy CSV or Parquet file, from this file's folder."),
    ] = None
    stations: Annotated[
        str | None,
        Meta(description="The path of a table with the columns station, lat and lon."),
    ] = None
    date_order: Annotated[
        Literal["day", "month"] | None,
        Meta(description='Which comes first in a date such as 01/02/2024: "day" or "month".'),
    ] = None
    warehouse: Annotated[
        str | None,
        Meta(description="A postgresql:// URL to use in place of the grid's SQLite file."),
    ] = None
    gateways: Annotated[int, Meta(ge=1, le=16, description="How many gateways, from 1 to 16.")] = 1
    duration_s: Annotated[
        float,
        Meta(ge=0, le=1e9, description="Seconds to spread the replay over, or 0 for full speed."),
    ] = 0.0
    scenario: Annotated[
        ScenarioConfig, Meta(description="A [scenario] table, played when there is no data file.")
    ] = field(default_factory=ScenarioConfig)
    clouds: Annotated[CloudSettings, Meta(description="A [clouds] table, as in grid.toml.")] = (
        field(default_factory=CloudSettings)
    )
    gossip: Annotated[
        GossipSettings | None,
        Meta(description="A [gossip] table, as in grid.toml. Without it, timers suit the machine."),
    ] = None


def load(path: Path | None, options: dict[str, Any], cloud_options: dict[str, Any]) -> SwarmConfig:
    """An option that is None was not given."""
    if path and path.suffix.lower() in (".csv", ".parquet"):
        raise UserError(f"{path} is data, not a config: say --data {path}")
    document = toml.read(path) if path else {}
    if path:
        toml.validate(document, SwarmConfig, str(path))
        for key in document.keys() & {"data", "stations"}:
            document[key] = str(path.parent / document[key])
    document |= _given(options)
    clouds = document.get("clouds", {}) | _given(cloud_options)
    if "stations" in document and "data" not in document:
        raise UserError("a list of stations goes with a data file: add --data")
    window, step = ("all", "row") if "data" in document else ("30m", "1m")
    document["clouds"] = {"window": window, "step": step, **clouds}
    return toml.validate(document, SwarmConfig, "the swarm's options")


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}
