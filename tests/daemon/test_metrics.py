"""`/metrics` against the real exporter's names, labels, encodings and traps."""

import itertools
import re
import time

import pytest

from tests.prometheus import promtool, samples
from tests.support import reference

STANDARD = {"id", "model_name", "vdie_id", "pcie_bus_info", "namespace", "pod_name"}
STANDARD |= {"container_name"}
# The labels that a metric has beyond those, or lacks of them.
DIFFERENT = {
    "npu_chip_info_name": {"name", "model_name"},
    "npu_container_info": {"id", "npuID", "containerID", "containerName"},
    "npu_chip_info_serial_number": {"serial_number"},
    "npu_chip_info_process_info": {"process_id", "container_id"},
}


def scrape(daemon):
    status, text = daemon.http("/metrics")
    assert status == 200
    return samples(text)


def chip(daemon, device):
    """One chip's values, by their names without the common start."""
    return {
        re.sub("^npu_chip_(info_)?", "", sample.name): sample.value
        for sample in scrape(daemon)
        if sample.labels.get("id") == str(device)
    }


def machine(daemon):
    return {s.name[8:]: s.value for s in scrape(daemon) if s.name.startswith("machine_")}


def real_names():
    """The first column of the reference's table, with each {a,b} written out."""
    rows = re.findall(r"^\| (\w[^|]*) \|", reference("faults", "exporter.md").read_text(), re.M)
    for pattern in re.findall(r"(?:machine|npu|container)_[\w{},]*[\w}]", " ".join(rows)):
        parts = [part.split(",") for part in re.split("[{}]", pattern)]
        yield from map("".join, itertools.product(*parts))


def test_the_names_are_those_of_the_real_exporter(npu, daemon):
    real, ours = set(real_names()), set()
    for preset in ("910b3", "910a", "310p3-duo", "a3"):
        npu.ok(f"init --preset {preset} --busy --virtual --yes")
        ours |= {sample.name for sample in scrape(daemon)}
    npu.ok("inject 80E18005 -i 0")
    npu.ok("inject 80E01809 -i 0")
    ours |= {sample.name for sample in scrape(daemon)}
    # The reference's table shortens these.
    real |= {f"npu_chip_info_hccs_bandwidth_info_total_{way}" for way in ("rx", "tx")}
    real |= {f"npu_chip_optical_{end}" for end in ("temp", "vcc", "rx_power_N", "tx_power_N")}
    assert {re.sub(r"(hccs.*|power)_\d$", r"\1_N", name) for name in ours} == real


def test_all_are_gauges_with_the_standard_labels_and_wall_time(npu, daemon):
    npu.ok("job start train -i 0 --virtual")
    npu.ok("clock advance 400d")
    before = time.time()
    text = daemon.http("/metrics")[1]
    assert set(re.findall(r"^# TYPE \w+ (.*)", text, re.M)) == {"gauge"}
    for sample in samples(text):
        if not sample.name.startswith(("machine_", "npu_exporter_")):
            usual = {"pcie_bw_type"} if "_pcie_" in sample.name else set()
            assert set(sample.labels) == STANDARD ^ DIFFERENT.get(sample.name, usual)
            assert sample.labels.get("model_name", sample.labels.get("name")) == "910B3-Ascend-V1"
            assert re.fullmatch(r"[0-9A-F]{8}(-[0-9A-F]{8}){4}", sample.labels["vdie_id"])
            assert before - 0.01 <= sample.timestamp <= time.time()
        else:
            assert sample.timestamp is None
            assert set(sample.labels) <= {"exporterVersion"}


