"""Building a graph node by node. Every node is checked, and its types inferred, as it is added."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npucli.compiler import control
from npucli.compiler.calls import RANDOM, bind_node, blaming, evaluate, with_values
from npucli.compiler.host import require_host_memory
from npucli.compiler.ir import Graph, Node, Tensor
from npucli.compiler.samples import sample_input
from npucli.errors import BadInput
from npucli.ops.registry import Call, Mismatch, Unsupported
from npucli.ops.tensors import Array, DependsOnData, DType, TensorType

# Shapes, axes and the like are no longer than this.
_SHAPE_OPERAND_SIZE = 1024


class Builder:
    """`samples` are input values, used only where a shape depends on data.

    Without `observe`, such a shape raises DependsOnData instead. With `once`, the graph is for the
    samples alone, so their values may choose its nodes.
    """

    def __init__(
        self,
        name: str,
        *,
        opset: int = 21,
        samples: Mapping[str, Array] | None = None,
        observe: bool = True,
        once: bool = False,
    ) -> None:
        self.graph = Graph(name)
        self.opset = opset
        self._samples = {} if samples is None else samples
        self._observes, self._once = observe, once
        # Tensors that no graph input reaches.
        self._static: set[Tensor] = set()
        self._probed: dict[Tensor, Array] = {}
        self._folded: list[Node | None] = []

    def input(self, name: str, shape: Sequence[int], dtype: DTypeLike = np.float32) -> Tensor:
        tensor = Tensor(self.graph.unique_name(name), np.dtype(dtype), tuple(shape))
        self.graph.inputs.append(tensor)
        return tensor

    def constant(self, value: ArrayLike, name: str = "constant") -> Tensor:
        """A Python float becomes float32, and a Python int int64."""
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        return self.graph.constant(name, array)

    def lazy(
        self, name: str, shape: Sequence[int], dtype: DTypeLike, make: Callable[[], Array]
    ) -> Tensor:
        """A constant that is made only when something computes with it."""
        return Tensor(self.graph.unique_name(name), np.dtype(dtype), tuple(shape), data=make)

    def op(self, op: str, *inputs: Tensor | None, name: str | None = None, **attrs: Any) -> Tensor:
        """Add a node with one output."""
        return self.node(op, inputs, attrs, name=name)[0]

    def cast(self, tensor: Tensor, dtype: DType, name: str | None = None) -> Tensor:
        if tensor.dtype == dtype:
            return tensor
        from onnx.helper import np_dtype_to_tensor_dtype

        return self.op("Cast", tensor, name=name, to=np_dtype_to_tensor_dtype(dtype))

    def node(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        attrs: Mapping[str, Any],
        *,
        name: str | None = None,
        outputs: int | Sequence[str] = 1,
        opset: int | None = None,
        on_host: bool = False,
    ) -> list[Tensor]:
        name = name or op.lower()
        names = [name] * outputs if isinstance(outputs, int) else outputs
        tensors = [Tensor(wish or name, np.dtype(np.float32), ()) for wish in names]
        node = Node(name, op, list(inputs), tensors, dict(attrs), opset or self.opset)
        node.on_host = on_host
        static = op not in RANDOM and all(map(self.is_static, node.operands))
        with blaming(node):
            self._infer(node, static)
        node.name = self.graph.unique_name(name, node=True)
        for tensor in tensors:
            tensor.name = self.graph.unique_name(tensor.name)
        self.graph.history.append((node, node.inputs))
        if not all(tensor.is_constant for tensor in tensors):
            self.graph.add(node)
        if static:
            self._static.update(tensors)
        return tensors

    def finish(self, outputs: Mapping[str, Tensor] | None = None, /, **named: Tensor) -> Graph:
        for name, tensor in {**(outputs or {}), **named}.items():
            self.graph.set_output(name, tensor)
        for node in self._folded:
            self.graph.remove_unused(node)
        return self.graph

    def is_static(self, tensor: Tensor) -> bool:
        return tensor.is_constant or tensor in self._static

    def decide(self, tensor: Tensor) -> Array | None:
        """The value of a tensor that no input reaches, for choosing which nodes to add."""
        if not (self._once or self.is_static(tensor)):
            return None
        self.graph.decided.append(tensor)
        return self.probe(tensor)

    def probe(self, wanted: Tensor) -> Array:
        """Compute a tensor from the samples, running only the nodes that lead to it."""
        pending = [wanted]
        while pending:
            tensor = pending[-1]
            node = tensor.producer
            if tensor in self._probed:
                pending.pop()
            elif node is None:
                self._probed[tensor] = self._leaf(tensor)
            elif missing := [t for t in node.operands if t not in self._probed]:
                pending += missing
            else:
                require_host_memory(sum(t.nbytes for t in node.outputs), repr(node))
                results = evaluate(node, [self._probed[t] if t else None for t in node.inputs])
                self._probed.update(zip(node.outputs, results, strict=True))
        return self._probed[wanted]

    def _leaf(self, tensor: Tensor) -> Array:
        if tensor.is_constant:
            return tensor.value()
        if tensor.name in self._samples:
            return self._samples[tensor.name]
        return sample_input(tensor)

    def _infer(self, node: Node, static: bool) -> None:
        # Writing to a data-dependent set of places leaves a tensor's shape as it was.
        shaping = node.operands[:1] if node.op.startswith("Scatter") else node.operands
        dynamic = any(tensor.dynamic for tensor in shaping)
        types = _inferred(bind_node(node))
        if types is None:
            self._fold_shape_operands(node)
            types = _inferred(bind_node(node))
        if types is None:
            if not (static or self._observes):
                raise DependsOnData
            types, dynamic = self._observe(node), not static
        for tensor, found in zip(node.outputs, types, strict=True):
            tensor.dtype, tensor.shape, tensor.dynamic = found.dtype, found.shape, dynamic
            if dynamic and found.value is not None:
                self._probed[tensor] = found.value
            elif found.value is not None and (static or node.op in ("Shape", "Size")):
                tensor.data = found.value

    def _fold_shape_operands(self, node: Node) -> None:
        """Shape arithmetic is done now, at every optimisation level: kernels have fixed shapes."""
        for tensor in node.operands:
            feeder = tensor.producer
            if tensor.size > _SHAPE_OPERAND_SIZE or not self.is_static(tensor):
                continue
            for sibling in feeder.outputs if feeder else [tensor]:
                sibling.data = self.probe(sibling)
            if feeder is not None:
                self._folded += [operand.producer for operand in feeder.operands]
                self.graph.remove(feeder)

    def _observe(self, node: Node) -> list[TensorType]:
        """Find shapes that depend on data by running the node."""
        arrays = [self.probe(tensor) if tensor else None for tensor in node.inputs]
        try:
            results, node.steps = control.run_eagerly(node, with_values(node, arrays))
        except (Mismatch, Unsupported) as error:
            self._explain_samples(error)
            raise
        return [TensorType.of(result) for result in results]

    def _explain_samples(self, error: BadInput) -> None:
        invented = [
            t.name for t in self.graph.inputs if t in self._probed and t.name not in self._samples
        ]
        if invented and isinstance(error, Mismatch):
            error.hint = f"Its shape depends on data; give values with --input {invented[0]}=FILE."


def _inferred(call: Call) -> Sequence[TensorType] | None:
    try:
        return call.infer()
    except DependsOnData:
        return None
