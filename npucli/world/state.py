"""What the world stores: jobs, hidden causes and leases."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from npucli.catalog.faults import Variant
from npucli.catalog.firmware import Image
from npucli.catalog.topology import Place
from npucli.catalog.versions import DriverRange
from npucli.nodesets import MAX_NODES
from npucli.units import MAX_DURATION_US
from npucli.world.pods import Pod

# `queued` has never had nodes. `stalled` waits in a collective, and will go on or time out.
# `hung` waits for ever.
JobState = Literal["queued", "running", "stalled", "hung", "failed", "killed", "finished"]
LIVE_STATES: tuple[JobState, ...] = ("running", "stalled", "hung")


class Rank(Struct, frozen=True):
    memory_bytes: Annotated[int, Meta(ge=0)]
    load_percent: Annotated[int, Meta(ge=0, le=100)]


class JobSpec(Struct, frozen=True, kw_only=True):
    name: str
    kind: Literal["train", "infer"] = "train"
    # It has a rank on each of these devices, on each of so many nodes.
    devices: tuple[int, ...]
    nodes: Annotated[int, Meta(ge=1, le=MAX_NODES)] = 1
    # On each device. By default, half of it.
    memory_bytes: Annotated[int, Meta(ge=1)] | None = None
    # By default 90 for training and 50 for inference.
    load_percent: Annotated[int, Meta(ge=0, le=100)] | None = None
    steps_per_s: Annotated[float, Meta(ge=1e-6, le=1e6)] = 2.0
    # What the ranks all-reduce at each step. By default, a share of a rank's memory.
    exchange_bytes: Annotated[int, Meta(ge=0, le=1 << 50)] | None = None
    checkpoint_steps: Annotated[int, Meta(ge=1, le=1 << 50)] = 1000
    # How long it stops to write one, and to set up and load one after a restart.
    checkpoint_us: Annotated[int, Meta(ge=0, le=MAX_DURATION_US)] = 0
    restart_us: Annotated[int, Meta(ge=0, le=MAX_DURATION_US)] = 0
    # How often the scheduler starts it again with no new checkpoint in between. By default,
    # 3 times for a job of several nodes that the scheduler has placed, and else never.
    retries: Annotated[int, Meta(ge=0, le=1000)] | None = None
    # What is started again after a failure: all of the job, or only the ranks of the nodes at
    # fault, while the others keep their chips (MindCluster's rescheduling by pod).
    recovery: Literal["job", "node"] = "job"
    # If it keeps dying soon after it starts on the same nodes, the scheduler waits ever longer.
    backs_off: bool = False
    # Where it finishes. By default it never does.
    steps: Annotated[int, Meta(ge=1, le=1 << 50)] | None = None
    # How long a rank waits in a collective.
    timeout_us: Annotated[int, Meta(ge=1)] = 120_000_000
    # Exact figures for each device, in place of `memory_bytes` and `load_percent`.
    ranks: tuple[Rank, ...] = ()

    def with_checkpoints(self, steps_per_s: float) -> float:
        """The mean rate of steps, once the stops for checkpoints are spread over them."""
        stops_s = self.checkpoint_us / 1e6 / self.checkpoint_steps
        return steps_per_s / (1 + steps_per_s * stops_s)


class Placement(Struct, kw_only=True, omit_defaults=True):
    """A job's ranks on one node, as they were when that node last changed."""

    node: int
    # Their process in sip. A live job has none on a node that it has lost, and awaits another.
    process: int | None = None
    # Devices whose rank has died.
    dead_ranks: list[int] = []
    memory_bytes: int = 0
    # Those of the slowest device and the slowest link, as shares of the rated ones.
    speed: float = 1.0
    link_rate: float = 1.0
    # The same for the slowest RoCE port, and for what its leaf's uplinks leave to each port.
    port_share: float = 1.0
    uplink_share: float = 1.0
    # The hidden truth. All that anyone sees of it is the job's own check.
    has_wrong_results: bool = False
    leaks_on: int | None = None
    leak_us: int | None = None
    stuck_on: int | None = None
    mishap_us: int | None = None
    has_hung: bool = False

    @property
    def is_cut_off(self) -> bool:
        return not (self.link_rate and self.port_share and self.uplink_share)

    @property
    def is_at_fault(self) -> bool:
        """Whether these ranks could not go on if all the others did."""
        is_stuck = self.has_hung or self.stuck_on is not None
        return bool(self.dead_ranks) or self.is_cut_off or is_stuck


