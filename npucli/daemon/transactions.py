"""Several requests that are kept or undone as one. A client that falls silent has its undone."""

import asyncio
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from npucli.daemon.calls import Call
from npucli.daemon.replies import Reply
from npucli.errors import StateError
from npucli.server import Caller
from npucli.server.local import LocalServer

# A transaction holds the state's one write lock, so it may not last.
IDLE_S = 5.0
LONGEST_S = 60.0
_MOST_OPEN = 32


class _Open:
    def __init__(self, local: LocalServer, ends_at: float) -> None:
        self.local = local
        self.ends_at = ends_at
        self.timer: asyncio.TimerHandle | None = None
        self.thread = ThreadPoolExecutor(1)
        self._latest: tuple[str | None, Reply] | None = None
        self._stack = ExitStack()
        self._stack.enter_context(closing(local))
        self._stack.enter_context(local.atomically())

    def answer(self, call: Call) -> Reply:
        if self._latest is None or call.key is None or call.key != self._latest[0]:
            self._latest = call.key, call.answer(self.local)
        return self._latest[1]

    def end(self, commit: bool) -> None:
        if commit:
            self._stack.close()
        else:
            self._stack.__exit__(InterruptedError, InterruptedError(), None)


class Transactions:
    def __init__(self, open_local: Callable[[], LocalServer]) -> None:
        self._open_local = open_local
        self._open: dict[str, _Open] = {}

    def begin(self, caller: Caller) -> str:
        if len(self._open) >= _MOST_OPEN:
            message = f"The daemon already has {_MOST_OPEN} transactions open."
            raise StateError("state_busy", message, "Try again in a few seconds.")
        local, name = self._open_local(), secrets.token_hex(16)
        local.caller = caller
        self._open[name] = _Open(local, asyncio.get_running_loop().time() + LONGEST_S)
        self._start_timer(name)
        return name

    async def answer(self, name: str, call: Call) -> Reply:
        found = self._find(name, call.caller)
        if found.timer:
            found.timer.cancel()
        try:
            return await asyncio.wrap_future(found.thread.submit(found.answer, call))
        finally:
            self._start_timer(name)

    async def end(self, name: str, caller: Caller, *, commit: bool) -> None:
        self._find(name, caller)
        await self._end(name, commit)

    async def close(self) -> None:
        await asyncio.gather(*(self._end(name, False) for name in list(self._open)))

    def _find(self, name: str, caller: Caller) -> _Open:
        found = self._open.get(name)
        if found and asyncio.get_running_loop().time() > found.ends_at:
            self._end(name, False)
        elif found and found.local.caller == caller:
            return found
        message = "The transaction is not open, and nothing of it was kept."
        hint = f"One lasts {LONGEST_S:g} s at most, or {IDLE_S:g} s in silence. Send a smaller one."
        raise StateError("transaction_ended", message, hint)

    def _start_timer(self, name: str) -> None:
        if found := self._open.get(name):
            if found.timer:
                found.timer.cancel()
            found.timer = asyncio.get_running_loop().call_later(IDLE_S, self._end, name, False)

    def _end(self, name: str, commit: bool) -> "asyncio.Future[None]":
        found = self._open.pop(name)
        if found.timer:
            found.timer.cancel()
        ended = asyncio.wrap_future(found.thread.submit(found.end, commit))
        found.thread.shutdown(wait=False)
        return ended
