"""Processes of this host, known well enough that a reused pid is never mistaken for one."""

import os
from functools import cache

from msgspec import Struct

from npucli.errors import NotFound

# Linux gives out no pid above this, so the labels that we show in place of a pid start here.
PID_LIMIT = 4_194_304
# The kernel keeps this many bytes of a process's name.
NAME_LENGTH = 15


class HostProcess(Struct, frozen=True):
    pid: int
    started: int
    boot_id: str


@cache
def boot_id() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except OSError:
        import psutil

        return str(round(psutil.boot_time()))


def find(pid: int) -> tuple[HostProcess, str] | None:
    """A live process and its name. One that has ended and awaits its parent is not live."""
    if not 0 < pid <= PID_LIMIT:
        return None
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            head, _, tail = file.read().rpartition(b")")
    except OSError:
        return None if os.path.exists("/proc/self/stat") else _find_without_proc(pid)
    fields = tail.split()
    if not fields or fields[0] in b"ZX":
        return None
    name = head.partition(b"(")[2].decode(errors="replace")
    return HostProcess(pid, int(fields[19]), boot_id()), name


def require(pid: int) -> tuple[HostProcess, str]:
    if found := find(pid):
        return found
    hint = "Give the pid of a live process on this host."
    raise NotFound("no_such_process", f"There is no process {pid}.", hint)


def _find_without_proc(pid: int) -> tuple[HostProcess, str] | None:
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        return HostProcess(pid, round(process.create_time() * 100), boot_id()), process.name()
    except psutil.Error:
        return None


def is_alive(process: HostProcess) -> bool:
    found = find(process.pid)
    return found is not None and found[0] == process