def test_the_figures_are_those_of_npu_smi(npu, daemon):
    pid = npu.json("job start train -i 3 --memory 2G --virtual")["pid"]
    npu.ok("inject ecc-correctable -i 3 --count 7")
    npu.ok("clock advance 1h")
    shown = "".join(npu.ok(f"smi info -t {t} -i 3 -c 0") for t in ("usages", "board", "ecc"))
    shown += "".join(npu.ok(f"smi info -t {t} -i 3") for t in ("temp", "power"))
    smi = dict(re.findall(r"^\s*(\S.*?)\s*: (.*)", shown, re.M))
    values = chip(daemon, 3)
    for metric, label in {
        "utilization": "Aicore Usage Rate(%)",
        "vector_utilization": "Aivector Usage Rate(%)",
        "hbm_total_memory": "HBM Capacity(MB)",
        "hbm_utilization": "HBM Usage Rate(%)",
        "hbm_bandwidth_utilization": "HBM Bandwidth Usage Rate(%)",
        "hbm_ecc_single_bit_error_cnt": "HBM Single Bit Error Count",
        "temperature": "NPU Temperature (C)",
        "power": "NPU Real-time Power(W)",
    }.items():
        assert values[metric] == float(smi[label]) > 0, metric
    (process,) = (s for s in scrape(daemon) if s.name == "npu_chip_info_process_info")
    assert (process.value, process.labels["process_id"]) == (2048, str(pid))
    assert process.labels["vdie_id"] == smi["VDie ID"].replace(" ", "-")
    assert process.labels["pcie_bus_info"] == smi["PCIe Bus Info"]


def test_health_is_inverted_and_a_warning_is_unhealthy(npu, daemon):
    npu.ok("inject 80E18400 -i 1")
    npu.ok("inject query-failure -i 2")
    assert [npu.device(d)["health"] for d in range(3)] == ["OK", "Warning", "UNKNOWN"]
    assert [chip(daemon, d)["health_status"] for d in range(3)] == [1, 0, -1]
    unknown = dict.fromkeys(("health_status", "link_status", "network_status"), -1)
    assert chip(daemon, 2) == unknown | {"name": 1, "serial_number": 1}
    counts = machine(daemon)
    assert [counts[f"{word}_npu_nums"] for word in ("healthy", "unhealthy", "unknown")] == [6, 1, 1]


def test_an_error_code_is_a_number_and_absent_without_an_error(npu, daemon):
    assert not [sample for sample in scrape(daemon) if "error_code" in sample.name]
    npu.ok("inject 80E01801 -i 2")
    assert chip(daemon, 2)["error_code"] == 2162169857
    assert "error_code" not in chip(daemon, 1)
    npu.ok("reset -i 2 --yes")
    assert "error_code" not in chip(daemon, 2)


def test_only_the_first_ten_codes_show(npu, daemon):
    codes = npu.json("errors codes")["errors"]
    harmless = [c["event_id"] for c in codes if c["event_id"] and c["handling"] == "NotHandleFault"]
    for event_id in harmless[:12]:
        npu.ok(f"inject {event_id} -i 0")
    assert len(npu.device(0)["event_ids"]) > 10
    shown = {name for name in chip(daemon, 0) if "error_code" in name}
    assert shown == {"error_code", *(f"error_code_{place}" for place in range(1, 10))}


def test_the_link_is_as_hccn_tool_tells(npu, daemon):
    def link():
        values = chip(daemon, 4)
        return [values[n] for n in ("link_status", "network_status", "link_speed", "link_up_num")]

    assert link() == [1, 1, 200_000, 1]
    npu.ok("inject link-down -i 4")
    assert link() == [0, 0, 0, 1]
    npu.ok("repair link -i 4")
    assert link() == [1, 1, 200_000, 2]


def test_links_carry_the_work_that_spans_chips_and_their_counts_never_fall(npu, daemon):
    npu.ok("job start train -i 0,1 --virtual")
    npu.ok("job start alone -i 2 --virtual")
    npu.ok("clock advance 10s")
    busy, alone = chip(daemon, 0), chip(daemon, 2)
    assert busy["roce_tx_all_pkt_num"] * 4096 == pytest.approx(busy["bandwidth_tx"] * 10e6)
    assert busy["bandwidth_tx"] > 0 < busy["hccs_statistic_info_tx_cnt_7"]
    assert alone["bandwidth_tx"] == alone["roce_tx_all_pkt_num"] == busy["mac_rx_bad_pkt_num"] == 0
    npu.ok("job kill train")
    npu.ok("clock advance 1h")
    after = chip(daemon, 0)
    assert (after["bandwidth_tx"], after["roce_tx_all_pkt_num"]) == (0, busy["roce_tx_all_pkt_num"])


