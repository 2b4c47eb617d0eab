"""What the journal says that a caller did. Grading, logs and the faces read these."""

from npucli.catalog.effects import Remedy
from npucli.node.state import Part

# These two are apart, so that `npu alloc` and `npu free` need not make all of the classes here.
from npucli.sip.events import Allocated as Allocated
from npucli.sip.events import BufferFreed as BufferFreed
from npucli.store.journal import Command


class ContextOpened(Command, frozen=True, tag="context-open"):
    pass


class Ran(Command, frozen=True, tag="run"):
    pass


class ClockAdvanced(Command, frozen=True, tag="clock-advance"):
    pass


class ClockSet(Command, frozen=True, tag="clock-set"):
    pass


class SnapshotRestored(Command, frozen=True, tag="snapshot-restore"):
    pass


class ErrorsCleared(Command, frozen=True, tag="errors-clear"):
    log: bool
    ecc: bool


class Diagnosed(Command, frozen=True, tag="diag"):
    level: int


class FirmwareLoaded(Command, frozen=True, tag="fw-load"):
    version: str


class FirmwareRolledBack(FirmwareLoaded, frozen=True, tag="fw-rollback"):
    pass


class FirmwareStaged(FirmwareLoaded, frozen=True, tag="fw-stage"):
    pass


class JobStarted(Command, frozen=True, tag="job-start"):
    job: str


class JobKilled(Command, frozen=True, tag="job-kill"):
    job: str
    # The state that it was in. None is a process that was no job.
    state: str | None


class JobRestarted(JobKilled, frozen=True, tag="job-restart"):
    pass


class PodEvicted(JobKilled, frozen=True, tag="pod-evict"):
    """Through Kubernetes' eviction, which heeds disruption budgets."""


class ClusterChanged(Command, frozen=True, tag="kubernetes"):
    """A request to the API server, in a drill. The entry's message names the object."""

    verb: str
    resource: str


class Reset(Command, frozen=True, tag="reset"):
    # The entry's devices are all that reset with these.
    asked: tuple[int, ...]
    force: bool


class Rebooted(Command, frozen=True, tag="reboot"):
    pass


class Closed(Command, frozen=True, tag="close"):
    force: bool


class Isolated(Command, frozen=True, tag="isolate"):
    pass


class Released(Command, frozen=True, tag="release"):
    pass


class Repaired(Command, frozen=True, tag="repair"):
    part: Part
    force: bool


class WorkedOn(Command, frozen=True, tag="work"):
    """A remedy for a whole node, or for the switch, rack or storage that is the `place`."""

    remedy: Remedy
    place: str | None = None


class DiskCleaned(Command, frozen=True, tag="clean"):
    pass


class SettingChanged(Command, frozen=True, tag="set"):
    setting: str
    value: str


class Cordoned(Command, frozen=True, tag="cordon"):
    pass


class Drained(Command, frozen=True, tag="drain"):
    pass


class Uncordoned(Command, frozen=True, tag="uncordon"):
    pass


class PoweredOff(Command, frozen=True, tag="power-off"):
    pass


class PoweredOn(Command, frozen=True, tag="power-on"):
    pass


class ServiceStarted(Command, frozen=True, tag="service-start"):
    unit: str


class ServiceStopped(ServiceStarted, frozen=True, tag="service-stop"):
    pass


class ServiceRestarted(ServiceStarted, frozen=True, tag="service-restart"):
    pass


class ServiceEnabled(ServiceStarted, frozen=True, tag="service-enable"):
    pass


class ServiceDisabled(ServiceStarted, frozen=True, tag="service-disable"):
    pass


class DriverLoaded(Command, frozen=True, tag="driver-load"):
    pass


class DriverUnloaded(Command, frozen=True, tag="driver-unload"):
    pass


class PortConfigured(Command, frozen=True, tag="port-set"):
    values: dict[str, str]


class PortShut(Command, frozen=True, tag="port-down"):
    pass


class PortOpened(Command, frozen=True, tag="port-up"):
    pass


class SliceCreated(Command, frozen=True, tag="vnpu-create"):
    id: int
    template: str


class SliceDestroyed(SliceCreated, frozen=True, tag="vnpu-destroy"):
    pass


class DeskSet(Command, frozen=True, tag="ticket-set"):
    pass


class Logged(Command, frozen=True, tag="logger"):
    """A line that a script put in the system log. It is the entry's message."""

    sender: str


class WebhookCalled(Command, frozen=True, tag="webhook"):
    url: str
    body: str


class NotSimulated(Command, frozen=True, tag="not-simulated"):
    command: str
