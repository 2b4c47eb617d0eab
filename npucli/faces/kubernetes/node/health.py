"""Each chip's health, as MindCluster's device plugin judges it from the chip's events."""

from collections.abc import Collection, Iterator

from msgspec import Struct

from npucli.catalog.events import load_catalogue
from npucli.node.node import Node
from npucli.sip import reporting
from npucli.sip.state import Isolation

# From the mildest to the worst. A chip takes the worst level that it has.
LEVELS = (
    "NotHandleFault",
    "SubHealthFault",
    "PreSeparateNPU",
    "RestartRequest",
    "RestartBusiness",
    "FreeRestartNPU",
    "RestartNPU",
    "SeparateNPU",
    "ManuallySeparateNPU",
)
HARMLESS, SUB_HEALTH, PRE_SEPARATE, MANUAL = *LEVELS[:3], LEVELS[-1]


class Levels(Struct):
    """By event id, the levels that a cluster has set in place of the usual ones."""

    codes: dict[int, str] = {}
    # For an event that has come too often, and for one that has lasted too long.
    repeated: dict[int, str] = {}
    lasting: dict[int, str] = {}

    def of_code(self, event_id: int) -> str:
        event = load_catalogue().by_id(event_id)
        # The real plugin takes a code that it does not know for the worst.
        return self.codes.get(event_id) or (event.handling if event else "SeparateNPU")

    def of_isolation(self, isolation: Isolation) -> str:
        return self.repeated.get(isolation.event_id or 0, MANUAL)

    def of_lasting(self, event_id: int) -> str:
        return self.lasting.get(event_id, PRE_SEPARATE)


class Fault(Struct, frozen=True):
    event_id: int
    level: str
    time_us: int

    @property
    def is_network(self) -> bool:
        event = load_catalogue().by_id(self.event_id)
        return event is not None and event.needs == "network"


class ChipHealth(Struct, frozen=True, kw_only=True):
    device: int
    card_faults: list[Fault]
    network_faults: list[Fault]
    # Of the card, and of its network port.
    level: str
    network_level: str
    is_healthy: bool


def chip_health(node: Node, levels: Levels, in_use: Collection[int]) -> list[ChipHealth]:
    return [_judge(node, slot.id, levels, slot.id in in_use) for slot in node.definition.slots]


def _judge(node: Node, device: int, levels: Levels, is_in_use: bool) -> ChipHealth:
    record, faults = node.sip.devices[device], list(_faults(node, device, levels))
    card = [fault for fault in faults if not fault.is_network]
    network = [fault for fault in faults if fault.is_network]
    level = _worst(card)
    if record.isolation:
        level = max(level, levels.of_isolation(record.isolation), key=_rank)
    is_tolerated = level in (HARMLESS, SUB_HEALTH) or (level == PRE_SEPARATE and is_in_use)
    is_present = record.state == "ready" and node.driver.is_loaded and not record.slices
    return ChipHealth(
        device=device,
        card_faults=card,
        network_faults=network,
        level=level,
        network_level=_worst(network),
        is_healthy=is_tolerated and is_present,
    )


def _faults(node: Node, device: int, levels: Levels) -> Iterator[Fault]:
    # An event that has lasted too long stays listed until it has been away for long enough.
    lasting = {watch.event_id for watch in node.sip.devices[device].watches if watch.cordoned}
    rows = reporting.active(node.sip.log, device)
    if lasting:
        rows = [error for error in node.sip.log.errors if error.device == device]
    for error in rows:
        event_id = error.meaning.event_id
        if event_id and (error.active or event_id in lasting):
            own = levels.codes.get(event_id, error.meaning.handling)
            level = max(own, levels.of_lasting(event_id), key=_rank) if event_id in lasting else own
            yield Fault(event_id, level, error.last_us)


def _rank(level: str) -> int:
    return LEVELS.index(level) if level in LEVELS else 0


def _worst(faults: list[Fault]) -> str:
    return max((fault.level for fault in faults), key=_rank, default=HARMLESS)
