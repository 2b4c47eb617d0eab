"""The graphs that onnxruntime's quantiser would make of a model, with placeholders for values.

They are only ever timed. Its defaults are followed: one scale for each tensor, and int8 weights.
"""

import numpy as np

from npucli.compiler.ir import Graph, Node, Tensor
from npucli.compiler.passes.cleanup import remove_dead_code
from npucli.compiler.passes.constants import derive, reshaped
from npucli.compiler.passes.fold import fold_batch_norms, fold_constants
from npucli.ops.tensors import FLOAT32, INT32, DType

INT8, UINT8 = np.dtype(np.int8), np.dtype(np.uint8)
_PRODUCTS = ("Conv", "MatMul", "Gemm")
# `quantize_static` gives these integer operands and results. Those that only move values, and the
# activations that a range can stand for, it quantises only after one that it did.
_COMPUTING = (
    *_PRODUCTS,
    *("ConvTranspose", "Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "Where", "Concat", "Pad"),
    *("AveragePool", "GlobalAveragePool", "LayerNormalization", "InstanceNormalization"),
)
_MOVING = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "MaxPool", "Resize", "Split", "Gather")
_RANGES = ("Relu", "Clip")


def has_float_weights(graph: Graph) -> bool:
    return any(_weight(node) for node in graph.walk(*_PRODUCTS))


def _weight(node: Node) -> Tensor | None:
    weight = node.operands[1]
    return weight if weight.is_constant and weight.dtype == FLOAT32 else None


def _prepared(graph: Graph) -> Graph:
    """As after `quant_pre_process`, which an exported model seldom needs."""
    graph = graph.copy()
    fold_constants(graph)
    fold_batch_norms(graph)
    return graph


def _finished(graph: Graph) -> Graph:
    graph.sort()
    remove_dead_code(graph)
    return graph


def _integers(graph: Graph, tensor: Tensor, dtype: DType) -> Tensor:
    """A constant that is never made."""
    name = graph.unique_name(f"{tensor.name}_quantized")
    return Tensor(name, dtype, tensor.shape, data=lambda: np.zeros(tensor.shape, dtype))


def _parameters(graph: Graph, dtype: DType) -> list[Tensor]:
    return [
        graph.constant("scale", np.ones((), FLOAT32)),
        graph.constant("zero", np.zeros((), dtype)),
    ]


def _typed(graph: Graph, op: str, inputs: list[Tensor], like: Tensor, dtype: DType) -> Tensor:
    result = graph.append(f"{like.name}/{op}", op, inputs, like)
    result.dtype = dtype
    return result


def _restored(graph: Graph, tensor: Tensor, dtype: DType = INT8) -> Tensor:
    """A tensor after its way through integers."""
    pair = _parameters(graph, dtype)
    if tensor.is_constant:
        steps = _integers(graph, tensor, dtype)
    else:
        steps = _typed(graph, "QuantizeLinear", [tensor, *pair], tensor, dtype)
    return _typed(graph, "DequantizeLinear", [steps, *pair], tensor, FLOAT32)


def static(graph: Graph) -> Graph:
    """`quantize_static`, in its QDQ form."""
    graph = _prepared(graph)
    chosen: dict[Tensor, None] = {}
    for node in graph.walk(*_COMPUTING, *_MOVING, *_RANGES):
        first = node.operands[0]
        if node.on_host or node.output.dtype != FLOAT32:
            continue
        if node.op in _COMPUTING:
            has_bias = node.op in ("Conv", "ConvTranspose", "Gemm") and node.input(2)
            if has_bias and node.operands[2].is_constant:
                bias = _restored(graph, node.operands[2], INT32)
                graph.set_inputs(node, [*node.inputs[:2], bias])
            data = node.operands[: 2 if has_bias else 1 if node.op == "Pad" else None]
            chosen.update(dict.fromkeys(t for t in (*data, node.output) if t.dtype == FLOAT32))
        elif node.op in _RANGES and first in chosen and graph.only_user(first):
            graph.replace(node.output, first)
        elif first in chosen or (node.op == "Gather" and first.is_constant):
            chosen.update(dict.fromkeys([first, *node.outputs]))
    for tensor in chosen:
        users, restored = list(tensor.users), _restored(graph, tensor)
        for user in users:
            graph.set_inputs(user, [restored if t is tensor else t for t in user.inputs])
        for name in (name for name, output in graph.outputs.items() if output is tensor):
            graph.set_output(name, restored)
    return _finished(graph)


def dynamic(graph: Graph) -> Graph:
    """`quantize_dynamic`."""
    graph = _prepared(graph)
    quantised: dict[Tensor, list[Tensor]] = {}
    for node in graph.walk(*_PRODUCTS, "Gather"):
        x, result = node.operands[0], node.output
        if node.op == "Gather":
            if x.is_constant and x.dtype == FLOAT32:
                rows = [_integers(graph, x, UINT8), node.operands[1]]
                steps = graph.append(node.name, "Gather", rows, result, **node.attrs)
                steps.dtype = UINT8
                graph.rewrite(node, "DequantizeLinear", [steps, *_parameters(graph, UINT8)])
        elif (weight := _weight(node)) and not node.attrs.get("transA"):
            if x not in quantised:
                quantised[x] = _dynamically(graph, x)
            _integer_product(graph, node, quantised[x], weight)
    return _finished(graph)


def _dynamically(graph: Graph, x: Tensor) -> list[Tensor]:
    steps = _typed(graph, "DynamicQuantizeLinear", [x], x, UINT8)
    node = steps.producer
    assert node is not None
    for dtype in (FLOAT32, UINT8):
        node.outputs.append(Tensor(graph.unique_name(steps.name), dtype, (), producer=node))
    return node.outputs


def _integer_product(graph: Graph, node: Node, data: list[Tensor], weight: Tensor) -> None:
    (steps, scale, zero), result, bias = data, node.output, node.input(2)
    is_conv = node.op == "Conv"
    if node.attrs.get("transB"):
        weight = derive(graph, weight, weight.shape[::-1], np.transpose, weight)
    weight_scale, weight_zero = _parameters(graph, INT8)
    operands = [steps, _integers(graph, weight, INT8), zero, weight_zero]
    op, attrs = ("ConvInteger", node.attrs) if is_conv else ("MatMulInteger", {})
    sums = graph.append(node.name, op, operands, result, **attrs)
    sums.dtype = INT32
    floats = graph.append(node.name, "Cast", [sums], result, to=1)
    factors = [floats, graph.append(node.name, "Mul", [scale, weight_scale], scale)]
    if bias is None:
        graph.rewrite(node, "Mul", factors)
        return
    if is_conv:
        bias = reshaped(graph, bias, (bias.size, *[1] * (len(result.shape) - 2)))
    graph.rewrite(node, "Add", [graph.append(node.name, "Mul", factors, result), bias])
