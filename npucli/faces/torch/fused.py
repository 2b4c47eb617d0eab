"""The common fused operators of torch_npu, and the cells that PyTorch's recurrent layers need."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from npucli.faces.torch import attention
from npucli.faces.torch.fusion import fused

_ND_FORMAT = 2


def _rms_norm(x: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    wide = x.float()
    inverse = (wide.square().mean(list(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return (wide * inverse * gamma).to(x.dtype), inverse.detach()


@fused("npu::npu_rms_norm")
def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    return _rms_norm(self, gamma, epsilon)


@fused("npu::npu_add_rms_norm")
def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> Any:
    total = x1 + x2
    return *_rms_norm(total, gamma, epsilon), total


def npu_gemma_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> Any:
    return npu_rms_norm(self, gamma + 1, epsilon)


@fused("npu::npu_swiglu")
def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    gate, up = self.float().chunk(2, dim)
    return (functional.silu(gate) * up).to(self.dtype)


@fused("npu::npu_rotary_mul")
def npu_rotary_mul(input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half") -> Tensor:
    wide = input.float()
    if rotary_mode == "half":
        first, second = wide.chunk(2, -1)
        turned = torch.cat([-second, first], -1)
    elif rotary_mode == "interleave":
        turned = torch.stack([-wide[..., 1::2], wide[..., ::2]], -1).flatten(-2)
    else:
        raise RuntimeError(f"rotary_mode should be half or interleave, but got {rotary_mode}")
    return (wide * r1 + turned * r2).to(input.dtype)


def npu_apply_rotary_pos_emb(
    query: Tensor,
    key: Tensor,
    cos: Tensor,
    sin: Tensor,
    layout: str = "BSND",
    rotary_mode: str = "half",
) -> tuple[Tensor, ...]:
    """In place. `cos` and `sin` broadcast over the heads in any layout."""
    return tuple(each.copy_(npu_rotary_mul(each, cos, sin, rotary_mode)) for each in (query, key))


@fused("npu::npu_gelu")
def npu_gelu(self: Tensor, approximate: str = "none") -> Tensor:
    return functional.gelu(self, approximate=approximate)


@fused("npu::npu_fast_gelu")
def npu_fast_gelu(self: Tensor) -> Tensor:
    return self * torch.sigmoid(1.702 * self)


@fused("npu::npu_scaled_masked_softmax")
def npu_scaled_masked_softmax(
    x: Tensor, mask: Tensor, scale: float = 1.0, fixed_triu_mask: bool = False
) -> Tensor:
    hidden = x.new_ones(x.shape[-2:], dtype=torch.bool).triu(1) if fixed_triu_mask else mask.bool()
    return (x.float() * scale).masked_fill(hidden, -10000.0).softmax(-1).to(x.dtype)


def npu_grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    bias: Sequence[Tensor] | None = None,
    group_list: Tensor | Sequence[int] | None = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
) -> list[Tensor]:
    """A product for each expert. `group_list` has their last rows, or with type 1 their counts."""
    sizes = [] if group_list is None else torch.as_tensor(group_list).tolist()
    if group_list_type == 0:
        sizes = [end - start for start, end in zip([0, *sizes], sizes, strict=False)]
    if group_type == 2:  # The groups lie along the axis that is summed: a weight's gradient.
        pairs = zip(x[0].split(sizes, 1), weight[0].split(sizes), strict=True)
        return [torch.stack([a @ b for a, b in pairs])]
    rows = x[0][: sum(sizes)].split(sizes) if sizes and len(x) == 1 else x
    matrices = [each for given in weight for each in (given if given.dim() == 3 else [given])]
    results = [a @ b for a, b in zip(rows, matrices, strict=True)]
    if bias:
        addends = [each for given in bias for each in (given if given.dim() == 2 else [given])]
        results = [result + each for result, each in zip(results, addends, strict=True)]
    return [torch.cat(results)] if split_item >= 2 else results


def npu_moe_token_permute(tokens: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """The tokens in the order of their experts, and where each choice went."""
    order = indices.flatten().argsort(stable=True)
    return tokens[order // (indices.numel() // len(tokens))], order.argsort().int()


def npu_moe_token_unpermute(
    permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None = None
) -> Tensor:
    tokens = permuted_tokens[sorted_indices]
    if probs is None:
        return tokens
    return (tokens.unflatten(0, probs.shape) * probs[..., None]).sum(1).to(tokens.dtype)


def npu_moe_gating_top_k_softmax(x: Tensor, finished: Tensor | None = None, k: int = 1) -> Any:
    shares, experts = x.softmax(-1).topk(k)
    if finished is not None:
        experts = experts.masked_fill(finished[..., None], x.shape[-1])
    rows = torch.arange(experts.numel(), dtype=torch.int32, device=x.device)
    return shares, experts.int(), rows.view(k, -1).T.reshape(experts.shape)


@fused("npu::npu_dynamic_quant")
def npu_dynamic_quant(input: Tensor, smooth_scales: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """To int8, with a scale for each row."""
    wide = input.float() if smooth_scales is None else input.float() * smooth_scales
    scale = wide.abs().amax(-1) / 127
    return (wide / scale[..., None]).nan_to_num().round().to(torch.int8), scale


@fused("npu::npu_quant_matmul")
def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    if not scale.is_floating_point():
        raise NotImplementedError("A scale packed in int64 is not simulated: give it as floats.")
    # An integer bias joins the sums, and any other the scaled result.
    early, late = (0, 0) if bias is None else (0, bias) if bias.is_floating_point() else (bias, 0)
    result = (x1.double() @ x2.double() + early) * scale
    if pertoken_scale is not None:
        result = result * pertoken_scale[..., None]
    result = result + late + (0 if offset is None else offset)
    if output_dtype in (None, torch.int8):
        return result.round().clamp(-128, 127).to(torch.int8)
    return result.to(output_dtype)


def npu_silu(self: Tensor) -> Tensor:
    return functional.silu(self)


def npu_confusion_transpose(
    self: Tensor, perm: Sequence[int], shape: Sequence[int], transpose_first: bool
) -> Tensor:
    if transpose_first:
        return self.permute(perm).reshape(shape)
    return self.reshape(shape).permute(perm).contiguous()


def npu_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.linear(input, weight, bias)


def npu_dtype_cast(self: Tensor, dtype: torch.dtype) -> Tensor:
    return self.to(dtype)


def npu_format_cast(self: Tensor, acl_format: int) -> Tensor:
    """A format changes no value, and the cost of each kernel has its own layout in it."""
    return self


def get_npu_format(self: Tensor) -> int:
    return _ND_FORMAT


def _gates(count: int, gates: Tensor, bias: Tensor | None) -> Sequence[Tensor]:
    return (gates if bias is None else gates + bias).chunk(count, 1)


def _lstm_cell(
    inputs: Tensor,
    hidden: Tensor,
    cell: Tensor,
    bias: Tensor | None = None,
    more: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = inputs + hidden if more is None else inputs + hidden + more
    enter, forget, new, leave = _gates(4, gates, bias)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    inputs: Tensor,
    hidden: Tensor,
    state: Tensor,
    bias: Tensor | None = None,
    more: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    given, kept = _gates(3, inputs, bias), _gates(3, hidden, more)
    reset, update = (given[0] + kept[0]).sigmoid(), (given[1] + kept[1]).sigmoid()
    new = (given[2] + reset * kept[2]).tanh()
    return new + update * (state - new), inputs


# ATen's operators whose kernels here take care of their own gradients.
DIFFERENTIABLE: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": attention.scaled_dot_product_attention,
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
}
# What `torch_npu` and `torch.ops.npu` have.
OPERATORS: dict[str, Callable[..., Any]] = {
    name: function
    for name, function in (vars(attention) | globals()).items()
    if name.startswith("npu_")
} | {"fast_gelu": npu_fast_gelu, "get_npu_format": get_npu_format}
