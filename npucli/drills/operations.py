"""A drill for people: it runs in a state file of its own, which their commands follow."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from npucli.catalog.alerts import Severity
from npucli.catalog.faults import Scope
from npucli.catalog.shipped import is_path
from npucli.drills.debrief import report
from npucli.drills.debrief.report import Debrief
from npucli.drills.events import Answered, HintTaken
from npucli.drills.scenario import staging
from npucli.drills.scenario.answers import NO_CAUSE, SETTINGS, Answer
from npucli.drills.scenario.plan_records import Plan
from npucli.drills.scenario.schema import MAX_ANSWERS
from npucli.drills.scenario.staging import Mode, Rehearsal
from npucli.errors import BadInput, NotFound, StateError
from npucli.host.folders import locked
from npucli.server import LocalServer, Role, Which
from npucli.server.operation import Operations, operation
from npucli.server.records import checked
from npucli.server.session import Session
from npucli.store.documents import WORLD
from npucli.units import DAY, SECOND, format_time
from npucli.world import alerts, fabric, injection
from npucli.world.clock import MAX_SPEED
from npucli.world.jobs import make_virtual
from npucli.world.monitor import monitor
from npucli.world.simulation import Simulation
from npucli.world.world import MONITOR_DOCUMENT

_DEBRIEF_DOCUMENT = "debrief"
# How an answer says where a cause lies.
_NAMED_BY: dict[Scope, str] = {
    "device": "-i",
    "node": "--node",
    "leaf": "--switch",
    "spine": "--switch",
    "pod": "--switch",
    "rack": "--rack",
}


class Firing(Struct, frozen=True, kw_only=True):
    name: str
    severity: Severity
    # None on a lone server, and for a job.
    node: str | None = None
    # Both are None with real tools, whose alerts have no such labels.
    device: int | None
    job: str | None
    summary: str
    since: str


class DrillStatus(Struct, frozen=True, kw_only=True):
    """All that an on-call engineer would be told."""

    # None for a drill that was drawn at random, or kept quiet.
    name: str | None
    # None unless it was chosen, and the name is told too. The debrief has both.
    seed: int | None
    mode: Mode
    real_tools: bool = False
    # None in a live drill until its first alert.
    briefing: str | None
    time: str
    elapsed_s: float
    alerts: list[Firing]
    hints: list[str]
    hints_left: int
    # The first of the answers.
    answer: Answer | None
    answers: list[Answer] = []
    node_count: int = 1


class DrillOperations(Operations):
    subject = "drills"

    @operation(Role.DIRECTOR, outlasts_drill=True)
    def start(
        self,
        plan: Plan,
        *,
        live: bool = False,
        after_us: int = 0,
        speed: float = 1.0,
        is_named: bool = True,
        tells_seed: bool = False,
        virtual: bool = False,
        real_tools: bool = False,
    ) -> DrillStatus:
        """Set a drill up. Commands then reach its server, until it ends."""
        local = self.local
        if plan.in_kubernetes:
            message = f"{plan.scenario.name} is a drill for scripts, under Kubernetes."
            hint = "Run it with `npu drill run NAME --kubernetes -- COMMAND`."
            raise BadInput("needs_kubernetes", message, hint)
        if not live and (after_us or speed != 1):
            hint = "Add --live. Any other drill starts at its page, on a manual clock."
            raise BadInput("bad_usage", "Only a live drill has a delay or a speed.", hint)
        if not 0 < speed <= MAX_SPEED or not 0 <= after_us <= 30 * DAY:
            hint = f"Give a speed above 0 and up to {MAX_SPEED}, and a delay of up to 30d."
            raise BadInput("bad_value", "The speed or the delay is out of range.", hint)
        with _next_state(local) as path, LocalServer(path, caller=staging.ENGINE) as server:
            staging.stage(
                server,
                checked(plan),
                "live" if live else "solo",
                virtual=virtual or local.caller.is_remote or plan.cluster is not None,
                is_named=is_named,
                tells_seed=tells_seed and is_named,
                after_us=after_us,
                speed=speed,
                real_tools=real_tools,
            )
            status = DrillOperations(server).status()
        local.follow()
        return status

    @operation(Role.READER)
    def status(self) -> DrillStatus:
        """The briefing, and the alerts that are firing."""
        self._require_drill()
        with self.local.look() as world:
            return _status(world, _rehearsal(world))

    @operation(Role.OPERATOR)
    def hint(self) -> DrillStatus:
        """Take the next hint, at a cost to the score."""
        with self._rehearsing() as (world, rehearsal):
            _refuse_runbook(rehearsal, "take a hint")
            if rehearsal.hints_taken >= len(rehearsal.plan.scenario.hints):
                hint = "`npu drill status` shows those taken, and `npu drill check` tells all."
                raise NotFound("no_more_hints", "The drill has no more hints.", hint, layer="cli")
            rehearsal.hints_taken += 1
            world.record(HintTaken(), f"took hint {rehearsal.hints_taken}")
            return _status(world, rehearsal)

    @operation(Role.OPERATOR)
    def answer(
        self, cause: str, device: Which = None, *, place: str | None = None, also: bool = False
    ) -> Answer:
        """Name the cause: a kind of fault, an event, a setting, or "none" for a false alarm.

        It lies in the node that was named, or in the `place`: a switch or a rack. It replaces
        the earlier answers, unless it is `also` a cause.
        """
        if is_path(cause):
            hint = "Give a kind from `npu inject --list` or an event id, with -i; or none."
            raise BadInput("bad_answer", "An answer is a kind of fault and its device.", hint)
        with self._rehearsing() as (world, rehearsal):
            answer = self._read_answer(world, rehearsal.plan, cause.strip(), device, place)
            answers = list(dict.fromkeys([*rehearsal.answers * also, answer]))
            if len(answers) > MAX_ANSWERS:
                message = f"An answer has at most {MAX_ANSWERS} causes."
                raise BadInput("bad_answer", message, "Leave out --also, to start again.")
            rehearsal.answer, rehearsal.also = answers[0], answers[1:]
            event, told = Answered(answer.cause, answer.place), f"answered {answer.cause}"
            if answer.place:
                world.record(event, f"{told} on {answer.place}")
            else:
                devices = [] if answer.device is None else [answer.device]
                self.local.one_node(world).record(event, devices, told)
            return answer

    @operation(Role.DIRECTOR, outlasts_drill=True)
    def check(self) -> Debrief:
        """End the drill, and grade it. Commands then reach the user's own server again."""
        local = self.local
        with self._rehearsing() as (world, rehearsal):
            _refuse_runbook(rehearsal, "end the drill")
            # It is stored already if an earlier check was killed before it let go of the drill.
            if not world.documents.has(WORLD, _DEBRIEF_DOCUMENT):
                world.documents.put(WORLD, _DEBRIEF_DOCUMENT, report.conclude(world, rehearsal))
            result = world.documents.get(WORLD, _DEBRIEF_DOCUMENT, Debrief)
            _wind_up(local, world)
        with suppress(FileNotFoundError):
            os.replace(local.drill_path, _last_path(local))
        local.follow()
        return result

    @operation(Role.DIRECTOR, outlasts_drill=True)
    def abort(self) -> None:
        """Leave the drill ungraded, even if its state is damaged."""
        local = self.local
        if not os.path.lexists(local.drill_path):
            with self._rehearsing() as (world, rehearsal):
                _refuse_runbook(rehearsal, "end the drill")
                _wind_up(local, world)
            return
        if local.path != local.home:
            with suppress(StateError), local.change(settle=False) as world:
                _wind_up(local, world)
        with suppress(FileNotFoundError):
            os.remove(local.drill_path)
        local.follow()

    @operation(Role.READER)
    def debrief(self) -> Debrief:
        """The debrief of the last drill that was checked."""
        path = _last_path(self.local)
        if not os.path.exists(path):
            hint = "`npu drill check` ends a drill, and gives its debrief."
            raise NotFound("no_debrief", "No drill has ended here since the last began.", hint)
        with LocalServer(os.path.realpath(path)) as last, last.database().read():
            return last.world_in(last.database()).documents.get(WORLD, _DEBRIEF_DOCUMENT, Debrief)

    def _read_answer(
        self, world: Simulation, plan: Plan, typed: str, which: Which, place: str | None
    ) -> Answer:
        """What it refuses follows from the kind alone, and so tells nothing of the drill."""
        (cause, scopes), node = _known_cause(plan, typed), self.local.one_node(world)
        device = None if which is None else node.select_one(which)
        if cause == NO_CAUSE:
            return Answer(cause, device)
        place = fabric.STORAGE.name if place is None and scopes == ["storage"] else place
        if place is not None:
            if (named := fabric.place_named(world, place)).tier in scopes and device is None:
                return Answer(cause, None, place=named.name)
        elif world.node_count == 1:
            if "node" in scopes or ("device" in scopes and device is not None):
                return Answer(cause, device)
        elif self.local.node is not None and {"device", "node"}.intersection(scopes):
            return Answer(cause, device, node.name)
        is_in_node = scopes[0] == "device" and world.node_count > 1
        option = "--node, and -i if you know the device" if is_in_node else _NAMED_BY.get(scopes[0])
        hint = f"Name it with {option}." if option else "Give the kind alone."
        raise BadInput("bad_answer", f"{cause} lies in a {scopes[0]}.", hint)

    def _require_drill(self) -> None:
        if not self.local.in_drill:
            raise _no_drill()

    @contextmanager
    def _rehearsing(self) -> Iterator[tuple[Simulation, Rehearsal]]:
        self._require_drill()
        with self.local.change(settle=False) as world:
            yield world, _rehearsal(world)


