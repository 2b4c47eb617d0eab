import csv
import json
from collections import defaultdict
from itertools import pairwise

import onnx
import pytest

from npucli.profiler.exports import tracks
from tests.graphs import model_of
from tests.profiler.exports.models import HOSTILE_NAMES, chain

SHARDED = "bert-base --chip 910B3 --devices 2 --parallel weights"


def traced(blank, tmp_path, command, *literal):
    """The report, and the trace's slices by the names of their process and thread."""
    path = tmp_path / "trace.json"
    report = blank.json(f"profile --no-advice --trace {path} {command}", *literal)
    events = json.loads(path.read_text())["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"].endswith("_name")}
    threads = defaultdict(list)
    for event in (e for e in events if e["ph"] == "X"):
        threads[names[event["pid"], 0], names[event["pid"], event["tid"]]].append(event)
    return report, threads, events


def span_ns(event):
    return round(event["ts"] * 1e3), round(event["ts"] * 1e3) + round(event["dur"] * 1e3)


@pytest.mark.parametrize(
    "command", [SHARDED, "inception_v3 --chip 310P3", "alexnet --events --chip 910B3"]
)
def test_slices_follow_the_report_and_never_overlap_on_a_track(blank, tmp_path, command):
    report, threads, _ = traced(blank, tmp_path, command)
    kernels = {}
    for (process, _), slices in threads.items():
        assert "simulated" in process
        assert all(span_ns(a)[1] <= span_ns(b)[0] for a, b in pairwise(slices))
        kernels |= {(e["pid"], e["name"]): e for e in slices if e["cat"] == "kernel"}
    pids = sorted({pid for pid, _ in kernels})
    assert len(kernels) == len(report["operators"])
    for op in report["operators"]:
        event = kernels[pids[op["rank"]], op["name"]]
        assert event["ts"] == pytest.approx(op["start_ms"] * 1e3, abs=0.003)
        assert event["dur"] == pytest.approx(op["time_ms"] * 1e3, abs=0.003)
        assert event["args"]["bound"] == op["bound"]
    for event in (e for slices in threads.values() for e in slices if e["cat"] != "kernel"):
        start, end = span_ns(kernels[event["pid"], event["args"]["kernel"]])
        assert start <= span_ns(event)[0] <= span_ns(event)[1] <= end


def test_each_pipe_has_a_track_as_long_as_it_is_busy(blank, tmp_path):
    report, threads, _ = traced(blank, tmp_path, "matmul+gelu 1024x1024 1024x1024 --chip 910B3")
    busy = {thread: sum(e["dur"] for e in slices) for (_, thread), slices in threads.items()}
    [op] = report["operators"]
    assert len(op["pipes_ms"]) == 7
    for pipe, time_ms in op["pipes_ms"].items():
        assert busy[f"{tracks.PIPES[pipe]} (cube kernels)"] == pytest.approx(time_ms * 1e3)


def test_events_show_that_loads_go_on_while_the_cube_works(blank, tmp_path):
    command = "matmul 2048x2048 2048x2048 --chip 910B3 --events"
    by_name = {name: own for (_, name), own in traced(blank, tmp_path, command)[1].items()}
    both = [by_name[f"{pipe} (cube kernels)"] for pipe in ("MTE2 load", "Cube")]
    assert {event["cat"] for own in both for event in own} == {"instruction"}
    loads, products = ([*map(span_ns, own)] for own in both)
    assert len(products) > 10 and loads[0][1] <= products[0][0]
    overlap = sum(max(0, min(a[1], b[1]) - max(a[0], b[0])) for a in loads for b in products)
    assert overlap > sum(end - start for start, end in loads) / 2


def test_a_kernel_with_too_many_instructions_gets_its_busy_time(blank, tmp_path, monkeypatch):
    monkeypatch.setattr(tracks, "MAX_INSTRUCTIONS", 3)
    _, threads, _ = traced(blank, tmp_path, "matmul 1024x1024 1024x1024 --chip 910B3 --events")
    assert {e["cat"] for slices in threads.values() for e in slices} == {"kernel", "pipe"}


def test_the_memory_counter_adds_up_to_the_bytes_moved(blank, tmp_path):
    report, _, events = traced(blank, tmp_path, "inception_v3 --chip 910B3")
    readings = [(e["ts"], e["args"]["GB/s"]) for e in events if e["ph"] == "C"]
    total = sum((end - start) * rate * 1e3 for (start, rate), (end, _) in pairwise(readings))
    assert total == pytest.approx(sum(op["memory_bytes"] for op in report["operators"]), rel=1e-3)
    assert readings[-1][1] == 0


def test_a_comparison_has_a_process_for_each_profile_and_names_survive(blank, tmp_path):
    model = chain(tmp_path / "m.onnx", HOSTILE_NAMES)
    _, threads, events = traced(blank, tmp_path, "--chip 310P3,910B3", model)
    assert len({process for process, _ in threads}) == 2
    assert set(HOSTILE_NAMES) <= {event["name"] for event in events}


def test_kernels_that_share_the_ai_cpu_are_drawn_side_by_side(blank, tmp_path):
    text = "g (float[8,4,4] z) => (float[8] q, float[8] r) { q = Det(z) n = Neg(z) r = Det(n) }"
    onnx.save(model_of(text), tmp_path / "m.onnx")
    command = f"--chip 910B3 --msprof {tmp_path / 'capture'}"
    report, threads, _ = traced(blank, tmp_path, command, tmp_path / "m.onnx")
    [first], [second] = (slices for (_, name), slices in threads.items() if "AI CPU" in name)
    assert span_ns(second)[0] < span_ns(first)[1]
    assert span_ns(second)[1] <= report["time_ms"] * 1e6 + 2
    with open(tmp_path / "capture/ASCEND_PROFILER_OUTPUT/kernel_details.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["Accelerator Core"] == "AI_CPU"]
    assert len({row["Stream ID"] for row in rows}) == 2
