"""This process's hold on a server: its devices, the host's simulated clock, and its faults.

Time is kept in memory. It is spent on the server in batches, at points that depend on simulated
time alone, so that a scheduled fault meets the same operator in every run.
"""

import atexit
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.util import Finalize
from time import monotonic
from typing import NoReturn, Protocol

import torch
from msgspec.structs import replace

from npucli.catalog.pytorch import load_rules
from npucli.compiler.codegen import Scheduled
from npucli.compiler.kernels import Kernel
from npucli.errors import NotFound, NpuError, OutOfMemory
from npucli.faces.torch import failures, native
from npucli.faces.torch.allocator import Block
from npucli.faces.torch.device import Device
from npucli.faces.torch.timeline import FOLLOWED_FROM_BYTES
from npucli.faces.torch.wishes import Wishes
from npucli.server import Server, open_server
from npucli.server.visible import visible_devices

_BATCH_US = 50_000
# In wall time. What others do to the server is seen this soon, and at once after a call of the
# script's own, or a pause in which it may have run a command.
_LOOK_EVERY_S = 0.2
_PAUSE_S = 0.002
# What asking after a stream or an event takes the host. Ours.
_QUERY_US = 5.0
_BAD_FORK = (
    "Cannot re-initialize NPU in forked subprocess. "
    "To use NPU with multiprocessing, you must use the 'spawn' start method"
)
_numbers = itertools.count(1)


class Observer(Protocol):
    def launched(self, device: Device, kernel: Kernel, entry: Scheduled) -> None: ...

    def copied(self, device: Device, time_us: float) -> None: ...

    def waited(self, operator: str, time_us: float) -> None: ...


