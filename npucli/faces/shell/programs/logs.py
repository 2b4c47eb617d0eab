"""`dmesg`, `journalctl` and `logger`."""

import json
import re
from collections.abc import Callable
from contextlib import suppress

from npucli.errors import BadInput
from npucli.faces.arguments import Arguments, compile_pattern
from npucli.faces.console import not_simulated
from npucli.faces.logs.lines import Line, all_lines
from npucli.faces.shell.call import Call
from npucli.faces.shell.programs.services import unit_name
from npucli.node.system import SERVICES
from npucli.units import DAY, SECOND, parse_duration, parse_time, stamped

_LEVELS = ("emerg", "alert", "crit", "err", "warning", "notice", "info", "debug")
_ERROR = re.compile(r"\[ERROR\]|devdrv_device_driver")
# After `dmesg -c`: the boot's time, that of the last line cleared, and how many lines had it.
_CLEARED = "/run/dmesg-cleared"
# The fields that journalctl can match, and the option that does the same.
_MATCHES = {"_SYSTEMD_UNIT": "-u", "SYSLOG_IDENTIFIER": "-t", "_TRANSPORT(?==kernel)": "-t"}
_JOURNALCTL = (
    "-k --dmesg", "--boot=", "-u --unit=", "-t --identifier=", "-p --priority=", "-g --grep=",
    "--since -S=", "--until -U=", "-n --lines=", "-r --reverse", "-o --output=", "-f --follow",
    "-q --quiet", "--no-pager", "--utc", "-x --catalog", "-e --pager-end", "-l --full", "-a",
)  # fmt: skip
_ISO = "%Y-%m-%dT%H:%M:%S"


def _level(line: Line) -> int:
    return _LEVELS.index("err" if line.log == "kernel" and _ERROR.search(line.text) else "info")


def _level_named(name: str) -> int:
    name = {"warn": "warning", "error": "err"}.get(name, name)
    if name not in (*_LEVELS, *"01234567"):
        raise BadInput("bad_usage", f"unknown level {name!r}.", f"Give {', '.join(_LEVELS)}.")
    return int(name) if name.isdigit() else _LEVELS.index(name)


def _moment_us(text: str, now_us: int) -> int:
    """A time as systemd reads it."""
    text, midnight_us = text.strip(), now_us - now_us % DAY
    named = {"now": now_us, "today": midnight_us, "yesterday": midnight_us - DAY}
    if text in named:
        return named[text]
    if match := re.fullmatch(r"-(.+)|(.+) ago", text):
        return now_us - parse_duration(re.sub(r"([dhms])[a-z]*", r"\1", match[1] or match[2]))
    if re.fullmatch(r"@\d+", text):
        return int(text[1:]) * SECOND
    if re.fullmatch(r"\d\d:\d\d(:\d\d)?", text):
        text = f"{stamped('%Y-%m-%d', now_us)} {text}"
    return parse_time(text.removesuffix(" UTC"))


def _between(given: Arguments, now_us: int) -> Callable[[Line], bool]:
    since_us = _moment_us(given.get("--since", "@0"), now_us)
    until_us = _moment_us(given.get("--until"), now_us) if "--until" in given else None
    return lambda line: since_us <= line.time_us and (until_us is None or line.time_us <= until_us)


def _follow(call: Call, shown: int, current: Callable[[], list[str]]) -> int:
    """Until it is killed. It moves the clock only under `timeout`."""
    while True:
        call.wait(0.2)
        texts = current()
        call.print(*texts[shown:])
        shown = len(texts)


def dmesg(call: Call) -> int:
    forms = (
        "-T --ctime",
        "-t --notime",
        "--time-format=",
        "-x --decode",
        "-H --human",
        "-e --reltime",
    )
    ignored = "-k --kernel", "-P --nopager", "--color"
    selecting = "-l --level=", "--since=", "--until=", "-w --follow", "-W --follow-new"
    words = [word for word in call.arguments if not word.startswith(("--color=", "-L"))]
    given = Arguments(words, *forms, *ignored, *selecting, "-c --read-clear", "-C --clear")
    levels, is_between = {*map(_level_named, given.listed("-l"))}, _between(given, call.now_us())
    form = given.get("--time-format", "notime" if "-t" in given else "")

    def written(line: Line) -> str:
        stamp = f"{line.uptime} "
        if form == "iso":
            stamp = stamped(f"{_ISO},%f+00:00 ", line.time_us)
        elif form == "notime":
            stamp = ""
        elif form == "ctime" or any(flag in given for flag in ("-T", "-H", "-e")):
            stamp = stamped("[%a %b %e %H:%M:%S %Y] ", line.time_us)
        return f"kern  :{_LEVELS[_level(line)][:6]:6}: " * ("-x" in given) + stamp + line.text

    def current() -> list[str]:
        own = _ring_buffer(call, clears="-c" in given or "-C" in given)
        return [written(n) for n in own if is_between(n) and (not levels or _level(n) in levels)]

    texts = current()
    if "-C" in given:
        return 0
    call.server.system.note_read("kernel-log")
    call.print(*() if "-W" in given else texts)
    return _follow(call, len(texts), current) if "-w" in given or "-W" in given else 0


