"""A kernel after tiling: the loop that every core runs, and what each turn of it asks of a pipe."""

from typing import Literal

from msgspec import Struct

from npucli.compiler.codegen.conditions import Conditions
from npucli.compiler.codegen.tiling import Tiling
from npucli.ops.work import Unit, Work
from npucli.units import format_size

Template = Literal["product", "attention", "stream"]
# How a finished tile leaves L0C: FixPipe writes it out, the core's own vector unit takes it, or
# FixPipe relays it through L2 to separate vector cores.
Exit = Literal["fixpipe", "vector", "relay"]


class Loop(Struct, frozen=True, kw_only=True):
    """Cores take jobs, one output tile each. A job is `steps` steps and then `strips` strips.

    A tail is padded to a whole tile, so all steps of a kernel cost the same.
    """

    template: Template
    cores: int
    jobs: int
    # The mean, where a causal mask makes jobs differ.
    steps: float = 1
    longest_steps: int = 1
    strips: int = 1
    exit: Exit = "vector"

    # Copies of each buffer: two to double-buffer, and more to prefetch further.
    input_slots: int
    l0_slots: int = 1
    result_slots: int = 1
    out_slots: int = 1

    # Loaded once by each core, and kept in L1.
    resident_bytes: float = 0
    # Loaded at the start of each job.
    head_bytes: float = 0
    # For each step.
    load_bytes: tuple[float, ...]
    issue_cycles: float
    move_cycles: tuple[float, ...] = ()
    cube_cycles: float = 0
    score_cycles: float = 0
    # For each strip.
    drain_cycles: float = 0
    vector_cycles: float = 0
    store_bytes: float
    # For each job: bytes between cube and vector cores, and whether a residual waits in L1.
    relay_bytes: float = 0
    residual: bool = False

    # What L2 cannot keep between uses within the kernel.
    reread_bytes: float = 0
    # How many times as long as usual a load takes from L2, and from memory.
    hit_cost: float = 1
    miss_cost: float = 1
    # The share of the shorter of those two times that adds to the longer.
    exposure: float = 1
    # Scalar work before the first load, at the rated clock.
    setup_us: float = 0
    # What each core adds to the launch.
    start_us: float
    # The cycles that the arithmetic would take one core at its peak, with no padding.
    useful_cycles: float


class Plan(Struct, frozen=True, kw_only=True):
    work: Work
    conditions: Conditions
    # None for work that does not run on the AI cores.
    loop: Loop | None = None
    # Of a product; for attention, queries x keys x head size.
    tiling: Tiling | None = None
    # Of a stream.
    tile_elements: int = 0

    @property
    def unit(self) -> Unit:
        return self.work.unit

    @property
    def cores(self) -> int:
        return self.loop.cores if self.loop else 0

    def describe(self) -> str:
        loop = self.loop
        if loop is None:
            return {"aicpu": "on the AI CPU", "host": "on the host"}.get(self.unit, "no launch")
        tile = self.tiling or f"{self.tile_elements} elements"
        text = f"{loop.jobs} tiles of {tile} on {loop.cores} cores, {loop.input_slots} buffers deep"
        if loop.resident_bytes:
            text += f", {format_size(round(loop.resident_bytes))} of weights kept in L1"
        return text
