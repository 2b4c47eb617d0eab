"""The paged cache of one replica, in which requests that begin alike share their beginning."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from npucli.llm.serving.memory import CacheShape


class Segment(NamedTuple):
    """A stretch of a prompt. Its key stands for all of the prompt up to its end."""

    key: Hashable
    tokens: int


class Lease:
    """What one request holds."""

    __slots__ = ("own_bytes", "shared", "shared_bytes")

    def __init__(self) -> None:
        self.own_bytes = self.shared_bytes = 0
        self.shared: list[Segment] = []


class PagedCache:
    def __init__(self, shape: CacheShape, capacity_bytes: int) -> None:
        self._shape, self.capacity_bytes = shape, capacity_bytes
        self.used_bytes = 0
        self._users: dict[Segment, int] = {}
        # Segments that no request holds stay until their room is needed, the oldest leaving first.
        self._idle: OrderedDict[Segment, int] = OrderedDict()
        self._idle_bytes = 0

    def _bytes(self, segment: Segment) -> int:
        return int(segment.tokens * self._shape.growing_bytes)

    def admit(self, tokens: int, prefix: tuple[Segment, ...]) -> Lease | None:
        """Room for a request, with what is cached of its prefix. None if there is not enough."""
        found, held_bytes = [], 0
        for segment in prefix:
            if segment in self._users:
                held_bytes += self._bytes(segment)
            elif segment not in self._idle:
                break
            found.append(segment)
        if self.used_bytes + self._shape.request_bytes(tokens) - held_bytes > self.capacity_bytes:
            return None
        lease = Lease()
        for segment in found:
            self._join(lease, segment)
        self.grow(lease, tokens)
        return lease

    def grow(self, lease: Lease, tokens: int) -> bool:
        """Hold so many tokens in all, if there is room."""
        more_bytes = self._shape.request_bytes(tokens) - lease.shared_bytes - lease.own_bytes
        if self.used_bytes + more_bytes > self.capacity_bytes:
            return False
        lease.own_bytes += more_bytes
        self.used_bytes += more_bytes
        while self.used_bytes + self._idle_bytes > self.capacity_bytes:
            self._idle_bytes -= self._idle.popitem(last=False)[1]
        return True

    def publish(self, lease: Lease, prefix: tuple[Segment, ...]) -> None:
        """Let others share a prefix that has now been read."""
        for segment in prefix[len(lease.shared) :]:
            lease.own_bytes -= self._bytes(segment)
            self.used_bytes -= self._bytes(segment)
            self._join(lease, segment)

    def _join(self, lease: Lease, segment: Segment) -> None:
        users, size = self._users.get(segment, 0), self._bytes(segment)
        if not users:
            self._idle_bytes -= self._idle.pop(segment, 0)
            self.used_bytes += size
        self._users[segment] = users + 1
        lease.shared.append(segment)
        lease.shared_bytes += size

    def release(self, lease: Lease) -> None:
        self.used_bytes -= lease.own_bytes
        # A prefix loses its end first, since the rest is of use without that.
        for segment in reversed(lease.shared):
            if users := self._users.pop(segment) - 1:
                self._users[segment] = users
            else:
                size = self._idle[segment] = self._bytes(segment)
                self.used_bytes -= size
                self._idle_bytes += size
