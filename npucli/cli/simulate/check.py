"""`npu check`."""

import click

from npucli.cli.base import App, command
from npucli.errors import Exit
from npucli.server.operations.state import Audit
from npucli.text import plain


@command()
def check(app: App) -> None:
    """Audit the state. Exits 1 if anything is wrong.

    It checks the file's integrity, and on each device that no blocks overlap, that free plus used
    equals the total, and that no two free blocks are adjacent.

    Examples:
        npu check
    """
    audit = app.server.state.check()
    app.show(audit, _say)
    app.exit(Exit.OK if audit.passed else Exit.NOT_PASSED)


def _say(audit: Audit) -> None:
    for problem in audit.problems:
        click.echo(plain(problem))
    if audit.passed:
        click.echo(f"The state is sound (format {audit.format_version}).")
    else:
        click.echo("The state is not sound. Restore a snapshot, or move it away and `npu init`.")
