"""The file form of a compiled model."""

import os
from typing import Annotated, Any

from msgspec import Meta, Struct

from npucli.catalog.chips import Chip
from npucli.compiler.archive import (
    Blob,
    Format,
    Index,
    Reader,
    Writer,
    plain,
    refuse_strings,
    stored_dtype,
)
from npucli.compiler.arguments import require_kind
from npucli.compiler.codegen import Tiling
from npucli.compiler.ir import Graph, Node, Tensor
from npucli.compiler.layouts import Layout
from npucli.compiler.memory import MemoryPlan
from npucli.compiler.model import CompiledModel, PassReport
from npucli.compiler.options import Options
from npucli.compiler.pipeline import finish
from npucli.compiler.verify import Verifier
from npucli.host.outputs import Kind, check_output
from npucli.host.writing import writing
from npucli.ops.work import Work

SUFFIX = ".npum"
FORMAT_VERSION = 1
_FORMAT = Format(b"NPUMODEL", FORMAT_VERSION, "compiled model", "npu compile")


class _Tensor(Struct, array_like=True):
    name: str
    dtype: str
    shape: tuple[Index, ...]
    layout: Layout
    dynamic: bool
    arena_offset: Index | None
    blob: Blob | None


class _Node(Struct, array_like=True):
    name: str
    op: str
    opset: int
    inputs: list[Index | None]
    outputs: Annotated[list[Index], Meta(min_length=1)]
    attrs: dict[str, Any]
    fused: tuple[str, ...]
    on_host: bool
    steps: tuple[tuple[str, Work], ...]


class _Description(Struct):
    name: str
    bare: bool
    chip: Chip
    options: Options
    passes: list[PassReport]
    tensors: list[_Tensor]
    nodes: list[_Node]
    inputs: list[Index]
    outputs: list[tuple[str, Index]]
    memory: tuple[Index, Index, Index, frozenset[str], Index, Index]
    tilings: dict[str, Tiling]


def is_compiled(path: str) -> bool:
    return path.lower().endswith(SUFFIX) or _FORMAT.begins(path)


def save_model(model: CompiledModel, path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Without `force`, it replaces only a compiled model; and never a file that it came from."""
    require_kind("model", model, CompiledModel, "Give what npucli.compile returns.")
    model.require_sizes()
    check_output(os.fspath(path), Kind.COMPILED_MODEL, force=force, inputs=model.graph.files)
    graph, plan = model.graph, model.memory
    used = [t for node in graph.nodes for t in (*node.operands, *node.outputs)]
    tensors = list(dict.fromkeys([*graph.inputs, *used, *graph.outputs.values()]))
    index = {tensor: number for number, tensor in enumerate(tensors)}
    tilings = {
        kernel.name: slot.plan.tiling
        for kernel, slot in zip(model.kernels, model.schedule().kernels, strict=True)
        if kernel.unit == "cube" and slot.plan.tiling is not None
    }
    with writing(os.fspath(path)) as file:
        writer = Writer(file, _FORMAT)
        description = _Description(
            name=graph.name,
            bare=graph.bare,
            chip=model.chip,
            options=model.options,
            passes=list(model.passes),
            tensors=[_write_tensor(writer, t, plan.offsets.get(t)) for t in tensors],
            nodes=[_stored_node(node, index) for node in graph.nodes],
            inputs=[index[tensor] for tensor in graph.inputs],
            outputs=[(name, index[tensor]) for name, tensor in graph.outputs.items()],
            memory=(
                *(plan.arena_bytes, plan.unshared_bytes, plan.weight_bytes),
                *(plan.on_chip, plan.on_chip_bytes, plan.evictions),
            ),
            tilings={**tilings, **model.tilings},
        )
        writer.finish(description)


def _write_tensor(writer: Writer, tensor: Tensor, arena_offset: int | None) -> _Tensor:
    refuse_strings(tensor.dtype)
    blob = writer.weight(tensor.value()) if tensor.is_constant else None
    dtype, layout = tensor.dtype.name, tensor.layout
    return _Tensor(tensor.name, dtype, tensor.shape, layout, tensor.dynamic, arena_offset, blob)


def _stored_node(node: Node, index: dict[Tensor, int]) -> _Node:
    inputs = [index[tensor] if tensor else None for tensor in node.inputs]
    outputs = [index[tensor] for tensor in node.outputs]
    attrs, rest = plain(node.attrs), (node.fused, node.on_host, node.steps)
    return _Node(node.name, node.op, node.opset, inputs, outputs, attrs, *rest)


def load_model(path: str | os.PathLike[str]) -> CompiledModel:
    reader = Reader(os.fspath(path), _FORMAT)
    with reader.description(_Description) as stored:
        return _rebuild(stored, reader)


def _rebuild(stored: _Description, reader: Reader) -> CompiledModel:
    graph, tensors, offsets = Graph(stored.name), [], {}
    for entry in stored.tensors:
        name = graph.unique_name(entry.name)
        tensor = Tensor(
            name, stored_dtype(entry.dtype), entry.shape, entry.layout, None, entry.dynamic
        )
        if entry.blob is not None:
            tensor.data = reader.weight(name, tensor.dtype, tensor.shape, entry.blob)
        if entry.arena_offset is not None:
            offsets[tensor] = entry.arena_offset
        tensors.append(tensor)
    graph.bare, graph.inputs = stored.bare, [tensors[index] for index in stored.inputs]
    for node in stored.nodes:
        inputs = [None if index is None else tensors[index] for index in node.inputs]
        outputs = [tensors[index] for index in node.outputs]
        name, rest = graph.unique_name(node.name, node=True), (node.fused, node.on_host, node.steps)
        graph.add(Node(name, node.op, inputs, outputs, node.attrs, node.opset, *rest))
    for name, index in stored.outputs:
        graph.set_output(name, tensors[index])
    Verifier(graph).verify()
    plan = MemoryPlan(offsets, *stored.memory)
    return finish(graph, stored.chip, stored.options, stored.passes, plan, stored.tilings)
