"""Sizes, durations and times, as users type them and as we print them."""

import re
import time

from npucli.errors import BadInput

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

# The simulation counts integer microseconds.
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

MAX_SIZE_BYTES = 1 << 60
MAX_DURATION_US = 100 * 365 * DAY

_NUMBER = r"([0-9]{1,24}(?:\.[0-9]{0,24})?|\.[0-9]{1,24})"
_DURATION_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1000, "us": 1}


def _scaled(number: str, unit: int) -> int:
    """Multiply a decimal numeral exactly, rounding up."""
    whole, _, fraction = number.partition(".")
    return -(-int(whole + fraction) * unit // 10 ** len(fraction))


def parse_size(text: str) -> int:
    """Read `4096`, `512M`, `1.5GiB` or `2 GB` as bytes. Every unit is binary, as in npu-smi."""
    match = re.fullmatch(_NUMBER + r"\s*(?:([kmgt])(?:i?b|i)?|b)?", text.strip().lower())
    hint = "Write a size such as 4096, 512M or 1.5GiB."
    if not match:
        raise BadInput("bad_size", f"{text!r} is not a size.", hint)
    number, prefix = match.groups()
    if not prefix and number.partition(".")[2].strip("0"):
        raise BadInput("bad_size", f"{text!r} is not a whole number of bytes.", hint)
    size = _scaled(number, 1 << 10 * (" kmgt".index(prefix or " ")))
    if size > MAX_SIZE_BYTES:
        raise BadInput("bad_size", f"{text!r} is above the limit of 2^60 bytes.", hint)
    return size


def format_size(size_bytes: int) -> str:
    for unit, name in ((1 << 40, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size_bytes >= unit:
            return f"{size_bytes / unit:.2f}".rstrip("0").rstrip(".") + f" {name}"
    return f"{size_bytes} B"


def parse_duration(text: str) -> int:
    """Read `30s`, `5m`, `1h30m` or `2d` as microseconds. A bare number is seconds."""
    cleaned = text.strip().lower()
    if re.fullmatch(_NUMBER, cleaned):
        cleaned += "s"
    part = _NUMBER + r"\s*(ms|us|[dhms])\s*"
    hint = "Write a duration such as 30s, 5m, 1h30m or 2d."
    if len(cleaned) > 100 or not re.fullmatch(f"(?:{part})+", cleaned):
        raise BadInput("bad_duration", f"{text!r} is not a duration.", hint)
    total = sum(_scaled(n, _DURATION_UNITS[unit]) for n, unit in re.findall(part, cleaned))
    if total > MAX_DURATION_US:
        raise BadInput("bad_duration", f"{text!r} is above the limit of 100 years.", hint)
    return total


def format_duration(duration_us: int) -> str:
    """Write a duration so that `parse_duration` reads it back exactly."""
    text = ""
    for name in "dhm":
        count, duration_us = divmod(duration_us, _DURATION_UNITS[name])
        text += f"{count}{name}" if count else ""
    if duration_us or not text:
        text += f"{duration_us // SECOND}.{duration_us % SECOND:06}".rstrip("0").rstrip(".") + "s"
    return text


def format_time(time_us: int) -> str:
    """ISO 8601 in UTC, to the millisecond. The width is fixed, so the text sorts by time."""
    seconds, rest = divmod(time_us, SECOND)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{rest // 1000:03}Z"


def stamped(form: str, time_us: int) -> str:
    """As `strftime`, in UTC. `%f` is the microseconds, and `%F3` the same with a dot halfway."""
    seconds, rest_us = divmod(time_us, SECOND)
    form = form.replace("%F3", f"{rest_us // 1000:03}.{rest_us % 1000:03}")
    return time.strftime(form.replace("%f", f"{rest_us:06}"), time.gmtime(seconds))


def short_time(time: str | None) -> str | None:
    """A time from `format_time`, cut to `01-31 08:00:00` for a table."""
    return time and time[5:19].replace("T", " ")


def parse_time(text: str) -> int:
    """Read an ISO 8601 time as microseconds since 1970. Without a zone it is UTC."""
    from datetime import UTC, datetime, timedelta

    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        hint = "Write a time such as 2026-01-01T08:00:00Z."
        raise BadInput("bad_time", f"{text!r} is not a time.", hint) from None
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    return (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
