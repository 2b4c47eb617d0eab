"""Where a CPU kernel must be called in another way than the device's was."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from npucli.faces.torch import native

_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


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
    """Widen the operands that have the type of the first, and narrow the results again."""
    dtype = args[0].dtype

    def cast(source: torch.dtype, target: torch.dtype, value: Any) -> Any:
        return tree_map_only(
            torch.Tensor, lambda t: t.to(target) if t.dtype is source else t, value
        )

    # An operand of another type is an error, which the kernel should see as it is.
    if any(isinstance(each, torch.Tensor) and each.dtype is torch.float32 for each in args):
        return compute(*args, **kwargs)
    return cast(torch.float32, dtype, compute(*cast(dtype, torch.float32, args), **kwargs))
