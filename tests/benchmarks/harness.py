"""What the benchmarks share. Each `bench_*.py` has a `measure(folder)` that yields Figures.

A figure is a ratio to a baseline taken in the same run, since absolute times move between runs.
"""

import os
import resource
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

FLOOR = [sys.executable, "-c", "import click, sqlite3, json"]
NPU = os.path.join(os.path.dirname(sys.executable), "npu")


@dataclass
class Figure:
    name: str
    value: float
    # None is a figure that is only reported.
    target: float | None
    # What the value is a ratio of, or its unit.
    detail: str
    at_least: bool = False

    @property
    def met(self):
        if self.target is None:
            return True
        return self.value >= self.target if self.at_least else self.value <= self.target


def seconds(action, clock=time.perf_counter):
    """The wall time of a function, or of a command given as a list."""
    start = clock()
    if callable(action):
        action()
    else:
        subprocess.run(action, check=True, stdout=subprocess.DEVNULL)
    return clock() - start


def cpu_seconds(action):
    """The CPU time of this process, and of the children that it has waited for."""
    both = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return seconds(action, lambda: sum(sum(resource.getrusage(who)[:2]) for who in both))


def medians(*actions, rounds=21):
    """Each action's median time. They take turns, so that a busy spell slows all alike."""
    times = [[seconds(action) for action in actions] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def against_floor(name, action, target, rounds=21):
    floor, own = medians(FLOOR, action, rounds=rounds)
    return Figure(name, own / floor, target, f"{own * 1e3:.0f} ms / floor {floor * 1e3:.0f} ms")


def peak_megabytes(command):
    """A command's peak resident memory. A small parent starts it, since a child inherits a peak."""
    parent = (
        "import os, sys\n"
        "quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]\n"
        "pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)\n"
        "_, status, usage = os.wait4(pid, 0)\n"
        "print(usage.ru_maxrss)\n"
        "sys.exit(bool(status))"
    )
    peak = int(subprocess.check_output([sys.executable, "-S", "-c", parent, *map(str, command)]))
    return peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
