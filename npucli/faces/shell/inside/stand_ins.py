"""Real processes in the sandbox for the simulated ones, at their pids and with their devices open.

They are why /proc, a shell's own `kill` and Python's `os.kill` agree with npu-smi.
"""

import _signal as signal  # type: ignore[import-not-found]
import os
import time

from .kernel import drop_capabilities, fork_as
from .proc import status_of

_NAMES = "/run/npu/names"


class StandIns:
    def __init__(self) -> None:
        self._live: dict[int, tuple[str, list[str]]] = {}
        self._killed: list[int] = []
        # Each is a shell that waits for a command from here, where none ever comes.
        self._input, self._held = os.pipe()

    def keep(self, wanted: dict[int, tuple[str, list[str]]]) -> None:
        """By pid, each one's name and the device files that it has open."""
        for pid in [pid for pid, known in self._live.items() if wanted.get(pid) != known]:
            del self._live[pid]
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        done, starting = os.pipe()
        for pid in wanted.keys() - self._live.keys() - {*self._killed}:
            try:
                self._start(pid, *wanted[pid])
            except OSError:
                # One of the script's own has that pid for now.
                continue
            self._live[pid] = wanted[pid]
        # Each holds the pipe until it has become its program.
        os.close(starting)
        os.read(done, 1)
        os.close(done)

    def _start(self, pid: int, name: str, devices: list[str]) -> None:
        # The kernel names a process after the file that it runs.
        link = f"{_NAMES}/{name.replace('/', '_')[:15].strip('.') or '_'}"
        if not os.path.lexists(link):
            os.makedirs(_NAMES, exist_ok=True)
            os.symlink("/bin/sh", link)
        if fork_as(pid) == 0:
            self._become(link, name, devices)

    def _become(self, link: str, name: str, devices: list[str]) -> None:
        try:
            drop_capabilities()
            os.setsid()
            os.dup2(self._input, 0)
            os.dup2(1, 2)
            for path in filter(os.path.exists, devices):
                os.set_inheritable(os.open(path, os.O_RDWR | os.O_NOCTTY), True)
            os.execve(link, [name.lstrip("-") or "_"], {})
        finally:
            os._exit(1)

    def note_end(self, pid: int) -> None:
        if self._live.pop(pid, None):
            self._killed.append(pid)

    def take_killed(self) -> list[int]:
        """One that was signalled an instant ago is awake, and is given the time to die."""
        for pid in list(self._live):
            while status_of(pid)[1] in "RD":
                time.sleep(0.0005)
            if os.waitpid(pid, os.WNOHANG)[0]:
                self.note_end(pid)
        killed, self._killed = self._killed, []
        return killed

    def __contains__(self, pid: int) -> bool:
        return pid in self._live
