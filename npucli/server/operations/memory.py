"""Device memory: buffers, their bytes, and who holds what."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from npucli.catalog.runtime_codes import MEMORY_FREE
from npucli.errors import BadInput, NotFound, NotReady
from npucli.host import processes as host
from npucli.names import check_name
from npucli.node.node import Node
from npucli.node.selection import Which
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.sip import admission, events
from npucli.sip.memory import handle_name, handle_number
from npucli.sip.state import Process
from npucli.store.blocks import Block, Kind, node_of_handle
from npucli.units import GIB, format_size
from npucli.world.simulation import Simulation
from npucli.world.world import World

MAX_PRIORITY = 10
MAX_TRANSFER_BYTES = 1 * GIB


class Allocation(Struct, frozen=True, kw_only=True):
    handle: str
    node: str
    device: int
    address: str
    size_bytes: int
    reserved_bytes: int
    name: str | None
    pid: int | None
    tier: Literal["on_chip", "main"]


class Freed(Struct, frozen=True):
    freed: list[Allocation]


class Buffers(Struct, frozen=True):
    buffers: list[Allocation]


class Extent(Struct, frozen=True):
    address: str
    size_bytes: int
    kind: Kind
    handle: str | None
    name: str | None


class DeviceMap(Struct, frozen=True, kw_only=True):
    id: int
    total_bytes: int
    free_bytes: int
    largest_free_bytes: int
    # The share of the free memory that lies outside the largest hole.
    fragmentation: float
    blocks: list[Extent]


class MemoryMap(Struct, frozen=True):
    devices: list[DeviceMap]


class Written(Struct, frozen=True):
    handle: str
    offset_bytes: int
    size_bytes: int


class MemoryOperations(Operations):
    subject = "memory"

    @operation(Role.OPERATOR)
    def allocate(
        self,
        device: Which,
        size_bytes: int,
        *,
        name: str | None = None,
        pid: int | None = None,
        context: str | None = None,
        lease: str | None = None,
        priority: int = 0,
    ) -> Allocation:
        """Reserve a buffer. With `pid`, `context` or `lease`, it returns when that ends."""
        if pid is not None and self.local.caller.is_remote:
            hint = "Take a lease with leases.hold, and give its key as `lease`."
            raise BadInput("lease_needed", "A daemon takes no pid from a client.", hint)
        if not 0 <= priority <= MAX_PRIORITY:
            hint = f"Give 0 to {MAX_PRIORITY}."
            raise BadInput("bad_priority", f"{priority} is not a priority.", hint)
        with self.local.change(settle=False) as world:
            node = self.local.one_node(world)
            device = node.select_one(device)
            admission.require_memory(node.sip, device)
            block = node.sip.memory.allocate(
                device,
                size_bytes,
                name=None if name is None else check_name(name),
                owner=_owner(world, node, pid, context, lease),
                priority=priority,
            )
            if context is None:
                message = f"allocated {handle_name(block.handle)}, {format_size(block.size)}"
                node.record(events.Allocated(), [device], message)
            world.release(node)
            return _allocation(node, block)

    @operation(Role.OPERATOR)
    def free(self, handles: list[str]) -> Freed:
        """Free buffers: all of them, or none if one cannot be."""
        with self.local.change(settle=False) as world:
            freed: dict[int | None, tuple[Node, Allocation]] = {}
            holders = [(self._holder(world, handle), handle) for handle in handles]
            for node, block in [(node, node.sip.memory.find(handle)) for node, handle in holders]:
                if block.handle in freed:
                    message = f"{handle_name(block.handle)} is named twice, so nothing was freed."
                    raise NotFound("unknown_handle", message, "Name it once.", acl_code=MEMORY_FREE)
                _require_freeable(node, block)
                freed[block.handle] = node, _free(node, block)
            return _freed(world, list(freed.values()))

    @operation(Role.OPERATOR)
    def free_all(self, devices: Which) -> Freed:
        """Free every buffer that `allocate` gave out on the devices. Jobs and runs keep theirs."""
        with self.local.change(settle=False) as world:
            freed = []
            for node in self.local.target_nodes(world):
                memory = node.sip.memory
                blocks = [
                    b for device in node.select(devices) for b in memory.blocks.buffers(device)
                ]
                loose = [b for b in blocks if not (o := memory.owner_of(b)) or o.kind == "owner"]
                freed += [(node, _free(node, block)) for block in loose]
            return _freed(world, freed)

    @operation(Role.READER)
    def buffers(self, devices: Which = None) -> Buffers:
        """The live buffers and their owners."""
        with self._showing(devices) as node:
            blocks = node.sip.memory.blocks
            found = [block for d in node.select(devices) for block in blocks.buffers(d)]
            return Buffers([_allocation(node, block) for block in found])

    @operation(Role.READER)
    def buffer(self, handle: str) -> Allocation:
        """One live buffer."""
        with self.local.look() as world:
            node = self._holder(world, handle)
            return _allocation(node, node.sip.memory.find(handle))

    @operation(Role.READER)
    def map(self, devices: Which = None) -> MemoryMap:
        """Every block and hole, in order of address."""
        with self._showing(devices) as node:
            return MemoryMap([_map(node, device) for device in node.select(devices)])

    @operation(Role.OPERATOR)
    def write(self, handle: str, offset: int, data: bytes) -> Written:
        """Store bytes in a buffer."""
        with self.local.change(settle=False) as world:
            node = self._holder(world, handle)
            block = _accessed(node, handle, offset, len(data))
            node.sip.memory.contents.write(block.handle or 0, offset, data)
            return Written(handle_name(block.handle), offset, len(data))

    @operation(Role.OPERATOR)
    def read(self, handle: str, offset: int, size: int) -> bytes:
        """A buffer's bytes, as the hardware returns them. What was never written is zero."""
        if self.local.caller.is_remote:
            from npucli.server.wire import MAX_PART_BYTES

            _require_transfer(size, MAX_PART_BYTES)
        with self.local.look() as world:
            node = self._holder(world, handle)
            block = _accessed(node, handle, offset, size)
            stored = node.sip.memory.contents.read(block.handle or 0, offset, size)
            return node.driver.read_memory(block.device, block.address + offset, stored)

    def _holder(self, world: World, handle: str) -> Node:
        """A handle names one buffer in the whole world, so its node need not be said."""
        if world.node_count > 1 and self.local.node is None:
            number = node_of_handle(world.tables.database.connection, handle_number(handle))
            return self.local.take(world, number or 0)
        return self.local.one_node(world)

    @contextmanager
    def _showing(self, devices: Which) -> Iterator[Node]:
        with self.local.look() as world:
            node = self.local.one_node(world)
            self.local.shows(world, "memory", [node.number], self.local.selected(world, devices))
            yield node


