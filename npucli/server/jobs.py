"""Jobs: long-running work whose progress is a straight line between the events that change it."""

import math

from msgspec.structs import replace

from npucli.catalog.runtime_codes import (
    FFTS_PLUS_TIMEOUT,
    LINK_ERROR,
    MEMORY_ALLOCATION,
    describe_acl,
)
from npucli.driver import defects
from npucli.driver.signals import Abort
from npucli.errors import BadInput, OutOfMemory
from npucli.host.processes import HostProcess
from npucli.server.machine import Machine
from npucli.server.state import Job, JobSpec, JobState
from npucli.sip import admission
from npucli.sip.memory import reserved_size
from npucli.sip.state import Process
from npucli.text import counted
from npucli.units import MIB, SECOND, format_duration

MAX_LIVE_JOBS = 256
MAX_ENDED_JOBS = 100

# These figures are ours, but for the leak's size, which is from a public report.
_LOAD_PERCENT = {"train": 90, "infer": 50}
_COLLECTIVE_SHARE = 0.2
_SEGMENTS = 8
_RETRY_US = 30 * SECOND
_LEAK_BYTES = 240 * MIB
LEAK_EVERY_US = 30 * SECOND
_CHECK_AFTER_US = 600 * SECOND


def log(
    machine: Machine, job: Job, level: str, message: str, device: int | None = None, **more: object
) -> None:
    devices = job.spec.devices if device is None else (device,)
    detail = {
        "job": job.spec.name,
        "rank": None if device is None else job.spec.devices.index(device),
        **more,
    }
    machine.journal.append(
        machine.now_us, "job", level, devices, message, job=job.number, detail=detail
    )


def _log_error(
    machine: Machine, job: Job, device: int, code: int, what: str, **more: object
) -> None:
    job.error_code = code
    log(machine, job, "ERROR", f"{what}: {describe_acl(code)}", device, **more)


def _interruption(job: Job) -> dict[str, object]:
    """What the journal says when an operator stops a job. A drill asks whether it was running."""
    return {"interrupted_on": job.spec.devices} if job.state == "running" else {}


def load_percent(spec: JobSpec) -> int:
    return _LOAD_PERCENT[spec.kind] if spec.load_percent is None else spec.load_percent


def rank_bytes(machine: Machine, spec: JobSpec, device: int) -> int:
    if spec.ranks and device in spec.devices:
        return spec.ranks[spec.devices.index(device)].memory_bytes
    return spec.memory_bytes or machine.definition.slots[device].memory_bytes // 2


