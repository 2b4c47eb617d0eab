"""If, Loop and Scan. Their bodies have no fixed shapes, so each step picks its kernel as it runs.

A control node's inputs are ONNX's, followed by the outer tensors that its bodies read (`captures`).
"""

from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from msgspec import Struct

from npucli.compiler.calls import bind, blaming, own_operator
from npucli.compiler.host import require_host_memory
from npucli.compiler.ir import Node
from npucli.compiler.prediction import Predictor
from npucli.ops import work
from npucli.ops.registry import Call, Cost, Mismatch, Outputs, Preference, Unsupported, require
from npucli.ops.tensors import Array, DependsOnData, TensorType

CONTROL = frozenset({"If", "Loop", "Scan"})
MAX_ITERATIONS = 100_000

Steps = tuple[tuple[str, work.Work], ...]


class Step(Struct, frozen=True):
    """A node as the model gives it, before types are known. An omitted operand's name is ""."""

    name: str
    op: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: dict[str, Any]

    def __repr__(self) -> str:
        return f"{self.op} node {self.name!r}"


class Block(Struct, frozen=True):
    """A body, with its steps in an order that can run."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    steps: tuple[Step, ...]
    constants: dict[str, Any]
    # For each output, the declared element type's name, or "". A loop that never runs needs it.
    output_types: tuple[str, ...] = ()

    def captures(self) -> list[str]:
        """The names that it reads from outside."""
        own = {"", *self.inputs, *self.constants, *(n for s in self.steps for n in s.outputs)}
        read = [*(name for step in self.steps for name in step.inputs), *self.outputs]
        return [name for name in dict.fromkeys(read) if name not in own]


class _Log(Struct, frozen=True):
    predictor: Predictor
    steps: list[tuple[str, work.Work]] = []


_log: ContextVar[_Log | None] = ContextVar("steps", default=None)


def run_eagerly(
    node: Node,
    operands: Sequence[TensorType | None],
    prefer: Preference = "speed",
    predictor: Predictor | None = None,
) -> tuple[list[Array], Steps]:
    """Run a node on operands of any shape. For control flow, also say what its body did."""
    log = _Log(predictor or Predictor())
    token = _log.set(log)
    try:
        call = bind(
            node.op, node.opset, operands, node.attrs, len(node.outputs), on_host=node.on_host
        )
        return _run(call.choose(prefer)), tuple(log.steps)
    finally:
        _log.reset(token)


def _decided(branch: Block, condition: Array) -> bool:
    taken = bool(_scalar(condition, "The condition"))
    if (log := _log.get()) is not None:
        log.steps.append(log.predictor.decide(branch, taken))
    return taken


def _run(call: Call) -> list[Array]:
    """Run a call on its operands' values, and give results of their true types."""
    arrays = [operand.value if operand else None for operand in call.inputs]
    with np.errstate(all="ignore"):
        if call.operator.name in CONTROL:
            typed = [o.known().astype(o.dtype, copy=False) if o else None for o in call.inputs]
            try:
                results = call.compute(*typed)
            except (ValueError, IndexError, TypeError, AttributeError) as error:
                raise Mismatch(f"Its operands and its body do not fit: {error}.") from error
            count = call.output_count
            require(len(results) >= count, f"The body must give {count} results", len(results))
            return results[:count]
        try:
            types = call.infer()
            require_host_memory(sum(output.nbytes for output in types), "Its result")
            dtypes = [output.dtype for output in types]
        except DependsOnData:
            dtypes = None
        results = call.run(*arrays)
        if dtypes is None:
            # Kernels widen half precision; such a result has its first operand's type.
            halves = call.operands and "float16" in call[0].dtype.name
            dtypes = [call[0].dtype if halves and r.dtype == "f4" else r.dtype for r in results]
        return [r.astype(dtype, copy=False) for r, dtype in zip(results, dtypes, strict=True)]


def _run_block(
    block: Block, arguments: Sequence[Array], outer: Mapping[str, Array], call: Call
) -> list[Array]:
    require(len(arguments) == len(block.inputs), "A body takes its own inputs", len(arguments))
    values = {**outer, **block.constants, **dict(zip(block.inputs, arguments, strict=True))}
    log, fallback, prefer = _log.get(), call.attrs["fallback"], call.prefer
    for step in block.steps:
        types = [TensorType.of(values[name]) if name else None for name in step.inputs]
        attrs = {**step.attrs, "fallback": fallback} if step.op in CONTROL else step.attrs
        with blaming(step):
            try:
                call = bind(step.op, step.opset, types, attrs, len(step.outputs)).choose(prefer)
                results = _run(call)
            except Unsupported:
                if not fallback or step.op in CONTROL:
                    raise
                call = bind(step.op, step.opset, types, attrs, len(step.outputs), on_host=True)
                results = _run(call)
        values.update(zip(step.outputs, results, strict=True))
        if log is not None and step.op not in CONTROL:
            log.steps.append((step.op, call.work([TensorType.of(result) for result in results])))
    return [values[name] for name in block.outputs]


