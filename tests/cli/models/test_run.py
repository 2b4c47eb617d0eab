import signal

import numpy as np
import onnx
import pytest

from tests.graphs import assert_close, model_of, normal, oracle
from tests.support import FIXTURES, eventually

PROGRAM = FIXTURES / "formats" / "program-1.toml"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """In a folder with a two-input model, and values for it."""
    monkeypatch.chdir(tmp_path)
    model = model_of(
        """g (float[N,64] x, int64[N] ids) => (float[N,64] y) {
            [lookup] e = Gather(w, ids)  [first] a = MatMul(x, w)  b = Add(a, e)  c = Tanh(b)
            [second] d = MatMul(c, w)  [norm] f = Softmax(d)  [third] y = MatMul(f, w) }""",
        w=normal(64, 64) / 8,
    )
    feeds = {"x": normal(48, 64), "ids": np.arange(48)}
    onnx.save(model, "m.onnx")
    np.savez("in.npz", **feeds)
    for name, value in feeds.items():
        np.save(name, value)
    return oracle(model, feeds)


MODEL = "run m.onnx --input in.npz --precision fp32"


def saved(path="out.npz"):
    with np.load(path) as arrays:
        return dict(arrays)


def used(npu, device=0):
    return npu.device(device)["memory"]["used_bytes"]


def test_a_chain_computes_its_operands(npu):
    a, b = normal(100, 70), normal(70, 33)
    np.save("a", a)
    np.save("b", b)
    report = npu.json("run matmul+relu a.npy b.npy -o out.npz")
    assert report["outputs"] == [{"name": "y", "shape": [100, 33], "dtype": "float16"}]
    assert report["launches"] == 1 and report["time_ms"] > 0
    np.testing.assert_allclose(saved()["y"], np.maximum(a @ b, 0), atol=0.05)
    assert "simulated, in 1 launch" in npu.ok("run conv2d+bias+relu")


def test_shapes_give_the_same_data_for_the_same_seed(npu):
    for name, seed in ("one", 1), ("again", 1), ("other", 2):
        npu.ok(f"run matmul 32x16 16x8 --seed {seed} -o {name}.npy")
    assert np.array_equal(np.load("one.npy"), np.load("again.npy"))
    assert not np.array_equal(np.load("one.npy"), np.load("other.npy"))


@pytest.mark.parametrize(
    "inputs",
    [
        "--input in.npz",
        "--input x=x.npy --input ids=ids.npy",
        "x.npy ids.npy",
        "--input x=x.bin --input ids=narrow.npy",
        "--input 'x = x.pb' --input ids=ids.npy --shape 'x:48,64;ids:48'",
        "--input in.npz --exact -O 0",
        "--input in.npz --exact --tiling 16,32,16",
    ],
)
def test_inputs_in_every_form(npu, files, inputs):
    np.load("x.npy").tofile("x.bin")
    onnx.save_tensor(onnx.numpy_helper.from_array(np.load("x.npy")), "x.pb")
    np.save("narrow", np.arange(48, dtype=">i4"))
    npu.ok(f"run m.onnx {inputs} --precision FP32 --output out.npz")
    assert_close(saved(), files)


def test_a_buffer_is_an_operand(npu):
    values = normal(8, 8).astype(np.float16)
    values.tofile("raw")
    np.save("whole", values)
    raw, whole = (npu.ok("alloc 1K").strip() for _ in range(2))
    npu.ok(f"mem write {raw} raw")
    npu.ok(f"mem write {whole} whole.npy")
    npu.ok(f"run add {raw}:8x8 {whole} -o out.npz")
    assert np.array_equal(saved()["y"], 2 * values)
    npu.fails(3, "run relu buf-99")
    npu.fails(2, f"run relu {raw}:64x64")


