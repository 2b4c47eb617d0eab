"""Fusing softmax(Q K' * scale + mask) V, with the splitting and merging of heads around it."""

import numpy as np
from msgspec import Struct

from npucli.compiler.ir import Graph, Node, Tensor
from npucli.compiler.passes.constants import reshaped
from npucli.compiler.passes.match import (
    RESHAPES,
    either_way,
    made_by,
    permutation,
    private,
    scalar,
    scaled,
    softmax_axes,
)

# Between [batch, sequence, heads, size] and [batch, heads, sequence, size].
HEADS_FIRST = [0, 2, 1, 3]


class _Scores(Struct, frozen=True):
    query: Tensor
    key_transposed: Tensor
    scale: float
    # Each is a tensor to add, or a Where that replaces some scores.
    masks: tuple[Tensor | Node, ...]


def fuse_attention(graph: Graph) -> int:
    """Keep the scores of attention on the chip, in one kernel."""
    fused = 0
    for node in graph.walk("MatMul", "Transpose"):
        if node.op == "MatMul":
            fused += _fuse(graph, node)
        else:
            _absorb_heads(graph, node)
    return fused


def _fuse(graph: Graph, node: Node) -> bool:
    """With three axes, the batch and the heads are one, and the kernel sees a single head."""
    weights, value = node.operands
    rank = len(weights.shape)
    guarded = _without_nan_guard(graph, weights)
    softmax = made_by(guarded, "Softmax") if guarded else private(graph, weights, "Softmax")
    if softmax is None or rank not in (3, 4) or softmax_axes(softmax) != range(rank - 1, rank):
        return False
    scores = _scores(graph, softmax.operands[0])
    if scores is None:
        return False
    query, key = scores.query, scores.key_transposed
    if any(t.shape[:-2] != weights.shape[:-2] or not t.size for t in (query, key, value)):
        return False
    if query.shape[-1] != value.shape[-1]:
        return False
    turned = _transposed(graph, key)
    operands = [query, *_unrepeated(turned, value)]
    if masks := [_additive(graph, mask) for mask in scores.masks]:
        mask = masks[0] if len(masks) == 1 else _combined(graph, "Add", masks, masks[0])
        headless = rank == len(mask.shape) == 3
        operands.append(
            reshaped(graph, mask, (mask.shape[0], 1, *mask.shape[1:])) if headless else mask
        )
    flags = {"zero_empty_rows": int(guarded is not None), "heads": int(rank == 3)}
    given = {name: flag for name, flag in flags.items() if flag}
    graph.rewrite(node, "FusedAttention", operands, scale=scores.scale, **given)
    graph.remove_unused(turned.producer)
    node.name = softmax.name
    return True


def _without_nan_guard(graph: Graph, tensor: Tensor) -> Tensor | None:
    """See through Where(IsNaN(p), 0, p), with which PyTorch zeroes rows that are all masked."""
    where = private(graph, tensor, "Where")
    if where is None:
        return None
    condition, zero, weights = where.operands
    test = private(graph, condition, "IsNaN")
    if test is None or test.inputs[0] is not weights or scalar(zero) != 0:
        return None
    return weights if len(weights.users) == 2 and not graph.is_output(weights) else None


def _unscaled(graph: Graph, tensor: Tensor) -> tuple[Tensor, float]:
    return scaled(private(graph, tensor, "Mul", "Div")) or (tensor, 1.0)


def _scores(graph: Graph, tensor: Tensor, masks: tuple[Tensor | Node, ...] = ()) -> _Scores | None:
    for operand, mask in either_way(private(graph, tensor, "Add") if len(masks) < 2 else None):
        if operand.shape == tensor.shape and (found := _scores(graph, operand, (*masks, mask))):
            return found
    if len(masks) < 2 and (where := private(graph, tensor, "Where")):
        for operand, filler in (where.operands[1:], where.operands[:0:-1]):
            if _absorbs(filler) and operand.shape == tensor.shape:
                return _scores(graph, operand, (*masks, where))
    tensor, scale = _unscaled(graph, tensor)
    product = private(graph, tensor, "MatMul")
    if product is None:
        return None
    (query, query_scale), (key, key_scale) = (_unscaled(graph, t) for t in product.operands)
    return _Scores(query, key, scale * query_scale * key_scale, masks)


