"""A person's drill, from its start to its debrief, and a team's game day."""

import gzip
import json
import os
import re
import shlex
import signal
import subprocess

import psutil
import pytest

from npucli.host import processes as host
from npucli.server import Caller, Role
from tests.drills.playing import check, criterion, plan_of, start
from tests.support import FIXTURES, NPU, ROOT, eventually


def test_commands_reach_the_drill_and_the_own_server_is_untouched(npu):
    npu.ok("alloc 1G")
    before = npu.json("info"), npu.json("log")
    facts = start(npu, "sticky-timeout")
    assert npu.device(facts["d"])["health"] != "OK"
    assert "910B4" in npu.ok("smi info")
    npu.ok("reset -i {d} --yes".format(**facts))
    debrief = check(npu)
    assert debrief["passed"] and npu.json("drill debrief") == debrief
    assert (npu.json("info"), npu.json("log")) == before


def test_a_real_kill_reaches_a_job_and_no_process_outlives_the_drill(blank):
    start(blank, "ecc-wrong-rank", options="")
    hung = psutil.Process(blank.job("pretrain")["pid"])
    assert hung.ppid() == os.getpid()
    hung.send_signal(signal.SIGTERM)
    eventually(lambda: blank.job("pretrain")["state"] == "killed")
    blank.ok("clock advance 1m")
    pids = [job["pid"] for job in blank.json("job list")["jobs"]]
    assert all(map(host.find, pids))
    debrief = check(blank)
    assert debrief["passed"] and not any(map(host.find, pids))
    actions = [moment["message"] for moment in debrief["timeline"] if moment["lane"] == "action"]
    assert actions == ["killed the process of pretrain"]


LOOKS = [
    "drill status",
    "drill debrief",
    "info",
    "errors",
    "health",
    "log",
    "log --kind cause",
    "job list",
    "job logs pretrain",
    "mem map",
    "check",
    "clock",
    "top",
    "inject --active",
    "snapshot list",
]


@pytest.mark.parametrize("name", ["silent-corruption", "thermal-straggler", "weak-supply"])
def test_no_command_shows_the_hidden_cause(blank, name):
    said = blank.ok(f"drill start {name} --seed 987654 --quiet --virtual")
    for command in LOOKS:
        result = blank(f"--json {command}")
        said += result.stdout + result.stderr
    said += blank("batch", input="inject --active\nlog\n").stdout
    plan = plan_of(name, 987654)
    for secret in (name, "987654", plan.faults[0].fault.name, plan.scenario.title):
        assert secret not in said


def test_a_drawn_drill_tells_its_name_and_seed_only_at_the_end(blank):
    status = blank.json("drill start --random --virtual")
    assert (status["name"], status["seed"]) == (None, None) and status["briefing"]
    debrief = check(blank)
    again = blank.json(f"drill start {debrief['name']} --seed {debrief['seed']} --virtual")
    assert again["alerts"] == status["alerts"] and check(blank) == debrief


def test_a_drawn_drill_is_not_the_one_just_done(blank, monkeypatch):
    drawn = iter([5, 5, 5, 6, 7, 8])
    monkeypatch.setattr("secrets.randbelow", lambda limit: next(drawn))
    names = []
    for _ in range(2):
        blank.ok("drill start --random --virtual")
        names.append(check(blank)["name"])
    assert names[0] != names[1]


def test_inject_init_and_snapshots_cannot_win(npu, tmp_path):
    npu.ok("snapshot save --file", tmp_path / "healthy.npus")
    start(npu, "sticky-timeout")
    for command in (
        "inject ecc-correctable -i 0",
        "init --yes",
        f"snapshot restore --file {tmp_path / 'healthy.npus'} --yes",
        "snapshot save peek",
        "clock set --speed 5",
    ):
        assert "drill" in npu.fails(8, command)["message"], command
    direct = type(npu)(os.path.realpath(f"{npu.state}.drill"))
    assert direct.fails(8, "inject --active")["code"] == "forbidden"
    assert not check(npu)["passed"]


def test_hints_come_in_order_and_cost_points(blank):
    start(blank, "sticky-timeout")
    unaided = check(blank)["score"]
    start(blank, "sticky-timeout")
    hints = plan_of("sticky-timeout").scenario.hints
    assert [blank.json("drill hint")["hints"][-1] for _ in hints] == list(hints)
    assert blank.fails(3, "drill hint")["code"] == "no_more_hints"
    assert hints[0] in blank.ok("drill status")
    assert check(blank)["score"] == unaided - 5 * len(hints)


def test_mistakes_are_explained_and_end_nothing(blank, tmp_path):
    for command in ("status", "hint", "check", "abort", "answer --cause none"):
        assert blank.fails(3, f"drill {command}")["code"] == "no_drill"
    assert "sticky-timeout" in blank.fails(3, "drill start stiky-timeout")["hint"]
    for arguments in ("", "link-flap --random", "link-flap --after 1m"):
        blank.fails(2, f"drill start {arguments}")
    start(blank, "sticky-timeout")
    assert blank.fails(2, "drill start link-flap")["code"] == "drill_running"
    assert "overheat" in blank.fails(2, "drill answer --cause overhat -i 0")["hint"]
    blank.fails(2, "drill answer --cause overheat")
    blank.fails(3, "drill answer --cause overheat -i 99")
    blank.fails(2, "drill check --html", tmp_path / "missing" / "page.html")
    assert blank.json("drill status")["answer"] is None


