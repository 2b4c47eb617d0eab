"""`npu drill run`, and the options that name a runbook."""

import re
import shlex
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import click

from npucli.catalog.shipped import shipped_names
from npucli.cli.base import App, command, words_after_dashes
from npucli.cli.drills.common import SEED, html_option, show_debrief
from npucli.cli.options import DURATION, Number, Parsed
from npucli.cli.outputs import Output
from npucli.errors import BadInput, StateError
from npucli.host.outputs import Kind
from npucli.host.writing import write_file
from npucli.text import plain
from npucli.units import SECOND, format_duration, parse_duration

if TYPE_CHECKING:
    from npucli.drills.runbook.runner import Runbook
    from npucli.drills.runbook.suite import Case, Suite

F = Callable[..., Any]
MAX_SEEDS = 1000
_MOST_WARNINGS = 20


def _parse_trigger(text: str) -> int:
    """The timer's period, or 0 for alerts."""
    kind, _, period = text.strip().lower().partition(":")
    if (kind, period) == ("alert", ""):
        return 0
    if kind != "every" or (every_us := parse_duration(period)) < 5 * SECOND:
        hint = "Write alert, or a period of 5 s or more such as every:60s."
        raise BadInput("bad_trigger", f"{text!r} is not a trigger.", hint)
    return every_us


def _parse_exits(text: str) -> tuple[int, ...]:
    codes = text.replace(",", " ").split()
    if not codes or not all(re.fullmatch("[0-9]{1,3}", c) and int(c) < 256 for c in codes):
        hint = "Give numbers up to 255, such as 1 or 1,2."
        raise BadInput("bad_value", f"{text!r} is not a list of exit codes.", hint)
    return tuple(map(int, codes))


def script_options(function: F) -> F:
    """Adds the keywords that `runbook_of` takes."""
    options = [
        click.option(
            "--allow-exit",
            type=Parsed("codes", _parse_exits),
            multiple=True,
            help="Exit codes of the script that fail nothing, such as 1,2.",
        ),
        click.option(
            "--shims",
            type=click.Path(exists=True, file_okay=False),
            multiple=True,
            metavar="DIR",
            help="Your own stand-ins, first on the script's PATH.",
        ),
        click.option(
            "--speed",
            type=float,
            metavar="N",
            help="While the script runs, the clock follows wall time, N times as fast.",
        ),
        click.option(
            "--timeout", type=DURATION, help="Wall time for each call of it.  [default: 2m]"
        ),
        click.option(
            "--allow-real-host", is_flag=True, help="Go on though this host has real devices."
        ),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def runbook_of(
    app: App,
    words: tuple[str, ...],
    *,
    allow_exit: tuple[tuple[int, ...], ...],
    shims: tuple[str, ...],
    speed: float | None,
    timeout: int | None,
    allow_real_host: bool,
    every_us: int | None = None,
) -> "Runbook | None":
    if not words:
        if shims or allow_exit or allow_real_host or {speed, timeout, every_us} != {None}:
            raise click.UsageError("Those options are for a script: add `-- COMMAND`.")
        return None
    from npucli.drills import shells
    from npucli.drills.runbook import script
    from npucli.drills.runbook.runner import DEFAULT_LIMIT_S, Runbook
    from npucli.world.clock import MAX_SPEED

    if (speed is not None and not 0 < speed <= MAX_SPEED) or timeout == 0:
        raise click.UsageError(f"--speed is above 0 and up to {MAX_SPEED}, and --timeout above 0.")
    _refuse_kept_pids(app)
    script.require_runnable(words, shims)
    if warnings := list(shells.warnings(words)):
        for warning in warnings[:_MOST_WARNINGS]:
            app.note(f"warning: {warning}")
        app.note("warning: this is not a sandbox. The script runs with all of your rights.")
    return Runbook(
        command=words,
        allowed_exits=tuple(sorted({code for codes in allow_exit for code in codes})),
        shims=shims,
        every_us=every_us or None,
        speed=speed,
        allow_real_host=allow_real_host,
        limit_s=timeout / SECOND if timeout else DEFAULT_LIMIT_S,
    )


def _refuse_kept_pids(app: App) -> None:
    """The script gets a private server, but could still find this one and kill what it lists."""
    from npucli.server import open_file

    with suppress(StateError), open_file(app.state) as server:
        if not server.state.exists():
            return
        with server.database().read():
            world = server.world_in(server.database())
            nodes = (world.node(row.number) for row in world.rows() if row.summary.jobs)
            is_kept = any(node.sip.processes.has_kept_pids for node in nodes)
        if is_kept:
            message = f"{server.path} was made with --keep-pids: its pids may be real processes'."
            hint = "Clone it again without --keep-pids, or name another state with --state."
            raise BadInput("kept_pids", message, hint)


@contextmanager
def cleaning_up_when_ended() -> Iterator[None]:
    """CI ends a job with SIGTERM, and the script, in a session of its own, would outlive that."""

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGHUP) if is_main else ()
    earlier = {n: signal.signal(n, leave) for n in numbers if signal.getsignal(n) == signal.SIG_DFL}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _replay(name: str, seed: int, runbook: "Runbook | None", min_score: int | None) -> str:
    from npucli.drills.runbook.runner import DEFAULT_LIMIT_S

    words = ["npu", "drill", "run", name, "--seed", str(seed)]
    if min_score is not None:
        words += ["--min-score", str(min_score)]
    if runbook is None:
        return shlex.join([*words, "--solution"])
    if runbook.every_us:
        words += ["--trigger", f"every:{format_duration(runbook.every_us)}"]
    if runbook.allowed_exits:
        words += ["--allow-exit", ",".join(map(str, runbook.allowed_exits))]
    if runbook.speed:
        words += ["--speed", f"{runbook.speed:g}"]
    if runbook.limit_s != DEFAULT_LIMIT_S:
        words += ["--timeout", f"{runbook.limit_s:g}s"]
    words += [word for folder in runbook.shims for word in ("--shims", folder)]
    words += ["--allow-real-host"] * runbook.allow_real_host
    return shlex.join([*words, "--", *runbook.command])


