"""Calling a team's script on the nodes, as an alert router or cron would."""

import os
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.structs import replace

from npucli.drills.debrief.report import ScriptRun
from npucli.drills.runbook import alertmanager
from npucli.faces.shell.settings import Settings
from npucli.host import runbook_mark
from npucli.host.writing import write_file
from npucli.server import LocalServer
from npucli.units import MINUTE, SECOND, format_time
from npucli.world import alerts
from npucli.world.monitor import Alert, monitor
from npucli.world.simulation import Simulation

if TYPE_CHECKING:
    from npucli.drills.runbook.job_logs import JobLogs
    from npucli.faces.shell.session import Outcome, Session

DEFAULT_LIMIT_S = 120.0
# A script whose remedy brings its own alert back would otherwise be called without end.
MAX_CALLS = 2000
# So many calls for one alert are worth telling: the remedy may be going round in a circle.
_LOOP_CALLS = 10
# A timer is stopped once there has been no alert for so long.
_CALM_US = 10 * MINUTE
# As a shell exits when it cannot run something.
_NOT_RUNNABLE = (126, 127)


# Moves the clock to a time, or until something is true, for a world that a cluster acts on.
Pace = Callable[[int, Callable[[Simulation], object]], None]


class Runbook(Struct, frozen=True, kw_only=True):
    # Empty if there is only a controller.
    command: tuple[str, ...]
    # What it may reach.
    settings: Settings = field(default_factory=Settings)
    # Call it on a timer, and not for each alert.
    every_us: int | None = None
    # While it runs, let the clock follow wall time at this speed.
    speed: float | None = None
    # Wall time, for each call.
    limit_s: float = DEFAULT_LIMIT_S
    # The exit codes, beside 0, that fail nothing.
    allowed_exits: tuple[int, ...] = ()
    # Whether the jobs are pods, and a shell line that runs beside the script all the while.
    kubernetes: bool = False
    controller: str | None = None

    @property
    def runs_alone(self) -> bool:
        """Scripts that share the host's files would meet there, as at a lock or a stamp."""
        return not self.settings.sandbox or any(mount.writable for mount in self.settings.mounts)

    @property
    def needs_real_jobs(self) -> bool:
        """A sandbox gives each job a process of its own. Without one, the host must."""
        return not (self.settings.sandbox or self.kubernetes)


class Attendant:
    """Calls a runbook on a private server. Get one from `attending`."""

    def __init__(
        self,
        server: LocalServer,
        runbook: Runbook,
        session: "Session",
        logs: "JobLogs",
        pace: Pace | None,
    ) -> None:
        self._pace = pace
        self._server, self._runbook, self._session, self._logs = server, runbook, session, logs
        with server.change(settle=False) as world:
            monitor(world).query_us = SECOND
            monitor(world).real_tools = runbook.settings.real_tools
            self._alerted_us = self._tick_us = world.now_us
        self._delivered = 0
        self.max_calls = MAX_CALLS
        self.runs: list[ScriptRun] = []
        self.controller_runs: list[ScriptRun] = []

    @property
    def failure(self) -> str | None:
        """Why the script fails, whatever it did to the server."""
        if self._breakdown:
            return self._breakdown
        for code in (run.exit_code for run in self.controller_runs):
            if code and code not in self._runbook.allowed_exits:
                return f"The controller ended with {code}."
        codes = {run.exit_code for run in self.runs if run.exit_code}
        if not (refused := ",".join(map(str, sorted(codes - {*self._runbook.allowed_exits})))):
            return None
        return f"The script exited with {refused}. If it is meant to, add --allow-exit {refused}."

    @property
    def has_broken_down(self) -> bool:
        return self._breakdown is not None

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
        if len(self.runs) >= self.max_calls:
            return f"The script was called {self.max_calls} times, which is the limit."
        return None

    @property
    def summary(self) -> str:
        """How often it was called, and how it ended."""
        if not self.runs:
            return (
                "No alert called it." if self._runbook.command else "The controller did not fail."
            )
        times = "once" if len(self.runs) == 1 else f"{len(self.runs)} times"
        [(alert, count)] = Counter(run.trigger for run in self.runs).most_common(1)
        if count >= _LOOP_CALLS and not self._runbook.every_us:
            times += f", {count} of them for {alert}, which kept coming back"
        codes = sorted({run.exit_code or 0 for run in self.runs})
        return f"It was called {times}. It exited with {', '.join(map(str, codes))}."

    def attend(self, until_us: int, *, busy_until_us: int = 0) -> None:
        """Call the script whenever it is due. A timer goes on at least to `busy_until_us`."""
        while not self._breakdown:
            if self._pace:
                is_timed = self._runbook.every_us and self._tick_us < until_us
                self._pace(self._tick_us if is_timed else until_us, self._has_undelivered)
                if not self._runbook.command:
                    return
            with self._server.change(settle=False) as world:
                if every_us := self._runbook.every_us:
                    given = self._next_tick(world, every_us, until_us, busy_until_us)
                else:
                    given = self._next_alert(world, until_us)
                if given is None:
                    return
                body, time = alertmanager.webhook(world, given), format_time(world.now_us)
                node = world.name_of(0 if every_us else given[0].node)
            outcome = self._call(node, body)
            trigger = "timer" if every_us else given[0].name
            code, output = outcome.exit_code, outcome.output
            self.runs.append(ScriptRun(time=time, trigger=trigger, exit_code=code, output=output))

    def _has_undelivered(self, world: Simulation) -> bool:
        is_alerted = self._runbook.command and not self._runbook.every_us
        return bool(is_alerted) and any(
            (a.number or 0) > self._delivered for a in alerts.firing(world)
        )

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

    def _call(self, node: str, webhook: str) -> "Outcome":
        runbook, clock, given = self._runbook, self._server.clock, self._session.given
        variables = {
            "NPU_ALERT_FILE": os.path.join(given, "alert.json"),
            "NPU_LOG_DIR": self._logs.folder,
            "NPU_HOST_TOOLS": self._session.programs,
        }
        write_file(variables["NPU_ALERT_FILE"], webhook.encode())
        self._logs.update(self._server)
        if runbook.speed:
            clock.configure(mode="real", speed=runbook.speed)
        with runbook_mark.marking_children():
            outcome = self._session.run(
                runbook.command, node=node, variables=variables, limit_s=runbook.limit_s
            )
        if runbook.speed:
            clock.configure(mode="manual")
        return outcome


@contextmanager
def attending(
    server: LocalServer, runbook: Runbook, pace: Pace | None = None
) -> Iterator[Attendant]:
    """What the script writes on a node lasts from one call to the next, until the block ends."""
    from npucli.drills.runbook.job_logs import JobLogs
    from npucli.faces.shell.session import Session

    logs: JobLogs
    settings = replace(
        runbook.settings,
        before_request=lambda script: logs.note_reads(script),
        on_request=lambda watcher: logs.update(watcher),
    )
    with Session(server, settings) as session:
        logs = JobLogs(os.path.join(session.given, "logs"))
        with closing(logs):
            yield Attendant(server, runbook, session, logs, pace)
