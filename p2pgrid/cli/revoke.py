from typing import Annotated

import typer

from p2pgrid.cli import output
from p2pgrid.cli.options import Grid, Json
from p2pgrid.model.errors import UserError
from p2pgrid.net.control import Document


def revoke(
    grid: Grid,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The node to shut out.")],
    json: Json = False,
) -> None:
    """Shut a node out of the whole grid for good, and say which nodes have heard."""
    from p2pgrid.agent import operator

    outcome = operator.revoke(grid, name)
    output.show(outcome, _view, json)
    if outcome["unconfirmed"] and not outcome["confirmed"]:
        raise UserError("it is recorded, but reached no node: run this again when one is up")


def _view(outcome: Document) -> output.View:
    confirmed = output.counted(len(outcome["confirmed"]), "node")
    lines = [f"Revoked {outcome['name']}. {confirmed} confirmed it."]
    if outcome["unconfirmed"]:
        names = ", ".join(outcome["unconfirmed"])
        lines.append(f"Not yet: {names}. Each learns of it from the first node that it meets.")
    return [*map(output.text, lines)]
