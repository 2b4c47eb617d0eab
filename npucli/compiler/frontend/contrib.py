"""Taking apart the large operators that onnxruntime's optimiser writes into the models it saves.

Our own passes then fuse the parts for the device. As in a kernel, positional parameters are the
operands and keyword parameters the attributes.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from npucli.compiler.builder import Builder
from npucli.compiler.calls import blaming
from npucli.compiler.control import Step
from npucli.compiler.ir import Tensor
from npucli.ops.kernels.contrib import DOMAIN
from npucli.ops.registry import LATEST_OPSET, Mismatch, Unsupported, require
from npucli.ops.tensors import Array
from npucli.text import counted

Maybe = Tensor | None
Expansion = Callable[..., Sequence[Tensor]]
EXPANSIONS: dict[str, Expansion] = {}


class _Parts:
    """Adds nodes that are named after the one they stand for."""

    def __init__(self, builder: Builder, step: Step) -> None:
        self.builder, self.name, self.outputs = builder, step.name, step.outputs

    def several(self, op: str, count: int, *operands: Any, **attrs: Any) -> list[Tensor]:
        inputs = [
            given if isinstance(given, Tensor | None) else self.builder.constant(given)
            for given in operands
        ]
        name = f"{self.name}/{op}"
        return self.builder.node(op, inputs, attrs, name=name, outputs=count, opset=LATEST_OPSET)

    def __call__(self, op: str, *operands: Any, **attrs: Any) -> Tensor:
        return self.several(op, 1, *operands, **attrs)[0]

    def plus(self, x: Tensor, addend: Maybe) -> Tensor:
        return x if addend is None else self("Add", x, addend)

    def places(self, x: Tensor, axis: int) -> Tensor:
        """0, 1, 2 and so on along an axis, whatever its size turns out to be."""
        return self("Range", 0, self("Gather", self("Shape", x), axis), 1)

    def by_head(self, x: Tensor, heads: int) -> Tensor:
        if len(x.shape) == 4:
            return x
        parted = self("Reshape", x, [0, 0, heads, x.shape[2] // heads])
        return self("Transpose", parted, perm=[0, 2, 1, 3])

    def cast(self, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
        return self("Cast", x, to=np_dtype_to_tensor_dtype(dtype))


def expand(builder: Builder, step: Step, operands: Sequence[Maybe]) -> Sequence[Tensor]:
    parts, expansion = _Parts(builder, step), EXPANSIONS[step.op]
    with blaming(step):
        try:
            bound = inspect.signature(expansion).bind(parts, *operands, **step.attrs)
        except TypeError as error:
            raise Unsupported(f"This form has no device kernel: {error}.") from None
        for name, given in bound.arguments.items():
            optional = bound.signature.parameters[name].default is None
            require(optional or given is not None, f"It needs the input {name}", "none")
        try:
            results = expansion(*bound.args, **bound.kwargs)
        except (TypeError, ValueError, IndexError) as error:
            raise Mismatch(f"Its operands and attributes do not fit: {error}.") from error
        if len(results) < len(step.outputs):
            raise Unsupported(f"The device gives only its first {counted(len(results), 'output')}.")
    return results[: len(step.outputs)]


def _expands(name: str) -> Callable[[Expansion], Expansion]:
    return lambda function: EXPANSIONS.setdefault(f"{DOMAIN}.{name}", function)


def _refuse(form: str, given: object) -> None:
    if given:
        raise Unsupported(f"With {form}, it has no device kernel.")


@_expands("FusedMatMul")
def _fused_matmul(
    op: _Parts,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> list[Tensor]:
    def turned(x: Tensor, batch: int, last: int) -> Tensor:
        order = list(range(len(x.shape)))
        if batch:
            order = [*order[1:-1], 0, order[-1]]
        if last:
            order[-2:] = order[-2:][::-1]
        return x if order == sorted(order) else op("Transpose", x, perm=order)

    product = op("MatMul", turned(a, transBatchA, transA), turned(b, transBatchB, transB))
    return [op("Mul", product, np.array(alpha, a.dtype))]


def _activated(op: _Parts, x: Tensor, activation: str, numbers: Sequence[float]) -> Tensor:
    if activation == "Clip":
        return op("Clip", x, *(np.array(bound, x.dtype) for bound in numbers))
    attrs = dict(zip(("alpha", "beta"), numbers, strict=False))
    return op(activation, x, **attrs) if activation else x


@_expands("FusedConv")
def _fused_conv(
    op: _Parts,
    x: Tensor,
    weight: Tensor,
    bias: Maybe = None,
    residual: Maybe = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> list[Tensor]:
    total = op.plus(op("Conv", x, weight, bias, **geometry), residual)
    return [_activated(op, total, activation, activation_params)]


@_expands("FusedGemm")
def _fused_gemm(
    op: _Parts, a: Tensor, b: Tensor, c: Maybe = None, *, activation: str = "", **attrs: Any
) -> list[Tensor]:
    keys = [key for key in ("activation_alpha", "activation_beta") if key in attrs]
    numbers = [attrs.pop(key) for key in keys]
    return [_activated(op, op("Gemm", a, b, c, **attrs), activation, numbers)]


@_expands("MatMulIntegerToFloat")
def _integer_matmul(
    op: _Parts,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Maybe = None,
    b_zero: Maybe = None,
    bias: Maybe = None,
) -> list[Tensor]:
    sums = op.cast(op("MatMulInteger", a, b, a_zero, b_zero), a_scale.dtype)
    return [op.plus(op("Mul", sums, op("Mul", a_scale, b_scale)), bias)]


@_expands("DynamicQuantizeMatMul")
def _quantizing_matmul(
    op: _Parts, a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Maybe = None, bias: Maybe = None
) -> Sequence[Tensor]:
    steps, scale, zero = op.several("DynamicQuantizeLinear", 3, a)
    return _integer_matmul(op, steps, b, scale, b_scale, zero, b_zero, bias)


@_expands("MatMulNBits")
def _packed_matmul(
    op: _Parts,
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Maybe = None,
    g_idx: Maybe = None,
    bias: Maybe = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> list[Tensor]:
    """The weights are unpacked when the model is loaded, and so count at their full size."""
    varying = not all(t.is_constant for t in (packed, scales, zeros) if t)
    _refuse("weights that are reordered or not constant", g_idx or varying)
    require(bits in (2, 4, 8) and block_size >= 16, "It needs 2, 4 or 8 bits, in blocks", bits)
    blocks = -(-K // block_size)
    fits = packed.dtype == np.uint8 and packed.size * 8 == N * blocks * block_size * bits
    require(fits and scales.size == N * blocks, f"The weights must be {N} x {K}, packed", packed)
    if zeros:
        in_a_row = -(-blocks * bits // 8) if zeros.dtype == np.uint8 else blocks
        require(zeros.size == N * in_a_row, "Each block must have a zero point", zeros)

    def unpacked(tensor: Tensor) -> Array:
        rows = tensor.value().reshape(N, -1)
        if rows.dtype == np.uint8:  # The lowest bits come first.
            rows = rows[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
        return rows.reshape(N, -1).astype(np.float32)

    def weight() -> Array:
        middle = unpacked(zeros)[:, :blocks, None] if zeros else 1 << bits - 1
        values = (unpacked(packed).reshape(N, blocks, -1) - middle) * unpacked(scales)[..., None]
        return np.ascontiguousarray(values.reshape(N, -1)[:, :K].T, a.dtype)

    return [op.plus(op("MatMul", a, op.builder.lazy(packed.name, (K, N), a.dtype, weight)), bias)]


@_expands("EmbedLayerNormalization")
def _embedding(
    op: _Parts,
    ids: Tensor,
    segment_ids: Maybe = None,
    words: Maybe = None,
    positions: Maybe = None,
    segments: Maybe = None,
    scale: Maybe = None,
    shift: Maybe = None,
    mask: Maybe = None,
    position_ids: Maybe = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    require(len(ids.shape) == 2, "The ids must be a batch of sequences", ids)
    _refuse("shapes that depend on data", ids.dynamic)
    places = position_ids or op.places(ids, 1)
    total = op("Add", op("Gather", words, ids), op("Gather", positions, places))
    total = op.plus(total, op("Gather", segments, segment_ids) if segment_ids else None)
    lengths = op("ReduceSum", mask or op("Sub", ids, ids), [1], keepdims=0)
    return [op("LayerNormalization", total, scale, shift, epsilon=epsilon), lengths, total]


@_expands("SkipSimplifiedLayerNormalization")
def _skip_rms_norm(
    op: _Parts,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    bias: Maybe = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    _refuse("its statistics as outputs", any(op.outputs[1:3]))
    total = op.plus(op("Add", x, skip), bias)
    return [op("RMSNormalization", total, scale, epsilon=epsilon), total, total, total]


@_expands("RotaryEmbedding")
def _rotary(
    op: _Parts,
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> list[Tensor]:
    _refuse("a packed batch or a scale", is_packed_batching or scale != 1)
    if len(positions.shape) < 2:  # The first token's alone.
        positions = op("Unsqueeze", op("Add", positions, op.places(x, len(x.shape) - 2)), [0])
    heads = num_heads or x.shape[-1] // (2 * cos.shape[1])
    attrs = {"interleaved": interleaved, "rotary_embedding_dim": rotary_embedding_dim}
    return [op("RotaryEmbedding", x, cos, sin, positions, num_heads=heads, **attrs)]


@_expands("MultiHeadAttention")
def _heads(
    op: _Parts,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Maybe = None,
    mask: Maybe = None,
    score_bias: Maybe = None,
    past_key: Maybe = None,
    past_value: Maybe = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tensor]:
    """The mask says which keys count, or for each item of the batch, how many."""
    ranks = [len(tensor.shape) for tensor in (query, key, value)]
    _refuse("packed operands", ranks not in ([3, 3, 3], [3, 4, 4]))
    if bias:
        # Keys and values that come by head, from an encoder's cache, have had theirs.
        width = query.shape[2]
        biases = op.several("Split", 3, bias, [width, width, bias.size - 2 * width])
        query, key, value = (
            op.plus(tensor, own if len(tensor.shape) == 3 else None)
            for tensor, own in zip((query, key, value), biases, strict=True)
        )
    if past_key or len(op.outputs) > 1:
        key, value = op.by_head(key, num_heads), op.by_head(value, num_heads)
    if past_key:
        key, value = op("Concat", past_key, key, axis=2), op("Concat", past_value, value, axis=2)
    if mask:
        score_bias = op.plus(_hiding(op, mask, key, mask_filter_value), score_bias)
    attrs = {"heads": num_heads, "causal": unidirectional, "scale": scale or None}
    return [op("FusedAttention", query, key, value, score_bias, **attrs), key, value]


def _hiding(op: _Parts, mask: Tensor, key: Tensor, hidden: float) -> Tensor:
    """What a mask adds to the scores."""
    if mask.shape == key.shape[:1]:
        places = op.cast(op.places(key, len(key.shape) - 2), mask.dtype)
        seen = op("Less", places, op("Unsqueeze", mask, [1]))
    else:
        _refuse(f"a mask of the shape {list(mask.shape)}", len(mask.shape) not in (2, 3))
        seen = op.cast(mask, np.dtype(bool))
    by_head = op("Unsqueeze", seen, [1, 2] if len(seen.shape) == 2 else [1])
    return op("Where", by_head, *(np.array(number, key.dtype) for number in (0, hidden)))


@_expands("Attention")
def _self_attention(
    op: _Parts,
    x: Tensor,
    weight: Tensor,
    bias: Maybe = None,
    mask: Maybe = None,
    past: Maybe = None,
    score_bias: Maybe = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Sequence[Tensor]:
    """Its past and its present hold the keys and then the values, along a first axis."""
    joined = op.plus(op("MatMul", x, weight), bias)
    sizes = list(qkv_hidden_sizes) or [joined.shape[-1] // 3] * 3
    attrs = {"mask_filter_value": mask_filter_value, "unidirectional": unidirectional}
    cached = [op("Gather", past, index) for index in (0, 1)] if past else []
    operands = *op.several("Split", 3, joined, sizes, axis=-1), None, mask, score_bias, *cached
    y, *present = _heads(op, *operands, num_heads=num_heads, scale=scale, **attrs)
    if len(op.outputs) == 1:
        return [y]
    return [y, op("Concat", *(op("Unsqueeze", part, [0]) for part in present), axis=0)]
