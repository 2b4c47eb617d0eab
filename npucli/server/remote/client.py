"""A server behind a daemon, reached with the standard library alone."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from npucli.errors import BadInput, NpuError
from npucli.server import wire
from npucli.server.caller import Role
from npucli.server.interface import Server
from npucli.server.operation import Operation
from npucli.server.operations.leases import DEFAULT_TTL_S
from npucli.server.remote.connection import Connection

if TYPE_CHECKING:
    from npucli.server.remote.leasing import OwnLease


class RemoteServer(Server):
    """What this client holds returns `lease_s` after it has crashed."""

    is_remote = True

    def __init__(
        self, url: str, token: str | None = None, *, lease_s: float = DEFAULT_TTL_S
    ) -> None:
        self.connection = Connection(url, token)
        self.lease_s = lease_s
        self._lease: OwnLease | None = None
        self._lock = threading.RLock()

    def perform_on(
        self, node: str | None, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        form = wire.form_of(operation)
        arguments = form.signature.bind(*args, **kwargs).arguments
        subject, headers = (
            operation.group.subject,
            {wire.HOME_HEADER: "1"} if self.home_contexts else {},
        )
        if node is not None:
            headers[wire.NODE_HEADER] = quote(node, safe=",[]", errors="replace")
        with self._sending(headers):
            match subject, operation.name, arguments:
                case "memory", "write", {"data": data} if len(data) > wire.MAX_PART_BYTES:
                    return self._write_in_parts(**arguments)
                case "memory", "read", {"size": size} if size > wire.MAX_PART_BYTES:
                    return self._read_in_parts(**arguments)
            if "lease" in form.signature.parameters and arguments.get("lease") is None:
                self._add_lease(arguments, takes_pid="pid" in form.signature.parameters)
            return self.connection.call(
                wire.route_of(subject, operation.name),
                _encode(arguments),
                form.reply,
                key=os.urandom(16).hex(),
                on_wait=self.on_wait if operation.role > Role.READER else None,
            ).result

    def _add_lease(self, arguments: dict[str, Any], *, takes_pid: bool) -> None:
        """A pid, named or this process's own, means nothing at the daemon: a lease goes for it."""
        if takes_pid and arguments.get("pid") is None:
            return
        from npucli.server.remote.leasing import OwnLease, lease_for

        if takes_pid:
            arguments["lease"] = lease_for(
                self.connection, self.lease_s, arguments.pop("pid"), self.address()
            )
        else:
            self._lease = self._lease or OwnLease(self.connection, self.lease_s)
            # Held afresh, since an `init` or a drill may have replaced the state that had it.
            self.leases.hold(self._lease.key, ttl_s=self.lease_s)
            arguments["lease"] = self._lease.key

    def _parts(self, handle: str, offset: int, size: int) -> Iterator[tuple[int, int]]:
        # Reading nothing at the far end checks the whole range before any of it moves.
        self.memory.read(handle, offset + size, 0)
        for start in range(0, size, wire.MAX_PART_BYTES):
            yield start, min(size, start + wire.MAX_PART_BYTES)

    def _write_in_parts(self, handle: str, offset: int, data: bytes) -> Any:
        for start, end in self._parts(handle, offset, len(data)):
            written = self.memory.write(handle, offset + start, data[start:end])
        return replace(written, offset_bytes=offset, size_bytes=len(data))

    def _read_in_parts(self, handle: str, offset: int, size: int) -> bytes:
        parts = self._parts(handle, offset, size)
        return b"".join(self.memory.read(handle, offset + a, b - a) for a, b in parts)

    @contextmanager
    def _sending(self, headers: dict[str, str]) -> Iterator[None]:
        with self._lock:
            earlier = self.connection.headers
            self.connection.headers = earlier | headers
            try:
                yield
            finally:
                self.connection.headers = earlier

    def watching(self) -> AbstractContextManager[None]:
        return self._sending({wire.WATCHING_HEADER: "1"})

    @contextmanager
    def atomically(self) -> Iterator[None]:
        connection = self.connection
        with self._lock:
            begun = connection.call(wire.TRANSACTIONS, b"{}", wire.Transaction)
            route = f"{wire.TRANSACTIONS}/{begun.id}"
            try:
                with self._sending({wire.TRANSACTION_HEADER: begun.id}):
                    yield
            except BaseException:
                # If this does not arrive, the daemon soon undoes it unasked.
                with suppress(NpuError):
                    connection.call(f"{route}/rollback", b"{}", wire.Transaction)
                raise
            connection.call(f"{route}/commit", b"{}", wire.Transaction)

    def address(self) -> dict[str, str]:
        variables = {"NPU_SERVER": self.connection.url, "NPU_STATE": ""}
        # A token that is in the environment already is not written out again.
        if (token := self.connection.token) and token != os.environ.get("NPU_TOKEN", "").strip():
            variables["NPU_TOKEN"] = token
        return variables

    def close(self) -> None:
        if self._lease:
            self._lease.release()
            self._lease = None
        self.connection.close()


def _encode(arguments: dict[str, Any]) -> bytes:
    # JSON would turn these into null, which means "not given".
    for name, value in arguments.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise BadInput("bad_value", f"{name} cannot be {value}.", "Give a finite number.")
    try:
        return msgspec.json.encode(arguments)
    except UnicodeError:
        raise BadInput("bad_name", "A name is not UTF-8 text.", "Use UTF-8 text.") from None
