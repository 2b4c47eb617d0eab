"""The alert rules of a drill. They go by symptoms, as a site's monitoring would.

The device rules have the names of the shipped Prometheus rules. The job rules stand for a
scheduler's own alerts and for the complaints of a job's owner. All thresholds are ours.
"""

from collections.abc import Iterator

from npucli.server.exercise.state import Alert, Severity
from npucli.server.machine import Machine
from npucli.server.state import Job
from npucli.sip import reporting
from npucli.units import HOUR, MINUTE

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


def update(machine: Machine) -> None:
    exercise, now_us = machine.exercise, machine.now_us
    earlier = {(a.name, a.severity, a.device, a.job): a for a in exercise.alerts}
    exercise.alerts = []
    for alert in _holding(machine):
        alert = earlier.pop((alert.name, alert.severity, alert.device, alert.job), alert)
        exercise.alerts.append(alert)
        if alert.number is None and alert.fires_us <= now_us:
            exercise.last_alert += 1
            alert.number = exercise.last_alert
            _note(machine, alert, "alert", f"{alert.name} fired: {alert.summary}")
    for alert in earlier.values():
        if alert.number is not None:
            _note(machine, alert, "alert-resolved", f"{alert.name} ({alert.severity}) resolved")


def firing(machine: Machine) -> list[Alert]:
    alerts = [alert for alert in machine.exercise.alerts if alert.number is not None]
    return sorted(alerts, key=lambda alert: alert.number or 0)


def next_due(machine: Machine) -> int | None:
    times = [alert.fires_us for alert in machine.exercise.alerts if alert.number is None]
    for alert in machine.exercise.alerts:
        if alert.name == "NpuLinkFlapping" and alert.device is not None:
            times.append(_recent_drops(machine, alert.device)[-_FLAPS_AN_HOUR] + HOUR)
    return min(times, default=None)


def _note(machine: Machine, alert: Alert, name: str, message: str) -> None:
    devices = [] if alert.device is None else [alert.device]
    detail = {"alert": alert.name, "job": alert.job}
    machine.journal.append(machine.now_us, "event", name, devices, message, detail=detail)


def _holding(machine: Machine) -> Iterator[Alert]:
    def alert(condition: Condition, device: int | None, job: str | None) -> Alert:
        name, severity, summary = condition
        fires_us = machine.now_us + RULES[name]
        return Alert(
            name=name, severity=severity, device=device, job=job, summary=summary, fires_us=fires_us
        )

    for slot in machine.definition.slots:
        for name, severity, what in _of_device(machine, slot.id):
            summary = f"device {slot.id} (card {slot.card}) {what}"
            yield alert((name, severity, summary), slot.id, None)
    for job in machine.workload.jobs:
        if job.spec.name in machine.exercise.scheduled:
            for name, severity, what in _of_job(machine, job):
                yield alert((name, severity, f"{job.spec.name} {what}"), None, job.spec.name)


def _recent_drops(machine: Machine, device: int) -> list[int]:
    since_us = max(machine.now_us - HOUR, machine.workshop.reseated_us.get(device, 0))
    changes = machine.driver.link(device).changes
    return [change.time_us for change in changes if not change.up and change.time_us > since_us]


def _of_device(machine: Machine, device: int) -> Iterator[Condition]:
    record = machine.sip.devices[device]
    if record.state in ("resetting", "loading"):
        return
    if record.state == "lost":
        yield "NpuMissing", "critical", "has gone from the bus"
        return
    active = {error.meaning.name for error in reporting.active(machine.sip.log, device)}
    health = machine.sip.health(device)
    # A link has its own rules, which sit out a short drop.
    if health != "OK" and not (health == "Warning" and "LINK_DOWN" in active):
        yield "NpuUnhealthy", "warning" if health == "Warning" else "critical", f"reads {health}"
    if any(name.endswith("OVER_TEMPERATURE") for name in active):
        yield "NpuOverheating", "critical", "is too hot"
    if active & {"HBM_MULTI_BIT_ECC", "DDR_MULTI_BIT_ECC"}:
        yield "NpuUncorrectableEcc", "critical", "has an uncorrectable memory error"
    corrected = machine.driver.ecc(device).single_bit
    if corrected >= _ECC_STORM and any(name.endswith("_CORRECTABLE_ECC") for name in active):
        yield "NpuCorrectableEccStorm", "warning", f"has corrected {corrected} memory errors"
    if "LINK_DOWN" in active:
        yield "NpuLinkDown", "critical", "has its link down"
    if len(_recent_drops(machine, device)) >= _FLAPS_AN_HOUR:
        yield "NpuLinkFlapping", "warning", "keeps losing its link"
    if record.used_bytes > _NEARLY_FULL * machine.definition.slots[device].memory_bytes:
        yield "NpuMemoryNearlyFull", "warning", f"has over {_NEARLY_FULL:.0%} of its memory in use"


def _of_job(machine: Machine, job: Job) -> Iterator[Condition]:
    if job.state not in ("running", "finished"):
        yield "JobDown", "critical", "makes no progress"
    elif job.state == "running" and job.steps_per_s < _SLOW * job.spec.steps_per_s:
        yield "JobSlow", "warning", f"runs below {_SLOW:.0%} of its usual speed"
    if job.failed_check:
        yield "JobWrongResults", "critical", "gives results that a second run does not repeat"
