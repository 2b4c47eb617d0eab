"""`npu chaos`."""

import shlex
from collections.abc import Callable
from itertools import product
from typing import TYPE_CHECKING, Any

import click

from npucli.cli.base import App, command
from npucli.cli.options import DURATION, SPAN, Number, Parsed, parse_numbers
from npucli.cli.outputs import Output
from npucli.cli.rehearse.drill_options import SEED
from npucli.cli.rehearse.script_options import runbook_of, script_options
from npucli.errors import BadInput
from npucli.host.outputs import Kind
from npucli.nodesets import MAX_NODES

if TYPE_CHECKING:
    from npucli.drills.chaos.experiment import Experiment, Responder

_MOST_RUNS = 10_000
_SEEDS_TO_COMPARE = 5
_NODES = Number(1, MAX_NODES)


def _parse_spans(text: str) -> list[int]:
    return [SPAN.convert(part, None, None) for part in text.split(",")]


@command()
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
@click.option("--days", type=float, metavar="N", help="Simulated.  [default: 30, or the trace's]")
@click.option("--seed", type=SEED, default=0, metavar="N", help="Picks the faults.  [default: 0]")
@click.option("--preset", metavar="NAME|FILE", help="The server, or a cluster.  [default: 910b3]")
@click.option("--nodes", type=_NODES, metavar="N", help="A fleet of so many, with its spares.")
@click.option(
    "--rate",
    type=float,
    metavar="N",
    help="Faults a day, in all.  [default: 0.5, or in a fleet 4.2 for each 1,000 nodes]",
)
@click.option("--independent", is_flag=True, help="No lemons, and no faults that come together.")
@click.option("--trace", type=click.Path(), metavar="FILE", help="Replay real faults: JSON or CSV.")
@click.option("--job-nodes", type=_NODES, metavar="N", help="The size of a job.  [default: 16]")
@click.option(
    "--spares",
    type=Parsed("n,...", parse_numbers),
    multiple=True,
    help="Nodes kept idle. Several are compared.  [default: 4%]",
)
@click.option(
    "--checkpoint-interval",
    "intervals",
    type=Parsed("duration,...", _parse_spans),
    multiple=True,
    help="The work between two. Several are compared.  [default in a fleet: 1h]",
)
@click.option("--checkpoint-time", type=DURATION, help="To save one.  [default in a fleet: 1m]")
@click.option("--restart-time", type=DURATION, help="To load one.  [default in a fleet: 10m]")
@click.option("--parts", type=Number(0, 1_000_000), metavar="N", help="The stock of each part.")
@click.option(
    "--runbook",
    "runbooks",
    metavar="COMMAND",
    multiple=True,
    help="A script, `crew` or `none`. Several are compared.",
)
@click.option(
    "--seeds",
    type=Number(1, 1000),
    metavar="N",
    help=f"How many seeds.  [default: 1, or {_SEEDS_TO_COMPARE} to compare]",
)
@click.option("--jobs", type=Number(1, 256), metavar="N", help="Runs at a time, of several.")
@click.option("--html", type=Output(Kind.CHAOS_PAGE), metavar="FILE", help="Write a page too.")
@script_options
def chaos(
    app: App,
    words: tuple[str, ...],
    days: float | None,
    seed: int,
    preset: str | None,
    nodes: int | None,
    rate: float | None,
    independent: bool,
    trace: str | None,
    job_nodes: int | None,
    spares: tuple[list[int], ...],
    intervals: tuple[list[int], ...],
    checkpoint_time: int | None,
    restart_time: int | None,
    parts: int | None,
    runbooks: tuple[str, ...],
    seeds: int | None,
    jobs: int | None,
    html: str | None,
    **options: Any,
) -> None:
    """Run a busy private server or fleet through days of faults, and report what they cost.

    A script is called for each alert, as `npu drill run` calls it. Without one, a fleet has a crew
    that opens tickets, and a lone server only the scheduler. The same seed brings the same faults,
    so choices can be compared. It exits with 1 if a script hangs, crashes or fails.

    Examples:
        npu chaos --days 30 --seed 7
        npu chaos --days 30 --seed 7 -- ./remediate.sh
        npu chaos --nodes 32 --days 90 --html fleet.html
        npu chaos --nodes 16 --spares 0-1 --seeds 2
    """
    from msgspec.structs import replace

    from npucli.cli.simulate.init import define_cluster
    from npucli.drills.chaos.experiment import Experiment
    from npucli.drills.chaos.fault_mix import nodes_needed
    from npucli.drills.chaos.trace import read_trace

    app.refuse_node("makes", " Try --nodes N.")
    if trace is not None and (rate is not None or independent):
        raise click.UsageError("--trace decides what --rate and --independent would.")
    record = () if trace is None else tuple(read_trace(trace))
    cluster = define_cluster(preset, None, nodes, None, seed, None)
    is_cluster = len(cluster.nodes()) > 1
    if record and not (nodes or is_cluster):
        nodes = nodes_needed(record)
        app.note(f"The trace names {nodes} nodes. If others never failed, count them with --nodes.")
    is_fleet = bool(nodes) or is_cluster
    if not is_fleet and (independent or job_nodes or spares):
        raise click.UsageError("--independent, --job-nodes and --spares need --nodes.")
    ways = list(
        product(_responders(app, words, runbooks, options), _listed(spares), _listed(intervals))
    )
    seeds = seeds or (_SEEDS_TO_COMPARE if ways[1:] else 1)
    if len(ways) * seeds > _MOST_RUNS:
        raise click.UsageError(
            f"That is {len(ways) * seeds:,} runs, and the limit is {_MOST_RUNS:,}."
        )
    seeded = [
        Experiment(
            cluster=define_cluster(preset, None, nodes, None, number, None),
            is_fleet=is_fleet,
            days=days,
            rate=rate,
            independent=independent,
            record=record,
            job_nodes=job_nodes,
            checkpoint_us=checkpoint_time,
            restart_us=restart_time,
            stock=parts,
        )
        for number in range(seed, seed + seeds)
    ]
    rows = [
        [replace(each, responder=who, spares=idle, checkpoint_every_us=every) for each in seeded]
        for who, idle, every in ways
    ]
    _run(app, rows, jobs, html)


