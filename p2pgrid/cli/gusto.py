from pathlib import Path
from typing import Annotated

import typer

from p2pgrid.cli import output
from p2pgrid.cli.options import Json, parsed
from p2pgrid.model.errors import UserError
from p2pgrid.net.control import Document


def gusto(
    setup: Annotated[Path, typer.Argument(metavar="SETUP", help="The unit's set-up file.")],
    sources: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE_OR_FOLDER]...", help="Saved spectra.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="OUT", help="A .csv or .parquet file. [default: CSV on stdout]"
        ),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the fit, as .png, .svg or .pdf.")
    ] = None,
    simulate: Annotated[
        int | None,
        typer.Option(metavar="SCANS", min=1, max=86_400, help="Fit synthetic scans instead."),
    ] = None,
    utc_offset: Annotated[
        str | None, typer.Option(metavar="+HH:MM", help="Of the times in the files' headers.")
    ] = None,
    station: Annotated[str, typer.Option(metavar="NAME", help="For the table.")] = "gusto",
    json: Json = False,
) -> None:
    """Fit gases to ultraviolet spectra, and write them as a tidy table."""
    from p2pgrid.files import offsets
    from p2pgrid.gusto import batch

    out = None if str(out) == "-" else out
    if json and out is None:
        raise UserError("--json needs -o OUT, since the table would go to stdout as well")
    offset = None if utc_offset is None else parsed("--utc-offset", utc_offset, offsets.parse)
    job = batch.Job(setup, sources or [], simulate, station, offset, out, plot)
    summary = batch.run(job, output.tell)
    if out is None:
        for line in _notes(summary):
            output.tell(line)
    else:
        output.show(summary, _view, json)


def _notes(summary: Document) -> list[str]:
    from p2pgrid.gusto.stamps import HEADER_AS_UTC

    def counts(key: str) -> str:
        return ", ".join(f"{name} ({count:,})" for name, count in summary[key].items())

    scans = output.counted(summary["rows"], "synthetic scan" if summary["synthetic"] else "scan")
    lines = [f"Fitted {scans}. Times: {counts('time_sources')}."]
    if HEADER_AS_UTC in summary["time_sources"]:
        lines.append("If the spectrometer's clock keeps local time, say --utc-offset.")
    if summary["flags"]:
        lines.append(f"Flagged: {counts('flags')}.")
    if summary["skipped"]:
        lines.append(f"Skipped {output.counted(len(summary['skipped']), 'file')}.")
    return lines + [f"Wrote {summary[key]}" for key in ("out", "plot") if summary[key]]


def _view(summary: Document) -> output.View:
    rows = [
        [name, f"{gas['mean']:.4g}", f"{gas['median_sd']:.2g}", gas["unit"]]
        for name, gas in summary["gases"].items()
        if gas["mean"] is not None
    ]
    table = output.table(["Gas", "Mean of unflagged", "Sd of one scan", "Unit"], rows)
    return [table, *map(output.text, _notes(summary))]
