"""The alert rules of a drill. They go by symptoms, as a site's monitoring would.

The device rules have the names of the shipped Prometheus rules. The job rules stand for a
scheduler's own alerts and for the complaints of a job's owner. All thresholds are ours.
"""

from collections.abc import Iterator

from npucli.node.node import Node
from npucli.sip import reporting
from npucli.units import HOUR, MINUTE
from npucli.world.monitor import Alert, Severity
from npucli.world.state import Job
from npucli.world.world import World

# How long each condition must hold.
RULES = {
    "NpuUnhealthy": 0,
    "NpuMissing": 0,
    "NpuOverheating": 0,
    "NpuUncorrectableEcc": 0,
    "NpuCorrectableEccStorm": 0,
    "NpuLinkDown": 1 * MINUTE,
    "NpuLinkFlapping": 0,
    "NpuMemoryNearlyFull": 1 * MINUTE,
    "JobDown": 2 * MINUTE,
    "JobSlow": 5 * MINUTE,
    "JobWrongResults": 0,
}
_ECC_STORM = 1000
_FLAPS_AN_HOUR = 3
_NEARLY_FULL = 0.9
_SLOW = 0.9

Condition = tuple[str, Severity, str]


def lapses_us(world: World, alert: Alert) -> int | None:
    """When a condition that holds will cease to, with nothing else changing."""
    if alert.name != "NpuLinkFlapping" or alert.device is None:
        return None
    return _recent_drops(world.node(alert.node), alert.device)[-_FLAPS_AN_HOUR] + HOUR


def _recent_drops(node: Node, device: int) -> list[int]:
    since_us = max(node.now_us - HOUR, node.workshop.reseated_us.get(device, 0))
    changes = node.driver.link(device).changes
    return [change.time_us for change in changes if not change.up and change.time_us > since_us]


def of_device(node: Node, device: int) -> Iterator[Condition]:
    record = node.sip.devices[device]
    if record.state in ("resetting", "loading"):
        return
    if record.state in ("lost", "off"):
        yield "NpuMissing", "critical", "has gone from the bus"
        return
    active = {error.meaning.name for error in reporting.active(node.sip.log, device)}
    health = node.sip.health(device)
    # A link has its own rules, which sit out a short drop.
    if health != "OK" and not (health == "Warning" and "LINK_DOWN" in active):
        yield "NpuUnhealthy", "warning" if health == "Warning" else "critical", f"reads {health}"
    if any(name.endswith("OVER_TEMPERATURE") for name in active):
        yield "NpuOverheating", "critical", "is too hot"
    if active & {"HBM_MULTI_BIT_ECC", "DDR_MULTI_BIT_ECC"}:
        yield "NpuUncorrectableEcc", "critical", "has an uncorrectable memory error"
    corrected = node.driver.ecc(device).single_bit
    if corrected >= _ECC_STORM and any(name.endswith("_CORRECTABLE_ECC") for name in active):
        yield "NpuCorrectableEccStorm", "warning", f"has corrected {corrected} memory errors"
    if "LINK_DOWN" in active:
        yield "NpuLinkDown", "critical", "has its link down"
    if len(_recent_drops(node, device)) >= _FLAPS_AN_HOUR:
        yield "NpuLinkFlapping", "warning", "keeps losing its link"
    if record.used_bytes > _NEARLY_FULL * node.definition.slots[device].memory_bytes:
        yield "NpuMemoryNearlyFull", "warning", f"has over {_NEARLY_FULL:.0%} of its memory in use"


def of_job(job: Job) -> Iterator[Condition]:
    if job.state not in ("running", "finished"):
        yield "JobDown", "critical", "makes no progress"
    elif job.state == "running" and job.steps_per_s < _SLOW * job.spec.steps_per_s:
        yield "JobSlow", "warning", f"runs below {_SLOW:.0%} of its usual speed"
    if job.failed_check:
        yield "JobWrongResults", "critical", "gives results that a second run does not repeat"
