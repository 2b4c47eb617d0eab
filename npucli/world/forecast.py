"""How far off an injected fault's symptom is, found by running what it can touch ahead."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from npucli.driver.state import Board
from npucli.node.node import Node
from npucli.sip import reporting
from npucli.store.documents import WORLD
from npucli.store.due import Queue
from npucli.units import DAY
from npucli.world import progress, registry
from npucli.world.simulation import Simulation
from npucli.world.state import Cause, Job
from npucli.world.world import World

_FORESIGHT_US = 2 * DAY
_decode_board = msgspec.json.Decoder(Board).decode


def symptom_due(world: Simulation, node: Node, cause: Cause) -> int | None:
    """When the cause will show as its kind says, or None if it will not as things stand.

    Other faults that have yet to strike are left out.
    """
    onset_us = cause.strike_us if not cause.strikes and cause.strike_us else world.now_us
    if cause.variant.shows_as == "onset":
        return onset_us
    is_alone = not any(cause.device in job.spec.devices for job in registry.live_jobs(world, node))
    if cause.variant.shows_as == "job-failure" and is_alone and not cause.variant.host:
        return onset_us
    if cause.variant.shows_as == "job-start":
        return None
    future = _narrowed(world, node, cause)
    shows = _sign(future, future.node(node.number), cause)
    if cause.variant.host == "leak" and registry.struck_causes(node) in ([], [cause]):
        future.run_until(onset_us)
        for job in registry.live_jobs(future, future.node(node.number)):
            progress.leak_ahead(future, job, job.on(node.number))
    return future.run_to(lambda _: future.now_us >= onset_us and shows(), onset_us + _FORESIGHT_US)


def _narrowed(world: Simulation, node: Node, cause: Cause) -> Simulation:
    """A draft in which only the cause's device, the jobs on it and their unsteady devices move."""
    jobs, moving = _jobs_on(world, node, cause.device), [*registry.struck_causes(node), cause]
    afflicted = {each.device for each in moving}
    shared = {cause.device, *(device for job in jobs for device in job.devices_on(node.number))}
    scope = sorted(device for device in shared if device in afflicted or _is_unsteady(node, device))
    if any(each.variant.spreads for each in moving):
        scope, jobs = node.select(None), registry.jobs_of(world, node)
    future = world.draft()
    future.queue = future.tables.queue = Queue(None)
    # Copying a board costs as much as moving it, and those out of scope are never changed.
    hardware = replace(node.driver.hardware, boards=[*node.driver.hardware.boards])
    for device in scope:
        hardware.boards[device] = _decode_board(msgspec.json.encode(hardware.boards[device]))
    future.documents.put(node.number, "hardware", hardware)
    twin = future.node(node.number)
    twin.driver.scope = scope
    if cause.variant.shows_as == "job-failure":
        # It ends before any job starts again, which is when the others' memory would count.
        twin.sip.memory.blocks.keep_only(scope)
    registry.roster(twin).live = [job.number for job in jobs if job.is_live]
    future.queue.set(("node", node.number, 0), world.now_us)
    for job in jobs:
        future.queue.set(("job", WORLD, job.number), world.now_us)
    for other in moving:
        if other.device in scope and other.number in registry.cause_index(node).devices:
            registry.schedule_cause(twin, other)
    return future


def _is_unsteady(node: Node, device: int) -> bool:
    board, record = node.driver.hardware.boards[device], node.sip.devices[device]
    is_due = board.due_us is not None or record.due_us is not None
    return is_due or bool(board.defects or record.watches or record.pending_pages)


def _sign(world: World, node: Node, cause: Cause) -> Callable[[], bool]:
    device, linked, now_us = cause.device, cause.variant.needs == "network", world.now_us

    def throttles() -> bool:
        sensors = node.driver.sensors(device, node.now_us)
        return sensors is not None and sensors.throttled_by == "temperature"

    def job_failed() -> bool:
        on_device = _jobs_on(world, node, device)
        if linked:
            on_device = [job for job in on_device if job.rank_count > 1]
        if not any(job.is_live for job in on_device) or any(j.awaits_storage for j in on_device):
            return True
        return any(job.state == "failed" and (job.ended_us or 0) >= now_us for job in on_device)

    signs: dict[str, Callable[[], bool]] = {
        "event": lambda: bool(reporting.active(node.sip.log, device)),
        "alarm": lambda: node.sip.health(device) in ("Alarm", "Critical"),
        "throttling": throttles,
        "halt": lambda: node.sip.devices[device].state == "halted",
        "job-failure": job_failed,
    }
    return signs[cause.variant.shows_as]


def _jobs_on(world: World, node: Node, device: int) -> list[Job]:
    return [job for job in registry.jobs_of(world, node) if device in job.devices_on(node.number)]
