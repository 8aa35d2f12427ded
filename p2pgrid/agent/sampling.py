"""From a node's sensors into its spool, and the node's data time."""

import hashlib
import os
import time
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
from p2pgrid.protocol.node import DataTime, Sampled
from p2pgrid.protocol.windows import recent_span_us
from p2pgrid.sensors import replay
from p2pgrid.sensors.command import CommandSensor
from p2pgrid.spool.store import Spool

_CLOCK_TICK_S = 1.0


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


def _wall_clock_us() -> int:
    return time.time_ns() // 1000


class Sampler:
    def __init__(
        self,
        driver: Driver,
        spool: Spool,
        sensors: list[CommandSensor | Recording],
        timetable: ReplaySettings | None,
    ) -> None:
        self._driver = driver
        self._spool = spool
        self._lane = driver.lanes["spool"]
        self._timetable = timetable
        self.commands = [sensor for sensor in sensors if isinstance(sensor, CommandSensor)]
        self._recordings = {s.stream: s for s in sensors if isinstance(s, Recording)}
        # Data time may not pass these: how far each replay has come, and readings not yet spooled.
        self._held_at_us = dict.fromkeys(self._recordings, -END_OF_TIME_US)
        self._is_live = bool(self.commands) or not (timetable or self._recordings)

    async def run(self) -> None:
        since_us = (
            _wall_clock_us() - recent_span_us(self._driver.node.clouds.basis)
            if self._is_live
            else -END_OF_TIME_US
        )
        self._driver.handle(
            Sampled(await self._lane.call(partial(self._spool.times_since, since_us)))
        )
        async with trio.open_nursery() as nursery:
            for recording in self._recordings.values():
                nursery.start_soon(self._replay, recording)
            for command in self.commands:
                nursery.start_soon(command.run, partial(self._record_live, os.urandom(8)))
            self._report_time()
            while self._is_live:
                await trio.sleep(_CLOCK_TICK_S)
                self._report_time()

    def _report_time(self) -> None:
        limit_us = _wall_clock_us() if self._is_live else END_OF_TIME_US
        self._driver.handle(DataTime(min([limit_us, *self._held_at_us.values()])))

    async def _record(self, stream: bytes, rows: Rows) -> None:
        await self._lane.call(partial(self._spool.append, stream, rows))
        self._driver.handle(Sampled(rows.times_us))

    async def _record_live(self, stream: bytes, columns: dict[str, Column]) -> None:
        now_us = self._held_at_us[stream] = _wall_clock_us()
        count = len(next(iter(columns.values())))
        await self._record(stream, Rows(np.full(count, now_us), columns))
        del self._held_at_us[stream]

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
                await self._record(recording.stream, rows)
            self._held_at_us[recording.stream] = clock_us
            self._report_time()
