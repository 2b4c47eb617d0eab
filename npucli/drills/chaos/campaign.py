"""Running a busy server through days of random faults."""

from npucli.catalog.servers import Definition
from npucli.drills.chaos.availability import ChaosReport, account
from npucli.drills.chaos.fault_mix import MAX_DAYS, draw_faults
from npucli.drills.grading.timeline import Timeline
from npucli.drills.runbook import runner
from npucli.drills.runbook.attendant import Runbook, attending
from npucli.drills.scenario import staging
from npucli.errors import BadInput
from npucli.units import DAY
from npucli.world.building import busy_jobs
from npucli.world.jobs import make_virtual

# Faults a day on one server. The published rate is 0.0038 (419 in 54 days on 2,048 servers), at
# which a month would most often show nothing.
DEFAULT_RATE = 0.5
MAX_EXPECTED_FAULTS = 800


def run_chaos(
    definition: Definition, days: float, rate: float, runbook: Runbook | None = None
) -> ChaosReport:
    if not (1 / 1440 <= days <= MAX_DAYS and 0 < rate * days <= MAX_EXPECTED_FAULTS):
        hint = f"Give a minute to {MAX_DAYS} days, and a rate that brings up to"
        message = f"{days:g} days at {rate:g} faults a day cannot be run."
        raise BadInput("bad_value", message, f"{hint} {MAX_EXPECTED_FAULTS} faults in all.")
    span_us, jobs = round(days * DAY), busy_jobs(definition)
    with runner.private_server() as server:
        is_virtual = runbook is None or not runbook.needs_real_jobs
        staging.surround(server, definition, jobs, "runbook", virtual=is_virtual)
        with server.change() as world:
            span = range(world.now_us, world.now_us + span_us)
            staging.arm(world, list(draw_faults(definition, span_us, rate)), 0)
        attendant = None
        if runbook:
            with attending(server, runbook) as attendant:
                attendant.attend(span.stop)
        with server.change(settle=False) as world:
            make_virtual(world)
            world.run_until(span.stop)
            timeline = Timeline(world)
            return account(timeline, jobs, span, rate, attendant)
