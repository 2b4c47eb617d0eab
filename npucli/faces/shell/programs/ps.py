"""`ps`. The host's own reads the sandbox's /proc, but cannot tell a process's simulated age."""

import re
from collections.abc import Callable

from npucli.faces.arguments import Arguments
from npucli.faces.console import not_simulated
from npucli.faces.shell.call import Become, Call
from npucli.faces.shell.programs.signals import Process, process_table
from npucli.text import plain
from npucli.units import SECOND, stamped

_ASKS_AGE = re.compile(r"(?:^-?[a-zA-Z]*o|^|[, =])(?:etimes?|lstart|stime|start(?:_time)?)\b")


def _elapsed(process: Process, now_us: int) -> str:
    minutes, seconds = divmod((now_us - process.started_us) // SECOND, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    clock = f"{hours:02}:" * bool(days or hours) + f"{minutes:02}:{seconds:02}"
    return f"{days}-{clock}" if days else clock


def _started(form: str) -> Callable[[Process, int], str]:
    return lambda process, now_us: stamped(form, process.started_us)


# By its names, a column's heading, its format, and its cell. A simulated process uses no CPU and
# no host memory.
_SPELLED: dict[str, tuple[str, str, Callable[[Process, int], object]]] = {
    "pid": ("PID", ">7", lambda p, now_us: p.pid),
    "ppid": ("PPID", ">7", lambda p, now_us: p.parent),
    "user euser ruser uname": ("USER", "8", lambda p, now_us: "root"),
    "uid euid": ("UID", ">5", lambda p, now_us: 0),
    "comm ucomm": ("COMMAND", "15", lambda p, now_us: p.name),
    "args command": ("COMMAND", "27", lambda p, now_us: p.command_line),
    "cmd": ("CMD", "27", lambda p, now_us: p.command_line),
    "stat": ("STAT", "4", lambda p, now_us: p.state),
    "state s": ("S", "1", lambda p, now_us: p.state),
    "%cpu pcpu": ("%CPU", ">4", lambda p, now_us: "0.0"),
    "%mem pmem": ("%MEM", ">4", lambda p, now_us: "0.0"),
    "rss": ("RSS", ">5", lambda p, now_us: 0),
    "etime": ("ELAPSED", ">11", _elapsed),
    "etimes": ("ELAPSED", ">7", lambda p, now_us: (now_us - p.started_us) // SECOND),
    "lstart": ("STARTED", ">24", _started("%a %b %e %H:%M:%S %Y")),
    "start": ("STARTED", ">8", _started("%H:%M:%S")),
    "stime start_time": ("START", ">5", _started("%H:%M")),
}
_COLUMNS = {name: column for names, column in _SPELLED.items() for name in names.split()}


def ps(call: Call) -> int | Become:
    if not any(map(_ASKS_AGE.search, call.arguments)):
        return call.original(*call.arguments)
    # BSD's `axo` is `-axo`.
    words = [re.sub(r"^(?=[axw]+o?$|o$)", "-", word) for word in call.arguments]
    selecting = "-p --pid -q=", "--ppid=", "-C=", "-u --user -U=", "-e -A -a -x"
    given = Arguments(words, *selecting, "-o --format=", "--no-headers --no-heading", "-w")
    asked = [item.partition("=") for item in " ".join(given.listed("-o")).split()]
    if unknown := [name for name, _, _ in asked if name not in _COLUMNS]:
        raise not_simulated(f"The column {unknown[0]} beside an age", "Ask for it on its own.")
    now_us, found = call.now_us(), _selected(call, given)
    rows = [[_COLUMNS[name][2](process, now_us) for name, _, _ in asked] for process in found]
    headings = [heading if is_given else _COLUMNS[name][0] for name, is_given, heading in asked]
    for row in [headings] * (any(headings) and "--no-headers" not in given) + rows:
        cells = zip(row, asked, strict=True)
        call.print(plain(" ".join(f"{c!s:{_COLUMNS[a[0]][1]}}" for c, a in cells).rstrip()))
    return int(not found)


def _selected(call: Call, given: Arguments) -> list[Process]:
    pids = " ".join([*given.listed("-p"), *given.operands]).split()
    parents, names, users = (given.listed(option) for option in ("--ppid", "-C", "-u"))
    is_all = "-e" in given or {"root", "0"} & {*users} or not (pids or parents or names or users)
    return [
        process
        for process in process_table(call)
        if is_all
        or str(process.pid) in pids
        or str(process.parent) in parents
        or process.name in names
    ]
