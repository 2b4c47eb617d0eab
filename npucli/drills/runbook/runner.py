"""Playing a drill on a private server: by a script, by Python code, or by its own solution."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from npucli.drills.attaching import attach
from npucli.drills.debrief import report
from npucli.drills.debrief.report import Debrief
from npucli.drills.grading.criteria import judged
from npucli.drills.runbook.attendant import Runbook, attending
from npucli.drills.scenario import solution, staging
from npucli.drills.scenario.answers import right_answers
from npucli.drills.scenario.plan_records import Plan
from npucli.errors import NpuError, StateError
from npucli.host.folders import scratch_folder
from npucli.server import Caller, LocalServer
from npucli.units import HOUR
from npucli.world.jobs import make_virtual

if TYPE_CHECKING:
    from npucli.drills.kubernetes.playing import Play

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
        rehearsal = staging.staged(world)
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


class _Scene:
    """A drill at its page. `play` is its cluster, under Kubernetes."""

    def __init__(self, server: LocalServer, plan: Plan, play: "Play | None") -> None:
        self.server, self.plan, self.play = server, plan, play

    def conclude(self) -> Debrief:
        more = self.play.hold(self.plan) if self.play else []
        result = _conclude(self.server)
        for each in more:
            result = _amended(result, each.name, each.passed, each.reason)
        return result


@contextmanager
def _staged(plan: Plan, runbook: Runbook | None = None) -> Iterator[_Scene]:
    with private_server() as server:
        staging.stage(server, plan, "runbook", virtual=not (runbook and runbook.needs_real_jobs))
        if not plan.in_kubernetes:
            yield _Scene(server, plan, None)
            return
        from npucli.drills.kubernetes.playing import playing

        with playing(server, plan.scenario.kubernetes, runbook) as play:
            play.bring_to_page(plan, is_early=bool(runbook and runbook.controller))
            yield _Scene(server, plan, play)


def run_script(plan: Plan, runbook: Runbook) -> Debrief:
    with _staged(plan, runbook) as scene:
        with scene.server.look() as world:
            rehearsal = staging.staged(world)
            last_us = max(world.now_us, staging.last_onset_us(rehearsal))
        calls = scene.play.attending(runbook) if scene.play else attending(scene.server, runbook)
        with calls as attendant:
            attendant.attend(last_us + _ATTENDED_US, busy_until_us=last_us)
        result = replace(scene.conclude(), runs=[*attendant.runs, *attendant.controller_runs])
    return _amended(result, "script", not attendant.failure, attendant.failure or attendant.summary)


def run_function(plan: Plan, operate: Callable[[LocalServer], object]) -> Debrief:
    """Let Python code be the operator, once, at the page: in this process, on virtual jobs."""
    with _staged(plan) as scene:
        with scene.server.acting_as(Caller()):
            operate(scene.server)
        return scene.conclude()


def run_solution(plan: Plan) -> Debrief:
    refusals = []
    with _staged(plan) as scene:
        server = scene.server
        with server.acting_as(Caller()):
            for number, step in enumerate(plan.solution, 1):
                try:
                    if scene.play:
                        scene.play.take(plan, step)
                    else:
                        solution.take(server, step)
                except NpuError as error:
                    refusals.append(f"Step {number} ({step.do}) was refused: {error.message}")
            for number, answer in enumerate(right_answers(plan)):
                drills = server.on(answer.node).drills
                drills.answer(answer.cause, answer.device, place=answer.place, also=number > 0)
        result = scene.conclude()
    reason = refusals[0] if refusals else f"All {len(plan.solution)} steps were taken."
    return _amended(result, "solution", not refusals, reason)
