import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from p2pgrid.cli import output
from p2pgrid.cli.clouds import window_view
from p2pgrid.cli.options import DateOrder, Json
from p2pgrid.model.quantities import label
from p2pgrid.net.control import Document

_WINDOWS_SHOWN = 24


def swarm(
    config: Annotated[
        Path | None, typer.Argument(metavar="[CONFIG]", help="A TOML file. Options override it.")
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A tidy CSV or Parquet file. [default: a synthetic day]"),
    ] = None,
    stations: Annotated[
        str | None, typer.Option(metavar="FILE", help="A table of station, lat and lon, for `now`.")
    ] = None,
    grid: Annotated[
        Path | None,
        typer.Option("--dir", metavar="GRID", help="The grid's folder. [default: new, in ./grids]"),
    ] = None,
    features: Annotated[
        str | None, typer.Option(metavar="A,B", help="What to cluster. [default: every pollutant]")
    ] = None,
    k: Annotated[int | None, typer.Option("--k", help="How many clouds. [default: 3]")] = None,
    iens: Annotated[int | None, typer.Option(help="Peers polled at a time. [default: 2]")] = None,
    window: Annotated[
        str | None,
        typer.Option(
            metavar="1h|all", help="The span of a window. [default: all for a file, or 30m]"
        ),
    ] = None,
    method: Annotated[
        Literal["waves", "paper"] | None, typer.Option(help="How to cluster. [default: waves]")
    ] = None,
    gateways: Annotated[int | None, typer.Option(help="How many gateways. [default: 1]")] = None,
    warehouse: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A PostgreSQL one. [default: GRID/warehouse.db]"),
    ] = None,
    duration: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Spread the replay out. [default: full speed]"),
    ] = None,
    stay: Annotated[bool, typer.Option("--stay", help="Keep running, until Ctrl-C.")] = False,
    date_order: DateOrder = None,
    json: Json = False,
) -> None:
    """Run a whole grid on this machine: a real agent per station, and gateways."""
    from p2pgrid.agent.daemon import stop_signals
    from p2pgrid.swarm import config as configs
    from p2pgrid.swarm import supervisor

    options = {
        "data": data,
        "stations": stations,
        "date_order": date_order,
        "gateways": gateways,
        "warehouse": warehouse,
        "duration_s": duration,
    }
    names = None if features is None else [name.strip() for name in features.split(",")]
    cloud_options = {"features": names, "k": k, "iens": iens, "window": window, "method": method}
    settings = configs.load(config, options, cloud_options)
    for number in stop_signals():
        signal.signal(number, signal.default_int_handler)
    outcome = running = None
    try:
        with supervisor.launch(settings, grid, _tell) as running:
            outcome = running.finish(_Progress())
            _clear_line()
            output.show(outcome, _view, json)
            if stay:
                _tell("The agents are still running. Ctrl-C stops them.")
                running.stay()
    except KeyboardInterrupt:
        if outcome is None:
            advice = f" To carry on, run it again with --dir {running.grid}" if running else ""
            _tell(f"Stopped before the end.{advice}")
            raise typer.Exit(130) from None


def _clear_line() -> None:
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _tell(message: str) -> None:
    _clear_line()
    output.tell(message)


class _Progress:
    def __init__(self) -> None:
        self._every_s = 0.5 if sys.stderr.isatty() else 10
        self._next_at = time.monotonic() + self._every_s

    def __call__(self, describe: Callable[[], str]) -> None:
        if time.monotonic() >= self._next_at:
            line = describe()
            _clear_line()
            print(line, end="" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)
            self._next_at = time.monotonic() + self._every_s


def _view(outcome: Document) -> output.View:
    windows = outcome["windows"]
    view = [output.text(f"Data: {outcome['source']}"), output.text("")]
    if len(windows) > 1:
        shown = windows[-_WINDOWS_SHOWN:]
        rows = [(w["start"], *_dirtiest(w["clouds"])) for w in shown if w["clouds"]]
        view += [
            output.text(f"The dirtiest cloud in the last {len(shown)} of {len(windows)} windows"),
            output.table(["Window", "High", "Middle", "Nodes"], rows),
            output.text(""),
        ]
    view += window_view(windows[-1]) if windows else []
    if outcome["method"] == "paper":
        view.append(output.text("These are one node's clouds: by this method each has its own."))
    return [
        *view,
        output.text(""),
        output.text(
            f"{len(outcome['agents'])} agents sampled {outcome['sampled']:,} rows and stored "
            f"{outcome['stored']:,} in {outcome['elapsed_s']:.1f} s."
        ),
        output.text(f"Warehouse: {outcome['warehouse']}"),
    ]


def _dirtiest(clouds: list[Document]) -> list[object]:
    levels = clouds[-1]["levels"].items()
    names = (
        " ".join(label(f) for f, has in levels if has == level) for level in ("High", "Middle")
    )
    return [*names, len(clouds[-1]["nodes"])]
