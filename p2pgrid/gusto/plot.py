"""One picture of a fit: each absorber's bands in one scan, and each gas through all of them."""

from pathlib import Path

import matplotlib  # noqa: F401  So that a missing extra shows before the scans are fitted.
import numpy as np

from p2pgrid.files import pictures
from p2pgrid.gusto import unit
from p2pgrid.gusto.fit import Fit, Fitter
from p2pgrid.model import flags, quantities
from p2pgrid.model.rows import Rows

_MEASURED, _FITTED, _FLAGGED = "#999999", "#0072B2", "#D55E00"


def save(fitter: Fitter, fit: Fit, title: str, rows: Rows, path: Path) -> None:
    count = len(fitter.absorbers) + 1
    with pictures.drawing(path, (13, 1 + 1.5 * count)) as figure:
        figure.suptitle(f"{title}, shifted {fit.shift_nm:+.3f} nm {fit.flag}")
        left, right = figure.subplots(count, 2, sharex="col", width_ratios=[3, 2]).T
        labels = ["All", *(quantities.label(absorber.name) for absorber in fitter.absorbers)]
        for axes, label, bands in zip(left, labels, [fit.bands.sum(0), *fit.bands], strict=True):
            axes.plot(fitter.pixels_nm, bands + fit.residual, color=_MEASURED, linewidth=0.6)
            axes.plot(fitter.pixels_nm, bands, color=_FITTED, linewidth=1.2)
            axes.set_ylabel(label)
        left[0].set_title("Optical depth less the background: fitted (blue), plus residual (grey)")
        left[-1].set_xlabel("Wavelength, nm")
        numbers = np.arange(1, len(rows) + 1)
        right[0].plot(numbers, rows.numbers(unit.RESIDUAL), ".", color=_MEASURED)
        right[0].set(title="Each scan ± 1 sd, flagged ones in orange", ylabel="RMS residual")
        right[-1].set_xlabel("Scan")
        reported = {index: name for name, (index, _) in unit.quantities(fitter).items()}
        for index, axes in enumerate(right[1:]):
            if (name := reported.get(index)) is None:
                axes.text(0.5, 0.5, "Interferent", ha="center", transform=axes.transAxes)
                axes.set_yticks([])
                continue
            values, sds = rows.numbers(name), rows.numbers(name + flags.UNCERTAINTY)
            is_flagged = np.isnan(flags.usable(rows, name))
            for which, colour in ((~is_flagged, _FITTED), (is_flagged, _FLAGGED)):
                axes.errorbar(
                    numbers[which], values[which], sds[which], fmt=".", color=colour, elinewidth=0.5
                )
            axes.set_ylabel(quantities.unit(name) or unit.COLUMN_UNIT)
