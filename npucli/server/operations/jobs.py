"""Starting, watching and ending jobs."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from npucli.errors import BadInput, NotFound, NotReady, suggest
from npucli.names import check_name
from npucli.node.node import Node
from npucli.node.selection import Which
from npucli.server import events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.server.records import checked
from npucli.sip.state import Process
from npucli.store.documents import WORLD
from npucli.store.journal import Entry
from npucli.text import counted
from npucli.units import format_time
from npucli.world import jobs, registry, scheduler
from npucli.world.events import JobLine
from npucli.world.state import Job, JobSpec, JobState, Placement
from npucli.world.world import World


class JobInfo(Struct, frozen=True, kw_only=True):
    name: str
    kind: str
    state: JobState
    # On the node that was named, or else on its first.
    pid: int | None
    virtual: bool
    nodes: list[str]
    # On each of its nodes. Those of pods differ, and are given for the same node as the pid.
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
    # What the scheduler has it wait for, and why it finds no place for it.
    awaits: Literal["nodes", "restart"] | None = None
    obstacle: str | None = None


class JobList(Struct, frozen=True):
    jobs: list[JobInfo]


class Killed(Struct, frozen=True):
    name: str
    # None for a job that was waiting for the scheduler.
    pid: int | None
    devices: list[int]


class LiveProcess(Struct, frozen=True):
    pid: int
    name: str
    started_us: int
    # Those that it has open.
    devices: list[int]


class LogLine(Struct, frozen=True):
    time: str
    level: str
    rank: int | None
    device: int | None
    message: str
    # That of the rank, in a world of several.
    node: str | None = None
    # The runtime's error code, where the line reports one.
    code: int | None = None

    @property
    def text(self) -> str:
        where = f"{self.node} " if self.node else ""
        rank = "" if self.rank is None else f"[rank {self.rank}, {where}device {self.device}] "
        return f"{self.time} {self.level} {rank}{self.message}"


class JobLog(Struct, frozen=True):
    name: str
    lines: list[LogLine]
    # Those that any of its runs had, as far as the lines go back.
    nodes: list[str] = []


class JobOperations(Operations):
    subject = "jobs"

    @operation(Role.OPERATOR)
    def start(self, spec: JobSpec, *, virtual: bool | None = None, queue: bool = True) -> JobInfo:
        """Start a job: on the nodes that were named, or on free ones, for which it may `queue`.

        Unless it is virtual, a small real process stands behind it. By default it is virtual
        only in a world of several nodes.
        """
        spec, local = checked(spec), self.local
        if virtual is None:
            with local.look() as world:
                virtual = world.node_count > 1
        with local.stand_in(check_name(spec.name), virtual) as host, local.change() as world:
            named = local.named_nodes(world)
            nodes = pinned = _pinned(world, spec, named)
            if pinned is None:
                retries = scheduler.DEFAULT_RETRIES * (spec.nodes > 1)
                spec = replace(spec, retries=retries if spec.retries is None else spec.retries)
                nodes = scheduler.place(world, spec, named)
            if nodes is None:
                job = _enqueue(world, spec, named, virtual, queue)
            else:
                first = world.hold(nodes[0])
                devices = tuple(first.select(list(spec.devices)))
                first.record(events.JobStarted(spec.name), devices, f"started {spec.name}")
                spec = replace(spec, devices=devices, nodes=len(nodes))
                job = jobs.start(world, spec, nodes, host)
            job.among = None if pinned else named
            world.settle()
            return describe(world, job)

    @operation(Role.READER)
    def query(self, devices: Which = None) -> JobList:
        """The live jobs and the latest that ended: of the nodes that were named, or of all."""
        with self.local.look() as world:
            named = self.local.named_nodes(world)
            selected = self.local.selected(world, devices)
            self.local.shows(world, "jobs", named, selected)
            if named is None:
                found = registry.all_jobs(world)
            else:
                own = {j.number: j for n in named for j in registry.jobs_of(world, world.node(n))}
                found = [own[number] for number in sorted(own)]
            found = [j for j in found if selected is None or {*selected} & {*j.spec.devices}]
            return JobList([describe(world, job, named[0] if named else None) for job in found])

    @operation(Role.READER)
    def processes(self) -> list[LiveProcess]:
        """What `ps` would list of the processes on the devices: not those that only left memory."""
        rows: dict[int, LiveProcess] = {}
        with self._look_at_node() as node:
            for process in (p for p in node.sip.state.processes if p.kind != "dead"):
                new = LiveProcess(process.pid, process.name, process.started_us, [])
                row = rows.setdefault(process.pid, new)
                row.devices.extend(process.holds.keys() - row.devices)
        return list(rows.values())

    @operation(Role.READER)
    def logs(self, job: str, *, last: int | None = None) -> JobLog:
        """A job's log, with all of its ranks in order of time."""
        with self.local.look() as world:
            found = self._find_job(world, job)
            self.local.shows(world, "job-logs", found.nodes, found.spec.devices)
            entries = world.journal.entries(["job"], job=found.number, last=last)
            lines = [line for entry in entries for line in _lines(world, entry)]
            if found.state == "running":
                now = describe(world, found)
                message = f"step {now.step} at {now.steps_per_s:.3g} steps/s"
                message += f"; the last checkpoint is at step {now.checkpoint_step}"
                lines.append(LogLine(format_time(world.now_us), "INFO", None, None, message))
            ran_on = {n for e in entries for n in (e.node, *e.expect(JobLine).nodes)}
            names = list(map(world.name_of, sorted({*ran_on, *found.nodes} - {WORLD})))
            return JobLog(found.spec.name, lines[-last:] if last else lines, names)

    @operation(Role.OPERATOR)
    def kill(self, job: str) -> Killed:
        """End a job, or any other simulated process, by its name or its shown pid."""
        with self.local.change() as world:
            named = registry.job_named(world, job)
            if named and not named.is_live and not named.is_scheduled and named.awaits:
                world.record(events.JobKilled(job, named.state), f"killed {job}")
                jobs.cancel(world, named, "an operator killed it")
                return Killed(job, None, list(named.spec.devices))
            node, process = self._find_process(world, job)
            killed = Killed(process.name, process.pid, list(process.holds))
            found = registry.job_behind(world, node, process.number)
            event = events.JobKilled(process.name, found.state if found else None)
            node.record(event, killed.devices, f"killed {process.name}")
            jobs.end_process(world, node, process, "an operator killed it")
            return killed

    @operation(Role.OPERATOR)
    def restart(
        self, job: str, devices: Which = None, *, to: str | None = None, virtual: bool = False
    ) -> JobInfo:
        """Run a job again from its checkpoint: where it was, or on other devices or nodes."""
        local = self.local
        with local.look() as world:
            found = self._find_job(world, job)
        if found.pods:
            message = f"{found.spec.name} runs in pods, which only Kubernetes starts."
            hint = f"Have its pod replaced: `kubectl delete pod {found.pods[0].name}`."
            raise NotReady("job_in_pods", message, hint)
        if not found.placements and to is None:
            hint = "Name its nodes with --to, or see `npu job list`."
            raise NotReady("job_queued", f"{found.spec.name} has never had nodes.", hint)
        name, virtual = found.spec.name, virtual or found.virtual or local.caller.is_remote
        with local.stand_in(name, virtual) as host, local.change() as world:
            found = self._find_job(world, name)
            nodes = scheduler.with_spares(world, found) if to is None else world.numbers_of(to)
            if len(nodes) != found.spec.nodes:
                message = f"The job needs {counted(found.spec.nodes, 'node')}, not {len(nodes)}."
                raise BadInput("bad_node", message, "Name as many as it has.")
            first = world.hold(nodes[0])
            moved = None if devices is None else first.select(devices)
            event = events.JobRestarted(name, found.state)
            first.record(event, moved or found.spec.devices, f"restarted {name}")
            found.virtual = virtual
            jobs.restart(world, found, nodes, moved, host)
            world.settle()
            return describe(world, found)

    def _named_processes(self, world: World, key: str) -> list[tuple[Node, Process]]:
        """Those with a name, or else a pid: on the nodes that were named, or that have jobs."""
        named = self.local.named_nodes(world)
        numbers = named or [r.number for r in world.rows() if r.summary.jobs or not r.number]
        every = [(n, p) for n in map(world.node, numbers) for p in n.sip.state.processes]
        by_name = [(node, process) for node, process in every if process.name == key]
        return by_name or [(node, process) for node, process in every if str(process.pid) == key]

    def _find_job(self, world: World, key: str) -> Job:
        if job := registry.job_named(world, key):
            return job
        for node, process in self._named_processes(world, key):
            if job := registry.job_behind(world, node, process.number):
                return job
        hint = suggest(key, (job.spec.name for job in registry.all_jobs(world)))
        message = f"No job has the name or pid {key!r}."
        raise NotFound("unknown_job", message, f"{hint}See `npu job list`.")

    def _find_process(self, world: World, key: str) -> tuple[Node, Process]:
        if (job := registry.job_named(world, key)) and job.is_live:
            first = next(placement for placement in job.placements if placement.process)
            return world.node(first.node), jobs.process_of(world, first)
        found = sorted(self._named_processes(world, key), key=lambda pair: pair[1].kind != "job")
        if not found:
            message = f"{key} is not live: its state is {self._find_job(world, key).state}."
            raise NotFound("job_ended", message, "`npu job restart` runs it again.")
        (node, process), pids = found[0], [str(process.pid) for _, process in found]
        if process.kind != "job" and len({*pids}) > 1:
            hint = f"Give one of their pids: {', '.join(pids)}."
            raise BadInput("ambiguous_name", f"Several processes are named {key!r}.", hint)
        if process.kind == "dead":
            hint = f"Its memory returns only with `npu reset -i {next(iter(process.holds))}`."
            raise NotFound("no_such_process", f"Process {process.pid} has already ended.", hint)
        if process.kind != "job" and process.host and process.host.pid == process.pid:
            message = f"Process {process.pid} is a program of this host, and no job."
            raise NotReady("not_a_job", message, f"End it there: `kill {process.pid}`.")
        return node, process


