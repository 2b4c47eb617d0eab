"""`npu drill new` and `npu drill validate`."""

import os
from typing import TYPE_CHECKING

import click

from npucli.cli.base import App, command
from npucli.cli.options import Number
from npucli.cli.outputs import Output
from npucli.cli.progress import leave_room_to_type
from npucli.cli.rehearse.drill_options import drill_names
from npucli.cli.rehearse.runbook import MAX_SEEDS
from npucli.host.writing import write_file
from npucli.text import counted, plain

if TYPE_CHECKING:
    from npucli.drills.runbook.suite import Validation


def _as_toml(context: click.Context, parameter: click.Parameter, name: str) -> str:
    return name if name.lower().endswith(".toml") else f"{name}.toml"


@command()
@click.argument("path", metavar="NAME|FILE", type=Output(), callback=_as_toml)
@click.option(
    "--from-smi", "capture", type=click.Path(), metavar="FILE", help="Pasted `npu-smi info`."
)
@click.option(
    "--events", type=click.Path(), metavar="FILE", help="A CSV of time, device and event id."
)
def new(app: App, path: str, capture: str | None, events: str | None) -> None:
    """Write NAME.toml: a drill to edit, or one that replays a real incident.

    The capture gives the server and its jobs. Each event becomes a fault, and its handling level
    a first solution.

    Examples:
        npu drill new my-drill
        npu drill new last-week --from-smi host.txt --events events.csv
    """
    from npucli.drills.scenario import drill_template

    leave_room_to_type(capture or "")
    text, notes = drill_template.write_drill(os.path.basename(path)[:-5], capture, events)
    write_file(path, text.encode())
    for note in notes:
        app.note(note)
    told = f"Wrote {plain(path)}. Edit it, then run `npu drill validate {plain(path)}`."
    app.show({"path": path}, lambda _: click.echo(told))


@command()
@click.argument("name", metavar="NAME|FILE", shell_complete=drill_names)
@click.option(
    "--seeds",
    type=Number(1, MAX_SEEDS),
    default=3,
    metavar="N",
    help="How many to play.  [default: 3]",
)
def validate(app: App, name: str, seeds: int) -> None:
    """Check a drill's file, and play it: its solution must pass, and doing nothing should not.

    A mistake in the file is named by its line and key, and exits with 2. A solution that fails
    exits with 1.

    Examples:
        npu drill new my-drill && npu drill validate my-drill.toml
    """
    from npucli.drills.runbook import suite
    from npucli.drills.scenario.plan import Drill

    def say(result: "Validation") -> None:
        fine = f"{result.name} is valid, and was played at {counted(result.seeds, 'seed')}."
        for warning in result.warnings:
            app.note(f"warning: {warning}")
        for line in result.problems or [fine]:
            click.echo(plain(line))

    result = suite.validate(Drill.load(name), seeds)
    app.show(result, say)
    app.exit(not result.passed)