def _known_cause(plan: Plan, typed: str) -> tuple[str, list[Scope]]:
    """A cause's own name, and where such a one can lie."""
    if typed.lower() == NO_CAUSE:
        return NO_CAUSE, []
    if (setting := typed.lower().replace("_", "-").replace("roce-", "roce_")) in SETTINGS:
        return setting, ["node"]
    own = {planned.fault.name.lower(): planned.fault for planned in plan.faults}
    fault = own.get(typed.lower()) or injection.find_fault(typed)
    return fault.name, [variant.at for variant in fault.variant]


def _wind_up(local: Session, world: Simulation) -> None:
    make_virtual(world)
    # A snapshot of a drill was restored here, and there is no other server to go back to.
    if local.path == local.home:
        world.documents.remove(WORLD, MONITOR_DOCUMENT)


def _last_path(local: Session) -> str:
    return f"{local.drill_path}-last"


@contextmanager
def _next_state(local: Session) -> Iterator[str]:
    """Where to stage a drill. Afterwards every command turns to it, and earlier drills are dropped.

    The link leads to a name that is never used again, so that a connection which is still open
    on an old drill cannot meet the new one's write-ahead log.
    """
    _refuse_second(local)
    home, hint = f"{local.home}.drills", "Name another state with --state."
    with locked(home, hint):
        _refuse_second(local)
        earlier, folder = os.listdir(home), os.path.join(home, secrets.token_hex(8))
        try:
            yield (path := os.path.join(folder, "server.db"))
            _link(local.drill_path, path, hint)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        with suppress(FileNotFoundError):
            os.remove(_last_path(local))
        for name in earlier:
            shutil.rmtree(os.path.join(home, name), ignore_errors=True)


