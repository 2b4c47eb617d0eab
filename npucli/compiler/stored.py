"""The file form of a compiled model. It holds data alone: no pickle and no code.

A preamble, the weights one after another, then a MessagePack description. The description and
each weight carry a CRC-32; a weight is read, and checked, only when something computes with it.
"""

import math
import os
import struct
import zlib
from functools import partial
from typing import Annotated, Any, BinaryIO

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.msgpack import Ext, decode, encode

from npucli.catalog.chips import Chip
from npucli.compiler.arguments import require_kind
from npucli.compiler.codegen import Tiling
from npucli.compiler.control import Block, Step
from npucli.compiler.ir import Graph, Node, Tensor, invalid
from npucli.compiler.layouts import Layout
from npucli.compiler.memory import MemoryPlan
from npucli.compiler.model import CompiledModel, PassReport
from npucli.compiler.options import Options
from npucli.compiler.pipeline import finish
from npucli.compiler.verify import Verifier
from npucli.errors import BadInput
from npucli.host.formats import check_version
from npucli.host.outputs import Kind, check_output, note_input
from npucli.host.writing import writing
from npucli.ops.tensors import Array, DType, Shape
from npucli.ops.work import Work

SUFFIX = ".npum"
FORMAT_VERSION = 1
_MAGIC = b"NPUMODEL"
# Magic, version, and the description's offset, length and checksum.
_PREAMBLE = struct.Struct("<8sIQQI")
_ARRAY, _BLOCK = 1, 2
# Shape rules need the values of constants such as shapes and axes.
_READ_AT_ONCE_BYTES = 8192

Index = Annotated[int, Meta(ge=0)]


class _Tensor(Struct, array_like=True):
    name: str
    dtype: str
    shape: tuple[Index, ...]
    layout: Layout
    dynamic: bool
    arena_offset: Index | None
    # For a constant: where it is in the file, and its checksum.
    blob: tuple[Index, Index] | None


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
    try:
        with open(path, "rb") as file:
            return path.lower().endswith(SUFFIX) or file.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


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
        file.write(bytes(_PREAMBLE.size))
        description = _Description(
            name=graph.name,
            bare=graph.bare,
            chip=model.chip,
            options=model.options,
            passes=list(model.passes),
            tensors=[_write_tensor(file, t, plan.offsets.get(t)) for t in tensors],
            nodes=[_stored_node(node, index) for node in graph.nodes],
            inputs=[index[tensor] for tensor in graph.inputs],
            outputs=[(name, index[tensor]) for name, tensor in graph.outputs.items()],
            memory=(
                *(plan.arena_bytes, plan.unshared_bytes, plan.weight_bytes),
                *(plan.on_chip, plan.on_chip_bytes, plan.evictions),
            ),
            tilings=tilings,
        )
        data, offset = encode(description, order="deterministic"), file.tell()
        file.write(data)
        file.seek(0)
        file.write(_PREAMBLE.pack(_MAGIC, FORMAT_VERSION, offset, len(data), zlib.crc32(data)))


def _write_tensor(file: BinaryIO, tensor: Tensor, arena_offset: int | None) -> _Tensor:
    blob = None
    _refuse_strings(tensor.dtype)
    if tensor.is_constant:
        data = _bytes_of(tensor.value())
        blob = file.tell(), zlib.crc32(data)
        file.write(data)
    dtype, layout = tensor.dtype.name, tensor.layout
    return _Tensor(tensor.name, dtype, tensor.shape, layout, tensor.dynamic, arena_offset, blob)


def _refuse_strings(dtype: DType) -> None:
    if dtype.kind in "OUS":
        message = "Tensors of strings cannot be stored."
        raise invalid("cannot_store", message, "Run the ONNX file itself, with no checkpoint.")


def _bytes_of(array: Array) -> bytes:
    _refuse_strings(array.dtype)
    return array.tobytes()


