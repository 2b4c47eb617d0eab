"""What has happened in the world since the agent last looked, read from the journal."""

from msgspec import Struct

from npucli.faces.kubernetes.node.checkpoint import DOCUMENT
from npucli.server.events import SnapshotRestored
from npucli.store.documents import WORLD
from npucli.store.journal import Entry, Kind
from npucli.world import registry
from npucli.world.world import World

# A reader that falls further behind than this looks at every node again.
_MOST_ENTRIES = 20_000
# Kubernetes' events are named after their entries, so telling these again repeats nothing.
_MOST_EVENTS = 1000


class Found(Struct, frozen=True):
    # Whether anything may have changed, as after `npu init` or a snapshot.
    is_new: bool
    nodes: set[int]
    events: list[Entry]


class News:
    def __init__(self) -> None:
        self._latest: Entry | None = None
        self._has_read = False

    def read(self, world: World) -> Found:
        latest = self._latest
        # The latest is read again: if it is still there, so is its timeline.
        after = latest.number - 1 if latest else 0
        entries = _entries(world, after)
        # A world that is made anew has no checkpoints, and its journal may read the same.
        is_new = not (self._has_read and world.documents.has(0, DOCUMENT))
        is_new |= latest is not None and entries[:1] != [latest]
        if is_new:
            entries = _entries(world, 0)
        self._latest, self._has_read = entries[-1] if entries else None, True
        entries = entries[1:] if latest and not is_new else entries
        nodes = {entry.node for entry in entries}
        for number in {entry.job for entry in entries if entry.job is not None}:
            if registry.has_job(world, number):
                nodes.update(registry.job(world, number).nodes)
        events = [e for e in entries if e.kind == "event" and e.node != WORLD and e.devices]
        is_new |= any(entry.is_a(SnapshotRestored) for entry in entries)
        return Found(is_new, nodes - {WORLD}, events[-_MOST_EVENTS:])


def _entries(world: World, after: int) -> list[Entry]:
    kinds: list[Kind] = ["command", "event", "job", "cause"]
    return world.journal.entries(kinds, after_number=after, last=_MOST_ENTRIES)
