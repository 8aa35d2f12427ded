"""Readings from any program that prints one JSON object of numbers per line."""

import json
import math
import subprocess
from collections.abc import Awaitable, Callable
from pathlib import Path

import structlog
import trio

from p2pgrid.model.quantities import canonical
from p2pgrid.model.rows import MAX_COLUMNS, is_column_name
from p2pgrid.sensors.cleaning import Reading

_MAX_LINE_BYTES = 65_536
_MAX_PAUSE_S = 60
# A position and the undated flag may be added.
_MAX_QUANTITIES = MAX_COLUMNS - 3
_Recorder = Callable[[list[Reading]], Awaitable[None]]


class CommandSensor:
    def __init__(self, command: list[str], folder: Path) -> None:
        self._command = command
        self._folder = folder
        self._names: set[str] = set()
        self._log = structlog.get_logger().bind(sensor=command[0])
        self.problem: str | None = None
        self.skipped_lines = 0

    async def run(self, record: _Recorder) -> None:
        """Starts the program again whenever it ends, more slowly if it keeps ending."""
        pause_s = 1
        while True:
            started_at = trio.current_time()
            self.problem = await self._run_once(record)
            pause_s = 1 if trio.current_time() - started_at > _MAX_PAUSE_S else pause_s
            self._log.warning("sensor stopped", problem=self.problem, retry_in_s=pause_s)
            await trio.sleep(pause_s)
            pause_s = min(2 * pause_s, _MAX_PAUSE_S)

    async def _run_once(self, record: _Recorder) -> str:
        try:
            process = await trio.lowlevel.open_process(
                self._command, cwd=self._folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
            )
        except (OSError, ValueError) as error:
            return f"cannot start it: {error}"
        assert process.stdout
        try:
            unfinished = b""
            async with process.stdout:
                async for output in process.stdout:
                    *lines, unfinished = (unfinished + output).split(b"\n")
                    if len(unfinished) > _MAX_LINE_BYTES:
                        return f"it printed a line of over {_MAX_LINE_BYTES} bytes"
                    await self._record_lines(lines, record)
            await self._record_lines([unfinished], record)
            return f"it ended with status {await process.wait()}"
        finally:
            with trio.CancelScope(shield=True):
                process.terminate()
                with trio.move_on_after(2):
                    await process.wait()
                process.kill()
                await process.wait()

    async def _record_lines(self, lines: list[bytes], record: _Recorder) -> None:
        readings = [reading for line in lines if line.strip() and (reading := self._parse(line))]
        if readings:
            self.problem = None
            await record(readings)

    def _parse(self, line: bytes) -> Reading:
        try:
            reading = {
                canonical(name): float(value)
                for name, value in json.loads(line).items()
                if type(value) in (int, float) and math.isfinite(value)
                if is_column_name(canonical(name))
            }
        except (ValueError, AttributeError, OverflowError, RecursionError):
            reading = {}
        if reading and len(self._names | reading.keys()) <= _MAX_QUANTITIES:
            self._names.update(reading)
            return reading
        self.skipped_lines += 1
        if self.skipped_lines.bit_count() == 1:
            self._log.warning(
                f"line skipped: not a JSON object of numbers, or past {_MAX_QUANTITIES} quantities",
                line=line[:100].decode(errors="replace"),
                count=self.skipped_lines,
            )
        return {}
