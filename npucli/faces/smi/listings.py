"""The views of `info` that cover all cards: -l, -m, -t topo and watch."""

from collections.abc import Callable, Iterable, Iterator

from npucli.faces.console import Console
from npucli.faces.smi import usage
from npucli.faces.smi.grammar import Options
from npucli.faces.smi.queries import card_head, pairs, unsupported
from npucli.faces.smi.table import reading
from npucli.faces.view import ChipView, View, answered, percent
from npucli.server import Server
from npucli.text import plain

_LEGEND = (
    "  X    = Self",
    "  SYS  = Path traversing PCIe and NUMA nodes."
    " Nodes are connected through SMP, such as QPI, UPI.",
    "  PHB  = Path traversing PCIe and the PCIe host bridge of a CPU.",
    "  PIX  = Path traversing a single PCIe switch",
    "  PXB  = Path traversing multipul PCIe switches",
    "  HCCS = Connection traversing HCCS.",
)

_WATCHED: dict[str, tuple[str, Callable[[ChipView], object]]] = {
    "p": ("Pwr(W)", lambda chip: chip.power_w),
    "t": ("Temp(C)", lambda chip: chip.device.temperature_c),
    "a": ("AI Core(%)", lambda chip: chip.device.aicore_percent),
    "i": ("AI Cpu(%)", lambda chip: chip.aicpu_percent),
    "c": ("Ctrl Cpu(%)", lambda chip: chip.control_cpu_percent),
    "m": ("Memory(%)", lambda chip: percent(*chip.memory_mb)),
    "b": ("Memory BW(%)", lambda chip: chip.bandwidth_percent),
    "n": ("NPU Util(%)", lambda chip: chip.device.aicore_percent),
}


def _cells(values: Iterable[object], width: int) -> str:
    return "".join(reading(value).ljust(width) for value in values)


def cards(view: View) -> Iterator[str]:
    yield from (*pairs({"Total Count": len(view.cards)}), "")
    for chips in view.cards.values():
        yield from (*card_head(chips), "")


def mapping(view: View) -> Iterator[str]:
    if view.definition.chip.family == "950":
        yield from _mapping_950(view)
        return
    is_a3 = view.definition.chip.family == "A3"

    def row(card: object, chip: object, logic: object, physical: object, name: str) -> str:
        return "\t" + _cells([card, chip, logic, *[physical] * is_a3], 31) + name

    yield row("NPU ID", "Chip ID", "Chip Logic ID", "Chip Phy-ID", "Chip Name".ljust(30))
    for card, chips in view.cards.items():
        for chip in chips:
            name = plain(chip.name if chip.name.startswith("Ascend") else f"Ascend {chip.name}")
            yield row(card, chip.device.chip, chip.logic_id, chip.device.physical_id, name)
        if chips[0].has_mcu:
            yield row(card, chips[0].model.board.chips_per_card, "-", "-", "Mcu".ljust(30))


def _mapping_950(view: View) -> Iterator[str]:
    yield "\t" + _cells(["NPU ID", "Slot ID", "Chip ID", "Chip Phy-ID"], 31) + "Chip Name".ljust(30)
    for chip in view.chips:
        ids = chip.device.card, chip.device.card, chip.device.chip, chip.device.physical_id
        yield "\t" + _cells(ids, 31) + plain(chip.name)


def topology(server: Server, view: View) -> Iterator[str]:
    model = view.definition.chip
    if model.family in ("310", "310B"):
        yield unsupported("topo")
        return
    is_a3 = model.family == "A3"
    kinds: dict[tuple[int, int], str] = {}
    for link in server.devices.topology():
        # An A3 server's cards meet in switches.
        kind = "HCCS_SW" if is_a3 and link.kind == "HCCS" else link.kind
        kinds[link.first, link.second] = kinds[link.second, link.first] = kind
    names = [f"{'Phy-ID' if is_a3 else 'NPU'}{chip.device.physical_id}" for chip in view.chips]
    yield f"\t   {_cells(names, 11)}CPU Affinity"
    for name, chip in zip(names, view.chips, strict=True):
        paths = [kinds.get((chip.device.id, other.device.id), "X") for other in view.chips]
        yield _cells([name, *paths], 11) + chip.slot.cpu_affinity
    if view.release < (24,):
        yield from ("", "Legend:", *_LEGEND)
        return
    yield from ("", "Legend:", "", *_LEGEND)
    if is_a3:
        yield "  SIO  = Path traversing the SIO bus"
        yield "  HCCS_SW = Connection traversing HCCS through a switch"
    yield "  NA   = Unknown relationship."


def watch(arguments: list[str], server: Server, view: View, console: Console) -> None:
    """Print a row for each chip, every period of wall time, until interrupted."""
    periods = [str(seconds) for seconds in range(1, 101)]
    flags = {"-h": (), "-i": None, "-c": None, "-d": periods, "-s": None}
    options = Options(arguments, flags, view, usage.WATCH)
    if "-h" in options.values:
        console.print(usage.WATCH)
        return
    letters = options.values.get("-s", "ptaicmb")
    if not letters or not set(letters) <= set(_WATCHED):
        raise options.error("-s")
    if options.chip_id is not None and not options.chips:
        raise options.invalid_chip()
    columns = [column for letter, column in _WATCHED.items() if letter in letters]
    console.print(_cells(["NpuID(Idx)", "ChipId(Idx)", *(title for title, _ in columns)], 12))
    while True:
        view = answered(server, view, view.select(options.card, options.chip_id), console.wait)
        for chip in view.select(options.card, options.chip_id):
            values = [chip.device.card, chip.device.chip, *(read(chip) for _, read in columns)]
            console.print(_cells(values, 12))
        console.pause(int(options.values.get("-d", 1)))
        view = View(server)
