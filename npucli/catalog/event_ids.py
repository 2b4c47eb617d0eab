"""What an event id alone tells: the fields in its bits, and the handling level listed for it."""

from functools import cache

from msgspec import Struct

from npucli.catalog.effects import Need
from npucli.catalog.runtime_codes import DRV_INTERNAL_ERROR


class Module(Struct, frozen=True, kw_only=True):
    """A part of the chip that raises events."""

    nodes: tuple[int, ...] = ()
    name: str = "EVENT"
    words: str = "a part that we cannot name"
    acl_code: int = DRV_INTERNAL_ERROR
    needs: Need | None = None


class _Reading(Struct, frozen=True, kw_only=True):
    sensor: int
    state: int | None = None
    words: str


class _File(Struct, frozen=True):
    readings: tuple[_Reading, ...]
    handling: dict[str, tuple[int | tuple[int, int], ...]]
    module: tuple[Module, ...]


@cache
def _load() -> _File:
    from npucli.catalog.toml import read_shipped

    return read_shipped("event-ids.toml", _File)


@cache
def listed_ids() -> dict[int, str]:
    """The handling level of each id that has no description."""
    return {
        event_id: level
        for level, entries in _load().handling.items()
        for entry in entries
        for event_id in ([entry] if isinstance(entry, int) else range(entry[0], entry[1] + 1))
    }


def is_event_id(value: int) -> bool:
    """A chip's ids have 32 bits and an origin in the top two, where a status word has none."""
    return 1 << 30 <= value < 1 << 32


def _has_fields(event_id: int) -> bool:
    return is_event_id(event_id) and not event_id >> 28 & 3


def module_of(event_id: int) -> Module:
    node = event_id >> 17 & 0x7FF if _has_fields(event_id) else None
    return next((module for module in _load().module if node in module.nodes), Module())


def read_fields(event_id: int) -> str:
    """A sentence on what the bits of an id say."""
    if not is_event_id(event_id):
        return "It has the form of MindCluster's own codes, which no chip's driver reports."
    if not _has_fields(event_id):
        return "It is in the older black-box form, which has no known fields."
    node, sensor, state = event_id >> 17 & 0x7FF, event_id >> 9 & 0xFF, event_id & 0x1FF
    readings = (
        r.words for r in _load().readings if r.sensor == sensor and r.state in (state, None)
    )
    origin = "device" if event_id >> 31 else "host"
    return (
        f"By its bits, it is {next(readings, 'an event')} in {module_of(event_id).words}"
        f" (from the {origin}: node 0x{node:X}, sensor 0x{sensor:X}, state 0x{state:X})."
    )
