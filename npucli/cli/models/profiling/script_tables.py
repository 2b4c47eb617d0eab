"""What a PyTorch script's profile shows beyond a model's."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from npucli.cli.models.profiling.figures import duration, likely, percent
from npucli.text import counted
from npucli.units import format_size

if TYPE_CHECKING:
    from rich.console import RenderableType

    from npucli.profiler.report import Profile, Script, Stall

_BARS = "▁▂▃▄▅▆▇█"
_COLUMNS = 48
_ROWS = 8


def summary(profile: "Profile", script: "Script") -> Iterator[tuple[str, str]]:
    kernels = counted(len(profile.operators), "kernel")
    yield "Time", f"{duration(profile.time_ms)} simulated{likely(profile.range_ms)}, in {kernels}"
    busy_ms = max(rank.compute_ms for rank in profile.ranks)
    busy = percent(min(1.0, busy_ms / profile.time_ms) if profile.time_ms else 0)
    cubes = f"{percent(profile.utilization)} of the cubes' peak"
    yield "Device", f"computes for {duration(busy_ms)}, {busy} of the time; {cubes}"
    yield (
        "Host",
        f"{duration(script.dispatch_ms)} of dispatch, {duration(script.copy_ms)} of copies",
    )
    if script.phases:
        yield "Phases", ", ".join(f"{each.name} {duration(each.time_ms)}" for each in script.phases)
    memory = f"{format_size(profile.peak_memory_bytes)} of {format_size(profile.capacity_bytes)}"
    reserved = f"with {format_size(script.peak_reserved_bytes)} reserved"
    yield "Peak memory", f"{memory}, {reserved}{'' if profile.fits else ': it does not fit'}"
    if bars := _memory_bars(script):
        yield "Over the kernels", bars


def _memory_bars(script: "Script") -> str:
    sizes = [sample.allocated_bytes for sample in script.memory if sample.rank == 0]
    step, peak = -(-len(sizes) // _COLUMNS) or 1, max(sizes, default=0) or 1
    peaks = (max(sizes[start : start + step]) for start in range(0, len(sizes), step))
    return "".join(_BARS[size * (len(_BARS) - 1) // peak] for size in peaks)


def stalls(script: "Script") -> Iterator["RenderableType"]:
    needless = [stall for stall in script.synchronizations if stall.needless]
    for title, found in (("Fell back to the CPU", script.fallbacks), ("Needless wait", needless)):
        if found:
            yield _table(title, found)


def _table(title: str, found: Sequence["Stall"]) -> "RenderableType":
    from npucli.cli.render import table

    worst = sorted(found, key=lambda stall: (-stall.time_ms, -stall.count))[:_ROWS]
    rows = [(s.operator, s.source, s.count, duration(s.time_ms)) for s in worst]
    return table([title, "~Source", ">Times", ">Took"], rows)
