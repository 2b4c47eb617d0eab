"""Random faults over days, and the account of what they cost."""

import math
from collections import Counter

import pytest

from npucli.catalog import presets
from npucli.catalog.clusters import Cluster
from npucli.drills.chaos import campaign, fault_mix
from npucli.drills.chaos.experiment import Experiment
from npucli.drills.chaos.fault_mix import Strike
from npucli.units import DAY, HOUR, SECOND
from npucli.world import injection

SERVER = presets.define(presets.load_preset())


def test_a_seed_gives_the_same_report_and_another_seed_other_faults(blank):
    report = blank.json("chaos --days 10 --seed 7")
    assert report == blank.json("chaos --days 10 --seed 7")
    assert report["faults"] != blank.json("chaos --days 10 --seed 8")["faults"]
    assert f"{report['availability']:.2%}" in blank.ok("chaos --days 10 --seed 7")
    assert not blank.state.exists()


def test_faults_come_at_the_rate_and_in_the_published_mix():
    faults = fault_mix.draw_for_server(SERVER, 400 * DAY, 2.0)
    assert abs(len(faults) - 800) < 3 * math.sqrt(800)
    kinds = Counter(fault.fault.name for fault in faults)
    # Llama 3's table has 72 HBM faults among the 374 that are not the host's.
    assert kinds["ecc-uncorrectable"] / len(faults) == pytest.approx(72 / 374, abs=0.04)


def test_the_account_of_one_known_fault(monkeypatch):
    """Device 7 drops at noon and stays away, so one job of four loses half of the day."""
    drop = Strike(fault=injection.find_fault("card-drop"), device=7, time_us=12 * HOUR)
    crash = Strike(fault=injection.find_fault("job-crash"), device=0, time_us=1400 * SECOND)
    monkeypatch.setattr(fault_mix, "draw_for_server", lambda *arguments: [crash, drop])
    report = campaign.run_chaos(Experiment(cluster=Cluster.of(SERVER), days=1))
    # The crash costs the scheduler's minute, and 400 s since the checkpoint at step 2,000.
    assert report.availability == pytest.approx(1 - (12 * 3600 + 60) / (4 * 86400), abs=1e-6)
    assert report.lost_job_hours == pytest.approx(12 + 460 / 3600, abs=0.01)
    assert report.lost_device_hours == pytest.approx(12 + 4 * 460 / 3600, abs=0.01)
    recovery = report.recovery
    assert (recovery.outages, recovery.unrecovered, recovery.longest_s) == (2, 1, 60)


def test_a_broken_script_is_told_and_called_no_more(blank):
    result = blank("--json chaos --days 10 --seed 7 --no-sandbox -- sh -c", "exit 127")
    assert result.exit_code == 1 and result.json["script_calls"] == 1
    assert "127" in result.json["script_failure"]


@pytest.mark.parametrize(
    "options", ["--days 0", "--days nan", "--rate -1", "--rate 1e9", "--timeout 5s", "-- ./none.sh"]
)
def test_bad_options_are_refused(blank, options):
    blank.fails(2, f"chaos {options}")


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["310", "310b4", "310p3-duo", "910a", "910b4-pcie", "a3"])
def test_every_kind_of_server_lives_through_a_storm(blank, preset):
    report = blank.json(f"chaos --days 2 --rate 40 --preset {preset}")
    assert len(report["faults"]) > 40 and 0 <= report["availability"] < 1


@pytest.mark.slow
def test_a_lone_server_takes_thousands_of_faults(blank):
    report = blank.json("chaos --days 1000 --rate 3")
    assert len(report["faults"]) == pytest.approx(3000, rel=0.06)
