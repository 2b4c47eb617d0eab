"""Operators that copy data into another arrangement."""

import itertools
import math
from typing import Literal, get_args

import numpy as np

from npucli.ops import work
from npucli.ops.costs import VIEW, move
from npucli.ops.declaration import Call, Cost, Outputs, operator, require
from npucli.ops.rules import axis_index, broadcast_shape, common_type, ints, like_input, viewed
from npucli.ops.tensors import Array, Shape, TensorType
from npucli.ops.windows import Ints, trailing
from npucli.text import counted


def _transpose_work(call: Call, outputs: Outputs) -> work.Work:
    shape = call[0].shape
    order = call.attrs["perm"] or range(len(shape))[::-1]
    moved = [axis % len(shape) for axis in order if shape[axis] != 1]
    if moved == sorted(moved):
        return VIEW.rule(call, outputs)
    pairs = zip(reversed(moved), sorted(moved, reverse=True), strict=True)
    run = math.prod(shape[axis] for axis, _ in itertools.takewhile(lambda p: p[0] == p[1], pairs))
    return move("transpose", lambda call, outputs: run).rule(call, outputs)


@operator("Transpose", shape=viewed(), cost=Cost(_transpose_work, "vector"))
def transpose(x: Array, *, perm: Ints = None) -> Array:
    return x.transpose(perm or None)


def _concat_shape(call: Call) -> TensorType:
    first = call[0]
    axis = axis_index(call.attrs["axis"], first.ndim)
    rest = {(t.ndim, t.shape[:axis], t.shape[axis + 1 :]) for t in call.operands}
    require(len(rest) == 1, f"The shapes may differ only along axis {axis}", call.operands)
    total = sum(operand.shape[axis] for operand in call.operands)
    shape = (*first.shape[:axis], total, *first.shape[axis + 1 :])
    return TensorType(common_type(*call.operands), shape)


def _concat_work(call: Call, outputs: Outputs) -> work.Work:
    """`in_place` is the compiler's. Stores can be strided only in whole blocks."""
    if call.attrs["in_place"]:
        axis = axis_index(call.attrs["axis"], call[0].ndim)
        runs = (math.prod(part.shape[axis:]) * part.dtype.itemsize for part in call.operands)
        if not any(run % work.BLOCK_BYTES for run in runs):
            return work.View(joins=True)
    return move("copy").rule(call, outputs)


@operator("Concat", since=4, shape=_concat_shape, cost=Cost(_concat_work, "vector"))
def concat(
    first: Array, *others: Array, axis: int, in_place: int = 0, out: Array | None = None
) -> Array:
    return np.concatenate((first, *others), axis, out=out)


