import csv
import json
import os
import shutil

import msgspec
import numpy as np
import pytest

from npucli.cli import render
from npucli.compiler import tunings
from npucli.profiler.report import Profile
from tests.graphs import model_of, normal
from tests.profiler.exports.models import HOSTILE_NAMES, chain
from tests.support import FIXTURES

CUBE = "profile matmul 4096x4096 4096x4096"


def test_resnet_in_the_contracts_form(npu):
    report = npu.json("profile resnet50")
    operators = report["operators"]
    assert sum(op["type"].startswith("Conv") for op in operators) == 53
    # torchvision counts 4.09 billion multiply-adds.
    assert sum(op["flops"] for op in operators if op["unit"] == "cube") == pytest.approx(
        8.18e9, 0.01
    )
    assert report["time_ms"] == pytest.approx(
        max(o["start_ms"] + o["time_ms"] for o in operators), 1e-4
    )
    for op in operators:
        assert op["time_ms"] > 0 and 0 <= op["utilization"] <= 1
        assert op["compute_share"] + op["movement_share"] + op["wait_share"] == pytest.approx(
            1, 1e-3
        )
    assert msgspec.convert(report, Profile).energy_j == pytest.approx(
        sum(op["energy_j"] for op in operators), 0.05
    )


def test_profile_and_run_give_one_time(npu):
    chain = "matmul+relu 1024x512 512x256"
    assert npu.json(f"profile {chain}")["time_ms"] == pytest.approx(
        npu.json(f"run {chain}")["time_ms"], 1e-3
    )


def test_a_large_product_keeps_the_cube_busy_on_both_chips(blank):
    both = blank.json(f"{CUBE} --chip 910B3,310P3 --no-advice")["profiles"]
    a2, edge = (report["operators"][0] for report in both)
    assert a2["utilization"] >= 0.8 and edge["utilization"] >= 0.8
    assert a2["tiling"] != edge["tiling"]
    assert not blank.state.exists()


@pytest.mark.parametrize("target", ["resnet50 --chip 310P3", "bert-base --chip 910B3"])
def test_the_event_simulation_agrees_on_whole_models(blank, target):
    closed, events = (blank.json(f"profile {target} --no-advice {how}") for how in ("", "--events"))
    assert events["engine"] == "events"
    assert events["time_ms"] == pytest.approx(closed["time_ms"], 0.05)


@pytest.mark.parametrize(
    ("target", "bound"),
    [
        ("matmul 1x8192 8192x8192", "memory"),
        ("relu 16x16", "launch"),
        ("mish 4096x4096 --precision bf16", "vector"),
    ],
)
def test_each_operator_says_what_bounds_it(blank, target, bound):
    assert blank.json(f"profile {target} --chip 910B3")["operators"][0]["bound"] == bound


def test_advice_gains_what_it_says(blank):
    base = "profile resnet18 --chip 910B3 -O 1 --precision fp32"
    report = blank.json(base)
    advice = {each["code"]: each for each in report["advice"]}
    assert [a["speedup"] for a in report["advice"]] == sorted(
        a["speedup"] for a in advice.values()
    )[::-1]
    for code, option in (
        ("precision", "--precision fp16"),
        ("level", "-O 3"),
        ("batch", "--batch 4"),
    ):
        changed = blank.json(f"{base} {option} --no-advice")
        assert changed["time_ms"] == advice[code]["time_ms"]
        gain = changed["throughput_per_s"] / report["throughput_per_s"]
        assert advice[code]["speedup"] == pytest.approx(gain, 1e-2)


def test_iterations_separate_cold_from_warm_with_no_noise(blank):
    command = "profile matmul 16x4096 4096x4096 --chip 910B3 --iterations 100"
    report = blank.json(command)
    cold, warm = report["iterations"]["phases"]
    assert (cold["iterations"], warm["iterations"]) == (1, 99)
    assert cold["time_ms"] == report["time_ms"] > 1.5 * warm["time_ms"]
    assert report == blank.json(command)


def test_weights_too_large_for_l2_make_a_warm_run_no_slower(blank):
    report = blank.json("profile bert-base --chip 310P3 --iterations 2 --no-advice")
    assert report["iterations"]["mean_ms"] <= report["time_ms"]


def test_a_badly_cooled_device_throttles_and_the_server_does_not_change(npu):
    npu.json("inject overheat --variant weak-fan -i 0")
    before = npu.json("info")
    phases = npu.json(f"{CUBE} --iterations 100000000")["iterations"]["phases"]
    assert [phase["name"] for phase in phases] == ["cold", "warm", "throttled"]
    assert phases[2]["time_ms"] > phases[1]["time_ms"]
    assert phases[2]["end_temperature_c"] == 85
    assert npu.json("info") == before


