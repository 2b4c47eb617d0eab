"""Real models on one thread, against onnxruntime: warm runs, changing shapes, and peak memory."""

import subprocess
import sys
from functools import partial

import numpy as np

from tests.benchmarks.harness import NPU, Figure, medians, peak_megabytes, seconds
from tests.benchmarks.streams import WORKLOADS, runner
from tests.models.real import Unavailable, inputs_for, model_path

WARM_TARGETS = {"resnet50": 1.4, "minilm": 1.4, "bert-base": 1.25}


def _warm(name, folder):
    import npucli

    path, inputs, files = model_path(name), inputs_for(name), folder / "inputs.npz"
    np.savez(files, **inputs)
    theirs = partial(runner(name, "onnxruntime"), inputs)
    graph = npucli.load_graph(path, sample_inputs=inputs)
    for precision, target in ("fp32", WARM_TARGETS[name]), ("fp16", 3.5):
        with npucli.Context() as context:
            executor = npucli.Executor(npucli.compile(graph, precision=precision), context)
            floor, own = medians(theirs, partial(executor.run, inputs), rounds=9)
        detail = f"{own * 1e3:.0f} ms / onnxruntime {floor * 1e3:.0f} ms"
        yield Figure(f"warm run, {name}, {precision}", own / floor, target, detail)

        peak = peak_megabytes([NPU, "run", path, "--input", files, "--precision", precision])
        allowed = 3 * path.stat().st_size / 1e6 + 200
        detail = f"{peak:.0f} MB / {allowed:.0f} MB, three times the file plus 200"
        yield Figure(f"peak memory, {name}, {precision}", peak / allowed, 1.0, detail)


def _changing(name, folder):
    """The two take turns at each step. Nothing is warmed up, and loading is timed apart."""
    title, steps = WORKLOADS[name]
    ways, runs, totals = ("onnxruntime", "fp32", "fp16"), [], np.zeros(3)
    loads = [seconds(lambda way=way: runs.append(runner(name, way))) for way in ways]
    for row in zip(*(_timed(steps(run)) for run in runs), strict=True):
        totals += row
    runs.clear()
    command = [sys.executable, "-m", "tests.benchmarks.streams", name]
    peaks = [peak_megabytes([*command, way]) for way in ways]
    for label, values, target, unit in (
        ("time", totals, 2.0, "s"),
        ("loading", loads, None, "s"),
        ("memory", peaks, 2.0, "MB"),
    ):
        for way, own in zip(ways[1:], values[1:], strict=True):
            detail = f"{own:.4g} {unit} / onnxruntime in fp32 {values[0]:.4g} {unit}"
            held_to = None if (label, way) == ("time", "fp16") else target
            yield Figure(f"{title}: {label}, {way}", own / values[0], held_to, detail)


def _timed(steps):
    going = [True]
    while (took := seconds(lambda: going.append(next(steps, None) is not None))) and going[-1]:
        yield took


def _profiled(name, folder):
    path = model_path(name)
    sizes = "--dim", "sequence_length=1", "--dim", "past_sequence_length=128"
    peak = peak_megabytes([NPU, "profile", path, *sizes, "--no-history"])
    size = path.stat().st_size / 1e6
    detail = f"{peak:.0f} MB / the file's {size:.0f} MB"
    yield Figure(f"peak memory of a profile, {name}", peak / size, 0.5, detail)


def measure(folder):
    subprocess.run([NPU, "init"], check=True, stdout=subprocess.DEVNULL)
    parts = (_warm, WARM_TARGETS), (_changing, WORKLOADS), (_profiled, ["smollm2"])
    for figures, names in parts:
        for name in names:
            try:
                yield from figures(name, folder)
            except Unavailable as reason:
                print(f"{name} is left out: {reason}", file=sys.stderr)
