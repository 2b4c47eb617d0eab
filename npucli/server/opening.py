"""The one place that chooses between a state file and a daemon."""

import os

from npucli.errors import BadInput, StateError
from npucli.host import runbook_mark
from npucli.server.interface import NODE_VARIABLE, Server
from npucli.server.local import LocalServer
from npucli.store.database import default_path

Path = str | os.PathLike[str]


def open_server(
    state: Path | None = None,
    server: str | None = None,
    *,
    token: str | None = None,
    node: str | None = None,
) -> Server:
    """The server in a file or behind a URL: as named, else NPU_SERVER, NPU_STATE or the user's own.

    A daemon is shown `token`, else NPU_TOKEN. Calls are about `node`, else NPU_NODE.
    """
    if state is not None and server is not None:
        raise BadInput("bad_usage", "Both a state and a daemon were named.", "Give one of them.")
    if state is None and server is None:
        server = os.environ.get("NPU_SERVER") or None
    opened: Server
    if server is None:
        opened = open_file(state)
    else:
        from npucli.server.remote.client import RemoteServer

        opened = RemoteServer(server, os.environ.get("NPU_TOKEN") if token is None else token)
    opened.node = (os.environ.get(NODE_VARIABLE) or None) if node is None else node
    return opened


def open_file(state: Path | None = None) -> LocalServer:
    """The server in a file: the one named, else NPU_STATE, else the user's own.

    The user's own is made on first use. A named file must exist for all but `state.init`.
    """
    named = os.fspath(state) if state is not None else os.environ.get("NPU_STATE") or None
    if named is None and runbook_mark.is_marked():
        message = "A runbook under test has lost NPU_STATE, and may not use your own server."
        raise StateError("forbidden", message, "Keep NPU_STATE when you clear the environment.")
    return LocalServer(default_path() if named is None else named, is_default=named is None)
