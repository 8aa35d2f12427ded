"""Drawing recurrence plots, and box plots of a table of measures."""

import math

import numpy as np
import pandas as pd
from matplotlib import colormaps, dates
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import PcolorImage
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from p2pgrid.analysis.recurrence.measures import MEASURES
from p2pgrid.analysis.recurrence.pictures import Picture
from p2pgrid.analysis.timing import duration_text
from p2pgrid.model.errors import UserError
from p2pgrid.model.quantities import label
from p2pgrid.model.times import DAY_US

BOX_INCHES = 14, 12
_GAP = "#F6DDB8"
_TITLES = (
    *("Recurrence rate", "Determinism", "Mean line, steps", "Ratio", "Entropy, nats"),
    *("Trend, per 1,000 lags", "Laminarity", "Trapping time, steps"),
)
_LEAST_CAPTURE = 0.5
_MOST_YEARS, _LEAST_IN_A_BOX = 12, 4


def sheet_inches(count: int) -> tuple[float, float]:
    """Large enough for each cell to have a pixel."""
    (rows, columns), side = _grid(count), 10 if count == 1 else 5
    return columns * (side + 1), rows * side + 0.3


def _grid(count: int) -> tuple[int, int]:
    columns = math.ceil(math.sqrt(count))
    return math.ceil(count / columns), columns


def recurrence_plots(figure: Figure, pictures: list[Picture]) -> None:
    # The constrained layout cuts off the labels of square axes.
    figure.set_layout_engine("compressed")
    for place, picture in enumerate(pictures, 1):
        _draw(figure.add_subplot(*_grid(len(pictures)), place), picture)
    if any(np.isnan(picture.rates).any() for picture in pictures):
        gap = Patch(color=_GAP, label="No data")
        figure.legend(handles=[gap], loc="outside lower right", frameon=False)


def _draw(axes: Axes, picture: Picture) -> None:
    rates, cell, found, names, clock_us = picture
    start, step = (time_us / DAY_US for time_us in clock_us) if clock_us else (0, 1)
    across, up = (start + np.arange(side + 1) * cell * step for side in rates.shape)
    # A few cells near the line of identity would otherwise leave all the rest pale.
    darkest = 1 if cell == 1 else np.nanquantile(rates, 0.995) or np.nanmax(rates) or 1
    shades, scale = colormaps["Greys"].with_extremes(bad=_GAP), PowerNorm(0.6, 0, float(darkest))
    # imshow would resample in floating point, which takes over 100 MiB.
    limits = {"xlim": (start, across[-1]), "ylim": (start, up[-1])}
    extent = *limits["xlim"], *limits["ylim"]
    image = PcolorImage(axes, across, up, rates.T, cmap=shades, norm=scale, extent=extent)
    axes.add_image(image)
    axes.set(aspect="equal", **limits)
    settled = f"dimension {found.dim}, delay {found.delay}, radius {found.radius:.3g}"
    heading = "" if len(names) != 1 else f"{names[0]}\n"
    axes.set_title(f"{heading}{settled}, rate {found.rec:.1%}", fontsize="medium")
    if len(names) > 1:
        axes.set(xlabel=names[0], ylabel=names[1])
    if clock_us:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))  # type: ignore[no-untyped-call]
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        axes.yaxis.get_offset_text().set_visible(False)
    if cell > 1:
        side = duration_text(cell * clock_us[1]) if clock_us else f"{cell:,} steps"
        axes.figure.colorbar(
            image,
            ax=axes,
            shrink=0.8,
            aspect=30,
            pad=0.02,
            extend="max" if darkest < np.nanmax(rates) else "neither",
            format=PercentFormatter(1),
            label=f"Pairs that recur, in cells of {side}",
        )


def box_plots(figure: Figure, table: pd.DataFrame) -> None:
    """A panel for each measure and a box for each pollutant, or for each of its years."""
    kept = table[table["capture"] >= _LEAST_CAPTURE]
    if kept.empty:
        raise UserError("no period has half of its values, so there is nothing for --box-plot")
    pollutants, years = list(dict.fromkeys(kept["pollutant"])), kept["start"].dt.year
    shown = sorted(set(years))
    sizes = kept.groupby(["pollutant", years]).size()
    is_yearly = 1 < len(shown) <= _MOST_YEARS and sizes.median() >= _LEAST_IN_A_BOX
    groups = [kept[years == year] for year in shown] if is_yearly else [kept]
    colours = colormaps["viridis"](np.linspace(0.3, 0.95, len(groups)))
    width = 0.8 / len(groups)
    for axes, name, title in zip(figure.subplots(4, 2).flat, MEASURES, _TITLES, strict=True):
        for place, (group, colour) in enumerate(zip(groups, colours, strict=True)):
            axes.boxplot(
                [group.loc[group["pollutant"] == one, name].dropna() for one in pollutants],
                positions=np.arange(len(pollutants)) - 0.4 + (place + 0.5) * width,
                widths=min(0.4, 0.8 * width),
                patch_artist=True,
                manage_ticks=False,
                boxprops={"facecolor": colour, "linewidth": 0.6},
                medianprops={"color": "black"},
                flierprops={"markersize": 2.5, "markeredgewidth": 0.5},
            )
        axes.set_xticks(range(len(pollutants)), map(label, pollutants))
        axes.set(title=title, xlim=(-0.5, len(pollutants) - 0.5), axisbelow=True)
        axes.grid(axis="y", color="0.9")
        if name == "rec":
            # At a chosen rate, the axis would otherwise make much of differences that are nothing.
            axes.set_ylim(0, 1.05 * kept[name].max() or None)
        if name == "ratio" and 0 < 30 * kept[name].min() < kept[name].max():
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
    if is_yearly:
        keys = [Patch(color=c, label=str(year)) for year, c in zip(shown, colours, strict=True)]
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    stations = sorted(set(kept["station"]))
    where = ", ".join(stations) if len(stations) <= 4 else f"{len(stations)} stations"
    if "with" in kept:
        where += ", cross-recurrence"
    left_out = len(table) - len(kept)
    figure.suptitle(
        f"{where}: {len(kept):,} periods"
        + (f", without {left_out:,} that lack over half their values" if left_out else "")
    )
