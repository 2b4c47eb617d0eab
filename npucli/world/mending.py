"""A technician's eyes and hands: what is really broken at a place, and putting it right."""

from collections.abc import Collection

from msgspec import Struct

from npucli.catalog.effects import PARTS, Remedy
from npucli.catalog.topology import Place
from npucli.node import events, repairs
from npucli.node.node import Node
from npucli.node.state import PART_OF
from npucli.units import MINUTE, SECOND
from npucli.world import causes, jobs, registry
from npucli.world.state import Cause
from npucli.world.world import World

# These times are ours.
WORK_US: dict[Remedy, int] = {
    "board": 60 * MINUTE,
    "switch": 30 * MINUTE,
    "cooling": 30 * MINUTE,
    "power": 20 * MINUTE,
    "storage": 15 * MINUTE,
    "balance": 10 * SECOND,
}


class Found(Struct, frozen=True):
    """A broken part. For one that serves several nodes, `node` is only where its cause is filed."""

    node: int
    device: int | None
    place: Place | None
    part: Remedy
    kind: str
    variant: str
    cause: int


def inspect(
    world: World, where: int | Place, devices: Collection[int] | None = None
) -> list[Found]:
    """The broken parts of a node, or some of its devices; or of a switch, a rack or the storage.

    A node under a dead leaf has none, and neither has one whose software is at fault.
    """
    found = []
    for node, cause in _causes_at(world, where):
        device, part = cause.device if cause.variant.at == "device" else None, causes.remedy(cause)
        if part in PARTS and (devices is None or device is None or device in devices):
            what = cause.kind, cause.variant.name, cause.number
            found.append(Found(node.number, device, cause.place, part, *what))
    return found


def mend(world: World, found: Found) -> int:
    """Start the work on a part, and say when it is over. A card or a board ends its jobs."""
    if found.place:
        return work_on(world, found.place, found.part)
    node = world.touch(found.node)
    if found.part not in PART_OF:
        return replace_board(world, node)
    devices = node.select(found.device)
    scope = repairs.card_scope(node, devices) if found.part == "card" else devices
    return repairs.begin_repair(node, PART_OF[found.part], scope)


def work_on(world: World, where: int | Place, remedy: Remedy) -> int:
    """Apply a remedy, whether or not anything needs it, and say when that is done."""
    takes_us = repairs.shortened(
        world.node(where if isinstance(where, int) else 0), WORK_US[remedy]
    )
    for node, cause in _causes_at(world, where):
        if causes.remedy(cause) == remedy and not cause.is_mended:
            done_us = world.now_us + takes_us
            cause.is_mended, cause.ends_us = True, min(done_us, cause.ends_us or done_us)
            registry.schedule_cause(node, cause)
    return world.now_us + takes_us


def replace_board(world: World, node: Node) -> int:
    """The cards move to the new mainboard, and the node starts."""
    jobs.end_all(world, node, "its mainboard was replaced")
    done_us = work_on(world, node.number, "board")
    if not node.chassis.outages:
        node.record(events.Booted(), node.select(None), "started on its new mainboard")
    return max(done_us, repairs.begin_boot(node, WORK_US["board"]))


def reinstall(world: World, node: Node) -> None:
    """Put a node's software and settings as they were planned. No part is mended by that."""
    for _, cause in _causes_at(world, node.number):
        if cause.variant.host and causes.remedy(cause) not in PARTS:
            cause.is_mended, cause.ends_us = True, world.now_us
            registry.schedule_cause(node, cause)


def _causes_at(world: World, where: int | Place) -> list[tuple[Node, Cause]]:
    if isinstance(where, Place):
        return [pair for pair in registry.place_causes(world) if pair[1].place == where]
    node = world.node(where)
    return [(node, cause) for cause in registry.struck_causes(node) if cause.place is None]
