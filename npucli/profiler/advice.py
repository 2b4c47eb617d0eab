"""Advice whose gain is known: each change is made, and the model is scheduled again."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from msgspec import structs

from npucli.compiler import tunings
from npucli.compiler.kernels import Kernel
from npucli.compiler.model import CompiledModel
from npucli.compiler.sharding import Mode
from npucli.compiler.targets import Source, Target, open_target
from npucli.errors import NpuError
from npucli.ops.work import Conv, MatMul, View, Work, itemsize
from npucli.profiler.operators import ms
from npucli.profiler.placement import MAX_DEVICES, Placed, Placement
from npucli.profiler.report import Advice
from npucli.profiler.tuning import better_tilings, with_tilings
from npucli.text import counted

MAX_ADVICE = 5
_LEAST_SPEEDUP = 1.02
_BATCH_FACTOR = 4
# Advice tunes only the slowest products, to stay quick.
_TUNED_PRODUCTS = 2

# A code, the change, how to make it, and a trial that gives the model so changed.
Trial = tuple[str, str, str, Callable[[], Placed]]


def advise(source: Source, placed: Placed) -> tuple[Advice, ...]:
    """Changes that gain; or for a model that does not fit, changes that make it fit."""
    trials = [*_compiles(source, placed), *_devices(source, placed)]
    trials += _rewrites(placed) if placed.fits else _remedies(source, placed)
    found = []
    for code, change, how, trial in trials:
        try:
            other = trial()
            time_us = other.time_us if other.fits else 0
        except NpuError:
            continue  # The model cannot take this change.
        speedup = other.batch / placed.batch * placed.time_us / time_us if time_us else 0
        if speedup >= _LEAST_SPEEDUP or (speedup and not placed.fits):
            gain = round(speedup, 3)
            found.append(
                Advice(code=code, change=change, how=how, time_ms=ms(time_us), speedup=gain)
            )
    return tuple(sorted(found, key=lambda advice: -advice.speedup)[:MAX_ADVICE])


def at_batch(target: Target, batch: int) -> Target:
    """Another batch size, in the shapes that were given too."""
    # A single size is a dimension's.
    now = next((shape[0] for shape in target.shapes.values() if shape[1:]), None)
    shapes = {
        name: (batch, *shape[1:])
        if (shape[0] == now if shape[1:] else "batch" in name.lower())
        else shape
        for name, shape in target.shapes.items()
    }
    return replace(target, batch=batch, shapes=shapes)


def _rebatched(source: Source, placed: Placed, batch: int) -> Iterator[Trial]:
    target, options = source.target, placed.model.options
    is_chain = source.graph.bare and not source.part
    if source.compiled is None and not (target.operands or target.inputs or is_chain):
        other = at_batch(target, batch)
        shapes = [f"--shape {name}={','.join(map(str, s))}" for name, s in other.shapes.items()]
        how = [f"--batch {batch}"] if target.batch or not shapes else []
        yield (
            "batch",
            f"Run {counted(batch, 'item')} at once",
            " ".join([*how, *shapes]),
            lambda: Placed.of(open_target(other), placed.placement, options),
        )


def _compiles(source: Source, placed: Placed) -> Iterator[Trial]:
    """Changes to how the model is compiled."""
    options = placed.model.options

    def compiled(**changes: object) -> Callable[[], Placed]:
        return lambda: Placed.of(source, placed.placement, structs.replace(options, **changes))

    if source.compiled is not None:
        return
    if options.precision == "fp32" and not source.typed:
        yield "precision", "Compute in fp16", "--precision fp16", compiled(precision="fp16")
    if options.level < 3 or options.disabled:
        how = "-O 3, and no --disable" if options.disabled else "-O 3"
        yield "level", "Apply every optimisation", how, compiled(level=3, disabled=frozenset())
    if options.tiling:
        yield "tiling", "Let the tiling be searched", "no --tiling", compiled(tiling=None)
    if placed.fits:
        yield from _rebatched(source, placed, placed.batch * _BATCH_FACTOR)


def _devices(source: Source, placed: Placed) -> Iterator[Trial]:
    """Changes to the devices, and to how they are used."""
    model, placement, chip = placed.model, placed.placement, placed.model.chip
    several, ideal = placement.devices[1:], Placement.of_chip(chip, len(placement.devices))

    def moved(**changes: Any) -> Callable[[], Placed]:
        return lambda: replace(placed, placement=replace(placement, **changes))

    def shared(other: Placement) -> Callable[[], Placed]:
        return lambda: Placed.of(source, other, model.options)

    def tuned() -> Placed:
        return placed.alone(with_tilings(model, better_tilings(placed, _TUNED_PRODUCTS)))

    healthy = all(
        (now.clock_mhz, now.cube_cores) == (chip.cores.clock_mhz, chip.cores.ai_cores)
        for now in placement.conditions
    )
    if not healthy or (several and placement.fabric != ideal.fabric):
        mended = moved(conditions=ideal.conditions, fabric=ideal.fabric)
        yield "health", "Use devices with full clocks, cores and links", "see npu info", mended
    if not several:
        if healthy and placed.fits and tunings.tunable(model):
            yield "tune", "Tune the slowest products' tiles", "--tune", tuned
        return
    mode: Mode = "weights" if placed.sharded.mode == "data" else "data"
    other = replace(placement, parallel=mode)
    yield "parallel", f"Share out the {mode}", f"--parallel {mode}", shared(other)
    if placement.algorithm != "auto":
        yield "collective", "Use the fastest collective", "no --collective", moved(algorithm="auto")
    if placed.sharded.mode == "weights" and placed.fits:
        alone = replace(Placement.of_chip(chip), conditions=placement.conditions[:1])
        yield "devices", "Use one device", "links cost more than they save", shared(alone)


def _remedies(source: Source, placed: Placed) -> Iterator[Trial]:
    """Ways to need less memory on each device."""
    placement, chip = placed.placement, placed.model.chip
    weights = placed.weight_bytes
    room, each = placement.free_bytes - weights, (placed.peak_bytes - weights) / placed.batch
    if 0 < each <= room:
        yield from _rebatched(source, placed, 1 << int(room / each).bit_length() - 1)
    idle_bytes = Placement.of_chip(chip).free_bytes
    sharing = len(placement.devices) if placed.sharded.mode == "weights" else 1
    count = 1 << (-(-placed.peak_bytes * sharing // idle_bytes) - 1).bit_length()
    if len(placement.devices) < count <= MAX_DEVICES:
        more = replace(Placement.of_chip(chip, count), parallel="weights")
        yield (
            "devices",
            f"Use {count} devices",
            f"--chip {chip.name} --devices {count} --parallel weights",
            lambda: Placed.of(source, more, placed.model.options),
        )


def _rewrites(placed: Placed) -> Iterator[Trial]:
    """Changes to the model, tried on its kernels."""

    def trial(change: Callable[[Kernel], Work]) -> Callable[[], Placed]:
        def changed(rank: CompiledModel) -> CompiledModel:
            return replace(rank, kernels=tuple(replace(k, work=change(k)) for k in rank.kernels))

        ranks = placed.sharded.ranks
        return lambda: replace(
            placed, sharded=replace(placed.sharded, ranks=[*map(changed, ranks)])
        )

    def without(unit: str) -> Callable[[Kernel], Work]:
        return lambda kernel: View() if kernel.unit == unit else kernel.work

    kernels = placed.model.kernels
    for unit, where in (("host", "the host's CPU"), ("aicpu", "the AI CPU")):
        if types := sorted({kernel.type for kernel in kernels if kernel.unit == unit}):
            change = f"Take {', '.join(types[:3])} off {where}"
            how = "change the model (at best)"
            yield unit, change, how, trial(without(unit))
    if any(_in_int8(kernel) is not kernel.work for kernel in kernels):
        how = "quantise the model (at best)"
        yield "int8", "Multiply in int8", how, trial(_in_int8)


def _in_int8(kernel: Kernel) -> Work:
    work = kernel.work
    if not isinstance(work, MatMul | Conv) or itemsize(work.dtype) != 2:
        return work
    return structs.replace(work, dtype="int8", read_bytes=work.read_bytes // 2)
