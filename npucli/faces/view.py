"""The server as the vendor's tools see it: the cards that are on the bus and in the container."""

import time
from collections.abc import Callable

from npucli.catalog.versions import release_of
from npucli.chance import draw
from npucli.driver.physics import PAGE_BYTES
from npucli.host.processes import NAME_LENGTH
from npucli.server import Server
from npucli.server.operations.devices import DeviceInfo, ProcessInfo, Survey
from npucli.server.visible import container_cards, in_container, in_reach
from npucli.text import plain
from npucli.units import MIB

VENDOR_ID = 0x19E5
_POLL_S = 0.1
_DUO_CHIP_BOARD_ID = 0x64  # ours


class ChipView:
    """One chip's figures, in the tools' units. None is a reading that the chip does not give."""

    def __init__(self, survey: Survey, device: DeviceInfo, logic_id: int) -> None:
        self.device = device
        self.logic_id = logic_id
        self.model = survey.definition.chip
        self.slot = survey.definition.slots[device.id]
        self.access = survey.access[device.id]
        self.host = survey.info.server
        self._seed = survey.definition.seed

    @property
    def name(self) -> str:
        return self.model.board.display_name or self.model.name

    @property
    def npu_name(self) -> str | None:
        """What tells one A3 chip from another, since all have one name."""
        return self.model.name.rpartition("_")[2] if self.model.family == "A3" else None

    @property
    def board_id(self) -> int:
        """A Duo card's id is not its chips': MindCluster would take a chip with it for an A3."""
        board = self.model.board
        is_duo = self.model.family == "310P" and board.chips_per_card > 1
        return _DUO_CHIP_BOARD_ID if is_duo else board.board_id

    @property
    def answers(self) -> bool:
        return self.device.temperature_c is not None

    @property
    def has_hbm(self) -> bool:
        return self.model.memory.kind == "HBM"

    @property
    def has_mcu(self) -> bool:
        return self.model.family not in ("310B", "950")

    @property
    def memory_mb(self) -> tuple[int, int]:
        """Used and total, of the memory that work is put in."""
        return self.device.memory.used_bytes // MIB, self.device.memory.total_bytes // MIB

    @property
    def ddr_mb(self) -> tuple[int, int]:
        if not self.has_hbm:
            return self.memory_mb
        return self.slot.control_memory_used_bytes // MIB, self.slot.control_memory_bytes // MIB

    @property
    def hugepages(self) -> tuple[int, int]:
        memory = self.device.memory
        buffer_bytes = memory.used_bytes - memory.system_bytes - memory.retired_bytes
        taken = hugepages_taken(self.model.family, buffer_bytes)
        used, total = self.slot.hugepages
        return max(0, used + taken), max(0, total + taken)

    @property
    def power_w(self) -> float | None:
        """What a query of this chip gives, which is its card's where the two share a meter."""
        shared = self.model.power.metered == "card"
        return self.device.card_power_w if shared else self.device.power_w

    # The simulation has one load and one temperature. How these follow from them is ours.

    @property
    def vector_percent(self) -> int | None:
        load = self.device.aicore_percent
        return None if load is None else load // 3

    @property
    def cube_percent(self) -> int | None:
        """Only where the cube is a core of its own."""
        is_split = self.has_hbm and self.model.cores.vector_cores
        return self.device.aicore_percent if is_split else None

    @property
    def bandwidth_percent(self) -> int | None:
        load = self.device.aicore_percent
        return None if load is None else load * 3 // 5

    @property
    def aicpu_percent(self) -> int | None:
        return 0 if self.answers else None

    @property
    def control_cpu_percent(self) -> int | None:
        load = self.device.aicore_percent
        return None if load is None else 1 + load // 20

    @property
    def board_temperature_c(self) -> int | None:
        chip_c, inlet_c = self.device.temperature_c, self.model.thermal.inlet_c
        return None if chip_c is None else round(inlet_c + 0.8 * (chip_c - inlet_c))

    def trait(self, *key: str | int) -> float:
        """A number in [0, 1) that stays with the chip until its card is replaced."""
        return draw(self._seed, self.device.serial_number, self.device.chip, *key)

    def die_id(self, kind: str) -> list[int]:
        """Five words that stay with the chip until its card is replaced."""
        key = kind, self.device.serial_number, self.device.chip
        return [int(draw(self._seed, *key, word) * (1 << 32)) for word in range(5)]

    @property
    def subsystem_ids(self) -> tuple[int, int]:
        """The PCI subsystem's vendor and device."""
        known = {"A2": (VENDOR_ID, 0x3003), "A3": (VENDOR_ID, 0x3003), "310P": (0x200, 0x110)}
        return known.get(self.model.family, (0x200, 0x100))


class View:
    def __init__(self, server: Server, asked: list[int] | None = None) -> None:
        survey = server.devices.survey(asked)
        self.definition = survey.definition
        self.summary = survey.info.server
        self.driver_version = self.summary.driver_version
        self.release = release_of(self.driver_version)
        self.is_container = container_cards() is not None
        # With those that are lost.
        self.mounted = in_container(survey.info.devices)
        self.chips = [
            ChipView(survey, device, logic_id)
            for logic_id, device in enumerate(in_reach(survey.info.devices))
            if survey.access[device.id].mounted
        ]
        self.has_driver = survey.driver_loaded
        self._survey = survey
        self.cards: dict[int, list[ChipView]] = {}
        for chip in self.chips:
            self.cards.setdefault(chip.device.card, []).append(chip)

    @property
    def all_chips(self) -> list[ChipView]:
        """With those that the tools cannot open. Their logic ids mean nothing."""
        return [ChipView(self._survey, device, device.id) for device in self.mounted]

    @property
    def is_claimed(self) -> bool:
        """Whether another container holds one of the chips, so that DCMI cannot start."""
        return any(chip.access.claimed for chip in self.chips)

    def select(self, card: int | None, chip_id: int | None = None) -> list[ChipView]:
        chips = self.chips if card is None else self.cards.get(card, [])
        return [chip for chip in chips if chip_id in (None, chip.device.chip)]


def answered(
    server: Server, view: View, chips: list[ChipView] | None, wait: Callable[[float], None]
) -> View:
    """The view once some chips, or all, have answered. A cure ends the wait at once."""
    started = time.monotonic()
    asked = [chip.device.id for chip in chips] if chips else None
    view = View(server, asked) if asked else view
    while True:
        delay_s = max((chip.access.delay_us for chip in view.chips), default=0) / 1e6
        left_s = started + delay_s - time.monotonic()
        if left_s <= 0:
            return view
        wait(min(left_s, _POLL_S))
        view = View(server, asked)


def hugepages_taken(family: str, buffer_bytes: int) -> int:
    """A 310P keeps buffers in huge pages, which it makes as they are needed."""
    return buffer_bytes // PAGE_BYTES if family == "310P" else 0


def percent(used: int, total: int) -> int:
    return 100 * used // total if total else 0


def process_name(process: ProcessInfo) -> str:
    """The kernel's name without its colons. Nothing in it can break a row."""
    if process.cloned:
        return plain(process.name)
    name = process.name[:NAME_LENGTH].replace(":", "")
    return "".join(c if c.isascii() and c.isprintable() and c != "|" else "?" for c in name)
