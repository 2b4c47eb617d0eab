"""`--no-values`: tensors of real numbers get their shapes and their device memory, and no values.

They read as zeros, and take none of the host's memory. Integers, booleans and single numbers are
still computed, since scripts steer by them.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map

from npucli.faces.torch.operands import Operands, tensors_in

NEEDS_VALUES = object()
# Below this, a CPU tensor is computed as usual: it may be data that the script needs.
_LARGE_ELEMENTS = 1 << 16
# What builds, loads and converts a model's weights on the CPU.
_FILLS = ("uniform_", "normal_", "zero_", "fill_.Scalar", "copy_")


def lacks_values(tensor: torch.Tensor) -> bool:
    return tensor.numel() > 1 and (tensor.is_floating_point() or tensor.is_complex())


def _as_meta(value: Any) -> Any:
    if isinstance(value, torch.device):
        return torch.device("meta")
    if not isinstance(value, torch.Tensor):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def outline(
    compute: Callable[..., Any],
    operands: Operands,
    written: list[torch.Tensor],
    known: dict[object, Any],
    args: list[Any],
    kwargs: dict[str, Any],
) -> Any:
    """The result as meta tensors and output arguments, or NEEDS_VALUES."""
    is_unknown = any(map(lacks_values, operands.views))
    if written and written[0] is next(iter(operands.views), None) and "out" not in kwargs:
        returned = None if isinstance(args[0], list) else args[0]
        return returned if is_unknown else NEEDS_VALUES
    if (key := tuple(operands.reals)) not in known or written:
        meta_args, meta_kwargs = tree_map(_as_meta, (args, kwargs))
        try:
            known[key] = compute(*meta_args, **meta_kwargs)
        except (NotImplementedError, RuntimeError):  # Its shape depends on data, or it is wrong.
            known[key] = NEEDS_VALUES
    found = known[key]
    results = tensors_in(found)
    if not results or not (is_unknown or any(map(lacks_values, results))):
        return NEEDS_VALUES
    # An `out` argument is given by name. Others that are written, as running means are, stay.
    if not any(each is view for each in tensors_in([*kwargs.values()]) for view in written):
        return found
    for view, result in zip(written, results, strict=False):
        view.resize_(result.shape)
    return written[0] if isinstance(found, torch.Tensor) else tuple(written)


def spare_the_host(library: torch.library.Library) -> None:
    """Also skip the filling of large CPU tensors, so that a model may be built before it moves."""
    for name in _FILLS:
        usual = torch.library.get_kernel(f"aten::{name}", "CPU").call_boxed
        kernel = partial(_copy if name == "copy_" else _fill, usual)
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns of any override.
            library.impl(name, kernel, "CPU", with_keyset=True, allow_override=True)


def _fill(usual: Callable[..., Any], keys: Any, tensor: torch.Tensor, *args: Any, **kw: Any) -> Any:
    if tensor.numel() >= _LARGE_ELEMENTS and tensor.is_floating_point():
        return tensor
    return usual(keys, tensor, *args, **kw)


def _copy(
    usual: Callable[..., Any], keys: Any, tensor: torch.Tensor, source: Any, *rest: bool
) -> Any:
    # Where PyTorch had wrapped a number in a tensor, Python is given the number.
    if not isinstance(source, torch.Tensor):
        return tensor.fill_(source)
    return _fill(usual, keys, tensor, source, *rest)
