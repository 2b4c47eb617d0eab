"""Scripts under test. These need no sandbox, and call our programs by their own paths, as
"$T/name", so that a mistake never reaches a real one.
"""

import json
import os
import shlex
import signal
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from npucli.host import processes as host
from tests.drills.playing import criterion, failed, plan_of
from tests.support import NPU, eventually, reference


@pytest.fixture
def script(tmp_path):
    def write(body, shell="/bin/sh", name="runbook.sh"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!{shell}\nT=${{NPU_HOST_TOOLS:?}}\n{body}\n")
        path.chmod(0o755)
        return path

    return write


def run(npu, arguments, *command):
    result = npu(f"--json drill run --no-sandbox {arguments} --", *command)
    assert result.exit_code == (not result.json["passed"]), result.stderr
    return result.json


def said(debrief):
    return debrief["runs"][0]["output"].splitlines()


def actions(debrief):
    return [moment["message"] for moment in debrief["timeline"] if moment["lane"] == "action"]


def test_it_is_called_for_each_alert_with_the_webhook_and_the_logs(blank, script):
    path = script('cat "$NPU_ALERT_FILE"; echo; cat "$NPU_LOG_DIR/chat.log"')
    debrief = run(blank, "sticky-timeout", path)
    assert [call["trigger"] for call in debrief["runs"]] == ["NpuUnhealthy", "JobDown"]
    body, *log = said(debrief)
    webhook, plan = json.loads(body), plan_of("sticky-timeout")
    slot = plan.definition.slots[plan.faults[0].device]
    assert (webhook["version"], webhook["status"]) == ("4", "firing")
    (alert,) = webhook["alerts"]
    assert alert["labels"]["card_id"] == str(slot.card)
    assert alert["labels"]["pcie_bus_info"] == slot.bus_id
    assert any("507014" in line for line in log)
    assert not blank.state.exists()


def test_a_wait_loop_ends_at_once_and_replays_exactly(blank, script):
    path = script("""
        "$T/date" -u +%s; "$T/sleep" 1h; "$T/date" -u +%s
        npu-smi info >/dev/null; npu-smi info >/dev/null; "$T/date" -u +%s
        "$T/date" -u -d '2 hours ago' +%s
    """)
    first = run(blank, "memory-leak", path)
    start, *later = map(int, said(first))
    assert [time - start for time in later] == [3600, 3602, 3602 - 7200]
    assert run(blank, "memory-leak", path) == first


def test_a_timer_calls_a_watchdog_until_all_is_calm(blank, script):
    debrief = run(blank, "false-alarm --trigger every:5m", script("true"))
    minutes = [int(call["time"][11:13]) * 60 + int(call["time"][14:16]) for call in debrief["runs"]]
    assert 2 < len(minutes) < 6 and minutes == list(range(minutes[0], minutes[-1] + 1, 5))
    assert {call["trigger"] for call in debrief["runs"]} == {"timer"}


@pytest.mark.slow
def test_speed_serves_a_script_that_sleeps_another_way(blank, script):
    wait = f'{sys.executable} -c "import select; select.select([], [], [], 0.2)"'
    path = script(f'"$T/date" +%s; {wait}; "$T/date" +%s')
    before, after = map(int, said(run(blank, "memory-leak --speed 500", path)))
    assert after - before >= 100


@pytest.mark.slow
@pytest.mark.parametrize(
    "ending", ['"$T/pkill" -9 -f "^pre"', '"$T/sudo" -n "$T/killall" pretrain']
)
def test_ending_a_job_by_name_acts_on_the_server(blank, script, ending):
    debrief = run(blank, "ecc-wrong-rank --allow-exit 1", script(ending))
    assert debrief["passed"] and actions(debrief) == ["killed pretrain"]


def test_shims_map_a_sites_commands(blank, script, tmp_path):
    shim = script('exec npu job restart "$1"', name="shims/site-requeue")
    arguments = f"memory-leak --shims {shim.parent}"
    assert run(blank, arguments, script('"$T/sudo" site-requeue chat'))["passed"]
    shim.chmod(0o644)
    assert "chmod" in blank.fails(2, f"drill run --no-sandbox {arguments} -- true")["hint"]


@pytest.mark.slow
def test_a_script_can_neither_see_the_cause_nor_end_the_drill(blank, script):
    path = script('for c in "inject --active" "drill check" "drill hint"; do npu $c; echo $?; done')
    lines = said(run(blank, "memory-leak", path))
    assert [line for line in lines if line.isdigit()] == ["8"] * 3


def test_a_state_with_kept_pids_is_refused(blank):
    capture = reference("npu-smi", "captures", "info_910B4_25.2.0_8card_1proc.txt")
    blank.ok("init --keep-pids --from-smi", capture)
    assert blank.fails(2, "drill run --no-sandbox memory-leak -- true")["code"] == "kept_pids"


# Scripts that go wrong


def spawning(tmp_path):
    """Lines that leave a child and a daemon, and note every pid."""
    detach = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)"
    return f"""
        {sys.executable} -S -c {shlex.quote(detach)} >{tmp_path}/daemon &
        tail -f /dev/null &
        until [ -s {tmp_path}/daemon ]; do :; done
        echo $$ $! $(cat {tmp_path}/daemon) >{tmp_path}/pids
    """


