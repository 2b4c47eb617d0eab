"""The alerts of a monitored world: which are pending, which fire, and which have resolved."""

from collections.abc import Callable, Iterator
from functools import partial

from npucli.catalog.alerts import Rule
from npucli.node.node import Node
from npucli.world.events import AlertFired, AlertResolved
from npucli.world.monitor import Alert, monitor, rules_of
from npucli.world.state import Job
from npucli.world.symptoms import ChipSymptoms, job_values, node_values
from npucli.world.world import World


def update(world: World, nodes: list[Node], jobs: list[Job]) -> dict[int | str, int]:
    """Judge these nodes and jobs again, and say when each next must be: by number, or by name."""
    state, now_us = monitor(world), world.now_us
    judged = {*(node.number for node in nodes), *(job.spec.name for job in jobs)}
    earlier = {_identity(alert): alert for alert in state.alerts if _subject(alert) in judged}
    state.alerts = [alert for alert in state.alerts if _subject(alert) not in judged]
    due: list[tuple[int | str, int | None]] = []
    for latest in _holding(world, nodes, jobs, due):
        alert = earlier.pop(_identity(latest), latest)
        alert.summary = latest.summary
        state.alerts.append(alert)
        if alert.number is None and alert.fires_us <= now_us:
            state.last_alert += 1
            alert.number = state.last_alert
            _note(world, alert, AlertFired, f"{alert.name} fired: {alert.summary}")
        due.append((_subject(alert), alert.fires_us if alert.number is None else None))
    for alert in earlier.values():
        if alert.number is not None:
            _note(world, alert, AlertResolved, f"{alert.name} ({alert.severity}) resolved")
    earliest: dict[int | str, int] = {}
    for subject, time_us in due:
        if time_us is not None:
            earliest[subject] = min(time_us, earliest.get(subject, time_us))
    return earliest


def firing(world: World) -> list[Alert]:
    alerts = [alert for alert in monitor(world).alerts if alert.number is not None]
    return sorted(alerts, key=lambda alert: alert.number or 0)


def _subject(alert: Alert) -> int | str:
    return alert.node if alert.job is None else alert.job


def _identity(alert: Alert) -> tuple[object, ...]:
    return alert.name, _subject(alert), alert.device, alert.code


def _note(world: World, alert: Alert, kind: type[AlertFired], message: str) -> None:
    devices = [] if alert.device is None else [alert.device]
    world.journal.append(world.now_us, kind(alert.name, alert.job), alert.node, devices, message)


def _holding(
    world: World, nodes: list[Node], jobs: list[Job], due: list[tuple[int | str, int | None]]
) -> Iterator[Alert]:
    """The rules that hold now. `due` gets the times at which a symptom changes by itself."""
    rules = {name: rule for name, rule in rules_of(world).items() if rule.in_drills}

    def found(
        values: Callable[[Rule], Iterator[float]],
        subject: str,
        node: int,
        device: int | None = None,
        job: str | None = None,
    ) -> Iterator[Alert]:
        for name, rule in rules.items():
            for value in values(rule):
                if rule.holds(value):
                    yield Alert(
                        name=name,
                        severity=rule.severity,
                        node=node,
                        device=device,
                        job=job,
                        code=int(value) if rule.signal == "event" and not rule.events else None,
                        summary=rule.fill(rule.summary, subject, f"{value:.0f}"),
                        next_step=rule.fill(rule.next_step, subject, f"{value:.0f}"),
                        fires_us=world.now_us + rule.for_us,
                    )

    for node in nodes:
        yield from found(partial(node_values, node), node.name, node.number)
        host = f"{node.name} " if world.node_count > 1 else ""
        for slot in node.definition.slots:
            chip = ChipSymptoms(node, slot.id)
            yield from found(chip.values, f"{host}NPU {slot.physical_id}", node.number, slot.id)
            due += [(node.number, time_us) for time_us in chip.due_us]
    for job in (job for job in jobs if job.is_scheduled and job.placements):
        yield from found(partial(job_values, job), job.spec.name, job.nodes[0], job=job.spec.name)
