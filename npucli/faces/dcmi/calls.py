"""What each DCMI call answers, as the bytes of its result in the machine's own C layout."""

import time
from collections.abc import Callable
from struct import pack

from npucli.driver.physics import PAGE_BYTES
from npucli.faces.dcmi.events import EventQueue
from npucli.faces.view import VENDOR_ID, ChipView, View, percent
from npucli.server import Server
from npucli.sip.decoding import decode_event_id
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

# A monitor makes dozens of calls for one screen, and they share one look at the server.
_FRESH_S = 0.1
_HEALTH = ("OK", "Warning", "Alarm", "Critical")
_MOST_CODES = 128
_MOST_PROCESSES = 32
_MEMORY_TYPES = {0: "DDR", 2: "HBM"}
_CONTROL_CPU_MHZ = 2000  # ours
_UINT_MAX = (1 << 32) - 1


class Failed(Exception):
    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code


class Calls:
    """The calls of one process that has loaded the library."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._events = EventQueue(server)
        self._view: View | None = None
        self._viewed_s = 0.0
        # How long the chip that was last asked keeps its caller, in wall time.
        self.delay_us = 0

    @property
    def view(self) -> View:
        if self._view is None or time.monotonic() - self._viewed_s > _FRESH_S:
            self._view, self._viewed_s = View(self._server), time.monotonic()
        return self._view

    def answer(self, name: str, first: int, second: int, third: int) -> bytes:
        self.delay_us = 0
        if name not in _READINGS and name not in _IDENTITY:
            return getattr(self, f"_{name}")(first, second, third)
        chip = self._chip(first, second)
        if name in _IDENTITY:
            return _IDENTITY[name](chip, third)
        self.delay_us = chip.access.delay_us
        if not chip.answers:
            raise Failed(NOT_READY if chip.device.state == "resetting" else SEND_FAILED)
        return _READINGS[name](chip, third)

    def _card(self, card: int) -> list[ChipView]:
        view = self.view
        if card not in view.cards:
            is_known = any(slot.card == card for slot in view.definition.slots)
            raise Failed(NO_SUCH_DEVICE if is_known else INVALID_DEVICE)
        return view.cards[card]

    def _chip(self, card: int, chip_id: int) -> ChipView:
        for chip in self._card(card):
            if chip.device.chip == chip_id:
                return chip
        is_known = any((s.card, s.chip_id) == (card, chip_id) for s in self.view.definition.slots)
        raise Failed(NO_SUCH_DEVICE if is_known else INVALID_DEVICE)

    def _by_logic_id(self, logic_id: int) -> ChipView:
        for chip in self.view.chips:
            if chip.logic_id == logic_id:
                return chip
        raise Failed(INVALID_DEVICE)

    def _mcu_id(self, card: int) -> int:
        chip = self._card(card)[0]
        return chip.model.board.chips_per_card if chip.has_mcu else -1

    def _init(self, *unused: int) -> bytes:
        if self.view.is_claimed:
            raise Failed(OCCUPIED)
        return b""

    def _driver_version(self, *unused: int) -> bytes:
        return self.view.driver_version.encode() + b"\0"

    def _card_list(self, *unused: int) -> bytes:
        return b"".join(pack("i", card) for card in self.view.cards)

    def _chip_count(self, card: int, *unused: int) -> bytes:
        return pack("i", len(self._card(card)))

    def _ids_in_card(self, card: int, *unused: int) -> bytes:
        """One more than the last chip's id, then the MCU's and the CPU's, or -1 for none."""
        return pack("3i", self._card(card)[-1].device.chip + 1, self._mcu_id(card), -1)

    def _type(self, card: int, chip_id: int, unused: int) -> bytes:
        is_mcu = chip_id == self._mcu_id(card) != -1
        if not is_mcu:
            self._chip(card, chip_id)
        return pack("i", is_mcu)

    def _card_power(self, card: int, *unused: int) -> bytes:
        chip = self._card(card)[0]
        if not chip.has_mcu:
            raise Failed(NOT_SUPPORTED)
        if chip.device.card_power_w is None:
            raise Failed(SEND_FAILED)
        return pack("i", round(10 * chip.device.card_power_w))

    def _physical_id(self, logic_id: int, *unused: int) -> bytes:
        return pack("I", self._by_logic_id(logic_id).device.physical_id)

    def _card_and_chip(self, logic_id: int, *unused: int) -> bytes:
        device = self._by_logic_id(logic_id).device
        return pack("2i", device.card, device.chip)

    def _reset(self, card: int, chip_id: int, channel: int) -> bytes:
        if channel not in (0, 1):
            raise Failed(INVALID_PARAMETER)
        device = self._chip(card, chip_id).device
        if device.state == "resetting":
            raise Failed(RESET_FAILED)
        self._server.maintenance.reset(device.id, force=True)
        self._view = None
        return b""

    def _watched(self, card: int, chip_id: int) -> list[int]:
        """-1 is all. A lost chip is among them, since its loss is an event."""
        return [s.id for s in self.view.mounted if card in (-1, s.card) and chip_id in (-1, s.chip)]

    def _last_event(self, card: int, chip_id: int, unused: int) -> bytes:
        if not self._watched(card, chip_id):
            raise Failed(INVALID_DEVICE)
        return pack("i", self._events.catch_up(self.view))

    def _event(self, card: int, chip_id: int, after: int) -> bytes:
        self._events.catch_up(self.view)
        event = self._events.next(self._watched(card, chip_id), after)
        if event is None:
            raise Failed(TIMEOUT)
        return event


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
    }
    return _unsigned(rates, selector)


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
    return pack("i", 3 if chip.device.state in ("ready", "halted") else 0)


def _error_codes(chip: ChipView, unused: int) -> bytes:
    return b"".join(pack("I", int(code, 16)) for code in chip.device.event_ids[:_MOST_CODES])


def _processes(chip: ChipView, unused: int) -> bytes:
    shown = chip.device.processes[:_MOST_PROCESSES]
    return b"".join(pack("iL", process.pid, process.memory_bytes) for process in shown)


Query = Callable[[ChipView, int], bytes]
# What the host knows without asking the chip.
_IDENTITY: dict[str, Query] = {
    "logic_id": lambda chip, _: pack("i", chip.logic_id),
    "chip_info": _chip_info,
    "chip_info_v2": lambda chip, _: _chip_info(chip, 0) + pack("32s", _text(chip.npu_name or "")),
    "pcie_info": _pcie_info,
    "board_info": lambda chip, _: pack("4I", chip.model.board.board_id, 1, 1, chip.device.card),
    "board_id": lambda chip, _: pack("I", chip.model.board.board_id),
    "die_id": _die_id,
    "boot_status": _boot_status,
    "error_text": lambda chip, code: decode_event_id(code).description.encode(),
}
_READINGS: dict[str, Query] = {
    "health": lambda chip, _: pack("I", _HEALTH.index(chip.device.health)),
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
}
