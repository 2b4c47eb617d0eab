"""torch_npu's caching allocator: it takes segments from the device, and cuts them into blocks.

The sizes are those of NPUCachingAllocator in Ascend/pytorch. One cache serves all streams.
"""

import os
import re
from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import dataclass, field

from npucli.units import MIB

_PADDING_BYTES = 32
_GRAIN_BYTES = 512
_SMALL_BYTES = 1 * MIB
_SMALL_SEGMENT_BYTES = 2 * MIB
_LARGE_SEGMENT_BYTES = 20 * MIB
_OWN_SEGMENT_FROM_BYTES = 10 * MIB
_UNLIMITED = 1 << 62


@dataclass(slots=True, eq=False)
class Block:
    address: int
    size: int
    small: bool
    in_use: bool = False
    before: "Block | None" = None
    after: "Block | None" = None
    requested: int = 0


@dataclass(frozen=True)
class Segment:
    address: int
    size: int
    small: bool
    handle: str


@dataclass(slots=True)
class Stat:
    current: int = 0
    peak: int = 0
    allocated: int = 0
    freed: int = 0


@dataclass(slots=True)
class PooledStat(Stat):
    """Of all blocks, and of the large and the small ones apart."""

    pools: tuple[Stat, Stat] = field(default_factory=lambda: (Stat(), Stat()))

    def add(self, amount: int, small: bool) -> None:
        for stat in self, self.pools[small]:
            stat.current += amount
            stat.allocated += amount
            if stat.current > stat.peak:
                stat.peak = stat.current

    def remove(self, amount: int, small: bool) -> None:
        for stat in self, self.pools[small]:
            stat.current -= amount
            stat.freed += amount


class Exhausted(Exception):
    def __init__(self, segment_bytes: int) -> None:
        self.segment_bytes = segment_bytes


