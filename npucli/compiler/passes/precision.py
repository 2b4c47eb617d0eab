"""Mixed precision: which tensors become fp16 or bf16, and where the casts go.

Cube operators always take half precision. Sensitive operators, and any that are not listed here,
stay in fp32. The rest follow their operands, so fp32 lasts until the next cube operator.
"""

from dataclasses import dataclass

import numpy as np

from npucli.compiler.calls import is_elementwise
from npucli.compiler.ir import Graph, Node, Tensor
from npucli.compiler.options import Precision
from npucli.compiler.passes.constants import derive
from npucli.compiler.passes.match import RESHAPES, made_by
from npucli.ops.tensors import FLOAT32, HALVES, Array, DType, limits

HALF_TYPES: dict[Precision, DType] = {"fp16": HALVES[0], "bf16": HALVES[1]}
_ONNX_CODES = {FLOAT32: 1, HALVES[0]: 10, HALVES[1]: 16}

_CUBE = frozenset(
    {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "Attention"}
    | {"FusedConv", "FusedMatMul", "FusedAttention", "PagedAttention", "GroupedMatMul"}
    | {"com.microsoft.GroupQueryAttention"}
)
# Their results leave half precision's range, or their steps amplify its rounding.
_SENSITIVE = frozenset(
    {"Exp", "Pow", "Log", "Reciprocal", "Cosh", "Sinh", "Cast", "CastLike", "BitCast"}
    | {"QuantizeLinear", "DequantizeLinear"}
    | {f"com.microsoft.QLinear{op}" for op in ("Add", "Mul", "Sigmoid", "LeakyRelu")}
)
_EXACT_READERS = frozenset({"Sin", "Cos", "Tan", "Mod", "Floor", "Ceil", "Round", "Range"})
# These keep their parameters and statistics in fp32, whatever the data's type.
_FIRST_OPERAND_ONLY = frozenset(
    {"BatchNormalization", "LayerNormalization", "RMSNormalization", "InstanceNormalization"}
    | {"GroupNormalization", "Resize", "Upsample", "Dropout", "RotaryMul", "FusedBatchNorm"}
)
_FOLLOWERS = _FIRST_OPERAND_ONLY | frozenset(
    {*RESHAPES, "Identity", "Transpose", "Concat", "Split", "Slice", "Gather", "GatherElements"}
    | {"GatherND", "Expand", "Tile", "Pad", "DepthToSpace", "SpaceToDepth", "Softmax", "LRN"}
    | {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax"}
    | {"RotaryEmbedding", "TopK", "AllReduce", "AllGather"}
)
# What a mask adds to a score. A quarter of fp16's range, so that masks and a score sum within it.
_MASK_VALUE = 16384.0
_CHECKED_SIZE = 4096


@dataclass(frozen=True)
class Rounded:
    """A constant in half precision. The executor rounds `source` itself, which is faster."""

    source: Tensor
    dtype: DType

    def __call__(self) -> Array:
        with np.errstate(over="ignore"):
            return self.source.value().astype(self.dtype)


def assign_precision(graph: Graph, precision: Precision) -> int:
    """Lower what is safe to lower; return the number of nodes that now take half precision."""
    if precision == "fp32":
        return 0
    return _Lowering(graph, HALF_TYPES[precision]).run()


class _Lowering:
    def __init__(self, graph: Graph, half: DType) -> None:
        self.graph = graph
        self.half = half
        # The tensors that the model has in fp32. Others, such as its own fp16, are left alone.
        tensors = (t for node in graph.nodes for t in (*node.operands, *node.outputs))
        self.floats = {tensor for tensor in tensors if tensor.dtype == FLOAT32}
        self.converted: dict[Tensor, Tensor] = {}
        # Casts from half precision whose source some reader now takes directly.
        self.bypassed: list[Node] = []
        self.mask_region = self._saturate_masks()
        self.kept = _before_quantisers(graph) | _before_exact_readers(graph)

    def run(self) -> int:
        graph, lowered = self.graph, 0
        for tensor in graph.inputs if graph.bare else ():
            if tensor in self.floats:
                tensor.dtype = self.half
        for node in graph.nodes:
            places = self._places(node)
            if not (places and self._lowers(node, places)):
                places = []
            inputs = [
                self._as(t, self.half if n in places else FLOAT32) if t in self.floats else t
                for n, t in enumerate(node.inputs)
            ]
            graph.set_inputs(node, inputs)
            for tensor in node.outputs if places else ():
                if tensor in self.floats:
                    tensor.dtype = self.half
            lowered += bool(places)
        for name, tensor in graph.outputs.items():
            if tensor in self.floats and not graph.bare:
                graph.set_output(name, self._as(tensor, FLOAT32))
        for node in self.bypassed:
            graph.remove_unused(node)
        return lowered

    def _places(self, node: Node) -> list[int]:
        """The operands that change type if the node is lowered."""
        count = 1 if node.op in _FIRST_OPERAND_ONLY else len(node.inputs)
        places = [n for n, tensor in enumerate(node.inputs[:count]) if tensor in self.floats]
        mask = node.input(3) if node.op == "FusedAttention" else None
        # The kernel takes its mask in either type, which spares a cast.
        if mask is not None and mask.dtype == FLOAT32 and not mask.is_constant:
            places.remove(3)
        return places

    def _lowers(self, node: Node, places: list[int]) -> bool:
        if node.on_host or node.op in _SENSITIVE or node in self.kept:
            return False
        if node.op in _CUBE:
            return True
        if node.op == "Mul" and node.inputs[0] is node.inputs[1]:  # A square, as Pow is.
            return False
        if node.op in _FIRST_OPERAND_ONLY and sum(t in self.floats for t in node.outputs) > 1:
            return False
        follows = node.op in _FOLLOWERS or is_elementwise(node)
        operands = [tensor for n, tensor in enumerate(node.inputs) if n in places and tensor]
        return follows and all(map(self._suits_half, operands))

    def _suits_half(self, tensor: Tensor) -> bool:
        if tensor.producer is not None or tensor.dtype == self.half:
            return tensor.dtype == self.half
        if not tensor.is_constant:  # An input. A mask may hold values that no cast can saturate.
            return tensor not in self.mask_region
        if tensor.known is None or tensor.size > _CHECKED_SIZE:
            return True
        half = limits(self.half)
        peak = float(np.abs(tensor.known[np.isfinite(tensor.known)]).max(initial=0))
        return peak == 0 or float(half.smallest_normal) <= peak <= float(half.max)

    def _as(self, tensor: Tensor, dtype: DType) -> Tensor:
        if tensor.dtype == dtype:
            return tensor
        if (widening := made_by(tensor, "Cast")) and widening.operands[0].dtype == dtype != FLOAT32:
            self.bypassed.append(widening)
            return widening.operands[0]
        if tensor not in self.converted:
            name = f"{tensor.name}/{dtype.name}"
            if tensor.is_constant:
                data = Rounded(tensor, dtype)
                twin = Tensor(self.graph.unique_name(name), dtype, tensor.shape, data=data)
            else:
                twin = self.graph.append(name, "Cast", [tensor], tensor, to=_ONNX_CODES[dtype])
                twin.dtype = dtype
            self.converted[tensor] = twin
        return self.converted[tensor]

    def _saturate_masks(self) -> set[Tensor]:
        """Shrink the huge constants that lead to a softmax. Return all tensors on that way."""
        region: set[Tensor] = set()
        saturated: dict[Tensor | None, Tensor] = {}
        for node in reversed(self.graph.nodes):
            if node.op in ("FusedAttention", "Attention"):
                masks = node.inputs[3:4]
            elif node.op == "Softmax" or (node.op not in _CUBE and node.output in region):
                masks = node.inputs
            else:
                continue
            for tensor in filter(None, masks):
                if tensor not in region and tensor in self.floats and _may_be_mask(tensor):
                    saturated[tensor] = derive(self.graph, tensor, tensor.shape, _saturate, tensor)
                    self.floats.add(saturated[tensor])
                region.add(tensor)
            self.graph.set_inputs(
                node, [saturated.get(t, t) if t in masks else t for t in node.inputs]
            )
        return region


def _before_quantisers(graph: Graph) -> set[Node]:
    """A quantiser turns a rounding error into a whole step, so what leads to one stays as it is."""
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        users = (user for tensor in node.outputs for user in tensor.users)
        if any(user in found or user.op.endswith("QuantizeLinear") for user in users):
            found.add(node)
    return found


def _before_exact_readers(graph: Graph) -> set[Node]:
    """Angles and indices need their low bits, so their arithmetic back to a product stays too.

    An outer product is part of that: it is how rotary embeddings turn positions into angles.
    """
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        outer = node.op in ("MatMul", "FusedMatMul") and node.operands[0].shape[-1] == 1
        floats = [tensor for tensor in node.outputs if tensor.dtype == FLOAT32]
        if node.op in _EXACT_READERS or (node.op == "Cast" and node.output.dtype.kind in "iu"):
            found.add(node)
        elif outer or node.op not in _CUBE:
            found.update(node for tensor in floats if not found.isdisjoint(tensor.users))
    return found


def _huge(values: Array) -> Array:
    # Masks subtract 1e9 and more as often as they add its negative.
    return np.isfinite(values) & ((values < -65504) | (values >= 1e9))


def _may_be_mask(tensor: Tensor) -> bool:
    if tensor.known is not None and tensor.size <= _CHECKED_SIZE:
        return bool(_huge(tensor.known).any())
    return tensor.is_constant and len(tensor.shape) > 1


def _saturate(values: Array) -> Array:
    return np.where(_huge(values), np.copysign(_MASK_VALUE, values), values)
