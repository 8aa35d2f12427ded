"""Scoring the methods by hiding each measured series in turn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from p2pgrid.analysis import indexing
from p2pgrid.analysis.imputation.clustering import NO_CLUSTER
from p2pgrid.analysis.imputation.gathering import LEAST_HOURS, Gathered
from p2pgrid.analysis.imputation.methods import Methods
from p2pgrid.analysis.imputation.network import Estimate, Mask, Network, Singles
from p2pgrid.analysis.imputation.question import Progress, Question, Tell
from p2pgrid.model.errors import UserError, some
from p2pgrid.model.rows import Floats, Ints
from p2pgrid.model.times import HOUR_US

ALL_SITES, NO_SITE_TYPE = "all", "not given"


class Evaluation(NamedTuple):
    # A row per pollutant, site type and method: means over the stations.
    summary: pd.DataFrame
    # A row per pollutant, station and method.
    series: pd.DataFrame
    # A row per station: its position, and its cluster or one per pollutant.
    clusters: pd.DataFrame


def evaluate(
    gathered: Gathered,
    question: Question,
    names: Sequence[str],
    tell: Tell,
    progress: Progress = lambda phase, share: None,
) -> Evaluation:
    network = gathered.network
    methods = Methods(network, question, names, tell)
    testing = slice(network.training.stop, None)
    times_us, site_types = network.times_us[testing], _site_types(network)
    # As measured, in the hours that are tested.
    truths = {
        (pollutant, int(station)): values
        for pollutant, panel in network.panels.items()
        for station, values in zip(panel.donors, panel.values[:, testing], strict=True)
        if station in gathered.targets
    }
    jobs = [key for key in truths if key[0] in gathered.pollutants]
    if not jobs:
        raise UserError(
            f"there is nothing to hide: no {' or '.join(gathered.pollutants)} series at "
            f"{some(question.at)} has {question.capture:.0%} capture (--capture)"
        )
    true_days = {key: _daily(key[0], times_us, values[None])[0] for key, values in truths.items()}
    records, unscored = [], []
    for done, (pollutant, station) in enumerate(jobs):
        progress("Hiding each series", done / len(jobs))
        truth = truths[pollutant, station]
        estimates = {
            name: Estimate(*(None if end is None else end[testing] for end in estimate))  # type: ignore[arg-type]
            for name, estimate in methods.estimate(pollutant, station).items()
        }
        values = np.array([truth, *(estimate.values for estimate in estimates.values())])
        # Every method is scored on the same hours.
        is_scored: Mask = np.isfinite(values.sum(axis=0))
        if is_scored.sum() < LEAST_HOURS:
            unscored.append(f"{pollutant} at {network.names[station]}")
            continue
        days = _daily(pollutant, times_us, np.where(is_scored, values, np.nan))
        rest = [
            found for (name, at), found in true_days.items() if at == station and name != pollutant
        ]
        overall = np.where(
            np.isnan(days), np.nan, np.fmax(days, np.fmax.reduce([days[0] * 0, *rest]))
        )
        records += [
            {
                "pollutant": pollutant,
                "station": network.names[station],
                "site_type": site_types[station],
                "method": name,
                **_errors(truth, estimate, is_scored),
                "daqi_agreement": _agreement(overall[0], overall[row]),
                "own_index_agreement": _agreement(days[0], days[row]),
            }
            for row, (name, estimate) in enumerate(estimates.items(), 1)
        ]
    enough = f"{LEAST_HOURS} hours to test on in which another station has a value too"
    if not records:
        raise UserError(f"no series that was asked for has {enough}")
    if unscored:
        tell(f"Not scoring {some(unscored)}, for lack of {enough}.")
    series = pd.DataFrame(records)
    return Evaluation(_summary(series), series, _clusters(gathered, question, methods))


def _site_types(network: Network) -> list[str]:
    """Each is spelled one way, as the methods take them, and none as the whole network is."""
    spellings = {ALL_SITES: f"{ALL_SITES} (as listed)"}
    given = (station.site_type or NO_SITE_TYPE for station in network.stations.values())
    return [spellings.setdefault(name.casefold(), name) for name in given]


def _errors(truth: Singles, estimate: Estimate, is_scored: Mask) -> dict[str, float]:
    measured, imputed = (v[is_scored].astype(np.float64) for v in (truth, estimate.values))
    coverage = np.nan
    if estimate.lower is not None and estimate.upper is not None:
        coverage = ((estimate.lower <= truth) & (truth <= estimate.upper))[is_scored].mean()
    varies = np.ptp(measured) and np.ptp(imputed)
    return {
        "hours": len(measured),
        "rmse": np.sqrt(np.mean((imputed - measured) ** 2)),
        "bias": np.mean(imputed - measured),
        "correlation": np.corrcoef(measured, imputed)[0, 1] if varies else np.nan,
        "coverage": coverage,
    }


def _daily(pollutant: str, times_us: Ints, series: Singles) -> Floats:
    """The pollutant's own DAQI, for each series and each day of the hours."""
    days, hours = np.divmod(times_us // HOUR_US, 24)
    # The day after a spell keeps its running means out of the next spell.
    dates = np.union1d(days, days + 1)
    runs = np.full((len(series), 24 * len(dates)), np.nan)
    runs[:, 24 * np.searchsorted(dates, days) + hours] = series
    return np.array([indexing.daqi_of_hours(pollutant, run) for run in runs])


def _agreement(true: Floats, found: Floats) -> float:
    is_known = ~np.isnan(true)
    return float((true == found)[is_known].mean()) if is_known.any() else np.nan


def _summary(series: pd.DataFrame) -> pd.DataFrame:
    by_type = (
        []
        if set(series["site_type"]) == {NO_SITE_TYPE}
        else [series.sort_values("site_type", kind="stable")]
    )
    both = pd.concat([series.assign(site_type=ALL_SITES), *by_type])
    means = "bias", "correlation", "daqi_agreement", "own_index_agreement", "coverage"
    return both.groupby(["site_type", "pollutant", "method"], sort=False, as_index=False).agg(
        stations=("rmse", "size"),
        rmse=("rmse", "mean"),
        rmse_sd=("rmse", "std"),
        rmse_worst=("rmse", "max"),
        **{name: (name, "mean") for name in means},
    )


def _clusters(gathered: Gathered, question: Question, methods: Methods) -> pd.DataFrame:
    stations = gathered.network.stations
    positions = [station.position or (np.nan, np.nan) for station in stations.values()]
    table = pd.DataFrame(positions, columns=["lat", "lon"])
    table.insert(0, "station", list(stations))
    is_fused = question.clustering == "fused"
    for pollutant in gathered.pollutants[: 1 if is_fused else None]:
        clusters = pd.Series(methods.paper.clusters(pollutant), dtype="Int64")
        table["cluster" if is_fused else f"{pollutant}_cluster"] = clusters.mask(
            clusters == NO_CLUSTER
        )
    return table
