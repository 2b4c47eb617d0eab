"""What a node stores besides its devices."""

from typing import Literal, get_args

from msgspec import Struct

Part = Literal["fan", "link", "optic", "supply", "card"]
# The remedies that are parts of a device.
PART_OF: dict[str, Part] = {part: part for part in get_args(Part)}


class Chassis(Struct, kw_only=True, omit_defaults=True):
    is_off: bool = False
    # When it last came up, or will. None is a node that has been up since it was made.
    boots_us: int | None = None
    # Why it takes no new jobs, while it is cordoned.
    cordon: str | None = None
    # How many faults keep power from its rack, and whether it starts by itself once they are gone.
    outages: int = 0
    restores_power: bool = False


class Repair(Struct, frozen=True):
    part: Part
    device: int
    due_us: int


class Workshop(Struct):
    repairs: list[Repair] = []
    # By device, when its link was last reseated.
    reseated_us: dict[int, int] = {}
    # If set, no reset, reboot or repair takes longer.
    longest_us: int | None = None
