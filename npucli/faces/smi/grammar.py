"""npu-smi's options: a flag and its value are separate words, checked from left to right."""

from collections.abc import Collection, Mapping

from npucli.faces.view import ChipView, View
from npucli.text import plain

# The values that each flag takes: None for any, () for none.
Flags = Mapping[str, Collection[str] | None]

# The program's own codes. It exits with one modulo 256.
BAD_PARAMETER = -41
NOT_ROOT = -42
NOT_FOUND = -45
# DCMI's.
INTERNAL = -8005
OCCUPIED = -8020


class Refusal(Exception):
    def __init__(self, code: int, *lines: str) -> None:
        super().__init__(code)
        self.code = code
        self.lines = lines


def number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


class Options:
    """One command's options, and the card and chip that they name."""

    def __init__(
        self,
        arguments: list[str],
        flags: Flags,
        view: View,
        help_text: str,
    ) -> None:
        self.view = view
        self.values: dict[str, str] = {}
        self.card: int | None = None
        self.chip_id: int | None = None
        self._help = help_text
        words = iter(arguments)
        for word in words:
            flag = "-h" if word == "--help" else word
            if flag not in flags or flag in self.values:
                raise self.error(flag)
            choices = flags[flag]
            value = "" if choices == () else next(words, None)
            if value is None or (choices and value not in choices):
                raise self.error(flag)
            self.values[flag] = value
            if flag == "-i":
                self._take_card(value)
            elif flag == "-c":
                self._take_chip(value)

    def _take_card(self, value: str) -> None:
        self.card = number(value)
        if self.card not in self.view.cards:
            raise self.error("-i", "Invalid card id.")

    def _take_chip(self, value: str) -> None:
        if self.card is None:
            raise self.error("-c")
        self.chip_id = number(value)
        if self.chip_id is None or not (self.chips or self.is_mcu):
            raise self.invalid_chip()

    @property
    def chips(self) -> list[ChipView]:
        return self.view.select(self.card, self.chip_id)

    @property
    def is_mcu(self) -> bool:
        """The card's management controller is numbered after its chips."""
        first = self.view.select(self.card)[0]
        return first.has_mcu and self.chip_id == first.model.board.chips_per_card

    def error(self, flag: str, *before: str) -> Refusal:
        return Refusal(BAD_PARAMETER, *before, f"Error parameter of {plain(flag)}", self._help)

    def invalid_chip(self) -> Refusal:
        return self.error("-c", "Invalid chip id.")

    def missing(self, what: str) -> Refusal:
        return Refusal(BAD_PARAMETER, "", f"This command must input {what}.", "", self._help)

    def require_card(self) -> int:
        if self.card is None:
            raise self.missing("card id")
        return self.card

    def allow_only(self, *flags: str) -> None:
        for flag in self.values:
            if flag not in flags:
                raise self.error(flag)
