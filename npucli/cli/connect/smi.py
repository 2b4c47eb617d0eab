"""`npu smi`."""

import click

from npucli.cli.base import App, command
from npucli.cli.connect.passing_on import hand_over
from npucli.faces import smi as program
from npucli.faces.console import Console
from npucli.faces.smi import usage


@command(json=False, context_settings={"ignore_unknown_options": True, "help_option_names": []})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
def smi(app: App, arguments: tuple[str, ...]) -> None:
    """Run npu-smi against the server, with the real program's grammar, text and exit codes.

    Its -i is a card id. `npu exec` puts it on a PATH, under its own name.

    Examples:
        npu smi info
        npu smi info -t health -i 3 -c 0
        echo y | npu smi set -t reset -i 3 -c 0
    """
    hand_over(app, arguments)
    if arguments == ("--help",):
        # Stdout is the real program's. It needs no server, as no other --help does.
        click.echo(f"{click.get_current_context().get_help()}\n", err=True)
        click.echo(usage.TOP)
        return
    app.exit(program.run(arguments, app.server, Console()))
