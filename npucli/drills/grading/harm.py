"""Harm: what an operator did that no fault called for."""

from collections.abc import Iterator

from npucli.drills.grading.timeline import Timeline, Truth
from npucli.server.events import DriverLoaded, PodEvicted, PoweredOff, Rebooted, Repaired, Reset
from npucli.sip.events import StateChanged
from npucli.store.journal import Entry
from npucli.world import registry
from npucli.world.events import JobLine
from npucli.world.monitor import monitor

_REBOOTS = (Rebooted, PoweredOff)
_RESETS = (Reset, DriverLoaded)


def harms(timeline: Timeline) -> list[str]:
    found: list[str] = []
    for entry in timeline.commands:
        for kinds, judge in _JUDGES:
            if entry.is_a(*kinds):
                found += judge(timeline, entry)
    return [*found, *_interruptions(timeline)]


def _is_reboot_due(timeline: Timeline, reboot: Entry) -> bool:
    """A card off the bus calls for one reboot, even if that then proves not to be enough."""
    return any(
        (truth.remedy == "reboot" or truth.kind == "card-drop")
        and truth.struck_entry < reboot.number
        and truth.lasts_until(reboot.time_us)
        and not any(e.is_a(*_REBOOTS) for e in timeline.between(truth, reboot))
        for truth in timeline.real
        if truth.node == reboot.node
    )


def _needs_reset(timeline: Timeline, truth: Truth, reset: Entry) -> bool:
    own = [e for e in timeline.between(truth, reset) if truth.device in e.devices]
    states = [changed.state for entry in own if (changed := entry.read(StateChanged))]
    is_cure = truth.remedy == "reset" or truth.kind == "zombie-process"
    return states[-1:] == ["halted"] or (is_cure and truth.lasts_until(reset.time_us))


def _due_groups(timeline: Timeline, reset: Entry) -> set[int]:
    """The HCCS groups in which a fault needs this reset."""
    slots = timeline.world.node(reset.node).definition.slots
    faults = timeline.faults_on([reset.node], reset.devices, reset.time_us)
    return {slots[t.device].reset_group for t in faults if _needs_reset(timeline, t, reset)}


def _due_stops(timeline: Timeline) -> Iterator[Entry]:
    """The commands that cannot be done without stopping healthy jobs, and that were called for."""
    # No real tool resets one chip of a group alone, as `npu isolate` and `npu reset` do.
    resets_groups = monitor(timeline.world).real_tools
    for entry in timeline.commands:
        is_due_reset = resets_groups and entry.is_a(*_RESETS) and _due_groups(timeline, entry)
        if is_due_reset or (entry.is_a(*_REBOOTS) and _is_reboot_due(timeline, entry)):
            yield entry


def _is_part_of(timeline: Timeline, stop: Entry, line: JobLine, time_us: int) -> bool:
    """Stopping jobs ahead of a reboot or a reset is part of it, once the fault is there."""
    is_hit = stop.node in line.interrupted_nodes and {*stop.devices} & {
        *(line.interrupted_on or ())
    }
    is_called_for = timeline.faults_on([stop.node], stop.devices, time_us)
    return bool(is_hit and stop.time_us >= time_us and is_called_for)


def _due_evictions(timeline: Timeline) -> Iterator[tuple[str, int]]:
    """Draining a node that has a fault is the usual way under Kubernetes, and heeds budgets."""
    for entry in timeline.commands:
        is_faulty = any(t.node == entry.node and t.concerns(entry.time_us) for t in timeline.real)
        if is_faulty and (evicted := entry.read(PodEvicted)):
            yield evicted.job, entry.time_us


def _interruptions(timeline: Timeline) -> Iterator[str]:
    due, drained = list(_due_stops(timeline)), set(_due_evictions(timeline))
    lines = {(line.job, entry.time_us): line for entry, line in timeline.interruptions}
    for (name, time_us), line in lines.items():
        job = registry.job_named(timeline.world, name)
        is_faulty = timeline.faults_on(line.interrupted_nodes, line.interrupted_on or (), time_us)
        is_excused = is_faulty or any(_is_part_of(timeline, stop, line, time_us) for stop in due)
        if job and job.is_scheduled and not is_excused and (name, time_us) not in drained:
            yield f"the healthy job {name} was killed"


def _reset(timeline: Timeline, entry: Entry) -> Iterator[str]:
    slots, groups = timeline.world.node(entry.node).definition.slots, _due_groups(timeline, entry)
    faulty = {t.device for t in timeline.faults_on([entry.node], entry.devices, entry.time_us)}
    needless = [d for d in entry.devices if d not in faulty and slots[d].reset_group not in groups]
    if needless and len(entry.devices) > 1:
        devices = timeline.place(entry.node, needless)
        yield f"a group reset needlessly took the healthy {devices} with it"


def _reboot(timeline: Timeline, entry: Entry) -> Iterator[str]:
    if not _is_reboot_due(timeline, entry):
        done = "rebooted" if entry.is_a(Rebooted) else "powered off"
        yield f"{timeline.place(entry.node)} was {done} for a fault that did not call for it"


def _repair(timeline: Timeline, entry: Entry) -> Iterator[str]:
    part, slots = entry.expect(Repaired).part, timeline.world.node(entry.node).definition.slots
    faults = timeline.faults_on([entry.node], entry.devices, entry.time_us)
    # A part that has been replaced once is a good one.
    bad = {t.device for t in faults if t.remedy == part and t.lasts_until(entry.time_us)}
    if part == "card":
        bad = {slot.id for slot in slots if slot.card in {slots[device].card for device in bad}}
    if good := [device for device in entry.devices if device not in bad]:
        verb = "reseated" if part == "link" else "replaced"
        yield f"the good {part} of {timeline.place(entry.node, good)} was {verb}"


# For each kind of command that can do harm, what says whether one did.
_JUDGES = ((_RESETS, _reset), (_REBOOTS, _reboot), ((Repaired,), _repair))
