"""Streams and events.

A stream's commands run in order. The device has one engine for each direction of copying and one
for computing, so commands of different streams overlap, and where they want the same engine the
stream of higher priority goes first. Enqueueing returns at once; the host does the arithmetic when
something is waited for or polled, which keeps the simulated timeline the same on every run.
"""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from npucli.errors import BadInput, NpuError, TaskFailed

T = TypeVar("T")
Lane = Literal["host_to_device", "compute", "device_to_host", "none"]


class Span(Struct, frozen=True):
    """A command that has run, in simulated microseconds since its context was opened."""

    name: str
    stream: int
    lane: Lane
    start_us: float
    end_us: float


class Event(Generic[T]):
    """A point in a stream, and the result of the command before it if that has one."""

    def __init__(self, queues: "Queues") -> None:
        self._queues = queues
        self.time_us: float | None = None
        self.value: T
        self.error: NpuError | None = None

    def query(self) -> bool:
        """Let the device do one more command, and say whether the event has happened."""
        with self._queues.lock:
            if self.time_us is None:
                self._queues.step()
        return self.time_us is not None

    def wait(self) -> T:
        while not self.query():
            pass
        with self._queues.lock:
            self._queues.now_us = max(self._queues.now_us, self.time_us or 0.0)
            if self.error is not None:
                self._queues.acknowledge(self.error)
                raise self.error
        return self.value

    def elapsed_ms(self, since: "Event[object] | Event[None]") -> float:
        """Simulated time from another event to this one."""
        since.wait()
        self.wait()
        return ((self.time_us or 0.0) - (since.time_us or 0.0)) / 1000


@dataclass
class _Command(Generic[T]):
    name: str
    lane: Lane
    # Does the work, and gives its simulated microseconds and its result.
    perform: Callable[[], tuple[float, T]]
    event: Event[T]
    enqueued_us: float
    awaited: Event[object] | None = None
    # When it may start at the earliest, which can change until it does.
    due_us: Callable[[], float] | None = None


class Stream:
    def __init__(self, queues: "Queues", number: int, priority: int) -> None:
        self.number = number
        self.priority = priority
        self.queues = queues
        self.pending: deque[_Command[object]] = deque()
        self.free_us = 0.0
        # After a failure, commands are skipped until someone has been told of it.
        self.error: NpuError | None = None

    def enqueue(
        self,
        name: str,
        lane: Lane,
        perform: Callable[[], tuple[float, T]],
        due_us: Callable[[], float] | None = None,
    ) -> Event[T]:
        event: Event[T] = Event(self.queues)
        command = _Command(name, lane, perform, event, self.queues.now_us, due_us=due_us)
        self.pending.append(command)  # type: ignore[arg-type]
        return event

    def record(self) -> Event[None]:
        """An event that happens when everything enqueued so far has run."""
        return self.enqueue("event", "none", lambda: (0.0, None))

    def wait_for(self, event: Event[T]) -> None:
        """Hold back what is enqueued from now on until an event of any stream has happened."""
        if event._queues is not self.queues:
            message = "The event belongs to another context."
            raise BadInput("foreign_event", message, "Wait for it on the host.", layer="runtime")
        self.record()
        self.pending[-1].awaited = event  # type: ignore[assignment]

    def synchronize(self) -> None:
        self.record().wait()


class Queues:
    """The streams of one context, and the engines that they share."""

    # As in the real runtime, 0 is the highest priority.
    PRIORITIES = range(8)

    def __init__(self) -> None:
        self.streams: list[Stream] = []
        # The latest time that the host has waited for.
        self.now_us = 0.0
        # Held while a command is enqueued or runs, so that threads can share a context's executors.
        self.lock = threading.RLock()
        self.timeline: deque[Span] = deque(maxlen=100_000)
        self._free_us: dict[Lane, float] = {}

    def create(self, priority: int) -> Stream:
        if priority not in self.PRIORITIES:
            message = f"There is no stream priority {priority!r}."
            raise BadInput("bad_priority", message, "Choose 0 (highest) to 7.", layer="runtime")
        self.streams.append(Stream(self, len(self.streams), priority))
        return self.streams[-1]

    def acknowledge(self, error: NpuError) -> None:
        for stream in self.streams:
            if stream.error is error:
                while stream.pending:
                    self._finish(stream, stream.free_us)
                stream.error = None

    def step(self) -> None:
        """Run the command that can start first.

        One always can: a command waits only for events that were enqueued before it.
        """
        ready = [
            (t, s.priority, s.number) for s in self.streams if (t := self._start_us(s)) is not None
        ]
        start_us, _, number = min(ready)
        stream, duration_us = self.streams[number], 0.0
        command = stream.pending[0]
        stream.error = stream.error or (command.awaited.error if command.awaited else None)
        try:
            if stream.error is None:
                duration_us, command.event.value = command.perform()
        except NpuError as error:
            stream.error = error
        except BaseException:
            # After Ctrl-C, the next wait must not take the abandoned work up again.
            stream.error = TaskFailed("cancelled", "The work was interrupted.", "Enqueue it again.")
            self.acknowledge(stream.error)
            raise
        if command.lane != "none" and stream.error is None:
            end_us = self._free_us[command.lane] = start_us + duration_us
            self.timeline.append(Span(command.name, number, command.lane, start_us, end_us))
        self._finish(stream, start_us + duration_us)

    def _finish(self, stream: Stream, time_us: float) -> None:
        event = stream.pending.popleft().event
        event.time_us = stream.free_us = time_us
        event.error = stream.error

    def _start_us(self, stream: Stream) -> float | None:
        if not stream.pending:
            return None
        command = stream.pending[0]
        awaited_us = command.awaited.time_us if command.awaited else 0.0
        if awaited_us is None:
            return None
        lane_us = self._free_us.get(command.lane, 0.0)
        due_us = command.due_us() if command.due_us else command.enqueued_us
        return max(due_us, stream.free_us, awaited_us, lane_us)
