"""Running a busy server, or a fleet, through days of faults."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median

from npucli.drills.chaos import report
from npucli.drills.chaos.arming import Arming
from npucli.drills.chaos.crew import Crew
from npucli.drills.chaos.experiment import Experiment
from npucli.drills.chaos.fault_mix import load_mix
from npucli.drills.chaos.ledger import Ledger
from npucli.drills.chaos.report import ChaosReport, Repairs
from npucli.drills.grading import end_state, harm
from npucli.drills.grading.timeline import Timeline
from npucli.drills.runbook import runner
from npucli.drills.runbook.attendant import MAX_CALLS, Attendant, Runbook, attending
from npucli.drills.scenario import staging
from npucli.server import LocalServer
from npucli.server.events import Repaired
from npucli.store.documents import WORLD
from npucli.units import DAY, HOUR
from npucli.world import jobs, registry, tickets
from npucli.world.recording import observations
from npucli.world.simulation import Simulation
from npucli.world.world import RECORD_DOCUMENT

# A run goes in so many slices, and tells of each.
SLICES = 100
# A script's commands move the clock, so faults are armed this far ahead of it.
_AHEAD_OF_SCRIPT_US = 7 * DAY
_CALLS_FOR_A_FAULT = 40
_KEPT_FAILED_RUNS = 5


def run_chaos(
    experiment: Experiment, on_slice: Callable[[int], None] = lambda amount: None
) -> ChaosReport:
    experiment.check()
    strikes, responder, attendant = experiment.strikes(), experiment.answered_by, None
    with runner.private_server() as server:
        start_us = _set_up(server, experiment)
        span = range(start_us, start_us + experiment.span_us)
        arming = Arming(strikes, start_us, is_tended=responder != "none")
        stops = _stops(span, on_slice)
        if isinstance(responder, Runbook):
            with _attending(server, responder, arming, span) as attendant:
                attendant.max_calls = max(MAX_CALLS, _CALLS_FOR_A_FAULT * len(strikes))
                _attend(server, attendant, arming, stops)
        with server.change(settle=False) as world:
            jobs.make_virtual(world)
            crew = Crew(world, start_us)
            for strike in strikes if responder == "crew" else ():
                crew.expect(strike)
            for stop_us in [span.stop] if attendant else stops:
                _run_until(world, arming, crew, stop_us)
            return _account(world, experiment, span, arming, attendant)


@contextmanager
def _attending(
    server: LocalServer, runbook: Runbook, arming: Arming, span: range
) -> Iterator[Attendant]:
    if not runbook.kubernetes:
        with attending(server, runbook) as attendant:
            yield attendant
        return
    from npucli.drills.kubernetes.playing import playing

    with playing(server, None, runbook) as play:
        with play.attending(runbook) as attendant:
            yield attendant
        # The cluster goes on after a script has broken down.
        armed_us = None
        while armed_us != span.stop:
            with server.change(settle=False) as world:
                armed_us, now_us = arming.arm(world, span.stop), world.now_us
            play.cluster.run_until(max(armed_us, now_us + (armed_us < span.stop)))


def _stops(span: range, on_slice: Callable[[int], None]) -> Iterator[int]:
    for number in range(1, SLICES + 1):
        yield span.start + len(span) * number // SLICES
        on_slice(1)


def _run_until(world: Simulation, arming: Arming, crew: Crew, stop_us: int) -> None:
    while True:
        armed_us = arming.arm(world, stop_us)
        crew.work_until(armed_us)
        world.run_until(armed_us)
        if armed_us == stop_us:
            return


def _attend(
    server: LocalServer, attendant: Attendant, arming: Arming, stops: Iterator[int]
) -> None:
    for stop_us in stops:
        until_us = None
        while until_us != stop_us and not attendant.has_broken_down:
            with server.change(settle=False) as world:
                armed_us = arming.arm(world, stop_us + _AHEAD_OF_SCRIPT_US)
                until_us = min(stop_us, max(armed_us, world.now_us + 1))
            attendant.attend(until_us)


def _set_up(server: LocalServer, experiment: Experiment) -> int:
    """Make the world with its jobs running, and say what time it is there."""
    responder, placed = experiment.answered_by, experiment.jobs()
    if experiment.is_fleet:
        server.state.init_cluster(experiment.cluster, clock="manual")
    else:
        is_real = isinstance(responder, Runbook) and responder.needs_real_jobs
        specs = [spec for spec, _ in placed]
        server.state.init(experiment.definition, clock="manual", running=specs, virtual=not is_real)
    with server.change() as world:
        desk = tickets.desk(world)
        if experiment.is_fleet:
            desk.delays_us = tuple(round(hours * HOUR) for hours in load_mix().fleet.delays_h)
            for spec, nodes in placed:
                jobs.start(world, spec, nodes)
        if experiment.stock is not None:
            desk.shelves = dict.fromkeys(tickets.STOCKED, experiment.stock)
        for job in registry.all_jobs(world):
            job.is_scheduled = True
            world.touched_jobs.add(job.number)
        world.documents.put(WORLD, RECORD_DOCUMENT, True)
        if isinstance(responder, Runbook):
            staging.watch(world, "runbook")
        return world.now_us


def _account(
    world: Simulation,
    experiment: Experiment,
    span: range,
    arming: Arming,
    attendant: Attendant | None,
) -> ChaosReport:
    specs, days, nodes = [spec for spec, _ in experiment.jobs()], len(span) / DAY, world.node_count
    ledger = Ledger(specs, span, observations(world))
    own, shares = ledger.jobs.values(), report.time_shares(ledger, span)
    busy_share = sum(map(report.ranks, own)) / sum(len(each.slots) for each in experiment.servers)
    timeline, runs = (Timeline(world), attendant.runs) if attendant else (None, [])
    down_us = sum(report.length_us(job.outages) for job in own)
    return ChaosReport(
        server=experiment.cluster.name,
        seed=experiment.definition.seed,
        days=days,
        nodes=nodes,
        spares=experiment.spare_count,
        runbook=experiment.responder_name,
        checkpoint_interval_s=specs[0].checkpoint_steps / specs[0].steps_per_s,
        faults_per_day=float(f"{experiment.faults_per_day:.6g}"),
        faults_per_1000_node_days=round(1000 * len(arming.strikes) / nodes / days, 3),
        availability=round(1 - down_us / len(own) / len(span), 6),
        useful_share=shares["useful"],
        fleet_useful_share=round(shares["useful"] * busy_share, 6),
        time_shares=shares,
        lost_job_hours=round(sum(report.lost_hours(job, span) for job in own), 2),
        lost_device_hours=round(sum(report.lost_hours(j, span) * report.ranks(j) for j in own), 2),
        recovery=report.recovery(ledger, span),
        node_downtime_hours=round(sum(map(report.length_us, ledger.absences.values())) / HOUR, 2),
        nodes_out=report.nodes_out(ledger, span),
        spares_used=sum(job.spares_used for job in own),
        repairs=_repairs(world, timeline),
        harm=[*harm.harms(timeline), *end_state.left_behind(timeline)] if timeline else [],
        script_calls=len(runs),
        script_failure=attendant.failure if attendant else None,
        failed_runs=[
            run
            for run in runs + (attendant.controller_runs if attendant else [])
            if run.exit_code != 0
        ][-_KEPT_FAILED_RUNS:],
        unsimulated=timeline.unsimulated() if timeline else [],
        unknown_kinds=sorted({strike.cause for strike in arming.strikes if strike.is_stand_in}),
        jobs=[report.job_account(job, span) for job in own],
        faults=arming.told(world),
        periods=report.periods(ledger, span, days),
    )


def _repairs(world: Simulation, timeline: Timeline | None) -> Repairs:
    every = [ticket for ticket in tickets.all_tickets(world) if ticket.joins is None]
    took_us = [t.closed_us - t.opened_us for t in every if t.closed_us is not None]
    parts = Counter[str](found.part for ticket in every for found in ticket.fitted)
    for entry in timeline.commands if timeline else ():
        if repaired := entry.read(Repaired):
            parts[repaired.part] += len(entry.devices)
    return Repairs(
        tickets=len(every),
        unclosed=len(every) - len(took_us),
        no_fault_found=sum(tickets.finding(ticket) == tickets.NO_FAULT_FOUND for ticket in every),
        median_hours=round(median(took_us) / HOUR, 2) if took_us else None,
        parts=dict(parts.most_common()),
    )
