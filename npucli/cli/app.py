"""What every command is given: the server, and the ways to answer and to ask."""

import os
import sys
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn, TypeVar

import click

from npucli.cli.progress import aside, end_progress, remark
from npucli.errors import BadInput, Exit, NpuError
from npucli.text import plain
from npucli.units import SECOND, format_duration

if TYPE_CHECKING:
    from npucli.server import Server

T = TypeVar("T")


class App:
    may_stream = True

    def __init__(self) -> None:
        self.json = False
        self.state: str | None = None
        self.url: str | None = None
        self.node: str | None = None

    def choose(self, option: str, value: object) -> None:
        """Take one of the options that every command has."""
        setattr(self, option, value)

    @cached_property
    def server(self) -> "Server":
        """Opened on first use, so a command that needs no state touches none."""
        from npucli.opening import open_server

        server = open_server(self.state, self.url, node=self.node)
        server.on_wait = _show_wait
        return server

    @cached_property
    def is_cluster(self) -> bool:
        """Whether what is drawn should name its nodes."""
        return self.server.nodes.count() > 1

    def nodes_named(self) -> str:
        """In words, for a question."""
        from npucli.nodesets import compress

        return compress(self.server.nodes.targets())

    def refuse_node(self, action: str, hint: str = "") -> None:
        """For a command that would do to every node what was asked for one."""
        if self.node is not None:
            raise click.UsageError(f"This {action} every node, so --node has no meaning.{hint}")

    def note_first_node(self) -> None:
        """For a view of one node, which must not pass for the whole cluster's."""
        if not self.json and len(nodes := self.server.nodes.select()) > 1:
            self.note(f"This is {nodes[0]}. Choose another with --node.")

    @property
    def state_files(self) -> list[str]:
        """What no output may overwrite."""
        paths = (getattr(self.server, name, None) for name in ("home", "path"))
        beside = ("", "-wal", "-shm", ".tokens")
        return [path + suffix for path in paths if path for suffix in beside]

    def close(self) -> None:
        if "server" in self.__dict__:
            self.server.close()

    def show(self, record: T, render: Callable[[T], None], *, streamed: bool = False) -> None:
        """Print a result: as one JSON object under --json, else as `render` draws it."""
        end_progress()
        if not self.json:
            render(record)
            return
        import msgspec

        encoded = msgspec.json.encode(record)
        if sys.stdout.isatty() and not streamed:
            encoded = msgspec.json.format(encoded)
        click.echo(encoded)

    def note(self, message: str) -> None:
        """Say something that is no result."""
        with aside():
            click.echo(plain(message), err=True)

    def confirm(self, question: str, yes: bool) -> None:
        """Ask on a terminal. Anywhere else, go on only with --yes."""
        if yes:
            return
        if not (sys.stdin and sys.stdin.isatty()):
            message = f"There is no terminal to ask on: {question}"
            raise BadInput("needs_confirmation", message, "Add --yes to go on.")
        with aside():
            is_sure = click.confirm(plain(question), err=True)
        if not is_sure:
            raise BadInput("not_confirmed", "Nothing was done.", "Answer y to go on.")

    def report(self, error: NpuError) -> None:
        end_progress()
        if self.json:
            import json

            click.echo(json.dumps({"error": error.to_json()}), err=True)
            return
        text = plain(f"error: {error.message}\n{error.hint}", lines=True)
        if sys.stderr.isatty():
            import shutil
            import textwrap

            width = shutil.get_terminal_size().columns
            wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
            text = "\n".join(map(wrapper.fill, text.splitlines()))
        if wants_colour(sys.stderr):
            text = text.replace("error:", click.style("error:", fg="red", bold=True), 1)
        click.echo(text, err=True)

    def exit(self, code: Exit | int) -> NoReturn:
        """End with an exit code after the result has been shown."""
        raise click.exceptions.Exit(int(code))


def _show_wait(what: str, left_us: int) -> None:
    left = format_duration(-(-left_us // SECOND) * SECOND)
    remark(f"({what}: {left} of simulated time left)")


def was_given(name: str | None) -> bool:
    """Whether a parameter of the running command was on its command line."""
    source = click.get_current_context().get_parameter_source(name or "")
    return source is click.core.ParameterSource.COMMANDLINE


def given_parameters() -> list[click.Parameter]:
    """Those of the running command, without the options that every command has."""
    parameters = click.get_current_context().command.params
    return [each for each in parameters if each.expose_value and was_given(each.name)]


def wants_colour(stream: object) -> bool:
    is_refused = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return bool(getattr(stream, "isatty", bool)()) and not is_refused
