"""The time of a language model's kernels, by the compiler's own tiling and timing of each."""

from functools import cache

from msgspec import Struct

from npucli.catalog.architectures import Matrix
from npucli.compiler.codegen import Conditions, plan_kernel
from npucli.compiler.codegen.bus import Misses
from npucli.compiler.codegen.estimate import estimate
from npucli.ops.work import Attention, MatMul, Passes, Vector, Work

_TYPES = {1: "int8", 2: "float16", 4: "float32"}
# Attention's rates are read off kernels of the commonest shape, for heads of any other.
_HEADS, _KV_HEADS, _HEAD_SIZE = 32, 8, 128
_SHORT, _LONG, _BATCH = 512, 8192, 32


class AttentionRates(Struct, frozen=True, kw_only=True):
    launch_us: float
    # While a prompt is read: for each query of each head, and for each multiply-add.
    row_us: float
    multiply_us: float
    # While tokens are generated: for each byte of the paged cache.
    byte_us: float


class Kernels:
    """Under one device's conditions. Each shape is tiled once."""

    def __init__(self, conditions: Conditions) -> None:
        self.conditions = conditions
        self._time_us = cache(self._estimate_us)
        self.attention = self._attention_rates()

    def _estimate_us(self, work: Work, cold_bytes: float = 0, fresh_bytes: float = 0) -> float:
        """`cold_bytes` come from memory. `fresh_bytes` were just made, and may be in L2."""
        warm_bytes = fresh_bytes + work.written_bytes
        spilt = max(1 - self.conditions.l2_bytes / warm_bytes, 0) if warm_bytes else 0
        misses = Misses(cold_bytes + spilt * fresh_bytes, spilt * work.written_bytes)
        return estimate(plan_kernel(work, self.conditions), misses).time_us

    def product_us(self, matrix: Matrix, rows: int, item_bytes: int, copies: int = 1) -> float:
        """So many rows by each of so many copies of a weight matrix."""
        operand_bytes = 1 if matrix.storage and matrix.storage.integer else item_bytes
        return self.matmul_us(
            (copies, rows, matrix.inputs, matrix.outputs),
            operand_bytes,
            item_bytes,
            matrix.item_bytes(item_bytes),
        )

    def matmul_us(
        self,
        shape: tuple[int, int, int, int],
        operand_bytes: int = 2,
        result_bytes: int = 2,
        stored_bytes: float = 2,
    ) -> float:
        """The shape is batch, m, k, n. The second operand lies in memory, `stored_bytes` each."""
        batch, m, k, n = shape
        work = MatMul(
            batch=batch,
            m=m,
            k=k,
            n=n,
            dtype=_TYPES[operand_bytes],
            out_dtype=_TYPES[result_bytes],
            transpose_b=True,
            read_bytes=batch * k * (m + n) * operand_bytes,
            written_bytes=batch * m * n * result_bytes,
        )
        return self._time_us(work, batch * k * n * stored_bytes, batch * m * k * operand_bytes)

    def vector_us(self, moved_bytes: float) -> float:
        """A kernel such as a norm or a gate, which reads and writes so much in all."""
        half = max(round(moved_bytes / 2), 2)
        work = Vector(
            kind="elementwise",
            elements=half // 2,
            dtype="float16",
            passes=Passes(simple=3, special=1),
            read_bytes=half,
            written_bytes=half,
        )
        return self._time_us(work, 0, half)

    def _attention_us(self, batch: int, queries: int, keys: int) -> float:
        rows_bytes = 2 * batch * queries * _HEADS * _HEAD_SIZE
        keys_bytes = 4 * batch * keys * _KV_HEADS * _HEAD_SIZE
        work = Attention(
            batch=batch,
            heads=_HEADS,
            kv_heads=_KV_HEADS,
            q_length=queries,
            kv_length=keys,
            head_size=_HEAD_SIZE,
            dtype="float16",
            causal=queries > 1,
            paged=queries == 1,
            read_bytes=rows_bytes + keys_bytes,
            written_bytes=rows_bytes,
        )
        return self._time_us(work, keys_bytes, rows_bytes)

    def _attention_rates(self) -> AttentionRates:
        launch_us = self._attention_us(1, 1, 1)
        # A causal query meets half of the keys on average, with 2 multiply-adds a feature.
        short, long = (
            (self._attention_us(1, n, n) - launch_us) / n / _HEADS for n in (_SHORT, _LONG)
        )
        multiply_us = (long - short) / (_LONG - _SHORT) / _HEAD_SIZE
        keys = 2 * _SHORT
        cache_bytes = 4 * _BATCH * keys * _KV_HEADS * _HEAD_SIZE
        return AttentionRates(
            launch_us=launch_us,
            row_us=max(short - multiply_us * _SHORT * _HEAD_SIZE, 0),
            multiply_us=multiply_us,
            byte_us=(self._attention_us(_BATCH, 1, keys) - launch_us) / cache_bytes,
        )
