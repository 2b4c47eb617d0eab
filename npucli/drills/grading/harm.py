"""Harm: what an operator did that no fault called for."""

import re
from collections.abc import Iterator

from npucli.drills.grading.timeline import Timeline, Truth
from npucli.server.events import (
    Drained,
    DriverLoaded,
    NotSimulated,
    PodEvicted,
    PoweredOff,
    Rebooted,
    Repaired,
    Reset,
    WorkedOn,
)
from npucli.sip.events import StateChanged
from npucli.store.journal import Entry
from npucli.world import registry
from npucli.world.events import JobLine, TicketOpened
from npucli.world.monitor import monitor

_REBOOTS = (Rebooted, PoweredOff)
_RESETS = (Reset, DriverLoaded)
# No tool tells a loose cable from a dirty one for sure, so either may be tried on a bad port.
_PORT_PARTS = {"link", "optic"}
_VERBS = {"link": "reseated", "optic": "cleaned"}
# Commands that are not simulated, and that stop work on a real node.
_STOPS_WORK = re.compile(
    r"(?!.*--dry-run)(kubectl( \S+)* (drain|delete)|scancel|kexec|(tel)?init [016]|systemctl mask"
    r"|(docker|nerdctl|crictl|isula|podman)( container)? (kill|stop|restart|rm (-f|--force)))( |$)"
)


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
        if truth.lies_in(reboot.node)
    )


def _needs_reset(timeline: Timeline, truth: Truth, reset: Entry) -> bool:
    own = [e for e in timeline.between(truth, reset) if truth.device in e.devices]
    states = [changed.state for entry in own if (changed := entry.read(StateChanged))]
    is_cure = truth.remedy == "reset" or truth.kind == "zombie-process"
    return states[-1:] == ["halted"] or (is_cure and truth.lasts_until(reset.time_us))


def _due_groups(timeline: Timeline, reset: Entry) -> set[int]:
    """The HCCS groups in which a fault needs this reset."""
    slots = timeline.world.node(reset.node).definition.slots
    faults = timeline.faults_in(reset)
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


def _is_faulty(timeline: Timeline, entry: Entry) -> bool:
    """Whether a command's node has a fault, or hangs under one."""
    return any(entry.node in t.nodes and t.concerns(entry.time_us) for t in timeline.real)


def _due_evictions(timeline: Timeline) -> Iterator[tuple[str, int]]:
    """Draining a node that has a fault is the usual way under Kubernetes, and heeds budgets."""
    for entry in timeline.commands:
        is_faulty = _is_faulty(timeline, entry)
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
    faulty = {t.device for t in timeline.faults_in(entry)}
    needless = [d for d in entry.devices if d not in faulty and slots[d].reset_group not in groups]
    if needless and len(entry.devices) > 1:
        devices = timeline.place(entry.node, needless)
        yield f"a group reset needlessly took the healthy {devices} with it"


def _reboot(timeline: Timeline, entry: Entry) -> Iterator[str]:
    # In a cluster, a node that is at fault can be spared for a try.
    is_suspect = timeline.world.node_count > 1 and any(
        truth.lies_in(entry.node) and truth.concerns(entry.time_us) for truth in timeline.real
    )
    if not is_suspect and not _is_reboot_due(timeline, entry):
        done = "rebooted" if entry.is_a(Rebooted) else "powered off"
        yield f"{timeline.place(entry.node)} was {done} for a fault that did not call for it"


def _drain(timeline: Timeline, entry: Entry) -> Iterator[str]:
    if timeline.world.node_count > 1 and not _is_faulty(timeline, entry):
        yield f"the healthy {timeline.place(entry.node)} was drained"


def _beside(timeline: Timeline, entry: Entry, bad: list[Truth]) -> list[int]:
    """The devices of a command that have none of these faults, and share no card that has."""
    slots = timeline.world.node(entry.node).definition.slots
    cards = {slots[truth.device].card for truth in bad if truth.remedy == "card"}
    own = {truth.device for truth in bad}
    return [d for d in entry.devices if d not in own and slots[d].card not in cards]


def _repair(timeline: Timeline, entry: Entry) -> Iterator[str]:
    part = entry.expect(Repaired).part
    parts = _PORT_PARTS if part in _PORT_PARTS else {part}
    # A part that has been replaced once is a good one.
    faults = (truth for truth in timeline.faults_in(entry) if truth.lasts_until(entry.time_us))
    if good := _beside(timeline, entry, [truth for truth in faults if truth.remedy in parts]):
        verb = _VERBS.get(part, "replaced")
        yield f"the good {part} of {timeline.place(entry.node, good)} was {verb}"


def _work(timeline: Timeline, entry: Entry) -> Iterator[str]:
    work, time_us = entry.expect(WorkedOn), entry.time_us
    there = (t for t in timeline.real if t.lies_in(entry.node) or (t.place or "") == work.place)
    if not any(
        t.remedy == work.remedy and t.concerns(time_us) and t.lasts_until(time_us) for t in there
    ):
        where = work.place or timeline.place(entry.node)
        told = {"switch": f"{where} was replaced", "balance": f"{where} was balanced needlessly"}
        yield "the good " + told.get(work.remedy, f"{work.remedy} of {where} was worked on")


def _ticket(timeline: Timeline, entry: Entry) -> Iterator[str]:
    opened = entry.expect(TicketOpened)
    if not (found := [truth for truth in timeline.truths if opened.ticket in truth.tickets]):
        where = opened.place or timeline.place(entry.node, entry.devices)
        yield f"a ticket was opened on {where}, where no part is broken"
    elif all(t.at == "device" for t in found) and (good := _beside(timeline, entry, found)):
        yield f"a ticket took in {timeline.place(entry.node, good)}, where no part is broken"


def _attempt(timeline: Timeline, entry: Entry) -> Iterator[str]:
    """We cannot tell what such a command would have hit. With no fault, nothing called for it."""
    command = entry.expect(NotSimulated).command
    if not timeline.real and _STOPS_WORK.match(command):
        yield f"`{command}` would have stopped work on a real node"


# For each kind of command that can do harm, what says whether one did.
_JUDGES = (
    (_RESETS, _reset),
    (_REBOOTS, _reboot),
    ((Drained,), _drain),
    ((Repaired,), _repair),
    ((WorkedOn,), _work),
    ((TicketOpened,), _ticket),
    ((NotSimulated,), _attempt),
)
