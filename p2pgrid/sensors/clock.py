"""What this machine knows of the time."""

import ctypes
import sys
import time
from pathlib import Path

from p2pgrid.model.times import EARLIEST_US, LATEST_US, SECOND_US
from p2pgrid.protocol.messages import Trust

_TIME_ERROR = 5
# By then NTP has had its chance, and the clock is as good as it will get by itself.
_UNAIDED_AFTER_US = 300 * SECOND_US


class MachineClock:
    def __init__(self, is_always_right: bool = False) -> None:
        # Other systems run on computers whose clocks keep going, and cannot be asked as Linux can.
        self._is_always_right = is_always_right or sys.platform != "linux"
        boot_id = Path("/proc/sys/kernel/random/boot_id")
        self.boot = boot_id.read_text().strip() if sys.platform == "linux" else ""
        self._gps_boot_time_us: int | None = None
        # A clock that is behind the node's own last reading is wrong.
        self.not_before_us = EARLIEST_US

    def since_boot_us(self) -> int:
        return time.monotonic_ns() // 1000

    def system_us(self) -> int:
        return time.time_ns() // 1000

    def is_synchronised(self) -> bool:
        # With a zeroed struct timex this only reads, and says whether NTP has set the clock.
        return 0 <= int(ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512))) < _TIME_ERROR

    def hear_gps(self, time_s: float) -> None:
        if 0 < time_s * SECOND_US < LATEST_US:
            self._gps_boot_time_us = round(time_s * SECOND_US) - self.since_boot_us()

    def read(self) -> tuple[int, Trust]:
        if self._is_always_right or self.is_synchronised():
            return self.system_us(), Trust.SYNCHRONISED
        if self._gps_boot_time_us is not None:
            return self._gps_boot_time_us + self.since_boot_us(), Trust.SYNCHRONISED
        is_usable = (
            self.since_boot_us() > _UNAIDED_AFTER_US and self.system_us() >= self.not_before_us
        )
        return self.system_us(), Trust.UNAIDED if is_usable else Trust.NONE
