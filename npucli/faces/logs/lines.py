"""The journal and the clock, turned into the lines of the host's and the chips' logs."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import asdict

from npucli.catalog.servers import Definition
from npucli.chance import draw
from npucli.faces.logs import traces
from npucli.faces.logs.traces import Log, Traces
from npucli.faces.view import View
from npucli.node.events import Booted, KernelInstalled, MemoryRanOut, PowerLost
from npucli.node.system import KERNEL, SERVICES
from npucli.server import Server
from npucli.server.events import PoweredOff, PoweredOn, Rebooted, SettingChanged
from npucli.server.operations.system import Records
from npucli.sip.events import Raised, Recovered, StateChanged
from npucli.store.journal import Entry
from npucli.text import plain
from npucli.units import HOUR, MINUTE, SECOND, stamped

# One ordinary line falls somewhere in each such span. Those of days ago have been rotated away.
_NOISE_EVERY_US = 5 * MINUTE
_NOISE_KEPT_US = 48 * HOUR
_CHIPS_OWN: tuple[Log, ...] = ("event", "device-os", "link", "history", "kbox")


class Line(Struct, frozen=True):
    time_us: int
    # When the kernel that was running had started.
    booted_us: int
    log: Log
    device: int | None
    text: str

    @property
    def uptime(self) -> str:
        return f"[{(self.time_us - self.booted_us) / SECOND:12.6f}]"

    def as_syslog(self, node: str, stamp: str | None = None) -> str:
        body = f"kernel: {self.uptime} {self.text}" if self.log == "kernel" else self.text
        return f"{stamp or stamped('%b %e %H:%M:%S', self.time_us)} {node} {body}"


class Scribe:
    """Given each `Records` in turn, it gives the lines that are new. `shown` maps a pid."""

    def __init__(self, definition: Definition, node: str, shown: Callable[[int], int]) -> None:
        self._definition, self._node, self._shown = definition, node, shown
        self._written_us: int | None = None
        self._booted_us, self._is_on = 0, True
        self._kernel, self._has_driver = KERNEL, True

    def lines(self, records: Records) -> Iterator[Line]:
        if self._written_us is None:
            self._written_us = self._booted_us = records.first_boot_us
            yield from self._boot()
            everything = range(len(self._definition.slots))
            yield from self._write(traces.FOUND, self._booted_us + 21 * SECOND, everything, {})
        self._written_us = max(self._written_us, records.now_us - _NOISE_KEPT_US)
        for entry in records.entries:
            yield from self._noise(entry.time_us)
            yield from self._of(entry)
        yield from self._noise(records.now_us)
        self._booted_us = records.booted_us

    def _noise(self, until_us: int) -> Iterator[Line]:
        since_us = self._written_us or 0
        self._written_us = max(since_us, until_us)
        for span in range(since_us // _NOISE_EVERY_US, until_us // _NOISE_EVERY_US + 1):
            number = int(draw(self._definition.seed, "noise", self._node, span) * (1 << 53))
            time_us = span * _NOISE_EVERY_US + number % _NOISE_EVERY_US
            if self._is_on and since_us < time_us <= until_us:
                chosen = traces.NOISE[(number >> 30) % len(traces.NOISE)]
                device = (number >> 36) % len(self._definition.slots)
                yield from self._write(chosen, time_us, [device], {"n": 4096 + (number >> 38)})

    def _of(self, entry: Entry) -> Iterator[Line]:
        found: Traces = {}
        fields: dict[str, object] = {"message": plain(entry.message)}
        for kind, usual in traces.BY_TYPE.items():
            if event := entry.read(kind):
                found, fields = usual, fields | asdict(event)
        if changed := entry.read(StateChanged):
            found = traces.BY_STATE.get(changed.state, {})
            found = found if self._has_driver else {}
        elif signal := entry.read(Raised) or entry.read(Recovered):
            special = traces.WHEN_RAISED if entry.is_a(Raised) else traces.WHEN_RECOVERED
            found = (found if signal.event_id else {}) | special.get(signal.event, {})
        elif killed := entry.read(MemoryRanOut):
            fields["pid"] = self._shown(killed.pid)
        fields["description"] = SERVICES.get(str(fields.get("unit")))
        yield from self._write(found, entry.time_us, entry.devices, fields)
        if entry.is_a(PoweredOff, PowerLost):
            self._is_on = False
        elif entry.is_a(Rebooted, PoweredOn, Booted):
            self._is_on, self._booted_us = True, entry.time_us
            yield from self._boot()
        elif installed := entry.read(KernelInstalled):
            self._kernel, self._has_driver = installed.kernel, False
        elif (setting := entry.read(SettingChanged)) and setting.setting == "driver-version":
            if not self._has_driver:
                yield from self._write(traces.DRIVER, entry.time_us, (), {})
            self._has_driver = True

    def _boot(self) -> Iterator[Line]:
        for found in (traces.BOOT, traces.DRIVER if self._has_driver else traces.NO_DRIVER):
            yield from self._write(found, self._booted_us, (), {"kernel": self._kernel})

    def _write(
        self, found: Traces, time_us: int, devices: Sequence[int], fields: dict[str, object]
    ) -> Iterator[Line]:
        pci_id = f"{self._definition.chip.board.pci_device_id:04x}"
        for log, texts in found.items():
            is_each = log in _CHIPS_OWN or any("{device}" in t or "{bus}" in t for t in texts)
            for slot in (
                [self._definition.slots[device] for device in devices] if is_each else [None]
            ):
                own = (
                    {"device": slot.physical_id, "bus": (slot.bus_id or "").lower()} if slot else {}
                )
                for text in texts:
                    line = plain(text.format(**fields, **own, pci_id=pci_id))
                    yield Line(
                        time_us, self._booted_us, log, slot.physical_id if slot else None, line
                    )


def all_lines(
    server: Server, shown: Callable[[int], int] = lambda pid: pid
) -> tuple[list[Line], Records, View]:
    """Everything so far. Whoever shows it to a caller says which log was read."""
    with server.watching():
        view, records = View(server), server.system.records()
    return list(Scribe(view.definition, view.summary.node, shown).lines(records)), records, view
