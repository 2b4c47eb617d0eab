"""Making one kernel, with one more for its gradient, of a function that is written in PyTorch."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import torch

from npucli.faces.torch import generators
from npucli.faces.torch.kernel import Operator
from npucli.faces.torch.operands import tensors_in

Function = Callable[..., Any]


def fused(
    label: str, *, draws: Callable[..., bool] | None = None, in_parts: Function | None = None
) -> Callable[[Function], Function]:
    """`draws` says, from the arguments, whether a call uses random numbers.

    `in_parts` is what a tracer is shown, if not the function itself.
    """

    def decorate(function: Function) -> Function:
        signature, name = inspect.signature(function), label.partition("::")[2]
        parameters = dict.fromkeys(signature.parameters)
        forward = Operator(
            label=label, name=name, compute=function, parameters=parameters, is_random=bool(draws)
        )
        backward = replace(
            forward,
            label=f"{label}_backward",
            name=f"{name}_backward",
            compute=partial(_gradients, function),
            is_random=False,
        )
        defaults = [each.default for each in signature.parameters.values()]
        required = defaults.count(inspect.Parameter.empty)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if kwargs or len(args) < required:
                bound = signature.bind(*args, **kwargs)
                bound.apply_defaults()
                args = bound.args
            args = (*args, *defaults[len(args) :])
            tensors = tensors_in(args)
            if _is_traced(tensors):
                return (in_parts or function)(*args)
            if all(tensor.is_meta for tensor in tensors):
                return function(*args)
            if all(tensor.is_cpu for tensor in tensors):
                raise NotImplementedError(
                    f"Could not run '{label}' with arguments from the 'CPU' backend."
                )
            if not torch.is_grad_enabled() or not any(t.requires_grad for t in tensors):
                return forward(*args)
            generator = generators.of_device(tensors[0].get_device())
            drawn = generator.clone_state() if draws and draws(*args) else None
            return _Differentiable.apply(forward, backward, drawn, *args)

        return call

    return decorate


def _is_traced(tensors: list[torch.Tensor]) -> bool:
    """Whether PyTorch follows each operator, or the tensors have no memory of their own."""
    return (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or any(torch._C._dispatch_keys(t).has(torch._C.DispatchKey.Python) for t in tensors)
    )


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, forward: Operator, backward: Operator, drawn: Any, *args: Any) -> Any:
        context.backward_operator, context.drawn = backward, drawn
        context.plain = [None if isinstance(each, torch.Tensor) else each for each in args]
        context.save_for_backward(*(a if isinstance(a, torch.Tensor) else None for a in args))
        context.set_materialize_grads(False)
        return forward(*args)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *incoming: torch.Tensor | None) -> Any:
        pairs = zip(context.saved_tensors, context.plain, strict=True)
        args = [plain if tensor is None else tensor for tensor, plain in pairs]
        wanted, drawn = context.needs_input_grad[3:], context.drawn
        # The same numbers again, for the same elements to be dropped.
        with generators.drawing_from(drawn.clone_state()) if drawn else nullcontext():
            found = context.backward_operator(*args, incoming=incoming, wanted=wanted)
        return None, None, None, *found


def _gradients(
    function: Function, *args: Any, incoming: list[torch.Tensor | None], wanted: list[bool]
) -> list[torch.Tensor | None]:
    """By computing the function again, as a fused kernel does."""
    leaves = [a.detach().requires_grad_() if w else a for a, w in zip(args, wanted, strict=True)]
    with torch.enable_grad():
        results = tensors_in(function(*leaves))
    given = [(r, g) for r, g in zip(results, incoming, strict=True) if g is not None]
    given = [(result, gradient) for result, gradient in given if result.requires_grad]
    if not given:
        return [None] * len(args)
    sources = [leaf for leaf, wants in zip(leaves, wanted, strict=True) if wants]
    outputs, gradients = zip(*given, strict=True)
    found = iter(torch.autograd.grad(outputs, sources, gradients, materialize_grads=True))
    # A gradient may be the incoming one itself, which already has a block of device memory.
    return [next(found).clone() if wants else None for wants in wanted]
