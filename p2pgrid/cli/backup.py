from pathlib import Path
from typing import Annotated

import typer

from p2pgrid.cli import output
from p2pgrid.cli.options import Grid, Json
from p2pgrid.net.control import Document


def backup(
    grid: Grid,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="The file to write.")],
    offline: Annotated[
        bool,
        typer.Option("--offline", help="Take only what is on this computer, and ask no gateway."),
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE.")] = False,
    json: Json = False,
) -> None:
    """Save a grid's folder, with its authority key, and its gateway's live SQLite warehouse."""
    from p2pgrid.fleet import backups

    with output.progress_bar() as progress:
        outcome = backups.back_up(grid, out, offline, overwrite, output.tell, progress)
    output.show(outcome, _view, json)


def _view(outcome: Document) -> output.View:
    files, megabytes = output.counted(outcome["files"], "file"), outcome["bytes"] / 1e6
    lines = [
        f"Wrote {outcome['out']}: {files} in {output.number(megabytes)} MB.",
        *(f"It has the warehouse from {found['from']}." for found in outcome["warehouses"]),
        "It holds every key of the grid, and is not encrypted. Keep it on another machine.",
    ]
    return [*map(output.text, lines)]
