"""The invariants of device memory, checked from the blocks themselves."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from npucli.sip.manager import Sip


def problems(sip: Sip) -> Iterator[str]:
    for slot in sip.definition.slots:
        for problem in _device_problems(sip, slot.id, slot.memory_bytes):
            yield f"device {slot.id}: {problem}"


def _device_problems(sip: Sip, device: int, total: int) -> Iterator[str]:
    blocks, record = sip.memory.blocks.of_device(device), sip.devices[device]
    if not blocks or blocks[0].address != 0 or blocks[-1].end != total:
        yield "the blocks do not reach both ends of the memory"
    for first, second in pairwise(blocks):
        if first.end > second.address:
            yield f"the blocks at 0x{first.address:X} and 0x{second.address:X} overlap"
        elif first.end < second.address:
            yield f"no block covers 0x{first.end:X}"
        elif first.kind == second.kind == "free":
            yield f"the free blocks at 0x{first.address:X} and 0x{second.address:X} are adjacent"
    free = sum(block.size for block in blocks if block.kind == "free")
    if free + record.used_bytes != total:
        yield f"free ({free}) plus used ({record.used_bytes}) is not the total ({total})"
    buffers = [block for block in blocks if block.kind == "buffer"]
    if sum(block.size for block in buffers) != record.buffer_bytes:
        yield "the buffers do not add up to their recorded total"
    if sum(b.size for b in buffers if b.on_chip_priority is not None) != record.on_chip_bytes:
        yield "the on-chip buffers do not add up to their recorded total"
    owned: Counter[int] = Counter()
    for block in buffers:
        if block.owner is not None:
            owned[block.owner] += block.size
    if owned != Counter({p.number: p.holds[device] for p in sip.processes.on(device)}):
        yield "the processes' memory does not match their blocks"
