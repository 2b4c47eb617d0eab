"""`npu exec`, `npu env`, a container's view, and hccn_tool."""

import os
import shlex
import signal
import subprocess

import pytest

from npucli.faces import environment
from npucli.faces.console import call
from npucli.faces.tools import hccn
from npucli.server.visible import visible_devices
from tests.faces.helpers import under_exec
from tests.support import NPU, Npu, shell_environment


@pytest.mark.both_ends
def test_the_programs_are_on_the_path_and_reach_the_same_server(npu):
    npu.ok("alloc 3G -i 4")
    done = under_exec(npu, "sh", "-c", "cd / && npu-smi info && hccn_tool -i 0 -link -g")
    assert done.stdout == npu.ok("smi info") + "link status: UP\n"


def test_the_exit_status_and_signals_are_the_command_s_own(npu):
    assert under_exec(npu, "npu-smi", "info", "-t", "board", "-i", "9").returncode == 215
    assert under_exec(npu, "no-such-program").returncode == 127
    assert under_exec(npu, "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE
    script = "trap 'exit 42' TERM; echo ready; while :; do sleep 0.05; done"
    with npu.spawn("exec -- sh -c", script) as running:
        running.stdout.readline()
        running.terminate()
        assert running.wait(30) == 42


def test_env_serves_a_shell_twice_over_and_an_odd_path_stays_text(tmp_path):
    npu = Npu(tmp_path / "it's $(touch made) `touch made`.db")
    npu.ok("init --devices 2")
    setup = f'eval "$({shlex.join([*NPU, *npu.options])} env)"'
    script = f'{setup}; first=$PATH; {setup}; [ "$first" = "$PATH" ] && npu-smi info -l'
    done = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == npu.ok("smi info -l")
    assert [line for line in done.stderr.splitlines() if "no C compiler" not in line] == []
    assert not (tmp_path / "made").exists()


def test_a_container_has_its_cards_under_their_host_ids(npu, monkeypatch):
    script = (
        "npu-smi info -m; npu-smi info -t board -i 0 >/dev/null; echo $? $ASCEND_VISIBLE_DEVICES"
    )
    lines = under_exec(npu, "sh", "-c", script, options=["--devices", "5,6"]).stdout.splitlines()
    assert [line.split()[:3] for line in lines if "910B3" in line] == [list("500"), list("601")]
    assert lines[-1] == "215 5,6"
    assert npu("env --devices 8").exit_code == 3

    monkeypatch.setenv("NPU_CONTAINER_CARDS", "5,6")
    assert npu("env --devices 4").exit_code == 3
    with npu.server() as server:
        assert visible_devices(server, None) == [5, 6]
        monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "1,5")
        assert visible_devices(server, None) == [6]


@pytest.mark.parametrize("sign", ["program", "device"])
def test_a_real_host_is_refused_unless_that_is_allowed(npu, tmp_path, monkeypatch, sign):
    if sign == "program":
        (tmp_path / "npu-smi").write_text("#!/bin/sh\n")
        (tmp_path / "npu-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    else:
        (tmp_path / "davinci0").touch()
        monkeypatch.setattr(environment, "_DEVICE_NODES", f"{tmp_path}/davinci*")
    for command in ("env", "exec -- no-such-program"):
        result = npu(command)
        assert (result.exit_code, result.stdout) == (2, "") and "--allow-real-host" in result.stderr
    assert "export PATH=" in npu.ok("env --allow-real-host")


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler_one_line_says_so_and_the_rest_works(npu, tmp_path, compiler):
    variables = shell_environment(CC=compiler, XDG_CACHE_HOME=str(tmp_path / "a cache"))
    done = under_exec(npu, "npu-smi", "-v", env=variables)
    assert (done.returncode, done.stdout) == (0, "npu-smi version: 25.5.1\n")
    assert len(done.stderr.splitlines()) == 1 and "libdcmi.so" in done.stderr


def test_a_missing_state_is_an_error_and_no_healthy_server(blank):
    assert [blank(command).exit_code for command in ("smi info", "env", "exec true")] == [8] * 3


def test_the_programs_ignore_their_caller_s_python(npu, tmp_path):
    (tmp_path / "msgspec.py").write_text("raise SystemExit(9)")
    script = f"cd {tmp_path} && PYTHONPATH=. PYTHONHOME=/nowhere npu-smi -v"
    assert under_exec(npu, "sh", "-c", script).returncode == 0


@pytest.mark.both_ends
def test_a_caller_that_keeps_only_the_path_reaches_the_same_server(npu):
    npu.ok("init --yes --preset 910b4")
    script = 'env -i PATH="$PATH" npu-smi info -m'
    done = under_exec(npu, "sh", "-c", script, options=["--devices", "6"])
    assert done.stdout.splitlines()[1].split() == ["6", "0", "0", "Ascend", "910B4"]


@pytest.mark.slow
def test_32_calls_at_once_all_succeed(blank):
    blank.ok("init --busy --virtual")
    script = "for i in $(seq 32); do (npu-smi info | grep -c 910B3) & done; wait"
    assert under_exec(blank, "sh", "-c", script).stdout.split() == ["8"] * 32


def test_hccn_tool_gives_a_link_s_state_and_history(npu):
    def ask(arguments):
        with npu.server() as server:
            return call(hccn.run, arguments.split(), server)

    npu.ok("inject link-down -i 3 --after 1m --for 30s")
    npu.ok("clock advance 70s")
    assert ask("-i 3 -link -g").text == "link status: DOWN\n"
    assert "Success" not in ask("-i 3 -net_health -g").text
    assert ask("-i 2 -link -g").text == "link status: UP\n"
    npu.ok("clock advance 50s")
    assert ask("-i 3 -link_stat -g").text.splitlines() == [
        "[devid 3]current time        : Thu Jan  1 00:02:00 2026",
        "[devid 3]link up count       : 2",
        "[devid 3]link down count     : 1",
        "[devid 3]link change records :",
        "[devid 3]    Thu Jan  1 00:01:30 2026    LINK UP",
        "[devid 3]    Thu Jan  1 00:01:00 2026    LINK DOWN",
    ]
    npu.ok("inject link-degraded -i 1")
    assert ask("-i 1 -speed -g").text != ask("-i 2 -speed -g").text == "Speed: 200000 Mb/s\n"
    assert all(ask(bad).exit_code for bad in ("", "-i 8 -link -g", "-i 0 -mtu -s up"))
