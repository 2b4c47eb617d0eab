"""A runbook, a controller or a drill's own steps, at work on a cluster."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from subprocess import TimeoutExpired

from msgspec.structs import replace

from npucli.drills.grading.criteria import Criterion, judged, listed
from npucli.drills.grading.grader import hold_from_us
from npucli.drills.kubernetes.cluster import Cluster, started
from npucli.drills.kubernetes.controller import Controller
from npucli.drills.runbook.attendant import Attendant, Runbook, attending
from npucli.drills.scenario import solution, staging
from npucli.drills.scenario.plan_records import Plan, PlannedStep
from npucli.drills.scenario.schema import Kubernetes
from npucli.errors import TaskFailed
from npucli.faces.kubernetes.plane import programs
from npucli.host.children import PIPE, child
from npucli.server import LocalServer
from npucli.world.simulation import Simulation

# For one step of a drill's own, in wall time.
_STEP_S = 60


class Play:
    """One drill, or one run of chaos, under Kubernetes."""

    def __init__(self, server: LocalServer, cluster: Cluster) -> None:
        self._server, self.cluster = server, cluster

    def bring_to_page(self, plan: Plan, *, is_early: bool) -> None:
        """With `is_early`, stop short of it: a controller need not wait to be paged."""
        with self._server.look() as world:
            rehearsal = staging.staged(world)
        self.cluster.run_until(rehearsal.begins_us - 1)
        for step in plan.before:
            self.take(plan, step, is_operators=False)
        if not is_early:
            by_us = staging.latest_page_us(rehearsal)
            self.cluster.run_until(min(by_us, staging.last_onset_us(rehearsal)), _is_paged)
            self.cluster.run_until(by_us, _is_paged)
        with self._server.change(settle=False) as world:
            rehearsal = staging.staged(world)
            rehearsal.staged_entry, rehearsal.staged_us = world.journal.last_number(), world.now_us

    def take(self, plan: Plan, step: PlannedStep, *, is_operators: bool = True) -> None:
        with self._server.look() as world:
            node, now_us = world.name_of(step.node), world.now_us
        if step.do == "wait":
            self.cluster.run_until(now_us + step.for_us)
        elif line := solution.kubectl_line(plan, step, node):
            self._run(
                line, self.cluster.kubeconfig if is_operators else self.cluster.admin_kubeconfig
            )
        else:
            solution.take(self._server, step)
        self.cluster.look_again()

    def _run(self, line: str, kubeconfig: str) -> None:
        kubectl = self.cluster.programs["kubectl"]
        variables = {"KUBECONFIG": kubeconfig, "HOME": os.path.dirname(kubeconfig)}
        variables["PATH"] = os.pathsep.join([os.path.dirname(kubectl), os.defpath])
        with child(["/bin/sh", "-c", line], env=variables, stderr=PIPE) as shell:
            try:
                complaint = shell.communicate(timeout=_STEP_S)[1].decode(errors="replace").strip()
            except TimeoutExpired:
                complaint = f"`{line}` has not ended after {_STEP_S} s."
            if shell.returncode != 0:
                raise TaskFailed("kubectl_failed", complaint, "Check the drill's steps.")

    @contextmanager
    def attending(self, runbook: Runbook) -> Iterator[Attendant]:
        settings, controller = replace(runbook.settings, cluster=self.cluster.access), None
        runbook = replace(runbook, settings=settings)
        with attending(self._server, runbook, self.cluster.run_until) as attendant:
            with ExitStack() as stack:
                if runbook.controller:
                    controller = Controller(self._server.home, runbook.controller, settings)
                    stack.enter_context(self.cluster.beside(controller))
                yield attendant
            if controller:
                attendant.controller_runs.append(
                    controller.report(self._server.clock.read().time_us)
                )

    def hold(self, plan: Plan) -> list[Criterion]:
        """Run the clock on as grading would, with only the cluster acting; judge its objects."""
        self.cluster.catch_up()
        with self._server.change(settle=False) as world:
            rehearsal = staging.staged(world)
            rehearsal.ended_us = world.now_us
            from_us = hold_from_us(rehearsal, world.now_us)
        self.cluster.run_until(from_us + plan.scenario.grading.holds_us)
        if not (plan.scenario.kubernetes and plan.scenario.kubernetes.hides_exit):
            return []
        pods = self.cluster.pods_that_hide_failure()
        bad = f"The next crash would count as success too, in {listed(pods)}"
        reason = bad if pods else "No pod's command hides a crash."
        return [judged("exit_code", 0, not pods, reason, required=True)]


def _is_paged(world: Simulation) -> object:
    return staging.page_of(world, staging.staged(world))


@contextmanager
def playing(
    server: LocalServer, extras: Kubernetes | None, runbook: Runbook | None
) -> Iterator[Play]:
    found, real_tools = programs.for_drills(), bool(runbook and runbook.settings.real_tools)
    with started(server, found, extras or Kubernetes(), real_tools=real_tools) as cluster:
        yield Play(server, cluster)
