"""Offsets from UTC, as files and users spell them."""

import re
from datetime import timedelta, timezone

PATTERN = "[+-](0?[0-9]|1[0-4])(:?[0-5][0-9])?"
# CST, IST and others mean different things in different countries, so they are left out.
_HOURS = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2},
    **{"EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
    **{"EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8},
}
NAMED = {name: timezone(timedelta(hours=hours)) for name, hours in _HOURS.items()}


def spelled(text: str) -> timezone | None:
    """Such as +01:00 or GMT-6."""
    if not (match := re.fullmatch(f"(?:UTC|GMT)?{PATTERN}", text)):
        return None
    size = timedelta(hours=int(match[1]), minutes=int((match[2] or "0").lstrip(":")))
    return timezone(-size if "-" in text else size)


def parse(text: str) -> timezone:
    if not (offset := spelled(text)):
        raise ValueError(f"{text!r} is not an offset from UTC such as +01:00 or -06:00")
    return offset
