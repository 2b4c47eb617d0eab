"""Options that name a file to write. `host.outputs` has the rule, which holds for all of them."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from npucli.cli.app import App, was_given

if TYPE_CHECKING:
    from npucli.host.outputs import Kind

F = Callable[..., Any]


class Output(click.Path):
    """The type of a parameter that names an output, of one of these kinds.

    Its command gains --force, and the file is checked before the command starts.
    """

    def __init__(self, *kinds: "Kind") -> None:
        super().__init__(readable=False)
        self.kinds = kinds


def guard_outputs(command: click.Command) -> None:
    if not command.callback or not any(isinstance(p.type, Output) for p in command.params):
        return
    if all(parameter.name != "force" for parameter in command.params):
        text = "Replace an output file that is read-only, or is no earlier output."
        command.params.append(
            click.Option(["--force"], is_flag=True, expose_value=False, help=text)
        )
    command.callback = _guarded(command.callback)


def is_forced() -> bool:
    return was_given("force")


def claim_output(path: str, *kinds: "Kind") -> None:
    """Check an output whose name the command made up, as it would one that was given."""
    from npucli.host.outputs import tracking_files

    app = click.get_current_context().ensure_object(App)
    with tracking_files() as files:
        for state_file in app.state_files:
            files.add_input(state_file)
        files.add_output(path, *kinds, force=is_forced())


def _guarded(callback: F) -> F:
    from npucli.host.outputs import tracking_files

    @wraps(callback)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        named = list(_named_paths(click.get_current_context()))
        with tracking_files() as files:
            for path, kind in named:
                if not isinstance(kind, Output):
                    files.add_input(path)
            for path, kind in named:
                if isinstance(kind, Output):
                    claim_output(path, *kind.kinds)
            return callback(*args, **kwargs)

    return guarded


def _named_paths(context: click.Context) -> Iterator[tuple[str, object]]:
    """Each path on the command line, with its type. Any argument may be one."""
    import shlex

    for parameter in context.command.params:
        value = context.params.get(parameter.name or "")
        is_output = isinstance(parameter.type, Output)
        given = value if isinstance(value, tuple) else [value]
        words = [word for word in given if isinstance(word, str)]
        if parameter.metavar == "COMMAND":
            # Its command refuses one that is badly quoted.
            with suppress(ValueError):
                words = [word for line in words for word in shlex.split(line)]
        elif not (isinstance(parameter.type, click.Path) or isinstance(parameter, click.Argument)):
            continue
        yield from ((word, parameter.type) for word in words if is_output or os.path.isfile(word))
