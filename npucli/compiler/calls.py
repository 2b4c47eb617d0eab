"""Binding a node to its kernel, and running it on plain arrays."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from npucli.compiler.host import too_large
from npucli.compiler.ir import Node
from npucli.errors import BadInput
from npucli.ops import registry, work
from npucli.ops.registry import Call, Cost, Operator, Outputs
from npucli.ops.rules import like_input
from npucli.ops.tensors import Array, TensorType

# Their results differ from run to run, so they are never folded, merged or cached.
RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform"}
    | {"RandomUniformLike", "Dropout", "If", "Loop", "Scan"}
)

# Operators that only the compiler makes or understands, so that the registry does not list them.
_OWN: dict[str, Operator] = {}


def own_operator(name: str, shape: registry.ShapeRule, cost: Cost, kernel: Any) -> None:
    _OWN[name] = registry.describe(name, 1, shape, cost, kernel, {})


def bind(
    op: str,
    opset: int,
    inputs: Sequence[TensorType | None],
    attrs: Mapping[str, Any],
    outputs: int,
    *,
    on_host: bool = False,
) -> Call:
    if op in _OWN:
        takes = _OWN[op]
        if not {*takes.required_attributes} <= attrs.keys() <= takes.attributes.keys():
            raise registry.Mismatch(
                f"{op} cannot take the attributes {', '.join(attrs) or 'none'}."
            )
        return Call(_OWN[op], opset, tuple(inputs), {**_OWN[op].attributes, **attrs}, outputs)
    if on_host:
        from npucli.ops.fallback import bind_host

        return bind_host(op, opset, inputs, attrs, outputs)
    return registry.bind(op, opset, inputs, attrs, outputs)


def bind_node(node: Node) -> Call:
    types = [tensor.type if tensor else None for tensor in node.inputs]
    return bind(node.op, node.opset, types, node.attrs, len(node.outputs), on_host=node.on_host)


def with_values(node: Node, arrays: Sequence[Array | None]) -> list[TensorType | None]:
    """A node's operands, at the shapes that these values have."""
    return [
        None if tensor is None or array is None else TensorType(tensor.dtype, array.shape, array)
        for tensor, array in zip(node.inputs, arrays, strict=True)
    ]


def frozen(value: Any) -> Hashable:
    """An attribute or a small value, as a key."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return tuple((key, frozen(value[key])) for key in sorted(value))
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    return value


def is_elementwise(node: Node) -> bool:
    return (
        not node.on_host and node.op not in _OWN and registry.find(node.op, node.opset).elementwise
    )


@contextmanager
def blaming(node: object) -> Iterator[None]:
    """Put a node's name before an error that its operator raises."""
    try:
        yield
    except MemoryError:
        raise too_large(f"{node} needs more memory than this host has.") from None
    except BadInput as error:
        error.message = f"{node}: {error.message}"
        error.args = (error.message,)
        raise


def evaluate(node: Node, arrays: Sequence[Array | None]) -> list[Array]:
    """Run one node now, outside any arena, and give results of its outputs' own types."""
    with blaming(node), np.errstate(all="ignore"):
        results = bind_node(node).run(*arrays)
        return [r.astype(t.dtype, copy=False) for r, t in zip(results, node.outputs, strict=True)]


def _conversion_work(call: Call, outputs: Outputs) -> work.Move:
    source = call[0]
    return work.Move(
        kind="layout",
        elements=source.size,
        dtype=source.dtype.name,
        run_bytes=16 * source.dtype.itemsize,
        read_bytes=source.nbytes,
        written_bytes=source.nbytes,
    )


# The values stay as they are: the layout is its output tensor's, and storing it applies that.
own_operator("TransData", like_input, Cost(_conversion_work, "vector"), lambda x: x)
