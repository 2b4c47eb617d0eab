"""An ONNX backend in fp32, as `onnx.backend.base` defines one.

It runs the compiler and the kernels of `npu run`, with no server: nothing is allocated or timed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from npucli.compiler.arguments import chip_of
from npucli.compiler.frontend.importer import OnnxModel
from npucli.compiler.frontend.structured import Given, flattened
from npucli.compiler.host import require_host_memory
from npucli.compiler.ir import Graph, invalid
from npucli.compiler.model import CompiledModel
from npucli.compiler.options import Options
from npucli.compiler.pipeline import compile_graph
from npucli.compiler.symbolic.opening import OpenGraph
from npucli.compiler.symbolic.variants import Variants
from npucli.compiler.values import fitted
from npucli.ops.registry import LATEST_OPSET
from npucli.ops.tensors import Array, Shape
from npucli.runtime.engine import Engine, host_bytes
from npucli.runtime.weights import Weights
from npucli.text import counted


class Prepared(BackendRep):
    """A model that is compiled when it meets its first inputs."""

    def __init__(self, model: OnnxModel, level: int, fallback: bool, exact: bool) -> None:
        self._model, self._fallback, self._exact = model, fallback, exact
        self._options = Options(level=level, precision="fp32")
        self._variants: Variants | None = None
        self._weights = Weights()
        self._loaded: tuple[dict[str, Shape], Engine] | None = None

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take a list or a dict of arrays. The result can be indexed by place or by name.

        A sequence is a list of arrays, and an optional value that is empty is None.
        """
        named = self._by_name(inputs)
        outputs: Mapping[str, Any] = (
            self._run_structured(named) if self._model.structured else self._run(named)
        )
        return namedtupledict("Outputs", list(outputs))(*outputs.values())

    def _run(self, named: Mapping[str, Any]) -> Mapping[str, Array]:
        values = fitted(self._model.inputs, {name: _array(value) for name, value in named.items()})
        shapes = {name: array.shape for name, array in values.items()}
        if self._variants is None:
            origin = self._model.origin(self._fallback)
            self._variants = Variants(
                self._compiled(OpenGraph(origin.build(shapes, values), origin))
            )
        if self._loaded is None or self._loaded[0] != shapes:
            self._loaded = None  # What was loaded is gone, even if this fails.
            self._loaded = shapes, self._engine(self._variants.fit(values))
        return self._loaded[1].run(values)

    def _run_structured(self, named: Mapping[str, Any]) -> Mapping[str, Given]:
        kinds = self._model.structured
        plain = [entry for entry in self._model.inputs if entry.name not in kinds]
        values: dict[str, Given] = {
            name: _structured(named[name]) for name in named if name in kinds
        }
        values |= fitted(plain, {name: _array(named[name]) for name in named if name not in kinds})
        flat = flattened(self._model, values, self._fallback)
        return flat.assembled(self._engine(self._compiled(flat.graph)).run(flat.feeds))

    def _compiled(self, graph: Graph) -> CompiledModel:
        return replace(compile_graph(graph, chip_of(None), self._options), source=graph)

    def _engine(self, model: CompiledModel) -> Engine:
        self._weights.keep_only(constants := model.graph.constants())
        needed = host_bytes([model], constants, self._weights, self._exact)
        require_host_memory(needed, model.graph.name)
        return Engine(model, exact=self._exact, weights=self._weights)

    def _by_name(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        names = [entry.name for entry in self._model.inputs]
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(values) != len(names):
            message = f"The model takes {counted(len(names), 'input')}, not {len(values)}."
            raise invalid("missing_input", message, f"Give: {', '.join(names)}.")
        return dict(zip(names, values, strict=True))


def _array(value: Any) -> Array:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value)


def _structured(value: Any) -> Given:
    if isinstance(value, list | tuple):
        return [_array(item) for item in value]
    return None if value is None else _array(value)


class NpuBackend(Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto | str, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Options: `fallback` (True), `optimization_level` (3) and `exact` (False)."""
        if not cls.supports_device(device):
            raise invalid("bad_option", f"There is no device {device!r}.", "Use NPU or CPU.")
        parsed = (
            OnnxModel.parse(model)
            if isinstance(model, onnx.ModelProto)
            else OnnxModel.open(str(model))
        )
        level = kwargs.get("optimization_level", 3)
        return Prepared(parsed, level, kwargs.get("fallback", True), kwargs.get("exact", False))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        helper = onnx.helper
        arrays = dict(zip(filter(None, node.input), map(_array, inputs), strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape
                )
                for name, a in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", LATEST_OPSET))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **kwargs).run(
            arrays
        )

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """ONNX's test runner knows only CPU and CUDA, so CPU names the simulator too."""
        return device.partition(":")[0].upper() in ("CPU", "NPU")


is_compatible = NpuBackend.is_compatible
prepare = NpuBackend.prepare
run_model = NpuBackend.run_model
run_node = NpuBackend.run_node
supports_device = NpuBackend.supports_device
