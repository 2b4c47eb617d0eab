"""The template for matrix products and convolutions: GM -> L1 -> L0A, L0B -> L0C -> GM."""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from npucli.compiler.codegen import stream
from npucli.compiler.codegen.bus import Misses
from npucli.compiler.codegen.conditions import Conditions
from npucli.compiler.codegen.estimate import estimate
from npucli.compiler.codegen.plan import Exit, Loop, Plan
from npucli.compiler.codegen.tiling import FRACTAL, Tiling, align, balanced, ceil_div, refusal
from npucli.ops.work import Conv, Epilogue, MatMul, itemsize
from npucli.units import format_size

ACCUMULATOR_BYTES = 4
MAX_INPUT_SLOTS = 8
ALIASED_PITCH_BYTES = 32 * 1024
LINE_BYTES = 512
NARROW_SIDE = 1024
EVEN_PITCH_BYTES = 2 * 1024
# The rows of the vendor's usual tile. In a taller product, several cores need the same weights.
USUAL_ROWS = 128
# Done on the way out of L0C, at no cost. FixPipe also rescales sums to integers.
_FREE_ACTIVATIONS = (None, "Relu")


class Product(Struct, frozen=True, kw_only=True):
    """A kernel seen as `batch` products of m x k by k x n."""

    batch: int
    m: int
    n: int
    k: int
    item_bytes: int
    # Of one product's operands, as they lie in memory.
    a_bytes: float
    b_bytes: float
    # Narrow groups of a convolution share a product, whose weights are then block-diagonal.
    merged_groups: int = 1

    @property
    def k_unit(self) -> int:
        return 2 * FRACTAL if self.item_bytes == 1 else FRACTAL


