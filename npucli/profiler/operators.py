"""From a scheduled kernel to its line in the report."""

from collections.abc import Iterable

from npucli.compiler.codegen import Scheduled
from npucli.compiler.ir import Tensor
from npucli.compiler.kernels import Kernel
from npucli.driver.heat import power_w
from npucli.profiler.evidence import factors, is_measured
from npucli.profiler.report import Bound, Operator, Range, TensorInfo


def ms(time_us: float) -> float:
    """To the nanosecond."""
    return round(time_us / 1e3, 6)


def whole_range(time_ms: float, operators: Iterable[Operator]) -> Range:
    """A run's range, if all its kernels err the same way, each by its share of their time."""
    rows = [(op.time_ms, *op.range_ms) for op in operators if op.range_ms and op.time_ms]
    total, low, high = map(sum, zip(*rows, strict=True)) if rows else (1, 1, 1)
    return round(time_ms * low / total, 6), round(time_ms * high / total, 6)


def covered_us(entries: Iterable[Scheduled]) -> float:
    """The time during which at least one of them runs."""
    total = reached = 0.0
    for entry in sorted(entries, key=lambda entry: entry.start_us):
        total += max(0.0, entry.end_us - max(reached, entry.start_us))
        reached = max(reached, entry.end_us)
    return total


def peak_share_us(entry: Scheduled) -> float:
    """How long the whole chip would take over the kernel's arithmetic at its peak."""
    plan, state = entry.plan, entry.plan.conditions
    if plan.loop is None:
        return entry.cost.pipes_us.get("scalar", 0.0)
    cores = state.cube_cores if plan.unit == "cube" else state.vector_cores
    return plan.loop.useful_cycles / cores / state.clock_mhz


def _split(entry: Scheduled) -> tuple[float, float, Bound]:
    """The time of the arithmetic, that of the movement which it does not hide, and the bound."""
    plan, cost = entry.plan, entry.cost
    pipes = cost.pipes_us
    if plan.unit == "link":
        return 0.0, cost.time_us, "link"
    if plan.loop is None:
        where: Bound = "host" if plan.unit == "host" else "aicpu"
        return pipes["scalar"], pipes["mte2"] + pipes["mte3"], where
    transfers = max(pipes["mte2"], pipes["mte3"], pipes["fixpipe"])
    from_memory = cost.memory_bytes / plan.conditions.memory_rate > transfers / 2
    busy: dict[Bound, float] = {
        "cube": pipes["cube"],
        "vector": pipes["vector"],
        "l1": pipes["mte1"],
        "memory" if from_memory else "l2": transfers,
    }
    compute = max(pipes["cube"], pipes["vector"])
    if plan.loop.template == "attention":
        compute = pipes["cube"] + pipes["vector"]  # They take turns.
    bound = max(busy, key=busy.__getitem__)
    occupied, start = max(compute, busy[bound]), cost.launch_us + pipes["scalar"]
    if start > occupied:
        bound = "launch"
    elif occupied < (cost.time_us - start) / 2:
        bound = "latency"
    return compute, occupied - compute, bound


def bound_of(entry: Scheduled) -> Bound:
    return _split(entry)[2]


def _info(tensor: Tensor) -> TensorInfo:
    return TensorInfo(tensor.name, tuple(map(int, tensor.shape)), tensor.dtype.name, tensor.layout)


def describe(kernel: Kernel, entry: Scheduled, rank: int) -> Operator:
    plan, cost, chip = entry.plan, entry.cost, entry.plan.conditions.chip
    time_us, work = cost.time_us, kernel.work
    compute_us, movement_us, bound = _split(entry)
    compute = round(min(1.0, compute_us / time_us), 4)
    movement = round(min(1.0 - compute, movement_us / time_us), 4)
    moved = getattr(work, "size_bytes", cost.loaded_bytes + cost.stored_bytes)
    useful_us = peak_share_us(entry)
    if plan.unit == "vector":
        rated = chip.memory.bandwidth_gb_s * 1e3
        useful_us = max(useful_us, (work.read_bytes + work.written_bytes) / rated)
    hit_rate = None
    if plan.loop and cost.loaded_bytes:
        hit_rate = round(max(0.0, 1 - cost.missed_bytes / cost.loaded_bytes), 4)
    clock_share = plan.conditions.clock_mhz / chip.cores.clock_mhz
    tiling = plan.tiling or plan.tile_elements or entry.algorithm
    low, high = factors(work, time_us, chip)
    return Operator(
        name=kernel.name,
        type=kernel.type,
        unit=kernel.unit,
        time_ms=ms(time_us),
        range_ms=(ms(time_us * low), ms(time_us * high)),
        utilization=round(min(1.0, useful_us / time_us), 4),
        rank=rank,
        start_ms=ms(entry.start_us),
        tiling=str(tiling) if tiling else None,
        cores=plan.cores,
        flops=int(work.flops),
        moved_bytes=round(moved),
        memory_bytes=round(cost.memory_bytes),
        bandwidth_gb_s=round(moved / time_us / 1e3, 2),
        l2_hit_rate=hit_rate,
        compute_share=compute,
        movement_share=movement,
        wait_share=round(max(0.0, 1 - compute - movement), 4),
        bound=bound,
        energy_j=round(power_w(chip, entry.busy_us / time_us, clock_share) * time_us / 1e6, 9),
        launch_ms=ms(cost.launch_us),
        pipes_ms={pipe: ms(min(busy, time_us)) for pipe, busy in cost.pipes_us.items()},
        fallback=kernel.unit == "host",
        measured=is_measured(work, chip),
        inputs=tuple(map(_info, kernel.inputs)),
        outputs=tuple(map(_info, kernel.outputs)),
        fused=kernel.node.fused if kernel.node else (),
    )
