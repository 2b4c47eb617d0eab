"""What a DCMI call on one chip answers, as bytes in the machine's own C layout."""

from collections.abc import Callable
from socket import inet_aton
from struct import pack

from npucli.driver.physics import PAGE_BYTES
from npucli.faces.ports import Port, port_of
from npucli.faces.view import VENDOR_ID, ChipView, percent
from npucli.sip.decoding import decode_event_id
from npucli.sip.reporting import HEALTHS
from npucli.units import KIB, MIB

INVALID_PARAMETER = -8001
NOT_PERMITTED = -8002
INTERNAL_ERROR = -8005
TIMEOUT = -8006
INVALID_DEVICE = -8007
NO_SUCH_DEVICE = -8008
SEND_FAILED = -8010
NOT_READY = -8012
RESET_FAILED = -8015
OCCUPIED = -8020
NOT_SUPPORTED = -8255

_MOST_CODES = 128
_MOST_PROCESSES = 32
_MEMORY_TYPES = {0: "DDR", 2: "HBM"}
_CONTROL_CPU_MHZ = 2000  # ours
_BOOTED = 16
_ROCE_PORT = 1
_UINT_MAX = (1 << 32) - 1


class Failed(Exception):
    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code


def _unsigned(values: dict[int, int | None], selector: int) -> bytes:
    if values.get(selector) is None:
        raise Failed(NOT_SUPPORTED if selector in values else INVALID_PARAMETER)
    return pack("I", values[selector])


def _text(text: str) -> bytes:
    """For a char[32], with room left for its terminator."""
    return text.encode()[:31]


def _chip_info(chip: ChipView, unused: int) -> bytes:
    cores = chip.model.cores.ai_cores - len(chip.device.masked_cores)
    return pack("32s32s32sI", b"Ascend", _text(chip.name), b"V1", cores)


def _pcie_info(chip: ChipView, unused: int) -> bytes:
    if chip.device.bus_id is None:
        raise Failed(NOT_SUPPORTED)
    address = (int(part, 16) for part in chip.device.bus_id.replace(".", ":").split(":"))
    (subvendor, subdevice), device = chip.subsystem_ids, chip.model.board.pci_device_id
    return pack("4Ii3I32x", VENDOR_ID, subvendor, device, subdevice, *address)


def _die_id(chip: ChipView, kind: int) -> bytes:
    if kind not in (0, 1):
        raise Failed(INVALID_PARAMETER)
    return pack("5I", *chip.die_id(("ndie", "vdie")[kind]))


def _power(chip: ChipView, unused: int) -> bytes:
    if chip.power_w is None:
        raise Failed(NOT_SUPPORTED)
    return pack("i", round(10 * chip.power_w))


def _frequency(chip: ChipView, selector: int) -> bytes:
    memory_mhz = chip.model.memory.clock_mhz
    frequencies = {
        1: memory_mhz if chip.ddr_mb[1] else None,
        2: _CONTROL_CPU_MHZ,
        6: memory_mhz if chip.has_hbm else None,
        7: chip.device.clock_mhz,
        9: chip.model.cores.clock_mhz,
    }
    return _unsigned(frequencies, selector)


def _utilization(chip: ChipView, selector: int) -> bytes:
    rates = {
        1: percent(*chip.ddr_mb),
        2: chip.device.aicore_percent,
        3: chip.aicpu_percent,
        4: chip.control_cpu_percent,
        6: percent(*chip.memory_mb) if chip.has_hbm else None,
        10: chip.bandwidth_percent if chip.has_hbm else None,
        12: chip.vector_percent if chip.model.cores.vector_cores else None,
        13: chip.device.aicore_percent,
        14: chip.cube_percent,
    }
    return _unsigned(rates, selector)


def _all_utilization(chip: ChipView, unused: int) -> bytes:
    """Of the cube cores, the vector cores, the AI cores and the whole chip."""
    if chip.cube_percent is None:
        raise Failed(NOT_SUPPORTED)
    load = chip.device.aicore_percent
    return pack("4I32x", chip.cube_percent, chip.vector_percent, load, load)


def _product_type(chip: ChipView, unused: int) -> bytes:
    if chip.model.board.product_type is None:
        raise Failed(NOT_SUPPORTED)
    return chip.model.board.product_type.encode() + b"\0"


def _port(chip: ChipView, kind: int) -> Port:
    if kind != _ROCE_PORT or (port := port_of(chip)) is None:
        raise Failed(NOT_SUPPORTED)
    return port


