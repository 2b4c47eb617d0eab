"""The times in an incident's table, as people, logs and spreadsheets write them."""

import re
from datetime import UTC, datetime, timedelta

from dateutil import parser
from msgspec import Struct

from npucli.errors import BadInput
from npucli.units import parse_duration

TIME_OF_DAY = "a time of day"
# Only the gaps between events matter. A leap year takes any date that has no year.
_ORIGIN = datetime(2000, 1, 1)
_HINT = "Write a time as 2026-01-01 08:00:00, as 08:00:00, or as seconds from the start."
_CLOCK = re.compile(
    r"\d\d?((:\d\d){2}[.,]\d+|(:\d\d){1,2}|(?= ?[ap]))( ?[a-z.]+)?( ?[+-][\d:]+)?", re.I
)
_DATE = re.compile(r"\d[-/.]\d\d?[-/.]\d|[a-z]{3}|^\d{8}", re.I)
_YEAR_LAST = re.compile(r"(?<![\d:/.-])(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?![\d:])")
_DURATION = re.compile(r"\+?[0-9]+(\.[0-9]+)?( ?[dhms][0-9dhms. ]*)?", re.I)
# Forms that dateutil lacks, and what it takes for each: Chinese Windows', and Ascend's logs'.
_REWRITES = (
    (r"(\d+) ?年 ?(\d+) ?月 ?(\d+) ?日", r"\1-\2-\3 "),
    (r"上午 ?([\d:.]+)", r"\1 AM"),
    (r"下午 ?([\d:.]+)", r"\1 PM"),
    (r"^(\d{4}-\d\d-\d\d)-(\d\d:\d\d:\d\d\.\d{3})\.(\d{3})$", r"\1 \2\3"),
)


class Reading(Struct, frozen=True):
    """A time's form, and its microseconds from wherever that form counts.

    A date such as 03/04/2026 has two values. One that cannot be, as in 13/04/2026, is None.
    """

    form: str
    month_first_us: int | None
    day_first_us: int | None


def read_time(time: str, date: str = "") -> Reading:
    """From a row's cell for the time, and its cell for the date if the table has that column."""
    time, date = _rewritten(time), _rewritten(date)
    if _CLOCK.fullmatch(time):
        if date and not _DATE.search(date):
            raise _unreadable(date, "a date")
        # A spreadsheet may add midnight to a date.
        date = re.sub(r"[ T]+(0?0:00(:00)?|12:00(:00)? AM)$", "", date)
        return _read_moment(f"{date} {time}".strip(), "a date" if date else TIME_OF_DAY)
    if _DATE.search(time) and not re.fullmatch(r"\d{9,13}(\.\d+)?", time):
        return _read_moment(time, "a date")
    if date or not _DURATION.fullmatch(time):
        raise _unreadable(time, TIME_OF_DAY if date else "a time")
    if re.fullmatch(r"[3-6][0-9]{4}\.[0-9]+", time):
        message = f"{time} could be seconds, or a spreadsheet's count of days."
        raise BadInput("bad_events", message, f"Format the column as a date, or write {time}s.")
    if unix := re.fullmatch(r"(\d{10})(?:\.(\d+)|(\d{3}))?", time):
        time_us = int(unix[1] + (unix[2] or unix[3] or "").ljust(6, "0")[:6])
        return Reading("Unix time", time_us, time_us)
    time_us = parse_duration(time.removeprefix("+"))
    return Reading("seconds or a duration", time_us, time_us)


def offsets_us(readings: list[Reading], path: str) -> list[int]:
    """Each time from the earliest, where all the dates leave one way to read them."""
    ways = set()
    for way in ([r.month_first_us for r in readings], [r.day_first_us for r in readings]):
        if len(times := [time_us for time_us in way if time_us is not None]) == len(way):
            ways.add(tuple(time_us - min(times) for time_us in times))
    if len(ways) != 1:
        message = f"The dates of {path} do not show whether the day or the month comes first."
        raise BadInput("bad_events", message, "Write the year first, as in 2026-03-04.")
    return list(ways.pop())


def _rewritten(text: str) -> str:
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return " ".join(text.split())


def _read_moment(text: str, form: str) -> Reading:
    def year_first(match: re.Match[str], month: int, day: int) -> str:
        year = match[4] if len(match[4]) == 4 else f"20{match[4]}"
        return f"{year}-{match[month]:0>2}-{match[day]:0>2}"

    month_first = _parse(_YEAR_LAST.sub(lambda match: year_first(match, 1, 3), text))
    day_first = _parse(_YEAR_LAST.sub(lambda match: year_first(match, 3, 1), text))
    if not (either := month_first or day_first):
        raise _unreadable(text, form)
    return Reading(form + either[0], *(way[1] if way else None for way in (month_first, day_first)))


def _parse(text: str) -> tuple[str, int] | None:
    """What is known of its zone, and its microseconds."""
    zone = ""

    def offset_of(name: str | None, offset_s: int | None) -> int:
        nonlocal zone
        # A name such as CST is several zones, so it goes only with itself.
        zone = " with a zone" if offset_s is not None else f" in {name}" if name else ""
        return offset_s or 0

    # dateutil would mend a month above 12 by swapping it with the day.
    if re.match(r"\d{4}[-/.](1[3-9]|[2-9]\d)[-/.]", text):
        return None
    try:
        moment = parser.parse(text, default=_ORIGIN, tzinfos=offset_of)
        return zone, (moment - _ORIGIN.replace(tzinfo=UTC)) // timedelta(microseconds=1)
    except (ValueError, ArithmeticError):
        return None


def _unreadable(text: str, wanted: str) -> BadInput:
    return BadInput("bad_events", f"{text[:40]!r} is not {wanted}.", _HINT)
