"""`acl.rt`: devices, contexts and memory."""

from contextlib import suppress

from npucli.catalog.runtime_codes import MEMORY_FREE
from npucli.errors import NpuError, TaskFailed
from npucli.faces.acl import codes
from npucli.faces.acl.calls import call
from npucli.faces.acl.memory import Block
from npucli.faces.acl.session import DeviceContext, Queue, Session
from npucli.runtime.streams import Lane
from npucli.server.visible import visible_devices

_RUNS_ON_DEVICE, _RUNS_ON_HOST = 0, 1


@call("acl.rt", 0)
def get_device_count(session: Session) -> int:
    return len(visible_devices(session.server, None))


@call("acl.rt")
def set_device(session: Session, device_id: int) -> None:
    device = session.open(device_id)
    if not device.holds:
        device.default_context = session.add(DeviceContext(device))
    device.holds += 1
    session.thread.context = device.default_context


@call("acl.rt")
def reset_device(session: Session, device_id: int) -> None:
    if (device := session.devices.get(device_id)) is None:
        # It has closed with its last context, or was never opened.
        session.server.devices.select(visible_devices(session.server, [device_id]))
    elif device.holds > 1:
        device.holds -= 1
    else:
        session.close_device(device)


@call("acl.rt", 0, quiet=True)
def get_device(session: Session) -> int:
    return session.device.index


@call("acl.rt", _RUNS_ON_HOST)
def get_run_mode(session: Session) -> int:
    return _RUNS_ON_DEVICE if session.shares_memory else _RUNS_ON_HOST


@call("acl.rt", 0)
def create_context(session: Session, device_id: int) -> int:
    session.thread.context = session.add(DeviceContext(session.open(device_id)))
    return session.thread.context


@call("acl.rt")
def destroy_context(session: Session, context: int) -> None:
    device = session.get(context, DeviceContext, codes.CONTEXT_NULL).device
    if context == device.default_context:
        message = "A device's default context cannot be destroyed."
        raise codes.misuse(codes.RT_PARAM_INVALID, message, "Call acl.rt.reset_device.")
    del session.objects[context]
    if session.thread.context == context:
        session.thread.context = device.default_context
    session.close_if_unused(device)


@call("acl.rt")
def set_context(session: Session, context: int) -> None:
    session.get(context, DeviceContext, codes.CONTEXT_NULL)
    session.thread.context = context


@call("acl.rt", 0, quiet=True)
def get_context(session: Session, device_id: int | None = None) -> int:
    """Some releases take a device's id, and do not use it."""
    get_device(session)
    return session.thread.context


@call("acl.rt", 0, 0)
def get_mem_info(session: Session, attr: int) -> tuple[int, int]:
    """Free and total. The chip has one memory, whichever kind is asked for."""
    memory = session.server.devices.info(session.device.context.device).devices[0].memory
    return memory.free_bytes, memory.total_bytes - memory.system_bytes


def _size(size: int) -> int:
    if size <= 0:
        raise codes.misuse(codes.INVALID_PARAM, f"{size} bytes cannot be allocated.")
    return int(size)


@call("acl.rt", 0)
def malloc(session: Session, size: int, policy: int) -> int:
    """The policy chooses among sizes of page, which the simulated memory does not have."""
    device = session.device
    try:
        allocation = device.context.reserve(_size(size), "acl")
    except NpuError:
        device.look()  # The fault behind it has the better code.
        raise
    try:
        return session.memory.add(int(size), allocation)
    except NpuError:
        device.context.abandoned.append([allocation])
        raise


@call("acl.rt", 0)
def malloc_host(session: Session, size: int) -> int:
    return session.memory.add(_size(size))


def _freed(session: Session, address: int, *, on_device: bool) -> Block:
    block, maker = session.memory.holding(address), "malloc" if on_device else "malloc_host"
    is_start = block is not None and block.address == address and not block.is_freed
    if block is None or not is_start or bool(block.allocation) != on_device:
        code = MEMORY_FREE if address else codes.INVALID_PARAM
        raise codes.misuse(code, f"{address:#x} is not a live result of acl.rt.{maker}.")
    session.memory.free(block)
    return block


@call("acl.rt")
def free(session: Session, dev_ptr: int) -> None:
    allocation = _freed(session, dev_ptr, on_device=True).allocation
    assert allocation is not None
    with suppress(NpuError):  # A reset of the device has freed it already.
        session.server.memory.free([allocation.handle])


@call("acl.rt")
def free_host(session: Session, host_ptr: int) -> None:
    _freed(session, host_ptr, on_device=False)


def _copy(session: Session, queue: Queue | None, dst: int, most: int, src: int, count: int) -> None:
    """As in the real runtime, the addresses decide the direction."""
    if count > most:
        message = f"{count} bytes do not fit a destination of {most}."
        raise codes.misuse(codes.RT_PARAM_INVALID, message)
    target, source = session.memory.view(dst, count), session.memory.view(src, count)
    to_device, from_device = map(session.memory.is_on_device, (dst, src))
    if to_device or from_device:
        device = session.device
        device.look(always=False)
        lane: Lane = "host_to_device" if to_device else "device_to_host"
        # Within the device, each byte is read and then written.
        within_us = 2 * count / (device.context.chip.memory.bandwidth_gb_s * 1e3)
        time_us = within_us if to_device and from_device else device.context.copy_time_us(count)
        (queue or device.default_stream).occupy(lane, time_us, wait=queue is None)
    target[:] = source


@call("acl.rt")
def memcpy(session: Session, dst: int, dest_max: int, src: int, count: int, kind: int) -> None:
    _copy(session, None, dst, dest_max, src, count)


@call("acl.rt")
def memcpy_async(
    session: Session, dst: int, dest_max: int, src: int, count: int, kind: int, stream: int
) -> None:
    queue = session.catch_up(session.queue(stream))
    with suppress(TaskFailed):  # Synchronising will tell.
        _copy(session, queue, dst, dest_max, src, count)


@call("acl.rt")
def memset(session: Session, dev_ptr: int, max_count: int, value: int, count: int) -> None:
    if count > max_count:
        raise codes.misuse(codes.RT_PARAM_INVALID, f"{count} bytes do not fit {max_count}.")
    if session.memory.is_on_device(dev_ptr):
        session.device.look(always=False)
    session.memory.view(dev_ptr, count)[:] = value & 0xFF


@call("acl.rt")
def memset_async(
    session: Session, dev_ptr: int, max_count: int, value: int, count: int, stream: int
) -> None:
    session.catch_up(session.queue(stream))
    with suppress(TaskFailed):
        memset(session, dev_ptr, max_count, value, count)