def segments(machine: Machine, size_bytes: int, device: int) -> list[int] | None:
    """The buffers that a rank's memory fits in, if it does: one, or several around a bad page."""
    memory = machine.sip.memory
    if reserved_size(size_bytes) <= memory.largest_free_bytes(device):
        return [size_bytes]
    piece = reserved_size(-(-size_bytes // _SEGMENTS))
    holes = (block.size for block in memory.blocks.of_device(device) if block.kind == "free")
    return [piece] * _SEGMENTS if sum(hole // piece for hole in holes) >= _SEGMENTS else None


def start(machine: Machine, spec: JobSpec, host: HostProcess | None = None) -> Job:
    workload = machine.workload
    live = [job for job in workload.jobs if job.is_live]
    if any(job.spec.name == spec.name for job in live):
        hint = "Choose another name, or use `npu job restart`."
        raise BadInput("name_taken", f"A job named {spec.name!r} is already live.", hint)
    if len(live) >= MAX_LIVE_JOBS:
        message = f"A server runs at most {MAX_LIVE_JOBS} jobs."
        raise BadInput("too_many_jobs", message, "End one with `npu job kill`.")
    ended = [job for job in workload.jobs if not job.is_live and job.spec.name != spec.name]
    workload.last_job += 1
    job = Job(
        number=workload.last_job, spec=spec, virtual=host is None, state="killed", started_us=0
    )
    launch(machine, job, host)
    workload.jobs = sorted([*ended[-MAX_ENDED_JOBS:], *live, job], key=lambda job: job.number)
    return job


def launch(machine: Machine, job: Job, host: HostProcess | None) -> None:
    """Put a job that is not live on its devices, from the step that it has."""
    sip, spec = machine.sip, job.spec
    for device in spec.devices:
        admission.require_new_job(sip, device)
    process = sip.processes.add("job", spec.name, host)
    is_ours = not spec.ranks
    try:
        for device in spec.devices:
            whole = rank_bytes(machine, spec, device)
            process.holds[device] = 0
            # A cloned rank has exactly the bytes that it was seen with, which may be none.
            sizes = segments(machine, whole, device) if is_ours else None
            for size in filter(None, sizes or [whole]):
                sip.memory.allocate(device, size, name=spec.name, owner=process, rounded=is_ours)
    except OutOfMemory:
        sip.processes.end(process)
        raise
    for device in spec.devices:
        defects.apply_remedy(machine.driver, device, "restart")
    job.process, job.state, job.started_us = process.number, "running", machine.now_us
    job.since_us, job.ended_us, job.error_code, job.reason = machine.now_us, None, None, None
    devices = ",".join(map(str, spec.devices))
    log(machine, job, "INFO", f"started on device {devices} at step {int(job.steps)}")


def restart(
    machine: Machine, job: Job, devices: list[int] | None, host: HostProcess | None
) -> None:
    """Run a job again from its checkpoint."""
    if devices is not None and len(devices) != len(job.spec.devices):
        message = f"The job has {counted(len(job.spec.devices), 'rank')}, not {len(devices)}."
        raise BadInput("bad_device", message, "Give one device for each rank.")
    if job.is_live:
        kill(machine, job, "restarted")
    release_devices(machine, job.spec.devices)
    job.steps = 0 if job.state == "finished" else job.checkpoint_at(machine.now_us)
    job.spec = replace(job.spec, devices=tuple(devices or job.spec.devices))
    job.restarts += 1
    launch(machine, job, host)


def kill(machine: Machine, job: Job, reason: str) -> None:
    _end(machine, job, "killed", reason)
    release_devices(machine, job.spec.devices)


def end_process(machine: Machine, process: Process, reason: str) -> None:
    """A process has been ended from outside, and its job with it."""
    job = next((job for job in machine.workload.jobs if job.process == process.number), None)
    if job:
        kill(machine, job, reason)
        return
    devices = tuple(process.holds)
    machine.sip.processes.end(process)
    machine.journal.append(
        machine.now_us, "event", "process-ended", devices, f"{process.name}: {reason}"
    )
    release_devices(machine, devices)


def release_devices(machine: Machine, devices: tuple[int, ...]) -> None:
    """Work has left devices, which cures what a restart cures once its bad pages are retired."""
    machine.sip.reconcile()
    for device in devices:
        defects.apply_remedy(machine.driver, device, "restart")


def fail(machine: Machine, job: Job, reason: str) -> None:
    _end(machine, job, "failed", reason)


def _end(machine: Machine, job: Job, state: JobState, reason: str) -> None:
    _set_rate(machine, job, 0.0)
    more = _interruption(job) if state == "killed" else {}
    if process := machine.sip.processes.get(job.process):
        machine.sip.processes.end(process)
        if process.host:
            machine.spent_stand_ins.append(process.host)
    job.state, job.reason, job.ended_us = state, reason, machine.now_us
    job.process = job.due_us = job.stalled_us = job.retry_us = job.leak_us = job.leaks_on = None
    job.dead_ranks, job.check_us, job.failed_check = [], None, False
    message = f"{state} at step {int(job.steps)}: {reason}"
    if state != "finished":
        message += f"; the last checkpoint is at step {job.checkpoint_at(machine.now_us)}"
    log(machine, job, "ERROR" if state == "failed" else "INFO", message, None, ended=state, **more)


def _set_rate(machine: Machine, job: Job, steps_per_s: float) -> None:
    if steps_per_s != job.steps_per_s:
        job.steps, job.since_us = job.steps_at(machine.now_us), machine.now_us
        job.steps_per_s = steps_per_s


def update(machine: Machine) -> None:
    for job in machine.workload.jobs:
        if job.is_live:
            process = machine.sip.processes.get(job.process)
            assert process is not None
            aborts, process.aborts = process.aborts, []
            for abort in aborts:
                _take_abort(machine, job, process, abort)
            _run_timers(machine, job, process)
            _check_results(machine, job)
            if len(job.dead_ranks) == len(job.spec.devices):
                by = next((abort.by for abort in aborts if abort.by), None)
                fail(machine, job, f"ended by a device {by}" if by else "every rank has exited")
            else:
                _progress(machine, job, process)


def _take_abort(machine: Machine, job: Job, process: Process, abort: Abort) -> None:
    device = abort.device
    if device in job.dead_ranks:
        return
    more = _interruption(job) if abort.by else {}
    _log_error(machine, job, device, abort.acl_code, "stream synchronize failed", **more)
    if job.state == "hung" and not abort.by:
        return
    if abort.tasks == "retry" and job.spec.kind == "infer":
        job.retry_us = machine.now_us + _RETRY_US
    elif abort.tasks == "hang":
        job.state = "hung"
    else:
        _lose_rank(machine, job, process, device)


def _lose_rank(machine: Machine, job: Job, process: Process, device: int) -> None:
    job.dead_ranks.append(device)
    machine.sip.processes.leave(process, device)


def _run_timers(machine: Machine, job: Job, process: Process) -> None:
    now_us = machine.now_us
    if job.retry_us is not None and job.retry_us <= now_us:
        job.retry_us = None
        log(machine, job, "INFO", "the failed request was sent again and succeeded")
        for device in job.spec.devices:
            defects.apply_remedy(machine.driver, device, "request")
    if job.leaks_on is not None and job.leak_us is not None and job.leak_us <= now_us:
        device, job.leak_us = job.leaks_on, now_us + LEAK_EVERY_US
        if job.state != "running" or device in job.dead_ranks:
            job.leak_us = None if job.state == "hung" else job.leak_us
            return
        try:
            machine.sip.memory.allocate(device, _LEAK_BYTES, name=job.spec.name, owner=process)
        except OutOfMemory:
            _log_error(machine, job, device, MEMORY_ALLOCATION, "EL0004: failed to allocate memory")
            _lose_rank(machine, job, process, device)


def is_corrupt(machine: Machine, job: Job) -> bool:
    """The hidden truth. All that anyone sees of it is the job's own check."""
    return job.is_live and any(defects.corrupts(machine.driver, d) for d in job.spec.devices)


def _check_results(machine: Machine, job: Job) -> None:
    """A drill's jobs repeat a step now and then. Only a check that will fail is simulated."""
    if not (machine.in_drill and is_corrupt(machine, job)):
        job.check_us, job.failed_check = None, False
    elif job.check_us is None and not job.failed_check:
        job.check_us = machine.now_us + _CHECK_AFTER_US
    elif job.check_us is not None and job.check_us <= machine.now_us:
        job.check_us, job.failed_check = None, True
        log(machine, job, "WARNING", "a step was run again, and gave other results")


def _progress(machine: Machine, job: Job, process: Process) -> None:
    spec, driver, now_us = job.spec, machine.driver, machine.now_us
    link_rate = min(driver.link(d).rate for d in spec.devices) if len(spec.devices) > 1 else 1.0
    blocked = bool(job.dead_ranks) or not link_rate or job.state == "hung"
    if blocked:
        job.state = "hung" if job.state == "hung" else "stalled"
        job.stalled_us = now_us if job.stalled_us is None else job.stalled_us
        process.load = {}
        _set_rate(machine, job, 0.0)
    else:
        if job.stalled_us is not None:
            waited = format_duration(now_us - job.stalled_us)
            log(machine, job, "WARNING", f"a collective took {waited}")
        job.state, job.stalled_us = "running", None
        process.load = dict.fromkeys(spec.devices, load_percent(spec) / 100)
        for device, rank in zip(spec.devices, spec.ranks, strict=False):
            process.load[device] = rank.load_percent / 100
        # Every rank waits for the slowest, at each step.
        compute = 1 / min(driver.speed(device) for device in spec.devices)
        exchange = _COLLECTIVE_SHARE * (1 / link_rate - 1)
        _set_rate(machine, job, spec.steps_per_s / (compute + exchange))

    timeout_us = finish_us = None
    if job.state == "stalled" and job.stalled_us is not None:
        timeout_us = job.stalled_us + spec.timeout_us
    if spec.steps and job.steps_per_s:
        finish_us = job.since_us + math.ceil((spec.steps - job.steps) / job.steps_per_s * 1e6)
    if timeout_us is not None and timeout_us <= now_us:
        _time_out(machine, job)
    elif spec.steps and finish_us is not None and finish_us <= now_us:
        job.steps, job.steps_per_s = spec.steps, 0.0
        _end(machine, job, "finished", "all steps are done")
    else:
        times = (timeout_us, finish_us, job.retry_us, job.leak_us, job.check_us)
        job.due_us = min((time_us for time_us in times if time_us is not None), default=None)


def _time_out(machine: Machine, job: Job) -> None:
    waiting = [device for device in job.spec.devices if device not in job.dead_ranks]
    waited = format_duration(job.spec.timeout_us)
    for device in waiting:
        if not machine.driver.link(device).rate:
            _log_error(machine, job, device, LINK_ERROR, "EI0013: an RDMA transfer failed")
    for device in waiting:
        what = f"EI0002: all-reduce timed out after {waited} waiting for a remote rank"
        _log_error(machine, job, device, FFTS_PLUS_TIMEOUT, what)
    fail(machine, job, "a collective timed out")
