"""The vendor's tools beside npu-smi, and npu-smi's links and vNPUs, against real captures."""

import json
import re

import pytest

from npucli.faces import smi
from npucli.faces.console import call
from npucli.faces.tools import dmi, hccl, hccn, msnpureport, upgrade
from tests.faces.shell.nodes import Shell, require_sandbox
from tests.support import reference

TOOLS = {
    "npu-smi": smi.run,
    "hccn_tool": hccn.run,
    "ascend-dmi": dmi.run,
    "upgrade-tool": upgrade.run,
    "msnpureport": msnpureport.run,
    "all_reduce_test": lambda words, server, console: hccl.run_test(
        ["all_reduce_test", *words], 8, [server], console
    ),
}


def ask(npu, command, stdin=""):
    name, *words = command.split()
    with npu.server() as server:
        return call(TOOLS[name], words, server, stdin)


def captured(name):
    return reference("host", "captures", f"{name}.txt").read_text()


def shape(text):
    """Its lines without their figures. A figure in a cell of fixed width keeps that width."""
    text = re.sub(r"(?<=\[)[\d ]{20,}(?=\])", lambda cells: "#" * len(cells[0]), text)
    return re.sub(r"\d+(\.\w+)*", "N", text).splitlines()


def keys(text, separator=":"):
    return [line.partition(separator)[0] for line in text.splitlines()]


@pytest.mark.parametrize(
    ("command", "capture"),
    [
        ("npu-smi info -t hccs -i 0 -c 0", "npu-smi_hccs_910B2"),
        ("npu-smi set -t create-vnpu -i 0 -c 0 -f vir05_1c_16g", "npu-smi_create-vnpu"),
        ("hccn_tool -i 3 -ping -g address 192.0.2.16", "hccn_ping"),
    ],
)
def test_the_whole_shape_is_the_capture_s(npu, command, capture):
    assert shape(ask(npu, command).text) == shape(captured(capture))


@pytest.mark.parametrize(
    ("command", "capture"),
    [
        ("hccn_tool -i 0 -optical -g", "hccn_optical"),
        ("hccn_tool -i 0 -status -g", "hccn_status"),
    ],
)
def test_the_keys_and_their_spacing_are_the_capture_s(npu, command, capture):
    assert keys(ask(npu, command).text) == keys(captured(capture))


def test_the_partial_captures_are_found_in_order(npu):
    stat = keys(ask(npu, "hccn_tool -i 0 -stat -g").text)
    assert stat[1:38] == captured("hccn_stat_keys").split()
    assert stat[-4:] == keys(captured("hccn_stat_cut"))[-4:]
    pcie = ask(npu, "npu-smi info -t pcie-err -i 0").text.replace("\t", "")
    assert pcie.startswith(captured("npu-smi_pcie-err_A2"))
    system = shape(ask(npu, "upgrade-tool --device_index -1 --system_version").text)
    assert system[:7] == shape(captured("upgrade-tool_system_version"))
    parts = shape(ask(npu, "upgrade-tool --device_index -1 --component -1 --version").text)
    real = shape(captured("upgrade-tool_version_910A"))
    assert (parts[:9], parts[-9:]) == (real[:9], real[-9:])
    for query, capture in (("-lldp", "hccn_lldp"), ("-tls", "hccn_tls")):
        ours, real = ask(npu, f"hccn_tool -i 0 {query} -g").text, captured(capture)
        # The capture leaves out the lines where the switch's name stands.
        pattern = r"^(?!System Name)\S.*TLV$|^dev_id:0, \[.*|^ +\w+\["
        assert re.findall(pattern, ours, re.M) == re.findall(pattern, real, re.M)


