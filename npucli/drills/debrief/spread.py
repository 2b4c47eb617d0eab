"""A cluster as the debrief draws it: where the failure began, and how it spread."""

from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct

from npucli.drills.grading.grader import Grader
from npucli.drills.grading.timeline import trouble
from npucli.nodesets import compress
from npucli.world import registry
from npucli.world.events import AlertFired, AlertResolved

# The fault lies in it; it hangs under the fault; it is sound, and its job was hurt; none of these.
Role = Literal["cause", "under", "job", "well"]


class NodeTold(Struct, frozen=True, kw_only=True):
    name: str
    leaf: str
    rack: str
    role: Role
    # When the failure reached it.
    offset_s: float | None
    jobs_before: list[str]
    jobs_after: list[str]
    left_out_of_service: bool


class Wave(Struct, frozen=True):
    offset_s: float
    # A switch, a rack, the storage, or a set of nodes.
    where: str
    what: str


class Spread(Struct, frozen=True, kw_only=True):
    spines: list[str]
    # The switches, racks and storage that were at fault.
    faulty: list[str]
    nodes: list[NodeTold]
    waves: list[Wave]

    @property
    def faulty_and_shared(self) -> list[str]:
        """Those that are drawn beside the spines, and only where they were at fault."""
        return [place for place in self.faulty if place.startswith(("storage", "pod"))]


# When, on which nodes, and what.
_Step = tuple[int, tuple[int, ...], str]
_WELL: tuple[Role, int | None] = ("well", None)


def spread_of(grader: Grader, offset: Callable[[int], float]) -> Spread | None:
    """None for a lone server. `offset` gives a time as seconds from the page."""
    world, real = grader.world, grader.timeline.real
    if world.node_count == 1:
        return None
    steps = [step for job in grader.plan.jobs for step in _job_steps(grader, job.name)]
    reached: dict[int, tuple[Role, int | None]] = {}
    for truth in sorted(real, key=lambda truth: truth.place is not None):
        for node in truth.nodes:
            reached.setdefault(node, ("under" if truth.place else "cause", truth.struck_us))
    for (time_us, nodes, _), is_hurt in sorted(steps):
        for node in nodes if is_hurt else ():
            reached.setdefault(node, ("job", time_us))

    def told(number: int) -> NodeTold:
        node, (role, time_us) = world.node(number), reached.get(number, _WELL)
        return NodeTold(
            name=node.name,
            leaf=world.topology.place_of("leaf", number).name,
            rack=world.topology.place_of("rack", number).name,
            role=role,
            offset_s=None if time_us is None else offset(time_us),
            jobs_before=[job.name for job, nodes in grader.plan.placed_jobs() if number in nodes],
            jobs_after=[job.spec.name for job in registry.live_jobs(world, node)],
            left_out_of_service=not node.takes_jobs,
        )

    waves = [Wave(offset(t.struck_us), grader.timeline.where(t), f"{t.kind} strikes") for t in real]
    waves += [
        Wave(offset(time_us), compress(map(world.name_of, sorted(nodes))), what)
        for time_us, nodes, what in (*_alerts(grader), *(step for step, _ in steps))
    ]
    return Spread(
        spines=[spine.name for spine in world.topology.places("spine", world.node_count)],
        faulty=[truth.place for truth in real if truth.place],
        nodes=list(map(told, range(world.node_count))),
        waves=sorted(waves, key=lambda wave: wave.offset_s),
    )


def _alerts(grader: Grader) -> Iterator[_Step]:
    """Each alert of the nodes under a real fault, when it first fired."""
    first: dict[str, tuple[int, set[int]]] = {}
    for entry in grader.timeline.entries:
        fired = None if entry.is_a(AlertResolved) else entry.read(AlertFired)
        faults = fired and grader.timeline.faults_on([entry.node], entry.devices, entry.time_us)
        if fired and faults and not fired.job and entry.time_us <= grader.hold_from_us:
            first.setdefault(fired.alert, (entry.time_us, set()))[1].add(entry.node)
    for name, (time_us, nodes) in first.items():
        yield time_us, tuple(nodes), f"{name} fires"


def _job_steps(grader: Grader, name: str) -> Iterator[tuple[_Step, bool]]:
    """A job's first trouble on each set of nodes, and its recovery; with whether it was hurt."""
    seen, problem, recovery = set[tuple[int, ...]](), None, None
    for progress, _ in grader.timeline.stretches(name):
        earlier, problem = problem, trouble(progress, grader.rules.min_speed)
        if problem and progress.nodes not in seen:
            seen.add(progress.nodes)
            yield (progress.time_us, progress.nodes, f"{name} {problem}"), True
        elif earlier and not problem:
            recovery = progress.time_us, progress.nodes, f"{name} runs well again"
    if recovery and not problem and recovery[0] <= grader.hold_from_us:
        yield recovery, False
