"""Cluster policy over events: repeats isolate a device, and a lasting one keeps new jobs off it."""

from collections.abc import Iterator

from npucli.catalog.servers import Escalation
from npucli.driver.signals import Status
from npucli.sip import events
from npucli.sip.state import Device, ErrorLog, Isolation, Meaning, Watch
from npucli.store.journal import Event
from npucli.units import format_duration

# What the journal says, and in what words.
Decision = tuple[Event, str]


def observe(
    rules: Escalation, device: Device, event_id: int, status: Status, now_us: int
) -> Iterator[Decision]:
    if status.assertion != "once":
        _time(rules, device, event_id, status.assertion == "raised", now_us)
    repeats = [rule for rule in rules.repeats if event_id in rule.events]
    if status.assertion == "recovered" or not repeats:
        return
    keep = max(rule.count for rule in repeats)
    times = [*device.occurrences.get(event_id, []), *[now_us] * min(status.count, keep)][-keep:]
    device.occurrences[event_id] = times
    for rule in repeats:
        held = device.isolation
        reason = f"0x{event_id:08X} came {rule.count} times in {format_duration(rule.window_us)}"
        repeated = sum(now_us - time_us <= rule.window_us for time_us in times) >= rule.count
        # The release window starts again with each recurrence.
        recurred = held is not None and held.reason == reason
        if (repeated or recurred) and (held is None or held.release_us is not None):
            release_us = None if rule.release_after_us is None else now_us + rule.release_after_us
            device.isolation = Isolation(
                by="escalation", reason=reason, release_us=release_us, event_id=event_id
            )
            if not recurred:
                yield events.Separated(), f"isolated (ManuallySeparateNPU): {reason}"


def _time(rules: Escalation, device: Device, event_id: int, active: bool, now_us: int) -> None:
    for index, rule in enumerate(rules.durations):
        if event_id not in rule.events:
            continue
        watch = next((w for w in device.watches if (w.rule, w.event_id) == (index, event_id)), None)
        if watch is None:
            if active:
                due_us = now_us + rule.longer_than_us + 1
                device.watches.append(Watch(rule=index, event_id=event_id, due_us=due_us))
        elif watch.cordoned:
            watch.active = active
            watch.due_us = None if active else now_us + rule.release_after_us
        elif not active:
            device.watches.remove(watch)


def expire(device: Device, now_us: int) -> Iterator[Decision]:
    for watch in [w for w in device.watches if w.due_us is not None and w.due_us <= now_us]:
        if watch.active:
            watch.cordoned, watch.due_us = True, None
            yield (
                events.PreSeparated(),
                f"takes no new jobs (PreSeparateNPU): 0x{watch.event_id:08X} lasts",
            )
        else:
            device.watches.remove(watch)
            yield (
                events.PreSeparationEnded(),
                f"takes jobs again: 0x{watch.event_id:08X} has stayed away",
            )
    held = device.isolation
    if held and held.release_us is not None and held.release_us <= now_us:
        device.isolation = None
        yield events.SeparationEnded(), "released from isolation: the event did not come back"


def due_times(device: Device) -> list[int | None]:
    release_us = device.isolation.release_us if device.isolation else None
    return [release_us, *(watch.due_us for watch in device.watches)]


def cordoning_event(log: ErrorLog, device: int) -> Meaning | None:
    """An active event whose own handling keeps new jobs off the device."""
    active = (error.meaning for error in log.errors if error.device == device and error.active)
    return next((meaning for meaning in active if meaning.handling == "PreSeparateNPU"), None)


def is_cordoned(device: Device) -> bool:
    return any(watch.cordoned for watch in device.watches)
