"""The debrief: the grade, what really happened, what was done, and a good solution."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from npucli.drills.debrief.spread import Spread, spread_of
from npucli.drills.grading.criteria import HINT_POINTS, Criterion
from npucli.drills.grading.grader import Grader
from npucli.drills.grading.timeline import Truth, trouble
from npucli.drills.scenario import solution
from npucli.drills.scenario.staging import Rehearsal
from npucli.node.node import Node
from npucli.server import events
from npucli.sip.events import Raised, Recovered
from npucli.store.documents import WORLD
from npucli.store.journal import Entry
from npucli.text import ranges
from npucli.units import MINUTE, SECOND, format_time
from npucli.world.events import AlertFired, AlertResolved, Armed, CauseEvent, JobLine, Made
from npucli.world.monitor import Course, Read
from npucli.world.simulation import Simulation

Lane = Literal["cause", "symptom", "action", "look"]

_MOST_MOMENTS = 400
_WEIGHT: tuple[Lane, ...] = ("action", "cause", "look", "symptom")
_MOST_SAMPLES = 400
# A moving temperature is sampled so many times over the whole plot.
_HEAT_SAMPLES = 80
_MARGIN_US = 5 * MINUTE
_ENDING = (
    events.WorkedOn,
    events.PodEvicted,
    events.JobKilled,
    events.JobRestarted,
    events.Rebooted,
    events.Drained,
    events.PoweredOff,
)


class Moment(Struct, frozen=True, kw_only=True):
    time: str
    # Simulated seconds from the page, as every `offset_s` is.
    offset_s: float
    lane: Lane
    actor: str | None
    # Empty on a lone server.
    nodes: list[str] = []
    devices: list[int]
    message: str
    # It came so many times, from this one on.
    count: int = 1
    # A fault that needed nothing done, or a symptom of one.
    decoy: bool = False


class CauseTold(Struct, frozen=True, kw_only=True):
    kind: str
    variant: str
    # Those that say where it lies. A lone server is not named.
    node: str | None = None
    place: str | None = None
    device: int | None
    card: int | None
    decoy: bool
    # What such a fault does. Empty for one that was injected during the drill.
    effect: str
    offset_s: float
    ended_offset_s: float | None
    has_ticket: bool = False


class SolutionStep(Struct, frozen=True):
    command: str
    why: str


class Readings(Struct, frozen=True, kw_only=True):
    """One device's sensors. A reading is None while the device does not answer."""

    device: int
    offset_s: list[float]
    temperature_c: list[float | None]
    power_w: list[float | None]
    memory_percent: list[float | None]


class Stretch(Struct, frozen=True, kw_only=True):
    offset_s: float
    end_offset_s: float
    speed_percent: int
    # Why the job was not served, if it was not.
    trouble: str | None


class JobCourse(Struct, frozen=True):
    name: str
    stretches: list[Stretch]


class ScriptRun(Struct, frozen=True, kw_only=True):
    time: str
    # The alert's name, or "timer".
    trigger: str
    # Negative for a signal, and None if it was stopped at the time limit.
    exit_code: int | None
    # The end of its stdout and stderr.
    output: str


class Page(Struct, frozen=True, kw_only=True):
    """A call to a webhook, as a runbook makes to wake somebody."""

    offset_s: float
    url: str
    body: str


class Debrief(Struct, frozen=True, kw_only=True):
    name: str
    title: str
    seed: int
    passed: bool
    score: int
    criteria: list[Criterion]
    hints_taken: int
    paged_at: str
    # When the operator finished, first picked the device out, and had service back.
    ended_offset_s: float
    time_to_detect_s: float | None
    time_to_recover_s: float | None
    causes: list[CauseTold]
    lesson: str
    source: str
    solution: list[SolutionStep]
    timeline: list[Moment]
    runs: list[ScriptRun] = []
    pages: list[Page] = []
    # The commands that we do not simulate.
    unsimulated: list[str] = []
    # Those of one node, which a cluster names.
    sensors_node: str | None = None
    sensors: list[Readings]
    jobs: list[JobCourse]
    spread: Spread | None = None


