"""Keeping a QDQ model in integers from kernel to kernel.

Where an operator lies between DequantizeLinear and QuantizeLinear, one kernel does all three, and
no floating-point tensor reaches memory.
"""

from typing import NamedTuple

import numpy as np

from npucli.compiler.ir import Graph, Node, Tensor
from npucli.compiler.passes.match import made_by, private, scalar
from npucli.ops.tensors import FLOAT32, INT32

# These only pick or move values, so they work on the integers as they are.
_MOVERS = ("MaxPool", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Gather")


class _Integers(NamedTuple):
    values: Tensor
    scale: Tensor
    zero: Tensor


def fuse_requantized(graph: Graph) -> int:
    fused = 0
    for node in graph.walk("QuantizeLinear"):
        inner = private(graph, node.inputs[0], "Conv", "MatMul", "Gemm", "Add", "Mul", *_MOVERS)
        result = _integers(node, node.output)
        data = _source(inner.inputs[0]) if inner else None
        if inner and result and data and result.scale.size == data.scale.size == 1:
            fused += _fuse(graph, node, inner, data, result)
    return fused


def _integers(node: Node, values: Tensor) -> _Integers | None:
    """The 8-bit side of a QuantizeLinear or a DequantizeLinear whose parameters are constant."""
    if node.on_host or len(node.operands) != 3 or node.attrs.keys() - {"axis", "saturate"}:
        return None
    _, scale, zero = node.operands
    plain = values.dtype.name in ("int8", "uint8") and scale.dtype == FLOAT32
    return (
        _Integers(values, scale, zero) if plain and scale.is_constant and zero.is_constant else None
    )


def _source(tensor: Tensor | None, channel_axis: int | None = None) -> _Integers | None:
    """What a tensor was dequantised from, with one scale, or one for each of these channels."""
    node = made_by(tensor, "DequantizeLinear")
    if node is None or (found := _integers(node, node.operands[0])) is None:
        return None
    if found.scale.size == 1:
        return found if found.scale.shape == found.zero.shape == () else None
    return found if node.attrs.get("axis", 1) % len(found.values.shape) == channel_axis else None


def _fuse(graph: Graph, node: Node, inner: Node, data: _Integers, result: _Integers) -> bool:
    same_type = data.values.dtype == result.values.dtype
    if inner.op in _MOVERS:
        same = all(scalar(a) == scalar(b) for a, b in zip(data[1:], result[1:], strict=True))
        if not (same and same_type and (scalar(data.scale) or 0) > 0 and len(inner.outputs) == 1):
            return False
        op, operands = inner.op, [data.values, *inner.inputs[1:]]
    else:
        rank = len(inner.operands[1].shape)
        columns = 0 if inner.attrs.get("transB") else rank - 1 if rank > 1 else None
        channel_axis = {"Conv": 0, "MatMul": columns, "Gemm": columns}.get(inner.op)
        other = _source(inner.inputs[1], channel_axis)
        if other is None or result.scale.shape or result.zero.shape:
            return False
        op, operands = f"QLinear{inner.op}", [*data, *other, result.scale, result.zero]
        if inner.op in ("Add", "Mul"):
            if not same_type:
                return False
            op = f"com.microsoft.{op}"
        elif bias := inner.input(2):
            steps = _in_accumulator_steps(graph, bias, data.scale, other.scale)
            if steps is None:
                return False
            operands.append(steps)
    attrs = dict(inner.attrs)
    if inner.op == "Gemm":
        if (attrs.pop("beta", 1.0), attrs.get("alpha", 1.0)) != (1, 1):
            return False
        op, biases = "com.microsoft.QGemm", operands[8:] or [None]
        operands = [*operands[:6], *biases, *operands[6:8]]
    graph.rewrite(node, op, operands, **attrs)
    node.name = inner.name
    return True


def _in_accumulator_steps(graph: Graph, bias: Tensor, *scales: Tensor) -> Tensor | None:
    """A bias as the int32 that the cube adds to its sums, if it was quantised to be that."""
    node = made_by(bias, "DequantizeLinear")
    if node is None or not all(tensor.is_constant for tensor in node.operands):
        return None
    steps, scale, *zero = node.operands
    product = scales[0].value() * scales[1].value()
    matches = scale.size in (1, product.size) or product.size == 1
    if steps.dtype != INT32 or not matches or any(tensor.value().any() for tensor in zero):
        return None
    return steps if np.allclose(scale.value(), product, rtol=1e-5, atol=0) else None
