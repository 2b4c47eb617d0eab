"""What `npu top` remembers: the latest reading, those before it, and the latest events."""

from collections import defaultdict, deque
from contextlib import nullcontext

from msgspec import Struct

from npucli.catalog.chips import Chip
from npucli.server import Which
from npucli.server.following import Follower
from npucli.server.interface import Server
from npucli.server.operations.devices import DeviceInfo, ServerSummary
from npucli.server.operations.history import HistoryEntry
from npucli.server.operations.jobs import JobInfo

# More than the widest terminal can show.
_KEPT_READINGS = 600
_KEPT_EVENTS = 100
_FIRST_EVENTS = 20


class Frame(Struct, frozen=True):
    server: ServerSummary
    devices: list[DeviceInfo]
    jobs: list[JobInfo]
    # Those since the frame before; in the first, the latest few.
    events: list[HistoryEntry]


class Reading(Struct, frozen=True):
    """None is a reading that the device did not give."""

    load_percent: float | None
    memory_percent: float | None
    temperature_c: float | None
    power_w: float | None

    @classmethod
    def of(cls, device: DeviceInfo) -> "Reading":
        used = 100 * device.memory.used_bytes / device.memory.total_bytes
        return cls(
            device.aicore_percent,
            None if device.state == "lost" else used,
            device.temperature_c,
            device.card_power_w if device.power_w is None else device.power_w,
        )


class Watch:
    frame: Frame
    chip: Chip

    def __init__(self, server: Server, devices: Which) -> None:
        self._server, self._devices = server, devices
        # Never the hidden causes: this is the screen that a whole room looks at.
        self._follower = Follower(devices, ["command", "event", "job"], backlog=_FIRST_EVENTS)
        self.history: dict[int, deque[Reading]] = defaultdict(lambda: deque(maxlen=_KEPT_READINGS))
        self.events: deque[HistoryEntry] = deque(maxlen=_KEPT_EVENTS)
        self.most_power_w = 0.0
        # A drill credits the first reading and one after a key, not a screen left on a wall.
        self.is_attended = True

    def read(self) -> Frame:
        with nullcontext() if self.is_attended else self._server.watching():
            self.is_attended = False
            return self._read()

    def _read(self) -> Frame:
        info = self._server.devices.info(self._devices)
        jobs = self._server.jobs.query(self._devices).jobs
        events, was_replaced = self._follower.poll(self._server)
        if was_replaced or not self.history:
            self.chip = self._server.devices.definition().chip
            self.most_power_w = self.chip.power.max_w
            self.history.clear()
            self.events.clear()
        self.events += events
        for device in info.devices:
            reading = Reading.of(device)
            self.history[device.id].append(reading)
            self.most_power_w = max(self.most_power_w, reading.power_w or 0)
        self.frame = Frame(info.server, info.devices, jobs, events)
        return self.frame
