"""Checks of what Python callers pass, so that a slip is an NpuError that names the argument."""

import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from npucli.catalog.chips import Chip, load_chip
from npucli.compiler.ir import invalid
from npucli.errors import suggest
from npucli.ops.tensors import Array

DEFAULT_CHIP = "910B3"


def require_kind(name: str, value: object, kind: Any, hint: str) -> None:
    if not isinstance(value, kind):
        raise invalid("bad_argument", f"{name} cannot be of the type {type(value).__name__}.", hint)


def whole_number(name: str, value: Any) -> int:
    """A Python or NumPy integer."""
    try:
        return operator.index(value)
    except TypeError:
        message = f"{name} is {value!r}, not a whole number."
        raise invalid("bad_argument", message, "Give an int.") from None


def choice(name: str, value: object, choices: Sequence[str]) -> Any:
    """One of some words, in any letter case."""
    spelt = str(value).strip().lower()
    if spelt not in choices:
        hint = f"{suggest(spelt, choices)}Choose among {', '.join(choices)}."
        raise invalid("bad_option", f"There is no {name} {value!r}.", hint)
    return spelt


def chip_of(chip: Chip | str | os.PathLike[str] | None) -> Chip:
    return chip if isinstance(chip, Chip) else load_chip(str(chip or DEFAULT_CHIP))


def array_of(name: str, value: Any) -> Array:
    """A copy, so that the caller may reuse its array at once."""
    hint = "Give a NumPy array."
    if value is None:
        raise invalid("missing_input", f"The value of {name!r} is None.", hint)
    try:
        return np.asarray(value).copy()
    except (ValueError, TypeError, RuntimeError) as error:
        message = f"The value of {name!r} is not an array: {str(error).rstrip('.')}."
        raise invalid("bad_input_type", message, hint) from None
