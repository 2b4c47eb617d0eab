"""Days of random faults, the same for any runbook, and what they cost the jobs."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, count, pairwise
from statistics import median

from msgspec import Struct

from npucli.catalog.faults import Fault
from npucli.catalog.servers import Definition
from npucli.catalog.toml import Document
from npucli.chance import draw
from npucli.drills import harm, runner, staging
from npucli.drills.debrief import ScriptRun
from npucli.drills.plan import PlannedFault
from npucli.drills.runner import Attendant, Runbook
from npucli.drills.story import Story
from npucli.errors import BadInput
from npucli.host.files import shipped
from npucli.server import injection, stand_ins
from npucli.server.injection import MAX_CAUSES, Injection
from npucli.server.setup import busy_jobs
from npucli.server.state import JobSpec
from npucli.units import DAY, HOUR, SECOND, format_time

# Faults a day on one server. The published rate is 0.0038 (419 in 54 days on 2,048 servers), at
# which a month would most often show nothing.
DEFAULT_RATE = 0.5
MAX_DAYS = 3650
MAX_EXPECTED_FAULTS = 800
# A job below this share of its speed is in an outage.
_SERVED = 0.7
_KEPT_FAILED_RUNS = 5


class MixEntry(Struct, frozen=True, kw_only=True):
    cause: str
    count: int
    kind: str
    variant: str | None = None
    permanent: bool = False


class Mix(Struct, frozen=True):
    entry: tuple[MixEntry, ...]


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
    # Why the script was called no more, if so, and the last calls that did not exit with 0.
    script_failure: str | None
    failed_runs: list[ScriptRun]
    jobs: list[JobAccount]
    faults: list[FaultTold]


def _possible(definition: Definition) -> Iterator[tuple[MixEntry, Fault]]:
    for entry in Document.open(shipped("state", "chaos.toml")).decode(Mix).entry:
        fault = injection.find_fault(entry.kind)
        with suppress(BadInput):  # This chip cannot have it.
            injection.choose_variant(fault, entry.variant, definition.chip)
            yield entry, fault


def draw_faults(definition: Definition, span_us: int, rate: float) -> Iterator[PlannedFault]:
    """A Poisson process. Nothing that a runbook does has a part in it."""
    mix, seed, time_us = list(_possible(definition)), definition.seed, 0
    bounds = list(accumulate(entry.count for entry, _ in mix))
    for number in count():
        gap_days = -math.log(1 - draw(seed, "chaos-gap", number)) / rate
        time_us += max(1, round(min(gap_days, 2 * MAX_DAYS) * DAY / SECOND)) * SECOND
        if time_us >= span_us or number == MAX_CAUSES:
            return
        chosen = draw(seed, "chaos-kind", number) * bounds[-1]
        entry, fault = next(pair for pair, top in zip(mix, bounds, strict=True) if chosen < top)
        yield PlannedFault(
            fault=fault,
            device=int(draw(seed, "chaos-device", number) * len(definition.slots)),
            how=Injection(variant=entry.variant, after_us=time_us, permanent=entry.permanent),
        )


def run_chaos(
    definition: Definition, days: float, rate: float, runbook: Runbook | None = None
) -> ChaosReport:
    if not (1 / 1440 <= days <= MAX_DAYS and 0 < rate * days <= MAX_EXPECTED_FAULTS):
        hint = f"Give a minute to {MAX_DAYS} days, and a rate that brings up to"
        message = f"{days:g} days at {rate:g} faults a day cannot be run."
        raise BadInput("bad_value", message, f"{hint} {MAX_EXPECTED_FAULTS} faults in all.")
    span_us, jobs = round(days * DAY), busy_jobs(definition)
    with runner.private_server() as server:
        staging.surround(server, definition, jobs, "runbook", virtual=runbook is None)
        with server.change() as machine:
            span = range(machine.now_us, machine.now_us + span_us)
            staging.arm(machine, list(draw_faults(definition, span_us, rate)), 0)
        attendant = Attendant(server, runbook) if runbook else None
        if attendant:
            attendant.attend(span.stop)
        with server.change(settle=False) as machine:
            stand_ins.dismiss(machine)
            machine.run_until(span.stop)
            story = Story(machine)
            return _report(story, jobs, span, rate, attendant)


def _outages(story: Story, job: JobSpec, span: range) -> list[tuple[int, int]]:
    outages: list[tuple[int, int]] = []
    for progress, end_us in story.stretches(job.name):
        # A leak costs nothing until it ends the job.
        is_out = progress.speed < _SERVED or progress.is_corrupt
        if is_out and progress.time_us < span.stop:
            goes_on = outages and outages[-1][1] == progress.time_us
            start_us = outages.pop()[0] if goes_on else progress.time_us
            outages.append((start_us, min(end_us, span.stop)))
    return outages


def _lost_us(story: Story, job: JobSpec, span: range) -> float:
    useful_us = sum(
        progress.speed * (min(end_us, span.stop) - progress.time_us)
        for progress, end_us in story.stretches(job.name)
        if not progress.is_corrupt and progress.time_us < span.stop
    )
    changes = story.changes(job.name) if job.kind == "train" else []
    for (before, end_us), (after, _) in pairwise(changes):
        if after.restarts > before.restarts and not before.is_corrupt and end_us < span.stop:
            done_us = before.speed * (end_us - before.time_us)
            useful_us -= max(0, done_us + (before.step - after.step) / job.steps_per_s * SECOND)
    return len(span) - max(0.0, useful_us)


def _report(
    story: Story, jobs: list[JobSpec], span: range, rate: float, attendant: Attendant | None
) -> ChaosReport:
    outages = {job.name: _outages(story, job, span) for job in jobs}
    down_us = {name: sum(end - start for start, end in own) for name, own in outages.items()}
    lost_hours = {job.name: _lost_us(story, job, span) / HOUR for job in jobs}
    every = [outage for own in outages.values() for outage in own]
    ended_s = sorted(round((end - start) / SECOND, 1) for start, end in every if end < span.stop)
    runs, definition = attendant.runs if attendant else [], story.machine.definition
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
        harm=harm.harms(story),
        script_calls=len(runs),
        script_failure=attendant.failure if attendant else None,
        failed_runs=[run for run in runs if run.exit_code != 0][-_KEPT_FAILED_RUNS:],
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
            for truth in story.truths
        ],
    )