def _split(arrays: Sequence[Any], captures: Sequence[str]) -> tuple[list[Any], dict[str, Array]]:
    own = len(arrays) - len(captures)
    return list(arrays[:own]), dict(zip(captures, arrays[own:], strict=True))


def _scalar(array: Array, what: str) -> Any:
    require(array.size == 1, f"{what} must have one element", array.shape)
    return array.item()


def _if(
    *arrays: Array,
    call: Call,
    then_branch: Block,
    else_branch: Block,
    captures: list[str],
    fallback: bool,
) -> list[Array]:
    (condition,), outer = _split(arrays, captures)
    branch = then_branch if _decided(then_branch, condition) else else_branch
    return _run_block(branch, [], outer, call)


def _iterations(limit: int | None) -> Iterator[int]:
    yield from range(MAX_ITERATIONS if limit is None else min(limit, MAX_ITERATIONS))
    if limit is None or limit > MAX_ITERATIONS:
        raise Mismatch(f"The loop has not ended after the limit of {MAX_ITERATIONS} iterations.")


def _stacked(body: Block, rows: list[list[Array]], first: int) -> list[Array]:
    """The outputs from `first` on, with a new leading axis over the iterations."""
    if not rows:
        return [np.zeros(0, dtype or np.float32) for dtype in body.output_types[first:]]
    for column in zip(*rows, strict=True):
        shapes = {array.shape for array in column}
        require(len(shapes) == 1, "A scan output must keep its shape", sorted(shapes))
    return [np.stack(column) for column in zip(*rows, strict=True)]


def _loop(
    *arrays: Array | None, call: Call, body: Block, captures: list[str], fallback: bool
) -> list[Array]:
    (trips, condition, *carried), outer = _split(arrays, captures)
    going = condition is None or bool(_scalar(condition, "The condition"))
    rows = []
    for number in _iterations(None if trips is None else _scalar(trips, "The trip count")):
        if not going:
            break
        arguments = [np.array(number, np.int64), np.array(True), *carried]
        again, *results = _run_block(body, arguments, outer, call)
        going = condition is None or _decided(body, again)
        rows.append(results[len(carried) :])
        carried = results[: len(carried)]
    return [*carried, *_stacked(body, rows, 1 + len(carried))]


def _scan(
    *arrays: Array,
    call: Call,
    body: Block,
    captures: list[str],
    fallback: bool,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Array]:
    if call.opset < 9:
        raise Unsupported(f"Scan needs opset 9 or newer, not {call.opset}.")
    own, outer = _split(arrays, captures)
    carried, scanned = own[:-num_scan_inputs], own[-num_scan_inputs:]
    for index, axis in enumerate(scan_input_axes):
        scanned[index] = np.moveaxis(scanned[index], axis, 0)
    for index in np.flatnonzero(scan_input_directions).tolist():
        scanned[index] = scanned[index][::-1]
    lengths = {len(array) for array in scanned}
    require(len(lengths) == 1, "Scanned inputs must have one length", sorted(lengths))
    rows = []
    for items in zip(*scanned, strict=True):
        results = _run_block(body, [*carried, *map(np.asarray, items)], outer, call)
        rows.append(results[len(carried) :])
        carried = results[: len(carried)]
    stacked = _stacked(body, rows, len(carried))
    for index in np.flatnonzero(scan_output_directions).tolist():
        stacked[index] = stacked[index][::-1]
    for index, axis in enumerate(scan_output_axes):
        stacked[index] = np.moveaxis(stacked[index], 0, axis)
    return [*carried, *stacked]


def _depends_on_data(call: Call) -> Outputs:
    raise DependsOnData


def _decision_work(call: Call, outputs: Outputs) -> work.AiCpu:
    """The branch itself. What the body does is in the node's `steps`."""
    return work.AiCpu(operations=1, read_bytes=8)


for _name, _kernel in {"If": _if, "Loop": _loop, "Scan": _scan}.items():
    own_operator(_name, _depends_on_data, Cost(_decision_work, "aicpu"), _kernel)
