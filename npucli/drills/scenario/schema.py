"""A drill's file. It is data: nothing in it names a program to run."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from npucli.catalog.presets import DeviceEntry
from npucli.catalog.servers import MAX_DEVICES
from npucli.catalog.topology import Topology
from npucli.catalog.versions import Version
from npucli.units import DAY, HOUR, MINUTE

FORMAT = 1
MAX_DRILL_NODES = 256
# One on each device of so many usual nodes.
MAX_JOBS = 8 * MAX_DRILL_NODES
MAX_ANSWERS = 4
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}\Z"

Name = Annotated[str, Meta(min_length=1, max_length=128)]
Prose = Annotated[str, Meta(max_length=10_000)]
Span = Annotated[int, Meta(ge=0, le=30 * DAY)]
DeviceId = Annotated[int, Meta(ge=0, lt=MAX_DEVICES)]
NodeCount = Annotated[int, Meta(ge=1, le=MAX_DRILL_NODES)]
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
    "fabric",
    "tickets",
]
# Options of hccn_tool.
PortQuery = Literal["ip", "link_stat", "lldp", "mtu", "netdetect", "optical", "stat", "tls"]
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
    "nodes",
    "fabric",
    "diag-nodes",
    "kernel-log",
    "port",
    "ticket",
    "repair-optic",
    "repair-board",
    "repair-switch",
    "repair-cooling",
    "repair-power",
    "repair-storage",
    "balance",
    "set-port",
    "set-rank-table",
    "set-toolkit",
    "set-driver",
    "clean",
    "restart-service",
]

ONLY_IN_KUBERNETES = ("describe-node", "device-info", "fix-exit")


class Site(Struct, frozen=True, kw_only=True):
    """The server: a preset or a server's file, and what differs from it. Or a whole cluster."""

    # A shipped cluster, or a cluster's file. It goes without the keys that describe a server.
    cluster: str | None = None
    nodes: NodeCount = 1
    fabric: Topology | None = None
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
    # So many nodes to itself, and by default all of their devices.
    nodes: NodeCount | None = None
    # On each node: so many devices, which the seed picks; or these.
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
    # A fault of a node, a switch or a rack lies in the one that this device belongs to.
    device: DeviceId | None = None
    # In a cluster: on this node, or on the first that has no job.
    node: Name | None = None
    spare: bool = False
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
    # How many of the real faults an answer must name.
    causes: Annotated[int, Meta(ge=1, le=MAX_ANSWERS)] = 1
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
    # For the steps on a service.
    unit: Name | None = None
    # For port.
    query: PortQuery | None = None
    # For diag-nodes.
    level: Annotated[int, Meta(ge=1, le=3)] | None = None


class Tickets(Struct, frozen=True, kw_only=True):
    """How long a technician takes to come, and by part what the shelves hold."""

    delay_us: Annotated[int, Meta(ge=1, le=30 * DAY)] | None = None
    stock: dict[str, Annotated[int, Meta(ge=0, le=1_000_000)]] = {}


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
    # Or a person does, so long after the incident begins.
    paged_after_us: Span | None = None
    # A file of changes to the alert rules.
    alerts: str | None = None
    # Up to so many harmless notices on other devices, as the seed has it.
    noise: Annotated[int, Meta(ge=0, le=16)] = 2
    server: Site = Site()
    job: Annotated[tuple[JobEntry, ...], Meta(min_length=1, max_length=MAX_JOBS)]
    fault: Annotated[tuple[FaultEntry, ...], Meta(min_length=1, max_length=500)]
    kubernetes: Kubernetes | None = None
    tickets: Tickets | None = None
    grading: Grading = Grading()
    solution: Annotated[tuple[Step, ...], Meta(max_length=2000)] = ()
