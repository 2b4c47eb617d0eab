"""Load draws power, power makes heat with a lag, and heat throttles the clock.

The model is ours: one thermal resistance and one heat capacity, which gives an exponential that
is known at any time without stepping to it.
"""

import math
from collections.abc import Iterable

from msgspec import Struct

from npucli.catalog.chips import Chip

# The slowest that the clock is throttled to, as a share of its rated speed.
SLOWEST = 0.4
# Far more than a chip heats in the microsecond by which a crossing's time is rounded.
_NEAR_C = 1e-3


class Cooling(Struct, frozen=True):
    """How far the cooling is from the design's."""

    offset_c: float = 0.0
    heat_factor: float = 1.0


class Heat(Struct, frozen=True):
    """A temperature on its way from `start_c` to `target_c`."""

    start_us: int
    start_c: float
    target_c: float
    lag_us: float

    def at(self, time_us: int) -> float:
        left = math.exp((self.start_us - time_us) / self.lag_us)
        return self.target_c + (self.start_c - self.target_c) * left

    def is_above(self, limit_c: float, time_us: int) -> bool:
        """At the limit itself, the direction decides."""
        return self._beside(limit_c, time_us) > limit_c + _NEAR_C

    def is_below(self, limit_c: float, time_us: int) -> bool:
        return self._beside(limit_c, time_us) < limit_c - _NEAR_C

    def _beside(self, limit_c: float, time_us: int) -> float:
        now_c = self.at(time_us)
        return self.target_c if abs(now_c - limit_c) <= _NEAR_C else now_c

    def crossing(self, limits_c: Iterable[float], after_us: int) -> int | None:
        """When the temperature next reaches one of some limits, if it ever does."""
        low, high = sorted((self.at(after_us), self.target_c))
        if not (ahead := [c for c in limits_c if low + _NEAR_C < c < high - _NEAR_C]):
            return None
        left = max((limit_c - self.target_c) / (self.start_c - self.target_c) for limit_c in ahead)
        return max(after_us + 1, self.start_us + math.ceil(-self.lag_us * math.log(left)))


def power_w(chip: Chip, load: float, clock_share: float = 1.0) -> float:
    """The voltage falls with the clock, so the working part of the draw goes as its square."""
    return chip.power.idle_w + (chip.power.max_w - chip.power.idle_w) * load * clock_share**2


def settles_at_c(chip: Chip, draw_w: float, cooling: Cooling) -> float:
    thermal, power = chip.thermal, chip.power
    rise = (thermal.idle_c - thermal.inlet_c) * min(1.0, draw_w / power.idle_w)
    working = max(0.0, draw_w - power.idle_w) / (power.max_w - power.idle_w)
    rise += (thermal.full_load_c - thermal.idle_c) * working
    return thermal.inlet_c + cooling.offset_c + cooling.heat_factor * rise


def clock_share(
    chip: Chip, load: float, now_c: float, cooling: Cooling, cap_w: float | None = None
) -> float:
    """The speed that the chip allows itself: what holds the power cap and the throttle point."""
    allowed = 1.0
    if cap_w is not None and load:
        allowed = min(1.0, _share_at(chip, load, cap_w))
    limit_c = chip.thermal.throttle_c
    if now_c > limit_c + _NEAR_C:
        return SLOWEST
    if now_c >= limit_c - _NEAR_C:
        idle_c = settles_at_c(chip, chip.power.idle_w, cooling)
        full_c = settles_at_c(chip, chip.power.max_w, cooling)
        if idle_c >= limit_c:
            return SLOWEST
        if load:
            allowed = min(allowed, math.sqrt((limit_c - idle_c) / (full_c - idle_c) / load))
    return max(SLOWEST, allowed)


class Outlook(Struct, frozen=True):
    """What decides how a chip fares under a lasting load, from now on."""

    now_c: float
    cooling: Cooling = Cooling()
    cap_w: float | None = None

    def clock_share(self, chip: Chip, load: float) -> float:
        return clock_share(chip, load, self.now_c, self.cooling, self.cap_w)

    def curve(self, chip: Chip, load: float) -> Heat:
        """The temperature from time 0 until the clock next changes."""
        draw_w = power_w(chip, load, self.clock_share(chip, load))
        lag_us = chip.thermal.lag_us * self.cooling.heat_factor
        return Heat(0, self.now_c, settles_at_c(chip, draw_w, self.cooling), lag_us)


def _share_at(chip: Chip, load: float, draw_w: float) -> float:
    working = max(0.0, draw_w - chip.power.idle_w) / (chip.power.max_w - chip.power.idle_w)
    return math.sqrt(working / load)
