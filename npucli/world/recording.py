"""The record of a monitored world: sensors, jobs' progress, and who looked."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from npucli.node.node import Node
from npucli.sip import admission
from npucli.store.documents import WORLD
from npucli.store.observations import Observations
from npucli.world.monitor import Course, Noted, Observation, Progress, Read, Service
from npucli.world.state import Job
from npucli.world.world import World


def observations(world: World) -> Iterator[Observation]:
    return Observations(world.tables.database.connection).read(Observation)


def _append(world: World, record: Observation) -> None:
    if not world.tables.is_draft:
        Observations(world.tables.database.connection).append(record)


def note(world: World, nodes: list[Node], jobs: list[Job]) -> None:
    """Note what has changed, now that these have come to rest."""
    for node in nodes:
        _note_service(world, node)
        if world.is_monitored:
            _note_devices(world, node)
    for job in jobs:
        if job.is_scheduled:
            _note_job(world, job)


def _note_service(world: World, node: Node) -> None:
    refusals = (admission.job_refusal(node.sip, device) for device in node.select(None))
    is_out = not node.takes_jobs or any(refusals)
    if is_out != (noted := node.document("noted", Noted)).is_out:
        noted.is_out = is_out
        _append(world, Service(time_us=world.now_us, node=node.number, is_out=is_out))


def _note_devices(world: World, node: Node) -> None:
    latest = node.document("courses", dict[int, Course])
    for device, board in enumerate(node.driver.hardware.boards):
        sensors = node.driver.sensors(device, world.now_us)
        course = Course(
            node=node.number,
            device=device,
            heat=board.heat if sensors else None,
            power_w=sensors.power_w if sensors else None,
            used_bytes=node.sip.devices[device].used_bytes,
        )
        if course != latest.get(device):
            latest[device] = course
            _append(world, replace(course, time_us=world.now_us))


def _note_job(world: World, job: Job) -> None:
    progress = Progress(
        name=job.spec.name,
        state=job.state,
        nodes=tuple(job.nodes),
        devices=job.spec.devices,
        restarts=job.restarts,
        speed=job.speed,
        is_corrupt=job.has_wrong_results,
        is_leaking=any(placement.leaks_on is not None for placement in job.placements),
        awaits=job.awaits,
    )
    if progress != (noted := world.documents.get(WORLD, f"noted/{progress.name}", Noted)).progress:
        noted.progress = progress
        _append(world, replace(progress, time_us=world.now_us, step=job.steps_at(world.now_us)))


def note_read(
    world: World, what: str, nodes: Sequence[int] | None, devices: Sequence[int] | None
) -> None:
    read = Read(
        time_us=world.now_us,
        after_entry=world.journal.last_number(),
        operation=what,
        nodes=None if nodes is None else tuple(nodes),
        devices=None if devices is None else tuple(devices),
        actor=world.actor,
    )
    _append(world, read)