REFUSALS = [
    (2, "m.onnx --input x=x.npy", "no value for the input ids"),
    (2, "m.onnx --input in.npz --input idz=ids.npy", "no input 'idz'"),
    (2, "m.onnx --input x=ids.npy --input ids=ids.npy", "must have the shape"),
    (2, "m.onnx --input x=x.npy --input ids=halves.npy", "values do not fit"),
    (2, "m.onnx --input x=x.npy --input ids=large.npy", "Gather node 'lookup'"),
    (2, "m.onnx --input x=x.npy --input ids=m.onnx", "not a .npy or .npz"),
    (2, "m.onnx --input x=pickled.npy", "not a whole .npy"),
    (2, "m.onnx --input x=absent.npy", "Cannot read"),
    (2, "m.onnx --input in.npz --shape x=4,64", "two shapes"),
    (2, "m.onnx --shape x=4,64 --shape x=8,64", "two shapes"),
    (2, "x.npy m.onnx", "it is an array"),
    (2, "in.npz", "it is a zip archive"),
    (2, "m.onnx --shape x=big", "not an input's name and shape"),
    (2, "m.onnx -o m.onnx", "would be overwritten"),
    (2, "m.onnx -o absent/out.npz", "Cannot write"),
    (2, "cut.onnx", "truncated"),
    (2, "net.mindir", "it is a MindSpore model"),
    (2, "absent.onnx", "is not a file"),
    (3, "resnet5", "no model named"),
    (2, "matmul+rleu", "no kernel 'rleu'"),
    (2, "matmul 4x5 6x7", "MatMul node"),
    (2, "matmul 4x", "not a shape"),
    (2, "matmul --tiling 1024,1024,64", "L0C"),
    (2, "matmul --disable fusion", "not a pass"),
    (2, "", "TARGET is needed"),
    (3, "matmul -i 99", "99"),
    (3, "matmul --trace-operator nothing", "no operator 'nothing'"),
    (4, "matmul 300000x300000 300000x8", "GiB"),
]


@pytest.mark.parametrize(("code", "arguments", "message"), REFUSALS)
def test_a_refusal_names_its_cause_and_holds_nothing(npu, tmp_path, code, arguments, message):
    (tmp_path / "net.mindir").write_bytes(b"\n\x050.1.1\x12\tMindSpore")
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "m.onnx").read_bytes()[:9000])
    np.save("halves", np.arange(48) / 2)
    np.save("large", np.arange(48) * 9)
    np.save("pickled", np.array([{}]), allow_pickle=True)
    before = npu.json("info")["devices"]
    assert message in npu.fails(code, f"run {arguments}")["message"]
    assert [d["memory"] for d in npu.json("info")["devices"]] == [d["memory"] for d in before]


@pytest.mark.parametrize("name", ["x.npy", "in.npz", "packed.npz", "x.pb", "program.toml"])
def test_a_damaged_input_runs_or_is_refused(npu, tmp_path, name):
    np.savez_compressed("packed", **saved("in.npz"))
    onnx.save_tensor(onnx.numpy_helper.from_array(np.load("x.npy")), "x.pb")
    (tmp_path / "program.toml").write_bytes(PROGRAM.read_bytes())
    whole, random = (tmp_path / name).read_bytes(), np.random.default_rng(0)
    given = {"npz": "m.onnx --input {}", "toml": "{}"}.get(name.split(".")[1], "m.onnx {} ids.npy")
    for _ in range(20):
        damaged = bytearray(whole)
        # Headers lie at both ends.
        damaged[random.integers(-160, 160)] = random.choice(list(b"\0\1\x7f\xff-9(,'e"))
        (tmp_path / name).write_bytes(damaged)
        assert npu(f"run {given.format(name)}").exit_code in (0, 2)


def test_a_shape_too_large_for_the_host_is_refused(npu, monkeypatch):
    monkeypatch.setattr("npucli.compiler.host.available_bytes", lambda: 1 << 30)
    assert npu.fails(2, "run relu 50000x50000")["code"] == "too_large_for_host"


def test_only_a_ready_device_with_the_microcode_runs(npu):
    npu.json("run matmul 32x32 --precision bf16 -o out.npz")
    assert saved()["y"].dtype == np.float32
    npu.ok("close -i 0 --yes")
    assert "fw-load" in npu.fails(5, "run relu 4")["hint"]
    npu.ok("fw-load 7.7.0.9.220 -i 0")
    npu.json("run matmul 32x32")
    assert npu.fails(5, "run matmul 32x32 --precision bf16")["code"] == "microcode_missing"


def test_visible_devices_renumber(npu, monkeypatch):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "2,5")
    assert npu.json("run relu 4")["devices"] == [2]
    assert npu.json("run relu 4 -i all")["devices"] == [2, 5]
    npu.fails(3, "run relu 4 -i 2")


