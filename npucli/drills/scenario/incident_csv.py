"""A CSV of a real incident's events: when, on which device, and which event id."""

import re

from msgspec import Struct

from npucli.catalog.events import Event
from npucli.catalog.servers import Definition
from npucli.drills.scenario.incident_table import (
    MOST_TITLE_ROWS,
    Row,
    column_names,
    named_columns,
    read_rows,
)
from npucli.drills.scenario.incident_times import TIME_OF_DAY, Reading, offsets_us, read_time
from npucli.errors import BadInput, NpuError, suggest
from npucli.host.reading import read_text
from npucli.sip import decoding
from npucli.units import DAY, HOUR
from npucli.world import injection

MAX_EVENTS = 400
MAX_SPAN_US = 29 * DAY
_COLUMNS = {
    "time": ("time", "timestamp", "when", "datetime", "date_time", "时间"),
    "date": ("date", "day", "日期"),
    "device": ("device", "device_id", "dev", "设备"),
    "card": ("card", "card_id", "npu", "npu_id"),
    "chip": ("chip", "chip_id"),
    "event": ("event_id", "event", "eventid", "code", "error_code", "事件", "错误码"),
}
_EXPECTED = "Write the header `time,device,event_id`. For npu-smi's ids, use card and chip."


class Occurrence(Struct, frozen=True):
    # From the first event.
    time_us: int
    device: int
    event: Event


def read_events(path: str, definition: Definition) -> list[Occurrence]:
    """In order of time. A file with no header has the columns time, device and event id."""
    columns, rows = _read_table(path)
    if not 0 < len(rows) <= MAX_EVENTS:
        message = f"{path} has {len(rows)} events, and a drill takes 1 to {MAX_EVENTS}."
        raise BadInput("bad_events", message, _EXPECTED)
    found: list[tuple[int, Event]] = []
    times: list[Reading] = []
    for line, cells in rows:
        try:
            if len(cells) <= max(columns.values()):
                raise BadInput("bad_events", "It has too few columns.", _EXPECTED)
            named = {key: cells[place] for key, place in columns.items()}
            event, device = _read_event(named["event"], definition), _read_device(named, definition)
            times.append(read_time(named["time"], named.get("date", "")))
            if times[-1].form != times[0].form:
                message = f"Its time is {times[-1].form}, and the first event's is {times[0].form}."
                raise BadInput("bad_events", message, "Write all the times in one way.")
            found.append((device, event))
        except NpuError as error:
            message = f"{path}, line {line}: {error.message}"
            raise BadInput("bad_events", message, error.hint) from None
    offsets = offsets_us(times, path)
    span_us = max(offsets)
    if times[0].form.startswith(TIME_OF_DAY) and span_us > 12 * HOUR:
        message = f"The times of {path} are over 12 hours apart, so they may cross midnight."
        raise BadInput("bad_events", message, "Add the dates, as in 2026-01-01 23:58.")
    if span_us > MAX_SPAN_US:
        message = f"The events of {path} span more than {MAX_SPAN_US // DAY} days."
        raise BadInput("bad_events", message, "Keep those of one incident.")
    timed = (Occurrence(time_us, *what) for time_us, what in zip(offsets, found, strict=True))
    return sorted(timed, key=lambda occurrence: occurrence.time_us)


def _read_table(path: str) -> tuple[dict[str, int], list[Row]]:
    """Where each column is, and the rows below the header. A title may stand above that."""
    rows = list(read_rows(read_text(path), path, _EXPECTED))
    for place, (line, cells) in enumerate(rows[:MOST_TITLE_ROWS]):
        if len(named_columns(cells, _COLUMNS)) > 1:
            return _read_header(path, line, cells), rows[place + 1 :]
        if any(decoding.find_event(cell) for cell in cells):
            break
    if rows and not re.search("[0-9]", "".join(rows[0][1][:3])):
        _read_header(path, *rows[0])
    return {"time": 0, "device": 1, "event": 2}, rows


def _read_header(path: str, line: int, cells: list[str]) -> dict[str, int]:
    columns = named_columns(cells, _COLUMNS)
    if "time" not in columns and "date" in columns:
        if other := next((cell for cell in cells if re.search("time|hour|时", cell, re.I)), None):
            message = f"{path}, line {line}: the column {other[:40]!r} may hold the time of day."
            raise BadInput("bad_events", message, "If it does, name it time. Else remove it.")
        columns["time"] = columns.pop("date")
    elif "date" not in columns:
        dates = [
            place for place, name in enumerate(column_names(cells)) if re.search("(^|_)date$", name)
        ]
        columns |= {"date": dates[0]} if len(dates) == 1 else {}
    for key in ("time", "card" if "card" in columns else "device", "event"):
        if key not in columns:
            near = suggest(_COLUMNS[key][0], column_names(cells)).replace("Did you mean", "Is it")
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
