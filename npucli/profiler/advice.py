"""Advice whose gain is known: each change is made, and the model is scheduled again."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import structs

from npucli.compiler import tunings
from npucli.compiler.ir import Graph
from npucli.compiler.kernels import Kernel
from npucli.compiler.model import CompiledModel
from npucli.compiler.sharding import Mode
from npucli.compiler.targets import Source, Target, open_target
from npucli.errors import NpuError
from npucli.ops.work import Conv, MatMul, View, Work, itemsize
from npucli.profiler import quantising
from npucli.profiler.bypassing import bypassed
from npucli.profiler.operators import bound_of, ms
from npucli.profiler.placement import MAX_DEVICES, Placed, Placement
from npucli.profiler.report import Advice
from npucli.profiler.tuning import better_tilings, with_tilings
from npucli.text import counted

MAX_ADVICE = 5
_LEAST_SPEEDUP = 1.02
_BATCH_FACTOR = 4
# With this share of its time bound by launches, a model is told so, and tried at a larger batch.
_LAUNCH_BOUND = 0.5
_LAUNCH_BATCH_FACTOR = 32
_TUNE = "--tune"
_QUANTISERS = (quantising.static, "quantize_static"), (quantising.dynamic, "quantize_dynamic")

# A code, the change, how to make it, and a trial that gives the model so changed.
Trial = tuple[str, str, str, Callable[[], Placed]]


def advise(source: Source, placed: Placed, *, tuned: bool = False) -> tuple[Advice, ...]:
    """Changes that gain; or for a model that does not fit, changes that make it fit."""
    trials = [*_compiles(source, placed), *_devices(source, placed)]
    trials += _rewrites(source, placed) if placed.fits else _remedies(source, placed)
    if placed.fits:
        trials += _launches(source, placed, tuned)
    found = _tried(trials, placed)
    rebatched = (each for each in found if each.code in ("batch", "launch") and each.how != _TUNE)
    if placed.fits and not any(rebatched):
        found += _tried(_exported_larger(placed), placed)
    # Of several ways to make one change, the best.
    best = {each.change: each for each in sorted(found, key=lambda advice: advice.speedup)}
    return tuple(sorted(best.values(), key=lambda advice: -advice.speedup)[:MAX_ADVICE])


def _tried(trials: Iterable[Trial], placed: Placed) -> list[Advice]:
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
    return found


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

    if not _is_healthy(placed) or (several and placement.fabric != ideal.fabric):
        mended = moved(conditions=ideal.conditions, fabric=ideal.fabric)
        yield "health", "Use devices with full clocks, cores and links", "see npu info", mended
    if not several:
        return
    mode: Mode = "weights" if placed.sharded.mode == "data" else "data"
    other = replace(placement, parallel=mode)
    yield "parallel", f"Share out the {mode}", f"--parallel {mode}", shared(other)
    if placement.algorithm != "auto":
        yield "collective", "Use the fastest collective", "no --collective", moved(algorithm="auto")
    if placed.sharded.mode == "weights" and placed.fits:
        alone = replace(Placement.of_chip(chip), conditions=placement.conditions[:1])
        yield "devices", "Use one device", "links cost more than they save", shared(alone)


def _is_healthy(placed: Placed) -> bool:
    rated = placed.model.chip.cores
    return all(
        (now.clock_mhz, now.cube_cores) == (rated.clock_mhz, rated.ai_cores)
        for now in placed.placement.conditions
    )


def _launches(source: Source, placed: Placed, tuned: bool) -> Iterator[Trial]:
    """Tuning, and what else spreads or shortens the start of each kernel."""
    model, share = placed.model, _launch_share(placed)
    why = f"{share:.0%} of the time is launch-bound" if share >= _LAUNCH_BOUND else None

    def retiled() -> Placed:
        return placed.alone(with_tilings(model, better_tilings(placed, exhaustive=False)))

    alone = not placed.placement.devices[1:]
    if alone and not tuned and _is_healthy(placed) and tunings.tunable(model):
        change = f"{why}: start fewer cores" if why else "Tune each kernel's tiles and cores"
        yield "launch" if why else "tune", change, _TUNE, retiled
    if why:
        for _, change, how, trial in _rebatched(
            source, placed, placed.batch * _LAUNCH_BATCH_FACTOR
        ):
            yield "launch", f"{why}: {change.lower()}", how, trial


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


def _launch_share(placed: Placed) -> float:
    """Of the kernels' time, that in kernels which take longer to start than to do their work."""
    entries = [entry for entry in placed.schedules[0].kernels if entry.cost.time_us]
    bound_us = sum(entry.cost.time_us for entry in entries if bound_of(entry) == "launch")
    return bound_us / sum(entry.cost.time_us for entry in entries) if entries else 0.0