def test_the_vnpu_tables_are_a_910b4_s(blank):
    blank.ok("init --preset 910b4 --clock manual")
    assert ask(blank, "npu-smi info -t template-info -i 0").text == captured(
        "npu-smi_template-info_910B4"
    )
    for _ in range(2):
        assert ask(blank, "npu-smi set -t create-vnpu -i 0 -c 0 -f vir10_3c_16g").exit_code == 0
    unheld = captured("npu-smi_info-vnpu_910B4").replace("ffffffffffff  |  1", "000000000000  |  0")
    assert ask(blank, "npu-smi info -t info-vnpu -i 0 -c 0").text == unheld


def test_a_chip_that_is_cut_takes_no_job_until_it_is_whole(npu):
    create = "npu-smi set -t create-vnpu -i 1 -c 0 -f vir10_3c_32g"
    assert [bool(ask(npu, create).exit_code) for _ in range(3)] == [False, False, True]
    assert npu.fails(5, "job start train -i 1 --virtual")["code"] == "device_sliced"
    for vnpu in (116, 117):
        reply = ask(npu, f"npu-smi set -t destroy-vnpu -i 1 -c 0 -v {vnpu}")
        assert f"Destroy vnpu {vnpu} success" in reply.text
    npu.ok("job start train -i 1 --virtual")
    assert ask(npu, create).exit_code


def test_a_shut_port_stalls_a_job_and_opening_one_mends_no_fault(npu):
    npu.ok("job start train -i 0-1 --virtual")
    assert ask(npu, "hccn_tool -i 1 -link -s down").exit_code == 1
    assert ask(npu, "hccn_tool -i 1 -link -s down", "y\n").exit_code == 0
    assert npu.job("train")["state"] == "stalled"
    assert "100.00% packet loss" in ask(npu, "hccn_tool -i 0 -ping -g address 192.0.2.11").text
    npu.ok("inject link-down -i 2")
    ask(npu, "hccn_tool -a -cfg recovery")
    states = [ask(npu, f"hccn_tool -i {n} -link -g").text.split()[-1] for n in (1, 2)]
    assert (states, npu.job("train")["state"]) == (["UP", "DOWN"], "running")


@pytest.mark.parametrize(
    ("option", "good", "bad", "shown"),
    [
        ("-mtu", "size 1500", "size 1", "mtu:1500"),
        ("-gateway", "gateway 192.0.2.254", "gateway 1.2.3", "gateway:192.0.2.254,"),
        ("-netdetect", "address 192.0.2.9", "address x", "address: 192.0.2.9"),
        ("-tls", "enable 1", "enable 2", "switch[1]"),
        ("-fec", "encoding no", "encoding", "no FEC mode"),
        ("-ip", "netmask 255.0.0.0 address 192.0.2.77", "address 1.1.1.1 netmask 8", "192.0.2.77"),
    ],
)
def test_a_setter_shows_in_its_query(npu, option, good, bad, shown):
    assert ask(npu, f"hccn_tool -i 5 {option} -s {good}").text == "Cmd executed successfully!\n"
    assert ask(npu, f"hccn_tool -i 5 {option} -s {bad}").exit_code == 1
    assert shown in ask(npu, f"hccn_tool -i 5 {option} -g").text


def test_ascend_dmi_gives_the_published_figures_and_shows_a_slow_chip(npu):
    def last(command, column):
        return float(ask(npu, f"ascend-dmi {command} -q").text.splitlines()[-2].split()[column])

    assert last("-f -d 0", 3) == pytest.approx(313.7, rel=0.01)
    for kind, published in (("h2d", 24.8), ("d2h", 27.6), ("d2d", 1538)):
        assert last(f"--bw -t {kind}", 2) == pytest.approx(published, rel=0.01)
    npu.ok("set power-cap 250 -i 0")
    npu.ok("inject link-degraded -i 7")
    assert last("-f -d 0", 3) < 280
    assert last("--bw -t p2p", 1) == pytest.approx(26.2 / 4, rel=0.01)
    assert ask(npu, "ascend-dmi -f -d 0").exit_code == 1


