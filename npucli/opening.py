"""Opening a server with every layer attached."""

import os

from npucli import server as below
from npucli.drills.attaching import attach
from npucli.server import Server


def open_server(
    state: str | os.PathLike[str] | None = None,
    server: str | None = None,
    *,
    token: str | None = None,
    node: str | None = None,
) -> Server:
    """The server in a file or behind a URL: as named, else NPU_SERVER, NPU_STATE or the user's own.

    A daemon is shown `token`, else NPU_TOKEN. Calls are about `node`, else NPU_NODE.
    """
    return attach(below.open_server(state, server, token=token, node=node))
