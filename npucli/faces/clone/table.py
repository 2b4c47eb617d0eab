"""Reading the table of `npu-smi info`. Its own titles say which fields a row has."""

import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from npucli.catalog.servers import MAX_DEVICES
from npucli.catalog.versions import VERSION_PATTERN
from npucli.faces.clone.paste import Line, no_table

MAX_PROCESS_ROWS = 2048
# A row's values and marks.
TOKEN = re.compile(r"[|/]|[^\s|/]+")
_BANNER = re.compile(r"npu-smi\s+(\S+)\s+version:\s*([^\s|]+)", re.IGNORECASE)
_TITLES = re.compile(r"\|\s*npu(\s+id\s*\|)?\s*name\s*\|\s*health\s*\|", re.IGNORECASE)
_RULE = re.compile(r"[+|][-=+]{3,}\|?")
_IDLE = re.compile(r"\|\s*no running processes found in npu\s+([0-9]{1,9})\s*\|", re.IGNORECASE)
_BUS_ID = r"[0-9A-F]{4}:[0-9A-F]{2}:[0-9A-F]{2}\.[0-7]"
# What people put over a value before they share a table.
_MASK = re.compile(r".*([*#?]|xx|redacted|hidden|masked).*|[0-9a-f:.]*x[0-9a-fx:.]*", re.IGNORECASE)
MASKED = "masked"

_CHIP_FIELDS = {
    "npu": "card",
    "name": "name",
    "health": "health",
    "power(w)": "power",
    "temp(c)": "temp",
    "hugepages-usage(page)": "pages_used / pages",
    "chip": "chip",
    "phy-id": "physical_id",
    "device": "device",
    "bus-id": "bus",
    "aicore(%)": "aicore",
    "memory-usage(mb)": "ddr_used / ddr",
    "hbm-usage(mb)": "hbm_used / hbm",
    "|": "|",
}
# What a chip has to answer for.
READINGS = ("power", "temp", "aicore", "pages_used", "pages", "ddr_used", "ddr", "hbm_used", "hbm")
_NEEDED = {"card", "name", "health", "power", "temp", "bus", "aicore", "ddr"}
_PROCESS_TITLE = re.compile(
    r"(?P<card>npu(?: id)?)|(?P<chip>chip)|(?P<container_pid>process id in container)"
    r"|(?P<pid>process id)|(?P<name>process name)|(?P<memory>process memory\(m?b\))|\S+",
    re.IGNORECASE,
)
# What each field may hold, where that is not a whole number.
_NUMBER = "[0-9]{1,7}"
_VALUES = {
    "name": "[!-~]{1,32}",
    "health": "OK|Warning|Alarm|Critical|UNKNOWN",
    "power": r"[0-9]{1,4}(\.[0-9]+)?|NA|-",
    "temp": "-?[0-9]{1,2}|1[0-4][0-9]|NA|-",
    "bus": f"{_BUS_ID}|NA",
    "aicore": "[0-9]{1,3}|NA|-",
    "pid": "[0-9]{1,9}",
    "container_pid": "[0-9]{1,9}|NA",
    "memory": "[0-9]{1,12}",
    "|": r"\|",
    "/": "/",
}
_MEANINGS = {
    "temp": "a temperature",
    "power": "a power reading",
    "health": "a health",
    "bus": "a bus id",
    "name": "a chip's name",
}


class ChipRows(Struct, frozen=True):
    upper: Line
    lower: Line
    values: dict[str, str]

    def number(self, field: str) -> int | None:
        text = self.values.get(field, "")
        return int(text) if text.lstrip("-").isdigit() else None

    def whole(self, field: str) -> int:
        return self.number(field) or 0

    @property
    def place(self) -> tuple[int, int]:
        return self.whole("card"), self.whole("chip")

    @property
    def answers(self) -> bool:
        return self.values["health"].upper() != "UNKNOWN"

    @property
    def power_w(self) -> float | None:
        text = self.values["power"]
        return float(text) if text[0].isdigit() else None


class ProcessRow(Struct, frozen=True, kw_only=True):
    line: Line
    place: tuple[int, int]
    # None where it is masked.
    pid: int | None
    name: str
    memory_mb: int
    container_pid: int | None


