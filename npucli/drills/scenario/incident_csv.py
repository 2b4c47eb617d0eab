"""A CSV of a real incident's events: when, on which device, and which event id."""

import csv
import re
from collections.abc import Iterator

from msgspec import Struct

from npucli.catalog.events import Event
from npucli.catalog.servers import Definition
from npucli.errors import BadInput, NpuError, suggest
from npucli.host.reading import read_text
from npucli.server import injection
from npucli.sip import decoding
from npucli.units import DAY, HOUR, SECOND, parse_duration, parse_time

MAX_EVENTS = 400
MAX_SPAN_US = 29 * DAY
_COLUMNS = {
    "time": ("time", "timestamp", "when", "date", "datetime"),
    "device": ("device", "device_id", "dev"),
    "card": ("card", "card_id", "npu", "npu_id"),
    "chip": ("chip", "chip_id"),
    "event": ("event_id", "event", "eventid", "code", "error_code"),
}
_EXPECTED = "Write the header `time,device,event_id`. For npu-smi's ids, use card and chip."
_MOST_TITLE_ROWS = 10
_TIME_OF_DAY = "a time of day"

# Its line, and its cells.
Row = tuple[int, list[str]]


class Occurrence(Struct, frozen=True):
    time_us: int
    device: int
    event: Event


def read_events(path: str, definition: Definition) -> list[Occurrence]:
    """In order of time. A file with no header has the columns time, device and event id."""
    columns, rows = _read_table(path)
    if not 0 < len(rows) <= MAX_EVENTS:
        message = f"{path} has {len(rows)} events, and a drill takes 1 to {MAX_EVENTS}."
        raise BadInput("bad_events", message, _EXPECTED)
    found, first_form = [], None
    for line, cells in rows:
        try:
            if len(cells) <= max(columns.values()):
                raise BadInput("bad_events", "It has too few columns.", _EXPECTED)
            named = {key: cells[place] for key, place in columns.items()}
            event, device = _read_event(named["event"], definition), _read_device(named, definition)
            form, time_us = _read_time(named["time"])
            if form != (first_form := first_form or form):
                message = f"Its time is {form}, and the first event's is {first_form}."
                raise BadInput("bad_events", message, "Write all the times in one way.")
            found.append(Occurrence(time_us, device, event))
        except NpuError as error:
            message = f"{path}, line {line}: {error.message}"
            raise BadInput("bad_events", message, error.hint) from None
    found.sort(key=lambda occurrence: occurrence.time_us)
    span_us = found[-1].time_us - found[0].time_us
    if first_form == _TIME_OF_DAY and span_us > 12 * HOUR:
        message = f"The times of {path} are over 12 hours apart, so they may cross midnight."
        raise BadInput("bad_events", message, "Add the dates, as in 2026-01-01 23:58.")
    if span_us > MAX_SPAN_US:
        message = f"The events of {path} span more than {MAX_SPAN_US // DAY} days."
        raise BadInput("bad_events", message, "Keep those of one incident.")
    return found


def _read_table(path: str) -> tuple[dict[str, int], list[Row]]:
    """Where each column is, and the rows below the header. A title may stand above that."""
    rows = list(_rows(path))
    for place, (line, cells) in enumerate(rows[:_MOST_TITLE_ROWS]):
        if len(_named_columns(cells)) > 1:
            return _read_header(path, line, cells), rows[place + 1 :]
        if any(decoding.find_event(cell) for cell in cells):
            break
    if rows and not re.search("[0-9]", "".join(rows[0][1][:3])):
        _read_header(path, *rows[0])
    return {"time": 0, "device": 1, "event": 2}, rows


def _rows(path: str) -> Iterator[Row]:
    lines = read_text(path).split("\n")
    delimiter = max(",;\t", key=lambda mark: sum(mark in line for line in lines[:MAX_EVENTS]))
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in ([cell.strip() for cell in row] for row in reader):
            if any(cells) and not cells[0].startswith(("#", "```")):
                yield reader.line_num, cells
    except csv.Error as error:
        message = f"{path}, line {reader.line_num}: {error}."
        raise BadInput("bad_events", message, _EXPECTED) from None


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]


def _named_columns(cells: list[str]) -> dict[str, int]:
    """Other columns, such as a remark, are passed over."""
    names = _names(cells)
    return {
        key: names.index(found[0])
        for key, spellings in _COLUMNS.items()
        if (found := [spelling for spelling in spellings if spelling in names])
    }


def _read_header(path: str, line: int, cells: list[str]) -> dict[str, int]:
    columns = _named_columns(cells)
    for key in ("time", "card" if "card" in columns else "device", "event"):
        if key not in columns:
            near = suggest(_COLUMNS[key][0], _names(cells)).replace("Did you mean", "Is it")
            message = f"{path}, line {line}: there is no column {_COLUMNS[key][0]}."
            raise BadInput("bad_events", message, near + _EXPECTED)
    return columns


def _read_event(text: str, definition: Definition) -> Event:
    event = decoding.find_event(text)
    if event is None:
        message = f"{text[:40]!r} is no event of the catalogue."
        raise BadInput("bad_events", message, "`npu errors codes` lists them. Or drop the line.")
    injection.choose_variant(injection.find_fault(event.name), None, definition.chip)
    return event


def _read_time(text: str) -> tuple[str, int]:
    """How the time is written, and its microseconds from wherever that way counts."""
    if match := re.fullmatch(r"([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9]))?", text):
        return _TIME_OF_DAY, (
            int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3] or 0)
        ) * SECOND
    if re.fullmatch(r"[3-6][0-9]{4}\.[0-9]+", text):
        message = f"{text} could be seconds, or a spreadsheet's count of days."
        raise BadInput("bad_events", message, f"Format the column as a date, or write {text}s.")
    if re.fullmatch(r"\+?[0-9.]+( ?[dhms][0-9dhms. ]*)?", text, re.IGNORECASE):
        return "seconds or a duration", parse_duration(text.removeprefix("+"))
    # Spreadsheets write 2026/3/4 2:11.
    if match := re.fullmatch(
        r"([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2}) +([0-9]{1,2})(:.*)", text
    ):
        text = f"{match[1]}-{match[2]:0>2}-{match[3]:0>2}T{match[4]:0>2}{match[5]}"
    return "a date", parse_time(text)


def _read_device(cells: dict[str, str], definition: Definition) -> int:
    slots = definition.slots
    cells = {key: cell.removesuffix(".0") for key, cell in cells.items()}
    if "device" in cells:
        found = [slot for slot in slots if str(slot.id) == cells["device"]]
        what, hint = f"device {cells['device'][:20]!r}", f"The devices are 0 to {len(slots) - 1}."
        hint += " For npu-smi's ids, name the column card."
    else:
        place = cells["card"], cells.get("chip") or "0"
        found = [slot for slot in slots if (str(slot.card), str(slot.chip_id)) == place]
        what = f"card {place[0][:20]!r} with a chip {place[1][:20]!r}"
        hint = f"The cards are {', '.join(dict.fromkeys(str(slot.card) for slot in slots))}."
    if not found:
        raise BadInput("bad_events", f"The server has no {what}.", hint)
    return found[0].id