def test_several_devices_share_the_work_and_feel_a_bad_link(npu):
    command = "profile matmul+relu+matmul 2048x1024 1024x4096 4096x1024 -i 0-1 --parallel weights"
    healthy = npu.json(command)
    assert {op["rank"] for op in healthy["operators"] if op["unit"] == "link"} == {0, 1}
    assert npu.json(f"{command} --collective tree")["time_ms"] > healthy["time_ms"]
    npu.json("inject link-degraded -i 1")
    degraded = npu.json(command)
    assert degraded["time_ms"] > healthy["time_ms"]
    [mend] = [advice for advice in degraded["advice"] if advice["code"] == "health"]
    assert mend["time_ms"] == healthy["time_ms"]


def test_tuning_is_kept_for_later_compiles(npu):
    product = "matmul 1100x3000 3000x900"
    before = npu.json(f"profile {product}")["time_ms"]
    tuned = npu.json(f"profile {product} --tune")
    assert tuned["tuning"]["before_ms"] == before > tuned["time_ms"]
    later = npu.json(f"profile {product}")
    assert later["time_ms"] == tuned["time_ms"] and "tuned" in " ".join(later["notes"])
    assert npu.json(f"run {product}")["time_ms"] == pytest.approx(tuned["time_ms"], 1e-3)
    assert "tuned" not in " ".join(npu.json(f"profile {product} --chip 310P3")["notes"])


@pytest.mark.parametrize(
    ("chip", "kernels"),
    [("910B3", 9), ("310P3", 18), ("310B1", 14), (FIXTURES / "formats/calibrated-chip-1.toml", 10)],
    ids=["910B3", "310P3", "310B1", "calibrated"],
)
def test_the_first_releases_tunings_still_apply(chip, kernels, blank, tmp_path, monkeypatch):
    """That release tuned ResNet-18 on each of these chips, and reported so many kernels."""
    path = shutil.copy(FIXTURES / "formats" / "tunings-1-resnet18.json", tmp_path)
    monkeypatch.setenv("NPU_TUNINGS", path)
    command = "profile resnet18 --no-advice --chip"
    notes = blank.json(command, chip)["notes"]
    assert f"{path} has tuned tilings for {kernels} kernels." in notes
    if chip == "310B1":
        tuned = blank.json(command, chip, "--tune")
        assert blank.json(command, chip)["time_ms"] == tuned["time_ms"], "an old tuning won"


def test_stored_tunings_open_and_damaged_or_newer_ones_are_refused(blank, tmp_path, monkeypatch):
    path = shutil.copy(FIXTURES / "formats" / "tunings-1.json", tmp_path)
    monkeypatch.setenv("NPU_TUNINGS", path)
    assert [str(tiling) for tiling in tunings.read().values()] == ["144x176x80"]
    for text, code in (("{", "bad_tunings"), ('{"format_version": 2}', "newer_format")):
        with open(path, "w") as file:
            file.write(text)
        assert blank.fails(2, f"{CUBE} --chip 910B3 --tune")["code"] == code
        assert os.path.getsize(path) == len(text)


def test_a_profile_says_what_was_never_measured(blank):
    def said(arguments):
        report = blank.json(f"profile {arguments}")
        return report["operators"][-1]["measured"], " ".join(report["notes"])

    assert said("matmul --chip 910B2") == (True, "")
    assert said("matmul --chip 910B4")[0] is False and "never" in said("matmul --chip 910B4")[1]
    assert "whole models" in said("matmul --chip 310P3")[1]
    assert "attention" in said("bert-base --chip 910A")[1]
    assert "does not fit" in said("matmul 200000x200000 200000x16 --chip 910B2")[1]


def test_the_options_that_profiler_users_expect(blank, tmp_path):
    raw, saved = tmp_path / "input.bin", tmp_path / "profile.json"
    np.zeros((1, 3, 224, 224), np.float32).tofile(raw)
    text = blank.ok(
        f"profile --model resnet18 --input {raw} --output {saved} --chip 310P3 "
        "--metrics Latency,throughput,memory,PipeUtilization --iterations 10"
    )
    assert all(word in text for word in ("simulated", "TFLOPS", "Moved", "mte2", "warm"))
    assert json.loads(saved.read_text())["iterations"]["count"] == 10


def test_chips_and_batches_are_compared(blank):
    lines = blank.ok("profile alexnet --chip 310P3,910B3 --batch 1,8").splitlines()
    assert [line.split()[:2] for line in lines[4:8]] == [
        [chip, batch] for chip in ("310P3", "910B3") for batch in "18"
    ]


@pytest.mark.parametrize(
    ("arguments", "exit_code", "said"),
    [
        ("--metrics latncy", 2, "latency"),
        ("--batch 0", 2, "batch size"),
        ("--batch 1,,2", 2, "batch size"),
        ("--chip 910B9", 3, "910B"),
        ("--chip 910B3 -i 0", 2, "not both"),
        ("--devices 2", 2, "needs --chip"),
        ("--collective ring", 2, "several devices"),
        ("--tiling 256,256,64", 2, "L0C by 128 KiB"),
        ("--tune -O 0", 2, "-O 2"),
        ("-i 99", 3, "99"),
        ("--output /no/such/folder/p.json", 2, "Cannot write"),
    ],
)
def test_bad_options_are_refused(npu, arguments, exit_code, said):
    error = npu.fails(exit_code, f"profile matmul {arguments}")
    assert said in error["message"] + error["hint"]


