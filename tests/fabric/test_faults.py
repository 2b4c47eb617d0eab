"""Each fault of a cluster hurts a job, outlasts the tempting wrong action, and has its cure."""

import re

import pytest

from npucli.catalog.faults import load_fault
from npucli.catalog.shipped import shipped_names

AT = "--node node-5"
LEAF = "--node 'node-[4-7]'"
RESET, REBOOT = f"reset -i all {AT} --yes --force", f"reboot {AT} --yes"
# How it is injected, what becomes of a job on all the nodes, and what does not cure it.
CASES = [
    ("switch-down --switch leaf-1", "failed", f"repair link -i all {LEAF}"),
    ("switch-down --switch spine-1", "slow", "repair switch --switch leaf-1"),
    (f"dirty-fibre -i 1 {AT}", "slow", f"repair link -i 1 {AT}"),
    (f"pause-storm -i 1 {AT}", "slow", "repair switch --switch leaf-1"),
    ("uneven-uplinks --switch leaf-1", "slow", f"reboot {LEAF} --yes"),
    (f"tls-mismatch {AT}", "failed", REBOOT),
    (f"netdetect-mismatch {AT}", "failed", f"repair optic -i all {AT}"),
    (f"mtu-mismatch {AT}", "slow", REBOOT),
    (f"rank-table-mismatch -i 1 {AT}", "failed", RESET),
    (f"cann-mismatch {AT}", "failed", REBOOT),
    (f"pcie-degraded -i 1 {AT}", "slow", RESET),
    (f"slow-chip -i 1 {AT}", "slow", REBOOT),
    (f"link-degraded --variant hccs -i 1 {AT}", "slow", f"repair link -i 1 {AT}"),
    ("hot-rack --rack rack-1", "slow", f"repair fan -i all {LEAF}"),
    ("rack-power --rack rack-1", "failed", f"repair board {AT} --yes"),
    (f"node-down {AT}", "failed", "repair power --rack rack-1"),
    (f"kernel-update {AT}", "failed", REBOOT),
    (f"host-oom {AT}", "failed", RESET),
    (f"disk-full {AT}", "failed", REBOOT),
    (f"disk-full --variant inodes {AT}", "failed", REBOOT),
    ("checkpoint-stall", "stalled", REBOOT),
    (f"silent-hang -i 1 {AT}", "hung", f"repair link -i all {AT}"),
    (f"nan-loss -i 1 {AT}", "failed", REBOOT),
    (f"lemon-node {AT}", "failed", REBOOT),
]
START = "job start big --nodes 8 --node all"


def fate(npu, after="30m"):
    npu.ok(f"clock advance {after}")
    job = npu.job("big")
    return "slow" if 0 < job["steps_per_s"] < job["nominal_steps_per_s"] else job["state"]


def causes(npu):
    return [cause["kind"] for cause in npu.json("inject --active")["causes"]]


@pytest.mark.parametrize(("fault", "outcome", "in_vain"), CASES, ids=[c[0] for c in CASES])
def test_only_the_cure_that_inject_prints_ends_it(make, fault, outcome, in_vain):
    npu = make(8)
    npu.ok(START)
    said = npu.ok(f"inject {fault}")
    if "next starts" in said:
        assert fate(npu) == "running"
        npu.ok("job restart big")
    assert fate(npu) == outcome
    npu.ok(in_vain)
    assert causes(npu) == [fault.split()[0]]
    cure = re.search(r"^Cure .*?`npu (.*?)`", said, re.M)[1].replace("NAME", "big")
    if outcome == "slow":
        npu("job kill big")
    npu.ok(cure + " --yes" * bool(re.match("reset|reboot|repair", cure)))
    npu.ok("clock advance 3d")
    assert causes(npu) == []
    npu.ok("job restart big")
    assert fate(npu, "3h") == "running"


def test_every_fault_that_has_a_decoy_is_tried_here():
    kinds = {k for k in shipped_names("faults") if any(v.decoy for v in load_fault(k).variant)}
    assert kinds == {case[0].split()[0] for case in CASES} | {"hidden-tenant"}


def test_a_tenant_holds_memory_and_is_in_no_table(npu):
    npu.ok("inject hidden-tenant -i 0")
    assert "other-tenant" not in npu.ok("smi info")
    npu.fails(4, "job start mine --virtual")
    npu.ok("job kill other-tenant")
    npu.ok("job start mine --virtual")


