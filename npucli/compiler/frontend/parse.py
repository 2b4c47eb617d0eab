"""ONNX's messages as plain steps, in an order that can run. No type is inferred here."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from npucli.compiler.control import Block, Step
from npucli.compiler.frontend.weights import element_type, read_sparse, read_tensor
from npucli.compiler.ir import Tensor, after_feeders, invalid
from npucli.compiler.signature import Declared
from npucli.errors import BadInput

_PLAIN_CONSTANTS = {"float": np.float32, "int": np.int64, "string": object}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def kind_of_value(value: onnx.ValueInfoProto) -> str:
    """Such as "tensor", "sequence" or "optional"."""
    return str(value.type.WhichOneof("value") or "untyped").removesuffix("_type")


def declared(value: onnx.ValueInfoProto) -> Declared:
    if kind_of_value(value) != "tensor":
        return Declared(value.name, np.dtype(object), None)
    kind_of = value.type.tensor_type
    sizes = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param
        for size in kind_of.shape.dim
    )
    dtype = element_type(kind_of.elem_type, f"Input {value.name!r}")
    return Declared(value.name, dtype, sizes if kind_of.HasField("shape") else None)


class Parser:
    """`arguments` are a function's attributes, to which the nodes of its body refer."""

    def __init__(
        self,
        opsets: Mapping[str, int],
        model_path: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        self.opsets = opsets
        self.model_path = model_path
        self.arguments = arguments or {}

    def initializers(self, graph: onnx.GraphProto) -> dict[str, Tensor]:
        tensors = [read_tensor(proto, self.model_path) for proto in graph.initializer]
        tensors += [read_sparse(proto, self.model_path) for proto in graph.sparse_initializer]
        return {tensor.name: tensor for tensor in tensors}

    def steps(self, nodes: Iterable[onnx.NodeProto]) -> tuple[list[Step], dict[str, Any]]:
        """The nodes as steps, and apart from them the values of the Constant nodes."""
        steps, constants = [], {}
        for index, node in enumerate(nodes):
            step = self._step(node, index)
            if step.op == "Constant":
                constants[step.outputs[0]] = _constant_value(step)
            else:
                steps.append(step)
        return steps, constants

    def _step(self, node: onnx.NodeProto, index: int) -> Step:
        domain = _domain(node.domain)
        op = f"{domain}.{node.op_type}" if domain else node.op_type
        name = node.name or f"{node.op_type}_{index}"
        inputs, outputs = _trimmed(node.input), _trimmed(node.output)
        keys = [attribute.name for attribute in node.attribute]
        if not all(isinstance(text, str) for text in (name, op, *inputs, *outputs, *keys)):
            raise invalid("bad_model", f"Node {index} of the model has a name that is not UTF-8.")
        if domain not in self.opsets:
            message = f"{op} node {name!r} is of a domain whose version the model does not give."
            raise invalid("bad_model", message)
        if not outputs:
            raise invalid("bad_model", f"{op} node {name!r} has no output.")
        attrs = {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                attrs[attribute.name] = self.attribute(attribute)
            elif attribute.ref_attr_name in self.arguments:
                attrs[attribute.name] = self.arguments[attribute.ref_attr_name]
        if bodies := [value for value in attrs.values() if isinstance(value, Block)]:
            attrs["captures"] = list(dict.fromkeys(n for body in bodies for n in body.captures()))
            inputs = (*node.input, *attrs["captures"])
        return Step(name, op, self.opsets[domain], inputs, outputs, attrs)

    def attribute(self, attribute: AttributeProto) -> Any:
        match attribute.type:
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
            case AttributeProto.TENSOR:
                return read_tensor(attribute.t, self.model_path).value()
            case AttributeProto.SPARSE_TENSOR:
                return read_sparse(attribute.sparse_tensor, self.model_path).value()
            case AttributeProto.GRAPH:
                return self._body(attribute.g)
            case AttributeProto.TYPE_PROTO:  # Of an empty Optional, where nothing depends on it.
                return str(attribute.tp)
            case AttributeProto.INT | AttributeProto.INTS:
                return onnx.helper.get_attribute_value(attribute)
            case AttributeProto.FLOAT | AttributeProto.FLOATS:
                return onnx.helper.get_attribute_value(attribute)
        message = f"The attribute {attribute.name!r} is of a kind that no device kernel takes."
        raise invalid("unsupported_operator", message, "`npu ops` lists the device kernels.")

    def _body(self, graph: onnx.GraphProto) -> Block:
        steps, constants = self.steps(graph.node)
        constants |= {name: tensor.value() for name, tensor in self.initializers(graph).items()}
        codes = [output.type.tensor_type.elem_type for output in graph.output]
        return Block(
            inputs=tuple(value.name for value in graph.input),
            outputs=tuple(value.name for value in graph.output),
            steps=tuple(in_order(steps, constants)),
            constants=constants,
            output_types=tuple(element_type(c, "A body").name if c else "" for c in codes),
        )


def _trimmed(names: Iterable[str]) -> tuple[str, ...]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return tuple(kept)


def _constant_value(step: Step) -> Any:
    if len(step.attrs) != 1:
        raise invalid("bad_model", f"{step} must have one value, but has {len(step.attrs)}.")
    ((key, value),) = step.attrs.items()
    return np.asarray(value, _PLAIN_CONSTANTS.get(key.removeprefix("value_").removesuffix("s")))


def in_order(steps: list[Step], given: Collection[str]) -> list[Step]:
    """Sort steps so that each follows its producers, and name a node that makes that impossible."""
    producers: dict[str, int] = {}
    for index, step in enumerate(steps):
        for name in filter(None, step.outputs):
            if name in producers or name in given:
                raise invalid("bad_model", f"{step} writes {name!r}, which is already defined.")
            producers[name] = index

    def cycle(ring: list[int]) -> BadInput:
        names = [steps[index].name for index in ring]
        shown = " <- ".join([*names[:8], *["..."] * (len(names) > 8), names[0]])
        return invalid("graph_cycle", f"{steps[ring[0]]} is part of a cycle: {shown}.")

    order = after_feeders(range(len(steps)), lambda n: map(producers.get, steps[n].inputs), cycle)
    return [steps[index] for index in order]
