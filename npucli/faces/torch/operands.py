"""Tensors on their way to a CPU kernel, and back. No data is copied."""

import sys
import warnings
from itertools import takewhile
from traceback import walk_stack
from typing import Any

import torch

from npucli.compiler.codegen.cache import Extent
from npucli.errors import BadInput
from npucli.faces.torch import failures, native
from npucli.faces.torch.device import Device
from npucli.faces.torch.session import Session
from npucli.faces.torch.timeline import FOLLOWED_FROM_BYTES

_CPU = torch.device("cpu")
_Tensor = torch.Tensor


class Operands:
    """What a walk over a call's arguments finds."""

    __slots__ = ("form", "generator", "indices", "reals", "strays", "target", "tensors", "views")

    def __init__(self) -> None:
        # The device tensors, their views on the CPU, and their devices.
        self.tensors: list[torch.Tensor] = []
        self.views: list[torch.Tensor] = []
        self.indices: set[int] = set()
        # All that a call's cost depends on. Real numbers are apart: they differ at every step.
        self.form: list[object] = []
        self.reals: list[object] = []
        # Whether a CPU tensor other than a scalar was given.
        self.strays = False
        self.target: torch.device | None = None
        self.generator: torch.Generator | None = None

    def lower(self, value: Any) -> Any:
        """The argument as a CPU kernel takes it."""
        if isinstance(value, _Tensor):
            if (index := value.get_device()) < 0:
                self.strays |= value.dim() > 0
                self.form += value.dtype, value.shape
                return value
            view = native.on_host(value._cdata)
            self.tensors.append(value)
            self.views.append(view)
            self.indices.add(index)
            self.form += view.dtype, view.shape, view.stride()
            return view
        kind = type(value)
        if kind is list or kind is tuple:
            self.form.append(len(value))
            return [self.lower(each) for each in value]
        if kind is float or kind is complex:
            self.reals.append(value)
            self.form.append(kind)
        elif kind is torch.device:
            self.target = value
            return _CPU
        elif kind is torch.Generator:
            self.generator = value
            return None
        else:
            self.form.append(value)
        return value

    def index(self) -> int:
        """The one device that the call is for."""
        if self.target is not None and self.target.type == "npu":
            return index_of(self.target)
        if len(self.indices) > 1:
            raise mixed_devices(*(f"npu:{index}" for index in sorted(self.indices)[:2]))
        return min(self.indices) if self.indices else native.current_device()


def index_of(device: torch.device) -> int:
    return native.current_device() if device.index is None else device.index


def mixed_devices(first: str, second: str) -> RuntimeError:
    return RuntimeError(
        "Expected all tensors to be on the same device, "
        f"but found at least two devices, {first} and {second}!"
    )


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, _Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return []


def extents(tensors: list[torch.Tensor]) -> list[Extent]:
    """Those that are worth following through L2."""
    large = (tensor for tensor in tensors if tensor.nbytes >= FOLLOWED_FROM_BYTES)
    return [(str(native.block_of(tensor._cdata)), tensor.nbytes) for tensor in large]


def warn_once(session: Session, message: str) -> None:
    if message not in session.warned:
        session.warned.add(message)
        # At the line that called PyTorch.
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
        inside = takewhile(lambda name: name.partition(".")[0] in ("torch", "npucli"), modules)
        warnings.warn(message, stacklevel=len(list(inside)) + 1)


def narrowed(session: Session, dtype: torch.dtype) -> torch.dtype:
    if dtype is not torch.float64:
        return dtype
    warn_once(session, failures.NARROWED)
    return torch.float32


def adopt(session: Session, device: Device, tensor: torch.Tensor) -> torch.Tensor:
    """A new CPU tensor as a device's. A meta tensor becomes zeros."""
    size_bytes = native.storage_bytes(tensor._cdata)
    made = native.on_device(tensor._cdata, device.index, session.allocate(device, size_bytes))
    if made is None:
        session.fail(no_host_memory(size_bytes), "", device.index)
    return made


def no_host_memory(size_bytes: int) -> BadInput:
    message = f"The host, which holds the values, has no room for {failures.size(size_bytes)}."
    hint = "Size the script without values: `npu profile SCRIPT.py --no-values`."
    return BadInput("host_memory", message, hint, layer="runtime")


def follow(session: Session, device: Device, tensor: torch.Tensor, view: torch.Tensor) -> None:
    """Let an output argument have the shape, and any new memory, that the kernel gave its view."""
    if native.follow(tensor._cdata, view._cdata):
        block = session.allocate(device, native.storage_bytes(view._cdata))
        native.move(tensor._cdata, view._cdata, block)
