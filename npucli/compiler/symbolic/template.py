"""A graph that was compiled at example sizes, and is given other sizes without any pass."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from npucli.compiler.calls import frozen
from npucli.compiler.ir import Node, Tensor
from npucli.compiler.kernels import Kernel, bind_one
from npucli.compiler.model import CompiledModel
from npucli.compiler.pipeline import finish
from npucli.compiler.symbolic.program import ShapeProgram, Solution, may_decide_shape
from npucli.errors import BadInput
from npucli.ops.registry import Call
from npucli.ops.tensors import DependsOnData, Shape
from npucli.ops.work import Work
from npucli.units import KIB

_KEPT_PLANS = 32
_LEAST_BYTES, _SMALL_BYTES = 16 * KIB, 64 * KIB


def room_for(size_bytes: int) -> int:
    """Sizes that round up alike share a memory plan. A large tensor wastes a quarter at most."""
    top = max(1 << (size_bytes - 1).bit_length(), _LEAST_BYTES)
    step = top if top <= _SMALL_BYTES else top // 8
    return -(-max(size_bytes, 1) // step) * step


@dataclass(eq=False)
class _Alike:
    """Nodes that differ only in their data, as those of repeated layers do."""

    nodes: list[Node]
    bound_for: object = None


class Template:
    """It changes its one graph in place, so a model that `fit` gave ends at the next call."""

    def __init__(self, model: CompiledModel, program: ShapeProgram) -> None:
        self._model, self._program = model, program
        self._graph = graph = model.graph.copy()
        graph.sized = True
        self._solution: Solution | None = None
        self._bound: dict[Node, tuple[Call, Work]] = {}
        self._plans: dict[Hashable, CompiledModel] = {}
        # By their shape in the example: the operands of reshapes, and the tensors that vary.
        self._targets: dict[Shape, Tensor] = {}
        self._tensors: dict[tuple[Shape, Hashable], list[Tensor]] = defaultdict(list)
        for node in graph.walk("Reshape"):
            shape = node.output.shape
            if program.varies(shape):
                if shape not in self._targets:
                    self._targets[shape] = graph.constant("shape", np.array(shape, np.int64))
                graph.rewrite(node, "Reshape", [node.inputs[0], self._targets[shape]], allowzero=1)
        results = (tensor for node in graph.nodes for tensor in node.outputs)
        for tensor in (*graph.inputs, *graph.derived, *results):
            if program.varies(tensor.shape):
                self._tensors[tensor.shape, (tensor.dtype, tensor.layout)].append(tensor)
        changing = {*graph.derived, *self._targets.values()}
        alike: dict[Hashable, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            tensors = tuple(_key(t, t in changing) if t else None for t in node.inputs)
            alike[node.op, node.opset, frozen(node.attrs), tensors, len(node.outputs)].append(node)
        self._alike = [_Alike(nodes) for nodes in alike.values()]

    def fit(self, shapes: Mapping[str, Shape]) -> CompiledModel | None:
        """None if what was compiled does not hold for these shapes."""
        solution = self._program.solve(shapes, self._solution)
        if solution is None:
            return None
        self._solution = solution
        self._resize(solution)
        try:
            return self._planned() if all(map(self._bind, self._alike)) else None
        except (BadInput, DependsOnData):
            return None

    def _resize(self, solution: Solution) -> None:
        for (example, _), tensors in self._tensors.items():
            if (shape := solution.shape(example)) != tensors[0].shape:
                for tensor in tensors:
                    tensor.shape = shape
        for example, tensor in self._targets.items():
            if (shape := solution.shape(example)) != tuple(tensor.value().tolist()):
                tensor.data = np.array(shape, np.int64)
        for tensor in self._graph.derived:
            tensor.data = solution.slots[self._program.derived[tensor.name]].known()

    def _bind(self, alike: _Alike) -> bool:
        """Bind again if an operand changed, and check the shapes that the program foretold."""
        node = alike.nodes[0]
        operands = [
            (t.shape, frozen(t.known) if may_decide_shape(t) else None) for t in node.operands
        ]
        if operands != alike.bound_for:
            call, work = bind_one(node, self._model.options.prefer)
            if [found.shape for found in call.infer()] != [t.shape for t in node.outputs]:
                return False
            self._bound.update(dict.fromkeys(alike.nodes, (call, work)))
            alike.bound_for = operands
        return True

    def _planned(self) -> CompiledModel:
        rooms = [room_for(tensors[0].nbytes) for tensors in self._tensors.values()]
        # A transpose is a free view at some sizes, and then has no memory of its own.
        views = [self._bound[alike.nodes[0]][1].unit == "none" for alike in self._alike]
        key = *rooms, *views
        if earlier := self._plans.pop(key, None):
            model = replace(earlier, kernels=[self._rebound(k) for k in earlier.kernels])
        else:
            pairs = zip(self._tensors.values(), rooms, strict=True)
            model = finish(
                self._graph,
                self._model.chip,
                self._model.options,
                self._model.passes[:-1],
                bound={node: self._bound[node] for node in self._graph.nodes},
                rooms={tensor: room for tensors, room in pairs for tensor in tensors},
            )
        self._plans[key] = model
        if len(self._plans) > _KEPT_PLANS:
            del self._plans[next(iter(self._plans))]
        return model

    def _rebound(self, kernel: Kernel) -> Kernel:
        assert kernel.node is not None
        call, work = self._bound[kernel.node]
        if call is kernel.call:
            return kernel
        tensors = kernel.inputs, kernel.outputs
        return Kernel(kernel.name, kernel.type, work, *tensors, kernel.after, kernel.node, call)


def _key(tensor: Tensor, changing: bool) -> Hashable:
    if changing:
        return tensor
    value = frozen(tensor.known) if may_decide_shape(tensor) else None
    return tensor.dtype, tensor.shape, tensor.layout, value