@operator("Split", since=2, shape=viewed(1), cost=move("copy"))
def split_(
    x: Array,
    split_input: Array | None = None,
    *,
    axis: int = 0,
    split: Ints = None,
    num_outputs: int | None = None,
    call: Call,
) -> list[Array]:
    length = x.shape[axis_index(axis, x.ndim)]
    sizes = split if split_input is None else ints(split_input)
    if not sizes:
        parts = num_outputs or call.output_count
        return np.split(x, [-(-length // parts) * n for n in range(1, parts)], axis)
    require(sum(sizes) == length and min(sizes) >= 0, f"The parts must add up to {length}", sizes)
    return np.split(x, list(itertools.accumulate(sizes[:-1])), axis)


@operator("Slice", since=10, shape=viewed(1, 2, 3, 4), cost=move("copy"))
def slice_(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    cuts = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        range(starts.size) if axes is None else ints(axes),
        ints(starts),
        ints(ends),
        [1] * starts.size if steps is None else ints(steps),
        strict=True,
    ):
        axis = axis_index(axis, x.ndim)
        # Going backwards from before the first element, ONNX starts at it; Python gives nothing.
        cuts[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[trailing(cuts)]


@operator("Slice", shape=viewed(), cost=move("copy"))
def slice_by_attributes(x: Array, *, starts: Ints, ends: Ints, axes: Ints = None) -> Array:
    return slice_(x, np.array(starts), np.array(ends), np.array(axes) if axes else None)


@operator("Expand", since=8, shape=viewed(1), cost=move("copy"))
def expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, broadcast_shape(x.shape, tuple(ints(shape))))


def _tile_shape(call: Call) -> TensorType:
    x, repeats = call[0], ints(call[1].known())
    require(len(repeats) == x.ndim, f"There must be {counted(x.ndim, 'repeat count')}", repeats)
    return TensorType(x.dtype, tuple(n * r for n, r in zip(x.shape, repeats, strict=True)))


@operator("Tile", since=6, shape=_tile_shape, cost=move("copy"))
def tile(x: Array, repeats: Array) -> Array:
    return np.tile(x, ints(repeats))


def _margins(rank: int, pads: Array, axes: Array | None) -> list[tuple[int, int]]:
    chosen = range(rank) if axes is None else [axis_index(axis, rank) for axis in ints(axes)]
    widths, margins = ints(pads), [(0, 0)] * rank
    require(len(widths) == 2 * len(chosen), f"There must be {2 * len(chosen)} pads", widths)
    for index, axis in enumerate(chosen):
        margins[axis] = widths[index], widths[len(chosen) + index]
    return margins


def _pad_shape(call: Call) -> TensorType:
    x = call[0]
    pads = np.array(call.attrs["pads"]) if "pads" in call.attrs else call[1].known()
    margins = _margins(x.ndim, pads, call.known(3))
    return TensorType(x.dtype, tuple(n + sum(m) for n, m in zip(x.shape, margins, strict=True)))


PadMode = Literal["constant", "reflect", "edge", "wrap"]
_PAD_MODES = {"mode": get_args(PadMode)}


@operator("Pad", since=11, shape=_pad_shape, cost=move("copy"), only=_PAD_MODES)
def pad(
    x: Array,
    pads: Array,
    value: Array | None = None,
    axes: Array | None = None,
    *,
    mode: PadMode = "constant",
) -> Array:
    margins = _margins(x.ndim, pads, axes)
    if not margins:
        return x
    # Negative pads crop.
    crop = trailing(slice(max(-before, 0), min(after, 0) or None) for before, after in margins)
    widths = np.maximum(margins, 0)
    if mode == "constant":
        fill = value.item() if value is not None and value.size else 0
        return np.pad(x, widths, constant_values=fill)[crop]
    return np.pad(x[crop], widths, mode)


@operator("Pad", since=2, shape=_pad_shape, cost=move("copy"), only=_PAD_MODES)
def pad_by_attributes(
    x: Array, *, pads: Ints, mode: PadMode = "constant", value: float = 0
) -> Array:
    return pad(x, np.array(pads), np.array(value), mode=mode)


def _blocks_shape(call: Call) -> TensorType:
    x, block = call[0], call.attrs["blocksize"]
    require(x.ndim == 4 and block > 0, "The input must have 4 axes and blocksize be positive", x)
    batch, channels, height, width = x.shape
    shape: Shape = (batch, channels * block**2, height // block, width // block)
    if call.operator.name == "DepthToSpace":
        shape = (batch, channels // block**2, height * block, width * block)
    require(math.prod(shape) == x.size, f"Blocks of {block} must divide the input", x)
    return TensorType(x.dtype, shape)


_BLOCK_MODES = {"mode": ("DCR", "CRD")}
_SHUFFLE = move("transpose", lambda call, outputs: 1)


@operator("DepthToSpace", shape=_blocks_shape, cost=_SHUFFLE, only=_BLOCK_MODES)
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, _, height, width = x.shape
    if mode == "DCR":
        cells = x.reshape(batch, blocksize, blocksize, -1, height, width)
        cells = cells.transpose(0, 3, 4, 1, 5, 2)
    else:
        cells = x.reshape(batch, -1, blocksize, blocksize, height, width)
        cells = cells.transpose(0, 1, 4, 2, 5, 3)
    return cells.reshape(batch, -1, height * blocksize, width * blocksize)


@operator("SpaceToDepth", shape=_blocks_shape, cost=_SHUFFLE, only=_BLOCK_MODES)
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    height, width = height // blocksize, width // blocksize
    cells = x.reshape(batch, channels, height, blocksize, width, blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return cells.transpose(order).reshape(batch, -1, height, width)


@operator("Trilu", shape=like_input, cost=move("copy"))
def triangle(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    return (np.triu if upper else np.tril)(x, 0 if k is None else int(k.item()))


@operator(
    "ReverseSequence", shape=like_input, cost=move("gather", lambda c, _: math.prod(c[0].shape[2:]))
)
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    y = x.copy()
    sequences = np.moveaxis(y, (batch_axis, time_axis), (0, 1))
    for sequence, length in zip(sequences, ints(lengths), strict=True):
        sequence[:length] = sequence[:length][::-1]
    return y
