"""The template for vector work and data movement: GM -> UB -> vector unit -> UB -> GM."""

from npucli.compiler.codegen.conditions import Conditions
from npucli.compiler.codegen.plan import Loop, Plan
from npucli.compiler.codegen.tiling import align, ceil_div
from npucli.ops.work import BLOCK_BYTES, Move, Vector, itemsize

# One repeat of a vector instruction, which can reduce a row of any length up to this.
REPEAT_BYTES = 256
# Transpositions load runs of this length, and turn them in UB.
SHUFFLED_RUN_BYTES = 256
# Less than this is not worth starting a core for; measured kernels split at the same size.
MIN_ELEMENTS_PER_CORE = 1024
# Kinds that keep their sums in fp32, whatever the tensor's type.
_WIDE_KINDS = ("softmax", "norm", "reduce")
# Kinds that reduce a row and then go over it again.
_RESCALING_KINDS = ("softmax", "norm")
_TURNING_KINDS = ("transpose", "layout")
# Kinds that see their operands as one run of elements.
_FLAT_KINDS = ("elementwise", "cast", "copy", "fill")


def _passes(work: Vector | Move, conditions: Conditions) -> tuple[float, float]:
    """Simple instructions for each element, and the lanes that they run on."""
    timing, item = conditions.timing, itemsize(work.dtype)
    if isinstance(work, Move):
        shuffles = work.kind in _TURNING_KINDS and work.run_bytes < BLOCK_BYTES
        return (timing.shuffle_passes if shuffles else 0), conditions.lanes(item)
    passes = (
        work.passes.simple * (timing.pool_passes if work.kind == "pool" else 1)
        + work.passes.special * timing.special_passes
        + work.reductions * timing.reduce_passes
    )
    if work.kind in _RESCALING_KINDS and (
        work.row_stride > 1 or 0 < work.row_length * item < BLOCK_BYTES
    ):
        # Rows that run across memory, or are shorter than a block, are turned in UB and back.
        passes += 2 * timing.shuffle_passes
    # The vector unit has no bf16 arithmetic.
    widened = item == 2 and (work.kind in _WIDE_KINDS or work.dtype == "bfloat16")
    return passes + 2 * widened, conditions.lanes(4 if widened else item)


def _is_ragged(work: Vector) -> bool:
    """One instruction repeats over rows of whole blocks. Others are taken one by one."""
    row_bytes = work.row_length * itemsize(work.dtype)
    plain = work.kind != "product" and work.row_stride == 1 and not work.blocked
    least_bytes = REPEAT_BYTES if work.kind == "reduce" else BLOCK_BYTES
    return plain and row_bytes > least_bytes and row_bytes % BLOCK_BYTES > 0


def lower(work: Vector | Move, conditions: Conditions, *, buffered: bool = True) -> Plan:
    timing, item = conditions.timing, itemsize(work.dtype)
    elements, slots = work.elements, 2 if buffered else 1
    # Room for the operands and the result, or for fp32 copies of one of each if that is more.
    element_bytes = max(8.0, 2.0 * item, (work.read_bytes + work.written_bytes) / elements)
    capacity = max(1, int(conditions.chip.buffers.ub_bytes / slots / element_bytes))

    row = 0
    if isinstance(work, Vector) and work.reductions and work.row_stride == 1:
        row = work.row_length
    whole_rows = 0 < row <= capacity
    unit = row if whole_rows else min(capacity, max(1, BLOCK_BYTES // item))
    # Measured transpositions start every core, however small they are.
    least = 1 if work.kind in _TURNING_KINDS else MIN_ELEMENTS_PER_CORE
    cores = min(conditions.vector_cores, ceil_div(elements, least))
    sweeps = 1
    if isinstance(work, Vector) and work.kind in _RESCALING_KINDS and row:
        # A row that UB cannot hold is shared among cores, and read twice: to sum and to scale it.
        sweeps = 1 if whole_rows else 2
    waves = ceil_div(elements, cores * (capacity // unit * unit))
    tile = align(ceil_div(elements, cores * waves), unit)
    jobs = ceil_div(elements, tile)

    share = min(1.0, tile / elements)
    passes, lanes = _passes(work, conditions)
    vector_cycles = elements * share * passes / lanes / timing.vector_efficiency
    issue_cycles = timing.transfer_cycles
    # A fractal's rows are whole blocks, which one strided transfer places.
    strided = isinstance(work, Move) and work.kind == "layout" and not passes
    if isinstance(work, Move) and not strided:
        run_bytes = SHUFFLED_RUN_BYTES if passes else work.run_bytes
        # A broadcast loads each run once, and repeats it in UB.
        issue_cycles += min(tile * item, work.read_bytes * share) / run_bytes * timing.burst_cycles
    elif isinstance(work, Vector) and _is_ragged(work):
        vector_cycles += tile / work.row_length * max(1, work.reductions) * timing.ragged_row_cycles
    indexing_us = 0 if work.kind in _FLAT_KINDS else timing.indexing_start_us
    loop = Loop(
        template="stream",
        cores=min(cores, jobs),
        jobs=jobs,
        input_slots=slots,
        out_slots=slots,
        load_bytes=(work.read_bytes * share * sweeps,),
        issue_cycles=issue_cycles,
        vector_cycles=vector_cycles,
        store_bytes=work.written_bytes * share,
        hit_cost=1 / timing.stream_l2_efficiency,
        exposure=timing.stream_hit_exposure,
        start_us=timing.vector_start_us + indexing_us,
        useful_cycles=work.flops / conditions.lanes(item),
    )
    return Plan(work=work, conditions=conditions, loop=loop, tile_elements=tile)
