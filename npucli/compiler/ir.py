"""The graph that every stage of the compiler reads and rewrites.

Tensors know their producer and their users, so a rewrite costs only what it touches.
"""

import gc
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from npucli.compiler.layouts import Layout, stored_shape
from npucli.errors import BadInput
from npucli.host.outputs import FileId
from npucli.ops.registry import LATEST_OPSET
from npucli.ops.tensors import Array, Shape, TensorType
from npucli.ops.work import Work
from npucli.text import counted

T = TypeVar("T")


@dataclass(eq=False, slots=True, repr=False)
class Tensor:
    name: str
    dtype: np.dtype[Any]
    # The logical shape, whatever the layout.
    shape: Shape
    layout: Layout = "ND"
    # A constant's value, or how to make it, so that a model compiles without its weights.
    data: Array | Callable[[], Array] | None = None
    # The shape depends on data: `shape` is what the sample inputs gave, and serves for costs only.
    dynamic: bool = False
    producer: "Node | None" = None
    # An ordered set.
    users: dict["Node", None] = field(default_factory=dict)

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Bytes in device memory, with the layout's padding."""
        return math.prod(stored_shape(self.shape, self.layout)) * self.dtype.itemsize

    @property
    def known(self) -> Array | None:
        """A constant's value, if having it costs nothing."""
        return None if callable(self.data) else self.data

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape, self.known)

    def value(self) -> Array:
        """A constant's value. A lazy one is made again on each call and never kept."""
        assert self.data is not None, f"{self.name} is not a constant"
        return self.data() if callable(self.data) else self.data

    def __repr__(self) -> str:
        layout = "" if self.layout == "ND" else f" {self.layout}"
        sizes = ",".join(map(str, self.shape))
        return f"{self.name}: {self.dtype.name}[{'~' * self.dynamic}{sizes}]{layout}"


