"""Chaos on a fleet: its faults against the trace and published figures, and its account."""

import json
import math
from collections import Counter, defaultdict

import pytest

from npucli.catalog import presets
from npucli.drills.chaos import fault_mix
from npucli.units import DAY, HOUR
from tests.browser import open_page
from tests.faces.shell.nodes import require_sandbox
from tests.support import reference

SERVER = presets.define(presets.load_preset())


def recorded_faults():
    """The real trace as (node, start, end, class), in days."""
    path = reference("cluster", "infinitehbd-trace", "fault_trace.json")
    begun, faults = defaultdict(list), []
    for event in json.loads(path.read_text()):
        key = event["node_id"], *event["fault_type"].values()
        if event["event_type"] == "fault_start":
            begun[key].append(event["event_time"])
        else:
            faults.append((key[0], begun[key].pop(0), event["event_time"], key[2]))
    return path, faults


def test_the_shipped_figures_are_the_traces():
    fleet, (_, faults) = fault_mix.load_mix().fleet, recorded_faults()
    counts = Counter()
    for entry in fleet.entry:
        counts[entry.group] += entry.count
    assert counts == Counter(group for *_, group in faults)
    mean_h = 24 * sum(end - start for _, start, end, _ in faults) / len(faults)
    assert sum(fleet.delays_h) / len(fleet.delays_h) == pytest.approx(mean_h, rel=0.02)


@pytest.mark.slow
def test_a_replay_gives_the_traces_faults_and_downtime(blank):
    path, faults = recorded_faults()
    report = blank.json("chaos --nodes 400 --trace", path)
    assert len(report["faults"]) == len(faults) == 584 and not report["unknown_kinds"]
    hours = 24 * sum(end - start for _, start, end, _ in faults)
    assert report["node_downtime_hours"] == pytest.approx(hours, rel=0.02)
    assert Counter(f["recorded_node"] for f in report["faults"]) == Counter(f[0] for f in faults)