class Table(Struct, kw_only=True):
    banner: Line | None = None
    tool_version: str | None = None
    driver_version: str | None = None
    titles: tuple[Line, Line]
    # The fields and marks of a chip's two rows.
    fields: tuple[list[str], list[str]]
    chips: list[ChipRows] = []
    # The first rule between two chips of a card, in each of the two parts.
    chip_rule: str | None = None
    process_chip_rule: str | None = None
    # The first rule that ends a card.
    card_rule: str | None = None
    process_title: Line | None = None
    processes: list[ProcessRow] = []
    # The cards that the process table tells of, idle ones too.
    listed_cards: set[int] = set()
    # The first line that is left out because the paste ends in it, or in its chip.
    cut_at: Line | None = None
    ends_with_rule: bool = False

    def has(self, field: str) -> bool:
        return any(field in row for row in self.fields)


def read_table(lines: list[Line], origin: str) -> Table:
    starts = [index for index, line in enumerate(lines) if _TITLES.search(line.text)]
    if not starts:
        raise no_table(origin)
    if len(starts) > 1:
        raise lines[starts[1]].error("a second table starts here", "Keep one table in the file.")
    body = list(_body(lines[starts[0] :]))
    if len(body) < 2:
        raise body[0].error("the table ends after its first titles")
    table = Table(titles=(body[0], body[1]), fields=(_fields(body[0]), _fields(body[1])))
    if not all(map(table.has, _NEEDED)):
        raise body[1].error("some of the table's usual titles are missing")
    _read_banner(table, lines[max(0, starts[0] - 3) : starts[0]])
    split = next((i for i, line in enumerate(body) if "process id" in line.text.lower()), len(body))
    table.ends_with_rule = _RULE.fullmatch(body[-1].text) is not None
    if body[2:] and _is_cut(body[-1], body[split] if body[split:] else body[0]):
        table.cut_at = body.pop()
    _read_chips(table, body[2:split], is_last=not body[split:])
    if body[split:]:
        _read_processes(table, body[split], body[split + 1 :])
    return table


def _is_cut(last: Line, title: Line) -> bool:
    if _RULE.fullmatch(last.text) or _IDLE.fullmatch(last.text):
        return False
    least_bars = 5 if last is title else title.text.count("|")
    return not last.text.endswith("|") or last.text.count("|") < least_bars


def _body(lines: list[Line]) -> Iterator[Line]:
    """The table's lines, without what a log or a comment has put before each."""
    has_prefix = not lines[0].text.startswith("|")
    for index, line in enumerate(lines):
        start = re.search(r"\||\+[-=]{3}", line.text)
        if start and (has_prefix or start.start() == 0) and "npu-smi" not in line.text.lower():
            text = line.text[start.start() :].expandtabs().rstrip("`'\",")
            if not text.isprintable():
                raise line.error("it has a character that npu-smi does not print")
            yield replace(line, text=text)
            continue
        # Whatever follows the table is passed over, but nothing in the middle of it.
        if any(re.search(rf"\+===|\|\s*{_BUS_ID}", later.text) for later in lines[index:][:3]):
            raise line.error("this is in the table, and is no row of it")
        return


def _fields(title: Line) -> list[str]:
    # The Ascend 950's table has two titles of its own.
    text = title.text.lower().replace("npu id", "npu").replace("npu util(%)", "aicore(%)")
    words = TOKEN.findall(text)
    for word in words:
        if word not in _CHIP_FIELDS:
            raise title.error(f"{word!r} is not a title that is known here")
    return " ".join(_CHIP_FIELDS[word] for word in words).split()


def _read_banner(table: Table, lines: list[Line]) -> None:
    for line in lines:
        if (match := _BANNER.search(line.text)) and not _MASK.fullmatch(match[2]):
            if not all(re.match(VERSION_PATTERN, version) for version in match.groups()):
                raise line.error("the version is not one such as 25.5.1 or 24.1.rc3")
            table.banner, table.tool_version, table.driver_version = line, match[1], match[2]


