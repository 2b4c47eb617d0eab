"""One device as a PyTorch process holds it: a context, an allocator and a timeline."""

from typing import Any

from npucli.driver.launch import Effect, Launch
from npucli.errors import NpuError, OutOfMemory
from npucli.faces.torch import failures
from npucli.faces.torch.allocator import Block, CachingAllocator, Exhausted
from npucli.faces.torch.timeline import Timeline
from npucli.faces.torch.wishes import Wishes
from npucli.runtime.context import Context
from npucli.server import Server
from npucli.server.operations.devices import MemoryInfo


class _DryContext(Context):
    """It has a device's conditions as they are now, and holds nothing on the server."""

    def __init__(self, device: int, *, server: Server, renumber: bool) -> None:
        found = server.contexts.conditions([device])
        self.server, self.device, self.chip = server, device, found.chip
        self.features, self.conditions = found.features, found.launch

    def launch(self) -> Launch:
        return self.conditions

    def spend(self, time_us: float) -> None: ...

    def complete(self, time_us: float) -> None: ...

    def close(self) -> None: ...


class Device:
    """`index` is PyTorch's name for it, and `number` the server's."""

    def __init__(self, index: int, server: Server, number: int, wishes: Wishes) -> None:
        context = (_DryContext if wishes.dry else Context)(number, server=server, renumber=False)
        self.index, self.context, self.chip = index, context, context.chip
        self.timeline = Timeline(self.chip, context.conditions, wishes.level)
        self.allocator = CachingAllocator(self._take, self._give)
        # What is known of each form of call so far.
        self.known: dict[object, Any] = {}
        # Once it has failed, it fails for good.
        self.failure: NpuError | None = None
        self.effect: Effect | None = None
        # Set by `set_per_process_memory_fraction`.
        self.allowed_bytes: int | None = None
        self.free_at_start_bytes = self.memory().free_bytes
        # A model that is being sized goes on beyond the device's memory. This is where it left it.
        self.shortfall: OutOfMemory | None = None
        self._sizing, self._dry = not wishes.values, wishes.dry

    def memory(self) -> MemoryInfo:
        return self.context.server.devices.info(self.context.device).devices[0].memory

    def free_and_total_bytes(self) -> tuple[int, int]:
        memory = self.memory()
        unseen = self.allocator.reserved.current if self._dry else 0
        return max(0, memory.free_bytes - unseen), memory.total_bytes - memory.system_bytes

    def look(self) -> None:
        """Learn the conditions of the next kernels. It raises the fault that hit earlier ones."""
        launch = self.context.launch()
        if self.timeline.adapt(launch):
            self.known.clear()
        self.effect = launch.effect if launch.effect.may_change_results else None

    def allocate(self, size_bytes: int) -> Block:
        try:
            return self.allocator.allocate(size_bytes)
        except Exhausted as exhausted:
            free_bytes, total_bytes = self.free_and_total_bytes()
            error = failures.out_of_memory(
                self.index,
                exhausted.segment_bytes,
                total=total_bytes,
                allocated=self.allocator.allocated.current,
                free=free_bytes,
                reserved=self.allocator.reserved.current,
                allowed=self.allowed_bytes,
            )
        if not self._sizing or self.shortfall:
            raise error
        self.shortfall = error
        return self.allocator.allocate(size_bytes)

    def _take(self, size_bytes: int) -> str | None:
        total_bytes = self.allocator.reserved.current + size_bytes
        if self.shortfall:
            return ""
        if self.allowed_bytes is not None and total_bytes > self.allowed_bytes:
            return None
        if self._dry:
            return "" if total_bytes <= self.free_at_start_bytes else None
        try:
            return self.context.reserve(size_bytes, "torch").handle
        except OutOfMemory:
            return None

    def _give(self, handles: list[str]) -> None:
        if not self._dry:
            self.context.server.memory.free(handles)
