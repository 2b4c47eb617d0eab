"""The server as everything on a node is given it: an operator's rights, and pids that can exist."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from msgspec.structs import replace

from npucli.errors import StateError
from npucli.faces.shell.settings import Settings
from npucli.host.processes import PID_LIMIT
from npucli.server import Caller, LocalServer, Role, Server, open_server, real_tools
from npucli.server.operation import Operation
from npucli.server.records import rewritten

# A label lies above every real pid, so no process in a sandbox can have it. It is shown as one
# of these: under the least `pid_max` in use, and far from the pids that a script's own get first.
_FIRST_PID, _PIDS, _STRIDE = 20_000, 12_007, 37


def sandbox_pid(pid: int) -> int:
    return pid if pid <= PID_LIMIT else _FIRST_PID + (pid - PID_LIMIT) * _STRIDE % _PIDS


class Gateway(Server):
    """Each has a connection of its own, for one thread."""

    def __init__(self, outer: Server, settings: Settings, url: str) -> None:
        self._settings, self._url = settings, url
        reach = outer.environment()
        state, daemon = reach.get("NPU_STATE") or None, reach.get("NPU_SERVER") or None
        self._inner = open_server(state, daemon, token=reach.get("NPU_TOKEN"))
        self.node = self._inner.node = outer.node
        self.make_drills = outer.make_drills
        if isinstance(self._inner, LocalServer):
            self._inner.caller = Caller(role=Role.OPERATOR, is_remote=settings.sandbox)

    def perform_on(
        self, node: str | None, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        settings = self._settings
        if settings.real_tools:
            real_tools.refuse_verdict(operation)
        if settings.sandbox and str(kwargs.get("job")).isdigit():
            kwargs = kwargs | {"job": self._true_pid(node, kwargs["job"])}
        with self._rights_for(operation):
            result = self._inner.perform_on(node, operation, args, kwargs)
        if settings.sandbox:
            result = rewritten(result, ("pid", "container_pid"), sandbox_pid)
        return real_tools.without_advice(result) if settings.real_tools else result

    def _rights_for(self, operation: Operation) -> AbstractContextManager[None]:
        if operation.role <= Role.OPERATOR:
            return nullcontext()
        if operation.title != "clock advance" or not self._settings.moves_clock:
            message = f"An operator on a node may not do this ({operation.title})."
            raise StateError("forbidden", message, "Run it outside the node's shell.")
        if isinstance(self._inner, LocalServer):
            return self._inner.acting_as(replace(self._inner.caller, role=Role.DIRECTOR))
        return nullcontext()

    def _true_pid(self, node: str | None, shown: str) -> str:
        with self._inner.watching():
            pids = [process.pid for process in self._inner.on(node).jobs.processes()]
        return next((str(pid) for pid in pids if str(sandbox_pid(pid)) == shown), shown)

    def atomically(self) -> AbstractContextManager[None]:
        return self._inner.atomically()

    def watching(self) -> AbstractContextManager[None]:
        return self._inner.watching()

    def address(self) -> dict[str, str]:
        return {"NPU_SERVER": self._url, "NPU_STATE": "", "NPU_TOKEN": ""}

    def close(self) -> None:
        self._inner.close()
