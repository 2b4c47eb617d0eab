"""Computing one device's kernels in its arena. This knows nothing of servers, faults or time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from npucli.compiler import codegen
from npucli.compiler.calls import bind, blaming, with_values
from npucli.compiler.control import CONTROL, run_eagerly
from npucli.compiler.host import require_host_memory
from npucli.compiler.ir import Node, Tensor
from npucli.compiler.kernels import Kernel, body_kernels
from npucli.compiler.model import CompiledModel
from npucli.compiler.prediction import Predictor
from npucli.driver.launch import Launch
from npucli.errors import BadInput
from npucli.ops.tensors import Array, TensorType, is_half, widen
from npucli.ops.work import Attention, Move, View
from npucli.runtime.arena import Arena, arena_host_bytes, host_type
from npucli.runtime.overflow import Overflow, in_kernel, in_tensor, may_overflow
from npucli.runtime.weights import Weights

_COPYING = ("copy", "transpose", "gather", "layout")


def host_bytes(
    models: Sequence[CompiledModel],
    constants: Sequence[Tensor],
    weights: Weights,
    exact: bool = False,
) -> int:
    """About what running the models takes of the host's memory, beyond what is held already."""
    made = {id(t.data): t for t in constants if weights.lacks(t)}.values()
    # A kernel's temporaries are about as large as its operands and results.
    kernels = {kernel.work: kernel for model in models for kernel in model.kernels}
    scratch = max(map(_scratch_bytes, kernels.values()), default=0)
    arenas = sum(arena_host_bytes(model, exact) for model in models)
    # Outside the arena, the caller and the stream each hold the inputs, and the caller the outputs.
    ends = [t for m in models for t in (*m.graph.inputs * 2, *m.graph.outputs.values())]
    return arenas + scratch + sum(t.size * host_type(t).itemsize for t in (*made, *ends))


def _scratch_bytes(kernel: Kernel) -> int:
    work = kernel.work
    scores = 4 * work.q_length * work.kv_length if isinstance(work, Attention) else 0
    return scores + 2 * sum(t.size * host_type(t).itemsize for t in kernel.outputs)


