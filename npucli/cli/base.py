"""How commands are declared. Each takes the App first, and has the options that all share.

A command's docstring is its help, and ends in an `Examples:` block that is shown as written.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import click

from npucli.cli.app import App, given_parameters
from npucli.cli.outputs import guard_outputs
from npucli.errors import BadInput, suggest

__all__ = [
    "App",
    "Command",
    "Group",
    "command",
    "command_with",
    "group",
    "has_subcommand",
    "words_after_dashes",
]

F = Callable[..., Any]
C = TypeVar("C", bound=click.Command)
_AFTER_DASHES = "npu.after_dashes"


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    if value not in (None, False):
        context.ensure_object(App).choose(str(option.name), value)


def shared_options(*, json: bool = True) -> list[click.Parameter]:
    common: dict[str, Any] = {"expose_value": False, "callback": _remember, "is_eager": True}
    state_help = "The server's file.  [default: NPU_STATE, else your own]"
    node_help = "A node, a set such as node-[0-3], or all.  [default: NPU_NODE]"
    server_help = "Use a daemon from `npu serve`.  [default: NPU_SERVER]"
    options: list[click.Parameter] = [
        click.Option(["--json"], is_flag=True, help="Print the result as JSON.", **common),
        click.Option(["--node"], metavar="NODES", help=node_help, **common),
        click.Option(["--state"], type=click.Path(), metavar="FILE", help=state_help, **common),
        click.Option(["--server", "url"], metavar="URL", help=server_help, **common),
    ]
    return options if json else options[1:]


class Command(click.Command):
    def __init__(self, *args: Any, json: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        guard_outputs(self)
        self.params += shared_options(json=json)
        self.help, _, examples = inspect.cleandoc(self.help or "").partition("\nExamples:\n")
        self.examples = inspect.cleandoc("\n" + examples).splitlines()

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_AFTER_DASHES] = len(args) - args.index("--") - 1 if "--" in args else None
        return super().parse_args(ctx, args)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self.examples:
            with formatter.section("Examples"):
                formatter.write("".join(f"  {line}".rstrip() + "\n" for line in self.examples))


class Group(Command, click.Group):
    """Attach a subcommand with `@command(parent)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.no_args_is_help = not self.invoke_without_command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        word, known = args[0], self.list_commands(ctx)
        if word not in known and not word.startswith("-") and not ctx.resilient_parsing:
            near = "" if word == "help" else suggest(word, known)
            hint = f"{near}See `{ctx.command_path} --help`."
            raise BadInput("unknown_command", f"There is no command {word!r}.", hint)
        return super().resolve_command(ctx, args)


class CommandWithSubcommands(Group):
    """A command with arguments of its own, unless its first word names a subcommand."""

    allow_extra_args = False
    allow_interspersed_args = True

    def as_parent(self) -> Group:
        """What its subcommands hang from: its own arguments are no part of their names."""
        return Group(self.name, commands=self.commands)

    def make_context(
        self, info_name: str | None, args: list[str], parent: Any = None, **extra: Any
    ) -> click.Context:
        shared = {option.opts[0]: option for option in shared_options()}
        words = iter(args)
        for word in words:
            if word in self.commands:
                return self.as_parent().make_context(info_name, args, parent, **extra)
            if word.partition("=")[0] not in shared:
                break
            if word in shared and not getattr(shared[word], "is_flag", False):
                next(words, None)
        return super().make_context(info_name, args, parent, **extra)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return click.Command.parse_args(self, ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        return click.Command.invoke(self, ctx)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*click.Command.collect_usage_pieces(self, ctx), "| COMMAND [ARGS]..."]


def _declare(
    kind: type[C], parent: click.Group | None, name: str | None, settings: dict[str, Any]
) -> Callable[[F], C]:
    def decorate(function: F) -> C:
        named = name or function.__name__.rstrip("_").replace("_", "-")
        made = click.command(named, cls=kind, **settings)(click.pass_obj(function))
        if parent:
            parent.add_command(made)
        return made

    return decorate


def command(
    parent: click.Group | None = None, *, name: str | None = None, **settings: Any
) -> Callable[[F], Command]:
    return _declare(Command, parent, name, settings)


def group(
    parent: click.Group | None = None, *, name: str | None = None, **settings: Any
) -> Callable[[F], Group]:
    return _declare(Group, parent, name, settings)


def command_with(*subcommands: Command) -> Callable[[F], Group]:
    settings = {"commands": subcommands, "invoke_without_command": True}
    return _declare(CommandWithSubcommands, None, None, settings)


def words_after_dashes() -> int | None:
    """How many words followed `--`, which click drops without a trace. None if there was none."""
    return click.get_current_context().meta.get(_AFTER_DASHES)


def has_subcommand() -> bool:
    """In a group that also works alone: whether a subcommand follows, which its options may not."""
    subcommand = click.get_current_context().invoked_subcommand
    if subcommand and (given := given_parameters()):
        raise click.UsageError(f"{given[0].opts[-1]} cannot come before {subcommand}.")
    return subcommand is not None
