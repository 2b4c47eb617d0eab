"""The server as Huawei's npu-exporter shows a real one, with its encodings and its traps.

Every metric is a gauge, a chip's samples carry a timestamp, and a reading that failed is left out.
The figures are those that npu-smi, hccn_tool and libdcmi give.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import sha256

from msgspec import Struct
from prometheus_client import generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from npucli.errors import StateError
from npucli.faces.ports import hccs_of, port_of
from npucli.faces.view import ChipView, percent
from npucli.server.interface import Server
from npucli.server.operations.devices import Survey
from npucli.units import MIB
from npucli.version import __version__

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_FAILED = -1
_MOST_ERROR_CODES = 10
_NAMESPACE = "default"
# The port's counters that the exporter has, by its name and hccn_tool's.
_PACKETS = {
    **{f"mac_{way}_pause_num": f"mac_{way}_mac_pause_num" for way in ("rx", "tx")},
    **{
        name: name
        for way in ("rx", "tx")
        for name in (
            *(f"mac_{way}_{kind}_pkt_num" for kind in ("pfc", "bad")),
            *(f"roce_{way}_{kind}_pkt_num" for kind in ("all", "err", "cnp")),
        )
    },
    "roce_new_pkt_rty_num": "roce_new_pkt_rty_num",
}
# The share of the bus that a chip at full load takes, by way and kind of packet (ours). It writes
# with posted packets, asks with non-posted ones, and gets its data in completions.
_PCIE_SHARES = {"tx_p": 0.005, "tx_np": 0.001, "tx_cpl": 0, "rx_p": 0, "rx_np": 0, "rx_cpl": 0.02}

# A metric's name after `npu_chip_`, its help, and its value.
Reading = tuple[str, str, float | None]
# A metric's whole name, its help, its value and its labels.
Sample = tuple[str, str, float, dict[str, str]]


class _Exporter(Collector):
    def __init__(self, survey: Survey) -> None:
        # The exporter sees the whole host, whatever a container has mounted, but no lost chip.
        present = (device for device in survey.info.devices if device.state != "lost")
        self._chips = [ChipView(survey, device, place) for place, device in enumerate(present)]

    def collect(self) -> Iterable[Metric]:
        yield from _machine(self._chips)
        # Wall time, since Prometheus drops samples that are far from its own clock. The half
        # millisecond keeps the library's rounding down from losing one.
        now_s = (time.time_ns() // 1_000_000 + 0.5) / 1000
        families: dict[str, Metric] = {}
        for chip in self._chips:
            for name, text, value, labels in _samples(chip):
                if name not in families:
                    families[name] = GaugeMetricFamily(name, text)
                families[name].add_sample(name, labels, value, now_s)
        yield from families.values()


def scrape(server: Server) -> bytes:
    survey = server.devices.survey()
    if (host := survey.info.server).node_state == "off":
        message, hint = f"{host.node} is off, and its exporter with it.", "See `npu nodes`."
        raise StateError("node_off", message, hint)
    return generate_latest(_Exporter(survey))


class Target(Struct, frozen=True):
    """An entry of Prometheus's HTTP service discovery."""

    targets: list[str]
    labels: dict[str, str]


def targets(server: Server, scheme: str, address: str) -> list[Target]:
    """One address stands for every node, so each is told apart as if it had its own."""
    return [
        Target([address], {"__scheme__": scheme, "__param_node": n, "instance": n, "node": n})
        for n in server.nodes.select()
    ]


def _health(chip: ChipView) -> int:
    """The reverse of DCMI's encoding, and even a warning counts as unhealthy."""
    return {"OK": 1, "UNKNOWN": _FAILED}.get(chip.device.health, 0)


def _machine(chips: list[ChipView]) -> Iterator[Metric]:
    healths = [_health(chip) for chip in chips]
    for name, text, count in (
        ("npu_nums", "Chips that the driver finds.", len(chips)),
        ("card_nums", "Cards that the driver finds.", len({chip.device.card for chip in chips})),
        ("healthy_npu_nums", "Healthy chips.", healths.count(1)),
        ("unhealthy_npu_nums", "Unhealthy chips.", healths.count(0)),
        ("unknown_npu_nums", "Chips whose health cannot be read.", healths.count(_FAILED)),
    ):
        yield GaugeMetricFamily(f"machine_{name}", text, count)
    version = GaugeMetricFamily("npu_exporter_version_info", "The exporter's version.")
    version.add_sample(version.name, {"exporterVersion": f"npucli-{__version__}-simulated"}, 1)
    yield version


