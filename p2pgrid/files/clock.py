"""From a file's times to UTC starts of periods. Every choice holds for the whole file."""

import re
from collections import Counter
from datetime import tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from p2pgrid.files import cells, offsets, stamps
from p2pgrid.files.cells import CellError
from p2pgrid.files.measures import fold
from p2pgrid.files.sheet import Cells, Part, Sheet
from p2pgrid.model.datasets import FileOptions
from p2pgrid.model.errors import UserError
from p2pgrid.model.rows import PERIOD, Floats, Ints
from p2pgrid.model.sums import DAY_S, HOUR_S
from p2pgrid.model.times import DAY_US, EARLIEST_US, HOUR_US, LATEST_US, SECOND_US

_DURATION = re.compile(r"(\d*) *-?(min|h|day|week)", re.IGNORECASE)
_SECONDS = {"min": 60, "h": HOUR_S, "day": DAY_S, "week": 7 * DAY_S}


def zone_named(name: str, option: str = "--timezone") -> tzinfo:
    try:
        return offsets.spelled(name) or ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise UserError(f"{option} {name!r} is no zone such as Europe/Rome or +01:00") from error


class Clock:
    """Hears of every part in `survey_dates`, then in `survey_spacing`, and is then settled."""

    def __init__(self, sheet: Sheet, options: FileOptions, first: Part) -> None:
        self._sheet, self._options, layout = sheet, options, sheet.layout
        self.columns = sheet.roles["time"]
        headings = [fold(sheet.header.headings[column]) for column in self.columns]
        self._has_hours = headings[-1] == "hour"
        self._has_fractions = False
        if len(self.columns) == 2 and "time" in headings[1]:
            clocks = first.cells(self.columns[1]).distinct
            if not any(map(stamps.TIME_OF_DAY.match, clocks)):
                self.columns = self.columns[1:]
            # Two decimals could be minutes.
            self._has_fractions = bool(cells.first_like(clocks, r"^0[.,]\d{3}"))
        titles = " ".join(cell for row in sheet.header.titles for cell in row).lower()
        if statistic := re.search(r"(running|daily|monthly|annual) (max|min)|running mean", titles):
            sheet.note(f"its title says {statistic[0]!r}, but its values are kept as plain means")
        self._is_utc = any(re.search("utc|gmt", heading) for heading in headings)
        says_gmt = "gmt" in titles and not re.search(
            r"gmt *[+\-\u2212] *[0:]*[1-9]|\bbst\b", titles
        )
        self._is_zone_known = self._is_utc or bool(layout.zone) or says_gmt
        self._zone_name = "UTC" if self._is_utc else options.timezone or layout.zone or "UTC"
        self._zone = zone_named(self._zone_name)
        self._is_hour_ending = layout.stamps == "end" or bool(re.search("hour.ending", titles))
        self._is_ending = self._is_hour_ending or headings[-1] == "endtime"
        self._are_dates = headings == ["date"] and not (
            _is_stamped(first, self.columns)
            or cells.first_like(first.cells(*self.columns).distinct, r":|^\d{9}")
        )
        self._dates: dict[tuple[int, int], UserError] = {}
        self._are_dotted, self._is_day_first = True, True
        self._has_hour_zero = self._has_bare_times = self.has_time_of_day = False
        self._gaps = Counter[int]()
        self._spans_us: dict[str, tuple[int, int]] = {}
        # Whether one time of a station may be in two parts.
        self.parts_overlap = False
        self._anchors: dict[str, int] = {}
        self._are_days_apart = True
        self._step_us = self._previous_us = 0
        self._period_s = layout.period_s

    def survey_dates(self, part: Part) -> None:
        if self._has_hours:
            self._has_hour_zero |= not {"0", "00"}.isdisjoint(part.cells(self.columns[-1]).distinct)
        if _is_stamped(part, self.columns[:1]):
            return
        found = part.cells(self.columns[0])
        if not cells.first_like(found.distinct, r"^\d\d?[/.-]"):
            return
        # One time stands for each date, whose spelling has up to ten characters.
        dates = pd.Series(found.distinct).str[:11].drop_duplicates()
        for index in dates.index:
            if not (date := stamps.DAY_AND_MONTH.match(found.distinct[index])):
                continue
            if date[2] == "-" and len(date[4]) == 2 and not self._options.date_order:
                problem = "could be year first: write the year in full, or say --date-order"
                raise part.fault(found.which == index, f"time {date.string!r} {problem}")
            self._are_dotted &= date[2] == "."
            if (pair := (int(date[1]), int(date[3]))) not in self._dates:
                self._dates[pair] = part.fault(
                    found.which == index,
                    f"time {date.string!r} could be day or month first: "
                    "say --date-order day or --date-order month",
                )

    def settle_dates(self) -> None:
        order, usual = self._options.date_order, self._sheet.layout.date_order
        firsts, seconds = ({pair[side] for pair in self._dates} for side in (0, 1))
        unclear = next((error for (a, b), error in self._dates.items() if a != b), None)
        if order and not self._dates:
            self._sheet.note("--date-order does not apply, since no date could be read two ways")
        elif not order and unclear:
            # A spreadsheet may have turned a publisher's dates round, and then days look monthly.
            days, months = (firsts, seconds) if usual == "day" else (seconds, firsts)
            if max(firsts) > 12 or max(seconds) > 12:
                order = "day" if max(firsts) > 12 else "month"
            elif self._are_dotted or (usual and len(days) >= len(months)):
                order = "day" if self._are_dotted else usual
                self._sheet.note(f"dates are taken as {order} first, unless --date-order says not")
            else:
                raise unclear
        self._is_day_first = order != "month"
        if self._has_hours and not (self._has_hour_zero or self._options.stamps or self._is_ending):
            raise UserError(
                f"{self._sheet.path} has dates alone and a column 'hour' with no hour 0: "
                "say --stamps start or --stamps end"
            )

    def survey_spacing(self, part: Part, names: list[str], stations: Ints) -> None:
        times_us, is_zoned = self._stamped(part)
        self._has_bare_times |= not is_zoned.all()
        self.has_time_of_day |= bool((times_us % DAY_US).any())
        self._survey_spans(names, stations, times_us)
        anchors = np.empty(len(names), np.int64)
        anchors[stations] = times_us
        known = [self._anchors.setdefault(n, int(t)) for n, t in zip(names, anchors, strict=True)]
        self._are_days_apart &= not ((times_us - np.array(known)[stations]) % DAY_US).any()
        if self._are_days_apart or self._stamps == "end" or not self._sheet.layout.is_plain:
            order = np.lexsort([times_us, stations])
            gaps = np.diff(times_us[order])[np.diff(stations[order]) == 0]
            self._gaps.update(dict(Counter(gaps[gaps > 0].tolist()).most_common(50)))

    def _survey_spans(self, names: list[str], stations: Ints, times_us: Ints) -> None:
        spans = pd.Series(times_us).groupby(stations).agg(["min", "max"])
        for number, first_us, last_us in spans.itertuples():
            start_us, end_us = self._spans_us.get(names[number], (LATEST_US, EARLIEST_US))
            self.parts_overlap |= first_us <= end_us and last_us >= start_us
            self._spans_us[names[number]] = min(start_us, first_us), max(end_us, last_us)

    @property
    def _stamps(self) -> str:
        return self._options.stamps or ("end" if self._is_ending else "start")

    @property
    def _states_period(self) -> bool:
        sheet = self._sheet
        return "duration" in sheet.roles or PERIOD in map(str.lower, sheet.header.headings)

    def settle(self) -> str:
        """Returns the convention in words."""
        sheet, options = self._sheet, self._options
        if options.timezone and (self._is_utc or not self._has_bare_times):
            zone_named(options.timezone)
            sheet.note("--timezone does not apply, since the file gives the zone of its times")
        elif self._has_bare_times and not (options.timezone or self._is_zone_known):
            sheet.note("times that name no zone are taken as UTC, unless --timezone says not")
        if not (options.stamps or self.has_time_of_day or len(self.columns) > 1):
            self._is_ending = False  # A date alone names its day.
            if sheet.layout.stamps == "end" and not self._gaps:
                self._period_s = DAY_S
            elif self._are_dates and not (self._gaps or self._period_s or self._states_period):
                # Otherwise the day's value would take the place of its first hour's.
                self._period_s = DAY_S
                sheet.note(f"rows have a date alone, and are taken as means over a day ({PERIOD})")
        self._settle_period()
        if self._stamps == "end" and not self._step_us and "duration" not in sheet.roles:
            raise UserError(f"{sheet.path} has too few times to show how long its periods are")
        zone = self._zone_name if self._has_bare_times else "the zone stated"
        if self._stamps == "start":
            return f"times in {zone} start their periods"
        back = f" by {self._step_us / SECOND_US:g} s" if self._step_us else ""
        return f"times in {zone} end their periods, and are moved back{back}"

    def _settle_period(self) -> None:
        sheet = self._sheet
        step_us, count = max(self._gaps.items(), key=lambda g: (g[1], -g[0]), default=(0, 0))
        is_regular = count > self._gaps.total() / 2
        if self._are_days_apart and step_us and not is_regular and min(self._gaps) < 28 * DAY_US:
            step_us = DAY_US
        if self._is_ending and self._is_hour_ending and (self.has_time_of_day or not step_us):
            step_us = min(step_us or HOUR_US, HOUR_US)
        self._step_us = self._period_s * SECOND_US if self._period_s else step_us
        is_users = sheet.layout.is_plain or not sheet.layout.signs
        is_shown = self._are_days_apart or (not is_users and is_regular and not step_us % HOUR_US)
        if not (self._period_s or self._states_period) and is_shown and self._step_us > HOUR_US:
            self._period_s = step_us // SECOND_US
            span = f"{step_us // HOUR_US} hours"
            span = {"M": "a month", "Y": "a year"}.get(self._calendar_unit, span)
            sheet.note(f"by their spacing, rows are taken as means over {span} ({PERIOD})")

    @property
    def _calendar_unit(self) -> str:
        days = (self._period_s or 0) / DAY_S
        return "M" if 28 < days <= 31 else "Y" if 365 <= days <= 366 else ""

    def read(self, part: Part, series: Ints) -> tuple[Ints, Floats | None]:
        """Starts, and any periods over an hour. Rows of one series have one number in `series`."""
        times_us, is_zoned = self._stamped(part)
        periods_s = np.full(len(part), float(self._period_s or np.nan))
        if columns := self._sheet.roles.get("duration"):
            durations = part.cells(*columns)
            with part.blaming("the duration", durations):
                periods_s = durations.each(_duration_s).astype(np.float64)
        back_us = np.zeros(len(part), np.int64)
        if self._stamps == "end":
            back_us += np.nan_to_num(periods_s * SECOND_US, nan=self._step_us).astype(np.int64)
            # A spreadsheet may show 24:00 as 00:00, and leave the date as it was.
            before_us = np.append(self._previous_us, times_us[:-1])
            is_wrapped = (times_us % DAY_US == 0) & (before_us - times_us == DAY_US - back_us)
            self._previous_us = int(times_us[-1])
            if (is_wrapped := is_wrapped & (back_us < DAY_US / 2)).any():
                times_us = times_us + is_wrapped * DAY_US
                self._sheet.note("00:00 after the last hour of the same date is read as 24:00")
        if unit := self._calendar_unit:
            start = (times_us - (back_us > 0)).astype("M8[us]").astype(f"M8[{unit}]")
            periods_s = ((start + 1).astype("M8[s]") - start.astype("M8[s]")).astype(np.float64)
            back_us = (back_us > 0) * periods_s.astype(np.int64) * SECOND_US
        # Days are counted on the wall clock, and hours in real time.
        whole_days_us = np.where(back_us % DAY_US, 0, back_us)
        times_us, back_us = times_us - whole_days_us, back_us - whole_days_us
        if self._zone_name != "UTC" and not is_zoned.all():
            times_us = self._in_utc(part, times_us, is_zoned, series)
        is_long = periods_s > HOUR_S
        return times_us - back_us, np.where(is_long, periods_s, np.nan) if is_long.any() else None

    def _stamped(self, part: Part) -> tuple[Ints, NDArray[np.bool_]]:
        if _is_stamped(part, self.columns):
            column = part.frame[self.columns[0]]
            exact = column.dt.tz_convert(None).to_numpy() if column.dt.tz else column.to_numpy()
            whole = exact.astype("datetime64[us]")
            times_us: Ints = whole.astype(np.int64)
            part.refuse(
                (whole != exact) | (times_us < EARLIEST_US) | (times_us > LATEST_US),
                "time is empty, finer than a microsecond, or not between 1700 and 2200",
            )
            return times_us, np.full(len(part), column.dt.tz is not None)
        for number in self.columns:
            found = part.cells(number)
            if "" in found.distinct:
                raise part.fault(found.which == found.distinct.index(""), "the time is empty")
        found = part.cells(*self.columns) if len(self.columns) > 1 else found
        if self._has_fractions:
            clocks = part.cells(self.columns[1])
            with part.blaming("time", clocks):
                spelled = Cells(list(map(stamps.as_clock, clocks.distinct)), clocks.which)
            found = part.cells(self.columns[0]).joined(spelled)
        is_unsaid = not (self._options.stamps or self._is_ending)
        if is_unsaid and cells.first_like(found.distinct, "[ T]24(:|$)"):
            self._sheet.note("24:00 suggests that times end their periods: if so, say --stamps end")
        with part.blaming("time", found):
            times_us, is_zoned = stamps.times_us(found.distinct, self._is_day_first)
        return times_us[found.which], is_zoned[found.which]

    def _in_utc(self, part: Part, wall_us: Ints, is_zoned: NDArray[np.bool_], series: Ints) -> Ints:
        wall = pd.DatetimeIndex(wall_us.astype("datetime64[us]"))
        one, other = (
            wall.tz_localize(self._zone, np.full(len(wall), is_summer), "NaT").tz_convert(None)
            for is_summer in (True, False)
        )
        fix = "give the times an offset, or use a fixed one such as --timezone +01:00"
        part.refuse(one.isna() & ~is_zoned, f"clocks in {self._zone_name} skip this time: {fix}")
        early, late = np.sort(
            [one.to_numpy().astype(np.int64), other.to_numpy().astype(np.int64)], 0
        )
        times_us: Ints = np.where(is_zoned, wall_us, early)
        twice = np.flatnonzero((early != late) & ~is_zoned)
        for _, group in pd.Series(twice).groupby([series[twice], wall_us[twice] // DAY_US]):
            # In a series that runs forwards, the repeated hour starts where the clock steps back.
            rows, own = group.to_numpy(), wall_us[series == series[group.iloc[0]]]
            back = np.flatnonzero(np.diff(wall_us[rows]) <= 0)
            if len(back) != 1 or own[-1] < own[0]:
                problem = f"clocks in {self._zone_name} show this time twice: {fix}"
                raise part.fault(np.arange(len(part)) == rows[0], problem)
            times_us[rows[back[0] + 1 :]] = late[rows[back[0] + 1 :]]
        return times_us


def _is_stamped(part: Part, columns: tuple[int, ...]) -> bool:
    return len(columns) == 1 and pd.api.types.is_datetime64_any_dtype(part.frame[columns[0]])


def _duration_s(cell: str) -> float:
    if not (found := _DURATION.match(cell)):
        raise CellError(cell, "is not a fixed one such as 1 hour or 24 hours")
    return int(found[1] or 1) * _SECONDS[found[2].lower()]
