"""A server whose state is a file on this machine."""

from typing import Any

from npucli.errors import NotReady, TaskFailed
from npucli.server.interface import Server
from npucli.server.operation import Operation
from npucli.server.session import Session


class LocalServer(Session, Server):
    def perform_on(
        self, node: str | None, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        with self.performing(node, operation.role, operation.title, operation.outlasts_drill):
            try:
                result = operation.body(operation.group(self), *args, **kwargs)
            except (NotReady, TaskFailed) as error:
                if self.has_only_real_tools:
                    from npucli.server.real_tools import WHERE_TO_LOOK

                    error.hint = WHERE_TO_LOOK
                raise
            if not self.has_only_real_tools:
                return result
            from npucli.server import real_tools

            real_tools.refuse_verdict(operation)
            return real_tools.without_advice(result)

    def address(self) -> dict[str, str]:
        return {"NPU_STATE": self.home, "NPU_SERVER": ""}
