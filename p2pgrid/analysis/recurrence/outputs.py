"""The files that `rqa` writes."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from p2pgrid.analysis.recurrence.study import Answer
from p2pgrid.analysis.timing import times_us
from p2pgrid.files import pictures, results
from p2pgrid.model.errors import UserError
from p2pgrid.model.times import iso


class Files(NamedTuple):
    out: Path | None
    plot: Path | None
    box_plot: Path | None

    def check(self, sources: list[Path | str]) -> None:
        if self.out:
            results.check(self.out, sources)
        for option, path in (("--plot", self.plot), ("--box-plot", self.box_plot)):
            if path:
                pictures.check(path, option)
        if self.plot and self.box_plot and self.plot.resolve() == self.box_plot.resolve():
            raise UserError("--plot and --box-plot need a file each")

    def write(self, answer: Answer) -> None:
        if self.out:
            results.write(_with_text_times(answer.table), self.out)
        if self.plot or self.box_plot:
            from p2pgrid.analysis.recurrence import plots

            if self.plot:
                inches = plots.sheet_inches(len(answer.pictures))
                with pictures.drawing(self.plot, inches) as figure:
                    plots.recurrence_plots(figure, answer.pictures)
            if self.box_plot:
                with pictures.drawing(self.box_plot, plots.BOX_INCHES) as figure:
                    plots.box_plots(figure, answer.table)


def records(answer: Answer) -> list[dict[str, Any]]:
    """With every digit, since a trend can be very small and a radius may be given back."""
    table = _with_text_times(answer.table)
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return [{str(name): value for name, value in row.items()} for row in rows]


def _with_text_times(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(
        **{n: list(map(iso, times_us(table[n]).tolist())) for n in ("start", "end")}
    )
