from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from p2pgrid.cli import output
from p2pgrid.cli.options import Grid, Json, parsed
from p2pgrid.model.errors import UserError, needs_extra
from p2pgrid.model.nodes import Address, Position, Role
from p2pgrid.net.control import Document

if TYPE_CHECKING:
    from p2pgrid.agent.enrolment import Enrolled
    from p2pgrid.agent.sites import Site


def enrol(
    grid: Grid,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The new node's name.")
    ] = None,
    sites: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="In place of NAME: a spreadsheet with a row for each node, which also gets a "
            "bundle for its card. The other options fill its empty cells.",
        ),
    ] = None,
    role: Annotated[
        Role,
        typer.Option(
            help="A static node senses and clusters, and a mobile one senses as it moves. "
            "A gateway fills the warehouse. An operator inspects other nodes."
        ),
    ] = "static",
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST[:PORT]",
            help="Where other machines reach it. Until a node has one, the grid is on loopback.",
        ),
    ] = None,
    position: Annotated[str | None, typer.Option(metavar="LAT,LON", help="Where it is.")] = None,
    seed: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A node to join through. [default: earlier nodes]"),
    ] = None,
    warehouse: Annotated[
        str | None,
        typer.Option(
            metavar="PATH|URL", help="A gateway's. [default: the first gateway's, or SQLite]"
        ),
    ] = None,
    metered: Annotated[
        bool, typer.Option("--metered", help="Its link is paid for by the byte.")
    ] = False,
    behind_nat: Annotated[
        bool, typer.Option("--behind-nat", help="It accepts no connections, as on 4G.")
    ] = False,
    minute_means: Annotated[
        bool, typer.Option("--minute-means", help="It delivers a row a minute, not each reading.")
    ] = False,
    sensor: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DRIVER[:PORT]",
            help="pms5003, sds011, sps30, bme280, bme680, nmea or gpsd. Give it once for each.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Make a node's folder, with its keys, certificate and config."""
    from p2pgrid.agent.sites import Site
    from p2pgrid.sensors.config import from_option

    if (name is None) == (sites is None):
        raise UserError("give either a NAME, or a spreadsheet as --sites FILE")
    if sites and (address or position):
        raise UserError("--address and --position are for one node: give them as columns")
    site = Site(
        name or "",
        role,
        None if address is None else parsed("--address", address, Address.parse),
        None if position is None else parsed("--position", position, Position.parse),
        seed,
        warehouse,
        metered,
        [parsed("--sensor", text, from_option) for text in sensor or []],
        behind_nat,
        minute_means,
    )
    if sites:
        _enrol_listed(grid, sites, site, json)
    else:
        _enrol_one(grid, site, json)


def _describe(node: "Enrolled") -> Document:
    return {
        "name": node.certificate.name,
        "role": node.certificate.role,
        "folder": str(node.folder.absolute()),
        "listen": node.config.listen,
        "key": node.certificate.link_key.hex(),
    }


def _enrol_one(grid: Path, site: "Site", json: bool) -> None:
    from p2pgrid.agent import enrolment

    (node,), role = enrolment.enrol_all(grid, [site]), site.role
    lines = [
        f"Enrolled {site.name} ({role}), in {node.folder}. The folder can be copied to its device."
    ]
    if role in ("static", "mobile") and not site.sensors:
        lines.append(f"Add its [[sensors]] to {node.folder / 'node.toml'}.")
    usage = f"status {node.folder} --node NAME" if role == "operator" else f"run {node.folder}"
    lines.append(f"Then: p2pgrid {usage}")
    output.show(_describe(node), lambda _: [*map(output.text, lines)], json)


def _enrol_listed(grid: Path, path: Path, defaults: "Site", json: bool) -> None:
    from p2pgrid.fleet import bundles

    with needs_extra("analysis", "reading a spreadsheet"):
        from p2pgrid.fleet import site_list

    nodes, known = bundles.enrol(grid, site_list.read(path, defaults, output.tell))
    listed = [
        _describe(node)
        | {"bundle": str(bundles.place_of(grid, node).absolute()) if node.is_a_node else None}
        for node in nodes
    ]
    rows = [
        (
            *(node.certificate.name, node.certificate.role),
            ", ".join(map(str, node.config.position or ())),
            ", ".join(sensor.driver for sensor in node.config.sensors),
            node.address if node.config.advertise else node.config.listen,
        )
        for node in nodes
    ]
    lines = [f"Enrolled {output.counted(len(nodes), 'node')}."]
    if nodes:
        lines.append(f"The bundles for their cards are in {grid / bundles.FOLDER}, and hold keys.")
    if any(node.stays_on_loopback for node in nodes):
        lines.append("No gateway has an address on the network, so they work on this machine only.")
    if known:
        lines.append(f"{len(known):,} had been enrolled before, and their settings are unchanged.")
    view = [output.table(["Node", "Role", "Position", "Sensors", "Listens"], rows)] if rows else []
    document = {"enrolled": listed, "already_enrolled": known}
    output.show(document, lambda _: [*view, *map(output.text, lines)], json)
