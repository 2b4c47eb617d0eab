"""What days of faults cost the jobs. All of its times are simulated."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import get_args

from msgspec import Struct

from npucli.drills.chaos.ledger import JobLedger, Ledger, Span, Use, levels
from npucli.drills.debrief.report import ScriptRun
from npucli.units import HOUR, SECOND

USES: dict[Use, str] = {
    "useful": "Useful work",
    "checkpoints": "Writing checkpoints",
    "redone": "Work done again",
    "stalled": "Stalled or hung",
    "restarting": "Restarting",
    "waiting_for_nodes": "Waiting for hardware",
    "slowed": "Slowed",
    "wrong_results": "Wrong results",
}
_PERIODS = 120


class FaultTold(Struct, frozen=True, kw_only=True):
    time: str
    day: float
    kind: str
    variant: str
    node: str
    device: int
    # What the source of the mix, or the record, calls it; and the record's name for the node.
    cause: str
    recorded_node: str | None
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
    nodes: int
    availability: float
    useful_share: float
    lost_hours: float
    outages: int
    restarts: int


class Repairs(Struct, frozen=True, kw_only=True):
    tickets: int
    unclosed: int
    no_fault_found: int
    # Of those that were closed.
    median_hours: float | None
    # By a technician, or by the script's own `npu repair`.
    parts: dict[str, int]


class NodesOut(Struct, frozen=True, kw_only=True):
    """How many nodes were out of service at once."""

    mean: float
    # For 99% of the time, no more than so many.
    p99: int
    most: int


class Period(Struct, frozen=True, kw_only=True):
    day: float
    # Of the jobs' devices, the mean share in no outage.
    served_share: float
    most_nodes_out: int


class ChaosReport(Struct, frozen=True, kw_only=True):
    server: str
    seed: int
    days: float
    # Among them, the spares.
    nodes: int
    spares: int
    # Who answered: `crew`, `none`, or the script's command.
    runbook: str
    checkpoint_interval_s: float
    # What was asked for, and what came.
    faults_per_day: float
    faults_per_1000_node_days: float
    # The share of the jobs' time in which they were served.
    availability: float
    # Of the time of the jobs' devices; and of all devices, with those of the spares.
    useful_share: float
    fleet_useful_share: float
    # The first of these by what it was spent on.
    time_shares: dict[Use, float]
    # All that was not useful; and the same by the job's devices.
    lost_job_hours: float
    lost_device_hours: float
    recovery: Recovery
    node_downtime_hours: float
    nodes_out: NodesOut
    # How often a node took the place of another in a job.
    spares_used: int
    repairs: Repairs
    harm: list[str]
    script_calls: int
    # Why the script fails, if it does, and the last calls that did not exit with 0.
    script_failure: str | None
    failed_runs: list[ScriptRun]
    # The script's commands that we do not simulate.
    unsimulated: list[str]
    # A record's kinds of fault that we do not know, and played as a dropped card.
    unknown_kinds: list[str]
    jobs: list[JobAccount]
    faults: list[FaultTold]
    periods: list[Period]
    simulated: bool = True

    def commonest(self, field: str, most: int) -> list[tuple[str, int]]:
        """The nodes, causes or kinds with the most faults."""
        return Counter(getattr(fault, field) for fault in self.faults).most_common(most)


def ranks(job: JobLedger) -> int:
    return len(job.spec.devices) * job.spec.nodes


def time_shares(ledger: Ledger, span: range) -> dict[Use, float]:
    jobs = ledger.jobs.values()
    total_us = sum(map(ranks, jobs)) * len(span)
    return {
        use: round(max(0, sum(job.spent_us.get(use, 0) * ranks(job) for job in jobs)) / total_us, 6)
        for use in get_args(Use)
    }


def length_us(spans: Sequence[Span]) -> int:
    return sum(end_us - start_us for start_us, end_us in spans)


def lost_hours(job: JobLedger, span: range) -> float:
    return max(0.0, len(span) - job.spent_us.get("useful", 0)) / HOUR


def job_account(job: JobLedger, span: range) -> JobAccount:
    return JobAccount(
        name=job.spec.name,
        nodes=job.spec.nodes,
        availability=round(1 - length_us(job.outages) / len(span), 6),
        useful_share=round(job.spent_us.get("useful", 0) / len(span), 6),
        lost_hours=round(lost_hours(job, span), 2),
        outages=len(job.outages),
        restarts=job.restarts,
    )


def recovery(ledger: Ledger, span: range) -> Recovery:
    every = [outage for job in ledger.jobs.values() for outage in job.outages]
    ended_s = sorted(round((end - start) / SECOND, 1) for start, end in every if end < span.stop)
    return Recovery(
        outages=len(every),
        unrecovered=len(every) - len(ended_s),
        median_s=median(ended_s) if ended_s else None,
        p90_s=ended_s[math.ceil(0.9 * len(ended_s)) - 1] if ended_s else None,
        longest_s=max(ended_s, default=None),
    )


def _out_at_once(ledger: Ledger, span: range) -> list[tuple[Span, int]]:
    return levels(((each, 1) for own in ledger.absences.values() for each in own), span)


def nodes_out(ledger: Ledger, span: range) -> NodesOut:
    stretches = sorted(_out_at_once(ledger, span), key=lambda stretch: stretch[1])
    passed_us = p99 = 0
    for (start_us, end_us), level in stretches:
        if passed_us < 0.99 * len(span):
            p99 = level
        passed_us += end_us - start_us
    mean = sum(map(length_us, ledger.absences.values())) / len(span)
    return NodesOut(mean=round(mean, 2), p99=p99, most=stretches[-1][1])


def periods(ledger: Ledger, span: range, days: float) -> list[Period]:
    jobs, each_us = ledger.jobs.values(), len(span) / _PERIODS
    down_us, most_out = [0.0] * _PERIODS, [0] * _PERIODS

    def pieces(start_us: int, end_us: int) -> list[tuple[int, float]]:
        first, last = (start_us - span.start) / each_us, (end_us - span.start) / each_us
        touched = range(int(first), min(_PERIODS, math.ceil(last)))
        return [(n, (min(last, n + 1) - max(first, n)) * each_us) for n in touched]

    for stretch, level in levels(((o, ranks(job)) for job in jobs for o in job.outages), span):
        for number, time_us in pieces(*stretch):
            down_us[number] += level * time_us
    for stretch, level in _out_at_once(ledger, span):
        for number, _ in pieces(*stretch):
            most_out[number] = max(most_out[number], level)
    total_us = sum(map(ranks, jobs)) * each_us
    return [
        Period(
            day=round(number * days / _PERIODS, 5),
            served_share=round(max(0, 1 - down_us[number] / total_us), 5),
            most_nodes_out=most_out[number],
        )
        for number in range(_PERIODS)
    ]
