"""pyACL's way of answering. It raises nothing: it gives a code, or its values and then a code."""

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from typing import Any, TypeVar

from npucli.errors import NpuError
from npucli.faces.acl import codes, session
from npucli.text import plain

F = TypeVar("F", bound=Callable[..., Any])

# By namespace and name.
FUNCTIONS: defaultdict[str, dict[str, Callable[..., Any]]] = defaultdict(dict)


def call(
    namespace: str,
    *failed: Any,
    name: str = "",
    coded: bool = True,
    quiet: bool = False,
    locked: bool = True,
) -> Callable[[F], F]:
    """Offer a function, whose first parameter is the session.

    `failed` are the values that it gives when it fails, and without `coded` it gives no code.
    A failure is also told on stderr, as we keep no log file, unless programs probe with the
    function and it is `quiet`.
    """

    def register(function: F) -> F:
        known_as = name or function.__name__

        @wraps(function)
        def answer(*arguments: Any, **keywords: Any) -> Any:
            now, code = session.current(), codes.SUCCESS
            try:
                with now.lock if locked else nullcontext():
                    result = function(now, *arguments, **keywords)
                values = result if len(failed) > 1 else (result,) * len(failed)
            except NpuError as error:
                values, code = failed, error.acl_code or codes.INTERNAL_ERROR
                text = f"{namespace}.{known_as}: {code}: {session.describe(error)}"
                if not quiet and text != now.thread.error:
                    print(f"npu (simulated): {plain(text)}", file=sys.stderr)
                now.thread.error = text
            if not coded:
                return values[0] if values else None
            return (*values, code) if values else code

        FUNCTIONS[namespace][known_as] = answer
        return function

    return register
