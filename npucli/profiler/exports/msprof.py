"""A folder laid out like a capture of torch_npu's profiler, with msprof's own files inside it."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import msgspec

from npucli.errors import BadInput
from npucli.host.outputs import Kind, tracking_files
from npucli.host.writing import writing
from npucli.profiler.exports import cann
from npucli.profiler.exports.cann import Row, Task, micros, timestamp
from npucli.profiler.exports.communication import communication_json
from npucli.profiler.exports.spreadsheet import table
from npucli.profiler.exports.trace import Event, name_process, name_thread
from npucli.profiler.exports.tracks import ns
from npucli.profiler.report import Profile, Rank
from npucli.version import __version__

# The start of the manual clock, as msprof writes a time into a name.
_STAMP = "20260101000000"
_RAW = f"PROF_000001_{_STAMP}000_SIMULATED"
# All that an export holds, so that replacing one leaves no stale file and removes nothing else.
_OUR_FILES = re.compile(
    r"(rank\d+_ascend_pt/)?(profiler_info_\d+\.json"
    r"|ASCEND_PROFILER_OUTPUT/((kernel_details|op_statistic|step_trace_time)\.csv"
    r"|(trace_view|communication)\.json)"
    rf"|{_RAW}/(device_\d+/info\.json\.\d+|mindstudio_profiler_output/\w+_{_STAMP}\.(csv|json)))"
)
_HOST, _HARDWARE, _FREQUENCY, _LINKS, _OVERLAP = range(1, 6)
_STATES = ("Communication", "Communication(Not Overlapped)", "Computing", "Free")


class _Marker(msgspec.Struct):
    simulated: bool = False


def check_folder(folder: str, *, force: bool) -> None:
    """Refuse to write among anything but an earlier export: a real capture cannot be remade."""
    if not os.path.lexists(folder):
        return
    if not os.path.isdir(folder):
        raise BadInput("bad_output", f"{folder} is not a folder.", "Choose another name.")
    markers = [
        *Path(folder).glob("profiler_info*.json"),
        *Path(folder).glob("rank*_ascend_pt/profiler_info*.json"),
    ]
    if not force and _holds_files(folder) and not (markers and all(map(_is_ours, markers))):
        message = f"{folder} holds files, and is not an earlier export."
        raise BadInput("bad_output", message, "Name a new folder, or add --force.")


def _holds_files(folder: str) -> bool:
    """An export that was killed may have left folders, and a marker that is partly written."""
    names = (name for _, _, files in os.walk(folder) for name in files)
    return any(not name.endswith("partial") for name in names)


def _is_ours(marker: Path) -> bool:
    try:
        return msgspec.json.decode(marker.read_bytes(), type=_Marker).simulated
    except (OSError, ValueError):
        return False


def write_capture(profile: Profile, folder: str, *, force: bool = False) -> None:
    """One device's capture is the folder itself. Several get a folder each, inside it."""
    check_folder(folder, force=force)
    # A script may only copy to some of its devices.
    working = sorted({operator.rank for operator in profile.operators})
    files = {
        (f"rank{rank}_ascend_pt/{name}" if profile.ranks[1:] else name): data
        for rank in working or [0]
        for name, data in _files(profile, rank)
    }
    names = (found.relative_to(folder).as_posix() for found in Path(folder).rglob("*"))
    earlier = [name for name in names if _OUR_FILES.fullmatch(name)]
    with tracking_files() as in_use:
        for name in earlier:
            in_use.add_output(os.path.join(folder, name), Kind.TOLD_BY_READER, force=force)
    try:
        for name, data in files.items():
            path = os.path.join(folder, name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with writing(path) as file:
                file.write(data)
        for stale in (Path(folder, name) for name in earlier if name not in files):
            stale.unlink()
            with suppress(OSError):
                os.removedirs(stale.parent)
    except OSError as error:
        message = f"Cannot write {folder}: {error.strerror}."
        raise BadInput("unwritable_file", message, "Check the folder and its free space.") from None


def _files(profile: Profile, number: int) -> Iterator[tuple[str, bytes]]:
    rank, tasks = profile.ranks[number], cann.tasks(profile, number)
    if not tasks:
        message = f"{profile.model} launches nothing on the device, so there is nothing to capture."
        raise BadInput("nothing_to_export", message, "Leave out --msprof.")
    device = number if rank.device is None else rank.device
    states = _states(tasks, ns(rank.time_ms))
    kernels = [cann.kernel_row(task, rank, device) for task in tasks]
    statistics = list(cann.statistic_rows(tasks))
    trace = msgspec.json.encode(list(_trace(tasks, rank, states)))
    # The marker comes first, so that an export that is cut short can be replaced.
    yield f"profiler_info_{number}.json", _info(profile, number)
    yield "ASCEND_PROFILER_OUTPUT/kernel_details.csv", table(kernels)
    yield "ASCEND_PROFILER_OUTPUT/op_statistic.csv", table(statistics)
    yield "ASCEND_PROFILER_OUTPUT/step_trace_time.csv", table([_step(states)])
    yield "ASCEND_PROFILER_OUTPUT/trace_view.json", trace
    if any(task.op.unit == "link" for task in tasks):
        exchanges = communication_json(tasks, len(profile.ranks))
        yield "ASCEND_PROFILER_OUTPUT/communication.json", exchanges
    yield f"{_RAW}/device_{device}/info.json.{device}", _device_info(rank, device)
    output = f"{_RAW}/mindstudio_profiler_output"
    yield f"{output}/op_summary_{_STAMP}.csv", table([cann.summary_row(k, device) for k in kernels])
    with_device: list[Row] = [{"Device_id": device, **row} for row in statistics]
    yield f"{output}/op_statistic_{_STAMP}.csv", table(with_device)
    yield f"{output}/msprof_{_STAMP}.json", trace


def _info(profile: Profile, rank: int) -> bytes:
    info = {
        "simulated": True,
        "generator": f"npu {__version__}",
        "model": profile.model,
        "chip": profile.chip,
        "rank_id": rank,
        "config": {
            "common_config": {"activities": ["ProfilerActivity.NPU"]},
            "experimental_config": {
                "_profiler_level": "Level1",
                "_aic_metrics": "ACL_AICORE_PIPE_UTILIZATION",
                "_export_type": "text",
            },
        },
    }
    return msgspec.json.format(msgspec.json.encode(info))


def _device_info(rank: Rank, device: int) -> bytes:
    cores = {"ai_core_num": rank.cores, "aiv_num": rank.vector_cores}
    info = {"id": device, **cores, "aic_frequency": str(rank.clock_mhz)}
    return msgspec.json.encode({"DeviceInfo": [info]})


def _states(tasks: Sequence[Task], end_ns: int) -> dict[str, list[tuple[int, int]]]:
    """When the device computes, communicates, only communicates, or does neither."""
    steps: dict[int, Counter[bool]] = defaultdict(Counter, {0: Counter(), end_ns: Counter()})
    for task in tasks:
        steps[task.start_ns][task.op.unit == "link"] += 1
        steps[task.end_ns][task.op.unit == "link"] -= 1
    found: dict[str, list[tuple[int, int]]] = {state: [] for state in _STATES}
    links = kernels = 0
    for start, end in pairwise(sorted(steps)):
        links, kernels = links + steps[start][True], kernels + steps[start][False]
        holds = links, links and not kernels, kernels, not links and not kernels
        for spans in (found[state] for state, now in zip(_STATES, holds, strict=True) if now):
            joins = spans and spans[-1][1] == start
            spans.append((spans.pop()[0] if joins else start, end))
    return found


def _step(states: dict[str, list[tuple[int, int]]]) -> Row:
    links, exposed, computing, free = (
        sum(end - start for start, end in states[state]) for state in _STATES
    )
    return {
        "Step": 1,
        "Computing": micros(computing),
        "Communication(Not Overlapped)": micros(exposed),
        "Overlapped": micros(links - exposed),
        "Communication": micros(links),
        "Free": micros(free),
        "Stage": micros(computing + exposed + free),
        "Bubble": 0,
        "Communication(Not Overlapped and Exclude Receive)": micros(exposed),
        "Preparing": 0,
    }


def _span(name: str, pid: int, tid: int, start_ns: int, end_ns: int) -> Event:
    when = {"ts": timestamp(start_ns), "dur": (end_ns - start_ns) / 1e3}
    return {"name": name, "ph": "X", "pid": pid, "tid": tid, **when, "args": {}}


def _trace(
    tasks: Sequence[Task], rank: Rank, states: dict[str, list[tuple[int, int]]]
) -> Iterator[Event]:
    streams = {task.stream for task in tasks}
    yield from name_process(_HOST, "Python", _HOST)
    # Tools find a step's kernels by this span.
    yield _span("ProfilerStep#1", _HOST, 0, 0, ns(rank.time_ms)) | {"cat": "cpu_op"}
    yield from name_process(_HARDWARE, "Ascend Hardware", _HARDWARE)
    for stream in sorted(streams - {cann.STREAMS["link"]}):
        yield from name_thread(_HARDWARE, stream, f"Stream {stream}")
    if cann.STREAMS["link"] in streams:
        yield from name_process(_LINKS, "HCCL", _LINKS)
        yield from name_thread(_LINKS, cann.STREAMS["link"], "Group 0 Communication")
    for task in tasks:
        stream, pid = task.stream, _LINKS if task.op.unit == "link" else _HARDWARE
        arguments = {
            "Model Id": cann.NO_MODEL,
            "Task Type": task.core,
            "Physic Stream Id": stream,
            "Task Id": task.id,
            "Batch Id": 0,
            "Subtask Id": cann.NO_MODEL,
            "connection_id": task.id,
        }
        yield _span(task.name, pid, stream, task.start_ns, task.end_ns) | {"args": arguments}
    yield from name_process(_FREQUENCY, "AI Core Freq", _FREQUENCY)
    for at_ns in (0, max(task.end_ns for task in tasks)):
        where = {"pid": _FREQUENCY, "tid": 0, "ts": timestamp(at_ns)}
        yield {"name": "AI Core Freq", "ph": "C", **where, "args": {"MHz": rank.clock_mhz}}
    yield from name_process(_OVERLAP, "Overlap Analysis", _OVERLAP)
    for tid, (state, spans) in enumerate(states.items()):
        yield from name_thread(_OVERLAP, tid, state)
        yield from (_span(state, _OVERLAP, tid, start, end) for start, end in spans)
