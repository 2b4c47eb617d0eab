"""What sip writes in the journal."""

from npucli.sip.state import DeviceState
from npucli.store.journal import Command, Event


class StateChanged(Event, frozen=True, tag="state"):
    state: DeviceState


class Raised(Event, frozen=True, tag="raised"):
    event: str
    event_id: int | None
    severity: int
    count: int
    # It is told once, and does not stay active.
    is_notice: bool = False


class Recovered(Raised, frozen=True, tag="recovered"):
    pass


class PageRetired(Event, frozen=True, tag="page-retired"):
    pass


class FirmwareProgress(Event, frozen=True, tag="firmware"):
    pass


class Separated(Event, frozen=True, tag="isolated"):
    """An escalation rule has isolated the device."""


class SeparationEnded(Event, frozen=True, tag="released"):
    pass


class PreSeparated(Event, frozen=True, tag="cordoned"):
    """The device takes no new jobs while an event lasts."""


class PreSeparationEnded(Event, frozen=True, tag="uncordoned"):
    pass


class Allocated(Command, frozen=True, tag="alloc"):
    pass


class BufferFreed(Command, frozen=True, tag="free"):
    pass
