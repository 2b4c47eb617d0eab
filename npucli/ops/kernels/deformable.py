"""Convolution whose taps are moved by learnt offsets."""

import itertools

import numpy as np

from npucli.ops import work
from npucli.ops.declaration import Call, Cost, Unsupported, operator, require
from npucli.ops.kernels.conv import conv_work, per_channel
from npucli.ops.rules import common_type
from npucli.ops.tensors import Array, TensorType
from npucli.ops.windows import Ints, Window, slide


def _window(call: Call) -> Window:
    attrs, size, kernel = call.attrs, call[0].shape[2:], call[1].shape[2:]
    return slide(size, kernel, attrs["strides"], attrs["dilations"], attrs["pads"])


def _shape(call: Call) -> TensorType:
    x, w = call[0].shape, call[1].shape
    if len(x) != 4:
        raise Unsupported(f"The device kernel of DeformConv needs images of 4 axes, not {len(x)}.")
    require(x[1] == w[1] * call.attrs["group"], "The weights must suit the channels", call[1])
    size = _window(call).out_size
    offsets = (x[0], call.attrs["offset_group"] * w[2] * w[3] * 2, *size)
    require(call[2].shape == offsets, f"The offsets must be {list(offsets)}", call[2])
    return TensorType(common_type(call[0], call[1]), (x[0], w[0], *size))


@operator(
    "DeformConv",
    since=19,
    shape=_shape,
    # As a plain convolution that also reads the offsets. No measurement of it is published.
    cost=Cost(lambda call, outputs: conv_work(call, outputs, 1, work.Epilogue(bias=True)), "cube"),
)
def deformable_conv(
    x: Array,
    w: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
    call: Call,
) -> Array:
    window, (batch, _, height, width) = _window(call), x.shape
    # For each group of channels: row and column, by tap and by place in the result.
    moved = offsets.reshape(batch, offset_group, *window.kernel, 2, *window.out_size)
    taps = np.indices((*window.kernel, *window.out_size))
    rows, columns = (
        (
            moved[:, :, :, :, n]
            + taps[n] * window.dilations[n]
            + taps[2 + n] * window.strides[n]
            - window.before[n]
        ).reshape(batch, offset_group, 1, -1)
        for n in (0, 1)
    )
    images = x.reshape(batch, offset_group, -1, height * width)
    patches = np.zeros((*images.shape[:3], rows.shape[3]), x.dtype)
    for row, column in itertools.product(
        *((np.floor(at), np.floor(at) + 1) for at in (rows, columns))
    ):
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        places = np.where(inside, row * width + column, 0).astype(np.intp)
        share = (1 - np.abs(rows - row)) * (1 - np.abs(columns - column)) * inside
        patches += share * np.take_along_axis(images, places, 3)
    if mask is not None:
        patches *= mask.reshape(rows.shape)
    filters = w.reshape(group, len(w) // group, -1)
    y = (filters @ patches.reshape(batch, group, filters.shape[2], -1)).reshape(
        batch, -1, *window.out_size
    )
    return y if bias is None else y + per_channel(bias, 4)
