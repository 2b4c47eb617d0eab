"""Profiling a model. No tensor is computed, and no weight is made."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from npucli.compiler import tunings
from npucli.compiler.codegen import Conditions, Schedule
from npucli.compiler.options import Options
from npucli.compiler.prediction import Prediction
from npucli.compiler.targets import Source
from npucli.errors import BadInput
from npucli.profiler import evidence
from npucli.profiler.advice import advise
from npucli.profiler.datasheet import peak_tflops
from npucli.profiler.iterations import draws_w, iterate
from npucli.profiler.operators import covered_us, describe, ms, peak_share_us, whole_range
from npucli.profiler.placement import Placed, Placement, latest
from npucli.profiler.report import Operator, Profile, Rank, Tuning
from npucli.profiler.tuning import better_tilings, with_tilings
from npucli.text import counted
from npucli.units import format_size


def profile(
    source: Source,
    placement: Placement,
    options: Options | None = None,
    *,
    iterations: int | None = None,
    events: bool = False,
    tune: bool = False,
    advice: bool = True,
    advance: Callable[[int], None] | None = None,
    observe: Callable[[list[Schedule]], None] | None = None,
) -> Profile:
    """`events` simulates every instruction, in place of the closed form.

    `advance` is called with each percent of the tuning that is done.
    """
    chip = placement.chip
    placed = Placed.of(source, placement, options or Options())
    placed, tuning = _tuned(placed, advance) if tune else (placed, None)
    schedules = placed.schedule(events=True) if events else placed.schedules
    if observe:
        observe(schedules)
    model, ranks, time_us = placed.model, placed.sharded.ranks, latest(schedules)
    operators = [
        describe(kernel, entry, number)
        for number, (rank, schedule) in enumerate(zip(ranks, schedules, strict=True))
        for kernel, entry in zip(rank.kernels, schedule.kernels, strict=True)
        if entry.cost.time_us
    ]
    entries = [entry for schedule in schedules for entry in schedule.kernels]
    cube_us = sum(peak_share_us(entry) for entry in entries if entry.plan.unit == "cube")
    power_w = sum(draws_w(placed, schedules))
    rated = Conditions(chip)
    return Profile(
        model=source.target.name,
        chip=chip.name,
        precision=model.options.precision,
        level=model.options.level,
        batch=placed.batch,
        engine="events" if events else "closed-form",
        time_ms=ms(time_us),
        range_ms=whole_range(ms(time_us), operators),
        throughput_per_s=round(placed.batch / time_us * 1e6, 2) if time_us else 0.0,
        utilization=round(cube_us / len(ranks) / time_us, 4) if time_us else 0.0,
        flops=sum(operator.flops for operator in operators),
        peak_memory_bytes=placed.peak_bytes,
        weight_bytes=placed.weight_bytes,
        capacity_bytes=placement.free_bytes,
        energy_j=round(power_w * time_us / 1e6, 6),
        power_w=round(power_w, 1),
        peak_tflops=peak_tflops(chip),
        peak_bandwidth_gb_s=chip.memory.bandwidth_gb_s,
        peak_vector_tflops=round(rated.vector_cores * rated.lanes(2) * rated.clock_mhz / 1e6, 3),
        peak_l2_gb_s=round(rated.l2_rate / 1e3, 1),
        parallel=placed.sharded.mode if ranks[1:] else None,
        ranks=tuple(_rank(placed, number, own) for number, own in enumerate(schedules)),
        operators=tuple(operators),
        advice=advise(source, placed, tuned=tune) if advice and time_us else (),
        iterations=iterate(placed, schedules, iterations, events=events) if iterations else None,
        tuning=tuning,
        prediction=Prediction.of(kernel.type for kernel in model.kernels),
        notes=(
            *_notes(source, placed, tuned=tune),
            *_wide_notes(operators, model.options.precision),
        ),
    )


def _notes(source: Source, placed: Placed, *, tuned: bool) -> Iterator[str]:
    model, placement = placed.model, placed.placement
    if not placed.fits:
        needs, has = format_size(placed.peak_bytes), format_size(placement.free_bytes)
        yield f"The model does not fit: it needs {needs}, and a device has {has} free."
    if placement.chip.note:
        yield placement.chip.note
    if architecture := placed.architecture:
        yield from architecture.notes
        slides = any(each.window for block in architecture.blocks() for each in block.lookbacks)
        if architecture.quantization or slides:
            yield "These kernels know no quantised weights or sliding windows; `npu llm` does."
    works = [kernel.work for rank in placed.sharded.ranks for kernel in rank.kernels]
    yield from evidence.notes(works, placement.chip)
    if model.options.precision == "bf16" and "bf16" not in placement.features:
        yield "A run would be refused: the microcode for the bf16 kernels is not loaded."
    if source.compiled is None and model.tilings and not tuned:
        yield f"{tunings.path()} has tuned tilings for {counted(len(model.tilings), 'kernel')}."
    if any(tensor.dynamic for kernel in model.kernels for tensor in kernel.outputs):
        yield "Some shapes depend on data; the times are for the inputs given or sampled."


def _wide_notes(operators: list[Operator], precision: str) -> Iterator[str]:
    """A report headed fp16 would otherwise hide why a quantised model is slow."""
    cube = [op for op in operators if op.unit == "cube"]
    wide = sum(op.inputs[0].dtype == "float32" for op in cube if op.inputs)
    if wide and precision != "fp32":
        yield (
            f"{counted(wide, 'product')} stayed in fp32, which is slow. The compiler keeps it "
            "ahead of a quantiser, and where half precision would change the result."
        )


def _tuned(placed: Placed, advance: Callable[[int], None] | None) -> tuple[Placed, Tuning]:
    model, placement = placed.model, placed.placement
    if not tunings.tunable(model) or placement.devices[1:]:
        message = "Tuning needs one device, -O 2 or higher, and no tiling given by hand."
        raise BadInput("cannot_tune", message, "Leave out --tune, or those options.")
    # What is kept must suit later compiles, which are for the chip as it is rated.
    rated = replace(placed, placement=Placement.of_chip(model.chip))
    found = better_tilings(rated, advance=advance)
    better = rated.alone(with_tilings(model, found))
    if found:
        tunings.keep(model.chip, found)
    tuning = Tuning(
        kernels=sum(kernel.work in found for kernel in model.kernels),
        before_ms=ms(rated.time_us),
        after_ms=ms(better.time_us),
        kept_in=tunings.path(),
    )
    return replace(better, placement=placement), tuning


def _rank(placed: Placed, number: int, schedule: Schedule) -> Rank:
    now = placed.placement.conditions[number]
    compute_us = covered_us(entry for entry in schedule.kernels if entry.plan.unit != "link")
    return Rank(
        device=placed.placement.devices[number],
        clock_mhz=round(now.clock_mhz),
        cores=now.cube_cores,
        vector_cores=now.vector_cores if now.pipes.fixpipe else 0,
        time_ms=ms(schedule.time_us),
        compute_ms=ms(compute_us),
        communication_ms=ms(covered_us(e for e in schedule.kernels if e.plan.unit == "link")),
        exposed_communication_ms=ms(max(0.0, covered_us(schedule.kernels) - compute_us)),
        peak_memory_bytes=placed.rank_peak_bytes(placed.sharded.ranks[number]),
    )
