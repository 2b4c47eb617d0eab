"""Giving each of PyTorch's operators a kernel for the device."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from npucli.catalog.pytorch import load_rules
from npucli.faces.torch import failures, native
from npucli.faces.torch.host_kernels import (
    STAND_INS,
    in_float32,
    with_long_targets,
    with_numbers_wrapped,
)
from npucli.faces.torch.kernel import Operator
from npucli.faces.torch.native import hidden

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
# Lengths and step counts may stay on the CPU.
_TAKING_CPU_TENSORS = frozenset(
    {"_ctc_loss", "_ctc_loss_backward", "_foreach_addcdiv", "_foreach_addcmul", "_foreach_copy"}
)
_WAITING_TAGS = frozenset({torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output})


@cache
def operator_of(overload: torch._ops.OpOverload) -> Operator:
    schema = overload._schema
    space, _, name = schema.name.partition("::")
    name = name.removesuffix("_") if not name.endswith("__") else name.strip("_")
    arguments = schema.arguments
    compute = STAND_INS.get(overload.name(), overload._op)
    if "convolution" in name and not schema.is_mutable:
        # The cube sums halves in float32, and most CPUs are far quicker that way too.
        compute = partial(in_float32, compute)
    if name.startswith("nll_loss"):
        compute = partial(with_long_targets, compute)
    places = [place for place, each in enumerate(arguments) if str(each.type) == "Tensor"]
    if places[1:] and not torch._C._should_allow_numbers_as_tensors(schema.name[len(space) + 2 :]):
        compute = partial(with_numbers_wrapped, compute, frozenset(places))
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


def _convolution(*args: Any) -> torch.Tensor:
    """The tracer passes this operator by, and records the next one down."""
    if torch._C._is_tracing():
        return torch._convolution(*args, False, False, True, True)
    return operator_of(torch.ops.aten.convolution.default).run(args, {})


def register(aten: torch.library.Library, own: dict[str, Callable[..., Any]]) -> None:
    """`own` has the kernels that are more than a call of the CPU's."""
    own = own | {
        "zeros": replace(operator_of(torch.ops.aten.zeros.default), compute=_zeros),
        "convolution": _convolution,
        # This keeps TransformerEncoder from making nested tensors of padded batches.
        "_nested_tensor_from_mask_left_aligned": lambda tensor, mask: False,
    }
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    composite = [
        qualified
        for qualified in registered("CompositeExplicitAutograd")
        if (name := qualified[6:].partition(".")[0]) in _WHOLE or name.startswith("_foreach_")
        if not qualified.endswith("out")
    ]
    for qualified in dict.fromkeys([*registered("CPU"), *STAND_INS, *composite]):
        space, _, name = qualified.partition("::")
        if space != "aten" or name in own:
            continue
        if name.partition(".")[0] in _DESCRIBING:
            native.use_cpu_kernel(name.encode())
        else:
            aten.m.impl(name, KEY, hidden(_lazy(qualified)), False)
    for name, kernel in own.items():
        aten.m.impl(name, KEY, hidden(kernel), False)


def fall_back(overload: torch._ops.OpOverload, *args: Any, **kwargs: Any) -> Any:
    """For operators of other libraries, such as torchvision's."""
    return operator_of(overload)(*args, **kwargs)


def refuse_layout(overload: torch._ops.OpOverload, *args: Any, **kwargs: Any) -> Any:
    raise failures.only_dense(overload.name())
