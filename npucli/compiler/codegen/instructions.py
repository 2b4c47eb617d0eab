"""A plan's instruction stream, as the simulator times it and the interpreter runs it.

Each pipe takes its instructions in order and independently of the others, so a load passes a
stalled multiply. Only buffers order them: an instruction waits for the writers of what it reads,
and for the readers of what it overwrites. Buffers rotate, which is what lets loads run ahead.
"""

from collections.abc import Iterator
from itertools import islice
from itertools import product as combinations

from msgspec import Struct

from npucli.compiler.codegen import attention, product
from npucli.compiler.codegen.estimate import Pipe, setup_us
from npucli.compiler.codegen.plan import Loop, Plan
from npucli.compiler.codegen.tiling import align, ceil_div
from npucli.ops.work import Attention, Conv, MatMul


class OutputTile(Struct, frozen=True):
    """One output tile: which product or head it belongs to, and its place there."""

    batch: int
    row: int
    column: int
    steps: int


class Instruction(Struct, frozen=True):
    pipe: Pipe
    op: str
    # Buffers, each with the number of its copy.
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    # The step or strip of the job.
    index: int = 0
    cycles: float = 0
    # Between the core and global memory.
    size_bytes: float = 0
    # For a load: the share of the previous job's stores that it shares the bus with.
    overlap: float = 0
    # How long before its end the next writer may start on its source, following it block by block.
    lead_cycles: float = 0


