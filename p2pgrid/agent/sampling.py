"""From a node's sensors into its spool, and the node's data time."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import structlog
import trio

from p2pgrid.agent.config import CommandConfig, NodeConfig
from p2pgrid.agent.driver import Driver
from p2pgrid.files import packed
from p2pgrid.model.errors import UserError, needs_extra
from p2pgrid.model.rows import Column, Rows
from p2pgrid.model.settings import ReplaySettings
from p2pgrid.model.times import END_OF_TIME_US
from p2pgrid.protocol.events import DataTime, OwnTime, Sampled
from p2pgrid.protocol.node import Node
from p2pgrid.sensors import replay
from p2pgrid.sensors.cleaning import Cleaner, Reading
from p2pgrid.sensors.clock import MachineClock
from p2pgrid.sensors.command import CommandSensor
from p2pgrid.spool.store import Spool

_CLOCK_TICK_S = 1.0
_GPS_TIME = "gps_time"
# Writes that may wait in memory while the spool cannot take them.
_MAX_UNWRITTEN = 3600


class Recording(NamedTuple):
    path: Path
    # Taken from the content, so that playing a file again, even from an empty spool, adds nothing.
    stream: bytes
    batches: Callable[[], Iterable[Rows]]


def open_sensors(folder: Path, config: NodeConfig, station: str) -> list[CommandSensor | Recording]:
    return [
        CommandSensor(sensor.command, folder)
        if isinstance(sensor, CommandConfig)
        else _open_recording(folder / sensor.file, station)
        for sensor in config.sensors
    ]


def _open_recording(path: Path, station: str) -> Recording:
    if path.suffix == packed.SUFFIX:
        return Recording(path, _stream_of(path.read_bytes()), partial(packed.read, path))
    with needs_extra("analysis", f"replaying {path.name}"):
        from p2pgrid.files.tidy import read_table
    rows = read_table(path, tell=structlog.get_logger().warning).by_station().get(station)
    if rows is None:
        raise UserError(f"{path} has no rows for the station {station}")
    return Recording(path, _stream_of(packed.encode(rows)), rows.batches)


def _stream_of(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()


class Sampler:
    def __init__(
        self,
        driver: Driver[Node],
        spool: Spool,
        sensors: list[CommandSensor | Recording],
        timetable: ReplaySettings | None,
        clock: MachineClock,
    ) -> None:
        self._driver = driver
        self._spool = spool
        self._lane = driver.lanes["spool"]
        self._timetable = timetable
        self._clock = clock
        self._cleaner = Cleaner()
        self.commands = [sensor for sensor in sensors if isinstance(sensor, CommandSensor)]
        self._recordings = {s.stream: s for s in sensors if isinstance(s, Recording)}
        # Data time may not pass how far a replay has come, nor a reading that is not yet spooled.
        self._played_to_us = dict.fromkeys(self._recordings, -END_OF_TIME_US)
        self._unwritten_us: deque[int] = deque()
        self._written = trio.Event()
        self.is_live = bool(self.commands) or not (timetable or self._recordings)
        # The time of day at which the machine started, once it is known.
        self._boot_time_us: int | None = None
        self.unspooled = 0

    async def run(self) -> None:
        self._clock.not_before_us = await self._lane.call(self._spool.latest_us)
        latest = await self._lane.call(partial(self._spool.latest_rows, 1))
        span_us = self._driver.node.clouds.basis.recent_span_us
        since_us = self._clock.not_before_us - span_us if self.is_live else -END_OF_TIME_US
        times_us = await self._lane.call(partial(self._spool.times_since, since_us))
        self._driver.handle(Sampled(times_us, latest.last_position))
        async with trio.open_nursery() as nursery:
            for recording in self._recordings.values():
                nursery.start_soon(self._replay, recording)
            for command in self.commands:
                nursery.start_soon(command.run, partial(self._record_live, os.urandom(8)))
            if self.is_live:
                await self._keep_time()
            self._report_time()

    @property
    def now_us(self) -> int | None:
        boot_time_us = self._boot_time_us
        return None if boot_time_us is None else boot_time_us + self._clock.since_boot_us()

    async def _keep_time(self) -> None:
        span_us = self._driver.node.clouds.basis.recent_span_us
        while True:
            self._driver.handle(OwnTime(*self._clock.read()))
            time_us, trust = self._driver.node.clock.read()
            boot_time_us = time_us - self._clock.since_boot_us() if trust else None
            self._boot_time_us = boot_time_us
            date_some = partial(self._spool.date_some, self._clock.boot, boot_time_us)
            while self._spool.undated and len(rows := await self._lane.call(date_some)):
                recent = rows.between(time_us - span_us, END_OF_TIME_US)
                self._driver.handle(Sampled(recent.times_us))
            if self.unspooled and not self._lane.problem:
                lost, self.unspooled = self.unspooled, 0
                await self._lane.call(partial(self._spool.count_loss, "a failing disk", lost))
            self._report_time()
            await trio.sleep(_CLOCK_TICK_S)

    def _report_time(self) -> None:
        limit_us = self.now_us if self.is_live else END_OF_TIME_US
        if limit_us is not None:
            oldest_unwritten = [self._unwritten_us[0]] if self._unwritten_us else []
            held_at = [*self._played_to_us.values(), *oldest_unwritten]
            self._driver.handle(DataTime(min([limit_us, *held_at])))

    async def _record_live(self, stream: bytes, readings: list[Reading]) -> None:
        since_boot_us, now_us = self._clock.since_boot_us(), self.now_us
        for reading in readings:
            if _GPS_TIME in reading:
                self._clock.hear_gps(reading.pop(_GPS_TIME))
        readings = [c for reading in readings if (c := self._cleaner.clean(reading, since_boot_us))]
        if len(self._unwritten_us) >= _MAX_UNWRITTEN:
            self.unspooled += len(readings)
        elif readings:
            names = dict.fromkeys(name for reading in readings for name in reading)
            columns: dict[str, Column] = {
                n: np.array([r.get(n, np.nan) for r in readings]) for n in names
            }
            rows = Rows(
                np.full(len(readings), since_boot_us if now_us is None else now_us), columns
            )
            job = partial(self._spool.append, stream, rows)
            if now_us is None:
                guess_us = self._clock.system_us() - since_boot_us
                job = partial(self._spool.hold, stream, rows, self._clock.boot, guess_us)
            self._unwritten_us.append(-END_OF_TIME_US if now_us is None else now_us)
            self._lane.submit(job, lambda _: self._spooled(rows, is_dated=now_us is not None))
            # A fast program is held back to the spool's pace. A slow or failing disk must not hold
            # back a sensor, whose lines would then be stamped late.
            if len(self._unwritten_us) > _MAX_UNWRITTEN // 60 and not self._lane.problem:
                self._written = trio.Event()
                with trio.move_on_after(0.1):
                    await self._written.wait()

    def _spooled(self, rows: Rows, *, is_dated: bool) -> None:
        self._unwritten_us.popleft()
        self._written.set()
        self._driver.handle(
            Sampled(rows.times_us if is_dated else rows.times_us[:0], rows.last_position)
        )

    async def _replay(self, recording: Recording) -> None:
        claim = partial(self._spool.claim_file, recording.path.name, recording.stream)
        if not await self._lane.call(claim):
            raise UserError(
                f"{recording.path} has changed since it was played, and its old rows would be "
                "stored twice: put only the new rows in a file of another name"
            )
        cursor = await self._lane.call(partial(self._spool.next_seq, recording.stream))
        async for rows, clock_us in replay.play(recording.batches(), cursor, self._timetable):
            if len(rows):
                await self._lane.call(partial(self._spool.append, recording.stream, rows))
                self._driver.handle(Sampled(rows.times_us, rows.last_position))
            self._played_to_us[recording.stream] = clock_us
            self._report_time()
