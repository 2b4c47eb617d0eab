"""A cluster's scheduler: it queues, places and restarts jobs, and cannot tell a hung one."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice

from npucli.catalog.runtime_codes import MEMORY_ALLOCATION, describe_acl
from npucli.errors import NotReady, NpuError
from npucli.node.node import Node
from npucli.sip import admission
from npucli.store.nodes import NodeRow
from npucli.text import counted, ranges
from npucli.units import MINUTE, SECOND, format_size
from npucli.world import jobs, registry
from npucli.world.events import JobError, JobNote
from npucli.world.state import Job, JobSpec
from npucli.world.world import World

# Ours.
RESTART_AFTER_US = 60 * SECOND
# A run that is shorter is part of a crash loop, in which that wait grows to about eight hours.
_SHORT_RUN_US = 30 * MINUTE
_DOUBLINGS = 9
# As Volcano's maxRetry.
DEFAULT_RETRIES = 3


def free_nodes(world: World, spec: JobSpec, among: list[int] | None = None) -> dict[str, list[int]]:
    """By chip, the nodes on which a job's devices are all free. No node is loaded for this."""
    by_chip: dict[str, list[int]] = {}
    wanted = {*spec.devices}
    for row in world.rows_with_room() if among is None else world.rows(among):
        if row.summary.schedulable and wanted.issubset(row.summary.free_devices):
            by_chip.setdefault(row.summary.chip, []).append(row.number)
    return by_chip


def choose(
    world: World, spec: JobSpec, free: list[int], wanted: int, beside: Collection[int] = ()
) -> list[int] | None:
    """So many of the free nodes that are fit for a job, under as few leaves as can be."""
    if len(free) < wanted:
        return None
    order = world.topology.packed(free, wanted, beside)
    chosen = sorted(islice((n for n in order if not _node_obstacle(world.node(n), spec)), wanted))
    return chosen if len(chosen) == wanted else None


def place(
    world: World, spec: JobSpec, among: list[int] | None, reserved: Collection[int] = ()
) -> list[int] | None:
    """The nodes for a new job, all of one chip, if there are enough."""
    every = (
        [n for n in free if n not in reserved] for free in free_nodes(world, spec, among).values()
    )
    return next(filter(None, (choose(world, spec, free, spec.nodes) for free in every)), None)


def with_spares(world: World, job: Job) -> list[int]:
    """A job's nodes, with spares for those that take no jobs, if the scheduler may move it."""
    closed = [number for number in job.nodes if not world.node(number).takes_jobs]
    if not (closed and job.spec.nodes > 1 and (job.spec.retries or job.is_scheduled)):
        return job.nodes
    chip = world.node(job.nodes[0]).definition.chip.name
    free = {*free_nodes(world, job.spec, job.among).get(chip, ())} - {*job.nodes}
    spares = choose(world, job.spec, [*free], len(closed), {*job.nodes} - {*closed})
    swaps = dict(zip(closed, spares or (), strict=False))
    return [swaps.get(number, number) for number in job.nodes]


def shortage(spec: JobSpec) -> str:
    devices, nodes = ranges(list(spec.devices)), counted(spec.nodes, "node")
    return f"{spec.name} needs device {devices} free on {nodes} of one kind."


def require_possible(world: World, spec: JobSpec, among: list[int] | None) -> None:
    """Refuse a job that would wait for ever, even among idle and sound nodes."""
    kinds: dict[int, list[NodeRow]] = {}
    for row in world.rows(among):
        kinds.setdefault(row.group, []).append(row)
    by_chip: Counter[str] = Counter()
    for rows in kinds.values():
        node = world.node(rows[0].number)
        room = {s.id: s.memory_bytes - s.system_memory_bytes for s in node.definition.slots}
        if all(d in room and jobs.rank_bytes(node, spec, d) <= room[d] for d in spec.devices):
            by_chip[node.definition.chip.name] += len(rows)
    if (most := max(by_chip.values(), default=0)) < spec.nodes:
        message = f"{shortage(spec)} Only {most} could ever hold it."
        raise NotReady("no_nodes", message, "See `npu nodes`, and ask for fewer, or less memory.")


def restart_due_us(job: Job) -> int | None:
    if job.state == "queued":
        return job.started_us
    is_dead = job.state in ("failed", "killed") and job.may_restart
    down_us = job.ended_us if is_dead else job.broken_us
    doublings = max(0, job.loops - DEFAULT_RETRIES) if job.spec.backs_off else 0
    return None if down_us is None else down_us + (RESTART_AFTER_US << min(doublings, _DOUBLINGS))


