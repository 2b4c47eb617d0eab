"""`Server.drills`."""

from typing import Any

from npucli.server import Server


def attach(server: Server) -> Server:
    """Give a server its `drills`, which the layers below do not know."""
    server.make_drills = _operations
    return server


def _operations(server: Server) -> Any:
    from npucli.drills.operations import DrillOperations

    return DrillOperations(server)
