"""Keeping a sensor going, whatever it does, and saying how it is."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from typing import Any

import structlog
import trio

from p2pgrid.model.errors import UserError, describe
from p2pgrid.model.flags import FLAG, WARM_UP
from p2pgrid.model.quantities import POLLUTANTS, label
from p2pgrid.model.rows import MAX_MAGNITUDE, is_column_name
from p2pgrid.sensors.config import MAX_NAME_CHARS, Command, Live, Plugin
from p2pgrid.sensors.driver import Reading, Sample, Samples, SensorError, flagging

Recorder = Callable[[list[Sample]], Awaitable[None]]

_MAX_PAUSE_S = 15
_HUNG_AFTER_S = 30
_QUIET_S = 1800, 3 * 3600
_GARBLED_LINES = 20


class Sensor(ABC):
    def __init__(self, name: str, config: Live) -> None:
        self.name, self.config = name, config
        self._log = structlog.get_logger().bind(sensor=name)
        self._problem: str | None = None
        # The other drivers know better when their device is warm.
        self._warm_up_s = config.warm_up_s if isinstance(config, Command | Plugin) else 0
        self._opened_at = 0.0
        self.readings = self.rejected = 0
        self.latest_at: float | None = None
        self._started_at: float | None = None
        self._longest_gap_s = 0.0

    @property
    def problem(self) -> str | None:
        return self._problem

    @property
    def silence(self) -> str | None:
        """A program can hang, or print only errors, and never stop."""
        since = self.latest_at or self._started_at
        quiet_s = trio.current_time() - since if since else 0
        least_s, most_s = _QUIET_S
        usual_s = min(max(3 * (self._longest_gap_s or most_s), least_s), most_s)
        is_garbled = not self.readings and self.rejected >= _GARBLED_LINES
        return f"no reading for {quiet_s / 60:.0f} min" if quiet_s > usual_s or is_garbled else None

    def describe(self, latest: Mapping[str, float | str]) -> dict[str, Any]:
        age_s = None if self.latest_at is None else round(trio.current_time() - self.latest_at, 1)
        numbers = {k: v for k, v in latest.items() if not isinstance(v, str) and not math.isnan(v)}
        main = [name for name in numbers if name in (*POLLUTANTS, "temp", "rh")]
        return {
            "name": self.name,
            "driver": self.config.driver,
            "readings": self.readings,
            "rejected": self.rejected,
            "age_s": age_s,
            "latest": numbers | {k: v for k, v in latest.items() if isinstance(v, str)},
            "summary": ", ".join(
                f"{label(name)} {numbers[name]:g}"
                + (f" ({latest[name + FLAG]})" if name + FLAG in latest else "")
                for name in main or list(numbers)[:4]
            ),
            "problem": self.problem,
        }

    @abstractmethod
    async def _run_once(self, record: Recorder) -> str:
        """Returns why it stopped."""

    async def run(self, record: Recorder) -> None:
        """Starts it again whenever it stops, more slowly if it keeps stopping."""
        pause_s, self._started_at = 1, trio.current_time()
        while True:
            self._opened_at = trio.current_time()
            problem = await self._run_once(record)
            if problem != self._problem:
                self._log.warning("sensor stopped", problem=problem)
            self._problem = problem
            pause_s = 1 if trio.current_time() - self._opened_at > 4 * _MAX_PAUSE_S else pause_s
            await trio.sleep(pause_s)
            pause_s = min(2 * pause_s, _MAX_PAUSE_S)

    async def _take(self, samples: list[Sample], record: Recorder) -> None:
        is_warm = trio.current_time() >= self._opened_at + self._warm_up_s
        good = []
        for sample in samples:
            if values := _tidy(sample):
                flags = sample.flags if is_warm else {**sample.flags, **flagging(values, WARM_UP)}
                good.append(Sample(values, flags, sample.age_s))
            else:
                self.reject("a frame or line was unreadable")
        if good:
            self.readings += len(good)
            if self.latest_at:
                self._longest_gap_s = max(self._longest_gap_s, trio.current_time() - self.latest_at)
            self._problem, self.latest_at = None, trio.current_time()
            await record(good)

    def reject(self, why: str) -> None:
        self.rejected += 1
        if self.rejected.bit_count() == 1:  # Powers of two: noise cannot fill the log.
            self._log.warning("reading skipped", why=why, count=self.rejected)


def _tidy(sample: Sample) -> Reading:
    """A missing value stays only if a flag says why."""
    return {
        name.strip(): value
        for name, value in sample.values.items()
        if is_column_name(name.strip()) and len(name) <= MAX_NAME_CHARS
        if abs(value) < MAX_MAGNITUDE or (math.isnan(value) and name in sample.flags)
    }


class DeviceSensor(Sensor):
    """A driver on a thread of its own, so that however it blocks or fails, nothing else does."""

    def __init__(self, name: str, config: Live, start: Callable[[], Samples]) -> None:
        super().__init__(name, config)
        self._start = start
        self._heard_at: float | None = None

    @property
    def problem(self) -> str | None:
        silent_s = 0 if self._heard_at is None else time.monotonic() - self._heard_at
        return (
            f"its driver has hung for {silent_s:.0f} s"
            if silent_s > _HUNG_AFTER_S
            else self._problem
        )

    async def _run_once(self, record: Recorder) -> str:
        def pump() -> str:
            try:
                with closing(self._start()) as samples:
                    for sample in samples:
                        trio.from_thread.check_cancelled()
                        self._heard_at = time.monotonic()
                        if sample:
                            trio.from_thread.run(self._take, [sample], record)
            except (SensorError, UserError) as error:
                return str(error)
            except OSError as error:
                return describe(error)
            except (Exception, SystemExit) as error:
                return f"its driver failed: {error!r}"
            return "its driver ended"

        self._heard_at = time.monotonic()
        problem = await trio.to_thread.run_sync(
            pump, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
        )
        self._heard_at = None
        return problem
