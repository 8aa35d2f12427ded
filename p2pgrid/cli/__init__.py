"""The `p2pgrid` command. Each command imports what it needs when it runs, to start quickly."""

import io
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from p2pgrid import __version__
from p2pgrid.cli import (
    alerts,
    aqi,
    backup,
    bundle,
    calibrate,
    clouds,
    config,
    corrections,
    correlate,
    dashboard,
    deploying,
    doctor,
    enrol,
    export,
    fleet,
    gusto,
    import_,
    impute,
    init,
    logs,
    now,
    patterns,
    peers,
    prune,
    query,
    report,
    restore,
    revoke,
    rqa,
    run,
    simulate,
    status,
    swarm,
)
from p2pgrid.model.errors import UserError, describe

# As --help and docs/commands.md group them.
_SECTIONS: dict[str, list[Callable[..., None]]] = {
    "Try a grid on this machine": [swarm.swarm, simulate.simulate],
    "Set up a grid": [init.init, enrol.enrol, bundle.bundle, run.run],
    "Watch a running grid": [
        dashboard.dashboard,
        fleet.fleet,
        status.status,
        peers.peers,
        clouds.clouds,
        now.now,
        alerts.alerts,
        doctor.doctor,
        logs.logs,
    ],
    "Maintain a grid": [
        deploying.replace,
        deploying.move,
        deploying.deployments,
        revoke.revoke,
        backup.backup,
        restore.restore,
    ],
    "Get data in and out": [import_.import_, export.export, query.query, gusto.gusto, prune.prune],
    "Correct readings": [
        calibrate.calibrate,
        corrections.recalibrate,
        corrections.flag,
        corrections.corrections,
    ],
    "Analyse": [
        report.report,
        aqi.aqi,
        correlate.correlate,
        patterns.patterns,
        impute.impute,
        rqa.rqa,
    ],
}


class _Sectioned(TyperGroup):
    """Typer draws its panels with rich, whose import would slow --help."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        commands: dict[str, Any] = dict(self.commands)
        width = max(map(len, commands))
        for title in _SECTIONS:
            with formatter.section(title):
                formatter.write_dl(
                    (name.ljust(width), command.help)
                    for name, command in commands.items()
                    if command.rich_help_panel == title
                )


app = typer.Typer(
    cls=_Sectioned,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    epilog="For a command's options: p2pgrid COMMAND --help",
)
for title, commands in _SECTIONS.items():
    for command in commands:
        app.command(command.__name__.rstrip("_"), rich_help_panel=title)(command)
app.add_typer(config.app, name="config", rich_help_panel="Maintain a grid")
app.command(hidden=True)(patterns.mine)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"p2pgrid {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """A peer-to-peer grid of air-quality sensors. To see one run: p2pgrid swarm"""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="p2pgrid")
    except (UserError, OSError) as error:
        sys.exit(f"error: {describe(error)}")
