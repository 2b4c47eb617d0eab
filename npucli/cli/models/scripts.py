"""A PyTorch script as the target of `npu run` and `npu profile`."""

import os
from collections.abc import Callable, Collection
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from npucli.cli.app import given_parameters
from npucli.cli.base import App
from npucli.cli.models.options import run_devices
from npucli.cli.options import device_option
from npucli.cli.progress import end_progress
from npucli.errors import BadInput

if TYPE_CHECKING:
    from npucli.profiler.report import Profile
    from npucli.server import Server, Which

F = Callable[..., Any]

_CHOOSING = ("device", "card", "chip_id")


class Script(NamedTuple):
    path: str
    arguments: list[str]
    level: int | None
    # The server's devices that it sees, if they were chosen.
    devices: list[int] | None

    def run(
        self, app: App, server: "Server", *, dry: bool = False, values: bool = True
    ) -> "Profile":
        """If the script fails by itself, the command exits as it did."""
        from npucli.faces.torch.scripts import ScriptFailed, run_script
        from npucli.faces.torch.wishes import Wishes

        wishes = Wishes(
            script=self.path, devices=self.devices, level=self.level, dry=dry, values=values
        )
        # The script has the terminal.
        end_progress()
        try:
            return run_script(server, wishes, self.arguments)
        except ScriptFailed as error:
            app.report(error)
            app.exit(error.status)


def or_script(handle: F, accepting: Collection[str] = ()) -> Callable[[F], F]:
    """If the target is a script, call `handle` with it and the options named, and refuse others."""

    def decorate(function: F) -> F:
        @wraps(function)
        def choosing(app: App, /, **given: Any) -> Any:
            words = [*filter(None, (given["model"], given["target"])), *given["operands"]]
            if not words or not words[0].lower().endswith(".py"):
                return function(app, **given)
            _refuse_all_but({*accepting, *_CHOOSING, "model", "level"})
            if not os.path.isfile(words[0]):
                message = f"There is no file {words[0]}."
                raise BadInput("unreadable_file", message, "Check its name and its folder.")
            devices = _devices(app, **{name: given[name] for name in _CHOOSING})
            script = Script(words[0], words[1:], given["level"], devices)
            return handle(app, script=script, **{name: given[name] for name in accepting})

        return choosing

    return decorate


@device_option("unset")
def _devices(app: App, devices: "Which | tuple[()]") -> list[int] | None:
    return None if isinstance(devices, tuple) else run_devices(app, devices)


def _refuse_all_but(names: Collection[str]) -> None:
    for option in given_parameters():
        if isinstance(option, click.Option) and option.name not in names:
            message = f"{option.opts[-1]} does not apply to a script. Its own options go after --."
            raise click.UsageError(message)
