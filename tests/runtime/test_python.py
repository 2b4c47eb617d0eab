"""The public Python names."""

import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import npucli
from npucli import backend
from npucli.errors import BadInput, NotFound, TaskFailed
from tests.graphs import assert_close, launched, model_of, normal, oracle

MODEL = model_of(
    "g (float[N,256] x) => (float[N,256] y) { p = MatMul(x, w)  y = Relu(p) }", w=normal(256, 256)
)
X = normal(512, 256)


@pytest.fixture
def context(npu):
    with npucli.Context(device_id=0, state=npu.state) as context:
        yield context


@pytest.fixture
def graph(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    return npucli.load_graph(tmp_path / "m.onnx", input_shapes={"x": [512, 256]})


def test_importing_the_package_loads_nothing_else():
    script = (
        "import sys, npucli; print([m for m in sys.modules if m.startswith(('npucli.', 'numpy'))])"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True) == "['npucli.version']\n"
    )
    assert all(getattr(npucli, name) for name in npucli.__all__)


def test_arrays_go_in_and_out_bare_or_by_name(context, graph):
    executor = npucli.Executor(npucli.compile(graph, enable_fp16=False), context=context)
    with pytest.raises(BadInput, match="Nothing has run"):
        executor.last_execution_time_ms()
    expected = oracle(MODEL, {"x": X})
    assert_close(executor.run({"x": X}), expected)
    kept = executor.run(X)
    executor.run(-X)
    assert_close({"y": kept}, expected)
    assert executor.last_execution_time_ms() > 0
    with pytest.raises(BadInput, match="must have the shape"):
        executor.run(X[:3])


def test_compile_options(context, graph):
    assert launched(npucli.compile(graph)) == ["Cast", "MatMul+Relu", "Cast"]
    assert launched(npucli.compile(graph, 3, False, False)) == ["MatMul", "Relu"]
    tiles = {"tile_m": 512, "tile_n": 1024, "tile_k": 64, "wg_m": 2, "wg_n": 8}
    by_hand = npucli.compile(graph, tiling_strategy="manual", tiling_params=tiles)
    result = npucli.Executor(by_hand, context=context, exact=True).run(X)
    assert_close({"y": result}, oracle(MODEL, {"x": X}), tolerance=2e-3)
    for wrong in {"tiling_strategy": "manual"}, {"optimization_level": 4}, {"precision": "int4"}:
        with pytest.raises(BadInput):
            npucli.compile(graph, **wrong)


def test_an_input_of_another_type_is_converted_on_the_device(context, graph, tmp_path):
    bytes_in = npucli.load_graph(tmp_path / "m.onnx", {"x": (2, 256)}, {"x": "uint8"})
    pixels = np.arange(512).reshape(2, 256).astype(np.uint8)
    result = npucli.Executor(npucli.compile(bytes_in, enable_fp16=False), context).run(pixels)
    assert_close({"y": result}, oracle(MODEL, {"x": pixels.astype(np.float32)}))


def test_a_half_precision_input_goes_to_the_cube_as_it_is(context, graph, tmp_path):
    halves = npucli.compile(npucli.load_graph(tmp_path / "m.onnx", {"x": X.shape}, {"x": "fp16"}))
    assert launched(halves) == ["MatMul+Relu", "Cast"]
    result = npucli.Executor(halves, context).run(X.astype(np.float16))
    assert_close({"y": result}, oracle(MODEL, {"x": X}), tolerance=2e-3)


def test_a_slip_in_an_argument_is_named(context, graph):
    model, buffer = npucli.compile(graph), context.allocate((2, 2), "int8")
    slips = {
        "model_path": lambda: npucli.load_graph(MODEL),
        "input_shapes": lambda: npucli.load_graph("relu", [4, 4]),
        "batch": lambda: npucli.load_graph("relu", batch=0),
        "graph": lambda: npucli.compile("m.onnx"),
        "optimization_level": lambda: npucli.compile(graph, "3"),
        "compiled": lambda: npucli.Executor(graph, context),
        "context": lambda: npucli.Executor(model, 1),
        "on one device": lambda: npucli.Executor(model, [context, context]),
        "collective": lambda: npucli.Executor(model, context, collective="star"),
        "not an array": lambda: npucli.Executor(model, context).run([[1], [1, 2]]),
        "device_id": lambda: npucli.Context("0"),
        "shape": lambda: context.write(buffer, np.ones(3)),
        "do not fit": lambda: context.write(buffer, np.full((2, 2), 1000)),
        "buffer": lambda: npucli.Program().host_to_device(X, buffer),
    }
    for cause, slip in slips.items():
        with pytest.raises(BadInput, match=cause):
            slip()


def test_a_model_follows_its_executor_to_another_chip_unless_it_names_one(blank, graph):
    blank.ok("init --preset 310P3")
    with npucli.Context(state=blank.state) as context:
        assert npucli.Executor(npucli.compile(graph), context).model.chip.name == "310P3"
        with pytest.raises(BadInput, match="compiled for the 910B3"):
            npucli.Executor(npucli.compile(graph, chip="910B3"), context)


