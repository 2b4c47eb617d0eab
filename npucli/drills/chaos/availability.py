"""What days of faults cost the jobs."""

import math
from itertools import pairwise
from statistics import median

from msgspec import Struct

from npucli.drills.debrief.report import ScriptRun
from npucli.drills.grading import end_state, harm
from npucli.drills.grading.timeline import Timeline
from npucli.drills.runbook.attendant import Attendant
from npucli.units import DAY, HOUR, SECOND, format_time
from npucli.world.state import JobSpec

# A job below this share of its speed is in an outage.
_SERVED = 0.7
_KEPT_FAILED_RUNS = 5


class FaultTold(Struct, frozen=True, kw_only=True):
    time: str
    kind: str
    variant: str
    device: int
    # None if it was still there at the end.
    cured_after_s: float | None


class Recovery(Struct, frozen=True, kw_only=True):
    """The jobs' outages. The times are of those that ended."""

    outages: int
    unrecovered: int
    median_s: float | None
    p90_s: float | None
    longest_s: float | None


class JobAccount(Struct, frozen=True, kw_only=True):
    name: str
    availability: float
    lost_hours: float
    outages: int


class ChaosReport(Struct, frozen=True, kw_only=True):
    """All of its times are simulated."""

    server: str
    seed: int
    days: float
    faults_per_day: float
    # The share of the jobs' time in which they were served.
    availability: float
    # Down, slowed, wrong, or done again from a checkpoint; and the same by the job's devices.
    lost_job_hours: float
    lost_device_hours: float
    recovery: Recovery
    harm: list[str]
    script_calls: int
    # Why the script fails, if it does, and the last calls that did not exit with 0.
    script_failure: str | None
    failed_runs: list[ScriptRun]
    # The script's commands that we do not simulate.
    unsimulated: list[str]
    jobs: list[JobAccount]
    faults: list[FaultTold]


def _outages(timeline: Timeline, job: JobSpec, span: range) -> list[tuple[int, int]]:
    outages: list[tuple[int, int]] = []
    for progress, end_us in timeline.stretches(job.name):
        # A leak costs nothing until it ends the job.
        is_out = progress.speed < _SERVED or progress.is_corrupt
        if is_out and progress.time_us < span.stop:
            goes_on = outages and outages[-1][1] == progress.time_us
            start_us = outages.pop()[0] if goes_on else progress.time_us
            outages.append((start_us, min(end_us, span.stop)))
    return outages


def _lost_us(timeline: Timeline, job: JobSpec, span: range) -> float:
    useful_us = sum(
        progress.speed * (min(end_us, span.stop) - progress.time_us)
        for progress, end_us in timeline.stretches(job.name)
        if not progress.is_corrupt and progress.time_us < span.stop
    )
    changes = timeline.changes(job.name) if job.kind == "train" else []
    for (before, end_us), (after, _) in pairwise(changes):
        if after.restarts > before.restarts and not before.is_corrupt and end_us < span.stop:
            done_us = before.speed * (end_us - before.time_us)
            useful_us -= max(0, done_us + (before.step - after.step) / job.steps_per_s * SECOND)
    return len(span) - max(0.0, useful_us)


def account(
    timeline: Timeline, jobs: list[JobSpec], span: range, rate: float, attendant: Attendant | None
) -> ChaosReport:
    outages = {job.name: _outages(timeline, job, span) for job in jobs}
    down_us = {name: sum(end - start for start, end in own) for name, own in outages.items()}
    lost_hours = {job.name: _lost_us(timeline, job, span) / HOUR for job in jobs}
    every = [outage for own in outages.values() for outage in own]
    ended_s = sorted(round((end - start) / SECOND, 1) for start, end in every if end < span.stop)
    runs, definition = attendant.runs if attendant else [], timeline.world.node(0).definition
    return ChaosReport(
        server=definition.name,
        seed=definition.seed,
        days=len(span) / DAY,
        faults_per_day=rate,
        availability=round(1 - sum(down_us.values()) / len(jobs) / len(span), 6),
        lost_job_hours=round(sum(lost_hours.values()), 2),
        lost_device_hours=round(sum(lost_hours[job.name] * len(job.devices) for job in jobs), 2),
        recovery=Recovery(
            outages=len(every),
            unrecovered=len(every) - len(ended_s),
            median_s=median(ended_s) if ended_s else None,
            p90_s=ended_s[math.ceil(0.9 * len(ended_s)) - 1] if ended_s else None,
            longest_s=max(ended_s, default=None),
        ),
        harm=[*harm.harms(timeline), *end_state.left_behind(timeline)],
        script_calls=len(runs),
        script_failure=attendant.failure if attendant else None,
        failed_runs=[run for run in runs if run.exit_code != 0][-_KEPT_FAILED_RUNS:],
        unsimulated=timeline.unsimulated(),
        jobs=[
            JobAccount(
                name=job.name,
                availability=round(1 - down_us[job.name] / len(span), 6),
                lost_hours=round(lost_hours[job.name], 2),
                outages=len(outages[job.name]),
            )
            for job in jobs
        ],
        faults=[
            FaultTold(
                time=format_time(truth.struck_us),
                kind=truth.kind,
                variant=truth.variant,
                device=truth.device,
                cured_after_s=(
                    None if truth.ended_us is None else (truth.ended_us - truth.struck_us) / SECOND
                ),
            )
            for truth in timeline.truths
        ],
    )
