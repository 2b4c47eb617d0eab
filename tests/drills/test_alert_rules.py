"""A drill's alerts follow the rules that Prometheus gets, and a user's changes to them."""

import pytest

DRILL = """
name = "mine"
title = "Mine"
briefing = "Look."
noise = 0
{more}
[[job]]
name = "train"
devices = [0, 1]
[[fault]]
device = 1
{fault}
"""


def start(npu, tmp_path, fault, more=""):
    (tmp_path / "mine.toml").write_text(DRILL.format(fault=fault, more=more))
    npu.ok("drill start --virtual", tmp_path / "mine.toml")


def firing(npu, after=None):
    if after:
        npu.ok(f"clock advance {after}")
    return {alert["name"] for alert in npu.json("drill status")["alerts"]}


@pytest.mark.parametrize(("way", "for_s"), [("shipped", 20), ("variable", 45), ("drill", 45)])
def test_a_link_is_down_for_as_long_as_the_rule_says(blank, tmp_path, monkeypatch, way, for_s):
    (tmp_path / "rules.toml").write_text('[alert.NpuLinkDown]\nfor = "45s"')
    if way == "variable":
        monkeypatch.setenv("NPU_ALERTS", str(tmp_path / "rules.toml"))
    start(blank, tmp_path, 'kind = "link-down"', 'alerts = "rules.toml"' * (way == "drill"))
    monkeypatch.delenv("NPU_ALERTS", raising=False)
    assert "NpuLinkDown" not in firing(blank, f"{for_s - 1}s")
    assert "NpuLinkDown" in firing(blank, "1s")


@pytest.mark.parametrize(
    ("kind", "alert"),
    [
        ("dirty-fibre", "NpuLightLow"),
        ("pause-storm", "NpuPauseStorm"),
        ("kernel-update", "NpuMissing"),
    ],
)
def test_a_port_or_a_driver_that_raises_no_event_has_its_alert(blank, tmp_path, kind, alert):
    start(blank, tmp_path, f'kind = "{kind}"')
    assert alert in firing(blank, "3m")


def test_a_storm_takes_100_errors_and_passes_with_its_window(blank, tmp_path):
    start(blank, tmp_path, 'kind = "ecc-correctable"\ncount = 100\ndecoy = true')
    assert firing(blank, "599s") == {"NpuCorrectableEccStorm"}
    assert firing(blank, "1s") == set()


def test_a_user_s_own_rule_fires_as_a_temperature_crosses_it(blank, tmp_path):
    rule = '[alert.Warm]\nsignal = "temperature_c"\nthreshold = 80'
    (tmp_path / "rules.toml").write_text(rule)
    start(blank, tmp_path, 'kind = "overheat"', 'alerts = "rules.toml"')
    assert (firing(blank), blank.device(1)["temperature_c"]) == ({"Warm"}, 80)


def test_wrong_results_are_found_by_the_job_s_own_check(blank, tmp_path):
    start(blank, tmp_path, 'kind = "bad-core"')
    [alert] = blank.json("drill status")["alerts"]
    assert (alert["name"], alert["device"]) == ("JobWrongResults", None)
    assert f"{alert['since']} WARNING a step was run again" in blank.ok("job logs train")


def test_a_node_that_is_off_raises_one_alert_and_none_for_each_chip(blank, tmp_path):
    start(blank, tmp_path, 'kind = "link-down"')
    blank.ok("nodes power off --yes")
    assert firing(blank, "3m") == {"NpuExporterDown", "JobDown"}
    assert not blank("--json drill check").json["passed"]
