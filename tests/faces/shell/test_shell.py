"""`npu shell`: its command, its layer, its clock and its processes."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.support import NPU, shell_environment

START_S = 1767225600
pytestmark = pytest.mark.slow


def test_the_exit_code_is_the_command_s(either):
    assert either.run("sh", "-c", "exit 42").returncode == 42
    assert either.run("sh", "-c", "kill -9 $$").returncode == 137
    assert either.run("no-such-program").returncode == 127


def test_json_has_the_output_and_what_is_not_simulated(shell):
    done = shell.run("sh", "-c", "hostname; docker ps --json", options=["--json"])
    told = json.loads(done.stdout)
    assert (done.returncode, told["exit_code"], told["stdout"]) == (1, 1, "node-0\n")
    assert "not simulated" in told["stderr"] and told["unsimulated"] == ["docker ps --json"]
    assert shell.run("echo", "--json").stdout == "--json\n"
    assert "-- COMMAND" in shell.npu.fails(2, "shell")["message"]


def test_writes_last_until_the_node_is_made_anew(shell, tmp_path):
    (out := tmp_path / "out").mkdir()
    shell(f"echo a >here; echo b >/var/tmp/there; echo c >{out}/real", "--mount", f"{out}:rw")
    assert shell("cat here /var/tmp/there") == "a\nb\n"
    assert (os.listdir(shell.folder), (out / "real").read_text()) == ([], "c\n")
    shell.npu.ok("init --yes")
    assert shell("ls . /var/tmp").split() == [".:", "/var/tmp:"]


def test_a_script_and_its_interpreter_are_found_outside_the_working_folder(shell, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (script := tmp_path / "job.py").write_text(
        f"#!{tmp_path}/env/bin/python\nimport sys, time; print(sys.prefix, time.time())\n"
    )
    script.chmod(0o755)
    assert shell.run(script).stdout == f"{tmp_path}/env {START_S}.0\n"


def test_on_a_terminal_it_is_a_shell_with_job_control(shell, monkeypatch):
    from tests.terminal import on_terminal

    monkeypatch.chdir(shell.folder)
    with on_terminal(shell.npu, "shell") as terminal:
        terminal.shows("[root@node-0 work]#")
        terminal.press(b"dmesg -w\n")
        terminal.shows("Findout device")
        terminal.press(b"\x03echo code $?\n")
        terminal.shows("code 130")
        terminal.press(b"exit 3\n")
        assert terminal.process.wait(60) == 3


def test_sleeps_in_parallel_share_the_clock(either):
    script = """
        now() { echo $(($(date +%s) - START)); }
        (sleep 600; echo late) & watchdog=$!
        for n in 10 30 20; do (sleep $n; echo woke $n) & all="$all $!"; done
        wait $all; now; kill $watchdog
        timeout 5m sh -c 'while :; do sleep 7; done' || echo code $?; now
        timeout 1h sleep 1m; now
        echo $(($(date -d '2 hours ago' +%s) - START))
    """
    told = either(f"START={START_S}\n{script}").splitlines()
    assert told == ["woke 10", "woke 20", "woke 30", "30", "code 124", "330", "390", "-6810"]


def test_a_watchdog_does_not_fire_on_a_script_that_works_for_some_seconds(shell):
    script = """
        (sleep 1h; echo fired) & watchdog=$!
        SECONDS=0; while ((SECONDS < 4)); do :; done
        date +%s; kill $watchdog
    """
    assert shell(script) == f"{START_S}\n"


def test_what_is_left_asleep_does_not_move_the_clock(either):
    for _ in range(3):
        done = either.run("bash", "-c", "sleep 1h & sleep 1; date +%s >/dev/null")
        assert (done.returncode, done.stderr) == (0, "")
    assert either("date +%s") == f"{START_S + 3}\n"


def test_timeout_ends_a_hung_query_in_simulated_time(shell):
    shell.npu.ok("inject smi-hang -i 0")
    assert shell("timeout 200 npu-smi info || echo $?; date +%s").split() == [
        "124",
        str(START_S + 200),
    ]


def test_python_follows_the_clock_but_for_its_plumbing(either):
    program = """
        import asyncio, datetime, subprocess, time
        began, counted = time.monotonic(), time.perf_counter()
        time.sleep(3600)
        assert time.perf_counter() - counted == 3600
        subprocess.run(["sleep", "60"], timeout=50)
        asyncio.run(asyncio.sleep(0.01))
        print(time.monotonic() - began, time.strftime("%F %T", time.gmtime()))
        print(datetime.datetime.now(datetime.timezone.utc).isoformat())
    """
    done = either.run("python", "-c", textwrap.dedent(program))
    assert done.stdout == "3660.0 2026-01-01 01:01:00\n2026-01-01T01:01:00+00:00\n", done.stderr


def test_the_ages_of_files_follow_the_clock(shell):
    script = """
        touch old; stat -c %Y old; sleep 2h
        echo >/tmp/new.part; mv /tmp/new.part /tmp/new; sleep 5m
        stat -c %Y old /tmp/new; find old /tmp/new -mmin +60; find old /tmp/new -mmin -60
        python -c 'import os, time; open("p", "w"); print(time.time() - os.path.getmtime("p"))'
    """
    times = [str(START_S + later) for later in (0, 0, 7200)]
    assert shell(script).split() == [*times, "old", "/tmp/new", "0.0"]


@pytest.mark.parametrize("virtual", ["--virtual", ""])
def test_every_tool_agrees_on_a_pid(shell, virtual):
    shell.npu.ok(f"job start train -i 2 {virtual}")
    asked = (
        "npu-smi info | awk '/train/ {print $5}'",
        "pgrep -x train",
        "ps -C train -o pid=",
        "fuser /dev/davinci2 2>/dev/null",
        "lsof -t /dev/davinci2",
        "grep -lx train /proc/[0-9]*/comm | cut -d/ -f3",
        "npu job list | awk '/^train/ {print $4}'",
    )
    (pid,) = {text.strip() for _ in range(2) for _, text in shell.each(*asked)}
    assert pid.isdigit()
    assert "train" not in shell(f"kill -0 {pid}; kill -9 {pid}; npu-smi info")
    assert shell.npu.job("train")["state"] == "killed"


@pytest.mark.parametrize("command", ["pkill -9 -f tra", "killall train", "fuser -k /dev/davinci2"])
def test_a_job_is_killed_by_name_or_by_device(either, command):
    either.npu.ok("job start train -i 2 --virtual")
    either.npu.ok("job start other -i 3 --virtual")
    (either.folder / "script").write_text(command)
    assert either.run("sh", "script").returncode == 0
    assert [either.npu.job(name)["state"] for name in ("train", "other")] == ["killed", "running"]


def test_a_dead_holder_is_in_npu_smi_and_not_in_ps(shell):
    shell.npu.ok("inject zombie-process -i 1")
    pid = shell("npu-smi info | awk '/python/ {print $5}'").strip()
    assert [code for code, _ in shell.each(f"ps -p {pid}", f"kill -9 {pid}")] == [1, 1]


def test_a_container_sees_only_its_cards(shell):
    told = shell("ls /dev/davinci[0-9]; npu-smi info -l | grep -c 'NPU ID'", "--devices", "5,6")
    assert told.split() == ["/dev/davinci5", "/dev/davinci6", "2"]


def test_real_tools_hide_the_verdict_and_the_advice(shell):
    shell.npu.ok("inject fw-hang -i 0")
    asked = "npu health", "npu errors --active --json"
    (_, verdict), (_, errors) = shell.each(*asked)
    (code, refusal), (_, bare) = shell.each(*asked, options=["--real-tools"])
    cure = "reset the chip"
    assert cure in verdict and cure in errors
    assert code and cure not in refusal + bare and "0x812E4E00" in bare


def test_the_library_and_npu_exec_work_on_the_node(shell):
    told = shell("npu exec --devices 3 -- npu-smi info -l | grep -c 'NPU ID'")
    assert told == "1\n"
    if shutil.which("cc"):
        load = 'import ctypes; print(ctypes.CDLL("/usr/local/dcmi/libdcmi.so").dcmi_init())'
        assert shell.run("python", "-c", load).stdout == "0\n"


def test_a_daemon_s_node_is_in_reach(shell, daemon):
    command = [*NPU, *daemon.arguments("shell -- sh -c"), "npu-smi info -l; npu info -i 7 --json"]
    told = subprocess.check_output(command, cwd=shell.folder, env=shell_environment(), text=True)
    assert "Total Count" in told and '"id":7' in told
