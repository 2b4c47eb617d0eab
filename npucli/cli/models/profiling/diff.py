"""`npu profile diff`."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from npucli.cli.base import App, command
from npucli.cli.models.profiling.figures import duration, energy
from npucli.cli.options import Number, Parsed
from npucli.errors import BadInput, Exit
from npucli.units import format_size

if TYPE_CHECKING:
    from rich.console import RenderableType

    from npucli.profiler.diff import Change, Diff, Setting
    from npucli.profiler.report import Profile


def _parse_percent(text: str) -> float:
    if not (match := re.fullmatch(r"\s*\+?([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)\s*%?\s*", text)):
        raise BadInput("bad_percent", f"{text!r} is not a percentage.", "Write 5%, 0.5% or 0.")
    return float(match[1])


def _limit(name: str, text: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    kind = Parsed("percent", _parse_percent)
    return click.option(f"--max-{name}", name.replace("-", "_"), type=kind, metavar="N%", help=text)


@command()
@click.argument("before", type=click.Path(), required=False)
@click.argument("after", type=click.Path(), required=False)
@_limit("slowdown", "Exit with 1 if the latency grew by more.")
@_limit("operator-slowdown", "The same, for any one operator that both have.")
@_limit("memory-growth", "The same, for peak memory.")
@_limit("energy-growth", "The same, for energy.")
@click.option(
    "--top",
    type=Number(0, 1 << 30),
    default=10,
    metavar="N",
    help="The tables' rows: the N largest changes, or with 0 all.  [default: 10]",
)
def diff(app: App, before: str | None, after: str | None, top: int, **limits: float | None) -> None:
    """Compare two profiles, and fail on a regression if given a limit.

    Each is a file from --output, or a number or label in the history. AFTER defaults to the last
    profile, and BEFORE to the one before that.

    Examples:
        npu profile diff
        npu profile diff baseline
        npu profile diff main.json branch.json --max-slowdown 2% --max-memory-growth 0
    """
    from npucli.profiler.diff import Limits, diff

    names = "previous" if before is None else before, "last" if after is None else after
    result = diff(_load(names[0]), _load(names[1]), Limits(**limits))
    app.show(result, partial(_draw, names=names, top=top))
    if not result.passed:
        app.exit(Exit.NOT_PASSED)


def _load(name: str) -> "Profile":
    from npucli.profiler.history import History
    from npucli.profiler.saved import profiles_in

    first, *others = profiles_in(History().load(name))
    if others:
        message = f"{name} holds {1 + len(others)} profiles, and a diff takes one on each side."
        hint = "Profile one chip and batch, or use the numbers in `npu profile history`."
        raise BadInput("several_profiles", message, hint)
    return first


def _percent(change: "Change") -> str:
    percent = change.change_percent
    return "new" if percent is None else f"{percent:+.1f}%" if percent else "same"


def _time(time_ms: float) -> str:
    return duration(time_ms) if time_ms else "-"


def _cells(change: "Change", show: Callable[[float], str] = _time) -> list[str]:
    return [show(change.before), show(change.after), _percent(change)]


def _settings(settings: "tuple[Setting, ...]") -> str:
    return "; ".join(f"{each.name} {each.before} -> {each.after}" for each in settings)


def _changes(result: "Diff", top: int) -> Iterator["RenderableType"]:
    from npucli.cli.render import table

    if not result.operators:
        yield "No operator's time changed."
        return
    sides = [">Before", ">After", ">Change"]
    types = [
        [each.type, f"{each.launches.before} -> {each.launches.after}", *_cells(each.time_ms)]
        for each in result.types[: top or None]
    ]
    yield from [table(["~Type", ">Launches", *sides], types)] if types else []
    shown, several = result.operators[: top or None], any(op.rank for op in result.operators)
    rows = [
        [
            f"{op.name} (rank {op.rank})" if several else op.name,
            *_cells(op.time_ms),
            _settings(op.differences) if op.status in ("slower", "faster") else op.status,
        ]
        for op in shown
    ]
    yield table(["~Operator", *sides, "~What differs"], rows)
    counts = f"{len(result.operators)} changed and {result.unchanged_operators} did not"
    yield f"{counts}; --top 0 shows all." if len(shown) < len(result.operators) else f"{counts}."


def _draw(result: "Diff", names: tuple[str, str], top: int) -> None:
    from npucli.cli.render import draw, status, table

    totals = [
        ["Latency", *_cells(result.time_ms)],
        ["A second", *_cells(result.throughput_per_s, "{:,.1f}".format)],
        ["Peak memory", *_cells(result.peak_memory_bytes, lambda size: format_size(int(size)))],
        ["Energy", *_cells(result.energy_j, energy)],
        ["Launches", *_cells(result.launches, str)],
    ]
    verdicts = [
        (status("pass" if each.passed else "fail"), each.reason) for each in result.criteria
    ]
    draw(
        f"{names[0]} -> {names[1]}: {_settings(result.settings) or 'the same settings'}",
        table(["Simulated", ">Before", ">After", ">Change"], totals),
        *_changes(result, top),
        *([table(["Result", "~Limit"], verdicts)] if verdicts else []),
    )
