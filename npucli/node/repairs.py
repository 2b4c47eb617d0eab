"""The work of an operator's hands: resets, reboots and repairs, and how long each takes."""

from contextlib import suppress

from npucli.driver import defects
from npucli.errors import FirmwareError, NotReady
from npucli.node.node import Node
from npucli.node.state import Part, Repair
from npucli.sip import lifecycle
from npucli.units import MINUTE

# These times are ours. A repair has its work, then a wait to see the chip cool or the link hold.
REBOOT_US = 5 * MINUTE
CARD_US = 30 * MINUTE
_REPAIR_US: dict[Part, tuple[int, int]] = {
    "fan": (10 * MINUTE, 5 * MINUTE),
    "link": (4 * MINUTE, 1 * MINUTE),
    "optic": (9 * MINUTE, 1 * MINUTE),
    "supply": (15 * MINUTE, 0),
}


def shortened(node: Node, usual_us: int) -> int:
    return min(usual_us, node.workshop.longest_us or usual_us)


def update(node: Node) -> None:
    for repair in [r for r in node.workshop.repairs if r.due_us <= node.now_us]:
        node.workshop.repairs.remove(repair)
        defects.apply_remedy(node.driver, repair.device, repair.part)
        if repair.part in ("link", "optic"):
            node.workshop.reseated_us[repair.device] = node.now_us


def begin_reset(node: Node, devices: list[int]) -> None:
    for device in devices:
        takes_us = shortened(node, lifecycle.RESET_US)
        lifecycle.begin_restart(node.sip, device, takes_us, by="reset")
        defects.apply_remedy(node.driver, device, "reset")


def require_power(node: Node) -> None:
    if node.chassis.outages:
        hint = "See whether its whole rack is dark (`npu fabric`). If not, `npu repair board`."
        raise NotReady("no_power", f"{node.name} has no power, and its BMC does not answer.", hint)


def build_driver(node: Node) -> None:
    """Installing a driver builds its modules for the kernel that runs, and loads them."""
    if not node.system.has_driver:
        node.system.has_driver = True
        node.driver.set_loaded(True)


def begin_boot(node: Node, usual_us: int = REBOOT_US) -> int:
    """Start a node that has no jobs left afresh, if it has power, and say when it is up."""
    if node.chassis.outages:
        return node.now_us
    takes_us = shortened(node, usual_us)
    node.chassis.is_off, node.chassis.boots_us = False, node.now_us + takes_us
    node.system.boot(node.now_us)
    node.driver.set_loaded(node.system.has_driver)
    for device in node.select(None):
        lifecycle.begin_restart(node.sip, device, takes_us, by="reboot")
        defects.apply_remedy(node.driver, device, "reboot")
    return node.now_us + takes_us


def power_off(node: Node) -> None:
    node.chassis.is_off, node.chassis.boots_us = True, None
    for device in node.select(None):
        lifecycle.evict(node.sip, device, "power-off")
        node.driver.power_down(device)
        node.sip.enter(device, "off")


def card_scope(node: Node, devices: list[int]) -> list[int]:
    """All chips of the cards that these devices are on."""
    slots = node.definition.slots
    return [slot.id for slot in slots if slot.card in {slots[device].card for device in devices}]


def begin_repair(node: Node, part: Part, devices: list[int]) -> int:
    """Start a repair, and say when it is over."""
    if part == "card":
        for device in devices:
            _swap_card(node, device)
        return node.now_us + shortened(node, CARD_US)
    work_us, watch_us = _REPAIR_US[part]
    end_us = node.now_us + shortened(node, work_us + watch_us)
    done_us = max(end_us - watch_us, (node.now_us + end_us) // 2)
    node.workshop.repairs += [Repair(part, device, done_us) for device in devices]
    return end_us


def _swap_card(node: Node, device: int) -> None:
    """The new card comes with the firmware that was released with the driver."""
    from npucli.catalog.images import default_images

    images = []
    with suppress(FirmwareError):
        images = default_images(node.definition.chip, node.driver.version)
    lifecycle.begin_restart(node.sip, device, shortened(node, CARD_US), by="replacement")
    if node.chassis.is_off:
        node.sip.enter(device, "off")
    defects.replace_card(node.driver, device, images)
    node.sip.memory.lay_out(device)
    node.sip.devices[device].occurrences = {}
