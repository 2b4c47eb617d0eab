"""Starting processes. Each has a session of its own, which the caller's Ctrl-C does not reach."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from typing import Any

from npucli.host.processes import HostProcess, is_alive

__all__ = ["PIPE", "STDOUT", "child", "reap", "start_detached", "stop", "upon_death"]

_STOP_WAIT_S = 10.0
_FATAL = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_detached: list[Popen[bytes]] = []


@contextmanager
def child(command: Sequence[str], **options: Any) -> Iterator[Popen[bytes]]:
    """A process that is killed, with its group, when the block ends or this process dies.

    `options` are those of `Popen`. A stream that they do not name is the null device.
    """
    # Unlike PR_SET_PDEATHSIG, this reaches the child's own children, and works on macOS.
    with upon_death('kill -s KILL -- "-$told"') as tell, _start(command, **options) as process:
        try:
            tell(b"%d" % process.pid)
            yield process
        finally:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def upon_death(script: str, *arguments: str) -> Iterator[Callable[[bytes], object]]:
    """Have a shell run `script` if this process dies within the block, however it dies.

    What is passed to the function that this gives becomes the script's `$told`.
    """
    # No line is ever ended, so `read` returns only when we have gone.
    command = ["/bin/sh", "-c", f"read told; {script}", "npu-watchdog", *arguments]
    with _start(command, stdin=PIPE, bufsize=0) as watchdog:
        assert watchdog.stdin
        try:
            yield watchdog.stdin.write
        finally:
            watchdog.kill()


def start_detached(command: Sequence[str], **options: Any) -> int:
    """Start a process that outlives this one, and give its pid. It must end by itself."""
    reap()
    _detached.append(process := _start(command, **options))
    return process.pid


def stop(processes: Sequence[HostProcess]) -> None:
    """Kill detached processes, which any earlier command may have started, and wait for that."""
    for process in filter(is_alive, processes):
        with suppress(OSError):
            os.kill(process.pid, signal.SIGKILL)
    deadline = time.monotonic() + _STOP_WAIT_S
    for process in processes:
        while is_alive(process) and time.monotonic() < deadline:
            time.sleep(0.002)
    reap()


def reap() -> None:
    """Let go of the detached processes that have ended, so that none stays as a zombie."""
    _detached[:] = [process for process in _detached if process.poll() is None]


def _start(command: Sequence[str], **options: Any) -> Popen[bytes]:
    # It must hold none of the caller's pipes, or `$(npu job start ...)` would never return.
    streams: dict[str, Any] = {"stdin": DEVNULL, "stdout": DEVNULL, "stderr": DEVNULL}
    # Under nohup, or in a shell's background, it would inherit being deaf to `kill`.
    is_deaf = signal.SIG_IGN in map(signal.getsignal, _FATAL)
    prepare = _heed_signals if is_deaf else None
    return Popen(command, start_new_session=True, preexec_fn=prepare, **streams | options)


def _heed_signals() -> None:
    for number in _FATAL:
        signal.signal(number, signal.SIG_DFL)
