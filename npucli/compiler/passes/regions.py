"""Fusing quantisation into the kernels around it, so that only their results reach memory.

A region grows upstream from its last node. It holds attention, or one product, or a pass over rows.
"""

from collections.abc import Callable

from npucli.compiler.calls import RANDOM, is_elementwise
from npucli.compiler.ir import Graph, Node
from npucli.compiler.kernels import bind_one
from npucli.compiler.passes.elementwise import Members, fuse_steps, grown
from npucli.compiler.passes.match import RESHAPES, made_by
from npucli.ops.tensors import is_half
from npucli.ops.work import MatMul, Vector, Work

_DYNAMIC, _QUANTIZE, _DEQUANTIZE = "DynamicQuantizeLinear", "QuantizeLinear", "DequantizeLinear"
_PRODUCTS = ("MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv", "com.microsoft.QGemm")
_SOFTMAXES = ("Softmax", "com.microsoft.QLinearSoftmax")
# A layer norm that was quantised piece by piece has about thirty.
_MAX_STEPS = 48
_MAX_REDUCTIONS = 2


def fuse_regions(graph: Graph) -> int:
    """Return the number of kernels made."""
    if not any(map(_is_quantized, graph.nodes)):
        return 0
    regions, fused = _Regions(graph), 0
    for find in (regions.attention, regions.product_or_rows):
        for last in reversed(list(graph.walk())):
            members = find(last) if last in graph and regions.work(last) else {}
            if len(members) > 1 and any(map(_is_quantized, members)):
                regions.fuse(members)
                fused += 1
    return fused


def _is_quantized(node: Node) -> bool:
    return node.op in (*_PRODUCTS, _DYNAMIC, _QUANTIZE, _DEQUANTIZE) or "QLinear" in node.op


class _Regions:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._position = {node: index for index, node in enumerate(graph.nodes)}
        self._works: dict[Node, Work | None] = {}

    def work(self, node: Node) -> Work | None:
        """None for a node that cannot be a step."""
        if node not in self._works:
            odd = node.on_host or node.dynamic or node.op in RANDOM or len(node.outputs) > 1
            halves = any(is_half(tensor.dtype) for tensor in (*node.operands, *node.outputs))
            self._works[node] = None if odd or halves else bind_one(node, "speed")[1]
        return self._works[node]

    def _is_pointwise(self, node: Node) -> bool:
        mapped = node.op in (_QUANTIZE, _DEQUANTIZE) or is_elementwise(node)
        return mapped and isinstance(self.work(node), Vector)

    def _grown(self, last: Node, takes: Callable[[Node, Members], bool]) -> Members:
        def admits(node: Node, members: Members) -> bool:
            return self.work(node) is not None and takes(node, members)

        # Each reader repeats a shared dequantisation, and so reads a quarter of the bytes.
        return grown(self._graph, last, self._position, admits, _MAX_STEPS, [_DEQUANTIZE])

    def attention(self, last: Node) -> Members:
        def takes(node: Node, members: Members) -> bool:
            if node.op in ("QLinearMatMul", "MatMul"):
                is_cube = isinstance(self.work(node), MatMul) and len(node.output.shape) == 4
                return is_cube and not _has_weights(node)
            return node.op in ("Transpose", *_SOFTMAXES) or self._is_pointwise(node)

        members = self._grown(last, takes) if last.op == "Transpose" else {}
        heavy = [n for n in members if n.op in ("QLinearMatMul", "MatMul", *_SOFTMAXES)]
        if [node.op in _SOFTMAXES for node in heavy] != [False, True, False]:
            return {}
        over_keys = heavy[1].attrs.get("axis") in (-1, 3)
        return members if over_keys and heavy[1].output.shape == heavy[2].output.shape else {}

    def product_or_rows(self, last: Node) -> Members:
        def takes(node: Node, members: Members) -> bool:
            work, heavy = self.work(node), [n for n in members if not self._is_pointwise(n)]
            if product := next((other for other in heavy if other.op in _PRODUCTS), None):
                feeds_it = product in node.output.users
                return self._is_pointwise(node) and not feeds_it
            if node.op in _PRODUCTS:
                is_cube = work is not None and work.unit == "cube"
                return is_cube and not heavy and node.output.size == last.output.size
            if self._is_pointwise(node):
                return True
            if not isinstance(work, Vector) or node.op.startswith("Fused"):
                return False
            if work.kind == "pool" or node.op in _SOFTMAXES:
                return not heavy
            rows = [own for other in heavy if isinstance(own := self.work(other), Vector)]
            alike = all(
                (r.row_length, r.elements) == (work.row_length, work.elements) for r in rows
            )
            total = sum(own.reductions for own in (work, *rows))
            fits = work.reductions > 0 and total <= _MAX_REDUCTIONS
            return alike and fits and work.row_stride == 1 and work.kind != "product"

        members = self._grown(last, takes)
        product = next((node for node in members if node.op in _PRODUCTS), None)
        if product and (quantiser := self._own_quantiser(product)):
            members[quantiser] = None
        return members

    def _own_quantiser(self, product: Node) -> Node | None:
        """One that the kernel before cannot apply, and so the product's own vector units do."""
        node = made_by(product.inputs[0], _DYNAMIC, _QUANTIZE)
        if node is None or is_half(node.operands[0].dtype):
            return None
        source = node.operands[0]
        shared = source.producer is not None and self._graph.only_user(source) is None
        return node if node.op == _DYNAMIC or shared or made_by(source, *RESHAPES) else None

    def fuse(self, members: Members) -> None:
        steps = sorted(members, key=self._position.__getitem__)
        last = steps[-1]
        main = next((node for node in steps if not self._is_pointwise(node)), last)
        main = next((node for node in steps if node.op in (*_PRODUCTS, *_SOFTMAXES)), main)
        fuse_steps(self._graph, steps, "FusedRegion")
        last.name, self._works[last] = main.name, None


def _has_weights(product: Node) -> bool:
    return product.operands[3 if product.op == "QLinearMatMul" else 1].is_constant
