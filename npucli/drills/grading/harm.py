"""Harm: what an operator did that no fault called for."""

from collections.abc import Iterator

from npucli.drills.grading.timeline import Timeline, Truth
from npucli.server.events import Rebooted, Repaired, Reset
from npucli.sip.events import StateChanged
from npucli.store.journal import Entry
from npucli.text import ranges
from npucli.world import registry


def harms(timeline: Timeline) -> list[str]:
    found = [*_interruptions(timeline)]
    for entry in timeline.commands:
        for kind, judge in ((Reset, _reset), (Rebooted, _reboot), (Repaired, _repair)):
            if entry.is_a(kind):
                found += judge(timeline, entry)
    return found


def left_behind(timeline: Timeline) -> Iterator[str]:
    """Devices that never had a fault, and that the operator left worse than they were."""
    node, faulty = timeline.node, {truth.device for truth in timeline.real}
    slots = node.definition.slots
    cards = {slots[device].card for device in faulty}
    touched = {device for entry in timeline.commands for device in entry.devices}
    for device, record in enumerate(node.sip.devices):
        if not node.driver.ecc(device).enabled:
            yield f"ECC was left off on device {device}"
        is_out = record.state != "ready" or (record.isolation and record.isolation.by == "operator")
        if is_out and device in touched and slots[device].card not in cards:
            yield f"the healthy device {device} was left out of service"


def _is_reboot_due(timeline: Timeline, reboot: Entry) -> bool:
    """A card off the bus calls for a reboot, even if that then proves not to be enough."""
    for truth in timeline.real:
        is_present = truth.ended_us is None or truth.ended_us >= reboot.time_us
        earlier = [e for e in timeline.commands if truth.struck_entry < e.number < reboot.number]
        is_first = not any(entry.is_a(Rebooted) for entry in earlier)
        calls = truth.remedy == "reboot" or truth.kind == "card-drop"
        if calls and truth.struck_entry < reboot.number and is_present and is_first:
            return True
    return False


def _interruptions(timeline: Timeline) -> Iterator[str]:
    due = [e for e in timeline.commands if e.is_a(Rebooted) and _is_reboot_due(timeline, e)]
    seen = set()
    for entry, line in timeline.interruptions:
        name, devices, job = (
            line.job,
            line.interrupted_on or (),
            registry.job_named(timeline.world, line.job),
        )
        # Stopping the jobs ahead of a reboot is part of it.
        drained = any(
            reboot.time_us >= entry.time_us and timeline.faults_on(reboot.devices, entry.time_us)
            for reboot in due
        )
        is_excused = drained or timeline.faults_on(devices, entry.time_us)
        is_new = (name, entry.time_us) not in seen
        if job and job.is_scheduled and is_new and not is_excused:
            seen.add((name, entry.time_us))
            yield f"the healthy job {name} was killed"


def _needs_reset(timeline: Timeline, truth: Truth, time_us: int) -> bool:
    halted = any(
        entry.read(StateChanged) == StateChanged("halted") and entry.devices == (truth.device,)
        for entry in timeline.entries
        if entry.kind == "event" and truth.struck_us <= entry.time_us <= time_us
    )
    return halted or truth.remedy == "reset" or truth.kind == "zombie-process"


def _reset(timeline: Timeline, entry: Entry) -> Iterator[str]:
    slots, faults = (
        timeline.node.definition.slots,
        timeline.faults_on(entry.devices, entry.time_us),
    )
    groups = {
        slots[t.device].reset_group for t in faults if _needs_reset(timeline, t, entry.time_us)
    }
    faulty = {truth.device for truth in faults}
    needless = [d for d in entry.devices if d not in faulty and slots[d].reset_group not in groups]
    if needless and len(entry.devices) > 1:
        yield f"a group reset needlessly took the healthy device {ranges(needless)} with it"


def _reboot(timeline: Timeline, entry: Entry) -> Iterator[str]:
    if not _is_reboot_due(timeline, entry):
        yield "the server was rebooted for a fault that did not call for it"


def _repair(timeline: Timeline, entry: Entry) -> Iterator[str]:
    part, slots = entry.expect(Repaired).part, timeline.node.definition.slots
    faults = timeline.faults_on(entry.devices, entry.time_us)
    # A part that has been replaced once is a good one.
    lasting = (t for t in faults if t.ended_us is None or t.ended_us >= entry.time_us)
    bad = {truth.device for truth in lasting if truth.remedy == part}
    if part == "card":
        bad = {slot.id for slot in slots if slot.card in {slots[device].card for device in bad}}
    good = [device for device in entry.devices if device not in bad]
    if good:
        verb = "reseated" if part == "link" else "replaced"
        yield f"the good {part} of device {ranges(good)} was {verb}"
