"""Who has a device open: `fuser` and `lsof`. For any other file, the host's own answer."""

import re
import signal
from fnmatch import fnmatchcase

from npucli.faces.arguments import Arguments
from npucli.faces.shell.call import Become, Call
from npucli.faces.shell.files import SHARED_DEVICES, device_file
from npucli.faces.shell.programs.signals import Process, send, split_signal
from npucli.faces.view import View
from npucli.host.processes import NAME_LENGTH
from npucli.text import plain

_DEVICE = re.compile(r"/dev/(v?davinci|devmm_svm|hisi_hdc)")


def _holders(call: Call) -> dict[str, list[Process]]:
    """By device file. Whoever has a chip open has the shared files open too."""
    paths = {chip.device.id: device_file(chip.device) for chip in View(call.server).chips}
    holders: dict[str, list[Process]] = {path: [] for path in (*paths.values(), *SHARED_DEVICES)}
    for found in call.server.jobs.processes():
        if opened := [paths[device] for device in found.devices if device in paths]:
            for path in (*opened, *SHARED_DEVICES):
                holders[path].append(
                    Process(found.pid, plain(found.name[:NAME_LENGTH]), found.name)
                )
    return holders


def _asked(patterns: list[str], holders: dict[str, list[Process]]) -> tuple[list[str], list[str]]:
    """The files meant, and the missing. With no sandbox the shell cannot expand a pattern."""
    matches = {pattern: [p for p in holders if fnmatchcase(p, pattern)] for pattern in patterns}
    missing = [plain(pattern) for pattern, paths in matches.items() if not paths]
    return [path for paths in matches.values() for path in paths], missing


def fuser(call: Call) -> int | Become:
    if not any(map(_DEVICE.match, call.arguments)):
        return call.original(*call.arguments)
    number, words = split_signal(call.arguments, signal.SIGKILL)
    given = Arguments(words, "-v --verbose", "-k --kill", "-s --silent", "-u --user", "-a --all")
    holders = _holders(call)
    paths, missing = _asked(given.operands, holders)
    call.complain(*(f"Specified filename {path} does not exist." for path in missing))
    found = {process.pid: process for path in paths for process in holders[path]}
    if found and "-v" in given and "-s" not in given:
        call.complain(f"{'':21}USER        PID ACCESS COMMAND")
    for path in (p for p in paths if (holders[p] or "-a" in given) and "-s" not in given):
        _list(call, path, holders[path], given)
    for process in found.values() if "-k" in given else ():
        send(call, process, number)
    return int(not found)


def _list(call: Call, path: str, processes: list[Process], given: Arguments) -> None:
    """The pids go to the standard output, and all else to the standard error."""
    call.write(f"{path}:".ljust(20).encode(), 2)
    for place, process in enumerate(processes):
        if "-v" in given:
            call.write(f"{'':{20 * bool(place)}} root     ".encode(), 2)
        call.write(f" {process.pid:5}".encode())
        if "-v" in given:
            call.complain(f" F...m {process.name}")
        else:
            call.write(b"m(root)" if "-u" in given else b"m", 2)
    if "-v" not in given or not processes:
        call.complain("")


def lsof(call: Call) -> int | Become:
    if not any(map(_DEVICE.match, call.arguments)):
        return call.original(*call.arguments)
    given = Arguments(call.arguments, "-t", "-n", "-P", "-w", "-l")
    holders = _holders(call)
    paths, missing = _asked(given.operands, holders)
    call.complain(*(f"lsof: status error on {path}: No such file or directory" for path in missing))
    rows = sorted(
        (p.pid, p.name, list(holders).index(path), path) for path in paths for p in holders[path]
    )
    if "-t" in given:
        call.print(*dict.fromkeys(str(pid) for pid, *_ in rows))
    elif rows:
        call.print("COMMAND       PID USER   FD   TYPE DEVICE SIZE/OFF NODE NAME")
        for pid, name, place, path in rows:
            minor = re.sub(r"\D", "", path) or "0"
            device = f"{place + 3:3}u   CHR {'236,' + minor:>6}      0t0 {place + 900:4} {path}"
            call.print(f"{name[:9].replace(' ', '_'):9} {pid:7} root {device}")
    # As the real one: each file that nobody has open is a failure.
    return int(bool(missing) or not all(holders[path] for path in paths))
