"""The time that a log's line carries."""

import re

from msgspec import Struct

_CLOCK = r"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)(?P<fraction>(?:[.,]\d{3,9}){0,2})"
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# CANN's own stamp comes first: it tells when the error arose, and a prefix when it was printed.
_FORMS = [
    re.compile(date + _CLOCK)
    for date in (
        r"(?P<year>20\d\d)-(?P<month>\d\d)-(?P<day>\d\d)-",
        r"(?P<year>20\d\d)[-/](?P<month>\d\d)[-/](?P<day>\d\d)[ T]",
        r"\b(?P<month>\d\d)-(?P<day>\d\d) ",  # vLLM
        r"\b[EWIF](?P<month>\d\d?)(?P<day>\d\d) ",  # PyTorch and glog
        rf"\b(?P<month>{'|'.join(_MONTHS)}) +(?P<day>\d\d?) ",  # syslog and dmesg -T
    )
]
_DAYS_BEFORE = (0, 31, 60, 91, 121, 152, 182, 213, 244, 274, 305, 335)
_YEAR_S = 366 * 86400


class Stamp(Struct, frozen=True):
    text: str
    year: int | None
    # From the start of the year. Many stamps have no year, so each is taken for a leap year.
    seconds: float
    is_precise: bool

    def since(self, other: "Stamp") -> float:
        """In seconds. With a year missing, the two are taken to be as close as they can be."""
        apart = self.seconds - other.seconds
        if self.year and other.year:
            return apart + (self.year - other.year) * _YEAR_S
        return (apart + _YEAR_S / 2) % _YEAR_S - _YEAR_S / 2


def read_stamp(line: str) -> Stamp | None:
    found = next(filter(None, (form.search(line) for form in _FORMS)), None)
    if found is None:
        return None
    month = int(found["month"]) if found["month"].isdigit() else _MONTHS.index(found["month"]) + 1
    if not 1 <= month <= 12:
        return None
    year, fraction = found.groupdict().get("year"), re.sub("[.,]", "", found["fraction"])
    hours = (_DAYS_BEFORE[month - 1] + int(found["day"])) * 24 + int(found["hour"])
    seconds = hours * 3600 + int(found["minute"]) * 60 + float(f"{found['second']}.{fraction}")
    return Stamp(found[0], int(year) if year else None, seconds, bool(fraction))
