"""A job's life: starting it on its nodes, ending it, and its log."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from npucli.driver import defects
from npucli.errors import BadInput, NotReady, NpuError, OutOfMemory
from npucli.host.processes import HostProcess
from npucli.node.node import Node
from npucli.nodesets import compress
from npucli.sip import admission, polling
from npucli.sip.memory import reserved_size
from npucli.sip.state import Process
from npucli.store.documents import WORLD
from npucli.text import counted
from npucli.world import registry
from npucli.world.events import JobError, JobLine, JobNote, ProcessEnded
from npucli.world.pods import Pod
from npucli.world.state import Job, JobSpec, JobState, Placement
from npucli.world.world import World

# On each node.
MAX_LIVE_JOBS = 1024
# In the whole world.
MAX_WAITING_JOBS = 10_000

# These figures are ours.
_LOAD_PERCENT = {"train": 90, "infer": 50}
_SEGMENTS = 8

# A node's number and a device of it.
RankAt = tuple[int, int]


def log(
    world: World,
    job: Job,
    level: type[JobLine],
    message: str,
    at: RankAt | None = None,
    **more: Any,
) -> None:
    """Write a line of one rank's log, or of the whole job's."""
    node, devices, rank = (
        job.placements[0].node if job.placements else WORLD,
        job.spec.devices,
        None,
    )
    if at:
        rank = job.first_rank_on(at[0]) + job.devices_on(at[0]).index(at[1])
        node, devices = at[0], (at[1],)
    line = level(job.spec.name, rank, **more)
    world.journal.append(world.now_us, line, node, devices, message, job=job.number)


def log_survivors(
    world: World, job: Job, message: str, code: int | None = None, gone: int | None = None
) -> None:
    """Have every rank that lives report an error. In a large job, a node's share one entry."""
    first = 0
    for placement in job.placements:
        node, devices = placement.node, job.devices_on(placement.node)
        alive = {first + n: d for n, d in enumerate(devices) if d not in placement.dead_ranks}
        first += len(devices)
        if job.spec.nodes == 1:
            for device in alive.values():
                log(world, job, JobError, message, (node, device), code=code)
        elif alive and placement.process is not None and node != gone:
            line = JobError(job.spec.name, min(alive), ranks=tuple(alive), code=code)
            world.journal.append(world.now_us, line, node, alive.values(), message, job=job.number)


def interruption(job: Job) -> dict[str, Any]:
    """What the journal says when an operator stops a job. A drill asks whether it was running."""
    where = {"interrupted_on": job.spec.devices, "interrupted_nodes": job.nodes}
    return where if job.state == "running" else {}


def load_percent(spec: JobSpec) -> int:
    return _LOAD_PERCENT[spec.kind] if spec.load_percent is None else spec.load_percent


def rank_bytes(node: Node, spec: JobSpec, device: int) -> int:
    if spec.ranks and device in spec.devices:
        return spec.ranks[spec.devices.index(device)].memory_bytes
    return spec.memory_bytes or node.definition.slots[device].memory_bytes // 2