def worst_share(strikes, nodes):
    worst = Counter(strike.node for strike in strikes).most_common(nodes // 20)
    return sum(count for _, count in worst) / len(strikes)


def together_share(strikes):
    """Of the faults, those that follow one of the same cause within an hour."""
    last, near = {}, 0
    for strike in strikes:
        near += strike.time_us - last.get(strike.cause, -DAY) < HOUR
        last[strike.cause] = strike.time_us
    return near / len(strikes)


def test_drawn_faults_have_the_traces_lemons_and_clusters_unless_independent():
    """In the trace 20 of 400 nodes have 24% of the 584 faults, and 19% follow another."""
    years = [presets.define(presets.load_preset(), seed) for seed in range(8)]
    for independent, lemons, together in ((False, 0.24, 0.2), (True, 0.16, 0.01)):
        runs = [
            fault_mix.draw_for_fleet([year] * 400, 348 * DAY, 584 / 348, independent=independent)
            for year in years
        ]
        assert sum(map(len, runs)) / 8 == pytest.approx(584, rel=0.06)
        assert sum(worst_share(run, 400) for run in runs) / 8 == pytest.approx(lemons, abs=0.025)
        assert sum(map(together_share, runs)) / 8 == pytest.approx(together, abs=0.03)


def test_a_small_fleet_has_the_same_rate():
    strikes = fault_mix.draw_for_fleet([SERVER] * 3, 1000 * DAY, 2)
    assert len(strikes) == pytest.approx(2000, rel=0.07)


@pytest.mark.slow
def test_metas_rate_is_the_rate_that_a_long_run_shows(blank):
    report = blank.json("chaos --nodes 400 --days 500 --rate 2.6 --spares 40")
    assert 1000 * len(report["faults"]) / (400 * 500) == pytest.approx(6.5, rel=0.1)
    # The jobs meet them too, but for those of a cluster that one outage covers.
    outages = 1000 * report["recovery"]["outages"] / (360 * 500)
    assert outages == pytest.approx(6.5, rel=0.1)


@pytest.mark.slow
def test_the_best_checkpoint_interval_is_young_and_dalys(blank):
    fleet = "--nodes 88 --spares 24 --job-nodes 64 --rate 1.76 --independent --days 500"
    sweep = "--checkpoint-time 10m --checkpoint-interval 70m,95m,125m,165m,215m,285m --seeds 2"
    found = blank.json(f"chaos {fleet} {sweep}")
    [best] = [each for each in found["alternatives"] if each["name"] == found["best"]]
    between_failures_s, saving_s = 86400 / (1.76 * 64 / 88), 600
    young_s = math.sqrt(2 * saving_s * between_failures_s)
    for optimum_s in (young_s, young_s - saving_s):
        assert best["checkpoint_interval_s"] == pytest.approx(optimum_s, rel=0.2)


@pytest.fixture
def one_fault(tmp_path):
    path = tmp_path / "faults.csv"
    path.write_text("node,start_hours,end_hours,kind\nnode-1,2.5,8.5,node-down\n")
    return f"chaos --nodes 5 --days 1 --checkpoint-time 0 --trace {path}"


def test_the_account_of_one_fault_with_a_spare_and_without(blank, one_fault):
    report = blank.json(f"{one_fault} --spares 1")
    minutes = {use: round(share * 1440) for use, share in report["time_shares"].items() if share}
    # Half an hour since the checkpoint, the scheduler's minute, and ten to load.
    assert minutes == {"useful": 1399, "redone": 30, "restarting": 11}
    assert report["fleet_useful_share"] == pytest.approx(0.8 * 1399 / 1440, abs=1e-5)
    assert (report["spares_used"], report["node_downtime_hours"]) == (1, 6)
    assert report["faults"][0]["cured_after_s"] == 6 * 3600 and not report["repairs"]["tickets"]
    short = blank.json(f"{one_fault} --spares 0")
    assert round(short["time_shares"]["waiting_for_nodes"] * 1440) == 359


def test_the_crew_brings_nodes_back_and_nobody_else_does(blank):
    run = "chaos --nodes 12 --spares 2 --days 120 --rate 0.25 --seed 3"
    tended, alone = blank.json(run), blank.json(f"{run} --runbook none")
    assert tended == blank.json(run) and sum(tended["time_shares"].values()) == pytest.approx(
        1, 1e-4
    )
    struck = [[(f["time"], f["node"], f["kind"]) for f in r["faults"]] for r in (tended, alone)]
    assert struck[0] == struck[1] and not alone["repairs"]["tickets"]
    assert tended["useful_share"] > 1.5 * alone["useful_share"]
    assert tended["repairs"]["parts"] and tended["repairs"]["no_fault_found"]
    bare = blank.json(f"{run} --parts 0")
    assert (
        not bare["repairs"]["parts"] and bare["repairs"]["unclosed"] > tended["repairs"]["unclosed"]
    )


def test_a_comparison_is_the_single_runs_side_by_side(blank):
    run = "chaos --nodes 8 --days 60 --rate 0.2"
    found = blank.json(f"{run} --spares 0,2 --seeds 2 --jobs 2")
    assert [each["name"] for each in found["alternatives"]] == ["0 spares", "2 spares"]
    singles = [blank.json(f"{run} --spares 2 --seed {seed}") for seed in (0, 1)]
    share = found["alternatives"][1]["fleet_useful_share"]
    assert share["values"] == [single["fleet_useful_share"] for single in singles]
    assert share["stdev"] == pytest.approx((share["most"] - share["least"]) / 2**0.5, abs=1e-5)
    assert found["enough_spares"] == 2 and found["faults"] == [len(s["faults"]) for s in singles]


@pytest.mark.slow
def test_a_script_that_drains_and_tickets_is_compared_with_the_crew(blank, tmp_path, monkeypatch):
    require_sandbox()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "drain.sh").write_text(
        "for node in $(npu nodes --unhealthy --schedulable --names); do\n"
        '  npu nodes drain --node "$node" --yes && npu ticket open --node "$node" unhealthy\n'
        "done\n"
    )
    (tmp_path / "faults.csv").write_text("node,start,end,kind\nnode-1,1h,20h,link-down\n")
    run = "chaos --nodes 4 --trace faults.csv"
    report = blank.json(f"{run} -- sh drain.sh")
    assert report["script_calls"]
    assert report["repairs"]["tickets"] == report["spares_used"] == 1
    found = blank.json(f"{run} --seeds 1 --runbook crew --runbook 'sh drain.sh'")
    assert found["alternatives"][1]["useful_share"]["mean"] == report["useful_share"]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["310p3-duo --nodes 6", "a3 --nodes 6", "a2-16"])
