"""The verdict on each device of a node, and the node's row in the table of nodes."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from npucli.node.node import Node
from npucli.sip import admission, escalation, reporting
from npucli.store.nodes import Health, NodeRow, Summary
from npucli.text import aimed

# From the best to the worst. A device that cannot be read may be worse off than one that warns.
HEALTH_ORDER: tuple[Health, ...] = ("OK", "Warning", "UNKNOWN", "Alarm", "Critical")


class Verdict(Struct, frozen=True):
    id: int
    verdict: Health
    reason: str
    next_step: str | None = None
    node: str = ""


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: HEALTH_ORDER.index(verdict.verdict))


def verdict_on(node: Node, device: int) -> Verdict:
    found = max(_concerns(node, device), key=lambda concern: HEALTH_ORDER.index(concern[0]))
    return Verdict(device, *found, node.name)


def link_step(node: Node) -> str | None:
    """What to do about a port that is down, where its cable is not the first suspect."""
    devices = node.select(None)
    if devices[1:] and not any(map(node.has_link, devices)):
        return "Every port of the node is down, so look at its switch first: `npu fabric`."
    return None


def air_step(node: Node, device: int) -> str | None:
    """What to do about a hot chip, where its fan is not the first suspect."""
    if (inlet_c := node.driver.inlet_c(device)) > node.definition.chip.thermal.inlet_c:
        return f"Its inlet air is {inlet_c:g} C, so look at its rack first: `npu fabric`."
    return None


def cooling_step(node: Node, device: int) -> str:
    return air_step(node, device) or f"Fix the cooling: `npu repair fan -i {device}`."


def _concerns(node: Node, device: int) -> Iterator[tuple[Health, str, str | None]]:
    """All that could be said of a device. Among equals, the first is the most telling."""
    record, sensors = node.sip.devices[device], node.driver.sensors(device, node.now_us)
    active = [error.meaning for error in reporting.active(node.sip.log, device)]
    if record.state == "ready" and not node.system.has_driver:
        step = f"Build it: `npu set driver-version {node.driver.version}`."
        yield "Critical", f"kernel {node.system.kernel} has no driver", step
    if record.state == "off" and node.chassis.outages:
        step = "See whether its whole rack is dark: `npu fabric`. If not, `npu repair board`."
        yield "Critical", "it has no power", step
    if record.state == "lost":
        yield "Critical", "it is lost", admission.next_step("lost", device)
    for meaning in (meaning for meaning in active if meaning.severity):
        shared = link_step(node) if meaning.name == "LINK_DOWN" else None
        shared = air_step(node, device) if "repair fan" in meaning.advice else shared
        step = shared or aimed(meaning.advice, [device])
        yield reporting.health_of(meaning.severity), meaning.label, step
    if record.state != "ready":
        level: Health = "Critical" if record.state in ("halted", "off") else "Warning"
        yield level, f"it is {record.state}", admission.next_step(record.state, device)
    elif sensors is None:
        yield "UNKNOWN", "its queries fail", f"Reset it: `npu reset -i {device}`."
    if sensors and sensors.throttled_by == "temperature":
        reason = f"throttled to {sensors.clock_mhz} MHz at {sensors.temperature_c:.0f} C"
        yield "Warning", reason, cooling_step(node, device)
    if record.isolation:
        step = f"Test it with `npu diag -i {device}`, then `npu isolate --undo -i {device}`."
        yield "Warning", f"isolated: {record.isolation.reason}", step
    if escalation.is_cordoned(record):
        step = "It takes jobs again once its link has been up for a minute."
        yield "Warning", "it takes no new jobs", step
    yield "OK", "ready", None


def summarise(node: Node, row: NodeRow) -> NodeRow:
    sip, slots = node.sip, node.definition.slots
    verdicts = [verdict_on(node, slot.id) for slot in slots]
    first, jobs = worst(verdicts), [p for p in sip.state.processes if p.kind == "job"]
    taken = {device for job in jobs for device in job.holds}
    # A summary stands until the next event, and a temperature does not.
    reason = re.sub(r" at -?\d+ C$", "", first.reason)
    summary = Summary(
        state=node.state,
        health=first.verdict,
        reason=None if first.verdict == "OK" else f"device {first.id}: {reason}",
        chip=node.definition.chip.name,
        devices_total=len(slots),
        devices_healthy=sum(verdict.verdict == "OK" for verdict in verdicts),
        free_devices=tuple(
            s.id for s in slots if s.id not in taken and not admission.job_refusal(sip, s.id)
        ),
        schedulable=node.takes_jobs,
        cordon_reason=node.chassis.cordon,
        errors=len(sip.log.errors),
        jobs=len(jobs),
        load_percent=round(100 * sum(sip.processes.loads().values()) / len(slots)),
        memory_total_bytes=sum(slot.memory_bytes for slot in slots),
    )
    return with_memory(node, replace(row, summary=summary))


def with_memory(node: Node, row: NodeRow) -> NodeRow:
    """The row, with the parts that a buffer and its owner can change brought up to date."""
    used_bytes = sum(record.used_bytes for record in node.sip.devices)
    has_guests = any(process.host or process.lease for process in node.sip.state.processes)
    summary = replace(row.summary, memory_used_bytes=used_bytes)
    return replace(row, has_guests=has_guests, summary=summary)
