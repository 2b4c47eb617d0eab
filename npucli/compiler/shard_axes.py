"""Along which axes an operator can be computed in independent parts."""

import math

from npucli.compiler.calls import is_elementwise
from npucli.compiler.ir import Node, Tensor
from npucli.compiler.passes.match import RESHAPES, permutation, reduced_axes, softmax_axes
from npucli.ops.registry import find

# For each operand, the axis that is cut with the result's, or None if every part needs it whole.
Axes = list[int | None]

PRODUCTS = ("MatMul", "FusedMatMul", "Gemm", "MatMulInteger")
CONVOLUTIONS = ("Conv", "FusedConv")
_QUANTIZED_PRODUCTS = ("QLinearConv", "ConvInteger", "QLinearMatMul", "MatMulInteger")
# These treat each item of the batch apart.
_PER_ITEM = frozenset(
    {"ConvTranspose", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool", "GlobalAveragePool"}
    | {"GlobalMaxPool", "BatchNormalization", "InstanceNormalization", "GroupNormalization"}
    | {"LRN", "DepthToSpace", "SpaceToDepth"}
)


def operand_axes(node: Node, axis: int, units: int) -> Axes | None:
    """How to cut the operands so that each part gives a run of the result's `units` along `axis`.

    None if this is not known to be right, in which case every device computes the whole.
    """
    result, op = node.output, node.op
    if node.dynamic or node.on_host or result.shape[axis] % units or not result.size:
        return None
    first: Axes = [axis, *[None] * (len(node.inputs) - 1)]
    rank = len(result.shape)
    if op == "Split":
        return first if axis != node.attrs.get("axis", 0) % rank else None
    if len(node.outputs) > 1:
        return None
    if op in RESHAPES:
        return _reshape(node, axis, units)
    if op in PRODUCTS:
        return _product(node, axis)
    if op in CONVOLUTIONS:
        by_filter = axis == 1 and node.attrs.get("group", 1) == 1
        cuts: Axes | None = [0, None, None, 0] if axis == 0 else [None, 0, 0, 1]
        return cuts[: len(node.inputs)] if cuts and (axis == 0 or by_filter) else None
    if op == "FusedAttention":
        return _attention(node, axis, units)
    if op == "FusedRegion":
        return _region(node) if axis == 0 else None
    if op == "Gather":
        return _gather(node, axis)
    if op == "Transpose":
        return [permutation(node)[axis]]
    if op == "Concat":
        return [axis] * len(node.inputs) if axis != node.attrs["axis"] % rank else None
    if op in ("Softmax", "LogSoftmax"):
        return first if axis not in softmax_axes(node) else None
    if op in ("LayerNormalization", "RMSNormalization"):
        return _broadcast(node, axis) if axis < node.attrs.get("axis", -1) % rank else None
    if op.startswith("Reduce"):
        reduced = reduced_axes(node)
        return first if reduced is not None and all(axis < other for other in reduced) else None
    if op == "RotaryMul":
        return _broadcast(node, axis) if axis < rank - 1 else None
    if op in _PER_ITEM:
        return first if axis == 0 and not node.attrs.get("training_mode") else None
    if op in ("TransData", "FusedElementwise", "Identity") or is_elementwise(node):
        return _broadcast(node, axis)
    return None


def _aligned(operand: Tensor | None, result: Tensor, axis: int) -> int | None:
    """The operand's axis that broadcasting pairs with the result's, unless it is stretched."""
    own = axis - len(result.shape) + len(operand.shape) if operand else -1
    return own if operand and own >= 0 and operand.shape[own] == result.shape[axis] else None


def _broadcast(node: Node, axis: int) -> Axes:
    return [_aligned(operand, node.output, axis) for operand in node.inputs]


def _reshape(node: Node, axis: int, units: int) -> Axes | None:
    outer, shape = math.prod(node.output.shape[:axis]), node.operands[0].shape
    for own, size in enumerate(shape):
        if math.prod(shape[:own]) == outer and size % units == 0:
            return [own, *[None] * (len(node.inputs) - 1)]
    return None


def is_transposed(node: Node, side: int) -> bool:
    keys = ("transpose_a", "transA") if side == 0 else ("transpose_b", "transB")
    return any(node.attrs.get(key) for key in keys)


def _product(node: Node, axis: int) -> Axes | None:
    factors, rank = node.operands[:2], len(node.output.shape)
    zero_points = node.operands[2:] if node.op == "MatMulInteger" else []
    if min(len(factor.shape) for factor in factors) < 2 or any(t.size > 1 for t in zero_points):
        return None
    axes = _broadcast(node, axis)
    if axis >= rank - 2:
        side = axis - (rank - 2)  # Rows come from the first factor, columns from the second.
        axes[side] = len(factors[side].shape) - 2 + (side ^ is_transposed(node, side))
        axes[1 - side] = None
    return axes


def _attention(node: Node, axis: int, units: int) -> Axes | None:
    query, key = node.operands[:2]
    merged = node.attrs.get("heads", 0)
    heads, head_axis = (merged, 2) if merged else (query.shape[1], 1)
    by_head = axis == head_axis and heads % units == 0 and key.shape[axis] == query.shape[axis]
    if axis != 0 and not (by_head and len(key.shape) == len(query.shape)):
        return None
    axes: Axes = [axis] * 3
    if mask := node.input(3):
        own = min(axis, 1) - 4 + len(mask.shape)
        axes.append(own if own >= 0 and mask.shape[own] > 1 else None)
    return axes


def _region(node: Node) -> Axes | None:
    """By item, if every step is known to treat the items apart."""
    rank, weights = len(node.output.shape), set()
    for op, opset, attrs, slots in node.attrs["steps"]:
        if op in _QUANTIZED_PRODUCTS:
            weights.update(slots[1:])
            apart = rank > 2
        elif op in ("QuantizeLinear", "DequantizeLinear"):
            apart = slots[1] < len(node.inputs) and node.operands[slots[1]].size == 1
        elif op in ("Softmax", "LayerNormalization"):
            apart = rank > 1 and attrs.get("axis") in (-1, rank - 1)
        else:
            apart = op.endswith("Pool") or find(op, opset).elementwise
        if not apart:
            return None
    given = [slot for slot in weights if slot >= 0]
    if not all(slot < len(node.inputs) and node.operands[slot].is_constant for slot in given):
        return None
    has_batched_weights = any(len(node.operands[slot].shape) > 2 for slot in given)
    if has_batched_weights and any("MatMul" in step[0] for step in node.attrs["steps"]):
        return None
    return [None if slot in weights else own for slot, own in enumerate(_broadcast(node, 0))]


def _gather(node: Node, axis: int) -> Axes:
    table, indices = node.operands
    start = node.attrs.get("axis", 0) % len(table.shape)
    if start <= axis < start + len(indices.shape):
        return [None, axis - start]
    return [axis if axis < start else axis - len(indices.shape) + 1, None]