class Job(Struct, kw_only=True, omit_defaults=True):
    number: int
    spec: JobSpec
    virtual: bool
    state: JobState
    # Where it runs, or last ran.
    placements: list[Placement] = []
    started_us: int
    ended_us: int | None = None
    restarts: int = 0
    # The scheduler starts it again whenever it dies; and why it last found no place for it.
    is_scheduled: bool = False
    obstacle: str = ""
    # Otherwise: the retries that it has had, since the checkpoint of this step.
    retried: int = 0
    retried_from: int = 0
    # Its latest restarts in a row that changed no node, and came soon after the one before.
    loops: int = 0
    is_cancelled: bool = False
    # The nodes that the scheduler may choose from. None is all.
    among: list[int] | None = None
    # When it lost a node that it has yet to make up for, and when its restart is over.
    broken_us: int | None = None
    ready_us: int | None = None
    # With these, Kubernetes places it and starts it again, and its devices differ by node.
    pods: tuple[Pod, ...] = ()

    # It had done `steps` at `since_us`, and has done `steps_per_s` from then on.
    steps: float = 0.0
    since_us: int = 0
    steps_per_s: float = 0.0

    # Its ranks are yet to meet, have failed to, or have formed their group.
    group: Literal["new", "refused", "formed"] = "formed"
    # If only some of its nodes are new to the group, those.
    joining: list[int] = []
    awaits_storage: bool = False
    stalled_us: int | None = None
    retry_us: int | None = None
    due_us: int | None = None
    # When it next repeats a step that has gone wrong, and whether the two results differed.
    check_us: int | None = None
    failed_check: bool = False

    # The last error in its log, which often is not the first; and why it ended.
    error_code: int | None = None
    reason: str | None = None

    @property
    def is_live(self) -> bool:
        return self.state in LIVE_STATES

    @property
    def may_restart(self) -> bool:
        """Whether the scheduler would start it again, if it died now."""
        if self.pods or self.is_scheduled:
            return not self.pods
        retried = self.retried if self.checkpoint_at(self.since_us) == self.retried_from else 0
        return not self.is_cancelled and retried < (self.spec.retries or 0)

    @property
    def keeps_ranks(self) -> bool:
        return self.spec.recovery == "node" and self.may_restart

    @property
    def awaits(self) -> Literal["nodes", "restart"] | None:
        if self.obstacle:
            return "nodes"
        is_dead = self.state in ("failed", "killed") and self.may_restart
        return "restart" if is_dead or self.broken_us is not None or self.ready_us else None

    @property
    def speed(self) -> float:
        """As a share of what it has on sound nodes."""
        return self.steps_per_s / self.spec.with_checkpoints(self.spec.steps_per_s)

    @property
    def nodes(self) -> list[int]:
        return [placement.node for placement in self.placements]

    @property
    def has_wrong_results(self) -> bool:
        return self.is_live and any(each.has_wrong_results for each in self.placements)

    def on(self, node: int) -> Placement:
        return next(placement for placement in self.placements if placement.node == node)

    def devices_on(self, node: int) -> tuple[int, ...]:
        if not self.pods:
            return self.spec.devices
        return tuple(device for pod in self.pods if pod.node == node for device in pod.devices)

    def first_rank_on(self, node: int) -> int:
        place = self.nodes.index(node)
        if not self.pods:
            return place * len(self.spec.devices)
        return sum(len(self.devices_on(earlier)) for earlier in self.nodes[:place])

    @property
    def rank_count(self) -> int:
        return (
            sum(len(pod.devices) for pod in self.pods) or len(self.spec.devices) * self.spec.nodes
        )

    def steps_at(self, time_us: int) -> float:
        steps = self.steps + self.steps_per_s * (time_us - self.since_us) / 1e6
        return min(steps, self.spec.steps or steps)

    def checkpoint_at(self, time_us: int) -> int:
        steps = int(self.steps_at(time_us))
        return steps - steps % self.spec.checkpoint_steps


class Workload(Struct):
    last_job: int = 0
    # The scheduler's jobs that are yet to start, or to start again.
    waiting: list[int] = []


class Roster(Struct):
    """The jobs that are on a node, and the latest that ended there."""

    live: list[int] = []
    ended: list[int] = []


class Cause(Struct, kw_only=True, omit_defaults=True):
    """An injected fault, from when it is armed until it is cured."""

    # Among those of its node.
    number: int
    kind: str
    variant: Variant
    device: int
    # The switch, rack or storage where it lies. The node and the device only file it.
    place: Place | None = None
    count: int
    permanent: bool = False
    address: int | None = None
    core: int | None = None
    # When it next strikes, how often it has, and when it passes by itself.
    strike_us: int | None
    strikes: int = 0
    ends_us: int | None = None
    # That end is a repair's.
    is_mended: bool = False
    # A permanent fault is in the card, which is known by the replacements before it.
    card: int = 0
    # What a cause in the host's software changed, so that it can be undone.
    process: int | None = None
    job: int | None = None
    old_toolkit: DriverRange | None = None
    old_firmware: Image | None = None


class Causes(Struct):
    """A node's index of its causes. Each is a document, which is not read before it is due."""

    # By the cause's number.
    devices: dict[int, int] = {}
    struck: list[int] = []
    last_cause: int = 0


class Afflicted(Struct, omit_defaults=True):
    causes: list[tuple[int, int]] = []
