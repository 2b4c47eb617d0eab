"""`npu rollout`."""

import pytest

FIRMWARE = "rollout --firmware 7.7.0.9.220 --node all --yes --batch-size 3"


def results(report):
    return [node["result"] for node in report["nodes"]]


def cordons(npu):
    return {n["name"]: n["cordon_reason"] for n in npu.json("nodes")["nodes"] if n["cordon_reason"]}


def firmware(npu, node):
    return {d["firmware_version"] for d in npu.json(f"info --node {node}")["devices"]}


@pytest.mark.both_ends
def test_it_halts_at_a_failure_and_goes_on_from_there(npu):
    npu.ok("init --nodes 8 --devices 2 --clock manual --yes")
    npu.ok("nodes cordon --node node-1 --reason mine")
    npu.ok("inject fw-load-failure -i 1 --node node-2")
    halted = npu(f"--json {FIRMWARE}")
    assert halted.exit_code == 1
    assert results(halted.json) == ["updated"] * 2 + ["failed", "updated"] + ["not-reached"] * 4
    assert [node["batch"] for node in halted.json["nodes"]] == [1, 2, 2, 2, 3, 3, 3, 4]
    assert (firmware(npu, 3), firmware(npu, 4)) == ({"7.7.0.9.220"}, {"7.8.0.6.201"})
    assert cordons(npu).keys() == {"node-1", "node-2"}
    assert results(npu.json(FIRMWARE)) == ["current"] * 2 + ["updated", "current"] + ["updated"] * 4
    assert cordons(npu) == {"node-1": "mine"}


def test_the_canary_keeps_a_driver_that_does_not_fit_from_the_rest(make):
    npu = make(8)
    done = npu("--json rollout --driver-version 23.0.0 --node all --yes")
    assert results(done.json) == ["failed"] + ["not-reached"] * 7
    assert npu.json("health --node 'node-[1-7]'")["verdict"] == "OK"


def test_a_fault_that_comes_while_a_batch_soaks_halts_it(make):
    npu = make(8)
    npu.ok("inject fw-hang -i 0 --node node-0 --after 20m")
    assert results(npu(f"--json {FIRMWARE} --soak 30m").json)[:2] == ["failed", "not-reached"]


def test_jobs_are_ended_only_by_force_and_nodes_must_be_named(make):
    npu = make(8)
    npu.ok("job start mine --node node-6")
    assert "node-6" in npu.fails(5, FIRMWARE)["message"]
    assert npu.fails(2, "rollout --driver-version 26.1.1 --yes")["code"] == "node_needed"
    npu.fails(2, "rollout --node all --yes")
    assert (firmware(npu, 0), cordons(npu)) == ({"7.8.0.6.201"}, {})
    assert npu.json(f"{FIRMWARE} --force")["completed"]
    assert npu.job("mine")["state"] == "killed"
