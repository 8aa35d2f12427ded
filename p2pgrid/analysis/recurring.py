"""The clouds that recur among a warehouse's windows, each named and described."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from p2pgrid.analysis import baselines, frames, occasions
from p2pgrid.analysis.timing import WEEKDAYS
from p2pgrid.mining.patterns import founders, match
from p2pgrid.model.datasets import Selection
from p2pgrid.model.quantities import POLLUTANTS, level
from p2pgrid.model.rows import Floats
from p2pgrid.model.settings import PatternSettings
from p2pgrid.model.sums import is_bearing
from p2pgrid.model.times import duration_us, from_iso, from_us
from p2pgrid.protocol import catalogue
from p2pgrid.protocol.results import Cloud, WindowReport
from p2pgrid.source import Source
from p2pgrid.warehouse.reader import reading

# A gateway looks at nodes and other series in only so many windows, to keep its work in bounds.
_DETAILED_WINDOWS = 5000
_NODES_KEPT, _NODES_NOTED, _SERIES_NOTED = 10, 3, 2
_FEATURE_CHARS = 24
# Long enough for a median, and short enough to follow the seasons.
_BASELINE_US = duration_us("8w")


class Recurring(NamedTuple):
    # The scaled centre of the cloud that founded it.
    example: Floats
    row: dict[str, Any]


def stored_windows(
    source: Source, selection: Selection, tell: Callable[[str], None]
) -> list[WindowReport]:
    """All that were found under the latest settings, with nodes from the selection's start."""
    if not source.is_warehouse:
        return []
    with reading(source.place) as warehouse:
        if len(bases := warehouse.bases()) > 1:
            tell("Windows found under other [clouds] settings than the latest are left out.")
        return warehouse.windows(bases[0], selection.start_us) if bases else []


def publishable(source: Source, basis: bytes, settings: PatternSettings) -> catalogue.Catalogue:
    with reading(source.place) as warehouse:
        detail_us = warehouse.start_of_last(basis, _DETAILED_WINDOWS) or Selection().start_us
        windows = warehouse.windows(basis, detail_us)
    found = find(source, windows, settings, Selection(), "UTC", detail_us)
    # The latest seen are kept, so that there is always room for one that is in the air now.
    found.sort(key=lambda one: one.row["last"], reverse=True)
    patterns = [
        catalogue.Pattern(
            row["name"],
            [None if np.isnan(value) else value for value in example.tolist()],
            row["recurs"][: catalogue.MAX_NOTE_CHARS],
        )
        for example, row in found[: catalogue.MAX_PATTERNS]
    ]
    patterns.sort(key=lambda pattern: pattern.name)
    weeks = _usual_weeks(source, windows[-1]) if windows else {}
    return catalogue.Catalogue(basis, settings.tolerance, patterns, weeks)


def _usual_weeks(source: Source, last: WindowReport) -> dict[str, list[float | None]]:
    features = tuple(name for name in source.quantities() if name in last.features)
    if not features:
        return {}
    recent = Selection(from_iso(last.end) - _BASELINE_US, from_iso(last.end), quantities=features)
    hourly = frames.hourly(source, recent).assign(station="")
    weeks: dict[str, list[float | None]] = {}
    for row in baselines.by_hour_of_week(hourly, "UTC").to_dict("records"):
        week = weeks.setdefault(row["quantity"], [None] * catalogue.HOURS_A_WEEK)
        hour = 24 * WEEKDAYS.index(row["weekday"]) + row["hour"]
        week[hour] = float(np.clip(row["median"], -1e18, 1e18))
    return weeks


