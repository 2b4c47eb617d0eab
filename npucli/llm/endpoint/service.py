"""Running the endpoint. Clients have a thread of their own, and never wait for the state."""

import asyncio
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aiohttp import web

from npucli.errors import NpuError
from npucli.host.listening import BACKLOG
from npucli.llm.endpoint.routes import Routes
from npucli.llm.endpoint.workers import Workers

_FEEL_EVERY_S = 0.2
# vLLM's front end outlives its engine until its watchdog next looks.
_WATCHDOG_S = 5.0
_GRACE_S = 0.2


@contextmanager
def _serving(routes: Routes, listener: socket.socket) -> Iterator[asyncio.AbstractEventLoop]:
    loop = asyncio.new_event_loop()
    runner = web.AppRunner(
        routes.application(), access_log=None, shutdown_timeout=_GRACE_S, handler_cancellation=True
    )

    async def start() -> None:
        await runner.setup()
        await web.SockSite(runner, listener, backlog=BACKLOG).start()

    loop.run_until_complete(start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()


def serve(
    workers: Workers,
    listener: socket.socket,
    name: str,
    answer_tokens: int,
    on_ready: Callable[[], None],
) -> None:
    """Until SIGTERM or SIGINT. A device's failure is raised, once the clients have seen it."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    routes = Routes(lambda: workers.cost, workers.memory, name, answer_tokens)
    with _serving(routes, listener) as loop:
        on_ready()
        try:
            while not stop.wait(_FEEL_EVERY_S):
                workers.feel(is_busy=any(replica.requests for replica in routes.replicas))
        except NpuError:
            for replica in routes.replicas:
                loop.call_soon_threadsafe(replica.die)
            stop.wait(_WATCHDOG_S)
            raise
