"""What this machine knows of the time."""

import ctypes
import sys
import time
from pathlib import Path

from p2pgrid.model.times import EARLIEST_US, LATEST_US, SECOND_US
from p2pgrid.protocol.messages import Trust

_LIBC = ctypes.CDLL(None)
_TIME_ERROR = 5
# By then NTP has had its chance, and the clock is as good as it will get by itself.
_UNAIDED_AFTER_US = 300 * SECOND_US
_GPS_STEADY_FOR_US = 10 * SECOND_US
_GPS_JITTER_US = 2 * SECOND_US
# The start of 2020. An earlier date is a receiver's default, or its week counter rolling over.
_GPS_FROM_US = 1_577_836_800 * SECOND_US


class MachineClock:
    def __init__(self, is_always_right: bool = False) -> None:
        # Other systems run on computers whose clocks keep going, and cannot be asked as Linux can.
        self._is_always_right = is_always_right or sys.platform != "linux"
        boot_id = Path("/proc/sys/kernel/random/boot_id")
        self.boot = boot_id.read_text().strip() if sys.platform == "linux" else ""
        self._gps_boot_time_us: int | None = None
        self._gps_claim = 0, 0
        # A clock that is behind the node's own last reading is wrong.
        self.not_before_us = EARLIEST_US

    def since_boot_us(self) -> int:
        return time.monotonic_ns() // 1000

    def system_us(self) -> int:
        return time.time_ns() // 1000

    def is_synchronised(self) -> bool:
        # With a zeroed struct timex this only reads, and says whether NTP has set the clock.
        return 0 <= int(_LIBC.adjtimex(ctypes.create_string_buffer(512))) < _TIME_ERROR

    def hear_gps(self, time_s: float) -> None:
        """Receivers report nonsense while they start, and the whole grid may follow this clock."""
        if not _GPS_FROM_US < time_s * SECOND_US < LATEST_US:
            return
        now_us = self.since_boot_us()
        boot_time_us = round(time_s * SECOND_US) - now_us
        claimed_us, since_us = self._gps_claim
        if abs(boot_time_us - claimed_us) > _GPS_JITTER_US:
            self._gps_claim = boot_time_us, now_us
        elif now_us - since_us >= _GPS_STEADY_FOR_US:
            self._gps_boot_time_us = boot_time_us

    def read(self) -> tuple[int, Trust]:
        if self._is_always_right or self.is_synchronised():
            return self.system_us(), Trust.SYNCHRONISED
        if self._gps_boot_time_us is not None:
            return self._gps_boot_time_us + self.since_boot_us(), Trust.SYNCHRONISED
        is_usable = (
            self.since_boot_us() > _UNAIDED_AFTER_US and self.system_us() >= self.not_before_us
        )
        return self.system_us(), Trust.UNAIDED if is_usable else Trust.NONE
