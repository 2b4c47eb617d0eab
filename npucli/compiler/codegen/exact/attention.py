"""What the attention template's instructions do: softmax in one pass, with a running peak."""

import math

import numpy as np

from npucli.compiler.codegen.attention import heads_per_job
from npucli.compiler.codegen.exact.memory import CoreMemory, span
from npucli.compiler.codegen.instructions import Instruction, OutputTile
from npucli.compiler.codegen.plan import Plan
from npucli.ops.registry import Call
from npucli.ops.tensors import FLOAT32, Array
from npucli.ops.work import Attention


def prepare(plan: Plan, call: Call, arrays: list[Array | None]) -> "AttentionMachine | None":
    if call.operator.name != "FusedAttention" or call[1].shape[-1] != call[2].shape[-1]:
        return None
    return AttentionMachine(plan, call, arrays)


class AttentionMachine:
    def __init__(self, plan: Plan, call: Call, arrays: list[Array | None]) -> None:
        work, tiling = plan.work, plan.tiling
        assert isinstance(work, Attention) and tiling
        self._work, self._dtype = work, call[0].dtype
        self._m, self._n, self._size = tiling.tile_m, tiling.tile_n, tiling.tile_k
        self._side_by_side = call[0].ndim == 3
        self._zero_empty_rows = call.attrs.get("zero_empty_rows")
        scale = call.attrs["scale"]
        self._scale = 1 / math.sqrt(work.head_size) if scale is None else scale
        q, k, v, mask = (*arrays, None)[:4]
        folded = heads_per_job(work)
        self._rows = folded * work.q_length
        self._jobs_per_key_head = work.heads // work.kv_heads // folded
        self._q = self._by_head(q, self._rows)
        self._k, self._v = (self._by_head(x, work.kv_length) for x in (k, v))
        self._mask = None
        if mask is not None:
            scores = np.broadcast_to(mask, (work.batch, work.heads, work.q_length, work.kv_length))
            self._mask = scores.reshape(-1, self._rows, work.kv_length)
        self._out = np.full(self._q.shape, np.nan, FLOAT32)

    def _by_head(self, x: Array | None, rows: int) -> Array:
        assert x is not None
        size = self._work.head_size
        x = x if x.ndim == 4 else x.reshape(*x.shape[:2], -1, size).swapaxes(1, 2)
        return np.broadcast_to(x, (self._work.batch, *x.shape[1:])).reshape(-1, rows, size)

    def result(self) -> Array:
        work = self._work
        y = self._out.reshape(work.batch, work.heads, work.q_length, work.head_size)
        return y.swapaxes(1, 2).reshape(work.batch, work.q_length, -1) if self._side_by_side else y

    def _state(self, memory: CoreMemory) -> tuple[Array, Array, Array]:
        """Each query's weighted sum, peak score and total weight so far."""
        state = memory.view("UB.sums", (self._m, self._size + 2), FLOAT32)
        return state[:, :-2], state[:, -2:-1], state[:, -1:]

    def load_q(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        # These serve both products, so they take the size of the larger.
        widest = self._m * max(self._n, self._size)
        memory.reserve("L0A.0", widest * self._dtype.itemsize)
        memory.reserve("L0C.0", widest * FLOAT32.itemsize)
        block = self._q[job.batch, span(job.row, self._m)]
        memory.fill(at.writes[0], (self._m, self._size), self._dtype, block)

    def load_k(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        block = self._k[job.batch // self._jobs_per_key_head, span(at.index, self._n)]
        memory.fill(f"{at.writes[0]}.k", (self._n, self._size), self._dtype, block)

    def load_v(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        block = self._v[job.batch // self._jobs_per_key_head, span(at.index, self._n)]
        memory.fill(f"{at.writes[0]}.v", (self._n, self._size), self._dtype, block)

    def move_qk(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        queries = memory.view(at.reads[0], (self._m, self._size), self._dtype)
        keys = memory.view(f"{at.reads[1]}.k", (self._n, self._size), self._dtype)
        memory.fill(at.writes[0], queries.shape, self._dtype, queries)
        memory.fill(at.writes[1], keys.T.shape, self._dtype, keys.T)

    def move_pv(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        weights = memory.view(at.reads[0], (self._m, self._n), self._dtype)
        values = memory.view(f"{at.reads[1]}.v", (self._n, self._size), self._dtype)
        memory.fill(at.writes[0], weights.shape, self._dtype, weights)
        memory.fill(at.writes[1], values.shape, self._dtype, values)

    def _mmad(self, memory: CoreMemory, at: Instruction, depth: int, width: int) -> None:
        left = memory.view(at.reads[0], (self._m, depth), self._dtype).astype(FLOAT32)
        right = memory.view(at.reads[1], (depth, width), self._dtype).astype(FLOAT32)
        memory.view(at.writes[0], (self._m, width), FLOAT32)[...] = left @ right

    def mmad_scores(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        self._mmad(memory, at, self._size, self._n)

    def mmad_values(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        self._mmad(memory, at, self._n, self._size)

    def softmax(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        work, shape = self._work, (self._m, self._n)
        sums, peak, total = self._state(memory)
        if not at.index:
            sums[...], peak[...], total[...] = 0, -np.inf, 0
        scores = memory.view("UB.scores", shape, FLOAT32)
        scores[...] = memory.view(at.reads[0], shape, FLOAT32) * self._scale
        if self._mask is not None:
            mask = self._mask[job.batch, span(job.row, self._m), span(at.index, self._n)]
            scores[: mask.shape[0], : mask.shape[1]] += mask
        keys = at.index * self._n + np.arange(self._n)
        scores[:, keys >= work.kv_length] = -np.inf
        if work.causal:
            queries = (job.row * self._m + np.arange(self._m)[:, None]) % work.q_length
            scores[keys > queries + work.kv_length - work.q_length] = -np.inf
        higher = np.maximum(peak, scores.max(1, keepdims=True))
        shift = np.where(np.isneginf(higher), 0, higher)
        np.exp(scores - shift, out=scores)
        fade = np.exp(peak - shift)
        sums *= fade
        total[...] = total * fade + scores.sum(1, keepdims=True)
        peak[...] = higher
        memory.fill(at.writes[0], shape, self._dtype, scores)

    def accumulate(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        sums, _, _ = self._state(memory)
        sums += memory.view(at.reads[0], sums.shape, FLOAT32)

    def normalize(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        sums, _, total = self._state(memory)
        if self._zero_empty_rows:
            total[total == 0] = 1
        memory.fill(at.writes[0], sums.shape, self._dtype, sums / total)

    def store(self, memory: CoreMemory, job: OutputTile, at: Instruction) -> None:
        target = self._out[job.batch, span(job.row, self._m)]
        tile = memory.view(at.reads[0], (self._m, self._size), self._dtype)
        target[...] = tile[: target.shape[0], : target.shape[1]]
