"""onnxruntime's attention for decoders, which also keeps their keys and values."""

import numpy as np

from npucli.ops import work
from npucli.ops.declaration import Call, Cost, Outputs, operator, require
from npucli.ops.kernels.attention import attend, rotary_embedding, split_heads
from npucli.ops.rules import like_float_input
from npucli.ops.tensors import Array, TensorType

_PAST_KEY, _TOTAL_LENGTH, _BIAS = 3, 6, 10


def _head_size(call: Call) -> int:
    heads, kv_heads = call.attrs["num_heads"], call.attrs["kv_num_heads"]
    require(kv_heads > 0 and heads % kv_heads == 0, f"The key heads must divide {heads}", kv_heads)
    # Without keys, the first operand holds queries, keys and values side by side.
    count = heads if call.optional(1) else heads + 2 * kv_heads
    fits = call[0].ndim == 3 and call[0].shape[2] % count == 0
    require(fits, f"The query must be batch x tokens x {count} heads", call[0])
    return int(call[0].shape[2] // count)


def _shape(call: Call) -> list[TensorType]:
    dtype, size, kv_heads = (
        like_float_input(call).dtype,
        _head_size(call),
        call.attrs["kv_num_heads"],
    )
    batch, length, _ = call[0].shape
    for new in filter(None, call.inputs[1:3]):
        wanted = batch, length, kv_heads * size
        require(new.shape == wanted, f"Keys and values must be {list(wanted)}", new)
    room = int(call[_TOTAL_LENGTH].known().item())
    for past in filter(None, call.inputs[3:5]):
        fits = past.shape[:2] + past.shape[3:] == (batch, kv_heads, size)
        require(fits, f"The past must be {batch} x {kv_heads} x tokens x {size}", past)
        room = max(room, past.shape[2])
    present = TensorType(dtype, (batch, kv_heads, room, size))
    return [TensorType(dtype, (batch, length, call.attrs["num_heads"] * size)), present, present]


def _work(call: Call, outputs: Outputs) -> work.Work:
    batch, length, _ = call[0].shape
    past, total = call.optional(_PAST_KEY), call[_TOTAL_LENGTH].value
    keys = length + (past.shape[2] if past else 0) if total is None else int(total.item())
    window = call.attrs["local_window_size"]
    return work.Attention(
        batch=batch,
        heads=call.attrs["num_heads"],
        kv_heads=call.attrs["kv_num_heads"],
        q_length=length,
        kv_length=min(keys, window + length - 1) if window > 0 else keys,
        head_size=_head_size(call),
        dtype=call[0].dtype.name,
        causal=length > 1,
        masked=call.optional(_BIAS) is not None,
        read_bytes=sum(operand.nbytes for operand in filter(None, call.inputs[:5])),
        written_bytes=sum(output.nbytes for output in outputs),
    )


@operator(
    "com.microsoft.GroupQueryAttention",
    shape=_shape,
    cost=Cost(_work, "cube"),
    only={"qk_output": (0,)},
)
def group_query_attention(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    last_places: Array | None = None,
    total_length: Array | None = None,
    cos: Array | None = None,
    sin: Array | None = None,
    positions: Array | None = None,
    bias: Array | None = None,
    sinks: Array | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Array, Array, Array]:
    """`last_places` is each sequence's length less one. A first prompt is padded on the right."""
    if last_places is None or total_length is None:
        raise ValueError("it needs the sequences' lengths")
    (batch, length, _), total = query.shape, int(total_length.item())
    if key is None or value is None:
        packed = split_heads(query, num_heads + 2 * kv_num_heads)
        q, k, v = np.split(packed, [num_heads, num_heads + kv_num_heads], 1)
    else:
        q, k, v = (
            split_heads(query, num_heads),
            *(split_heads(x, kv_num_heads) for x in (key, value)),
        )
    ends = last_places.reshape(batch) + 1
    starts = np.zeros_like(ends) if length == total else ends - length
    held = 0 if past_key is None else past_key.shape[2]
    fits = 0 <= starts.min() <= starts.max() <= held and ends.max() <= total >= length
    require(
        fits, f"Each length must be {length} new tokens and up to {held} past ones", ends.tolist()
    )
    if do_rotary:
        if cos is None or sin is None:
            raise ValueError("do_rotary needs the tables of cosines and sines")
        places = starts[:, None] + np.arange(length) if positions is None else positions
        how = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * cos.shape[1]}
        q, k = (rotary_embedding(x, cos, sin, places, **how) for x in (q, k))
    keys, values = (
        np.zeros((batch, kv_num_heads, max(held, total), q.shape[3]), q.dtype) for _ in "kv"
    )
    if sinks is None and smooth_softmax == 1:
        sinks = np.zeros(num_heads, q.dtype)
    y = np.empty((batch, length, num_heads * q.shape[3]), q.dtype)
    for item, start in enumerate(starts.tolist()):
        end = start + length
        for present, past, new in (keys, past_key, k), (values, past_value, v):
            if past is not None:
                present[item, :, :start] = past[item, :, :start]
            present[item, :, start:end] = new[item]
        mask = _mask(start, end, local_window_size, q)
        if bias is not None:
            mask = (0 if mask is None else mask) + bias[item % len(bias), :, :, :end]
        operands = (
            q[item] * (scale or q.shape[3] ** -0.5),
            keys[item, :, :end],
            values[item, :, :end],
        )
        attend(*operands, mask, split_heads(y, num_heads)[item], softcap=softcap, sinks=sinks)
    return y, keys, values


def _mask(start: int, end: int, window: int, like: Array) -> Array | None:
    if end - start == 1 and not 0 < window < end:
        return None
    ahead = np.arange(end) - np.arange(start, end)[:, None]
    hidden = (ahead > 0) | (ahead <= -window) if window > 0 else ahead > 0
    return np.where(hidden, -np.inf, 0).astype(like.dtype)[None]
