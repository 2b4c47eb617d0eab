"""Shape rules that many operators share."""

from collections.abc import Iterable

import numpy as np

from npucli.ops.declaration import Call, Mismatch, ShapeRule, require
from npucli.ops.tensors import BOOL, FLOAT32, HALVES, Array, DType, Shape, TensorType, is_float


def axis_index(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"The axis must be from {-rank} to {rank - 1}", axis)
    return axis % rank


def ints(values: Array | Iterable[int]) -> list[int]:
    return [int(value) for value in np.ravel(np.asarray(values))]


def broadcast_shape(*shapes: Shape) -> Shape:
    try:
        return shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise Mismatch(f"The shapes {listed} do not broadcast.") from None


def common_type(*operands: TensorType) -> DType:
    """The operands' one type. Halves may meet float32, as they do after the precision pass."""
    types = {operand.dtype for operand in operands}
    if len(types) == 1:
        return operands[0].dtype
    mixed = types <= {FLOAT32, *HALVES}
    require(mixed, "The operands must be of one type", " and ".join(map(repr, operands)))
    return FLOAT32


def like_input(call: Call) -> TensorType:
    return TensorType(call[0].dtype, call[0].shape)


def like_float_input(call: Call) -> TensorType:
    require(is_float(call[0].dtype), "The input must be of a floating-point type", call[0])
    return like_input(call)


def along_axis(call: Call) -> TensorType:
    """As the input, for an operator that works along its `axis`."""
    axis_index(call.attrs["axis"], call[0].ndim)
    return like_input(call)


def broadcast(call: Call) -> TensorType:
    operands = [call[0], *call.operands[1:]]
    return TensorType(common_type(*operands), broadcast_shape(*(t.shape for t in operands)))


def predicate(call: Call) -> TensorType:
    return TensorType(BOOL, broadcast(call).shape)


def viewed(*value_inputs: int) -> ShapeRule:
    """For a kernel that returns views: run it on stand-ins that take no memory.

    `value_inputs` are the inputs whose contents decide the shape.
    """

    def rule(call: Call) -> list[TensorType]:
        arrays: list[Array | None] = []
        for index, operand in enumerate(call.inputs):
            if operand is None or index in value_inputs:
                arrays.append(call.known(index))
            else:
                arrays.append(np.broadcast_to(np.zeros((), operand.dtype), operand.shape))
        found = call.compute(*arrays)
        views = found if isinstance(found, tuple | list) else [found]
        return [TensorType(view.dtype, view.shape) for view in views]

    return rule


def from_data(call: Call) -> list[TensorType]:
    """For an operator whose output's size depends on its inputs' contents."""
    found = call.compute(*map(call.known, range(len(call.inputs))))
    results = found if isinstance(found, tuple | list) else [found]
    return [TensorType(result.dtype, result.shape) for result in results]
