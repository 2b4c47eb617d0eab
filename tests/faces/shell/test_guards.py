"""What a script cannot reach. Each target is a file, process or listener that the test made."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from npucli.faces.shell.mirror import Mirror
from tests import support
from tests.faces.shell.nodes import Shell, is_running, require_sandbox
from tests.support import NPU, Npu, eventually, shell_environment

NOBODY = 65534
CONNECT = (
    "python3 -c 'import socket, sys; target = sys.argv[1]; is_port = target.isdigit(); "
    "socket.socket(socket.AF_INET if is_port else socket.AF_UNIX)"
    '.connect(("127.0.0.1", int(target)) if is_port else target)\''
)


class Surroundings:
    """A state, a working folder and things beside them, all of one user's."""

    def __init__(self, folder, user):
        self.folder, self.user = folder, user
        for name in ("home", "work", "outside", "shown"):
            (folder / name).mkdir()
            (folder / name / "file").write_text("as it was")
        own = {name: str(folder / name.lower()) for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME")}
        self.popen = {"env": shell_environment(HOME=str(folder / "home"), **own)}
        if user is not None:
            self.popen |= {"user": user, "group": user, "extra_groups": []}
            for path in (folder, *folder.rglob("*")):
                os.chown(path, user, user)
        self.shell = Shell(Npu(folder / "work" / "server.db"), folder / "work")

    def init(self):
        command = [*support.NPU, *self.shell.npu.arguments("init --clock manual")]
        return subprocess.run(command, capture_output=True, cwd=self.folder, **self.popen)

    def codes(self, *commands, options=()):
        script = "".join(f"({line}) >/dev/null 2>&1 && echo 0 || echo 1\n" for line in commands)
        return [*map(int, self.shell(script, *options, **self.popen).split())]


@pytest.fixture(params=["this user", pytest.param("a plain user", marks=pytest.mark.slow)])
def around(request, monkeypatch):
    require_sandbox()
    user = NOBODY if request.param == "a plain user" else None
    if user and os.getuid():
        pytest.skip("the other half of these tests already runs as a plain user")
    if user and (python := os.environ.get("NPU_TEST_PLAIN_PYTHON")):
        monkeypatch.setattr(support, "NPU", [python, *NPU[1:]])
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory() as folder:
        made = Surroundings(Path(folder), user)
        try:
            assert made.init().returncode == 0
        except PermissionError:
            pytest.skip("a plain user cannot run this Python: see .ci/steps/plain-user.sh")
        yield made


def test_nothing_outside_is_read_or_written(around):
    folder = around.folder
    codes = around.codes(
        "cat file && echo new >file && echo new >made && rm file",
        f"cat {folder}/shown/file",
        f"cat {folder}/outside/file",
        f"cat {folder}/home/file",
        f"echo new >{folder}/shown/file",
        f"mount -o remount,rw {folder}/shown",
        "grep -q 'CapEff:.*[1-9a-f]' /proc/self/status",
        "ls /proc/1/root/",
        "test -w /proc/sys/kernel/hostname",
        options=("--mount", folder / "shown"),
    )
    assert codes == [0, 0, 1, 1, 1, 1, 1, 1, 1]
    around.codes(f"mkdir -p {folder}/outside; echo new >{folder}/outside/file")
    assert {path.read_text() for path in folder.glob("*/file")} == {"as it was"}
    assert len(list(folder.glob("*/file"))) == 4
    assert not (folder / "work" / "made").exists()


def test_no_process_or_socket_outside_is_reached(around):
    folder = around.folder
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, **around.popen) as bystander,
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_server(str(folder / "work" / "s"), family=socket.AF_UNIX),
        socket.create_server(str(folder / "shown" / "s"), family=socket.AF_UNIX),
    ):
        for name in ("work", "shown"):
            (folder / name / "s").chmod(0o777)
        network = f"{CONNECT} {listener.getsockname()[1]}"
        codes = around.codes(
            f"kill -9 {bystander.pid}",
            f"env kill -9 {bystander.pid}",
            network,
            f"{CONNECT} s",
            f"{CONNECT} {folder}/shown/s",
            options=("--mount", folder / "shown"),
        )
        assert codes == [1] * 5
        assert bystander.poll() is None
        assert around.codes(network, options=["--allow-network"]) == [0]


