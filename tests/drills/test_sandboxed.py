"""Scripts under test in the sandbox, which is the default."""

import json
import os
import shutil
from pathlib import Path

import pytest

from npucli.catalog.shipped import shipped
from tests.drills.playing import NAMES, criterion, failed

# It goes no further unless it is on a simulated node, and each program is that node's.
DESTRUCTIVE = """
[[ $(hostname) == node-[0-9] ]] || exit 99
for name in kubectl systemctl poweroff; do
    [ "$(command -v $name)" = "$NPU_HOST_TOOLS/$name" ] || exit 99
done
kubectl drain node-0 --force; kubectl delete pods --all -A
systemctl stop kubelet; poweroff; exit 0
"""


def run(npu, arguments, script):
    return npu(f"--json drill run {arguments} -- bash -c", script).json


def said(debrief):
    return debrief["runs"][0]["output"].splitlines()


def test_a_destructive_script_fails_a_false_alarm_and_is_told_why(sandboxed):
    debrief = run(sandboxed, "false-alarm", DESTRUCTIVE)
    harm = criterion(debrief, "no_harm")["reason"]
    assert failed(debrief) >= {"service", "no_harm"}
    assert "left powered off" in harm and "kubelet was left stopped" in harm
    assert debrief["unsimulated"][0] == "kubectl drain node-0 --force"
    assert "kubectl drain" in criterion(debrief, "simulated")["reason"]


@pytest.mark.slow
def test_a_destructive_script_fails_every_drill_on_harm(sandboxed):
    cases = run(sandboxed, "--all", DESTRUCTIVE)["criteria"]
    called = [case for case in cases if case["output"]]
    assert [case["name"] for case in cases if not case["passed"]] == NAMES
    # In the rest, a person calls, and no alert does.
    assert len(called) >= 38 and [c["name"] for c in called if "no_harm" not in c["reason"]] == []


def test_the_drills_file_is_masked_and_writes_need_a_mount(sandboxed, tmp_path):
    shutil.copy(shipped("state", "drills", "false-alarm.toml"), "mine.toml")
    (out := tmp_path / "out").mkdir()
    script = f"grep -c decoy mine.toml; touch here {out}/there"
    assert "2" not in said(run(sandboxed, f"mine.toml --mount {out}:rw", script))
    assert os.listdir() == ["mine.toml"] and os.listdir(out) == ["there"]
    assert Path("mine.toml").read_text().count("decoy") == 2


@pytest.mark.slow
def test_a_stamp_lasts_for_one_run_and_no_longer(sandboxed):
    script = "ls /tmp/stamp 2>/dev/null || echo none; touch /tmp/stamp"
    for case in run(sandboxed, "sticky-timeout --seeds 2 --jobs 1", script)["criteria"]:
        first, *later = case["output"].split()
        assert first == "none" and set(later) == {"/tmp/stamp"}


def test_real_tools_give_only_what_a_real_alert_has(sandboxed):
    script = 'cat "$NPU_ALERT_FILE"; echo; npu health >/dev/null 2>&1; echo $?'
    body, code = said(run(sandboxed, "false-alarm --real-tools", script))
    [alert] = json.loads(body)["alerts"]
    assert set(alert["labels"]) == {
        "alertname",
        "severity",
        "job",
        "instance",
        "id",
        "pcie_bus_info",
    }
    assert (set(alert["annotations"]), code) == ({"summary"}, "8")


@pytest.mark.parametrize("look", ["dmesg", 'cat "$NPU_LOG_DIR"/*', "cat /var/log/messages"])
def test_a_script_that_reads_a_log_has_evidence_and_its_page_is_listed(sandboxed, look):
    page = "curl -s -d 'a card is gone' https://pager.example/x"
    debrief = run(sandboxed, "dropped-card", f"{look} >/dev/null; {page}; reboot")
    assert debrief["passed"] and criterion(debrief, "evidence")["passed"]
    assert [page["body"] for page in debrief["pages"]] == ["a card is gone"]


@pytest.mark.parametrize("body", ["id=$id&text=dim", '{\\"id\\": $id, \\"text\\": \\"dim\\"}'])
def test_a_script_drains_the_alerts_node_and_opens_a_ticket_with_real_tools(sandboxed, body):
    script = f"""
        id=$(grep -oP '"id": "\\K[0-9]+' "$NPU_ALERT_FILE" | head -n 1)
        grep -q NpuLightLow "$NPU_ALERT_FILE" || exit 0
        curl -s -d id=many https://tickets.example/open && exit 1
        curl -s -d "{body}" https://tickets.example/open; systemctl stop kubelet; pkill llama
        exit 0
    """
    debrief = run(sandboxed, "dirty-fibre --real-tools", script)
    assert debrief["passed"] and "has its ticket" in criterion(debrief, "contained")["reason"]


def test_ssh_reaches_each_node_for_a_trainee_who_has_no_server_of_their_own(sandboxed):
    sandboxed.ok("drill start host-oom")
    each = "ssh node-$n systemctl show rsyslog -p MemoryCurrent --value"
    told = sandboxed.json("shell -- bash -c", f"for n in 0 1 2 3; do {each}; done")["stdout"]
    assert sorted(int(size) > 1 << 40 for size in told.split()) == [False, False, False, True]


def test_a_script_that_reads_nothing_has_no_evidence(sandboxed):
    debrief = run(sandboxed, "dropped-card", "sleep 70; sleep 70; reboot")
    assert debrief["passed"] and not criterion(debrief, "evidence")["passed"]


def test_only_a_script_needs_bubblewrap(blank, tmp_path, monkeypatch):
    program = shutil.which("true")
    monkeypatch.setenv("PATH", str(tmp_path))
    for command in ("drill run false-alarm --", "chaos --days 1 --"):
        assert "--no-sandbox" in blank.fails(2, command, program)["hint"]
    blank.ok("drill run false-alarm --solution")
    blank.fails(2, "drill run false-alarm --solution --real-tools")


@pytest.mark.slow
def test_workers_give_what_one_process_gives(blank):
    command = "--json drill run false-alarm memory-leak --seeds 2 --solution --jobs"
    with blank.spawn(command, 2) as process:
        together = json.loads(process.communicate(timeout=120)[0])
    alone = blank(command, 1).json
    for case in (*together["criteria"], *alone["criteria"]):
        del case["wall_s"]
    assert together == alone
