"""Many drills and seeds as one result, for CI."""

import time
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from msgspec import Struct

from npucli.drills.debrief.report import Debrief
from npucli.drills.runbook import runner
from npucli.drills.runbook.attendant import Runbook
from npucli.drills.scenario.plan import Drill
from npucli.drills.scenario.plan_records import Plan
from npucli.text import plain


class Case(Struct, frozen=True, kw_only=True):
    """One drill at one seed."""

    name: str
    seed: int
    passed: bool
    score: int
    reason: str
    # The command line that runs this one again.
    replay: str
    wall_s: float
    output: str
    unsimulated: list[str]


class Suite(Struct, frozen=True, kw_only=True):
    passed: bool
    # The mean.
    score: float
    criteria: list[Case]


class Validation(Struct, frozen=True, kw_only=True):
    name: str
    passed: bool
    seeds: int
    problems: list[str]
    warnings: list[str]


class Run(Struct, frozen=True):
    plan: Plan
    # With None, the drill's own solution is taken.
    runbook: Runbook | None


class Played(NamedTuple):
    debrief: Debrief
    wall_s: float


def play(run: Run) -> Played:
    started_s, plan, runbook = time.monotonic(), run.plan, run.runbook
    debrief = runner.run_script(plan, runbook) if runbook else runner.run_solution(plan)
    return Played(debrief, time.monotonic() - started_s)


def why_failed(result: Debrief) -> str:
    unmet = (c for c in result.criteria if c.required and not c.passed)
    return " ".join(f"{c.name}: {c.reason}" for c in unmet)


def case_of(result: Debrief, replay: str, wall_s: float) -> Case:
    return Case(
        name=result.name,
        seed=result.seed,
        passed=result.passed,
        score=result.score,
        reason=why_failed(result) or "Service is back, and no harm was done.",
        replay=replay,
        wall_s=round(wall_s, 2),
        output="".join(run.output for run in result.runs[-10:]),
        unsimulated=result.unsimulated,
    )


def suite_of(cases: Sequence[Case]) -> Suite:
    score = round(sum(case.score for case in cases) / len(cases), 1)
    return Suite(passed=all(case.passed for case in cases), score=score, criteria=list(cases))


def junit(cases: Sequence[Case]) -> bytes:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name="npu drill",
        tests=str(len(cases)),
        failures=str(sum(not case.passed for case in cases)),
        errors="0",
        time=f"{sum(case.wall_s for case in cases):.2f}",
    )
    for case in cases:
        name, took = f"{case.name}[seed {case.seed}]", f"{case.wall_s:.2f}"
        test = ElementTree.SubElement(
            suite, "testcase", classname=f"npu.drill.{case.name}", name=name, time=took
        )
        # XML cannot hold most control characters, even as references.
        if not case.passed:
            failure = ElementTree.SubElement(test, "failure", message=plain(case.reason))
            failure.text = plain(f"Score {case.score}. Replay: {case.replay}")
        ElementTree.SubElement(test, "system-out").text = plain(case.output, lines=True)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)


def validate(drill: Drill, seeds: int) -> Validation:
    """Play a drill. Its solution must pass, and doing nothing should not."""
    scenario, problems, warnings = drill.scenario, list[str](), list[str]()
    plans = [drill.plan(seed) for seed in range(seeds)]
    for seed, plan in enumerate(plans):
        if scenario.solution and not (solved := runner.run_solution(plan)).passed:
            problems.append(f"At seed {seed} its solution fails. {why_failed(solved)}")
            break
    is_false_alarm = all(fault.decoy for fault in scenario.fault)
    why = "its faults are all decoys" if is_false_alarm else "the scheduler copes"
    for seed, plan in enumerate(plans):
        if runner.run_function(plan, lambda server: None).passed:
            warnings.append(f"At seed {seed} it passes with nothing done: {why}.")
            break
    if not scenario.solution:
        warnings.append("It has no solution, so nothing shows that it can be passed.")
    return Validation(
        name=scenario.name, passed=not problems, seeds=seeds, problems=problems, warnings=warnings
    )