def _address(text: str) -> bytes:
    """Sixteen bytes that hold either kind of address, and the kind: 0 is IPv4."""
    return pack("16sI", inet_aton(text), 0)


def _hbm_info(chip: ChipView, unit_bytes: int) -> bytes:
    if not chip.has_hbm:
        raise Failed(NOT_SUPPORTED)
    memory = chip.device.memory
    return pack(
        "QIQiI",
        memory.total_bytes // unit_bytes,
        chip.model.memory.clock_mhz,
        memory.used_bytes // unit_bytes,
        chip.device.temperature_c,
        chip.bandwidth_percent,
    )


def _ddr_info(chip: ChipView, version: int) -> bytes:
    """What monitors read where there is no HBM, in the layouts that they declare."""
    (used_mb, total_mb), (pages_used, pages) = chip.ddr_mb, chip.hugepages
    if not total_mb:
        raise Failed(NOT_SUPPORTED)
    clock_mhz, rate = chip.model.memory.clock_mhz, percent(used_mb, total_mb)
    if version == 2:
        return pack("QII", total_mb, clock_mhz, rate)
    huge = PAGE_BYTES // KIB, pages, max(0, pages - pages_used)
    return pack("QQI3LI", total_mb, max(0, total_mb - used_mb), clock_mhz, *huge, rate)


def _ecc_info(chip: ChipView, selector: int) -> bytes:
    """The short form of 28 bytes: some callers have room for no more."""
    ecc = chip.device.ecc
    if ecc is None or _MEMORY_TYPES.get(selector) != chip.model.memory.kind:
        raise Failed(NOT_SUPPORTED)
    counts = (
        ecc.single_bit_errors,
        ecc.double_bit_errors,
        ecc.lifetime_single_bit_errors,
        ecc.lifetime_double_bit_errors,
        ecc.single_bit_retired_pages,
        ecc.retired_pages,
    )
    return pack("i6I", ecc.enabled, *(min(count, _UINT_MAX) for count in counts))


def _network_health(chip: ChipView, unused: int) -> bytes:
    if chip.device.link is None:
        raise Failed(NOT_SUPPORTED)
    return pack("i", 2 if chip.device.link.state == "down" else 0)


def _boot_status(chip: ChipView, unused: int) -> bytes:
    return pack("i", _BOOTED if chip.device.state in ("ready", "halted") else 0)


def _error_codes(chip: ChipView, unused: int) -> bytes:
    return b"".join(pack("I", int(code, 16)) for code in chip.device.event_ids[:_MOST_CODES])


def _processes(chip: ChipView, unused: int) -> bytes:
    shown = chip.device.processes[:_MOST_PROCESSES]
    return b"".join(pack("iL", process.pid, process.memory_bytes) for process in shown)


Query = Callable[[ChipView, int], bytes]
# What the host knows without asking the chip.
IDENTITY: dict[str, Query] = {
    "logic_id": lambda chip, _: pack("i", chip.logic_id),
    "chip_info": _chip_info,
    "chip_info_v2": lambda chip, _: _chip_info(chip, 0) + pack("32s", _text(chip.npu_name or "")),
    "pcie_info": _pcie_info,
    "board_info": lambda chip, _: pack("4I", chip.board_id, 1, 1, chip.device.card),
    "board_id": lambda chip, _: pack("I", chip.board_id),
    "product_type": _product_type,
    "die_id": _die_id,
    "boot_status": _boot_status,
    "error_text": lambda chip, code: decode_event_id(code).description.encode(),
}
READINGS: dict[str, Query] = {
    "health": lambda chip, _: pack("I", HEALTHS.index(chip.device.health)),
    "error_codes": _error_codes,
    "temperature": lambda chip, _: pack("i", chip.device.temperature_c),
    "power": _power,
    "voltage": lambda chip, _: pack("I", round(100 * chip.model.power.voltage_v)),
    "frequency": _frequency,
    "utilization": _utilization,
    "hbm_info_mb": lambda chip, _: _hbm_info(chip, MIB),
    "hbm_info_kb": lambda chip, _: _hbm_info(chip, KIB),
    "ddr_info_v2": lambda chip, _: _ddr_info(chip, 2),
    "ddr_info_v3": lambda chip, _: _ddr_info(chip, 3),
    "ecc_info": _ecc_info,
    "processes": _processes,
    "network_health": _network_health,
    "all_utilization": _all_utilization,
    "address": lambda chip, kind: (
        _address(_port(chip, kind).address) + _address(_port(chip, kind).settings["netmask"])
    ),
    "gateway": lambda chip, kind: _address(_port(chip, kind).gateway),
}
