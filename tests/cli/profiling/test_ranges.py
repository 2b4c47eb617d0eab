"""The range beside each time, and the notes of a comparison."""

import re

import numpy as np
import onnx
import pytest

from npucli.catalog.chips import load_chip
from tests.graphs import model_of


def test_a_kernels_range_is_that_of_its_kind_and_chip(blank):
    def ratios(target):
        report = blank.json(f"profile {target} --no-advice")
        return [round(end / report["time_ms"], 2) for end in report["range_ms"]]

    def spread(chip, kind):
        return next([s.low, s.high] for s in load_chip(chip).timing.spreads if s.kind == kind)

    assert ratios("matmul 2048x2048 2048x2048 --chip 910B2") == spread("910B2", "matmul")
    assert ratios("matmul 8x256 256x256 --chip 910B2") == spread("910B2", "short_matmul")
    assert ratios("softmax 512x512 --chip 910A") == spread("910A", "vector")
    assert ratios("resnet18 --chip 310P3") == spread("310P3", "models")
    assert ratios("resnet18 --chip 950PR") == [0.5, 2]


def test_tables_show_the_range(blank):
    assert re.search(
        r"simulated \(likely [\d.]+-[\d.]+ ms\)", blank.ok("profile resnet18 --chip A2")
    )


def test_the_notes_of_all_chips_are_a_few(blank):
    result = blank("profile matmul --chip all --no-advice --no-history")
    notes = [line for line in result.stderr.splitlines() if line.startswith("note:")]
    assert "Likely" in result.stdout and len(notes) <= 5
    assert any("910B3" in note and "310P1" in note and "Never measured" in note for note in notes)


def test_a_launch_bound_model_is_told_so(blank):
    advice = blank.json("profile mobilenet_v3_small --chip 910B3")["advice"]
    assert {each["how"] for each in advice if each["code"] == "launch"} == {"--batch 32", "--tune"}


def test_an_older_calibration_keeps_its_own_figures(tmp_path):
    fit = "launch_us = 2\nhandoff_us = 1\nlink_sync_us = 9\nmeasured = []\nmeasured_on = []\n"
    for name, table in (("fitted", fit), ("edited", "launch_us = 2\n")):
        (tmp_path / f"{name}.toml").write_text(f'extends = "910B3"\n[timing]\n{table}')
    fitted, edited = (load_chip(f"{tmp_path}/{name}.toml").timing for name in ("fitted", "edited"))
    assert fitted.matmul_setup_us == 0 < edited.matmul_setup_us


def test_so_is_one_whose_batch_is_fixed(blank, tmp_path):
    def profiled(batch):
        text = f"""g (float[{batch},16] x) => (float[{batch},16] y) {{
            a = Reshape(x, shape) b = Softmax(a) c = Neg(b) y = Softmax(c) }}"""
        onnx.save(model_of(text, shape=np.array([batch, 16])), tmp_path / "fixed.onnx")
        return blank.json("profile --chip 910B3", tmp_path / "fixed.onnx")

    [advice] = [each for each in profiled(1)["advice"] if each["code"] == "launch"]
    assert "100% of the time" in advice["change"] and advice["how"].endswith("batch of 4")
    assert profiled(4)["time_ms"] == pytest.approx(advice["time_ms"], rel=0.15)


def test_a_fixed_batch_is_named_also_where_tuning_gains(blank, tmp_path):
    text = "g (float[1,16,32,32] x) => (float[1,16,32,32] y) { a = Conv(x, w) y = Conv(a, w) }"
    onnx.save(model_of(text, w=np.ones((16, 16, 1, 1), np.float32)), tmp_path / "fixed.onnx")
    advice = blank.json("profile --chip 910B3", tmp_path / "fixed.onnx")["advice"]
    assert {each["how"] for each in advice} >= {"--tune", "build the model for a batch of 4"}