def test_the_output_never_replaces_the_state(npu):
    assert npu.fails(2, "profile matmul --output", npu.state)["code"] == "bad_output"
    npu.json("check")


def test_several_batches_apply_to_the_shapes_given(blank):
    command = "profile alexnet --shape input=1,3,256,256 --batch 2,3 --chip 310P3 --no-advice"
    firsts = [each["operators"][0]["inputs"][0] for each in blank.json(command)["profiles"]]
    assert [first["shape"] for first in firsts] == [[2, 3, 256, 256], [3, 3, 256, 256]]


@pytest.mark.parametrize("metrics", ["", "--metrics all", "--metrics pipes"])
def test_tables_fit_80_columns_with_every_figure_whole(blank, monkeypatch, metrics):
    monkeypatch.setattr(render, "_PIPE_COLUMNS", 80)
    command = "profile bert-base --chip 910B3 --no-advice"
    lines = blank.ok(f"{command} {metrics}").splitlines()
    assert max(map(len, lines)) <= 80
    assert not any("…" in word for line in lines for word in line.split()[2:])
    headers = {word for line in lines if line.startswith("Operator") for word in line.split()}
    assert headers >= ({"fixpipe", "scalar"} if metrics else {"us", "Util", "Bound"})
    # The twelve layers' attention is one row, with their share of the time.
    operators = blank.json(command)["operators"]
    times = [op["time_ms"] for op in operators if op["type"] == "Attention"]
    share = sum(times) / sum(op["time_ms"] for op in operators)
    assert ["Attention", "cube", "12", f"{share:.0%}"] in [line.split()[1:5] for line in lines]


def test_names_stay_text_in_the_table_and_in_csv(blank, tmp_path):
    model, path = chain(tmp_path / "m.onnx", [*HOSTILE_NAMES, "[red]x"]), tmp_path / "p.csv"
    text = blank.ok(f"profile --chip 910B3 --top 0 --output {path}", model)
    assert "[red]x" in text and "two\\nlines \\x1b[31m" in text and "\x1b" not in text
    operators = blank.json("profile show")["operators"]
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["time_ms"]) for row in rows] == [op["time_ms"] for op in operators]
    assert "'" + HOSTILE_NAMES[3] in [row["name"] for row in rows]


def test_a_comparison_names_the_best_and_takes_metrics(blank):
    command = "profile alexnet --chip 310P3,910B3 --batch 1,8 --no-advice"
    best = max(blank.json(command)["profiles"], key=lambda each: each["throughput_per_s"])
    text = blank.ok(f"{command} --metrics cache")
    assert f"Most a second   {best['chip']} at batch {best['batch']}" in text
    assert text.count("L2 hit") == 4


def test_advice_on_several_devices_gains_what_it_says(blank):
    base = "profile resnet18 --chip 910B3 --batch 8"
    report = blank.json(f"{base} --devices 4 --parallel weights --collective tree")
    advice = {each["code"]: each["time_ms"] for each in report["advice"]}
    for code, options in (
        ("parallel", "--devices 4 --parallel data"),
        ("collective", "--devices 4 --parallel weights"),
        ("devices", ""),
    ):
        assert advice[code] == blank.json(f"{base} {options} --no-advice")["time_ms"]


def test_a_model_too_large_for_the_free_memory_gets_a_batch_that_fits(npu):
    npu.ok("alloc 60G")
    report = npu.json("profile resnet18 --batch 1024")
    assert "does not fit" in report["notes"][0]
    [how] = [each["how"] for each in report["advice"] if each["code"] == "batch"]
    smaller = npu.json(f"profile resnet18 {how} --no-advice")
    assert smaller["peak_memory_bytes"] <= smaller["capacity_bytes"]
    assert smaller["capacity_bytes"] < 2 * smaller["peak_memory_bytes"]


def test_the_others_wait_for_a_throttled_rank(npu):
    command = "profile resnet18 --batch 32 -i 0-1 --no-advice"
    healthy = npu.json(command)
    npu.ok("set power-cap 150 -i 1")
    capped = npu.json(command)
    assert capped["time_ms"] == capped["ranks"][1]["time_ms"] > healthy["time_ms"]
    assert capped["ranks"][0] == healthy["ranks"][0]


def test_a_product_that_stays_in_fp32_is_told(npu, tmp_path):
    text = """m (float[256,256] x) => (uint8[256,256] y, float s, uint8 z) {
        p = MatMul(x, w)  y, s, z = DynamicQuantizeLinear(p) }"""
    (path := tmp_path / "m.onnx").write_bytes(
        model_of(text, w=normal(256, 256)).SerializeToString()
    )
    assert "1 product stayed in fp32" in npu("profile", path).stderr
    assert "stayed" not in npu("profile --precision fp32", path).stderr + npu(CUBE).stderr
