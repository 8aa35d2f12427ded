"""Writing a table of results. Its times are dates, and any text in it may be a user's."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from p2pgrid.files.atomic import replacing
from p2pgrid.files.export import check_table as check
from p2pgrid.files.export import text_cell

__all__ = ["as_csv", "check", "records", "write"]


def write(table: pd.DataFrame, path: Path) -> None:
    with replacing(path) as draft:
        if path.suffix.lower() == ".parquet":
            dates = {name: table[name].dt.date for name in _dates(table)}
            table.assign(**dates).to_parquet(draft, index=False)
            return
        draft.write_text(as_csv(table), encoding="utf-8", newline="")


def as_csv(table: pd.DataFrame) -> str:
    columns = [[name, *_cells(table[name])] for name in table.columns]
    return "".join(",".join(row) + "\n" for row in zip(*columns, strict=True))


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as JSON holds them, with None for what is missing."""
    dates = {name: table[name].astype("str") for name in _dates(table)}
    rows: list[dict[str, Any]] = json.loads(table.assign(**dates).to_json(orient="records"))
    return rows


def _dates(table: pd.DataFrame) -> list[str]:
    return list(table.select_dtypes("datetime").columns)


def _cells(column: "pd.Series[Any]") -> list[str]:
    cells = column.astype("str").fillna("").tolist()
    return cells if pd.api.types.is_numeric_dtype(column) else list(map(text_cell, cells))
