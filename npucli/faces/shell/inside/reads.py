"""Noticing that a script has read a file, by inotify."""

import os
import sys

from .kernel import watch_reads, watcher

# An event on a file has no name, so each is this long and starts with its watch's number.
_EVENT_BYTES = 16


class Reads:
    def __init__(self) -> None:
        self._queue: int | None = None
        self._paths: dict[int, str] = {}

    def watch(self, paths: list[str]) -> None:
        try:
            self._queue = self._queue or watcher()
            for path in filter(os.path.isfile, paths):
                self._paths[watch_reads(self._queue, path)] = path
        except OSError:
            # The user's quota of watches is spent. The logs are still there to read.
            return

    def take(self) -> list[str]:
        try:
            events = os.read(self._queue, 1 << 20) if self._queue else b""
        except BlockingIOError:
            return []
        starts = range(0, len(events), _EVENT_BYTES)
        numbers = (int.from_bytes(events[start : start + 4], sys.byteorder) for start in starts)
        return [self._paths[number] for number in numbers if number in self._paths]