def segments(node: Node, size_bytes: int, device: int) -> list[int] | None:
    """The buffers that a rank's memory fits in, if it does: one, or several around a bad page."""
    memory = node.sip.memory
    if reserved_size(size_bytes) <= memory.largest_free_bytes(device):
        return [size_bytes]
    piece = reserved_size(-(-size_bytes // _SEGMENTS))
    holes = (block.size for block in memory.blocks.of_device(device) if block.kind == "free")
    return [piece] * _SEGMENTS if sum(hole // piece for hole in holes) >= _SEGMENTS else None


def require_open(node: Node) -> None:
    if (reason := node.chassis.cordon) is not None:
        hint = f"Use another node, or run `npu nodes uncordon --node {node.name}`."
        raise NotReady("node_cordoned", f"{node.name} is cordoned: {reason}.", hint)
    if unit := node.system.missing_for_jobs:
        hint = f"Start it there: `systemctl start {unit}` in `npu shell`."
        raise NotReady("service_stopped", f"{node.name}'s {unit} is stopped.", hint)
    if len(registry.roster(node).live) >= MAX_LIVE_JOBS:
        message = f"A node runs at most {MAX_LIVE_JOBS} jobs."
        raise BadInput("too_many_jobs", message, "End one with `npu job kill`.")


def start(
    world: World,
    spec: JobSpec,
    nodes: Sequence[int],
    host: HostProcess | None = None,
    pods: tuple[Pod, ...] = (),
) -> Job:
    """`host` is the real process that stands for the ranks on the first node."""
    job = _new(world, spec, virtual=host is None)
    job.pods = pods
    launch(world, job, nodes, host)
    registry.add_job(world, job)
    return job


def enqueue(world: World, spec: JobSpec, *, virtual: bool) -> Job:
    """Leave a job to the scheduler, which starts it once there are nodes for all of its ranks."""
    if len(registry.workload(world).waiting) >= MAX_WAITING_JOBS:
        message = f"At most {MAX_WAITING_JOBS} jobs wait for nodes."
        raise BadInput("too_many_jobs", message, "End one with `npu job kill`.")
    job = _new(world, spec, virtual=virtual)
    registry.add_job(world, job)
    world.touched_jobs.add(job.number)
    return job


def _new(world: World, spec: JobSpec, *, virtual: bool) -> Job:
    earlier = registry.job_named(world, spec.name)
    if earlier and (earlier.is_live or earlier.state == "queued"):
        hint = "Choose another name, or use `npu job restart`."
        raise BadInput("name_taken", f"A job named {spec.name!r} is already live.", hint)
    workload = registry.workload(world)
    workload.last_job += 1
    number = workload.last_job
    return Job(number=number, spec=spec, virtual=virtual, state="queued", started_us=world.now_us)


def launch(world: World, job: Job, numbers: Sequence[int], host: HostProcess | None = None) -> None:
    """Put a job that is not live on its nodes, all ranks or none, from the step that it has."""
    placements = _occupy(world, job, numbers, host)
    registry.leave_rosters(world, job)
    job.placements, job.joining = placements, []
    where = f"device {','.join(map(str, job.spec.devices))}"
    if world.node_count > 1:
        where += f" of {compress(map(world.name_of, numbers))}"
    _begin(world, job, f"started on {where}")


def resume(world: World, job: Job, numbers: Sequence[int]) -> None:
    """Give a job nodes for those that it lost. All ranks go back to the checkpoint."""
    placements = iter(_occupy(world, job, numbers, None))
    job.placements = [next(placements) if p.process is None else p for p in job.placements]
    job.joining, job.steps = list(numbers), job.checkpoint_at(world.now_us)
    job.restarts += 1
    _begin(world, job, f"started again, with new ranks on {compress(map(world.name_of, numbers))},")


def _occupy(
    world: World, job: Job, numbers: Sequence[int], host: HostProcess | None
) -> list[Placement]:
    nodes = [world.touch(number) for number in numbers]
    for node in nodes:
        # A cordon binds the scheduler, and not the kubelet of a pod that is there already.
        if not job.pods:
            require_open(node)
        for device in node.select(list(job.devices_on(node.number))):
            admission.require_new_job(node.sip, device)
    started: list[Process] = []
    try:
        for node in nodes:
            started.append(node.sip.processes.add("job", job.spec.name, None if started else host))
            _allocate(node, job, started[-1])
    except OutOfMemory:
        for node, process in zip(nodes, started, strict=False):
            node.sip.processes.end(process)
        raise
    for node in nodes:
        registry.roster(node).live.append(job.number)
        for device in job.devices_on(node.number):
            defects.apply_remedy(node.driver, device, "restart")
    return [Placement(node=n, process=p.number) for n, p in zip(numbers, started, strict=True)]


def _begin(world: World, job: Job, how: str) -> None:
    job.state, job.started_us, job.since_us = "running", world.now_us, world.now_us
    job.ended_us = job.error_code = job.reason = job.broken_us = job.stalled_us = None
    job.group, job.awaits_storage, job.obstacle, job.is_cancelled = "new", False, "", False
    if job.restarts and job.spec.restart_us:
        job.ready_us = world.now_us + job.spec.restart_us
    world.touched_jobs.add(job.number)
    pid, spanned = process_of(world, job.placements[0]).pid, job.nodes if job.spec.nodes > 1 else ()
    message = f"{how} at step {int(job.steps)}"
    log(world, job, JobNote, message, started=True, pid=pid, nodes=tuple(spanned))


def _allocate(node: Node, job: Job, process: Process) -> None:
    spec, is_ours = job.spec, not job.spec.ranks
    for device in job.devices_on(node.number):
        whole = rank_bytes(node, spec, device)
        process.holds[device] = 0
        # A cloned rank has exactly the bytes that it was seen with, which may be none.
        sizes = segments(node, whole, device) if is_ours else None
        for size in filter(None, sizes or [whole]):
            node.sip.memory.allocate(device, size, name=spec.name, owner=process, rounded=is_ours)


def restart(
    world: World,
    job: Job,
    nodes: Sequence[int] | None = None,
    devices: Sequence[int] | None = None,
    host: HostProcess | None = None,
) -> None:
    """Run a job again from its checkpoint: where it was, but for what is given."""
    if devices is not None and len(devices) != len(job.spec.devices):
        message = f"The job has {counted(len(job.spec.devices), 'rank')}, not {len(devices)}."
        raise BadInput("bad_device", message, "Give one device for each rank.")
    if job.is_live:
        kill(world, job, "restarted")
    _release(world, job)
    job.steps = 0 if job.state == "finished" else job.checkpoint_at(world.now_us)
    job.spec = replace(job.spec, devices=tuple(devices or job.spec.devices))
    job.restarts += 1
    launch(world, job, nodes or job.nodes, host)


def start_pods(world: World, spec: JobSpec, pods: Sequence[Pod]) -> Job:
    """Run a job in pods. If one of its name was cut short, it goes on from that checkpoint."""
    nodes = list(dict.fromkeys(pod.node for pod in pods))
    first = tuple(device for pod in pods if pod.node == nodes[0] for device in pod.devices)
    spec, job = replace(spec, devices=first, nodes=len(nodes)), registry.job_named(world, spec.name)
    if job is None or job.is_live or job.state == "finished":
        return start(world, spec, nodes, pods=tuple(pods))
    _release(world, job)
    earlier, job.steps = (job.spec, job.pods, job.restarts), job.checkpoint_at(world.now_us)
    job.spec, job.pods, job.restarts = spec, tuple(pods), job.restarts + 1
    try:
        launch(world, job, nodes, None)
    except NpuError:
        job.spec, job.pods, job.restarts = earlier
        raise
    return job


def kill(world: World, job: Job, reason: str) -> None:
    end(world, job, "killed", reason)
    _release(world, job)


def cancel(world: World, job: Job, reason: str) -> None:
    """End a job, or its wait for a start, and leave it no retries."""
    job.is_cancelled, job.obstacle = True, ""
    if job.is_live or job.state == "queued":
        kill(world, job, reason)
    else:
        _release(world, job)


def evict(world: World, job: Job, node: int, reason: str, state: JobState = "killed") -> None:
    """A job loses a node. That ends it, unless its other ranks can wait for a new one."""
    set_rate(world, job, 0.0)
    if not job.keeps_ranks or not any(p.process for p in job.placements if p.node != node):
        (kill if state == "killed" else fail)(world, job, reason)
        return
    more = interruption(job) if state == "killed" else {}
    place = job.nodes.index(node)
    _vacate(world, job, job.placements[place])
    job.placements[place] = Placement(node=node)
    release_devices(world.node(node), job.devices_on(node))
    job.state, job.ready_us, job.reason = "stalled", None, reason
    job.broken_us = world.now_us if job.broken_us is None else job.broken_us
    world.touched_jobs.add(job.number)
    message = f"lost {world.name_of(node)} at step {int(job.steps)}: {reason}"
    log(world, job, JobError if state == "failed" else JobNote, message, **more)


def drain(world: World, node: Node) -> None:
    for job in registry.live_jobs(world, node):
        evict(world, job, node.number, f"{node.name} was drained")


def fail(world: World, job: Job, reason: str) -> None:
    end(world, job, "failed", reason)


def end_process(world: World, node: Node, process: Process, reason: str) -> None:
    """A process has been ended from outside, and its job with it."""
    if job := registry.job_behind(world, node, process.number):
        cancel(world, job, reason)
        return
    devices = tuple(process.holds)
    world.touch(node.number).sip.processes.end(process)
    node.record(ProcessEnded(), devices, f"{process.name}: {reason}")
    release_devices(node, devices)


def process_of(world: World, placement: Placement) -> Process:
    process = world.node(placement.node).sip.processes.get(placement.process)
    assert process is not None
    return process


def lose_rank(world: World, placement: Placement, device: int) -> None:
    placement.dead_ranks.append(device)
    world.touch(placement.node).sip.processes.leave(process_of(world, placement), device)


def end_all(world: World, node: Node, reason: str, state: JobState = "killed") -> None:
    """The node goes down, and takes its jobs and containers with it. A fault makes them fail."""
    for job in registry.live_jobs(world, node):
        if state == "failed" and job.spec.nodes > 1:
            log_survivors(world, job, "[gloo] Connection closed by peer", gone=node.number)
        evict(world, job, node.number, reason, state)
    for process in list(node.sip.state.processes):
        if process.kind in ("job", "holder"):
            end_process(world, node, process, reason)


def _release(world: World, job: Job) -> None:
    for number in job.nodes:
        release_devices(world.touch(number), job.devices_on(number))


def release_devices(node: Node, devices: tuple[int, ...]) -> None:
    """Work has left devices, which cures what a restart cures once its bad pages are retired."""
    polling.reconcile(node.sip)
    for device in devices:
        defects.apply_remedy(node.driver, device, "restart")


def end(world: World, job: Job, state: JobState, reason: str) -> None:
    set_rate(world, job, 0.0)
    more = interruption(job) if state == "killed" else {}
    for placement in job.placements:
        if placement.process is not None:
            _vacate(world, job, placement)
        registry.roster(world.node(placement.node)).ended.append(job.number)
    job.placements = [Placement(node=number) for number in job.nodes]
    job.state, job.reason, job.ended_us = state, reason, world.now_us
    job.due_us = job.stalled_us = job.retry_us = job.check_us = None
    job.broken_us = job.ready_us = None
    job.failed_check = False
    world.touched_jobs.add(job.number)
    message = f"{state} at step {int(job.steps)}: {reason}"
    if state != "finished":
        message += f"; the last checkpoint is at step {job.checkpoint_at(world.now_us)}"
    log(world, job, JobError if state == "failed" else JobNote, message, ended=state, **more)


def _vacate(world: World, job: Job, placement: Placement) -> None:
    node = world.touch(placement.node)
    if process := node.sip.processes.get(placement.process):
        node.sip.processes.end(process)
        if process.host:
            world.spent_stand_ins.append(process.host)
    registry.roster(node).live.remove(job.number)


def set_rate(world: World, job: Job, steps_per_s: float) -> None:
    if steps_per_s != job.steps_per_s:
        job.steps, job.since_us = job.steps_at(world.now_us), world.now_us
        job.steps_per_s = steps_per_s


def make_virtual(world: World) -> None:
    """Let go of every job's real process, so that a world that is done with leaves none behind."""
    for job in registry.all_jobs(world):
        was_real, job.virtual = not job.virtual, True
        if was_real and job.placements:
            processes = world.hold(job.nodes[0]).sip.processes
            if (process := processes.get(job.placements[0].process)) and process.host:
                world.spent_stand_ins.append(process.host)
                processes.disown(process)
    world.wanted_stand_ins.clear()
