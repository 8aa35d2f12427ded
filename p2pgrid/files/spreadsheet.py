"""Keeping text as text in a CSV file: a spreadsheet would run a cell that starts like a formula."""

import re

_FORMULA = re.compile(r"'*(?![+-][0-9]+(\.[0-9]+)?\Z)[=+\-@\t\r]")


def escape(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