def _model_name(chip: ChipView) -> str:
    return f"{chip.name}-Ascend-V1"


def _owner(chip: ChipView) -> tuple[str, str, str]:
    """The namespace, the pod and the container. Outside Kubernetes, a job's name stands for two."""
    if pod := chip.access.pod:
        return pod.namespace, pod.name, pod.container
    job = chip.access.container
    return (_NAMESPACE, job, job) if job else ("", "", "")


def _labels(chip: ChipView) -> dict[str, str]:
    namespace, pod, container = _owner(chip)
    return {
        "id": str(chip.device.physical_id),
        "model_name": _model_name(chip),
        "vdie_id": "-".join(f"{word:08X}" for word in chip.die_id("vdie")),
        "pcie_bus_info": chip.device.bus_id or "",
        "namespace": namespace,
        "pod_name": pod,
        "container_name": container,
    }


def _samples(chip: ChipView) -> Iterator[Sample]:
    labels = _labels(chip)
    named = {"name" if key == "model_name" else key: text for key, text in labels.items()}
    yield "npu_chip_info_name", "The chip's identity, in its labels.", 1, named
    serial = labels | {"serial_number": chip.device.serial_number}
    yield "npu_chip_info_serial_number", "The card's serial number, in a label.", 1, serial
    parts = (_events, _sensors, _memory, _ecc, _port, _hccs) if chip.answers else ()
    for part in (_states, *parts):
        for name, text, value in part(chip):
            if value is not None:
                yield f"npu_chip_{name}", text, value, labels
    if chip.answers:
        yield from (*_pcie(chip, labels), *_users(chip, labels))


def _states(chip: ChipView) -> Iterator[Reading]:
    """The only readings that tell of their failure."""
    yield "info_health_status", "1 is healthy, 0 unhealthy, -1 unreadable.", _health(chip)
    if chip.model.links.network_port:
        is_up = int(chip.device.link.state != "down") if chip.device.link else _FAILED
        yield "info_link_status", "1 is up, 0 down, -1 unknown.", is_up
        yield "info_network_status", "1 is reachable, 0 not, -1 unknown.", is_up


def _events(chip: ChipView) -> Iterator[Reading]:
    """With no event there is no such metric, not a zero."""
    for place, event_id in enumerate(chip.device.event_ids[:_MOST_ERROR_CODES]):
        name = f"info_error_code{f'_{place}' if place else ''}"
        yield name, "An active event's id, as a number.", int(event_id, 16)


def _users(chip: ChipView, labels: dict[str, str]) -> Iterator[Sample]:
    container, container_id = chip.access.container, ""
    if container:
        container_id = sha256(f"{chip.host.node}/{container}".encode()).hexdigest()
        identity = {key: text for key, text in labels.items() if key != "id"} | {
            "containerID": container_id,
            "containerName": "_".join(_owner(chip)),
            "npuID": labels["id"],
        }
        yield "npu_container_info", "The container that has the chip, in labels.", 1, identity
        load, (used_mb, total_mb) = chip.device.aicore_percent or 0, chip.memory_mb
        yield "container_npu_utilization", "The AI cores' load, in percent.", load, labels
        yield "container_npu_used_memory", "The chip's memory in use, in MB.", used_mb, labels
        yield "container_npu_total_memory", "The chip's memory, in MB.", total_mb, labels
    # A cloned table may list one pid twice, and a series may appear only once.
    held: Counter[int] = Counter()
    for process in chip.device.processes:
        held[process.pid] += process.memory_bytes
    yield "npu_chip_info_process_info_num", "Processes on the chip.", len(held), labels
    for pid, size_bytes in held.items():
        own = labels | {"process_id": str(pid), "container_id": container_id}
        yield "npu_chip_info_process_info", "A process's memory, in MB.", size_bytes // MIB, own


def _sensors(chip: ChipView) -> Iterator[Reading]:
    device, load = chip.device, chip.device.aicore_percent
    power_w = device.card_power_w if chip.power_w is None else chip.power_w
    yield "info_temperature", "The chip's temperature, in C.", device.temperature_c
    yield "info_power", "Power in W: the card's, where a chip has no meter.", power_w
    yield "info_voltage", "The chip's voltage, in V.", chip.model.power.voltage_v
    yield "info_aicore_current_freq", "The AI cores' clock, in MHz.", device.clock_mhz
    yield "info_utilization", "The AI cores' load, in percent.", load
    yield "info_overall_utilization", "The whole chip's load, in percent.", load
    if chip.model.cores.vector_cores:
        yield "info_vector_utilization", "The vector cores' load, in percent.", chip.vector_percent
    yield "info_cube_utilization", "The cube cores' load, in percent.", chip.cube_percent


