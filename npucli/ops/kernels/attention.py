"""Attention and rotary position embedding."""

import math

import numpy as np

from npucli.ops import work
from npucli.ops.costs import traffic, vector
from npucli.ops.declaration import Call, Cost, Outputs, operator, require
from npucli.ops.kernels.norms import exponentials, softmax
from npucli.ops.rules import broadcast_shape, common_type, like_float_input
from npucli.ops.tensors import BOOL, Array, Shape, TensorType

# Scores are made for a few heads at a time, as on the chip, so that they stay in cache.
_SCORE_BYTES = 1 << 19


def _by_head(shape: Shape, heads: int | None) -> Shape:
    """(batch, heads, length, size) of an operand that may have its heads side by side."""
    if len(shape) == 4:
        return shape
    require(len(shape) == 3 and heads, "Operands must have 4 axes, or 3 and a head count", shape)
    require(heads and shape[2] % heads == 0, f"The heads must divide {shape[2]}", heads)
    return shape[0], heads or 1, shape[1], shape[2] // (heads or 1)


def split_heads(x: Array, heads: int | None) -> Array:
    batch, count, length, size = _by_head(x.shape, heads)
    return x if x.ndim == 4 else x.reshape(batch, length, count, size).swapaxes(1, 2)


def _merge_heads(x: Array) -> Array:
    batch, heads, length, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * size)