@lru_cache(maxsize=4096)
def as_product(work: MatMul | Conv, image_channels: int) -> Product:
    item = itemsize(work.dtype)
    if isinstance(work, MatMul):
        batch, m = (1, work.batch * work.m) if work.shared_b else (work.batch, work.m)
        return Product(
            batch=batch,
            m=m,
            n=work.n,
            k=work.k,
            item_bytes=item,
            a_bytes=m * work.k * item,
            b_bytes=work.k * work.n * item,
        )
    inputs, outputs = work.in_channels // work.groups, work.out_channels // work.groups
    merged = min(work.groups, max(1, FRACTAL // max(inputs, outputs)))
    window = math.prod(work.kernel)
    is_stem = inputs * merged <= 4 and window <= 7 * 7
    channels = align(inputs * merged, image_channels if is_stem else FRACTAL)
    if work.transposed:
        # Each output position meets only the taps that land on an input.
        window = ceil_div(window, math.prod(work.stride))
    return Product(
        batch=ceil_div(work.groups, merged),
        m=work.batch * math.prod(work.out_size),
        n=outputs * merged,
        k=channels * window,
        item_bytes=item,
        a_bytes=work.batch * math.prod(work.in_size) * channels * item,
        b_bytes=channels * window * outputs * merged * item,
        merged_groups=merged,
    )


def core_tile(product: Product, tiling: Tiling) -> tuple[int, int, int]:
    """One core's m, n and k, no larger than the product needs."""
    return (
        min(tiling.tile_m // tiling.wg_m, align(product.m, FRACTAL)),
        min(tiling.tile_n // tiling.wg_n, align(product.n, FRACTAL)),
        min(tiling.tile_k, align(product.k, product.k_unit)),
    )


def usable_cores(work: MatMul | Conv, conditions: Conditions) -> int:
    if isinstance(work, Conv) and conditions.pipes.conv_cores_power_of_two:
        return 1 << conditions.cube_cores.bit_length() - 1
    return conditions.cube_cores


def _overflows(
    work: MatMul | Conv, conditions: Conditions, m: int, n: int, k: int
) -> list[tuple[str, int, int, str]]:
    """Each buffer that is too small: its name, the bytes needed, its size, and what to lower."""
    item, buffers = itemsize(work.dtype), conditions.chip.buffers
    residual = m * n * itemsize(work.out_dtype) * work.epilogue.residual
    needs = (
        ("L0A", m * k * item, buffers.l0a_bytes, "tile_m or tile_k"),
        ("L0B", k * n * item, buffers.l0b_bytes, "tile_n or tile_k"),
        ("L0C", m * n * ACCUMULATOR_BYTES, buffers.l0c_bytes, "tile_m or tile_n"),
        ("L1", (m + n) * k * item + residual, buffers.l1_bytes, "tile_k"),
        ("UB", n * 2 * ACCUMULATOR_BYTES, buffers.ub_bytes, "tile_n"),
    )
    return [need for need in needs if need[1] > need[2]]


def check_fit(work: MatMul | Conv, conditions: Conditions, tiling: Tiling) -> None:
    """Refuse a hand tiling that the chip cannot hold, naming each buffer that overflows."""
    group = tiling.wg_m * tiling.wg_n
    if group > conditions.cube_cores:
        message = (
            f"A work group of {tiling.wg_m} x {tiling.wg_n} needs {group} cores, "
            f"and this {conditions.chip.name} has {conditions.cube_cores}."
        )
        raise refusal("tiling_overflow", message, "Lower wg_m or wg_n.")
    m, n, k = tiling.tile_m // tiling.wg_m, tiling.tile_n // tiling.wg_n, tiling.tile_k
    if over := _overflows(work, conditions, m, n, k):
        each = "; ".join(
            f"{name} by {format_size(need - size)} ({format_size(need)} in {format_size(size)})"
            for name, need, size, _ in over
        )
        message = f"A tile of {m}x{n}x{k} {work.dtype} for each core overflows {each}."
        hint = f"Lower {over[0][3]}, or spread the tile over more cores with wg_m and wg_n."
        raise refusal("tiling_overflow", message, hint)


def candidates(work: MatMul | Conv, conditions: Conditions) -> Iterator[Tiling]:
    """Tilings that fit: powers of two evened out over the product."""
    product = as_product(work, conditions.pipes.image_channels)
    limits = (16, 32, 64, 128, 256)
    # Measured products of under 16 rows take the time of full-width tiles on few cores.
    thin = product.m < FRACTAL and product.n >= 1024 and product.item_bytes == 2
    widths = limits[-1:] if thin and conditions.pipes.fixpipe else limits
    for m in sorted({balanced(product.m, limit) for limit in limits}, reverse=True):
        for n in sorted({balanced(product.n, limit) for limit in widths}, reverse=True):
            if tiling := deepest(product, conditions, m, n):
                yield tiling


def every_tiling(work: MatMul | Conv, conditions: Conditions, limit_us: float) -> Iterator[Tiling]:
    """All that fit, but for those whose cube or L1 alone would take `limit_us`.

    Of tiles that cut a side into as many pieces, the smallest pads least and so stands for all.
    """
    pipes, buffers = conditions.pipes, conditions.chip.buffers
    product = as_product(work, pipes.image_channels)
    item, macs = product.item_bytes, conditions.macs_per_cycle(work.dtype)
    macs *= conditions.timing.cube_efficiency * _habits(work, product, conditions).efficiency

    def sides(extent: int, room_bytes: int) -> list[int]:
        longest = min(align(extent, FRACTAL), room_bytes // (FRACTAL * item))
        return sorted({balanced(extent, size) for size in range(FRACTAL, longest + 1, FRACTAL)})

    depths = sides(product.k, min(buffers.l0a_bytes, buffers.l0b_bytes))
    for m, n in itertools.product(
        sides(product.m, buffers.l0a_bytes), sides(product.n, buffers.l0b_bytes)
    ):
        jobs = product.batch * ceil_div(product.m, m) * ceil_div(product.n, n)
        cycles = max(m * n / macs, m * item / pipes.l1_to_l0a + n * item / pipes.l1_to_l0b)
        cycles *= product.k * ceil_div(jobs, usable_cores(work, conditions))
        if cycles / conditions.clock_mhz < limit_us:
            for k in depths:
                if _overflows(work, conditions, m, n, k):
                    break
                yield Tiling(m, n, k)


def deepest(product: Product, conditions: Conditions, m: int, n: int) -> Tiling | None:
    """The m x n tile with the largest k that can be double-buffered."""
    buffers = conditions.chip.buffers
    room = min(buffers.l0a_bytes // m, buffers.l0b_bytes // n, buffers.l1_bytes // 2 // (m + n))
    k = room // (2 * product.item_bytes) // product.k_unit * product.k_unit
    if not k or m * n * ACCUMULATOR_BYTES > buffers.l0c_bytes:
        return None
    return Tiling(m, n, balanced(product.k, k, product.k_unit))


def panel(product: Product, conditions: Conditions) -> tuple[bool, int]:
    """Which operand stays in L2 (True for A), and in how many panels.

    The other operand streams past each panel, so it is read once for each.
    """
    room = conditions.l2_bytes * 0.75  # the rest holds what streams past
    a_panels, b_panels = math.ceil(product.a_bytes / room), math.ceil(product.b_bytes / room)
    keep_a = (a_panels - 1) * product.b_bytes <= (b_panels - 1) * product.a_bytes
    return keep_a, a_panels if keep_a else b_panels


def _window_share(work: MatMul | Conv, rows: int) -> float:
    """The bytes that cross the bus for each byte of unfolded windows."""
    if isinstance(work, MatMul) or work.transposed:
        return 1
    lines = max(1.0, rows / work.out_size[-1])
    shared_lines = max(0, work.kernel[0] - work.stride[0]) if len(work.kernel) > 1 else 0
    halo = 1 + shared_lines / (work.stride[0] * lines)
    return min(1.0, math.prod(work.stride) / math.prod(work.kernel) * halo)


class _Habits(Struct, frozen=True, kw_only=True):
    """How a kind of product departs from a plain convolution, whatever its tiles."""

    efficiency: float = 1
    setup_us: float = 0
    line_cycles: float = 0
    hit_cost: float = 1
    # Of an operand that one core needs, and of one that several do.
    miss_cost: float = 1
    shared_miss_cost: float = 1


def _habits(work: MatMul | Conv, product: Product, conditions: Conditions) -> _Habits:
    timing, buffers = conditions.timing, conditions.chip.buffers
    if isinstance(work, Conv):
        return _Habits(efficiency=timing.depthwise_efficiency if product.merged_groups > 1 else 1)
    pitch = work.k * product.item_bytes
    aliased = pitch % ALIASED_PITCH_BYTES == 0
    even = pitch >= EVEN_PITCH_BYTES and pitch.bit_count() == 1
    one_tile = product.a_bytes <= buffers.l0a_bytes and product.b_bytes <= buffers.l0b_bytes
    # The first 910's library tiles narrow products badly. Its best ones reach the cube's peak.
    narrow = min(1.0, NARROW_SIDE / min(product.m, product.n, product.k)) ** 2
    load_cost = 1 + narrow * (1 / timing.narrow_load_efficiency - 1)
    return _Habits(
        efficiency=1 / (1 + narrow * (1 / timing.narrow_cube_efficiency - 1)),
        setup_us=0 if one_tile and product.batch == 1 else timing.matmul_setup_us,
        line_cycles=timing.aliased_line_cycles if aliased else 0,
        hit_cost=load_cost / (timing.aliased_efficiency if aliased else 1),
        miss_cost=1 / timing.even_pitch_gain if even else 1,
        shared_miss_cost=load_cost,
    )


def _tail_passes(epilogue: Epilogue, conditions: Conditions) -> float:
    """What the vector unit does to each result, in simple instructions."""
    timing, activation = conditions.timing, epilogue.activation
    passes = float(epilogue.residual)
    if activation in _FREE_ACTIVATIONS or (
        activation == "QuantizeLinear" and conditions.pipes.fixpipe
    ):
        return passes
    own = epilogue.passes.simple + epilogue.passes.special * timing.special_passes
    rescales = activation == "DequantizeLinear"
    efficiency = timing.rescale_efficiency if rescales else timing.epilogue_efficiency
    return passes + epilogue.conversions + own / efficiency


def _prologue_us(work: MatMul | Conv, conditions: Conditions) -> float:
    """As a kernel of its own, less the launch. What it writes waits in L2, if there is room."""
    if work.prologue is None:
        return 0.0
    if (key := ("prologue", work.prologue)) not in conditions.plans:
        size_bytes = work.prologue.read_bytes + work.prologue.written_bytes
        misses = Misses(max(0.0, size_bytes - conditions.l2_bytes), 0)
        cost = estimate(stream.lower(work.prologue, conditions), misses)
        conditions.plans[key] = cost.time_us - cost.launch_us + conditions.timing.handoff_us
    return float(conditions.plans[key])


def lower(
    work: MatMul | Conv,
    conditions: Conditions,
    tiling: Tiling,
    *,
    buffered: bool = True,
    keep_weights: bool = False,
) -> Plan:
    """Fill in the template. `keep_weights` holds all of B in L1, if it fits."""
    pipes, timing, buffers = conditions.pipes, conditions.timing, conditions.chip.buffers
    product = as_product(work, pipes.image_channels)
    m, n, k = core_tile(product, tiling)
    item, out_item, epilogue = product.item_bytes, itemsize(work.out_dtype), work.epilogue
    steps = ceil_div(product.k, k)
    columns = ceil_div(product.n, n)
    jobs = product.batch * ceil_div(product.m, m) * columns
    group = tiling.wg_m * tiling.wg_n
    usable = usable_cores(work, conditions)
    cores = min(jobs, usable // group * group or usable)
    rows = min(m, product.m)

    def slots(size_bytes: int, room_bytes: int) -> int:
        return 2 if buffered and 2 * size_bytes <= room_bytes else 1

    passes = _tail_passes(epilogue, conditions)
    exit: Exit = "vector" if not pipes.fixpipe else "relay" if passes else "fixpipe"
    out_slots = slots(n * 2 * ACCUMULATOR_BYTES, buffers.ub_bytes)
    strips = 1
    if exit != "fixpipe":
        ub_bytes = buffers.ub_bytes * conditions.vectors_per_cube
        strips = ceil_div(rows, ub_bytes // (out_slots * n * 2 * ACCUMULATOR_BYTES))
    strip = rows * n / strips
    lanes = conditions.lanes(out_item) * conditions.vectors_per_cube
    vector_rate = lanes * timing.vector_efficiency

    residual_bytes = m * n * out_item * epilogue.residual
    room = buffers.l1_bytes - residual_bytes * out_slots
    resident = steps * k * columns * n * item
    if not keep_weights or product.batch > 1 or resident + 2 * m * k * item > room:
        resident = 0
    loads = [rows * min(k, product.k) * item * _window_share(work, rows)]
    if not resident:
        loads.append(min(k, product.k) * min(n, product.n) * item)
    if epilogue.residual:
        loads.insert(0, rows * n * out_item / steps)
    depth = (room - resident) // ((m if resident else m + n) * k * item)

    unfolds = isinstance(work, Conv) and math.prod(work.kernel) > 1
    a_rate = min(pipes.l1_to_l0a, timing.img2col_bytes_per_cycle) if unfolds else pipes.l1_to_l0a
    macs = conditions.macs_per_cycle(work.dtype)
    habits, lines = _habits(work, product, conditions), k * item / LINE_BYTES
    # The share of the operands that several cores need at the same moment.
    tall = product.m > min(m, USUAL_ROWS)
    shared_bytes = product.a_bytes * (columns > 1) + product.b_bytes * tall
    shared = shared_bytes / (product.a_bytes + product.b_bytes) if cores > 1 else 0
    shared_cost = habits.shared_miss_cost / timing.shared_miss_efficiency
    keep_a, panels = panel(product, conditions)
    streamed = product.b_bytes if keep_a else product.a_bytes
    loop = Loop(
        template="product",
        cores=cores,
        jobs=jobs,
        steps=steps,
        longest_steps=steps,
        strips=strips,
        exit=exit,
        input_slots=max(1, min(depth, MAX_INPUT_SLOTS)) if buffered else 1,
        l0_slots=min(
            slots(m * k * item, buffers.l0a_bytes), slots(k * n * item, buffers.l0b_bytes)
        ),
        result_slots=slots(m * n * ACCUMULATOR_BYTES, buffers.l0c_bytes),
        out_slots=out_slots if depth else 1,
        resident_bytes=product.b_bytes if resident else 0,
        load_bytes=tuple(loads),
        issue_cycles=timing.transfer_cycles * len(loads) + habits.line_cycles * lines,
        move_cycles=(m * k * item / a_rate, k * n * item / pipes.l1_to_l0b),
        cube_cycles=m * n * k / macs / timing.cube_efficiency / habits.efficiency,
        drain_cycles=strip * (out_item if pipes.fixpipe else ACCUMULATOR_BYTES) / pipes.l0c_out,
        vector_cycles=strip * passes / vector_rate,
        store_bytes=rows * min(n, product.n) * out_item / strips,
        relay_bytes=rows * n * out_item if exit == "relay" else 0,
        residual=epilogue.residual,
        reread_bytes=product.batch * (panels - 1) * streamed,
        setup_us=timing.cube_setup_us + habits.setup_us + _prologue_us(work, conditions),
        start_us=conditions.cube_start_us(
            exit == "relay" or (pipes.fixpipe and bool(work.prologue))
        ),
        exposure=timing.product_hit_exposure,
        hit_cost=habits.hit_cost,
        miss_cost=(1 - shared) * habits.miss_cost + shared * shared_cost,
        useful_cycles=work.flops / 2 / macs,
    )
    return Plan(work=work, conditions=conditions, loop=loop, tiling=tiling)
