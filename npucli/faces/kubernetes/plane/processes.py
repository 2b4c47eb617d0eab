"""The processes of one cluster, listed in its folder so that any later `npu` can find them."""

import os
from collections.abc import Callable
from contextlib import suppress

import msgspec

from npucli.errors import StateError
from npucli.host import children, processes
from npucli.host.folders import PRIVATE_FILE
from npucli.host.processes import HostProcess
from npucli.host.writing import write_file

# Is told the pid of each process before it runs.
Tie = Callable[[int], object]

_SUFFIX = ".process"
# All that the real programs are given, so that no proxy or ETCD_ setting of the user's applies.
_BARE_ENVIRONMENT = {"PATH": os.defpath}


def live(folder: str, name: str) -> HostProcess | None:
    with suppress(FileNotFoundError), open(os.path.join(folder, name + _SUFFIX), "rb") as file:
        process = msgspec.json.decode(file.read(), type=HostProcess)
        return process if processes.is_alive(process) else None
    return None


def start(
    folder: str, name: str, command: list[str], *, is_ours: bool = False, tie: Tie | None = None
) -> None:
    """It runs only once it is listed, so that a kill of ours leaves none that is unknown."""
    gate, opener = os.pipe()
    with open(log_of(folder, name), "wb") as log, open(gate, "rb"), open(opener, "wb") as go:
        pid = children.start_detached(
            ["/bin/sh", "-c", 'read go && exec "$@"', name, *command],
            cwd=folder,
            stdin=gate,
            stdout=log,
            stderr=log,
            env=None if is_ours else _BARE_ENVIRONMENT,
        )
        if not (found := processes.find(pid)):
            raise ended(folder, name)
        record = msgspec.json.encode(found[0])
        write_file(os.path.join(folder, name + _SUFFIX), record, mode=PRIVATE_FILE)
        if tie:
            tie(pid)
        go.write(b"\n")


def stop(found: list[HostProcess | None]) -> None:
    """With no grace, since what they hold is thrown away."""
    children.stop([process for process in found if process])


def log_of(folder: str, name: str) -> str:
    return os.path.join(folder, f"{name}.log")


def ended(folder: str, name: str) -> StateError:
    with open(log_of(folder, name), errors="replace") as log:
        last = (log.read().strip().splitlines() or ["it gave no reason"])[-1]
    hint = "Run it again. Kubernetes 1.34 with etcd 3.4 is what we test."
    return StateError("kubernetes_failed", f"{name} has ended: {last[-500:]}", hint, layer="cli")
