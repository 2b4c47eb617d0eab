"""One compiled model as one for each of several devices, with collectives between them.

A cut starts at the inputs' batch ("data") or at large weights ("weights"), and follows the tensors
for as long as operators work on parts independently. Where one needs the whole, the parts are
gathered; a product over a cut inner axis sums its partial results instead. So any graph is right.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from npucli.catalog.chips import Chip
from npucli.compiler.calls import own_operator
from npucli.compiler.ir import Graph, Node, Tensor, invalid
from npucli.compiler.model import CompiledModel
from npucli.compiler.passes.constants import derive
from npucli.compiler.passes.match import RESHAPES
from npucli.compiler.pipeline import finish
from npucli.compiler.shard_axes import CONVOLUTIONS, PRODUCTS, Axes, is_transposed, operand_axes
from npucli.compiler.verify import Verifier
from npucli.ops import work
from npucli.ops.registry import LATEST_OPSET, Call, Cost, Outputs
from npucli.ops.rules import like_input
from npucli.ops.tensors import Array, Shape, TensorType

Mode = Literal["auto", "data", "weights"]

# A smaller weight costs less to copy to every device than its results cost to gather.
_SHARDED_WEIGHT_SIZE = 4096


class Cut(Struct, frozen=True):
    """An axis made of `units` equal runs, which the devices share out as evenly as they can."""

    axis: int
    units: int

    def span(self, shape: Shape, rank: int, ranks: int) -> slice:
        run = shape[self.axis] // self.units
        return slice(self.units * rank // ranks * run, self.units * (rank + 1) // ranks * run)

    def shape(self, whole: Shape, rank: int, ranks: int) -> Shape:
        span = self.span(whole, rank, ranks)
        return *whole[: self.axis], span.stop - span.start, *whole[self.axis + 1 :]

    def part(self, array: Array, rank: int, ranks: int) -> Array:
        return array[(slice(None),) * self.axis + (self.span(array.shape, rank, ranks),)]


@dataclass(frozen=True)
class ShardedModel:
    mode: Mode
    ranks: Sequence[CompiledModel]
    # The host hands these inputs out in parts, and joins these outputs. Others are whole on all.
    input_cuts: Mapping[str, Cut]
    output_cuts: Mapping[str, Cut]


def chosen_mode(mode: Mode, batch: int, ranks: int, weight_bytes: int, chip: Chip) -> Mode:
    """With "auto", the batch is shared out if each device gets an item and can hold the weights."""
    if mode == "auto":
        room = chip.memory.capacity_bytes - chip.memory.system_bytes
        return "data" if batch >= ranks and weight_bytes <= room else "weights"
    if mode == "data" and batch < ranks:
        message = f"A batch of {batch} cannot be shared among {ranks} devices."
        raise invalid("batch_too_small", message, "Use a larger batch, or --parallel weights.")
    return mode


def shard(model: CompiledModel, ranks: int, mode: Mode = "auto") -> ShardedModel:
    if ranks == 1:
        return ShardedModel("data", [model], {}, {})
    graph = model.graph
    batch = graph.inputs[0].shape[0] if graph.inputs and graph.inputs[0].shape else 1
    mode = chosen_mode(mode, batch, ranks, model.memory.weight_bytes, model.chip)
    batched = graph.inputs[:1] if graph.bare else graph.inputs
    inputs = {t.name: Cut(0, batch) for t in batched if mode == "data" and t.shape[:1] == (batch,)}
    parts = [_Rank(graph, rank, ranks, mode, inputs) for rank in range(ranks)]
    models = [finish(part.graph, model.chip, model.options, model.passes[:-1]) for part in parts]
    cuts = parts[0].cuts
    return ShardedModel(
        mode, models, inputs, {n: cuts[t] for n, t in graph.outputs.items() if t in cuts}
    )


class _Rank:
    """One device's graph."""

    def __init__(
        self, whole: Graph, rank: int, ranks: int, mode: Mode, inputs: Mapping[str, Cut]
    ) -> None:
        self.whole, self.rank, self.ranks, self.mode = whole, rank, ranks, mode
        self.graph = Graph(whole.name)
        self.graph.bare = whole.bare
        # How each tensor of the whole graph is produced here, and the forms that exist of it.
        self.cuts: dict[Tensor, Cut] = {}
        self.forms: dict[tuple[Tensor, Cut | None], Tensor] = {}
        self.graph.inputs = [self._define(t, inputs.get(t.name)) for t in whole.inputs]
        for node in whole.nodes:
            if not self._sum_of_parts(node):
                self._add(node, *self._choose(node))
        for name, tensor in whole.outputs.items():
            self.graph.set_output(name, self._form(tensor, self.cuts.get(tensor)))
        Verifier(self.graph).verify()

    def _twin(self, tensor: Tensor, cut: Cut | None, suffix: str = "") -> Tensor:
        shape = cut.shape(tensor.shape, self.rank, self.ranks) if cut else tensor.shape
        name = self.graph.unique_name(tensor.name + suffix)
        return replace(tensor, name=name, shape=shape, producer=None, users={})

    def _define(self, tensor: Tensor, cut: Cut | None) -> Tensor:
        if cut:
            self.cuts[tensor] = cut
        self.forms[tensor, cut] = self._twin(tensor, cut)
        return self.forms[tensor, cut]

    def _emit(self, op: str, inputs: Sequence[Tensor], result: Tensor, **attrs: Any) -> Tensor:
        name = self.graph.unique_name(result.name, node=True)
        self.graph.add(Node(name, op, list(inputs), [result], attrs, LATEST_OPSET))
        return result

    def _form(self, tensor: Tensor, cut: Cut | None) -> Tensor:
        if (tensor, cut) not in self.forms:
            self.forms[tensor, cut] = self._convert(tensor, cut)
        return self.forms[tensor, cut]

    def _convert(self, tensor: Tensor, cut: Cut | None) -> Tensor:
        if tensor.is_constant:
            twin = self._twin(tensor, cut)
            if cut:
                rank, ranks = self.rank, self.ranks
                twin.data = derive(
                    self.graph,
                    tensor,
                    twin.shape,
                    lambda a: cut.part(a, rank, ranks).copy(),
                    tensor,
                ).data
            return twin
        if cut is None:
            held = self.cuts[tensor]
            whole, size = self._twin(tensor, None, "/gather"), tensor.shape[held.axis]
            return self._emit(
                "AllGather", [self.forms[tensor, held]], whole, axis=held.axis, size=size
            )
        span = cut.span(tensor.shape, self.rank, self.ranks)
        bounds = [
            self.graph.constant("bound", np.array([n])) for n in (span.start, span.stop, cut.axis)
        ]
        return self._emit(
            "Slice", [self._form(tensor, None), *bounds], self._twin(tensor, cut, "/part")
        )

    def _choose(self, node: Node) -> tuple[Cut | None, Axes]:
        shape = node.output.shape
        if self._has_large_weight(node):
            axis = 1 if node.op in CONVOLUTIONS else len(shape) - 1
            units = shape[axis] if shape[axis] % self.ranks else self.ranks
            if units >= self.ranks and (axes := operand_axes(node, axis, units)):
                return Cut(axis, units), axes
        for place, tensor in enumerate(node.inputs):
            held = self.cuts.get(tensor) if tensor else None
            for axis in range(len(shape)) if held else ():
                axes = operand_axes(node, axis, held.units) if held else None
                if held and axes and axes[place] == held.axis:
                    return Cut(axis, held.units), axes
        return None, [None] * len(node.inputs)

    def _has_large_weight(self, node: Node) -> bool:
        if self.mode != "weights" or node.op not in (*PRODUCTS, *CONVOLUTIONS, "Gather"):
            return False
        weight = node.operands[0 if node.op == "Gather" else 1]
        # A bare kernel's weight is an operand.
        fixed = weight.is_constant or (self.whole.bare and weight.producer is None)
        return (
            fixed
            and len(weight.shape) > 1
            and weight.size >= _SHARDED_WEIGHT_SIZE
            and bool(node.output.shape)
        )

    def _add(self, node: Node, cut: Cut | None, axes: Axes) -> None:
        inputs = [
            self._form(tensor, Cut(axis, cut.units) if cut and axis is not None else None)
            if tensor
            else None
            for tensor, axis in zip(node.inputs, axes, strict=True)
        ]
        name = self.graph.unique_name(node.name, node=True)
        outputs = [self._define(tensor, cut) for tensor in node.outputs]
        twin = replace(node, name=name, inputs=inputs, outputs=outputs)
        if cut and node.op in RESHAPES:
            twin.op, twin.opset, twin.attrs = "Reshape", LATEST_OPSET, {"allowzero": 1}
            twin.inputs = [inputs[0], self.graph.constant("shape", np.array(outputs[0].shape))]
        if cut and cut.axis == 2 and node.op == "FusedAttention":
            heads = node.attrs["heads"] * outputs[0].shape[2] // node.output.shape[2]
            twin.attrs = {**node.attrs, "heads": heads}
        self.graph.add(twin)

    def _sum_of_parts(self, node: Node) -> bool:
        """Multiply each part of the inner axis by its rows of the weight, and add the results."""
        if node.op not in ("MatMul", "FusedMatMul") or not self._has_large_weight(node):
            return False
        rows, weight = node.operands[:2]
        held = self.cuts.get(rows)
        if held is None or held.axis != len(rows.shape) - 1 or len(weight.shape) != 2:
            return False
        if node.dynamic or node.on_host or is_transposed(node, 0) or node.attrs.get("activation"):
            return False
        inputs: list[Tensor | None] = [
            self._form(rows, held),
            self._form(weight, Cut(int(is_transposed(node, 1)), held.units)),
        ]
        # Every device must take part in gathering these, though only the first adds them.
        addends = [self._form(tensor, None) if tensor else None for tensor in node.inputs[2:]]
        partial = self._twin(node.output, None, "/partial")
        name = self.graph.unique_name(node.name, node=True)
        inputs += addends if self.rank == 0 else []
        self.graph.add(replace(node, name=name, inputs=inputs, outputs=[partial]))
        self._emit("AllReduce", [partial], self._define(node.output, None))
        return True


def _gathered_type(call: Call) -> TensorType:
    shape, axis = call[0].shape, call.attrs["axis"]
    return TensorType(call[0].dtype, (*shape[:axis], call.attrs["size"], *shape[axis + 1 :]))


def _collective(kind: Literal["all_reduce", "all_gather"]) -> Cost:
    def rule(call: Call, outputs: Outputs) -> work.Work:
        whole = outputs[0].nbytes
        return work.Collective(
            kind=kind, size_bytes=whole, read_bytes=call[0].nbytes, written_bytes=whole
        )

    return Cost(rule, "link")


# The kernels of collectives take every device's operand.
def _all_gather(*parts: Array, axis: int, size: int) -> Array:
    return np.concatenate(parts, axis)


def _all_reduce(*parts: Array) -> Array:
    return sum(parts[1:], parts[0])


own_operator("AllGather", _gathered_type, _collective("all_gather"), _all_gather)
own_operator("AllReduce", like_input, _collective("all_reduce"), _all_reduce)