def _ring_buffer(call: Call, *, clears: bool) -> list[Line]:
    """The kernel's lines since it started, or since they were cleared."""
    lines, records, _ = all_lines(call.server, call.shown_pid)
    own = [each for each in lines if each.log == "kernel" and each.booted_us == records.booted_us]
    if not call.place.settings.sandbox:
        if clears:
            raise not_simulated("With no sandbox, clearing")
        return own
    booted_us = cleared_us = count = 0
    with suppress(OSError, ValueError):
        booted_us, cleared_us, count = map(int, call.read_file(_CLEARED).split())
    if clears and own:
        last = [each for each in own if each.time_us == own[-1].time_us]
        call.write_file(_CLEARED, b"%d %d %d" % (records.booted_us, last[0].time_us, len(last)))
    later = [each for each in own if each.time_us >= cleared_us]
    return later[count:] if booted_us == records.booted_us else own


def _sender(line: Line) -> str:
    return "kernel" if line.log == "kernel" else re.split(r"[\[:]", line.text)[0]


def _is_about(line: Line, unit: str) -> bool:
    is_told_of = _sender(line) == "systemd" and line.text.endswith(f" {SERVICES.get(unit)}.")
    return is_told_of or _sender(line).lower() == unit


def _journal_filter(given: Arguments, boots: list[int], now_us: int) -> Callable[[Line], bool]:
    is_between, units = _between(given, now_us), [*map(unit_name, given.all("-u"))]
    first, _, last = given.get("-p", "debug").rpartition("..")
    least, most = sorted((_level_named(first or "emerg"), _level_named(last)))
    senders = [*given.all("-t"), *["kernel"] * ("-k" in given)]
    boot = given.get("--boot", "0" if "-k" in given else "all")
    if not re.fullmatch(r"all|0|-\d{1,4}", boot):
        raise not_simulated(f"The boot {boot}", "Give 0 for this one, or -1 for the one before.")
    wanted = boots if boot == "all" else boots[::-1][-int(boot) :][:1]
    # As in journalctl, a pattern in lower case matches any.
    pattern = compile_pattern(given.get("-g"), any_case=given.get("-g").islower())
    return lambda line: (
        line.log in ("kernel", "system")
        and line.booted_us in wanted
        and is_between(line)
        and least <= _level(line) <= most
        and (not senders or _sender(line) in senders)
        and (not units or any(_is_about(line, unit) for unit in units))
        and bool(pattern.search(line.text))
    )


def _journal_line(line: Line, node: str, form: str) -> str:
    body = f"kernel: {line.text}" if line.log == "kernel" else line.text
    stamps = {"short": "%b %d %H:%M:%S", "short-iso": f"{_ISO}+0000"}
    stamps["short-precise"] = f"{stamps['short']}.%f"
    if form == "cat":
        return body.partition(": ")[2]
    if form == "json":
        fields = {"__REALTIME_TIMESTAMP": str(line.time_us), "PRIORITY": str(_level(line))}
        fields |= {"_HOSTNAME": node, "SYSLOG_IDENTIFIER": _sender(line)}
        return json.dumps(fields | {"MESSAGE": body.partition(": ")[2]})
    if form not in stamps:
        raise not_simulated(f"The output {form}", f"Give cat, json, {', '.join(stamps)}.")
    return f"{stamped(stamps[form], line.time_us)} {node} {body}"


def journalctl(call: Call) -> int:
    # The values of -b and -n may be left out, which getopt cannot say.
    text = "\0".join(call.arguments)
    text = re.sub(r"(?<![^\0])(-[a-z]*)b(?:\0?(-?\d+))?(?![^\0])", _spell_boot, text)
    text = re.sub(r"(?<![^\0])--boot(?:\0(-?\d+))?(?![^\0])", lambda m: f"--boot={m[1] or 0}", text)
    text = re.sub(r"(?<![^\0])-n(?=\0-|\Z)", "-n10", text)
    for field, option in _MATCHES.items():
        text = re.sub(rf"(?<![^\0]){field}=", f"{option}\0", text)
    given = Arguments([word for word in text.split("\0") if word], *_JOURNALCTL)
    now_us, count = call.now_us(), given.get("-n", "10" if "-f" in given else "all")
    if given.operands or not (count == "all" or count.isdecimal()):
        raise not_simulated("This selection")

    def current() -> list[str]:
        lines, _, view = all_lines(call.server, call.shown_pid)
        is_wanted = _journal_filter(given, sorted({line.booted_us for line in lines}), now_us)
        node, form = view.summary.node, given.get("-o", "short")
        return [_journal_line(line, node, form) for line in lines if is_wanted(line)]

    texts = current()
    call.server.system.note_read("kernel-log")
    shown = texts if count == "all" else texts[max(0, len(texts) - int(count)) :]
    if not (shown or "-q" in given or "-f" in given or given.get("-o") in ("cat", "json")):
        call.print("-- No entries --")
    call.print(*shown[:: -1 if "-r" in given else 1])
    if "-f" in given:
        return _follow(call, len(texts), current)
    return int("-g" in given and not shown)


def _spell_boot(match: re.Match[str]) -> str:
    return f"{match[1] * (match[1] != '-')}\0--boot={match[2] or 0}"


def logger(call: Call) -> int:
    given = Arguments(call.arguments, "-t --tag=", "-p --priority=", "-s --stderr", "-i")
    text = " ".join(given.operands) or call.read_file("-").decode(errors="replace")
    for line in text.splitlines():
        call.server.system.log(given.get("-t", "root"), line)
        if "-s" in given:
            call.complain(f"{given.get('-t', 'root')}: {line}")
    return 0
