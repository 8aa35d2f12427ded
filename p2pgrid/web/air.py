"""The map's document: each station's hourly means and indices, and the clouds. No fleet details."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from p2pgrid.model import indices, sums
from p2pgrid.model.deployments import Timeline
from p2pgrid.model.errors import UserError
from p2pgrid.model.index_values import index_of
from p2pgrid.model.quantities import POLLUTANTS, label, unit
from p2pgrid.model.rows import Floats
from p2pgrid.model.times import HOUR_US, SECOND_US, from_iso, iso
from p2pgrid.net.control import Document
from p2pgrid.protocol.results import WindowReport
from p2pgrid.warehouse.periods import PeriodReader, period
from p2pgrid.web.subject import Subject

MAX_HOURS = 48
_DAY_HOURS = 24
_MAX_QUANTITIES = 24
_WINDOW_GAP_US = 300 * SECOND_US
# Hourly data cannot come before its hour is over, and publishers take a while more.
_STALE_AFTER_S = {False: 1800, True: 7200}
# The US index of the moment needs its NowCast, so it is not here. With each, where "high" starts.
_INDICES = {"daqi": (indices.DAQI, 4), "eaqi": (indices.EUROPEAN, 4)}
_RUNNING_HOURS = {"1h": 1, "8h": 8, "1d": 24}

Span = tuple[int, int]


def whole_hours(start_us: int, end_us: int, most: int = MAX_HOURS) -> Span:
    if not 0 < end_us - start_us <= most * HOUR_US:
        raise UserError(f"until must be after from, by no more than {most} h")
    return start_us - start_us % HOUR_US, end_us + -end_us % HOUR_US


def listed(values: Floats, decimals: int = 2) -> list[Any]:
    """For JSON, which writes NaN as null."""
    rounded: list[Any] = values.round(decimals).tolist()
    return rounded


def mapped_quantities(reader: PeriodReader) -> list[str]:
    held = [name for name in reader.summed.quantities.values() if not sums.is_bearing(name)]
    in_order = dict.fromkeys([*(name for name in POLLUTANTS if name in held), *held])
    return list(in_order)[:_MAX_QUANTITIES]


def document(subject: Subject, span: Span | None) -> Document:
    """With no span, it has the 24 hours up to the newest reading."""
    now_us, is_replay = subject.clock()
    hour_end_us = now_us - now_us % HOUR_US + HOUR_US
    with period(subject.warehouse) as reader:
        names = mapped_quantities(reader)
        # A thermometer that still works does not make the air's data fresh.
        newest = reader.newest([n for n in names if n in POLLUTANTS] or names, hour_end_us)
        # A second past now, so that a reading of this very moment lies before it.
        newest_us = min(max((us for us, _ in newest.values()), default=now_us), now_us + SECOND_US)
        start_us, end_us = span or whole_hours(newest_us - _DAY_HOURS * HOUR_US, newest_us)
        stations = reader.whole.stations()
        means, valid, covered_us = _hourly(
            reader, list(stations), names, (start_us, end_us), now_us
        )
        levels = _indices(valid)
        windows = reader.windows(start_us, end_us, _WINDOW_GAP_US)
        windows = [w for w in windows if from_iso(w.end) > start_us]
        homes = _homes(windows, reader.timelines())
        described = []
        for row, (name, station) in enumerate(stations.items()):
            moves = reader.moves(name, station.position, start_us, end_us)
            last_us, is_hourly = newest.get(name, (None, False))
            described.append(
                {
                    "name": name,
                    "position": None if moves else station.position,
                    "moves": moves,
                    "newest": None if last_us is None else iso(min(last_us, newest_us)),
                    "stale_after_s": _STALE_AFTER_S[is_hourly],
                    "means": _own(means, row),
                    "indices": _own(levels, row),
                    "clouds": [home.get(name) for home in homes],
                }
            )
    covered = covered_us and [covered_us[0], min(covered_us[-1] + HOUR_US, newest_us)]
    return {
        "covered": [iso(time_us) for time_us in covered] or None,
        "from": iso(start_us),
        "until": iso(end_us),
        "now": iso(now_us),
        "newest": iso(newest_us) if newest else None,
        "replay": is_replay,
        "synthetic": subject.is_synthetic,
        "quantities": {name: _quantity(name, values) for name, values in means.items()},
        "indices": {name: _index(name) for name in levels},
        "windows": [_window(window) for window in windows],
        "stations": described,
    }


def _hourly(
    reader: PeriodReader, stations: list[str], names: list[str], span: Span, now_us: int
) -> tuple[dict[str, Floats], dict[str, Floats], list[int]]:
    """Means by station and hour: those to show, and those that count, from 23 hours earlier.

    Last come the starts of the span's hours that have any reading.
    """
    lead = _DAY_HOURS - 1
    start_us, end_us = span[0] - lead * HOUR_US, span[1]
    numbers = {n: name for n, name in reader.summed.quantities.items() if name in names}
    found = reader.summed._replace(quantities=numbers).between(start_us, end_us)
    found = found[found[:, 3] == sums.HOUR_S]
    station_ids, quantity_ids, starts_s, _, _, counts, marks = found.astype(np.int64).T
    row_of = {name: row for row, name in enumerate(stations)}
    rows = np.array([row_of[reader.summed.stations[n]] for n in station_ids.tolist()], np.int64)
    hours = (starts_s * SECOND_US - start_us) // HOUR_US
    is_valid = sums.capture(marks) >= sums.ENOUGH_CAPTURE
    is_under_way = hours == (now_us - start_us) // HOUR_US
    means = found[:, 4] / counts

    def table(name: str, is_kept: Any) -> Floats:
        is_kept = is_kept & np.isin(quantity_ids, [n for n in numbers if numbers[n] == name])
        values = np.full((len(stations), (end_us - start_us) // HOUR_US), np.nan)
        values[rows[is_kept], hours[is_kept]] = means[is_kept]
        return values

    return (
        {name: table(name, is_valid | is_under_way)[:, lead:] for name in names},
        {name: table(name, is_valid) for name in names},
        (start_us + np.unique(hours[hours >= lead]) * HOUR_US).tolist(),
    )


def _indices(valid: dict[str, Floats]) -> dict[str, Floats]:
    """The worst pollutant's index in each hour, from means that trail it."""
    found = {}
    for name, (standard, _) in _INDICES.items():
        own = [
            _index_by_hour(scale, _running(valid[scale.pollutant], hours), standard)
            for scale in standard.scales
            if scale.pollutant in valid and (hours := _RUNNING_HOURS.get(scale.averaging))
        ]
        if own:
            found[name] = np.fmax.reduce(own)
    return found


