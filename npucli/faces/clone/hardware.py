"""The chip and the server that a table is of."""

import re
from collections import Counter

from msgspec.structs import replace

from npucli.catalog.chips import Chip, load_chip
from npucli.catalog.presets import ServerFile, load_preset
from npucli.catalog.shipped import shipped_names
from npucli.catalog.slices import sliced, whole_name
from npucli.errors import BadInput
from npucli.faces.clone.layout import columns_of
from npucli.faces.clone.table import ChipRows, Table
from npucli.faces.smi.layouts import usual_layout
from npucli.units import MIB

# One release for each layout, the likeliest first.
_RELEASES = ("25.5.1", "26.0.rc1", "23.0.rc1", "22.0.0", "21.0.4", "20.2.0", "25.7.rc1")
# A 300I Duo's chips have more than this, and those of other 310P cards less.
_DUO_MB = 40_000


def memory_mb(table: Table, rows: ChipRows) -> tuple[int, int]:
    """Used and total, of the memory that work is put in."""
    kind = "hbm" if table.has("hbm") else "ddr"
    return rows.whole(f"{kind}_used"), rows.whole(kind)


def _likeliest_chip(table: Table) -> str:
    first = max(table.chips, key=lambda rows: rows.answers)
    if not table.has("hbm"):
        return "310" if max(rows.place[1] for rows in table.chips) > 1 else "310P3"
    if not table.has("chip"):
        return "950PR"
    if table.has("physical_id"):
        return "910_9392"
    return "910A" if first.whole("ddr") else "910B3" if first.whole("hbm") > 32768 else "910B4"


def _named_chip(table: Table, notes: list[str]) -> Chip:
    first = table.chips[0]
    shown, chip = first.values["name"], load_chip(_likeliest_chip(table))
    name = shown.lower().removeprefix("ascend")
    # A 950's name may end with its bin.
    whole = re.sub("(?<=^950..)_.*", "", whole_name(name))
    known = {known.lower(): known for known in shipped_names("chips")}
    if whole in known:
        named = load_chip(known[whole])
        # Early drivers call a chip of the second generation 910B, which is also one of the first.
        is_misnamed = whole == "910b" and chip.family != named.family
        if named.memory.kind == chip.memory.kind and not is_misnamed:
            chip = named
    elif name != (chip.board.display_name or "").lower().removeprefix("ascend"):
        chip = replace(chip, timing=chip.timing.unmeasured())
    if whole != chip.name.lower():
        notes.append(f"The table names the chip {shown}; it is simulated as a {chip.name}.")
    try:
        part = sliced(chip, name)
    except BadInput as error:
        raise first.upper.error(error.message[:-1], error.hint) from None
    if part is not chip:
        cores = f"{part.cores.ai_cores} of the {chip.cores.ai_cores} AI cores"
        notes.append(f"{shown} is a vNPU slice: it has {cores} of a {chip.name}, and is timed so.")
    elif 0 < 2 * first.whole("hbm") * MIB <= chip.memory.capacity_bytes:
        notes.append("So little memory may mean a vNPU slice, but the chip is timed as a whole.")
    return part


def choose_chip(table: Table, notes: list[str]) -> Chip:
    shown = table.chips[0].values["name"]
    for rows in table.chips:
        if rows.values["name"].lower() != shown.lower():
            hint = "Keep the cards of one kind in the file."
            raise rows.upper.error("a server here has one kind of chip, and this differs", hint)
    chip = _named_chip(table, notes)
    per_card = max(rows.place[1] for rows in table.chips) + 1
    if chip.name == "310P3" and (per_card > 1 or table.chips[0].whole("ddr") > _DUO_MB):
        chip = load_chip("310P3-duo")
    if per_card > 8:
        raise max(table.chips, key=lambda r: r.place[1]).lower.error("no card has so many chips")
    is_usual = shown.lower() == (chip.board.display_name or chip.name).lower()
    board = replace(
        chip.board,
        display_name=chip.board.display_name if is_usual else shown,
        chips_per_card=max(per_card, chip.board.chips_per_card),
    )
    # Boards and drivers differ in what they meter.
    powered = [rows for rows in table.chips if rows.answers and rows.power_w]
    metered = chip.power.metered
    if powered and (metered == "mcu" or any(rows.place[1] for rows in powered)):
        metered = "chip"
    elif not powered and metered == "chip" and any(rows.answers for rows in table.chips):
        metered = "mcu"
    return replace(chip, board=board, power=replace(chip.power, metered=metered))


def likeliest_driver(table: Table, chip: Chip) -> str:
    fitting = (v for v in _RELEASES if usual_layout(chip, v).columns == columns_of(table))
    is_wide = table.process_title is not None and "container" in table.process_title.text
    return next(fitting, _RELEASES[is_wide])


def usual_server(table: Table, chip: Chip) -> ServerFile:
    """The preset that says what a table does not: reset groups and CPU affinities."""
    per_card = chip.board.chips_per_card
    by_family = {"A2": "910b3", "A3": "a3", "910": "910a", "310": "310", "950": "950pr"}
    name = by_family.get(chip.family, "310p3-duo" if per_card == 2 else "310p3")
    name = {"910B2C": "910b2c", "910B4-1": "910b4-pcie", "950DT": "950dt"}.get(chip.name, name)
    server = load_preset(name)
    is_partial = set(Counter(rows.place[0] for rows in table.chips).values()) != {per_card}
    # Groups are counted off in order, which half a card would put out of step.
    if is_partial and server.reset_group <= per_card:
        return replace(server, reset_group=1)
    return server


def check_memory(table: Table) -> None:
    for rows in table.chips:
        used, total = memory_mb(table, rows)
        if rows.answers and (used > total or not total):
            raise rows.lower.error("the memory in use must be within a total above 0")