def _combined(graph: Graph, op: str, operands: list[Tensor], like: Tensor) -> Tensor:
    result = graph.append(f"{operands[0].name}/mask", op, operands, like)
    result.shape = np.broadcast_shapes(*(tensor.shape for tensor in operands))
    return result


def _additive(graph: Graph, mask: Tensor | Node) -> Tensor:
    if isinstance(mask, Tensor):
        return mask
    zero = graph.constant("zero", np.zeros((), mask.output.dtype))
    condition, *choices = mask.operands
    return _combined(
        graph, "Where", [condition, *(t if _absorbs(t) else zero for t in choices)], zero
    )


def _absorbs(tensor: Tensor) -> bool:
    """Whether adding any score to a constant leaves it as it is, so that to add is to replace."""
    return (scalar(tensor) or 0) <= -1e30


def _transposed(graph: Graph, key: Tensor) -> Tensor:
    """Undo the swap of the key's last axes, within the Transpose that made it if there is one."""
    rank = len(key.shape)
    source, order = key, [*range(rank - 2), rank - 1, rank - 2]
    if transpose := made_by(key, "Transpose"):
        source, order = transpose.operands[0], [permutation(transpose)[axis] for axis in order]
    if order == sorted(order):
        return source
    result = graph.append(f"{key.name}/heads", "Transpose", [source], key, perm=order)
    result.shape = tuple(source.shape[axis] for axis in order)
    return result


def _unrepeated(key: Tensor, value: Tensor) -> list[Tensor]:
    """Where several query heads share a key head, exporters repeat it. The kernel need not."""
    sources = []
    for tensor in key, value:
        merge = made_by(tensor, "Reshape") if len(tensor.shape) == 4 else None
        repeat = made_by(merge.inputs[0], "Expand") if merge else None
        widen = made_by(repeat.inputs[0], *RESHAPES) if repeat else None
        if repeat is None or widen is None or len(widen.operands[0].shape) != 4:
            return [key, value]
        batch, heads, *rest = widen.operands[0].shape
        shapes = widen.output.shape, repeat.output.shape, tensor.shape
        times = tensor.shape[1] // heads
        wanted = (
            (batch, heads, 1, *rest),
            (batch, heads, times, *rest),
            (batch, heads * times, *rest),
        )
        if shapes != wanted:
            return [key, value]
        sources.append(widen.operands[0])
    return sources if sources[0].shape[1] == sources[1].shape[1] else [key, value]


def _absorb_heads(graph: Graph, merge: Node) -> None:
    """Let the kernel read and write [batch, sequence, heads * size], with no transposes."""
    attention = private(graph, merge.inputs[0], "FusedAttention", "Attention")
    if attention is None or len(attention.outputs) > 1 or permutation(merge) != HEADS_FIRST:
        return
    splits = [made_by(tensor, "Transpose") for tensor in attention.inputs[:3]]
    sources = [s.operands[0] for s in splits if s and permutation(s) == HEADS_FIRST]
    if len(sources) < 3:
        # Keys and values that come from a cache stay as they are.
        if attention.op == "Attention" or not splits[0] or permutation(splits[0]) != HEADS_FIRST:
            return
        sources = sources[:1]
    batch, length, heads, size = merge.output.shape
    operands = [reshaped(graph, t, (*t.shape[:2], t.shape[2] * t.shape[3])) for t in sources]
    split, name = merge.output, attention.name
    counts = {"q_num_heads": heads, "kv_num_heads": sources[-1].shape[2]}
    attrs = attention.attrs | (counts if attention.op == "Attention" else {"heads": heads})
    graph.rewrite(merge, attention.op, [*operands, *attention.inputs[len(operands) :]], **attrs)
    merge.name = name
    # Its result now has the heads merged; readers get whichever shape they took before.
    merged = Tensor(graph.unique_name(name), split.dtype, (batch, length, heads * size))
    merge.outputs, merged.producer, split.producer = [merged], merge, None
    for user in list(split.users):
        if user.op == "Reshape" and user.output.shape == merged.shape and not user.dynamic:
            graph.replace(user.output, merged)
            graph.remove_unused(user)
    if split.users or graph.is_output(split):
        graph.replace(split, reshaped(graph, merged, split.shape))
