"""Charts with axes. Their lines stretch to any width while their text keeps its size."""

import calendar
from collections.abc import Sequence

import numpy as np
import pandas as pd
from markupsafe import Markup

from p2pgrid.analysis.report import svg
from p2pgrid.analysis.report.cycles import Curve, Cycles
from p2pgrid.analysis.report.svg import BLUE, ORANGE, tag
from p2pgrid.analysis.report.trends import Trend
from p2pgrid.analysis.timing import WEEKDAYS
from p2pgrid.model.rows import Floats

_HEIGHT, _STEP = 200, 2
_MOST_LABELS = 6
_MOST_DOTS = 130
# A place along the axis, in steps, and its label.
Labels = Sequence[tuple[float, str]]
_HOURS = [(hour - 0.5, f"{hour:02}") for hour in (0, 6, 12, 18, 24)]


class _Chart:
    """Value number i stands in the middle of the i-th of `length` equal steps."""

    def __init__(self, length: int, extents: Sequence[Floats]) -> None:
        known = np.concatenate(extents)
        known = known[~np.isnan(known)]
        self._ticks = svg.ticks(known.min(initial=0), known.max(initial=0), 4)
        self._length = length
        self._marks: list[Markup] = []

    def _heights(self, values: Floats) -> Floats:
        low, high = self._ticks[0], self._ticks[-1]
        return np.asarray(_HEIGHT * (high - np.clip(values, low, high)) / (high - low))

    def _runs(self, values: Floats) -> list[Floats]:
        """Points, broken wherever a value is missing."""
        points = np.column_stack([_STEP * (np.arange(len(values)) + 0.5), self._heights(values)])
        places = np.flatnonzero(~np.isnan(values))
        return [
            points[p] for p in np.split(places, np.flatnonzero(np.diff(places) > 1) + 1) if len(p)
        ]

    def line(self, values: Floats, colour: str, kind: str = "line") -> None:
        data = "".join(map(svg.line, self._runs(values)))
        self._marks.append(tag("path", d=data, stroke=colour, class_=kind))

    def dots(self, values: Floats, colour: str) -> None:
        data = "".join(svg.line(point[None]) for run in self._runs(values) for point in run)
        self._marks.append(tag("path", d=data, stroke=colour, class_="dots"))

    def curve(self, curve: Curve, colour: str, kind: str = "line") -> None:
        edges = zip(
            *(self._runs(curve.means + side * curve.margins) for side in (1, -1)), strict=True
        )
        data = "".join(svg.line(np.vstack([top, bottom[::-1]])) for top, bottom in edges)
        self._marks.append(tag("path", d=data, fill=colour, class_="band"))
        self.line(curve.means, colour, kind)

    def slope(self, first: float, last: float) -> None:
        start, end = self._heights(np.array([first, last]))
        data = f"M{_STEP / 2} {start:.1f}L{_STEP * (self._length - 0.5)} {end:.1f}"
        self._marks.append(tag("path", d=data, stroke=ORANGE, class_="line"))

    def drawn(self, labels: Labels, description: str, rules: Sequence[int] = ()) -> Markup:
        width, heights = _STEP * self._length, self._heights(np.array(self._ticks))
        grid = [f"M0 {y:.0f}H{width}" for y in heights] + [
            f"M{_STEP * x} 0V{_HEIGHT}" for x in rules
        ]
        marks = [tag("path", d="".join(grid), class_="grid"), *self._marks]
        side = [
            tag("text", f"{tick:g}", y=f"{100 * y / _HEIGHT:.4g}%")
            for tick, y in zip(self._ticks, heights, strict=True)
        ]
        foot = [
            tag("text", text, x=f"{100 * (x + 0.5) / self._length:.3g}%", y="100%")
            for x, text in labels
        ]
        parts = [
            tag("svg", marks, viewBox=f"0 0 {width} {_HEIGHT}", preserveAspectRatio="none"),
            tag("g", side, class_="side"),
            tag("g", foot, class_="foot"),
        ]
        return svg.picture(parts, description, "chart")


