"""The tail of a fused cube kernel: activation(y + bias + residual), done in place."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from npucli.ops import work
from npucli.ops.declaration import LATEST_OPSET, Call, bind, find, require
from npucli.ops.rules import broadcast_shape
from npucli.ops.tensors import Array, Shape, TensorType

Attrs = Mapping[str, Any]


def _activation(name: str, attrs: Attrs | None, y: TensorType) -> Call:
    # Clip's bounds were attributes up to opset 10.
    return bind(name, 10 if name == "Clip" else LATEST_OPSET, [y], attrs)


def check(call: Call, result: TensorType, *addends: Shape) -> TensorType:
    for shape in addends:
        fits = broadcast_shape(result.shape, shape) == result.shape
        require(fits, f"What is added must broadcast to {list(result.shape)}", list(shape))
    if name := call.attrs.get("activation"):
        chosen = _activation(name, call.attrs["activation_attrs"], result).operator
        require(chosen.elementwise, "The activation must be element-wise", name)
    return result


def describe(call: Call, bias: int = 2) -> work.Epilogue:
    """`bias` is that input's index; the residual follows it."""
    name = call.attrs.get("activation")
    return work.Epilogue(
        bias=call.optional(bias) is not None,
        residual=call.optional(bias + 1) is not None,
        activation=name,
        passes=(name and find(name).cost.passes) or work.Passes(),
    )


def apply(
    y: Array,
    bias: Array | None,
    residual: Array | None,
    activation: str | None = None,
    activation_attrs: Attrs | None = None,
) -> Array:
    for addend in (bias, residual):
        if addend is not None:
            np.add(y, addend, out=y, casting="unsafe")
    if not activation:
        return y
    return _activation(activation, activation_attrs, TensorType.of(y)).compute(y, out=y)
