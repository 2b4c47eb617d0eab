"""Naming some of a node's devices."""

from msgspec import Struct

from npucli.catalog.runtime_codes import INVALID_DEVICEID
from npucli.catalog.servers import Definition
from npucli.errors import BadInput, NotFound


class Card(Struct, frozen=True):
    """Devices as npu-smi names them: a card, and one of its chips or all."""

    card: int
    chip_id: int | None = None


# A device, several, or a card's. None is all.
Which = int | list[int] | Card | None


def select(definition: Definition, which: Which) -> list[int]:
    slots = definition.slots
    if which is None:
        return [slot.id for slot in slots]
    if isinstance(which, Card):
        chips = [slot for slot in slots if slot.card == which.card]
        if not chips:
            hint = f"The cards are {', '.join(dict.fromkeys(str(s.card) for s in slots))}."
            raise NotFound("no_such_device", f"There is no card {which.card}.", hint)
        if found := [slot.id for slot in chips if which.chip_id in (None, slot.chip_id)]:
            return found
        message = f"Card {which.card} has no chip {which.chip_id}."
        raise NotFound("no_such_device", message, f"Its chips are 0 to {len(chips) - 1}.")
    devices = [which] if isinstance(which, int) else list(dict.fromkeys(which))
    if not devices:
        raise BadInput("bad_device", "No device was given.", "Name one, such as 0.")
    for device in devices:
        if not 0 <= device < len(slots):
            hint = f"The devices are 0 to {len(slots) - 1}. For npu-smi's ids, use --card."
            raise NotFound(
                "no_such_device", f"There is no device {device}.", hint, acl_code=INVALID_DEVICEID
            )
    return devices


def select_one(definition: Definition, which: Which) -> int:
    devices = select(definition, which)
    if len(devices) != 1:
        message = f"This takes one device, and {len(devices)} were given."
        raise BadInput("bad_device", message, "Name one with -i, or add --chip-id to --card.")
    return devices[0]