@command()
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[NAME|FILE]... -- COMMAND...")
@click.option(
    "--all", "every_drill", is_flag=True, help="Every drill that ships, beside any that are named."
)
@click.option("--seed", type=SEED, default=0, metavar="N", help="The first seed.  [default: 0]")
@click.option("--seeds", type=Number(1, MAX_SEEDS), default=1, metavar="N", help="How many seeds.")
@click.option(
    "--trigger",
    type=Parsed("trigger", _parse_trigger),
    help="alert, or such as every:60s for a cron job.  [default: alert]",
)
@script_options
@click.option("--min-score", type=Number(0, 100), metavar="N", help="Fail a run that scores less.")
@click.option("--solution", is_flag=True, help="Take the drill's own solution, and no script.")
@click.option("--junit", type=Output(Kind.JUNIT), metavar="FILE", help="Write the results for CI.")
@html_option
def run(
    app: App,
    words: tuple[str, ...],
    every_drill: bool,
    seed: int,
    seeds: int,
    trigger: int | None,
    min_score: int | None,
    solution: bool,
    junit: str | None,
    html: str | None,
    **options: Any,
) -> None:
    """Test a runbook on a private server. It exits with 0 if the script passes, and 1 if not.

    The script is called for each alert, with Alertmanager's webhook JSON in $NPU_ALERT_FILE and
    the jobs' logs in $NPU_LOG_DIR. Its npu-smi, sleep, date, kill, pkill, killall, reboot and sudo
    act on the simulated server; systemctl and kubectl are only recorded.

    This is not a sandbox: a program that the script names by its path is the real one.

    Examples:
        npu drill run sticky-timeout -- ./remediate.sh
        npu drill run --all --seeds 3 --junit drills.xml -- ./remediate.sh
        npu drill run fan-failure drills/*.toml -- ./remediate.sh
        npu drill run link-flap --trigger every:60s -- ./watchdog.sh
        npu drill run fan-failure --solution --html debrief.html
    """
    from npucli.drills.runbook import runner, suite
    from npucli.drills.scenario.plan import Drill

    named, script = _divide(words, every_drill=every_drill, solution=solution)
    names = list(dict.fromkeys([*shipped_names("drills") * every_drill, *named]))
    if not names or solution == bool(script):
        raise click.UsageError("Give drills or --all, and then `-- COMMAND` or --solution.")
    is_single = len(names) * seeds == 1
    if html and not is_single:
        raise click.UsageError("--html is for one drill at one seed.")
    drills = [Drill.load(name) for name in names]
    runbook = runbook_of(app, script, every_us=trigger, **options)
    cases = []
    for name, drill in zip(names, drills, strict=True):
        for number in range(seed, seed + seeds):
            started_s, plan = time.monotonic(), drill.plan(number)
            with cleaning_up_when_ended():
                result = runner.run_script(plan, runbook) if runbook else runner.run_solution(plan)
            result = runner.with_min_score(result, min_score)
            wall_s = time.monotonic() - started_s
            cases.append(suite.case_of(result, _replay(name, number, runbook, min_score), wall_s))
            if not is_single and not app.json:
                _say_case(cases[-1])
    if junit:
        write_file(junit, suite.junit(cases))
    if is_single:
        show_debrief(app, result, html)
        if not result.passed:
            app.note(f"Replay: {cases[0].replay}")
    else:
        app.show(suite.suite_of(cases), _say_total)
    app.exit(not all(case.passed for case in cases))


def _divide(
    words: tuple[str, ...], *, every_drill: bool, solution: bool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The drills, and the script's command line. Several drills need the `--`."""
    if (after := words_after_dashes()) is not None:
        count = len(words) - after
    else:
        count = len(words) if solution else 0 if every_drill else 1
    return words[:count], words[count:]


def _say_case(case: "Case") -> None:
    word = "pass" if case.passed else "FAIL"
    click.echo(f"{word}  {case.name:20} seed {case.seed:<4} score {case.score:3}")
    if not case.passed:
        click.echo(f"      {plain(case.reason)}\n      Replay: {plain(case.replay)}")


def _say_total(suite: "Suite") -> None:
    passed = sum(case.passed for case in suite.criteria)
    click.echo(f"{passed} of {len(suite.criteria)} passed, with a mean score of {suite.score:g}.")
