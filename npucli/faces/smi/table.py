"""Drawing the table of `npu-smi info`."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from npucli.catalog.smi_layout import ProcessLayout, TableLayout
from npucli.faces.view import ChipView, View, process_name
from npucli.text import plain
from npucli.units import MIB


def reading(value: object) -> str:
    return "NA" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)


def fill(row: str, values: Mapping[str, object]) -> str:
    """As with printf, a value that is too long pushes the rest of its row along."""
    cells = (cell.partition(":") for cell in row.split())
    texts = (_pad(reading(values.get(name, name)), int(width or 2)) for name, _, width in cells)
    return "".join(texts).rstrip()


def _pad(text: str, width_bytes: int) -> str:
    return text + " " * (width_bytes - len(text.encode()))


def rule(layout: TableLayout, mark: str, *, jointed: bool = True) -> str:
    return "+" + ("+" if jointed else mark).join(mark * width for width in layout.columns) + "+"


def _across(layout: TableLayout, text: str) -> str:
    return text.ljust(sum(layout.columns) + len(layout.columns)) + "|"


def draw(view: View, layout: TableLayout) -> Iterator[str]:
    tool = f"| npu-smi {layout.tool_version or view.driver_version} ".ljust(layout.version_at)
    yield rule(layout, "-", jointed=False)
    yield _across(layout, f"{tool}Version: {view.driver_version}")
    yield from (rule(layout, "-"), *layout.titles, rule(layout, "="))
    card_rule = rule(replace(layout, columns=layout.card_columns or layout.columns), "=")
    for chips in view.cards.values():
        for chip in chips:
            if chip is not chips[0]:
                yield rule(layout, "-", jointed=layout.jointed)
            values = _chip_values(view, chip, layout)
            yield from (fill(layout.upper, values), fill(layout.lower, values))
        yield card_rule
    processes, is_busy = layout.processes, any(chip.device.processes for chip in view.chips)
    if processes and (is_busy or not processes.only_when_busy):
        layout = replace(layout, columns=processes.columns or layout.columns)
        yield from (rule(layout, "-"), processes.title, rule(layout, "="))
        for card, chips in view.cards.items():
            rows = _process_rows(chips, processes)
            if not rows and all(chip.slot.has_known_processes for chip in chips):
                rows = [_across(layout, f"| No running processes found in NPU {card}")]
            yield from (*rows, rule(layout, "=")) if rows else ()


def _chip_values(view: View, chip: ChipView, layout: TableLayout) -> dict[str, object]:
    device = chip.device
    return {
        "card": device.card,
        "name": plain(chip.name),
        "health": device.health,
        "power": layout.unmetered if device.power_w is None and chip.answers else device.power_w,
        "temp": device.temperature_c,
        "pages_used": chip.hugepages[0],
        "pages": chip.hugepages[1],
        "chip": device.chip,
        "physical_id": device.physical_id,
        "device": chip.logic_id if view.is_container else device.physical_id,
        "bus": device.bus_id,
        "aicore": device.aicore_percent,
        "ddr_used": chip.ddr_mb[0],
        "ddr": chip.ddr_mb[1],
        "hbm_used": chip.memory_mb[0],
        "hbm": chip.memory_mb[1],
        **({} if chip.answers else layout.unanswered.get(device.id, {})),
    }


def _process_rows(chips: list[ChipView], layout: ProcessLayout) -> list[str]:
    rows: list[str] = []
    for chip in chips:
        if rows and chip.device.processes and layout.chip_rule:
            rows.append(layout.chip_rule)
        for process in chip.device.processes:
            values = {
                "card": chip.device.card,
                "chip": chip.device.chip,
                "pid": process.pid,
                "name": process_name(process),
                "memory": process.memory_bytes // MIB,
                "container_pid": process.container_pid,
            }
            rows.append(fill(layout.row, values))
    return rows
