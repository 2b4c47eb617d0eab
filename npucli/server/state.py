"""What the server layer stores: jobs, hidden causes and repairs under way."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from npucli.catalog.faults import Variant
from npucli.catalog.firmware import Image
from npucli.catalog.versions import DriverRange
from npucli.server.clock import HostTime

# `stalled` waits in a collective, and will go on or time out. `hung` waits for ever.
JobState = Literal["running", "stalled", "hung", "failed", "killed", "finished"]
LIVE_STATES: tuple[JobState, ...] = ("running", "stalled", "hung")
Part = Literal["fan", "link", "supply", "card"]


class Rank(Struct, frozen=True):
    memory_bytes: Annotated[int, Meta(ge=0)]
    load_percent: Annotated[int, Meta(ge=0, le=100)]


class JobSpec(Struct, frozen=True, kw_only=True):
    name: str
    kind: Literal["train", "infer"] = "train"
    devices: tuple[int, ...]
    # On each device. By default, half of it.
    memory_bytes: Annotated[int, Meta(ge=1)] | None = None
    # By default 90 for training and 50 for inference.
    load_percent: Annotated[int, Meta(ge=0, le=100)] | None = None
    steps_per_s: Annotated[float, Meta(ge=1e-6, le=1e6)] = 2.0
    checkpoint_steps: Annotated[int, Meta(ge=1, le=1 << 50)] = 1000
    # Where it finishes. By default it never does.
    steps: Annotated[int, Meta(ge=1, le=1 << 50)] | None = None
    # How long a rank waits in a collective.
    timeout_us: Annotated[int, Meta(ge=1)] = 120_000_000
    # Exact figures for each device, in place of `memory_bytes` and `load_percent`.
    ranks: tuple[Rank, ...] = ()


class Job(Struct, kw_only=True, omit_defaults=True):
    number: int
    spec: JobSpec
    virtual: bool
    state: JobState
    # Its process in sip, while it is live.
    process: int | None = None
    started_us: int
    ended_us: int | None = None
    restarts: int = 0

    # It had done `steps` at `since_us`, and has done `steps_per_s` from then on.
    steps: float = 0.0
    since_us: int = 0
    steps_per_s: float = 0.0

    stalled_us: int | None = None
    # Devices whose rank has died.
    dead_ranks: list[int] = []
    retry_us: int | None = None
    leaks_on: int | None = None
    leak_us: int | None = None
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

    def steps_at(self, time_us: int) -> float:
        steps = self.steps + self.steps_per_s * (time_us - self.since_us) / 1e6
        return min(steps, self.spec.steps or steps)

    def checkpoint_at(self, time_us: int) -> int:
        steps = int(self.steps_at(time_us))
        return steps - steps % self.spec.checkpoint_steps


class Workload(Struct):
    jobs: list[Job] = []
    last_job: int = 0


class Cause(Struct, kw_only=True, omit_defaults=True):
    """An injected fault, from when it is armed until it is cured."""

    number: int
    kind: str
    variant: Variant
    device: int
    count: int
    permanent: bool = False
    address: int | None = None
    core: int | None = None
    # When it next strikes, how often it has, and when it passes by itself.
    strike_us: int | None
    strikes: int = 0
    ends_us: int | None = None
    # A permanent fault is in the card, which is known by the replacements before it.
    card: int = 0
    # What a cause in the host's software changed, so that it can be undone.
    process: int | None = None
    job: int | None = None
    old_toolkit: DriverRange | None = None
    old_firmware: Image | None = None


class Causes(Struct):
    causes: list[Cause] = []
    last_cause: int = 0


class Lease(Struct, frozen=True):
    """It runs on wall time: like a process's death, its end is an input from outside."""

    name: str
    renewed: HostTime
    ttl_us: int

    @property
    def has_lapsed(self) -> bool:
        return HostTime.now().since(self.renewed) > self.ttl_us


class Leases(Struct):
    held: dict[str, Lease] = {}


class Repair(Struct, frozen=True):
    part: Part
    device: int
    due_us: int


class Workshop(Struct):
    repairs: list[Repair] = []
    # By device, when its link was last reseated.
    reseated_us: dict[int, int] = {}
    # If set, no reset, reboot or repair takes longer.
    longest_us: int | None = None
