"""pyACL programs run, with real results, memory and codes."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.faces.ascendcl.network import FIXED, FP32, expected, save_network
from tests.faces.shell.nodes import require_sandbox
from tests.graphs import normal
from tests.support import NPU, shell_environment

MIB = 1 << 20


def ok(answer):
    *values, code = answer
    assert code == 0
    return values[0] if len(values) == 1 else values


class Loaded:
    """A model with buffers of the sizes that its description gives, or else of a MiB."""

    def __init__(self, acl, path="net.om"):
        self.acl, mdl = acl, acl.mdl
        self.id, self.desc = ok(mdl.load_from_file(path)), mdl.create_desc()
        assert mdl.get_desc(self.desc, self.id) == 0
        self.inputs = self._dataset(mdl.get_num_inputs, mdl.get_input_size_by_index)
        self.outputs = self._dataset(mdl.get_num_outputs, mdl.get_output_size_by_index)

    def _dataset(self, count, size_of):
        dataset = self.acl.mdl.create_dataset()
        for index in range(count(self.desc)):
            size = size_of(self.desc, index) or MIB
            buffer = self.acl.create_data_buffer(ok(self.acl.rt.malloc(size, 0)), size)
            ok(self.acl.mdl.add_dataset_buffer(dataset, buffer))
        return dataset

    def address(self, dataset, index=0):
        return self.acl.get_data_buffer_addr(self.acl.mdl.get_dataset_buffer(dataset, index))

    def put(self, x):
        source = self.acl.util.numpy_to_ptr(x)
        assert self.acl.rt.memcpy(self.address(self.inputs), x.nbytes, source, x.nbytes, 1) == 0

    def execute(self):
        return self.acl.mdl.execute(self.id, self.inputs, self.outputs)

    def check(self, x):
        for index, wanted in enumerate(expected(x)):
            ours, size = np.zeros_like(wanted), wanted.nbytes
            source = self.address(self.outputs, index)
            assert self.acl.rt.memcpy(ours.ctypes.data, size, source, size, 2) == 0
            np.testing.assert_allclose(ours, wanted, atol=1e-4)


@pytest.mark.parametrize("way", ["exec", "shell"])
def test_a_deployment_script_runs_end_to_end(npu, tmp_path, way):
    lines = [
        f"atc --model=net.onnx --framework=5 --output=om/net --soc_version=Ascend910B3 {FIXED}",
        "rm net.onnx",
        f"{sys.executable} deploy.py om/net.om x.npy y.npy",
    ]
    if way == "shell":
        require_sandbox()
        lines.insert(0, "source /usr/local/Ascend/ascend-toolkit/set_env.sh")
    (work := tmp_path / "work").mkdir()
    save_network(work / "net.onnx")
    np.save(work / "x.npy", x := normal(1, 3, 8, 8))
    shutil.copy(Path(__file__).with_name("deploy.py"), work)
    mount = ["--mount", f"{work}:rw"] * (way == "shell")
    words = [*NPU, *npu.arguments(way, *mount, "--", "bash", "-ec", "\n".join(lines))]
    done = subprocess.run(words, cwd=work, env=shell_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ATC run success" in done.stdout
    assert "No running processes found in NPU 0" in done.stdout
    assert "No running processes found in NPU 1" not in done.stdout
    np.testing.assert_allclose(np.load(work / "y.npy"), expected(x)[0], rtol=0.01)
    assert npu.json("mem list")["buffers"] == []


def test_nothing_is_in_reach_unasked():
    done = subprocess.run([sys.executable, "-c", "import npucli, acl"], capture_output=True)
    assert b"No module named 'acl'" in done.stderr
    assert not os.path.exists(Path(sys.executable).with_name("atc"))


def test_memory_shows_on_the_server_and_runs_out(acl, command):
    free, total = ok(acl.rt.get_mem_info(1))
    pointer = ok(acl.rt.malloc(40 << 30, 0))
    [buffer] = command.json("mem list")["buffers"]
    assert (buffer["size_bytes"], buffer["pid"]) == (40 << 30, os.getpid())
    assert ok(acl.rt.get_mem_info(1)) == [free - (40 << 30), total]
    assert acl.rt.malloc(40 << 30, 0) == (0, 207001)
    assert acl.rt.memset(pointer + (30 << 30), 4, 7, 4) == 0
    host = ok(acl.rt.malloc_host(8))
    assert acl.rt.memcpy(host, 8, pointer + (30 << 30) - 2, 8, 2) == 0
    assert acl.util.ptr_to_numpy(host, (8,), 2).tolist() == [0, 0, 7, 7, 7, 7, 0, 0]
    assert acl.rt.reset_device(0) == 0
    assert command.json("mem list")["buffers"] == []


def test_a_misuse_gives_a_code_and_no_crash(acl):
    rt, pointer, host = acl.rt, ok(acl.rt.malloc(16, 0)), ok(acl.rt.malloc_host(64))
    assert acl.init() == 100002
    assert rt.set_device(8) == 107001
    assert rt.malloc(0, 0) == (0, 100000)
    assert rt.memcpy(pointer, 8, host, 16, 1) == 107000
    assert rt.memcpy(pointer, 64, host, 64, 1) == 107000
    assert rt.memcpy(pointer, 16, 0, 16, 1) == 100000
    with pytest.raises(RuntimeError, match="device memory"):
        acl.util.ptr_to_bytes(pointer, 16)
    assert [rt.free(host), rt.free(pointer), rt.free(pointer)] == [207002, 0, 207002]
    assert rt.memcpy(host, 16, pointer, 16, 2) == 107000
    assert "freed" in acl.get_recent_err_msg()
    assert acl.mdl.unload(7) == 145003
    assert acl.mdl.load_from_file("missing.om") == (0, 145002)
    with pytest.raises(AttributeError, match="not simulated"):
        acl.media  # noqa: B018


def test_each_thread_needs_a_context(acl):
    context, codes = ok(acl.rt.get_context()), []

    def work():
        codes.extend([acl.rt.malloc(8, 0)[1], acl.rt.set_context(context), acl.rt.malloc(8, 0)[1]])

    (thread := threading.Thread(target=work)).start()
    thread.join()
    assert codes == [107002, 0, 0]


def test_visible_devices_are_renumbered(acl, command, monkeypatch):
    acl.rt.reset_device(0)
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "3,5")
    assert (acl.rt.get_device_count(), acl.get_soc_name()) == ((2, 0), "Ascend910B3")
    assert (acl.rt.set_device(2), acl.rt.set_device(1)) == (107001, 0)
    ok(acl.rt.malloc(MIB, 0))
    assert [buffer["device"] for buffer in command.json("mem list")["buffers"]] == [5]


def test_a_real_model_is_refused_with_the_reason(acl, atc, command, capsys):
    Path("real.om").write_bytes(b"IMOD" + bytes(300))
    assert acl.mdl.load_from_file("real.om") == (0, 100013)
    assert "for real hardware" in capsys.readouterr().err
    assert "for real hardware" in command("run real.om").stderr
    assert "Remove it" in atc(FIXED, "--output=real", fails=True)


def test_a_damaged_model_or_another_chips_is_refused(acl, atc):
    atc(FIXED, "--soc_version=Ascend310P3")
    assert acl.mdl.load_from_file("net.om") == (0, 500002)
    assert "--soc_version=Ascend910B3" in acl.get_recent_err_msg()
    atc(FIXED, "--soc_version=Ascend910B4")
    data = Path("net.om").read_bytes()
    for broken in (data[:-9], data[:40] + b"\1\2" + data[42:], data[:-9] + b"\xc1" * 9):
        assert acl.mdl.load_from_mem(acl.util.bytes_to_ptr(broken), len(broken)) == (0, 100013)
    assert ok(acl.mdl.load_from_mem(acl.util.bytes_to_ptr(data), len(data)))


@pytest.mark.parametrize(
    ("fault", "code"), [("ecc-uncorrectable", 507054), ("aicore-timeout", 507014)]
)
def test_a_fault_arrives_as_its_code(acl, atc, command, fault, code):
    atc(FIXED)
    model, stream = Loaded(acl), ok(acl.rt.create_stream())
    assert model.execute() == 0
    command.json(f"inject {fault} -i 0")
    assert acl.mdl.execute_async(model.id, model.inputs, model.outputs, stream) == 0
    assert acl.rt.synchronize_stream(stream) == code
    assert model.execute() == code
    assert acl.rt.memcpy(ok(acl.rt.malloc_host(4)), 4, model.address(model.outputs), 4, 2) == code
    assert (acl.rt.reset_device(0), acl.rt.set_device(1)) == (0, 0)
    assert Loaded(acl).execute() == 0


def test_events_tell_the_time_that_npu_run_does(acl, atc, command):
    atc(FIXED)
    model, stream = Loaded(acl), ok(acl.rt.create_stream())
    start, end = ok(acl.rt.create_event()), ok(acl.rt.create_event())
    acl.rt.record_event(start, stream)
    for _ in range(3):
        acl.mdl.execute_async(model.id, model.inputs, model.outputs, stream)
    acl.rt.record_event(end, stream)
    assert acl.rt.synchronize_stream(stream) == 0
    once_ms = command.json("run net.om")["time_ms"]
    assert ok(acl.rt.event_elapsed_time(start, end)) == pytest.approx(3 * once_ms, rel=0.01)


def test_a_callback_holds_its_stream_back(acl, atc):
    atc(FIXED, FP32)
    model, stream, seen = Loaded(acl), ok(acl.rt.create_stream()), []
    context = ok(acl.rt.get_context())

    def serve(arguments):
        acl.rt.set_context(*arguments)
        while len(seen) < 2:
            acl.rt.process_report(50)

    assert acl.rt.launch_callback(print, [], 1, stream) == 107015
    thread = ok(acl.util.start_thread(serve, [context]))
    assert acl.rt.subscribe_report(thread, stream) == 0
    for seed in range(2):
        model.put(x := normal(1, 3, 8, 8, seed=seed))
        acl.mdl.execute_async(model.id, model.inputs, model.outputs, stream)
        acl.rt.launch_callback(lambda x: (model.check(x), seen.append(x)), x, 1, stream)
    assert (acl.rt.synchronize_stream(stream), len(seen)) == (0, 2)
    assert (acl.rt.unsubscribe_report(thread, stream), acl.util.stop_thread(thread)) == (0, 0)


def test_a_batch_is_one_of_the_gears(acl, atc):
    atc("--input_shape=x:-1,3,8,8", "--dynamic_batch_size=1,2,4", FP32)
    model, mdl = Loaded(acl), acl.mdl
    index = ok(mdl.get_input_index_by_name(model.desc, "ascend_mbatch_shape_data"))
    assert ok(mdl.get_dynamic_batch(model.desc)) == {"batchCount": 3, "batch": [1, 2, 4]}
    assert ok(mdl.get_input_dims(model.desc, 0))["dims"] == [-1, 3, 8, 8]
    assert mdl.get_output_size_by_index(model.desc, 0) == 4 * 4 * 4
    assert model.execute() == 500002
    assert mdl.set_dynamic_batch_size(model.id, model.inputs, index, 3) == 145013
    for batch in (2, 4, 1):
        model.put(x := normal(batch, 3, 8, 8))
        assert mdl.set_dynamic_batch_size(model.id, model.inputs, index, batch) == 0
        assert model.execute() == 0
        assert ok(mdl.get_cur_output_dims(model.desc, 0))["dims"] == [batch, 4]
        model.check(x)


def test_a_free_shape_comes_from_the_dataset(acl, atc):
    atc("--input_shape=x:1~3,3,-1,8", "--host_env_cpu=aarch64", FP32)
    model, mdl = Loaded(acl, "net_linux_aarch64.om"), acl.mdl
    assert ok(mdl.get_output_dims(model.desc, 1))["dims"] == [-1, 4, -1, 8]
    assert [mdl.get_output_size_by_index(model.desc, n) for n in (0, 1)] == [0, 0]
    for shape, code in ((2, 3, 5, 8), 0), ((3, 3, 11, 8), 0), ((4, 3, 5, 8), 145021):
        model.put(x := normal(*shape))
        ok(mdl.set_dataset_tensor_desc(model.inputs, acl.create_tensor_desc(0, shape, 0), 0))
        assert model.execute() == code
        if not code:
            desc = mdl.get_dataset_tensor_desc(model.outputs, 1)
            assert ok(acl.get_tensor_desc_dim_v2(desc, 2)) == shape[2]
            model.check(x)
