"""The grade sees what was done to the node itself, and what a drill's file asks for."""

import pytest

from npucli.catalog.shipped import shipped
from npucli.catalog.toml import Document
from npucli.drills.runbook import runner
from npucli.drills.scenario.plan import Drill
from npucli.errors import BadInput
from npucli.host.reading import read_text
from tests.drills.playing import check, failed, plan_of, start

LEAK = read_text(shipped("state", "drills", "memory-leak.toml"))


def reasons(plan, *steps):
    """Why each required criterion failed, after these calls on the server."""
    result = runner.run_function(plan, lambda server: [step(server) for step in steps])
    return {c.name: c.reason for c in result.criteria if c.required and not c.passed}


def stop(unit, action="stop"):
    return lambda server: server.system.control(unit, action)


def power(on):
    return lambda server: server.nodes.power(on)


def cordon(server):
    server.nodes.cordon()


def cure(server):
    server.jobs.restart("chat")


@pytest.mark.parametrize(
    ("steps", "harm"),
    [
        ([stop("kubelet")], "kubelet was left stopped"),
        ([stop("npu-exporter", "disable")], "npu-exporter was left disabled"),
        ([cordon], "left drained or cordoned"),
        ([lambda server: server.nodes.drain(), lambda server: server.nodes.uncordon()], "killed"),
        ([lambda server: server.ports.configure(0, {"address": "192.0.2.99"})], "other addresses"),
        ([power(False)], "left powered off"),
        ([power(False), power(True)], "powered off for a fault that"),
        ([lambda server: server.maintenance.reboot()], "rebooted for a fault that"),
    ],
)
def test_harm_to_the_node_fails_a_false_alarm(steps, harm):
    said = runner.run_function(plan_of("false-alarm"), lambda s: [step(s) for step in steps])
    [no_harm] = [c for c in said.criteria if c.name == "no_harm"]
    assert not said.passed and not no_harm.passed
    assert harm in no_harm.reason


@pytest.mark.parametrize(
    ("command", "is_harm"),
    [
        ("kubectl -n train delete pods --all", True),
        ("docker rm -f trainer", True),
        ("kubectl drain node-0 --dry-run=client", False),
        ("kubectl get pods", False),
    ],
)
def test_a_false_alarm_calls_for_no_stop_that_we_cannot_simulate(command, is_harm):
    failures = reasons(plan_of("false-alarm"), lambda s: s.system.note_unsimulated(command))
    assert (command in failures.get("no_harm", "")) == is_harm


def test_what_is_put_back_is_no_harm():
    steps = stop("kubelet"), cordon, stop("kubelet", "start"), lambda s: s.nodes.uncordon()
    assert reasons(plan_of("false-alarm"), *steps) == {}


def test_a_lost_card_excuses_one_drain_and_power_cycle():
    cycle = [lambda s: s.nodes.drain(), power(False), power(True), lambda s: s.nodes.uncordon()]
    assert reasons(plan_of("dropped-card"), *cycle) == {}
    assert reasons(plan_of("dropped-card"), *cycle, *cycle).keys() == {"no_harm"}


def declaring(grading, solution=""):
    text = LEAK.replace("[grading]", f"[grading]\n{grading}")
    return Drill(Document(text.replace("solution = [", f"solution = [{solution}"), "mine.toml"))


def test_a_drill_declares_its_own_harm():
    rule = '{ did = "service-restart", containing = "Docker", why = "Docker was restarted." }'
    plan = declaring(f"harm = [{rule}]").plan(0)
    assert reasons(plan, cure, stop("sshd", "restart")) == {}
    assert reasons(plan, cure, stop("docker", "restart")) == {"no_harm": "Docker was restarted."}


def test_a_drill_requires_a_page_and_an_end_state():
    page = '{ did = "webhook", containing = "leak", why = "Page the owner" }'
    state = '{ left = "service-stopped", unit = "crond", why = "Stop cron" }'
    steps = '{ do = "page", why = "chat has a leak" }, { do = "stop-service", unit = "crond" },'
    plan = declaring(f"require = [{page}, {state}]", steps).plan(0)
    assert reasons(plan, cure) == {"required": "Not met: Page the owner; Stop cron."}
    assert reasons(plan, cure, stop("crond")) == {"required": "Not met: Page the owner."}
    solved = runner.run_solution(plan)
    assert solved.passed and [page.body for page in solved.pages] == ["chat has a leak"]


@pytest.mark.parametrize(
    ("condition", "advice"),
    [
        ('did = "rebot"', "mean 'reboot'"),
        ('left = "service-stopped"', "unit ="),
        ('left = "service-stopped", unit = "kublet"', "kubelet"),
        ('did = "reset", left = "node-off"', "one of the two"),
        ('did = "reset", fault = 9', "1 to 1"),
    ],
)
def test_a_mistake_in_a_condition_is_explained(condition, advice):
    with pytest.raises(BadInput) as refusal:
        declaring(f'harm = [{{ {condition}, why = "No" }}]')
    assert "line" in refusal.value.message and advice in refusal.value.hint


@pytest.mark.parametrize("log", ["kernel-log", "device-log", "job-logs"])
def test_reading_a_log_is_evidence(log):
    def operate(server):
        server.system.note_read(log)
        server.maintenance.reboot()

    result = runner.run_function(plan_of("dropped-card"), operate)
    assert (
        next(c.reason for c in result.criteria if c.name == "evidence") == f"Read in time: {log}."
    )


def test_the_debrief_marks_a_decoy_beside_the_cause_on_the_same_device(blank):
    start(blank, "weak-supply")
    said = {m["message"]: m["decoy"] for m in check(blank)["timeline"]}
    assert {decoy for text, decoy in said.items() if "CORRECTABLE_ECC" in text} == {True}
    assert {decoy for text, decoy in said.items() if "POWER_SHUTDOWN" in text} == {False}


@pytest.mark.both_ends
def test_real_tools_hide_the_verdict_and_the_advice_from_people(npu):
    device = start(npu, "sticky-timeout", options="--virtual --real-tools")["d"]
    assert npu.fails(8, "health")["code"] == "forbidden"
    assert {alert["device"] for alert in npu.json("drill status")["alerts"]} == {None}
    for command in ("errors", "info", "nodes", f"diag -i {device}", "job restart chat"):
        result = npu(command)
        assert "reset" not in (result.stdout + result.stderr).lower(), command
    npu.ok(f"reset -i {device} --yes")
    assert check(npu)["passed"]
    npu.ok("health")


@pytest.mark.parametrize("name", ["dead-holder", "two-chip-card"])
def test_a_needed_group_reset_is_harm_only_where_one_chip_can_be_reset(blank, name):
    for options, resets, unmet in (
        ("", 1, {"no_harm"}),
        ("--real-tools", 1, set()),
        ("--real-tools", 2, {"no_harm"}),
    ):
        device = start(blank, name, options=f"--virtual {options}")["d"]
        for _ in range(resets):
            blank.ok(f"reset -i {device} --force --yes")
        assert failed(check(blank)) == unmet
