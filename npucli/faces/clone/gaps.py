"""What a paste leaves out or hides. Each gap gets a note, and none passes for a fact."""

from npucli.catalog.smi_layout import TableLayout
from npucli.faces.clone.table import MASKED, Table


def unknown_cards(table: Table, usual: TableLayout, notes: list[str]) -> set[int]:
    """The cards whose processes the host would have listed, and the paste does not."""
    if table.cut_at:
        notes.append(f"Line {table.cut_at.number}: the paste is cut off here, and ends above it.")
    if table.process_title is None and usual.processes is None:
        if not table.ends_with_rule:
            notes.append("The table has no last border, so the host may have more chips.")
        return set()
    cards = list(dict.fromkeys(rows.place[0] for rows in table.chips))
    unknown = [card for card in cards if card not in table.listed_cards]
    if table.process_title is None:
        notes.append(
            f"The paste ends at NPU {cards[-1]}, before the process table. "
            "The processes are unknown, and the host may have more chips."
        )
    elif unknown:
        names = ", ".join(map(str, unknown))
        how = "ends before" if unknown == cards[-len(unknown) :] else "leaves out"
        notes.append(f"The process table {how} NPU {names}, so the processes there are unknown.")
    if table.processes and not table.ends_with_rule:
        last = table.processes[-1].place[0]
        notes.append(f"The process table has no last border, so NPU {last} may have more.")
    return set(unknown)


def fill_masks(table: Table, notes: list[str]) -> None:
    """Give each chip whose bus id is masked one that no other has."""
    taken = {rows.values["bus"].upper() for rows in table.chips}
    spare = (bus for n in range(1, 256) if (bus := f"0000:{n:02X}:00.0") not in taken)
    masked = [rows for rows in table.chips if rows.values["bus"] == MASKED]
    for rows, bus_id in zip(masked, spare, strict=False):
        rows.values["bus"] = bus_id
    if masked:
        notes.append("Bus ids are masked in the paste, so those shown are stand-ins.")
    if any(row.pid is None for row in table.processes):
        notes.append("Process ids are masked in the paste, so those shown are stand-ins.")
