"""Cost rules that many operators share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from npucli.ops import work
from npucli.ops.declaration import Call, Cost, Outputs
from npucli.ops.tensors import Shape
from npucli.ops.work import MoveKind, Passes

RowKind = Literal["reduce", "softmax", "norm"]


def traffic(call: Call, outputs: Outputs) -> dict[str, Any]:
    """Each operand read once and each result written once, as a work record's fields."""
    return {
        "read_bytes": sum(operand.nbytes for operand in call.operands),
        "written_bytes": sum(output.nbytes for output in outputs),
    }


def broadcast_row(shapes: Sequence[Shape], result: Shape) -> int:
    """The trailing elements that one instruction covers, or 0 if it can run over them all.

    A row ends where an operand turns from being repeated to being read, or back.
    """
    row, pattern = 1, None
    for place, size in enumerate(reversed(result), 1):
        if size > 1:
            read = [place <= len(shape) and shape[-place] > 1 for shape in shapes]
            if read != (pattern or read):
                return row
            row, pattern = row * size, read
    return 0


def elementwise_work(call: Call, outputs: Outputs, passes: Passes) -> work.Vector:
    widest = max(call[0].dtype, outputs[0].dtype, key=lambda dtype: dtype.itemsize)
    chained = call.operator.elementwise or call.operator.name == "FusedElementwise"
    mapped = call.operands if chained else []
    return work.Vector(
        kind="cast" if call.operator.name.startswith("Cast") else "elementwise",
        elements=outputs[0].size,
        dtype=widest.name,
        passes=passes,
        row_length=broadcast_row([operand.shape for operand in mapped], outputs[0].shape),
        **traffic(call, outputs),
    )


def elementwise(simple: int = 1, special: int = 0) -> Cost:
    """For an operator that maps broadcast elements one by one. It may join a fused chain."""
    passes = Passes(simple, special)
    return Cost(lambda call, outputs: elementwise_work(call, outputs, passes), "vector", passes)


def vector(simple: int = 1, special: int = 0) -> Cost:
    """For other vector work, with so many instructions to each element of the output."""
    return Cost(elementwise(simple, special).rule, "vector")


def rows(
    kind: RowKind, passes: Passes, reductions: int, axes: Callable[[Call], Sequence[int]]
) -> Cost:
    """For an operator that reduces its first input along `axes`, `reductions` times."""

    def rule(call: Call, outputs: Outputs) -> work.Work:
        x = call[0]
        reduced = [axis % x.ndim for axis in axes(call)]
        return work.Vector(
            kind=kind,
            elements=x.size,
            dtype=x.dtype.name,
            passes=passes,
            reductions=reductions,
            row_length=math.prod(x.shape[axis] for axis in reduced),
            row_stride=math.prod(x.shape[max(reduced, default=x.ndim) + 1 :]),
            **traffic(call, outputs),
        )

    return Cost(rule, "vector")


def shared_run(call: Call, outputs: Outputs) -> int:
    """Elements in the trailing axes that a copy leaves whole, and in the next one that it cuts."""
    run = 1
    for before, after in zip(reversed(call[0].shape), reversed(outputs[0].shape), strict=False):
        run *= min(before, after)
        if before != after:
            break
    return run


def move(kind: MoveKind, run: Callable[[Call, Outputs], int] = shared_run) -> Cost:
    """For an operator that only rearranges data. `run` gives the elements that stay contiguous."""

    def rule(call: Call, outputs: Outputs) -> work.Work:
        written = sum(output.nbytes for output in outputs)
        return work.Move(
            kind=kind,
            elements=sum(output.size for output in outputs),
            dtype=outputs[0].dtype.name,
            run_bytes=max(run(call, outputs), 1) * outputs[0].dtype.itemsize,
            # A slice or a look-up touches only what it takes.
            read_bytes=sum(min(operand.nbytes, written) for operand in call.operands),
            written_bytes=written,
        )

    return Cost(rule, "vector")


def ai_cpu(operations_per_element: int = 1) -> Cost:
    """For branchy or sequential work, counted over the largest operand or result."""

    def rule(call: Call, outputs: Outputs) -> work.Work:
        elements = max(tensor.size for tensor in (*call.operands, *outputs))
        return work.AiCpu(operations=elements * operations_per_element, **traffic(call, outputs))

    return Cost(rule, "aicpu")


VIEW = Cost(lambda call, outputs: work.View(), "none")
FILL = move("fill", lambda call, outputs: outputs[0].size)
