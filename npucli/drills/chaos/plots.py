"""Where things go in the page's pictures. The templates draw them, as SVG."""

from npucli.drills.chaos.comparison import Comparison
from npucli.drills.chaos.report import ChaosReport
from npucli.drills.pages.scales import Scale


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
