"""What the product template's instructions do."""

import math
from collections.abc import Callable

import numpy as np
from msgspec import Struct

from npucli.compiler.codegen.exact.memory import CoreMemory, span
from npucli.compiler.codegen.instructions import Instruction, OutputTile
from npucli.compiler.codegen.plan import Plan
from npucli.compiler.codegen.product import Product, as_product, core_tile
from npucli.compiler.codegen.tiling import align, ceil_div
from npucli.ops import epilogue
from npucli.ops.registry import Call
from npucli.ops.tensors import FLOAT32, Array, is_float
from npucli.ops.windows import slide
from npucli.ops.work import Conv, MatMul

_OPERATORS = ("MatMul", "FusedMatMul", "Gemm", "Conv", "FusedConv")


class Matrices(Struct, frozen=True):
    """Global memory as the loads address it: batches of matrices."""

    a: Array
    b: Array
    # From the output's own shape to (batch, m, n), and back.
    fold: Callable[[Array], Array]
    unfold: Callable[[Array], Array]


def prepare(plan: Plan, call: Call, arrays: list[Array | None]) -> "ProductMachine | None":
    work = plan.work
    if call.operator.name not in _OPERATORS or not is_float(call[0].dtype):
        return None
    assert isinstance(work, MatMul | Conv)
    shape = as_product(work, plan.conditions.pipes.image_channels)
    left, right, bias, residual = (*arrays, None, None)[:4]
    assert left is not None and right is not None
    if isinstance(work, Conv):
        matrices = _windows(work, shape, call, left, right)
        bias = None if bias is None else bias.reshape(-1, *(1,) * len(work.kernel))
    else:
        matrices = _matrices(work, shape, call, left, right)
        beta = call.attrs.get("beta", 1)
        bias = None if bias is None or not beta else bias * beta
    return ProductMachine(plan, call, shape, matrices, bias, residual)


def _matrices(work: MatMul, shape: Product, call: Call, a: Array, b: Array) -> Matrices:
    a = a[None] if a.ndim == 1 else a.mT if work.transpose_a else a
    b = b[:, None] if b.ndim == 1 else b.mT if work.transpose_b else b
    if not work.shared_b:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    output = call.infer()[0].shape
    return Matrices(
        a.reshape(shape.batch, shape.m, shape.k),
        b.reshape(shape.batch, shape.k, shape.n),
        lambda y: np.broadcast_to(y, output).reshape(shape.batch, shape.m, shape.n),
        lambda y: y.reshape(output),
    )


def _windows(work: Conv, shape: Product, call: Call, x: Array, w: Array) -> Matrices:
    geometry = (call.attrs[key] for key in ("strides", "dilations", "pads", "auto_pad"))
    window = slide(work.in_size, work.kernel, *geometry)
    taps, positions = math.prod(work.kernel), math.prod(work.out_size)
    filters, depth = len(w) // work.groups, w.shape[1] * taps
    merged = shape.merged_groups
    columns = window.patches(window.pad(x)).reshape(work.batch, work.groups, depth, positions)
    a = np.zeros((shape.batch, shape.m, shape.k), FLOAT32)
    b = np.zeros((shape.batch, shape.k, shape.n), FLOAT32)
    for group in range(work.groups):
        product, place = divmod(group, merged)
        a[product, :, span(place, depth)] = columns[:, group].mT.reshape(shape.m, depth)
        weights = w[span(group, filters)].reshape(filters, depth)
        b[product, span(place, depth), span(place, filters)] = weights.T
    output = (work.batch, work.out_channels, *work.out_size)

    def fold(y: Array) -> Array:
        padded = np.zeros((work.batch, shape.batch * shape.n, positions), y.dtype)
        padded[:, : work.out_channels] = np.broadcast_to(y, output).reshape(*output[:2], -1)
        split = padded.reshape(work.batch, shape.batch, shape.n, positions)
        return split.transpose(1, 0, 3, 2).reshape(shape.batch, shape.m, shape.n)

    def unfold(y: Array) -> Array:
        split = y.reshape(shape.batch, work.batch, positions, shape.n).transpose(1, 0, 3, 2)
        return split.reshape(work.batch, -1, positions)[:, : work.out_channels].reshape(output)

    return Matrices(a, b, fold, unfold)


