"""Pooling."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from npucli.ops import work
from npucli.ops.costs import move, rows, traffic
from npucli.ops.declaration import Call, Cost, Outputs, Unsupported, operator, require
from npucli.ops.rules import ints
from npucli.ops.tensors import INT64, Array, Shape, TensorType
from npucli.ops.windows import Ints, Window, per_axis, slide, trailing

_GEOMETRY = ("kernel_shape", "strides", "dilations", "pads", "auto_pad", "ceil_mode")


def _window(shape: Shape, attrs: Mapping[str, Any]) -> Window:
    return slide(shape[2:], *(attrs[key] for key in _GEOMETRY))


def _shape(call: Call) -> list[TensorType]:
    x = call[0]
    shape = (*x.shape[:2], *_window(x.shape, call.attrs).out_size)
    return [TensorType(x.dtype, shape), TensorType(INT64, shape)]


def _work(call: Call, outputs: Outputs) -> work.Work:
    return work.Vector(
        kind="pool",
        elements=outputs[0].size,
        dtype=call[0].dtype.name,
        passes=work.Passes(math.prod(call.attrs["kernel_shape"])),
        **traffic(call, outputs),
    )


def _combine(ufunc: np.ufunc, window: Window, padded: Array) -> Array:
    """Reduce each window an axis at a time, which takes k + k passes rather than k x k."""
    for axis, taps in enumerate(window.kernel):
        stride, step = window.strides[axis], window.dilations[axis]
        span = (window.out_size[axis] - 1) * stride + 1
        later = (slice(None),) * (len(window.kernel) - axis - 1)
        cuts = (slice(at * step, at * step + span, stride) for at in range(taps))
        views = [padded[trailing((cut, *later))] for cut in cuts]
        padded = ufunc(*views[:2]) if taps > 1 else views[0]
        for view in views[2:]:
            ufunc(padded, view, out=padded)
    return padded


@operator("MaxPool", shape=_shape, cost=Cost(_work, "vector"))
def max_pool(
    x: Array,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    call: Call,
) -> tuple[Array, ...]:
    window = _window(x.shape, call.attrs)
    padded = window.pad(x, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)
    peaks = _combine(np.maximum, window, padded)
    if call.output_count == 1:
        return (peaks,)
    places = np.arange(x.size).reshape(x.shape)
    if storage_order:
        backwards = places.reshape(*x.shape[:2], *x.shape[:1:-1])
        places = backwards.transpose(0, 1, *range(x.ndim - 1, 1, -1))
    found = np.full(peaks.shape, -1)
    for tap, place in zip(window.taps(padded), window.taps(window.pad(places, -1)), strict=True):
        np.copyto(found, place, where=(found < 0) & (tap == peaks))
    return peaks, found


def _stated_size(window: Window) -> Shape:
    return tuple(map(sum, zip(window.before, window.in_size, window.after, strict=True)))


def _average_shape(call: Call) -> TensorType:
    window = _window(call[0].shape, call.attrs)
    overhangs = window.padded_size != _stated_size(window)
    # Does what hangs over the padding count? PyTorch, which has no dilated form, says no, and so
    # do we. For the dilated form, onnxruntime says no and ONNX's own tests say yes.
    if call.attrs["count_include_pad"] and overhangs and max(window.dilations) > 1:
        raise Unsupported(
            "With ceil_mode and count_include_pad, the device kernel of AveragePool needs "
            f"dilations of 1, not {list(window.dilations)}."
        )
    return _shape(call)[0]


@operator("AveragePool", shape=_average_shape, cost=Cost(_work, "vector"))
def average_pool(
    x: Array,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    call: Call,
) -> Array:
    window = _window(x.shape, call.attrs)
    counted = np.zeros(window.padded_size, x.dtype)
    counted[
        trailing(map(slice, _stated_size(window))) if count_include_pad else window.interior
    ] = 1
    return _combine(np.add, window, window.pad(x)) / _combine(np.add, window, counted)


@operator("LpPool", since=2, shape=lambda call: _shape(call)[0], cost=Cost(_work, "vector"))
def lp_pool(
    x: Array,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
    call: Call,
) -> Array:
    window = _window(x.shape, call.attrs)
    return _combine(np.add, window, window.pad(np.abs(x) ** p)) ** (1 / p)


def _unpooled_size(x: Shape, attrs: Mapping[str, Any]) -> Shape:
    rank = len(x) - 2
    strides, pads = (
        per_axis("strides", attrs["strides"], rank),
        per_axis("pads", attrs["pads"], 2 * rank, 0),
    )
    sides = zip(x[2:], strides, attrs["kernel_shape"], pads[:rank], pads[rank:], strict=True)
    return (
        *x[:2],
        *((n - 1) * stride + k - before - after for n, stride, k, before, after in sides),
    )


def _unpool_shape(call: Call) -> TensorType:
    given = call.known(2)
    shape = _unpooled_size(call[0].shape, call.attrs) if given is None else tuple(ints(given))
    return TensorType(call[0].dtype, shape)


@operator("MaxUnpool", since=9, shape=_unpool_shape, cost=move("scatter", lambda call, outputs: 1))
def max_unpool(
    x: Array,
    places: Array,
    shape: Array | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = None,
    strides: Ints = None,
    call: Call,
) -> Array:
    y = np.zeros(_unpooled_size(x.shape, call.attrs) if shape is None else ints(shape), x.dtype)
    y.put(places, x)
    return y


def _global_shape(call: Call) -> TensorType:
    x = call[0]
    require(x.ndim >= 2, "The input must have a batch and channels", x)
    return TensorType(x.dtype, (*x.shape[:2], *(1,) * (x.ndim - 2)))


_GLOBAL_COST = rows("reduce", work.Passes(), 1, lambda call: range(2, call[0].ndim))


@operator("GlobalAveragePool", shape=_global_shape, cost=_GLOBAL_COST)
def global_average_pool(x: Array) -> Array:
    return x.mean(tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool", shape=_global_shape, cost=_GLOBAL_COST)
def global_max_pool(x: Array) -> Array:
    return x.max(tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalLpPool", since=2, shape=_global_shape, cost=_GLOBAL_COST)
def global_lp_pool(x: Array, *, p: int = 2) -> Array:
    return (np.abs(x) ** p).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / p)