def _listed(given: tuple[list[int], ...]) -> list[int | None]:
    return [*dict.fromkeys(value for values in given for value in values)] or [None]


def _responders(
    app: App, words: tuple[str, ...], runbooks: tuple[str, ...], options: dict[str, Any]
) -> "list[Responder | None]":
    try:
        commands = [tuple(shlex.split(text)) for text in runbooks] + [words] * bool(words)
    except ValueError as error:
        raise BadInput("bad_value", f"--runbook: {error}.", "Quote it as for a shell.") from None
    if () in commands:
        raise click.UsageError("--runbook needs a command, `crew` or `none`.")
    staff: dict[tuple[str, ...], Responder] = {("crew",): "crew", ("none",): "none"}
    if options["kubernetes"] or options["controller"] is not None:
        if ("crew",) in commands:
            raise click.UsageError("The crew does not work under --kubernetes. Give a script.")
        scripts = [() if each == ("none",) else each for each in dict.fromkeys(commands)] or [()]
        return [runbook_of(app, each, is_needed=True, **options) for each in scripts]
    if all(each in staff for each in commands):
        runbook_of(app, (), **options)
    every = [staff.get(c) or runbook_of(app, c, **options) for c in dict.fromkeys(commands)]
    return every or [None]


def _run(app: App, rows: "list[list[Experiment]]", jobs: int | None, html: str | None) -> None:
    from npucli.cli.progress import progress
    from npucli.cli.rehearse import chaos_tables
    from npucli.drills.chaos import campaign, comparison
    from npucli.drills.workers import core_count

    result: Any
    draw: Callable[[Any], None]
    if (runs := len(rows) * len(rows[0])) == 1:
        with progress("Simulating, in %", campaign.SLICES) as advance:
            result = campaign.run_chaos(rows[0][0], advance)
        draw, failures = chaos_tables.draw_report, [result.script_failure]
    else:
        scripts = (who for row in rows if (who := row[0].responder) and not isinstance(who, str))
        usual = 1 if any(script.runs_alone for script in scripts) else core_count()
        with progress("Runs", runs) as advance:
            result = comparison.compare(rows, jobs or usual, advance)
        draw = chaos_tables.draw_comparison
        failures = [each.script_failure for each in result.alternatives]
    app.show(result, draw)
    if html:
        from npucli.drills.chaos import page
        from npucli.host.writing import write_file

        write_file(html, page.render(result))
    app.exit(any(failures))
