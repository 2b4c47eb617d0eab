"""The operator registry: all of our kernels, and the user's own."""

import functools
import importlib
import os
import pkgutil
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from npucli.errors import BadInput
from npucli.host.reading import read_text
from npucli.ops import declaration
from npucli.ops.declaration import (
    LATEST_OPSET,
    Call,
    Cost,
    Mismatch,
    Operator,
    Outputs,
    Preference,
    ShapeRule,
    Unsupported,
    describe,
    require,
)

__all__ = [
    "LATEST_OPSET",
    "Call",
    "Cost",
    "Mismatch",
    "Operator",
    "Outputs",
    "Preference",
    "ShapeRule",
    "Unsupported",
    "bind",
    "describe",
    "find",
    "implementation",
    "operator",
    "operators",
    "require",
]

USERS_FILES_VARIABLE = "NPU_OPERATORS"
P = ParamSpec("P")
T = TypeVar("T")


@functools.cache
def _load_kernels() -> None:
    package = importlib.import_module("npucli.ops.kernels")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"npucli.ops.kernels.{module.name}")


_users_files: set[str] = set()


def _load() -> None:
    """Our kernels, then the Python files that the user names, which register their own."""
    _load_kernels()
    for path in os.environ.get(USERS_FILES_VARIABLE, "").split(os.pathsep):
        if path and path not in _users_files:
            _users_files.add(path)  # First, since the file may look operators up.
            try:
                exec(compile(read_text(path), path, "exec"), {"__name__": "npu_operators"})
            except Exception as error:  # The user's code, which raises anything.
                _users_files.remove(path)
                message = f"{path} failed to load: {type(error).__name__}: {error}"
                hint = f"Mend it, or take it out of {USERS_FILES_VARIABLE}."
                raise BadInput("bad_operator_file", message, hint, layer="compiler") from error


def _after(load: Callable[[], None], function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def loaded(*args: P.args, **kwargs: P.kwargs) -> T:
        load()
        return function(*args, **kwargs)

    return loaded


# A user's kernel must come after the one that it replaces.
operator = _after(_load_kernels, declaration.operator)
implementation = _after(_load_kernels, declaration.implementation)
operators = _after(_load, declaration.operators)
find = _after(_load, declaration.find)
bind = _after(_load, declaration.bind)
