"""A cause that reaches past one device: a whole node, a switch, a rack or the storage.

It is stored once, on one node. What it does to the hardware is planted on each chip that it
reaches, where no remedy for a chip can remove it.
"""

from collections.abc import Iterator

from npucli.catalog.effects import Effects
from npucli.catalog.events import word_of
from npucli.driver import defects
from npucli.driver.state import Defect
from npucli.node.node import Node
from npucli.world import fabric, registry
from npucli.world.state import Cause
from npucli.world.world import World


def nodes_of(world: World, node: Node, cause: Cause) -> range:
    """The nodes at the place where a cause lies."""
    if cause.place is None:
        return range(node.number, node.number + 1)
    return fabric.nodes_at(world, cause.place)


def spread(world: World, node: Node, cause: Cause) -> None:
    if cause.place:
        registry.places(world).append((node.number, cause.number))
        _wake_jobs(world, cause)
    for other, device, effects in _reach(world, node, cause):
        words = tuple(map(word_of, effects.raises))
        defect = Defect(number=_mark(node, cause), effects=effects, cured_by="none", words=words)
        defects.plant(other.driver, device, defect, world.now_us)


def withdraw(world: World, node: Node, cause: Cause) -> None:
    if cause.place:
        registry.places(world).remove((node.number, cause.number))
        _wake_jobs(world, cause)
    for other, device, _ in _reach(world, node, cause):
        defects.remove(other.driver, device, _mark(node, cause))


def _reach(world: World, node: Node, cause: Cause) -> Iterator[tuple[Node, int, Effects]]:
    if not cause.variant.spreads:
        return
    variant, nodes, effects = cause.variant, nodes_of(world, node, cause), cause.variant.effects
    if variant.at == "device":
        nodes = fabric.nodes_at(world, world.topology.place_of("leaf", node.number))
        effects = variant.leaf_effects
    for other in map(world.touch, nodes if effects != Effects() else ()):
        for device in other.select(None):
            if variant.at != "device" or (other.number, device) != (node.number, cause.device):
                yield other, device, effects


def _mark(node: Node, cause: Cause) -> int:
    """A number for its defects that no other cause has, on any node."""
    return -(node.number << 32 | cause.number)


def _wake_jobs(world: World, cause: Cause) -> None:
    """No node hangs under a spine or the storage, and a job anywhere may feel them."""
    assert cause.place
    for node in map(world.node, fabric.nodes_at(world, cause.place)):
        world.touched_jobs.update(registry.roster(node).live)
    if cause.place.tier in ("spine", "storage"):
        world.touched_jobs.update(job.number for job in registry.all_jobs(world) if job.is_live)
