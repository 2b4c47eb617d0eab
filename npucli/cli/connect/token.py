"""`npu token`."""

import os
from typing import get_args

import click

from npucli.cli.base import App, command, group
from npucli.cli.connect.serve import own_state
from npucli.daemon.tokens import RoleName, Tokens
from npucli.text import plain


@group()
def token(app: App) -> None:
    """Manage who may use the daemon. Run it on the daemon's host; changes apply at once.

    A reader only looks. An operator is a trainee, who cannot inject, move the clock, take a
    snapshot or see hidden causes. A director runs the exercise.

    Examples:
        npu token add oncall --role operator
        npu token list
    """


def _tokens(app: App) -> Tokens:
    with own_state(app) as local:
        # A state that is misspelt must not get tokens of its own.
        local.database()
        if os.environ.get("NPU_SERVER") and not app.state and not app.json:
            app.note(f"note: These are the tokens of {local.home}. NPU_SERVER does not apply.")
        return Tokens(local.home)


@command(token)
@click.argument("name")
@click.option("--role", type=click.Choice(get_args(RoleName), case_sensitive=False), required=True)
def add(app: App, name: str, role: RoleName) -> None:
    """Make a token and print it, this once. Its holder sets NPU_TOKEN, and the log shows NAME.

    Examples:
        npu token add prometheus --role reader > prometheus.token
    """
    app.show(_tokens(app).add(name, role), lambda issued: click.echo(issued.token))


@command(token)
def list_(app: App) -> None:
    """List who holds a token.

    Examples:
        npu token list
    """
    holders = _tokens(app).holders()

    def render(_: object) -> None:
        from npucli.cli.render import draw, table

        rows = [(holder.name, holder.role, holder.created_at) for holder in holders]
        draw(table(["~Name", "Role", "Created"], rows) if rows else "No tokens.")

    app.show({"tokens": holders}, render)


@command(token)
@click.argument("name")
def remove(app: App, name: str) -> None:
    """Withdraw a token. The daemon stays closed when the last one goes.

    Examples:
        npu token add guest --role reader && npu token remove guest
    """
    tokens = _tokens(app)
    removed = tokens.remove(name)
    if not tokens.holders() and not app.json:
        app.note(f"note: Nobody can use the daemon now. To open it again, delete {tokens.path}.")
    app.show(removed, lambda holder: click.echo(f"Removed the token of {plain(holder.name)}."))
