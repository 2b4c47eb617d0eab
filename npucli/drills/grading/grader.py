"""The grade. It comes from the state and the journal, so any sound way passes."""

from collections import Counter
from contextlib import suppress

from msgspec import Struct

from npucli.drills.events import Answered
from npucli.drills.grading import harm
from npucli.drills.grading.timeline import Timeline, Truth, trouble
from npucli.drills.scenario.staging import NO_CAUSE, Rehearsal, last_onset_us, page_of
from npucli.errors import BadInput
from npucli.server import events
from npucli.sip import decoding
from npucli.store.journal import Entry
from npucli.units import MINUTE, SECOND, format_duration
from npucli.world import injection, jobs, registry
from npucli.world.events import JobLine, ProcessEnded
from npucli.world.monitor import Read
from npucli.world.simulation import Simulation
from npucli.world.state import JobSpec

HINT_POINTS = 5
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
)
_MOST_LISTED = 4


class Criterion(Struct, frozen=True, kw_only=True):
    name: str
    passed: bool
    reason: str
    # The drill is passed when all the required ones are.
    required: bool
    points: int
    max_points: int


def _judged(name: str, worth: int, passed: bool, reason: str, required: bool = False) -> Criterion:
    return Criterion(
        name=name,
        passed=passed,
        reason=reason,
        required=required,
        points=worth * passed,
        max_points=worth,
    )


def listed(things: list[str]) -> str:
    counted = [what + f" ({n} times)" * (n > 1) for what, n in Counter(things).items()]
    more = len(counted) - _MOST_LISTED
    text = "; ".join(counted[:_MOST_LISTED]) + f"; and {more} more" * (more > 0)
    return f"{text}."


def rounded(duration_us: int) -> str:
    return format_duration(round(duration_us / SECOND) * SECOND)


