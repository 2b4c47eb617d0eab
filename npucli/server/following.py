"""Reading the timeline as it grows, also when an `init`, a snapshot or a drill replaces it."""

from npucli.node.selection import Which
from npucli.server.interface import Server
from npucli.server.operations.history import HistoryEntry
from npucli.store.journal import Kind

# A reader that falls further behind than this skips to the latest.
_MOST_AT_ONCE = 10_000


class Follower:
    """Starts with the entries `after` a number, else with the latest `backlog` `since` a time."""

    def __init__(
        self,
        devices: Which = None,
        kinds: list[Kind] | None = None,
        *,
        backlog: int = 0,
        after: int | None = None,
        since: dict[str, int] | None = None,
    ) -> None:
        self._devices, self._kinds = devices, kinds
        self._backlog, self._after = backlog, after
        self._since = since or {}
        self._latest: HistoryEntry | None = None

    def poll(self, server: Server) -> tuple[list[HistoryEntry], bool]:
        """The new entries, and whether they belong to another timeline than the earlier ones."""
        is_first, was_replaced = self._after is None, False
        if self._latest:
            # The latest is read again: if it is still there, so is its timeline.
            read = self._read(server, self._latest.number - 1, _MOST_AT_ONCE)
            was_replaced = len(read) < _MOST_AT_ONCE and read[:1] != [self._latest]
            new = [entry for entry in read if entry.number > self._latest.number]
        elif self._after is not None:
            new = self._read(server, self._after, _MOST_AT_ONCE)
            read = new or self._read(server, 0, 1)
        if is_first or was_replaced:
            read = self._read(server, 0, max(1, self._backlog))
            new = read if self._backlog else []
            if self._since and read:
                recent = self._read(server, 0, len(read), **self._since)
                new = [entry for entry in recent if entry.number <= read[-1].number]
        self._latest, self._after = read[-1] if read else None, 0
        return new, was_replaced

    def _read(self, server: Server, after: int, last: int, **since: int) -> list[HistoryEntry]:
        read = server.history.entries
        return read(self._devices, kinds=self._kinds, after=after, last=last, **since).entries
