from typing import Annotated

import typer

from p2pgrid.cli import output
from p2pgrid.cli.options import Grid, Json
from p2pgrid.model.errors import UserError, some
from p2pgrid.net.control import Document

app = typer.Typer(no_args_is_help=True, help="Change the settings of a grid's nodes.")
_SLACK_S = 60


@app.command()
def push(
    grid: Grid,
    node: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Push this node's node.toml instead. Repeatable."),
    ] = None,
    all_nodes: Annotated[
        bool, typer.Option("--all-nodes", help="The same, for all but the gateways.")
    ] = False,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change the file first, as clouds.k=4. Repeatable."
        ),
    ] = None,
    trial: Annotated[
        int,
        typer.Option(
            metavar="SECONDS",
            min=1,
            max=86_400,
            help="A node that is cut off for this long undoes the change.",
        ),
    ] = 120,
    wait: Annotated[
        int | None,
        typer.Option(
            metavar="SECONDS", min=0, help="The longest to wait for nodes. [default: trial + 60]"
        ),
    ] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Even if that removes a sensor, lowers snap_m or undoes a later version.",
        ),
    ] = False,
    offline: Annotated[
        bool,
        typer.Option(
            "--offline", help="Before any node has run: only copy grid.toml to the nodes' folders."
        ),
    ] = False,
    json: Json = False,
) -> None:
    """Sign the grid's grid.toml and spread it, also to nodes that return later."""
    from p2pgrid.fleet import pushing

    if offline:
        if node or all_nodes:
            raise UserError("--offline is for grid.toml. Before a node has run, edit its node.toml")
        output.show(pushing.push_offline(grid, assignments or [], output.tell), _copied, json)
        return
    wait_s = trial + _SLACK_S if wait is None else wait
    request = pushing.Request(node or [], all_nodes, assignments or [], trial, wait_s, force)
    outcome = pushing.push(grid, request, output.tell)
    output.show(outcome, _pushed, json)
    for one in outcome["nodes"]:
        if one["state"] in pushing.FAILED:
            raise UserError(f"the change was {one['state']} on {one['name']}: {one['detail']}")


def _copied(outcome: Document) -> output.View:
    folders = output.counted(len(outcome["updated"]), "node folder")
    bundles = output.counted(len(outcome["bundles"]), "bundle")
    lines = [f"Copied grid.toml to {folders} and {bundles}. Nothing was sent."]
    if names := some(outcome["have_run"]):
        lines.append(f"Left as they were, since they have run: {names}.")
    lines.append("A node that has run, or was copied to its device, needs a push once it is up.")
    return [*map(output.text, lines)]


def _pushed(outcome: Document) -> output.View:
    rows = [(n["name"], n["latest"], n["state"], n["detail"]) for n in outcome["nodes"]]
    lines = []
    if any(node["state"] in ("waiting", "trying") for node in outcome["nodes"]):
        lines.append("A node that is away takes it up when it returns. `fleet` shows which have.")
    if drivers := ", ".join(outcome["not_sent"]):
        lines.append(f"The {drivers} sensors stay as on the device: they name a program or a file.")
    return [output.table(["Node", "Version", "State", ""], rows), *map(output.text, lines)]


@app.command()
def pull(grid: Grid, json: Json = False) -> None:
    """Bring the folder's settings up to date with the grid, as after a restore."""
    from p2pgrid.fleet import pushing

    output.show(pushing.pull(grid), _pulled, json)


def _pulled(outcome: Document) -> output.View:
    lines = [
        f"{one['file']} is now version {one['version']}: {', '.join(one['changed'])} changed."
        for one in outcome["updated"]
    ] or ["The folder's settings are up to date."]
    if names := ", ".join(outcome["without_folder"]):
        lines.append(f"In the grid, but with no folder here: {names}.")
    return [*map(output.text, lines)]
