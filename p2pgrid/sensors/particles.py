"""Plantower, Nova and Sensirion particle sensors. PyPMS knows their commands and decodes frames."""

import dataclasses
import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from p2pgrid.model.errors import needs_extra
from p2pgrid.model.flags import OUT_OF_RANGE, WARM_UP
from p2pgrid.model.imports import deferring
from p2pgrid.sensors import ports
from p2pgrid.sensors.config import Particles, Pms5003, Sds011, Sps30
from p2pgrid.sensors.driver import UNREADABLE, Reading, Sample, Samples, SensorError, flagging

with (
    needs_extra("sensors", "a particle sensor"),
    deferring("asyncio", "get_running_loop"),
    deferring("typer", "progressbar"),
):
    import pms
    from pms.core import Sensor
    from pms.sensors.novafitness.extra_commands import work_period

if TYPE_CHECKING:
    from serial import Serial

_NAMES = {
    "pm01": "pm1", "pm04": "pm4", "rhum": "rh", "HCHO": "hcho",
    "raw01": "pm1_cf1", "raw25": "pm25_cf1", "raw10": "pm10_cf1",
}  # fmt: skip
# The top of all three makers' ranges, in µg/m³. An SDS011 reports exactly this when past it.
_MOST = 999.9
_SILENT_AFTER_S = 10
# A sensor drops a command that follows hard on another, most of all on waking.
_SETTLE_S = 0.3
_SPS30_EDGE = b"\x7e"
# An answer to a read, with the bit set that says that the device has an error.
_SPS30_FAULT = b"\x7e\x00\x03\x80"


def _model(config: Particles) -> Sensor:
    if isinstance(config, Pms5003):
        return Sensor[f"PMS{config.model}"]
    return Sensor["SDS011" if isinstance(config, Sds011) else "SPS30"]


class Frames:
    """Finds frames in a stream that may start anywhere, and hold noise and acknowledgements."""

    def __init__(self, config: Particles) -> None:
        self._model = _model(config)
        _, self._header, self._length = self._model.Commands.passive_read
        self._is_stuffed = isinstance(config, Sps30)
        self._pending = b""
        self.reports_a_fault = False

    def feed(self, data: bytes) -> Iterator[Reading]:
        """An empty reading stands for a frame that was damaged."""
        self._pending += data
        self.reports_a_fault |= self._is_stuffed and _SPS30_FAULT in self._pending
        while (start := self._pending.find(self._header)) >= 0:
            self._pending = self._pending[start:]
            if (frame := self._first_frame()) is None:
                return
            values = self._decode(frame)
            # What looked like the start of a frame may be noise, with a true start inside it.
            self._pending = self._pending[len(frame) if values else 1 :]
            yield values
        self._pending = self._pending[-len(self._header) :]

    def _decode(self, frame: bytes) -> Reading:
        try:
            fields = vars(self._model.decode(frame))
        except pms.SensorWarmingUp:
            # PyPMS says so of any frame of zeros, which is also what clean air gives.
            names = (field.name for field in dataclasses.fields(self._model.Data))
            fields = {name: 0.0 for name in names if name not in ("temp", "rhum")}
        except pms.SensorWarning:
            return {}
        return {_NAMES.get(k, k): round(float(v), 3) for k, v in fields.items() if k != "time"}

    def _first_frame(self) -> bytes | None:
        end = self._length
        if self._is_stuffed:
            # Escapes make a frame longer, and only its last byte is an edge.
            edge = self._pending.find(_SPS30_EDGE, 1, 2 * self._length)
            end = edge + 1 if edge > 0 else 2 * self._length
        return self._pending[:end] if len(self._pending) >= end else None


def samples(config: Particles) -> Samples:
    model = _model(config)
    with ports.opened(config.port, model.baud) as line:
        while True:
            # A sensor keeps its mode while the Pi restarts, and an SDS011 even with no power.
            modes = [work_period(0)] if isinstance(config, Sds011) else []
            modes += [] if isinstance(config, Sps30) else [model.Commands.passive_mode]
            for command in (model.Commands.wake, *modes):
                line.write(command.command)
                time.sleep(_SETTLE_S)
            yield from _spell(config, line)
            line.write(model.Commands.sleep.command)
            wakes_at = time.monotonic() + config.sleep_s
            while time.monotonic() < wakes_at:
                ports.read_some(line)
                yield None


def _spell(config: Particles, line: "Serial") -> Samples:
    frames, request = Frames(config), _model(config).Commands.passive_read.command
    asks_at = heard_at = now = time.monotonic()
    warm_at, noise = now + config.warm_up_s, 0
    ends_at = warm_at + config.measure_s if config.sleep_s else math.inf
    is_asked = False
    while (now := time.monotonic()) < ends_at:
        if request and not is_asked and now < asks_at:
            time.sleep(min(asks_at - now, 1))  # Nothing is due, and each wake costs CPU.
            yield None
            continue
        if now >= asks_at:
            if request and not is_asked:
                # A stray frame would pass for the answer, and every later one would be a turn late.
                line.read(line.in_waiting)
            line.write(request)
            asks_at, is_asked = max(asks_at + config.every_s, now), True
        data = ports.read_some(line)
        noise += len(data)
        for values in frames.feed(data):
            heard_at, noise = (now, 0) if values else (heard_at, noise)
            if not values:
                yield UNREADABLE
            elif request or is_asked:  # A PMS3003 cannot be asked, and sends at its own pace.
                is_asked = False
                is_over = max(values.get(name, 0) for name in ("pm1", "pm25")) >= _MOST
                marks = {"pm10": OUT_OF_RANGE} if values["pm10"] >= _MOST else {}
                marks = flagging(values, OUT_OF_RANGE) if is_over else marks
                yield Sample(values, marks if now >= warm_at else flagging(values, WARM_UP))
        if now - heard_at > _SILENT_AFTER_S + 2 * config.every_s:
            raise SensorError(_why_silent(config.port, noise, frames))
        if not data:
            yield None


def _why_silent(port: str, noise_bytes: int, frames: Frames) -> str:
    if frames.reports_a_fault:
        return f"the SPS30 on {port} reports a fault: check that its fan turns, or replace it"
    if noise_bytes:
        return f"{port} sends {noise_bytes} bytes but no reading: is it another kind or model?"
    advice = ". On a Pi 5, try /dev/ttyAMA0" if port == "/dev/serial0" else ""
    return f"{port} is silent: check the sensor's power, and that TX goes to RX{advice}"
