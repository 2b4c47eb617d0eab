"""A record of a fleet's real faults: InfiniteHBD's JSON, or a CSV."""

import math
import re
from collections.abc import Iterator
from typing import Any
from unicodedata import normalize

import msgspec
from msgspec import Struct

from npucli.drills.scenario.incident_table import (
    MOST_TITLE_ROWS,
    Row,
    column_names,
    named_columns,
    read_rows,
)
from npucli.drills.scenario.incident_times import TIME_OF_DAY, Reading, offsets_us, read_time
from npucli.errors import BadInput, NpuError
from npucli.host.reading import read_text
from npucli.units import DAY, HOUR, MIB, MINUTE, SECOND, parse_duration

MAX_TRACE_BYTES = 64 * MIB
_UNITS = {"day": DAY, "d": DAY, "hour": HOUR, "h": HOUR, "minute": MINUTE, "min": MINUTE}
_UNITS |= {"second": SECOND, "sec": SECOND, "s": SECOND}
_UNIT = re.compile(f"(.+?)_(?:in_)?({'|'.join(_UNITS)})s?")
_COLUMNS = {
    "node": ("node", "node_id", "node_name", "nodename", "host", "hostname", "host_name", "server",
             "machine", "instance", "节点", "主机", "主机名"),
    "start": ("start", "start_time", "started", "started_at", "fault_start", "begin", "opened",
              "opened_at", "created", "created_at", "starts_at", "startsat", "timestart",
              "failed_at", "from", "开始时间", "故障时间", "发生时间"),
    "end": ("end", "end_time", "ended", "ended_at", "fault_end", "resolved", "resolved_at",
            "closed", "closed_at", "ends_at", "endsat", "timeend", "repaired_at", "to", "结束时间",
            "恢复时间"),
    "duration": ("duration", "downtime", "时长"),
    "time": ("event_time", "time", "timestamp", "时间"),
    "event": ("event_type", "event"),
    "kind": ("kind", "desc", "fault_type.desc", "fault", "fault_type", "cause", "type",
             "reason", "description", "alertname", "故障", "故障类型"),
    "group": ("class", "fault_type.class", "category"),
    "device": ("device", "device_id", "设备"),
}  # fmt: skip
_EXPECTED = "Write the header `node,start,end,kind`, or `node_id,event_time,event_type,desc`."
_NUMBER = re.compile(r"[0-9]+([.,][0-9]+)?(e[-+]?[0-9]+)?", re.I)
_MOST_NAMED = 12
_FROM_THE_START = "seconds or a duration"


class Recorded(Struct, frozen=True, kw_only=True):
    """One fault. Its times are from the start of the record."""

    node: str
    start_us: int
    # None if the record ends before it does.
    end_us: int | None
    # What the record calls it, and the class that it is in.
    kind: str
    group: str
    device: int | None


class _Line(Struct, frozen=True):
    # Such as "line 7".
    place: str
    cells: dict[str, str]


def read_trace(path: str) -> list[Recorded]:
    """In order of time."""
    text = read_text(path, MAX_TRACE_BYTES)
    is_json = path.lower().endswith(".json") or re.match(r"\s*(\{|\[\s*[{\]])", text)
    lines, units = _of_json(text, path) if is_json else _of_table(text, path)
    if not lines:
        raise BadInput("bad_trace", f"{path} has no faults.", _EXPECTED)
    times = _Times(lines, units, path)
    faults = _paired(lines, times) if "event" in lines[0].cells else _spans(lines, times)
    return sorted(faults, key=lambda fault: fault.start_us)


def _of_json(text: str, path: str) -> tuple[list[_Line], dict[str, int]]:
    try:
        is_list = text.lstrip().startswith("[")
        decoder = msgspec.json.Decoder(list[dict[str, Any]] if is_list else dict[str, Any])
        records: Any = decoder.decode(text) if is_list else decoder.decode_lines(text)
    except (msgspec.DecodeError, RecursionError) as error:
        hint = "Give a list of events, each with node_id, event_time, event_type and fault_type."
        raise BadInput("bad_trace", f"{path}: {error}.", hint) from None
    flat = [dict(_flattened(record)) for record in records]
    header = list(dict.fromkeys(key for record in flat for key in record))
    rows = [(n, [record.get(key, "") for key in header]) for n, record in enumerate(flat, 1)]
    return _lines(header, rows, "event", path) if rows else ([], {})


