"""The verdict on a server's health, and the diagnostic tests."""

from collections.abc import Iterator

from msgspec import Struct

from npucli.errors import BadInput
from npucli.host.processes import PID_LIMIT
from npucli.server import diagnosis
from npucli.server.diagnosis import Finding
from npucli.server.interface import Operations, Role, Which, operation
from npucli.server.local import Pending, until
from npucli.server.machine import Machine
from npucli.server.operations.contexts import add_context
from npucli.sip import admission, escalation, reporting
from npucli.sip.state import Health
from npucli.text import aimed

# A device that cannot be read may be worse off than one with a warning.
_RANK: tuple[Health, ...] = ("OK", "Warning", "UNKNOWN", "Alarm", "Critical")


class Verdict(Struct, frozen=True):
    id: int
    verdict: Health
    reason: str
    next_step: str | None = None


class HealthReport(Struct, frozen=True):
    verdict: Health
    reason: str
    next_step: str | None
    devices: list[Verdict]


class DeviceDiagnosis(Struct, frozen=True):
    id: int
    passed: bool
    tests: list[Finding]


class Diagnosis(Struct, frozen=True):
    passed: bool
    level: int
    simulated_s: float
    devices: list[DeviceDiagnosis]


class HealthOperations(Operations):
    @operation(Role.READER)
    def verdict(self, devices: Which = None) -> HealthReport:
        """The worst that sip knows of the devices, with the next step."""
        with self.local.look() as machine:
            verdicts = [_worst(_concerns(machine, device)) for device in machine.select(devices)]
        worst = _worst(iter(verdicts))
        if worst.verdict == "OK":
            return HealthReport(
                "OK", f"{len(verdicts)} device{'s' * (len(verdicts) > 1)} ready", None, verdicts
            )
        others = sum(verdict.verdict != "OK" for verdict in verdicts) - 1
        reason = f"device {worst.id}: {worst.reason}" + (f" (and {others} more)" if others else "")
        return HealthReport(worst.verdict, reason, worst.next_step, verdicts)

    @operation(Role.OPERATOR)
    def diagnose(self, devices: Which = None, *, level: int = 3, stress: bool = False) -> Diagnosis:
        """Test devices. `stress` also runs them at full load, and needs them idle."""
        if level not in diagnosis.LEVEL_US:
            raise BadInput("bad_level", f"There is no level {level}.", "Choose 1, 2 or 3.")
        takes_us = diagnosis.LEVEL_US[level] + diagnosis.STRESS_US * stress
        selected: list[int] = []
        stressed: list[int] = []
        stressor = None

        def begin(machine: Machine) -> Pending:
            nonlocal stressor
            selected.extend(machine.select(devices))
            machine.record("diag", selected, f"ran diagnostics at level {level}", level=level)
            if stress:
                hint = "Stop that work first, or leave out --stress."
                admission.require_idle(machine.sip, selected, hint, buffers_count=False)
                stressed.extend(d for d in selected if machine.sip.devices[d].state == "ready")
                process = add_context(machine, "npu-diag", stressed)
                if self.local.caller.is_remote:
                    # It ends with the daemon, whose pid a runbook must not see and kill.
                    process.pid = PID_LIMIT + process.number
                process.load, stressor = dict.fromkeys(stressed, 1.0), process.number
            return until(machine.now_us + takes_us)

        def finish(machine: Machine) -> Diagnosis:
            results = []
            for device in selected:
                tests = list(diagnosis.examine(machine, device, level))
                if device in stressed:
                    tests.append(diagnosis.after_stress(machine, device))
                results.append(
                    DeviceDiagnosis(device, all(t.result != "fail" for t in tests), tests)
                )
            if process := machine.sip.processes.get(stressor):
                machine.sip.processes.end(process)
            return Diagnosis(all(r.passed for r in results), level, takes_us / 1e6, results)

        return self.local.timed("the tests", begin, finish)


def _worst(verdicts: Iterator[Verdict]) -> Verdict:
    return max(verdicts, key=lambda verdict: _RANK.index(verdict.verdict))


def _concerns(machine: Machine, device: int) -> Iterator[Verdict]:
    """All that could be said of a device. Among equals, the first is the most telling."""
    record, sensors = machine.sip.devices[device], machine.driver.sensors(device, machine.now_us)
    active = [error.meaning for error in reporting.active(machine.sip.log, device)]
    if record.state == "lost":
        yield Verdict(device, "Critical", "it is lost", admission.next_step("lost", device))
    for meaning in (meaning for meaning in active if meaning.severity):
        step = aimed(meaning.advice, [device])
        yield Verdict(device, reporting.health_of(meaning.severity), meaning.label, step)
    if record.state != "ready":
        level: Health = "Critical" if record.state == "halted" else "Warning"
        step = admission.next_step(record.state, device)
        yield Verdict(device, level, f"it is {record.state}", step)
    elif sensors is None:
        yield Verdict(device, "UNKNOWN", "its queries fail", f"Reset it: `npu reset -i {device}`.")
    if sensors and sensors.throttled_by == "temperature":
        reason = f"throttled to {sensors.clock_mhz} MHz at {sensors.temperature_c:.0f} C"
        yield Verdict(device, "Warning", reason, f"Fix the cooling: `npu repair fan -i {device}`.")
    if record.isolation:
        step = f"Test it with `npu diag -i {device}`, then `npu isolate --undo -i {device}`."
        yield Verdict(device, "Warning", f"isolated: {record.isolation.reason}", step)
    if escalation.is_cordoned(record):
        step = "It takes jobs again once its link has been up for a minute."
        yield Verdict(device, "Warning", "it takes no new jobs", step)
    yield Verdict(device, "OK", "ready")