def update(world: World, touched_jobs: Collection[int], touched_nodes: Collection[int]) -> None:
    """Start the jobs that are due, oldest first. A later one may take what that leaves.

    Until a dead job is due, its nodes are kept for it.
    One that finds no place is tried again when one of its own nodes changes, or one with room.
    """
    workload = registry.workload(world)
    waiting, workload.waiting = {*workload.waiting}, []
    rows = world.rows(list(touched_nodes)) if waiting and world.node_count > 1 else []
    has_room = any(row.summary.schedulable and row.summary.free_devices for row in rows)
    reserved: set[int] = set()
    for number in sorted(n for n in waiting.union(touched_jobs) if registry.has_job(world, n)):
        job = registry.job(world, number)
        if (due_us := restart_due_us(job)) is None:
            continue
        if due_us > world.now_us:
            workload.waiting.append(number)
            reserved.update(job.nodes if job.spec.nodes > 1 and not job.is_live else ())
        elif job.obstacle and not has_room and not any(n in touched_nodes for n in job.nodes):
            workload.waiting.append(number)
        elif obstacle := _start(world, job, reserved):
            workload.waiting.append(number)
            has_room = has_room or not job.obstacle
            if obstacle != job.obstacle:
                level = JobError if job.placements else JobNote
                jobs.log(world, job, level, f"the scheduler finds no place for it: {obstacle}")
            job.obstacle = obstacle
        elif not job.virtual:
            world.wanted_stand_ins.append(job.spec.name)
    _break_deadlock(world, [registry.job(world, number) for number in workload.waiting])


def _break_deadlock(world: World, waiting: list[Job]) -> None:
    """Of several jobs that each hold nodes and lack others, the youngest gives its own up."""
    holding = [job for job in waiting if job.is_live and job.obstacle]
    if len(holding) > 1 and not world.touched_nodes:
        jobs.fail(world, holding[-1], "the scheduler gave its nodes to an older job")


def _start(world: World, job: Job, reserved: set[int]) -> str:
    """Start a job, with spares for what is unfit; or say why that cannot be done."""
    if not job.placements:
        if chosen := place(world, job.spec, job.among, reserved):
            jobs.launch(world, job, chosen)
        return "" if chosen else shortage(job.spec)
    spec, first = job.spec, world.node(job.nodes[0])
    own = [placement.node for placement in job.placements if placement.process is None]
    by_chip = free_nodes(world, spec, job.among) if world.node_count > 1 else {}
    free = {*by_chip.get(first.definition.chip.name, ())} - reserved
    if spec.nodes > 1 and len(gone := _gone(world, job, own)) > len(free - {*own}):
        return f"it lacks {counted(len(gone), 'node')}, and too few are spare."
    unfit = {n: why for n in own if (why := _own_obstacle(world, job, world.node(n)))}
    nodes, devices = own, _with_spare_devices(world, job) if unfit else list(spec.devices)
    if devices is None:
        kept = [number for number in job.nodes if number not in unfit]
        spares = choose(world, spec, [*free - {*job.nodes}], len(unfit), kept)
        if spares is None:
            number, why = next(iter(unfit.items()))
            return f"{world.name_of(number)}: {why}" if world.node_count > 1 else why
        swaps = dict(zip(unfit, spares, strict=True))
        nodes = [swaps.get(number, number) for number in own]
    ran_us = (job.broken_us or job.ended_us or 0) - job.started_us - spec.restart_us
    job.loops = job.loops + 1 if not unfit and ran_us < _SHORT_RUN_US else 0
    step = job.checkpoint_at(world.now_us)
    job.retried, job.retried_from = 1 + job.retried * (step == job.retried_from), step
    jobs.log(world, job, JobNote, "the scheduler is starting it again")
    if job.is_live:
        jobs.resume(world, job, nodes)
    else:
        jobs.restart(world, job, nodes, devices)
    return ""


def _gone(world: World, job: Job, own: list[int]) -> list[int]:
    """The nodes of a job that are plainly unfit for it, which is quick to see."""
    return [
        row.number
        for row in world.rows(own)
        if not row.summary.schedulable or _is_taken(world, job, world.node(row.number))
    ]


def _is_taken(world: World, job: Job, node: Node) -> bool:
    """Whether another job has moved onto a job's devices since it left them."""
    left_us, devices = job.broken_us or job.ended_us or 0, {*job.spec.devices}
    return job.spec.nodes > 1 and any(
        other.started_us >= left_us and devices.intersection(other.devices_on(node.number))
        for other in registry.live_jobs(world, node)
    )


def _own_obstacle(world: World, job: Job, node: Node) -> str | None:
    is_taken = _is_taken(world, job, node)
    return "another job has it now." if is_taken else _node_obstacle(node, job.spec)


def _with_spare_devices(world: World, job: Job) -> list[int] | None:
    """A job of one node stays there, if other devices can stand in for those that are unfit."""
    spec, node = job.spec, world.node(job.nodes[0])
    if spec.nodes > 1 or node.chassis.cordon or node.system.missing_for_jobs:
        return None
    spares, devices = _spare_devices(world, node, spec), []
    for own in spec.devices:
        if (device := next(spares, None) if _obstacle(node, spec, own) else own) is None:
            return None
        devices.append(device)
    return devices if devices != list(spec.devices) else None


def _spare_devices(world: World, node: Node, spec: JobSpec) -> Iterator[int]:
    taken = {device for other in registry.live_jobs(world, node) for device in other.spec.devices}
    taken.update(spec.devices)
    for device, record in enumerate(node.sip.devices):
        if record.state == "ready" and device not in taken and not _obstacle(node, spec, device):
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
