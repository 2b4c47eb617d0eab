"""Noticing that a script has read a file, by inotify."""

import os
import struct

from .kernel import IN_ACCESS, watch_reads, watcher

# An event on a file has no name: only its watch's number, its kind, and two unused words.
_EVENT = struct.Struct("=iI8x")


class Reads:
    def __init__(self) -> None:
        self._queue: int | None = None
        self._paths: dict[int, str] = {}

    def close(self) -> None:
        if self._queue is not None:
            os.close(self._queue)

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
        # A file that has been replaced ends its watch with an event of another kind.
        numbers = (number for number, kind in _EVENT.iter_unpack(events) if kind & IN_ACCESS)
        return [self._paths[number] for number in numbers if number in self._paths]
