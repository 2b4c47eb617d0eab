"""`npu drill example`."""

import click

from npucli.catalog.shipped import shipped
from npucli.cli.base import App, command
from npucli.host.reading import read_text

_EXAMPLES = {
    "on-call.sh": "Uses only real tools and real alert labels, and pages for what needs hands.",
    "on_call.py": "The same in Python.",
    "drain.sh": "For --kubernetes: cordons, drains, resets and uncordons.",
    "remediate.sh": "Uses `npu ... --json` and jq, and also repairs the hardware.",
}


@command()
@click.argument("name", required=False, type=click.Choice(list(_EXAMPLES)), metavar="[NAME]")
def example(app: App, name: str | None) -> None:
    """Print an example runbook, or list them.

    Examples:
        npu drill example
        npu drill example on-call.sh > on-call.sh
    """
    if name:
        text = read_text(shipped("examples", name))
        app.show({"name": name, "text": text}, lambda _: click.echo(text, nl=False))
        return

    def render(_: object) -> None:
        from npucli.cli.render import draw, table

        draw(table(["Runbook", "~What it does"], list(_EXAMPLES.items())))

    listed = [{"name": name, "description": text} for name, text in _EXAMPLES.items()]
    app.show({"examples": listed}, render)
