"""sip itself: it answers the driver's signals, and moves timed work on."""

from collections.abc import Callable

from npucli.catalog.runtime_codes import LOST_HEARTBEAT
from npucli.catalog.servers import Definition
from npucli.driver.device import Driver
from npucli.driver.physics import RETIRED_LIMIT_PAGES
from npucli.driver.signals import Abort, BadPage, Status
from npucli.sip import escalation, reporting
from npucli.sip.memory import Memory
from npucli.sip.processes import Processes
from npucli.sip.state import Device, DeviceState, ErrorLog, Health, Management
from npucli.store.blocks import Blocks
from npucli.store.contents import Contents
from npucli.store.database import Database
from npucli.store.documents import Documents
from npucli.store.journal import Journal


class Sip:
    def __init__(
        self, driver: Driver, database: Database, documents: Documents, now_us: Callable[[], int]
    ) -> None:
        self.driver = driver
        self.definition: Definition = driver.definition
        self.state = documents.get("management", Management)
        self.devices: list[Device] = self.state.devices
        connection = database.connection
        self.memory = Memory(self.definition, self.state, Blocks(connection), Contents(connection))
        self.processes = Processes(self.state, self.memory)
        self.now_us = now_us
        self._documents = documents
        self._journal = Journal(connection)

    @property
    def log(self) -> ErrorLog:
        return self._documents.get("errors", ErrorLog)

    def health(self, device: int) -> Health:
        if self.driver.sensors(device, self.now_us()) is None:
            return "UNKNOWN"
        if self.devices[device].state == "halted":
            return "Critical"
        return reporting.health(self.log, device)

    def features(self, device: int) -> list[str]:
        """The kernels that the device's microcode enables."""
        return [name for image in self.driver.microcode(device) for name in image.enables]

    def note(self, device: int, name: str, message: str, **detail: object) -> None:
        self._journal.append(self.now_us(), "event", name, [device], message, detail=detail)

    def enter(self, device: int, state: DeviceState, due_us: int | None = None) -> None:
        """Change a device's state, which ends any timed work that it had."""
        record = self.devices[device]
        if record.state != state:
            self.note(device, "state", f"{record.state} -> {state}", state=state)
        record.state, record.due_us = state, due_us

    def next_due(self) -> int | None:
        times = [device.due_us for device in self.devices]
        for device in self.devices:
            if device.watches or device.isolation:
                times += escalation.due_times(device)
        return min((time_us for time_us in times if time_us is not None), default=None)

    def poll(self) -> None:
        """Deal with all that the hardware has signalled and all that is due."""
        now_us = self.now_us()
        changed = self.driver.update(now_us)
        for signal in self.driver.take_signals():
            if isinstance(signal, Status):
                self._on_status(signal)
            elif isinstance(signal, Abort):
                self.processes.abort(signal)
            else:
                self._on_bad_page(signal)
        for device in changed:
            self._check_presence(device)
        for device, record in enumerate(self.devices):
            if record.due_us is not None and record.due_us <= now_us:
                self._continue_work(device)
            if record.watches or record.isolation:
                for decision in escalation.expire(record, now_us):
                    self.note(device, *decision)

    def reconcile(self) -> None:
        """Tell the hardware what follows from the processes as they are now."""
        self.processes.forget_empty()
        for device, record in enumerate(self.devices):
            for page in [p for p in record.pending_pages if self.memory.fence(device, p)]:
                record.pending_pages.remove(page)
                self.driver.retire_page(device, page)
                self.note(device, "page-retired", f"retired the page at 0x{page:X}")
            self.driver.set_load(device, self.processes.load_on(device))
            self.driver.set_link_load(device, self.processes.link_load_on(device))

    def _on_status(self, status: Status) -> None:
        from npucli.catalog.events import FATAL

        error = reporting.record(self.log, status, self.now_us())
        if error is None:
            return
        device, meaning, record = status.device, error.meaning, self.devices[status.device]
        verb = "recovered" if status.assertion == "recovered" else "raised"
        self.note(
            device,
            verb,
            f"{meaning.label} {verb}" + (f" {status.count} times" if status.count > 1 else ""),
            event=meaning.name,
            event_id=meaning.event_id,
            severity=meaning.severity,
            count=status.count,
        )
        if meaning.event_id:
            rules = self.definition.escalation
            for decision in escalation.observe(
                rules, record, meaning.event_id, status, self.now_us()
            ):
                self.note(device, *decision)
        if verb == "raised" and meaning.severity >= FATAL and record.state != "lost":
            self.driver.halt(device)
            self.enter(device, "halted")
            self.processes.abort(Abort(device, meaning.acl_code))

    def _on_bad_page(self, signal: BadPage) -> None:
        pending = self.devices[signal.device].pending_pages
        known = [*pending, *self.driver.ecc(signal.device).retired_pages]
        if signal.address not in known and len(known) < RETIRED_LIMIT_PAGES:
            pending.append(signal.address)

    def _check_presence(self, device: int) -> None:
        state, present = self.devices[device].state, self.driver.is_on_bus(device)
        if not present and state not in ("lost", "resetting"):
            self.enter(device, "lost")
            self.processes.abort(Abort(device, LOST_HEARTBEAT))
        elif present and state == "lost":
            from npucli.sip import lifecycle

            lifecycle.begin_restart(self, device, lifecycle.RESET_US, by="rescan")

    def _continue_work(self, device: int) -> None:
        from npucli.sip import firmware, lifecycle

        if self.devices[device].state == "loading":
            firmware.continue_load(self, device)
        else:
            lifecycle.finish_restart(self, device)