def test_ascend_dmi_diagnoses_as_its_manual_shows(npu):
    def results(text):
        return text[text.index("Hardware:") :]

    scenes = ask(npu, "ascend-dmi --dg --scene healthCheck,performanceCheck,stressTest -q")
    assert results(scenes.text) == results(captured("ascend-dmi_dg_scenes"))
    assert keys(ask(npu, "ascend-dmi -dg -i driver").text) == keys(captured("ascend-dmi_dg_driver"))
    npu.ok("inject bad-core -i 4")
    failed = ask(npu, "ascend-dmi --dg -i aicore -q")
    assert failed.exit_code == 1
    assert results(failed.text).startswith(
        "Hardware:\n    aicore:\n        FAIL\n        *** Device 4: "
    )
    devices = json.loads(ask(npu, "ascend-dmi -i --format json").text)["hardware_brief"]["server"]
    assert [device["health"] for device in devices["devices"]] == ["OK"] * 8


def test_hccl_test_has_the_capture_s_columns_and_arithmetic(npu):
    ours = ask(npu, "all_reduce_test -b 8K -e 64M -f 2 -d fp32 -o sum -p 8").text.splitlines()
    real = captured("hccl_test_allreduce").splitlines()
    assert ours[:2] == real[:2]
    for row, other in zip(ours[2:], real[2:], strict=True):
        assert [m.start() for m in re.finditer(r"[|.]", row)] == [
            m.start() for m in re.finditer(r"[|.]", other)
        ]
        size, time_us, rate = map(float, row.split("|")[:3])
        assert rate == pytest.approx(size / time_us * 1e6 / 2**30, rel=1e-3)


def test_the_chip_s_logs_have_the_captures_forms(npu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    npu.ok("inject ecc-uncorrectable -i 3")
    npu.ok("inject link-down -i 1")
    folder = ask(npu, "msnpureport -f").text.splitlines()[1].rpartition(": ")[2]

    def exported(pattern):
        return shape(next((tmp_path / folder).glob(pattern)).read_text())

    assert exported("slog/dev-os-1/debug/device-1/*") == shape(captured("slog_device_link"))
    assert exported("hisi_logs/device-3/history.log") == shape(captured("hisi_history"))[1:]
    assert {*exported("hisi_logs/device-3/*/bbox/kbox.txt")} < {*shape(captured("kbox_hbm_ecc"))}
    found = captured("slog_host_kernel").replace("d105", "d802")
    assert exported("slog/host/host_kernel.log")[0] == shape(found)[0]


@pytest.mark.slow
def test_the_node_s_files_have_the_captures_keys(npu, tmp_path):
    require_sandbox()
    npu.ok("inject card-drop -i 1 --after 1m")
    ascend, toolkit = "/usr/local/Ascend", "/usr/local/Ascend/ascend-toolkit/latest"
    files = {
        "driver_version.info": f"{ascend}/driver/version.info",
        "firmware_version.info": f"{ascend}/firmware/version.info",
        "ascend_install.info": "/etc/ascend_install.info",
        "hccn.conf_minimal": "/etc/hccn.conf",
        "toolkit_version.cfg": f"{toolkit}/version.cfg",
        "ascend_toolkit_install.info": f"{toolkit}/aarch64-linux/ascend_toolkit_install.info",
    }
    *texts, cards, modules, heartbeat = (
        text
        for _, text in Shell(npu, tmp_path / "work").each(
            *(f"cat {path}" for path in files.values()),
            "lspci | grep acce",
            "lspci -k -s c1:00.0 | grep modules",
            "sleep 2m; grep Heartbeat /var/log/messages",
        )
    )
    assert [keys(text, "=") for text in texts] == [keys(captured(name), "=") for name in files]
    assert cards == captured("lspci_910B4")
    assert modules == captured("lspci_kernel_modules_910B")
    after_stamp = heartbeat.partition("] ")[2]
    assert after_stamp == captured("messages_heartbeat").partition("] ")[2]
