"""Finding and signalling processes: the simulated ones, the script's own, and no other."""

import signal
from collections.abc import Sequence

from msgspec import Struct

from npucli.errors import BadInput, NpuError
from npucli.faces.arguments import Arguments, compile_pattern
from npucli.faces.console import not_simulated
from npucli.faces.shell.call import Call
from npucli.faces.shell.daemons import daemons
from npucli.host.processes import NAME_LENGTH
from npucli.text import plain

_HARMLESS = {0, signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH}
_STOPPING = {signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}


class Process(Struct, frozen=True):
    pid: int
    name: str
    command_line: str
    started_us: int = 0
    parent: int = 1
    state: str = "S"
    is_simulated: bool = True
    # The service that it is the daemon of.
    unit: str | None = None


def process_table(call: Call) -> list[Process]:
    with call.server.watching():
        booted_us, now_us = call.server.system.status().booted_us, call.server.clock.read().time_us
    simulated = [
        Process(p.pid, p.name[:NAME_LENGTH], p.name, max(p.started_us, booted_us))
        for p in call.server.jobs.processes()
    ]
    running = daemons(call.server, sandboxed=call.place.settings.sandbox)
    simulated += [Process(d.pid, d.name, d.name, d.started_us, unit=d.unit) for d in running]
    # We do not see the script's own start, so they count as new.
    own = [
        Process(p.pid, p.name, p.command_line, now_us, p.parent, p.state, is_simulated=False)
        for p in call.place.supervisor.processes()
        if p.pid != call.pid
    ]
    return sorted([*simulated, *own], key=lambda process: process.pid)


def send(call: Call, process: Process, number: int) -> bool:
    if not process.is_simulated:
        return call.place.supervisor.signal(process.pid, number)
    if number in _STOPPING:
        raise not_simulated("Stopping a simulated process", "End it instead.")
    try:
        if number not in _HARMLESS and process.unit:
            call.server.system.control(process.unit, "restart")
        elif number not in _HARMLESS:
            call.server.jobs.kill(job=str(process.pid))
    except NpuError as error:
        call.complain(f"{call.name}: ({process.pid}): {plain(error.message)}")
        return False
    return True


def _signal_number(text: str) -> int | None:
    if text.isdecimal():
        return int(text) if int(text) < signal.NSIG else None
    return signal.Signals.__members__.get(f"SIG{text.upper().removeprefix('SIG')}")


def split_signal(words: Sequence[str], default: int, *valued: str) -> tuple[int, list[str]]:
    """The signal that is named as `-9`, `-KILL` or after one of `valued`, and the other words."""
    for place, word in enumerate(words):
        option, has_value, value = word.partition("=")
        if word == "--":
            break
        if option in valued:
            taken = 1 if has_value else 2
            if (number := _signal_number(value or "".join(words[place + 1 : place + 2]))) is None:
                raise BadInput("bad_usage", "invalid signal.", "Give its name or its number.")
            return number, [*words[:place], *words[place + taken :]]
        if word.startswith("-") and (number := _signal_number(word[1:])) is not None:
            return number, [*words[:place], *words[place + 1 :]]
    return default, list(words)


def kill(call: Call) -> int:
    number, pids = split_signal(call.arguments, signal.SIGTERM, "-s", "-n", "--signal")
    if pids[:1] in (["-l"], ["-L"], ["--list"]):
        call.print(" ".join(each.name[3:] for each in signal.Signals))
        return 0
    if not (pids := [pid for pid in pids if pid != "--"]):
        raise BadInput("bad_usage", "no pid was given.", "Usage: kill [-SIGNAL] PID...")
    table, failed = {str(process.pid): process for process in process_table(call)}, False
    for pid in pids:
        if process := table.get(pid.removeprefix("-")):
            failed |= not send(call, process, number)
        else:
            call.complain(f"kill: ({plain(pid)}): No such process")
            failed = True
    return int(failed)


_SELECTING = "-f --full", "-x --exact", "-i --ignore-case", "-n --newest", "-o --oldest"
_SELECTING_BY = "-u --euid=", "-U --uid=", "-P --parent="


def _matching(call: Call, given: Arguments) -> list[Process]:
    if len(given.operands) > 1 or not (
        given.operands or any(o[:2] in given for o in _SELECTING_BY)
    ):
        raise BadInput("bad_usage", "give exactly one pattern.", "Quote one that has spaces.")
    pattern = compile_pattern("".join(given.operands), any_case="-i" in given)
    matches = pattern.fullmatch if "-x" in given else pattern.search
    users, parents = {*given.listed("-u"), *given.listed("-U")}, given.listed("-P")
    found = [
        process
        for process in process_table(call)
        if bool(matches(process.command_line if "-f" in given else process.name)) != ("-v" in given)
        # Everything on a node runs as root.
        and (not users or users & {"root", "0"})
        and (not parents or str(process.parent) in parents)
    ]
    return found[-1:] if "-n" in given else found[:1] if "-o" in given else found


def pgrep(call: Call) -> int:
    showing = "-l --list-name", "-a --list-full", "-c --count", "-d --delimiter=", "-v --inverse"
    given = Arguments(call.arguments, *_SELECTING, *_SELECTING_BY, *showing)
    found = _matching(call, given)
    rows = [
        f"{p.pid} {p.command_line}"
        if "-a" in given
        else f"{p.pid} {p.name}"
        if "-l" in given
        else str(p.pid)
        for p in found
    ]
    if "-c" in given:
        call.print(str(len(found)))
    elif rows:
        call.print(given.get("-d", "\n").join(map(plain, rows)))
    return int(not found)


def pkill(call: Call) -> int:
    number, words = split_signal(call.arguments, signal.SIGTERM, "--signal")
    given = Arguments(words, *_SELECTING, *_SELECTING_BY, "-e --echo")
    ended = [process for process in _matching(call, given) if send(call, process, number)]
    if "-e" in given:
        call.print(*(f"{plain(process.name)} killed (pid {process.pid})" for process in ended))
    return int(not ended)


def _named(call: Call, name: str) -> list[Process]:
    return [process for process in process_table(call) if process.name == name[:NAME_LENGTH]]


def killall(call: Call) -> int:
    number, words = split_signal(call.arguments, signal.SIGTERM, "-s", "--signal")
    given = Arguments(words, "-q --quiet", "-w --wait", "-v --verbose", "-e --exact", "-u --user=")
    failed = not given.operands
    for name in given.operands:
        found = _named(call, name) if given.get("-u", "root") == "root" else []
        if not [process for process in found if send(call, process, number)]:
            failed = True
            if "-q" not in given:
                call.complain(f"{plain(name)}: no process found")
    return int(failed)


def pidof(call: Call) -> int:
    given = Arguments(call.arguments, "-s", "-x")
    pids = [str(process.pid) for name in given.operands for process in _named(call, name)[::-1]]
    if pids:
        call.print(" ".join(pids[:1] if "-s" in given else pids))
    return int(not pids)
