"""The one interface to a world: its operations and records, in a file or behind a daemon."""

from npucli.node.selection import Card, Which
from npucli.server.caller import Caller, Role
from npucli.server.interface import Server
from npucli.server.local import LocalServer
from npucli.server.opening import open_file, open_server

__all__ = ["Caller", "Card", "LocalServer", "Role", "Server", "Which", "open_file", "open_server"]
