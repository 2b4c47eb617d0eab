"""The CPU fallback: ONNX's reference evaluator runs a node that has no device kernel.

This is the only module that uses another evaluator.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from npucli.ops import work
from npucli.ops.costs import traffic
from npucli.ops.declaration import Call, Cost, Mismatch, Outputs, Unsupported, describe
from npucli.ops.rules import from_data
from npucli.ops.tensors import HALVES, Array, TensorType, onnx_dtype

_OWN_KERNEL = "Register a kernel for it with `npucli.ops.registry.operator`."


def _work(call: Call, outputs: Outputs) -> work.Host:
    elements = sum(tensor.size for tensor in (*call.operands, *outputs))
    return work.Host(operations=elements, **traffic(call, outputs))


def _make_node(
    schema: onnx.defs.OpSchema, inputs: list[str], outputs: int, attrs: Mapping[str, Any]
) -> onnx.NodeProto:
    names = [f"output{index}" for index in range(outputs)]
    node = helper.make_node(schema.name, inputs, names, domain=schema.domain)
    try:
        for key, value in attrs.items():
            if key not in schema.attributes:
                raise Mismatch(f"{schema.name} has no attribute {key!r}.")
            kind: Any = schema.attributes[key].type
            if int(kind) == onnx.AttributeProto.GRAPH:
                message = f"The CPU fallback cannot run {schema.name} with a graph as its {key}."
                raise Unsupported(message, _OWN_KERNEL)
            plain = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            node.attribute.append(helper.make_attribute(key, plain, attr_type=int(kind)))
    except (TypeError, ValueError) as error:
        raise Mismatch(f"{schema.name} has an attribute of the wrong type: {error}.") from error
    return node


def _static_type(proto: onnx.TypeProto | None) -> TensorType | None:
    if proto is None or not proto.tensor_type.HasField("shape"):
        return None
    sizes = proto.tensor_type.shape.dim
    if not all(size.HasField("dim_value") for size in sizes):
        return None
    return TensorType(onnx_dtype(proto.tensor_type.elem_type), tuple(s.dim_value for s in sizes))


def _infer(schema: onnx.defs.OpSchema, node: onnx.NodeProto, call: Call) -> list[TensorType]:
    given = {name: t for name, t in zip(node.input, call.inputs, strict=True) if t is not None}
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(t.dtype), t.shape)
        for name, t in given.items()
    }
    values = {n: numpy_helper.from_array(t.value) for n, t in given.items() if t.value is not None}
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, values)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValueError(str(error).splitlines()[0]) from error
    if any(proto.WhichOneof("value") not in ("tensor_type", None) for proto in inferred.values()):
        raise _not_a_tensor(schema.name)
    found = [_static_type(inferred.get(name)) for name in node.output]
    return [t for t in found if t is not None] if all(found) else from_data(call)


def _not_a_tensor(name: str) -> Unsupported:
    return Unsupported(
        f"{name} gives a sequence, a map or an optional value, and devices hold only tensors.",
        "Export the model with plain tensors.",
    )


def bind_host(
    name: str,
    opset: int,
    inputs: Sequence[TensorType | None],
    attrs: Mapping[str, Any] | None = None,
    outputs: int = 1,
) -> Call:
    """As `registry.bind`, for the host's CPU."""
    domain, _, op_type = name.rpartition(".")
    try:
        schema = onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        message = f"{name} (opset {opset}) has no device kernel, and the CPU fallback lacks it too."
        raise Unsupported(message, _OWN_KERNEL) from None
    names = [f"input{index}" if operand else "" for index, operand in enumerate(inputs)]
    node = _make_node(schema, names, outputs, attrs or {})

    @functools.cache
    def evaluator() -> Any:
        from onnx.reference import ReferenceEvaluator

        graph = helper.make_graph(
            [node],
            op_type,
            [helper.make_empty_tensor_value_info(name) for name in names if name],
            [helper.make_empty_tensor_value_info(name) for name in node.output],
        )
        return ReferenceEvaluator(graph, opsets={domain: opset})

    def kernel(*arrays: Array | None) -> list[Array]:
        feeds = {
            name: array.astype(operand.dtype) if operand.dtype in HALVES else array
            for name, array, operand in zip(names, arrays, inputs, strict=True)
            if array is not None and operand is not None
        }
        try:
            results = evaluator().run(None, feeds)
        except Exception as error:  # Another project's code, which raises anything.
            cause = str(error.__cause__ or error).partition("\n")[0][:200]
            raise Unsupported(
                f"The CPU fallback cannot run {name}: {cause}", _OWN_KERNEL
            ) from error
        if not all(isinstance(result, np.ndarray | np.generic) for result in results):
            raise _not_a_tensor(name)
        # ONNX's strings are objects, whatever their length.
        return [np.asarray(r, object if r.dtype.kind == "U" else None) for r in results]

    shape = functools.partial(_infer, schema, node)
    chosen = describe(name, opset, shape, Cost(_work, "host"), kernel, {})
    return Call(chosen, opset, tuple(inputs), {}, outputs)
