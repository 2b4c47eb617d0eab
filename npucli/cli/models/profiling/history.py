"""`npu profile history` and `npu profile forget`, and keeping what `npu profile` makes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from npucli.cli.base import App, command
from npucli.cli.models.profiling.figures import duration, model_name
from npucli.cli.options import COUNT, yes_option
from npucli.errors import BadInput
from npucli.text import counted, ranges

if TYPE_CHECKING:
    from npucli.profiler.history import Entry
    from npucli.profiler.report import Profile


def keep(app: App, profiles: "Sequence[Profile]", label: str | None) -> str | None:
    """Give a line that says where they are. Only with a label is it an error to fail."""
    from npucli.profiler.history import History

    try:
        entries = [History().keep(profile, label) for profile in profiles]
    except BadInput as error:
        if label is not None:
            raise
        app.note(f"note: Not kept in the history. {error.message} {error.hint}")
        return None
    named = f", {entries[0].label}" if label else ""
    noun = "profiles" if entries[1:] else "profile"
    return f"Kept as {noun} {ranges([entry.id for entry in entries])}{named}."


@command()
@click.option("--model", metavar="TEXT", help="Only models with this in their name.")
@click.option(
    "-n", "--last", type=COUNT, default=20, metavar="N", help="The latest N.  [default: 20]"
)
def history(app: App, model: str | None, last: int) -> None:
    """List the profiles that were kept, the latest last.

    They are yours, not a server's: they lie in NPU_PROFILES, else beside your default state.
    Labelled ones are listed whatever --last says.

    Examples:
        npu profile history
        npu profile history --model resnet -n 100 --json
    """
    from npucli.profiler.history import History

    kept = History()
    found = [each for each in kept.entries() if (model or "").lower() in each.model.lower()]
    shown = [*(each for each in found[:-last] if each.label), *found[-last:]]
    app.show({"folder": kept.folder, "profiles": shown}, lambda _: _draw(shown, len(found)))


def _draw(entries: "list[Entry]", count: int) -> None:
    from npucli.cli.render import draw, table

    if not entries:
        draw("No profile is kept. `npu profile TARGET` adds one.")
        return
    rows: list[list[str | int | None]] = [
        [
            each.id,
            each.label,
            each.created[:16].replace("T", " "),
            model_name(each.model),
            each.chip if each.devices == 1 else f"{each.devices} x {each.chip}",
            f"{each.precision} -O{each.level}",
            each.batch,
            duration(each.time_ms),
        ]
        for each in entries
    ]
    headers = [">Id", "~Label", "~Made (UTC)", "~Model", "Chip", "~Options", ">Batch", ">Simulated"]
    more = [f"{len(entries)} of {count}; --last shows more."] if len(entries) < count else []
    draw(table(headers, rows), *more)


@command()
@click.argument("names", metavar="[PROFILE]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="All of them, labelled ones too.")
@yes_option
def forget(app: App, names: tuple[str, ...], everything: bool, yes: bool) -> None:
    """Remove profiles from the history, by number or label.

    Examples:
        npu profile forget 12 baseline
        npu profile forget --all --yes
    """
    from npucli.profiler.history import History

    if bool(names) == everything:
        raise click.UsageError("Name the profiles, or give --all.")
    if everything:
        app.confirm("Forget every profile, labelled ones too?", yes)
    gone = History().forget(names or None)
    app.show({"forgotten": gone}, lambda _: click.echo(f"Forgot {counted(len(gone), 'profile')}."))
