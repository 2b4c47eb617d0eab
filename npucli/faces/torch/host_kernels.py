"""Where the CPU's kernel must be called in another way than a device's, or there is none."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from npucli.faces.torch import native

_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_HALVES = (torch.float16, torch.bfloat16)


def with_numbers_wrapped(
    compute: Callable[..., Any], places: frozenset[int], *args: Any, **kwargs: Any
) -> Any:
    """PyTorch unwraps a number on its way to a Python kernel, and few operators take it back."""
    if _NUMBERS.keys().isdisjoint(map(type, args)):
        return compute(*args, **kwargs)
    given = list(args)
    for place, value in enumerate(args):
        if place in places and type(value) in _NUMBERS:
            given[place] = torch.scalar_tensor(value, dtype=_NUMBERS[type(value)], device="cpu")
            native.mark_as_number(given[place]._cdata)
    return compute(*given, **kwargs)


def in_float32(compute: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Widen operands in half precision, and narrow the results again."""
    dtypes = {a.dtype for a in args if isinstance(a, Tensor) and a.is_floating_point()}
    # Operands of two types are an error, which the kernel should see as it is.
    if len(dtypes) != 1 or (half := dtypes.pop()) not in _HALVES:
        return compute(*args, **kwargs)
    found = compute(*_cast(args, half, torch.float32), **kwargs)
    return _cast(found, torch.float32, half)


def with_long_targets(compute: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A device takes classes as int32 too, and ported scripts cast them so for speed."""
    return compute(*_cast(args, torch.int32, torch.int64), **kwargs)


def _cast(value: Any, source: torch.dtype, target: torch.dtype) -> Any:
    return tree_map_only(Tensor, lambda t: t.to(target) if t.dtype is source else t, value)


def _histc(x: Tensor, *bins: Any) -> Tensor:
    """A device also counts integers, as mixtures of experts ask it to."""
    wide = x if x.dtype is torch.float32 else x.double()
    return torch.histc(wide, *bins).to(x.dtype)


def _channels(x: Tensor, *values: Tensor) -> list[Tensor]:
    return [each.view(-1, *[1] * (x.dim() - 2)) for each in values]


def _other_axes(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(x.float(), _other_axes(x), correction=0)
    return mean, (variance + eps).rsqrt()


def _gathered_stats(
    x: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    total = counts.float().sum()
    shares = counts.float()[:, None] / total
    mean = (means * shares).sum(0)
    variance = ((invstds**-2 - eps + (means - mean).square()) * shares).sum(0)
    for running, new in (running_mean, mean), (running_var, variance * total / (total - 1)):
        if running is not None:
            running.lerp_(new.to(running.dtype), momentum)
    return mean, (variance + eps).rsqrt()


def _normalized(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    mean, scale = _channels(x, mean, invstd if weight is None else invstd * weight)
    return ((x - mean) * scale + (0 if bias is None else _channels(x, bias)[0])).to(x.dtype)


def _gradient_sums(
    gradient: Tensor, x: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor, ...]:
    total = gradient.float().sum(_other_axes(x))
    product = (gradient * (x - _channels(x, mean)[0])).sum(_other_axes(x))
    dtype = mean.dtype if weight is None else weight.dtype
    return total, product, (product * invstd).to(dtype), total.to(dtype, copy=True)


def _input_gradient(
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    total: Tensor,
    product: Tensor,
    counts: Tensor,
) -> Tensor:
    count, scale = counts.sum(), invstd if weight is None else invstd * weight
    mean, shift, slope, scale = _channels(
        x, mean, total / count, product * invstd**2 / count, scale
    )
    return ((gradient - shift - (x - mean) * slope) * scale).to(x.dtype)


# By PyTorch's name for the operator. All but the first are SyncBatchNorm's.
STAND_INS: dict[str, Callable[..., Any]] = {
    "aten::histc": _histc,
    "aten::batch_norm_stats": _stats,
    "aten::batch_norm_gather_stats_with_counts": _gathered_stats,
    "aten::batch_norm_elemt": _normalized,
    "aten::batch_norm_backward_reduce": _gradient_sums,
    "aten::batch_norm_backward_elemt": _input_gradient,
}