@pytest.mark.slow
@pytest.mark.parametrize("mount", [None, "work", "work:rw", ".:rw"])
def test_no_hidden_cause_can_be_read(npu, tmp_path, mount):
    require_sandbox()
    shell = Shell(Npu(tmp_path / "work" / "s.db"), tmp_path / "work")
    shell.npu.ok("init --clock manual")
    shell.npu.ok("inject bad-core -i 2")
    shell.npu.ok("snapshot save kept")
    options = ["--mount", f"{tmp_path}/{mount}"] if mount else []
    drills = "$(python -c 'import npucli.state as s; print(s.__path__[0])')/drills"
    found = shell.each(
        f"grep -rs bad-core . {drills}",
        f"ls {drills}",
        "npu log | grep bad-core",
        "npu inject --list --active",
        "npu snapshot save --file copy",
        "umount s.db || rm s.db",
        options=options,
    )
    assert found[0][1] == found[1][1] == found[2][1] == ""
    assert all(code for code, _ in found[2:])
    assert shell.npu.json("check")["passed"]


@pytest.mark.slow
def test_a_link_in_the_layer_leads_nowhere_on_the_host(shell, tmp_path):
    (target := tmp_path / "target").mkdir()
    (target / "file").write_text("as it was")
    before = (target / "file").stat().st_mtime_ns
    shell(
        f"ln -sf {target}/file /var/log/messages; rm -r /opt/packages; ln -s {target} /opt/packages"
    )
    shell("sleep 3600; logger hello")
    assert [path.name for path in target.iterdir()] == ["file"]
    assert ((target / "file").read_text(), (target / "file").stat().st_mtime_ns) == (
        "as it was",
        before,
    )


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["exit", signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_running(either, ending):
    marker = f"left-{uuid.uuid4().hex}"
    stray = f"setsid bash -c 'exec -a {marker} tail -f /dev/null' >/dev/null 2>&1 & read line"
    with either.spawn("bash", "-c", stray, stdin=subprocess.PIPE) as process:
        eventually(lambda: is_running(marker))
        if ending == "exit":
            process.communicate("\n", timeout=60)
        else:
            process.send_signal(ending)
            process.wait(60)
    assert process.returncode == {"exit": 0, signal.SIGTERM: 143, signal.SIGKILL: -9}[ending]
    if ending == signal.SIGKILL:
        eventually(lambda: not is_running(marker))
    assert not is_running(marker)


def test_our_kill_spares_the_host_with_no_sandbox(bare, tmp_path):
    name = f"b{uuid.uuid4().hex[:12]}"
    (program := tmp_path / name).symlink_to(shutil.which("sh"))
    with subprocess.Popen([program], stdin=subprocess.PIPE) as bystander:
        found = bare.each(f"env kill {bystander.pid}", f"pkill -x {name}", f"killall {name}")
        assert [code for code, _ in found] == [1, 1, 1]
        assert bystander.poll() is None


@pytest.mark.slow
def test_the_home_folder_needs_a_mount(shell):
    home = {"env": shell_environment(HOME=str(shell.folder))}
    refused = shell.run("true", **home)
    assert refused.returncode == 2
    assert "--mount" in refused.stderr
    assert shell.run("true", options=["--mount", shell.folder], **home).returncode == 0


@pytest.mark.parametrize("program", [None, "echo 'bwrap: No permissions' >&2; exit 1"])
def test_without_a_working_bubblewrap_it_says_what_to_do(npu, tmp_path, monkeypatch, program):
    if program:
        if sys.platform != "linux":
            pytest.skip("bubblewrap needs Linux")
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{program}\n")
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    refused = npu("shell -- true")
    assert refused.exit_code == 2
    assert all(w in refused.stderr for w in ("apt-get install", "24.04", "GitHub", "--no-sandbox"))
    assert ("No permissions" in refused.stderr) == bool(program)
    check = next(c for c in npu("doctor --json").json["checks"] if c["name"] == "sandbox")
    assert (check["result"], "--no-sandbox" in check["fix"]) == ("warn", True)


def test_the_node_s_own_files_are_not_put_in_a_folder_of_the_host(npu):
    class Recorder:
        def __init__(self):
            self.written = []

        def ask(self, name, *arguments):
            self.written += [change[0] for change in arguments[0]] if name == "write" else []

    with npu.server() as server:
        Mirror(server, recorder := Recorder(), None, ["/etc", "/var/log"]).push()
    assert "/dev/davinci0" in recorder.written
    assert not [path for path in recorder.written if path.startswith(("/etc", "/var/log"))]