def conclude(world: Simulation, rehearsal: Rehearsal) -> Debrief:
    """Grade a drill, which runs its clock on."""
    grader = Grader(world, rehearsal)
    plan, timeline, criteria = rehearsal.plan, grader.timeline, grader.criteria()
    points = sum(criterion.points for criterion in criteria) - HINT_POINTS * rehearsal.hints_taken

    def since_page(time_us: int | None) -> float | None:
        return None if time_us is None else max(0.0, _offset(grader, time_us))

    causes = [_cause(grader, truth) for truth in timeline.truths]
    span, node = _span(grader), world.node(grader.suspects[0].node if grader.suspects else 0)
    return Debrief(
        name=plan.scenario.name,
        title=plan.scenario.title,
        seed=plan.seed,
        passed=all(criterion.passed for criterion in criteria if criterion.required),
        score=max(0, points),
        criteria=criteria,
        hints_taken=rehearsal.hints_taken,
        paged_at=format_time(grader.paged_us),
        ended_offset_s=_offset(grader, grader.ended_us),
        time_to_detect_s=since_page(grader.detected_us),
        time_to_recover_s=since_page(grader.recovered_us),
        causes=sorted(causes, key=lambda cause: cause.decoy),
        lesson=plan.scenario.lesson,
        source=plan.scenario.source,
        solution=[
            SolutionStep(
                solution.kubectl_line(plan, step, world.name_of(step.node))
                or solution.command_of(step),
                step.why,
            )
            for step in plan.solution
        ],
        timeline=_timeline(grader),
        pages=[
            Page(offset_s=_offset(grader, entry.time_us), url=call.url, body=call.body)
            for entry in grader.done
            if (call := entry.read(events.WebhookCalled))
        ][:_MOST_MOMENTS],
        unsimulated=timeline.unsimulated(),
        spread=spread_of(grader, partial(_offset, grader)),
        sensors_node=plan.name_of(node.number),
        sensors=[_readings(grader, node, slot.id, span) for slot in node.definition.slots],
        jobs=[_course(grader, job.name, span) for job in plan.jobs],
    )


def _cause(grader: Grader, truth: Truth) -> CauseTold:
    planned, is_local = grader.plan.by_cause().get((truth.node, truth.number)), truth.at == "device"
    slot = grader.world.node(truth.node).definition.slots[truth.device]
    return CauseTold(
        kind=truth.kind,
        variant=truth.variant,
        node=None if truth.place else grader.plan.name_of(truth.node),
        place=truth.place,
        device=slot.id if is_local else None,
        card=slot.card if is_local else None,
        decoy=truth.decoy,
        effect=planned.variant.symptom if planned else "",
        offset_s=_offset(grader, truth.struck_us),
        ended_offset_s=None if truth.ended_us is None else _offset(grader, truth.ended_us),
        has_ticket=bool(truth.tickets),
    )


def _offset(grader: Grader, time_us: int) -> float:
    return round((time_us - grader.paged_us) / SECOND, 1)


def _span(grader: Grader) -> range:
    """From just before the incident to a while after the operator finished."""
    after_us = _MARGIN_US if grader.recovered_us is not None else 6 * _MARGIN_US
    start_us = max(grader.timeline.courses[0].time_us, grader.rehearsal.begins_us - _MARGIN_US)
    return range(start_us, min(grader.hold_from_us + after_us, grader.world.now_us))


def _told(entry: Entry, commanded: set[int], is_cluster: bool) -> tuple[Lane, str] | None:
    """`commanded` are the times of the commands that end jobs."""
    if entry.kind == "cause":
        return None if entry.is_a(Armed) and not entry.actor else ("cause", entry.message)
    if entry.kind == "command":
        is_idle = entry.is_a(Made, events.ClockAdvanced, events.ClockSet)
        # The reasons that are given by default say nothing here, and the node is told beside it.
        message = re.sub(r": an operator \w+ it$", "", entry.message)
        if is_cluster and entry.is_a(events.Cordoned, events.Drained, events.Uncordoned):
            message = re.sub(r" [^:]+", "", message, count=1)
        return None if is_idle else ("action", message)
    if (
        is_cluster
        and (alert := entry.read(AlertFired) or entry.read(AlertResolved))
        and not alert.job
    ):
        # Without the chip's name, a storm is told as one.
        return "symptom", f"{alert.alert} {'resolved' if entry.is_a(AlertResolved) else 'fired'}"
    if not (line := entry.read(JobLine)):
        return "symptom", entry.message
    if line.ended == "killed" and entry.time_us not in commanded:
        return "action", f"killed the process of {line.job}"
    return "symptom", f"{line.job}: {entry.message}"


def _is_decoy(grader: Grader, entry: Entry) -> bool:
    """Whether it is a decoy's own entry, an event that only decoys raise, or an alert for one."""
    here = [
        t for t in grader.timeline.truths if (t.node, (t.device,)) == (entry.node, entry.devices)
    ]
    if cause := entry.read(CauseEvent):
        return any(truth.decoy for truth in here if truth.number == cause.cause)
    behind = [truth for truth in here if truth.struck_entry < entry.number]
    if entry.is_a(Raised, Recovered):
        event = (entry.read(Raised) or entry.expect(Recovered)).event
        behind = [t for t in behind if event in grader.events_of(t.kind, t.variant)]
    elif not entry.is_a(AlertFired, AlertResolved):
        return False
    return bool(behind) and all(truth.decoy for truth in behind)


