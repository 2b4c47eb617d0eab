"""The tree of commands."""

from collections.abc import Iterator

import click

from npucli.cli.base import CommandWithSubcommands
from npucli.cli.main import root


def walk(context: click.Context | None = None) -> Iterator[click.Context]:
    """The context of every command and subcommand."""
    context = context or click.Context(root, info_name="npu", **root.context_settings)
    yield context
    if isinstance(group := context.command, click.Group):
        if isinstance(group, CommandWithSubcommands):
            context = click.Context(group.as_parent(), context.parent, context.info_name)
        for name in group.list_commands(context):
            command = group.get_command(context, name)
            if command and not command.hidden:
                yield from walk(click.Context(command, context, name))
