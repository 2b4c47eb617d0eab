"""For the commands whose output is another program's."""

import click

from npucli.cli.base import App


def refuse_json(app: App, passed_on: tuple[str, ...] = ()) -> None:
    """A --json among the words that are passed on is not ours."""
    app.json = app.json and "--json" not in passed_on
    if app.json:
        raise click.UsageError("This command has no --json. `npu info --json` has the figures.")