def test_memory_returns_when_its_holder_goes(npu, graph):
    def held():
        return [process["memory_bytes"] for process in npu.device(0)["processes"]]

    context = npucli.Context(state=npu.state)
    executor = npucli.Executor(npucli.compile(graph), context)
    executor.run(X)
    assert held()[0] >= executor.model.memory.peak_bytes
    assert npu.device(0)["aicore_percent"] == 0
    before = held()
    del executor
    gc.collect()
    with npucli.Executor(npucli.compile(graph), context):
        assert held() == before
    assert not any(held())
    context.close()
    assert held() == []


def test_copies_overlap_compute_across_streams_and_not_within_one(context, graph):
    executor = npucli.Executor(npucli.compile(graph), context)

    def elapsed_ms(streams):
        start = context.default_stream.record()
        events = [executor.launch(sign * X, s) for sign, s in zip((1, -1), streams, strict=True)]
        assert events[1].time_us is None
        assert not (events[0].wait() * events[1].wait()).any()
        return events[1].elapsed_ms(start)

    assert elapsed_ms([context.stream(), context.stream()]) < 0.8 * elapsed_ms(
        [context.stream()] * 2
    )


def test_priorities_and_events_order_the_streams(context, graph):
    executor = npucli.Executor(npucli.compile(graph), context)
    low, high = context.stream(priority=7), context.stream(priority=0)
    first, second = executor.launch(X, low), executor.launch(X, high)
    assert first.elapsed_ms(second) > 0
    high.wait_for(first := executor.launch(X, low))
    assert executor.launch(X, high).elapsed_ms(first) > executor.last_execution_time_ms()
    with pytest.raises(BadInput):
        context.stream(priority=8)


def test_a_fault_reaches_whoever_waits(npu, context, graph):
    executor = npucli.Executor(npucli.compile(graph), context)
    first, second = executor.launch(X), executor.launch(X)
    npu.ok("inject aicore-timeout -i 0")
    for event in second, first:
        with pytest.raises(TaskFailed) as failure:
            event.wait()
        assert failure.value.acl_code == 507014


def test_a_low_level_program_works_on_real_buffers(npu, context):
    left, right = normal(40, 64), normal(48, 40)
    a, b = context.allocate(left.shape), context.allocate(right.shape)
    c = context.allocate((64, 48), "float32")
    program = npucli.Program()
    program.host_to_device(a, left)
    program.host_to_device(b, right)
    program.matmul(a, b, out=c, transpose_a=True, transpose_b=True, activation="relu")
    program.device_to_host(c)
    program.vector("add", c, c, out=c)
    program.device_to_host(c)
    with pytest.raises(BadInput):
        program.matmul(a, b, out=c)
    product, doubled = program.submit(context.stream()).wait()
    np.testing.assert_allclose(product, np.maximum(left.T @ right.T, 0), atol=0.03)
    assert np.array_equal(doubled, 2 * product)
    assert context.server.memory.read(c.handle, 0, c.size_bytes) == doubled.tobytes()
    assert [span.lane for span in context.timeline].count("compute") == 2
    context.free(a, b, c)
    with pytest.raises(NotFound):
        program.submit(context).wait()


def test_the_onnx_backend():
    prepared = backend.prepare(MODEL)
    for x in X, X[:3]:
        assert_close({"y": prepared.run([x])["y"]}, oracle(MODEL, {"x": x}))
    [total] = backend.run_node(onnx.helper.make_node("Add", ["a", "b"], ["c"]), [X, X])
    assert np.array_equal(total, 2 * X)
    assert not backend.supports_device("CUDA")


def test_a_chip_of_ones_own_needs_no_server(graph, tmp_path, monkeypatch):
    monkeypatch.setenv("NPU_STATE", str(tmp_path / "none.db"))
    with npucli.Context(chip="310P3") as context, npucli.Context(1, chip="310p3") as second:
        executor = npucli.Executor(npucli.compile(graph), [context, second])
        assert_close({"y": executor.run(X)}, oracle(MODEL, {"x": X}), tolerance=2e-3)
        assert executor.last_run.chip == "310P3"
        folder = Path(context.server.path).parent
    assert not folder.exists() and not (tmp_path / "none.db").exists()
    with pytest.raises(BadInput, match="server of its own"):
        npucli.Context(chip="310P3", state=tmp_path / "none.db")


def test_a_profile_is_the_commands(npu, context, graph, tmp_path):
    path = tmp_path / "m.onnx"
    expected = npu.json("profile --chip 310P3 --batch 512", path)["time_ms"]
    assert npucli.profile(path, batch=512, chip="310P3").time_ms == expected
    assert npucli.profile(npucli.load_graph(path), {"N": 512}, chip="310P3").time_ms == expected
    assert npucli.profile(npucli.compile(graph), chip="310P3").time_ms == expected
    assert npucli.profile(graph, chip="310P3", precision="fp32").time_ms != expected
    executor = npucli.Executor(npucli.compile(graph), context)
    executor.run(X)
    here = npucli.profile(graph, context=context)
    assert here.time_ms == pytest.approx(executor.last_run.time_ms, rel=1e-3)
    with pytest.raises(BadInput, match="compiled already"):
        npucli.profile(executor.model, precision="fp32")
