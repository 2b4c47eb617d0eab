"""Giving each of PyTorch's operators a kernel for the device."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from npucli.catalog.pytorch import load_rules
from npucli.faces.torch import native
from npucli.faces.torch.kernel import Operator

KEY = "PrivateUse1"

# Their CPU kernels only describe memory, and serve any device.
_DESCRIBING = frozenset(
    {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"}
    | {"resize_", "set_", "is_set_to"}
)
# PyTorch makes these of other operators, and CANN has one kernel for each.
_WHOLE = frozenset(
    {"convolution", "_convolution", "convolution_backward", "clone", "embedding", "stack", "repeat"}
    | {"constant_pad_nd", "slice_backward", "select_backward", "logsumexp", "_grouped_mm", "abs"}
    | {"arange", "linspace", "logspace", "eye", "ones", "full", "scalar_tensor", "randperm"}
    | {"rand", "randn", "randint", "rand_like", "randn_like", "randint_like", "normal", "bernoulli"}
    | {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "masked_fill"}
)
# Indices, lengths and step counts may stay on the CPU.
_TAKING_CPU_TENSORS = frozenset(
    {"index", "_index_put_impl", "_ctc_loss", "_ctc_loss_backward"}
    | {"_foreach_addcdiv", "_foreach_addcmul", "_foreach_copy"}
)
_WAITING_TAGS = frozenset({torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output})
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_HALVES = (torch.float16, torch.bfloat16)


@cache
def operator_of(overload: torch._ops.OpOverload) -> Operator:
    schema = overload._schema
    space, _, name = schema.name.partition("::")
    name = name.removesuffix("_") if not name.endswith("__") else name.strip("_")
    arguments = schema.arguments
    compute = overload._op
    if "convolution" in name and not schema.is_mutable:
        compute = partial(_in_float32, compute)
    places = [place for place, each in enumerate(arguments) if str(each.type) == "Tensor"]
    if places[1:] and not torch._C._should_allow_numbers_as_tensors(schema.name[len(space) + 2 :]):
        compute = partial(_with_numbers_wrapped, compute, frozenset(places))
    return Operator(
        label=overload.name(),
        name=name,
        compute=compute,
        parameters={each.name: each.default_value for each in arguments},
        written=[(place, each.name) for place, each in enumerate(arguments) if each.is_write],
        is_random=torch.Tag.nondeterministic_seeded in overload.tags,
        waits=name != "index" and not _WAITING_TAGS.isdisjoint(overload.tags),
        takes_cpu_tensors=name in _TAKING_CPU_TENSORS or space != "aten",
        falls_back=space != "aten" or load_rules().falls_back(name),
    )


def _with_numbers_wrapped(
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


def _in_float32(compute: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The cube sums halves in float32, and most CPUs are far quicker that way too."""
    dtype = args[0].dtype
    if dtype not in _HALVES or any(isinstance(a, torch.Tensor) and a.dtype != dtype for a in args):
        return compute(*args, **kwargs)
    found = compute(*(a.float() if isinstance(a, torch.Tensor) else a for a in args), **kwargs)
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda t: t.to(dtype), found)


def overload_of(qualified: str) -> torch._ops.OpOverload:
    space, _, rest = qualified.partition("::")
    name, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, space), name), overload or "default")


def _lazy(qualified: str) -> Callable[..., Any]:
    """There are two thousand operators, and a script uses a hundred."""
    run: Callable[..., Any] | None = None

    def kernel(*args: Any, **kwargs: Any) -> Any:
        nonlocal run
        run = run or operator_of(overload_of(qualified)).run
        return run(args, kwargs)

    return kernel


def _zeros(size: list[int], **options: Any) -> torch.Tensor:
    """The device's new memory is zero already, and so the host need not touch it."""
    return torch.empty(size, dtype=options.get("dtype"), device="meta")


def register(aten: torch.library.Library, own: dict[str, Callable[..., Any]]) -> None:
    """`own` has the kernels that are more than a call of the CPU's."""
    own = own | {"zeros": replace(operator_of(torch.ops.aten.zeros.default), compute=_zeros)}
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    composite = [
        qualified
        for qualified in registered("CompositeExplicitAutograd")
        if (name := qualified[6:].partition(".")[0]) in _WHOLE or name.startswith("_foreach_")
        if not qualified.endswith("out")
    ]
    for qualified in dict.fromkeys([*registered("CPU"), *composite]):
        space, _, name = qualified.partition("::")
        if space != "aten" or name in own:
            continue
        if name.partition(".")[0] in _DESCRIBING:
            native.use_cpu_kernel(name.encode())
        else:
            aten.m.impl(name, KEY, _lazy(qualified), False)
    for name, kernel in own.items():
        aten.m.impl(name, KEY, kernel, False)


def fall_back(overload: torch._ops.OpOverload, *args: Any, **kwargs: Any) -> Any:
    """For operators of other libraries, such as torchvision's."""
    return operator_of(overload)(*args, **kwargs)