def _flattened(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        for name, own in value.items() if isinstance(value, dict) else [(key, value)]:
            yield name, "" if own is None else normalize("NFKC", str(own)).strip()


def _of_table(text: str, path: str) -> tuple[list[_Line], dict[str, int]]:
    rows = list(read_rows(text, path, _EXPECTED))
    known = [len(_columns(cells)[0]) for _, cells in rows[:MOST_TITLE_ROWS]]
    top = known.index(max(known)) if rows else 0
    header = rows[top][1] if rows else []
    # Tables that were joined repeat their header.
    return _lines(header, [row for row in rows[top + 1 :] if row[1] != header], "line", path)


def _columns(header: list[str]) -> tuple[dict[str, int], dict[str, int]]:
    """Where each column is, and the unit of those that name one."""
    names = column_names(header)
    suffixed = [_UNIT.fullmatch(name) for name in names]
    bare = [match[1] if match else name for name, match in zip(names, suffixed, strict=True)]
    columns = named_columns(bare, _COLUMNS)
    units = {key: _UNITS[match[2]] for key, at in columns.items() if (match := suffixed[at])}
    if "time" in columns and names[columns["time"]] == "event_time":
        units["time"] = DAY
    return columns, units


def _lines(
    header: list[str], rows: list[Row], noun: str, path: str
) -> tuple[list[_Line], dict[str, int]]:
    columns, units = _columns(header)
    if "end" in columns or "duration" in columns:
        if "start" not in columns and "time" in columns:
            columns["start"], units["start"] = columns["time"], units.get("time", 0)
        if "event" in columns:
            columns.setdefault("kind", columns.pop("event"))
        columns.pop("time", None)
    wanted = ("node", "time", "event") if "event" in columns else ("node", "start", "end")
    for key in wanted:
        if key not in columns and not (key == "end" and "duration" in columns):
            seen = ", ".join(repr(cell[:30]) for cell in header[:_MOST_NAMED]) or "none"
            message = f"{path} has no column {_COLUMNS[key][0]}. Its columns are: {seen}."
            raise BadInput("bad_trace", message, _EXPECTED)
    lines = [
        _Line(f"{path}, {noun} {number}", {k: (cells[at:] or [""])[0] for k, at in columns.items()})
        for number, cells in rows
    ]
    return lines, units


def _refusal(line: _Line, message: str, hint: str = _EXPECTED) -> BadInput:
    return BadInput("bad_trace", f"{line.place}: {message}", hint)


class _Times:
    """The times of a record. Dates count from the earliest, and numbers from zero."""

    def __init__(self, lines: list[_Line], units: dict[str, int], path: str) -> None:
        self._units = units
        keys = ("start", "end", "time", "duration")
        cells = [(line, key) for line in lines for key in keys if line.cells.get(key)]
        numbers = [text for line, key in cells if _NUMBER.fullmatch(text := line.cells[key])]
        self._has_decimal_commas = any(re.search(r",(?![0-9]{3}$)|^0,", text) for text in numbers)
        readings: dict[tuple[str, str], Reading] = {}
        for line, key in cells:
            if key != "duration" and (key, line.cells[key]) not in readings:
                reading = readings[key, line.cells[key]] = self._read(line, key)
                if reading.form != (first := next(iter(readings.values())).form):
                    message = f"Its time is {reading.form}, and the first fault's is {first}."
                    raise _refusal(line, message, "Write all the times in one way.")
        every = list(readings.values())
        if every and every[0].form == _FROM_THE_START:
            every.append(Reading(_FROM_THE_START, 0, 0))
        self._us = dict(zip(readings, offsets_us(every, path) if every else (), strict=False))

    def at(self, line: _Line, key: str) -> int:
        if not line.cells[key]:
            raise _refusal(line, f"It has no {key}.")
        return self._us[key, line.cells[key]]

    def duration_us(self, line: _Line) -> int:
        if (span_us := self._number_us(line, "duration")) is not None:
            return span_us
        try:
            return parse_duration(line.cells["duration"])
        except NpuError as error:
            raise _refusal(line, error.message, error.hint) from None

    def _read(self, line: _Line, key: str) -> Reading:
        if (time_us := self._number_us(line, key)) is not None:
            return Reading(_FROM_THE_START, time_us, time_us)
        try:
            reading = read_time(line.cells[key])
        except NpuError as error:
            hint = "Write a time as 2026-01-01 08:00:00, or from the start as 36h or 1.5d."
            raise _refusal(line, error.message, hint) from None
        if reading.form.startswith(TIME_OF_DAY):
            raise _refusal(line, "Its time has no date.", "Write it as 2026-01-01 08:00:00.")
        return reading

    def _number_us(self, line: _Line, key: str) -> int | None:
        """None for what is no bare number, and for Unix time."""
        text = line.cells[key]
        is_unix = key != "duration" and re.fullmatch(r"[0-9]{10}(\.[0-9]+|[0-9]{3})?", text)
        if is_unix or not _NUMBER.fullmatch(text):
            return None
        if not (unit_us := self._units.get(key)):
            hint = f"Name the column {key}_days, {key}_hours or {key}_s, or format it as a date."
            raise _refusal(line, f"{text[:40]} has no unit.", hint)
        if "," in text and not self._has_decimal_commas:
            message = f"The comma in {text[:40]} may mark decimals or thousands."
            raise _refusal(line, message, "Write a decimal point, and no other mark.")
        if not math.isfinite(time_us := float(text.replace(",", ".")) * unit_us):
            raise _refusal(line, f"{text[:40]} is too large.")
        return round(time_us)


def _fault(line: _Line, start_us: int, end_us: int | None) -> Recorded:
    cells, device = line.cells, line.cells.get("device", "").removesuffix(".0")
    if not cells["node"]:
        raise _refusal(line, "It names no node.")
    if end_us is not None and end_us < start_us:
        raise _refusal(line, "It ends before it starts.", "Correct its times.")
    if not re.fullmatch("[0-9]{0,4}", device):
        raise _refusal(line, f"{device[:40]!r} is not a device.", "Give its number, or nothing.")
    return Recorded(
        node=cells["node"],
        start_us=start_us,
        end_us=end_us,
        kind=cells.get("kind", ""),
        group=cells.get("group", ""),
        device=int(device) if device else None,
    )


def _spans(lines: list[_Line], times: _Times) -> Iterator[Recorded]:
    for line in lines:
        start_us, end_us = times.at(line, "start"), None
        if line.cells.get("end"):
            end_us = times.at(line, "end")
        elif line.cells.get("duration"):
            end_us = start_us + times.duration_us(line)
        yield _fault(line, start_us, end_us)


def _paired(lines: list[_Line], times: _Times) -> Iterator[Recorded]:
    """An end belongs to the earliest start of its node and kind, or else of its node."""
    begun: dict[str, list[_Line]] = {}
    for line in sorted(lines, key=lambda line: (times.at(line, "time"), _is_end(line))):
        own, kind = begun.setdefault(line.cells["node"].casefold(), []), _kind(line)
        if not _is_end(line):
            own.append(line)
        elif start := min(own, key=lambda each: _kind(each) != kind, default=None):
            own.remove(start)
            yield _fault(start, times.at(start, "time"), times.at(line, "time"))
        else:
            message = f"It ends a fault of {line.cells['node'][:40]!r} that has not started."
            raise _refusal(line, message, "Add its fault_start, or drop it.")
    for start in (line for own in begun.values() for line in own):
        yield _fault(start, times.at(start, "time"), None)


def _kind(line: _Line) -> tuple[str, str]:
    return line.cells.get("kind", "").casefold(), line.cells.get("group", "").casefold()


def _is_end(line: _Line) -> bool:
    word = re.sub(r"^fault[ _-]?", "", line.cells["event"].lower())
    if word not in ("start", "end"):
        message = f"{line.cells['event'][:40]!r} is no type of event."
        raise _refusal(line, message, "Write fault_start or fault_end.")
    return word == "end"
