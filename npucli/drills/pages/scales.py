"""From values to pixels."""

import math
from collections.abc import Iterable

from msgspec import Struct

_MOST_TICKS = 6


class Scale(Struct, frozen=True):
    first: float
    last: float
    first_px: float
    last_px: float
    ticks: list[float]

    def at(self, value: float) -> float:
        """What lies beyond an end is drawn there."""
        share = min(1, max(0, (value - self.first) / (self.last - self.first)))
        return round(self.first_px + share * (self.last_px - self.first_px), 1)


def scale(values: Iterable[float], first_px: float, last_px: float, finest: float = 1e-3) -> Scale:
    """It holds all the values, and ends at round ones."""
    every = list(values)
    least, most = min(every), max(every)
    steps = (m * 10.0**power for power in range(-3, 12) for m in (1, 2, 5))
    step = next(s for s in steps if s >= finest and (most - least) / s < _MOST_TICKS)
    first, last = math.floor(least / step), math.ceil(most / step)
    if first == last:
        first, last = (first - 1, last) if first else (0, 1)
    ticks = [round(n * step, 3) for n in range(first, last + 1)]
    return Scale(ticks[0], ticks[-1], first_px, last_px, ticks)