class Grader:
    """Runs the clock on with nobody acting, and then judges."""

    def __init__(self, world: Simulation, rehearsal: Rehearsal) -> None:
        self.world, self.rehearsal, self.plan = world, rehearsal, rehearsal.plan
        self.node = world.node(0)
        self.rules = self.plan.scenario.grading
        self.ended_us = world.now_us
        self.hold_from_us = max(self.ended_us, last_onset_us(rehearsal)) + _GRACE_US
        world.run_until(self.hold_from_us + self.rules.holds_us)
        decoys = [number for number, fault in enumerate(self.plan.faults, 1) if fault.decoy]
        self.timeline = Timeline(world, decoys)
        page = page_of(world, rehearsal)
        self.paged_us = min(page.time_us if page else rehearsal.staged_us, self.ended_us)
        # In a false alarm, the devices to look at are those that raised it.
        written = len(self.plan.scenario.fault)
        self.suspects = self.timeline.real or [
            t for t in self.timeline.truths if t.number <= written
        ]
        self.devices = {truth.device for truth in self.suspects}
        self.remedies = [entry for entry in self.timeline.entries if self._is_remedy(entry)]
        self.detected_us = self._detected_us()
        self.recovered_us = self._recovered_us()

    def criteria(self) -> list[Criterion]:
        return [
            self._service(),
            self._containment(),
            self._harm(),
            self._diagnosis(),
            self._detection(),
            self._recovery(),
            self._evidence(),
            self._verification(),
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
        return _judged("service", 30, not problems, reason, required=True)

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
        failures = (p for p, _ in self.timeline.changes(name) if p.state == "failed")
        crashed = (progress for progress in failures if progress.time_us not in stops)
        if self.rules.no_crash and (crash := next(crashed, None)):
            after = rounded(max(0, crash.time_us - self.paged_us))
            return f"{name} was left to crash, {after} after the page"
        return None

    def _demands(self, spec: JobSpec) -> tuple[object, ...]:
        """What a job asks of the server, however its options were spelt."""
        sizes = [jobs.rank_bytes(self.node, spec, device) for device in spec.devices]
        return spec.kind, len(sizes), min(sizes), jobs.load_percent(spec)

    def _containment(self) -> Criterion:
        sip, live = self.node.sip, [j.spec for j in registry.all_jobs(self.world) if j.is_live]
        served = {spec.name for spec in self.plan.jobs if not self._job_problem(spec)}
        working = {device for spec in live if spec.name in served for device in spec.devices}
        fates, is_safe = [], True
        for truth in self.timeline.real:
            device, what = truth.device, f"{truth.kind} on device {truth.device}"
            is_usable = sip.devices[device].state == "ready" and sip.health(device) == "OK"
            is_busy = any(device in spec.devices for spec in live)
            if sip.devices[device].isolation and not is_busy:
                fate = "is still there" if truth.ended_us is None else "is over"
                fates.append(f"{what} {fate}, and the device is isolated")
            elif truth.ended_us is not None and is_usable:
                fates.append(f"{what} is over")
            elif device in working and is_usable:
                fates.append(f"{what} is worked around")
            else:
                fate = "is still there" if truth.ended_us is None else "has left it unfit"
                fates.append(f"{what} {fate}, and the device could still be given work")
                is_safe = False
        reason = listed(fates) if fates else "Nothing was broken."
        return _judged("contained", 10, is_safe, reason, required=True)

    def _harm(self) -> Criterion:
        done = [*harm.harms(self.timeline), *harm.left_behind(self.timeline)]
        reason = listed(done) if done else "Nothing healthy was disturbed."
        return _judged("no_harm", 20, not done, reason, required=True)

    # For the score

    def _diagnosis(self) -> Criterion:
        answer = self.rehearsal.answer
        right = {(truth.kind, truth.device) for truth in self.suspects}
        truth = " and ".join(f"{kind} on device {device}" for kind, device in sorted(right))
        truth = f"It was {truth}." if self.timeline.real else f"It was a false alarm: {truth}."
        if answer is None:
            return _judged("diagnosis", 15, False, f"No answer was given. {truth}")
        is_right = (answer.cause == NO_CAUSE and not self.timeline.real) or any(
            answer.device == suspect.device and self._names(answer.cause, suspect)
            for suspect in self.suspects
        )
        reason = f"Right: {answer}." if is_right else f"The answer was {answer}. {truth}"
        return _judged("diagnosis", 15, is_right, reason)

    def _names(self, cause: str, truth: Truth) -> bool:
        """A kind of fault and the id of an event that it raises stand for each other."""

        def events(kind: str) -> set[str]:
            own = [planned.fault for planned in self.plan.faults if planned.fault.name == kind]
            with suppress(BadInput):
                fault = own[0] if own else injection.find_fault(kind)
                meant = [v for v in fault.variant if (kind, v.name) == (truth.kind, truth.variant)]
                return {name for v in meant or fault.variant for name in v.effects.raises}
            return set()

        # Two kinds that raise the same event, as a dead link and a flapping one do, still differ.
        is_event = any(decoding.find_event(kind) for kind in (cause, truth.kind))
        return cause == truth.kind or (is_event and bool(events(cause) & events(truth.kind)))

    def _looks(self) -> list[Read]:
        """The reads and the diagnostic tests that took in a suspect device after its fault."""
        tests = [
            Read(
                time_us=entry.time_us,
                after_entry=entry.number,
                operation="diag",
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
            and (read.devices is None or truth.device in read.devices)
        ]

    def _detected_us(self) -> int | None:
        """When a look, an action or an answer first picked a suspect device out from the rest."""
        everything = len(self.node.definition.slots)
        acts = [e for e in self.timeline.commands if e.is_a(events.Isolated, Answered)]
        struck_entry = min((truth.struck_entry for truth in self.suspects), default=0)
        times = [
            read.time_us
            for read in self._looks()
            if len(read.devices or range(everything)) < max(2, everything)
        ]
        times += [
            entry.time_us
            for entry in (*acts, *self.remedies)
            if entry.number > struck_entry and self._singles_out(entry)
        ]
        return min(times, default=None)

    def _singles_out(self, act: Entry) -> bool:
        if act.read(Answered) == Answered(NO_CAUSE):
            return not self.timeline.real
        is_narrow = len(act.devices) < max(2, len(self.node.definition.slots))
        return is_narrow and bool(self.devices & {*act.devices})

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
            return _judged(name, worth, False, no)
        took_us = max(0, at_us - self.paged_us)
        reason = f"{rounded(took_us)} after the page; the aim is {rounded(aim_us)}."
        return _judged(name, worth, took_us <= aim_us, reason)

    def _evidence(self) -> Criterion:
        first = next((e.number for e in self.remedies if self._touches(e)), None)
        read = {
            look.operation
            for look in self._looks()
            if look.operation in self.rules.evidence and (first is None or look.after_entry < first)
        }
        if read:
            return _judged("evidence", 5, True, f"Read in time: {', '.join(sorted(read))}.")
        wanted = ", ".join(self.rules.evidence)
        when = "" if first is None else " before the first remedy"
        return _judged("evidence", 5, False, f"None of these was read{when}: {wanted}.")

    def _touches(self, entry: Entry) -> bool:
        return not entry.devices or bool(self.devices & {*entry.devices})

    def _verification(self) -> Criterion:
        if not self.timeline.real:
            return _judged("verification", 5, True, "There was no repair to verify.")
        if self.recovered_us is None:
            return _judged("verification", 5, False, "There was no repair that held.")
        isolations = (entry for entry in self.timeline.commands if entry.is_a(events.Isolated))
        acts = [e for e in self.remedies if self._touches(e) and not e.is_a(events.ErrorsCleared)]
        last = max((e.number for e in acts or filter(self._touches, isolations)), default=None)
        if last is None:
            return _judged("verification", 5, False, "Nothing was repaired.")
        looked = any(look.after_entry >= last for look in self._looks())
        reason = f"The device was {'' if looked else 'not '}looked at after the last remedy."
        return _judged("verification", 5, looked, reason)
