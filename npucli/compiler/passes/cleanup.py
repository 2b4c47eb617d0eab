"""Removing work that changes nothing: dead code, identities and repeats."""

from collections.abc import Hashable

import numpy as np

from npucli.compiler.calls import RANDOM, frozen
from npucli.compiler.ir import Graph, Node, Tensor
from npucli.compiler.passes.match import RESHAPES, made_by, permutation, scalar, swaps_last_axes

# The constant that leaves the other operand as it is, and whether it may stand on either side.
_NEUTRAL = {"Add": (0, True), "Sub": (0, False), "Mul": (1, True), "Div": (1, False)}
_NEUTRAL["Pow"] = (1, False)
# These change nothing when the result has the first operand's type and shape.
_KEEP_VALUES = frozenset({*RESHAPES, "Identity", "Cast", "CastLike", "Expand", "Tile"})
_COMMUTATIVE = frozenset({"Add", "Mul", "And", "Or", "Xor", "Equal"})
_COMPARED_BY_VALUE_SIZE = 64


def remove_dead_code(graph: Graph) -> int:
    """Remove the nodes that no output needs."""
    return sum(len(graph.remove_unused(node)) for node in reversed(graph.nodes))


def simplify(graph: Graph) -> int:
    """Drop identities such as x - 0, and merge a transpose or reshape with the one before it."""
    changes = 0
    for node in graph.walk():
        if node.on_host:
            continue
        merged = _merge_with_feeder(graph, node)
        same = _same_as(graph, node)
        if same is not None:
            graph.replace(node.output, same)
            graph.remove_unused(node)
        changes += merged or same is not None
    return changes


def _merge_with_feeder(graph: Graph, node: Node) -> bool:
    if node.op == "Reshape" and (source := _swapped_while_flat(node)):
        rank = len(source.shape)
        graph.rewrite(node, "Transpose", [source], perm=[*range(rank - 2), rank - 1, rank - 2])
        _merge_with_feeder(graph, node)
        return True
    if node.op == "Transpose" and (inner := made_by(node.inputs[0], "Transpose")):
        first = permutation(inner)
        graph.rewrite(node, "Transpose", inner.inputs, perm=[first[a] for a in permutation(node)])
    elif node.op in RESHAPES and (inner := made_by(node.inputs[0], *RESHAPES)):
        sizes = graph.constant("shape", np.array(node.output.shape, np.int64))
        graph.rewrite(node, "Reshape", [inner.inputs[0], sizes], allowzero=1)
    else:
        return False
    return True


def _swapped_while_flat(node: Node) -> Tensor | None:
    """Some exporters merge the leading axes, swap the last two, and part the leading ones again."""
    swap = made_by(node.inputs[0], "Transpose")
    flatten = made_by(swap.inputs[0], "Reshape") if swap and swaps_last_axes(swap) else None
    if flatten is None:
        return None
    source, (rows, columns) = flatten.operands[0], flatten.output.shape[-2:]
    fits = source.shape[-2:] == (rows, columns)
    return source if fits and node.output.shape == (*source.shape[:-2], columns, rows) else None


def _same_as(graph: Graph, node: Node) -> Tensor | None:
    """An existing tensor that equals the node's result."""
    result = node.output
    alike = [t for t in node.operands if (t.dtype, t.shape) == (result.dtype, result.shape)]
    first = node.inputs[0] if alike and alike[0] is node.inputs[0] else None
    if node.op in _KEEP_VALUES or (node.op in ("Concat", "Sum") and len(node.inputs) == 1):
        return first
    if node.op == "Transpose" and permutation(node) == list(range(len(result.shape))):
        return first
    if node.op == "Pad" and len(node.operands) > 1 and _is_all(node.operands[1], 0):
        return first
    if node.op == "Slice" and (node.input(4) is None or _is_all(node.operands[-1], 1)):
        return first
    if node.op == "Dropout" and (node.input(2) is None or scalar(node.input(2)) == 0):
        mask_needed = any(t.users or graph.is_output(t) for t in node.outputs[1:])
        return None if mask_needed else first
    if node.op in ("Neg", "Not") and (inner := made_by(first, node.op)):
        return inner.inputs[0]
    if node.op in ("Relu", "Abs") and made_by(first, node.op):
        return first
    if node.op == "Where":
        condition, *choices = node.operands
        taken = [t for t, when in zip(choices, (1, 0), strict=True) if _is_all(condition, when)]
        return taken[0] if taken and taken[0] in alike else None
    if node.op in _NEUTRAL:
        neutral, either_side = _NEUTRAL[node.op]
        left, right = node.operands
        if left in alike and _is_all(right, neutral):
            return left
        if either_side and right in alike and _is_all(left, neutral):
            return right
    return None


def _is_all(tensor: Tensor, number: int) -> bool:
    value = tensor.known
    if value is None or not value.size:
        return False
    return bool(value.flat[0] == number and (value == number).all())


def merge_subexpressions(graph: Graph) -> int:
    """Compute once what several nodes compute alike."""
    seen: dict[Hashable, Node] = {}
    merged = 0
    for node in graph.walk():
        if node.op in RANDOM or node.on_host:
            continue
        operands = [_operand_key(tensor) for tensor in node.inputs]
        ordered = frozenset(operands) if node.op in _COMMUTATIVE else tuple(operands)
        key = (node.op, node.opset, ordered, frozen(node.attrs), len(node.outputs))
        first = seen.setdefault(key, node)
        if first is not node:
            for repeat, original in zip(node.outputs, first.outputs, strict=True):
                graph.replace(repeat, original)
            graph.remove(node)
            merged += 1
    return merged


def _operand_key(tensor: Tensor | None) -> Hashable:
    if tensor is not None and tensor.known is not None and tensor.size <= _COMPARED_BY_VALUE_SIZE:
        return frozen(tensor.known)
    return tensor
