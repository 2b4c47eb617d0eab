"""What sip knows, as stored."""

from typing import Literal

from msgspec import Struct

from npucli.catalog.firmware import Image
from npucli.catalog.runtime_codes import DRV_INTERNAL_ERROR
from npucli.catalog.versions import DriverRange
from npucli.driver.signals import Abort
from npucli.host.processes import HostProcess

DeviceState = Literal[
    "uninitialized",
    "discovered",
    "loading",
    "ready",
    "resetting",
    "halted",
    "unavailable",
    "lost",
    "off",
]

# `job` and `context` run tasks. `owner` only holds buffers. `holder` is a container that has
# claimed a device. `dead` has ended without giving its memory back.
ProcessKind = Literal["job", "context", "owner", "holder", "dead"]


class Listing(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a real host reported of a process on a device. Such figures do not add up."""

    # None is a process that the table does not show.
    name: str | None
    row: int = 0
    # Beyond what its blocks hold.
    extra_bytes: int = 0
    # While it runs, whatever load it puts on the chip.
    aicore_percent: int = 0
    container_pid: int | None = None


class Process(Struct, kw_only=True, omit_defaults=True):
    number: int
    kind: ProcessKind
    name: str
    # The pid that is shown: the host process's, or a label above any real one.
    pid: int
    started_us: int = 0
    host: HostProcess | None = None
    # A process of another host lives as long as this lease.
    lease: str | None = None
    # By device. A process is on the devices that `holds` has, even with no bytes.
    holds: dict[int, int] = {}
    load: dict[int, float] = {}
    listings: dict[int, Listing] = {}
    # Failures of its tasks that it has yet to deal with.
    aborts: list[Abort] = []


class Load(Struct, kw_only=True):
    """A firmware load, under way or the last to end."""

    # Still to start, in order.
    images: list[Image]
    attempts: int = 1
    failures: int = 0


class Isolation(Struct, frozen=True, kw_only=True):
    by: Literal["operator", "escalation"]
    reason: str
    release_us: int | None = None
    # The event whose repeats brought it.
    event_id: int | None = None


class Watch(Struct, kw_only=True):
    """An event that a duration rule is timing."""

    rule: int
    event_id: int
    active: bool = True
    cordoned: bool = False
    due_us: int | None = None


class Slice(Struct, frozen=True):
    """A vNPU."""

    id: int
    template: str
    group: int


class Device(Struct, kw_only=True, omit_defaults=True):
    state: DeviceState
    # When the load or the reset that is under way next needs attention.
    due_us: int | None = None
    load: Load | None = None

    used_bytes: int = 0
    buffer_bytes: int = 0
    on_chip_bytes: int = 0
    # Bad pages that a buffer still overlaps.
    pending_pages: list[int] = []

    slices: list[Slice] = []
    isolation: Isolation | None = None
    watches: list[Watch] = []
    # By event id, the latest times that a repeat rule counts.
    occurrences: dict[int, list[int]] = {}


class Management(Struct, kw_only=True):
    devices: list[Device]
    toolkit: DriverRange
    # None for those that the node was made with: the newest for its first toolkit.
    torch_npu_version: str | None = None
    torch_version: str | None = None
    processes: list[Process] = []


class Counters(Struct):
    """The world's, so that no two of its nodes have one pid or one handle."""

    last_process: int = 0
    last_handle: int = 0


class Meaning(Struct, frozen=True, kw_only=True):
    """A decoded status word."""

    word: int | None
    name: str
    event_id: int | None
    severity: int
    description: str
    handling: str
    advice: str
    acl_code: int = DRV_INTERNAL_ERROR

    @property
    def label(self) -> str:
        return self.name + (f" (0x{self.event_id:08X})" if self.event_id else "")


class Error(Struct, kw_only=True):
    """All occurrences of one status word on one device."""

    device: int
    meaning: Meaning
    count: int
    first_us: int
    last_us: int
    active: bool


class ErrorLog(Struct):
    errors: list[Error] = []
