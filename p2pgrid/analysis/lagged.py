"""Correlation at each lag between two series on the same unbroken run of periods."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from p2pgrid.analysis.tracks import Values
from p2pgrid.model.rows import Floats, Ints

LEAST_PAIRS = 20
# The usual value for a time of day is its mean over about a month; for longer periods, two.
_USUAL_DAYS, _USUAL_PERIODS = 29, 9
_LEAST_WEEKS = 4
# Variation smaller than this share of a series' size is floating-point error.
_NOISE = 1e-9


class Lag(NamedTuple):
    # Periods by which the pollutant's value is later than the other series'.
    lag: int
    pairs: int
    pearson: float = np.nan
    spearman: float = np.nan
    # Pearson's, of what is left when each series' cycles and trend are taken out.
    adjusted: float = np.nan
    # Against a bearing: the direction, in degrees, with which the pollutant is highest.
    highest_at: float = np.nan


def correlations(pollutant: Floats, other: Values, step_h: int, max_lag: int) -> list[Lag]:
    series = pollutant, other
    orders = [_order(values) for values in series]
    anomalies = [_anomalies(values, step_h) for values in series]
    lags = []
    for lag in range(-max_lag, max_lag + 1):
        ours, theirs = _pairs(pollutant, other, lag)
        pairs, (pearson, highest_at) = len(ours), _pearson(pollutant[ours], other[theirs])
        if np.isnan(pearson):
            lags.append(Lag(lag, pairs))
            continue
        ranks: Values = _ranks(orders[1][theirs])
        if np.iscomplexobj(other):
            ranks = np.exp(2j * np.pi * ranks / pairs)
        spearman, _ = _pearson(_ranks(orders[0][ours]), ranks)
        ours, theirs = _pairs(anomalies[0], anomalies[1], lag)
        adjusted, _ = _pearson(anomalies[0][ours], anomalies[1][theirs])
        lags.append(Lag(lag, pairs, pearson, spearman, adjusted, highest_at))
    return lags


def is_constant(known: Values) -> bool:
    if not len(known):
        return True
    noise = _NOISE * np.abs(known[0])
    # The last value nearly always settles it.
    return bool(np.abs(known[-1] - known[0]) <= noise and np.abs(known - known[0]).max() <= noise)


def _pairs(pollutant: Values, other: Values, lag: int) -> tuple[Ints, Ints]:
    length, ours, theirs = max(0, len(other) - abs(lag)), max(lag, 0), max(-lag, 0)
    is_gap = np.isnan(pollutant[ours : ours + length]) | np.isnan(other[theirs : theirs + length])
    places = np.flatnonzero(~is_gap)
    return places + ours, places + theirs


def _pearson(pollutant: Floats, other: Values) -> tuple[float, float]:
    """Against a bearing, it is the multiple correlation with its cosine and sine: from 0 to 1."""
    if len(other) < LEAST_PAIRS or is_constant(pollutant) or is_constant(other):
        return np.nan, np.nan
    ours, theirs = pollutant - pollutant.mean(), other - other.mean()
    if not np.iscomplexobj(other):
        return float(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs)), np.nan
    parts = np.array([theirs.real, theirs.imag])
    north, east = weights = np.linalg.pinv(parts @ parts.T, _NOISE) @ (parts @ ours)
    strength = np.linalg.norm(weights @ parts) / np.linalg.norm(ours)
    return float(strength), float(np.degrees(np.arctan2(east, north)).round() % 360)


def _order(values: Values) -> Ints:
    """Each value's place among the distinct ones, so that no lag has to sort them again."""
    if np.iscomplexobj(values):
        values = np.angle(values, deg=True).round(6) % 360
    # Means of the same value differ in their last bits, and must still tie.
    fractions, exponents = np.frexp(values)
    return np.unique(np.ldexp(fractions.round(12), exponents), return_inverse=True)[1]


def _ranks(order: Ints) -> Floats:
    counts = np.bincount(order)
    ranks: Floats = (counts.cumsum() - (counts - 1) / 2)[order]
    return ranks


def _anomalies(values: Values, step_h: int) -> Values:
    """Less the usual value for that time of day in that season, and then for that time of week."""
    if np.iscomplexobj(values):
        north, east = (np.where(np.isnan(values), np.nan, v) for v in (values.real, values.imag))
        return _anomalies(north, step_h) + 1j * _anomalies(east, step_h)
    if step_h < 24 and 24 % step_h:
        return np.full(len(values), np.nan)
    a_day, window = max(1, 24 // step_h), _USUAL_DAYS if step_h <= 24 else _USUAL_PERIODS
    padded = np.append(values, np.full(-len(values) % a_day, np.nan))
    days = pd.DataFrame(padded.reshape(-1, a_day))
    usual = days.rolling(window, center=True, min_periods=min(window, 15) // 2 + 1).mean()
    left = pd.Series((days - usual).to_numpy().ravel()[: len(values)])
    if step_h <= 24:
        weeks = left.groupby(np.arange(len(left)) % (7 * a_day))
        left = (left - weeks.transform("mean")).where(weeks.transform("count") >= _LEAST_WEEKS)
    is_noise = left.abs() <= _NOISE * np.nanmax(np.abs(values), initial=0)
    return left.mask(is_noise, 0).to_numpy()
