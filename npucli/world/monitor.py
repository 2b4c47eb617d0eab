"""What a monitored world stores: its alerts, and the record that a drill is graded from."""

from typing import Literal

from msgspec import Struct

from npucli.catalog.alerts import Rules, Severity, load_rules
from npucli.driver.heat import Heat
from npucli.store.documents import WORLD
from npucli.world.state import JobState
from npucli.world.world import MONITOR_DOCUMENT, World

_RULES_DOCUMENT = "alert-rules"


class Alert(Struct, kw_only=True):
    """A rule whose condition holds, for a node, a device or a job. It is pending at first."""

    name: str
    severity: Severity
    node: int = 0
    device: int | None = None
    job: str | None = None
    # The event, for a rule that gives each its own alert.
    code: int | None = None
    summary: str
    next_step: str = ""
    fires_us: int
    # Given when it fires, in order of firing.
    number: int | None = None


class Read(Struct, frozen=True, kw_only=True, tag="read"):
    """Somebody looked."""

    time_us: int
    # The journal's last entry then, which orders it among the commands of one instant.
    after_entry: int
    operation: str
    # None is all of them.
    nodes: tuple[int, ...] | None = None
    devices: tuple[int, ...] | None
    actor: str | None


class Course(Struct, frozen=True, kw_only=True, tag="sensors"):
    """A device's readings from a time until its next Course."""

    time_us: int = 0
    node: int = 0
    device: int
    # None while it does not answer.
    heat: Heat | None
    power_w: float | None
    used_bytes: int


class Progress(Struct, frozen=True, kw_only=True, tag="job"):
    """How a job does from a time until its next Progress."""

    time_us: int = 0
    step: float = 0.0
    name: str
    state: JobState
    nodes: tuple[int, ...] = (0,)
    devices: tuple[int, ...]
    restarts: int
    # As a share of its nominal speed.
    speed: float
    is_corrupt: bool
    is_leaking: bool
    awaits: Literal["nodes", "restart"] | None = None


class Service(Struct, frozen=True, kw_only=True, tag="service"):
    """A node has gone out of service, where not all of its devices take jobs, or come back."""

    time_us: int
    node: int
    is_out: bool


class Noted(Struct, omit_defaults=True):
    """What was last recorded of a job or of a node, without its time."""

    progress: Progress | None = None
    is_out: bool = False


Observation = Read | Course | Progress | Service


class Monitor(Struct, kw_only=True):
    # Several people share the clock, so none of them may move it.
    is_live: bool = False
    # Operators get what a real node gives: no verdict, no advice, and only real labels.
    real_tools: bool = False
    alerts: list[Alert] = []
    last_alert: int = 0
    # A query takes this long, so that a script's wait loop ends.
    query_us: int = 0


def set_rules(world: World, rules: Rules) -> None:
    """Once, before the world is first judged."""
    world.documents.put(WORLD, _RULES_DOCUMENT, rules)


def rules_of(world: World) -> Rules:
    if not world.documents.has(WORLD, _RULES_DOCUMENT):
        set_rules(world, load_rules())
    return world.documents.constant(WORLD, _RULES_DOCUMENT, Rules)


def monitor(world: World) -> Monitor:
    assert world.is_monitored
    return world.documents.get(WORLD, MONITOR_DOCUMENT, Monitor)
