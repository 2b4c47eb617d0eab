"""The graph that a model would be without some of its operators. It is only ever timed."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from npucli.compiler.builder import Builder
from npucli.compiler.ir import Graph, Node, Tensor
from npucli.ops.tensors import Array


def bypassed(graph: Graph, names: Collection[str], samples: Mapping[str, Array]) -> Graph:
    """Each named node that can hand on an operand as its result does so. Others stay.

    The graph is built again, since shapes after such a node may no longer depend on data.
    """
    builder = Builder(graph.name, samples=samples)
    twins = {t: builder.input(t.name, t.shape, t.dtype) for t in graph.inputs}
    for tensor in graph.constants():
        name = builder.graph.unique_name(tensor.name)
        twins[tensor] = replace(tensor, name=name, producer=None, users={})
    for node in graph.nodes:
        if node.name in names and (operand := _stand_in(node)):
            twins[node.output] = twins[operand]
            continue
        results = builder.node(
            node.op,
            [twins[tensor] if tensor else None for tensor in node.inputs],
            node.attrs,
            name=node.name,
            outputs=[tensor.name for tensor in node.outputs],
            opset=node.opset,
            on_host=node.on_host,
        )
        twins.update(zip(node.outputs, results, strict=True))
    return builder.finish({name: twins[tensor] for name, tensor in graph.outputs.items()})


def _stand_in(node: Node) -> Tensor | None:
    kind = node.output.dtype, node.output.shape
    alike = (t for t in node.operands if (t.dtype, t.shape) == kind and not t.is_constant)
    return None if node.outputs[1:] else next(alike, None)