def _memory(chip: ChipView) -> Iterator[Reading]:
    if chip.ddr_mb[1] and chip.model.family not in ("A2", "A3"):
        yield "info_used_memory", "DDR in use, in MB.", chip.ddr_mb[0]
        yield "info_total_memory", "DDR capacity, in MB.", chip.ddr_mb[1]
    if chip.has_hbm:
        yield "info_hbm_used_memory", "HBM in use, in MB.", chip.memory_mb[0]
        yield "info_hbm_total_memory", "HBM capacity, in MB.", chip.memory_mb[1]
        yield "info_hbm_utilization", "HBM in use, in percent.", percent(*chip.memory_mb)
        yield "info_hbm_bandwidth_utilization", "HBM traffic, in percent.", chip.bandwidth_percent
        yield "info_hbm_temperature", "The HBM's temperature, in C.", chip.device.temperature_c


def _ecc(chip: ChipView) -> Iterator[Reading]:
    ecc = chip.device.ecc
    if ecc is None or not chip.has_hbm:
        return
    for name, text, value in (
        ("enable_flag", "1 if ECC is on.", int(ecc.enabled)),
        ("single_bit_error_cnt", "Corrected errors since a reset.", ecc.single_bit_errors),
        ("double_bit_error_cnt", "Uncorrected errors since a reset.", ecc.double_bit_errors),
        ("total_single_bit_error_cnt", "All corrected errors.", ecc.lifetime_single_bit_errors),
        ("total_double_bit_error_cnt", "All uncorrected errors.", ecc.lifetime_double_bit_errors),
        ("single_bit_isolated_pages_cnt", "Single-bit pages out.", ecc.single_bit_retired_pages),
        ("double_bit_isolated_pages_cnt", "Double-bit pages out.", ecc.retired_pages),
    ):
        yield f"info_hbm_ecc_{name}", text, value


def _port(chip: ChipView) -> Iterator[Reading]:
    port, link = port_of(chip), chip.device.link
    if port is None or link is None:
        return
    yield "link_speed", "The port's speed, in Mb/s.", port.speed_mbit_s
    yield "link_up_num", "How often the port has come up.", link.up_count
    for name, counter in _PACKETS.items():
        yield name, "Packets.", port.counters[counter]
    optics = port.optics
    yield "optical_state", "1 if the optical module is present.", 1
    yield "optical_temp", "The optical module's temperature, in C.", optics.temperature_c
    yield "optical_vcc", "The optical module's voltage, in mV.", optics.vcc_mv
    for way, lanes in (("rx", optics.rx_power_mw), ("tx", optics.tx_power_mw)):
        yield f"info_bandwidth_{way}", "The port's traffic, in MB/s.", port.traffic_mb_s
        for lane, power_mw in enumerate(lanes):
            yield f"optical_{way}_power_{lane}", "A lane's light, in mW.", power_mw


def _hccs(chip: ChipView) -> Iterator[Reading]:
    if (hccs := hccs_of(chip)) is None:
        return
    links, total_gb_s = range(1, hccs.links + 1), round(hccs.links * hccs.traffic_gb_s, 2)
    for way in ("rx", "tx"):
        yield f"info_hccs_bandwidth_info_total_{way}", "All links' traffic, in GB/s.", total_gb_s
        for n in links:
            yield f"info_hccs_bandwidth_info_{way}_{n}", "Traffic, in GB/s.", hccs.traffic_gb_s
            yield f"info_hccs_statistic_info_{way}_cnt_{n}", "Flits.", hccs.packets
    for n in links:
        yield f"info_hccs_statistic_info_crc_err_cnt_{n}", "Flits with a bad checksum.", 0


def _pcie(chip: ChipView, labels: dict[str, str]) -> Iterator[Sample]:
    full_mb_ms = chip.model.links.pcie_gb_s * (chip.device.aicore_percent or 0) / 100
    for kind, share in _PCIE_SHARES.items() if chip.cube_percent is not None else ():
        for statistic in ("min", "max", "avg"):
            own = labels | {"pcie_bw_type": f"{statistic}PcieBw"}
            name = f"npu_chip_info_pcie_{kind}_bw"
            yield name, "The bus's traffic, in MB/ms.", round(share * full_mb_ms, 3), own