@pytest.mark.parametrize("listed", ["5,2", "2,5,2", "2,2,5"])
def test_visible_devices_must_ascend(npu, monkeypatch, listed):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", listed)
    error = npu.fails(3, "run relu 4")
    assert error["acl_code"] == 207004 and "=2,5." in error["hint"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_run_shows_in_info_and_its_memory_returns_however_it_ends(npu, ending):
    idle = used(npu)
    with npu.spawn("run bert-base --batch 16 --exact") as process:
        try:
            eventually(lambda: used(npu) > idle + 200e6)
            [shown] = npu.device(0)["processes"]
            assert (shown["pid"], shown["name"]) == (process.pid, "npu-run")
        finally:
            process.send_signal(ending)
        assert "Traceback" not in process.communicate()[1]
    assert used(npu) == idle


def test_overflow_and_fallback_are_told(npu):
    np.save("huge", np.full((32, 32), 300, np.float32))
    result = npu("run matmul+relu huge.npy huge.npy --json")
    assert result.json["overflow"]["operator"] == "matmul"
    assert "Overflow began" in result.stderr
    onnx.save(
        onnx.parser.parse_model(
            """<ir_version: 9, opset_import: ["ai.onnx.ml": 3]> g (float[4] x) => (float[4] y) {
                [split] y = ai.onnx.ml.Scaler<offset=[1.0], scale=[2.0]>(x) }"""
        ),
        "odd.onnx",
    )
    result = npu("run odd.onnx --json")
    [fallback] = result.json["fallbacks"]
    assert fallback["operator"] == "split" and fallback["time_ms"] > 0
    assert "fell back" in result.stderr
    assert "'split'" in npu.fails(2, "run odd.onnx --no-fallback")["message"]


def test_a_bad_core_corrupts_results_until_it_is_masked(npu, files):
    whole = npu.json("run matmul 1024x1024")["time_ms"]
    npu.ok("inject bad-core -i 0 --core 3")
    npu.ok(f"{MODEL} -o out.npz --cache-file cache.db")
    assert not np.allclose(saved()["y"], files["y"], atol=1e-3)
    # What the bad core computed did not reach the cache.
    npu.ok(f"{MODEL} -i 1 -o out.npz --cache-file cache.db")
    assert_close(saved(), files)
    # Nor does a warm cache hide it.
    npu.ok(f"{MODEL} -o out.npz --cache-file cache.db")
    assert not np.allclose(saved()["y"], files["y"], atol=1e-3)
    npu.ok("set core-mask 0-9 -i 0")
    npu.ok(f"{MODEL} -o out.npz")
    assert_close(saved(), files)
    assert npu.json("run matmul 1024x1024")["time_ms"] > 1.2 * whole


def test_the_cache_spares_the_device_and_is_never_stale(npu, files):
    first, second = (npu.json(f"{MODEL} --cache -o out.npz") for _ in range(2))
    assert (first["cache_hits"], second["cache_hits"]) == (0, first["launches"])
    assert second["time_ms"] <= 0.1 * first["time_ms"]
    assert_close(saved(), files)

    feeds = {"x": normal(48, 64, seed=1), "ids": np.arange(48)}
    np.savez("in.npz", **feeds)
    third = npu.json(f"{MODEL} --cache -o out.npz")
    assert third["cache_hits"] == 1
    assert 0 < third["time_ms"] <= first["time_ms"]
    assert_close(saved(), oracle("m.onnx", feeds))


def test_a_run_cut_short_by_a_fault_resumes(npu, files, tmp_path):
    whole = npu.json(MODEL)
    npu.ok(f"inject aicore-timeout -i 0 --after {whole['time_ms'] * 600:.0f}us")
    error = npu.fails(7, f"{MODEL} --checkpoint run.ckpt")
    assert error["acl_code"] == 507014 and "resumes at" in error["hint"]
    assert "other inputs" in npu.fails(2, "run m.onnx -i 1 --checkpoint run.ckpt")["message"]
    resumed = npu.json(f"{MODEL} -i 1 --checkpoint run.ckpt -o out.npz")
    assert 0 < resumed["launches"] < whole["launches"] and resumed["resumed_at"]
    assert resumed["time_ms"] < whole["time_ms"]
    assert_close(saved(), files)
    assert not (tmp_path / "run.ckpt").exists()
    assert "not a checkpoint" in npu.fails(2, "run relu 4 -i 1 --checkpoint x.npy")["message"]


def test_a_killed_run_resumes(npu, tmp_path):
    command = "run mobilenet_v2 --exact --checkpoint run.ckpt --checkpoint-every 0s"
    with npu.spawn(command) as process:
        try:
            eventually((tmp_path / "run.ckpt").exists)
        finally:
            process.kill()
    assert npu.json("run mobilenet_v2 --checkpoint run.ckpt -o out.npz")["resumed_at"]
    npu.ok("run mobilenet_v2 -o whole.npz")
    assert_close(saved(), saved("whole.npz"), tolerance=0.01)


@pytest.mark.parametrize("when", ["", "--after 5us"])
def test_a_soft_error_replays_one_operator(npu, files, when):
    clean = npu.json(MODEL)
    npu.ok(f"inject 80C98008 -i 0 {when}")
    hit = npu.json(f"{MODEL} -o out.npz")
    assert len(hit["replayed"]) == 1
    assert hit["launches"] == clean["launches"] + 1
    assert clean["time_ms"] < hit["time_ms"] < 1.5 * clean["time_ms"]
    assert_close(saved(), files)


def test_a_trace_passes_through_every_layer(npu):
    trace = npu.json(f"{MODEL} --trace-operator first")["trace"]
    layers = "model passes registry memory tiling instructions schedule runtime sip driver result"
    assert list(dict.fromkeys(step["layer"] for step in trace)) == layers.split()
    assert "MatMul+Add+Tanh" in trace[1]["detail"]
    assert "mmad" in npu.ok(f"{MODEL} --trace-operator first")


@pytest.mark.parametrize("parallel", ["data", "weights"])
def test_several_devices_give_the_result_of_one(npu, files, parallel):
    report = npu.json(f"{MODEL} -i 1,3-6 --parallel {parallel} -o out.npz")
    assert (report["devices"], report["parallel"]) == ([1, 3, 4, 5, 6], parallel)
    assert_close(saved(), files)


def test_several_devices_share_the_work_and_feel_a_slow_link(npu):
    chain = "run matmul+gelu+matmul 512x1024 1024x2048 2048x1024"
    one = npu.json(chain)
    assert npu.json(f"{chain} -i 0-3")["time_ms"] < 0.7 * one["time_ms"]
    sharded = npu.json(f"{chain} -i 0-3 --parallel weights")
    npu.ok("inject link-degraded -i 2")
    assert npu.json(f"{chain} -i 0-3 --parallel weights")["time_ms"] > sharded["time_ms"]
    npu.fails(2, "run relu 1x8 -i 0-1 --parallel data")


def test_a_program_runs_from_its_file(npu):
    a, b, shift = (normal(*shape).astype(np.float16) for shape in [(64, 32), (48, 32), (48,)])
    np.savez("operands.npz", a=a, b=b, shift=shift)
    npu.ok("run --input operands.npz -o out.npz", PROGRAM)
    expected = np.maximum(a.astype(np.float32) @ b.T, 0) + shift
    np.testing.assert_allclose(saved()["c"], expected, atol=0.03)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "up to 1"),
        ("transpose_b = true", "", "line 23, instructions[4]"),
        ("transpose_b", "transposeb", "unknown key"),
        ('function = "add"', 'function = "ad"', "no vector function 'ad'"),
        ('function = "add"', 'activation = "relu"', "takes no key 'activation'"),
        ('output = "shift"', 'output = "a"', "'shift' is read before it is written"),
        ('["a", "b"]', '["a", "bb"]', "no buffer 'bb'"),
        ("[64, 48]", "[48, 64]", "its output buffer is [48, 64]"),
    ],
)
def test_a_wrong_program_names_its_line(npu, tmp_path, old, new, message):
    (tmp_path / "p.toml").write_text(PROGRAM.read_text().replace(old, new))
    assert message in npu.fails(2, "run p.toml")["message"]


def test_another_chip_leaves_the_server_alone(npu, files):
    before = npu.json("info")
    report = npu.json(f"{MODEL} --chip 310p3 -i 8,9 -o out.npz")
    assert (report["chip"], report["devices"]) == ("310P3", [8, 9])
    assert_close(saved(), files)
    assert npu.json("info") == before
    assert "310P3" in npu.fails(3, f"{MODEL} --chip 310P4")["hint"]
