"""From an ONNX model to a typed graph.

An operator without a device kernel is expanded into its ONNX function body, if it has one, and
otherwise falls back to the host.
"""

import os
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import partial

import onnx
from msgspec.structs import replace

from npucli.compiler.builder import Builder
from npucli.compiler.calls import blaming
from npucli.compiler.control import CONTROL, Block, Step
from npucli.compiler.frontend import contrib, sequences
from npucli.compiler.frontend.functions import function_body
from npucli.compiler.frontend.parse import Parser, declared, in_order, kind_of_value, opsets_of
from npucli.compiler.frontend.sequences import Absent, Value
from npucli.compiler.frontend.weights import element_type, read_model
from npucli.compiler.ir import Graph, Tensor, collector_paused, invalid
from npucli.compiler.signature import Declared, fix_shapes
from npucli.compiler.symbolic.opening import Origin
from npucli.compiler.values import converted
from npucli.errors import BadInput
from npucli.ops.registry import LATEST_OPSET, Unsupported
from npucli.ops.tensors import Array, DType, Shape

Scope = MutableMapping[str, Value]


@dataclass(frozen=True)
class OnnxModel:
    """A parsed model. It gives a graph for any shapes, and they all share its weights."""

    name: str
    inputs: list[Declared]
    # The element type of each output, where the model declares one.
    outputs: dict[str, DType | None]
    steps: list[Step]
    constants: dict[str, Tensor]
    # The kind of each input or output that is not a tensor.
    structured: dict[str, str]

    @classmethod
    def open(cls, path: str) -> "OnnxModel":
        model, weights = read_model(path)
        return cls.parse(model, path, weights)

    @classmethod
    def parse(
        cls, model: onnx.ModelProto, path: str | None = None, weights: Sequence[Tensor] = ()
    ) -> "OnnxModel":
        if model.functions:
            model = _inlined(model)
        opsets, graph = opsets_of(model.opset_import), model.graph
        if opsets.get("", 1) > LATEST_OPSET:
            message = f"The model is of opset {opsets['']}; the newest known is {LATEST_OPSET}."
            raise Unsupported(message, "Export it with an older opset, or upgrade npucli.")
        parser = Parser(opsets, path)
        constants = parser.initializers(graph) | {tensor.name: tensor for tensor in weights}
        steps, values = parser.steps(graph.node)
        constants |= {n: Tensor(n, v.dtype, v.shape, data=v) for n, v in values.items()}
        inputs = [declared(value) for value in graph.input if value.name not in constants]
        codes = {value.name: value.type.tensor_type.elem_type for value in graph.output}
        return cls(
            name=os.path.basename(path) if path else graph.name,
            inputs=inputs,
            outputs={n: element_type(c, f"Output {n!r}") if c else None for n, c in codes.items()},
            steps=in_order(steps, {*constants, *(entry.name for entry in inputs)}),
            constants=constants,
            structured={
                value.name: kind
                for value in (*graph.input, *graph.output)
                if (kind := kind_of_value(value)) not in ("tensor", "untyped")
            },
        )

    @collector_paused()
    def graph(
        self,
        shapes: Mapping[str, Shape] | None = None,
        *,
        samples: Mapping[str, Array] | None = None,
        fallback: bool = True,
        observe: bool = True,
    ) -> Graph:
        self.require_tensors()
        builder = Builder(self.name, samples=samples, observe=observe)
        fixed = fix_shapes(self.inputs, shapes or {})
        inputs = {e.name: builder.input(e.name, fixed[e.name], e.dtype) for e in self.inputs}
        outputs = self.add_to(builder, inputs, fallback)
        return builder.finish({name: self.output(name, found) for name, found in outputs.items()})

    def add_to(
        self, builder: Builder, inputs: Mapping[str, Value], fallback: bool
    ) -> dict[str, Value]:
        """Add the model's nodes, and give its outputs."""
        scope: Scope = dict(inputs)
        for name, stored in self.constants.items():
            unique = builder.graph.unique_name(name)
            scope[name] = Tensor(unique, stored.dtype, stored.shape, data=stored.data)
        _Importer(builder, fallback).add(self.steps, scope)
        for name in self.outputs:
            if name not in scope:
                raise invalid("dangling_input", f"No node produces the model's output {name!r}.")
        return {name: scope[name] for name in self.outputs}

    def require_tensors(self) -> None:
        for name in (entry.name for entry in self.inputs if entry.name in self.structured):
            kind = self.structured[name]
            message = f"Input {name!r} is of the kind {kind}, and the device takes only tensors."
            raise Unsupported(message, "Export the model with tensors as its inputs.")

    def origin(self, fallback: bool) -> Origin:
        self.require_tensors()
        types = {entry.name: entry.dtype for entry in self.inputs}

        def build(shapes: Mapping[str, Shape], samples: Mapping[str, Array] | None) -> Graph:
            typed = {n: converted(n, value, types[n]) for n, value in (samples or {}).items()}
            return self.graph(shapes, samples=typed, fallback=fallback, observe=samples is not None)

        return Origin(self.inputs, build)

    def output(self, name: str, found: Value) -> Tensor:
        dtype = self.outputs[name]
        if not isinstance(found, Tensor):
            message = f"Output {name!r} is a sequence, and the device gives only tensors."
            raise Unsupported(message, "Export the model with tensors as its outputs.")
        if dtype is not None and dtype != found.dtype and dtype.kind != "O":
            source = found.producer or "the model"
            message = f"Output {name!r} is declared as {dtype}, but {source} gives {found.dtype}."
            raise invalid("operand_mismatch", message)
        return found


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnx.inliner import inline_local_functions

    try:
        return inline_local_functions(model)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise invalid("bad_model", f"The model's functions cannot be inlined: {error}") from None


