"""Fault kinds: each a file that says what the fault does, how it shows and what cures it."""

from functools import cache
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from npucli.catalog.chips import Chip
from npucli.catalog.effects import Effects, Need, Remedy, Share
from npucli.catalog.ports import refusal
from npucli.catalog.topology import Tier
from npucli.errors import suggest

# Causes that lie in the host's software and not in the hardware.
HostCause = Literal[
    "crash", "leak", "fragment", "zombie", "holder", "toolkit", "firmware", "blackout", "lemon",
    "kernel", "host-leak", "disk", "inodes", "port", "rank-table", "other-toolkit", "deadlock",
    "tenant",
]  # fmt: skip
Scope = Literal["device", "node", "leaf", "spine", "pod", "rack", "storage"]
Sign = Literal["onset", "event", "alarm", "throttling", "halt", "job-failure", "job-start"]

# What can cure a fault in the hardware that lies above a device.
_CURES: dict[Scope, tuple[Remedy, ...]] = {
    "node": ("board",),
    "leaf": ("switch", "balance"),
    "spine": ("switch", "balance"),
    "pod": ("switch",),
    "rack": ("cooling", "power"),
    "storage": ("storage",),
}

_NEEDS: dict[Need, str] = {
    "hbm": "HBM",
    "ddr": "DDR",
    "network": "network port",
    "hccs": "HCCS links",
}


class Variant(Struct, frozen=True, kw_only=True):
    name: str
    symptom: str
    cure: str
    # The clue that leads people astray.
    decoy: str | None = None
    # Where the cause lies. Its `effects` fall on every device there.
    at: Scope = "device"
    # What `npu inject` looks ahead for, to say how far to advance the clock.
    shows_as: Sign = "onset"
    needs: Need | None = None
    effects: Effects = Effects()
    # What a device's fault does to all the other devices under its leaf.
    leaf_effects: Effects = Effects()
    # Of a switch's links between leaves and spines, the share that still carries. 0 is dead.
    uplink_rate: Share = 1.0
    # For the `host` cause "port": the settings that a node's ports are given.
    port: dict[str, str] = {}
    host: HostCause | None = None
    cured_by: Remedy = "none"
    # It passes by itself after this long.
    lasts_us: Annotated[int, Meta(ge=1)] | None = None
    count: Annotated[int, Meta(ge=1, le=1 << 40)] = 1
    # Whether the card can have it for good, and at what interval it then strikes.
    can_be_permanent: bool = False
    permanent_recurs_us: Annotated[int, Meta(ge=1_000_000)] | None = None

    @property
    def spreads(self) -> bool:
        """Whether it reaches past one device."""
        return self.at != "device" or self.leaf_effects != Effects()


class Fault(Struct, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=64)]
    summary: str
    # The first one that a chip can have is the default.
    variant: Annotated[tuple[Variant, ...], Meta(min_length=1)]


def lacks(chip: Chip, need: Need | None) -> str | None:
    """Name the part that a fault needs, if the chip does not have it."""
    has = {
        None: True,
        "hbm": chip.memory.kind == "HBM",
        "ddr": chip.memory.kind == "DDR" or chip.board.control_memory_bytes > 0,
        "network": chip.links.network_port,
        "hccs": chip.links.hccs_links > 0,
    }
    return None if has[need] or need is None else _NEEDS[need]


def _contradiction(variant: Variant, earlier: tuple[Variant, ...]) -> tuple[str, str] | None:
    """A key that could have no effect, and why."""
    effects = variant.effects
    if any(other.name.lower() == variant.name.lower() for other in earlier):
        return "name", "an earlier variant has this name"
    if variant.host and effects != Effects():
        return "effects", "a cause in the `host` has no effects on the hardware"
    if variant.host and variant.can_be_permanent:
        return "can_be_permanent", "a cause in the `host` breaks no card"
    if variant.permanent_recurs_us and not variant.can_be_permanent:
        return "permanent_recurs_us", "it needs can_be_permanent = true"
    if (effects.link_rate < 1 or effects.flap_up_us) and variant.needs not in ("network", "hccs"):
        return "effects", 'an effect on the link needs the key needs = "network"'
    if effects.hccs_rate < 1 and variant.needs != "hccs":
        return "effects", 'an effect on HCCS needs the key needs = "hccs"'
    return _misplaced(variant)


def _misplaced(variant: Variant) -> tuple[str, str] | None:
    """A key that does not go with where the cause lies."""
    is_wide, cures = variant.at != "device", _CURES.get(variant.at, ())
    shared = variant.effects if is_wide else variant.leaf_effects
    if is_wide and variant.can_be_permanent:
        return "can_be_permanent", "only a device's fault breaks a card"
    if is_wide and variant.leaf_effects != Effects():
        return "leaf_effects", "only a device's fault has them"
    if shared.memory or shared.bad_core or shared.fails_loads:
        return "at", "errors in memory, cores and loads belong to one device"
    if variant.at in ("spine", "storage") and variant.effects != Effects():
        return "effects", f"no device hangs under the {variant.at}"
    if variant.uplink_rate < 1 and variant.at not in ("leaf", "spine", "pod"):
        return "uplink_rate", "only a leaf, a spine or a super pod has uplinks"
    if is_wide and not variant.host and variant.cured_by not in (*cures, "none"):
        return "cured_by", f"a fault of the {variant.at} is cured by {' or '.join(cures)}"
    if bool(variant.port) != (variant.host == "port"):
        return "port", 'it and host = "port" need each other'
    return next((("port", why) for why in map(refusal, variant.port.items()) if why), None)


def load_fault(name: str) -> Fault:
    """Read a shipped fault kind or a user's TOML file."""
    from npucli.catalog.shipped import is_path

    return _read_fault(name) if is_path(name) else _shipped_fault(name)


@cache
def _shipped_fault(name: str) -> Fault:
    return _read_fault(name)


def _read_fault(name: str) -> Fault:
    from npucli.catalog.events import load_catalogue
    from npucli.catalog.shipped import locate
    from npucli.catalog.toml import Document

    document = Document.open(locate("faults", name, "fault"))
    fault = document.decode(Fault)
    for index, variant in enumerate(fault.variant):
        if found := _contradiction(variant, fault.variant[:index]):
            raise document.error(("variant", index, found[0]), found[1])
        for event in variant.effects.raises:
            if not load_catalogue().by_name(event):
                hint = suggest(event, (known.name for known in load_catalogue().event))
                hint += "`npu errors codes` lists the names."
                path = ("variant", index, "effects", "raises")
                raise document.error(path, f"{event!r} is not an event", hint)
    return fault


def places_of(remedy: Remedy) -> list[Tier]:
    """What nodes share, that a remedy is applied to."""
    return [tier for tier in get_args(Tier) if remedy in _CURES[tier]]