def _index_by_hour(scale: indices.Scale, means: Floats, standard: indices.Standard) -> Floats:
    return index_of(scale, means.ravel(), standard.truncates).reshape(means.shape)


def _running(hourly: Floats, hours: int) -> Floats:
    spans = sliding_window_view(hourly, hours, axis=1)[:, _DAY_HOURS - hours :]
    counts = np.isfinite(spans).sum(axis=2)
    means = np.nansum(spans, axis=2) / np.maximum(counts, 1)
    # A station that has stopped has no index of the moment, whatever it read before.
    is_known = (counts >= sums.ENOUGH_CAPTURE * hours) & np.isfinite(spans[:, :, -1])
    return np.where(is_known, means, np.nan)


def _own(tables: dict[str, Floats], row: int) -> dict[str, list[Any]]:
    return {name: listed(t[row]) for name, t in tables.items() if np.isfinite(t[row]).any()}


def _quantity(name: str, means: Floats) -> Document:
    high = POLLUTANTS[name].scale if name in POLLUTANTS else None
    known = means[np.isfinite(means)]
    span = [float(known.min()), float(known.max())] if len(known) else [0, 0]
    return {"label": label(name), "unit": unit(name), "high": high, "range": span}


def _index(name: str) -> Document:
    standard, high = _INDICES[name]
    bands = [{"from": first, "name": band} for first, band in standard.bands.items()]
    return {"title": standard.title, "bands": bands, "high": high}


def _homes(windows: list[WindowReport], timelines: dict[str, Timeline]) -> list[dict[str, int]]:
    """Clouds name nodes, and each counts for the station that it was at when the window ended."""
    lasts_us = [from_iso(window.end) - 1 for window in windows]
    return [
        {
            timelines[node].at(last_us).place.station if node in timelines else node: number
            for number, cloud in enumerate(window.clouds)
            for node in cloud.nodes or ()
        }
        for window, last_us in zip(windows, lasts_us, strict=True)
    ]


def _window(window: WindowReport) -> Document:
    return {
        "start": window.start,
        "end": window.end,
        "features": window.features,
        "scale": window.scale,
        "clouds": [
            {"name": c.name, "centre": c.centre, "levels": c.levels, "count": c.count}
            for c in window.clouds
        ],
    }
