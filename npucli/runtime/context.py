"""A context: one process's hold on one device, with its buffers and streams."""

import math
import os
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, DTypeLike

from npucli.catalog.chips import Chip
from npucli.compiler.arguments import array_of, require_kind, whole_number
from npucli.compiler.host import require_host_memory
from npucli.compiler.ir import Tensor
from npucli.compiler.values import checked_shape, element_type, fitted
from npucli.driver.launch import Effect, Launch
from npucli.errors import BadInput, NpuError
from npucli.ops.tensors import Array, DType, Shape
from npucli.runtime.private import server_of
from npucli.runtime.streams import Queues, Span, Stream
from npucli.server import Server, open_server
from npucli.server.operations.contexts import Grant
from npucli.server.operations.memory import Allocation
from npucli.server.visible import visible_devices
from npucli.units import MIB

# What a copy costs before its first byte moves. Ours; the order of a driver call and a doorbell.
_COPY_SETUP_US = 10.0
_TRANSFER_BYTES = 64 * MIB
_OWNERS: "weakref.WeakValueDictionary[int, Context]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Buffer:
    """Device memory with a shape and a type. `npu mem read` takes its handle."""

    handle: str
    device: int
    shape: Shape
    dtype: DType

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def fitted(self, values: ArrayLike) -> Array:
        """A copy of the values, if they suit the buffer's shape and type."""
        slot = Tensor(self.handle, self.dtype, self.shape)
        return fitted([slot], {self.handle: array_of(self.handle, values)})[self.handle]


def require_buffers(*buffers: object) -> None:
    for buffer in buffers:
        require_kind("A buffer", buffer, Buffer, "Give what Context.allocate returns.")


def read_bytes(server: Server, handle: str, size_bytes: int) -> bytes:
    require_host_memory(2 * size_bytes, f"Reading {handle}")
    starts = range(0, size_bytes, _TRANSFER_BYTES)
    return b"".join(
        server.memory.read(handle, n, min(_TRANSFER_BYTES, size_bytes - n)) for n in starts
    )


class _SealedEffect(Effect, frozen=True, kw_only=True):
    """Stands for an effect that the server keeps to itself."""

    server: Server
    context: str

    def apply(self, result: memoryview, item_bytes: int, cores: Sequence[int]) -> None:
        result[:] = self.server.contexts.pass_through(self.context, bytes(result), item_bytes)


