"""`npu profile`."""

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from npucli.cli.base import App, command, command_with
from npucli.cli.models.options import model_options, sharing_options
from npucli.cli.models.profiling import tables
from npucli.cli.models.profiling.cases import (
    Cases,
    case_options,
    chip_names,
    require_one_choice,
    tell_notes,
)
from npucli.cli.models.profiling.diff import diff
from npucli.cli.models.profiling.history import forget, history, keep
from npucli.cli.models.profiling.operators import METRICS, USUAL_ROWS, parse_metrics
from npucli.cli.models.profiling.outputs import Outputs, output_options
from npucli.cli.models.scripts import Script, or_script
from npucli.cli.options import Number
from npucli.cli.progress import progress

if TYPE_CHECKING:
    from npucli.compiler.options import Options
    from npucli.compiler.targets import Target
    from npucli.profiler.exports.tracks import Instructions
    from npucli.profiler.report import Comparison, Profile

_metrics_option = click.option(
    "--metrics",
    multiple=True,
    metavar="NAMES",
    callback=lambda _context, _option, texts: parse_metrics(texts),
    help=f"The table's columns: {', '.join(METRICS)}, or all. JSON has them all.",
)
_top_option = click.option(
    "--top",
    type=Number(0, 1 << 30),
    metavar="N",
    help=f"The table's rows: the slowest N, or with 0 all in order.  [default: {USUAL_ROWS}]",
)


@command()
@click.argument("name", metavar="[PROFILE]", type=click.Path(), default="last")
@_metrics_option
@_top_option
@output_options
def show(app: App, name: str, metrics: list[str], top: int | None, outputs: Outputs) -> None:
    """Show a profile again, or export it.

    PROFILE is a file from --output, or a number or label in the history. It defaults to the last.

    Examples:
        npu profile show --metrics pipes --top 0
        npu profile show baseline --html baseline.html
    """
    from npucli.profiler.history import History
    from npucli.profiler.saved import profiles_in

    report = History().load(name)
    outputs.check(len(profiles_in(report)))
    outputs.write(report)
    _show(app, report, metrics, top)


@output_options
def _profile_script(
    app: App,
    script: Script,
    chips: tuple[str, ...],
    count: int | None,
    no_values: bool,
    metrics: list[str],
    top: int | None,
    outputs: Outputs,
    label: str | None,
    no_history: bool,
    no_advice: bool,
) -> None:
    from npucli.runtime.private import server_of

    names, profiles = chip_names(chips), []
    require_one_choice(script.devices is not None, names, count)
    _check(len(names) or 1, outputs, label, no_history)
    for name in names or [""]:
        with server_of(name, count or 1) if name else nullcontext(app.server) as server:
            profiles.append(script.run(app, server, dry=True, values=not no_values))
    _finish(app, profiles, outputs, metrics, top, label, no_history, names)


_FOR_SCRIPTS = ("chips", "count", "no_values", "metrics", "top", "label", "no_history", "no_advice")


@command_with(show, diff, history, forget)
@or_script(_profile_script, (*_FOR_SCRIPTS, *Outputs._fields))
@model_options
@case_options
@sharing_options
@click.option(
    "--iterations",
    type=Number(1, 10**12),
    metavar="N",
    help="Repeat it: the cold run, warm ones, and any throttling.",
)
@_metrics_option
@_top_option
@click.option("--events", is_flag=True, help="Simulate every instruction, not the closed form.")
@click.option("--tune", is_flag=True, help="Search all tilings, and keep the best for later.")
@click.option("--no-advice", is_flag=True, help="Do not try changes.")
@click.option(
    "--no-values", is_flag=True, help="Skip a script's arithmetic, to size a large model."
)
@output_options
@click.option("--label", metavar="NAME", help="Keep it in the history under this name, for good.")
@click.option("--no-history", is_flag=True, help="Do not keep it.")
def profile(
    app: App,
    target: "Target",
    options: "Options",
    cases: Cases,
    parallel: Any,
    collective: Any,
    metrics: list[str],
    top: int | None,
    outputs: Outputs,
    label: str | None,
    no_history: bool,
    iterations: int | None,
    events: bool,
    tune: bool,
    no_advice: bool,
    no_values: bool,
) -> None:
    """Predict each operator's time on the chip, say what bounds it, and what to change.

    TARGET and OPERAND are as for `npu run`. Times are simulated kernel times, as msprof would
    report them. The server does not change. Only a script computes its tensors.

    Examples:
        npu profile resnet50
        npu profile matmul 4096x4096 4096x4096 --chip 310P3 --metrics tiling,pipes
        npu profile bert-base --chip 310P3,910B3 --batch 1,8,32
        npu profile resnet50 --batch 16 -i 0-1 --iterations 1000 --output profile.json
        npu profile train.py --no-values -- --steps 1
        npu profile resnet50 --html resnet50.html --trace trace.json --msprof resnet50_ascend_pt
    """
    from dataclasses import replace

    from npucli.compiler.targets import open_target
    from npucli.profiler import profile as profiler
    from npucli.profiler.advice import at_batch
    from npucli.profiler.exports.tracks import first_core

    if (parallel or collective) and not cases.placements[0].devices[1:]:
        raise click.UsageError("--parallel and --collective need several devices.")
    _check(cases.size, outputs, label, no_history)
    details: list[Instructions] = []
    detailed, sizes = events and outputs.has_timeline, cases.batches
    targets = [at_batch(target, size) for size in sizes if size and sizes[1:]]
    sources = [open_target(each) for each in targets or [replace(target, batch=sizes[0])]]
    profiles = []
    with progress("Tuning", 100 * cases.size) if tune else nullcontext() as advance:
        for placement, source in itertools.product(cases.placements, sources):
            report = profiler.profile(
                source,
                replace(placement, parallel=parallel or "auto", algorithm=collective or "auto"),
                options,
                iterations=iterations,
                events=events,
                tune=tune,
                advice=not no_advice,
                advance=advance,
                observe=(lambda ran: details.append(first_core(ran))) if detailed else None,
            )
            profiles.append(report)
    _finish(app, profiles, outputs, metrics, top, label, no_history, cases.labels, details)


def _check(cases: int, outputs: Outputs, label: str | None, no_history: bool) -> None:
    from npucli.profiler.history import check_label

    if label is not None:
        if no_history or cases > 1:
            raise click.UsageError("--label needs one chip and one batch, and no --no-history.")
        check_label(label)
    outputs.check(cases)


def _finish(
    app: App,
    profiles: "list[Profile]",
    outputs: Outputs,
    metrics: list[str],
    top: int | None,
    label: str | None,
    no_history: bool,
    labels: Sequence[str],
    details: "Sequence[Instructions]" = (),
) -> None:
    from npucli.profiler.report import Comparison

    result = Comparison(tuple(profiles)) if profiles[1:] else profiles[0]
    outputs.write(result, details)
    kept = None if no_history else keep(app, profiles, label)
    _show(app, result, metrics, top, labels)
    if kept and not app.json:
        app.note(kept)


def _show(
    app: App,
    report: "Profile | Comparison",
    metrics: list[str],
    top: int | None,
    labels: Sequence[str] = (),
) -> None:
    from npucli.profiler.report import Comparison

    if isinstance(report, Comparison):
        app.show(report, partial(tables.draw_comparison, metrics=metrics, top=top, labels=labels))
        notes = [(each.chip, note) for each in report.profiles for note in each.notes]
    else:
        app.show(report, partial(tables.draw_profile, metrics=metrics, top=top))
        notes = [("", note) for note in report.notes]
    tell_notes(app, notes)