def _exported_larger(placed: Placed) -> Iterator[Trial]:
    """For a launch-bound model whose batch is fixed: its own kernels, each with more items."""

    def larger(kernel: Kernel) -> Work:
        work, more = kernel.work, _BATCH_FACTOR - 1
        weights = sum(tensor.nbytes for tensor in kernel.inputs if tensor.is_constant)
        rows = isinstance(work, MatMul) and work.shared_b
        sizes = ("m" if rows else "batch", "elements", "operations", "size_bytes", "written_bytes")
        changes = {n: getattr(work, n) * _BATCH_FACTOR for n in sizes if hasattr(work, n)}
        read_bytes = work.read_bytes + more * max(0, work.read_bytes - weights)
        return structs.replace(work, read_bytes=read_bytes, **changes)

    batch = placed.batch * _BATCH_FACTOR
    if (share := _launch_share(placed)) >= _LAUNCH_BOUND:
        yield (
            "launch",
            f"{share:.0%} of the time is launch-bound: run {batch} items at once",
            f"build the model for a batch of {batch}",
            lambda: replace(_with_works(placed, larger), batch=batch),
        )


def _with_works(placed: Placed, change: Callable[[Kernel], Work]) -> Placed:
    def changed(rank: CompiledModel) -> CompiledModel:
        return replace(rank, kernels=tuple(replace(k, work=change(k)) for k in rank.kernels))

    ranks = [*map(changed, placed.sharded.ranks)]
    return replace(placed, sharded=replace(placed.sharded, ranks=ranks))


def _rewrites(source: Source, placed: Placed) -> Iterator[Trial]:
    """Changes to the model itself."""

    def rewritten(form: Callable[[Graph], Graph]) -> Placed:
        changed = replace(source, graph=form(source.graph))
        return Placed.of(changed, placed.placement, placed.model.options)

    def without(unit: str) -> Placed:
        """Its neighbours may then fuse, and stay in half precision."""
        other, names = placed, {kernel.name for kernel in kernels if kernel.unit == unit}
        if editable:
            other = rewritten(lambda graph: bypassed(graph, names, source.given.values))
        return _with_works(other, lambda k: View() if k.unit == unit else k.work)

    kernels = placed.model.kernels
    editable = source.compiled is None and not source.graph.bare and not source.part
    for unit, where in (("host", "the host's CPU"), ("aicpu", "the AI CPU")):
        if types := sorted({kernel.type for kernel in kernels if kernel.unit == unit}):
            change = f"Take {', '.join(types[:3])} off {where}"
            yield unit, change, "change the model (at best)", partial(without, unit)
    if not editable or not quantising.has_float_weights(source.graph):
        return
    # A quick bound comes first, as each form takes a compile.
    if _with_works(placed, _in_int8).time_us * _LEAST_SPEEDUP <= placed.time_us:
        for form, call in _QUANTISERS:
            yield "int8", "Multiply in int8", f"onnxruntime's {call}", partial(rewritten, form)


def _in_int8(kernel: Kernel) -> Work:
    work = kernel.work
    if not isinstance(work, MatMul | Conv) or itemsize(work.dtype) == 1:
        return work
    read_bytes = work.read_bytes // itemsize(work.dtype)
    return structs.replace(work, dtype="int8", out_dtype="int8", read_bytes=read_bytes)
