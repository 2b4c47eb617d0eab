"""A pod's container as a job in the world: its chips, its start, its end and its restarts."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from npucli.errors import NpuError
from npucli.faces.kubernetes.node import demand, naming
from npucli.faces.kubernetes.node.checkpoint import (
    Attempt,
    Checkpoint,
    Exit,
    PodState,
    wall_time,
)
from npucli.faces.kubernetes.node.health import HARMLESS, ChipHealth
from npucli.faces.kubernetes.objects import PodObject
from npucli.node.node import Node
from npucli.server import events
from npucli.units import MINUTE, SECOND
from npucli.world import jobs, registry, scheduler
from npucli.world.pods import Pod
from npucli.world.state import Job, JobSpec
from npucli.world.world import World

CRASHED, NOT_STARTED, KILLED, TERMINATED = 1, 128, 137, 143
# The kubelet's back-off: none at first, then doubling between these, and forgotten after the last.
_FIRST_BACKOFF_US, _LONGEST_BACKOFF_US, _FORGIVEN_US = 10 * SECOND, 5 * MINUTE, 10 * MINUTE
# A Job waits up to this long, in wall time, after a pod's end. So we say that it ended earlier.
_JOB_BACKOFF_S = 600


class Tenant(Struct, frozen=True):
    """A pod on its node."""

    pod: PodObject
    node: Node
    state: PodState


def admit(node: Node, checkpoint: Checkpoint, pod: PodObject, chips: list[ChipHealth]) -> PodState:
    """Give a pod its chips, or refuse it as the kubelet does."""
    taken = {state.address for state in checkpoint.pods.values() if state.stage != "ended"}
    addresses = (naming.pod_address(node.number, place) for place in range(2, 255))
    state = checkpoint.pods[pod.metadata.uid] = PodState(
        address=next((address for address in addresses if address not in taken), ""),
        admitted_at=wall_time(),
        attempt=Attempt(started_at=wall_time(), started_us=node.now_us),
    )
    wanted, free = demand.chip_count(pod), _free_chips(node, checkpoint, pod, chips)
    if wanted <= len(free):
        state.devices = tuple(sorted(free[:wanted]))
        return state
    message = (
        "Pod was rejected: Allocate failed due to requested number of devices unavailable for"
        f" {naming.resource_of(node)}. Requested: {wanted}, Available: {len(free)}"
    )
    close(state, NOT_STARTED, message, reason="UnexpectedAdmissionError")
    return state


def chips_in_use(checkpoint: Checkpoint) -> set[int]:
    return {
        d for state in checkpoint.pods.values() if state.stage != "ended" for d in state.devices
    }


def _free_chips(
    node: Node, checkpoint: Checkpoint, pod: PodObject, chips: list[ChipHealth]
) -> list[int]:
    """The best first: Volcano's choice, then those with a sound link and nobody else on them."""
    if "device-plugin" in node.system.stopped:
        return []
    in_use = chips_in_use(checkpoint)
    chosen = naming.named_in(node, pod.metadata.annotations.get(naming.resource_of(node), ""))
    free = [chip for chip in chips if chip.is_healthy and chip.device not in in_use]
    free.sort(
        key=lambda chip: (
            chip.device not in chosen,
            chip.network_level != HARMLESS,
            any(node.sip.processes.on(chip.device)),
        )
    )
    return [chip.device for chip in free]


def start(world: World, tenants: Sequence[Tenant], asked: demand.Demand) -> None:
    """Start one job on the chips of all these pods."""
    spec, after_entry = asked.job, world.journal.last_number()
    namesake = registry.job_named(world, spec.name)
    pods = [
        Pod(
            namespace=tenant.pod.metadata.namespace,
            name=tenant.pod.metadata.name,
            container=demand.main_container(tenant.pod).name,
            node=tenant.node.number,
            devices=tenant.state.devices,
        )
        for tenant in tenants
    ]
    started_us = world.now_us
    try:
        if namesake and _awaits(namesake, pods):
            namesake.pods, started_us, after_entry = tuple(pods), namesake.started_us, 0
        elif pods[0].devices:
            spec = _spec_beside(namesake, spec, tenants[0].pod)
            jobs.start_pods(world, spec, pods)
    except NpuError as error:
        for tenant in tenants:
            crash(tenant, CRASHED, error.message, has_run=False)
        return
    for state in (tenant.state for tenant in tenants):
        state.stage, state.attempt.started_us = "running", started_us
        if state.devices:
            state.attempt.job, state.attempt.after_entry = spec.name, after_entry
        elif asked.duration_us is not None:
            state.due_us = world.now_us + asked.duration_us