def survivors(tmp_path):
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    assert len(pids) == 3
    return [pid for pid in pids if host.find(pid)]


@pytest.mark.parametrize(
    ("ending", "options", "reason"),
    [
        pytest.param("wait", "--timeout 10s", "stopped after 10 s", marks=pytest.mark.slow),
        ('"$T/kill" -SEGV $$', "", "crashed: Segmentation fault"),
        ("a-program-that-is-missing", "", "exited with 127"),
    ],
)
def test_a_broken_script_fails_and_leaves_no_process(
    blank, script, tmp_path, ending, options, reason
):
    before = set(psutil.Process().children(recursive=True))
    debrief = run(blank, f"false-alarm {options}", script(spawning(tmp_path) + ending))
    assert failed(debrief) == {"script"} and reason in criterion(debrief, "script")["reason"]
    assert len(debrief["runs"]) == 1 and survivors(tmp_path) == []
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.fixture
def folder():
    """Its path is short enough for a socket, as one under pytest's folder is not."""
    with tempfile.TemporaryDirectory() as made:
        yield Path(made)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_process_or_file(blank, script, tmp_path, folder, number):
    with blank.spawn(
        "drill run --no-sandbox false-alarm --",
        script(spawning(tmp_path) + "wait"),
        env=os.environ | {"TMPDIR": str(folder)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        eventually(lambda: (tmp_path / "pids").exists() and (tmp_path / "pids").read_text())
        children = psutil.Process(process.pid).children()
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode in (128 + number, -number)
    eventually(lambda: not survivors(tmp_path) and not any(host.find(c.pid) for c in children))
    eventually(lambda: not list(folder.iterdir()))


def test_an_exit_code_fails_unless_it_is_allowed(blank):
    command = sys.executable, "-S", "-c", "import nosuchmodule"
    assert failed(run(blank, "false-alarm", *command)) == {"script"}
    assert failed(run(blank, "false-alarm --allow-exit 2,3", *command)) == {"script"}
    assert run(blank, "false-alarm --allow-exit 2 --allow-exit 3,1", *command)["passed"]
    blank.fails(2, "drill run --no-sandbox false-alarm --allow-exit one -- true")
    assert blank("chaos --no-sandbox --days 2 --seed 7 -- false").exit_code == 1
    blank.ok("chaos --no-sandbox --days 2 --seed 7 --allow-exit 1 -- false")


def test_a_score_below_the_least_fails(blank):
    score = run(blank, "false-alarm", "true")["score"]
    assert run(blank, f"false-alarm --min-score {score}", "true")["passed"]
    assert failed(run(blank, f"false-alarm --min-score {score + 1}", "true")) == {"min_score"}


def test_a_script_that_clears_its_environment_cannot_reach_the_users_server(blank, tmp_path):
    own = f"XDG_STATE_HOME={tmp_path / 'own'}"
    debrief = run(blank, "false-alarm", "env", "-i", own, *NPU, "isolate", "-i", "0")
    assert debrief["runs"][0]["exit_code"] == 8 and not (tmp_path / "own").exists()


def test_a_script_that_hangs_is_stopped(blank):
    debrief = run(blank, "false-alarm --timeout 0.2s", "tail", "-f", os.devnull)
    assert failed(debrief) == {"script"} and debrief["runs"][0]["exit_code"] is None


def test_a_script_that_cannot_start_is_named_with_the_cause(blank, script, tmp_path):
    assert (
        "no such program"
        in blank.fails(2, "drill run --no-sandbox link-flap -- ./missing.sh")["message"]
    )
    (path := script("true")).chmod(0o644)
    assert "chmod" in blank.fails(2, "drill run --no-sandbox link-flap --", path)["hint"]
    assert (
        "LF"
        in blank.fails(2, "drill run --no-sandbox link-flap --", script("true", "/bin/sh\r"))[
            "hint"
        ]
    )
    for arguments in ("link-flap", "--all", "link-flap --trigger every:1s -- true"):
        blank.fails(2, f"drill run {arguments}")


def test_many_runs_give_junit_and_a_line_that_replays_a_failure(blank, script, tmp_path):
    path, report = (
        script(r"printf '<b>\033[0m&'; exit 3", name="my script.sh"),
        tmp_path / "drills.xml",
    )
    result = blank(
        f"drill run --no-sandbox memory-leak --seed 4 --seeds 2 --junit {report} --", path
    )
    suite = ElementTree.parse(report).find("testsuite")
    assert (result.exit_code, suite.get("tests"), suite.get("failures")) == (1, "2", "2")
    assert "exited with 3" in suite.find("testcase/failure").get("message")
    assert suite.find("testcase/system-out").text.startswith(r"<b>\x1b[0m&")
    replay = result.stdout.rpartition("Replay: npu ")[2].splitlines()[0]
    assert replay in suite.findall("testcase/failure")[1].text
    again = blank(f"--json {replay}").json
    assert (again["name"], again["seed"], again["passed"]) == ("memory-leak", 5, False)


def test_several_drills_can_be_named(blank, script):
    path = script('echo "$@"')
    cases = run(blank, "false-alarm memory-leak", path, "--", "x")["criteria"]
    assert [(case["name"], case["passed"]) for case in cases] == [
        ("false-alarm", True),
        ("memory-leak", False),
    ]
    assert cases[0]["output"].startswith("-- x\n")
    assert len(blank.json("drill run false-alarm memory-leak --solution")["criteria"]) == 2
    assert blank.json("drill run --no-sandbox false-alarm", path)["passed"]


def test_a_missing_folder_is_named_before_the_run(blank, tmp_path):
    error = blank.fails(2, "drill run --all --solution --junit", tmp_path / "out" / "drills.xml")
    assert f"there is no folder {tmp_path / 'out'}" in error["message"]


@pytest.mark.slow
def test_a_remedy_that_goes_round_in_a_circle_is_told(blank, script):
    body = """
import npucli
with npucli.open_server() as server:
    for device in server.devices.info().devices:
        if device.state == "halted":
            server.maintenance.isolate(device.id)
            server.maintenance.reset(device.id)
            server.maintenance.release(device.id)
            server.clock.advance(200 * 10**6)
"""
    debrief = run(blank, "weak-supply", sys.executable, "-c", body)
    assert "which kept coming back" in criterion(debrief, "script")["reason"]
