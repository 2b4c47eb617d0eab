"""The record that a drill is graded and drawn from: sensors, jobs' progress, and who looked."""

from typing import Any

from msgspec.structs import replace

from npucli.server import jobs
from npucli.server.exercise import alerts, scheduler
from npucli.server.exercise.state import Course, Observation, Progress, Read
from npucli.server.interface import Operation
from npucli.server.local import LocalServer
from npucli.server.machine import Machine
from npucli.store.observations import Observations

# The reading operations that show an operator something, and so count as a look. The others
# only resolve ids or tell the time.
QUERIES = {
    "DeviceOperations.info": "info",
    "DeviceOperations.survey": "info",
    "ErrorOperations.query": "errors",
    "HealthOperations.verdict": "health",
    "HistoryOperations.entries": "log",
    "JobOperations.query": "jobs",
    "JobOperations.logs": "job-logs",
    "MemoryOperations.map": "memory",
    "MemoryOperations.buffers": "memory",
}


def observations(machine: Machine) -> list[Observation]:
    return Observations(machine.database.connection).read(Observation)


def at_rest(machine: Machine) -> list[int | None]:
    """Note what has changed now that the machine has settled, and say when to come back."""
    alerts.update(machine)
    _note_devices(machine)
    _note_jobs(machine)
    return [alerts.next_due(machine), scheduler.next_due(machine)]


def _note_devices(machine: Machine) -> None:
    for device, board in enumerate(machine.driver.hardware.boards):
        sensors = machine.driver.sensors(device, machine.now_us)
        course = Course(
            device=device,
            heat=board.heat if sensors else None,
            power_w=sensors.power_w if sensors else None,
            used_bytes=machine.sip.devices[device].used_bytes,
        )
        if course != machine.exercise.courses.get(device):
            machine.exercise.courses[device] = course
            _append(machine, replace(course, time_us=machine.now_us))


def _note_jobs(machine: Machine) -> None:
    for job in machine.workload.jobs:
        if job.spec.name not in machine.exercise.scheduled:
            continue
        progress = Progress(
            name=job.spec.name,
            state=job.state,
            devices=job.spec.devices,
            restarts=job.restarts,
            speed=job.steps_per_s / job.spec.steps_per_s,
            is_corrupt=jobs.is_corrupt(machine, job),
            is_leaking=job.leaks_on is not None,
        )
        if progress != machine.exercise.progress.get(progress.name):
            machine.exercise.progress[progress.name] = progress
            step = job.steps_at(machine.now_us)
            _append(machine, replace(progress, time_us=machine.now_us, step=step))


def note_query(
    local: LocalServer, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """Note an operation that has just been answered, if it was a query, and charge for it."""
    query = QUERIES.get(f"{operation.group.__name__}.{operation.name}")
    if query is None:
        return
    subject = args[0] if args else kwargs.get("devices", kwargs.get("job"))
    asked = f"{query} {subject}"
    with local.change(settle=False) as machine:
        _note_read(machine, query, subject)
        # One command may ask several things. It pays once, and again each time it comes round.
        if not local.paid_queries or asked in local.paid_queries:
            local.paid_queries.clear()
            machine.run_until(machine.now_us + machine.exercise.query_us)
        local.paid_queries.add(asked)


def _note_read(machine: Machine, query: str, subject: Any) -> None:
    """`subject` is a job's name or pid for its log, and else the devices asked for."""
    devices = None
    if query == "job-logs":
        named = (job for job in machine.workload.jobs if job.spec.name == subject)
        devices = next((job.spec.devices for job in named), None)
    elif subject is not None:
        devices = tuple(machine.select(subject))
    read = Read(
        time_us=machine.now_us,
        after_entry=machine.journal.last_number(),
        operation=query,
        devices=devices,
        actor=machine.actor,
    )
    _append(machine, read)


def _append(machine: Machine, record: Observation) -> None:
    Observations(machine.database.connection).append(record)
