"""The options that the drill commands share."""

import click

from npucli.catalog.shipped import shipped_names
from npucli.cli.options import Number
from npucli.cli.outputs import Output
from npucli.host.outputs import Kind

SEED = Number(0, 1 << 62)

html_option = click.option(
    "--html", type=Output(Kind.DEBRIEF_PAGE), metavar="FILE", help="Write the debrief as a page."
)


def drill_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in shipped_names("drills") if name.startswith(typed.lower())]
