"""A profile as tables for people."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from npucli.cli.models.profiling import script_tables
from npucli.cli.models.profiling.figures import duration, energy, likely, model_name, percent, span
from npucli.cli.models.profiling.operators import operator_tables, table_width
from npucli.text import counted
from npucli.units import format_size

if TYPE_CHECKING:
    from rich.console import RenderableType

    from npucli.profiler.report import Comparison, Profile


def _bounds(profile: "Profile") -> list[tuple[str, float]]:
    """Each bound's share of the kernels' time, the largest first."""
    times: Counter[str] = Counter()
    for op in profile.operators:
        times[op.bound] += round(op.time_ms * 1e6)
    return [(bound, time_ns / times.total()) for bound, time_ns in times.most_common()]


def _summary(profile: "Profile") -> Iterator[tuple[str, str]]:
    kernels = counted(len(profile.operators), "kernel")
    yield (
        "Latency",
        f"{duration(profile.time_ms)} simulated{likely(profile.range_ms)}, in {kernels}",
    )
    rate = profile.flops / profile.time_ms / 1e9 if profile.time_ms else 0
    busy = f"{rate:.1f} TFLOPS, {percent(profile.utilization)} of the cubes' peak"
    yield "Throughput", f"{profile.throughput_per_s:,.1f} items a second; {busy}"
    memory = f"{format_size(profile.peak_memory_bytes)} of {format_size(profile.capacity_bytes)}"
    weights = f"with {format_size(profile.weight_bytes)} of weights"
    yield "Peak memory", f"{memory}, {weights}{'' if profile.fits else ': it does not fit'}"
    yield "Energy", f"{energy(profile.energy_j)} at {profile.power_w:,.0f} W"
    shares = [f"{bound} {percent(share)}" for bound, share in _bounds(profile) if share >= 0.005]
    yield "Bound by", ", ".join(shares) or "nothing"
    if profile.prediction:
        yield "Branches", str(profile.prediction)
    if tuning := profile.tuning:
        change = f"{duration(tuning.before_ms)} to {duration(tuning.after_ms)}"
        kept = f"{counted(tuning.kernels, 'kernel')}, {change}; kept in {tuning.kept_in}"
        yield "Tuned", kept if tuning.kernels else "no tiling beats the present ones"


def _extras(profile: "Profile") -> Iterator["RenderableType"]:
    from npucli.cli.render import table

    if profile.ranks[1:]:
        headers = [">Rank", ">Device", ">MHz", ">Cores", ">Compute", ">Links", ">Not hidden"]
        ranks: list[list[str | int | None]] = []
        for number, rank in enumerate(profile.ranks):
            times = rank.compute_ms, rank.communication_ms, rank.exposed_communication_ms
            ranks.append([number, rank.device, rank.clock_mhz, rank.cores, *map(duration, times)])
        yield table(headers, ranks)
    if runs := profile.iterations:
        rows: list[list[str | int | None]] = [
            [p.name, p.iterations, duration(p.time_ms), p.clock_mhz, f"{p.end_temperature_c:.1f}"]
            for p in runs.phases
        ]
        rows.append(["mean", runs.count, duration(runs.mean_ms), None, None])
        yield table(["Iterations", ">Count", ">Each", ">MHz", ">End C"], rows)
    if profile.advice:
        advice = [
            (f"{a.speedup:.2f}x", duration(a.time_ms), a.change, a.how) for a in profile.advice
        ]
        yield table([">Gain", ">Latency", "~What to change", "~How"], advice)


def _title(profile: "Profile") -> str:
    first = profile.ranks[0]
    where = profile.chip if first.device is None else f"device {first.device} ({profile.chip})"
    where += f" at {first.clock_mhz} MHz"
    if profile.parallel:
        where = f"{len(profile.ranks)} x {profile.chip}, sharing out the {profile.parallel}"
    how = f"{profile.precision}, -O {profile.level}, batch {profile.batch}"
    if profile.script:
        where = f"{len(profile.ranks)} x {profile.chip}" if profile.ranks[1:] else where
        how = f"{profile.precision}, eager"
    return f"{model_name(profile.model)} on {where}: {how}"


def _parts(
    profile: "Profile", metrics: Sequence[str], top: int | None
) -> Iterator["RenderableType"]:
    from npucli.cli.render import fields

    yield _title(profile)
    script = profile.script
    yield fields(script_tables.summary(profile, script) if script else _summary(profile))
    yield from operator_tables(profile, metrics, top)
    yield from script_tables.stalls(script) if script else ()
    yield from _extras(profile)


def draw_profile(profile: "Profile", metrics: Sequence[str], top: int | None) -> None:
    from npucli.cli.render import draw

    draw(*_parts(profile, metrics, top))


_COMPARED: dict[str, Callable[["Profile"], str]] = {
    ">Batch": lambda each: str(each.batch),
    ">Latency": lambda each: duration(each.time_ms),
    ">Likely": lambda each: span(each.range_ms),
    ">Mean": lambda each: duration(each.iterations.mean_ms) if each.iterations else "-",
    ">A second": lambda each: f"{each.throughput_per_s:,.1f}",
    ">Cubes": lambda each: f"{each.utilization:.0%}",
    ">Energy each": lambda each: energy(each.energy_j / each.batch),
    ">Memory": lambda each: format_size(each.peak_memory_bytes),
    "Fits": lambda each: "yes" if each.fits else "no",
    "Bound": lambda each: next((bound for bound, _ in _bounds(each)), "-"),
}


def _winners(profiles: Sequence["Profile"], labels: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Among those that fit."""
    costs: dict[str, Callable[[Profile], float]] = {
        "Lowest latency": lambda profile: profile.time_ms,
        "Most a second": lambda profile: -profile.throughput_per_s,
        "Least energy": lambda profile: profile.energy_j / profile.batch,
    }
    fitting = [(each, label) for each, label in zip(profiles, labels, strict=True) if each.fits]
    for title, cost in costs.items():
        best = min(fitting, key=lambda pair: cost(pair[0]), default=None)
        yield title, f"{best[1]} at batch {best[0].batch}" if best else "none fits"


def draw_comparison(
    comparison: "Comparison", metrics: Sequence[str], top: int | None, labels: Sequence[str] = ()
) -> None:
    """Given `metrics` or `top`, each profile is drawn in full before the comparison."""
    from npucli.cli.render import draw, fields, screen_columns, table

    profiles, first = comparison.profiles, comparison.profiles[0]
    labels = labels or [each.chip for each in profiles]
    columns = {"Chip": [*labels]} | {
        header: [*map(cell, profiles)] for header, cell in _COMPARED.items()
    }
    if not first.iterations:
        del columns[">Mean"]
    for header in ("Bound", ">Cubes", ">Memory", ">Energy each"):
        if table_width(columns) > screen_columns():
            del columns[header]
    devices = f" on {len(first.ranks)} devices" if first.ranks[1:] else ""
    in_full = profiles if metrics or top is not None else ()
    draw(
        *(part for each in in_full for part in _parts(each, metrics, top)),
        f"{model_name(first.model)}{devices}: {first.precision}, -O {first.level}, simulated",
        table(list(columns), zip(*columns.values(), strict=True)),
        fields(_winners(profiles, labels)),
    )
