"""The times that spectrometers' software writes, which are mostly by a local clock."""

import re
from datetime import UTC, datetime, timezone
from typing import NamedTuple

from p2pgrid.files import offsets
from p2pgrid.model.times import EARLIEST_US, LATEST_US, to_us

HEADER = "header"
HEADER_AS_UTC = "header taken as UTC"
MODIFIED = "modification time"

_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
# SpectraSuite and OceanView write Java's form: Sat Nov 17 14:36:15 NZDT 2018.
_JAVA = re.compile(rf"({'|'.join(_MONTHS)}) +(\d\d?) (\d\d:\d\d:\d\d) (?:(\S+) )?(\d{{4}})")
_ISO = re.compile(
    r"(\d{4})[-/](\d\d)[-/](\d\d)[T ](\d\d:\d\d:\d\d(?:[.,]\d+)?) ?([A-Z]*[+-][\d:]+|[A-Z]+)?"
)


class UnclearZoneError(Exception):
    pass


class Stamp(NamedTuple):
    # The clock's reading as if it were UTC.
    clock: datetime
    zone: str

    def resolve(self, stated: timezone | None) -> tuple[int, str]:
        """Data time, and how it was found."""
        stated = offsets.NAMED.get(self.zone) or offsets.spelled(self.zone) or stated
        if self.zone and stated is None:
            raise UnclearZoneError(f"the time zone {self.zone} is unclear: say --utc-offset")
        time_us = to_us(self.clock.replace(tzinfo=stated or UTC))
        return time_us, HEADER if stated else HEADER_AS_UTC


def find(text: str) -> Stamp | None:
    if match := _JAVA.search(text):
        month, day, time, zone, year = match.groups("")
        month = str(_MONTHS.index(month) + 1)
    elif match := _ISO.search(text):
        year, month, day, time, zone = match.groups("")
    else:
        return None
    try:
        clock = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{time}Z")
    except ValueError:
        return None
    if zone in ("AM", "PM"):
        clock, zone = clock.replace(hour=clock.hour % 12 + 12 * (zone == "PM")), ""
    return Stamp(clock, zone) if EARLIEST_US < to_us(clock) < LATEST_US else None
