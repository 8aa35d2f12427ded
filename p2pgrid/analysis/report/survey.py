"""One pass over the readings, for what their means do not say: flags and status."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from p2pgrid.model import flags
from p2pgrid.model.datasets import Selection
from p2pgrid.model.rows import PERIOD, UNDATED, Table
from p2pgrid.model.sums import DAY_S
from p2pgrid.model.times import HOUR_US
from p2pgrid.source import Source

# A thin link's details are stored beside their mean, so nothing is lost with them.
LOSING = flags.EXCLUDING - {flags.DETAIL}
_STATUSES = frozenset({flags.RATIFIED, flags.PROVISIONAL})
_KEYS = ["station", "hour", "word"]

# By station and quantity: the commonest word of each hour that has one, by hours since 1970.
Words = dict[tuple[str, str], "pd.Series[str]"]


class Survey(NamedTuple):
    flagged: Words
    statuses: Words


def take(source: Source, selection: Selection) -> Survey:
    quantities = selection.quantities
    flagged: dict[str, list[pd.DataFrame]] = {name: [] for name in quantities}
    statuses: dict[str, list[pd.DataFrame]] = {name: [] for name in quantities}
    having = tuple(name + end for name in quantities for end in (flags.FLAG, flags.STATUS))
    for stations, rows in source.tables(selection._replace(having=having)):
        is_dated = rows.numbers(UNDATED) != 1
        table = Table(stations[is_dated], rows[is_dated])
        for name in quantities:
            flagged[name].append(_counts(table, name + flags.FLAG, LOSING))
            statuses[name].append(_counts(table, name + flags.STATUS, _STATUSES))
    return Survey(_commonest(flagged), _commonest(statuses))


def _counts(table: Table, column: str, wanted: frozenset[str]) -> pd.DataFrame:
    stations, rows = table
    which, texts = pd.factorize(rows.texts(column))
    firsts = [next((w for w in text.lower().split() if w in wanted), "") for text in texts]
    words = np.array([*firsts, ""], object)[which]
    places = np.flatnonzero(words != "")
    # A publisher's daily mean stands for the 24 hours of the UTC day that has most of it.
    is_daily = rows.numbers(PERIOD)[places] == DAY_S
    hours = rows.times_us[places] // HOUR_US
    hours, spans = np.where(is_daily, (hours + 12) // 24 * 24, hours), np.where(is_daily, 24, 1)
    hours = np.repeat(hours - spans.cumsum() + spans, spans) + np.arange(spans.sum())
    places = np.repeat(places, spans)
    found = pd.DataFrame({"station": stations[places], "hour": hours, "word": words[places]})
    return found.assign(count=1).groupby(_KEYS, as_index=False).sum()


def _commonest(parts: dict[str, list[pd.DataFrame]]) -> Words:
    words: Words = {}
    for name, counts in parts.items():
        totals = pd.concat(counts).groupby(_KEYS, as_index=False).sum()
        best = totals.sort_values("count", ascending=False, kind="stable")
        for station, rows in best.drop_duplicates(_KEYS[:2]).groupby("station"):
            words[str(station), name] = rows.set_index("hour")["word"]
    return words