def _awaits(job: Job, pods: Sequence[Pod]) -> bool:
    """A drill's job runs before its pods exist, and becomes theirs if they are where it is."""
    there = {(node, job.spec.devices) for node in job.nodes}
    is_free = job.is_scheduled and job.is_live and not job.pods
    return is_free and there == {(pod.node, pod.devices) for pod in pods}


def _spec_beside(namesake: Job | None, spec: JobSpec, pod: PodObject) -> JobSpec:
    if namesake and namesake.is_live:
        return replace(spec, name=demand.own_name(pod))
    if namesake and namesake.is_scheduled:
        # A drill knows more of its job than annotations can say.
        said = {name: getattr(spec, name) for name in ("kind", "memory_bytes", "load_percent")}
        return replace(namesake.spec, **said)
    return spec


def job_of(world: World, state: PodState) -> Job | None:
    """The job of a container that runs, unless another run has taken its name."""
    job = registry.job_named(world, state.attempt.job or "") if state.stage == "running" else None
    return job if job and job.pods and job.started_us == state.attempt.started_us else None


def follow(world: World, tenant: Tenant, chips: list[ChipHealth]) -> None:
    """Act on a job that has ended, and on a time that has come."""
    state = tenant.state
    is_due = state.due_us is not None and state.due_us <= world.now_us
    job = job_of(world, state)
    if state.stage == "running" and state.attempt.job and not (job and job.is_live):
        state.attempt.last_entry = world.journal.last_number()
        ended, reason = (job.state, job.reason or "") if job else ("killed", "its job is gone")
        code = {"finished": 0, "failed": CRASHED}.get(ended, KILLED)
        # MindCluster moves a pod off a bad chip, where a bare kubelet would restart it for ever.
        is_lost = not all(chips[device].is_healthy for device in state.devices)
        is_drained = ended == "killed" and tenant.node.chassis.cordon is not None
        if code == CRASHED and demand.hides_failure(tenant.pod):
            crash(tenant, 0, "")
        elif code and (is_lost or is_drained):
            close(state, code, reason)
            if job and job.is_scheduled:
                state.due_us = world.now_us + scheduler.RESTART_AFTER_US
        else:
            crash(tenant, code, reason if code else "")
    elif state.stage == "running" and is_due:
        crash(tenant, 0, "")
    elif state.stage == "ended" and is_due:
        # As without Kubernetes, a drill's dead job lets go of its chips by itself.
        state.due_us = None
        jobs.release_devices(world.touch(tenant.node.number), state.devices)
    if state.stage == "backoff" and (state.due_us or 0) <= world.now_us:
        state.previous, state.restarts = state.attempt, state.restarts + 1
        state.attempt = Attempt(started_at=wall_time(), started_us=world.now_us)
        state.stage, state.due_us = "waiting", None


def crash(tenant: Tenant, code: int, message: str, *, has_run: bool = True) -> None:
    """The container has exited, and its pod's restart policy says what follows."""
    state, policy, now_us = tenant.state, tenant.pod.spec.restart_policy, tenant.node.now_us
    if policy == "Never" or (policy == "OnFailure" and not code):
        # One that cannot start keeps the Job's back-off, or it would be made again without end.
        close(state, code, message, is_backdated=has_run and bool(code))
        return
    state.attempt.exit = _exit(state, code, message, wall_time())
    if now_us - state.attempt.started_us >= _FORGIVEN_US:
        state.crashes = 0
    wait_us = min(_LONGEST_BACKOFF_US, _FIRST_BACKOFF_US << min(state.crashes, 10) >> 1)
    state.stage, state.due_us = "backoff", now_us + (wait_us if state.crashes else 0)
    state.crashes += 1


def close(
    state: PodState,
    code: int,
    message: str,
    *,
    reason: str | None = None,
    is_backdated: bool = True,
) -> None:
    """End a pod for good, which frees its chips."""
    state.attempt.exit = _exit(state, code, message, wall_time(_JOB_BACKOFF_S * is_backdated))
    state.stage, state.due_us, state.reason = "ended", None, reason


def _exit(state: PodState, code: int, message: str, finished_at: str) -> Exit:
    return Exit(
        code=code,
        reason="Error" if code else "Completed",
        message=message,
        started_at=min(state.attempt.started_at, finished_at),
        finished_at=finished_at,
    )


def stop(world: World, node: Node, state: PodState, why: str, *, is_evicted: bool = False) -> None:
    """End a pod's job, which ends the ranks in its other pods too."""
    if (job := job_of(world, state)) and job.is_live:
        kind = events.PodEvicted if is_evicted else events.JobKilled
        node.record(kind(job.spec.name, job.state), state.devices, f"ended {job.spec.name}: {why}")
        jobs.kill(world, job, why)
    elif state.due_us is not None and state.devices:
        jobs.release_devices(world.touch(node.number), state.devices)
    if state.attempt.last_entry is None:
        state.attempt.last_entry = world.journal.last_number()