def _operand_shapes(call: Call) -> tuple[Shape, Shape, Shape]:
    """The query's, key's and value's shapes by head, the last two with their past."""
    attrs = call.attrs
    q = _by_head(call[0].shape, attrs.get("heads") or attrs.get("q_num_heads"))
    kv_heads = attrs.get("kv_num_heads") or (call[1].shape[-1] // q[3] if "heads" in attrs else 0)
    k, v = (_by_head(call[index].shape, kv_heads) for index in (1, 2))
    operands = ", ".join(map(repr, call.operands[:3]))
    require(q[3] == k[3] and k[1:3] == v[1:3], "Keys must match queries and values", operands)
    require(q[1] % k[1] == 0, f"The key heads must divide the {q[1]} query heads", k[1])
    past = cached.shape[2] if (cached := call.optional(4)) else 0
    return q, (*k[:2], k[2] + past, k[3]), (*v[:2], v[2] + past, v[3])


def _shape(call: Call) -> list[TensorType]:
    q, k, v = _operand_shapes(call)
    dtype = common_type(call[0], call[1])
    [batch] = broadcast_shape(q[:1], k[:1], v[:1])
    scores = (batch, q[1], q[2], k[2])
    if mask := call.optional(3):
        fits = broadcast_shape(scores[:-1], mask.shape[:-1]) == scores[:-1]
        require(fits, f"The mask must broadcast to {list(scores)}", mask)
    y = (*scores[:3], v[3]) if call[0].ndim == 4 else (batch, q[2], q[1] * v[3])
    present = TensorType(dtype, k), TensorType(call[2].dtype, v)
    return [TensorType(dtype, y), *present, TensorType(dtype, scores)]


def _work(call: Call, outputs: Outputs) -> work.Work:
    q, k, _ = _operand_shapes(call)
    return work.Attention(
        batch=outputs[0].shape[0],
        heads=q[1],
        kv_heads=k[1],
        q_length=q[2],
        kv_length=k[2],
        head_size=q[3],
        dtype=call[0].dtype.name,
        causal=bool(call.attrs.get("causal") or call.attrs.get("is_causal")),
        masked=call.optional(3) is not None,
        **traffic(call, outputs),
    )


def _bias(allowed: Array, like: Array) -> Array:
    return np.where(allowed, 0, -np.inf).astype(like.dtype)


@operator("FusedAttention", shape=lambda call: _shape(call)[0], cost=Cost(_work, "cube"))
def fused_attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    *,
    scale: float | None = None,
    heads: int = 0,
    causal: int = 0,
    zero_empty_rows: int = 0,
    out: Array | None = None,
) -> Array:
    """The mask is added to the scores. Causal queries line up with the last keys.

    A query that may see no key gives NaN, or with `zero_empty_rows` zeros.
    """
    side_by_side = q.ndim == 3
    q = split_heads(q, heads)
    _, heads, length, size = q.shape
    k, v = (split_heads(x, k.shape[-1] // size) for x in (k, v))
    batch, keys = max(len(q), len(k), len(v)), k.shape[2]
    q = q * (1 / math.sqrt(size) if scale is None else scale)
    if causal and length > 1:
        future = _bias(np.tri(length, keys, keys - length, dtype=bool), q)
        mask = future if mask is None else mask + future
    if mask is not None:
        mask = mask.reshape(*(1,) * (4 - mask.ndim), *mask.shape) if mask.any() else None
    if out is None:
        layout = (length, heads * v.shape[3]) if side_by_side else (heads, length, v.shape[3])
        out = np.empty((batch, *layout), q.dtype)
    for n, y in enumerate(split_heads(out, heads)):
        own = None if mask is None else mask[n % len(mask)]
        attend(q[n % len(q)], k[n % len(k)], v[n % len(v)], own, y, zero_empty=zero_empty_rows)
    return out


def attend(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    y: Array,
    *,
    softcap: float = 0.0,
    sinks: Array | None = None,
    zero_empty: int = 0,
) -> None:
    """One item of a batch: all are heads x length x size, and the queries are scaled already.

    A head's sink is the score of one more key, whose value is zero.
    """
    (heads, length, _), keys = q.shape, k.shape[1]
    group = heads // len(k)
    q, y = (x.reshape(len(k), group, *x.shape[1:]) for x in (q, y))
    if mask is not None:
        mask = mask.reshape(len(k), group, *mask.shape[1:]) if len(mask) > 1 else mask
    step = max(_SCORE_BYTES // max(group * length * keys * q.itemsize, 1), 1)
    for first in range(0, len(k), step):
        part = slice(first, first + step)
        scores = q[part] @ k[part, None].mT
        if softcap:
            scores = softcap * np.tanh(scores / softcap)
        if mask is not None:
            scores += mask[part] if mask.ndim == 4 else mask
        if sinks is not None:
            sink = np.broadcast_to(sinks.reshape(-1, group, 1, 1)[part], (*scores.shape[:3], 1))
            scores = np.concatenate([scores, sink], -1)
        totals = exponentials(scores)
        if zero_empty and (empty := np.isnan(totals)).any():
            scores[empty[..., 0]], totals[empty] = 0, 1
        # Dividing the result takes less than dividing the weights.
        np.divide(scores[..., :keys] @ v[part, None], totals, out=y[part])


@operator(
    "Attention",
    since=23,
    shape=_shape,
    cost=Cost(_work, "cube"),
    only={"qk_matmul_output_mode": range(4)},
)
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    valid_keys: Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    call: Call,
) -> tuple[Array, ...]:
    side_by_side = q.ndim == 3
    q = split_heads(q, q_num_heads)
    k, v = (split_heads(x, kv_num_heads) for x in (k, v))
    # Each query's place among the keys.
    places = np.arange(q.shape[2])[:, None]
    if past_key is not None and past_value is not None:
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
        places = places + past_key.shape[2]
    keys = np.arange(k.shape[2])
    allowed = np.ones((), BOOL)
    if valid_keys is not None:
        valid_keys = valid_keys.reshape(-1, 1, 1, 1)
        allowed, places = keys < valid_keys, places + valid_keys - q.shape[2]
    if is_causal or right_window_size >= 0:
        allowed = allowed & (keys <= places + (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        allowed = allowed & (keys >= places - left_window_size)
    bias = _bias(allowed, q)
    if mask is not None:
        mask = _bias(mask, q) if mask.dtype == BOOL else mask
        missing = [*[(0, 0)] * (mask.ndim - 1), (0, keys.size - mask.shape[-1])]
        bias = bias + np.pad(mask, missing, constant_values=-np.inf)
    blind = np.isneginf(np.atleast_1d(bias)).all(-1, keepdims=True)
    shown = []
    if softcap or call.output_count > 3:
        # All the scores at once, which the fused kernel never holds.
        repeats, factor = (
            q.shape[1] // k.shape[1],
            1 / math.sqrt(q.shape[3]) if scale is None else scale,
        )
        raw = q * factor @ np.repeat(k, repeats, 1).mT
        capped = softcap * np.tanh(raw / softcap) if softcap else raw
        biased = capped + bias
        weights = np.where(blind, 0, softmax(biased))
        y = weights @ np.repeat(v, repeats, 1)
        shown.append((raw, capped, biased, weights)[qk_matmul_output_mode])
    else:
        y = np.where(blind, 0, fused_attention(q, k, v, bias, scale=scale))
    return _merge_heads(y) if side_by_side else y, k, v, *shown


def _rotary_shape(call: Call) -> TensorType:
    x = like_float_input(call)
    fits = broadcast_shape(*(operand.shape for operand in call.operands)) == x.shape
    require(fits and x.shape[-1] % 2 == 0, "The tables must fit an even last axis", call.operands)
    return x


@operator("RotaryMul", shape=_rotary_shape, cost=vector(4))
def rotary_mul(x: Array, cos: Array, sin: Array, *, out: Array | None = None) -> Array:
    """x * cos + rotate_half(x) * sin, as torch_npu's npu_rotary_mul."""
    half = x.shape[-1] // 2
    turned = np.concatenate([-x[..., half:], x[..., :half]], -1)
    turned *= sin
    y = np.multiply(x, cos, out=out)
    y += turned
    return y


@operator("RotaryEmbedding", since=23, shape=like_float_input, cost=vector(3))
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Array:
    y = x.copy()
    source, target = split_heads(x, num_heads), split_heads(y, num_heads)
    half = (rotary_embedding_dim or source.shape[3]) // 2
    cos, sin = ((t if positions is None else t[positions])[:, None, :, :half] for t in (cos, sin))
    real, imaginary = slice(half), slice(half, 2 * half)
    if interleaved:
        real, imaginary = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    target[..., real] = cos * source[..., real] - sin * source[..., imaginary]
    target[..., imaginary] = sin * source[..., real] + cos * source[..., imaginary]
    return y
