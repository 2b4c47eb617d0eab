"""The check that runs after every pass, and on every stored model."""

from npucli.compiler.calls import bind_node, blaming
from npucli.compiler.ir import Graph, Node, Tensor, invalid
from npucli.ops.tensors import DependsOnData


class Verifier:
    """Checks a graph again and again, inferring anew only the nodes that changed."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._checked: dict[Node, object] = {}

    def trust(self) -> None:
        """Take the graph as it is now as checked, since the builder has just inferred it."""
        self._checked = {node: _signature(node) for node in self.graph.nodes}

    def verify(self) -> None:
        if len({*self.graph.inputs}) < len(self.graph.inputs):
            raise invalid("bad_model", "The model lists one of its inputs twice.")
        defined: set[Tensor] = {*self.graph.inputs, *self.graph.derived}
        for node in self.graph.nodes:
            for tensor in node.operands:
                if tensor not in defined and not tensor.is_constant:
                    message = f"{node} reads {tensor.name!r}, which nothing before it produces."
                    raise invalid("dangling_input", message)
            defined.update(node.outputs)
            if self._checked.get(node) != (signature := _signature(node)):
                _check_types(node)
                self._checked[node] = signature
        for name, tensor in self.graph.outputs.items():
            if tensor not in defined and not tensor.is_constant:
                raise invalid("dangling_input", f"No node produces the output {name!r}.")


def _signature(node: Node) -> object:
    tensors = (*node.inputs, *node.outputs)
    return node.op, id(node.attrs), [(t, t.dtype, t.shape) if t else None for t in tensors]


def _check_types(node: Node) -> None:
    with blaming(node):
        try:
            inferred = bind_node(node).infer()
        except DependsOnData:
            return
        for tensor, found in zip(node.outputs, inferred, strict=True):
            if (tensor.dtype, tensor.shape) != (found.dtype, found.shape):
                raise invalid("operand_mismatch", f"It gives {found}, but the graph has {tensor}.")
