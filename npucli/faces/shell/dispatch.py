"""Answering one run's socket: a thread for each program, and for each client of the routes."""

import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from npucli.errors import NpuError
from npucli.faces.shell.call import Become, Call, Place
from npucli.faces.shell.programs.table import TELL_TIME, load
from npucli.server import Server
from npucli.text import plain

_FAILED = 1


class Dispatcher:
    """`turn` is the block around each request, told whether the request only tells the time."""

    def __init__(
        self,
        listener: socket.socket,
        place: Place,
        connect: Callable[[], AbstractContextManager[Server]],
        turn: Callable[[bool], AbstractContextManager[None]],
    ) -> None:
        self._listener, self._place, self._connect = listener, place, connect
        self._turn = turn
        self._threads: list[threading.Thread] = []

    def has_waiting(self) -> bool:
        return bool(select.select([self._listener], [], [], 0)[0])

    def accept(self) -> None:
        # Before the connection leaves the queue, so that it never looks as if all were idle.
        self._place.time.begin_work()
        connection, _ = self._listener.accept()
        thread = threading.Thread(target=self._serve, args=(connection,), daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def finish(self) -> None:
        """Once the processes have gone, what was being done for them soon ends."""
        for thread in self._threads:
            thread.join(5)

    def _serve(self, connection: socket.socket) -> None:
        # The script may be killed at any instant, and may send anything.
        gone = suppress(EOFError, OSError)
        try:
            with gone, connection, self._connect() as server:
                if connection.recv(1, socket.MSG_PEEK).isupper():
                    from npucli.faces.shell.rpc import Routes

                    with self._place.time.resting():
                        Routes(connection, server, self._routed_turn)
                else:
                    call = Call(connection, server, self._place)
                    call.end(self._run(call))
        finally:
            self._place.time.end_work()

    @contextmanager
    def _routed_turn(self) -> Iterator[None]:
        self._place.time.begin_work()
        try:
            with self._turn(False):
                yield
        finally:
            self._place.time.end_work()

    def _run(self, call: Call) -> int | Become:
        try:
            with self._turn(call.name in TELL_TIME):
                if call.name in self._place.settings.lent:
                    return call.original(*call.arguments)
                return load(call.name)(call)
        except NpuError as error:
            if error.code == "not_simulated":
                call.note_unsimulated()
            call.complain(f"{call.name}: {plain(error.message)} {plain(error.hint)}")
        except OSError as error:
            call.complain(f"{call.name}: {error.strerror}")
        return _FAILED
