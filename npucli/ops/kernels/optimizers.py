"""The updates of a training step.

Each takes the learning rate and the step's number, then all the weights, all their gradients and
each kind of state in turn. It gives the new weights, then the new states in the same order.
"""

from collections.abc import Callable, Sequence

import numpy as np

from npucli.ops import work
from npucli.ops.costs import traffic
from npucli.ops.declaration import Call, Cost, Kernel, Outputs, operator, require
from npucli.ops.tensors import Array, TensorType


def _optimizer(
    name: str, states: int, passes: work.Passes, **only: Sequence[str]
) -> Callable[[Kernel], Kernel]:
    def shape(call: Call) -> list[TensorType]:
        count, extra = divmod(len(call.inputs) - 2, 2 + states)
        require(
            count and not extra, f"Each weight needs {2 + states} operands", len(call.inputs) - 2
        )
        return [TensorType(t.dtype, t.shape) for t in call.operands[2 : 2 + count]] * (1 + states)

    def cost(call: Call, outputs: Outputs) -> work.Work:
        return work.Vector(
            kind="elementwise",
            elements=sum(operand.size for operand in call.operands[2:]) // (2 + states),
            dtype=outputs[0].dtype.name,
            passes=passes,
            **traffic(call, outputs),
        )

    return operator(
        f"ai.onnx.preview.training.{name}", shape=shape, cost=Cost(cost, "vector"), only=only
    )


def _each(
    update: Callable[..., Sequence[Array]], tensors: Sequence[Array], kinds: int
) -> list[Array]:
    count = len(tensors) // kinds
    updated = [update(*tensors[n::count]) for n in range(count)]
    return [result for kind in zip(*updated, strict=True) for result in kind]


@_optimizer("Momentum", 1, work.Passes(8), mode=("standard", "nesterov"))
def momentum(
    rate: Array,
    step: Array,
    *tensors: Array,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> list[Array]:
    def update(x: Array, gradient: Array, velocity: Array) -> Sequence[Array]:
        gradient = gradient + norm_coefficient * x
        velocity = alpha * velocity + (beta if step.item() else 1) * gradient
        direction = gradient + alpha * velocity if mode == "nesterov" else velocity
        return x - rate.item() * direction, velocity

    return _each(update, tensors, 3)


@_optimizer("Adagrad", 1, work.Passes(7, 2))
def adagrad(
    rate: Array,
    step: Array,
    *tensors: Array,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Array]:
    decayed = rate.item() / (1 + step.item() * decay_factor)

    def update(x: Array, gradient: Array, squares: Array) -> Sequence[Array]:
        gradient = gradient + norm_coefficient * x
        squares = squares + gradient * gradient
        return x - decayed * gradient / (np.sqrt(squares) + epsilon), squares

    return _each(update, tensors, 3)


@_optimizer("Adam", 2, work.Passes(13, 2))
def adam(
    rate: Array,
    step: Array,
    *tensors: Array,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Array]:
    steps = step.item()
    unbiased = rate.item() * ((1 - beta**steps) ** 0.5 / (1 - alpha**steps) if steps else 1)

    def update(x: Array, gradient: Array, mean: Array, squares: Array) -> Sequence[Array]:
        gradient = gradient + norm_coefficient * x
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        moved = x - unbiased * mean / (np.sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * moved, mean, squares

    return _each(update, tensors, 4)
