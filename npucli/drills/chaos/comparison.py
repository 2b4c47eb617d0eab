"""Several ways to run a fleet, each on the same faults, over several seeds."""

from collections.abc import Callable, Sequence
from contextlib import closing
from statistics import fmean, stdev

from msgspec import Struct
from msgspec.structs import replace

from npucli.drills.chaos.campaign import run_chaos
from npucli.drills.chaos.experiment import Experiment
from npucli.drills.chaos.ledger import Use
from npucli.drills.chaos.report import ChaosReport
from npucli.drills.workers import in_workers
from npucli.text import counted
from npucli.units import SECOND, format_duration

LITTLE_WAITING = 0.01


class Spread(Struct, frozen=True, kw_only=True):
    """Over the seeds. One seed has no standard deviation."""

    mean: float
    stdev: float | None
    least: float
    most: float
    values: list[float]

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        deviation = round(stdev(values), 6) if values[1:] else None
        mean = round(fmean(values), 6)
        return cls(mean=mean, stdev=deviation, least=min(values), most=max(values), values=values)


class Alternative(Struct, frozen=True, kw_only=True):
    # What sets it apart from the others.
    name: str
    runbook: str
    spares: int
    checkpoint_interval_s: float
    useful_share: Spread
    fleet_useful_share: Spread
    availability: Spread
    time_shares: dict[Use, float]
    spares_used: float
    harms: float
    # At how many seeds no other did better.
    wins: int
    script_failure: str | None


class Comparison(Struct, frozen=True, kw_only=True):
    """All of its times are simulated."""

    server: str
    nodes: int
    days: float
    seeds: list[int]
    # At each seed.
    faults: list[int]
    alternatives: list[Alternative]
    # The name of the one that gets the most useful work from all of the nodes, spares included.
    best: str
    # The fewest spares, of those tried, with which jobs wait for nodes under 1% of their time.
    enough_spares: int | None
    unknown_kinds: list[str]
    simulated: bool = True


def _brief(experiment: Experiment) -> tuple[ChaosReport, int]:
    report = run_chaos(experiment)
    return replace(report, faults=[], periods=[], jobs=[]), len(report.faults)


def compare(
    rows: Sequence[Sequence[Experiment]], workers: int, on_run: Callable[[int], None]
) -> Comparison:
    """Each row is one alternative, at each of the seeds."""
    every, seeds = [experiment for row in rows for experiment in row], len(rows[0])
    for experiment in every:
        experiment.check()
    done = []
    with closing(in_workers(_brief, every, workers)) as results:
        for result in results:
            done.append(result)
            on_run(1)
    table = [[report for report, _ in done[n : n + seeds]] for n in range(0, len(done), seeds)]
    alternatives, first = [_alternative(row, table) for row in table], table[0][0]
    return Comparison(
        server=first.server,
        nodes=first.nodes,
        days=first.days,
        seeds=[report.seed for report in table[0]],
        faults=[faults for _, faults in done[:seeds]],
        alternatives=alternatives,
        best=max(alternatives, key=lambda each: each.fleet_useful_share.mean).name,
        enough_spares=min((each.spares for each in alternatives if _is_enough(each)), default=None),
        unknown_kinds=first.unknown_kinds,
    )


def _is_enough(alternative: Alternative) -> bool:
    return alternative.time_shares["waiting_for_nodes"] < LITTLE_WAITING


def _traits(report: ChaosReport) -> tuple[str, str, str]:
    interval = format_duration(round(report.checkpoint_interval_s * SECOND))
    return report.runbook, counted(report.spares, "spare"), f"a checkpoint every {interval}"


def _alternative(row: list[ChaosReport], table: list[list[ChaosReport]]) -> Alternative:
    first, others = row[0], zip(*(_traits(other[0]) for other in table), strict=True)
    traits = [own for own, every in zip(_traits(first), others, strict=True) if len({*every}) > 1]
    best = [max(report.fleet_useful_share for report in seed) for seed in zip(*table, strict=True)]
    return Alternative(
        name=", ".join(traits) or first.runbook,
        runbook=first.runbook,
        spares=first.spares,
        checkpoint_interval_s=first.checkpoint_interval_s,
        useful_share=Spread.of([report.useful_share for report in row]),
        fleet_useful_share=Spread.of([report.fleet_useful_share for report in row]),
        availability=Spread.of([report.availability for report in row]),
        time_shares={u: round(fmean(r.time_shares[u] for r in row), 6) for u in first.time_shares},
        spares_used=round(fmean(report.spares_used for report in row), 2),
        harms=round(fmean(len(report.harm) for report in row), 2),
        wins=sum(report.fleet_useful_share == top for report, top in zip(row, best, strict=True)),
        script_failure=next(filter(None, (report.script_failure for report in row)), None),
    )
