"""A cluster's scheduler: it places jobs and restarts dead ones, and cannot tell a hung one."""

from collections.abc import Collection, Iterator
from itertools import islice

from npucli.catalog.runtime_codes import MEMORY_ALLOCATION, describe_acl
from npucli.errors import NotReady, NpuError
from npucli.node.node import Node
from npucli.sip import admission
from npucli.text import counted, ranges
from npucli.units import SECOND, format_size
from npucli.world import jobs, registry
from npucli.world.events import JobError, JobNote
from npucli.world.state import Job, JobSpec
from npucli.world.world import World

# Ours.
RESTART_AFTER_US = 60 * SECOND


def free_nodes(world: World, spec: JobSpec, among: list[int] | None = None) -> dict[str, list[int]]:
    """By chip, the nodes on which a job's devices are all free. No node is loaded for this."""
    by_chip: dict[str, list[int]] = {}
    for row in world.rows(among):
        if row.summary.schedulable and {*spec.devices} <= {*row.summary.free_devices}:
            by_chip.setdefault(row.summary.chip, []).append(row.number)
    return by_chip


def choose(
    world: World, spec: JobSpec, free: list[int], wanted: int, beside: Collection[int] = ()
) -> list[int]:
    """Up to so many of the free nodes that are fit for a job, under as few leaves as can be."""
    order = world.topology.packed(free, wanted, beside)
    return sorted(islice((n for n in order if not _node_obstacle(world.node(n), spec)), wanted))


def place(world: World, spec: JobSpec, among: list[int] | None) -> list[int]:
    """The nodes for a new job, all of one chip."""
    most = 0
    for free in free_nodes(world, spec, among).values():
        if len(chosen := choose(world, spec, free, spec.nodes)) == spec.nodes:
            return chosen
        most = max(most, len(chosen))
    message = (
        f"{spec.name} needs device {ranges(list(spec.devices))} free on"
        f" {counted(spec.nodes, 'node')} of one kind, and finds {most}."
    )
    raise NotReady("no_nodes", message, "See `npu nodes`, and ask for fewer or end a job.")


def restart_due_us(job: Job) -> int | None:
    is_dead = job.is_scheduled and not job.pods and job.state in ("failed", "killed")
    return (job.ended_us or 0) + RESTART_AFTER_US if is_dead else None


def update(world: World, touched: Collection[int]) -> None:
    """Start the jobs that are due. One that finds no place is tried whenever anything changes."""
    workload = registry.workload(world)
    numbers, workload.waiting = sorted({*workload.waiting, *touched}), []
    for job in (registry.job(world, n) for n in numbers if registry.has_job(world, n)):
        due_us = restart_due_us(job)
        if due_us is None or due_us > world.now_us:
            continue
        if obstacle := _restart(world, job):
            workload.waiting.append(job.number)
            if obstacle != job.obstacle:
                jobs.log(world, job, JobError, f"the scheduler finds no place for it: {obstacle}")
        job.obstacle = obstacle


def _restart(world: World, job: Job) -> str:
    """Start a job again, with spares for what is unfit; or say why that cannot be done."""
    spec, first = job.spec, world.node(job.nodes[0])
    unfit = {n: why for n in job.nodes if (why := _node_obstacle(world.node(n), spec))}
    nodes: list[int | None] = [*job.nodes]
    devices: list[int | None] = [*spec.devices]
    if unfit and spec.nodes == 1 and not first.chassis.cordon:
        spares = _spare_devices(world, first, spec)
        devices = [next(spares, None) if _obstacle(first, spec, d) else d for d in spec.devices]
    if unfit and (None in devices or devices == [*spec.devices]):
        free = {*free_nodes(world, spec).get(first.definition.chip.name, ())} - {*job.nodes}
        kept = [number for number in job.nodes if number not in unfit]
        spares, devices = iter(choose(world, spec, [*free], len(unfit), kept)), [*spec.devices]
        nodes = [next(spares, None) if number in unfit else number for number in job.nodes]
    if None in nodes:
        number, why = next(iter(unfit.items()))
        return f"{world.name_of(number)}: {why}" if world.node_count > 1 else why
    jobs.log(world, job, JobNote, "the scheduler is starting it again")
    jobs.restart(world, job, _given(nodes), _given(devices))
    if not job.virtual:
        world.wanted_stand_ins.append(spec.name)
    return ""


def _given(numbers: list[int | None]) -> list[int]:
    return [number for number in numbers if number is not None]


def _spare_devices(world: World, node: Node, spec: JobSpec) -> Iterator[int]:
    taken = {device for other in registry.live_jobs(world, node) for device in other.spec.devices}
    for device in node.select(None):
        if device not in (*taken, *spec.devices) and not _obstacle(node, spec, device):
            yield device


def _node_obstacle(node: Node, spec: JobSpec) -> str | None:
    try:
        jobs.require_open(node)
    except NpuError as error:
        return error.message
    return next(filter(None, (_obstacle(node, spec, device) for device in spec.devices)), None)


def _obstacle(node: Node, spec: JobSpec, device: int) -> str | None:
    if refusal := admission.job_refusal(node.sip, device):
        return refusal
    size = jobs.rank_bytes(node, spec, device)
    if jobs.segments(node, size, device) is None:
        failure = f"EL0004: failed to allocate {format_size(size)} on device {device}"
        return f"{failure}: {describe_acl(MEMORY_ALLOCATION)}."
    return None
