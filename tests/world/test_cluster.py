"""A world of several nodes, through the command line and Python."""

import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import npucli
from npucli import nodesets
from npucli.errors import BadInput
from npucli.store import database
from tests.support import Npu

pytestmark = pytest.mark.both_ends


@pytest.fixture
def cluster(npu):
    npu.json("init --nodes 4 --clock manual --yes")
    return npu


def node(npu, name):
    return next(row for row in npu.json("nodes")["nodes"] if row["name"] == name)


def test_a_fault_shows_on_its_node_alone_and_the_worst_comes_first(cluster, npu):
    cluster.ok("inject fw-hang -i 1 --node node-2")
    listed = cluster.json("nodes")["nodes"]
    assert [row["name"] for row in listed] == ["node-0", "node-1", "node-2", "node-3"]
    assert [row["devices_healthy"] for row in listed] == [8, 8, 7, 8]
    assert cluster.json("info")["nodes"][0]["name"] == "node-2"
    assert cluster.json("top")["nodes"][0]["name"] == "node-2"
    assert cluster.ok("nodes --unhealthy --names") == "node-2\n"
    assert [(e["node"], e["device"]) for e in cluster.json("errors")["errors"]] == [("node-2", 1)]
    verdict = cluster("health --json")
    assert (verdict.exit_code, verdict.json["device_count"]) == (1, 32)
    assert verdict.json["reason"].startswith("node-2 device 1")
    assert cluster("health --node node-[0-1],node-3").exit_code == 0
    cluster.ok("reset -i 1 --node node-2 --yes")
    assert cluster("health").exit_code == 0


@pytest.mark.parametrize(
    "command",
    [
        "reset -i 0 --yes",
        "reboot --yes",
        "inject overheat -i 0",
        "set ecc off -i 0",
        "nodes cordon",
    ],
)
def test_a_command_that_disrupts_needs_its_node_said(cluster, npu, command):
    assert cluster.fails(2, command)["code"] == "node_needed"
    assert cluster.fails(3, f"{command} --node node-9")["code"] == "no_such_node"
    cluster.ok(f"{command} --node node-[1-2]")
    acted = {entry["node"] for entry in cluster.json("log")["entries"]}
    assert acted == {None, "node-1", "node-2"}


def test_a_hint_names_the_node_that_it_is_about(cluster, npu):
    cluster.ok("isolate -i 3 --node node-1")
    assert "-i 3 --node node-1`" in cluster.fails(5, "alloc 1M -i 3 --node node-1")["hint"]


def test_npu_node_is_the_default_and_a_handle_needs_no_node(cluster, npu, monkeypatch):
    monkeypatch.setenv("NPU_NODE", "node-3")
    buffer = cluster.json("alloc 1G")
    assert (buffer["node"], cluster.json("info")["server"]["node"]) == ("node-3", "node-3")
    monkeypatch.delenv("NPU_NODE")
    assert (
        node(cluster, "node-3")["memory_used_bytes"] > node(cluster, "node-0")["memory_used_bytes"]
    )
    assert cluster.json("free", buffer["handle"])["freed"] == [buffer]


def test_a_job_spans_nodes_and_waits_for_its_slowest_rank(cluster, npu):
    cluster.ok("nodes cordon --node node-1")
    job = cluster.json("job start wide --nodes 3")
    assert (job["nodes"], job["virtual"]) == (["node-0", "node-2", "node-3"], True)
    cluster.ok("set power-cap 200 -i 5 --node node-3")
    assert cluster.job("wide")["steps_per_s"] < job["steps_per_s"]
    cluster.ok("inject aicore-timeout -i 2 --node node-2")
    cluster.ok("clock advance 3m")
    assert cluster.job("wide")["state"] != "running"
    first = next(
        line for line in cluster.json("job logs wide")["lines"] if line["level"] == "ERROR"
    )
    assert (first["node"], first["device"], first["rank"]) == ("node-2", 2, 10)
    assert cluster.json("check")["problems"] == []


