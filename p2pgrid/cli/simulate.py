from pathlib import Path
from typing import Annotated

import typer

from p2pgrid.cli import output, playing
from p2pgrid.cli.options import FileValues, Json, reads_files
from p2pgrid.model.errors import needs_extra
from p2pgrid.net.control import Document


@reads_files
def simulate(
    config: playing.Config = None,
    seed: Annotated[
        int | None, typer.Option(help="The same seed, the same run. [default: 1]")
    ] = None,
    data: playing.Data = None,
    stations: playing.Stations = None,
    sensors: Annotated[
        int | None, typer.Option(help="How many synthetic ones, if there is no data. [default: 12]")
    ] = None,
    features: playing.Features = None,
    k: playing.K = None,
    iens: playing.Iens = None,
    window: playing.Window = None,
    method: playing.Method = None,
    gateways: playing.Gateways = None,
    duration: playing.Duration = None,
    live: Annotated[
        bool,
        typer.Option("--live", help="Play rows at their own pace. --duration cuts them short."),
    ] = False,
    grid: Annotated[
        Path | None, typer.Option("--dir", metavar="GRID", help="Keep GRID/warehouse.db.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the run, as .png, .svg or .pdf.")
    ] = None,
    json: Json = False,
    *,
    file: FileValues,
) -> None:
    """Run a whole grid on a simulated network, and measure it."""
    from p2pgrid.agent.paths import WAREHOUSE
    from p2pgrid.scenario.config import load
    from p2pgrid.sim.config import SimConfig

    with needs_extra("analysis", "simulate"):
        from p2pgrid.sim import running

    options = playing.options(data, stations, file, gateways, duration)
    options |= {"seed": seed, "live": live or None, "scenario": {"sensors": sensors}}
    options["clouds"] = playing.cloud_options(features, k, iens, window, method)
    settings = load(config, SimConfig, options)
    with output.progress_bar() as progress:
        outcome = running.simulate(settings, output.tell, progress, plot, grid and grid / WAREHOUSE)
    output.show(outcome, _view, json)


def _view(outcome: Document) -> output.View:
    return [
        *playing.clouds_view(outcome),
        output.text(""),
        output.table(None, _findings(outcome)),
        output.text(""),
        *_traffic(outcome["traffic"]),
        output.text(""),
        output.table(
            ["Gateway", "Rows stored", "Share", "Senders at the end", "Traffic"],
            [
                (g["name"], f"{g['rows']:,}", f"{g['share']:.0%}", g["senders"], _size(g["bytes"]))
                for g in outcome["gateways"]
            ],
        ),
        *(output.text(f"Did not settle: {problem}.") for problem in outcome["unsettled"]),
        *([output.text(f"Warehouse: {outcome['warehouse']}")] if outcome["warehouse"] else []),
    ]


def _findings(outcome: Document) -> list[tuple[str, str]]:
    windows, nodes = outcome["windows"], len(outcome["agents"])
    down = [agent["name"] for agent in outcome["agents"] if not agent["running"]]
    sampled, stored, missed = (outcome[key] for key in ("sampled", "stored", "unsampled"))
    run = f"{nodes:,} nodes for {outcome['elapsed_s']:,.0f} s, seed {outcome['seed']}"
    readings = f"{sampled:,} sampled, {stored:,} stored"
    rows = [
        ("Simulated", run + (f"; {len(down)} down at the end" if down else "")),
        (
            "Readings",
            readings + (f"; {missed:,} more missed by nodes that were down" if missed else ""),
        ),
    ]
    if delay := outcome["delivery_s"]:
        waiting = f"; {sampled - stored:,} never arrived" if stored < sampled else ""
        rows.append(("Delivery delay", _seconds(delay) + waiting))
    is_shared = outcome["method"] == "waves"
    if outcome["apmm"] is not None:
        covered, held = (sum(w[key] for w in windows) for key in ("points", "points_held"))
        scope = f", over {covered:,} of {held:,} points" if is_shared else ""
        against = f"APMM {outcome['apmm']:.2f}%, cost ratio at most {outcome['cost_ratio']:.4f}"
        rows.append(("Against central k-means", against + scope))
    if is_shared and windows:
        agreed = sum(window["agreed"] for window in windows)
        rows.append(("Agreed", f"on {agreed} of {output.counted(len(windows), 'window')}"))
    if agreeing := outcome["agree_s"]:
        verb = "agree" if outcome["method"] == "waves" else "finish"
        rows.append((f"Time to {verb}", _seconds(agreeing)))
    return rows


def _traffic(traffic: Document) -> output.View:
    steady = traffic["steady"]
    spans = {"Joining": traffic["joining"], "The run": traffic["run"], "A window": steady}
    rows = [
        (
            role,
            *(
                f"{_size(s[role]['bytes'])} in "
                f"{s[role]['messages_sent'] + s[role]['messages_received']:,} messages"
                for s in filter(None, spans.values())
            ),
            *([_size(steady[role]["bytes_per_day"])] if steady else []),
        )
        for role in traffic["run"]
        if role != "seconds"
    ]
    headings = [f"{name} ({span['seconds']:,.0f} s)" for name, span in spans.items() if span]
    return [output.table(["Each node, both ways", *headings, *(["A day"] if steady else [])], rows)]


def _seconds(spread: Document) -> str:
    return f"median {spread['median']:.1f} s, at most {spread['most']:.1f} s"


def _size(size_bytes: float) -> str:
    unit, size = next(u for u in (("GB", 1e9), ("MB", 1e6), ("kB", 0)) if size_bytes >= u[1])
    return f"{size_bytes / (size or 1e3):,.1f} {unit}"
