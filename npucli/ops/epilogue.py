"""The tail of a fused cube kernel: activation(y + bias + residual), done in place."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from npucli.ops import work
from npucli.ops.declaration import LATEST_OPSET, Call, bind, once_per_call, require
from npucli.ops.rules import broadcast_shape
from npucli.ops.tensors import Array, Shape, TensorType

Attrs = Mapping[str, Any]


@once_per_call
def activation_of(call: Call) -> Call | None:
    if not (name := call.attrs.get("activation")):
        return None
    # Clip's bounds were attributes up to opset 10.
    opset, y = 10 if name == "Clip" else LATEST_OPSET, TensorType(call[0].dtype, ())
    return bind(name, opset, [y], call.attrs["activation_attrs"]).choose(call.prefer)


def check(call: Call, result: TensorType, *addends: Shape) -> TensorType:
    for shape in addends:
        fits = broadcast_shape(result.shape, shape) == result.shape
        require(fits, f"What is added must broadcast to {list(result.shape)}", list(shape))
    if activation := activation_of(call):
        chosen = activation.operator
        require(chosen.elementwise, "The activation must be element-wise", chosen.name)
    return result


def describe(call: Call, bias: int = 2) -> work.Epilogue:
    """`bias` is that input's index; the residual follows it."""
    activation = activation_of(call)
    return work.Epilogue(
        bias=call.optional(bias) is not None,
        residual=call.optional(bias + 1) is not None,
        activation=call.attrs.get("activation"),
        passes=(activation and activation.operator.cost.passes) or work.Passes(),
    )


def apply(y: Array, bias: Array | None, residual: Array | None, call: Call | None = None) -> Array:
    """The activation is the call's, if it has one."""
    for addend in (bias, residual):
        if addend is not None:
            np.add(y, addend, out=y, casting="unsafe")
    activation = None if call is None else activation_of(call)
    return y if activation is None else activation.compute(y, out=y)
