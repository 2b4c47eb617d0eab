"""`npu top` on several nodes: the totals, the worst nodes and the latest events."""

from collections import deque
from contextlib import nullcontext

from msgspec import Struct
from rich.console import Group, RenderableType
from rich.text import Text

from npucli.cli.see.cluster_tables import overview
from npucli.server import Server
from npucli.server.following import Follower
from npucli.server.operations.history import HistoryEntry
from npucli.server.operations.nodes import NodeInfo, NodeList
from npucli.text import plain

_EVENTS = 8
# The title, the table's head, the blank lines and the footer.
_OTHER_LINES = 10


class ClusterFrame(Struct, frozen=True):
    time: str
    # The worst first.
    nodes: list[NodeInfo]
    # Those since the frame before; in the first, the latest few.
    events: list[HistoryEntry]


class ClusterWatch:
    _cluster: NodeList

    def __init__(self, server: Server) -> None:
        self._server = server
        self._follower = Follower(None, ["command", "event"], backlog=_EVENTS)
        self._events: deque[HistoryEntry] = deque(maxlen=_EVENTS)
        self.is_attended = True

    def read(self) -> ClusterFrame:
        with nullcontext() if self.is_attended else self._server.watching():
            self.is_attended = False
            self._cluster = self._server.nodes.query()
            events, was_replaced = self._follower.poll(self._server)
        if was_replaced:
            self._events.clear()
        self._events += events
        return ClusterFrame(self._cluster.time, self._cluster.worst_first(), events)

    def compose(self, height: int = 30, footer: Text | None = None) -> RenderableType:
        title, *tables = overview(self._cluster, max(1, height - _EVENTS - _OTHER_LINES))
        lines = [
            Text(plain(f"{e.time[11:19]}  {e.node or '-'}  {e.message}"), no_wrap=True)
            for e in self._events
        ]
        return Group(title, "", *tables, "", *lines, *([Text(), footer] if footer else []))
