"""An ONNX backend in fp32, as `onnx.backend.base` defines one.

It runs the compiler and the kernels of `npu run`, with no server: nothing is allocated or timed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from npucli.catalog.chips import load_chip
from npucli.compiler.frontend.importer import OnnxModel
from npucli.compiler.host import require_host_memory
from npucli.compiler.ir import invalid
from npucli.compiler.options import Options
from npucli.compiler.pipeline import compile_graph
from npucli.compiler.symbolic.opening import OpenGraph
from npucli.compiler.symbolic.variants import Variants
from npucli.compiler.values import check_names, converted, fitted
from npucli.ops.registry import LATEST_OPSET
from npucli.ops.tensors import Array, Shape
from npucli.runtime.engine import Engine, host_bytes
from npucli.runtime.weights import Weights
from npucli.text import counted


class Prepared(BackendRep):
    """A model that is compiled for its inputs' shapes when it meets them."""

    def __init__(self, model: OnnxModel, level: int, fallback: bool, exact: bool) -> None:
        self._model, self._origin, self._exact = model, model.origin(fallback), exact
        self._options = Options(level=level, precision="fp32")
        self._variants: Variants | None = None
        self._weights = Weights()
        self._loaded: tuple[dict[str, Shape], Engine] | None = None

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take a list or a dict of arrays. The result can be indexed by place or by name."""
        values = fitted(self._model.inputs, self._by_name(inputs))
        shapes = {name: array.shape for name, array in values.items()}
        if self._variants is None:
            graph = OpenGraph(self._origin.build(shapes, values), self._origin)
            model = compile_graph(graph, load_chip("910B3"), self._options)
            self._variants = Variants(replace(model, source=graph))
        if self._loaded is None or self._loaded[0] != shapes:
            self._loaded, model = None, self._variants.fit(values)
            self._weights.keep_only(constants := model.graph.constants())
            needed = host_bytes([model], constants, self._weights, self._exact)
            require_host_memory(needed, model.graph.name)
            self._loaded = shapes, Engine(model, exact=self._exact, weights=self._weights)
        outputs = self._loaded[1].run(values)
        return namedtupledict("Outputs", list(outputs))(*outputs.values())

    def _by_name(self, inputs: Any) -> dict[str, Array]:
        types = {entry.name: entry.dtype for entry in self._model.inputs}
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(types):
                message = f"The model takes {counted(len(types), 'input')}, not {len(arrays)}."
                raise invalid("missing_input", message, f"Give: {', '.join(types)}.")
            inputs = dict(zip(types, arrays, strict=True))
        check_names(list(inputs), list(types))
        return {name: converted(name, _array(value), types[name]) for name, value in inputs.items()}


def _array(value: Any) -> Array:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value)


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
