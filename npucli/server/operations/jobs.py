"""Starting, watching and ending jobs."""

from contextlib import AbstractContextManager, nullcontext

from msgspec import Struct
from msgspec.structs import replace

from npucli.errors import BadInput, NotFound, NotReady, suggest
from npucli.host.processes import HostProcess
from npucli.server import jobs, stand_ins
from npucli.server.interface import Operations, Role, Which, operation
from npucli.server.machine import Machine
from npucli.server.names import check_name
from npucli.server.records import checked
from npucli.server.state import Job, JobSpec, JobState
from npucli.sip.state import Process
from npucli.units import format_time


class JobInfo(Struct, frozen=True, kw_only=True):
    name: str
    kind: str
    state: JobState
    pid: int | None
    virtual: bool
    devices: list[int]
    # On all of its devices together.
    memory_bytes: int
    step: int
    checkpoint_step: int
    steps_per_s: float
    nominal_steps_per_s: float
    restarts: int
    started_at: str
    ended_at: str | None
    # The last error in its log, which often is not the cause.
    error_code: int | None
    reason: str | None


class JobList(Struct, frozen=True):
    jobs: list[JobInfo]


class Killed(Struct, frozen=True):
    name: str
    pid: int
    devices: list[int]


class LiveProcess(Struct, frozen=True):
    pid: int
    name: str
    # Those that it has open.
    devices: list[int]


class LogLine(Struct, frozen=True):
    time: str
    level: str
    rank: int | None
    device: int | None
    message: str

    @property
    def text(self) -> str:
        rank = "" if self.rank is None else f"[rank {self.rank}, device {self.device}] "
        return f"{self.time} {self.level} {rank}{self.message}"


class JobLog(Struct, frozen=True):
    name: str
    lines: list[LogLine]


class JobOperations(Operations):
    @operation(Role.OPERATOR)
    def start(self, spec: JobSpec, *, virtual: bool = False) -> JobInfo:
        """Start a job. Unless it is virtual, a small real process stands behind it."""
        spec = checked(spec)
        with self.stand_in(check_name(spec.name), virtual) as host, self.local.change() as machine:
            spec = replace(spec, devices=tuple(machine.select(list(spec.devices))))
            machine.record("job-start", spec.devices, f"started {spec.name}", job=spec.name)
            job = jobs.start(machine, spec, host)
            machine.settle()
            return describe(machine, job)

    @operation(Role.READER)
    def query(self, devices: Which = None) -> JobList:
        """The live jobs and the latest that ended."""
        with self.local.look() as machine:
            selected = set(machine.select(devices))
            found = [job for job in machine.workload.jobs if selected & {*job.spec.devices}]
            return JobList([describe(machine, job) for job in found])

    @operation(Role.READER)
    def processes(self) -> list[LiveProcess]:
        """What `ps` would list of the processes on the devices: not those that only left memory."""
        rows: dict[int, LiveProcess] = {}
        with self.local.look() as machine:
            for process in (p for p in machine.sip.state.processes if p.kind != "dead"):
                row = rows.setdefault(process.pid, LiveProcess(process.pid, process.name, []))
                row.devices.extend(process.holds.keys() - row.devices)
        return list(rows.values())

    @operation(Role.READER)
    def logs(self, job: str, *, last: int | None = None) -> JobLog:
        """A job's log, with all of its ranks in order of time."""
        with self.local.look() as machine:
            found = _find_job(machine, job)
            lines = [
                LogLine(
                    format_time(entry.time_us),
                    entry.name,
                    rank := entry.detail["rank"],
                    None if rank is None else entry.devices[0],
                    entry.message,
                )
                for entry in machine.journal.entries(["job"], job=found.number, last=last)
            ]
            if found.state == "running":
                now = describe(machine, found)
                message = f"step {now.step} at {now.steps_per_s:.3g} steps/s"
                message += f"; the last checkpoint is at step {now.checkpoint_step}"
                lines.append(LogLine(format_time(machine.now_us), "INFO", None, None, message))
            return JobLog(found.spec.name, lines[-last:] if last else lines)

    @operation(Role.OPERATOR)
    def kill(self, job: str) -> Killed:
        """End a job, or any other simulated process, by its name or its shown pid."""
        with self.local.change() as machine:
            process = _find_process(machine, job)
            killed = Killed(process.name, process.pid, list(process.holds))
            found = next((j for j in machine.workload.jobs if j.process == process.number), None)
            state = found.state if found else None
            message = f"killed {process.name}"
            machine.record("job-kill", killed.devices, message, job=process.name, state=state)
            jobs.end_process(machine, process, "an operator killed it")
            return killed

    @operation(Role.OPERATOR)
    def restart(self, job: str, devices: Which = None, *, virtual: bool = False) -> JobInfo:
        """Run a job again from its checkpoint: on its own devices, unless others are given."""
        with self.local.look() as machine:
            found = _find_job(machine, job)
        name, virtual = found.spec.name, virtual or found.virtual or self.local.caller.is_remote
        with self.stand_in(name, virtual) as host, self.local.change() as machine:
            found = _find_job(machine, name)
            moved = None if devices is None else machine.select(devices)
            on = moved or found.spec.devices
            machine.record("job-restart", on, f"restarted {name}", job=name, state=found.state)
            found.virtual = virtual
            jobs.restart(machine, found, moved, host)
            machine.settle()
            return describe(machine, found)

    def stand_in(self, name: str, virtual: bool) -> AbstractContextManager[HostProcess | None]:
        if virtual or self.local.caller.is_remote:
            return nullcontext()
        return self.local.until_commit(stand_ins.started(self.local.path, name))


