"""Instruction programs: copies, matrix products and vector operations on named buffers.

A program in a file becomes one graph. The runtime lowers one built in Python instruction by
instruction, through the same `lower`.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from npucli.catalog.toml import Document
from npucli.compiler.builder import Builder
from npucli.compiler.ir import Graph, Tensor
from npucli.errors import BadInput, suggest
from npucli.ops.registry import LATEST_OPSET, Mismatch, Unsupported, operators, require
from npucli.ops.tensors import DType, Shape, is_float

FORMAT_VERSION = 1

ElementType = Literal["float16", "bfloat16", "float32", "int8", "uint8", "int32", "int64", "bool"]
# The keys beside `op` that each instruction takes.
_KEYS = {
    "host_to_device": {"output"},
    "device_to_host": {"inputs"},
    "matmul": {"inputs", "output", "transpose_a", "transpose_b", "activation"},
    "vector": {"inputs", "output", "function"},
}


class Instruction(Struct, frozen=True, kw_only=True):
    op: Literal["host_to_device", "matmul", "vector", "device_to_host"]
    # Buffers, by name. A matmul reads a, b and, if there is one, a bias.
    inputs: tuple[str, ...] = ()
    output: str = ""
    transpose_a: bool = False
    transpose_b: bool = False
    activation: str = ""
    function: str = ""


class _Buffer(Struct, frozen=True):
    shape: Annotated[tuple[Annotated[int, Meta(ge=1)], ...], Meta(max_length=8)]
    dtype: ElementType = "float16"


class _Program(Struct, frozen=True, kw_only=True):
    format: int = FORMAT_VERSION
    buffers: dict[str, _Buffer]
    instructions: list[Instruction]


def _vector_operator(word: str) -> str:
    known = {
        op.name.lower(): op.name
        for op in operators()
        if (op.elementwise and not op.required_attributes) or op.name.endswith("Softmax")
    }
    spelt = word.strip().lower().replace("_", "")
    if spelt not in known:
        hint = f"{suggest(spelt, known)}Choose softmax or an element-wise operator of `npu ops`."
        raise Unsupported(f"There is no vector function {word!r}.", hint)
    return known[spelt]


def lower(
    builder: Builder, step: Instruction, operands: Sequence[Tensor], shape: Shape, dtype: DType
) -> Tensor:
    """Add a matmul or vector instruction whose output buffer has this shape and type."""
    if step.op == "vector":
        result = builder.op(_vector_operator(step.function), *operands, name=step.output)
    else:
        result = _matmul(builder, step, operands)
    if result.shape != shape:
        message = f"{step.op} gives {list(result.shape)}, but its output buffer is {list(shape)}."
        raise Mismatch(message)
    return builder.cast(result, dtype)


def _matmul(builder: Builder, step: Instruction, operands: Sequence[Tensor]) -> Tensor:
    require(len(operands) in (2, 3), "matmul reads a, b and perhaps a bias", len(operands))
    require(all(len(t.shape) >= 2 for t in operands[:2]), "matmul needs matrices", operands[:2])
    activation = _vector_operator(step.activation) if step.activation else None
    flips = step.transpose_a, step.transpose_b
    if is_float(operands[0].dtype):
        attrs = {"transpose_a": int(flips[0]), "transpose_b": int(flips[1])}
        fused = attrs | {"activation": activation}
        return builder.node("FusedMatMul", operands, fused, name=step.output)[0]
    factors = [
        builder.op(
            "Transpose", t, perm=[*range(len(t.shape) - 2), len(t.shape) - 1, len(t.shape) - 2]
        )
        if flip
        else t
        for t, flip in zip(operands, flips, strict=False)
    ]
    result = builder.op("MatMulInteger", *factors, name=step.output)
    result = builder.op("Add", result, operands[2]) if operands[2:] else result
    return builder.op(activation, result) if activation else result


def program_graph(path: str) -> Graph:
    """What is copied to the device are the graph's inputs, and what is copied back its outputs."""
    document = Document.open(path)
    document.check_format(FORMAT_VERSION)
    program = document.decode(_Program)
    builder = Builder(path.rpartition("/")[2], opset=LATEST_OPSET)
    builder.graph.bare = True
    held: dict[str, Tensor] = {}
    for number, step in enumerate(program.instructions):
        try:
            _add(builder, program, step, held)
        except BadInput as error:
            raise document.error(("instructions", number), error.message, error.hint) from None
    if not builder.graph.outputs:
        hint = "End it with a device_to_host instruction."
        raise document.error(("instructions",), "the program copies no result to the host", hint)
    return builder.finish()


def _add(builder: Builder, program: _Program, step: Instruction, held: dict[str, Tensor]) -> None:
    def refuse(problem: str, hint: str) -> BadInput:
        return BadInput("bad_config", problem, hint)

    keys = _KEYS[step.op]
    for key in step.__struct_fields__[1:]:
        needed = key in keys and key in ("inputs", "output", "function")
        if (key not in keys) if getattr(step, key) else needed:
            verb = "needs the" if needed else "takes no"
            raise refuse(
                f"{step.op} {verb} key {key!r}", f"Its keys are {', '.join(sorted(keys))}."
            )
    for name in filter(None, (*step.inputs, step.output)):
        if name not in program.buffers:
            hint = f"{suggest(name, program.buffers)}Declare it under [buffers]."
            raise refuse(f"there is no buffer {name!r}", hint)
    for name in step.inputs:
        if name not in held:
            raise refuse(f"{name!r} is read before it is written", "Copy it with host_to_device.")
    if step.op == "device_to_host":
        for name in step.inputs:
            builder.graph.set_output(name, held[name])
        return
    buffer = program.buffers[step.output]
    if step.op == "host_to_device":
        held[step.output] = builder.input(step.output, buffer.shape, buffer.dtype)
    else:
        operands = [held[name] for name in step.inputs]
        held[step.output] = lower(builder, step, operands, buffer.shape, np.dtype(buffer.dtype))