def test_draining_and_power(cluster, npu):
    cluster.ok("job start small --node node-1")
    cluster.ok("nodes drain --node node-1 --yes")
    assert (cluster.job("small")["state"], node(cluster, "node-1")["schedulable"]) == (
        "killed",
        False,
    )
    assert cluster.fails(5, "job restart small")["code"] == "node_cordoned"
    assert cluster.json("job restart small --to node-2")["nodes"] == ["node-2"]
    cluster.ok("inject card-drop -i 0 --node node-1")
    assert cluster.json("nodes power off --node node-1 --yes")["nodes"][0]["state"] == "off"
    assert cluster.fails(5, "alloc 1M --node node-1")["code"] == "device_off"
    cluster.ok("nodes power on --node node-1")
    cluster.ok("nodes uncordon --node node-1")
    mended = node(cluster, "node-1") | {"name": "node-0", "number": 0, "errors": 0}
    assert mended == node(cluster, "node-0")


def test_serial_numbers_and_pids_are_unique(blank):
    blank.ok("init --nodes 40 --busy --clock manual")
    with blank.server() as server:
        devices = [
            d for name in server.nodes.select() for d in server.on(name).devices.info().devices
        ]
        jobs = server.jobs.query().jobs
    assert len({device.serial_number for device in devices}) == 320
    assert len({job.pid for job in jobs}) == len(jobs) == 160


def test_the_first_node_draws_as_a_lone_server_and_the_others_differently(blank, tmp_path):
    lone = Npu(tmp_path / "lone.db")
    lone.ok("init --clock manual --seed 3")
    blank.ok("init --nodes 2 --clock manual --seed 3")
    maps = []
    for npu, name in ((lone, "node-0"), (blank, "node-0"), (blank, "node-1")):
        npu.ok(f"inject ecc-uncorrectable -i 1 --node {name}")
        maps.append(npu.json(f"mem map -i 1 --node {name}"))
    assert maps[0] == maps[1] != maps[2]


def test_a_cluster_file_has_groups_of_unlike_nodes(blank, tmp_path):
    file = tmp_path / "lab.toml"
    file.write_text('[[group]]\nnodes = 2\n[[group]]\npreset = "310p3"\nnames = "edge[08-10]"\n')
    rows = sorted(blank.json("init --config", file)["nodes"], key=lambda row: row["number"])
    assert [row["name"] for row in rows] == ["node-0", "node-1", "edge08", "edge09", "edge10"]
    assert blank.json("info --node EDGE09")["server"]["chip"] == "310P3"
    file.write_text('[[group]]\nnodes = 2\n[[group]]\nnames = "node-1"\n')
    assert "more than one node" in blank.fails(2, "init --yes --config", file)["message"]


def test_too_many_nodes_are_refused_at_once(blank, tmp_path):
    blank.fails(2, f"init --nodes {nodesets.MAX_NODES + 1}")
    file = tmp_path / "huge.toml"
    file.write_text(f"[[group]]\nnodes = {nodesets.MAX_NODES}\n" * 2)
    assert blank.fails(2, "init --config", file)["code"] == "too_many_nodes"
    assert not blank.state.exists()


def test_a_snapshot_keeps_every_node(blank):
    blank.ok("init --nodes 3 --busy --clock manual")
    blank.ok("inject overheat -i 0 --node node-2 --after 1h")
    blank.ok("snapshot save three")
    blank.ok("init --yes")
    blank.ok("snapshot restore three --yes")
    blank.ok("clock advance 2h")
    assert blank.ok("nodes --unhealthy --names") == "node-2\n"


def test_python_names_a_node(blank):
    blank.ok("init --nodes 3 --clock manual")
    with npucli.open_server(blank.state, node="node-1") as server:
        server.faults.inject("fw-hang", 0)
        assert server.health.verdict().verdict != "OK"
        assert server.on("node-2").health.verdict().verdict == "OK"
        assert server.on("all").nodes.select() == ["node-0", "node-1", "node-2"]


def test_a_cluster_stays_on_one_screen(blank):
    blank.ok("init --nodes 200 --devices 1 --clock manual")
    for number in range(0, 200, 4):
        blank.ok(f"nodes cordon --node node-{number} --reason r{number}")
    blank.ok("inject fw-hang -i 0 --node node-[100-199]")
    for command in ("info", "errors", "top"):
        assert len(blank.ok(command).splitlines()) < 40, command