def _stored_node(node: Node, index: dict[Tensor, int]) -> _Node:
    inputs = [index[tensor] if tensor else None for tensor in node.inputs]
    outputs = [index[tensor] for tensor in node.outputs]
    attrs, rest = plain(node.attrs), (node.fused, node.on_host, node.steps)
    return _Node(node.name, node.op, node.opset, inputs, outputs, attrs, *rest)


def plain(value: Any) -> Any:
    """A value, such as an attribute, as MessagePack can hold it."""
    if isinstance(value, np.ndarray):
        return Ext(_ARRAY, encode([value.dtype.name, value.shape, _bytes_of(value)]))
    if isinstance(value, Block):
        return Ext(_BLOCK, encode(plain(msgspec.structs.astuple(value))))
    if isinstance(value, Step):
        return plain(msgspec.structs.astuple(value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def unpacked(data: bytes | memoryview) -> Any:
    """The inverse of encoding what `plain` gives."""
    return decode(data, ext_hook=_from_extension)


def _from_extension(code: int, data: memoryview) -> Any:
    fields = unpacked(data)
    if code == _ARRAY:
        dtype, shape, contents = fields
        return np.frombuffer(contents, _dtype(dtype)).reshape(shape)
    inputs, outputs, steps, constants, types = fields
    steps = tuple(Step(*step) for step in steps)
    return Block(tuple(inputs), tuple(outputs), steps, constants, tuple(types))


def _dtype(name: str) -> DType:
    dtype = np.dtype(name)
    if dtype.hasobject or dtype.name != name:
        raise ValueError(f"{name} is not an element type")
    return dtype


def _damaged(path: str, how: str) -> BadInput:
    message = f"The compiled model {path} is damaged: {how}."
    return invalid("bad_model", message, "Copy it again, or compile it again with `npu compile`.")


def load_model(path: str | os.PathLike[str]) -> CompiledModel:
    path = os.fspath(path)
    note_input(path)
    data = _read_description(path)
    try:
        return _rebuild(decode(data, type=_Description, ext_hook=_from_extension), path)
    except (msgspec.DecodeError, LookupError, ValueError, TypeError, RecursionError) as error:
        raise _damaged(path, str(error)) from None


def _read(path: str, offset: int, length: int) -> bytes:
    try:
        with open(path, "rb") as file:
            if offset + length > os.fstat(file.fileno()).st_size:
                raise _damaged(path, "it is truncated")
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}."
        raise BadInput("unreadable_file", message, "Check the path and its permissions.") from None


def _read_description(path: str) -> bytes:
    magic, version, offset, length, checksum = _PREAMBLE.unpack(_read(path, 0, _PREAMBLE.size))
    if magic != _MAGIC:
        message = f"{path} is not a compiled model."
        raise invalid("bad_model", message, "Make one with `npu compile`.")
    hint = "Upgrade npu, or compile the model again."
    check_version(path, version, FORMAT_VERSION, layer="compiler", hint=hint)
    data = _read(path, offset, length)
    if zlib.crc32(data) != checksum:
        raise _damaged(path, "its description fails its checksum")
    return data


def _read_weight(path: str, name: str, dtype: DType, shape: Shape, blob: tuple[int, int]) -> Array:
    data = _read(path, blob[0], math.prod(shape) * dtype.itemsize)
    if zlib.crc32(data) != blob[1]:
        raise _damaged(path, f"the weight {name!r} fails its checksum")
    return np.frombuffer(data, dtype).reshape(shape)


def _rebuild(stored: _Description, path: str) -> CompiledModel:
    graph, tensors, offsets = Graph(stored.name), [], {}
    for entry in stored.tensors:
        name = graph.unique_name(entry.name)
        tensor = Tensor(name, _dtype(entry.dtype), entry.shape, entry.layout, None, entry.dynamic)
        if entry.blob is not None:
            where = os.path.abspath(path)
            read = partial(_read_weight, where, name, tensor.dtype, tensor.shape, entry.blob)
            small = tensor.size * tensor.dtype.itemsize <= _READ_AT_ONCE_BYTES
            tensor.data = read() if small else read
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
