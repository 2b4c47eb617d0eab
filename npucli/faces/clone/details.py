"""The output of `-t health` and `-t ecc`, pasted beside the table."""

import re

from msgspec import Struct

from npucli.faces.clone.paste import Line
from npucli.faces.clone.table import Table
from npucli.faces.smi.queries import ECC_COUNTERS

HEALTHS = ("ok", "warning", "alarm", "critical")
_MOST_CODES = 128
_COUNTERS = {key.lower(): name for key, name in ECC_COUNTERS.items()}


class Detail(Struct, kw_only=True):
    """One chip's lines of one query."""

    line: Line
    card: int | None
    chip_id: int | None
    health: str | None = None
    codes: list[int] = []
    # By the kind of memory, then by the counter's name.
    counters: dict[str, dict[str, int]] = {}


def _number(line: Line, text: str) -> int:
    if not re.fullmatch("[0-9]{1,10}", text):
        raise line.error(f"{text!r} stands where a number belongs")
    return int(text)


def _option(line: Line, flag: str) -> int | None:
    match = re.search(rf"\s{flag}\s+([0-9]{{1,9}})\b", line.text, re.IGNORECASE)
    return int(match[1]) if match else None


def _codes(line: Line, text: str) -> list[int]:
    words = [] if text == "na" else text.replace(",", " ").split()
    if len(words) > _MOST_CODES or not all(re.fullmatch("(0x)?[0-9a-f]{8}", w) for w in words):
        raise line.error("these are not error codes of eight hex digits")
    return [int(word, 16) for word in words]


def _blocks(lines: list[Line]) -> list[Detail]:
    details: list[Detail] = []
    card = chip_id = current = None
    for line in lines:
        key, _, value = (" ".join(part.split()).lower() for part in line.text.partition(":"))
        kind, _, counter = key.partition(" ")
        is_counter = kind in ("hbm", "ddr") and counter in _COUNTERS
        if "npu-smi" in line.text.lower():
            card, chip_id, current = _option(line, "-i"), _option(line, "-c"), None
        elif key == "npu id":
            card, chip_id, current = _number(line, value), None, None
        elif key == "chip id":
            if current:
                current.chip_id = _number(line, value)
            current = None
        elif key == "health status":
            if value not in (*HEALTHS, "unknown"):
                raise line.error(f"{value!r} stands where a health belongs")
            details.append(current := Detail(line=line, card=card, chip_id=chip_id, health=value))
            # The command line that named this chip says nothing of what follows.
            card = chip_id = None
        elif key == "error code" and current and current.health:
            current.codes = _codes(line, value)
        elif is_counter and value != "na":
            name = _COUNTERS[counter]
            if current is None or current.health or name in current.counters.get(kind.upper(), {}):
                details.append(current := Detail(line=line, card=card, chip_id=chip_id))
            current.counters.setdefault(kind.upper(), {})[name] = _number(line, value)
    return details


def read_details(lines: list[Line], table: Table) -> list[tuple[int, Detail]]:
    """Each block that says anything, with the device that it is of."""
    found: list[tuple[int, Detail]] = []
    details = _blocks(lines)
    # A shell's loop over all chips prints one block for each, in order and with no ids.
    for is_health in (True, False):
        looped = [d for d in details if d.card is None and bool(d.health) == is_health]
        if len(looped) == len(table.chips):
            for detail, chip in zip(looped, table.chips, strict=True):
                detail.card, detail.chip_id = chip.place
    for detail in details:
        if not detail.codes and not any(any(c.values()) for c in detail.counters.values()):
            continue
        chips = {
            device: chip
            for device, chip in enumerate(table.chips)
            if detail.card in (None, chip.place[0]) and detail.chip_id in (None, chip.place[1])
        }
        if not chips:
            raise detail.line.error("this is of a chip that the table does not list")
        if len(chips) > 1:
            chips = {d: c for d, c in chips.items() if c.values["health"].lower() == detail.health}
        if len(chips) != 1:
            hint = "Put its command on the line above, such as `npu-smi info -t health -i 3 -c 0`."
            raise detail.line.error("nothing says which chip this is of", hint)
        found.append((next(iter(chips)), detail))
    return found
