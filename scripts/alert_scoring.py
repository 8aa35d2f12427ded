"""Plays series through the detector and through fixed thresholds, and scores their alerts."""

from itertools import product
from typing import NamedTuple

import numpy as np

from p2pgrid.mining.detector import Detector
from p2pgrid.model.health import LIMITS
from p2pgrid.model.sums import DAY_S

WINDOW_S = 300
MONTH_S = 30 * DAY_S
WRONG_VERDICTS = 0.1


def detect(series, operator=None):
    """Whether an alert is open, by site and window.

    With `operator`, a random generator, each alert gets a verdict as it ends, and a miss gets none.
    """
    sites, windows, _ = series.values.shape
    detectors = [Detector(series.quantity, WINDOW_S) for _ in range(sites)]
    is_true, cases = Truth([series]).is_true.reshape(sites, -1), [[] for _ in range(sites)]
    is_open, began = [[False] * windows for _ in range(sites)], [0] * sites
    for window in range(windows):
        start_us = window * series.step_s * 1_000_000
        sightings = [
            detector.look(start_us, values) if values[0] == values[0] else None
            for detector, values in zip(detectors, series.values[:, window].tolist(), strict=True)
        ]
        for site, sighting in enumerate(sightings):
            if sighting is None:
                is_open[site][window] = is_open[site][window - 1]
                continue
            asked = () if sighting.level == "normal" else series.nearby[site]
            nearby = [sightings[other].evidence for other in asked if sightings[other]]
            judgement = detectors[site].resolve(sighting, nearby)
            if judgement.is_event:
                is_open[site][window] = True
                if not cases[site]:
                    began[site] = window
                cases[site].append(judgement.case)
            elif cases[site]:
                if operator:
                    is_wrong = operator.random() < WRONG_VERDICTS
                    verdict = is_true[site, began[site] : window].any() != is_wrong
                    detectors[site].reward(cases[site], verdict)
                cases[site] = []
    return np.array(is_open)


def joined(arrays, gap):
    """Every site's windows end to end, with one `gap` after each, so that no alert spans two."""
    return np.concatenate([np.append(site, gap) for array in arrays for site in array])


class Score(NamedTuple):
    recall: float
    # The median, from an episode's first window to the first with an alert.
    delay_s: float
    # These are per station-month.
    false: float
    false_with_smog: float
    missed: float
    alerts: float
    open_share: float


class Truth:
    def __init__(self, many):
        self.step_s = many[0].step_s
        self.is_present = joined([np.isfinite(x.values[:, :, 0]) for x in many], False)
        spans, offset = [], 0
        for series in many:
            sites, windows, _ = series.values.shape
            for site, first, end in series.episodes:
                spans.append([offset + site * (windows + 1) + x for x in (first, end)])
            offset += sites * (windows + 1)
        self.spans = np.array(spans, int).reshape(-1, 2)
        self.is_episode = np.zeros(offset, bool)
        for first, end in spans:
            self.is_episode[first:end] = True
        self.is_true = self.is_episode | joined([x.is_smog for x in many], False)
        self._inside = np.concatenate([np.arange(*span) for span in spans] or [np.zeros(0, int)])
        lengths = self.spans[:, 1] - self.spans[:, 0]
        self._firsts = np.cumsum(lengths) - lengths

    def caught(self, is_open):
        if not len(self.spans):
            return np.zeros(0, bool)
        return np.logical_or.reduceat(is_open[self._inside], self._firsts)

    def score(self, is_open, during=True):
        """`during` keeps the alerts and episodes that start in the windows that it marks."""
        during = np.broadcast_to(during, is_open.shape)
        edges = np.flatnonzero(np.diff(is_open, prepend=False)).reshape(-1, 2)
        edges = edges[during[edges[:, 0]]]
        months = (self.is_present & during).sum() * self.step_s / MONTH_S

        def total(marks):
            counts = np.concatenate([[0], np.cumsum(marks)])
            return counts[edges[:, 1]] - counts[edges[:, 0]]

        def false(is_true):
            # Each needless day counts again, or an alert that never closed would be perfect.
            days = total(~is_true & self.is_present) * self.step_s // DAY_S
            return ((total(is_true) == 0).sum() + days.sum()) / months

        caught = self.caught(is_open)[during[self.spans[:, 0]]]
        delays = [is_open[a:b].argmax() for a, b in self.spans if is_open[a:b].any()]
        return Score(
            caught.sum() / max(1, len(caught)),
            np.median(delays or [0]) * self.step_s,
            false(self.is_true),
            false(self.is_episode),
            (~caught).sum() / months,
            len(edges) / months,
            is_open[self.is_present & during].mean(),
        )


class Rule(NamedTuple):
    statistic: str
    # For how many windows running it must be above the threshold.
    held: int
    # The alert closes after 15 minutes below this share of the threshold.
    release: float
    threshold: float = 0.0


class Thresholds:
    def __init__(self, many):
        self.truth = Truth(many)
        self.limit = LIMITS[many[0].quantity].concentration
        has_several = many[0].values.shape[2] > 1
        self.statistics = {
            name: joined([getattr(np, name)(x.values, axis=2) for x in many], -np.inf)
            for name in (["mean", "max", "median"] if has_several else ["mean"])
        }
        self._prepared = None, None

    def alerts(self, rule):
        if self._prepared[0] != rule[:2]:
            values = self.statistics[rule.statistic]
            lowest = np.min([np.roll(values, n) for n in range(rule.held)], axis=0)
            linger = 900 // self.truth.step_s + 1
            highest = np.max([np.roll(values, n) for n in range(linger)], axis=0)
            highest[values == -np.inf] = -np.inf
            self._prepared = rule[:2], (lowest, highest)
        lowest, highest = self._prepared[1]
        above = np.flatnonzero(lowest >= rule.threshold)
        is_calm = highest < rule.release * rule.threshold
        calms = np.flatnonzero(is_calm[1:] & ~is_calm[:-1]) + 1
        ends, firsts = np.unique(calms[np.searchsorted(calms, above)], return_index=True)
        is_open = np.zeros(len(lowest), bool)
        for first, end in zip(above[firsts], ends, strict=True):
            is_open[first:end] = True
        return is_open

    def score(self, rule):
        return self.truth.score(self.alerts(rule))

    def best(self, recall, holds):
        """The rule with the fewest false alerts, of those that reach this recall."""
        scored = []
        for shape in product(self.statistics, holds, (1.0, 0.7, 0.4)):
            low, high = 0.05 * self.limit, 10 * self.limit
            for _ in range(10):
                middle = np.sqrt(low * high)
                is_enough = self.truth.caught(self.alerts(Rule(*shape, middle))).mean() >= recall
                low, high = (middle, high) if is_enough else (low, middle)
            score = self.score(Rule(*shape, low))
            scored.append((score.recall < recall, score.false, Rule(*shape, low)))
        return min(scored)[2]
