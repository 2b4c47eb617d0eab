"""From a PyTorch operator to the work of its kernels, by the cost rules of `npucli.ops`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import torch
from msgspec.structs import replace

from npucli.catalog.pytorch import load_rules
from npucli.compiler import ir
from npucli.compiler.kernels import Kernel
from npucli.ops import work
from npucli.ops.registry import LATEST_OPSET, Call, find, operators
from npucli.ops.tensors import DType, TensorType


@dataclass(frozen=True)
class Operation:
    """One call, with its tensors as CPU tensors."""

    # As in `state/pytorch.toml`.
    name: str
    arguments: Mapping[str, Any]
    inputs: Sequence[torch.Tensor]
    outputs: Sequence[torch.Tensor]

    def __getitem__(self, name: str) -> Any:
        return self.arguments.get(name)

    @property
    def traffic(self) -> dict[str, Any]:
        return {
            "read_bytes": sum(map(footprint, self.inputs)),
            "written_bytes": sum(map(footprint, self.outputs)),
        }


# A kernel's type, or "" for the operator's own name, and its work.
Step = tuple[str, work.Work]
Rule = Callable[[Operation], Iterator[Step]]


def footprint(tensor: torch.Tensor) -> int:
    """Its bytes, of which an expanded axis has no more."""
    sizes = (
        size if step else min(size, 1)
        for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return math.prod(sizes) * tensor.itemsize


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@cache
def _dtype(dtype: torch.dtype) -> DType:
    name = dtype_name(dtype)
    return np.dtype(getattr(np, name, None) or getattr(ml_dtypes, name, f"u{dtype.itemsize}"))


def typed(tensor: torch.Tensor, *shape: int) -> TensorType:
    return TensorType(_dtype(tensor.dtype), shape or tuple(tensor.shape))


def like(name: str, inputs: Sequence[TensorType], output: TensorType, **attrs: Any) -> Step:
    """The work of one of our operators on these operands."""
    operator = find(name)
    call = Call(operator, LATEST_OPSET, tuple(inputs), {**operator.attributes, **attrs}, 1)
    return name, call.work([output])


def with_traffic(step: Step, call: Operation) -> Step:
    """The step, as it reads and writes all of the call's tensors."""
    return step[0], replace(step[1], **call.traffic)


@cache
def _namesakes() -> dict[str, str]:
    return {each.name.lower(): each.name for each in operators() if each.elementwise}


def elementwise(call: Operation) -> Iterator[Step]:
    """Also for an operator that nothing more is known of: one pass over its largest tensor."""
    stem = call.name.removeprefix("_foreach_").removesuffix("_backward")
    namesake = _namesakes().get(stem.replace("_", ""))
    chain = load_rules().costed_as.get(stem) or [namesake or "Mul"]
    passes = sum((find(name).cost.passes or work.Passes(1) for name in chain), work.Passes())
    tensors = [*call.inputs[:1], *call.outputs]
    elements = max(tensor.numel() for tensor in (*call.inputs, *call.outputs))
    if isinstance(call["self"], list):
        elements = sum(tensor.numel() for tensor in call["self"])
    widest = typed(max(tensors, key=lambda tensor: tensor.itemsize), elements)
    _, found = like("Cast" if chain[0] == "Cast" else "Mul", [widest], widest)
    if isinstance(found, work.Vector):
        found = replace(found, passes=passes)
    is_exact = stem == call.name and len(chain) == 1 and (namesake or chain[0] != "Mul")
    yield with_traffic((chain[0] if is_exact else "", found), call)


def on_host(call: Operation) -> Iterator[Step]:
    elements = max(tensor.numel() for tensor in (*call.inputs, *call.outputs))
    yield "", work.Host(operations=elements, **call.traffic)


def kernels_of(call: Operation, label: str, rule: Rule) -> list[Kernel]:
    """`label` is PyTorch's own name for the operator."""
    if not any(tensor.numel() for tensor in call.outputs or call.inputs):
        return []
    # With nothing to read, an operator only fills its result.
    steps = rule(call) if all(tensor.numel() for tensor in call.inputs[:1]) else elementwise(call)
    own_type = "".join(word.capitalize() for word in call.name.split("_"))
    inputs, outputs = _described("in", call.inputs), _described("out", call.outputs)
    return [Kernel(label, kind or own_type, found, inputs, outputs) for kind, found in steps]


def _described(prefix: str, tensors: Sequence[torch.Tensor]) -> tuple[ir.Tensor, ...]:
    # An optimiser's operator has thousands, and a report has no use for them all.
    shown = enumerate(tensors[:8])
    return tuple(ir.Tensor(f"{prefix}{n}", _dtype(t.dtype), tuple(t.shape)) for n, t in shown)
