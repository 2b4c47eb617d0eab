"""The programs that pass, tell or compare the time. The host's own do the formatting."""

import re
import signal
import sys
import time

from npucli.errors import BadInput
from npucli.faces.arguments import Arguments
from npucli.faces.console import not_simulated
from npucli.faces.shell.call import Become, Call
from npucli.faces.shell.timekeeper import Deadline
from npucli.units import HOUR, MINUTE, SECOND, parse_duration, stamped

_UNIT = r"(?:sec|second|min|minute|hour|day|week|fortnight|month|year)s?"
_RELATIVE_DATE = re.compile(
    rf"(?:\s*(?:(?:[-+]?\s*\d+|last|next)?\s*{_UNIT}(?:\s+ago)?|now|today|yesterday|tomorrow)\b)+\s*",
    re.IGNORECASE,
)
_TIME_OF_DAY = re.compile(r"\s*(?:(today|yesterday|tomorrow)\s+)?(\d\d?:\d\d(?::\d\d)?)\s*")
_AGE_UNITS_US = {"-mmin": MINUTE, "-cmin": MINUTE, "-mtime": 24 * HOUR, "-ctime": 24 * HOUR}


def clock(call: Call) -> int:
    """The time in microseconds, for Python's `time`."""
    call.print(str(call.now_us()))
    return 0


def sleep(call: Call) -> int:
    if not call.arguments:
        raise BadInput("bad_usage", "missing operand.", "Give a duration.")
    if call.arguments[0] in ("inf", "infinity"):
        while True:
            call.wait(0.1)
    call.sleep(sum(map(parse_duration, call.arguments)))
    return 0


def timeout(call: Call) -> Become:
    """The host's own, whose alarm we ring early if the simulated clock gets there first."""
    known = "-k --kill-after=", "-s --signal=", "-v --verbose", "-f --foreground"
    operands = Arguments(call.arguments, *known, "-p --preserve-status", in_order=True).operands
    supervisor, pid = call.place.supervisor, call.pid
    handover = call.original(*call.arguments)

    def is_running() -> bool:
        try:
            return any(process.pid == pid for process in supervisor.processes())
        except EOFError:
            return False

    if len(operands) > 1 and (duration_us := parse_duration(operands[0])):
        deadline = Deadline(
            due_us=call.now_us() + duration_us,
            wall_due_s=time.monotonic() + duration_us / SECOND,
            is_running=is_running,
            fire=lambda: supervisor.signal(pid, signal.SIGALRM),
        )
        call.place.time.add_deadline(deadline)
    return handover


def date(call: Call) -> Become:
    given, passed, words = None, [], list(call.arguments)
    while words:
        word = words.pop(0)
        if match := re.fullmatch(r"(?:-(u?)d|--date=?)(.*)", word, re.DOTALL):
            given = match[2] or (words.pop(0) if words else "")
            passed += ["-u"] * bool(match[1])
        elif re.fullmatch(r"-u?r.*|--(reference.*|help|version)", word, re.DOTALL):
            return call.original(*call.arguments)
        elif re.fullmatch(r"\+.*|-[uR]+|-u?I\w*|--(utc|universal|iso-8601|rfc-)\S*", word, re.S):
            passed.append(word)
        else:
            raise not_simulated(f"Setting the clock, or `date {word}`,")
    now_us = call.now_us()
    if sys.platform == "darwin":
        return call.original("-r", str(now_us // SECOND), *passed)
    return call.original("-d", _anchored(given or "", now_us), *passed)


def _anchored(text: str, now_us: int) -> str:
    """A date of GNU's that counts from now, made to count from the simulated now."""
    day, hour = stamped("%Y-%m-%d %H:%M:%S.%f", now_us).split()
    if match := _TIME_OF_DAY.fullmatch(text):
        return f"{day} {match[2]} {match[1] or ''}"
    if not text or _RELATIVE_DATE.fullmatch(text):
        return f"{day} {hour} +0000 {text}"
    return text


def stat(call: Call) -> Become:
    """By now, each file that the script wrote has the simulated time."""
    return call.original(*call.arguments)


def touch(call: Call) -> Become:
    """A date such as `2 hours ago` counts from the simulated now, where files follow that clock."""
    words = list(call.arguments)
    for place, word in enumerate(words if call.place.settings.sandbox else ()):
        if word.startswith("--date="):
            words[place] = f"--date={_anchored(word.removeprefix('--date='), call.now_us())}"
        elif place and re.fullmatch(r"-[acm]*d|--date", call.arguments[place - 1]):
            words[place] = _anchored(word, call.now_us())
    return call.original(*words)


def find(call: Call) -> Become:
    """Its tests of age count from the simulated now. Without a layer, files keep wall time."""
    if not call.place.settings.sandbox:
        return call.original(*call.arguments)
    words, rest, now_us = [], list(call.arguments), call.now_us()
    while rest:
        word = rest.pop(0)
        if word in _AGE_UNITS_US and rest and re.fullmatch(r"[-+]?\d+(\.\d+)?", rest[0]):
            words += _age_test(rest.pop(0), _AGE_UNITS_US[word], now_us)
        elif word == "-newermt" and rest:
            words += [word, _anchored(rest.pop(0), now_us)]
        else:
            words.append(word)
    return call.original(*words)


def _age_test(age: str, unit_us: int, now_us: int) -> list[str]:
    """GNU find rounds an age in days down, and one in minutes up."""

    def newer(units: float) -> list[str]:
        return ["-newermt", f"@{(now_us - units * unit_us) / SECOND:.6f}"]

    count = abs(float(age))
    most = count + (unit_us > MINUTE)
    if age.startswith("-"):
        return newer(count)
    if age.startswith("+"):
        return ["(", "!", *newer(most), ")"]
    return ["(", *newer(most), "!", *newer(most - 1), ")"]
