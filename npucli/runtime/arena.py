"""The host's image of a model's device memory. Every tensor lies where the memory plan put it.

By default a half-precision tensor is held as float32 with rounded values, and in logical order,
because NumPy is slow at anything else; offsets then count double. An exact arena holds each tensor
in its own type and layout, byte for byte as the device would.
"""

import numpy as np

from npucli.compiler.ir import Tensor
from npucli.compiler.layouts import pack, stored_shape, unpack
from npucli.compiler.model import CompiledModel
from npucli.ops.rounding import round_to
from npucli.ops.tensors import FLOAT32, Array, DType, aligned_bytes, is_half, widen


def host_type(tensor: Tensor) -> DType:
    return FLOAT32 if is_half(tensor.dtype) else tensor.dtype


def _scale(model: CompiledModel, exact: bool) -> int:
    return 2 if not exact and any(is_half(t.dtype) for t in model.memory.offsets) else 1


def arena_host_bytes(model: CompiledModel, exact: bool) -> int:
    return model.memory.arena_bytes * _scale(model, exact)


class Arena:
    def __init__(self, model: CompiledModel, exact: bool, replacing: "Arena | None" = None) -> None:
        """It takes over the memory of the one that it replaces, and the places that still hold."""
        self.exact, self.plan = exact, model.memory
        scale = _scale(model, exact)
        size_bytes = model.memory.arena_bytes * scale
        self._places: dict[Tensor, Array] = {}
        if replacing and replacing._memory.size >= size_bytes:
            self._memory: Array = replacing._memory
            self._places = replacing._places if replacing.plan is self.plan else {}
        else:
            self._memory = aligned_bytes(size_bytes)
        # What has no fixed place: weights and their views, and tensors whose shape depends on data.
        self.aside: dict[Tensor, Array] = {}
        for tensor, offset in model.memory.offsets.items():
            shape = stored_shape(tensor.shape, tensor.layout) if exact else tensor.shape
            if tensor in self._places and self._places[tensor].shape == shape:
                continue
            if not tensor.dynamic and tensor.dtype.kind not in "OUS":
                dtype = tensor.dtype if exact else host_type(tensor)
                self._places[tensor] = np.ndarray(shape, dtype, self._memory, offset * scale)

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor in self._places

    def read(self, tensor: Tensor) -> Array:
        """The tensor as kernels take it: in logical order, and never in half precision."""
        place = self._places.get(tensor)
        if place is None:
            return self.aside[tensor]
        return widen(unpack(place, tensor.shape, tensor.layout)) if self.exact else place

    def offer(self, tensor: Tensor) -> Array | None:
        """The tensor's own memory, if a kernel may write to it directly."""
        return None if self.exact else self._places.get(tensor)

    def write(self, tensor: Tensor, values: Array, *, rounded: bool = False) -> None:
        """Store values, rounding them to the tensor's type unless they are `rounded` already."""
        place = self._places.get(tensor)
        if place is not None and not self.exact and values.dtype is place.dtype:
            if rounded or not is_half(tensor.dtype):
                if values is not place:
                    place[...] = values
                return
            if values.flags.c_contiguous:
                round_to(values, tensor.dtype, out=place)
                return
        with np.errstate(all="ignore"):
            if place is None:
                # A copy, since the values may be a view of memory that is about to be reused.
                self.aside[tensor] = widen(np.array(values, tensor.dtype, order="C"))
            elif self.exact:
                place[...] = pack(values.astype(tensor.dtype, copy=False), tensor.layout)
            else:
                place[...] = values
                if is_half(tensor.dtype):
                    round_to(place, tensor.dtype, out=place)
