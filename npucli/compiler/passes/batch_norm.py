"""Batch norms that follow no convolution: one kernel with what comes after them, or none."""

import numpy as np

from npucli.compiler.ir import Graph, Node, Tensor
from npucli.compiler.passes.constants import derive
from npucli.compiler.passes.match import either_way, per_channel, private
from npucli.ops.tensors import Array

_FUSED = "FusedBatchNorm"


def fuse_batch_norms(graph: Graph) -> int:
    """Make each one a gain and a shift, which take in more of their kind and then join a chain."""
    steps = {"BatchNormalization": _start, "Mul": _absorb, "Add": _absorb, "Conv": _into_conv}
    return sum(steps[node.op](graph, node) for node in graph.walk(*steps) if not node.on_host)


def _start(graph: Graph, node: Node) -> bool:
    x, scale, bias, mean, variance = node.operands
    fixed = all(t.is_constant and t.shape == x.shape[1:2] for t in node.operands[1:])
    if not fixed or len(x.shape) < 2 or len(node.outputs) > 1 or node.attrs.get("training_mode"):
        return False
    shape, epsilon = (x.shape[1], *[1] * (len(x.shape) - 2)), node.attrs.get("epsilon", 1e-5)

    def gain_of(scale: Array, variance: Array) -> Array:
        return (scale / np.sqrt(variance + epsilon)).reshape(shape)

    def shift_of(bias: Array, mean: Array, gain: Array) -> Array:
        return bias.reshape(shape) - mean.reshape(shape) * gain

    gain = derive(graph, scale, shape, gain_of, scale, variance)
    graph.rewrite(node, _FUSED, [x, gain, derive(graph, bias, shape, shift_of, bias, mean, gain)])
    return True


def _absorb(graph: Graph, node: Node) -> bool:
    """Caffe's models scale and shift in a layer of their own, which exports as a Mul and an Add."""
    ufunc = np.multiply if node.op == "Mul" else np.add

    def combined(own: Array, other: Array) -> Array:
        return ufunc(own, other.reshape(own.shape if other.size > 1 else ()))

    for result, other in either_way(node):
        norm = private(graph, result, _FUSED)
        if norm is None or not other.is_constant or result.shape != node.output.shape:
            continue
        if other.size == 1 or per_channel(other, result, axis=1):
            x, gain, shift = norm.operands
            if node.op == "Mul":
                gain = derive(graph, gain, gain.shape, combined, gain, other)
            shift = derive(graph, shift, shift.shape, combined, shift, other)
            graph.rewrite(node, _FUSED, [x, gain, shift])
            node.name = norm.name
            return True
    return False


def _into_conv(graph: Graph, conv: Node) -> bool:
    """Padding is not shifted, so only a convolution without any can take in the norm before it."""
    norm, attrs = private(graph, conv.inputs[0], _FUSED), conv.attrs
    padded = any(attrs.get("pads") or ()) or attrs.get("auto_pad", "").startswith("SAME")
    parameters: list[Tensor] = conv.operands[1:]
    if norm is None or padded or attrs.get("group", 1) != 1:
        return False
    if not all(tensor.is_constant for tensor in parameters):
        return False
    (x, gain, shift), weight = norm.operands, parameters[0]

    def new_bias(shift: Array, weight: Array, *bias: Array) -> Array:
        return sum(bias) + (weight * shift).reshape(len(weight), -1).sum(1)

    scaled = derive(graph, weight, weight.shape, np.multiply, weight, gain)
    bias = derive(graph, weight, weight.shape[:1], new_bias, shift, *parameters)
    graph.rewrite(conv, "Conv", [x, scaled, bias], **attrs)
    return True
