"""Recognising rotary position embedding: x * cos + rotate_half(x) * sin."""

from npucli.compiler.ir import Graph, Node, Tensor
from npucli.compiler.passes.attention import HEADS_FIRST
from npucli.compiler.passes.constants import reshaped
from npucli.compiler.passes.match import either_way, made_by, permutation, private, scalar


def fuse_rotary(graph: Graph) -> int:
    fused = 0
    views: dict[Tensor, Tensor] = {}
    for node in graph.walk("Add"):
        if not node.on_host and (operands := _operands(graph, node)):
            graph.rewrite(node, "RotaryMul", operands)
            _before_transpose(graph, node, views)
            fused += 1
    return fused


def _operands(graph: Graph, node: Node) -> list[Tensor] | None:
    for plain, turned in either_way(node):
        for x, cos in either_way(private(graph, plain, "Mul")):
            for rotated, sin in either_way(private(graph, turned, "Mul")):
                if x.shape == node.output.shape and _rotates(private(graph, rotated, "Concat"), x):
                    return [x, cos, sin]
    return None


def _rotates(concat: Node | None, x: Tensor) -> bool:
    """Whether it is the second half of x's last axis, negated, and then the first."""
    if concat is None or len(concat.operands) != 2 or concat.output.shape != x.shape:
        return False
    negation, half = made_by(concat.inputs[0], "Neg"), x.shape[-1] // 2
    return (
        negation is not None
        and _start_of_half(negation.operands[0], x) in (half, -half)
        and _start_of_half(concat.operands[1], x) == 0
    )


def _start_of_half(part: Tensor, x: Tensor) -> float | None:
    node = made_by(part, "Slice")
    if node is None or node.inputs[0] is not x or part.shape != (*x.shape[:-1], x.shape[-1] / 2):
        return None
    return scalar(node.input(1)) if node.input(4) is None or scalar(node.input(4)) == 1 else None


def _before_transpose(graph: Graph, node: Node, views: dict[Tensor, Tensor]) -> None:
    """Turn the heads while they still lie side by side, so that attention can take them so."""
    x, *tables = node.operands
    transpose = private(graph, x, "Transpose")
    if transpose is None or permutation(transpose) != HEADS_FIRST:
        return
    if any(len(table.shape) != 4 or table.shape[1] != 1 for table in tables):
        return
    for table in tables:
        if table not in views:
            views[table] = reshaped(graph, table, tuple(table.shape[axis] for axis in HEADS_FIRST))
    source, parts = transpose.operands[0], node.fused
    operands = [source, *(views[table] for table in tables)]
    turned = graph.append(f"{node.name}/rotary", "RotaryMul", operands, source)
    graph.rewrite(node, "Transpose", [turned], perm=HEADS_FIRST)
    assert turned.producer is not None
    turned.producer.fused, node.fused = parts, ()
