"""Convolution, as the cube does it: patches unrolled into the columns of a matrix product."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from npucli.ops import epilogue, work
from npucli.ops.costs import traffic, vector
from npucli.ops.declaration import Call, Cost, Outputs, operator, require
from npucli.ops.rules import common_type, ints
from npucli.ops.tensors import Array, Shape, TensorType
from npucli.ops.windows import Ints, Window, per_axis, slide

# Patches are unrolled a band of rows at a time, so that a large image takes bounded memory.
_BAND_BYTES = 4 << 20


def _window(x: Shape, w: Shape, attrs: Mapping[str, Any]) -> Window:
    require(len(x) == len(w), f"The weights must have {len(x)} axes, as the input has", list(w))
    stated = tuple(attrs["kernel_shape"] or w[2:])
    require(stated == w[2:], f"kernel_shape must be the weights' {list(w[2:])}", list(stated))
    lists = [tuple(attrs[key] or ()) for key in ("strides", "dilations", "pads")]
    return _slide(x[2:], w[2:], *lists, attrs["auto_pad"])


@lru_cache(maxsize=1024)
def _slide(*geometry: Any) -> Window:
    return slide(*geometry)


def conv_shape(call: Call, weights: int = 1) -> Shape:
    """`weights` is that input's index."""
    x, w, groups = call[0].shape, call[weights].shape, call.attrs["group"]
    window = _window(x, w, call.attrs)
    require(groups > 0 and w[0] % groups == 0, f"group must divide the {w[0]} filters", groups)
    require(x[1] == w[1] * groups, f"The input must have {w[1] * groups} channels", x[1])
    return (x[0], w[0], *window.out_size)


def conv_work(call: Call, outputs: Outputs, weights: int, tail: work.Epilogue) -> work.Work:
    x, y = call[0], outputs[0]
    return work.Conv(
        batch=x.shape[0],
        in_channels=x.shape[1],
        out_channels=y.shape[1],
        groups=call.attrs["group"],
        in_size=x.shape[2:],
        out_size=y.shape[2:],
        kernel=call[weights].shape[2:],
        stride=per_axis("strides", call.attrs["strides"], x.ndim - 2),
        dtype=x.dtype.name,
        out_dtype=y.dtype.name,
        transposed=call.operator.name == "ConvTranspose",
        epilogue=tail,
        **traffic(call, outputs),
    )


def _with_epilogue(call: Call, shape: Shape) -> TensorType:
    if bias := call.optional(2):
        require(bias.size == shape[1], f"The bias must have {shape[1]} elements", bias)
    result = TensorType(common_type(call[0], call[1]), shape)
    return epilogue.check(call, result, *(t.shape for t in call.inputs[3:] if t))


def per_channel(values: Array, rank: int) -> Array:
    """Shape a vector so that it broadcasts along the channel axis of an array of this rank."""
    return values.reshape(-1, *(1,) * (rank - 2))


def convolve(x: Array, w: Array, attrs: Mapping[str, Any], out: Array | None = None) -> Array:
    window, groups = _window(x.shape, w.shape, attrs), attrs["group"]
    if out is None:
        out = np.empty((len(x), len(w), *window.out_size), x.dtype)
    filters = w.reshape(groups, len(w) // groups, -1)
    depth, height, row = filters.shape[2], window.out_size[0], math.prod(window.out_size[1:])
    band = max(_BAND_BYTES // (groups * depth * row * x.itemsize), 1)
    whole_kernel = (slice(None),) * (1 + len(window.kernel))
    for image, result in zip(x, out, strict=True):
        patches = window.patches(window.pad(image))
        target = result.reshape(groups, -1, height * row)
        for top in range(0, height, band):
            # This copies, except for a 1 x 1 kernel of stride 1, whose patches are the image.
            columns = patches[*whole_kernel, top : top + band].reshape(groups, depth, -1)
            if columns.strides[-1] != x.itemsize:
                columns = np.ascontiguousarray(columns)
            np.matmul(filters, columns, out=target[..., top * row : (top + band) * row])
    return out


def _shape(call: Call) -> TensorType:
    return _with_epilogue(call, conv_shape(call))


COST = Cost(lambda call, outputs: conv_work(call, outputs, 1, epilogue.describe(call)), "cube")


@operator("Conv", shape=_shape, cost=COST)
def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    call: Call,
    out: Array | None = None,
) -> Array:
    bias = None if bias is None else per_channel(bias, x.ndim)
    return epilogue.apply(convolve(x, w, call.attrs, out), bias, None)


@operator("FusedConv", shape=_shape, cost=COST)
def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    activation: str | None = None,
    activation_attrs: epilogue.Attrs | None = None,
    call: Call,
    out: Array | None = None,
) -> Array:
    y = conv(x, w, bias, call=call, out=out)
    return epilogue.apply(y, None, residual, call)


