"""`npu drill run`."""

import shlex
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from npucli.catalog.shipped import KUBERNETES_DRILLS, is_path, shipped_names
from npucli.cli.base import App, command, words_after_dashes
from npucli.cli.options import Number, Parsed
from npucli.cli.outputs import Output
from npucli.cli.progress import aside, progress
from npucli.cli.rehearse.debrief_tables import show_debrief
from npucli.cli.rehearse.drill_options import SEED, html_option
from npucli.cli.rehearse.script_options import runbook_of, script_options, words_for
from npucli.errors import BadInput
from npucli.host.outputs import Kind
from npucli.host.writing import write_file
from npucli.text import plain
from npucli.units import SECOND, parse_duration

if TYPE_CHECKING:
    from npucli.drills.runbook.attendant import Runbook
    from npucli.drills.runbook.suite import Case, Suite

MAX_SEEDS = 1000
_MOST_WORKERS = 256


def _parse_trigger(text: str) -> int:
    """The timer's period, or 0 for alerts."""
    kind, _, period = text.strip().lower().partition(":")
    if (kind, period) == ("alert", ""):
        return 0
    if kind != "every" or (every_us := parse_duration(period)) < 5 * SECOND:
        hint = "Write alert, or a period of 5 s or more such as every:60s."
        raise BadInput("bad_trigger", f"{text!r} is not a trigger.", hint)
    return every_us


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
@click.option(
    "--jobs",
    type=Number(1, _MOST_WORKERS),
    metavar="N",
    help="Runs at a time.  [default: one for each core, or 1 if the script can write to this host]",
)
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
    jobs: int | None,
    solution: bool,
    junit: str | None,
    html: str | None,
    **options: Any,
) -> None:
    """Test a runbook on a private server. It exits with 0 if the script passes, and 1 if not.

    The script runs on a simulated node, in a sandbox, as under `npu shell`. It is called for each
    alert, with Alertmanager's webhook JSON in $NPU_ALERT_FILE.

    Examples:
        npu drill run sticky-timeout -- ./remediate.sh
        npu drill run --all --seeds 3 --junit drills.xml -- ./remediate.sh
        npu drill run fan-failure drills/*.toml -- ./remediate.sh
        npu drill run dropped-card --real-tools -- ./on-call.sh
        npu drill run link-flap --trigger every:60s -- ./watchdog.sh
        npu drill run fan-failure --solution --html debrief.html
    """
    from msgspec.structs import replace

    from npucli.drills import workers
    from npucli.drills.runbook import runner, suite
    from npucli.drills.scenario.plan import Drill

    app.refuse_node("makes")
    in_pods, controller = options["kubernetes"], options["controller"]
    named, script = _divide(words, every_drill=every_drill, solution=solution or bool(controller))
    every = shipped_names("drills") + shipped_names(KUBERNETES_DRILLS) * in_pods
    names = list(dict.fromkeys([*every * every_drill, *named]))
    if not names or solution == bool(script or controller):
        raise click.UsageError("Give drills or --all, and then `-- COMMAND` or --solution.")
    is_single = len(names) * seeds == 1
    if html and not is_single:
        raise click.UsageError("--html is for one drill at one seed.")
    drills = {name: Drill.load(name) for name in names}
    for name in (name for name in names if drills[name].scenario.kubernetes and not in_pods):
        raise BadInput("needs_kubernetes", f"{name} runs under Kubernetes.", "Add --kubernetes.")
    runbook = runbook_of(app, script, tuple(filter(is_path, names)), every_us=trigger, **options)
    played = [(name, number) for name in names for number in range(seed, seed + seeds)]
    plans = (replace(drills[name].plan(number), in_kubernetes=in_pods) for name, number in played)
    runs = [suite.Run(plan, runbook) for plan in plans]
    usual = 1 if runbook and runbook.runs_alone else workers.core_count()
    results = workers.in_workers(suite.play, runs, jobs or usual)
    cases = []
    with closing(results), progress("Running drills", len(runs)) as advance:
        for (name, number), (result, wall_s) in zip(played, results, strict=True):
            result = runner.with_min_score(result, min_score)
            cases.append(
                suite.case_of(result, _replay(name, number, runbook, min_score, in_pods), wall_s)
            )
            if not is_single and not app.json:
                with aside():
                    _say_case(cases[-1])
            advance(1)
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


def _replay(
    name: str, seed: int, runbook: "Runbook | None", min_score: int | None, in_pods: bool
) -> str:
    words = ["npu", "drill", "run", name, "--seed", str(seed)]
    if min_score is not None:
        words += ["--min-score", str(min_score)]
    own = ["--solution", *["--kubernetes"] * in_pods]
    return shlex.join([*words, *(words_for(runbook) if runbook else own)])


def _say_case(case: "Case") -> None:
    word = "pass" if case.passed else "FAIL"
    click.echo(f"{word}  {case.name:20} seed {case.seed:<4} score {case.score:3}")
    if not case.passed:
        click.echo(f"      {plain(case.reason)}\n      Replay: {plain(case.replay)}")


def _say_total(suite: "Suite") -> None:
    passed = sum(case.passed for case in suite.criteria)
    click.echo(f"{passed} of {len(suite.criteria)} passed, with a mean score of {suite.score:g}.")
    for line in dict.fromkeys(line for case in suite.criteria for line in case.unsimulated):
        click.echo(f"Not simulated, so it failed: {plain(line)}")
