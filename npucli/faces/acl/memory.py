"""The blocks of memory behind pyACL's pointers.

A pointer is a real address in this process. A device block is also reserved on the server.
"""

import bisect
import ctypes
import mmap
import sys
from collections import deque
from dataclasses import dataclass

import numpy as np

from npucli.catalog.runtime_codes import MEMORY_ALLOCATION
from npucli.faces.acl import codes
from npucli.ops.tensors import Array
from npucli.server.operations.memory import Allocation

# Pages cost nothing until they are written, so a block may be larger than the host's memory.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
# So many freed blocks keep their addresses, so that using one is an error and not a crash.
_KEPT_FREED = 256


@dataclass(eq=False)
class Block:
    address: int
    pages: mmap.mmap
    # None for the host's.
    allocation: Allocation | None
    is_freed: bool = False


class AddressSpace:
    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._freed: deque[Block] = deque()

    def add(self, size_bytes: int, allocation: Allocation | None = None) -> int:
        try:
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANON | _NO_RESERVE
            pages = mmap.mmap(-1, size_bytes, flags=flags)
        except (OSError, OverflowError):
            message = f"The host has no room for {size_bytes} bytes."
            raise codes.misuse(MEMORY_ALLOCATION, message) from None
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        bisect.insort(self._blocks, Block(address, pages, allocation), key=_address)
        return address

    def holding(self, address: int) -> Block | None:
        place = bisect.bisect_right(self._blocks, address, key=_address)
        block = self._blocks[place - 1] if place else None
        return block if block and address < block.address + len(block.pages) else None

    def is_on_device(self, address: int) -> bool:
        block = self.holding(address)
        return block is not None and block.allocation is not None

    def on_device(self, device: int) -> list[Block]:
        live = (block for block in self._blocks if not block.is_freed)
        return [block for block in live if block.allocation and block.allocation.device == device]

    def free(self, block: Block) -> None:
        block.is_freed = True
        block.pages.madvise(mmap.MADV_DONTNEED)
        self._freed.append(block)
        if len(self._freed) > _KEPT_FREED:
            oldest = self._freed.popleft()
            del self._blocks[bisect.bisect_left(self._blocks, oldest.address, key=_address)]

    def view(self, address: int, size_bytes: int) -> Array:
        """The bytes at an address. One outside our blocks is the program's own, and is trusted."""
        if size_bytes < 0 or (size_bytes and address <= 0):
            message = f"{size_bytes} bytes at the address {address} are no memory."
            raise codes.misuse(codes.INVALID_PARAM, message)
        if not size_bytes:
            return np.zeros(0, np.uint8)
        if (block := self.holding(address)) is None:
            return np.ctypeslib.as_array((ctypes.c_uint8 * size_bytes).from_address(address))
        offset, length = address - block.address, len(block.pages)
        if block.is_freed:
            raise codes.misuse(codes.RT_PARAM_INVALID, f"The memory at {address:#x} was freed.")
        if offset + size_bytes > length:
            message = f"{size_bytes} bytes at offset {offset} do not fit a block of {length}."
            raise codes.misuse(codes.RT_PARAM_INVALID, message)
        return np.frombuffer(block.pages, np.uint8, size_bytes, offset)


def _address(block: Block) -> int:
    return block.address
