"""A team's own controller, which runs in a sandbox beside the script for as long as it does."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from msgspec.structs import replace

from npucli.drills.debrief.report import ScriptRun
from npucli.faces.shell.session import Outcome, Session
from npucli.faces.shell.settings import Settings
from npucli.host import runbook_mark
from npucli.server import LocalServer
from npucli.units import format_time


class Controller:
    """Its sleeps wait for the clock. If they moved it, its loop would race through the drill."""

    def __init__(self, state: str, command: str, settings: Settings) -> None:
        self._state, self._command = state, command
        self._settings = replace(settings, moves_clock=False)
        self._session: Session | None = None
        self._stop = threading.Event()
        self._outcome: Future[Outcome] = Future()
        # How it ended, if that was before it was stopped.
        self.exit_code: int | None = None

    def _run(self) -> Outcome:
        with LocalServer(self._state) as server, Session(server, self._settings) as self._session:
            return self._session.run(["sh", "-c", self._command], until=self._stop.is_set)

    @contextmanager
    def running(self) -> Iterator[None]:
        with runbook_mark.marking_children(), ThreadPoolExecutor(1) as thread:
            self._outcome = thread.submit(self._run)
            try:
                yield
                self.exit_code = self._outcome.result().exit_code if self.has_ended else None
            finally:
                self._stop.set()

    @property
    def has_ended(self) -> bool:
        return self._outcome.done()

    @property
    def next_waking_us(self) -> int | None:
        return self._session.time.next_waking_us() if self._session else None

    @property
    def is_busy(self) -> bool:
        return not self.has_ended and not (self._session and self._session.time.is_idle())

    def report(self, time_us: int) -> ScriptRun:
        time, output = format_time(time_us), self._outcome.result().output
        return ScriptRun(
            time=time, trigger="controller", exit_code=self.exit_code or 0, output=output
        )
