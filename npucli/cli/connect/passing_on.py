"""For the commands whose output is another program's."""

import click

from npucli.cli.base import App
from npucli.cli.progress import end_progress


def hand_over(app: App, passed_on: tuple[str, ...] = ()) -> None:
    """Leave the terminal to the program, and refuse a --json that is not among its words."""
    end_progress()
    app.json = app.json and "--json" not in passed_on
    if app.json:
        raise click.UsageError("This command has no --json. `npu info --json` has the figures.")
