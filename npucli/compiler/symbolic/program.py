"""A model's shape arithmetic, as a short program that the host runs for each new shape.

It is made from the history of building a graph. Layers repeat, so thousands of nodes come down to
some hundred distinct steps, and of those only the ones whose operands changed run again.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct, structs

from npucli.compiler.calls import RANDOM, bind_node, evaluate, frozen
from npucli.compiler.ir import Graph, Node, Tensor
from npucli.errors import BadInput
from npucli.ops.registry import Call
from npucli.ops.tensors import Array, DependsOnData, Shape, TensorType

# The longest operands that decide a shape: a list of sizes, and Resize's scales and region.
_MAX_SIZES, _MAX_SCALES = 1024, 16


def may_decide_shape(tensor: Tensor) -> bool:
    return tensor.size <= (_MAX_SIZES if tensor.dtype.kind in "iub" else _MAX_SCALES)


class _Step(Struct, frozen=True):
    # As it was bound in the example.
    call: Call
    # Slots. Each result has two in a row: with its value if that is worked out, and without.
    reads: tuple[int | None, ...]
    first_write: int
    # Whether it gives values, and not only shapes.
    computes: bool


class Solution(Struct, frozen=True):
    slots: Sequence[TensorType]
    # For each size in the example, what it is now.
    sizes: Mapping[int, int]

    def shape(self, example: Shape) -> Shape:
        return tuple([self.sizes.get(size, size) for size in example])


class ShapeProgram:
    """Only for a graph that is as its builder left it, and whose shapes do not depend on data."""

    def __init__(self, graph: Graph) -> None:
        self._slots: list[TensorType] = []
        self._interned: dict[Hashable, int] = {}
        self._steps: list[_Step] = []
        # The tensors that follow from the inputs' shapes, and how plain constants were computed.
        self._derived: dict[Tensor, int] = {}
        self._recipes: dict[Tensor, Node] = {}
        self._inputs = {tensor.name: self._add_slots(tensor) for tensor in graph.inputs}
        for node, inputs in graph.history:
            self._record(node, inputs)
        # What the compiled graph takes for granted.
        self._fixed_sizes = {0: 0, 1: 1}
        self._fixed_values: dict[int, Array] = {}
        self._varying_sizes: set[int] = set()
        # The slots of `graph.derived`, by name.
        self.derived: dict[str, int] = {}

    def _add_slots(self, tensor: Tensor) -> int:
        self._slots += [TensorType(tensor.dtype, tensor.shape)] * 2
        self._interned.setdefault((tensor.dtype, tensor.shape), len(self._slots) - 1)
        return len(self._slots) - 2

    def _is_constant(self, tensor: Tensor) -> bool:
        return tensor not in self._derived and (tensor.is_constant or tensor in self._recipes)

    def _record(self, node: Node, inputs: list[Tensor | None]) -> None:
        operands = [tensor for tensor in inputs if tensor]
        measures = node.op in ("Shape", "Size")
        computes = (
            not measures
            and node.op not in RANDOM
            and all(t in self._derived or self._is_constant(t) for t in operands)
        )
        if computes and not any(tensor in self._derived for tensor in operands):
            self._recipes |= dict.fromkeys(node.outputs, replace(node, inputs=inputs))
            return
        reads = tuple([self._slot(t, computes, measures) if t else None for t in inputs])
        key = node.op, node.opset, frozen(node.attrs), reads, len(node.outputs)
        if key not in self._interned:
            self._interned[key] = len(self._slots)
            self._steps.append(
                _Step(bind_node(replace(node, inputs=inputs)), reads, len(self._slots), computes)
            )
            for tensor in node.outputs:
                self._add_slots(tensor)
        for place, tensor in enumerate(node.outputs if computes or measures else ()):
            self._derived[tensor] = self._interned[key] + 2 * place

    def _slot(self, tensor: Tensor, computes: bool, measures: bool) -> int:
        valued = computes or (not measures and may_decide_shape(tensor))
        if valued and tensor in self._derived:
            return self._derived[tensor]
        if computes or (valued and tensor.known is not None):
            value = self._constant(tensor) if may_decide_shape(tensor) else None
            key = tensor if value is None else frozen(value)
            if key not in self._interned:
                self._interned[key] = len(self._slots)
                self._slots.append(TensorType.of(self._constant(tensor)))
            return self._interned[key]
        if (tensor.dtype, tensor.shape) not in self._interned:  # A weight.
            self._add_slots(tensor)
        return self._interned[tensor.dtype, tensor.shape]

    def _constant(self, tensor: Tensor) -> Array:
        if tensor.is_constant:
            return tensor.value()
        node = self._recipes[tensor]
        results = evaluate(node, [self._constant(t) if t else None for t in node.inputs])
        return results[node.outputs.index(tensor)]

    def varies(self, example: Shape) -> bool:
        return not self._varying_sizes.isdisjoint(example)

    def solve(self, shapes: Mapping[str, Shape], before: Solution | None = None) -> Solution | None:
        """None if the shapes are wrong, or unlike the example in a way that matters."""
        slots = list(before.slots if before else self._slots)
        for name, slot in self._inputs.items():
            if slots[slot].shape != shapes[name]:
                slots[slot] = slots[slot + 1] = TensorType(slots[slot].dtype, shapes[name])
        try:
            for step in self._steps:
                reads = step.reads
                if not before or any(
                    n is not None and slots[n] is not before.slots[n] for n in reads
                ):
                    _run(step, slots)
        except (BadInput, DependsOnData, MemoryError):
            return None
        sizes = dict(self._fixed_sizes)
        for example, now in zip(self._slots, slots, strict=True):
            if len(example.shape) != len(now.shape):
                return None
            for old, new in zip(example.shape, now.shape, strict=True):
                if sizes.setdefault(old, new) != new:
                    return None
        for slot, value in self._fixed_values.items():
            if not np.array_equal(slots[slot].known(), value):
                return None
        return Solution(slots, sizes)

    def generalise(self, graph: Graph, other: Mapping[str, Shape]) -> bool:
        """Take the shape arithmetic out of the graph. A second example shows what of it varies.

        What is equal in both becomes a constant, and `solve` checks from then on that it holds.
        """
        first = self.solve({tensor.name: tensor.shape for tensor in graph.inputs})
        second = self.solve(other, first) if first else None
        if first is None or second is None:
            return False
        self._fixed_sizes |= {old: new for old, new in second.sizes.items() if old == new}
        self._varying_sizes = second.sizes.keys() - self._fixed_sizes.keys()
        for slot in (self._derived[t] for t in graph.decided if t in self._derived):
            if second.slots[slot] is not first.slots[slot]:
                return False
            self._fixed_values[slot] = first.slots[slot].known()
        self._remove_arithmetic(graph)
        chosen: dict[int, Tensor] = {}
        for tensor, slot in self._derived.items():
            if not (tensor.users or graph.is_output(tensor)):
                continue
            if slot in chosen:
                graph.replace(tensor, chosen[slot])
                continue
            chosen[slot], tensor.data = tensor, None
            if second.slots[slot] is first.slots[slot]:
                tensor.data = self._fixed_values[slot] = first.slots[slot].known()
            else:
                graph.derived.append(tensor)
                self.derived[tensor.name] = slot
        self._derived, self._recipes, self._interned = {}, {}, {}
        return True

    def _remove_arithmetic(self, graph: Graph) -> None:
        feeders = []
        for node in graph.nodes:
            if node.output in self._derived:
                feeders += [tensor.producer for tensor in node.operands]
                graph.remove(node)
            elif node.op == "Reshape" and node.inputs[1] in self._derived:
                # Like those that passes make, it takes the shape that its result has.
                sizes = graph.constant("shape", np.array(node.output.shape, np.int64))
                graph.rewrite(node, "Reshape", [node.inputs[0], sizes], allowzero=1)
        for feeder in feeders:
            graph.remove_unused(feeder)


def _run(step: _Step, slots: list[TensorType]) -> None:
    """A result that is as it was keeps its identity, so that what reads it need not run."""
    operands = tuple([None if n is None else slots[n] for n in step.reads])
    call, first = structs.replace(step.call, inputs=operands, prepared={}), step.first_write
    if step.computes:
        results = call.run(*(operand.known() if operand else None for operand in operands))
        with np.errstate(all="ignore"):
            found: Sequence[TensorType] = [
                TensorType.of(result.astype(slots[first + 2 * n].dtype, copy=False))
                for n, result in enumerate(results)
            ]
    else:
        found = call.infer()
    for slot, now in zip(range(first, len(slots), 2), found, strict=False):
        was = slots[slot]
        if was.shape != now.shape:
            slots[slot : slot + 2] = now, TensorType(now.dtype, now.shape)
        elif now.value is not None and (was.value is None or (was.value != now.value).any()):
            slots[slot] = now
