"""The vendor's tools in a world of several nodes."""

import sys

import pytest

from npucli.faces.ports import port_of
from npucli.faces.view import View
from npucli.host.compilers import C
from tests.faces.helpers import under_exec, values
from tests.faces.test_clone import Card, table


@pytest.fixture
def cluster(blank, monkeypatch):
    blank.ok("init --nodes 300 --devices 2 --clock manual")
    blank.ok("inject 8C0A4E00 -i 1 --node node-257")
    monkeypatch.setenv("NPU_NODE", "node-257")
    return blank


def test_addresses_and_macs_are_unique_and_the_first_node_has_a_lone_server_s(cluster):
    with cluster.server() as server:
        views = [View(server.on(f"node-{number}")) for number in (0, 1, 255, 256, 257)]
    ports = [port_of(chip) for view in views for chip in view.chips]
    assert len({port.address for port in ports}) == len({port.mac for port in ports}) == 10
    assert (ports[1].address, ports[1].mac) == ("192.0.2.11", "02:00:00:00:00:0b")


def test_npu_smi_shows_the_node_of_npu_node_and_no_other(cluster, monkeypatch):
    query = "info -t health -i 1 -c 0"
    cleared = under_exec(cluster, "sh", "-c", f'env -i PATH="$PATH" npu-smi {query}')
    assert values(cleared.stdout)["Error Code"] == "8C0A4E00"
    monkeypatch.delenv("NPU_NODE")
    assert values(cluster.ok(f"smi {query}"))["Error Code"] == "NA"


def test_hccn_tool_shows_that_node_s_address(cluster):
    assert "240.1.1.11" in under_exec(cluster, "hccn_tool", "-i", 1, "-ip", "-g").stdout


@pytest.mark.skipif(not C.find_compiler(), reason="needs a C compiler")
def test_libdcmi_shows_that_node(cluster):
    program = """if True:
        import ctypes
        ctypes.CDLL("libdcmi.so").dcmi_get_device_health(1, 0, health := (ctypes.c_int * 1)())
        print(*health)
    """
    assert under_exec(cluster, sys.executable, "-c", program).stdout == "1\n"


def test_each_paste_becomes_a_node(blank, tmp_path):
    pastes = [table([Card(0), Card(1, "Alarm")]), table([Card(4)], "25.2.0", "910B2")]
    for number, text in enumerate(pastes):
        (tmp_path / f"{number}.txt").write_text(text)
    blank.ok("init --clock manual --from-smi", tmp_path / "0.txt", "--from-smi", tmp_path / "1.txt")
    assert [blank.ok(f"--node node-{number} smi info") for number in range(2)] == pastes
