"""sip's loop: it answers the driver's signals, and moves timed work on."""

from npucli.catalog.runtime_codes import LOST_HEARTBEAT
from npucli.driver.physics import RETIRED_LIMIT_PAGES
from npucli.driver.signals import Abort, BadPage, Status
from npucli.sip import escalation, events, firmware, lifecycle, reporting
from npucli.sip.manager import Sip


def next_due(sip: Sip) -> int | None:
    times = []
    for record in map(sip.devices.__getitem__, sip.driver.scope):
        times.append(record.due_us)
        if record.watches or record.isolation:
            times += escalation.due_times(record)
    return min((time_us for time_us in times if time_us is not None), default=None)


def poll(sip: Sip) -> None:
    """Deal with all that the hardware has signalled and all that is due."""
    now_us = sip.now_us()
    changed = sip.driver.update(now_us)
    for signal in sip.driver.take_signals():
        if isinstance(signal, Status):
            _on_status(sip, signal)
        elif isinstance(signal, Abort):
            sip.processes.abort(signal)
        else:
            _on_bad_page(sip, signal)
    for device in changed:
        _check_presence(sip, device)
    for device in sip.driver.scope:
        record = sip.devices[device]
        if record.due_us is not None and record.due_us <= now_us:
            if record.state == "loading":
                firmware.continue_load(sip, device)
            else:
                lifecycle.finish_restart(sip, device)
        if record.watches or record.isolation:
            for decision in escalation.expire(record, now_us):
                sip.note(device, *decision)


def reconcile(sip: Sip) -> None:
    """Tell the hardware what follows from the processes as they are now."""
    sip.processes.forget_empty()
    loads, link_loads = sip.processes.loads(), sip.processes.loads(spanning=True)
    for device in sip.driver.scope:
        if pending := sip.devices[device].pending_pages:
            for page in [page for page in pending if sip.memory.fence(device, page)]:
                pending.remove(page)
                sip.driver.retire_page(device, page)
                sip.note(device, events.PageRetired(), f"retired the page at 0x{page:X}")
        sip.driver.set_load(device, loads.get(device, 0.0))
        sip.driver.set_link_load(device, link_loads.get(device, 0.0))


def _on_status(sip: Sip, status: Status) -> None:
    from npucli.catalog.events import FATAL

    error = reporting.record(sip.log, status, sip.now_us())
    if error is None:
        return
    device, meaning, record = status.device, error.meaning, sip.devices[status.device]
    has_recovered = status.assertion == "recovered"
    is_notice = status.assertion == "once"
    kind, verb = (events.Recovered, "recovered") if has_recovered else (events.Raised, "raised")
    sip.note(
        device,
        kind(meaning.name, meaning.event_id, meaning.severity, status.count, is_notice),
        f"{meaning.label} {verb}" + (f" {status.count} times" if status.count > 1 else ""),
    )
    if meaning.event_id:
        rules = sip.escalation
        for decision in escalation.observe(rules, record, meaning.event_id, status, sip.now_us()):
            sip.note(device, *decision)
    if not has_recovered and meaning.severity >= FATAL and record.state != "lost":
        sip.driver.halt(device)
        sip.enter(device, "halted")
        sip.processes.abort(Abort(device, meaning.acl_code))


def _on_bad_page(sip: Sip, signal: BadPage) -> None:
    pending = sip.devices[signal.device].pending_pages
    known = [*pending, *sip.driver.ecc(signal.device).retired_pages]
    if signal.address not in known and len(known) < RETIRED_LIMIT_PAGES:
        pending.append(signal.address)


def _check_presence(sip: Sip, device: int) -> None:
    state, present = sip.devices[device].state, sip.driver.is_on_bus(device)
    if not present and state not in lifecycle.OUT_OF_REACH:
        sip.enter(device, "lost")
        sip.processes.abort(Abort(device, LOST_HEARTBEAT))
    elif present and state == "lost":
        lifecycle.begin_restart(sip, device, lifecycle.RESET_US, by="rescan")
