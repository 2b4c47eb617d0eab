"""The kernel's tables of processes and sockets, from /proc."""

import os

_LISTEN = "0A"


def status_of(pid: int) -> tuple[str, str, int]:
    """Its name, its state's letter and its parent. One that has gone is dead: X."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            head, _, tail = file.read().rpartition(b")")
        state, parent, _ = tail.split(None, 2)
    except (OSError, ValueError):
        return "", "X", 0
    return os.fsdecode(head.partition(b"(")[2]), state.decode(), int(parent)


def command_line_of(pid: int) -> str:
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return os.fsdecode(file.read().rstrip(b"\0").replace(b"\0", b" "))
    except OSError:
        return ""


def descendants() -> dict[int, tuple[str, str, int]]:
    """The status of each live process below this one. Without /proc, none is known."""
    pids = [int(n) for n in os.listdir("/proc") if n.isdigit()] if os.path.isdir("/proc") else []
    table = {pid: status_of(pid) for pid in pids}
    found: dict[int, tuple[str, str, int]] = {}
    parents = {os.getpid()}
    while parents:
        children = {pid: row for pid, row in table.items() if row[2] in parents}
        found |= children
        parents = set(children)
    return {pid: row for pid, row in found.items() if row[1] not in "ZX"}


def listening_ports() -> list[int]:
    ports = []
    for path in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(path) as file:
            rows = [line.split() for line in file]
        ports += [int(row[1].partition(":")[2], 16) for row in rows if row[3] == _LISTEN]
    return ports
