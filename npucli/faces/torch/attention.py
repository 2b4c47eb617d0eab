"""Fused attention: PyTorch's own entry, and torch_npu's. In those, a true mask means "hide"."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from npucli.faces.torch.fusion import fused

_ALL = 2147483647
# torch_npu's sparse_mode: 0 and 1 take the mask as it is.
_TOP_LEFT_CAUSAL, _BOTTOM_RIGHT_CAUSAL, _BAND = 2, 3, 4
_sdpa = torch.nn.functional.scaled_dot_product_attention


def _sdpa_in_parts(*args: Any) -> Tensor:
    operator = torch.ops.aten.scaled_dot_product_attention.default
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return operator._op_dk(key, *args[:6], scale=args[6], enable_gqa=args[7])


@fused("aten::scaled_dot_product_attention", draws=lambda *a: a[4] > 0, in_parts=_sdpa_in_parts)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    options = {"scale": scale, "enable_gqa": enable_gqa}
    return _sdpa(query, key, value, attn_mask, dropout_p, is_causal, **options)


@fused("npu::npu_fusion_attention", draws=lambda *args: args[5] < 1)
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    bias: Tensor | None,
    keep: float,
    scale: float,
    band: Sequence[int] | None,
    is_causal: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """On batch x heads x sequence x size. `band` has the first and last diagonal that is seen."""
    group = query.shape[1] // key.shape[1]
    key, value = (each.repeat_interleave(group, 1).float() for each in (key, value))
    scores = query.float() @ key.mT
    scores = (scores if bias is None else scores + bias) * scale
    if attn_mask is not None:
        scores = scores.masked_fill(attn_mask.bool(), -torch.inf)
    if band is not None:
        seen = scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(band[0]).tril(band[1])
        scores = scores.masked_fill(~seen, -torch.inf)
    peak = scores.detach().amax(-1, keepdim=True).nan_to_num(neginf=0.0)
    weights = (scores - peak).exp()
    total = weights.sum(-1, keepdim=True)
    weights = torch.nn.functional.dropout(weights / total.clamp_min(1e-30), 1 - keep)
    # The kernel writes each row's figures eight times, to fill a block.
    statistics = (each.detach().repeat(1, 1, 1, 8) for each in (peak, total))
    return (weights @ value).to(query.dtype), *statistics


def _split(tensor: Tensor, layout: str, heads: int) -> Tensor:
    """The tensor as batch x heads x sequence x size."""
    if "H" in layout:
        tensor, layout = tensor.unflatten(-1, (heads, -1)), layout.replace("H", "ND")
    return tensor.permute([layout.index(axis) for axis in "BNSD"])


def _joined(tensor: Tensor, layout: str) -> Tensor:
    tensor = tensor.permute(["BNSD".index(axis) for axis in layout.replace("H", "ND")])
    return tensor.flatten(2) if "H" in layout else tensor.contiguous()


def _masked(
    parts: Sequence[Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    keep: float,
    scale: float,
    mode: int,
    window: tuple[int, int],
) -> tuple[Tensor, Tensor, Tensor]:
    queries, keys = parts[0].shape[2], parts[1].shape[2]
    shift = keys - queries if mode in (_BOTTOM_RIGHT_CAUSAL, _BAND) else 0
    if mode not in range(_BAND + 1):
        raise NotImplementedError(f"sparse_mode {mode} is not simulated: use 0 to {_BAND}.")
    band = None
    # Without a mask the real kernel attends to everything, whatever the mode.
    if mask is not None and mode != 1:
        before, after = window if mode in (0, _BAND) else (_ALL, 0)
        band = [max(shift - before, -queries), min(shift + after, keys)]
    is_causal = band is not None and band[1] <= shift
    return _attend(*parts, mask if mode < 2 else None, bias, keep, scale, band, is_causal)


def _require_layout(layout: str, *known: str) -> None:
    if layout not in known:
        raise RuntimeError(f"The input_layout should be {'/'.join(known)}, but got {layout}")


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = _ALL,
    next_tockens: int = _ALL,
    inner_precise: int = 0,
    prefix: None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
) -> tuple[Any, ...]:
    if softmax_layout or any(each is not None for each in (padding_mask, prefix, sink)):
        raise NotImplementedError("padding_mask, prefix, softmax_layout or sink is not simulated.")
    layout = input_layout.upper()
    _require_layout(layout, "BSH", "SBH", "BSND", "BNSD", "TND")
    options = pse, keep_prob, scale, sparse_mode, (pre_tockens, next_tockens)
    if layout != "TND":
        kv_heads = head_num * key.shape[-1] // query.shape[-1]
        parts = [
            _split(query, layout, head_num),
            *(_split(t, layout, kv_heads) for t in (key, value)),
        ]
        output, peak, total = _masked(parts, atten_mask, *options)
        return _joined(output, layout), peak, total, query.new_empty(0), 0, 0, 0
    if actual_seq_qlen is None or actual_seq_kvlen is None:
        raise RuntimeError("The TND layout needs actual_seq_qlen and actual_seq_kvlen.")
    results = []
    spans = (pairwise([0, *map(int, ends)]) for ends in (actual_seq_qlen, actual_seq_kvlen))
    for (q0, q1), (k0, k1) in zip(*spans, strict=True):
        parts = [each.transpose(0, 1)[None] for each in (query[q0:q1], key[k0:k1], value[k0:k1])]
        mask = None if atten_mask is None else atten_mask[..., : q1 - q0, : k1 - k0]
        if q1 > q0:
            results.append([each[0].transpose(0, 1) for each in _masked(parts, mask, *options)])
    return *map(torch.cat, zip(*results, strict=True)), query.new_empty(0), 0, 0, 0


def npu_prompt_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    pre_tokens: int = _ALL,
    next_tokens: int = 0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
) -> Tensor:
    _require_layout(input_layout, "BSH", "BSND", "BNSD")
    parts = [_split(query, input_layout, num_heads)]
    parts += [_split(t, input_layout, num_key_value_heads or num_heads) for t in (key, value)]
    if atten_mask is not None and atten_mask.dim() == 3:
        atten_mask = atten_mask[:, None]
    window = pre_tokens, next_tokens
    output = _masked(parts, atten_mask, None, 1.0, scale_value, sparse_mode, window)[0]
    return _joined(output, input_layout)


def npu_incre_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | None = None,
    **options: Any,
) -> Tensor:
    """One new token for each sequence."""
    mask = None if atten_mask is None else atten_mask.reshape(len(atten_mask), 1, 1, -1).bool()
    if actual_seq_lengths is not None:
        keys = key.shape[options.get("input_layout", "BSH").index("S")]
        lengths = torch.tensor(actual_seq_lengths, device=key.device).view(-1, 1, 1, 1)
        beyond = torch.arange(keys, device=key.device) >= lengths
        mask = beyond if mask is None else mask | beyond
    return npu_prompt_flash_attention(query, key, value, atten_mask=mask, sparse_mode=1, **options)


def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | None = None,
    actual_seq_lengths_kv: Sequence[int] | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = _ALL,
    next_tokens: int = _ALL,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    **others: Any,
) -> tuple[Tensor, Tensor]:
    """Without a paged or quantised cache."""
    if asked := [name for name, given in others.items() if torch.is_tensor(given) or given is True]:
        raise NotImplementedError(f"npu_fused_infer_attention_score's {asked[0]} is not simulated.")
    window = pre_tokens, next_tokens
    if input_layout == "TND":
        options = None, None, atten_mask, scale, 1.0, *window, 0, None
        ends = actual_seq_lengths, actual_seq_lengths_kv
        found = npu_fusion_attention(
            query, key, value, num_heads, "TND", *options, *ends, sparse_mode
        )
        return found[0], query.new_empty(0)
    _require_layout(input_layout, "BSH", "BSND", "BNSD", "TND")
    q = _split(query, input_layout, num_heads)
    k, v = (_split(t, input_layout, num_key_value_heads or num_heads) for t in (key, value))
    if atten_mask is not None and (atten_mask.dim() == 3 or (q.shape[2], sparse_mode) == (1, 0)):
        atten_mask = atten_mask.reshape(len(atten_mask), 1, -1, atten_mask.shape[-1])
    rows, columns = (
        [*map(int, [t.shape[2]] if lengths is None else lengths)] * len(q)
        for t, lengths in ((q, actual_seq_lengths), (k, actual_seq_lengths_kv))
    )
    sizes = [(min(rows[n], q.shape[2]), columns[n]) for n in range(len(q))]
    batches = [slice(None)] if len(set(sizes)) == 1 else [slice(n, n + 1) for n in range(len(q))]
    outputs = []
    for batch, (m, n) in zip(batches, sizes, strict=False):
        mask = atten_mask
        if mask is not None:
            mask = (mask[batch] if mask.dim() == 4 and len(mask) > 1 else mask)[..., :m, :n]
        parts = q[batch, :, :m], k[batch, :, :n], v[batch, :, :n]
        output = _masked(parts, mask, None, 1.0, scale, sparse_mode, window)[0]
        short = q.shape[2] - m
        outputs.append(torch.nn.functional.pad(output, (0, 0, 0, short)) if short else output)
    whole = torch.cat(outputs) if outputs[1:] else outputs[0]
    return _joined(whole, input_layout), query.new_empty(0)
