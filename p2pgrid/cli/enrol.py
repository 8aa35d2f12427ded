from typing import Annotated

import typer

from p2pgrid.cli import output
from p2pgrid.cli.options import Grid, Json, parsed
from p2pgrid.model.nodes import Address, Position, Role


def enrol(
    grid: Grid,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The new node's name.")],
    role: Annotated[
        Role, typer.Option(help="A static node senses and clusters. A gateway fills the warehouse.")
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
    json: Json = False,
) -> None:
    """Make a node's folder, with its keys, certificate and config."""
    from p2pgrid.agent import enrolment

    node = enrolment.enrol(
        grid,
        name,
        role,
        None if address is None else parsed("--address", address, Address.parse),
        None if position is None else parsed("--position", position, Position.parse),
        seed,
    )
    document = {
        "name": name,
        "role": role,
        "folder": str(node.folder.absolute()),
        "listen": node.config.listen,
        "key": node.seed.key,
    }
    lines = [f"Enrolled {name} as a {role} node, to listen on {node.config.listen}."]
    if role == "static":
        lines.append(f"Add its [[sensors]] to {node.folder / 'node.toml'}.")
    lines.append(f"Start it, here or where you copy its folder: p2pgrid run {node.folder}")
    output.show(document, lambda _: [*map(output.text, lines)], json)
