"""The threads on which requests meet the state file."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from npucli.daemon.calls import interrupted
from npucli.server import Caller
from npucli.server.local import LocalServer

T = TypeVar("T")

# So many requests can wait for timed work at once. Later ones queue.
_MOST_THREADS = 256
_MOST_IDLE_CONNECTIONS = 4


class Lane:
    """Requests take turns, and one that waits for timed work gives up its turn meanwhile.

    Side by side they would only fight over the interpreter and SQLite's one write lock.
    """

    def __init__(self, open_local: Callable[[], LocalServer]) -> None:
        self._open_local = open_local
        self._threads = ThreadPoolExecutor(_MOST_THREADS)
        self._turn = threading.Lock()
        self._idle: list[LocalServer] = []
        self._stopping = threading.Event()

    def run(self, caller: Caller, work: Callable[[LocalServer], T]) -> "asyncio.Future[T]":
        return asyncio.get_running_loop().run_in_executor(self._threads, self._run, caller, work)

    def _run(self, caller: Caller, work: Callable[[LocalServer], T]) -> T:
        with self._turn:
            local = self._idle.pop() if self._idle else self._open_local()
            local.caller, local.sleep, local.on_wait = caller, self._sleep, None
            try:
                return work(local)
            finally:
                if len(self._idle) < _MOST_IDLE_CONNECTIONS:
                    self._idle.append(local)
                else:
                    local.close()

    def _sleep(self, seconds: float) -> None:
        self._turn.release()
        try:
            if self._stopping.wait(seconds):
                raise interrupted()
        finally:
            self._turn.acquire()

    def stop_waiting(self) -> None:
        self._stopping.set()

    def close(self) -> None:
        self.stop_waiting()
        self._threads.shutdown(cancel_futures=True)
        for local in self._idle:
            local.close()
