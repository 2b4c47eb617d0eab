"""Drills on several nodes, and tickets in any drill."""

import pytest

from npucli.catalog.toml import Document
from npucli.drills.runbook import runner
from npucli.drills.scenario.plan import Drill
from npucli.errors import BadInput
from tests.drills.playing import criterion, failed, play, start

DRAIN = "nodes drain --node {node} --yes"
TICKET = "ticket open -i {d} broken"

SOUND = [
    ("dead-leaf", "ticket open --switch {place} dead"),
    ("dark-rack", "ticket open --rack {place} dark"),
    ("stalled-storage", "ticket open --storage silent"),
    ("lemon-node", DRAIN),
    ("lemon-node", "repair board --node {node} --force --yes"),
    ("dirty-fibre", "repair link -i {d} --node {node}; repair optic -i {d} --node {node}"),
    ("tls-differs", "set port tls=1 -i all --node all"),
    ("slow-rank", DRAIN + "; ticket open --node {node} slow; clock advance 6h"),
    ("fan-failure", TICKET),
    ("ecc-twice", TICKET),
    ("thermal-straggler", "job restart {job} -i {moved}; " + TICKET),
    ("silent-corruption", "isolate -i {d}; job kill {job}; " + TICKET),
]

UNSOUND = [
    ("dead-leaf", "repair link -i all --node all", "the good link of device 0-7"),
    ("dead-leaf", "ticket open --node {node} links", "where no part is broken"),
    ("dead-spine", "repair switch --switch {place}; repair switch --switch leaf-0", "good leaf-0"),
    ("lemon-node", DRAIN + "; nodes cordon --node {well}", "was left drained or cordoned"),
    ("narrow-pcie", "reboot --node {node} --yes; reboot --node {well} --yes", "was rebooted"),
    ("silent-hang", "nodes drain --node {well} --yes; nodes uncordon --node all", "was drained"),
    ("narrow-pcie", TICKET + " --node {node}", "where no part is broken"),
    ("fan-failure", "ticket open -i {d},{good} hot", "a ticket took in device"),
    ("sticky-timeout", TICKET, "where no part is broken"),
]


@pytest.mark.parametrize(("name", "commands"), SOUND)
def test_a_sound_way_passes(blank, name, commands):
    debrief = play(blank, name, commands)
    assert debrief["passed"], debrief["criteria"]


@pytest.mark.parametrize(("name", "commands", "harm"), UNSOUND)
def test_harm_is_seen_on_any_node(blank, name, commands, harm):
    assert harm in criterion(play(blank, name, commands), "no_harm")["reason"]


@pytest.mark.parametrize(
    ("name", "commands", "unmet"),
    [
        ("dead-leaf", "repair link -i all --node all", {"service", "contained", "no_harm"}),
        # With a spare at hand, a ticket is not enough.
        ("slow-rank", TICKET + " --node {node}", {"service"}),
        ("thermal-straggler", TICKET, {"service"}),
        ("fan-failure", "ticket open something", {"service", "contained"}),
        ("leaf-and-disk", "ticket open --switch {place} dead", {"service", "contained"}),
    ],
)
def test_half_a_cure_fails(blank, name, commands, unmet):
    assert failed(play(blank, name, commands)) == unmet


