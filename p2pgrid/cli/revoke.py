from typing import Annotated

import typer

from p2pgrid.cli import output
from p2pgrid.cli.options import Grid, Json, optional_time_us
from p2pgrid.model.errors import UserError, some
from p2pgrid.net.control import Document

_NAMES_SHOWN = 12
Stolen = Annotated[
    str | None, typer.Option(metavar="TIME", help="Flag what it has read since then as stolen.")
]


def revoke(
    grid: Grid,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The node to shut out.")],
    stolen: Stolen = None,
    json: Json = False,
) -> None:
    """Shut a node out of the whole grid for good, and say which nodes have heard."""
    from p2pgrid.fleet import deploying

    outcome = deploying.revoke(grid, name, optional_time_us("--stolen", stolen))
    output.show(outcome, lambda _: [*map(output.text, arrival(outcome))], json)
    check_arrival(outcome)


def arrival(outcome: Document) -> list[str]:
    """How far a revocation or a deployment has got."""
    lines = []
    if "confirmed" in outcome:
        confirmed = output.counted(len(outcome["confirmed"]), "node")
        lines.append(f"Revoked {outcome['name']}. {confirmed} confirmed it.")
        lines.append("Make a backup now: it can no longer refill a restored warehouse.")
    if names := some(outcome.get("unconfirmed", []), _NAMES_SHOWN):
        lines.append(f"Not yet: {names}. Each learns of it from the first node that it meets.")
    if outcome["stored"]:
        lines.append("The warehouse has it.")
    elif outcome["stored"] is False:
        lines.append("The warehouse does not have it yet. A gateway will move the readings.")
    return lines


def check_arrival(outcome: Document) -> None:
    is_for_nobody = outcome.get("unconfirmed") == []
    is_unheard = outcome.get("unconfirmed") and not outcome["confirmed"]
    if is_unheard or not (outcome["sent"] or is_for_nobody):
        raise UserError("it is recorded, but reached no node: run `p2pgrid fleet` when one is up")
