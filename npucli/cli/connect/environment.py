"""`npu exec` and `npu env`."""

import os
import shlex
import signal
import sys
from typing import NoReturn

import click

from npucli.cli.base import App, command
from npucli.cli.connect.passing_on import hand_over
from npucli.cli.options import Parsed, parse_numbers
from npucli.errors import BadInput
from npucli.faces.environment import tool_environment, tool_variables

# As a shell exits.
_NOT_RUNNABLE = 126
_NOT_FOUND = 127

cards_option = click.option(
    "--devices",
    "cards",
    type=Parsed("cards", parse_numbers),
    help="Give a container's view: only these cards, by npu-smi's ids, such as 5,6.",
)
real_host_option = click.option(
    "--allow-real-host", is_flag=True, help="Go on though it hides real devices or their npu-smi."
)


def _variables(app: App, cards: list[int] | None, allow_real_host: bool) -> dict[str, str]:
    return tool_variables(
        app.server, cards=cards, pinned=True, allow_real_host=allow_real_host, note=app.note
    )


@command(json=False, context_settings={"allow_interspersed_args": False})
@cards_option
@real_host_option
@click.argument("words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def exec_(app: App, cards: list[int] | None, allow_real_host: bool, words: tuple[str, ...]) -> None:
    """Run a command with npu-smi and hccn_tool on its PATH, and libdcmi.so on its loader path.

    The command takes this process's place, so its exit status and signals are its own.

    Examples:
        npu exec -- npu-smi info
        npu exec --devices 5,6 -- npu-smi info -m
        npu exec -- hccn_tool -i 0 -link -g
    """
    hand_over(app, words)
    environment = tool_environment(_variables(app, cards, allow_real_host))
    app.close()
    sys.stdout.flush()
    # Python ignores these, and a program that it starts would inherit that.
    ignored = {n: signal.signal(n, signal.SIG_DFL) for n in (signal.SIGPIPE, signal.SIGXFSZ)}
    try:
        os.execvpe(words[0], words, environment)
    except (OSError, ValueError) as error:
        for number, handler in ignored.items():
            signal.signal(number, handler)
        message = f"Cannot run {words[0]!r}: {getattr(error, 'strerror', 'it has no name')}."
        hint = "Check its name, that it is executable, and that a script starts with #!."
        exit_unrunnable(app, BadInput("cannot_run", message, hint), error)


def exit_unrunnable(app: App, error: BadInput, cause: BaseException | None) -> NoReturn:
    app.report(error)
    app.exit(_NOT_FOUND if isinstance(cause, FileNotFoundError) else _NOT_RUNNABLE)


@command(json=False)
@cards_option
@real_host_option
def env(app: App, cards: list[int] | None, allow_real_host: bool) -> None:
    """Print the commands that give a POSIX shell the environment of `npu exec`.

    Examples:
        eval "$(npu env)" && npu-smi info
        eval "$(npu env --devices 5,6)"
    """
    hand_over(app)
    for name, value in _variables(app, cards, allow_real_host).items():
        line = f"export {name}={shlex.quote(value)}" if value else f"unset {name}"
        click.echo(os.fsencode(line))
