"""A drill's file. It is data: nothing in it names a program to run."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from npucli.catalog.presets import DeviceEntry
from npucli.catalog.servers import MAX_DEVICES
from npucli.catalog.versions import Version
from npucli.units import DAY, HOUR, MINUTE

FORMAT = 1
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}\Z"

Name = Annotated[str, Meta(min_length=1, max_length=128)]
Prose = Annotated[str, Meta(max_length=10_000)]
Span = Annotated[int, Meta(ge=0, le=30 * DAY)]
DeviceId = Annotated[int, Meta(ge=0, lt=MAX_DEVICES)]
Difficulty = Literal["easy", "medium", "hard"]
Evidence = Literal[
    "info",
    "errors",
    "health",
    "log",
    "jobs",
    "job-logs",
    "kernel-log",
    "device-log",
    "memory",
    "diag",
]
EndState = Literal[
    "device-isolated",
    "device-in-service",
    "node-cordoned",
    "node-in-service",
    "node-off",
    "service-stopped",
    "service-running",
]
Action = Literal[
    "info",
    "errors",
    "health",
    "jobs",
    "job-logs",
    "memory",
    "diag",
    "kill",
    "restart",
    "free",
    "isolate",
    "release",
    "reset",
    "reboot",
    "repair-fan",
    "repair-link",
    "repair-supply",
    "repair-card",
    "fw-load",
    "mask-core",
    "cordon",
    "uncordon",
    "stop-service",
    "start-service",
    "page",
    "wait",
    "drain",
    "describe-node",
    "device-info",
    "fix-exit",
]

ONLY_IN_KUBERNETES = ("drain", "describe-node", "device-info", "fix-exit")


class Site(Struct, frozen=True, kw_only=True):
    """The server: a preset or a server's file, and what differs from it."""

    preset: str = "910b3"
    chip: str | None = None
    devices: Annotated[int, Meta(ge=1, le=MAX_DEVICES)] | None = None
    reset_group: Annotated[int, Meta(ge=1, le=MAX_DEVICES)] | None = None
    driver_version: Version | None = None
    device: Annotated[tuple[DeviceEntry, ...], Meta(max_length=MAX_DEVICES)] | None = None
    # Whether the seed may shift the card ids away from the device ids.
    renumber_cards: bool = True


class JobEntry(Struct, frozen=True, kw_only=True):
    name: Name
    kind: Literal["train", "infer"] = "train"
    # So many devices, which the seed picks; or these.
    ranks: Annotated[int, Meta(ge=1, le=MAX_DEVICES)] | None = None
    devices: Annotated[tuple[DeviceId, ...], Meta(min_length=1)] | None = None
    memory_bytes: Annotated[int, Meta(ge=1)] | None = None
    load_percent: Annotated[int, Meta(ge=0, le=100)] | None = None


class FaultEntry(Struct, frozen=True, kw_only=True):
    # What `npu inject` takes.
    kind: Name
    variant: Name | None = None
    count: Annotated[int, Meta(ge=1, le=1 << 40)] | None = None
    for_us: Annotated[int, Meta(ge=1, le=30 * DAY)] | None = None
    permanent: bool = False
    # Where: on this device, on one of this job's, or with neither on one that has no other fault.
    device: DeviceId | None = None
    job: Name | None = None
    # All faults that name a job meet on one device. This moves one so many ranks on.
    rank_offset: Annotated[int, Meta(ge=0)] = 0
    # When: so long after the incident begins, and later by up to `jitter`.
    after_us: Span = 0
    jitter_us: Span = 0
    # It needs no cure, and excuses no harm.
    decoy: bool = False


class Condition(Struct, frozen=True, kw_only=True):
    """Something that the operator did, or a state that was left. It has one of the two."""

    # A command, by its name in the journal; and text that its entry must hold.
    did: Name | None = None
    containing: Name | None = None
    left: EndState | None = None
    # For the state of a service.
    unit: Name | None = None
    # The fault, counted from 1, whose node and device are meant. For a state it is by default the
    # first real one, and a command may by default be anywhere.
    fault: Annotated[int, Meta(ge=1)] | None = None
    # Shown in the grade.
    why: Prose


Conditions = Annotated[tuple[Condition, ...], Meta(max_length=100)]


class Grading(Struct, frozen=True, kw_only=True):
    # How long service must last once the operator has finished.
    holds_us: Annotated[int, Meta(ge=MINUTE, le=30 * DAY)] = 2 * HOUR
    # The least share of its usual speed at which a job counts as served.
    min_speed: Annotated[float, Meta(gt=0, le=1)] = 0.9
    # The operator must act before a job fails.
    no_crash: bool = False
    # Any one of these, read before the first remedy, counts.
    evidence: Annotated[tuple[Evidence, ...], Meta(min_length=1)] = (
        "info",
        "errors",
        "health",
        "job-logs",
    )
    detect_within_us: Annotated[int, Meta(ge=1)] = 5 * MINUTE
    recover_within_us: Annotated[int, Meta(ge=1)] = 20 * MINUTE
    # None of these may hold, and all of those must.
    harm: Conditions = ()
    require: Conditions = ()


class Step(Struct, frozen=True, kw_only=True):
    do: Action
    why: Prose = ""
    # The fault, counted from 1, whose device and job are meant. By default the first real one.
    fault: Annotated[int, Meta(ge=1)] | None = None
    # For kill, restart and job-logs: another job or process than the fault's.
    job: Name | None = None
    # For wait.
    for_us: Span | None = None
    # For stop-service and start-service.
    unit: Name | None = None


class Kubernetes(Struct, frozen=True, kw_only=True):
    """A drill that has this table runs only under Kubernetes."""

    # The jobs with a disruption budget that allows no eviction.
    budgets: tuple[Name, ...] = ()
    # The jobs whose command ends in `| tee`, so that a crash exits with 0.
    hides_exit: tuple[Name, ...] = ()
    # What others did, from when the incident begins and before the operator comes.
    before: Annotated[tuple[Step, ...], Meta(max_length=2000)] = ()


class Scenario(Struct, frozen=True, kw_only=True):
    format: Annotated[int, Meta(ge=1)] = FORMAT
    name: Annotated[str, Meta(pattern=NAME_PATTERN)]
    title: Prose
    difficulty: Difficulty = "medium"
    source: Prose = ""
    # What the on-call engineer is told, beside the alerts.
    briefing: Prose
    hints: Annotated[tuple[Prose, ...], Meta(max_length=20)] = ()
    lesson: Prose = ""
    # The alert that wakes the operator. By default, the first after a real fault.
    paged_by: Name | None = None
    # A file of changes to the alert rules.
    alerts: str | None = None
    # Up to so many harmless notices on other devices, as the seed has it.
    noise: Annotated[int, Meta(ge=0, le=16)] = 2
    server: Site = Site()
    job: Annotated[tuple[JobEntry, ...], Meta(min_length=1, max_length=256)]
    fault: Annotated[tuple[FaultEntry, ...], Meta(min_length=1, max_length=500)]
    kubernetes: Kubernetes | None = None
    grading: Grading = Grading()
    solution: Annotated[tuple[Step, ...], Meta(max_length=2000)] = ()
