"""The device as a script meets it: values, memory, streams, types and faults."""

import copy
import io
import re
import subprocess

import pytest

from npucli.units import GIB, MIB
from tests.support import reference

pytestmark = pytest.mark.external


def test_a_bare_npu_is_the_current_device(torch):
    torch.npu.set_device("npu:2")
    made = torch.ones(1).to("npu"), torch.ones(1).npu(), torch.tensor(1, device="npu")
    assert {str(tensor.device) for tensor in made} == {"npu:2"}
    with torch.npu.device(1):
        assert torch.zeros(1, device="npu").to("npu:3").device.index == 3
    assert torch.npu.current_device() == torch.accelerator.current_device_index() == 2
    assert (torch.npu.device_count(), torch.npu.get_device_name()) == (8, "Ascend910B3")
    with pytest.raises(RuntimeError, match="error code is 107001"):
        torch.npu.set_device(8)


def test_the_visible_devices_are_renumbered(torch, npu_server, monkeypatch):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "4,6")
    kept = torch.ones(1, device="npu:1")
    assert (torch.npu.device_count(), len(npu_server.device(6).processes), kept.item()) == (2, 1, 1)


def test_a_tensor_left_behind_is_an_error(torch):
    for other in torch.ones(2), torch.ones(2, device="npu:1"):
        with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
            torch.ones(2).npu() + other
    with pytest.raises(TypeError, match="npu:0"):
        torch.ones(2).npu().numpy()


def small_network(nn):
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2)]
    return nn.Sequential(*layers, nn.TransformerEncoderLayer(9, 3, 16), nn.LSTM(9, 4))


def test_training_with_dropout_gives_the_losses_of_the_cpu(torch):
    from torch.utils.checkpoint import checkpoint

    def losses(device):
        torch.manual_seed(0)
        model = small_network(torch.nn).to(device)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            x = torch.randn(2, 3, 8, 8, device=device, requires_grad=True)
            y = checkpoint(model, x, use_reentrant=False)[0]
            (loss := y.square().mean()).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
            optimizer.step()
            yield loss.item()

    assert list(losses("npu:1")) == pytest.approx(list(losses("cpu")), rel=1e-4)