def test_a_bad_link_shows_in_its_light_and_its_errors(npu, daemon):
    def dim_lanes(device):
        return sum(chip(daemon, device)[f"optical_rx_power_{n}"] < 0.1445 for n in range(4))

    npu.ok("job start train -i 0,1 --virtual")
    npu.ok("inject link-degraded -i 1")
    npu.ok("inject link-down -i 2")
    npu.ok("clock advance 1m")
    assert [dim_lanes(device) for device in range(3)] == [0, 1, 4]
    assert chip(daemon, 0)["mac_rx_bad_pkt_num"] == 0 < chip(daemon, 1)["mac_rx_bad_pkt_num"]


def test_a_job_is_a_container_on_its_chips(npu, daemon):
    npu.ok("job start train -i 3 --virtual")
    found = {s.name: s for s in scrape(daemon) if "container" in s.name}
    assert found["npu_container_info"].labels["npuID"] == "3"
    assert found["container_npu_utilization"].value == 90
    assert found["container_npu_used_memory"].value == chip(daemon, 3)["hbm_used_memory"]
    pods = {s.labels["id"]: s.labels["pod_name"] for s in scrape(daemon) if "health_s" in s.name}
    assert (pods["2"], pods["3"]) == ("", "train")


def test_a_lost_chip_goes_and_no_id_shifts(npu, daemon):
    npu.ok("inject card-drop -i 2")
    npu.ok("inject device-not-mounted -i 5")
    ids = [s.labels["id"] for s in scrape(daemon) if s.name == "npu_chip_info_name"]
    assert (ids, machine(daemon)["npu_nums"]) == (list("0134567"), 7)


def test_each_family_has_its_own_memories(npu, daemon):
    for preset, cards, ddr, hbm in (("a3", 8, False, True), ("310p3-duo", 4, True, False)):
        npu.ok(f"init --preset {preset} --devices {2 * cards} --yes")
        values = chip(daemon, 1)
        assert ("total_memory" in values, "hbm_total_memory" in values) == (ddr, hbm)
        assert ("link_status" in values, machine(daemon)["card_nums"]) == (hbm, cards)
        assert values["power"] == npu.device(0)["card_power_w"]


def test_a_device_that_hangs_the_tools_does_not_stall_a_scrape(npu, daemon, monkeypatch):
    npu.ok("inject smi-hang -i 0")
    npu.ok("inject query-failure --variant slow -i 1")
    monkeypatch.setattr("npucli.daemon.workers.Lane._sleep", None)
    assert chip(daemon, 0)["health_status"] == 1


def test_a_users_text_stays_text_in_a_label(npu, daemon, tmp_path):
    name = 'x"} 1\\n\\ {芯片'
    (tmp_path / "chip.toml").write_text(f"extends = '910B3'\nname = '{name}'")
    (tmp_path / "server.toml").write_text("chip = './chip.toml'\ndevices = 1")
    npu.ok("init --yes --config", tmp_path / "server.toml")
    found = {sample.labels.get("model_name") for sample in scrape(daemon)}
    assert found == {None, f"{name}-Ascend-V1"}


@pytest.mark.external
def test_promtool_reads_a_scrape(npu, daemon):
    npu.ok("init --preset a3 --busy --virtual --yes")
    # 3 is a matter of style, and the names are not ours to choose.
    exit_code, said = promtool("check", "metrics", input=daemon.http("/metrics")[1])
    assert exit_code in (0, 3), said


def test_each_node_has_its_own_metrics_and_is_listed_for_discovery(npu, daemon):
    npu.ok("init --nodes 3 --devices 2 --clock manual --yes")
    npu.ok("inject fw-hang -i 1 --node node-1")
    listed = daemon.http("/metrics/targets")[1]
    assert [entry["targets"] for entry in listed] == [[daemon.url.removeprefix("http://")]] * 3
    found = [
        sample
        for entry in listed
        for sample in samples(daemon.http(f"/metrics?node={entry['labels']['__param_node']}")[1])
        if sample.name == "npu_chip_info_health_status"
    ]
    assert [sample.value for sample in found] == [1, 1, 1, 0, 1, 1]
    assert len({sample.labels["vdie_id"] for sample in found}) == 6
    npu.ok("nodes power off --node node-2 --yes")
    assert [daemon.http(f"/metrics?node=node-{n}")[0] for n in (1, 2, 3)] == [200, 503, 404]
