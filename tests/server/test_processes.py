"""Real processes of this host: owners of memory, and those that stand behind jobs."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from npucli.host import processes as host
from tests.support import Npu, eventually


@pytest.fixture
def sleeper():
    with subprocess.Popen(
        [sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE
    ) as process:
        yield process
        process.kill()


def test_memory_returns_when_its_process_dies(npu, sleeper):
    npu.ok(f"alloc 1G --pid {sleeper.pid}")
    npu.ok(f"alloc 1G --pid {sleeper.pid}")
    (process,) = npu.device(0)["processes"]
    assert (process["pid"], process["memory_bytes"]) == (sleeper.pid, 2 << 30)
    assert npu.fails(5, "job kill", sleeper.pid)["code"] == "not_a_job"
    sleeper.kill()
    # It is not reaped yet, and is dead all the same.
    eventually(lambda: not npu.json("mem list")["buffers"])
    npu.fails(3, f"alloc 1G --pid {sleeper.pid}")
    npu.ok("check")


@pytest.mark.parametrize(("field", "value"), [("started", 1), ("boot_id", "another boot")])
def test_another_process_with_the_same_pid_is_not_the_owner(npu, sleeper, field, value):
    npu.ok(f"alloc 1G --pid {sleeper.pid}")
    with closing(sqlite3.connect(npu.state)) as connection, connection:
        change = f"json_set(body, '$.processes[0].host.{field}', ?)"
        connection.execute(
            f"UPDATE documents SET body = {change} WHERE key = 'management'", (value,)
        )
    assert npu.json("mem list")["buffers"] == []
    assert sleeper.poll() is None


def started(npu):
    """Start a job as a shell would, which also shows that it holds none of the shell's pipes."""
    output, _ = npu.spawn("job start train -i 0-1 --json").communicate(timeout=60)
    process, _ = host.find(json.loads(output)["pid"])
    return process


def test_kill_works_on_a_job_as_on_a_real_host(npu):
    process = started(npu)
    assert npu.device(1)["processes"][0]["pid"] == process.pid
    os.kill(process.pid, signal.SIGTERM)
    eventually(lambda: npu.job("train")["state"] == "killed")
    assert npu.device(1)["processes"] == []
    again = npu.json("job restart train")
    assert not again["virtual"]
    assert host.find(again["pid"])


def test_a_python_that_cannot_spawn_a_session_still_starts_a_job_apart(npu, monkeypatch):
    def as_in_conda(*arguments, setsid=False, spawn=os.posix_spawn, **options):
        if setsid:
            raise NotImplementedError
        return spawn(*arguments, **options)

    monkeypatch.setattr(os, "posix_spawn", as_in_conda)
    assert os.getpgid(started(npu).pid) != os.getpgid(0)


@pytest.mark.parametrize("command", ["job kill train", "inject fw-hang -i 0-1", "init --yes", None])
def test_a_jobs_process_ends_with_its_job_or_its_state(npu, command):
    process = started(npu)
    if command:
        npu.ok(command)
    else:
        npu.state.unlink()
    eventually(lambda: not host.is_alive(process))


def test_a_snapshot_file_names_no_process_of_any_host(npu, sleeper, tmp_path):
    process = started(npu)
    npu.ok(f"alloc 1G -i 2 --pid {sleeper.pid}")
    npu.ok("snapshot save --file", tmp_path / "handed.npusnap")
    colleague = Npu(tmp_path / "colleague.db")
    devices = colleague.json("snapshot restore --file", tmp_path / "handed.npusnap")["devices"]
    pids = [p["pid"] for device in devices for p in device["processes"]]
    assert len(pids) == 3
    assert min(pids) > host.PID_LIMIT
    colleague.ok("job kill train")
    assert host.is_alive(process)
