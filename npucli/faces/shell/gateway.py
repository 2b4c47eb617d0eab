"""The server as everything on a node is given it: an operator's rights, and pids that can exist."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from npucli.catalog.servers import Definition
from npucli.errors import StateError
from npucli.faces.shell.settings import Settings
from npucli.host.processes import PID_LIMIT
from npucli.server import Caller, LocalServer, Role, Server, open_server
from npucli.server.operation import Operation

# A label lies above every real pid, so no process in a sandbox can have it. It is shown as one
# of these: under the least `pid_max` in use, and far from the pids that a script's own get first.
_FIRST_PID, _PIDS, _STRIDE = 20_000, 12_007, 37
# What only this simulator can tell: a real node gives symptoms, and no cure.
_VERDICT = "health verdict"
_ADVICE = ("advice", "next_step")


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
        if self._settings.real_tools and operation.title == _VERDICT:
            message = "A real node has no `npu health`, and --real-tools hides it."
            raise StateError("forbidden", message, "Read npu-smi, dmesg and the jobs' logs.")
        if "job" in kwargs and str(kwargs["job"]).isdigit():
            kwargs = kwargs | {"job": self.true_pid(kwargs["job"])}
        with self._rights_for(operation):
            result = self._inner.perform_on(node, operation, args, kwargs)
        return _rewritten(result, self._shown)

    def _rights_for(self, operation: Operation) -> AbstractContextManager[None]:
        if operation.role <= Role.OPERATOR:
            return nullcontext()
        if operation.title != "clock advance":
            message = f"An operator on a node may not do this ({operation.title})."
            raise StateError("forbidden", message, "Run it outside the node's shell.")
        if isinstance(self._inner, LocalServer):
            return self._inner.acting_as(replace(self._inner.caller, role=Role.DIRECTOR))
        return nullcontext()

    def _shown(self, field: str, value: Any) -> Any:
        if field in ("pid", "container_pid") and value and self._settings.sandbox:
            return sandbox_pid(value)
        if field in _ADVICE and value and self._settings.real_tools:
            return type(value)()
        return value

    def true_pid(self, shown: str) -> str:
        """The pid that the state knows a process by."""
        pids = (process.pid for process in self._inner.jobs.processes())
        return next((str(pid) for pid in pids if str(self._shown("pid", pid)) == shown), shown)

    def atomically(self) -> AbstractContextManager[None]:
        return self._inner.atomically()

    def watching(self) -> AbstractContextManager[None]:
        return self._inner.watching()

    def address(self) -> dict[str, str]:
        return {"NPU_SERVER": self._url, "NPU_STATE": "", "NPU_TOKEN": ""}

    def close(self) -> None:
        self._inner.close()


def _rewritten(value: Any, change: Callable[[str, Any], Any]) -> Any:
    """A result with `change` applied to each field of each record in it."""
    if type(value) is list:
        return [_rewritten(item, change) for item in value]
    if not isinstance(value, Struct) or isinstance(value, Definition):
        return value
    changes = {}
    for field in value.__struct_fields__:
        old = getattr(value, field)
        if (new := _rewritten(change(field, old), change)) is not old:
            changes[field] = new
    return replace(value, **changes) if changes else value
