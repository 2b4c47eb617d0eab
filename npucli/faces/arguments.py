"""Command lines as GNU programs read them. An option that we do not know is not simulated."""

import getopt
import re
from collections.abc import Sequence

from npucli.errors import BadInput
from npucli.faces.console import not_simulated


class Arguments:
    """`known` has each option's spellings, such as `-n --lines=`, where `=` marks a value.

    An option is then asked for by its first spelling. With `in_order`, options end at the first
    operand, as for a program that runs another.
    """

    def __init__(self, words: Sequence[str], *known: str, in_order: bool = False) -> None:
        names, short, long = {}, "+" if in_order else "", []
        for option in known:
            spellings, takes_value = option.rstrip("=").split(), option.endswith("=")
            for spelling in spellings:
                names[spelling] = spellings[0]
                if spelling.startswith("--"):
                    long.append(spelling[2:] + "=" * takes_value)
                else:
                    short += spelling[1] + ":" * takes_value
        try:
            pairs, self.operands = getopt.gnu_getopt(list(words), short, long)
        except getopt.GetoptError as error:
            dashes = "-" * min(2, len(error.opt))
            raise not_simulated(f"This use of {dashes}{error.opt}") from None
        self._given = [(names[spelling], value) for spelling, value in pairs]

    def __contains__(self, name: str) -> bool:
        return bool(self.all(name))

    def all(self, name: str) -> list[str]:
        return [value for given, value in self._given if given == name]

    def get(self, name: str, default: str = "") -> str:
        return [default, *self.all(name)][-1]

    def listed(self, name: str) -> list[str]:
        """The items of an option that is repeated, or has commas."""
        return [item for value in self.all(name) for item in value.split(",") if item]

    def whole(self, name: str, default: int) -> int:
        """A count or a size in bytes."""
        text = self.get(name, str(default))
        if not (text.isdecimal() and len(text) < 12 and 0 < int(text) <= 1 << 32):
            message = f"{name} cannot be {text!r}."
            raise BadInput("bad_usage", message, "Give a whole number above 0.")
        return int(text)


def compile_pattern(text: str, *, any_case: bool) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE if any_case else 0)
    except re.error as error:
        raise BadInput("bad_usage", f"bad pattern: {error}.", "Mend it.") from None