def test_a_model_keeps_its_parameters_and_can_be_copied_and_saved(torch):
    model = torch.nn.GRU(3, 4)
    weight, x = model.weight_ih_l0, torch.randn(5, 3)
    expected = model(x)[0]
    assert model.npu(1).weight_ih_l0 is weight
    torch.save(copy.deepcopy(model), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    torch.testing.assert_close(loaded(x.to("npu:1"))[0].cpu(), expected)


def test_seeds(torch):
    state, draws = torch.get_rng_state(), []
    for _ in range(2):
        torch.npu.manual_seed(7)
        draws.append(torch.rand(3, device="npu"))
    draws.append(torch.rand(3, device="npu", generator=torch.Generator("npu").manual_seed(7)))
    assert draws[0].equal(draws[1]) and draws[0].equal(draws[2])
    assert torch.get_rng_state().equal(state)
    with pytest.raises(RuntimeError, match="Expected a 'npu' device type for generator"):
        torch.rand(3, device="npu", generator=torch.Generator())


def test_memory_is_cached_and_shows_in_npu_smi(torch, npu_server):
    def shown_mib():
        table = subprocess.check_output(["npu-smi", "info"], text=True)
        return int(re.search(r"\| python\s+\| (\d+)", table)[1])

    tensor = torch.zeros(40 * GIB - 32, dtype=torch.uint8, device="npu")
    assert torch.npu.memory_allocated() == 40 * GIB == shown_mib() * MIB
    del tensor
    assert (torch.npu.memory_allocated(), torch.npu.memory_reserved()) == (0, 40 * GIB)
    torch.npu.empty_cache()
    assert npu_server.device(0).processes[0].memory_bytes == 0
    assert torch.npu.memory_stats()["allocated_bytes.all.peak"] == 40 * GIB


def test_memory_statistics_tell_the_pools_apart(torch):
    held = [torch.empty(size, dtype=torch.uint8, device="npu") for size in (100, 2 * MIB - 32)]
    stats = torch.npu.memory_stats()
    assert stats["requested_bytes.all.current"] == sum(tensor.nbytes for tensor in held)
    assert stats["allocated_bytes.small_pool.peak"] == 512
    assert stats["inactive_split_bytes.large_pool.current"] == 18 * MIB
    assert stats["segment.all.peak"] == 2
    del held
    torch.npu.reset_peak_memory_stats()
    assert torch.npu.memory_stats()["allocated_bytes.large_pool.peak"] == 0


def test_amp_is_found_under_each_of_its_names(torch):
    from torch_npu.npu.amp.autocast_mode import autocast
    from torch_npu.npu.amp.grad_scaler import GradScaler

    assert (autocast, GradScaler) == (
        torch.npu.amp.autocast_mode.autocast,
        torch.npu.amp.GradScaler,
    )


def test_running_out_of_memory_reads_as_it_really_does(torch, command):
    command.ok("alloc 60G -i 0")
    pattern = r"NPU out of memory. Tried to allocate 1.00 GiB \(NPU 0; 60.70 GiB total capacity; "
    with pytest.raises(
        torch.OutOfMemoryError, match=pattern + r"0 bytes already .* 712.00 MiB free"
    ):
        torch.empty(GIB // 4, device="npu")
    column = torch.ones(1 << 20, 1, device="npu")
    with pytest.raises(torch.OutOfMemoryError, match=r"Tried to allocate 4096.00 GiB"):
        column @ column.T
    assert column.sum().item() == 1 << 20


def test_events_give_the_time_of_the_profiler_and_a_copy_overlaps_a_kernel(torch, command):
    a, host = torch.ones(1024, 1024, device="npu"), torch.ones(1024, 1024).pin_memory()
    start, end, copied = (torch.npu.Event(enable_timing=True) for _ in range(3))
    start.record()
    a @ a
    end.record()
    with torch.npu.stream(torch.npu.Stream()):
        host.to("npu", non_blocking=True)
        copied.record()
    assert not copied.query()
    torch.npu.synchronize()
    alone = command.json("profile matmul 1024x1024 1024x1024 --precision fp32 --no-history")
    assert start.elapsed_time(end) == pytest.approx(alone["time_ms"] + 0.012, rel=0.15)
    copy_ms = host.nbytes / 63e6
    assert copy_ms < start.elapsed_time(copied) < start.elapsed_time(end) + copy_ms


def test_loss_scaling_backs_off_from_a_real_overflow_and_recovers(torch):
    model = torch.nn.Linear(8, 1).npu()
    optimizer, scales = torch.optim.SGD(model.parameters(), 0.0), []
    scaler = torch.npu.amp.GradScaler(2.0**18, growth_interval=2)
    for _ in range(6):
        optimizer.zero_grad()
        with torch.npu.amp.autocast():
            y = model(torch.ones(1, 8).npu())
            assert (y.dtype, y.softmax(0).dtype) == (torch.float16, torch.float32)
        scaler.scale(y.float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    # The gradient of y is the scale, and float16 ends at 65,504.
    assert scales == [2.0**power for power in (17, 16, 15, 15, 16, 15)]
    with torch.autocast("npu", torch.bfloat16):
        assert model(torch.ones(8).npu()).dtype == torch.bfloat16


def test_float64_is_narrowed(torch):
    with pytest.warns(UserWarning, match="Device do not support double dtype now"):
        made = [torch.ones(2).double().npu(), torch.arange(2, dtype=torch.float64, device="npu")]
    assert {tensor.dtype for tensor in made} == {torch.float32}


@pytest.mark.parametrize(
    "chip", [pytest.param(name, marks=pytest.mark.npu_server(name)) for name in ("910a", "310p3")]
)
def test_older_chips_refuse_bfloat16(torch, chip):
    assert not torch.npu.is_bf16_supported()
    with pytest.raises(RuntimeError, match=r"(?s)aclnnCast failed.*161002.*DT_BFLOAT16"):
        torch.ones(2).npu().bfloat16()


def test_the_reported_complex_index_is_refused(torch):
    with pytest.raises(RuntimeError, match=r"(?s)aclnnIndex failed.*161002.*EZ1001.*DT_COMPLEX64"):
        exec(reference("reports", "complex-index.py").read_text(), {})


@pytest.mark.parametrize(
    ("fault", "code"), [("ecc-uncorrectable", 507054), ("aicore-timeout", 507014)]
)
def test_a_fault_fails_the_next_operator_and_all_after_it(torch, npu_server, command, fault, code):
    x = torch.ones(4).npu()
    npu_server.inject(fault, 0)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=f"error code is {code}") as failure:
            (x + x).cpu()
    assert str(code) in command.ok("errors decode", failure.value)
    assert torch.ones(2, device="npu:1").sum().item() == 2


def test_a_bad_core_changes_results_until_it_is_masked(torch, npu_server, command):
    a = torch.rand(64, 64)
    assert (a.npu() @ a.npu()).cpu().equal(a @ a)
    npu_server.inject("bad-core", 0)
    wrong = ((a.npu() @ a.npu()).cpu() != a @ a).flatten().nonzero()
    command.ok(f"set core-mask {wrong[0].item() * 20 // a.numel()} -i 0")
    assert (a.npu() @ a.npu()).cpu().equal(a @ a)


def test_a_pytorch_that_torch_npu_was_not_built_for_fails_the_import(python, command):
    command.ok("set torch-version 2.8.0")
    assert re.search(
        "ImportError: .*libtorch_npu.so: undefined symbol", python("-c", "import torch_npu").stderr
    )


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (
            "set toolkit-version 8.2.RC1",
            "aclnnOnes or aclnnOnesGetWorkspaceSize not in libopapi.so",
        ),
        ("inject toolkit-mismatch -i 0", "(?s)error code is 507033.*EE1015"),
    ],
)
def test_the_wrong_toolkit_fails_the_first_operator(torch, command, change, error):
    command.ok(change)
    with pytest.raises(RuntimeError, match=error):
        torch.ones(1, device="npu")


