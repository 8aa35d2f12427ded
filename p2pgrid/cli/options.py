"""Arguments that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import typer

from p2pgrid.model.errors import UserError

T = TypeVar("T")

NodeDir = Annotated[Path, typer.Argument(metavar="NODE_DIR", help="A node's folder.")]
Node = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Ask this node through the grid. NODE_DIR is then an operator's or the grid's.",
    ),
]
Grid = Annotated[Path, typer.Argument(metavar="GRID", help="A grid's folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Watch = Annotated[
    bool, typer.Option("--watch", help="Refresh each second; with --json, a line each time.")
]
DateOrder = Annotated[
    Literal["day", "month"] | None,
    typer.Option(help="Which comes first in dates such as 01/02/2024, if the file cannot tell."),
]


def parsed(option: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise UserError(f"{option}: {error}") from error
