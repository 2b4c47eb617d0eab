"""The server as Huawei's npu-exporter shows a real one, with its encodings and its traps.

Every metric is a gauge, a chip's samples carry a timestamp, and a reading that failed is -1.
The figures are those that npu-smi and libdcmi give. What the simulation lacks is left out.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

from prometheus_client import generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from npucli import __version__
from npucli.faces.view import ChipView, percent
from npucli.server.interface import Server
from npucli.server.operations.devices import Survey
from npucli.units import MIB

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_FAILED = -1
_MOST_ERROR_CODES = 10

# A metric's name after `npu_chip_`, its help, and its value.
Reading = tuple[str, str, float | None]
# The same, with labels beyond the chip's own.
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
            labels = _labels(chip)
            for name, text, value, extra in _samples(chip):
                if name not in families:
                    families[name] = GaugeMetricFamily(f"npu_chip_{name}", text)
                families[name].add_sample(families[name].name, labels | extra, value, now_s)
        yield from families.values()


def scrape(server: Server) -> bytes:
    return generate_latest(_Exporter(server.devices.survey()))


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


def _labels(chip: ChipView) -> dict[str, str]:
    return {
        "id": str(chip.device.physical_id),
        "model_name": _model_name(chip),
        "vdie_id": "-".join(f"{word:08X}" for word in chip.die_id("vdie")),
        "pcie_bus_info": chip.device.bus_id or "",
        # Jobs are processes of the host, in no pod.
        "namespace": "",
        "pod_name": "",
        "container_name": "",
    }


def _samples(chip: ChipView) -> Iterator[Sample]:
    device = chip.device
    yield "info_name", "The chip's identity, in its labels.", 1, {"name": _model_name(chip)}
    serial = {"serial_number": device.serial_number}
    yield "info_serial_number", "The card's serial number, in a label.", 1, serial
    for name, text, value in (*_sensors(chip), *_memory(chip), *_ecc(chip), *_port(chip)):
        yield name, text, value if chip.answers and value is not None else _FAILED, {}
    # With no event there is no such metric, not a zero.
    for place, event_id in enumerate(device.event_ids[:_MOST_ERROR_CODES] if chip.answers else ()):
        name = f"info_error_code{f'_{place}' if place else ''}"
        yield name, "An active event's id, as a number.", int(event_id, 16), {}
    # A cloned table may list one pid twice, and a series may appear only once.
    held: Counter[int] = Counter()
    for process in device.processes:
        held[process.pid] += process.memory_bytes
    yield "info_process_info_num", "Processes on the chip.", len(held), {}
    for pid, size_bytes in held.items():
        labels = {"process_id": str(pid), "container_id": ""}
        yield "info_process_info", "A process's device memory, in MB.", size_bytes // MIB, labels


def _sensors(chip: ChipView) -> Iterator[Reading]:
    device, load = chip.device, chip.device.aicore_percent
    power_w = device.card_power_w if chip.power_w is None else chip.power_w
    yield "info_health_status", "1 is healthy, 0 unhealthy, -1 unreadable.", _health(chip)
    yield "info_temperature", "The chip's temperature, in C.", device.temperature_c
    yield "info_power", "Power in W: the card's, where a chip has no meter.", power_w
    yield "info_voltage", "The chip's voltage, in V.", chip.model.power.voltage_v
    yield "info_aicore_current_freq", "The AI cores' clock, in MHz.", device.clock_mhz
    yield "info_utilization", "The AI cores' load, in percent.", load
    yield "info_overall_utilization", "The whole chip's load, in percent.", load
    if chip.model.cores.vector_cores:
        yield "info_vector_utilization", "The vector cores' load, in percent.", chip.vector_percent
    if chip.model.family in ("A2", "A3"):
        yield "info_cube_utilization", "The cube cores' load, in percent.", load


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
    """Counts that cannot be read are left out: a rise from -1 would look like new errors."""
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
    link = chip.device.link
    if chip.model.links.network_port:
        is_up = int(link.state != "down") if link else None
        yield "info_link_status", "1 is up, 0 down, -1 unknown.", is_up
        yield "info_network_status", "1 is reachable, 0 not, -1 unknown.", is_up
    if link:
        yield "link_speed", "The port's speed, in MB/s.", (chip.port_mbit_s or 0) // 8
        yield "link_up_num", "How often the port has come up.", link.up_count
