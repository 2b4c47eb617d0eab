"""How a node's system, a chip's arithmetic or the storage stops a job whose links are sound."""

import math

from npucli.driver import defects
from npucli.node import events
from npucli.node.node import Node
from npucli.units import MINUTE
from npucli.world import fabric, jobs
from npucli.world.events import JobError, JobNote
from npucli.world.state import Job, Placement
from npucli.world.world import World

# How long a job runs before it meets each. These times are ours.
_UNTIL_KILLED_US = 2 * MINUTE
_UNTIL_WRITE_US = 1 * MINUTE
_UNTIL_NAN_US = 5 * MINUTE
_ROUNDING_STEPS = 1e-6


def strike(world: World, job: Job, placement: Placement) -> None:
    """Foresee the mishap of a job's ranks on one node, or let it happen now that it is due."""
    node, now_us = world.node(placement.node), world.now_us
    wait_us = _wait_us(node, job) if job.state == "running" else None
    if wait_us is None or placement.dead_ranks:
        placement.mishap_us = None
    elif placement.mishap_us is None:
        placement.mishap_us = now_us + wait_us
    elif placement.mishap_us <= now_us:
        placement.mishap_us = None
        _happen(world, job, placement)


def _wait_us(node: Node, job: Job) -> int | None:
    if node.system.disk_lacks:
        return _UNTIL_WRITE_US
    if node.system.swollen:
        return _UNTIL_KILLED_US
    flawed = defects.flawed(node.driver, job.devices_on(node.number))
    makes_nan = any(defects.makes_nan(node.driver, device) for device in flawed)
    return _UNTIL_NAN_US if makes_nan else None


def _happen(world: World, job: Job, placement: Placement) -> None:
    node = world.touch(placement.node)
    at = node.number, job.devices_on(node.number)[0]
    if node.system.disk_lacks:
        jobs.log(world, job, JobError, "OSError: [Errno 28] No space left on device", at)
        jobs.lose_rank(world, placement, at[1])
    elif node.system.swollen:
        pid = jobs.process_of(world, placement).pid
        node.record(events.MemoryRanOut(pid), [], f"ran out of memory, and killed process {pid}")
        jobs.log(world, job, JobError, f"Signal 9 (SIGKILL) received by PID {pid}", at, pid=pid)
        jobs.lose_rank(world, placement, at[1])
    else:
        # One all-reduce gives every rank the NaN, so no log tells where it came from.
        step = int(job.steps_at(world.now_us))
        jobs.log_survivors(world, job, f"ValueError: the loss is NaN at step {step}")
        for each in job.placements:
            for device in {*job.devices_on(each.node)} - {*each.dead_ranks}:
                jobs.lose_rank(world, each, device)


def await_storage(world: World, job: Job, is_starting: bool) -> None:
    """A job reads the storage as it starts, and training writes there at each checkpoint."""
    is_saving = job.spec.kind == "train" and _steps_to_save(world, job) <= _ROUNDING_STEPS
    waits = not fabric.storage_answers(world) and (job.awaits_storage or is_starting or is_saving)
    if waits == job.awaits_storage:
        return
    job.awaits_storage = waits
    doing = "loading its checkpoint" if is_starting else "saving a checkpoint"
    jobs.log(world, job, JobNote, doing if waits else "the checkpoint is done")
    for node in map(world.node, job.nodes):
        if waits:
            node.record(events.StorageSilent(), [], "the storage does not answer")
        else:
            node.record(events.StorageAnswered(), [], "the storage answers again")


def storage_due_us(world: World, job: Job) -> int | None:
    """When a running job will next need a storage that does not answer."""
    if job.spec.kind != "train" or not job.steps_per_s or fabric.storage_answers(world):
        return None
    return world.now_us + max(1, math.ceil(_steps_to_save(world, job) / job.steps_per_s * 1e6))


def _steps_to_save(world: World, job: Job) -> float:
    """The step that ends with a checkpoint does not count until that is written."""
    last_step = job.checkpoint_at(world.now_us) + job.spec.checkpoint_steps - 1
    return last_step - job.steps_at(world.now_us)
