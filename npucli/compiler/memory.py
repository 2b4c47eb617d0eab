"""The memory plan: liveness packs all tensors into one arena, and picks some to stay on chip."""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from npucli.catalog.chips import Chip
from npucli.compiler.ir import Graph, Node, Tensor, invalid

# The transfer engines move whole bursts from such a boundary.
ALIGNMENT_BYTES = 512
# The shares of L2 that may be pinned: in all, and by one tensor. Ours; the rest stays a cache.
_PINNED_SHARE = 4
_SMALL_SHARE = 16

# The bytes to keep for some tensors, in place of their present size.
Rooms = Mapping[Tensor, int] | None


def aligned(size_bytes: int) -> int:
    return -(-size_bytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES


@dataclass(eq=False, slots=True)
class Lifetime:
    """A stretch of memory, and the nodes that use it, by their place in the graph's order."""

    # The tensor that is written there, then its views.
    tensors: list[Tensor]
    # -1 for an input, which is there before the first node runs.
    born: int
    dies: int
    size_bytes: int
    readers: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class MemoryPlan:
    offsets: Mapping[Tensor, int]
    arena_bytes: int
    # What the arena would take if no tensor reused another's memory.
    unshared_bytes: int
    weight_bytes: int
    # The names of the tensors that are pinned in the on-chip tier, and their peak size together.
    on_chip: frozenset[str] = frozenset()
    on_chip_bytes: int = 0
    evictions: int = 0
    # The device's arena, where some Concat is in place. `offsets` and `arena_bytes` are then for
    # the host's image, which holds the parts and their join apart, as NumPy needs each dense.
    joined_bytes: int | None = None

    @property
    def device_arena_bytes(self) -> int:
        return self.arena_bytes if self.joined_bytes is None else self.joined_bytes

    @property
    def peak_bytes(self) -> int:
        return self.device_arena_bytes + self.weight_bytes


def _size_bytes(tensor: Tensor, rooms: Rooms) -> int:
    return aligned((rooms and rooms.get(tensor)) or tensor.nbytes)


def lifetimes(graph: Graph, views: frozenset[Node], rooms: Rooms = None) -> list[Lifetime]:
    """In order of birth. A view shares its source's, and so a constant's view has none."""
    nodes = graph.nodes
    of = {tensor: Lifetime([tensor], -1, -1, _size_bytes(tensor, rooms)) for tensor in graph.inputs}
    lives = list(of.values())
    for place, node in enumerate(nodes):
        for life in dict.fromkeys(of[tensor] for tensor in node.operands if tensor in of):
            life.dies = place
            life.readers += [] if node in views else [place]
        if node not in views:
            for tensor in node.outputs:
                of[tensor] = Lifetime([tensor], place, place, _size_bytes(tensor, rooms))
                lives.append(of[tensor])
        elif node.operands[0] in of:
            of[node.output] = of[node.operands[0]]
            of[node.output].tensors.append(node.output)
    for tensor in graph.outputs.values():
        if tensor in of:
            of[tensor].dies = len(nodes)
    return lives


def outlasting(lives: Sequence[Lifetime], graph: Graph, slow: Sequence[Node]) -> list[Lifetime]:
    """Keep what a slow node reads until its result is needed, so that none waits for the memory."""
    places = {node: place for place, node in enumerate(graph.nodes)} if slow else {}
    needed = {}
    for node in slow:
        users = (places[user] for tensor in node.outputs for user in tensor.users)
        needed[places[node]] = min(users, default=len(graph))
    return [
        replace(life, dies=max(life.dies, *ends))
        if (ends := [needed[reader] for reader in life.readers if reader in needed])
        else life
        for life in lives
    ]


def _sweep(lives: Sequence[Lifetime]) -> list[tuple[bool, Lifetime]]:
    """Births (True) and deaths in order. A node's results are born before its operands die."""
    events = [(life.born, False, n) for n, life in enumerate(lives)]
    events += [(life.dies, True, n) for n, life in enumerate(lives)]
    return [(not death, lives[n]) for _, death, n in sorted(events)]


class _Arena:
    """Best fit among the holes; the arena grows only when none is large enough."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._by_size: list[tuple[int, int]] = []
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def take(self, size_bytes: int) -> int:
        place = bisect.bisect_left(self._by_size, (size_bytes, 0))
        if place < len(self._by_size):
            start = self._by_size[place][1]
            end = self._remove(start)
            self._insert(start + size_bytes, end)
            return start
        start = self._start_of.get(self.size_bytes, self.size_bytes)
        if start < self.size_bytes:
            self._remove(start)
        self.size_bytes = start + size_bytes
        return start

    def give_back(self, start: int, size_bytes: int) -> None:
        end = start + size_bytes
        if end in self._end_of:
            end = self._remove(end)
        if start in self._start_of:
            start = self._start_of[start]
            self._remove(start)
        self._insert(start, end)

    def _insert(self, start: int, end: int) -> None:
        if end > start:
            bisect.insort(self._by_size, (end - start, start))
            self._end_of[start], self._start_of[end] = end, start

    def _remove(self, start: int) -> int:
        end = self._end_of.pop(start)
        del self._start_of[end]
        del self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end


def _packed(lives: Sequence[Lifetime]) -> tuple[dict[Tensor, int], int]:
    """Each tensor's offset, and the arena's size."""
    arena, offsets = _Arena(), {}
    for birth, life in _sweep(lives):
        if birth:
            start = arena.take(life.size_bytes) if life.size_bytes else 0
            offsets.update(dict.fromkeys(life.tensors, start))
        elif life.size_bytes:
            arena.give_back(offsets[life.tensors[0]], life.size_bytes)
    return offsets, arena.size_bytes


def joined_bytes(lives: Sequence[Lifetime], joins: Sequence[Node]) -> int:
    """The arena's size when each of these Concats is one buffer with its parts.

    The buffer is held whole, from the first part's birth until the last reader of any of it.
    """
    of = {tensor: life for life in lives for tensor in life.tensors}
    for node in joins:
        group = dict.fromkeys(of[tensor] for tensor in (node.output, *node.operands))
        whole = Lifetime(
            [tensor for life in group for tensor in life.tensors],
            min(life.born for life in group),
            max(life.dies for life in group),
            max(life.size_bytes for life in group),
        )
        of.update(dict.fromkeys(whole.tensors, whole))
    return _packed(list(dict.fromkeys(of.values())))[1]


def plan_memory(
    graph: Graph, lives: Sequence[Lifetime], chip: Chip, pin: bool, rooms: Rooms = None
) -> MemoryPlan:
    offsets, arena_bytes = _packed(lives)
    pinned, pinned_bytes, evictions = _pin(lives, len(graph), chip) if pin else ([], 0, 0)
    return MemoryPlan(
        offsets=offsets,
        arena_bytes=arena_bytes,
        unshared_bytes=sum(life.size_bytes for life in lives),
        weight_bytes=sum(_size_bytes(tensor, rooms) for tensor in graph.constants()),
        on_chip=frozenset(tensor.name for life in pinned for tensor in life.tensors),
        on_chip_bytes=pinned_bytes,
        evictions=evictions,
    )


def _pin(lives: Sequence[Lifetime], end: int, chip: Chip) -> tuple[list[Lifetime], int, int]:
    """Pin small tensors that several kernels read, and those that L2 would lose while they wait.

    When the tier is full, the coldest go.
    """
    l2_bytes = chip.buffers.l2_bytes
    capacity, written = l2_bytes // _PINNED_SHARE, [0] * (end + 2)
    for life in lives:
        written[life.born + 1] += life.size_bytes
    totals = list(itertools.accumulate(written))

    def is_hot(life: Lifetime) -> bool:
        if len(life.readers) > 1 and life.size_bytes <= l2_bytes // _SMALL_SHARE:
            return True
        return life.size_bytes <= capacity and totals[life.dies] - totals[life.born + 1] > l2_bytes

    # Inputs and outputs cross PCIe, which reaches device memory only.
    hot = [
        life
        for life in lives
        if life.size_bytes and 0 <= life.born < life.dies < end and is_hot(life)
    ]
    resident: dict[Lifetime, float] = {}
    kept, used, peak, evictions = [], 0, 0, 0
    for birth, life in _sweep(hot):
        if birth:
            resident[life] = len(life.readers) / (life.dies - life.born)  # Reads per launch.
            used += life.size_bytes
            while used > capacity:
                coldest = min(resident, key=resident.__getitem__)
                del resident[coldest]
                used -= coldest.size_bytes
                evictions += 1
            peak = max(peak, used)
        elif resident.pop(life, None) is not None:
            kept.append(life)
            used -= life.size_bytes
    return kept, peak, evictions


def overwrites(lives: Sequence[Lifetime], plan: MemoryPlan) -> dict[int, set[int]]:
    """For each node, the earlier ones that use the memory that it writes.

    This walks the plan afresh, so it also proves that no two live tensors overlap.
    """
    earlier: dict[int, set[int]] = {}
    # The arena, cut where its last occupant changes.
    starts: list[int] = [0]
    occupants: list[Lifetime | None] = [None]
    for life in (life for life in lives if life.size_bytes):
        tensor = life.tensors[0]
        start = plan.offsets[tensor]
        end = start + life.size_bytes
        if start < 0 or start % ALIGNMENT_BYTES or end > plan.arena_bytes:
            raise invalid("bad_memory_plan", f"{tensor.name!r} lies outside the arena.", _RECOMPILE)
        first, last = bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, end)
        for other in filter(None, occupants[first:last]):
            if other.dies >= life.born:
                message = f"{tensor.name!r} overlaps {other.tensors[0].name!r}, which is live."
                raise invalid("bad_memory_plan", message, _RECOMPILE)
            users = other.readers or [other.born]
            earlier.setdefault(life.born, set()).update(place for place in users if place >= 0)
        first = bisect.bisect_left(starts, start)
        last = bisect.bisect_right(starts, end)
        starts[first:last], occupants[first:last] = [start, end], [life, occupants[last - 1]]
    return earlier


_RECOMPILE = "Compile the model again."
