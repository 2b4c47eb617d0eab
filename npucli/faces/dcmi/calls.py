"""The DCMI calls of one process: its ids, its cards, and the events that it has seen."""

import time
from collections.abc import Callable
from struct import pack

from npucli.catalog.servers import Slot
from npucli.faces.dcmi.events import EventQueue
from npucli.faces.dcmi.readings import (
    IDENTITY,
    INVALID_DEVICE,
    INVALID_PARAMETER,
    NO_SUCH_DEVICE,
    NOT_READY,
    NOT_SUPPORTED,
    OCCUPIED,
    READINGS,
    RESET_FAILED,
    SEND_FAILED,
    TIMEOUT,
    Failed,
)
from npucli.faces.view import ChipView, View
from npucli.server import Server

# A monitor makes dozens of calls for one screen, and they share one look at the server.
_FRESH_S = 0.1


class Calls:
    """The calls of one process that has loaded the library."""

    def __init__(self, server: Server) -> None:
        self._server = server
        # By device. They last as long as the process, whatever is lost meanwhile.
        self._logic_ids: dict[int, int] = {}
        self._events = EventQueue(server, self._logic_ids)
        self._view: View | None = None
        self._viewed_s = 0.0
        # How long the chip that was last asked keeps its caller, in wall time.
        self.delay_us = 0

    @property
    def view(self) -> View:
        if self._view is None or time.monotonic() - self._viewed_s > _FRESH_S:
            self._view, self._viewed_s = View(self._server), time.monotonic()
            for chip in self._view.chips:
                unused = max(chip.logic_id, max(self._logic_ids.values(), default=-1) + 1)
                chip.logic_id = self._logic_ids.setdefault(chip.device.id, unused)
        return self._view

    def answer(self, name: str, first: int, second: int, third: int) -> bytes:
        self.delay_us = 0
        if name not in READINGS and name not in IDENTITY:
            return getattr(self, f"_{name}")(first, second, third)
        chip = self._chip(first, second)
        if name in IDENTITY:
            return IDENTITY[name](chip, third)
        self.delay_us = chip.access.delay_us
        if not chip.answers:
            raise Failed(NOT_READY if chip.device.state == "resetting" else SEND_FAILED)
        return READINGS[name](chip, third)

    def _find(self, is_meant: Callable[[Slot], bool]) -> list[ChipView]:
        view = self.view
        if chips := [chip for chip in view.chips if is_meant(chip.slot)]:
            return chips
        meant = {slot.id for slot in view.definition.slots if is_meant(slot)}
        # MindCluster's device plugin takes "not ready" for a dropped card.
        if any(device.id in meant and device.state == "lost" for device in view.mounted):
            raise Failed(NOT_READY)
        raise Failed(NO_SUCH_DEVICE if meant else INVALID_DEVICE)

    def _card(self, card: int) -> list[ChipView]:
        return self._find(lambda slot: slot.card == card)

    def _chip(self, card: int, chip_id: int) -> ChipView:
        return self._find(lambda slot: (slot.card, slot.chip_id) == (card, chip_id))[0]

    def _by_logic_id(self, logic_id: int) -> ChipView:
        return self._find(lambda slot: self._logic_ids.get(slot.id) == logic_id)[0]

    def _by_physical_id(self, physical_id: int) -> ChipView:
        return self._find(lambda slot: slot.physical_id == physical_id)[0]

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

    def _logic_id_of_physical(self, physical_id: int, *unused: int) -> bytes:
        return pack("I", self._by_physical_id(physical_id).logic_id)

    def _card_and_chip_of_physical(self, physical_id: int, *unused: int) -> bytes:
        device = self._by_physical_id(physical_id).device
        return pack("2i", device.card, device.chip)

    def _label(self, card: int, *unused: int) -> bytes:
        """The product's name, its model, its maker, the date of making and the serial number."""
        chip = self._card(card)[0]
        texts = chip.model.board.product_name, None, "Huawei", None, chip.device.serial_number
        return pack("256s" * 5, *((text or "NA").encode()[:255] for text in texts))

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
