"""A server's whole definition, as `init` copies it into the state."""

from typing import Annotated

from msgspec import Meta, Struct

from npucli.catalog.chips import Chip
from npucli.catalog.smi_layout import TableLayout
from npucli.catalog.versions import DriverRange

MAX_DEVICES = 64
Span = Annotated[int, Meta(ge=0)]


class RepeatRule(Struct, frozen=True, kw_only=True):
    events: tuple[int, ...]
    count: Annotated[int, Meta(ge=1, le=1000)]
    window_us: Span
    release_after_us: Span | None = None


class DurationRule(Struct, frozen=True, kw_only=True):
    events: tuple[int, ...]
    longer_than_us: Span
    release_after_us: Span = 0


class Escalation(Struct, frozen=True):
    repeats: tuple[RepeatRule, ...] = ()
    durations: tuple[DurationRule, ...] = ()


class Slot(Struct, frozen=True, kw_only=True):
    """One device's place in the server, and how it differs from others of its chip."""

    id: int
    card: int
    chip_id: int
    physical_id: int
    bus_id: str | None
    cpu_affinity: str
    # Devices with the same number reset together.
    reset_group: int
    memory_bytes: int
    system_memory_bytes: int
    control_memory_bytes: int
    control_memory_used_bytes: int
    temperature_offset_c: float
    power_offset_w: float
    # A cloned table may show no power for one chip among others that have it.
    has_meter: bool = True
    # A cloned table may end before it tells of this chip's processes.
    has_known_processes: bool = True
    # Used and total, as an offset from those that buffers take.
    hugepages: tuple[int, int] = (0, 0)


class Definition(Struct, frozen=True, kw_only=True):
    name: str
    seed: int
    chip: Chip
    slots: tuple[Slot, ...]
    # What is installed at the start.
    driver_version: str
    toolkit: DriverRange
    escalation: Escalation
    # The table of the host that it was cloned from.
    table: TableLayout | None = None