def _round_up(size: int, grain: int) -> int:
    return -(-size // grain) * grain


class CachingAllocator:
    """`take` gives the handle of so many bytes of the device, or None. `give` returns handles."""

    def __init__(
        self, take: Callable[[int], str | None], give: Callable[[list[str]], None]
    ) -> None:
        self._take, self._give = take, give
        settings = dict(re.findall(r"(\w+)\s*:\s*(\w+)", os.getenv("PYTORCH_NPU_ALLOC_CONF", "")))
        # Each segment then continues the one before it, so that a block may span them.
        self._expandable = settings.get("expandable_segments") == "True"
        self.max_split_bytes = int(settings.get("max_split_size_mb", 0)) * MIB or _UNLIMITED
        self.segments: list[Segment] = []
        self.retries = self.failures = 0
        self.blocks, self.allocated, self.requested = PooledStat(), PooledStat(), PooledStat()
        self.segment_count, self.reserved = PooledStat(), PooledStat()
        # Free blocks that cannot go back to the device, since the rest of their segment is in use.
        self.stranded_blocks, self.stranded = PooledStat(), PooledStat()
        self._free: tuple[list[tuple[int, int, Block]], ...] = ([], [])
        # Each pool's highest block, and its next address. Addresses are never used twice.
        self._last: list[Block | None] = [None, None]
        self._next_address = [_UNLIMITED // 2, 0]

    def allocate(self, requested: int) -> Block:
        size = _round_up(requested + _PADDING_BYTES, _GRAIN_BYTES)
        small = size <= _SMALL_BYTES
        block = self._best_fit(size, small) or self._grow(size, small)
        spare = block.size - size
        if spare >= _GRAIN_BYTES if small or self._expandable else self._splits(size, spare):
            self._keep(self._split(block, size))
        block.in_use, block.requested = True, requested
        self.blocks.add(1, small)
        self.allocated.add(block.size, small)
        self.requested.add(requested, small)
        return block

    def free(self, block: Block) -> None:
        block.in_use = False
        self.blocks.remove(1, block.small)
        self.allocated.remove(block.size, block.small)
        self.requested.remove(block.requested, block.small)
        self._keep(self._merged(block))

    def empty_cache(self) -> None:
        """Return to the device each segment that no tensor uses."""
        idle = []
        free = sorted((entry[2] for pool in self._free for entry in pool), key=lambda b: b.address)
        # From the top, so that what is left of a block stays where the search will look for it.
        for segment in sorted(self.segments, key=lambda each: -each.address):
            place = bisect_left(free, segment.address + 1, key=lambda b: b.address) - 1
            end = segment.address + segment.size
            if place >= 0 and end <= free[place].address + free[place].size:
                self._cut_out(free[place], segment)
                idle.append(segment)
        for segment in idle:
            self.segments.remove(segment)
            self.segment_count.remove(1, segment.small)
            self.reserved.remove(segment.size, segment.small)
        if idle:
            self._give([segment.handle for segment in idle])

    def _splits(self, size: int, spare: int) -> bool:
        return spare > _SMALL_BYTES and size < self.max_split_bytes

    def _best_fit(self, size: int, small: bool) -> Block | None:
        pool = self._free[small]
        place = bisect_left(pool, (size,))
        if place == len(pool):
            return None
        found, limit = pool[place][0], self.max_split_bytes
        # A block that may not be split is kept for a request of about its size.
        if found >= limit and (size < limit or found >= size + _LARGE_SEGMENT_BYTES):
            return None
        self._withdraw(block := pool[place][2])
        return block

    def _grow(self, size: int, small: bool) -> Block:
        handle = self._take(wanted := self._segment_bytes(size, small))
        if handle is None:
            self.retries += 1
            self.empty_cache()
            handle = self._take(wanted := self._segment_bytes(size, small))
        if handle is None:
            self.failures += 1
            raise Exhausted(wanted)
        segment = Segment(self._next_address[small], wanted, small, handle)
        self._next_address[small] += wanted
        self.segments.append(segment)
        self.segment_count.add(1, small)
        self.reserved.add(wanted, small)
        block = Block(segment.address, wanted, small)
        if self._expandable and (last := self._last[small]):
            block.before, last.after = last, block
        self._last[small] = block
        return self._merged(block)

    def _segment_bytes(self, size: int, small: bool) -> int:
        if small:
            return _SMALL_SEGMENT_BYTES
        if self._expandable:
            last = self._last[small]
            spare = last.size if last and not last.in_use else 0
            return _round_up(max(1, size - spare), _LARGE_SEGMENT_BYTES)
        if size < _OWN_SEGMENT_FROM_BYTES:
            return _LARGE_SEGMENT_BYTES
        return _round_up(size, _SMALL_SEGMENT_BYTES)

    def _keep(self, block: Block) -> None:
        insort(self._free[block.small], (block.size, block.address, block))
        if (block.before or block.after) and not self._expandable:
            self.stranded_blocks.add(1, block.small)
            self.stranded.add(block.size, block.small)

    def _withdraw(self, block: Block) -> None:
        pool = self._free[block.small]
        del pool[bisect_left(pool, (block.size, block.address))]
        if (block.before or block.after) and not self._expandable:
            self.stranded_blocks.remove(1, block.small)
            self.stranded.remove(block.size, block.small)

    def _split(self, block: Block, size: int) -> Block:
        """Shorten a block to `size`, and give the rest."""
        rest = Block(
            block.address + size, block.size - size, block.small, False, block, block.after
        )
        if block.after:
            block.after.before = rest
        block.size, block.after = size, rest
        if self._last[block.small] is block:
            self._last[block.small] = rest
        return rest

    def _merged(self, block: Block) -> Block:
        if (after := block.after) and not after.in_use:
            self._withdraw(after)
            self._join(block, after)
        if (before := block.before) and not before.in_use:
            self._withdraw(before)
            self._join(before, block)
            return before
        return block

    def _join(self, block: Block, after: Block) -> None:
        block.size += after.size
        block.after = after.after
        if after.after:
            after.after.before = block
        if self._last[block.small] is after:
            self._last[block.small] = block

    def _cut_out(self, block: Block, segment: Segment) -> None:
        """Take a segment out of the free block that covers it."""
        self._withdraw(block)
        if block.address < segment.address:
            head, block = block, self._split(block, segment.address - block.address)
            self._keep(head)
        if block.size > segment.size:
            self._keep(self._split(block, segment.size))
        if block.before:
            block.before.after = None
        if block.after:
            block.after.before = None
        if self._last[block.small] is block:
            self._last[block.small] = None
