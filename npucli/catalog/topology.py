"""Where each node stands: under which leaf, in which rack and in which super pod.

Nodes fill them in order, so every answer is arithmetic on a node's number.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

from npucli.nodesets import MAX_NODES

Tier = Literal["leaf", "spine", "rack", "pod", "storage"]
Size = Annotated[int, Meta(ge=1, le=MAX_NODES)]


class Place(Struct, frozen=True):
    """A switch, a rack, a super pod, or the one storage that holds every job's checkpoints."""

    tier: Tier
    number: int

    @property
    def name(self) -> str:
        return f"{self.tier}-{self.number}"


class Topology(Struct, frozen=True, kw_only=True):
    # MindCluster's scheduler puts a whole host under one leaf, and four in its example.
    nodes_per_leaf: Size = 4
    # Every leaf has an equal share of its uplinks to each spine. One leaf alone needs none.
    spines: Annotated[int, Meta(ge=1, le=256)] = 2
    # What a leaf's ports to its nodes can carry, over what its uplinks can.
    oversubscription: Annotated[float, Meta(ge=1, le=64)] = 1.0
    # They share power and cooling.
    nodes_per_rack: Size = 4
    # An A3 super pod's own plane joins its nodes. With 1 there is no such plane.
    nodes_per_pod: Size = 1

    def _size(self, tier: Tier) -> int:
        sizes = {"leaf": self.nodes_per_leaf, "rack": self.nodes_per_rack}
        return sizes.get(tier, self.nodes_per_pod)

    def place_of(self, tier: Literal["leaf", "rack", "pod"], node: int) -> Place:
        return Place(tier, node // self._size(tier))

    def count(self, tier: Tier, node_count: int) -> int:
        if tier == "spine":
            return self.spines if node_count > self.nodes_per_leaf else 0
        if tier == "pod" and self.nodes_per_pod == 1:
            return 0
        return 1 if tier == "storage" else -(-node_count // self._size(tier))

    def places(self, tier: Tier, node_count: int) -> list[Place]:
        return [Place(tier, number) for number in range(self.count(tier, node_count))]

    def nodes_at(self, place: Place, node_count: int) -> range:
        """No node is cabled to a spine or to the storage."""
        size = 0 if place.tier in ("spine", "storage") else self._size(place.tier)
        return range(place.number * size, min(node_count, (place.number + 1) * size))

    def packed(self, free: Iterable[int], wanted: int, beside: Collection[int] = ()) -> list[int]:
        """All the free nodes, so that the first `wanted` span as few pods and leaves as can be.

        `beside` are the nodes that the job already has.
        """
        sizes = [size for size in (self.nodes_per_pod, self.nodes_per_leaf) if size > 1]
        return list(_packed(sorted(free), wanted, beside, sizes))


def _packed(
    free: list[int], wanted: int, beside: Collection[int], sizes: Sequence[int]
) -> Iterator[int]:
    if not sizes:
        yield from free
        return
    groups: dict[int, list[int]] = {}
    for node in free:
        groups.setdefault(node // sizes[0], []).append(node)
    used = {node // sizes[0] for node in beside}
    order = sorted(groups, key=lambda group: (group not in used, -len(groups[group])))
    for index in range(len(order)):
        if order[index] not in used and 0 < wanted <= len(groups[order[index]]):
            # The smallest that holds the rest, which leaves the large ones to large jobs.
            fits = (group for group in order[index:] if len(groups[group]) >= wanted)
            order.insert(index, order.pop(order.index(min(fits, key=lambda g: len(groups[g])))))
        nodes = groups[order[index]]
        yield from _packed(nodes, wanted, beside, sizes[1:])
        wanted -= len(nodes)
