from pathlib import Path
from typing import Annotated

import typer

from p2pgrid.cli import output
from p2pgrid.cli.options import From, Json, Until, time_us
from p2pgrid.model.errors import UserError, needs_extra
from p2pgrid.model.times import DAY_US


def dashboard(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A grid's or gateway's folder, or a warehouse's file or URL."
        ),
    ] = ".",
    grid: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="An operator's or grid's, for a warehouse's fleet."),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT", help="Beyond loopback needs a token. [default: 127.0.0.1:8047]"
        ),
    ] = None,
    token: Annotated[
        str | None,
        typer.Option(
            envvar="P2PGRID_DASHBOARD_TOKEN",
            help="What visitors must give. The variable keeps it out of the list of processes.",
        ),
    ] = None,
    title: Annotated[str, typer.Option(help="The page's heading.")] = "Air quality",
    tiles: Annotated[
        str | None,
        typer.Option(metavar="osm|URL", help="Street tiles, which browsers fetch. [default: none]"),
    ] = None,
    tiles_credit: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Whom to credit for the tiles.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--static", "-o", metavar="OUT.html", help="Write a public copy, and end."),
    ] = None,
    start: From = None,
    end: Until = None,
    snap: Annotated[
        float | None,
        typer.Option(metavar="METRES", min=0, max=1e5, help="Make the copy's positions coarser."),
    ] = None,
    json: Json = False,
    ends_with_stdin: Annotated[bool, typer.Option("--ends-with-stdin", hidden=True)] = False,
) -> None:
    """Serve a live map with alerts and fleet health, or write a copy of the map."""
    with needs_extra("web", "the dashboard"):
        from p2pgrid.web import air, pages, public, server, subject

        pages.served_scripts()
    look = pages.Look(title, pages.Tiles.parse(tiles, tiles_credit) if tiles else None)
    if out is None:
        if start or end or snap is not None:
            raise UserError("--from, --until and --snap are for a copy: add --static OUT.html")
        address = server.address_of(listen, token)

        def announce(url: str) -> None:
            output.show({"url": url}, lambda _: [output.text(f"Dashboard: {url}")], json)

        found = subject.find(source, grid)
        server.serve(found, address, token, look, announce, ends_with_stdin=ends_with_stdin)
        return
    span = None
    if start or end:
        start_us = time_us("--from", start) if start else time_us("--until", end or "") - DAY_US
        span = air.whole_hours(start_us, time_us("--until", end) if end else start_us + DAY_US)
    found = subject.find(source, grid, is_live=False)
    written = public.write(found, out, look, span, snap, output.tell)
    stations = output.counted(written["stations"], "station")
    line = f"Wrote {stations}, from {written['from']} to {written['until']}, to {out}"
    output.show(written, lambda _: [output.text(line)], json)
