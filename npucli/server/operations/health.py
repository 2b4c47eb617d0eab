"""The verdict on a server's health, and the diagnostic tests."""

from msgspec import Struct
from msgspec.structs import replace

from npucli.errors import BadInput
from npucli.host.processes import PID_LIMIT
from npucli.node import diagnosis
from npucli.node.diagnosis import Finding
from npucli.node.health import HEALTH_ORDER, Verdict, verdict_on, worst
from npucli.node.selection import Which
from npucli.server import events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.server.operations.contexts import add_context
from npucli.server.transactions import Pending, until
from npucli.sip import admission
from npucli.store.nodes import Health
from npucli.text import at_node, counted
from npucli.units import MINUTE, SECOND
from npucli.world.findings import Across
from npucli.world.simulation import Simulation
from npucli.world.world import World

# One round of trials across nodes, by the level. These times are ours.
_ROUND_US = {2: 30 * SECOND, 3: 5 * MINUTE}


class HealthReport(Struct, frozen=True):
    verdict: Health
    reason: str
    next_step: str | None
    # Of several nodes, only the devices that are not OK, the worst first.
    devices: list[Verdict]
    device_count: int = 0


class DeviceDiagnosis(Struct, frozen=True):
    id: int
    passed: bool
    tests: list[Finding]
    node: str


class Diagnosis(Struct, frozen=True):
    passed: bool
    level: int
    simulated_s: float
    devices: list[DeviceDiagnosis]
    # The trials of several nodes together.
    across: Across | None = None


class HealthOperations(Operations):
    subject = "health"

    @operation(Role.READER)
    def verdict(self, devices: Which = None) -> HealthReport:
        """The worst that sip knows, with the next step: of the nodes that were named, or of all."""
        with self.local.look() as world:
            named = self.local.named_nodes(world)
            rows = world.rows(named)
            selected = self.local.selected(world, devices)
            self.local.shows(world, "health", named, selected)
            count = sum(len(selected or range(row.summary.devices_total)) for row in rows)
            nodes = [world.node(r.number) for r in rows if not rows[1:] or r.summary.health != "OK"]
            verdicts = [
                verdict_on(node, device) for node in nodes for device in node.select(devices)
            ]
        if world.node_count > 1:
            verdicts = [_in_cluster(v) for v in verdicts if not rows[1:] or v.verdict != "OK"]
        if rows[1:]:
            verdicts.sort(key=lambda verdict: -HEALTH_ORDER.index(verdict.verdict))
        if not (unwell := [verdict for verdict in verdicts if verdict.verdict != "OK"]):
            return HealthReport("OK", f"{counted(count, 'device')} ready", None, verdicts, count)
        first, others = worst(unwell), len(unwell) - 1
        reason = f"{first.node} " * (world.node_count > 1) + f"device {first.id}: {first.reason}"
        reason += f" (and {others} more)" if others else ""
        return HealthReport(first.verdict, reason, first.next_step, verdicts, count)

    @operation(Role.OPERATOR)
    def diagnose(
        self, devices: Which = None, *, level: int = 3, stress: bool = False, after_us: int = 0
    ) -> Diagnosis:
        """Test devices. `stress` also runs them at full load, and needs them idle.

        `after_us` lets them run for longer before they are judged. From level 2, several
        nodes are also tried together, then in halves and in pairs.
        """
        if level not in diagnosis.LEVEL_US:
            raise BadInput("bad_level", f"There is no level {level}.", "Choose 1, 2 or 3.")
        if after_us < 0:
            raise BadInput("bad_duration", "The clock never goes back.", "Give zero or more.")
        takes_us = after_us + diagnosis.LEVEL_US[level] + diagnosis.STRESS_US * stress
        # By node: the devices under test, and the process that stresses some of them.
        tested: dict[int, tuple[list[int], list[int], int | None]] = {}

        def begin(world: World) -> Pending:
            is_unsaid = self.local.named_nodes(world) is None and not stress
            every = (self.local.take(world, number) for number in range(world.node_count))
            for node in every if is_unsaid else self.local.target_nodes(world):
                selected, stressed, stressor = node.select(devices), [], None
                node.record(events.Diagnosed(level), selected, f"ran diagnostics at level {level}")
                if stress:
                    hint = "Stop that work first, or leave out --stress."
                    admission.require_idle(node.sip, selected, hint, buffers_count=False)
                    stressed = [d for d in selected if node.sip.devices[d].state == "ready"]
                    process = add_context(world, node, "npu-diag", stressed)
                    if self.local.caller.is_remote:
                        # It ends with the daemon, whose pid a runbook must not see and kill.
                        process.pid = PID_LIMIT + process.number
                    process.load, stressor = dict.fromkeys(stressed, 1.0), process.number
                tested[node.number] = selected, stressed, stressor
            return until(world.now_us + takes_us)

        def finish(world: Simulation) -> tuple[Diagnosis, int]:
            """With the time that the trials still take, on a server that is set to wait."""
            results = []
            for number, (selected, stressed, _) in tested.items():
                node = world.node(number)
                for device in selected:
                    tests = list(diagnosis.examine(node, device, level))
                    if device in stressed:
                        tests.append(diagnosis.after_stress(node, device))
                    passed = all(test.result != "fail" for test in tests)
                    results.append(DeviceDiagnosis(device, passed, tests, node.name))
            across = None
            if level > 1 and len(tested) > 1:
                from npucli.world import suspects

                across = suspects.search(world, {n: each[0] for n, each in tested.items()}, level)
            for number, (_, _, stressor) in tested.items():
                if process := world.node(number).sip.processes.get(stressor):
                    world.hold(number).sip.processes.end(process)
            passed = all(r.passed for r in results) and not (across and across.suspects)
            more_us = across.rounds * _ROUND_US[level] if across else 0
            done = Diagnosis(passed, level, (takes_us + more_us) / 1e6, results, across)
            if more_us and not world.clock.wait:
                world.settle()
                world.run_until(world.now_us + more_us)
            return done, more_us * world.clock.wait

        done, left_us = self.local.timed("the tests", begin, finish)
        if left_us:
            self.local.timed("the trials", lambda w: until(w.now_us + left_us), lambda _: None)
        return done


def _in_cluster(verdict: Verdict) -> Verdict:
    return replace(
        verdict, next_step=verdict.next_step and at_node(verdict.next_step, verdict.node)
    )