def _pinned(world: World, spec: JobSpec, named: list[int] | None) -> list[int] | None:
    """A new job's nodes, where the scheduler is left no choice."""
    if spec.nodes > (most := len(named) if named else world.node_count):
        message = f"{spec.name} needs {spec.nodes} nodes, and has {most} to choose from."
        raise BadInput("bad_node", message, "Ask for fewer, or see `npu nodes`.")
    if named and spec.nodes in (1, len(named)):
        return named
    return [0] if world.node_count == 1 else None


def _enqueue(world: World, spec: JobSpec, among: list[int] | None, virtual: bool, may: bool) -> Job:
    scheduler.require_possible(world, spec, among)
    if not may:
        hint = "See `npu nodes`, and ask for fewer, end a job or let it queue."
        raise NotReady("no_nodes", scheduler.shortage(spec), hint)
    world.record(events.JobStarted(spec.name), f"queued {spec.name}")
    spec = replace(spec, devices=tuple(dict.fromkeys(spec.devices)))
    return jobs.enqueue(world, spec, virtual=virtual)


def _lines(world: World, entry: Entry) -> list[LogLine]:
    line, time = entry.expect(JobLine), format_time(entry.time_us)
    if not line.writers:
        return [LogLine(time, entry.name, None, None, entry.message, None, line.code)]
    node = world.name_of(entry.node) if world.node_count > 1 else None
    return [
        LogLine(time, entry.name, rank, device, entry.message, node, line.code)
        for rank, device in zip(line.writers, entry.devices, strict=True)
    ]


def describe(world: World, job: Job, seen_from: int | None = None) -> JobInfo:
    first = min(job.placements, key=lambda p: not p.process, default=Placement(node=0))
    own = next((p for p in job.placements if p.node == seen_from), first)
    process = world.node(own.node).sip.processes.get(own.process) if job.is_live else None
    return JobInfo(
        name=job.spec.name,
        kind=job.spec.kind,
        state=job.state,
        pid=process.pid if process else None,
        virtual=job.virtual,
        nodes=[world.name_of(number) for number in job.nodes],
        devices=list(job.devices_on(own.node)),
        memory_bytes=sum(placement.memory_bytes for placement in job.placements),
        step=int(job.steps_at(world.now_us)),
        checkpoint_step=job.checkpoint_at(world.now_us),
        steps_per_s=float(f"{job.steps_per_s:.6g}"),
        nominal_steps_per_s=job.spec.steps_per_s,
        restarts=job.restarts,
        started_at=format_time(job.started_us),
        ended_at=None if job.ended_us is None else format_time(job.ended_us),
        error_code=job.error_code,
        reason=job.reason,
        awaits=job.awaits,
        obstacle=job.obstacle or None,
    )
