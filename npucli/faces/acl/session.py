"""What one process holds through pyACL: its devices, its memory, and the objects behind handles."""

import itertools
import os
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from time import monotonic
from typing import Any, TypeVar

from npucli.errors import NpuError, TaskFailed
from npucli.faces.acl import codes
from npucli.faces.acl.memory import AddressSpace
from npucli.faces.torch.wishes import VARIABLE
from npucli.runtime.context import Context
from npucli.runtime.streams import Lane, Stream
from npucli.server import Server, open_server

T = TypeVar("T")
# In wall time. A fault that another process causes is seen by the first copy this long after the
# last look, so that a burst of small copies asks the server once.
_LOOK_EVERY_S = 0.002
# The developer kits, whose programs run on the chip's own CPU and share its memory.
_SHARED_MEMORY_FAMILY = "310B"
_NOT_REPORTED = "A script's report counts only PyTorch's work. For this, use `npu profile FILE.om`."
# Handles look like addresses, and so never like a model's id or a device's.
_handles = itertools.count(0x5500_0000_0000, 0x40)


class Device:
    """`index` is the program's name for it. It stays open while anything counts as using it."""

    def __init__(self, server: Server | None, index: int) -> None:
        name = os.path.basename(sys.executable)
        self.index, self.context = index, Context(index, server=server, name=name)
        if VARIABLE in os.environ:
            print(f"npu (simulated): {_NOT_REPORTED}", file=sys.stderr)
        self.default_stream = Queue(self, self.context.default_stream)
        # The handle of its default context, and how often `set_device` has asked for that.
        self.default_context = self.holds = 0
        # Once it has failed, it fails until it is reset.
        self.failure: TaskFailed | None = None
        self._looked_s = 0.0

    @contextmanager
    def working(self) -> Iterator[None]:
        if self.failure:
            raise self.failure.with_traceback(None)
        try:
            yield
        except TaskFailed as error:
            self.failure = error if error.acl_code else None
            raise

    def look(self, *, always: bool = True) -> None:
        """Raises the fault that has hit it."""
        with self.working():
            if always or monotonic() - self._looked_s > _LOOK_EVERY_S:
                self.context.conditions = self.context.server.contexts.rest(self.context.id)
                self._looked_s = monotonic()


@dataclass(eq=False)
class DeviceContext:
    device: Device


@dataclass(eq=False)
class Queue:
    """A stream. Its work is done as it is queued, and only the simulated time waits its turn."""

    device: Device
    stream: Stream
    # The thread that runs its callbacks, and how many of them hold back its later work.
    thread: int | None = None
    blocking: int = 0

    def occupy(self, lane: Lane, time_us: float, *, wait: bool) -> None:
        event = self.stream.enqueue("acl", lane, lambda: (time_us, None))
        while not event.query():  # Unlike waiting, this does not move the host's time.
            pass
        if wait:
            event.wait()


class _Thread(threading.local):
    context = 0
    error: str | None = None


class Session:
    def __init__(self) -> None:
        # Held during each call, and notified when a callback is queued or has run.
        self.lock = threading.Condition()
        self.thread = _Thread()
        self.is_initialized = False
        self.devices: dict[int, Device] = {}
        self.memory = AddressSpace()
        self.objects: dict[int, Any] = {}
        self.model_ids = itertools.count(1)
        # Those that wait, by their thread.
        self.callbacks: defaultdict[int, deque[Callable[[], None]]] = defaultdict(deque)

    @cached_property
    def server(self) -> Server:
        return open_server()

    @cached_property
    def shares_memory(self) -> bool:
        return self.server.devices.definition().chip.family == _SHARED_MEMORY_FAMILY

    def add(self, thing: object) -> int:
        self.objects[handle := next(_handles)] = thing
        return handle

    def get(self, handle: int, kind: type[T], acl_code: int = codes.INVALID_PARAM) -> T:
        if not isinstance(found := self.objects.get(handle), kind):
            message = f"{handle!r} is not a live handle of the kind {kind.__name__}."
            raise codes.misuse(acl_code, message)
        return found

    def remove(self, handle: int, kind: type[T], acl_code: int = codes.INVALID_PARAM) -> T:
        self.get(handle, kind, acl_code)
        return self.objects.pop(handle)

    def open(self, index: int) -> Device:
        if index not in self.devices:
            self.devices[index] = Device(self.server, index)
        return self.devices[index]

    @property
    def device(self) -> Device:
        """Of this thread's context."""
        if (context := self.objects.get(self.thread.context)) is None:
            hint = "Call acl.rt.set_device, or acl.rt.set_context in each new thread."
            raise codes.misuse(codes.CONTEXT_NULL, "This thread has no context.", hint)
        return context.device

    def queue(self, handle: int | None) -> Queue:
        """A stream of this thread's device. 0 is the default one."""
        device = self.device
        queue = self.get(handle, Queue, codes.STREAM_CONTEXT) if handle else device.default_stream
        if queue.device is not device:
            raise codes.misuse(codes.STREAM_CONTEXT, "The stream is of another device's context.")
        return queue

    def catch_up(self, queue: Queue) -> Queue:
        """Wait for the callbacks that hold a stream back."""
        if queue.thread != threading.get_ident():
            self.lock.wait_for(lambda: not queue.blocking)
        return queue

    def _of(self, device: Device) -> dict[int, Any]:
        return {h: x for h, x in self.objects.items() if getattr(x, "device", None) is device}

    def close_if_unused(self, device: Device) -> None:
        if not any(isinstance(thing, DeviceContext) for thing in self._of(device).values()):
            self.close_device(device)

    def close_device(self, device: Device) -> None:
        """Its memory, streams, events and models go with it."""
        for handle in self._of(device):
            del self.objects[handle]
        for block in self.memory.on_device(device.context.device):
            self.memory.free(block)
        del self.devices[device.index]
        device.context.close()

    def close(self) -> None:
        for device in list(self.devices.values()):
            self.close_device(device)
        if server := vars(self).pop("server", None):
            server.close()


_current = Session()
# Closing a parent's SQLite connection in a forked child would break the parent's locks.
_inherited: list[Session] = []


def current() -> Session:
    return _current


def reset() -> None:
    """Let go of the server. The next use finds the one that the environment then names."""
    global _current
    _current.close()
    _current = Session()


def _after_fork() -> None:
    global _current
    _inherited.append(_current)
    _current = Session()
    _current.is_initialized = _inherited[-1].is_initialized


os.register_at_fork(after_in_child=_after_fork)


def describe(error: NpuError) -> str:
    return f"{error.message} {error.hint}".strip()
