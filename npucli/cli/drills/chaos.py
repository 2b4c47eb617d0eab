"""`npu chaos`."""

from typing import TYPE_CHECKING, Any

import click

from npucli.cli.base import App, command
from npucli.cli.drills.common import SEED, last_words
from npucli.cli.drills.script_options import runbook_of, script_options

if TYPE_CHECKING:
    from npucli.drills.chaos.availability import ChaosReport


@command()
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
@click.option("--days", type=float, default=30, metavar="N", help="Simulated.  [default: 30]")
@click.option("--seed", type=SEED, default=0, metavar="N", help="Picks the faults.  [default: 0]")
@click.option("--rate", type=float, metavar="N", help="Faults a day.  [default: 0.5]")
@click.option("--preset", metavar="NAME|FILE", help="The server.  [default: 910b3]")
@script_options
def chaos(
    app: App,
    words: tuple[str, ...],
    days: float,
    seed: int,
    rate: float | None,
    preset: str | None,
    **options: Any,
) -> None:
    """Run a busy private server through days of random faults, and report what they cost.

    A script is called for each alert, as `npu drill run` calls it. Without one, only the scheduler
    acts. The same seed brings the same faults, so two runbooks can be compared. The default rate
    is about 130 times the published one. It exits with 1 if the script hangs, crashes or fails.

    Examples:
        npu chaos --days 30 --seed 7
        npu chaos --days 30 --seed 7 -- ./remediate.sh
    """
    from npucli.catalog import presets
    from npucli.drills.chaos.campaign import DEFAULT_RATE, run_chaos

    server = presets.load_preset(presets.DEFAULT_PRESET if preset is None else preset)
    runbook = runbook_of(app, words, **options)
    rate = DEFAULT_RATE if rate is None else rate
    report = run_chaos(presets.define(server, seed), days, rate, runbook)
    app.show(report, _draw)
    app.exit(report.script_failure is not None)


def _draw(report: "ChaosReport") -> None:
    from npucli.cli.render import draw, fields, table
    from npucli.drills.grading.criteria import listed
    from npucli.units import SECOND, format_duration

    def span(seconds: float | None) -> str | None:
        return None if seconds is None else format_duration(round(seconds) * SECOND)

    faults = [
        (f.time[:16].replace("T", " "), f.device, f"{f.kind} ({f.variant})", span(f.cured_after_s))
        for f in report.faults
    ]
    jobs = [
        (j.name, f"{j.availability:.2%}", f"{j.lost_hours:.1f}", j.outages) for j in report.jobs
    ]
    recovery = report.recovery
    times = f"median {span(recovery.median_s)}, 90% within {span(recovery.p90_s)}"
    times += f", longest {span(recovery.longest_s)}"
    totals = [
        ("Availability", f"{report.availability:.2%}"),
        ("Lost job hours", f"{report.lost_job_hours:.1f}"),
        ("Lost device hours", f"{report.lost_device_hours:.1f}"),
        ("Outages", f"{recovery.outages}, of which {recovery.unrecovered} never ended"),
        ("Recovery", None if recovery.longest_s is None else times),
        ("Harm", listed(report.harm) if report.harm else "none"),
        ("Script calls", f"{report.script_calls}. {report.script_failure or ''}".rstrip(". ")),
        *([("Not simulated", listed(report.unsimulated))] if report.unsimulated else []),
    ]
    draw(
        f"{report.days:g} simulated days on a {report.server} server, seed {report.seed}:"
        f" {len(faults)} faults, at {report.faults_per_day:g} a day.",
        *([table(["Time", ">Device", "~Fault", ">Ended after"], faults)] if faults else []),
        table(["~Job", ">Available", ">Lost hours", ">Outages"], jobs),
        *map(last_words, report.failed_runs[-1:]),
        fields(totals),
    )
