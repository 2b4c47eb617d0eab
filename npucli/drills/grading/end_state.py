"""The state in which an operator left the nodes, and what a drill's file says about it."""

from collections.abc import Callable, Iterator, Sequence

from npucli.drills.grading.timeline import Timeline, Truth
from npucli.drills.scenario.plan_records import Plan, PlannedFault
from npucli.drills.scenario.schema import Condition, EndState
from npucli.node import addressing
from npucli.node.node import Node
from npucli.node.system import FOR_JOBS
from npucli.store.documents import WORLD
from npucli.store.journal import Entry

# Of a node, the device of a fault, and a service.
_STATES: dict[EndState, Callable[[Node, int, str], object]] = {
    "device-isolated": lambda node, device, unit: node.sip.devices[device].isolation,
    "device-in-service": lambda node, device, unit: is_in_service(node, device),
    "node-cordoned": lambda node, device, unit: node.chassis.cordon,
    "node-in-service": lambda node, device, unit: node.takes_jobs,
    "node-off": lambda node, device, unit: node.chassis.is_off,
    "service-stopped": lambda node, device, unit: unit in node.system.stopped,
    "service-running": lambda node, device, unit: unit not in node.system.stopped,
}


def is_in_service(node: Node, device: int) -> bool:
    record = node.sip.devices[device]
    return record.state == "ready" and not record.isolation


def left_behind(timeline: Timeline, plan: Plan | None = None) -> Iterator[str]:
    """What the operator left worse than it was. A state that the drill requires is no harm."""
    required = plan.scenario.grading.require if plan else ()
    for number in sorted({entry.node for entry in timeline.commands} - {WORLD}):
        node = timeline.world.node(number)
        here = [c for c in required if plan and plan.fault_meant(c.fault).node == number]
        yield from _left_on_node(timeline, node, {(c.left, c.unit) for c in here})
        if node.state == "up" and node.driver.is_loaded:
            yield from _left_on_devices(timeline, node)


def _is_open(truth: Truth) -> bool:
    """Whoever follows a ticket up returns its node to service."""
    return truth.ended_us is None or bool(truth.tickets)


def _left_on_node(
    timeline: Timeline, node: Node, wanted: set[tuple[EndState | None, str | None]]
) -> Iterator[str]:
    name, system = timeline.place(node.number), node.system
    # Where other nodes can take its work, one that is still broken is best kept out.
    is_broken = any(node.number in t.nodes and _is_open(t) for t in timeline.real)
    may_stay_out = is_broken and timeline.world.node_count > 1
    if node.chassis.is_off and not may_stay_out and ("node-off", None) not in wanted:
        yield f"{name} was left powered off"
    if node.chassis.cordon and not may_stay_out and ("node-cordoned", None) not in wanted:
        yield f"{name} was left drained or cordoned"
    if not node.driver.is_loaded and system.has_driver and not node.chassis.outages:
        yield f"the driver was left unloaded on {name}"
    for unit in sorted({*system.stopped, *system.disabled}):
        # It is how a script with no scheduler's tool keeps jobs off a node.
        is_cordon = may_stay_out and unit in FOR_JOBS
        if ("service-stopped", unit) not in wanted and not is_cordon:
            yield f"{unit} was left {'stopped' if unit in system.stopped else 'disabled'} on {name}"


def _left_on_devices(timeline: Timeline, node: Node) -> Iterator[str]:
    slots = node.definition.slots
    own = [t for t in timeline.real if node.number in t.nodes and (t.at == "device" or _is_open(t))]
    faulty = {slot.card for slot in slots if any(t.reaches(None, [slot.id]) for t in own)}
    touched = {d for entry in timeline.commands if entry.node == node.number for d in entry.devices}
    for device, record in enumerate(node.sip.devices):
        name = timeline.place(node.number, [device])
        if not node.driver.ecc(device).enabled:
            yield f"ECC was left off on {name}"
        if device not in touched or slots[device].card in faulty:
            continue
        if record.state != "ready" or (record.isolation and record.isolation.by == "operator"):
            yield f"the healthy {name} was left out of service"
        if node.driver.link(device).is_shut:
            yield f"the port of the healthy {name} was left shut"
        if _is_misaddressed(node, device):
            yield f"the port of the healthy {name} was left with other addresses"


def _is_misaddressed(node: Node, device: int) -> bool:
    planned, now = addressing.planned(node.number, device), node.port_settings(device)
    return any(now[key] != planned[key] for key in ("address", "netmask", "gateway"))


def holds(condition: Condition, timeline: Timeline, plan: Plan, done: Sequence[Entry]) -> bool:
    """Whether a condition of the drill's file is true. `done` are the operator's commands."""
    fault = plan.fault_meant(condition.fault)
    if condition.left:
        node = timeline.world.node(fault.node)
        return bool(_STATES[condition.left](node, fault.device, condition.unit or ""))
    return any(_is_meant(condition, entry, fault) for entry in done)


def _is_meant(condition: Condition, entry: Entry, fault: PlannedFault) -> bool:
    is_there = entry.node == fault.node and fault.device in (entry.devices or [fault.device])
    told = f"{entry.message} {entry.detail or ''}".lower()
    return (
        entry.name == condition.did
        and (condition.fault is None or is_there)
        and (condition.containing or "").lower() in told
    )