def _owner(
    world: World, node: Node, pid: int | None, context: str | None, lease: str | None
) -> Process | None:
    if context is not None:
        from npucli.server.operations.contexts import find_context

        return find_context(node, context)
    if lease is not None:
        from npucli.world import leases

        return node.sip.processes.leased_owner(lease, leases.find(world, lease).name)
    return None if pid is None else node.sip.processes.owner(*host.require(pid))


def _allocation(node: Node, block: Block) -> Allocation:
    owner = node.sip.memory.owner_of(block)
    return Allocation(
        handle=handle_name(block.handle),
        node=node.name,
        device=block.device,
        address=f"0x{block.address:X}",
        size_bytes=block.requested or block.size,
        reserved_bytes=block.size,
        name=block.name or (owner.name if owner else None),
        pid=owner.pid if owner else None,
        tier="main" if block.on_chip_priority is None else "on_chip",
    )


def _require_freeable(node: Node, block: Block) -> None:
    owner, handle = node.sip.memory.owner_of(block), handle_name(block.handle)
    if owner and owner.kind == "job":
        message = f"{handle} belongs to {owner.name} (pid {owner.pid})."
        raise NotReady("buffer_in_use", message, f"End it with `npu job kill {owner.pid}`.")
    if owner and owner.kind == "dead":
        message = f"The driver still holds {handle} for pid {owner.pid}, which has ended."
        raise NotReady("buffer_in_use", message, f"Only `npu reset -i {block.device}` frees it.")


def _free(node: Node, block: Block) -> Allocation:
    allocation, owner = _allocation(node, block), node.sip.memory.owner_of(block)
    node.sip.memory.free(block)
    if not owner or owner.kind != "context":
        node.record(events.BufferFreed(), [block.device], f"freed {allocation.handle}")
    return allocation


def _freed(world: Simulation, freed: list[tuple[Node, Allocation]]) -> Freed:
    # The scheduler may have a job that now fits.
    must_settle = world.is_monitored or world.node_count > 1
    for node, device in {(node, allocation.device) for node, allocation in freed}:
        node.sip.processes.forget_empty()
        if node.sip.devices[device].pending_pages:
            from npucli.world import jobs

            jobs.release_devices(node, (device,))
            must_settle = True
    if must_settle:
        world.settle()
    else:
        world.release(world.node(0))
    return Freed([allocation for _, allocation in freed])


def _map(node: Node, device: int) -> DeviceMap:
    memory = node.sip.memory
    free, largest = memory.free_bytes(device), memory.largest_free_bytes(device)
    return DeviceMap(
        id=device,
        total_bytes=node.definition.slots[device].memory_bytes,
        free_bytes=free,
        largest_free_bytes=largest,
        fragmentation=round(1 - largest / free, 4) if free else 0.0,
        blocks=[
            Extent(
                f"0x{b.address:X}",
                b.size,
                b.kind,
                handle_name(b.handle) if b.handle else None,
                b.name,
            )
            for b in memory.blocks.of_device(device)
        ],
    )


def _accessed(node: Node, handle: str, offset: int, size: int) -> Block:
    block = node.sip.memory.find(handle)
    admission.require_state(node.sip, block.device, "ready")
    length = block.requested or block.size
    if offset < 0 or size < 0 or offset + size > length:
        message = f"{size} bytes at offset {offset} do not lie within {handle}'s {length} bytes."
        raise BadInput("out_of_bounds", message, "Correct the offset or the size.", layer="sip")
    _require_transfer(size, MAX_TRANSFER_BYTES)
    return block


def _require_transfer(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        message = f"One transfer moves at most {format_size(most_bytes)}."
        raise BadInput("transfer_too_large", message, "Move it in parts.", layer="sip")
