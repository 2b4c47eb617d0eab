"""The root command, and the process around it."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

import click

from npucli.cli.base import App, Group
from npucli.cli.commands import COMMANDS, SECTIONS
from npucli.cli.progress import begin_progress, end_progress
from npucli.cli.running import report_os_error, run_line
from npucli.version import __version__

_PIPE_CLOSED = 128 + signal.SIGPIPE


class Root(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        location, summary = COMMANDS[cmd_name]
        module, _, name = location.partition(":")
        command: click.Command = getattr(import_module(f"npucli.cli.{module}"), name)
        command.short_help = summary
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                rows = [(name.ljust(width), summary) for name, (_, summary) in commands.items()]
                formatter.write_dl(rows)


@click.group("npu", cls=Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "-V", "--version", message="npu %(version)s")
def root() -> None:
    """A simulated Ascend NPU server. It touches no real hardware.

    The first command makes a server of eight 910B3 chips, which lives on in one file.

    Examples:
        npu info
        npu inject overheat -i 3 && npu clock advance 10m && npu health
        npu profile resnet50
    """


def run(arguments: Sequence[str], app: App | None = None) -> int:
    """Run one command line in this process, and give its exit code."""
    return run_line(root, arguments, app or App())


def _mend_streams() -> None:
    """Neither a stream that was closed nor a narrow encoding may end in a traceback."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")


def main() -> int:
    _mend_streams()
    if "_NPU_COMPLETE" in os.environ:
        root.main(prog_name="npu")
    app = App()
    begin_progress()
    try:
        code = run(sys.argv[1:], app)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = _PIPE_CLOSED
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = report_os_error(app, error)
    finally:
        end_progress()
        app.close()
    return code
