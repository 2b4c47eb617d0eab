"""The simulated clock: integer microseconds since 1970, which never go back."""

import time
from typing import Literal

from msgspec import Struct

from npucli.host.processes import boot_id

Mode = Literal["real", "manual"]

MANUAL_EPOCH_US = 1_767_225_600_000_000  # 2026-01-01T00:00:00Z
LAST_US = 221_845_392_000_000_000  # 9000-01-01, so that every time can be written down
MAX_SPEED = 100_000


class HostTime(Struct, frozen=True):
    boot_id: str
    uptime_us: int
    wall_us: int

    @classmethod
    def now(cls) -> "HostTime":
        uptime_ns = time.clock_gettime_ns(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
        return cls(boot_id(), uptime_ns // 1000, time.time_ns() // 1000)

    def since(self, earlier: "HostTime") -> int:
        """Uptime cannot be set back, so the wall clock serves only across boots and machines."""
        if self.boot_id == earlier.boot_id:
            return self.uptime_us - earlier.uptime_us
        return self.wall_us - earlier.wall_us


class Clock(Struct, kw_only=True):
    mode: Mode
    # The time that the state has been brought to.
    now_us: int
    speed: float = 1.0
    # Whether a command waits for its timed work, and does not move the clock to the end of it.
    wait: bool = False
    # When, on the host, a real clock read `now_us`.
    host: HostTime | None = None

    @classmethod
    def start(cls, mode: Mode) -> "Clock":
        if mode == "manual":
            return cls(mode=mode, now_us=MANUAL_EPOCH_US)
        host = HostTime.now()
        return cls(mode=mode, now_us=host.wall_us, host=host)

    def read(self) -> tuple[int, HostTime | None]:
        """The time that the state should be brought to, and when on the host that is."""
        if self.mode == "manual":
            return self.now_us, None
        host = HostTime.now()
        passed_us = max(0, host.since(self.host or host))
        return min(LAST_US, self.now_us + int(passed_us * self.speed)), host