class Context:
    """Closing it, or the end of its process, frees everything that it allocated.

    `device_id` counts the devices that ASCEND_RT_VISIBLE_DEVICES leaves, unless `renumber` is off.
    The server is `server`, else the one in the file `state`, else the one that `npu` would use.
    With `chip`, it is a private one with eight healthy chips of that kind.
    """

    def __init__(
        self,
        device_id: int = 0,
        *,
        state: str | os.PathLike[str] | None = None,
        server: Server | None = None,
        chip: Chip | str | os.PathLike[str] | None = None,
        name: str = "python",
        renumber: bool = True,
    ) -> None:
        device_id = whole_number("device_id", device_id)
        if chip is not None and (server is not None or state is not None):
            message = "A context with a chip has a server of its own."
            raise BadInput("bad_usage", message, "Give chip, state or server, and only one.")
        with ExitStack() as opening:
            self.server = server or opening.enter_context(
                closing(open_server(state)) if chip is None else server_of(chip)
            )
            is_renumbered = renumber and chip is None
            [device] = visible_devices(self.server, [device_id]) if is_renumbered else [device_id]
            grant = self.server.contexts.open(device, name=name)
            owned = opening.pop_all()
        self.id, self.device = grant.id, grant.device
        self.chip, self.features = grant.chip, grant.features
        # As of the latest launch.
        self.conditions = self._usable(grant.launch)
        self.server.home_contexts += not grant.in_drill
        self._closer = weakref.finalize(self, _close, self.server, grant, owned, os.getpid())
        # What finalisers leave. They may run inside a call to the server, so they make none.
        self.abandoned: list[list[Allocation]] = []
        self._queues = Queues()
        _OWNERS[id(self._queues)] = self
        self.default_stream = self.stream()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._closer()

    @property
    def closed(self) -> bool:
        return not self._closer.alive

    def release(self) -> None:
        """Free the abandoned allocations."""
        handles = [
            block.handle for _ in range(len(self.abandoned)) for block in self.abandoned.pop()
        ]
        if handles and not self.closed:
            with suppress(NpuError):  # A reset has freed them already.
                self.server.memory.free(handles)

    def reserve(self, size_bytes: int, name: str | None = None, priority: int = 0) -> Allocation:
        self.release()
        return self.server.memory.allocate(
            self.device, size_bytes, name=name, context=self.id, priority=priority
        )

    def allocate(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = "float16",
        *,
        name: str | None = None,
        priority: int = 0,
    ) -> Buffer:
        """A buffer of zeros. A priority above 5 asks for the on-chip tier."""
        sizes, kind = checked_shape(shape), element_type(dtype)
        allocation = self.reserve(math.prod(sizes) * kind.itemsize, name, priority)
        return Buffer(allocation.handle, self.device, sizes, kind)

    def free(self, *buffers: Buffer) -> None:
        """Free buffers, once the streams have done with them."""
        require_buffers(*buffers)
        self.synchronize()
        self.server.memory.free([buffer.handle for buffer in buffers])

    def stream(self, priority: int = 0) -> Stream:
        """A new stream. Priority 0 is the highest, and 7 the lowest."""
        return self._queues.create(priority)

    @staticmethod
    def of(stream: Stream) -> "Context":
        """The context that a stream belongs to."""
        require_kind("stream", stream, Stream, "Give what Context.stream returns.")
        context = _OWNERS.get(id(stream.queues))
        if context is None or context.closed:
            message = "The stream's context is closed."
            raise BadInput(
                "closed", message, "Keep it open while its streams work.", layer="runtime"
            )
        return context

    def own(self, stream: Stream | None) -> Stream:
        """That stream if it is this context's, or the default one."""
        stream = stream or self.default_stream
        if Context.of(stream) is not self:
            message = "The stream belongs to another context."
            raise BadInput("foreign_stream", message, "Use one of this context's.", layer="runtime")
        return stream

    def synchronize(self) -> None:
        for stream in self._queues.streams:
            stream.synchronize()

    @property
    def timeline(self) -> list[Span]:
        """The copies and launches that have run, in simulated time."""
        return list(self._queues.timeline)

    def copy_time_us(self, size_bytes: int) -> float:
        """Across PCIe, as the link runs now."""
        rate = self.chip.links.pcie_gb_s * 1e3 * max(self.conditions.link_rate, 1e-3)
        return _COPY_SETUP_US + size_bytes / rate if size_bytes else 0.0

    def read(self, buffer: Buffer) -> Array:
        """Copy from the device now, outside any stream."""
        require_buffers(buffer)
        data = read_bytes(self.server, buffer.handle, buffer.size_bytes)
        return np.frombuffer(data, buffer.dtype).reshape(buffer.shape).copy()

    def write(self, buffer: Buffer, values: ArrayLike) -> None:
        """Copy to the device now, outside any stream."""
        require_buffers(buffer)
        with np.errstate(over="ignore"):
            data = buffer.fitted(values).astype(buffer.dtype, copy=False).tobytes()
        for start in range(0, len(data), _TRANSFER_BYTES):
            self.server.memory.write(buffer.handle, start, data[start : start + _TRANSFER_BYTES])

    def launch(self) -> Launch:
        """The conditions for the next kernels. It raises the fault that hit the earlier ones."""
        self.conditions = self._usable(self.server.contexts.launch(self.id))
        return self.conditions

    def begin(self) -> Launch:
        """As `launch`, and quicker for a device that is idle."""
        self.conditions = self._usable(self.server.contexts.launch(self.id, first=True))
        return self.conditions

    def proceed(self, time_us: float, total_us: float | None = None) -> Launch:
        """`spend` and `launch` in one call. `total_us` ends the work, but for a soft error."""
        self.conditions = self._usable(self.server.contexts.proceed(self.id, time_us, total_us))
        return self.conditions

    def _usable(self, launch: Launch) -> Launch:
        if not launch.effect.is_sealed:
            return launch
        return replace(launch, effect=_SealedEffect(server=self.server, context=self.id))

    def spend(self, time_us: float) -> None:
        self.server.contexts.spend(self.id, time_us)

    def complete(self, time_us: float) -> None:
        """End work whose time has been spent, and leave the device idle."""
        self.server.contexts.complete(self.id, time_us, time_us)


def _close(server: Server, grant: Grant, owned: ExitStack, pid: int) -> None:
    # A forked child's exit must not close its parent's context.
    if os.getpid() == pid:
        with suppress(NpuError):  # The state may be gone; its memory then is too.
            server.contexts.close(grant.id)
        server.home_contexts -= not grant.in_drill
        owned.close()
