"""Streams and events. Their times are simulated."""

from contextlib import ExitStack
from typing import Any, Self

import torch

from npucli.faces.torch import native
from npucli.faces.torch.npu.devices import Which, _get_device_index

_PRIVATE_USE_1 = int(torch._C._autograd.DeviceType.PrivateUse1)


class _AnyEvent(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Event)


class Event(metaclass=_AnyEvent):
    """It makes a torch.Event, whose methods take no subclass."""

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> Any:
        return torch.Event("npu", enable_timing=enable_timing, blocking=blocking)


class Stream(torch.Stream):
    def __new__(cls, device: Which = None, priority: int = 0, **identity: int) -> Self:
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(
            cls, torch.device("npu", _get_device_index(device)), priority=priority
        )

    @property
    def npu_stream(self) -> int:
        return self.stream_id

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: torch.Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: "Stream") -> None:
        self.wait_event(stream.record_event())


def _numbered(index: int, number: int) -> Stream:
    return Stream(stream_id=number, device_index=index, device_type=_PRIVATE_USE_1)


def current_stream(device: Which = None) -> Stream:
    index = _get_device_index(device)
    return _numbered(index, native.current_stream(index))


def default_stream(device: Which = None) -> Stream:
    return _numbered(_get_device_index(device), 0)


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        torch.accelerator.set_stream(stream)


class StreamContext(ExitStack):
    """Within this block, work goes to that stream."""

    def __init__(self, stream: torch.Stream | None) -> None:
        super().__init__()
        self.stream = stream

    def __enter__(self) -> Self:
        if self.stream is not None:
            self.enter_context(_numbered(self.stream.device_index, self.stream.stream_id))
        return self


def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)


def is_current_stream_capturing() -> bool:
    return False
