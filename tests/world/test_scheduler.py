"""The scheduler: its queue, its restarts, and what they cost a job."""

import pytest


@pytest.fixture
def cluster(blank):
    blank.ok("init --nodes 6 --devices 2 --clock manual")
    return blank


def processes(cluster):
    return [node["jobs"] for node in cluster.json("nodes")["nodes"]]


def test_a_job_waits_until_all_of_its_ranks_can_start(cluster):
    cluster.ok("job start first --nodes 4 --steps 120")
    assert "queued" in cluster.ok("job start second --nodes 3")
    cluster.ok("job start third --nodes 3")
    assert processes(cluster) == [1, 1, 1, 1, 0, 0] and cluster.job("second")["nodes"] == []
    assert "second waits" in cluster.ok("job list") and "no place" in cluster.ok("job logs second")
    assert cluster("job start second").exit_code and cluster("job restart second").exit_code
    assert cluster("job start fourth --nodes 3 --no-queue").exit_code
    cluster.ok("job kill third")
    cluster.ok("clock advance 2m")
    second = cluster.job("second")
    assert (second["state"], second["step"], second["restarts"]) == ("running", 120, 0)
    assert cluster.job("third")["state"] == "killed" and sum(processes(cluster)) == 3


@pytest.mark.parametrize("options", ["--nodes 7", "--nodes 2 --memory 65G"])
def test_a_job_that_could_never_start_does_not_queue(cluster, options):
    assert cluster(f"job start big {options}").exit_code
    assert cluster.json("job list")["jobs"] == []


@pytest.mark.parametrize("recovery", ["job", "node"])
def test_a_restart_on_a_spare_costs_the_work_since_the_checkpoint_and_its_own_time(
    cluster, recovery
):
    costs = "--rate 1 --checkpoint-every 900 --checkpoint-time 100s --restart-time 10m"
    cluster.ok(f"job start llama --nodes 4 {costs} --recovery {recovery}")
    cluster.ok("clock advance 2500s")
    assert cluster.job("llama")["checkpoint_step"] == 1800
    cluster.ok("inject card-drop -i 1 --node node-2")
    # Two minutes for the collective to time out, and one for the scheduler.
    cluster.ok("clock advance 179s")
    assert cluster.job("llama")["awaits"] == "restart"
    assert sum(processes(cluster)) == {"job": 0, "node": 3}[recovery]
    cluster.ok("clock advance 601s")
    job = cluster.job("llama")
    assert job["nodes"] == ["node-0", "node-1", "node-4", "node-3"]
    assert (job["state"], job["step"], job["restarts"]) == ("running", 1800, 1)
    cluster.ok("clock advance 1001s")
    assert cluster.job("llama")["checkpoint_step"] == 2700
    cluster.ok("check")


def test_retries_end_without_progress_and_at_an_operators_kill(cluster):
    cluster.ok("job start doomed --nodes 3")
    cluster.ok("job start unwanted --nodes 3")
    cluster.ok("job kill unwanted")
    cluster.ok("inject disk-full --node node-0")
    cluster.ok("clock advance 1d")
    jobs = [(job["state"], job["restarts"]) for job in cluster.json("job list")["jobs"]]
    assert jobs == [("failed", 3), ("killed", 0)]


def test_two_jobs_that_each_lack_a_node_do_not_keep_each_other_waiting(cluster):
    for name in ("older", "younger"):
        cluster.ok(f"job start {name} --nodes 3 --recovery node")
    lost = [cluster.job(name)["nodes"][0] for name in ("older", "younger")]
    cluster.ok(f"nodes drain --node {','.join(lost)} --yes")
    cluster.ok("clock advance 10m")
    assert cluster.job("older")["state"] == "running"
    assert cluster.job("younger")["awaits"] == "nodes"
    cluster.ok("nodes uncordon --node all")
    assert processes(cluster) == [1] * 6
    cluster.ok("check")


def test_a_queued_job_does_not_take_the_nodes_of_one_that_is_about_to_restart(cluster):
    cluster.ok("job start older --nodes 4")
    cluster.ok("job start younger --nodes 4")
    cluster.ok("nodes drain --node node-0 --yes")
    cluster.ok("clock advance 2m")
    assert [job["state"] for job in cluster.json("job list")["jobs"]] == ["running", "queued"]
    cluster.ok("nodes drain --node node-1 --yes")
    cluster.ok("job kill older")
    assert [job["state"] for job in cluster.json("job list")["jobs"]] == ["killed", "running"]
