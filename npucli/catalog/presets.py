"""Server files, shipped or a user's, and the definition that one expands to."""

from typing import Annotated, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from npucli.catalog.chips import Chip, load_chip
from npucli.catalog.servers import MAX_DEVICES, Definition, Escalation, Slot
from npucli.catalog.shipped import locate
from npucli.catalog.toml import Document, read_shipped
from npucli.catalog.versions import DriverRange, Version, load_software
from npucli.chance import draw
from npucli.errors import BadInput, suggest
from npucli.text import counted
from npucli.units import MIB

T = TypeVar("T")
DEFAULT_PRESET = "910b3"
Id = Annotated[int, Meta(ge=0, le=1 << 20)]
Size = Annotated[int, Meta(ge=0, le=1 << 44, multiple_of=MIB)]
_BUS_ID = r"^(NA|[0-9A-Fa-f]{4}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7])\Z"


class DeviceEntry(Struct, frozen=True, kw_only=True):
    """What a server's file says of one device. The rest comes from the chip and the seed."""

    card: Id | None = None
    # For a card of which only some chips are present, as in a container.
    chip_id: Id | None = None
    physical_id: Id | None = None
    bus_id: Annotated[str, Meta(pattern=_BUS_ID, examples=["0000:C1:00.0"])] | None = None
    cpu_affinity: Annotated[str, Meta(pattern=r"^[0-9]+-[0-9]+\Z", examples=["0-23"])] | None = None
    memory_bytes: Size | None = None
    system_memory_bytes: Size | None = None
    control_memory_bytes: Size | None = None
    control_memory_used_bytes: Size | None = None
    temperature_offset_c: Annotated[float, Meta(ge=-100, le=100)] | None = None
    power_offset_w: Annotated[float, Meta(ge=-1000, le=1000)] | None = None


class ServerFile(Struct, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=64)] = "custom"
    description: str = ""
    chip: str
    # By default, as many as `device` lists.
    devices: Annotated[int, Meta(ge=1, le=MAX_DEVICES)] | None = None
    # How many chips share an HCCS group, and so reset together.
    reset_group: Annotated[int, Meta(ge=1, le=MAX_DEVICES)] = 1
    driver_version: Version = "25.5.1"
    toolkit_version: Version | None = None
    device: Annotated[tuple[DeviceEntry, ...], Meta(max_length=MAX_DEVICES)] = ()
    escalation: Escalation | None = None


def read_server(document: Document) -> ServerFile:
    server = document.decode(ServerFile, folder="servers")
    return replace(server, chip=document.beside(server.chip))


def load_preset(name: str = DEFAULT_PRESET) -> ServerFile:
    return read_server(Document.open(locate("servers", name, "preset")))


def find_toolkit(version: str | None, driver_version: str) -> DriverRange:
    """The toolkit of a version, or with None the newest that accepts the driver."""
    toolkits = load_software().toolkits
    for toolkit in reversed(toolkits):
        if (
            toolkit.version.lower() == version.lower()
            if version
            else toolkit.accepts(driver_version)
        ):
            return toolkit
    known = [toolkit.version for toolkit in toolkits]
    if version is None:
        message = f"No toolkit accepts driver {driver_version}."
        raise BadInput("bad_version", message, f"Choose {toolkits[0].oldest_driver} or later.")
    hint = f"{suggest(version, known)}Known: {', '.join(known)}."
    raise BadInput("bad_version", f"There is no toolkit {version}.", hint)


def define(server: ServerFile, seed: int = 0, *, chip: Chip | None = None) -> Definition:
    """Expand a server's file. A `chip` that is given stands in for the one that it names."""
    chip = chip or load_chip(server.chip)
    entries = [*server.device, *[DeviceEntry()] * MAX_DEVICES]
    slots: list[Slot] = []
    for entry in entries[: server.devices or len(server.device) or 1]:
        slots.append(_next_slot(slots, entry, chip, server.reset_group, seed))
    return Definition(
        name=server.name,
        seed=seed,
        chip=chip,
        slots=tuple(slots),
        driver_version=server.driver_version,
        toolkit=find_toolkit(server.toolkit_version, server.driver_version),
        escalation=server.escalation or read_shipped("escalation.toml", Escalation),
    )


def _given(value: T | None, default: T) -> T:
    return default if value is None else value


def _next_slot(before: list[Slot], entry: DeviceEntry, chip: Chip, group: int, seed: int) -> Slot:
    index = len(before)
    last = before[-1] if before else None
    if last and last.chip_id + 1 < chip.board.chips_per_card:
        card = _given(entry.card, last.card)
    else:
        card = _given(entry.card, max((slot.card for slot in before), default=-1) + 1)
    on_card = [slot.chip_id for slot in before if slot.card == card]
    taken = {slot.bus_id for slot in before}
    spare_bus = next(b for n in range(1, 256) if (b := f"0000:{n:02X}:00.0") not in taken)
    bus_id = _given(entry.bus_id, spare_bus).upper()
    # Chips of one server read a few percent and a degree or so apart in the captures.
    spread_w = chip.power.idle_w * 0.08 * (draw(seed, "power", index) - 0.5)
    spread_c = 2 * (draw(seed, "temperature", index) - 0.5)
    slot = Slot(
        id=index,
        card=card,
        chip_id=_given(entry.chip_id, max(on_card, default=-1) + 1),
        physical_id=_given(entry.physical_id, last.physical_id + 1 if last else 0),
        bus_id=None if bus_id == "NA" else bus_id,
        cpu_affinity=_given(entry.cpu_affinity, f"{index // 2 * 24}-{index // 2 * 24 + 23}"),
        reset_group=index // group,
        memory_bytes=_given(entry.memory_bytes, chip.memory.capacity_bytes),
        system_memory_bytes=_given(entry.system_memory_bytes, chip.memory.system_bytes),
        control_memory_bytes=_given(entry.control_memory_bytes, chip.board.control_memory_bytes),
        control_memory_used_bytes=_given(
            entry.control_memory_used_bytes, chip.board.control_memory_used_bytes
        ),
        temperature_offset_c=_given(entry.temperature_offset_c, round(spread_c, 1)),
        power_offset_w=_given(entry.power_offset_w, round(spread_w, 1)),
    )
    _check_slot(slot, before, chip)
    return slot


def _check_slot(slot: Slot, before: list[Slot], chip: Chip) -> None:
    problem = None
    on_card = [other.chip_id for other in before if other.card == slot.card]
    if slot.chip_id >= chip.board.chips_per_card:
        problem = f"card {slot.card} has room for {counted(chip.board.chips_per_card, 'chip')}"
    elif on_card and (before[-1].card != slot.card or slot.chip_id <= on_card[-1]):
        problem = f"the chips of card {slot.card} must be listed together and in order"
    elif slot.system_memory_bytes >= slot.memory_bytes:
        problem = "its system memory must be less than its memory"
    elif any(other.physical_id == slot.physical_id for other in before):
        problem = f"physical id {slot.physical_id} is taken"
    elif slot.bus_id and any(o.bus_id == slot.bus_id and o.card != slot.card for o in before):
        problem = f"bus id {slot.bus_id} belongs to another card"
    if problem:
        hint = "Correct that device in the server's file."
        raise BadInput("bad_config", f"Device {slot.id}: {problem}.", hint)
