"""The grade. It comes from the state and the journal, so any sound way passes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from npucli.catalog.faults import Variant
from npucli.drills.events import Answered
from npucli.drills.grading import end_state, handover, harm
from npucli.drills.grading.criteria import Criterion, judged, listed, rounded
from npucli.drills.grading.timeline import Timeline, Truth, trouble
from npucli.drills.scenario.answers import NO_CAUSE, Answer, settings_of
from npucli.drills.scenario.schema import Condition
from npucli.drills.scenario.staging import Rehearsal, last_onset_us, page_of
from npucli.errors import BadInput
from npucli.server import events
from npucli.sip import decoding
from npucli.store.documents import WORLD
from npucli.store.journal import Entry
from npucli.units import MINUTE, format_duration
from npucli.world import injection, jobs, registry, tickets
from npucli.world.events import JobLine, ProcessEnded, TicketOpened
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
    events.WorkedOn,
    events.DiskCleaned,
    events.PortConfigured,
    events.ServiceRestarted,
)
# These leave the fault as it is, and take the work away from it or hand it over.
_EVASIONS = (events.Isolated, events.Cordoned, events.Drained, TicketOpened)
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
        # So the grade is the same whenever the technician would have come.
        tickets.stop_visits(world)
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
        self.handed_over = handover.handed_over(self.timeline, self.ended_us)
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
        waiting = [spec.name for spec in self.plan.jobs if self._is_stranded(spec.name)]
        waits = f"{' and '.join(waiting)} had nowhere to move, and must wait for the technician."
        well = waits if waiting else f"Every job ran well for {holds} afterwards."
        reason = listed(problems) if problems else well
        return judged("service", 30, not problems, reason, required=True)

    def _is_stranded(self, name: str) -> bool:
        """Whether all that could be done for a job was to call a technician, and that was done."""
        held = [p for p, end_us in self.timeline.stretches(name) if end_us > self.hold_from_us]
        is_troubled = any(trouble(progress, self.rules.min_speed) for progress in held)
        # Wrong results are worse than none.
        if not is_troubled or any(progress.is_corrupt for progress in held):
            return False
        job = registry.job_named(self.world, name)
        return job is not None and handover.strands(self.timeline, self.handed_over, job)

    def _job_problem(self, planned: JobSpec) -> str | None:
        name = planned.name
        job = registry.job_named(self.world, name)
        first = next(nodes[0] for spec, nodes in self.plan.placed_jobs() if spec.name == name)
        now = job and job.placements and self._demands(job.spec, job.nodes[0])
        if now != self._demands(planned, first):
            return f"{name} is not the job that it was (`npu job restart` keeps its size and load)"
        if self._is_stranded(name):
            return None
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

    def _demands(self, spec: JobSpec, node: int) -> tuple[object, ...]:
        """What a job asks of the server, however its options were spelt."""
        sizes = [jobs.rank_bytes(self.world.node(node), spec, device) for device in spec.devices]
        return spec.kind, spec.nodes * len(sizes), min(sizes), jobs.load_percent(spec)

    def _containment(self) -> Criterion:
        served = {spec.name for spec in self.plan.jobs if not self._job_problem(spec)}
        fates = [self._fate(truth, served) for truth in self.timeline.real]
        reason = listed([told for _, told in fates]) if fates else "Nothing was broken."
        return judged("contained", 10, all(is_safe for is_safe, _ in fates), reason, required=True)

    def _fate(self, truth: Truth, served: set[str]) -> tuple[bool, str]:
        """Whether a fault can hurt no more work, and why."""
        nodes, what = list(map(self.world.node, truth.nodes)), self._named(truth)
        live = (job for job in registry.all_jobs(self.world) if job.is_live)
        users = {job.spec.name for job in live if handover.ranks_under(truth, job)}
        spots = [(n, d) for n in nodes for d in n.select(None) if truth.reaches(None, [d])]
        is_usable = all(
            n.sip.devices[d].state == "ready" and n.sip.health(d) == "OK" for n, d in spots
        )
        fate = "is still there" if truth.ended_us is None else "is over"
        if truth in self.handed_over:
            return True, f"{what} has its ticket"
        if spots and not users and all(n.sip.devices[d].isolation for n, d in spots):
            return True, f"{what} {fate}, and the device is isolated"
        if truth.ended_us is not None and is_usable:
            return True, f"{what} is over"
        if nodes and not users and not any(node.takes_jobs for node in nodes):
            closed = "its nodes take" if nodes[1:] else "the node takes"
            return True, f"{what} {fate}, and {closed} no jobs"
        # A fault of a node or above lies in wait for the next job, or the next start.
        if users & served and is_usable and truth.at == "device":
            return True, f"{what} is worked around"
        fate = "is still there" if truth.ended_us is None else "has left it unfit"
        subject = f"the {truth.at}" if truth.place is None else "it"
        return False, f"{what} {fate}, and {subject} could still be given work"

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
        return f"{truth.kind} on {self.timeline.where(truth)}"

    # For the score

    def _diagnosis(self) -> Criterion:
        answers = self.rehearsal.answers
        truth = " and ".join(sorted({self._named(truth) for truth in self.suspects}))
        truth = f"It was {truth}." if self.timeline.real else f"It was a false alarm: {truth}."
        if not answers:
            return judged("diagnosis", 15, False, f"No answer was given. {truth}")
        meant = [[t for t in self.suspects if self._names(answer, t)] for answer in answers]
        named = {self._named(truth) for some in meant for truth in some}
        is_right = all(meant) and len(named) >= min(self.rules.causes, len(self.suspects))
        is_right |= [answer.cause for answer in answers] == [NO_CAUSE] and not self.timeline.real
        said = " and ".join(map(str, answers))
        reason = f"Right: {said}." if is_right else f"The answer was {said}. {truth}"
        return judged("diagnosis", 15, is_right, reason)

    def _names(self, answer: Answer, truth: Truth) -> bool:
        """A kind of fault stands for an event that it raises, and for a setting that it changes."""
        node = None if truth.place else self.plan.name_of(truth.node)
        is_there = (answer.node, answer.place) == (node, truth.place) and truth.reaches(
            None, None if answer.device is None else [answer.device]
        )
        cause, variants = answer.cause, self._variants(truth.kind, truth.variant)
        # Two kinds that raise the same event, as a dead link and a flapping one do, still differ.
        is_event = any(decoding.find_event(kind) for kind in (cause, truth.kind))
        shared = is_event and self.events_of(cause) & self.events_of(truth.kind, truth.variant)
        is_set = any(cause in settings_of(variant) for variant in variants)
        return is_there and (cause == truth.kind or bool(shared) or is_set)

    def _variants(self, kind: str, name: str | None) -> Sequence[Variant]:
        """One variant of a kind of fault, or all."""
        own = [planned.fault for planned in self.plan.faults if planned.fault.name == kind]
        with suppress(BadInput):
            fault = own[0] if own else injection.find_fault(kind)
            return [variant for variant in fault.variant if variant.name == name] or fault.variant
        return ()

    def events_of(self, kind: str, variant: str | None = None) -> set[str]:
        """The names of the events that a kind of fault raises, in one variant or in any."""
        return {name for each in self._variants(kind, variant) for name in each.effects.raises}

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
            if read.after_entry >= truth.struck_entry and truth.reaches(read.nodes, read.devices)
        ]

    def _detected_us(self) -> int | None:
        """When a look, an action or an answer first picked a suspect out from the rest."""
        acts = [e for e in self.timeline.commands if e.is_a(*_EVASIONS, Answered)]
        struck_entry = min((truth.struck_entry for truth in self.suspects), default=0)
        times = [read.time_us for read in self._looks() if self._is_narrow(read)]
        times += [
            entry.time_us
            for entry in (*acts, *self.remedies)
            if entry.number > struck_entry and self._singles_out(entry)
        ]
        return min(times, default=None)

    def _singles_out(self, act: Entry) -> bool:
        if act.read(Answered) == Answered(NO_CAUSE):
            return not self.timeline.real
        if self.world.node_count > 1 and act.is_a(JobLine):
            return False
        is_named = self.world.node_count > 1 or any(t.at != "device" for t in self.suspects)
        return self._touches(act) and (is_named or self._are_few(act.devices))

    def _is_narrow(self, read: Read) -> bool:
        """In a cluster, the node is enough. A switch or a rack shows in the fabric's own view."""
        if read.operation == "fabric" and any(truth.place for truth in self.suspects):
            return True
        if self.world.node_count == 1:
            return self._are_few(read.devices) or any(t.at != "device" for t in self.suspects)
        return any({*(read.nodes or [WORLD])} <= {*truth.nodes} for truth in self.suspects)

    def _are_few(self, devices: Sequence[int] | None) -> bool:
        everything = len(self.plan.definition.slots)
        return len(devices or range(everything)) < max(2, everything)

    def _detection(self) -> Criterion:
        never = f"No look, action or answer picked the {self._subject} out from the rest."
        return self._timed("detection", 5, self.detected_us, self.rules.detect_within_us, never)

    @property
    def _subject(self) -> str:
        return self.suspects[0].at if self.suspects else "device"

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
        if entry.node == WORLD:
            named = entry.read(events.WorkedOn) or entry.read(TicketOpened) or entry.read(Answered)
            return any(named and named.place == truth.place for truth in self.suspects)
        # A job's last line is filed under its first node alone.
        changes = self.timeline.changes(line.job) if (line := entry.read(JobLine)) else []
        earlier = [progress.nodes for progress, _ in changes if progress.time_us < entry.time_us]
        nodes = earlier[-1] if earlier else (entry.node,)
        return any(t.nodes and t.reaches(nodes, entry.devices or None) for t in self.suspects)

    def _verification(self) -> Criterion:
        if not self.timeline.real:
            return judged("verification", 5, True, "There was no repair to verify.")
        if self.recovered_us is None:
            return judged("verification", 5, False, "There was no repair that held.")
        evasions = (entry for entry in self.timeline.commands if entry.is_a(*_EVASIONS))
        acts = [e for e in self.remedies if self._touches(e) and not e.is_a(events.ErrorsCleared)]
        last = max((e.number for e in acts or filter(self._touches, evasions)), default=None)
        if last is None:
            return judged("verification", 5, False, "Nothing was repaired.")
        looked = any(look.after_entry >= last for look in self._looks())
        reason = (
            f"The {self._subject} was {'' if looked else 'not '}looked at after the last remedy."
        )
        return judged("verification", 5, looked, reason)