def _link(link: str, path: str, hint: str) -> None:
    try:
        if os.path.islink(link):  # It leads nowhere, or a drill would be running.
            os.remove(link)
        os.symlink(os.path.relpath(path, os.path.dirname(link)), link)
    except OSError as error:
        message = f"Cannot make the link {link}: {error.strerror}."
        raise StateError("state_unwritable", message, hint) from None


def _refuse_second(local: Session) -> None:
    if os.path.exists(local.drill_path) or local.in_drill:
        hint = "Finish it with `npu drill check`, or leave it with `npu drill abort`."
        raise BadInput("drill_running", "A drill is already running.", hint)


def _no_drill() -> NotFound:
    hint = "Start one with `npu drill start NAME`. `npu drill list` names them."
    return NotFound("no_drill", "No drill is running.", hint, layer="cli")


def _rehearsal(world: Simulation) -> Rehearsal:
    if rehearsal := staging.rehearsal_of(world):
        return rehearsal
    raise _no_drill()


def _refuse_runbook(rehearsal: Rehearsal, doing: str) -> None:
    if rehearsal.mode == "runbook":
        message = f"A runbook under test may not {doing}."
        raise StateError("forbidden", message, "`npu drill run` grades it.", layer="cli")


def _status(world: Simulation, rehearsal: Rehearsal) -> DrillStatus:
    plan, scenario = rehearsal.plan, rehearsal.plan.scenario
    is_paged = rehearsal.mode != "live" or staging.page_of(world, rehearsal) is not None
    is_paged = is_paged or world.now_us >= staging.latest_page_us(rehearsal)
    real_tools = monitor(world).real_tools
    is_told = rehearsal.mode != "runbook" and (rehearsal.is_named or is_paged)
    return DrillStatus(
        name=scenario.name if rehearsal.is_named else None,
        seed=plan.seed if rehearsal.tells_seed else None,
        mode=rehearsal.mode,
        real_tools=real_tools,
        briefing=scenario.briefing if is_told else None,
        time=format_time(world.now_us),
        elapsed_s=round((world.now_us - rehearsal.staged_us) / SECOND, 1),
        alerts=[
            Firing(
                name=alert.name,
                severity=alert.severity,
                node=None if alert.job else plan.name_of(alert.node),
                device=None if real_tools else alert.device,
                job=None if real_tools else alert.job,
                summary=alert.summary,
                since=format_time(alert.fires_us),
            )
            for alert in alerts.firing(world)
        ],
        hints=list(scenario.hints[: rehearsal.hints_taken]),
        hints_left=len(scenario.hints) - rehearsal.hints_taken,
        answer=rehearsal.answer,
        answers=rehearsal.answers,
        node_count=world.node_count,
    )