def jobs(plan: Plan) -> Iterator[OutputTile]:
    """The tiles, in the order in which idle cores take them."""
    work, loop, tiling = plan.work, plan.loop, plan.tiling
    if loop is None:
        return
    if isinstance(work, Attention) and tiling:
        folded = attention.heads_per_job(work)
        heads = work.batch * work.heads // folded
        steps = [loop.longest_steps] * (loop.jobs // heads)
        if folded == 1:
            steps = attention.job_steps(work, tiling)
        longest_first = reversed(list(enumerate(steps)))
        yield from (
            OutputTile(h, row, 0, count) for row, count in longest_first for h in range(heads)
        )
    elif isinstance(work, MatMul | Conv) and tiling:
        shape = product.as_product(work, plan.conditions.pipes.image_channels)
        m, n, _ = product.core_tile(shape, tiling)
        rows, columns = (ceil_div(shape.m, m), tiling.wg_m), (ceil_div(shape.n, n), tiling.wg_n)
        keep_a, panels = product.panel(shape, plan.conditions)
        for batch in range(shape.batch):
            if keep_a:
                places = _by_panel(panels, *rows, *columns)
            else:
                places = (place[::-1] for place in _by_panel(panels, *columns, *rows))
            yield from (
                OutputTile(batch, row, column, loop.longest_steps) for row, column in places
            )
    else:
        yield from (OutputTile(0, row, 0, 1) for row in range(loop.jobs))


def _by_panel(
    panels: int, kept: int, kept_group: int, streamed: int, streamed_group: int
) -> Iterator[tuple[int, int]]:
    """Tiles of the kept and the streamed operand: panel by panel, work group by work group."""
    size = align(ceil_div(kept, panels), kept_group)
    for first in range(0, kept, size):
        for across in range(0, streamed, streamed_group):
            for along in range(first, min(first + size, kept), kept_group):
                yield from combinations(
                    range(along, min(along + kept_group, kept)),
                    range(across, min(across + streamed_group, streamed)),
                )


class CoreStream:
    """The instructions of one core, job after job."""

    def __init__(self, plan: Plan) -> None:
        assert plan.loop is not None
        self._plan = plan
        self._loop: Loop = plan.loop
        self._jobs = self._steps = self._strips = 0

    def run(self, job: OutputTile) -> Iterator[Instruction]:
        loop = self._loop
        if not self._jobs:
            cycles = setup_us(self._plan) * self._plan.conditions.clock_mhz
            yield Instruction("scalar", "setup", (), ("regs",), cycles=cycles)
        overlap = 1 / job.steps if self._jobs else 0
        if loop.template == "product":
            yield from self._product(job, overlap)
        elif loop.template == "attention":
            yield from self._attention(job, overlap)
        else:
            yield from self._stream(overlap)
        self._jobs += 1

    def _loads(self, step: int, overlap: float, *targets: tuple[str, str]) -> Iterator[Instruction]:
        """A step's loads are queued together, and share the cost of issuing them."""
        sizes = self._loop.load_bytes
        for (op, slot), size in zip(targets, sizes, strict=True):
            share = size / sum(sizes) if size else 1
            cycles = self._loop.issue_cycles * share
            yield Instruction("mte2", op, ("regs",), (slot,), step, cycles, size, overlap * share)

    def _stream(self, overlap: float) -> Iterator[Instruction]:
        loop = self._loop
        operands = f"UB.in{self._jobs % loop.input_slots}"
        out = f"UB.out{self._jobs % loop.out_slots}"
        yield from self._loads(0, overlap, ("load", operands))
        yield Instruction("vector", "compute", (operands,), (out,), cycles=loop.vector_cycles)
        yield Instruction("mte3", "store", (out,), (), size_bytes=loop.store_bytes)

    def _product(self, job: OutputTile, overlap: float) -> Iterator[Instruction]:
        loop = self._loop
        if loop.resident_bytes and not self._jobs:
            size = loop.resident_bytes
            yield Instruction("mte2", "load_weights", ("regs",), ("L1.weights",), size_bytes=size)
        result = f"L0C.{self._jobs % loop.result_slots}"
        residual = f"L1.residual{self._jobs % loop.out_slots}"
        for step in range(job.steps):
            staged, copy = f"L1.{self._steps % loop.input_slots}", self._steps % loop.l0_slots
            left, right = f"L0A.{copy}", f"L0B.{copy}"
            self._steps += 1
            targets = [("load_a", staged)]
            if not loop.resident_bytes:
                targets.append(("load_b", staged))
            if loop.residual:
                # It comes first, so that a step's operands are the last to arrive.
                targets.insert(0, ("load_residual", residual))
            yield from self._loads(step, overlap, *targets)
            weights = (staged, "L1.weights") if loop.resident_bytes else (staged,)
            yield Instruction("mte1", "move_a", (staged,), (left,), step, loop.move_cycles[0])
            yield Instruction("mte1", "move_b", weights, (right,), step, loop.move_cycles[1])
            yield Instruction("cube", "mmad", (left, right), (result,), step, loop.cube_cycles)
        if loop.exit == "fixpipe":
            size, lead = loop.store_bytes, loop.cube_cycles
            yield Instruction(
                "fixpipe", "write_out", (result,), (), size_bytes=size, lead_cycles=lead
            )
            return
        drainer: Pipe = "fixpipe" if loop.exit == "relay" else "vector"
        for strip in range(loop.strips):
            copy = self._strips % loop.out_slots
            self._strips += 1
            raw, out = f"UB.in{copy}", f"UB.out{copy}"
            operands = (raw, residual) if loop.residual else (raw,)
            yield Instruction(drainer, "drain", (result,), (raw,), strip, loop.drain_cycles)
            yield Instruction("vector", "epilogue", operands, (out,), strip, loop.vector_cycles)
            yield Instruction("mte3", "store", (out,), (), strip, size_bytes=loop.store_bytes)

    def _attention(self, job: OutputTile, overlap: float) -> Iterator[Instruction]:
        loop = self._loop
        queries, out = f"L1.queries{self._jobs % 2}", f"UB.out{self._jobs % loop.out_slots}"
        yield Instruction("mte2", "load_q", ("regs",), (queries,), size_bytes=loop.head_bytes)
        move, cube = sum(loop.move_cycles), loop.cube_cycles / 2
        # The running sums pass through every stage, so the stages take turns.
        sums, operands = "UB.sums", ("L0A.0", "L0B.0")
        for step in range(job.steps):
            staged = f"L1.{self._steps % loop.input_slots}"
            self._steps += 1
            yield from self._loads(step, overlap, ("load_k", staged), ("load_v", staged))
            yield Instruction("mte1", "move_qk", (queries, staged, sums), operands, step, move)
            yield Instruction("cube", "mmad_scores", operands, ("L0C.0",), step, cube)
            weights = ("L1.weights",)
            yield Instruction("vector", "softmax", ("L0C.0",), weights, step, loop.score_cycles)
            yield Instruction("mte1", "move_pv", (*weights, staged), operands, step, move)
            yield Instruction("cube", "mmad_values", operands, ("L0C.0",), step, cube)
            yield Instruction("vector", "accumulate", ("L0C.0",), (sums,), step)
        yield Instruction("vector", "normalize", (sums,), (out, sums), cycles=loop.vector_cycles)
        yield Instruction("mte3", "store", (out,), (), size_bytes=loop.store_bytes)


def count(plan: Plan) -> int:
    """About how many instructions the kernel has, over all cores."""
    loop = plan.loop
    return round(loop.jobs * (loop.steps * (len(loop.load_bytes) + 3) + 3)) if loop else 0


def listing(plan: Plan, limit: int = 200) -> Iterator[str]:
    """The first core's instructions as text, with the events that they wait for."""
    yield f"; {plan.describe()}"
    if plan.loop is None:
        return
    stream, number = CoreStream(plan), 0
    writers: dict[str, tuple[Pipe, int]] = {}
    readers: dict[str, dict[Pipe, int]] = {}
    for job in islice(jobs(plan), 0, None, plan.loop.cores):
        yield f"; tile {job.row},{job.column} of batch {job.batch}"
        for each in stream.run(job):
            if number == limit:
                yield f"; ... about {count(plan)} instructions on all cores"
                return
            events = [writers[slot] for slot in each.reads if slot in writers]
            events += [event for slot in each.writes for event in readers.pop(slot, {}).items()]
            waits = {pipe: at for pipe, at in sorted(events) if pipe != each.pipe}
            if number > 1:
                waits.pop("scalar", None)
            yield _line(number, each, waits)
            for slot in each.reads:
                readers.setdefault(slot, {})[each.pipe] = number
            writers.update((slot, (each.pipe, number)) for slot in each.writes)
            number += 1


def _line(number: int, each: Instruction, waits: dict[Pipe, int]) -> str:
    sources = ["GM"] if each.pipe == "mte2" else each.reads or ["tiling"]
    flow = f"{', '.join(each.writes) or 'GM'} <- {', '.join(sources)}"
    size = f"{each.size_bytes:.0f} B" if each.size_bytes else f"{each.cycles:.0f} cycles"
    wait = "wait " + " ".join(f"{pipe}:{at}" for pipe, at in waits.items()) if waits else ""
    name = f"{each.op}[{each.index}]"
    return f"{number:5} {each.pipe:<8}{name:<18}{flow:<32} {size:>12}  {wait}".rstrip()
