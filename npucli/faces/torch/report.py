"""From what a script launched to the profile that a model would have."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import get_args

from msgspec.structs import replace

from npucli.catalog.pytorch import load_rules
from npucli.compiler.codegen import Conditions, Scheduled
from npucli.compiler.kernels import Kernel
from npucli.faces.torch.device import Device
from npucli.faces.torch.wishes import Wishes
from npucli.profiler import evidence
from npucli.profiler.datasheet import peak_tflops
from npucli.profiler.operators import covered_us, describe, ms, peak_share_us, whole_range
from npucli.profiler.report import (
    MemorySample,
    Operator,
    Profile,
    Rank,
    Script,
    Stage,
    StageTime,
    Stall,
)

# For each device. A report of more is too large to read or to keep.
MAX_KERNELS = 100_000
_MEMORY_SAMPLES = 500
_PRECISIONS = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32"}
# These give the host a value that it could have asked for once, at the end.
_READS = ("aten::_local_scalar_dense", "aten::equal", "copy to the host")


@dataclass(slots=True)
class Launched:
    kernel: Kernel
    entry: Scheduled
    start_us: float
    stage: Stage
    source: str | None
    allocated_bytes: int
    reserved_bytes: int


@dataclass(slots=True)
class Waits:
    count: int = 0
    time_us: float = 0.0
    # Synchronisations with no work since the wait before.
    repeats: int = 0


@dataclass
class Log:
    """What happened on one device."""

    kernels: list[Launched] = field(default_factory=list)
    count: int = 0
    dispatches: int = 0
    end_us: float = 0.0
    copy_us: float = 0.0
    peak_bytes: int = 0
    peak_reserved_bytes: int = 0
    # By operator and line.
    waits: defaultdict[tuple[str, str | None], Waits] = field(
        default_factory=lambda: defaultdict(Waits)
    )
    shortfall: str | None = None


def profile_of(name: str, device: Device, log: Log, wishes: Wishes) -> Profile:
    chip, now, rated = device.chip, device.timeline.conditions, Conditions(device.chip)
    kernels = [each for each in log.kernels if each.entry.cost.time_us]
    operators = tuple(_operators(kernels))
    listed_us = max((each.start_us + each.entry.cost.time_us for each in kernels), default=0.0)
    cube_us = sum(peak_share_us(each.entry) for each in kernels if each.kernel.unit == "cube")
    link_ms = sum(op.time_ms for op in operators if op.unit == "link")
    compute_ms = sum(op.time_ms for op in operators) - link_ms
    idle_j = chip.power.idle_w * max(0.0, ms(log.end_us) - compute_ms - link_ms) / 1e3
    energy_j = sum(op.energy_j for op in operators) + idle_j
    rank = Rank(
        device=device.context.device,
        clock_mhz=round(now.clock_mhz),
        cores=now.cube_cores,
        vector_cores=now.vector_cores if now.pipes.fixpipe else 0,
        time_ms=ms(log.end_us),
        compute_ms=round(compute_ms, 6),
        communication_ms=round(link_ms, 6),
        exposed_communication_ms=ms(_exposed_us(kernels)),
        peak_memory_bytes=log.peak_bytes,
    )
    weights = (each.allocated_bytes for each in kernels if each.stage != "setup")
    return Profile(
        model=name,
        chip=chip.name,
        precision=_precision(operators),
        level=wishes.level or 0,
        batch=1,
        engine="closed-form",
        time_ms=ms(log.end_us),
        range_ms=whole_range(ms(log.end_us), operators),
        throughput_per_s=round(1e6 / log.end_us, 2) if log.end_us else 0.0,
        utilization=round(cube_us / listed_us, 4) if listed_us else 0.0,
        flops=sum(op.flops for op in operators),
        peak_memory_bytes=log.peak_bytes,
        weight_bytes=next(weights, 0),
        capacity_bytes=device.free_at_start_bytes,
        energy_j=round(energy_j, 6),
        power_w=round(energy_j / log.end_us * 1e6, 1) if log.end_us else 0.0,
        peak_tflops=peak_tflops(chip),
        peak_bandwidth_gb_s=chip.memory.bandwidth_gb_s,
        peak_vector_tflops=round(rated.vector_cores * rated.lanes(2) * rated.clock_mhz / 1e6, 3),
        peak_l2_gb_s=round(rated.l2_rate / 1e3, 1),
        parallel=None,
        ranks=(rank,),
        operators=operators,
        notes=tuple(_notes(device, log, wishes)),
        script=_script(log, operators, wishes),
    )


def _operators(kernels: Sequence[Launched]) -> Iterator[Operator]:
    described: dict[tuple[Kernel, int], Operator] = {}
    seen: Counter[str] = Counter()
    for each in kernels:
        if (key := (each.kernel, id(each.entry.cost))) not in described:
            described[key] = describe(each.kernel, each.entry, 0)
        seen[label := each.kernel.name.partition(".")[0]] += 1
        yield replace(
            described[key],
            name=f"{label}#{seen[label]}",
            start_ms=ms(each.start_us),
            phase=each.stage,
            source=each.source,
        )


def _exposed_us(kernels: Sequence[Launched]) -> float:
    entries = [each.entry for each in kernels]
    return max(0.0, covered_us(entries) - covered_us(e for e in entries if e.plan.unit != "link"))


def _precision(operators: Sequence[Operator]) -> str:
    """That in which most of the arithmetic is done."""
    flops: Counter[str] = Counter()
    for op in operators:
        flops[_PRECISIONS.get(op.inputs[0].dtype if op.inputs else "", "fp32")] += op.flops
    return max(flops, key=flops.__getitem__, default="fp32")


def _notes(device: Device, log: Log, wishes: Wishes) -> Iterator[str]:
    if log.shortfall:
        yield f"The script does not fit. {log.shortfall}"
    if not wishes.values:
        yield "No values were computed: tensors of real numbers read as zeros."
    if log.count > MAX_KERNELS:
        yield (
            f"Only the first {MAX_KERNELS:,} of {log.count:,} kernels are listed and summed. "
            "The total time and the peak memory are of all."
        )
    yield from evidence.notes(list({each.kernel.work for each in log.kernels}), device.chip)


def _script(log: Log, operators: Sequence[Operator], wishes: Wishes) -> Script:
    fallbacks: defaultdict[tuple[str, str | None], list[float]] = defaultdict(list)
    for each in log.kernels:
        if each.kernel.unit == "host":
            fallbacks[each.kernel.name, each.source].append(each.entry.cost.time_us)
    stalls = [
        Stall(
            operator=operator,
            source=source,
            count=waits.count,
            time_ms=ms(waits.time_us),
            needless=bool(waits.repeats) or (operator in _READS and waits.count > 1),
        )
        for (operator, source), waits in log.waits.items()
        if (operator, source) not in fallbacks
    ]
    return Script(
        values=wishes.values,
        dispatch_ms=ms(log.dispatches * load_rules().dispatch_us),
        copy_ms=ms(log.copy_us),
        peak_reserved_bytes=log.peak_reserved_bytes,
        phases=_stages(operators),
        memory=tuple(_memory(log.kernels)),
        fallbacks=tuple(
            Stall(
                operator=name,
                source=source,
                count=len(times),
                time_ms=ms(sum(times)),
                needless=False,
            )
            for (name, source), times in fallbacks.items()
        ),
        synchronizations=tuple(sorted(stalls, key=lambda stall: (-stall.needless, -stall.count))),
    )


def _stages(operators: Sequence[Operator]) -> tuple[StageTime, ...]:
    times = {name: [op.time_ms for op in operators if op.phase == name] for name in get_args(Stage)}
    return tuple(
        StageTime(name=name, kernels=len(own), time_ms=round(sum(own), 6))
        for name, own in times.items()
        if own
    )


def _memory(kernels: Sequence[Launched]) -> Iterator[MemorySample]:
    """The fullest moment of each stretch of kernels."""
    stretch = -(-len(kernels) // _MEMORY_SAMPLES) or 1
    for start in range(0, len(kernels), stretch):
        fullest = max(kernels[start : start + stretch], key=lambda each: each.allocated_bytes)
        yield MemorySample(
            rank=0,
            time_ms=ms(fullest.start_us),
            allocated_bytes=fullest.allocated_bytes,
            reserved_bytes=fullest.reserved_bytes,
        )


def _once_each(stalls: Iterable[Stall]) -> tuple[Stall, ...]:
    """Ranks run the same lines. Each line is told of the rank that lost most time there."""
    worst: dict[tuple[str, str | None], Stall] = {}
    for stall in stalls:
        known = worst.setdefault(key := (stall.operator, stall.source), stall)
        worst[key] = max(known, stall, key=lambda each: (each.needless, each.time_ms, each.count))
    return tuple(worst.values())


def combined(profiles: Sequence[Profile]) -> Profile:
    """The profiles of single devices as one with a rank for each. Phases are the slowest's."""
    profiles = sorted(profiles, key=lambda profile: profile.ranks[0].device or 0)
    slowest = max(profiles, key=lambda profile: profile.time_ms)
    if len(profiles) == 1:
        return slowest
    scripts = [profile.script for profile in profiles if profile.script]
    assert slowest.script is not None
    chain = itertools.chain.from_iterable
    return replace(
        slowest,
        flops=sum(profile.flops for profile in profiles),
        peak_memory_bytes=max(profile.peak_memory_bytes for profile in profiles),
        weight_bytes=max(profile.weight_bytes for profile in profiles),
        capacity_bytes=min(profile.capacity_bytes for profile in profiles),
        energy_j=round(sum(profile.energy_j for profile in profiles), 6),
        power_w=round(sum(profile.power_w for profile in profiles), 1),
        ranks=tuple(profile.ranks[0] for profile in profiles),
        operators=tuple(replace(op, rank=n) for n, p in enumerate(profiles) for op in p.operators),
        notes=tuple(dict.fromkeys(chain(profile.notes for profile in profiles))),
        script=replace(
            slowest.script,
            peak_reserved_bytes=max(script.peak_reserved_bytes for script in scripts),
            memory=tuple(replace(at, rank=n) for n, s in enumerate(scripts) for at in s.memory),
            fallbacks=_once_each(chain(script.fallbacks for script in scripts)),
            synchronizations=_once_each(chain(script.synchronizations for script in scripts)),
        ),
    )
