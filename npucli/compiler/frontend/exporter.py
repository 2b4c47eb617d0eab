"""A graph as an ONNX model, so that a built-in model can run elsewhere too."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from npucli.compiler.control import CONTROL, Step
from npucli.compiler.frontend.weights import MAX_MODEL_BYTES
from npucli.compiler.ir import Graph, Tensor, invalid
from npucli.host.writing import writing


def node_proto(step: Step) -> onnx.NodeProto:
    domain, _, op = step.op.rpartition(".")
    attrs = {
        key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for key, value in step.attrs.items()
    }
    return helper.make_node(op, step.inputs, step.outputs, step.name, None, domain or None, **attrs)


def to_onnx(graph: Graph) -> onnx.ModelProto:
    """Export a graph that no pass has rewritten: fused kernels are not ONNX's."""
    names = {t: t.name for node in graph.nodes for t in (*node.operands, *node.outputs)}
    names |= {t: t.name for t in (*graph.inputs, *graph.outputs.values())}
    # An output's name may be in use for another tensor, which then gives way.
    for tensor, name in names.items():
        if graph.outputs.get(name, tensor) is not tensor:
            names[tensor] = graph.unique_name(name)
    nodes = []
    opsets: dict[str, int] = {}
    for node in graph.nodes:
        domain, _, op = node.op.rpartition(".")
        if op in CONTROL or not (domain or onnx.defs.has(op)):
            raise invalid("cannot_export", f"{node} cannot be exported.", "Use the original file.")
        opsets[domain] = max(node.opset, opsets.get(domain, 0))
        inputs = tuple(names[t] if t else "" for t in node.inputs)
        outputs = tuple(names[t] for t in node.outputs)
        nodes.append(node_proto(Step(node.name, node.op, node.opset, inputs, outputs, node.attrs)))
    for name, tensor in graph.outputs.items():
        if names[tensor] != name:
            nodes.append(helper.make_node("Identity", [names[tensor]], [name]))
    body = helper.make_graph(
        nodes,
        graph.name,
        [_value_info(names[tensor], tensor) for tensor in graph.inputs],
        [_value_info(name, tensor) for name, tensor in graph.outputs.items()],
        [numpy_helper.from_array(t.value(), names[t]) for t in graph.constants()],
    )
    imports = [helper.make_opsetid(*entry) for entry in {"": 21, **opsets}.items()]
    version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    return helper.make_model(body, opset_imports=imports, ir_version=version, producer_name="npu")


def save_onnx(graph: Graph, path: str) -> None:
    if sum(tensor.nbytes for tensor in graph.constants()) >= MAX_MODEL_BYTES:
        message = f"The weights of {graph.name} are above 2 GiB, the limit of an ONNX file."
        raise invalid("cannot_export", message, "Write a compiled model instead.")
    data = to_onnx(graph).SerializeToString()
    with writing(path) as file:
        file.write(data)


def _value_info(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    shape = [None] * len(tensor.shape) if tensor.dynamic else tensor.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), shape)
