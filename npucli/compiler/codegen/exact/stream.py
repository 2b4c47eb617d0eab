"""What the stream template's instructions do, for element-wise kernels and those along rows."""

import math

import numpy as np

from npucli.compiler.codegen.exact.memory import CoreMemory, span
from npucli.compiler.codegen.instructions import Instruction, OutputTile
from npucli.compiler.codegen.plan import Plan
from npucli.ops.registry import Call
from npucli.ops.tensors import Array, Shape, widen
from npucli.ops.work import Vector

_ROW_OPERATORS = ("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization")


def prepare(plan: Plan, call: Call, arrays: list[Array | None]) -> "StreamMachine | None":
    work = plan.work
    if not isinstance(work, Vector) or call.output_count != 1:
        return None
    if call.operator.elementwise or call.operator.name == "FusedElementwise":
        return StreamMachine(plan, call, arrays, (-1,), by_element=True)
    if call.operator.name not in _ROW_OPERATORS or work.row_stride != 1:
        return None
    shape, row = call[0].shape, work.row_length
    axis = next(axis for axis in range(len(shape) + 1) if math.prod(shape[axis:]) == row)
    rank = len(shape) - axis
    varying = any(math.prod(t.shape[: max(0, t.ndim - rank)]) > 1 for t in call.operands[1:])
    if plan.tile_elements % row or varying:
        return None
    # A tile keeps the tensor's rank, so the operator's axis keeps its meaning.
    rows = (*(1,) * (axis - 1), -1) if axis else ()
    return StreamMachine(plan, call, arrays, (*rows, *shape[axis:]), by_element=False)


class StreamMachine:
    """Operands of the output's size pass through UB. Smaller ones are read where they lie."""

    def __init__(
        self, plan: Plan, call: Call, arrays: list[Array | None], form: Shape, *, by_element: bool
    ) -> None:
        self._call, self._form, self._tile = call, form, plan.tile_elements
        self._type = call.infer()[0]
        self._out = np.zeros(self._type.size, self._type.dtype)
        self._whole = dict(enumerate(arrays))
        self._flat: dict[int, Array] = {}
        self._staged: list[int] = []
        for index, array in enumerate(arrays):
            if array is None or (index and not by_element):
                continue
            if array.size == 1 and index:
                self._whole[index] = array.reshape(())
                continue
            self._flat[index] = np.broadcast_to(array, self._type.shape).reshape(-1)
            if array.size == self._type.size:
                self._staged.append(index)

    def result(self) -> Array:
        return widen(self._out.reshape(self._type.shape))

    def _part(self, memory: CoreMemory, slot: str, index: int | None, job: OutputTile) -> Array:
        dtype = self._type.dtype if index is None else self._call[index].dtype
        length = len(self._out[span(job.row, self._tile)])
        return memory.view(f"{slot}.{index}", (self._tile,), dtype)[:length]

    def load(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        for index in self._staged:
            values = self._flat[index][span(job.row, self._tile)]
            self._part(memory, at.writes[0], index, job)[...] = values

    def compute(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        operands = dict(self._whole)
        for index, flat in self._flat.items():
            staged = index in self._staged
            part = self._part(memory, at.reads[0], index, job) if staged else None
            values = flat[span(job.row, self._tile)] if part is None else part
            operands[index] = values.reshape(self._form)
        [result] = self._call.run(*operands.values())
        self._part(memory, at.writes[0], None, job)[...] = result.reshape(-1)

    def store(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        self._out[span(job.row, self._tile)] = self._part(memory, at.reads[0], None, job)
