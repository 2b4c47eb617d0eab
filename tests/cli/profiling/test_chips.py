"""Choosing among chips."""

import json

import pytest

from npucli.catalog.shipped import shipped_names
from npucli.units import GIB
from tests.llm.configs import SHALLOW


@pytest.fixture(autouse=True)
def own_chip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.toml").write_text('extends = "910B4"\n[memory]\nbandwidth_gb_s = 3000\n')


def test_every_chip_is_listed_by_a_name_that_profiles(blank):
    listed = blank.json("chips")["chips"]
    assert [chip["name"] for chip in listed] == shipped_names("chips")
    assert max(map(len, blank.ok("chips").splitlines())) <= 80
    profiles = blank.json("profile relu 64 --chip all --no-advice --no-history")["profiles"]
    assert [p["peak_tflops"] for p in profiles] == [chip["peak_tflops"] for chip in listed]
    assert not blank.state.exists()


def test_the_figures_are_the_published_ones(blank):
    small, large, own = blank.json("chips 310,910PremiumA mine.toml")["chips"]
    assert (round(small["peak_int8_tops"]), round(large["peak_tflops"])) == (22, 320)
    assert (large["memory_bytes"], own["peak_bandwidth_gb_s"]) == (32 * GIB, 3000)


def test_a_comparison_tells_chips_of_one_name_apart(blank, tmp_path):
    shown = blank.ok("profile matmul 16x8192 8192x8192 --chip 910B4,mine.toml --no-advice")
    assert "Lowest latency  mine.toml at batch" in shown
    (tmp_path / "config.json").write_text(json.dumps(SHALLOW))
    assert "1 x 310P3-duo" in blank.ok("llm config.json --chip 310P3,310P3-duo")


def test_a_name_that_is_no_file_leads_to_the_file(npu):
    assert "write mine.toml" in npu.fails(3, "chips mine")["hint"]
    assert "hf download" not in npu.fails(2, "llm models/config.json")["hint"]
