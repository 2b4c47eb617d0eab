"""Commands without the options that a line does not use, so that click reads a long batch fast.

click spends most of its time on the options that were not given, anew for every line.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Any

import click

from npucli.cli.app import App

# Those that come by the thousand.
_FREQUENT = ("alloc", "free", "inject")
_MOST_KEPT = 256


class Trimmed(click.Command):
    def __init__(self, whole: click.Command, parent: click.Context, used: frozenset[str]) -> None:
        kept = [p for p in whole.params if isinstance(p, click.Argument) or used & {*p.opts}]
        super().__init__(whole.name, callback=whole.callback, params=kept)
        self._parent = parent
        blank = whole.make_context(whole.name, [], parent, obj=App(), resilient_parsing=True)
        self._defaults = blank.params
        self._parser = super().make_parser(self.context_class(self, parent, whole.name))
        self._long_names = {p.opts[0]: p.opts[-1] for p in kept if isinstance(p, click.Option)}
        self._read: dict[tuple[str, ...], click.Context] = {}

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return self.params

    def make_parser(self, ctx: click.Context) -> Any:
        return self._parser

    def run(self, arguments: list[str], app: App) -> None:
        context = self.read(tuple(arguments), app)
        context.obj = app
        self.invoke(context)

    def read(self, arguments: tuple[str, ...], app: App) -> click.Context:
        # --node acts on the app while it is read, and each line has an app of its own.
        if arguments not in self._read or "--node" in arguments:
            if len(self._read) == _MOST_KEPT:
                self._read.clear()
            # click reaches a short option by way of an exception, whose message it translates.
            words = [
                word if before.startswith("-") else self._long_names.get(word, word)
                for before, word in pairwise(("", *arguments))
            ]
            context = self.make_context(self.name, words, self._parent, obj=app)
            context.params = self._defaults | context.params
            self._read[arguments] = context
        return self._read[arguments]


def trimmed_for(root: click.Context, words: list[str]) -> Trimmed | None:
    """None for a line that is rare, or whose options are not all spelt plainly."""
    if not words or words[0] not in _FREQUENT:
        return None
    return _trimmed(root, words[0], frozenset([word for word in words if word[:1] == "-"]))


@lru_cache(maxsize=_MOST_KEPT)
def _trimmed(root: click.Context, name: str, used: frozenset[str]) -> Trimmed | None:
    assert isinstance(root.command, click.Group)
    whole = root.command.get_command(root, name)
    assert whole
    is_plain = used <= {spelling for parameter in whole.params for spelling in parameter.opts}
    return Trimmed(whole, root, used) if is_plain else None
