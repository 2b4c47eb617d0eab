"""Models whose inputs or outputs are sequences or optional values, for the ONNX backend.

A device holds only tensors. So such a model is built anew for each call's values, which tell how
long its sequences are and which way its branches go.
"""

from collections.abc import Mapping
from typing import NamedTuple

from npucli.compiler.builder import Builder
from npucli.compiler.frontend.importer import OnnxModel
from npucli.compiler.frontend.sequences import Absent, Value
from npucli.compiler.ir import Graph, Tensor
from npucli.ops.tensors import Array

Given = Array | list[Array] | None


class Flattened(NamedTuple):
    graph: Graph
    feeds: dict[str, Array]
    # The model's outputs. The graph's are their tensors, each under its own name.
    outputs: dict[str, Value]

    def assembled(self, results: Mapping[str, Array]) -> dict[str, Given]:
        def of(value: Value) -> Given:
            if isinstance(value, Tensor):
                return results[value.name]
            return [results[item.name] for item in value] if isinstance(value, list) else None

        return {name: of(value) for name, value in self.outputs.items()}


def flattened(model: OnnxModel, values: Mapping[str, Given], fallback: bool) -> Flattened:
    feeds: dict[str, Array] = {}
    builder = Builder(model.name, samples=feeds, once=True)

    def fed(name: str, array: Array) -> Tensor:
        tensor = builder.input(
            name, array.shape, object if array.dtype.kind == "U" else array.dtype
        )
        feeds[tensor.name] = array.astype(tensor.dtype, copy=False)
        return tensor

    def taken(name: str, value: Given) -> Value:
        if isinstance(value, list):
            return [fed(name, item) for item in value]
        return Absent() if value is None else fed(name, value)

    outputs = model.add_to(builder, {name: taken(name, v) for name, v in values.items()}, fallback)
    parts = (t for v in outputs.values() for t in (v if isinstance(v, list) else [v]))
    graph = builder.finish({t.name: t for t in parts if isinstance(t, Tensor)})
    return Flattened(graph, feeds, outputs)
