"""Every face follows NPU_SERVER, with a token, and computes at the client."""

import subprocess
import sys

import numpy as np
import pytest

import npucli
from npucli.host.processes import PID_LIMIT
from tests.support import ROOT, Npu, shell_environment

CHAIN = "matmul+relu 64x32 32x16"


@pytest.fixture
def client(npu, daemon, tmp_path, monkeypatch):
    """`npu` with no option, on a host that has no state of its own."""
    monkeypatch.setenv("NPU_TOKEN", npu.ok("token add omar --role operator").strip())
    monkeypatch.setenv("NPU_SERVER", daemon.url)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "client"))
    runner = Npu(npu.state)
    runner.options = []
    yield runner
    assert not list((tmp_path / "client").rglob("*.db"))


def test_run_and_profile_give_what_they_give_on_the_file(npu, client, tmp_path):
    outputs = []
    for runner, path in ((npu, tmp_path / "file.npz"), (client, tmp_path / "daemon.npz")):
        time_ms = runner.json(f"run {CHAIN} -i 2 --output", path)["time_ms"]
        outputs.append((time_ms, [array.tolist() for array in np.load(path).values()]))
    assert outputs[0] == outputs[1]
    assert [e["actor"] for e in npu.json("log")["entries"] if e["name"] == "run"] == [None, "omar"]
    assert npu.json("mem list")["buffers"] == []
    npu.ok("set core-mask 0-9 -i 1")
    reports = [runner.json(f"profile {CHAIN} -i 1") for runner in (npu, client)]
    assert reports[0]["operators"] == reports[1]["operators"]


def test_a_run_meets_the_daemons_memory_and_faults(npu, client):
    npu.ok("alloc -i 0", npu.device(0)["memory"]["largest_free_bytes"])
    npu.ok("isolate -i 1")
    npu.ok("inject aicore-timeout -i 2")
    for device, exit_code in ((0, 4), (1, 5), (2, 7)):
        command = f"run {CHAIN} -i {device}"
        assert client.fails(exit_code, command) == npu.fails(exit_code, command)


def test_the_python_library(npu, client):
    with npucli.Context(device_id=3) as context:
        context.allocate(1 << 30, "int8")
        (process,) = npu.device(3)["processes"]
        assert (process["pid"] > PID_LIMIT, process["memory_bytes"]) == (True, 1 << 30)
    assert npu.device(3)["processes"] == []


def test_a_firmware_image_crosses_as_bytes(npu, client, tmp_path):
    npu.ok("set driver-version 25.2.0")
    image = tmp_path / "mine.img"
    image.write_bytes((ROOT / "firmware" / "main-7.7.0.9.220.img").read_bytes())
    client.ok("fw-load -i 0", image)
    assert npu.device(0)["firmware_version"] == "7.7.0.9.220"


@pytest.mark.slow
def test_the_vendors_tools_find_it_by_the_variable_alone(npu, daemon, client):
    npu.ok("inject link-down -i 4")
    count_cards = "import ctypes as c; n = c.c_int(); d = c.CDLL('libdcmi.so'); d.dcmi_init();"
    count_cards += "d.dcmi_get_card_list(c.byref(n), (c.c_int * 64)(), 64); print(n.value)"
    script = 'eval "$(npu env)"; npu-smi info; hccn_tool -i 4 -link -g; "$0" -c "$1"'
    done = subprocess.run(
        ["sh", "-ec", script, sys.executable, count_cards],
        env=shell_environment(),
        capture_output=True,
        text=True,
    )
    assert done.stdout == npu.ok("smi info") + "link status: DOWN\n8\n", done.stderr


def test_no_output_replaces_the_daemons_state(npu, client):
    assert client.fails(2, f"run {CHAIN} --output", npu.state)["code"] == "bad_output"
    assert npu.json("check")["passed"]
