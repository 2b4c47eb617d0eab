"""A server whose state is a file on this machine."""

from typing import Any

from npucli.server.interface import Server
from npucli.server.operation import Operation
from npucli.server.session import Session


class LocalServer(Session, Server):
    def perform_on(
        self, node: str | None, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        with self.performing(node, operation.role, operation.title, operation.outlasts_drill):
            return operation.body(operation.group(self), *args, **kwargs)

    def address(self) -> dict[str, str]:
        return {"NPU_STATE": self.home, "NPU_SERVER": ""}
