"""Giving the cube's operands its layouts, and converting only where an operator needs another."""

from dataclasses import replace

from npucli.catalog.chips import Chip
from npucli.compiler.calls import bind_node, is_elementwise
from npucli.compiler.ir import Graph, Node, Tensor
from npucli.compiler.layouts import BLOCK, Layout
from npucli.compiler.passes.match import softmax_axes
from npucli.ops.registry import find

_CONVOLUTIONS = frozenset({"Conv", "FusedConv", "ConvTranspose", "ConvInteger", "QLinearConv"})
_PRODUCTS = frozenset({"MatMul", "FusedMatMul", "Gemm", "MatMulInteger"})
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
_QUANTIZED_CONCAT = "com.microsoft.QLinearConcat"
# Beside element-wise operators, these work on their first operand in a cube layout as it is.
_KEEP: dict[Layout, frozenset[str]] = {
    "NC1HWC0": frozenset(
        {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "BatchNormalization"}
        | {"InstanceNormalization", "Resize", "Upsample", "LRN", "Concat", _QUANTIZED_CONCAT}
        | {"com.microsoft.QLinearAveragePool", "com.microsoft.QLinearGlobalAveragePool"}
    ),
    "FRACTAL_NZ": frozenset(
        {"LayerNormalization", "RMSNormalization", "Softmax", "FusedAttention"}
    ),
}


def assign_layouts(graph: Graph, chip: Chip) -> int:
    """Return the number of tensors that are now in a cube layout."""
    # The chips that have a fixpipe also make and undo fractals as they move a matrix.
    reads_plain_matrices = chip.pipes.fixpipe
    converted: dict[tuple[Tensor, Layout], Tensor] = {}

    def convert(tensor: Tensor, layout: Layout) -> Tensor:
        if graph.bare and tensor in graph.inputs and len(tensor.users) == 1:
            tensor.layout = layout
        if tensor.layout == layout:
            return tensor
        if (tensor, layout) not in converted:
            name = f"{tensor.name}/{layout}"
            if tensor.is_constant:
                twin = replace(tensor, name=graph.unique_name(name), users={})
            else:
                twin = graph.append(name, "TransData", [tensor], tensor)
            twin.layout = layout
            converted[tensor, layout] = twin
        return converted[tensor, layout]

    for node in graph.nodes:
        layout, wanted = _choose(node, reads_plain_matrices)
        inputs = [convert(t, wanted.get(n, "ND")) if t else None for n, t in enumerate(node.inputs)]
        graph.set_inputs(node, inputs)
        node.output.layout = layout
    for name, tensor in graph.outputs.items():
        if not graph.bare:
            graph.set_output(name, convert(tensor, "ND"))
    tensors = {t for node in graph.nodes for t in (*node.operands, *node.outputs)}
    return sum(tensor.layout != "ND" for tensor in tensors)


def _choose(node: Node, reads_plain_matrices: bool) -> tuple[Layout, dict[int, Layout]]:
    """The layout of a node's result, and of those operands that are not plain."""
    if node.dynamic or node.on_host or len(node.outputs) > 1 or not node.operands:
        return "ND", {}
    result = node.output
    if node.op == "FusedRegion":
        return _of_region(node)
    residual = [3] if node.op.startswith("Fused") else []
    if node.op in _CONVOLUTIONS and len(result.shape) == 4 and _on_cube(node):
        return "NC1HWC0", dict.fromkeys([0, *residual], "NC1HWC0")
    matrices = all(len(tensor.shape) >= 2 for tensor in node.operands[:2])
    if node.op in _PRODUCTS and matrices and _on_cube(node):
        if reads_plain_matrices:
            return "ND", {1: "FRACTAL_NZ"} if node.operands[1].is_constant else {}
        return "FRACTAL_NZ", dict.fromkeys([0, 1, *residual], "FRACTAL_NZ")
    data = _data(node)
    if (layout := node.operands[data[0]].layout) != "ND" and _keeps(node, layout):
        return layout, dict.fromkeys(data, layout)
    blocked = [t for t in node.operands if t.layout != "ND" and t.shape == result.shape]
    if blocked and (node.op in ("FusedElementwise", *_CONVERSIONS) or is_elementwise(node)):
        layout = blocked[0].layout
        # An operand that is broadcast is small, and is read as it lies.
        return layout, {
            n: layout if tensor.shape == result.shape else tensor.layout
            for n, tensor in enumerate(node.inputs)
            if tensor
        }
    return "ND", {}


def _data(node: Node) -> range:
    """The places of the operands that share the result's layout, if the operator keeps one."""
    if node.op == _QUANTIZED_CONCAT and len(node.operands) == len(node.inputs):
        return range(2, len(node.inputs), 3)  # The rest are scales and zero points.
    return range({"Concat": len(node.inputs), "FusedAttention": 3}.get(node.op, 1))


def _of_region(node: Node) -> tuple[Layout, dict[int, Layout]]:
    """Images keep the cube's layout. Matrices are turned in UB, where they are rescaled anyway."""
    ops = {step[0] for step in node.attrs["steps"]}
    images = [n for n, t in enumerate(node.operands) if len(t.shape) == 4 and not t.is_constant]
    blocked = any(node.operands[n].layout == "NC1HWC0" for n in images)
    by_rows = any(not _is_mapped(op) and op not in _KEEP["NC1HWC0"] for op in ops)
    if len(node.output.shape) == 4 and (ops & _CONVOLUTIONS or (blocked and not by_rows)):
        return "NC1HWC0", dict.fromkeys(images, "NC1HWC0")
    return "ND", {}


def _is_mapped(op: str) -> bool:
    return op in _CONVERSIONS or find(op).elementwise


def _on_cube(node: Node) -> bool:
    return bind_node(node).work([tensor.type for tensor in node.outputs]).unit == "cube"


def _keeps(node: Node, layout: Layout) -> bool:
    if node.op not in _KEEP[layout]:
        return False
    if node.op in ("Concat", _QUANTIZED_CONCAT):
        whole_blocks = all(node.operands[n].shape[1] % BLOCK == 0 for n in _data(node)[:-1])
        return node.attrs.get("axis", 1) % 4 != 1 or whole_blocks
    if node.op == "Softmax":
        return softmax_axes(node).start >= len(node.output.shape) - 2
    return True
