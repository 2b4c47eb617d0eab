"""Playing a drill on a private server: by a script, by Python code, or by its own solution."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from npucli.drills.attaching import attach
from npucli.drills.debrief import report
from npucli.drills.debrief.report import Debrief
from npucli.drills.grading.criteria import judged
from npucli.drills.runbook.attendant import Runbook, attending
from npucli.drills.scenario import solution, staging
from npucli.drills.scenario.plan import Plan
from npucli.errors import NpuError, StateError
from npucli.host.folders import scratch_folder
from npucli.server import Caller, LocalServer
from npucli.units import HOUR
from npucli.world.jobs import make_virtual

# How long after the page, or the last fault, a drill still calls the script.
_ATTENDED_US = 1 * HOUR


@contextmanager
def private_server() -> Iterator[LocalServer]:
    """A state file that is gone afterwards, as are the processes behind its jobs."""
    with (
        scratch_folder("drill") as folder,
        LocalServer(os.path.join(folder, "server.db"), caller=staging.ENGINE) as server,
    ):
        try:
            attach(server)
            yield server
        finally:
            with suppress(StateError), server.change(settle=False) as world:
                make_virtual(world)


def _conclude(server: LocalServer) -> Debrief:
    with server.change(settle=False) as world:
        rehearsal = staging.rehearsal_of(world)
        assert rehearsal
        make_virtual(world)
        return report.conclude(world, rehearsal)


def _amended(result: Debrief, name: str, passed: bool, reason: str) -> Debrief:
    """With one more criterion, which is required and is worth no points."""
    extra = judged(name, 0, passed, reason, required=True)
    return replace(result, passed=result.passed and passed, criteria=[*result.criteria, extra])


def with_min_score(result: Debrief, least: int | None) -> Debrief:
    if least is None:
        return result
    reason = f"The score is {result.score}, and --min-score asks for {least}."
    return _amended(result, "min_score", result.score >= least, reason)


def run_script(plan: Plan, runbook: Runbook) -> Debrief:
    with private_server() as server:
        staging.stage(server, plan, "runbook", virtual=not runbook.needs_real_jobs)
        with server.look() as world:
            rehearsal = staging.rehearsal_of(world)
            assert rehearsal
            last_us = max(world.now_us, staging.last_onset_us(rehearsal))
        with attending(server, runbook) as attendant:
            attendant.attend(last_us + _ATTENDED_US, busy_until_us=last_us)
        result = replace(_conclude(server), runs=attendant.runs)
    return _amended(result, "script", not attendant.failure, attendant.failure or attendant.summary)


def run_function(plan: Plan, operate: Callable[[LocalServer], object]) -> Debrief:
    """Let Python code be the operator, once, at the page: in this process, on virtual jobs."""
    with private_server() as server:
        staging.stage(server, plan, "runbook", virtual=True)
        with server.acting_as(Caller()):
            operate(server)
        return _conclude(server)


def run_solution(plan: Plan) -> Debrief:
    refusals = []

    def solve(server: LocalServer) -> None:
        for number, step in enumerate(plan.solution, 1):
            try:
                solution.take(server, step)
            except NpuError as error:
                refusals.append(f"Step {number} ({step.do}) was refused: {error.message}")
        answer = solution.right_answer(plan)
        server.drills.answer(answer.cause, answer.device)

    result = run_function(plan, solve)
    reason = refusals[0] if refusals else f"All {len(plan.solution)} steps were taken."
    return _amended(result, "solution", not refusals, reason)