def _check(line: Line, field: str, text: str) -> str:
    if field in ("bus", "pid", "container_pid") and _MASK.fullmatch(text):
        return MASKED
    if not re.fullmatch(_VALUES.get(field, _NUMBER), text, re.IGNORECASE | re.ASCII):
        meaning = repr(field) if field in "|/" else _MEANINGS.get(field, "a number in range")
        raise line.error(f"{text!r} stands where {meaning} belongs")
    return text


def _values(line: Line, fields: list[str], answers: bool) -> dict[str, str]:
    tokens = TOKEN.findall(line.text)
    if len(tokens) != len(fields):
        raise line.error("the row does not have the values that the titles call for")
    return {
        field: text
        if field in READINGS and text == "NA" and not answers
        else _check(line, field, text)
        for field, text in zip(fields, tokens, strict=True)
    }


def _read_chips(table: Table, lines: list[Line], *, is_last: bool) -> None:
    rows, rule = iter(lines), None
    for line in rows:
        if _RULE.fullmatch(line.text):
            rule = line.text
            if table.chips and "=" in rule:
                table.card_rule = table.card_rule or rule
            continue
        answers = "unknown" not in line.text.lower()
        upper, lower = _values(line, table.fields[0], answers), next(rows, None)
        if lower is None and is_last and table.chips:
            table.cut_at = line
            break
        if lower is None or _RULE.fullmatch(lower.text):
            raise line.error("the chip's second row is missing")
        chip = ChipRows(line, lower, upper | _values(lower, table.fields[1], answers))
        if any(other.place == chip.place for other in table.chips):
            raise line.error("this chip is listed twice")
        if len(table.chips) == MAX_DEVICES:
            raise line.error(f"a server has at most {MAX_DEVICES} chips")
        if table.chips and table.chips[-1].place[0] == chip.place[0]:
            table.chip_rule = table.chip_rule or rule
        table.chips.append(chip)
    if not table.chips:
        raise table.titles[1].error("no chip follows the titles")


def process_fields(title: Line) -> list[tuple[str, int]]:
    """The fields and bars of a process's row, each with the column at which it starts."""
    spaced = title.text.replace("|", " ")
    found = [(match.lastgroup, match.start()) for match in _PROCESS_TITLE.finditer(spaced)]
    names = [name for name, _ in found if name != "chip"]
    if names[:4] != ["card", "pid", "name", "memory"] or None in names or title.text.count("|") < 5:
        raise title.error("these are not the titles of the process table")
    bars = [("|", column) for column, mark in enumerate(title.text) if mark == "|"]
    return sorted([*bars, *((str(name), at) for name, at in found)], key=lambda field: field[1])


def _read_processes(table: Table, title: Line, lines: list[Line]) -> None:
    table.process_title = title
    fields = [name for name, _ in process_fields(title) if name != "|"]
    places, rule = {chip.place for chip in table.chips}, None
    for line in lines:
        if idle := _IDLE.fullmatch(line.text):
            table.listed_cards.add(int(idle[1]))
        if idle or _RULE.fullmatch(line.text):
            rule = line.text
            continue
        # A name may be blank or have spaces, so this row is read by its bars.
        first, *others = [cell.strip() for cell in line.text.split("|")[1:-1]] or [""]
        cells = [*first.split(), *others]
        if len(cells) != len(fields):
            raise line.error("the row does not have the values that the titles call for")
        pairs = zip(fields, cells, strict=True)
        values = {
            name: text if name == "name" else _check(line, name, text) for name, text in pairs
        }
        container_pid = values.get("container_pid", "NA")
        row = ProcessRow(
            line=line,
            place=(int(values["card"]), int(values.get("chip", 0))),
            pid=None if values["pid"] == MASKED else int(values["pid"]),
            name=values["name"][:64],
            memory_mb=int(values["memory"]),
            container_pid=int(container_pid) if container_pid.isdigit() else None,
        )
        if row.place not in places:
            raise line.error("the process is on a chip that the table does not list")
        if len(table.processes) == MAX_PROCESS_ROWS:
            raise line.error(f"a table has at most {MAX_PROCESS_ROWS} processes")
        before = table.processes[-1].place if table.processes else None
        if before and before[0] == row.place[0] and before != row.place:
            table.process_chip_rule = table.process_chip_rule or rule
        table.processes.append(row)
        table.listed_cards.add(row.place[0])
        rule = None
