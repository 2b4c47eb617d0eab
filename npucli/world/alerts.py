"""The alerts of a monitored world: which are pending, which fire, and which have resolved."""

from collections.abc import Iterator

from npucli.node.node import Node
from npucli.world import conditions
from npucli.world.events import AlertFired, AlertResolved
from npucli.world.monitor import Alert, monitor
from npucli.world.state import Job
from npucli.world.world import World


def update(world: World, nodes: list[Node], jobs: list[Job]) -> dict[int | str, int]:
    """Judge these nodes and jobs again, and say when each next must be: by number, or by name."""
    state, now_us = monitor(world), world.now_us
    judged = {*(node.number for node in nodes), *(job.spec.name for job in jobs)}
    earlier = {_identity(alert): alert for alert in state.alerts if _subject(alert) in judged}
    state.alerts = [alert for alert in state.alerts if _subject(alert) not in judged]
    due: dict[int | str, int] = {}
    for alert in _holding(world, nodes, jobs):
        alert = earlier.pop(_identity(alert), alert)
        state.alerts.append(alert)
        if alert.number is None and alert.fires_us <= now_us:
            state.last_alert += 1
            alert.number = state.last_alert
            _note(world, alert, AlertFired, f"{alert.name} fired: {alert.summary}")
        pending_us = alert.fires_us if alert.number is None else None
        for time_us in filter(None, (pending_us, conditions.lapses_us(world, alert))):
            due[_subject(alert)] = min(time_us, due.get(_subject(alert), time_us))
    for alert in earlier.values():
        if alert.number is not None:
            _note(world, alert, AlertResolved, f"{alert.name} ({alert.severity}) resolved")
    return due


def firing(world: World) -> list[Alert]:
    alerts = [alert for alert in monitor(world).alerts if alert.number is not None]
    return sorted(alerts, key=lambda alert: alert.number or 0)


def _subject(alert: Alert) -> int | str:
    return alert.node if alert.job is None else alert.job


def _identity(alert: Alert) -> tuple[object, ...]:
    return alert.name, alert.severity, _subject(alert), alert.device


def _note(world: World, alert: Alert, kind: type[AlertFired], message: str) -> None:
    devices = [] if alert.device is None else [alert.device]
    world.journal.append(world.now_us, kind(alert.name, alert.job), alert.node, devices, message)


def _holding(world: World, nodes: list[Node], jobs: list[Job]) -> Iterator[Alert]:
    for node in nodes:
        host = f"{node.name} " if world.node_count > 1 else ""
        for slot in node.definition.slots:
            for name, severity, what in conditions.of_device(node, slot.id):
                yield Alert(
                    name=name,
                    severity=severity,
                    node=node.number,
                    device=slot.id,
                    summary=f"{host}device {slot.id} (card {slot.card}) {what}",
                    fires_us=world.now_us + conditions.RULES[name],
                )
    for job in jobs:
        for name, severity, what in conditions.of_job(job) if job.is_scheduled else ():
            yield Alert(
                name=name,
                severity=severity,
                node=job.nodes[0],
                job=job.spec.name,
                summary=f"{job.spec.name} {what}",
                fires_us=world.now_us + conditions.RULES[name],
            )
