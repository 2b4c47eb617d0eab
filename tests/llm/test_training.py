import pytest

from tests.llm.configs import LLAMA_8B, LLAMA_70B

PARAMETERS = 8_030_261_248


@pytest.fixture
def train(blank, config):
    return lambda options, model=LLAMA_8B: blank.json(
        f"llm train --chip A2 {options}", config(model)
    )


# The bytes a parameter in the ZeRO paper (Rajbhandari et al., 2020), on 8 replicas.
@pytest.mark.parametrize(("zero", "each"), [(0, 16), (1, 4 + 12 / 8), (2, 2 + 14 / 8), (3, 16 / 8)])
def test_zero_stages_share_out_the_state(train, zero, each):
    memory = train(f"--dp 8 --zero {zero}")["memory"]
    state = memory["weight_bytes"] + memory["gradient_bytes"] + memory["optimizer_bytes"]
    gathered = 2 * 2 * 128256 * 4096 * (zero == 3)
    assert state == pytest.approx(each * PARAMETERS + gathered, rel=0.001)


def test_lora_trains_the_adapters_that_peft_counts(train):
    tuned, full = train("--lora 16"), train("")
    assert tuned["trained_parameters"] == 41_943_040
    assert (tuned["fits"], full["fits"]) == (True, False)
    assert tuned["step_ms"] < full["step_ms"]


def test_recomputing_trades_time_for_memory(train):
    runs = [train(f"--tp 8 --recompute {how}") for how in ("none", "selective", "full")]
    sizes = [run["memory"]["activation_bytes"] for run in runs]
    assert sizes[0] > sizes[1] > 3 * sizes[2]
    assert runs[0]["step_ms"] < runs[1]["step_ms"] < runs[2]["step_ms"] < 1.4 * runs[0]["step_ms"]


def test_the_bubble_is_a_micro_batch_for_each_further_stage(train):
    run = train("--tp 8 --pp 4 --global-batch 12", LLAMA_70B)
    time = run["time"]
    busy_ms = time["forward_ms"] + time["backward_ms"] + time["tensor_parallel_ms"]
    assert time["bubble_ms"] / busy_ms == pytest.approx(3 / 12, rel=0.1)
    assert sum(time.values()) == pytest.approx(run["step_ms"])
    assert run["tokens_per_s_per_device"] == pytest.approx(12 * 4096e3 / run["step_ms"] / 32)
    # Six operations a parameter and token, against 294.9 TFLOPS.
    assert run["mfu"] == pytest.approx(
        6 * 70.6 * run["tokens_per_s_per_device"] / 294.9e3, rel=0.05
    )


def test_a_long_backward_pass_hides_the_all_reduce(train):
    short, long = (train(f"--dp 16 --zero 0 --sequence {n}")["time"] for n in (128, 8192))
    assert long["data_parallel_ms"] < short["data_parallel_ms"] / 10


def test_a_run_that_does_not_fit_is_told_what_would(train):
    run = train("--dp 8 --micro-batch 4")
    assert not run["fits"] and run["step_ms"] > 0
    assert train(f"--dp 8 {run['fits_with']}")["fits"]


def test_a_job_takes_its_figures_from_a_plan(npu, config, tmp_path):
    (path := tmp_path / "plan.json").write_text(npu.ok("--json llm train --tp 4", config(LLAMA_8B)))
    plan = npu.json("llm train --tp 4", config(LLAMA_8B))
    assert "for 4 devices" in npu.fails(2, "job start x -i 0 --plan", path)["message"]
    assert "no training plan" in npu.fails(2, "job start x --plan", config(LLAMA_8B))["message"]
    job = npu.json("job start x --virtual --plan", path)
    assert job["devices"] == [0, 1, 2, 3]
    assert job["steps_per_s"] == pytest.approx(1e3 / plan["step_ms"], rel=0.01)
    assert job["memory_bytes"] == pytest.approx(4 * plan["memory"]["needed_bytes"], rel=0.01)
    npu.ok("inject link-degraded -i 2")
    assert npu.job("x")["steps_per_s"] < 0.9 * job["steps_per_s"]


def test_a_batch_that_replicas_cannot_share_is_refused(blank, config):
    error = blank.fails(2, "llm train --chip A2 --dp 8 --global-batch 12", config(LLAMA_8B))
    assert "multiple of 8" in error["hint"]


def test_devices_that_are_told_nothing_about_are_replicas(blank, config):
    layout = blank.json("llm train --chip A2 --devices 8 --pp 2", config(LLAMA_8B))["layout"]
    assert layout == {"tp": 1, "pp": 2, "dp": 4, "ep": 1}