def describe(machine: Machine, job: Job) -> JobInfo:
    process = machine.sip.processes.get(job.process)
    return JobInfo(
        name=job.spec.name,
        kind=job.spec.kind,
        state=job.state,
        pid=process.pid if process else None,
        virtual=job.virtual,
        devices=list(job.spec.devices),
        memory_bytes=sum(process.holds.values()) if process else 0,
        step=int(job.steps_at(machine.now_us)),
        checkpoint_step=job.checkpoint_at(machine.now_us),
        steps_per_s=float(f"{job.steps_per_s:.6g}"),
        nominal_steps_per_s=job.spec.steps_per_s,
        restarts=job.restarts,
        started_at=format_time(job.started_us),
        ended_at=None if job.ended_us is None else format_time(job.ended_us),
        error_code=job.error_code,
        reason=job.reason,
    )


def _unknown(machine: Machine, key: str) -> NotFound:
    hint = suggest(key, (job.spec.name for job in machine.workload.jobs)) + "See `npu job list`."
    return NotFound("unknown_job", f"No job has the name or pid {key!r}.", hint)


def _find_job(machine: Machine, key: str) -> Job:
    numbers = [p.number for p in machine.sip.state.processes if str(p.pid) == key]
    by_name = [job for job in machine.workload.jobs if job.spec.name == key]
    by_pid = [job for job in machine.workload.jobs if job.process in numbers]
    if not by_name and not by_pid:
        raise _unknown(machine, key)
    return (by_name or by_pid)[0]


def _find_process(machine: Machine, key: str) -> Process:
    processes = sorted(machine.sip.state.processes, key=lambda process: process.kind != "job")
    found = [p for p in processes if p.name == key] or [p for p in processes if str(p.pid) == key]
    if not found:
        job = _find_job(machine, key)
        hint = "`npu job restart` runs it again."
        raise NotFound("job_ended", f"{key} is not live: its state is {job.state}.", hint)
    process = found[0]
    if process.kind != "job" and len({p.pid for p in found}) > 1:
        hint = f"Give one of their pids: {', '.join(str(p.pid) for p in found)}."
        raise BadInput("ambiguous_name", f"Several processes are named {key!r}.", hint)
    if process.kind == "dead":
        hint = f"Its memory returns only with `npu reset -i {next(iter(process.holds))}`."
        raise NotFound("no_such_process", f"Process {process.pid} has already ended.", hint)
    if process.kind != "job" and process.host and process.host.pid == process.pid:
        message = f"Process {process.pid} is a program of this host, and no job."
        raise NotReady("not_a_job", message, f"End it there: `kill {process.pid}`.")
    return process
