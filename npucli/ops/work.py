"""What one kernel does, told without reference to any chip.

An operator's cost rule gives one of these records; the compiler tiles, schedules and times it.
Element types are NumPy's names, such as "float16".
"""

import math
from typing import ClassVar, Literal

from msgspec import Struct

from npucli.interconnect.collectives import Kind

# What the vector unit and the transfer engines address at once.
BLOCK_BYTES = 32
# "none" is for views, which launch nothing.
Unit = Literal["cube", "vector", "aicpu", "host", "link", "none"]
MoveKind = Literal["copy", "transpose", "gather", "scatter", "layout", "fill"]


def itemsize(dtype: str) -> int:
    """Bytes that one element takes in device memory."""
    wide = {"128": 16, "64": 8, "32": 4, "16": 2, "object": 8}
    return next((size for ending, size in wide.items() if dtype.endswith(ending)), 1)


class Traffic(Struct, frozen=True, kw_only=True, tag=True):
    """The least that a kernel must move: each operand once, weights included."""

    unit: ClassVar[Unit]
    read_bytes: int = 0
    written_bytes: int = 0

    @property
    def flops(self) -> int:
        """Arithmetic operations; a multiply-add counts as two."""
        return 0


class Passes(Struct, frozen=True):
    """Vector instructions that each element goes through."""

    # Add, multiply, compare, select, convert.
    simple: int = 0
    # Exp, log, divide, square root.
    special: int = 0

    def __add__(self, other: "Passes") -> "Passes":
        return Passes(self.simple + other.simple, self.special + other.special)


class Epilogue(Struct, frozen=True, kw_only=True):
    """What a cube kernel does to its result before storing it: activation(y + bias + residual)."""

    bias: bool = False
    residual: bool = False
    activation: str | None = None
    # Of the activation alone.
    passes: Passes = Passes()
    # Simple instructions that rescale between integers and floats.
    conversions: int = 0


class MatMul(Traffic, frozen=True, kw_only=True):
    """`batch` products of an m x k by a k x n matrix."""

    unit = "cube"
    batch: int = 1
    m: int
    n: int
    k: int
    dtype: str
    out_dtype: str
    transpose_a: bool = False
    transpose_b: bool = False
    # One B serves the whole batch.
    shared_b: bool = False
    # Quantising A, which the kernel's own vector units do before its first load.
    prologue: "Vector | None" = None
    epilogue: Epilogue = Epilogue()

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k


class Conv(Traffic, frozen=True, kw_only=True):
    """A convolution. Each tuple has an entry for each spatial axis; channels count all groups."""

    unit = "cube"
    batch: int
    in_channels: int
    out_channels: int
    groups: int = 1
    in_size: tuple[int, ...]
    out_size: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: str
    out_dtype: str
    transposed: bool = False
    prologue: "Vector | None" = None
    epilogue: Epilogue = Epilogue()

    @property
    def flops(self) -> int:
        positions = self.batch * math.prod(self.in_size if self.transposed else self.out_size)
        depth = self.in_channels // self.groups * math.prod(self.kernel)
        return 2 * positions * self.out_channels * depth


class Attention(Traffic, frozen=True, kw_only=True):
    """softmax(Q K' + mask) V, with the scores never leaving the chip."""

    unit = "cube"
    batch: int
    heads: int
    kv_heads: int
    q_length: int
    kv_length: int
    head_size: int
    dtype: str
    causal: bool = False
    masked: bool = False
    # Keys and values are gathered from the blocks of a paged cache.
    paged: bool = False

    @property
    def pairs(self) -> int:
        """The query-key pairs of one head that a causal mask leaves."""
        side = min(self.q_length, self.kv_length) if self.causal else 0
        return self.q_length * self.kv_length - side * (side - 1) // 2

    @property
    def flops(self) -> int:
        return 4 * self.batch * self.heads * self.pairs * self.head_size


class Vector(Traffic, frozen=True, kw_only=True):
    """Element-wise arithmetic, perhaps with reductions along rows."""

    unit = "vector"
    kind: Literal["elementwise", "cast", "reduce", "softmax", "norm", "pool", "product"]
    # How many go through the passes: the output's for element-wise work, else the input's.
    elements: int
    dtype: str
    passes: Passes
    # How often each row is reduced to a number, and how long a row is. An element-wise kernel has
    # rows where an operand is broadcast.
    reductions: int = 0
    row_length: int = 0
    # Elements between neighbours in a row: 1 when the last axis is reduced.
    row_stride: int = 1
    # The input is in one of the cube's layouts, which pad it to whole blocks.
    blocked: bool = False

    @property
    def flops(self) -> int:
        return self.elements * (self.passes.simple + self.passes.special + self.reductions)


class Move(Traffic, frozen=True, kw_only=True):
    """Data rearranged by the transfer engines, with no arithmetic."""

    unit = "vector"
    kind: MoveKind
    elements: int
    dtype: str
    # The stretch that is contiguous in both source and destination. Short ones waste bursts.
    run_bytes: int


class View(Traffic, frozen=True, kw_only=True):
    """The output is the first input's memory under another shape."""

    unit = "none"
    # Or that of all the inputs, which their producers wrote side by side.
    joins: bool = False


class AiCpu(Traffic, frozen=True, kw_only=True):
    """Scalar code on the chip's Arm cores, for what the AI cores do badly or not at all."""

    unit = "aicpu"
    operations: int

    @property
    def flops(self) -> int:
        return self.operations


class Host(Traffic, frozen=True, kw_only=True):
    """A fallback: operands cross PCIe to the host's CPU, and results cross back."""

    unit = "host"
    operations: int

    @property
    def flops(self) -> int:
        return self.operations


class Collective(Traffic, frozen=True, kw_only=True):
    """An exchange between all the devices of a job, over the server's links."""

    unit = "link"
    kind: Kind
    # Of the whole tensor.
    size_bytes: int


Work = MatMul | Conv | Attention | Vector | Move | View | AiCpu | Host | Collective
