"""What happened in a world, read from its journal and its observations."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from msgspec import Struct

from npucli.catalog.faults import Scope
from npucli.server.events import NotSimulated
from npucli.store.journal import Entry
from npucli.text import ranges
from npucli.units import MINUTE
from npucli.world import fabric
from npucli.world.events import CauseEvent, Cured, JobLine, Passed, Struck, Ticketed
from npucli.world.monitor import Course, Progress, Read
from npucli.world.recording import observations
from npucli.world.simulation import Simulation

# Clearing up after a cure is still work on that fault for so long.
_AFTERMATH_US = 30 * MINUTE
_MOST_UNSIMULATED = 100

# A node's number, and a cause's number there.
CauseKey = tuple[int, int]


class Truth(Struct, kw_only=True):
    """A hidden cause that has struck."""

    node: int
    # Among its node's causes.
    number: int
    kind: str
    variant: str
    device: int
    # Above a device, `node` and `device` only file it.
    at: Scope
    place: str | None
    # The nodes that it lies in, or under. A spine and the storage have none.
    nodes: range
    decoy: bool
    # The least remedy that ends it, if it is in the hardware.
    remedy: str
    struck_us: int
    struck_entry: int
    ended_us: int | None = None
    # Those that were opened on its part.
    tickets: list[int] = []

    def reaches(self, nodes: Collection[int] | None, devices: Collection[int] | None) -> bool:
        """Whether work on any of these devices of these nodes can feel it. None is all."""
        is_there = nodes is None or not self.nodes or any(node in nodes for node in self.nodes)
        return is_there and (self.at != "device" or devices is None or self.device in devices)

    def lies_in(self, node: int) -> bool:
        return self.place is None and self.node == node

    def concerns(self, time_us: int) -> bool:
        is_over = self.ended_us is not None and time_us > self.ended_us + _AFTERMATH_US
        return not self.decoy and self.struck_us <= time_us and not is_over

    def lasts_until(self, time_us: int) -> bool:
        return self.ended_us is None or self.ended_us >= time_us


class Timeline:
    def __init__(
        self, world: Simulation, decoys: Collection[CauseKey] = (), after_entry: int = 0
    ) -> None:
        """`decoys` are the causes that need no cure. The operator came `after_entry`."""
        self.world = world
        self.entries = world.journal.entries(["command", "event", "job", "cause"])
        attended = [entry for entry in self.entries if entry.number > after_entry]
        self.commands = [entry for entry in attended if entry.kind == "command"]
        # An operator stopped a job that was running.
        self.interruptions = [
            (entry, line)
            for entry in attended
            if (line := entry.read(JobLine)) and line.interrupted_on
        ]
        observed = list(observations(world))
        self.reads = [record for record in observed if isinstance(record, Read)]
        self.courses = [record for record in observed if isinstance(record, Course)]
        self.progress = [record for record in observed if isinstance(record, Progress)]
        self.truths = _truths(world, self.entries, decoys)
        self.real = [truth for truth in self.truths if not truth.decoy]

    def faults_on(
        self, nodes: Collection[int], devices: Collection[int], time_us: int
    ) -> list[Truth]:
        return [t for t in self.real if t.concerns(time_us) and t.reaches(nodes, devices)]

    def faults_in(self, entry: Entry) -> list[Truth]:
        """Those in the very devices that a command acted on."""
        faults = self.faults_on([entry.node], entry.devices, entry.time_us)
        return [truth for truth in faults if truth.at == "device"]

    def between(self, truth: Truth, later: Entry) -> list[Entry]:
        """What happened on a fault's node after it struck, and before an entry."""
        first, end = (
            bisect_left(self.entries, number, key=lambda entry: entry.number)
            for number in (truth.struck_entry + 1, later.number)
        )
        return [entry for entry in self.entries[first:end] if entry.node == truth.node]

    def place(self, node: int, devices: Sequence[int] = ()) -> str:
        """Such as "device 3 of node-2". A lone server is not named."""
        is_lone = self.world.node_count == 1
        name = "the server" if is_lone else self.world.name_of(node)
        return (
            f"device {ranges(list(devices))}" + f" of {name}" * (not is_lone) if devices else name
        )

    def where(self, truth: Truth) -> str:
        return truth.place or self.place(truth.node, [truth.device] * (truth.at == "device"))

    def unsimulated(self) -> list[str]:
        """The commands that were asked for and are not simulated, each once."""
        asked = (entry.read(NotSimulated) for entry in self.commands)
        return list(dict.fromkeys(event.command for event in asked if event))[:_MOST_UNSIMULATED]

    def stretches(self, job: str) -> Iterator[tuple[Progress, int]]:
        """Each stretch of a job's life that took time, with when it ended."""
        for progress, end_us in self.changes(job):
            if end_us > progress.time_us:
                yield progress, end_us

    def changes(self, job: str) -> list[tuple[Progress, int]]:
        own = [progress for progress in self.progress if progress.name == job]
        ends = [later.time_us for _, later in pairwise(own)]
        return list(zip(own, [*ends, self.world.now_us], strict=True))


def _truths(world: Simulation, entries: list[Entry], decoys: Collection[CauseKey]) -> list[Truth]:
    truths: dict[CauseKey, Truth] = {}
    for entry in (entry for entry in entries if entry.kind == "cause"):
        cause = entry.expect(CauseEvent)
        key = entry.node, cause.cause
        if entry.is_a(Struck) and key not in truths:
            place = fabric.place_named(world, cause.place) if cause.place else None
            truths[key] = Truth(
                node=entry.node,
                number=cause.cause,
                kind=cause.kind,
                variant=cause.variant,
                device=entry.devices[0],
                at=cause.at,
                place=cause.place,
                nodes=fabric.nodes_at(world, place) if place else range(entry.node, entry.node + 1),
                decoy=key in decoys,
                remedy=cause.remedy,
                struck_us=entry.time_us,
                struck_entry=entry.number,
            )
        elif entry.is_a(Cured, Passed) and key in truths:
            truths[key].ended_us = entry.time_us
        elif (ticketed := entry.read(Ticketed)) and key in truths:
            truths[key].tickets.append(ticketed.ticket)
    return list(truths.values())


def trouble(progress: Progress, min_speed: float) -> str | None:
    """Why a job is not being served, if it is not."""
    if progress.state != "running":
        return f"is {progress.state}" if progress.state in ("hung", "stalled") else "is down"
    if progress.is_corrupt:
        return "computes wrong results"
    if progress.is_leaking:
        return "leaks memory"
    if progress.speed < min_speed:
        return f"runs at {progress.speed:.0%} of its speed"
    return None