class ProductMachine:
    def __init__(
        self,
        plan: Plan,
        call: Call,
        shape: Product,
        matrices: Matrices,
        bias: Array | None,
        residual: Array | None,
    ) -> None:
        assert plan.loop and plan.tiling
        self._loop, self._call, self._global = plan.loop, call, matrices
        self._m, self._n, self._k = core_tile(shape, plan.tiling)
        self._dtype = call[0].dtype
        self._weights_shape = align(shape.k, self._k), align(shape.n, self._n)
        self._strip = ceil_div(min(self._m, shape.m), plan.loop.strips)
        self._bias = None if bias is None else matrices.fold(bias)
        self._residual = None if residual is None else matrices.fold(residual)
        self._out = np.full((shape.batch, shape.m, shape.n), np.nan, FLOAT32)

    def result(self) -> Array:
        return self._global.unfold(self._out)

    def _tile(self, whole: Array, job: OutputTile) -> Array:
        return whole[job.batch, span(job.row, self._m), span(job.column, self._n)]

    def load_weights(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        memory.fill(at.writes[0], self._weights_shape, self._dtype, self._global.b[0])

    def load_a(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        block = self._global.a[job.batch, span(job.row, self._m), span(at.index, self._k)]
        memory.fill(f"{at.writes[0]}.a", (self._m, self._k), self._dtype, block)

    def load_b(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        block = self._global.b[job.batch, span(at.index, self._k), span(job.column, self._n)]
        memory.fill(f"{at.writes[0]}.b", (self._k, self._n), self._dtype, block)

    def load_residual(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        assert self._residual is not None
        rows = span(at.index, ceil_div(self._m, job.steps))
        block = self._tile(self._residual, job)[rows]
        staged = memory.view(at.writes[0], (self._m, self._n), self._dtype)
        staged[rows][: block.shape[0], : block.shape[1]] = block

    def move_a(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        shape = self._m, self._k
        staged = memory.view(f"{at.reads[0]}.a", shape, self._dtype)
        memory.fill(at.writes[0], shape, self._dtype, staged)

    def move_b(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        shape = self._k, self._n
        if self._loop.resident_bytes:
            weights = memory.view(at.reads[-1], self._weights_shape, self._dtype)
            staged = weights[span(at.index, self._k), span(job.column, self._n)]
        else:
            staged = memory.view(f"{at.reads[0]}.b", shape, self._dtype)
        memory.fill(at.writes[0], shape, self._dtype, staged)

    def mmad(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        left = memory.view(at.reads[0], (self._m, self._k), self._dtype).astype(FLOAT32)
        right = memory.view(at.reads[1], (self._k, self._n), self._dtype).astype(FLOAT32)
        sums = memory.view(at.writes[0], (self._m, self._n), FLOAT32)
        sums[...] = left @ right + (sums if at.index else 0)

    def write_out(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        target = self._tile(self._out, job)
        sums = memory.view(at.reads[0], (self._m, self._n), FLOAT32)
        target[...] = self._finish(sums, None, job, slice(None))

    def drain(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        sums = memory.view(at.reads[0], (self._m, self._n), FLOAT32)
        strip = sums[span(at.index, self._strip)]
        memory.fill(at.writes[0], (self._strip, self._n), FLOAT32, strip)

    def epilogue(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        shape, rows, residual = (self._strip, self._n), span(at.index, self._strip), None
        if self._loop.residual:
            residual = memory.view(at.reads[1], (self._m, self._n), self._dtype)[rows]
        done = self._finish(memory.view(at.reads[0], shape, FLOAT32), residual, job, rows)
        memory.fill(at.writes[0], shape, FLOAT32, done)

    def store(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        target = self._tile(self._out, job)[span(at.index, self._strip)]
        strip = memory.view(at.reads[0], (self._strip, self._n), FLOAT32)
        target[...] = strip[: target.shape[0], : target.shape[1]]

    def _finish(self, sums: Array, residual: Array | None, job: OutputTile, rows: slice) -> Array:
        """Scale, add and activate the part of a tile that is not padding."""
        height, width = self._tile(self._out, job)[rows].shape
        return epilogue.apply(
            sums[:height, :width] * np.float32(self._call.attrs.get("alpha", 1)),
            None if self._bias is None else self._tile(self._bias, job)[rows],
            None if residual is None else residual[:height, :width].astype(FLOAT32),
            self._call if height else None,
        )