def test_a_killed_script_returns_its_memory(python, npu_server):
    code = (
        "import torch, time; x = torch.empty(1 << 30, device=2); print(flush=True); time.sleep(99)"
    )
    with python("-c", code, start=subprocess.Popen) as script:
        script.stdout.readline()
        held = [(each.pid, each.memory_bytes) for each in npu_server.device(2).processes]
        script.kill()
    assert held == [(script.pid, 4 * GIB + 2 * MIB)]
    memory = npu_server.device(2).memory
    assert memory.used_bytes == memory.system_bytes


def test_a_script_for_cuda_runs_after_transfer_to_npu(python):
    done = python("for_cuda.py")
    assert done.returncode == 0, done.stderr


def test_the_profiler_writes_a_capture_of_the_scheduled_steps(torch, torch_npu, tmp_path):
    profiler, x = torch_npu.profiler, torch.ones(64, 64).npu()
    with profiler.profile(
        activities=[profiler.ProfilerActivity.NPU],
        schedule=profiler.schedule(wait=1, warmup=1, active=2, repeat=1),
        on_trace_ready=profiler.tensorboard_trace_handler(str(tmp_path)),
    ) as running:
        for _ in range(6):
            x @ x
            running.step()
    [kernels] = tmp_path.glob("*_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv")
    assert ["MatMul" in line for line in kernels.read_text().splitlines()] == [False, True, True]
