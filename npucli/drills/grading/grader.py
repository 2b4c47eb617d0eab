"""The grade. It comes from the state and the journal, so any sound way passes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from npucli.drills.events import Answered
from npucli.drills.grading import end_state, harm
from npucli.drills.grading.criteria import Criterion, judged, listed, rounded
from npucli.drills.grading.timeline import Timeline, Truth, trouble
from npucli.drills.scenario.schema import Condition
from npucli.drills.scenario.staging import NO_CAUSE, Rehearsal, last_onset_us, page_of
from npucli.errors import BadInput
from npucli.server import events
from npucli.sip import decoding
from npucli.store.journal import Entry
from npucli.units import MINUTE, format_duration
from npucli.world import injection, jobs, registry
from npucli.world.events import JobLine, ProcessEnded
from npucli.world.monitor import Read
from npucli.world.simulation import Simulation
from npucli.world.state import JobSpec

# Time for a repair that is under way to end, and for the scheduler to start the jobs.
_GRACE_US = 5 * MINUTE
# These wipe what the fault left, or end it.
_REMEDIES = (
    events.Reset,
    events.Rebooted,
    events.PoweredOn,
    events.Repaired,
    events.Closed,
    events.FirmwareLoaded,
    events.FirmwareRolledBack,
    events.SettingChanged,
    events.BufferFreed,
    events.DriverLoaded,
)
# A real node shows its events in these logs, so reading one is as good as the query.
_LOGS_FOR = {"errors": ("kernel-log", "device-log"), "log": ("kernel-log", "device-log")}


def hold_from_us(rehearsal: Rehearsal, ended_us: int) -> int:
    """From when service must last."""
    return max(ended_us, last_onset_us(rehearsal)) + _GRACE_US


class Grader:
    """Runs the clock on with nobody acting, and then judges."""

    def __init__(self, world: Simulation, rehearsal: Rehearsal) -> None:
        self.world, self.rehearsal, self.plan = world, rehearsal, rehearsal.plan
        self.rules = self.plan.scenario.grading
        self.ended_us = rehearsal.ended_us or world.now_us
        self.hold_from_us = hold_from_us(rehearsal, self.ended_us)
        world.run_until(self.hold_from_us + self.rules.holds_us)
        planned = self.plan.by_cause()
        self.timeline = Timeline(
            world, [key for key, fault in planned.items() if fault.decoy], rehearsal.staged_entry
        )
        self.done = [e for e in self.timeline.commands if e.number > rehearsal.staged_entry]
        page = page_of(world, rehearsal)
        self.paged_us = min(max(page.time_us if page else 0, rehearsal.staged_us), self.ended_us)
        # In a false alarm, the devices to look at are those that raised it.
        written = list(planned)[: len(self.plan.scenario.fault)]
        self.suspects = self.timeline.real or [
            t for t in self.timeline.truths if (t.node, t.number) in written
        ]
        self.remedies = [entry for entry in self.timeline.entries if self._is_remedy(entry)]
        self.detected_us = self._detected_us()
        self.recovered_us = self._recovered_us()

    def criteria(self) -> list[Criterion]:
        return [
            self._service(),
            self._containment(),
            self._harm(),
            *([self._requirements()] if self.rules.require else []),
            self._diagnosis(),
            self._detection(),
            self._recovery(),
            self._evidence(),
            self._verification(),
            *self._simulation(),
        ]

    def _is_remedy(self, entry: Entry) -> bool:
        is_cleared = entry.is_a(*_REMEDIES, events.ErrorsCleared)
        line = entry.read(JobLine)
        is_ended = line.ended == "killed" if line else entry.is_a(ProcessEnded)
        return entry.number > self.rehearsal.staged_entry and (is_cleared or is_ended)

    # To pass

    def _service(self) -> Criterion:
        problems = [p for spec in self.plan.jobs if (p := self._job_problem(spec))]
        holds = format_duration(self.rules.holds_us)
        reason = listed(problems) if problems else f"Every job ran well for {holds} afterwards."
        return judged("service", 30, not problems, reason, required=True)

    def _job_problem(self, planned: JobSpec) -> str | None:
        name = planned.name
        spec = job.spec if (job := registry.job_named(self.world, name)) else None
        if spec is None or self._demands(spec) != self._demands(planned):
            return f"{name} is not the job that it was (`npu job restart` keeps its size and load)"
        for progress, end_us in self.timeline.stretches(name):
            problem = trouble(progress, self.rules.min_speed)
            if problem and end_us > self.hold_from_us:
                later_us = progress.time_us - self.ended_us
                when = f" {rounded(later_us)} after it was left alone" * (later_us > 0)
                return f"{name} {problem}{when}"
        # A job that an operator's reset ended has not crashed.
        stops = {e.time_us for e, line in self.timeline.interruptions if line.job == name}
        runs = groupby((p for p, _ in self.timeline.changes(name)), lambda p: (p.state, p.restarts))
        failures = (next(run) for (state, _), run in runs if state == "failed")
        crashed = (progress for progress in failures if progress.time_us not in stops)
        if self.rules.no_crash and (crash := next(crashed, None)):
            after = rounded(max(0, crash.time_us - self.paged_us))
            return f"{name} was left to crash, {after} after the page"
        return None

    def _demands(self, spec: JobSpec) -> tuple[object, ...]:
        """What a job asks of the server, however its options were spelt."""
        sizes = [jobs.rank_bytes(self.world.node(0), spec, device) for device in spec.devices]
        return spec.kind, spec.nodes * len(sizes), min(sizes), jobs.load_percent(spec)

    def _containment(self) -> Criterion:
        live = [job for job in registry.all_jobs(self.world) if job.is_live]
        served = {spec.name for spec in self.plan.jobs if not self._job_problem(spec)}
        fates, is_safe = [], True
        for truth in self.timeline.real:
            node, device, what = self.world.node(truth.node), truth.device, self._named(truth)
            sip = node.sip
            is_usable = sip.devices[device].state == "ready" and sip.health(device) == "OK"
            users = {
                j.spec.name
                for j in live
                if truth.node in j.nodes and device in j.devices_on(truth.node)
            }
            fate = "is still there" if truth.ended_us is None else "is over"
            if sip.devices[device].isolation and not users:
                fates.append(f"{what} {fate}, and the device is isolated")
            elif truth.ended_us is not None and is_usable:
                fates.append(f"{what} is over")
            elif not end_state.takes_jobs(node) and not users:
                fates.append(f"{what} {fate}, and the node takes no jobs")
            elif users & served and is_usable:
                fates.append(f"{what} is worked around")
            else:
                fate = "is still there" if truth.ended_us is None else "has left it unfit"
                fates.append(f"{what} {fate}, and the device could still be given work")
                is_safe = False
        reason = listed(fates) if fates else "Nothing was broken."
        return judged("contained", 10, is_safe, reason, required=True)

    def _harm(self) -> Criterion:
        done = [*end_state.left_behind(self.timeline, self.plan), *harm.harms(self.timeline)]
        done += [c.why.removesuffix(".") for c in self.rules.harm if self._holds(c)]
        reason = listed(done) if done else "Nothing healthy was disturbed."
        return judged("no_harm", 20, not done, reason, required=True)

    def _requirements(self) -> Criterion:
        unmet = [c.why.removesuffix(".") for c in self.rules.require if not self._holds(c)]
        reason = f"Not met: {listed(unmet)}" if unmet else "All that the drill requires was met."
        return judged("required", 0, not unmet, reason, required=True)

    def _holds(self, condition: Condition) -> bool:
        return end_state.holds(condition, self.timeline, self.plan, self.done)

    def _simulation(self) -> Iterator[Criterion]:
        if commands := self.timeline.unsimulated():
            reason = (
                f"These are not simulated, so they failed and are not graded: {listed(commands)}"
            )
            yield judged("simulated", 0, False, reason)

    def _named(self, truth: Truth) -> str:
        return f"{truth.kind} on {self.timeline.place(truth.node, [truth.device])}"

    # For the score

    def _diagnosis(self) -> Criterion:
        answer = self.rehearsal.answer
        truth = " and ".join(sorted({self._named(truth) for truth in self.suspects}))
        truth = f"It was {truth}." if self.timeline.real else f"It was a false alarm: {truth}."
        if answer is None:
            return judged("diagnosis", 15, False, f"No answer was given. {truth}")
        is_right = (answer.cause == NO_CAUSE and not self.timeline.real) or any(
            (answer.node, answer.device) == (suspect.node, suspect.device)
            and self._names(answer.cause, suspect)
            for suspect in self.suspects
        )
        reason = f"Right: {answer}." if is_right else f"The answer was {answer}. {truth}"
        return judged("diagnosis", 15, is_right, reason)

    def _names(self, cause: str, truth: Truth) -> bool:
        """A kind of fault and the id of an event that it raises stand for each other."""
        # Two kinds that raise the same event, as a dead link and a flapping one do, still differ.
        is_event = any(decoding.find_event(kind) for kind in (cause, truth.kind))
        shared = self.events_of(cause) & self.events_of(truth.kind, truth.variant)
        return cause == truth.kind or (is_event and bool(shared))

    def events_of(self, kind: str, variant: str | None = None) -> set[str]:
        """The names of the events that a kind of fault raises, in one variant or in any."""
        own = [planned.fault for planned in self.plan.faults if planned.fault.name == kind]
        with suppress(BadInput):
            fault = own[0] if own else injection.find_fault(kind)
            meant = [v for v in fault.variant if v.name == variant] or fault.variant
            return {name for v in meant for name in v.effects.raises}
        return set()

    def _looks(self) -> list[Read]:
        """The reads and the diagnostic tests that took in a suspect device after its fault."""
        tests = [
            Read(
                time_us=entry.time_us,
                after_entry=entry.number,
                operation="diag",
                nodes=(entry.node,),
                devices=entry.devices,
                actor=entry.actor,
            )
            for entry in self.timeline.commands
            if entry.is_a(events.Diagnosed)
        ]
        return [
            read
            for read in [*self.timeline.reads, *tests]
            for truth in self.suspects
            if read.after_entry >= truth.struck_entry
            and (read.nodes is None or truth.node in read.nodes)
            and (read.devices is None or truth.device in read.devices)
        ]

    def _detected_us(self) -> int | None:
        """When a look, an action or an answer first picked a suspect device out from the rest."""
        acts = [e for e in self.timeline.commands if e.is_a(events.Isolated, Answered)]
        struck_entry = min((truth.struck_entry for truth in self.suspects), default=0)
        times = [read.time_us for read in self._looks() if self._is_narrow(read.devices)]
        times += [
            entry.time_us
            for entry in (*acts, *self.remedies)
            if entry.number > struck_entry and self._singles_out(entry)
        ]
        return min(times, default=None)

    def _singles_out(self, act: Entry) -> bool:
        if act.read(Answered) == Answered(NO_CAUSE):
            return not self.timeline.real
        return bool(act.devices) and self._is_narrow(act.devices) and self._touches(act)

    def _is_narrow(self, devices: Sequence[int] | None) -> bool:
        node = self.world.node(self.suspects[0].node if self.suspects else 0)
        everything = len(node.definition.slots)
        return len(devices or range(everything)) < max(2, everything)

    def _detection(self) -> Criterion:
        never = "No look, action or answer picked the device out from the rest."
        return self._timed("detection", 5, self.detected_us, self.rules.detect_within_us, never)

    def _recovered_us(self) -> int | None:
        ends = [
            end_us
            for spec in self.plan.jobs
            for progress, end_us in self.timeline.stretches(spec.name)
            if trouble(progress, self.rules.min_speed)
        ]
        last_us = max([self.paged_us, *ends])
        return last_us if last_us <= self.hold_from_us else None

    def _recovery(self) -> Criterion:
        never = "Service did not come back for good."
        return self._timed("recovery", 10, self.recovered_us, self.rules.recover_within_us, never)

    def _timed(self, name: str, worth: int, at_us: int | None, aim_us: int, no: str) -> Criterion:
        if at_us is None:
            return judged(name, worth, False, no)
        took_us = max(0, at_us - self.paged_us)
        reason = f"{rounded(took_us)} after the page; the aim is {rounded(aim_us)}."
        return judged(name, worth, took_us <= aim_us, reason)

    def _evidence(self) -> Criterion:
        first = next((e.number for e in self.remedies if self._touches(e)), None)
        logs = (log for kind in self.rules.evidence for log in _LOGS_FOR.get(kind, ()))
        telling = dict.fromkeys([*self.rules.evidence, *logs])
        read = {
            look.operation
            for look in self._looks()
            if look.operation in telling and (first is None or look.after_entry < first)
        }
        if read:
            return judged("evidence", 5, True, f"Read in time: {', '.join(sorted(read))}.")
        wanted = ", ".join(telling)
        when = "" if first is None else " before the first remedy"
        return judged("evidence", 5, False, f"None of these was read{when}: {wanted}.")

    def _touches(self, entry: Entry) -> bool:
        there = (truth.device for truth in self.suspects if truth.node == entry.node)
        return any(device in (entry.devices or [device]) for device in there)

    def _verification(self) -> Criterion:
        if not self.timeline.real:
            return judged("verification", 5, True, "There was no repair to verify.")
        if self.recovered_us is None:
            return judged("verification", 5, False, "There was no repair that held.")
        isolations = (entry for entry in self.timeline.commands if entry.is_a(events.Isolated))
        acts = [e for e in self.remedies if self._touches(e) and not e.is_a(events.ErrorsCleared)]
        last = max((e.number for e in acts or filter(self._touches, isolations)), default=None)
        if last is None:
            return judged("verification", 5, False, "Nothing was repaired.")
        looked = any(look.after_entry >= last for look in self._looks())
        reason = f"The device was {'' if looked else 'not '}looked at after the last remedy."
        return judged("verification", 5, looked, reason)
