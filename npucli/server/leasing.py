"""A client's side of a lease: renewing it for as long as a process of this host lives.

Run as a module, this is the small process that does so for another one.
"""

import hashlib
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from npucli.errors import NotFound, NpuError
from npucli.host import children
from npucli.host import processes as host
from npucli.server.remote import RemoteServer

_RENEWALS_A_TERM = 4
_LOOK_EVERY_S = 0.2
# A keeper outlasts a restart of the daemon, and not its retirement.
_PATIENCE_TERMS = 6


class OwnLease:
    """This process's lease, which a thread renews."""

    def __init__(self, server: RemoteServer) -> None:
        self.key = os.urandom(16).hex()
        self._server = server
        self._ended = threading.Event()
        server.leases.hold(self.key, ttl_s=server.lease_s)
        threading.Thread(target=self._renew, daemon=True).start()

    def _renew(self) -> None:
        connection = self._server.connection
        with RemoteServer(connection.url, connection.token, lease_s=self._server.lease_s) as server:
            while not self._ended.wait(server.lease_s / _RENEWALS_A_TERM):
                with suppress(NpuError):
                    server.leases.hold(self.key, ttl_s=server.lease_s)

    def release(self) -> None:
        self._ended.set()
        with suppress(NpuError):
            self._server.leases.release(self.key)


def lease_for(server: RemoteServer, pid: int) -> str:
    """The lease that stands for a process of this host, with a keeper behind it."""
    found = host.find(pid)
    if found is None:
        raise NotFound("no_such_process", f"There is no process {pid}.", host.LIVE_PID_HINT)
    process, name = found[0], found[1].strip() or "remote"
    identity = msgspec.json.encode(process).decode()
    key = hashlib.sha256(f"{identity}{server.connection.token}".encode()).hexdigest()[:32]
    if server.leases.hold(key, name=name, ttl_s=server.lease_s).is_new:
        children.start_detached(
            [sys.executable, "-P", "-m", __name__, key, name, str(server.lease_s), identity],
            env={**os.environ, **server.environment()},
        )
    return key


def keep(server: RemoteServer, key: str, name: str, is_alive: Callable[[], bool]) -> None:
    renewed = due = time.monotonic()
    while is_alive():
        if time.monotonic() >= due:
            try:
                server.leases.hold(key, name=name, ttl_s=server.lease_s)
                renewed = time.monotonic()
            except NpuError:
                if time.monotonic() > renewed + server.lease_s * _PATIENCE_TERMS:
                    return
            due = time.monotonic() + server.lease_s / _RENEWALS_A_TERM
        time.sleep(_LOOK_EVERY_S)
    with suppress(NpuError):
        server.leases.release(key)


def _main(key: str, name: str, lease_s: str, identity: str) -> None:
    process = msgspec.json.decode(identity, type=host.HostProcess)
    url, token = os.environ["NPU_SERVER"], os.environ.get("NPU_TOKEN")
    with RemoteServer(url, token, lease_s=float(lease_s)) as server:
        keep(server, key, name, lambda: host.is_alive(process))


if __name__ == "__main__":
    _main(*sys.argv[1:])
