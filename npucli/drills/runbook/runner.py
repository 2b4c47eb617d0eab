"""Testing a runbook: a private server, and the script called as an alert router or cron would."""

import os
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct
from msgspec.structs import replace

from npucli.drills.attaching import attach
from npucli.drills.debrief import report
from npucli.drills.debrief.report import Debrief, ScriptRun
from npucli.drills.grading.grader import Criterion
from npucli.drills.scenario import solution, staging
from npucli.drills.scenario.plan import Plan
from npucli.errors import NpuError, StateError
from npucli.host import runbook_mark
from npucli.host.folders import scratch_folder
from npucli.server import Caller, LocalServer
from npucli.units import HOUR, MINUTE, SECOND, format_time
from npucli.world import alerts
from npucli.world.jobs import make_virtual
from npucli.world.monitor import Alert, monitor
from npucli.world.simulation import Simulation

DEFAULT_LIMIT_S = 120.0
# A script whose remedy brings its own alert back would otherwise be called without end.
MAX_CALLS = 2000
# So many calls for one alert are worth telling: the remedy may be going round in a circle.
_LOOP_CALLS = 10
# How long after the page, or the last fault, a drill still calls the script.
_ATTENDED_US = 1 * HOUR
# A timer is stopped once there has been no alert for so long.
_CALM_US = 10 * MINUTE
# As a shell exits when it cannot run something.
_NOT_RUNNABLE = (126, 127)


class Runbook(Struct, frozen=True, kw_only=True):
    command: tuple[str, ...]
    shims: tuple[str, ...] = ()
    # Call it on a timer, and not for each alert.
    every_us: int | None = None
    # While it runs, let the clock follow wall time at this speed.
    speed: float | None = None
    # Wall time, for each call.
    limit_s: float = DEFAULT_LIMIT_S
    allow_real_host: bool = False
    # The exit codes, beside 0, that fail nothing.
    allowed_exits: tuple[int, ...] = ()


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