def test_every_kind_of_fleet_lives_through_a_storm(blank, preset):
    report = blank.json(f"chaos --days 400 --rate 0.5 --spares 3 --preset {preset}")
    assert report["repairs"]["unclosed"] < 12 and report["nodes_out"]["mean"] < 5


@pytest.mark.parametrize(
    "options",
    ["--spares 1", "--nodes 4 --spares 4", "--nodes 4 --job-nodes 4", "--nodes 2 --spares x",
     "--nodes 2 --checkpoint-interval 1h,0", "--runbook ''", "--runbook '\"'", "--trace none.csv",
     "--nodes 2 --runbook crew --timeout 5s", "--nodes 20000 --days 3650"],
)  # fmt: skip
def test_bad_options_are_refused(blank, options):
    blank.fails(2, f"chaos {options}")


@pytest.mark.external
def test_the_pages_draw_the_figures_and_keep_a_records_text_as_text(blank, tmp_path):
    trace, page_file, mean = tmp_path / "faults.csv", tmp_path / "page.html", "<img src=x>"
    trace.write_text(f"node,start,end,kind\n{mean},1h,5h,{mean}\n")
    report = blank.json(f"chaos --nodes 3 --trace {trace} --html {page_file}")
    with open_page(page_file) as page:
        assert f"{report['useful_share']:.2%}" in page.inner_text("h1")
        assert page.locator("svg").count() == 5 and not page.locator("img").count()
        assert mean in page.text_content("#lemons") and mean in page.text_content("#causes")
    blank.ok(f"chaos --nodes 3 --trace {trace} --spares 0,1 --seeds 2 --jobs 1 --html {page_file}")
    with open_page(page_file) as page:
        assert page.locator("#spread circle").count() == 4


def test_a_crash_loop_that_nobody_ends_slows_down(blank, tmp_path):
    (path := tmp_path / "faults.csv").write_text("node,start,end,kind\nnode-1,1h,10d,nan-loss\n")
    [job] = blank.json(f"chaos --nodes 2 --spares 0 --runbook none --trace {path}")["jobs"]
    assert 30 < job["restarts"] < 50 and 0.03 < job["useful_share"] < 0.1


def test_a_users_own_mixed_cluster_keeps_its_names_and_has_spares_of_each_kind(blank, tmp_path):
    (lab := tmp_path / "lab.toml").write_text(
        'name = "lab"\n[[group]]\nnames = "new[1-6]"\ndevices = 2\n'
        '[[group]]\npreset = "910b1"\nnames = "old[1-3]"\ndevices = 4\n'
    )
    (trace := tmp_path / "faults.csv").write_text(
        "node,start,end,kind,device\nOLD2,1h,9h,card-drop,3\nnew5,2h,9h,card-drop,\n"
    )
    report = blank.json(f"chaos --preset {lab} --spares 3 --trace {trace}")
    assert [fault["node"] for fault in report["faults"]] == ["old2", "new5"]
    assert report["server"] == "lab" and [job["nodes"] for job in report["jobs"]] == [2, 4]
    # new5 is a spare, and old3 stands in for old2.
    assert report["spares_used"] == 1 and not report["time_shares"]["waiting_for_nodes"]
    assert report["fleet_useful_share"] == pytest.approx(report["useful_share"] * 16 / 24, abs=1e-5)
    drawn = blank.json(f"chaos --preset {lab} --days 20 --rate 1")["faults"]
    assert {fault["node"][:3] for fault in drawn if fault["device"] > 1} == {"old"}