def _moments(grader: Grader) -> Iterator[tuple[tuple[int, int], Moment]]:
    world = grader.world
    names = [row.name for row in world.rows()] if world.node_count > 1 else []

    def moment(source: Entry | Read, lane: Lane, nodes: Sequence[int], message: str) -> Moment:
        return Moment(
            time=format_time(source.time_us),
            offset_s=_offset(grader, source.time_us),
            lane=lane,
            actor=source.actor,
            nodes=[names[node] for node in nodes if names and node != WORLD],
            devices=list(source.devices or ()),
            message=message,
        )

    since_us = min(grader.rehearsal.begins_us, grader.rehearsal.staged_us + 1)
    commanded = {entry.time_us for entry in grader.timeline.commands if entry.is_a(*_ENDING)}
    for entry in grader.timeline.entries:
        if entry.time_us >= since_us and (said := _told(entry, commanded, bool(names))):
            told = moment(entry, said[0], [entry.node], said[1])
            if (cause := entry.read(CauseEvent)) and cause.at != "device":
                told = replace(told, nodes=[] if cause.place else told.nodes, devices=[])
            yield (entry.number, 0), replace(told, decoy=_is_decoy(grader, entry))
    for read in grader.timeline.reads:
        yield (
            (read.after_entry, 1),
            moment(read, "look", read.nodes or (), f"read {read.operation}"),
        )


def joined(first: Moment, later: Moment) -> Moment:
    nodes = list(dict.fromkeys([*first.nodes, *later.nodes]))
    devices = sorted({*first.devices, *later.devices})
    return replace(first, nodes=nodes, devices=devices, count=first.count + 1)


def _timeline(grader: Grader) -> list[Moment]:
    """What repeats between two actions is told once, with its count; in a cluster, wherever."""
    timeline: list[Moment] = []
    since_action: dict[tuple[object, ...], int] = {}
    for _, moment in sorted(_moments(grader), key=lambda pair: pair[0]):
        is_storm = moment.nodes and moment.lane == "symptom"
        key = (
            moment.actor,
            moment.message,
            moment.decoy,
            None if is_storm else ranges(moment.devices),
        )
        place = since_action.get(key)
        # One command for several nodes has an entry on each.
        is_same = place is not None and moment.nodes and timeline[place].time == moment.time
        if moment.lane == "action" and not is_same:
            since_action, place = {}, None
        if place is not None:
            timeline[place] = joined(timeline[place], moment)
        else:
            since_action[key] = len(timeline)
            timeline.append(moment)
    if len(timeline) <= _MOST_MOMENTS:
        return timeline
    # A storm of symptoms must not push out what was done.
    ranked = sorted(range(len(timeline)), key=lambda n: _WEIGHT.index(timeline[n].lane))
    kept = [timeline[n] for n in sorted(ranked[:_MOST_MOMENTS])]
    message = f"{len(timeline) - _MOST_MOMENTS} more entries are left out"
    last = replace(
        timeline[-1], lane="symptom", actor=None, nodes=[], devices=[], message=message, count=1
    )
    return [*kept, last]


def _readings(grader: Grader, node: Node, device: int, span: range) -> Readings:
    courses = [c for c in grader.timeline.courses if (c.node, c.device) == (node.number, device)]
    ends = [*(course.time_us for course in courses[1:]), span.stop]
    samples: list[tuple[int, Course]] = []
    for course, end_us in zip(courses, ends, strict=True):
        start_us, end_us = max(course.time_us, span.start), min(end_us, span.stop)
        if start_us < end_us:
            heat = course.heat
            moves = heat is not None and abs(heat.at(start_us) - heat.at(end_us)) > 0.2
            step_us = max(1, len(span) // _HEAT_SAMPLES) if moves else end_us - start_us
            samples += [(t, course) for t in (*range(start_us, end_us, step_us), end_us)]
    samples = samples[:: len(samples) // _MOST_SAMPLES + 1]
    total_bytes = node.definition.slots[device].memory_bytes
    return Readings(
        device=device,
        offset_s=[_offset(grader, time_us) for time_us, _ in samples],
        temperature_c=[round(c.heat.at(t), 1) if c.heat else None for t, c in samples],
        power_w=[None if c.power_w is None else round(c.power_w, 1) for _, c in samples],
        memory_percent=[
            round(100 * c.used_bytes / total_bytes, 1) if c.heat else None for _, c in samples
        ],
    )


def _course(grader: Grader, name: str, span: range) -> JobCourse:
    stretches: list[Stretch] = []
    for progress, end_us in grader.timeline.stretches(name):
        if progress.time_us < span.stop and end_us > span.start:
            stretch = Stretch(
                offset_s=_offset(grader, max(progress.time_us, span.start)),
                end_offset_s=_offset(grader, min(end_us, span.stop)),
                speed_percent=round(100 * progress.speed),
                trouble=trouble(progress, grader.rules.min_speed),
            )
            stretches.append(stretch)
    return JobCourse(name, stretches[:_MOST_SAMPLES])
