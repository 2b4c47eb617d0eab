"""Operators that give the same memory another shape, or that read only a shape."""

import math

import numpy as np

from npucli.ops.costs import FILL, VIEW
from npucli.ops.declaration import Call, Cost, Outputs, Unsupported, operator, require
from npucli.ops.rules import ints, like_input, viewed
from npucli.ops.tensors import BOOL, INT64, Array, TensorType
from npucli.ops.windows import Ints
from npucli.ops.work import Work


@operator("Identity", shape=like_input, cost=VIEW)
def identity(x: Array) -> Array:
    return x


@operator("Reshape", since=5, shape=viewed(1), cost=VIEW)
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    sizes = [x.shape[at] if n == 0 and not allowzero else n for at, n in enumerate(ints(shape))]
    require(min(sizes, default=0) >= -1, "Sizes must be -1 or more", sizes)
    return x.reshape(sizes)


@operator("Flatten", shape=viewed(), cost=VIEW)
def flatten(x: Array, *, axis: int = 1) -> Array:
    require(abs(axis) <= x.ndim, f"The axis must be from {-x.ndim} to {x.ndim}", axis)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


# In these two, the axes were an attribute until opset 13, and an input since.
@operator("Squeeze", shape=viewed(1), cost=VIEW)
def squeeze(x: Array, axes_input: Array | None = None, *, axes: Ints = None) -> Array:
    return x.squeeze(tuple(axes or () if axes_input is None else ints(axes_input)) or None)


@operator("Unsqueeze", shape=viewed(1), cost=VIEW)
def unsqueeze(x: Array, axes_input: Array | None = None, *, axes: Ints = None) -> Array:
    require(axes_input is not None or axes, "Unsqueeze needs axes", "none")
    return np.expand_dims(x, tuple(axes or () if axes_input is None else ints(axes_input)))


def _refuse_training(ratio: Array | None, training: Array | None) -> None:
    if training is not None and training.any() and (ratio is None or ratio.any()):
        raise Unsupported(
            "The device kernel of Dropout needs training_mode to be false, not true.",
            "Export the model in inference mode.",
        )


def _dropout_shape(call: Call) -> list[TensorType]:
    if training := call.optional(2):
        ratio = call.optional(1)
        if ratio is None or ratio.value is not None:
            _refuse_training(call.known(1), training.value)
    return [like_input(call), TensorType(BOOL, call[0].shape)]


def _dropout_work(call: Call, outputs: Outputs) -> Work:
    # A mode that arrives at run time has to be looked at.
    idle = len(outputs) == 1 and all(t.value is not None for t in call.operands[1:])
    return (VIEW if idle else FILL).rule(call, outputs)


@operator("Dropout", since=7, shape=_dropout_shape, cost=Cost(_dropout_work, "none"))
def dropout(
    x: Array,
    ratio_input: Array | None = None,
    training_mode: Array | None = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
) -> tuple[Array, Array]:
    _refuse_training(ratio_input, training_mode)
    return x, np.broadcast_to(True, x.shape)


def _from_shape_alone(call: Call) -> TensorType:
    return TensorType.of(call.compute(np.broadcast_to(False, call[0].shape)))


@operator("Shape", shape=_from_shape_alone, cost=FILL)
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], INT64)


@operator("Size", shape=_from_shape_alone, cost=FILL)
def size_of(x: Array) -> Array:
    return np.array(x.size, INT64)
