"""Faults that were left to a technician, and the jobs that can only wait for one."""

from collections.abc import Sequence

from npucli.drills.grading.timeline import Timeline, Truth
from npucli.sip import admission
from npucli.world import registry, scheduler, tickets
from npucli.world.state import Job


def handed_over(timeline: Timeline, left_us: int) -> list[Truth]:
    """The faults that were still there when the operator left, and had the right ticket.

    That names the part. One for a whole node says too little of a device, unless the node is out.
    """
    world = timeline.world

    def is_right(truth: Truth, number: int) -> bool:
        is_vague = truth.at == "device" and tickets.ticket(world, number).devices is None
        return not (is_vague and world.node(truth.node).takes_jobs)

    lasting = (truth for truth in timeline.real if truth.lasts_until(left_us + 1))
    return [truth for truth in lasting if any(is_right(truth, n) for n in truth.tickets)]


def ranks_under(truth: Truth, job: Job) -> list[tuple[int, int]]:
    """The nodes and devices where a job meets a fault, or did when it last ran."""
    ranks = ((node, device) for node in job.nodes for device in job.devices_on(node))
    return [(node, device) for node, device in ranks if truth.reaches([node], [device])]


def strands(timeline: Timeline, faults: Sequence[Truth], job: Job) -> bool:
    """Whether a job meets some of these faults, with too few sound places to move to."""
    if not (hit := {rank for truth in faults for rank in ranks_under(truth, job)}):
        return False
    world = timeline.world

    def is_sound(node: int, devices: Sequence[int]) -> bool:
        return not any(truth.reaches([node], devices) for truth in faults)

    first = world.node(job.nodes[0])
    free = scheduler.free_nodes(world, job.spec).get(first.definition.chip.name, [])
    spares = [n for n in free if n not in job.nodes and is_sound(n, job.spec.devices)]
    if len(spares) >= len({node for node, _ in hit}):
        return False
    users = (job, *registry.live_jobs(world, first))
    idle = {*first.select(None)} - {d for user in users for d in user.devices_on(first.number)}
    fit = [
        d for d in idle if is_sound(first.number, [d]) and not admission.job_refusal(first.sip, d)
    ]
    return job.spec.nodes > 1 or len(fit) < len(hit)
