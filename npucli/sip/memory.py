"""Device memory: true best fit over physically contiguous blocks."""

from msgspec.structs import replace

from npucli.catalog.runtime_codes import MEMORY_ALLOCATION, MEMORY_FREE
from npucli.catalog.servers import Definition
from npucli.driver.physics import PAGE_BYTES
from npucli.errors import BadInput, NotFound, OutOfMemory
from npucli.sip.state import Counters, Management, Process
from npucli.store.blocks import Block, Blocks
from npucli.store.contents import Contents
from npucli.units import MIB, format_size

SMALL_UNIT_BYTES = 512
# Priorities above this ask for the on-chip tier.
ON_CHIP_ABOVE = 5
_LIST_HINT = "`npu mem list` shows the live buffers."


def reserved_size(size_bytes: int) -> int:
    unit = PAGE_BYTES if size_bytes > MIB else SMALL_UNIT_BYTES
    return -(-size_bytes // unit) * unit


def handle_name(handle: int | None) -> str:
    return f"buf-{handle}"


def handle_number(handle: str) -> int:
    digits = handle.strip().lower().removeprefix("buf-")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 19):
        raise NotFound("unknown_handle", f"{handle!r} is not a buffer's handle.", _LIST_HINT)
    return int(digits)


class Memory:
    def __init__(
        self,
        definition: Definition,
        state: Management,
        counters: Counters,
        blocks: Blocks,
        contents: Contents,
    ) -> None:
        self._definition = definition
        self._state = state
        self.counters = counters
        self.blocks = blocks
        self.contents = contents

    def lay_out(self, device: int) -> None:
        """Start a device's memory afresh: the system's share, and one hole."""
        slot, record = self._definition.slots[device], self._state.devices[device]
        for block in self.blocks.of_device(device):
            self.blocks.remove(block)
        system = slot.system_memory_bytes
        if system:
            self.blocks.put(Block(device, 0, system, "system"))
        self.blocks.put(Block(device, system, slot.memory_bytes - system))
        record.used_bytes, record.pending_pages = system, []

    def free_bytes(self, device: int) -> int:
        return self._definition.slots[device].memory_bytes - self._state.devices[device].used_bytes

    def largest_free_bytes(self, device: int) -> int:
        hole = self.blocks.largest_hole(device)
        return hole.size if hole else 0

    def allocate(
        self,
        device: int,
        size_bytes: int,
        *,
        name: str | None = None,
        owner: Process | None = None,
        priority: int = 0,
        rounded: bool = True,
    ) -> Block:
        if size_bytes <= 0:
            hint = "Ask for at least one byte."
            raise BadInput("bad_size", f"Cannot allocate {size_bytes} bytes.", hint, layer="sip")
        size = reserved_size(size_bytes) if rounded else size_bytes
        fits = size <= self.free_bytes(device)
        hole = self.blocks.smallest_hole(device, size) if fits else None
        if hole is None:
            raise self._out_of_memory(device, size)
        self.counters.last_handle += 1
        block = Block(
            device,
            hole.address,
            size,
            "buffer",
            self.counters.last_handle,
            size_bytes,
            name,
            owner.number if owner else None,
            priority if self._make_room_on_chip(device, size, priority) else None,
        )
        self.blocks.put(block)
        if size < hole.size:
            self.blocks.put(Block(device, block.end, hole.size - size))
        self._account(block, +1)
        return block

    def _account(self, block: Block, sign: int) -> None:
        record, change = self._state.devices[block.device], sign * block.size
        record.used_bytes += change
        record.buffer_bytes += change
        if block.on_chip_priority is not None:
            record.on_chip_bytes += change
        if owner := self.owner_of(block):
            owner.holds[block.device] = owner.holds.get(block.device, 0) + change

    def owner_of(self, block: Block) -> Process | None:
        return next((p for p in self._state.processes if p.number == block.owner), None)

    def _make_room_on_chip(self, device: int, size: int, priority: int) -> bool:
        """The tier is L2, a cache: an evicted buffer keeps its address and its bytes."""
        if priority <= ON_CHIP_ABOVE:
            return False
        record = self._state.devices[device]
        short = record.on_chip_bytes + size - self._definition.chip.buffers.l2_bytes
        evicted = []
        for block in self.blocks.on_chip(device, priority) if short > 0 else []:
            if short > 0:
                evicted.append(block)
                short -= block.size
        if short > 0:
            return False
        for block in evicted:
            self.blocks.put(replace(block, on_chip_priority=None))
            record.on_chip_bytes -= block.size
        return True

    def find(self, handle: str) -> Block:
        block = self.blocks.by_handle(number := handle_number(handle))
        if block is None:
            was_live = 0 < number <= self.counters.last_handle
            fate = "has already been freed" if was_live else "was never allocated"
            message = f"{handle_name(number)} {fate}."
            raise NotFound("unknown_handle", message, _LIST_HINT, acl_code=MEMORY_FREE)
        return block

    def free(self, block: Block) -> None:
        assert block.handle is not None
        self.contents.drop(block.handle)
        self._account(block, -1)
        start, end = block.address, block.end
        before, after = self.blocks.at(block.device, start - 1), self.blocks.at(block.device, end)
        if after and after.kind == "free":
            self.blocks.remove(after)
            end = after.end
        if before and before.kind == "free":
            self.blocks.remove(block)
            start = before.address
        self.blocks.put(Block(block.device, start, end - start))
        for page in self._state.devices[block.device].pending_pages:
            self.fence(block.device, page)

    def fence(self, device: int, page: int) -> bool:
        """Take the free parts of a bad page out of use. True once no buffer overlaps it."""
        overlapping = self.blocks.overlapping(device, page, page + PAGE_BYTES)
        for hole in (block for block in overlapping if block.kind == "free"):
            start, end = max(hole.address, page), min(hole.end, page + PAGE_BYTES)
            if hole.address < start:
                self.blocks.put(Block(device, hole.address, start - hole.address))
            self.blocks.put(Block(device, start, end - start, "retired"))
            if end < hole.end:
                self.blocks.put(Block(device, end, hole.end - end))
            self._state.devices[device].used_bytes += end - start
        return not any(block.kind == "buffer" for block in overlapping)

    def _out_of_memory(self, device: int, size: int) -> OutOfMemory:
        slot, free = self._definition.slots[device], self.free_bytes(device)
        owners = {process.number: process for process in self._state.processes}
        holders = []
        for owner, name, held in self.blocks.largest_holders(device, 3):
            who = f"{owners[owner].name} (pid {owners[owner].pid})" if owner else name
            holders.append(f"{who or 'unnamed buffers'} {format_size(held)}")
        holders.append(f"the system {format_size(slot.system_memory_bytes)}")
        if size <= free:
            largest = format_size(self.largest_free_bytes(device))
            state = f"fragmented: {format_size(free)} is free, but the largest hole is {largest}"
            hint = f"See the holes with `npu mem map -i {device}`, and free a buffer between two."
        else:
            total = format_size(slot.memory_bytes)
            state = f"full for that size: {format_size(free)} of {total} is free"
            hint = f"Ask for less, or free some: see `npu mem list -i {device}`."
            if size > (most := free + self._state.devices[device].buffer_bytes):
                hint = f"Ask for less: with every buffer freed, it has {format_size(most)}."
        message = f"Cannot allocate {format_size(size)}: device {device} is {state}."
        message += f" Held by {', '.join(holders)}."
        return OutOfMemory("out_of_memory", message, hint, acl_code=MEMORY_ALLOCATION)