class _Importer:
    def __init__(self, builder: Builder, fallback: bool) -> None:
        self.builder = builder
        self.fallback = fallback

    def add(self, steps: Iterable[Step], scope: Scope) -> None:
        for step in steps:
            for name in step.inputs:
                if name and name not in scope:
                    message = f"{step} reads {name!r}, which no node, input or weight provides."
                    raise invalid("dangling_input", message)
            operands = [scope[name] if name else None for name in step.inputs]
            results = self._step(step, operands, scope)
            if len(results) != len(step.outputs):
                message = f"{step} has {len(step.outputs)} outputs, but gives {len(results)}."
                raise invalid("bad_model", message)
            scope.update(zip(step.outputs, results, strict=True))

    def _step(self, step: Step, operands: list[Value | None], scope: Scope) -> Sequence[Value]:
        if step.op in sequences.OPERATORS:
            return [sequences.resolve(self.builder, step, operands)]
        if step.op == "Identity" and operands and isinstance(operands[0], list | Absent):
            return [operands[0]]
        if step.op == "SequenceMap" and isinstance(body := step.attrs.get("body"), Block):
            return sequences.mapped(step, operands, partial(self._inline, body, outer=scope))
        if step.op == "If" and (branch := self._decided_branch(step, operands)):
            return self._inline(branch, [], scope)
        if step.op == "Loop" and sequences.in_loop(step, operands):
            run_body = partial(self._inline, step.attrs["body"], outer=scope)
            return sequences.unrolled(self.builder, step, operands, run_body)
        with blaming(step):
            tensors = [None if value is None else sequences.tensor(value) for value in operands]
        if step.op in CONTROL:
            step = replace(step, attrs={**step.attrs, "fallback": self.fallback})
        try:
            return self._node(step, tensors)
        except Unsupported:
            if step.op in contrib.EXPANSIONS:
                return contrib.expand(self.builder, step, tensors)
            if (results := self._expanded(step, tensors)) is not None:
                return results
            if not self.fallback or step.op in CONTROL:
                raise
        return self._node(step, tensors, on_host=True)

    def _node(
        self, step: Step, operands: Sequence[Tensor | None], on_host: bool = False
    ) -> list[Tensor]:
        return self.builder.node(
            step.op,
            operands,
            step.attrs,
            name=step.name,
            outputs=step.outputs,
            opset=step.opset,
            on_host=on_host,
        )

    def _decided_branch(self, step: Step, operands: Sequence[Value | None]) -> Block | None:
        """The branch of an If whose condition follows from shapes and constants alone."""
        condition = operands[0] if operands else None
        value = self.builder.decide(condition) if isinstance(condition, Tensor) else None
        if value is not None and value.size == 1:
            return step.attrs.get("then_branch" if value.item() else "else_branch")
        return None

    def _inline(self, body: Block, arguments: Sequence[Value | None], outer: Scope) -> list[Value]:
        own: dict[str, Value] = {n: self.builder.constant(v, n) for n, v in body.constants.items()}
        own |= {n: v for n, v in zip(body.inputs, arguments, strict=False) if v is not None}
        scope = ChainMap(own, outer)
        self.add(body.steps, scope)
        for name in body.outputs:
            if name not in scope:
                raise invalid("dangling_input", f"No node produces a body's output {name!r}.")
        return [scope[name] for name in body.outputs]

    def _expanded(self, step: Step, operands: Sequence[Tensor | None]) -> list[Value] | None:
        """The node as its function body, if all of that runs on the device."""
        body = function_body(step, operands)
        if body is None:
            return None
        graph = self.builder.graph
        before = set(graph.nodes)
        try:
            return _Importer(self.builder, fallback=False)._inline(body, operands, {})
        except BadInput:
            for node in set(graph.nodes) - before:
                graph.remove(node)
            return None