@dataclass(eq=False, slots=True, repr=False)
class Node:
    name: str
    op: str
    # None stands for an optional operand that is left out.
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    attrs: dict[str, Any]
    opset: int
    # The names of the model's nodes that passes merged into this one.
    fused: tuple[str, ...] = ()
    # It has no device kernel, and falls back to the host's CPU.
    on_host: bool = False
    # For control flow: what its body did on the sample inputs, as operator and work.
    steps: tuple[tuple[str, Work], ...] = ()

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def operands(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def dynamic(self) -> bool:
        return any(tensor and tensor.dynamic for tensor in (*self.outputs, *self.inputs))

    def input(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def __repr__(self) -> str:
        return f"{self.op} node {self.name!r}"


class Graph:
    """Nodes in an order that can run; after adding some out of order, call `sort`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.inputs: list[Tensor] = []
        # Bare kernels: operands and results stay in the kernels' own type and layout.
        self.bare = False
        # What it was read from, which no output may replace.
        self.files: frozenset[FileId] = frozenset()
        # False if its sizes are only an example, and its runs will bring the real ones.
        self.sized = True
        # In such a graph, the values that follow from the inputs' shapes. Passes see inputs.
        self.derived: list[Tensor] = []
        # From its builder, and not copied: every node with the operands that it had, folded ones
        # too, and the tensors whose values chose which nodes there are.
        self.history: list[tuple[Node, list[Tensor | None]]] = []
        self.decided: list[Tensor] = []
        # It rises with every change to the nodes or their operands.
        self.revision = 0
        self._outputs: dict[str, Tensor] = {}
        self._output_names: dict[Tensor, list[str]] = {}
        self._nodes: dict[Node, None] = {}
        self._name_counts: dict[tuple[bool, str], int] = {}

    @property
    def nodes(self) -> list[Node]:
        return list(self._nodes)

    @property
    def outputs(self) -> dict[str, Tensor]:
        """By the names that callers know, which outlive any rewrite."""
        return dict(self._outputs)

    def __contains__(self, node: Node) -> bool:
        return node in self._nodes

    def __len__(self) -> int:
        return len(self._nodes)

    def __repr__(self) -> str:
        nodes = counted(len(self), "node")
        return f"<Graph {self.name!r}: {nodes}, {self.inputs} to {[*self._outputs]}>"

    def walk(self, *ops: str) -> Iterator[Node]:
        """Visit the nodes (of these operators) that a pass may rewrite, in order.

        That leaves out those removed meanwhile, and those whose shapes depend on data.
        """
        for node in self.nodes:
            if node in self._nodes and (not ops or node.op in ops) and not node.dynamic:
                yield node

    def constants(self) -> list[Tensor]:
        used = [tensor for node in self._nodes for tensor in node.operands]
        return [t for t in dict.fromkeys([*used, *self._outputs.values()]) if t.is_constant]

    def constant(self, name: str, array: Array) -> Tensor:
        return Tensor(self.unique_name(name), array.dtype, array.shape, data=array)

    def append(
        self, name: str, op: str, inputs: Sequence[Tensor], like: Tensor, **attrs: Any
    ) -> Tensor:
        """Add a node of the latest opset, with one output that starts out typed like `like`."""
        output = Tensor(self.unique_name(name), like.dtype, like.shape, dynamic=like.dynamic)
        name = self.unique_name(name, node=True)
        self.add(Node(name, op, list(inputs), [output], attrs, LATEST_OPSET))
        return output

    def copy(self) -> "Graph":
        """A graph that can be rewritten apart from this one. Constants' values are shared."""
        twin = Graph(self.name)
        twin.bare, twin._name_counts = self.bare, dict(self._name_counts)
        twin.files, twin.sized = self.files, self.sized
        twins: dict[Tensor, Tensor] = {}

        def of(tensor: Tensor) -> Tensor:
            if tensor not in twins:
                twins[tensor] = replace(tensor, producer=None, users={})
            return twins[tensor]

        twin.inputs = [of(tensor) for tensor in self.inputs]
        twin.derived = [of(tensor) for tensor in self.derived]
        for node in self._nodes:
            inputs = [of(tensor) if tensor else None for tensor in node.inputs]
            outputs = [of(tensor) for tensor in node.outputs]
            twin.add(replace(node, inputs=inputs, outputs=outputs, attrs=dict(node.attrs)))
        for name, tensor in self._outputs.items():
            twin.set_output(name, of(tensor))
        return twin

    def unique_name(self, wish: str, *, node: bool = False) -> str:
        """Claim a name. Nodes and tensors have a name space each."""
        name = wish
        while (node, name) in self._name_counts:
            self._name_counts[node, wish] += 1
            name = f"{wish}_{self._name_counts[node, wish]}"
        self._name_counts[node, name] = 0
        return name

    def set_output(self, name: str, tensor: Tensor) -> None:
        if name in self._outputs:
            self._output_names[self._outputs[name]].remove(name)
        self._outputs[name] = tensor
        self._output_names.setdefault(tensor, []).append(name)

    def is_output(self, tensor: Tensor) -> bool:
        return bool(self._output_names.get(tensor))

    def only_user(self, tensor: Tensor) -> Node | None:
        """The one node that reads a tensor, if nothing else needs it."""
        if len(tensor.users) != 1 or self.is_output(tensor):
            return None
        return next(iter(tensor.users))

    def add(self, node: Node) -> Node:
        self.revision += 1
        self._nodes[node] = None
        for tensor in node.operands:
            tensor.users[node] = None
        for tensor in node.outputs:
            tensor.producer = node
        return node

    def remove(self, node: Node) -> None:
        del self._nodes[node]
        self.set_inputs(node, [])
        for tensor in node.outputs:
            if tensor.producer is node:
                tensor.producer = None

    def remove_unused(self, node: Node | None) -> list[Node]:
        """Remove a node if nothing needs it, then likewise what fed it. Return those removed."""
        removed, pending = [], [node]
        while pending:
            node = pending.pop()
            if node is None or node not in self._nodes:
                continue
            if not any(tensor.users or self.is_output(tensor) for tensor in node.outputs):
                pending += [tensor.producer for tensor in node.operands]
                self.remove(node)
                removed.append(node)
        return removed

    def set_inputs(self, node: Node, inputs: Iterable[Tensor | None]) -> None:
        self.revision += 1
        inputs = list(inputs)
        for tensor in node.operands:
            tensor.users.pop(node, None)
        node.inputs = inputs
        for tensor in node.operands:
            tensor.users[node] = None

    def replace(self, old: Tensor, new: Tensor) -> None:
        """Make everything that reads `old` read `new`."""
        for user in list(old.users):
            self.set_inputs(user, [new if tensor is old else tensor for tensor in user.inputs])
        for name in list(self._output_names.get(old, ())):
            self.set_output(name, new)

    def rewrite(self, node: Node, op: str, inputs: Sequence[Tensor | None], **attrs: Any) -> None:
        """Turn the last node of a pattern into one operator, and absorb what that leaves unused."""
        feeders = [tensor.producer for tensor in node.operands]
        self.set_inputs(node, inputs)
        node.op, node.opset, node.attrs = op, LATEST_OPSET, attrs
        node.on_host = False
        absorbed = [gone for feeder in feeders for gone in self.remove_unused(feeder)]
        names = [name for part in (*reversed(absorbed), node) for name in part.fused or [part.name]]
        node.fused = tuple(names) if len(names) > 1 else ()

    def reorder(self, nodes: Sequence[Node]) -> None:
        """The same nodes, in another order that can run."""
        self._nodes = dict.fromkeys(nodes)

    def sort(self) -> None:
        """Put each node after its producers, moving as few as that takes."""
        self._nodes = after_feeders(
            self._nodes,
            lambda node: [tensor.producer for tensor in node.operands],
            lambda ring: invalid("graph_cycle", f"{ring[0]} is part of a cycle."),
        )


def after_feeders(
    items: Iterable[T],
    feeders: Callable[[T], Iterable[T | None]],
    cycle: Callable[[list[T]], Exception],
) -> dict[T, None]:
    """An ordered set. Unlike graphlib's order, it keeps the given one wherever that can run."""
    done: dict[T, None] = {}
    for root in items:
        path = {} if root in done else {root: iter(feeders(root))}
        while path:
            item = next(reversed(path))
            for feeder in path[item]:
                if feeder is None or feeder in done:
                    continue
                if feeder in path:
                    raise cycle(list(path)[list(path).index(feeder) :])
                path[feeder] = iter(feeders(feeder))
                break
            else:
                del path[item]
                done[item] = None
    return done


def invalid(code: str, message: str, hint: str = "Export the model again.") -> BadInput:
    return BadInput(code, message, hint, layer="compiler")


@contextmanager
def collector_paused() -> Iterator[None]:
    """A graph is many small objects that all stay alive, so scanning them as it grows is waste."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