COMMANDS = [
    "info",
    "alloc 1M",
    "errors",
    "health",
    "log",
    "job list",
    "set power-cap 200 -i 1",
    "inject overheat -i 2",
    "inject link-flap -i 3 --after 1d",
    "reset -i 0 --force --yes",
]


def steps_of_sqlite(npu, monkeypatch):
    """By command: the instructions that SQLite ran, which grow with every row that it visits."""
    steps, connect = dict.fromkeys(COMMANDS, 0), database._connect

    def count():
        steps[command] += 1

    def counting(*arguments):
        (connection := connect(*arguments)).set_progress_handler(count, 1)
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(database, "_connect", counting)
        for command in COMMANDS:
            npu.ok(f"{command} --node node-1")
    return steps


def test_a_command_touches_no_more_rows_in_a_larger_world(tmp_path, monkeypatch):
    steps = []
    for count in (3, 60):
        npu = Npu(tmp_path / f"{count}.db")
        npu.ok(f"init --nodes {count} --busy --clock manual")
        npu.ok("inject card-drop -i 7 --after 9d --node all")
        steps.append(steps_of_sqlite(npu, monkeypatch))
    few, many = steps
    assert all(few.values())
    assert {c: (few[c], many[c]) for c in COMMANDS if many[c] > 1.05 * few[c]} == {}


def test_a_read_that_cannot_write_copies_nothing_and_sees_the_present(blank, monkeypatch):
    blank.ok("init --nodes 3 --busy")
    blank.ok("clock set --speed 100000")
    blank.json("inject ecc-uncorrectable -i 7 --node node-1 --after 1s")
    monkeypatch.setattr(database.Database, "in_memory", None)
    with closing(sqlite3.connect(blank.state)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert [row["jobs"] for row in blank.json("nodes")["nodes"]] == [4, 3, 4]
        assert "page-retired" in {entry["name"] for entry in blank.json("log")["entries"]}
        assert writer.execute("SELECT * FROM blocks WHERE kind = 'retired'").fetchall() == []


NAMES = st.builds(
    str.__add__, st.sampled_from(["a", "a-", "b"]), st.text("0129", min_size=1, max_size=3)
)


@given(st.lists(NAMES, min_size=1, unique=True))
def test_a_set_of_nodes_reads_back(names):
    assert nodesets.expand(nodesets.compress(names)) == names


@given(st.text("ab-[],019 \n$", max_size=12))
def test_any_text_is_a_set_of_names_or_is_refused(text):
    try:
        names = nodesets.expand(text)
    except BadInput:
        return
    assert names and all(name.replace("-", "").isalnum() for name in names)


def test_a_snapshot_is_never_of_one_node(blank):
    blank.ok("init --nodes 2 --clock manual")
    blank.ok("snapshot save start")
    blank.ok("nodes cordon --node 0")
    blank.fails(2, "snapshot restore start --yes --node 1")
    assert blank.ok("nodes --schedulable --names").split() == ["node-1"]


@pytest.mark.parametrize("line", ["chaos --days 1", "drill run false-alarm --solution"])
def test_a_private_world_has_no_node_to_choose(blank, line):
    assert "--node" in blank.fails(2, f"{line} --node 4")["message"]


def test_a_view_of_the_first_node_says_so(blank):
    blank.ok("init --nodes 2 --clock manual")
    assert "node-0" in blank("mem list").stderr
    assert not blank("mem map --node 1").stderr


def test_a_large_fabric_is_short_and_leads_with_what_differs(blank):
    blank.ok("init --nodes 400 --clock manual")
    blank.ok("inject switch-down --switch leaf-70")
    lines = blank.ok("fabric").splitlines()
    assert lines[2].split()[:2] == ["leaf-70", "down"]
    assert len(lines) < 15


@pytest.mark.parametrize("cap", [None, 200])
def test_a_nodes_summary_stays_true_while_a_chip_heats_or_cools(blank, cap):
    blank.ok("init --nodes 2 --busy --clock manual")
    blank.ok(f"inject overheat --variant {'inlet' if cap else 'fan'} -i 0 --node 1")
    if cap:
        blank.ok("clock advance 20m")
        blank.ok(f"set power-cap {cap} -i 0 --node 1")
    for _ in range(12):
        blank.ok("clock advance 15s")
        assert blank.json("check")["problems"] == []
