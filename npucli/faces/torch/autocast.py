"""Autocast: the listed operators get their operands in the type that is right for them."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

from npucli.catalog.pytorch import load_rules
from npucli.faces.torch.aten import overload_of
from npucli.faces.torch.native import hidden
from npucli.faces.torch.operands import tensors_in

KEY = "AutocastPrivateUse1"
_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)


def _is_eligible(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and not tensor.is_cpu


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list):
        return [_cast(each, dtype) for each in value]
    return value.to(dtype) if isinstance(value, torch.Tensor) and _is_eligible(value) else value


def _widest(args: tuple[Any, ...]) -> torch.dtype:
    dtypes = [tensor.dtype for tensor in tensors_in(args) if _is_eligible(tensor)]
    return reduce(torch.promote_types, dtypes, torch.get_autocast_dtype("npu"))


def _kernel(
    qualified: str, choose: Callable[[tuple[Any, ...]], torch.dtype], *args: Any, **kwargs: Any
) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_KEYS):
        return overload_of(qualified)(*_cast(list(args), choose(args)), **kwargs)


def register(aten: torch.library.Library) -> None:
    lists = load_rules().autocast
    policies: dict[str, Callable[[tuple[Any, ...]], torch.dtype]] = {
        **dict.fromkeys(lists.narrow, lambda args: torch.get_autocast_dtype("npu")),
        **dict.fromkeys(lists.float32, lambda args: torch.float32),
        **dict.fromkeys(lists.widest, _widest),
    }
    # CUDA's registrations say which overloads autocast applies to.
    for qualified in torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"):
        name = qualified.removeprefix("aten::")
        if choose := policies.get(name.partition(".")[0]):
            aten.impl(name, hidden(partial(_kernel, qualified, choose)), KEY)
