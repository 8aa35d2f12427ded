"""The index again, with the imputed values that a source holds."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from p2pgrid.analysis import frames, indexing
from p2pgrid.model import flags
from p2pgrid.model.datasets import Selection
from p2pgrid.model.errors import UserError
from p2pgrid.model.indices import Standard
from p2pgrid.model.rows import Column, Rows, Table
from p2pgrid.source import Source

WITH_IMPUTED = "_with_imputed"


def both_ways(
    source: Source, standard: Standard, selection: Selection, means: Mapping[str, pd.DataFrame]
) -> pd.DataFrame:
    """The measured index's columns stay as they are, and the others are named as imputed."""
    pollutants = list(means["1h"].filter(standard.pollutants).columns)
    having = tuple(name + flags.FLAG for name in pollutants)
    parts = source.tables(selection._replace(quantities=tuple(pollutants), having=having))
    imputed = frames.to_frame(_only_imputed(part, pollutants) for part in parts)
    if not len(imputed):
        raise UserError(
            f"{source.name} holds no imputed values there. "
            "Run p2pgrid impute first, and give aqi the table that it writes"
        )
    filled = dict(means, **{"1h": indexing.filled(means["1h"], imputed)})
    if "1d" in means:
        filled["1d"] = indexing.filled(means["1d"], indexing.daily_means(filled["1h"], pollutants))
    fuller = indexing.daily_index(standard, filled)
    days = indexing.daily_index(standard, means, among=filled)
    concentrations = [name + indexing.CONCENTRATION for name in standard.pollutants]
    is_changed = fuller[concentrations].fillna(np.inf) != days[concentrations].fillna(np.inf)
    added = fuller[["index", "band", *standard.pollutants]].add_suffix(WITH_IMPUTED)
    added.insert(2, "imputed", indexing.names(is_changed.set_axis(standard.pollutants, axis=1)))
    return days.join(added)


def _only_imputed(table: Table, pollutants: list[str]) -> Table:
    stations, rows = table
    columns: dict[str, Column] = {
        # With any other flag, it has been withdrawn.
        name: np.where(rows.texts(name + flags.FLAG) == flags.IMPUTED, rows.numbers(name), np.nan)
        for name in pollutants
    }
    is_kept = np.flatnonzero(~np.isnan(list(columns.values())).all(axis=0))
    return Table(stations[is_kept], Rows(rows.times_us, columns)[is_kept])