class Engine:
    """`replacing` is the engine for the model's last shapes, which must not be used again."""

    def __init__(
        self,
        model: CompiledModel,
        *,
        exact: bool = False,
        weights: Weights | None = None,
        replacing: "Engine | None" = None,
    ) -> None:
        alike = replacing if replacing and replacing.model.memory is model.memory else None
        self._constants: list[Tensor] = alike._constants if alike else model.graph.constants()
        if weights is None:  # Otherwise the caller has counted all its engines together.
            weights = Weights()
            needed = host_bytes([model], self._constants, weights, exact)
            require_host_memory(needed, model.graph.name)
        self.model: CompiledModel = model
        self.arena: Arena = Arena(model, exact, replacing.arena if replacing else None)
        self.predictor: Predictor = replacing.predictor if replacing else Predictor()
        self._weight_overflow: Overflow | None = None
        self.weight_digests: dict[Tensor, bytes] = {}
        for tensor in self._constants:
            if isinstance(tensor.data, np.ndarray) and not is_half(tensor.dtype):
                self.arena.aside[tensor] = tensor.data
            else:
                _, self.arena.aside[tensor], overflow = weights.of(tensor)
                self._weight_overflow = self._weight_overflow or overflow
        self.overflow: Overflow | None = self._weight_overflow
        self._has_dynamic: bool = (
            alike._has_dynamic if alike else any(t.dynamic for t in model.memory.offsets)
        )
        # The indices of the kernels that have something to compute.
        self.working: list[int] = (
            alike.working
            if alike
            else [
                n
                for n, kernel in enumerate(model.kernels)
                if kernel.node and not self.is_alias(kernel)
            ]
        )

    def feed(self, inputs: Mapping[str, Array]) -> None:
        """Begin a run."""
        self.overflow = self._weight_overflow
        for tensor in self.model.graph.inputs:
            values = widen(inputs[tensor.name])
            self.overflow = self.overflow or in_tensor(tensor.name, "input", tensor, values)
            self.arena.write(tensor, values)

    def outputs(self) -> dict[str, Array]:
        return {
            name: np.array(self.arena.read(tensor), tensor.dtype, order="C")
            for name, tensor in self.model.graph.outputs.items()
        }

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Compute the whole model on flawless hardware."""
        self.feed(inputs)
        plans = self.model.schedule().kernels if self.arena.exact else None
        for index in self.working:
            kernel = self.model.kernels[index]
            self.store(kernel, self.compute(kernel, plans[index].plan if plans else None)[0])
        return self.outputs()

    def is_alias(self, kernel: Kernel) -> bool:
        """Whether the result is in place already, being its operand's memory."""
        is_view = isinstance(kernel.work, View) and not kernel.work.joins
        if not is_view or len(kernel.outputs) > 1 or not kernel.inputs:
            return False
        source, result, offsets = kernel.inputs[0], kernel.outputs[0], self.model.memory.offsets
        return source in self.arena and result in self.arena and offsets[source] == offsets[result]

    def operands(self, kernel: Kernel) -> list[Array | None]:
        assert kernel.node is not None
        return [self.arena.read(tensor) if tensor else None for tensor in kernel.node.inputs]

    def compute(
        self, kernel: Kernel, plan: codegen.Plan | None = None
    ) -> tuple[Sequence[Array], list[Kernel] | None]:
        """Give the results, and the launches that it took if those depend on data.

        With a plan, the kernel's instructions are interpreted tile by tile.
        """
        node, call, arrays = kernel.node, kernel.call, self.operands(kernel)
        assert node is not None and call is not None
        try:
            if node.op in CONTROL or (self._has_dynamic and node.dynamic):
                return self._compute_dynamic(kernel, node, arrays)
            if plan is not None:
                return codegen.interpret(plan, call, arrays), None
            return call.run(*arrays, out=self.arena.offer(kernel.outputs[0])), None
        except (BadInput, MemoryError):
            with blaming(node):
                raise

    def _compute_dynamic(
        self, kernel: Kernel, node: Node, arrays: Sequence[Array | None]
    ) -> tuple[list[Array], list[Kernel]]:
        types = with_values(node, arrays)
        results, steps = run_eagerly(node, types, self.model.options.prefer, self.predictor)
        call = bind(node.op, node.opset, types, node.attrs, len(results), on_host=node.on_host)
        work = call.choose(self.model.options.prefer).work(
            [TensorType.of(result) for result in results]
        )
        launches = [*body_kernels(kernel.name, steps, (), 0), replace(kernel, work=work)]
        return [widen(result) for result in results], launches

    def store(self, kernel: Kernel, results: Sequence[Array], launch: Launch | None = None) -> None:
        """Round the results into their places. They pass through the hardware on their way."""
        work = kernel.work
        unit, copies = work.unit, isinstance(work, Move) and work.kind in _COPYING
        for tensor, values in zip(kernel.outputs, results, strict=True):
            values = widen(values)
            # What only moves values cannot make one overflow.
            moved = unit == "none" or (copies and tensor.dtype is kernel.inputs[0].dtype)
            if self.overflow is None and not moved and may_overflow(kernel, tensor):
                self.overflow = in_kernel(kernel, partial(self.operands, kernel), tensor, values)
            self.arena.write(tensor, values, rounded=moved)
            if launch is None or not launch.effect.may_change_results:
                continue
            if unit in ("cube", "vector") and (tensor.dtype.kind == "f" or is_half(tensor.dtype)):
                stored = np.ascontiguousarray(self.arena.read(tensor))
                launch.effect.apply(
                    stored.reshape(-1).view(np.uint8).data, stored.itemsize, launch.cores
                )
                if self.arena.exact:
                    self.arena.write(tensor, stored.reshape(values.shape))
