"""A profile as tracks of spans in time, which the trace and the page both draw.

A cube kernel may run beside a vector kernel. So each unit has a track of kernels, and under it a
track for each pipe that those kernels use. Only the AI CPU's run side by side, each in a lane.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from msgspec import Struct

from npucli.compiler.codegen import Schedule, instructions
from npucli.compiler.codegen.simulate import events
from npucli.profiler.report import Operator, Profile

# In the order in which data passes through them.
PIPES = {
    "scalar": "Scalar",
    "mte2": "MTE2 load",
    "mte1": "MTE1 to L0",
    "cube": "Cube",
    "vector": "Vector",
    "fixpipe": "FixPipe",
    "mte3": "MTE3 store",
}
UNITS = {
    "cube": "Cube kernels",
    "vector": "Vector kernels",
    "aicpu": "AI CPU kernels",
    "host": "Host fallbacks",
    "link": "Collectives",
    "none": "Views",
}
# More than a browser draws with ease.
MAX_INSTRUCTIONS = 300_000
_ROUNDING_NS = 2


class Span(Struct, frozen=True, array_like=True):
    # Its place in the profile's `operators`.
    operator: int
    start_ns: int
    end_ns: int
    # None for a whole kernel, and for a pipe's busy time in one piece.
    instruction: str | None = None


class Track(Struct, frozen=True):
    rank: int
    unit: str
    # None for the unit's kernels.
    pipe: str | None
    name: str
    # In order, and apart.
    spans: list[Span]


# One core's instructions, by operator and pipe.
Instructions = Mapping[int, Mapping[str, Sequence[Span]]]


def ns(time_ms: float) -> int:
    return round(time_ms * 1e6)


def first_core(schedules: Sequence[Schedule]) -> Instructions:
    """What core 0 does in each kernel, for as many kernels as MAX_INSTRUCTIONS allows."""
    launched = (entry for own in schedules for entry in own.kernels if entry.cost.time_us)
    found: dict[int, dict[str, list[Span]]] = {}
    left = MAX_INSTRUCTIONS
    for index, entry in enumerate(launched):
        if entry.plan.loop is None or instructions.count(entry.plan) / entry.plan.cores > left:
            continue
        found[index] = pipes = defaultdict[str, list[Span]](list)
        for event in events(entry.plan, entry.misses):
            if event.core == 0:
                start, end = (
                    round((entry.start_us + t) * 1e3) for t in (event.start_us, event.end_us)
                )
                pipes[event.pipe].append(Span(index, start, end, event.op))
                left -= 1
    return found


def _busy_spans(index: int, op: Operator, start: int, end: int) -> Iterator[tuple[str, Span]]:
    """The closed form knows how long a pipe works, and not when.

    So each pipe gets one span of that length: set-up follows the launch, loads follow the set-up,
    stores end with the kernel, and the pipes between them are spread between those two.
    """
    ready = start + ns(op.launch_ms)
    used = [pipe for pipe in PIPES if ns(op.pipes_ms.get(pipe, 0))]
    if used[:1] == ["scalar"]:
        busy = min(ns(op.pipes_ms[used.pop(0)]), end - start)
        ready = min(ready + busy, end)
        yield "scalar", Span(index, ready - busy, ready)
    for stage, pipe in enumerate(used):
        busy = min(ns(op.pipes_ms[pipe]), end - start)
        latest = end - busy
        begin = latest - max(0, latest - ready) * (len(used) - 1 - stage) // max(1, len(used) - 1)
        yield pipe, Span(index, begin, begin + busy)


def kernel_spans(profile: Profile) -> list[tuple[int, Span]]:
    """With their lanes, in order of their start. Overlap that rounding made is taken out."""
    spans = []
    free: dict[tuple[int, str, int], int] = defaultdict(int)
    for index, op in sorted(enumerate(profile.operators), key=lambda pair: pair[1].start_ms):
        lane = 0
        while op.unit == "aicpu" and free[op.rank, op.unit, lane] > ns(op.start_ms) + _ROUNDING_NS:
            lane += 1
        start = max(ns(op.start_ms), free[op.rank, op.unit, lane])
        free[op.rank, op.unit, lane] = end = max(start, ns(op.start_ms) + ns(op.time_ms))
        spans.append((lane, Span(index, start, end)))
    return spans


def _pipe_spans(
    kernel: Span, op: Operator, detail: Instructions | None
) -> Iterator[tuple[str, Span]]:
    index, start, end = kernel.operator, kernel.start_ns, kernel.end_ns
    if detail and index in detail:
        for pipe, own in detail[index].items():
            for span in own:
                begin, finish = (min(max(t, start), end) for t in (span.start_ns, span.end_ns))
                yield pipe, Span(index, begin, finish, span.instruction)
    elif op.unit in ("cube", "vector"):
        yield from _busy_spans(index, op, start, end)


def tracks(profile: Profile, detail: Instructions | None = None) -> list[Track]:
    spans: dict[tuple[int, str, int, str | None], list[Span]] = defaultdict(list)
    for lane, kernel in kernel_spans(profile):
        op = profile.operators[kernel.operator]
        spans[op.rank, op.unit, lane, None].append(kernel)
        for pipe, span in _pipe_spans(kernel, op, detail):
            spans[op.rank, op.unit, lane, pipe].append(span)
    lanes = sorted({lane for _, _, lane, _ in spans})
    return [
        Track(rank, unit, pipe, _name(unit, lane, pipe), spans[rank, unit, lane, pipe])
        for rank, unit, lane, pipe in product(
            range(len(profile.ranks)), UNITS, lanes, (None, *PIPES)
        )
        if (rank, unit, lane, pipe) in spans
    ]


def _name(unit: str, lane: int, pipe: str | None) -> str:
    return PIPES[pipe] if pipe else f"{UNITS[unit]} {lane + 1}" if lane else UNITS[unit]
