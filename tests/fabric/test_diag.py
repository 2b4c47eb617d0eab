"""`npu diag` across nodes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npucli.catalog.topology import Topology
from npucli.world.bisection import Search
from npucli.world.trials import Trial


def suspects(npu, options=""):
    done = npu(f"--json diag {options}")
    found = done.json["across"]["suspects"]
    assert done.exit_code == 1 or not found
    return {each["name"]: each["devices"] for each in found}


@pytest.mark.parametrize(
    ("faults", "found"),
    [
        ([], {}),
        (["slow-chip -i 1 --node node-5"], {"node-5": [1]}),
        (["nan-loss -i 0 --node node-11"], {"node-11": [0]}),
        (["pause-storm -i 1 --node node-6"], {"node-6": []}),
        (["tls-mismatch --node node-4,node-5"], {"node-4": [], "node-5": []}),
        (["disk-full --node node-3"], {"node-3": [0, 1]}),
        (["cann-mismatch --node node-0"], {"node-0": []}),
        (
            ["mtu-mismatch --node node-9", "kernel-update --node node-2"],
            {"node-2": [0, 1], "node-9": []},
        ),
        (["switch-down --switch leaf-1"], {"leaf-1": []}),
        (["uneven-uplinks --switch leaf-2"], {"leaf-2": []}),
        (
            ["uneven-uplinks --switch leaf-0", "slow-chip -i 0 --node node-7"],
            {"leaf-0": [], "node-7": [0]},
        ),
        (["switch-down --switch spine-0"], {"spines": []}),
        (["switch-down --switch spine-0", "switch-down --switch spine-1"], {"spines": []}),
        (["rack-power --rack rack-2"], {"rack-2": []}),
    ],
    ids=str,
)
def test_it_names_what_is_at_fault(make, faults, found):
    npu = make(12)
    for fault in faults:
        npu.ok(f"inject {fault}")
    assert suspects(npu) == found


def test_a_short_trial_misses_a_rare_nan_and_one_node_misses_a_setting(make):
    npu = make(8)
    npu.ok("inject nan-loss -i 0 --node node-1")
    assert suspects(npu, "--level 2") == {}
    npu.ok("inject tls-mismatch --node node-2")
    assert npu.json("diag --node node-2")["across"] is None
    assert suspects(npu, "--node node-2,node-3") == {"node-[2-3]": []}
    assert "Suspect node-2: EI0016" in npu("diag").stdout


@given(st.integers(9, 200), st.data())
def test_the_search_finds_any_few_bad_nodes_from_the_trials_alone(count, data):
    nodes = st.sets(st.integers(0, count - 1), max_size=2)
    bad_alone, bad_in_company = data.draw(nodes), data.draw(nodes)

    def run(group):
        fails = bad_alone & {*group} or (group[1:] and bad_in_company & {*group})
        return Trial("stuck" if fails else "pass", "")

    search = Search(run, Topology())
    found = {node for suspect in search.suspects(range(count)) for node in suspect.nodes}
    assert found == bad_alone | bad_in_company
    assert len(search.trials) <= 1 + 30 * len(found)


@pytest.mark.parametrize(
    ("fault", "name"),
    [("uneven-uplinks --switch leaf-1", "leaf-1"), ("switch-down --switch spine-1", "spines")],
)
def test_two_leaves_are_enough_to_tell_a_leaf_from_a_spine(make, fault, name):
    npu = make(8)
    npu.ok(f"inject {fault}")
    assert suspects(npu) == {name: []}


def cluster_of(npu, tmp_path, fabric, group):
    (path := tmp_path / "lab.toml").write_text(f"[fabric]\n{fabric}\n[[group]]\n{group}\n")
    npu.ok("init --clock manual --config", path)
    return npu


def test_short_uplinks_do_not_hide_a_slow_port(blank, tmp_path):
    npu = cluster_of(blank, tmp_path, "oversubscription = 2", "nodes = 12\ndevices = 2")
    assert suspects(npu) == {}
    npu.ok("inject mtu-mismatch --node node-9")
    assert suspects(npu) == {"node-9": []}


def test_a_super_pods_plane_slows_its_jobs_alone_and_is_found_and_ticketed(blank, tmp_path):
    npu = cluster_of(blank, tmp_path, "nodes_per_pod = 4", 'preset = "a3"\nnodes = 8\ndevices = 2')
    for name in ("a", "b"):
        npu.ok(f"job start {name} --nodes 4")
    assert "--switch pod-1" in npu.ok("inject switch-down --switch pod-1")
    assert npu.job("a")["steps_per_s"] == 2 > npu.job("b")["steps_per_s"]
    assert [pod["state"] for pod in npu.json("fabric")["pods"]] == ["up", "degraded"]
    assert suspects(npu) == {"pod-1": []}
    npu.ok("ticket open --switch pod-1 slow")
    npu.ok("clock advance 5h")
    assert npu.job("b")["steps_per_s"] == 2
