"""A quick way from words to a simple command's arguments, for the lines of a long batch.

click takes three times as long to parse `alloc` as the allocation takes. This reads the same
declarations, and leaves to click every line that is not plainly right.
"""

from functools import cache
from typing import Any

import click

from npucli.cli.app import App
from npucli.cli.main import root
from npucli.errors import NpuError

# They never wait or compute, and ask nothing of click's context.
QUICK_COMMANDS = ("alloc", "free")


class Shortcut:
    def __init__(self, name: str) -> None:
        parent = click.Context(root, info_name="npu", **root.context_settings)
        command = root.get_command(parent, name)
        assert command and command.callback
        # What `click.pass_obj` wraps, which takes the App.
        self._function = command.callback.__wrapped__  # type: ignore[attr-defined]
        parameters = [p for p in command.params if p.expose_value]
        self._context = command.make_context(name, [], parent, obj=App(), resilient_parsing=True)
        self._context.resilient_parsing = False
        self._defaults = dict(self._context.params)
        (self._argument,) = (p for p in parameters if isinstance(p, click.Argument))
        self._options = {
            spelling: option
            for option in parameters
            if isinstance(option, click.Option) and not option.is_flag and option.nargs == 1
            for spelling in option.opts
        }

    def bind(self, words: list[str]) -> dict[str, Any] | None:
        """The arguments that click would give for the words after the name, or None."""
        values, operands, rest = self._defaults.copy(), [], iter(words)
        try:
            for word in rest:
                if not word.startswith("-"):
                    operands.append(self._convert(self._argument, word))
                    continue
                option, text = self._options.get(word), next(rest, None)
                if option is None or text is None:
                    return None
                name, value = str(option.name), self._convert(option, text)
                values[name] = (*values[name], value) if option.multiple else value
        except (NpuError, click.UsageError):
            return None
        is_list = self._argument.nargs == -1
        if not operands or (len(operands) > 1 and not is_list):
            return None
        values[str(self._argument.name)] = tuple(operands) if is_list else operands[0]
        return values

    def _convert(self, parameter: click.Parameter, text: str) -> Any:
        return parameter.type.convert(text, parameter, self._context)

    def invoke(self, app: App, values: dict[str, Any]) -> None:
        try:
            self._function(app, **values)
        except click.UsageError as error:
            error.ctx = self._context
            raise


@cache
def shortcut_for(name: str) -> Shortcut:
    return Shortcut(name)
