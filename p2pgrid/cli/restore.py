from pathlib import Path
from typing import Annotated

import typer

from p2pgrid.cli import output
from p2pgrid.cli.options import Grid, Json
from p2pgrid.model.errors import UserError
from p2pgrid.net.control import Document


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `backup` wrote.")],
    grid: Grid,
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep the files that GRID has, and add those it lacks.")
    ] = False,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace the files that GRID has, and set them aside."),
    ] = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Do not ask the grid for later revocations.")
    ] = False,
    json: Json = False,
) -> None:
    """Put a backup into an empty folder. No revocation is undone."""
    from p2pgrid.fleet import restoring

    if keep and overwrite:
        raise UserError("give either --keep or --overwrite")
    existing: restoring.Existing = "keep" if keep else "overwrite" if overwrite else "refuse"
    with output.progress_bar() as progress:
        outcome = restoring.restore(file, grid, existing, offline, output.tell, progress)
    output.show(outcome, _view, json)


def _view(outcome: Document) -> output.View:
    files = output.counted(outcome["files"], "file")
    lines = [f"Restored {files} of {outcome['made']} into {outcome['grid']}."]
    lines += [f"A warehouse is back, as {path}." for path in outcome["warehouses"]]
    if not outcome["warehouses"]:
        lines.append("No warehouse was among them.")
    if outcome["set_aside"]:
        lines.append(f"What they replaced is in {outcome['set_aside']}.")
    lines.append(f"Revoked: {', '.join(outcome['revoked']) or 'none'}.")
    if names := ", ".join(outcome["cannot_refill"]):
        lines.append(
            f"Revoked since the backup: {names}. A revoked node cannot send again, so the restored "
            "warehouse will always lack whatever they delivered after it."
        )
    if not outcome["asked_the_grid"]:
        lines.append(
            "No node was reached. Later revocations still hold on the nodes, which will tell the "
            "gateway. Its log will name them, and this folder learns them when it next joins."
        )
    return [*map(output.text, lines)]
