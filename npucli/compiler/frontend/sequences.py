"""ONNX's sequences and optionals, for Python's lists and None. Importing resolves them."""

from collections.abc import Callable, Sequence

import numpy as np

from npucli.compiler.builder import Builder
from npucli.compiler.calls import blaming
from npucli.compiler.control import Block, Step
from npucli.compiler.ir import Tensor
from npucli.ops.registry import Mismatch, Unsupported, require
from npucli.ops.tensors import Array


class Absent:
    """An optional that holds nothing. One that holds something is that value itself."""


Value = Tensor | list[Tensor] | Absent

OPERATORS = frozenset(
    {"SequenceEmpty", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SequenceAt"}
    | {"SequenceLength", "SplitToSequence", "ConcatFromSequence"}
    | {"Optional", "OptionalHasElement", "OptionalGetElement"}
)
_MAX_UNROLLED = 4096


def tensor(value: Value | None) -> Tensor:
    if not isinstance(value, Tensor):
        message = "It takes a sequence, whose length the compiler cannot know here."
        raise Unsupported(message, "Export the model with tensors in place of lists.")
    return value


def resolve(builder: Builder, step: Step, operands: Sequence[Value | None]) -> Value:
    first, second, third = [*operands, None, None, None][:3]
    with blaming(step):
        if step.op in ("SequenceEmpty", "SequenceConstruct"):
            return [tensor(operand) for operand in operands]
        if step.op == "OptionalHasElement":
            return builder.constant(isinstance(first, Tensor | list), step.outputs[0])
        if step.op in ("Optional", "OptionalGetElement"):
            there = isinstance(first, Tensor | list)
            require(there or step.op == "Optional", "It needs a value", "an empty optional")
            return Absent() if first is None else first
        if step.op == "SplitToSequence":
            return _split(builder, step, tensor(first), _known(builder, second))
        if not isinstance(first, list):
            raise Mismatch("Its first input must be a sequence.")
        if step.op == "SequenceLength":
            return builder.constant(np.int64(len(first)), step.outputs[0])
        if step.op == "ConcatFromSequence":
            return _concat(
                builder, step, first, step.attrs.get("axis", 0), step.attrs.get("new_axis")
            )
        if step.op == "SequenceInsert":
            place = _place(_known(builder, third), len(first), last=len(first))
            return [*first[:place], tensor(second), *first[place:]]
        place = _place(_known(builder, second), len(first), last=len(first) - 1)
        return first[place] if step.op == "SequenceAt" else first[:place] + first[place + 1 :]


def in_loop(step: Step, operands: Sequence[Value | None]) -> bool:
    """Whether a Loop carries, reads or makes a sequence."""
    body = step.attrs.get("body")
    return isinstance(body, Block) and (
        any(isinstance(operand, list | Absent) for operand in operands)
        or any(inner.op in OPERATORS for inner in body.steps)
    )


def unrolled(
    builder: Builder,
    step: Step,
    operands: Sequence[Value | None],
    run_body: Callable[[list[Value | None]], list[Value]],
) -> list[Value]:
    """Write a loop out, as one that appends to a list needs. Shapes must decide when it ends."""
    body: Block = step.attrs["body"]
    with blaming(step):
        own = operands[: len(operands) - len(step.attrs["captures"])]
        fits = 2 <= len(own) == len(body.inputs) <= len(body.outputs) + 1
        require(fits, "Its operands must match its body's inputs and outputs", len(own))
        count, condition, *given = own
        carried = [tensor(value) if value is None else value for value in given]
        trips, going = _known(builder, count), _known(builder, condition)
        rows: list[list[Value]] = []
        while (going is None or going.all()) and (trips is None or (len(rows) < trips).all()):
            if len(rows) == _MAX_UNROLLED:
                raise Unsupported(f"With sequences, it may run {_MAX_UNROLLED} times at most.")
            counters = builder.constant(np.int64(len(rows))), builder.constant(True)
            again, *results = run_body([*counters, *carried])
            going = None if condition is None else _known(builder, again)
            rows.append(results[len(carried) :])
            carried = results[: len(carried)]
        columns = ([tensor(value) for value in column] for column in zip(*rows, strict=True))
        return [*carried, *(_concat(builder, step, parts, 0, new_axis=True) for parts in columns)]


def mapped(
    step: Step,
    operands: Sequence[Value | None],
    run_body: Callable[[list[Value | None]], list[Value]],
) -> list[Value]:
    """SequenceMap: its body once for each item. An operand that is a tensor goes to all of them."""
    own = operands[: len(operands) - len(step.attrs["captures"])]
    with blaming(step):
        lengths = {len(operand) for operand in own if isinstance(operand, list)}
        require(len(lengths) == 1, "Its sequences must have one length", sorted(lengths))
        rows = [
            run_body([operand[n] if isinstance(operand, list) else operand for operand in own])
            for n in range(lengths.pop())
        ]
        return [[tensor(row[place]) for row in rows] for place in range(len(step.outputs))]


def _known(builder: Builder, value: Value | None) -> Array | None:
    if value is None:
        return None
    if (known := builder.decide(tensor(value))) is None:
        raise Unsupported(f"{tensor(value).name!r} must not depend on the model's inputs.")
    return known


def _place(position: Array | None, length: int, last: int) -> int:
    place = last if position is None else int(position.flat[0])
    require(-length <= place <= last, f"The position must lie within {length} items", place)
    return place + length if place < 0 else place


def _split(builder: Builder, step: Step, source: Tensor, split: Array | None) -> list[Tensor]:
    axis = step.attrs.get("axis", 0)
    require(-len(source.shape) <= axis < len(source.shape), "The axis must exist", axis)
    if source.dynamic:
        raise Unsupported(f"The shape of {source.name!r} must not depend on data.")
    length = source.shape[axis]
    if split is None or split.ndim == 0:
        each = 1 if split is None else max(int(split), 1)
        sizes = [min(each, length - start) for start in range(0, length, each)]
    else:
        sizes = split.tolist()
    operands = [source, builder.constant(sizes)]
    parts = builder.node("Split", operands, {"axis": axis}, name=step.name, outputs=len(sizes))
    if split is None and not step.attrs.get("keepdims", 1):
        return [builder.op("Squeeze", p, builder.constant([axis]), name=step.name) for p in parts]
    return parts


def _concat(
    builder: Builder, step: Step, parts: list[Tensor], axis: int, new_axis: bool | None
) -> Tensor:
    if new_axis:
        parts = [
            builder.op("Unsqueeze", p, builder.constant([axis]), name=step.name) for p in parts
        ]
    return builder.op("Concat", *parts, name=step.name, axis=axis)
