"""Simulated time for the processes of a session, of which several may sleep at once.

The clock moves to the next waking only when none of them has anything to do. So ten sleeps in
parallel take the time of one, and a watchdog in the background does not fire early.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from npucli.errors import StateError
from npucli.server import Server
from npucli.units import SECOND

_POLL_S = 0.001
# Processes that are busy keep a sleeper waiting for this share of the rest of its sleep, in wall
# time, and for at least so long. Else a watchdog would fire on any script that works for a while.
_PATIENCE_SHARE, _PATIENCE_S = 1 / 20, 2.0
# A loop that reads a still clock so often, for a wall second, is waiting for it to move.
_SPIN_READS = 30


class Deadline(Struct):
    """A running `timeout`. It never moves the clock, but no sleep jumps over it."""

    due_us: int
    # When it fires by itself, by `time.monotonic`.
    wall_due_s: float
    is_running: Callable[[], bool]
    fire: Callable[[], object]


class Timekeeper:
    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy = is_busy
        self._lock = threading.RLock()
        self._wakings: list[int] = []
        self._deadlines: list[Deadline] = []
        # One item for each request that is being answered.
        self._working: list[None] = []
        self._still = (0, 0, 0.0)
        # How often a sleeper has moved the clock.
        self._jumps = 0

    def begin_work(self) -> None:
        self._working.append(None)

    def end_work(self) -> None:
        self._working.pop()

    @contextmanager
    def resting(self) -> Iterator[None]:
        """Within a request, while it waits for another process."""
        self.end_work()
        try:
            yield
        finally:
            self.begin_work()

    def read(self, server: Server) -> int:
        now_us = server.clock.read().time_us
        seen_us, reads, since_s = self._still
        self._still = (now_us, reads + 1, since_s) if now_us == seen_us else (now_us, 1, _wall_s())
        if now_us == seen_us and reads >= _SPIN_READS and _wall_s() - since_s >= 1:
            return _advance(server, now_us, now_us + SECOND)
        return now_us

    def sleep(self, server: Server, duration_us: int, check: Callable[[], None]) -> None:
        """`check` raises if the sleeper has been killed."""
        wake_us = server.clock.read().time_us + duration_us
        self._wakings.append(wake_us)
        try:
            with self.resting():
                self._wait(server, wake_us, check)
        finally:
            self._wakings.remove(wake_us)

    def _wait(self, server: Server, wake_us: int, check: Callable[[], None]) -> None:
        pause_s, jumps, by_s = _POLL_S, None, 0.0
        while (now_us := server.clock.read().time_us) < wake_us:
            if jumps != self._jumps:
                left_s = (wake_us - now_us) / SECOND
                patience_s = min(left_s, max(_PATIENCE_S, left_s * _PATIENCE_SHARE))
                jumps, by_s = self._jumps, _wall_s() + patience_s
            with self._lock:
                if wake_us == min(self._wakings) and (self.is_idle() or _wall_s() > by_s):
                    check()
                    self.meet_deadlines(server)
                    next_us = min([wake_us, *(deadline.due_us for deadline in self._deadlines)])
                    if _advance(server, server.clock.read().time_us, next_us) > now_us:
                        self._jumps += 1
                        self.meet_deadlines(server)
                        continue
            check()
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 10 * _POLL_S)

    def is_idle(self) -> bool:
        """Twice, since work passes between processes and threads while we look."""
        return not any(self._working or self._is_busy() or self._working for _ in range(2))

    def next_waking_us(self) -> int | None:
        return min(self._wakings[:], default=None)

    def next_deadline_us(self) -> int | None:
        return min((deadline.due_us for deadline in self._deadlines), default=None)

    def add_deadline(self, deadline: Deadline) -> None:
        with self._lock:
            self._deadlines.append(deadline)

    def meet_deadlines(self, server: Server) -> None:
        with self._lock:
            for deadline in list(self._deadlines):
                now_us = server.clock.read().time_us
                if _wall_s() >= deadline.wall_due_s:
                    # It waited for something real, and that time has passed on the node too.
                    _advance(server, now_us, deadline.due_us)
                elif deadline.is_running():
                    if now_us < deadline.due_us:
                        continue
                    deadline.fire()
                self._deadlines.remove(deadline)


def _wall_s() -> float:
    return time.monotonic()


def _advance(server: Server, now_us: int, to_us: int) -> int:
    """A clock that a live drill or a daemon shares is not ours to move, and is waited for."""
    try:
        return server.clock.advance(to_us - now_us).time_us if to_us > now_us else now_us
    except StateError as error:
        if error.code != "forbidden":
            raise
        return now_us