def test_a_drill_begun_under_the_first_format_can_be_finished(blank, tmp_path):
    stored = (FIXTURES / "formats" / "drill-state-1.db.gz").read_bytes()
    (tmp_path / "begun.db").write_bytes(gzip.decompress(stored))
    os.symlink(tmp_path / "begun.db", f"{blank.state}.drill")
    blank.ok("reset -i 6 --yes")
    blank.ok("health")
    debrief = check(blank)
    assert (debrief["passed"], debrief["score"], debrief["hints_taken"]) == (True, 95, 1)


def test_abort_leaves_even_a_damaged_drill(npu):
    start(npu, "sticky-timeout")
    with open(f"{npu.state}.drill", "wb") as file:
        file.write(b"no database" * 1000)
    npu.fails(8, "info")
    npu.ok("drill abort")
    assert npu.json("job list")["jobs"] == []


@pytest.mark.slow
def test_of_several_starts_at_once_exactly_one_wins(npu):
    command = [*NPU, *npu.arguments("--json drill start link-flap --virtual")]
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    racers = [subprocess.Popen(command, **piped) for _ in range(6)]
    said = [racer.communicate() for racer in racers]
    assert sorted(racer.returncode for racer in racers) == [0, 2, 2, 2, 2, 2], said
    assert {json.loads(error)["error"]["code"] for _, error in said if error} == {"drill_running"}
    assert not check(npu)["passed"]


def test_the_terminal_sets_the_cause_beside_the_actions_and_a_solution(blank):
    device = start(blank, "fan-failure")["d"]
    blank.ok(f"isolate -i {device} --reason [bold]mine")
    result = blank("drill check")
    parts = ["overheat (fan)", "isolated: [bold]mine", f"npu repair fan -i {device}", "NOT PASSED"]
    places = [result.stdout.index(part) for part in parts]
    assert result.exit_code == 1 and places == sorted(places)


def test_the_tutorial_prints_what_it_shows(blank, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "tutorial.md").read_text()
    typed = [
        line for block in re.findall("```sh\n(.*?)```", page, re.S) for line in block.splitlines()
    ]
    said = "".join(blank.ok("", *shlex.split(line, comments=True)[1:]) for line in typed)
    for block in re.findall("```text\n(.*?)```", page, re.S):
        assert block in said


# A game day

DIRECTOR = Caller(name="lead", knows_drill=True)


def test_a_quiet_live_drill_says_nothing_before_its_alert(blank):
    assert blank.ok("drill start dropped-card --live --quiet --after 10m --virtual") == ""
    status = blank.json("drill status")
    assert (status["name"], status["briefing"], status["alerts"]) == (None, None, [])
    assert (blank.json("clock")["mode"], blank.json("clock")["wait"]) == ("real", True)
    assert blank.fails(8, "clock advance 10m")["code"] == "forbidden"
    with blank.server() as server, server.acting_as(DIRECTOR):
        server.clock.advance(9 * 60 * 10**6)
        assert server.drills.status().alerts == []
        server.clock.advance(3 * 60 * 10**6)
    status = blank.json("drill status")
    assert status["briefing"] and status["alerts"][0]["name"] == "NpuMissing"


def test_a_live_repair_is_waited_for_and_takes_two_minutes_at_most(blank):
    device = start(blank, "link-flap", options="--virtual --live")["d"]
    waits = []

    def pass_time(seconds):
        with blank.server() as other, other.acting_as(DIRECTOR):
            waits.append(other.devices.info(device).devices[0].state)
            other.clock.advance(60 * 10**6)

    with blank.server() as server:
        server.sleep = pass_time
        server.maintenance.repair("card", device, force=True)
    assert waits == ["resetting"] * 2


def test_the_debrief_names_who_did_what_and_a_scrape_detects_nothing(blank):
    device = start(blank, "sticky-timeout")["d"]
    with blank.server() as server:
        with server.acting_as(Caller(name="scraper", role=Role.READER, is_watching=True)):
            server.devices.info(device)
        server.clock.advance(6 * 60 * 10**6)
        with server.acting_as(Caller(name="day-shift", role=Role.OPERATOR)):
            server.errors.query(device)
        with server.acting_as(Caller(name="night-shift", role=Role.OPERATOR)):
            server.maintenance.reset(device)
    debrief = check(blank)
    done = [(m["actor"], m["message"]) for m in debrief["timeline"] if m["actor"]]
    assert done == [("day-shift", "read errors"), ("night-shift", "reset")]
    assert not criterion(debrief, "detection")["passed"]
    assert "night-shift" in blank.ok("drill debrief")
