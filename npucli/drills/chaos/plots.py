"""Where things go in the page's pictures. The templates draw them, as SVG."""

import math
from collections.abc import Iterable

from msgspec import Struct

from npucli.drills.chaos.comparison import Comparison
from npucli.drills.chaos.report import ChaosReport

_MOST_TICKS = 6


class Scale(Struct, frozen=True):
    """From values, between round ones, to pixels."""

    ticks: list[float]
    first_px: float
    last_px: float

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.first_px + share * (self.last_px - self.first_px), 1)


def scale(values: Iterable[float], first_px: float, last_px: float, finest: float = 1e-3) -> Scale:
    every = list(values)
    least, most = min(every), max(every)
    steps = (m * 10.0**power for power in range(-3, 12) for m in (1, 2, 5))
    step = next(s for s in steps if s >= finest and (most - least) / s < _MOST_TICKS)
    first, last = math.floor(least / step), math.ceil(most / step)
    if first == last:
        first, last = (first - 1, last) if first else (0, 1)
    return Scale([round(n * step, 3) for n in range(first, last + 1)], first_px, last_px)


def stairs(report: ChaosReport, values: list[float], x: Scale, y: Scale) -> str:
    """A path that holds each period's value until the next."""
    ends = [*(period.day for period in report.periods[1:]), report.days]
    treads = (f"V{y.at(value)}H{x.at(end)}" for value, end in zip(values, ends, strict=True))
    return f"M{x.at(0)} {y.at(values[0])}{''.join(treads)}"


def served_percents(report: ChaosReport) -> list[float]:
    return [100 * period.served_share for period in report.periods]


def fault_lanes(report: ChaosReport, most: int) -> list[tuple[str, list[float]]]:
    """The days of the faults of the worst nodes, or of a lone server's devices."""
    lanes: dict[str, list[float]] = {}
    for fault in report.faults:
        name = fault.node if report.nodes > 1 else f"device {fault.device}"
        lanes.setdefault(fault.recorded_node or name, []).append(fault.day)
    return sorted(lanes.items(), key=lambda lane: -len(lane[1]))[:most]


def all_percents(result: Comparison) -> list[float]:
    return [100 * value for each in result.alternatives for value in each.fleet_useful_share.values]
