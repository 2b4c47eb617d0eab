"""sip itself: what it knows of one node's devices."""

from collections.abc import Callable
from functools import cached_property

from npucli.catalog.servers import Definition, Escalation
from npucli.driver.device import Driver
from npucli.sip import reporting
from npucli.sip.memory import Memory
from npucli.sip.processes import Processes
from npucli.sip.state import Counters, Device, DeviceState, ErrorLog, Management
from npucli.store.documents import WORLD
from npucli.store.journal import Event
from npucli.store.nodes import Health
from npucli.store.tables import Tables

ESCALATION_DOCUMENT = "escalation"


class Sip:
    def __init__(
        self,
        node: int,
        definition: Definition,
        open_driver: Callable[[], Driver],
        tables: Tables,
        now_us: Callable[[], int],
    ) -> None:
        self.definition = definition
        self._node, self._open_driver = node, open_driver
        self.state = tables.documents.get(node, "management", Management)
        self.devices: list[Device] = self.state.devices
        counters = tables.documents.get(WORLD, "counters", Counters)
        blocks = tables.blocks(node)
        self.memory = Memory(self.definition, self.state, counters, blocks, tables.contents)
        self.processes = Processes(self.state, self.memory, now_us)
        self.now_us = now_us
        self._tables = tables

    @cached_property
    def driver(self) -> Driver:
        """The hardware is a node's largest document, and a list of jobs or events needs none."""
        return self._open_driver()

    @cached_property
    def log(self) -> ErrorLog:
        return self._tables.documents.get(self._node, "errors", ErrorLog)

    @property
    def escalation(self) -> Escalation:
        """The cluster's rules, where it has set some, and else the server's own."""
        documents = self._tables.documents
        if documents.has(WORLD, ESCALATION_DOCUMENT):
            return documents.get(WORLD, ESCALATION_DOCUMENT, Escalation)
        return self.definition.escalation

    def health(self, device: int) -> Health:
        if self.driver.sensors(device, self.now_us()) is None:
            return "UNKNOWN"
        if self.devices[device].state == "halted":
            return "Critical"
        return reporting.health(self.log, device)

    def features(self, device: int) -> list[str]:
        """The kernels that the device's microcode enables."""
        return [name for image in self.driver.microcode(device) for name in image.enables]

    def note(self, device: int, event: Event, message: str) -> None:
        self._tables.journal.append(self.now_us(), event, self._node, [device], message)

    def enter(self, device: int, state: DeviceState, due_us: int | None = None) -> None:
        """Change a device's state, which ends any timed work that it had."""
        from npucli.sip.events import StateChanged

        record = self.devices[device]
        if record.state != state:
            self.note(device, StateChanged(state), f"{record.state} -> {state}")
        record.state, record.due_us = state, due_us