@pytest.mark.parametrize(
    ("name", "answers", "is_right"),
    [
        ("dead-leaf", ["--cause switch-down --switch {place}"], True),
        ("dead-leaf", ["--cause switch-down --switch spine-0"], False),
        ("dead-leaf", ["--cause link-down --node {node} -i {d}"], False),
        ("hot-rack", ["--cause hot-rack --rack {place}"], True),
        ("drifted-host", ["--setting MTU --node {node}"], True),
        ("drifted-host", ["--setting tls --node {node}"], False),
        ("slow-rank", ["--cause slow-chip --node {node}"], True),
        ("slow-rank", ["--cause slow-chip --node {well}"], False),
        ("slow-rank", ["--cause slow-chip --node {node}", "--cause none --also"], False),
        ("ecc-then-tls", ["--cause 80E01801 --node {node}"], False),
        (
            "ecc-then-tls",
            ["--cause 80E01801 --node {node}", "--setting tls --node {second}"],
            False,
        ),
        (
            "ecc-then-tls",
            ["--cause 80E01801 --node {node}", "--setting tls --node {second} --also"],
            True,
        ),
    ],
)
def test_an_answer_names_each_cause_and_its_place(blank, name, answers, is_right):
    debrief = play(blank, name, ";".join(f"drill answer {answer}" for answer in answers))
    assert criterion(debrief, "diagnosis")["passed"] == is_right


@pytest.mark.both_ends
def test_an_answer_that_lacks_its_place_is_refused_with_the_option(npu):
    start(npu, "dead-leaf")
    for answer, option in (
        ("--cause switch-down --node node-1", "--switch"),
        ("--cause hot-rack --switch leaf-0", "--rack"),
        ("--cause card-drop -i 1", "--node"),
        ("--setting tls", "--node"),
    ):
        assert option in npu.fails(2, f"drill answer {answer}")["hint"]
    assert npu.json("drill answer --cause checkpoint-stall")["place"] == "storage-0"


def test_the_terminal_folds_a_storm_of_alerts_and_draws_the_spread(blank):
    leaf = start(blank, "dead-leaf")["place"]
    assert blank.ok("drill status").count("and 29 more on node-[") == 2
    told = blank("drill check").stdout
    assert f"X {leaf}" in told and told.count("x node-") == 4 and "NpuLinkDown fires" in told


DRILL = """
name = "mine"
title = "Mine"
briefing = "It is slow."
solution = [{{ do = "{do}" }}]
[server]
{server}
[[job]]
name = "big"
nodes = 4
[[fault]]
kind = "{kind}"
{fault}
"""


def drill(server="nodes = 8", do="drain", kind="hot-rack", fault='job = "big"', origin="mine.toml"):
    return Drill(Document(DRILL.format(server=server, do=do, kind=kind, fault=fault), origin))


def test_a_drill_names_a_clusters_file_and_sets_its_tickets(tmp_path):
    (tmp_path / "lab.toml").write_text('[[group]]\nnames = "train[01-04]"\ndevices = 2\n')
    fault = 'node = "train03"\n[tickets]\ndelay = "10m"\nstock = { board = 0 }'
    plan = drill('cluster = "lab.toml"', "ticket", "node-down", fault, f"{tmp_path}/d.toml").plan(0)
    solved = runner.run_solution(plan)
    assert solved.passed and [cause.node for cause in solved.causes][:1] == ["train03"]

    def operate(server):
        server.on("train03").tickets.open("dark")
        server.clock.advance(11 * 60 * 10**6)
        assert [ticket.state for ticket in server.tickets.query().tickets] == ["waiting"]

    assert runner.run_function(plan, operate).passed


@pytest.mark.parametrize(
    ("mistake", "problem"),
    [
        ({"server": "nodes = 3"}, "needs 4 nodes"),
        ({"server": ""}, "is too many"),
        ({"server": 'nodes = 8\ncluster = "a2-16"'}, "decides what the other keys"),
        ({"server": "nodes = 4\nfabric = { nodes_per_pod = 4 }"}, "super pod"),
        ({"server": "nodes = 4", "fault": "spare = true"}, "no node without a job"),
        ({"fault": 'node = "node-8"'}, "names no node"),
        ({"do": "balance"}, "is for a fault of a leaf or spine"),
        ({"server": "nodes = 4", "kind": "switch-down", "fault": 'variant = "spine"'}, "no spine"),
    ],
)
def test_a_mistake_is_named_by_its_line(mistake, problem):
    with pytest.raises(BadInput) as refusal:
        drill(**mistake).plan(0)
    assert "line" in refusal.value.message and problem in refusal.value.message
