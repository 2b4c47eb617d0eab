"""A client's side of a lease: renewing it for as long as a process of this host lives.

Run as a module, this is the small process that does so for another one.
"""

import hashlib
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import msgspec

from npucli.errors import NpuError
from npucli.host import children
from npucli.host import processes as host
from npucli.server import wire
from npucli.server.operations.leases import LeaseOperations
from npucli.server.remote.connection import Connection

_RENEWALS_A_TERM = 4
_LOOK_EVERY_S = 0.2
# A keeper outlasts a restart of the daemon, and not its retirement.
_PATIENCE_TERMS = 6


def _call(connection: Connection, name: str, /, **arguments: object) -> Any:
    operation = next(each for each in LeaseOperations.operations() if each.name == name)
    route, body = wire.route_of(LeaseOperations.subject, name), msgspec.json.encode(arguments)
    reply = wire.form_of(operation).reply
    return connection.call(route, body, reply, key=os.urandom(16).hex()).result


class OwnLease:
    """This process's lease, which a thread renews."""

    def __init__(self, connection: Connection, lease_s: float) -> None:
        self.key = os.urandom(16).hex()
        self._connection, self._lease_s = connection, lease_s
        self._ended = threading.Event()
        threading.Thread(target=self._renew, daemon=True).start()

    def _renew(self) -> None:
        with closing(Connection(self._connection.url, self._connection.token)) as connection:
            while not self._ended.wait(self._lease_s / _RENEWALS_A_TERM):
                with suppress(NpuError):
                    _call(connection, "hold", key=self.key, ttl_s=self._lease_s)

    def release(self) -> None:
        self._ended.set()
        with suppress(NpuError):
            _call(self._connection, "release", key=self.key)


def lease_for(connection: Connection, lease_s: float, pid: int, address: dict[str, str]) -> str:
    """The lease that stands for a process of this host, with a keeper behind it."""
    process, name = host.require(pid)
    name = name.strip() or "remote"
    identity = msgspec.json.encode(process).decode()
    key = hashlib.sha256(f"{identity}{connection.token}".encode()).hexdigest()[:32]
    if _call(connection, "hold", key=key, name=name, ttl_s=lease_s).is_new:
        children.start_detached(
            [sys.executable, "-P", "-m", __name__, key, name, str(lease_s), identity],
            env={**os.environ, **address},
        )
    return key


def keep(
    connection: Connection, lease_s: float, key: str, name: str, is_alive: Callable[[], bool]
) -> None:
    renewed = due = time.monotonic()
    while is_alive():
        if time.monotonic() >= due:
            try:
                _call(connection, "hold", key=key, name=name, ttl_s=lease_s)
                renewed = time.monotonic()
            except NpuError:
                if time.monotonic() > renewed + lease_s * _PATIENCE_TERMS:
                    return
            due = time.monotonic() + lease_s / _RENEWALS_A_TERM
        time.sleep(_LOOK_EVERY_S)
    with suppress(NpuError):
        _call(connection, "release", key=key)


def _main(key: str, name: str, lease_s: str, identity: str) -> None:
    process = msgspec.json.decode(identity, type=host.HostProcess)
    url, token = os.environ["NPU_SERVER"], os.environ.get("NPU_TOKEN")
    with closing(Connection(url, token)) as connection:
        keep(connection, float(lease_s), key, name, lambda: host.is_alive(process))


if __name__ == "__main__":
    _main(*sys.argv[1:])