def cycles(found: Cycles, subject: str) -> dict[str, Markup]:
    """Those that have any data, on one scale."""
    # A few wild hours make an interval far wider than anything else on the chart.
    tops = [c.means + np.fmin(np.nan_to_num(c.margins), np.abs(c.means) / 4) for c in found]
    extents, drawn = [*tops, *(curve.means for curve in found)], {}
    if not np.isnan(found.week.means).all():
        week, day = _Chart(168, extents), _Chart(24, extents)
        week.curve(found.week, BLUE)
        names = [(24 * place + 11.5, name) for place, name in enumerate(WEEKDAYS)]
        if (~np.isnan(found.week.means)).sum() > 24:
            drawn["week"] = week.drawn(names, f"{subject} by hour of the week", range(0, 169, 24))
        day.curve(found.working_day, BLUE)
        day.curve(found.weekend_day, ORANGE, "line dashed")
        drawn["day"] = day.drawn(_HOURS, f"{subject} by hour of the day")
    for name, curve, words in (
        ("weekdays", found.weekdays, WEEKDAYS),
        ("months", found.months, [month[0] for month in calendar.month_abbr[1:]]),
    ):
        if (~np.isnan(curve.means)).sum() > 1:
            chart = _Chart(len(words), extents)
            chart.curve(curve, BLUE)
            chart.dots(curve.means, BLUE)
            drawn[name] = chart.drawn(list(enumerate(words)), f"{subject} by {name[:-1]}")
    return drawn


def trend(found: Trend, subject: str) -> Markup | None:
    if not (length := len(found.means)):
        return None
    ends = np.empty(0)
    if found.slope:
        ends = found.slope.level + found.slope.change * np.array([-1, 1]) * (length - 1) / 24
    chart = _Chart(length, [found.means, ends])
    chart.line(found.means, BLUE, "line thin")
    if length <= _MOST_DOTS:
        chart.dots(found.means, BLUE)
    if found.slope:
        chart.slope(*ends)
    times, period = pd.DatetimeIndex(found.times.astype("M8[s]")), found.period
    januaries = np.flatnonzero(times.month == 1) if period == "month" else np.empty(0, np.int64)
    if len(januaries) >= 2:
        places = januaries[:: -(-len(januaries) // _MOST_LABELS)].tolist()
        labels = [(place - 0.5, str(times[place].year)) for place in places]
    else:
        spelling = {"month": "%b %y", "day": "%d %b", "hour": "%H:00"}[period]
        places = list(range(0, length, -(-length // (_MOST_LABELS - 1))))
        labels, places = [(place, times[place].strftime(spelling)) for place in places], []
    return chart.drawn(labels, f"{subject} by {period}", places)


def spread(
    means: dict[int, list[tuple[float, bool]]], limits: dict[str, float], subject: str
) -> Markup:
    """A row a year, a dot a site (solid for a reference monitor), and a line at each limit."""
    every = [*(mean for year in means.values() for mean, _ in year), *limits.values()]
    marks = svg.ticks(min(0, *every), max(every), 6)

    def across(value: float) -> str:
        return f"{100 * (value - marks[0]) / (marks[-1] - marks[0]):.1f}%"

    parts = [tag("line", x1=across(x), x2=across(x), y2="100%", class_="grid") for x in marks]
    foot = [tag("text", f"{x:g}", x=across(x), y="100%") for x in marks]
    side = []
    for row, (year, values) in enumerate(means.items()):
        side.append(tag("text", year, y=f"{100 * (row + 0.5) / len(means):.1f}%"))
        for place, (value, is_reference) in enumerate(sorted(values)):
            # Neighbours are set off up and down, so that each can be seen.
            down = (row + 0.5 + 0.13 * ((place * 2 + 2) % 5 - 2)) / len(means)
            centre = {"cx": across(value), "cy": f"{100 * down:.1f}%"}
            parts.append(tag("circle", **centre, r=3, class_=None if is_reference else "open"))
    for place, (name, level) in enumerate(sorted(limits.items(), key=lambda pair: pair[1])):
        parts.append(tag("line", x1=across(level), x2=across(level), y2="100%", class_="limit"))
        parts.append(
            tag(
                "text",
                name,
                x=across(level),
                y=-5 - 11 * (place % 2) * (len(limits) > 2),
                class_="limit",
            )
        )
    parts += [tag("g", side, class_="side"), tag("g", foot, class_="foot")]
    return svg.picture(parts, f"{subject}: annual means of the sites", "chart spread")