def test_a_port_that_is_down_spares_the_jobs_inside_its_node(make):
    npu = make(8)
    npu.ok(f"job start big -i all {AT}")
    npu.ok("inject switch-down --switch leaf-1")
    assert fate(npu) == "running"


def test_a_dead_spine_spares_a_job_under_one_leaf_and_two_cut_the_leaves_apart(make):
    npu = make(8)
    npu.ok(f"job start near --nodes 4 {LEAF} -i 0")
    npu.ok(f"{START} -i 1")
    for spine in (0, 1):
        npu.ok(f"inject switch-down --switch spine-{spine}")
    assert (fate(npu), npu.job("near")["steps_per_s"]) == ("failed", 2)


def test_jobs_that_share_a_short_uplink_slow_each_other(make):
    npu = make(8)
    npu.ok("inject switch-down --switch spine-0")
    npu.ok("job start big --nodes 4 --node 'node-[0,1,4,5]'")
    assert fate(npu) == "running"
    npu.ok("job start other --nodes 4 --node 'node-[2,3,6,7]'")
    assert fate(npu) == "slow"
    npu.ok("job kill other")
    assert fate(npu) == "running"


def test_a_job_can_lose_its_only_node_under_a_congested_leaf(make):
    npu = make(8)
    npu.ok("inject switch-down --switch spine-0")
    npu.ok("job start big --nodes 5 --recovery node")
    npu.ok("nodes drain --node node-4 --yes")
    assert fate(npu) == "slow"
    assert "node-4" not in npu.job("big")["nodes"]


def test_a_super_pod_hides_dead_ports_until_a_job_leaves_it(blank, tmp_path):
    path = tmp_path / "pods.toml"
    path.write_text(
        '[fabric]\nnodes_per_pod = 2\n[[group]]\npreset = "a3"\nnodes = 4\ndevices = 2\n'
    )
    blank.ok("init --clock manual --config", path)
    blank.ok("job start inside --nodes 2 --node 'node-[0-1]' -i 0")
    blank.ok("job start big --nodes 2 --node 'node-[1-2]' -i 1")
    blank.ok("inject switch-down --switch leaf-0")
    assert (fate(blank), blank.job("inside")["state"]) == ("failed", "running")
    assert [pod["nodes"] for pod in blank.json("fabric")["pods"]][1] == ["node-2", "node-3"]


def test_jobs_go_on_when_the_storage_is_back(make):
    npu = make(8)
    npu.ok(START)
    npu.ok("inject checkpoint-stall --for 1h")
    assert (fate(npu), npu.job("big")["checkpoint_step"]) == ("stalled", 0)
    assert fate(npu, "31m") == "running"


def test_a_place_must_exist_be_said_and_fit_the_fault(make):
    npu = make(8)
    assert "leaf-0 to leaf-1" in npu.fails(3, "inject switch-down --switch leaf-2")["hint"]
    assert npu.fails(2, "inject switch-down")["code"] == "place_needed"
    npu.fails(2, "inject hot-rack --switch leaf-0")
    npu.fails(2, "inject overheat --rack rack-0")
    npu.fails(3, "repair switch --rack rack-0")
    npu.fails(2, "repair cooling --rack rack-0 -i 0")
    npu.fails(2, f"set port tsl=0 {AT}")
    assert causes(npu) == []
    assert len(npu.json("inject hot-rack --node all")["injected"]) == 2


def test_a_forecast_of_a_wide_fault_changes_nothing(make):
    npu = make(8)
    before = npu.json("info --node node-4")["devices"]
    npu.ok("inject hot-rack --rack rack-1 --after 1h")
    assert npu.json("info --node node-4")["devices"] == before


def test_health_sends_a_hot_rack_to_its_air_and_says_like_devices_once(make):
    npu = make(8)
    npu.ok(START)
    npu.ok("inject hot-rack --rack rack-1")
    npu.ok("clock advance 1h")
    assert "inlet air is 50 C" in (said := npu("health").stdout) and "repair fan" not in said
    assert re.search(r"node-\[4-7\] +0-1 +fail", npu("diag --level 1").stdout)