def _transposed_window(x: Shape, w: Shape, attrs: Mapping[str, Any]) -> Window:
    """The window of the convolution that this one is the gradient of: in and out swap places."""
    rank, auto_pad = len(x) - 2, attrs["auto_pad"]
    require(len(w) == len(x) and w[0] == x[1], f"The weights must suit the input {list(x)}", w)
    strides = per_axis("strides", attrs["strides"], rank)
    dilations = per_axis("dilations", attrs["dilations"], rank)
    extra = per_axis("output_padding", attrs["output_padding"], rank, 0)
    pads = list(per_axis("pads", attrs["pads"], 2 * rank, 0))
    sizes = []
    for axis, size in enumerate(x[2:]):
        full = (size - 1) * strides[axis] + (w[2 + axis] - 1) * dilations[axis] + 1 + extra[axis]
        if attrs["output_shape"]:
            wanted = attrs["output_shape"][axis - rank]
        elif auto_pad.startswith("SAME"):
            wanted = min(size * strides[axis], full)
        else:
            sizes.append(full - pads[axis] - pads[rank + axis])
            continue
        total = max(full - wanted, 0)
        pads[axis] = (total + (auto_pad != "SAME_UPPER")) // 2
        pads[rank + axis] = total - pads[axis]
        sizes.append(wanted)
    return Window((*sizes,), x[2:], w[2:], strides, dilations, (*pads[:rank],), (*pads[rank:],))


def _transposed_shape(call: Call) -> TensorType:
    x, w = call[0].shape, call[1].shape
    size = _transposed_window(x, w, call.attrs).in_size
    return _with_epilogue(call, (x[0], w[1] * call.attrs["group"], *size))


def fold(columns: Array, window: Window) -> Array:
    """Add up patches of shape (batch, channels, taps, *out_size) where they overlap."""
    padded = np.zeros((*columns.shape[:2], *window.padded_size), columns.dtype)
    for index, tap in enumerate(window.taps(padded)):
        tap += columns[:, :, index]
    return padded[window.interior]


@operator("ConvTranspose", shape=_transposed_shape, cost=COST)
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    call: Call,
) -> Array:
    window = _transposed_window(x.shape, w.shape, call.attrs)
    depth = len(w) // group
    columns = w.reshape(group, depth, -1).mT @ x.reshape(len(x), group, depth, -1)
    y = fold(columns.reshape(len(x), group * w.shape[1], -1, *x.shape[2:]), window)
    return y if bias is None else y + per_channel(bias, x.ndim)


def _image_shape(call: Call) -> TensorType:
    batch, rows, _ = call[0].shape
    channels = rows // math.prod(ints(call[2].known()))
    return TensorType(call[0].dtype, (batch, channels, *ints(call[1].known())))


@operator("Col2Im", since=18, shape=_image_shape, cost=vector(4))
def columns_to_image(
    x: Array,
    size: Array,
    block: Array,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    window = slide(tuple(ints(size)), ints(block), strides, dilations, pads)
    return fold(x.reshape(len(x), -1, math.prod(window.kernel), *window.out_size), window)
