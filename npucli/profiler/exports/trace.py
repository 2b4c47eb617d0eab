"""Chrome's trace event format, which Perfetto and chrome://tracing open."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from npucli.profiler.exports.tracks import Instructions, Track, tracks
from npucli.profiler.report import Operator, Profile
from npucli.version import __version__

Event = dict[str, Any]

_NOT_ARGUMENTS = ("name", "rank", "start_ms", "time_ms")


def name_process(pid: int, name: str, order: int) -> Iterator[Event]:
    where = {"ph": "M", "pid": pid, "tid": 0}
    yield {"name": "process_name", **where, "args": {"name": name}}
    yield {"name": "process_sort_index", **where, "args": {"sort_index": order}}


def name_thread(pid: int, tid: int, name: str) -> Iterator[Event]:
    where = {"ph": "M", "pid": pid, "tid": tid}
    yield {"name": "thread_name", **where, "args": {"name": name}}
    yield {"name": "thread_sort_index", **where, "args": {"sort_index": tid}}


def chrome_trace(profiles: Sequence[Profile], details: Sequence[Instructions] = ()) -> bytes:
    """Each device of each profile is a process, and each of its tracks a thread."""
    found: list[Event] = []
    # A thread whose id is its process's would be shown as the main one, so no id is used twice.
    next_id = 1
    for number, profile in enumerate(profiles):
        every = tracks(profile, details[number] if details else None)
        for rank in range(len(profile.ranks)):
            own = [track for track in every if track.rank == rank]
            found += _process(profile, rank, own, next_id)
            next_id += 1 + len(own)
    about = {"generator": f"npu {__version__}", "simulated": True}
    return msgspec.json.encode({"traceEvents": found, "displayTimeUnit": "ns", "otherData": about})


def _process(profile: Profile, rank: int, own: list[Track], pid: int) -> Iterator[Event]:
    device = profile.ranks[rank].device
    where = f"rank {rank}" if device is None else f"device {device}"
    title = f"{profile.model}, batch {profile.batch}, on {profile.chip} {where} (simulated)"
    yield from name_process(pid, title, pid)
    # How memory traffic changes at each instant, in bytes a microsecond.
    steps: Counter[int] = Counter()
    for tid, track in enumerate(own, pid + 1):
        name = f"{track.name} ({track.unit} kernels)" if track.pipe else track.name
        yield from name_thread(pid, tid, name)
        for span in track.spans:
            op = profile.operators[span.operator]
            yield {
                "name": span.instruction or op.name,
                "cat": "instruction" if span.instruction else "pipe" if track.pipe else "kernel",
                "ph": "X",
                "pid": pid,
                "tid": tid,
                "ts": span.start_ns / 1e3,
                "dur": (span.end_ns - span.start_ns) / 1e3,
                "args": {"kernel": op.name} if track.pipe else _arguments(op),
            }
            if not track.pipe:
                rate = round(op.memory_bytes / op.time_ms / 1e3)
                steps.update({span.start_ns: rate})
                steps.subtract({span.end_ns: rate})
    rate = 0
    for at_ns in sorted(steps):
        rate += steps[at_ns]
        reading = {"GB/s": rate / 1e3}
        yield {"name": "Memory", "ph": "C", "pid": pid, "ts": at_ns / 1e3, "args": reading}
    for at in profile.script.memory if profile.script else ():
        if at.rank == rank:
            held = {
                "allocated": at.allocated_bytes,
                "cached": at.reserved_bytes - at.allocated_bytes,
            }
            yield {
                "name": "Bytes held",
                "ph": "C",
                "pid": pid,
                "ts": at.time_ms * 1e3,
                "args": held,
            }


def _arguments(op: Operator) -> dict[str, object]:
    fields = msgspec.structs.asdict(op)
    tensors = {"inputs": [*map(str, op.inputs)], "outputs": [*map(str, op.outputs)]}
    return {name: value for name, value in fields.items() if name not in _NOT_ARGUMENTS} | tensors
