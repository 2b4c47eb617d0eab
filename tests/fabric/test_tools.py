"""`npu fabric` and a node's own tools tell the truth about the fabric."""

import re

import pytest

from npucli.faces.console import call
from npucli.faces.tools import hccl, hccn
from tests.faces.shell.nodes import Shell, require_sandbox
from tests.support import ROOT


def ask(npu, node, words, device=0):
    with npu.server() as server:
        return call(hccn.run, f"-i {device} {words}".split(), server.on(str(node)), "").text


def counter(npu, node, name, device=0):
    return int(re.search(f"^{name}:(.*)", ask(npu, node, "-stat -g", device), re.M)[1])


def pings(npu, node, other):
    address = re.search("ipaddr:(.*)", ask(npu, other, "-ip -g"))[1]
    return " 0.00% packet loss" in ask(npu, node, f"-ping -g address {address}")


def all_reduce(npu, *nodes):
    def run(words, server, console):
        return hccl.run_test(words, 2 * len(nodes), [server.on(str(n)) for n in nodes], console)

    with npu.server() as server:
        text = call(run, ["all_reduce_test", "-p", "2", "-b", "1G", "-e", "1G"], server, "").text
    return None if "return err" in text else float(text.splitlines()[-1].split("|")[2])


@pytest.mark.both_ends
def test_fabric_shows_a_dead_switch_a_hot_rack_and_a_dead_port(npu):
    npu.ok("init --nodes 6 --devices 2 --clock manual --yes")
    npu.ok("inject switch-down --switch leaf-1")
    npu.ok("inject link-down -i 0 --node node-0")
    npu.ok("inject hot-rack --rack 0")
    layout = npu.json("fabric")
    rows = [(s["name"], s["tier"], s["state"], s["ports_up"]) for s in layout["switches"]]
    assert rows == [
        ("leaf-0", "leaf", "up", 7),
        ("leaf-1", "leaf", "down", 0),
        ("spine-0", "spine", "up", 1),
        ("spine-1", "spine", "up", 1),
    ]
    assert layout["switches"][1]["nodes"] == ["node-4", "node-5"]
    assert [rack["inlet_c"] for rack in layout["racks"]] == [50, 25]
    assert "leaf-0" not in npu.ok("fabric --node node-5")


def test_lldp_names_the_leaf_and_ping_needs_the_whole_way(make):
    npu = make(8)
    assert "System Name TLV\n\tleaf-1\n" in ask(npu, 5, "-lldp -g")
    npu.ok("inject switch-down --switch spine-0")
    assert pings(npu, 0, 5)
    npu.ok("inject switch-down --switch spine-1")
    assert (pings(npu, 0, 5), pings(npu, 4, 5)) == (False, True)
    npu.ok("inject switch-down --switch leaf-1")
    assert (pings(npu, 4, 5), ask(npu, 5, "-lldp -g")) == (False, "")


def test_pause_frames_tell_their_sender_from_those_who_hear_them(make):
    npu = make(8)
    npu.ok("inject pause-storm -i 1 --node node-5")
    npu.ok("clock advance 1m")

    def pauses(node, device):
        return [counter(npu, node, f"mac_{way}_pfc_pkt_num", device) > 0 for way in ("tx", "rx")]

    assert [pauses(5, 1), pauses(6, 0), pauses(0, 0)] == [[True, False], [False, True], [False] * 2]


def test_a_port_counts_only_what_leaves_its_node(make):
    npu = make(8)
    npu.ok("job start inside -i all --node node-0")
    npu.ok("job start across --nodes 7 --node 'node-[1-7]'")
    npu.ok("inject dirty-fibre -i 0 --node node-1")
    npu.ok("inject uneven-uplinks --switch leaf-1")
    npu.ok("clock advance 1m")
    assert counter(npu, 0, "roce_tx_all_pkt_num") == 0 < counter(npu, 2, "roce_tx_all_pkt_num")
    assert counter(npu, 2, "roce_new_pkt_rty_num") == 0 < counter(npu, 1, "roce_new_pkt_rty_num")
    assert counter(npu, 2, "mac_rx_pfc_pkt_num") == 0 < counter(npu, 5, "mac_rx_pfc_pkt_num")
    received_mw = re.findall(r"Rx Power\d +: ([\d.]+)", ask(npu, 1, "-optical -g"))
    assert sum(float(mw) < 0.1445 for mw in received_mw) == 1


def test_hccl_test_feels_the_slowest_port_a_full_uplink_and_a_setting(make):
    npu = make(8)
    pair, everyone = all_reduce(npu, 0, 4), all_reduce(npu, *range(8))
    npu.ok("inject uneven-uplinks --switch leaf-1")
    assert all_reduce(npu, 0, 4) == pair
    assert all_reduce(npu, *range(8)) < 0.6 * everyone
    npu.ok("inject link-degraded -i 1 --node node-4")
    assert all_reduce(npu, 0, 4) < 0.6 * pair
    npu.ok("inject tls-mismatch --node node-1")
    assert all_reduce(npu, 0, 1) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "command", "tell"),
    [
        ("pcie-degraded -i 0", "dmesg; lspci -vv", r"(?s)bandwidth limited.*x4 \(downgraded\)"),
        ("pcie-degraded -i 0", "ascend-dmi -i --detail -fmt json", r'(?s)C1:00.0",\s+\S+ "x4"'),
        ("host-oom", "dmesg; free -g", r"(?s)Out of memory: Killed.*Mem: +1536 +1528"),
        ("disk-full", "df -h /", "100%"),
        ("disk-full --variant inodes", "df -P /; df -i /", "(?s) 80%.* 100%"),
        ("kernel-update", "uname -r; grep modprobe /var/log/messages", r"(?s)136\.108.*FATAL"),
        ("checkpoint-stall", "dmesg", "not responding"),
        ("silent-hang -i 0", "py-spy dump --pid $(pgrep big)", "dataloader"),
        ("hidden-tenant -i 0", "fuser -v /dev/davinci0 2>&1", "other-tenant"),
        ("hot-rack", "ipmitool sdr", r"Inlet Temp +\| 50 degrees"),
    ],
)
def test_a_fault_shows_in_the_nodes_own_tools(make, tmp_path, fault, command, tell):
    require_sandbox()
    npu = make(8)
    shell = Shell(npu, tmp_path / "work", "--node", "node-1")
    npu.ok("job start big --nodes 2 --node 'node-[0-1]'")
    assert not re.search(tell, shell.each(command)[0][1])
    npu.ok(f"inject {fault} --node node-1")
    npu.ok("clock advance 10m")
    assert re.search(tell, shell.each(command)[0][1])


def test_the_manuals_cluster_file_makes_its_nodes(blank, tmp_path):
    text = re.search("```toml\n(.*?)```", (ROOT / "docs/clusters.md").read_text(), re.S)[1]
    (path := tmp_path / "lab.toml").write_text(text)
    blank.ok("init --config", path)
    assert blank.json("fabric")["switches"][2]["nodes"] == [f"train{n:02}" for n in range(9, 13)]


@pytest.mark.slow
def test_the_killed_rank_has_one_pid_in_every_tool(make, tmp_path):
    require_sandbox()
    npu = make(8)
    shell = Shell(npu, tmp_path / "work", "--node", "node-1")
    npu.ok("job start big --nodes 2 --node 'node-[0-1]'")
    pid = int(shell.each("pgrep big")[0][1])
    npu.ok("inject host-oom --node node-1")
    npu.ok("clock advance 3m")
    for _, text in shell.each("dmesg", "journalctl -k", "cat /var/log/messages"):
        assert f"Killed process {pid} " in text
