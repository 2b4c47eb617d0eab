"""A compiled model as text: a summary, its graph, and its instructions."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct

from npucli.compiler.codegen import listing
from npucli.compiler.control import Block
from npucli.compiler.ir import Node, Tensor
from npucli.compiler.model import CompiledModel
from npucli.compiler.pipeline import SUMMARIES
from npucli.ops.declaration import GENERAL
from npucli.ops.kernels.chain import inner_calls


class ExplainedPass(Struct, frozen=True):
    name: str
    summary: str
    # None if the level or the user left the pass out.
    changes: int | None
    nodes_before: int
    nodes_after: int


class Chosen(Struct, frozen=True):
    """The nodes of an operator with several implementations that got one of them."""

    operator: str
    implementation: str
    suits: str
    nodes: list[str]


class Summary(Struct, frozen=True, kw_only=True):
    model: str
    chip: str
    precision: str
    prefer: str
    level: int
    output: str | None
    launches: int
    launches_by_unit: dict[str, int]
    # Simulated, at the chip's full clock.
    time_ms: float
    weight_bytes: int
    arena_bytes: int
    # What the arena's tensors would take if none reused another's memory.
    tensor_bytes: int
    on_chip_bytes: int
    evictions: int
    fallbacks: list[str]
    passes: list[ExplainedPass]
    implementations: list[Chosen]
    listing: list[str] | None
    warnings: list[str] = []


def summarise(model: CompiledModel, output: str | None, lines: list[str] | None) -> Summary:
    memory = model.memory
    return Summary(
        model=model.graph.name,
        chip=model.chip.name,
        precision=model.options.precision,
        prefer=model.options.prefer,
        level=model.options.level,
        output=output,
        launches=model.launches,
        launches_by_unit=dict(Counter(k.unit for k in model.kernels if k.unit != "none")),
        time_ms=round(model.schedule().time_us / 1000, 6),
        weight_bytes=memory.weight_bytes,
        arena_bytes=memory.device_arena_bytes,
        tensor_bytes=memory.unshared_bytes,
        on_chip_bytes=memory.on_chip_bytes,
        evictions=memory.evictions,
        fallbacks=[kernel.name for kernel in model.kernels if kernel.unit == "host"],
        passes=[
            ExplainedPass(
                p.name, SUMMARIES.get(p.name, ""), p.changes, p.nodes_before, p.nodes_after
            )
            for p in model.passes
        ],
        implementations=_implementations(model),
        listing=lines,
    )


def _implementations(model: CompiledModel) -> list[Chosen]:
    found: dict[tuple[str, str], Chosen] = {}
    for kernel in model.kernels:
        for call in (kernel.call, *inner_calls(kernel.call)) if kernel.call else ():
            name, choice = call.operator.name, call.operator.choice
            if call.operator.others or choice != GENERAL:
                entry = Chosen(name, choice.name, choice.suits, [])
                found.setdefault((name, choice.name), entry).nodes.append(kernel.name)
    return [found[key] for key in sorted(found)]


def placed(model: CompiledModel, tensor: Tensor) -> str:
    """A tensor with its type, layout and place."""
    offset = model.memory.offsets.get(tensor)
    pinned = " on-chip" * (tensor.name in model.memory.on_chip)
    return f"{tensor} " + ("weight" if offset is None else f"@{offset:#x}{pinned}")


def graph_lines(model: CompiledModel) -> Iterator[str]:
    graph = model.graph
    yield from (f"input {placed(model, tensor)}" for tensor in graph.inputs)
    for kernel in model.kernels:
        if node := kernel.node:
            results = ", ".join(placed(model, tensor) for tensor in node.outputs)
            operands = [_operand(tensor) for tensor in node.inputs]
            arguments = ", ".join(operands + _attributes(node))
            yield f"{results} = {node.op}({arguments})  # {kernel.unit}"
    yield from (f"output {name} = {tensor.name}" for name, tensor in graph.outputs.items())


def _operand(tensor: Tensor | None) -> str:
    if tensor is None:
        return "_"
    if tensor.is_constant:
        return str(tensor.value().tolist()) if tensor.size <= 4 else repr(tensor)
    return tensor.name


def _attributes(node: Node) -> list[str]:
    def text(key: str, value: Any) -> str:
        if key == "steps":
            return "+".join(step[0] for step in value)
        if isinstance(value, Block):
            return "{" + " ".join(step.op for step in value.steps) + "}"
        return f"array{list(value.shape)}" if isinstance(value, np.ndarray) else str(value)

    return [f"{key}={text(key, value)}" for key, value in node.attrs.items()]


def instruction_lines(model: CompiledModel, limit: int) -> Iterator[str]:
    """At most `limit` instructions of each kernel."""
    for kernel, slot in zip(model.kernels, model.schedule().kernels, strict=True):
        if kernel.unit != "none":
            yield f"kernel {kernel.name} ({kernel.type})"
            yield from (f"  {line}" for line in listing(slot.plan, limit))
