"""Several element-wise operators as one kernel, whose intermediate values stay on the chip."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from npucli.ops import work
from npucli.ops.costs import elementwise_work
from npucli.ops.declaration import Call, Cost, Outputs, bind, once_per_call, operator, require
from npucli.ops.epilogue import activation_of
from npucli.ops.rounding import round_to
from npucli.ops.tensors import FLOAT32, Array, DType, TensorType, is_half, widen

# (operator, opset, attributes, slots). Slots number the chain's inputs and then the steps'
# results; -1 is an optional operand that is left out.
Step = Sequence[Any]


@once_per_call
def _bind_steps(call: Call) -> list[tuple[Call, TensorType]]:
    require(call.attrs["steps"], "A chain must have a step", "none")
    types, calls = list(call.inputs), []
    for name, opset, attrs, slots in call.attrs["steps"]:
        step = bind(name, opset, [None if slot < 0 else types[slot] for slot in slots], attrs)
        require(step.operator.elementwise, "A chain's steps must be element-wise", name)
        [result] = step.infer()
        step = step.choose(call.prefer)
        calls.append((step, result))
        types.append(result)
    return calls


def inner_calls(call: Call) -> list[Call]:
    """What a fused kernel applies to each element: a chain's steps, or a product's activation."""
    if call.operator.name == "FusedElementwise":
        return [step for step, _ in _bind_steps(call)]
    activation = activation_of(call) if "activation_attrs" in call.attrs else None
    return [activation] if activation else []


@once_per_call
def has_half_step(call: Call) -> bool:
    return any(is_half(result.dtype) for _, result in _bind_steps(call))


def _work(call: Call, outputs: Outputs) -> work.Work:
    passes = (step.operator.cost.passes for step, _ in _bind_steps(call))
    return elementwise_work(call, outputs, sum(filter(None, passes), work.Passes()))


def step_results(
    call: Call, inputs: Sequence[Array], out: Array | None = None
) -> Iterator[tuple[Array, DType]]:
    """Each step's result before it is rounded, and the type that the next steps see it in."""
    values, steps = list(inputs), call.attrs["steps"]
    for (step, result), (*_, slots) in zip(_bind_steps(call), steps, strict=True):
        last = len(values) == len(inputs) + len(steps) - 1
        operands = [None if slot < 0 else values[slot] for slot in slots]
        [value] = step.run(*operands, out=out if last else None)
        # A cast to half precision has rounded already, so its operand is the value before.
        narrows = step.operator.name == "Cast" and is_half(result.dtype)
        yield values[slots[0]].astype(FLOAT32, copy=False) if narrows else value, result.dtype
        # The vector unit keeps each intermediate in UB in the step's own type.
        values.append(round_to(widen(value), result.dtype) if is_half(result.dtype) else value)


@operator(
    "FusedElementwise", shape=lambda call: _bind_steps(call)[-1][1], cost=Cost(_work, "vector")
)
def chain(*inputs: Array, steps: Sequence[Step], call: Call, out: Array | None = None) -> Array:
    return next(islice(step_results(call, inputs, out), len(steps) - 1, None))[0]
