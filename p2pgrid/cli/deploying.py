"""The commands that tie devices to stations."""

from typing import Annotated

import typer

from p2pgrid.cli import output, revoke
from p2pgrid.cli.options import Grid, Json, OperatorDir, optional_time_us, parsed
from p2pgrid.cli.revoke import Stolen
from p2pgrid.model.errors import UserError
from p2pgrid.model.nodes import Position
from p2pgrid.net.control import Document

_Name = Annotated[str, typer.Argument(metavar="NAME", help="The node.")]
_From = Annotated[
    str | None, typer.Option("--from", metavar="TIME", help="Past or future. [default: now]")
]


def move(
    grid: Grid,
    name: _Name,
    to: Annotated[
        str | None, typer.Option(metavar="STATION", help="Its readings are this station's.")
    ] = None,
    beside: Annotated[
        str | None,
        typer.Option(
            metavar="STATION", help="A co-location: its readings are those of NAME@STATION."
        ),
    ] = None,
    start: _From = None,
    end: Annotated[
        str | None, typer.Option("--until", metavar="TIME", help="When a co-location ends.")
    ] = None,
    position: Annotated[
        str | None, typer.Option(metavar="LAT,LON", help="Of a station that is new.")
    ] = None,
    undo: Annotated[
        str | None, typer.Option(metavar="TIME", help="Take back what was said to begin then.")
    ] = None,
    json: Json = False,
) -> None:
    """Say where a device is from a given time. Readings that are stored already move too."""
    from p2pgrid.fleet import deploying

    if [to, beside, undo].count(None) != 2:
        raise UserError("give one of --to, --beside and --undo")
    if end is not None and beside is None:
        raise UserError("only --beside takes --until: a move lasts until the next")
    if (undo_us := optional_time_us("--undo", undo)) is not None:
        outcome = deploying.undo(grid, name, undo_us)
    else:
        outcome = deploying.move(
            grid,
            name,
            to or beside or "",
            optional_time_us("--from", start),
            optional_time_us("--until", end),
            None if position is None else parsed("--position", position, Position.parse),
            is_beside=beside is not None,
        )
    output.show(outcome, _moved, json)
    revoke.check_arrival(outcome)


def _moved(outcome: Document) -> output.View:
    lines = revoke.arrival(outcome)
    if others := ", ".join(outcome.get("shares_with", [])):
        lines.append(f"That is also the station of {others}, and its means will be of them all.")
    return [*_table([outcome]), *map(output.text, lines)]


def replace(
    grid: Grid,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The node that goes.")],
    new: Annotated[
        str | None,
        typer.Option(
            "--with", metavar="NAME", help="A spare, or a name to enrol. [default: STATION-2]"
        ),
    ] = None,
    start: _From = None,
    stolen: Stolen = None,
    keep_key: Annotated[
        bool,
        typer.Option("--keep-key", help="Do not revoke it yet, as it has readings to deliver."),
    ] = False,
    json: Json = False,
) -> None:
    """Revoke a device, and let another continue its station's series."""
    from p2pgrid.fleet import replacement

    if keep_key and stolen is not None:
        raise UserError("a stolen device cannot keep its key")
    times_us = optional_time_us("--from", start), optional_time_us("--stolen", stolen)
    outcome = replacement.replace(grid, name, new, *times_us, keeps_key=keep_key)
    output.show(outcome, _replaced, json)
    revoke.check_arrival(outcome)


def _replaced(outcome: Document) -> output.View:
    lines = [f"{outcome['new']} continues {outcome['station']} from {outcome['since'][:19]}Z."]
    if outcome["is_new"]:
        what = outcome["bundle"] or outcome["folder"]
        lines.append(f"Copy {what} to the new device. It has no calibration yet.")
    if tables := ", ".join(outcome["left_out"]):
        then = ", and run `p2pgrid bundle`" if outcome["bundle"] else ""
        lines.append(
            f"First add its own {tables} to node.toml in {outcome['folder']}{then}: "
            "the old device's would not fit."
        )
    return [*map(output.text, [*lines, *revoke.arrival(outcome)])]


def deployments(grid: OperatorDir, json: Json = False) -> None:
    """List which station each device was at, and when."""
    from p2pgrid.fleet import deploying

    outcome = deploying.histories(grid)
    output.show(outcome, lambda found: _table(found["nodes"]), json)
    if outcome["problem"]:
        raise UserError(f"{outcome['problem']}, so these are only what the folder knows")


def _table(nodes: list[Document]) -> output.View:
    rows = [
        (
            node["name"],
            one["station"],
            *(f"{one[end][:19]}Z" if one[end] else "" for end in ("since", "until")),
            "stolen" if one["stolen"] else one["kind"],
        )
        for node in nodes
        for one in node["deployments"]
    ]
    return [output.table(["Node", "Station", "From", "Until", ""], rows)]
