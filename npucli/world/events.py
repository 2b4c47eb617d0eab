"""What the world writes in the journal."""

from typing import ClassVar

from npucli.catalog.effects import Remedy
from npucli.catalog.faults import Scope
from npucli.store.journal import Command, Event, Kind
from npucli.world.state import JobState


class Made(Command, frozen=True, tag="init"):
    pass


class Cloned(Command, frozen=True, tag="clone"):
    keep_pids: bool


class JobLine(Event, frozen=True):
    """A line of a job's log. Its tag is its level."""

    journal_kind: ClassVar[Kind] = "job"
    job: str
    rank: int | None = None
    # Where several ranks of a node write the same: all of them, in the order of their devices.
    ranks: tuple[int, ...] = ()
    # In the first line of each run, the process on the job's first node; and if several, the nodes.
    # In another line, a pid is one that its text names.
    started: bool = False
    pid: int | None = None
    nodes: tuple[int, ...] = ()
    # The runtime's error code, in a line that reports one.
    code: int | None = None
    # The state in which the job has ended, in its last line.
    ended: JobState | None = None
    # Set where an operator stopped a job that was running on these devices, of these nodes.
    interrupted_on: tuple[int, ...] | None = None
    interrupted_nodes: tuple[int, ...] = (0,)

    @property
    def writers(self) -> tuple[int, ...]:
        """The ranks whose line it is. With none, it is the whole job's."""
        return self.ranks or (() if self.rank is None else (self.rank,))


class JobNote(JobLine, frozen=True, tag="INFO"):
    pass


class JobWarning(JobLine, frozen=True, tag="WARNING"):
    pass


class JobError(JobLine, frozen=True, tag="ERROR"):
    pass


class ProcessEnded(Event, frozen=True, tag="process-ended"):
    """A process that was no job."""


class CauseEvent(Event, frozen=True):
    journal_kind: ClassVar[Kind] = "cause"
    # Its number on its node.
    cause: int
    kind: str
    variant: str
    # The least that ends it.
    remedy: Remedy
    # Where it lies; and above a node, that place's name.
    at: Scope = "device"
    place: str | None = None


class Armed(CauseEvent, frozen=True, tag="inject"):
    pass


class Struck(CauseEvent, frozen=True, tag="struck"):
    pass


class Passed(CauseEvent, frozen=True, tag="passed"):
    pass


class Cured(CauseEvent, frozen=True, tag="cured"):
    pass


class Ticketed(CauseEvent, frozen=True, tag="ticketed"):
    """A ticket was opened on the part that it lies in. One with no such entry is on a good part."""

    ticket: int = 0


class TicketOpened(Command, frozen=True, tag="ticket-open"):
    """The entry has its node and its devices, where none is the whole node."""

    ticket: int
    # Or else a switch, a rack or the storage.
    place: str | None
    text: str


class TicketVisited(Event, frozen=True, tag="ticket-visit"):
    ticket: int
    # The parts that were found broken.
    parts: tuple[Remedy, ...]


class PartFitted(Event, frozen=True, tag="ticket-part"):
    ticket: int
    part: Remedy


class TicketClosed(Event, frozen=True, tag="ticket-close"):
    ticket: int
    # Those that were mended.
    parts: tuple[Remedy, ...]


class AlertFired(Event, frozen=True, tag="alert"):
    alert: str
    job: str | None


class AlertResolved(AlertFired, frozen=True, tag="alert-resolved"):
    pass