def find(
    source: Source,
    windows: list[WindowReport],
    settings: PatternSettings,
    selection: Selection,
    zone: str,
    detail_us: int,
) -> list[Recurring]:
    """The commonest first. All windows name the patterns, and the selected ones describe them."""
    clouds = [cloud for window in windows for cloud in window.clouds]
    if not clouds:
        return []
    features, scale = windows[0].features, np.array(windows[0].scale)
    starts_us = np.array([from_iso(window.start) for window in windows])
    length_us = from_iso(windows[0].end) - int(starts_us[0])
    places = np.repeat(np.arange(len(windows)), [len(window.clouds) for window in windows])
    centres = np.array([cloud.centre for cloud in clouds], float) / scale
    firsts = founders(centres, starts_us[places] // length_us, settings.tolerance, settings.windows)
    kinds = match(centres, centres[firsts], settings.tolerance)
    is_selected = (starts_us >= selection.start_us) & (starts_us < selection.end_us)
    if not firsts or not is_selected.any():
        return []
    first_us, last_us = starts_us[is_selected][[0, -1]].tolist()
    span = Selection(max(first_us, detail_us), last_us + length_us)
    series = _other_series(source, span, features)
    hours = occasions.Occasions(starts_us[is_selected], length_us, zone, series)
    found = []
    for kind, name in enumerate(
        _names(centres[firsts], starts_us[places[firsts]].tolist(), features)
    ):
        own = np.flatnonzero((kinds == kind) & is_selected[places])
        if not len(own):
            continue
        seen = np.unique(places[own])
        had = np.isin(np.flatnonzero(is_selected), seen)
        medians = pd.DataFrame(centres[own] * scale, columns=features).median()
        detailed = own[starts_us[places[own]] >= detail_us]
        row = {
            "name": name,
            "centre": {f: float(f"{value:.4g}") for f, value in medians.dropna().items()},
            "windows": len(seen),
            "share": round(float(had.mean()), 4),
            "episodes": 1 + int((np.diff(starts_us[seen]) > length_us).sum()),
            "first": windows[seen[0]].start,
            "last": windows[seen[-1]].start,
            **hours.when(had),
            "nodes": _nodes([(int(places[i]), clouds[i]) for i in detailed]),
            "with": hours.companions(had),
        }
        found.append(Recurring(centres[firsts[kind]], row | {"recurs": _note(row, zone)}))
    return sorted(found, key=lambda one: -one.row["windows"])


def _names(examples: Floats, starts_us: list[int], features: list[str]) -> list[str]:
    """From the founder alone: its worst feature and its date, and a number if those are taken."""
    names, taken = [], Counter[str]()
    for example, start_us in zip(examples, starts_us, strict=True):
        worst = int(np.nan_to_num(example, nan=-np.inf).argmax())
        feature, how_high = features[worst][:_FEATURE_CHARS], level(example[worst]).lower()
        name = f"{how_high}-{feature}-{from_us(start_us):%Y%m%d}"
        taken[name] += 1
        names.append(name if taken[name] == 1 else f"{name}.{taken[name]}")
    return names


def _other_series(source: Source, span: Selection, features: list[str]) -> pd.DataFrame:
    names = tuple(name for name in source.quantities() if name not in {*POLLUTANTS, *features})
    if not names:
        return pd.DataFrame()
    return occasions.grid_wide(frames.hourly(source, span._replace(quantities=names)))


def _nodes(sightings: list[tuple[int, Cloud]]) -> dict[str, float]:
    """The share of its windows in which each node lay in it, or had it to itself."""
    pairs = {
        (place, node)
        for place, cloud in sightings
        for node in [*(cloud.nodes or ()), cloud.local_to]
        if node
    }
    windows = len({place for place, _ in sightings})
    counts = Counter(sorted(node for _, node in pairs))
    return {node: round(count / windows, 2) for node, count in counts.most_common(_NODES_KEPT)}


def _note(row: dict[str, Any], zone: str) -> str:
    when = occasions.in_words(row["hours"], row["weekdays"]) + (f" {zone}" if row["hours"] else "")
    most = max(row["nodes"].values(), default=0)
    nodes = [node for node, share in row["nodes"].items() if share >= most / 2]
    where = ", ".join(nodes[:_NODES_NOTED]) + (" and others" if nodes[_NODES_NOTED:] else "")
    series = ", ".join(map(_companion, row["with"][:_SERIES_NOTED]))
    parts = {"most often": when, "at": where, "with": series}
    share = f"{row['share']:.0%}" if row["share"] >= 0.01 else "under 1%"
    return "; ".join([f"in {share} of windows", *(f"{k} {v}" for k, v in parts.items() if v)])


def _companion(one: dict[str, Any]) -> str:
    if is_bearing(one["series"]):
        # The other hours' wind may have the same mean, and only be less steady.
        return f"{one['series']} near {one['during']:.0f}°"
    during, otherwise = (
        f"{x:.0f}" if abs(x) >= 10 else f"{x:.2g}" for x in (one["during"], one["otherwise"])
    )
    return f"{one['series']} {during} (else {otherwise})"
