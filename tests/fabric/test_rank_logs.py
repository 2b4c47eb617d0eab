"""Of all the ranks that report an error, `npu errors decode` names the one with the cause."""

import pytest

# What is injected on the last node of the job.
# The cause is on device 1, or with the first rank of the node, of its leaf or of its rack.
ON_DEVICE = [
    "ecc-uncorrectable", "aicore-timeout", "card-drop", "fw-hang", "power-fault", "overheat",
    "link-down", "job-crash", "zombie-process", "memory-leak", "rank-table-mismatch",
]  # fmt: skip
ON_NODE = [
    "tls-mismatch", "netdetect-mismatch", "cann-mismatch", "host-oom", "disk-full",
    "kernel-update", "node-down",
]  # fmt: skip
ON_FOUR_NODES = ["switch-down", "rack-power"]
SIZES = [(8, 2), pytest.param(64, 8, marks=pytest.mark.slow)]


def failed_job(npu, nodes, kind, folder):
    npu.ok(f"job start big --nodes {nodes} --node all")
    if "next starts" in npu.ok(f"inject {kind} -i 1 --node node-{nodes - 1}"):
        npu.ok("job restart big")
    npu.ok("clock advance 2h")
    assert npu.job("big")["state"] == "failed"
    npu.ok("job logs big -o", folder)
    return npu.json("errors decode", folder)


@pytest.mark.parametrize(("nodes", "devices"), SIZES)
@pytest.mark.parametrize("kind", ON_DEVICE + ON_NODE + ON_FOUR_NODES)
def test_the_guilty_rank_is_named(make, tmp_path, kind, nodes, devices):
    verdict = failed_job(make(nodes, devices), nodes, kind, tmp_path / "logs")
    first = (nodes - (4 if kind in ON_FOUR_NODES else 1)) * devices
    assert verdict["rank"] == first + (kind in ON_DEVICE), verdict["verdict"]


def test_a_lemon_is_named_by_one_of_its_ranks(make, tmp_path):
    assert failed_job(make(8), 8, "lemon-node", tmp_path / "logs")["rank"] in (14, 15)


def test_a_nan_that_every_rank_reports_is_blamed_on_none(make, tmp_path):
    npu = make(8)
    npu.ok("job start big --nodes 8 --node all")
    npu.ok("inject nan-loss -i 1 --node node-5")
    npu.ok("clock advance 10m")
    npu.ok("job logs big -o", tmp_path / "logs")
    verdict = npu.json("errors decode", tmp_path / "logs")
    assert verdict["rank"] is None and verdict["verdict"].startswith(
        "The loss or a gradient is NaN"
    )


def test_a_dead_node_is_named_by_a_job_that_went_on_without_it(make, tmp_path):
    npu = make(8)
    npu.ok("job start big --nodes 6 --recovery node")
    npu.ok("inject node-down --node node-2")
    npu.ok("clock advance 10m")
    npu.ok("job logs big -o", tmp_path / "logs")
    assert npu.json("errors decode", tmp_path / "logs")["rank"] == 4


def test_each_rank_has_its_own_log_also_after_the_job_has_moved(make, tmp_path):
    npu, folder = make(8), tmp_path / "logs"
    npu.ok("job start big --nodes 3 --node 'node-[0-2]'")
    npu.ok("inject fw-hang -i 1 --node node-1")
    npu.ok("clock advance 5m")
    lines = npu.json("job logs big")["lines"]
    assert [line["rank"] for line in lines if "EI0002" in line["message"]] == [0, 1, 2, 4, 5]
    npu.ok("job restart big --to node-0,node-7,node-2")
    npu.ok("job logs big -o", folder)
    assert "507010" in (folder / "node-1/rank-3/console.log").read_text()
    assert "EI0002" in (folder / "node-2/rank-4/console.log").read_text()
    assert "ERROR" not in (folder / "node-7/rank-3/console.log").read_text()
    assert npu.json("errors decode", folder)["rank"] == 3
    assert npu.fails(2, "job logs big -o", folder)["code"] == "name_taken"
