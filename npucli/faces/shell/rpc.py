"""The daemon's routes on a run's socket, for `npu`, libdcmi and Python programs on the node."""

import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

import msgspec

from npucli.errors import NotFound, NpuError
from npucli.server import Server, wire
from npucli.server.interface import groups
from npucli.server.records import Failure
from npucli.server.request import read_arguments


class _RolledBack(Exception):
    pass


class Routes(BaseHTTPRequestHandler):
    """Making one serves a connection until it closes."""

    protocol_version = "HTTP/1.1"

    def __init__(
        self,
        connection: socket.socket,
        server: Server,
        turn: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._server, self._turn = server, turn
        self._transaction = ExitStack()
        try:
            super().__init__(connection, ("node", 0), None)  # type: ignore[arg-type]
        finally:
            self._roll_back()

    def _roll_back(self) -> None:
        self._transaction.__exit__(_RolledBack, _RolledBack(), None)

    def do_GET(self) -> None:
        """A client that waits asks how far its request has come, which is not told here."""
        self._reply(HTTPStatus.NOT_FOUND, {})

    def do_POST(self) -> None:
        size = self.headers.get("Content-Length", "0")
        body = self.rfile.read(min(int(size) if size.isdecimal() else 0, wire.MAX_BODY_BYTES))
        try:
            if self.path.startswith(wire.TRANSACTIONS):
                self._reply(HTTPStatus.OK, self._transact())
                return
            # Within a transaction nobody else may write, and so neither may a turn.
            with nullcontext() if wire.TRANSACTION_HEADER in self.headers else self._turn():
                result = self._perform(body)
            self._reply(HTTPStatus.OK, {"result": result})
        except NpuError as error:
            self._reply(HTTPStatus.CONFLICT, wire.Refusal(Failure.of(error)))

    def _transact(self) -> wire.Transaction:
        if self.path.endswith("/commit"):
            self._transaction.close()
        elif self.path.endswith("/rollback"):
            self._roll_back()
        else:
            self._transaction.enter_context(self._server.atomically())
        return wire.Transaction("connection")

    def _perform(self, body: bytes) -> object:
        subject = self.path.removeprefix(wire.PREFIX).split("/")[1:2]
        drills = [type(self._server.drills)] if subject == ["drills"] else []
        found = wire.operations(drills or groups(*subject)).get(self.path)
        if found is None:
            raise NotFound("unknown_route", f"There is no route {self.path}.", "See `npu --help`.")
        arguments = read_arguments(found, body)
        with self._server.watching() if wire.WATCHING_HEADER in self.headers else nullcontext():
            node = unquote(self.headers.get(wire.NODE_HEADER, "")) or self._server.node
            return self._server.perform_on(node, found, (), arguments)

    def _reply(self, status: HTTPStatus, record: object) -> None:
        body = msgspec.json.encode(record)
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)

    def log_message(self, format: str, *args: object) -> None:
        pass
