"""What a pasted table says of its own layout, which the driver's version does not always decide."""

from collections import Counter
from itertools import pairwise

from msgspec.structs import replace

from npucli.catalog.smi_layout import ProcessLayout, TableLayout
from npucli.faces.clone.paste import Line
from npucli.faces.clone.table import READINGS, TOKEN, ChipRows, Table, process_fields


def _places(text: str, mark: str) -> list[int]:
    """In bytes, which are what npu-smi pads by."""
    return [column for column, byte in enumerate(text.encode()) if byte == ord(mark)]


def _bars(line: Line) -> list[int]:
    return _places(line.text, "|")


def _widths(joints: list[int]) -> tuple[int, ...]:
    return tuple(right - left - 1 for left, right in pairwise(joints))


def columns_of(table: Table) -> tuple[int, ...]:
    return _widths(_bars(table.titles[0]))


def _row(starts: list[tuple[str, int]]) -> str:
    cells = [(name, end - start) for (name, start), (_, end) in pairwise(starts)]
    return " ".join([*(n if n in "|/" and w == 2 else f"{n}:{w}" for n, w in cells), "|"])


def _commonest_row(fields: list[str], lines: list[Line], bars: list[int]) -> str | None:
    """A row that was edited, or that a long value has pushed along, has no say."""
    rows = Counter(
        _row([(f, t.start()) for f, t in zip(fields, TOKEN.finditer(line.text), strict=True)])
        for line in lines
        if _bars(line) == bars
    )
    return rows.most_common(1)[0][0] if rows else None


def learn_layout(table: Table, usual: TableLayout) -> TableLayout:
    """The paste's layout. What it does not show, or shows with its spaces lost, is the usual."""
    blanks = [chip.values["power"] for chip in table.chips if chip.answers and not chip.power_w]
    layout = replace(
        usual,
        unmetered=blanks[0] if blanks else usual.unmetered,
        unanswered={d: _last_words(c) for d, c in enumerate(table.chips) if not c.answers},
        tool_version=table.tool_version if table.tool_version != table.driver_version else None,
    )
    bars, titles = _bars(table.titles[0]), (table.titles[0].text, table.titles[1].text)
    upper = _commonest_row(table.fields[0], [chip.upper for chip in table.chips], bars)
    lower = _commonest_row(table.fields[1], [chip.lower for chip in table.chips], bars)
    if not (upper and lower and _bars(table.titles[1]) == bars and "Health" in titles[0]):
        return layout
    layout = replace(layout, columns=columns_of(table), titles=titles, upper=upper, lower=lower)
    if table.chip_rule:
        layout = replace(layout, jointed="+" in table.chip_rule[1:-1])
    if table.card_rule and (joints := _places(table.card_rule, "+")) != bars:
        is_whole = joints[:1] == bars[:1] and joints[-1:] == bars[-1:]
        layout = replace(layout, card_columns=_widths(joints) if is_whole else None)
    else:
        layout = replace(layout, card_columns=None)
    if table.banner and table.banner.text.count("|") == 2 and "Version" in table.banner.text:
        banner = table.banner.text[table.banner.text.index("|") :]
        layout = replace(layout, version_at=banner.index("Version"))
    return replace(layout, processes=_process_layout(table, layout, usual))


def _last_words(chip: ChipRows) -> dict[str, str]:
    """The readings in the rows of a chip that does not answer. Its memory, if given, is live."""
    has_memory = chip.whole("hbm" if "hbm" in chip.values else "ddr")
    fields = READINGS[:3] if has_memory else READINGS
    shown = ((field, chip.values[field]) for field in READINGS if field in chip.values)
    return {field: text for field, text in shown if field in fields or text == "NA"}


def _process_row(table: Table, title: Line) -> str:
    """As its titles have it, but for the last bar: some drivers put a row's one column off."""
    *fields, (bar, at) = process_fields(title)
    ends = Counter(
        _bars(row.line)[-1] for row in table.processes if abs(_bars(row.line)[-1] - at) < 2
    )
    return _row([*fields, (bar, ends.most_common(1)[0][0] if ends else at)])


def _process_layout(table: Table, layout: TableLayout, usual: TableLayout) -> ProcessLayout | None:
    if title := table.process_title:
        return ProcessLayout(
            title=title.text,
            row=_process_row(table, title),
            chip_rule=table.process_chip_rule,
            # Its rules have joints after the first two cells only.
            columns=_widths([*_bars(title)[:3], _bars(title)[-1]]),
        )
    if usual.processes is None or layout.columns != usual.columns:
        return None
    return replace(usual.processes, only_when_busy=True)