class Attendant:
    """Calls a runbook on a private server."""

    def __init__(self, server: LocalServer, runbook: Runbook) -> None:
        from npucli.drills import host_tools, shells
        from npucli.drills.runbook import handover
        from npucli.faces.environment import tool_environment, tool_variables

        self._server, self._runbook = server, runbook
        self._folder = folder = os.path.dirname(server.path)
        folders = host_tools.install(folder, server.path, runbook.shims)
        *_, stand_in_folder = first = folders[:-1]
        variables = tool_variables(server, shims=first, allow_real_host=runbook.allow_real_host)
        variables |= {
            "NPU_ALERT_FILE": os.path.join(folder, "alert.json"),
            "NPU_LOG_DIR": handover.log_folder(folder),
            host_tools.MARK: stand_in_folder,
            "BASH_ENV": os.path.join(folder, "bash-env"),
        }
        self._environment = tool_environment(variables)
        self._command = shells.with_prelude(runbook.command, folders)
        with open(variables["BASH_ENV"], "wb") as file:
            file.write(os.fsencode(shells.bash_prelude(folders)))
        with server.change(settle=False) as world:
            monitor(world).query_us = SECOND
            self._alerted_us = self._tick_us = world.now_us
        self._delivered = 0
        self.runs: list[ScriptRun] = []

    @property
    def failure(self) -> str | None:
        """Why the script fails, whatever it did to the server."""
        if self._breakdown:
            return self._breakdown
        codes = {run.exit_code for run in self.runs if run.exit_code}
        if not (refused := ",".join(map(str, sorted(codes - {*self._runbook.allowed_exits})))):
            return None
        return f"The script exited with {refused}. If it is meant to, add --allow-exit {refused}."

    @property
    def _breakdown(self) -> str | None:
        """Why the script is called no more, if so."""
        code = self.runs[-1].exit_code if self.runs else 0
        if code is None:
            return f"The script was stopped after {self._runbook.limit_s:g} s of wall time."
        if code < 0:
            return f"The script crashed: {signal.strsignal(-code) or f'signal {-code}'}."
        if code in _NOT_RUNNABLE and code not in self._runbook.allowed_exits:
            return f"The script exited with {code}: a program that it needs cannot be run."
        if len(self.runs) >= MAX_CALLS:
            return f"The script was called {MAX_CALLS} times, which is the limit."
        return None

    def attend(self, until_us: int, *, busy_until_us: int = 0) -> None:
        """Call the script whenever it is due. A timer goes on at least to `busy_until_us`."""
        from npucli.drills.runbook import handover

        while not self._breakdown:
            with self._server.change(settle=False) as world:
                if every_us := self._runbook.every_us:
                    given = self._next_tick(world, every_us, until_us, busy_until_us)
                else:
                    given = self._next_alert(world, until_us)
                if given is None:
                    return
                body, time = handover.webhook(world, given), format_time(world.now_us)
            with open(self._environment["NPU_ALERT_FILE"], "w") as file:
                file.write(body)
            handover.write_logs(self._server, self._folder)
            code, output = self._call()
            trigger = "timer" if every_us else given[0].name
            self.runs.append(ScriptRun(time=time, trigger=trigger, exit_code=code, output=output))

    def _next_alert(self, world: Simulation, until_us: int) -> list[Alert] | None:
        """An alert that resolved while the script was busy with another is never sent."""
        while world.now_us <= until_us:
            for alert in alerts.firing(world):
                if alert.number and alert.number > self._delivered:
                    self._delivered = alert.number
                    return [alert]
            if (due_us := world.queue.next_due()) is None or due_us > until_us:
                break
            world.run_until(due_us)
        return None

    def _next_tick(
        self, world: Simulation, every_us: int, until_us: int, busy_until_us: int
    ) -> list[Alert] | None:
        """Ticks that fall while the script runs are skipped, as under a lock file."""
        self._tick_us += -(-max(0, world.now_us - self._tick_us) // every_us) * every_us
        is_calm = self._tick_us > max(busy_until_us, self._alerted_us) + _CALM_US
        if self._tick_us > until_us or (is_calm and not monitor(world).alerts):
            return None
        world.run_until(self._tick_us)
        self._tick_us += every_us
        if monitor(world).alerts:
            self._alerted_us = world.now_us
        return alerts.firing(world)

    def _call(self) -> tuple[int | None, str]:
        from npucli.drills import host_tools
        from npucli.drills.runbook import script

        host_tools.require_in_place(self._folder)
        runbook, clock = self._runbook, self._server.clock
        if runbook.speed:
            clock.configure(mode="real", speed=runbook.speed)
        with runbook_mark.marking_children():
            result = script.run(
                self._command, self._environment, limit_s=runbook.limit_s, spared=self._job_pids
            )
        if runbook.speed:
            clock.configure(mode="manual")
        return result

    def _job_pids(self) -> list[int]:
        database = self._server.database()
        with database.read():
            guests = self._server.world_in(database).guests()
        return [process.pid for _, process in guests if process.kind == "job"]

    def verdict(self) -> Criterion:
        codes = sorted({run.exit_code for run in self.runs if run.exit_code})
        exits = f"It exited with {', '.join(map(str, codes))}." if codes else "It exited with 0."
        times = "once" if len(self.runs) == 1 else f"{len(self.runs)} times"
        for alert, count in Counter(run.trigger for run in self.runs).most_common(1):
            if count >= _LOOP_CALLS and not self._runbook.every_us:
                times += f", {count} of them for {alert}, which kept coming back"
        called = f"It was called {times}. {exits}" if self.runs else "No alert called it."
        return Criterion(
            name="script",
            passed=not self.failure,
            reason=self.failure or called,
            required=True,
            points=0,
            max_points=0,
        )


def _conclude(server: LocalServer) -> Debrief:
    with server.change(settle=False) as world:
        rehearsal = staging.rehearsal_of(world)
        assert rehearsal
        make_virtual(world)
        return report.conclude(world, rehearsal)


def _amended(result: Debrief, extra: Criterion) -> Debrief:
    passed = result.passed and (extra.passed or not extra.required)
    return replace(result, passed=passed, criteria=[*result.criteria, extra])


def with_min_score(result: Debrief, least: int | None) -> Debrief:
    if least is None:
        return result
    reason = f"The score is {result.score}, and --min-score asks for {least}."
    reached = Criterion(
        name="min_score",
        passed=result.score >= least,
        reason=reason,
        required=True,
        points=0,
        max_points=0,
    )
    return _amended(result, reached)


def run_script(plan: Plan, runbook: Runbook) -> Debrief:
    """The jobs have real processes, so that a script in any language can signal them."""
    with private_server() as server:
        staging.stage(server, plan, "runbook", virtual=False)
        with server.look() as world:
            rehearsal = staging.rehearsal_of(world)
            assert rehearsal
            last_us = max(world.now_us, staging.last_onset_us(rehearsal))
        attendant = Attendant(server, runbook)
        attendant.attend(last_us + _ATTENDED_US, busy_until_us=last_us)
        return _amended(replace(_conclude(server), runs=attendant.runs), attendant.verdict())


def run_function(plan: Plan, operate: Callable[[LocalServer], object]) -> Debrief:
    """Let Python code be the operator, once, at the page: in this process, on virtual jobs."""
    with private_server() as server:
        staging.stage(server, plan, "runbook", virtual=True)
        with server.acting_as(Caller()):
            operate(server)
        return _conclude(server)


def run_solution(plan: Plan) -> Debrief:
    refusals = []

    def solve(server: LocalServer) -> None:
        for number, step in enumerate(plan.solution, 1):
            try:
                solution.take(server, step)
            except NpuError as error:
                refusals.append(f"Step {number} ({step.do}) was refused: {error.message}")
        answer = solution.right_answer(plan)
        server.drills.answer(answer.cause, answer.device)

    result = run_function(plan, solve)
    reason = refusals[0] if refusals else f"All {len(plan.solution)} steps were taken."
    taken = Criterion(
        name="solution", passed=not refusals, reason=reason, required=True, points=0, max_points=0
    )
    return _amended(result, taken)
