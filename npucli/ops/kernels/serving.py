"""What serving a language model adds: attention over a paged cache, and mixtures of experts."""

import numpy as np

from npucli.ops import work
from npucli.ops.declaration import Call, Cost, Outputs, operator, require
from npucli.ops.kernels.attention import fused_attention
from npucli.ops.rules import common_type, like_float_input
from npucli.ops.tensors import Array, TensorType


def _cached_tokens(call: Call) -> int:
    """For each sequence, in whole pages."""
    return call[5].shape[1] * call[3].shape[1] if call.optional(3) else 0


def _paged_shape(call: Call) -> TensorType:
    q, k, heads = call[0], call[1], call.attrs["heads"]
    fits = q.ndim == 3 and k.shape == call[2].shape and k.shape[:-1] == q.shape[:2]
    require(fits, "Queries, keys and values must be batch x tokens x features", call.operands[:3])
    require(heads > 0 and q.shape[2] % heads == 0, f"The heads must divide {q.shape[2]}", heads)
    if call.optional(3):
        pools = call[3].shape == call[4].shape and call[3].shape[2:] == k.shape[2:]
        require(pools, f"Each cache must be pages x tokens x {k.shape[2]}", call.operands[3:5])
        tables = call[5].shape[:-1] == call[6].shape == q.shape[:1]
        require(tables, "Each sequence must have a page table and a length", call.operands[5:])
    return like_float_input(call)


def _paged_work(call: Call, outputs: Outputs) -> work.Work:
    q, k, heads = call[0], call[1], call.attrs["heads"]
    batch, length, _ = q.shape
    keys, size = _cached_tokens(call) + length, q.shape[2] // heads
    return work.Attention(
        batch=batch,
        heads=heads,
        kv_heads=k.shape[2] // size,
        q_length=length,
        kv_length=keys,
        head_size=size,
        dtype=q.dtype.name,
        causal=length > 1,
        paged=keys > length,
        read_bytes=q.nbytes + 2 * batch * keys * k.shape[2] * k.dtype.itemsize,
        written_bytes=outputs[0].nbytes,
    )


@operator("PagedAttention", shape=_paged_shape, cost=Cost(_paged_work, "cube"))
def paged_attention(
    q: Array,
    k: Array,
    v: Array,
    key_pages: Array | None = None,
    value_pages: Array | None = None,
    page_tables: Array | None = None,
    lengths: Array | None = None,
    *,
    heads: int,
) -> Array:
    """New tokens attend to each other, causally, and to `lengths` cached ones.

    A sequence's row of `page_tables` lists its pages in order. The caller stores the new keys
    and values.
    """
    if key_pages is None or value_pages is None or page_tables is None or lengths is None:
        return fused_attention(q, k, v, heads=heads, causal=1)
    y, page = np.empty_like(q), key_pages.shape[1]
    room = page_tables.shape[1] * page
    for row, (table, length) in enumerate(zip(page_tables, lengths, strict=True)):
        require(0 <= length <= room, f"A sequence's pages hold from 0 to {room} tokens", length)
        token = np.arange(length)
        keys, values = (
            np.concatenate([pages[table[token // page], token % page], new[row]])[None]
            for pages, new in ((key_pages, k), (value_pages, v))
        )
        y[row] = fused_attention(q[row, None], keys, values, heads=heads, causal=1)[0]
    return y


def _expert_sizes(call: Call) -> tuple[int, int, int]:
    """The number of experts, and the inner size and the columns of each one's weights."""
    experts, first, second = call[1].shape
    return (experts, second, first) if call.attrs["transB"] else (experts, first, second)


def _grouped_shape(call: Call) -> TensorType:
    (_, inner, columns), (tokens, chosen) = _expert_sizes(call), call[2].shape
    require(call[0].shape == (tokens, inner), f"The input must be {[tokens, inner]}", call[0])
    return TensorType(common_type(call[0], call[1]), (tokens, chosen, columns))


def _grouped_work(call: Call, outputs: Outputs) -> work.Work:
    """The routing depends on data, so cost what evenly random routing is expected to touch."""
    (experts, inner, columns), (tokens, chosen) = _expert_sizes(call), call[2].shape
    picks = tokens * chosen
    used = max(round(experts * (1 - (1 - 1 / experts) ** picks)), min(chosen, experts), 1)
    return work.MatMul(
        batch=used,
        m=-(-picks // used),
        n=columns,
        k=inner,
        dtype=call[0].dtype.name,
        out_dtype=outputs[0].dtype.name,
        transpose_b=bool(call.attrs["transB"]),
        epilogue=work.Epilogue(bias=call.optional(3) is not None),
        read_bytes=call[0].nbytes + call[1].nbytes // experts * used,
        written_bytes=outputs[0].nbytes,
    )


@operator("GroupedMatMul", shape=_grouped_shape, cost=Cost(_grouped_work, "cube"))
def grouped_matmul(
    x: Array, weights: Array, choices: Array, bias: Array | None = None, *, transB: int = 0
) -> Array:
    weights = weights.mT if transB else weights
    y = np.empty((*choices.shape, weights.shape[2]), x.dtype)
    for expert in np.unique(choices):
        tokens, slots = np.nonzero(choices == expert)
        y[tokens, slots] = x[tokens] @ weights[expert] + (0 if bias is None else bias[expert])
    return y
