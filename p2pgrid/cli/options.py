"""Arguments that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from p2pgrid.model.errors import UserError
from p2pgrid.model.times import END_OF_TIME_US, from_iso

if TYPE_CHECKING:
    from p2pgrid import source
    from p2pgrid.model.datasets import Selection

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
OperatorDir = Annotated[
    Path, typer.Argument(metavar="GRID", help="A grid's folder, or an operator's.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Watch = Annotated[
    bool, typer.Option("--watch", help="Refresh each second; with --json, a line each time.")
]
Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE", help="A warehouse's file or URL, a grid's folder or a data file."
    ),
]
WarehouseArgument = Annotated[
    str, typer.Argument(metavar="W", help="A warehouse's file or URL, or a grid's folder.")
]
From = Annotated[str | None, typer.Option("--from", metavar="TIME", help="From this time on.")]
Until = Annotated[str | None, typer.Option("--until", metavar="TIME", help="Before this time.")]
StationNames = Annotated[
    list[str] | None, typer.Option("--station", metavar="NAME", help="Only this one. Repeatable.")
]
_FILE_OPTIONS: dict[str, object] = {
    "date_order": Annotated[
        Literal["day", "month"] | None,
        typer.Option(
            help="Which comes first in dates such as 01/02/2024, if the file cannot tell."
        ),
    ],
    "timezone": Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="Of a file's times that name none, as Europe/London."),
    ],
    "stamps": Annotated[
        Literal["start", "end"] | None,
        typer.Option(help="Which end of its period a file's time marks."),
    ],
    "as_station": Annotated[
        str | None, typer.Option(metavar="NAME", help="The name to give a file's one station.")
    ],
    "as_quantity": Annotated[
        str | None, typer.Option(metavar="NAME", help="What a file that does not say holds.")
    ],
}
# The values of those options, by name.
FileValues = dict[str, Any]


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options for reading files, as its keyword argument `file`."""

    @functools.wraps(command)
    def run(**arguments: object) -> None:
        command(file={name: arguments.pop(name) for name in _FILE_OPTIONS}, **arguments)

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "file"]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _FILE_OPTIONS.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def time_us(option: str, text: str) -> int:
    """UTC, unless it has an offset."""
    try:
        return from_iso(text)
    except ValueError:
        raise UserError(
            f"{option}: {text!r} is not a time such as 2024-01-31 or 2024-01-31T09:00"
        ) from None


def optional_time_us(option: str, text: str | None) -> int | None:
    return None if text is None else time_us(option, text)


def selection(
    start: str | None, end: str | None, stations: list[str] | None, quantities: str | None = None
) -> "Selection":
    from p2pgrid.model.datasets import Selection

    start_us = time_us("--from", start) if start else -END_OF_TIME_US
    end_us = time_us("--until", end) if end else END_OF_TIME_US
    if start_us >= end_us:
        raise UserError("--until must be later than --from")
    names = filter(None, map(str.strip, (quantities or "").split(",")))
    return Selection(start_us, end_us, tuple(stations or ()), tuple(names))


def split(lists: list[str] | None) -> list[str]:
    """The names in a repeatable option that takes A,B."""
    return [name.strip() for names in lists or () for name in names.split(",") if name.strip()]


def open_source(text: str, file: FileValues) -> "source.Source":
    from p2pgrid.cli.output import tell
    from p2pgrid.model.datasets import FileOptions
    from p2pgrid.source import Source

    return Source(text, FileOptions(**file), tell)


def parsed(option: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise UserError(f"{option}: {error}") from error