class Session:
    def __init__(self) -> None:
        self.server = open_server()
        self.stack = self.server.settings.torch_stack()
        self.wishes = Wishes.given()
        self.lock = threading.RLock()
        self.devices: dict[int, Device] = {}
        self.observers: list[Observer] = []
        self.host_us = 0.0
        # Of the ranks that share a server, one moves its clock.
        self.leads = True
        self.last_failure: NpuError | None = None
        # Called when a device fails, and before the devices are closed.
        self.on_failure: list[Callable[[], None]] = []
        self.on_close: list[Callable[[], None]] = []
        self.warned: set[str] = set()
        self._blocks: dict[int, tuple[Device, Block]] = {}
        self._dispatch_us = load_rules().dispatch_us
        self._spent_us = self._completed_us = 0.0
        self._looked_s = self._active_s = 0.0
        self._calls = 0
        self._visible: list[int] | None = None
        self._pid = os.getpid()

    @property
    def is_forked(self) -> bool:
        return self._pid != os.getpid()

    def visible(self) -> list[int]:
        """The server's devices by index. A script may choose them until it opens one."""
        if not self.devices or self._visible is None:
            try:
                self._visible = self.wishes.devices or visible_devices(self.server, None)
            except NotFound:
                self._visible = []
        return self._visible

    def device(self, index: int) -> Device:
        return self.devices.get(index) or self._open(index)

    def _open(self, index: int) -> Device:
        if self.is_forked:
            raise RuntimeError(_BAD_FORK)
        with self.lock, self.calling(failures.SET_DEVICE, index):
            if index not in self.devices:
                if not 0 <= index < len(visible := self.visible()):
                    visible_devices(self.server, [index])
                    hint = f"This process sees {len(visible)} devices."
                    raise NotFound("no_such_device", "Invalid device ID.", hint, acl_code=107001)
                self.devices[index] = Device(index, self.server, visible[index], self.wishes)
                self._looked_s = 0.0
                # After the context's own, so as to run before it. A child of multiprocessing
                # leaves without running atexit's functions.
                atexit.register(self.close)
                Finalize(None, self.close, exitpriority=0)
        return self.devices[index]

    @contextmanager
    def calling(self, function: str, index: int) -> Iterator[None]:
        try:
            yield
        except NpuError as error:
            self.fail(error, function, index)

    def fail(self, error: NpuError, function: str, index: int) -> NoReturn:
        self.last_failure, time = error, ""
        with suppress(NpuError):
            time = self.server.clock.read().time
        raise _as_torch_error(error, function, index, time) from None

    def halt(self, device: Device, error: NpuError) -> NoReturn:
        """Fail as a device does: now, and in all that follows."""
        device.failure = error
        while self.on_failure:
            self.on_failure.pop()()
        self.fail(error, failures.SYNCHRONIZE, device.index)

    def allocate(self, device: Device, size_bytes: int) -> int:
        """A block's number, or 0 for an empty one."""
        if not size_bytes:
            return 0
        with self.lock:
            self.collect()
            try:
                block = device.allocate(size_bytes)
            except NpuError as error:
                if not isinstance(error, OutOfMemory):
                    self._look()  # The fault behind it is the better message.
                self.fail(error, failures.ALLOCATE, device.index)
            self._blocks[number := next(_numbers)] = device, block
        return number

    def collect(self) -> None:
        """Free the blocks of the storages that have died."""
        while number := native.next_released():
            self.free(number)

    def free(self, number: int) -> None:
        if held := self._blocks.pop(number, None):
            device, block = held
            if block.size >= FOLLOWED_FROM_BYTES:
                device.timeline.l2.drop((str(number),))
            device.allocator.free(block)

    def prepare(self, device: Device) -> None:
        """Before each operator."""
        if device.failure:
            self.halt(device, device.failure)
        now_s = monotonic()
        is_stale = now_s - self._active_s > _PAUSE_S or now_s - self._looked_s > _LOOK_EVERY_S
        if is_stale or self._calls != Server.calls:
            self._look()
            self._active_s = monotonic()

    def launch(self, device: Device, kernels: Sequence[tuple[Kernel, Scheduled]]) -> None:
        """Dispatch one operator."""
        stream, end_us = native.current_stream(device.index), 0.0
        with self.lock:
            self.host_us += self._dispatch_us
            for kernel, entry in kernels:
                time_us = entry.cost.time_us
                end_us = device.timeline.occupy("cores", stream, self.host_us, time_us) + time_us
                if self.observers:
                    self.announce(device, kernel, replace(entry, start_us=end_us - time_us))
            self._go_on(end_us)

    def announce(self, device: Device, kernel: Kernel, entry: Scheduled) -> None:
        for observer in self.observers:
            observer.launched(device, kernel, entry)

    def occupy(self, device: Device, engine: str, time_us: float, ready_us: float = 0) -> float:
        """Queue a transfer on the current stream, and give its start."""
        stream = native.current_stream(device.index)
        with self.lock:
            self.host_us += self._dispatch_us
            start_us = device.timeline.occupy(engine, stream, max(self.host_us, ready_us), time_us)
            self._go_on(start_us + time_us)
        return start_us

    def stream_end_us(self, device: Device, stream: int | None = None) -> float:
        stream = native.current_stream(device.index) if stream is None else stream
        return max(self.host_us, device.timeline.streams_us[stream])

    def next_start_us(self, device: Device) -> float:
        """When what is dispatched now could start."""
        return max(self.host_us + self._dispatch_us, self.stream_end_us(device))

    def hold(self, device: Device, until_us: float, stream: int | None = None) -> None:
        """Let no more work start on a stream before then."""
        stream = native.current_stream(device.index) if stream is None else stream
        device.timeline.streams_us[stream] = max(device.timeline.streams_us[stream], until_us)

    def wait(self, operator: str, until_us: float) -> None:
        with self.lock:
            for observer in self.observers:
                observer.waited(operator, max(0.0, until_us - self.host_us))
            self.host_us = max(self.host_us, until_us)

    def has_reached(self, time_us: float) -> bool:
        self.host_us += _QUERY_US
        return self.host_us >= time_us

    def synchronize(self, device: Device, until_us: float | None = None) -> None:
        """Wait for a time, or for all of a device's work, and learn of any fault."""
        if device.failure:
            self.halt(device, device.failure)
        with self.lock:
            self.wait("synchronize", device.timeline.end_us if until_us is None else until_us)
            self.spend(self.host_us)
            if until_us is None:
                self._complete(device)

    def spend(self, until_us: float) -> None:
        """Move the server's clock on, and raise the faults that come meanwhile."""
        time_us, self._spent_us = until_us - self._spent_us, max(until_us, self._spent_us)
        if time_us > 0 and self.leads and (device := next(iter(self._working()), None)):
            self._attempt(device, lambda: device.context.spend(time_us))
        self._look()

    def _go_on(self, until_us: float) -> None:
        if until_us - self._spent_us > _BATCH_US:
            self.spend(until_us)
        self._active_s = monotonic()

    def _working(self) -> list[Device]:
        return [device for device in self.devices.values() if not device.failure]

    def _look(self) -> None:
        if self.is_forked:
            raise RuntimeError(_BAD_FORK)
        with self.lock:
            for device in self._working():
                self._attempt(device, device.look)
            self._looked_s, self._calls = monotonic(), Server.calls

    def _complete(self, device: Device) -> None:
        """Leave the device idle."""
        time_us, self._completed_us = self.host_us - self._completed_us, self.host_us
        self._attempt(device, lambda: device.context.complete(time_us))
        self._looked_s = 0.0

    def _attempt(self, device: Device, call: Callable[[], None]) -> None:
        try:
            call()
        except NpuError as error:
            self.halt(device, error)

    def close(self) -> None:
        if self.is_forked:
            return
        with self.lock:
            while self.on_close:
                self.on_close.pop()()
            self.observers.clear()
            for device in self._working():
                with suppress(RuntimeError):  # Nobody is left to tell.
                    self.synchronize(device)
            while self.devices:
                self.devices.popitem()[1].context.close()
            self._blocks.clear()
            self.server.close()


def _as_torch_error(error: NpuError, function: str, index: int, time: str) -> RuntimeError:
    text = failures.wording(error, function, index, time)
    if isinstance(error, OutOfMemory):
        return torch.OutOfMemoryError(text)
    made = RuntimeError(text)
    made.add_note(f"npu (simulated): {error.hint}")
    return made


_current: Session | None = None
# Each is given every new session.
on_open: list[Callable[[Session], None]] = []


def current() -> Session:
    global _current
    if _current is None:
        try:
            _current = Session()
        except NpuError as error:
            raise _as_torch_error(error, "aclInit", 0, "") from None
        for prepare in on_open:
            prepare(_current)
    return _current


def is_initialized() -> bool:
    return _current is not None and bool(_current.devices)


def reset() -> None:
    """Let go of the server. The next use finds the one that the environment then names."""
    global _current
    if _current is not None:
        _current.close()
    _current = None
    native.set_device(0)


def _after_fork() -> None:
    # A child may open devices of its own only if its parent had none.
    global _current
    if _current is not None and not _current.devices:
        _inherited.append(_current)
        _current = None


# Closing a parent's SQLite connection in the child would break the parent's locks.
_inherited: list[Session] = []
os.register_at_fork(after_in_child=_after_fork)
