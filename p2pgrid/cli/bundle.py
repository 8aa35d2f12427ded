from typing import Annotated

import typer

from p2pgrid.cli import output
from p2pgrid.cli.options import Grid, Json


def bundle(
    grid: Grid,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="[default: every node]")
    ] = None,
    json: Json = False,
) -> None:
    """Pack nodes' folders, with today's grid.toml, for their cards' first boot."""
    from p2pgrid.fleet import bundles

    written = bundles.refresh(grid, names or [], output.tell)
    line = f"Wrote {output.counted(len(written), 'bundle')} in {grid / bundles.FOLDER}."
    document = {"bundles": {name: str(place.absolute()) for name, place in written.items()}}
    output.show(document, lambda _: [output.text(line)], json)
