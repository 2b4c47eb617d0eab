"""Device memory: buffers, their bytes, and who holds what."""

from typing import Literal

from msgspec import Struct

from npucli.catalog.runtime_codes import MEMORY_FREE
from npucli.errors import BadInput, NotFound, NotReady
from npucli.host import processes as host
from npucli.server.interface import Operations, Role, Which, operation
from npucli.server.machine import Machine
from npucli.server.names import check_name
from npucli.sip import admission
from npucli.sip.memory import handle_name
from npucli.sip.state import Process
from npucli.store.blocks import Block, Kind
from npucli.units import GIB, format_size

MAX_PRIORITY = 10
MAX_TRANSFER_BYTES = 1 * GIB


class Allocation(Struct, frozen=True, kw_only=True):
    handle: str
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
        with self.local.change(settle=False) as machine:
            device = machine.select_one(device)
            admission.require_memory(machine.sip, device)
            block = machine.sip.memory.allocate(
                device,
                size_bytes,
                name=None if name is None else check_name(name),
                owner=_owner(machine, pid, context, lease),
                priority=priority,
            )
            if context is None:
                message = f"allocated {handle_name(block.handle)}, {format_size(block.size)}"
                machine.record("alloc", [device], message)
            return _allocation(machine, block)

    @operation(Role.OPERATOR)
    def free(self, handles: list[str]) -> Freed:
        """Free buffers: all of them, or none if one cannot be."""
        with self.local.change(settle=False) as machine:
            freed: dict[int | None, Allocation] = {}
            for block in [machine.sip.memory.find(handle) for handle in handles]:
                if block.handle in freed:
                    message = f"{handle_name(block.handle)} is named twice, so nothing was freed."
                    raise NotFound("unknown_handle", message, "Name it once.", acl_code=MEMORY_FREE)
                _require_freeable(machine, block)
                freed[block.handle] = _free(machine, block)
            return _freed(machine, list(freed.values()))

    @operation(Role.OPERATOR)
    def free_all(self, devices: Which) -> Freed:
        """Free every buffer that `allocate` gave out on the devices. Jobs and runs keep theirs."""
        with self.local.change(settle=False) as machine:
            memory = machine.sip.memory
            blocks = [
                b for device in machine.select(devices) for b in memory.blocks.buffers(device)
            ]
            loose = [b for b in blocks if not (o := memory.owner_of(b)) or o.kind == "owner"]
            return _freed(machine, [_free(machine, block) for block in loose])

    @operation(Role.READER)
    def buffers(self, devices: Which = None) -> Buffers:
        """The live buffers and their owners."""
        with self.local.look() as machine:
            blocks = machine.sip.memory.blocks
            found = [block for d in machine.select(devices) for block in blocks.buffers(d)]
            return Buffers([_allocation(machine, block) for block in found])

    @operation(Role.READER)
    def buffer(self, handle: str) -> Allocation:
        """One live buffer."""
        with self.local.look() as machine:
            return _allocation(machine, machine.sip.memory.find(handle))

    @operation(Role.READER)
    def map(self, devices: Which = None) -> MemoryMap:
        """Every block and hole, in order of address."""
        with self.local.look() as machine:
            return MemoryMap([_map(machine, device) for device in machine.select(devices)])

    @operation(Role.OPERATOR)
    def write(self, handle: str, offset: int, data: bytes) -> Written:
        """Store bytes in a buffer."""
        with self.local.change(settle=False) as machine:
            block = _accessed(machine, handle, offset, len(data))
            machine.sip.memory.contents.write(block.handle or 0, offset, data)
            return Written(handle_name(block.handle), offset, len(data))

    @operation(Role.OPERATOR)
    def read(self, handle: str, offset: int, size: int) -> bytes:
        """A buffer's bytes, as the hardware returns them. What was never written is zero."""
        if self.local.caller.is_remote:
            from npucli.server.wire import MAX_PART_BYTES

            _require_transfer(size, MAX_PART_BYTES)
        with self.local.look() as machine:
            block = _accessed(machine, handle, offset, size)
            stored = machine.sip.memory.contents.read(block.handle or 0, offset, size)
            return machine.driver.read_memory(block.device, block.address + offset, stored)


def _owner(
    machine: Machine, pid: int | None, context: str | None, lease: str | None
) -> Process | None:
    if context is not None:
        from npucli.server.operations.contexts import find_context

        return find_context(machine, context)
    if lease is not None:
        from npucli.server.operations.leases import find_lease

        return machine.sip.processes.leased_owner(lease, find_lease(machine, lease).name)
    if pid is None:
        return None
    if found := host.find(pid):
        return machine.sip.processes.owner(*found)
    raise NotFound("no_such_process", f"There is no process {pid}.", host.LIVE_PID_HINT)


def _allocation(machine: Machine, block: Block) -> Allocation:
    owner = machine.sip.memory.owner_of(block)
    return Allocation(
        handle=handle_name(block.handle),
        device=block.device,
        address=f"0x{block.address:X}",
        size_bytes=block.requested or block.size,
        reserved_bytes=block.size,
        name=block.name or (owner.name if owner else None),
        pid=owner.pid if owner else None,
        tier="main" if block.on_chip_priority is None else "on_chip",
    )


def _require_freeable(machine: Machine, block: Block) -> None:
    owner, handle = machine.sip.memory.owner_of(block), handle_name(block.handle)
    if owner and owner.kind == "job":
        message = f"{handle} belongs to {owner.name} (pid {owner.pid})."
        raise NotReady("buffer_in_use", message, f"End it with `npu job kill {owner.pid}`.")
    if owner and owner.kind == "dead":
        message = f"The driver still holds {handle} for pid {owner.pid}, which has ended."
        raise NotReady("buffer_in_use", message, f"Only `npu reset -i {block.device}` frees it.")


def _free(machine: Machine, block: Block) -> Allocation:
    allocation, owner = _allocation(machine, block), machine.sip.memory.owner_of(block)
    machine.sip.memory.free(block)
    if not owner or owner.kind != "context":
        machine.record("free", [block.device], f"freed {allocation.handle}")
    return allocation


def _freed(machine: Machine, freed: list[Allocation]) -> Freed:
    machine.sip.processes.forget_empty()
    devices = tuple({allocation.device for allocation in freed})
    if waiting := tuple(d for d in devices if machine.sip.devices[d].pending_pages):
        from npucli.server import jobs

        jobs.release_devices(machine, waiting)
    # A drill's scheduler may have a job that now fits.
    if waiting or machine.in_drill:
        machine.settle()
    return Freed(freed)


def _map(machine: Machine, device: int) -> DeviceMap:
    memory = machine.sip.memory
    free, largest = memory.free_bytes(device), memory.largest_free_bytes(device)
    return DeviceMap(
        id=device,
        total_bytes=machine.definition.slots[device].memory_bytes,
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


def _accessed(machine: Machine, handle: str, offset: int, size: int) -> Block:
    block = machine.sip.memory.find(handle)
    admission.require_state(machine.sip, block.device, "ready")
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
