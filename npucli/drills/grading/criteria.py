"""One line of a grade, and the wording that the lines share."""

from collections import Counter

from msgspec import Struct

from npucli.units import SECOND, format_duration

HINT_POINTS = 5
_MOST_LISTED = 4


class Criterion(Struct, frozen=True, kw_only=True):
    name: str
    passed: bool
    reason: str
    # The drill is passed when all the required ones are.
    required: bool
    points: int
    max_points: int


def judged(name: str, worth: int, passed: bool, reason: str, required: bool = False) -> Criterion:
    return Criterion(
        name=name,
        passed=passed,
        reason=reason,
        required=required,
        points=worth * passed,
        max_points=worth,
    )


def listed(things: list[str]) -> str:
    counted = [what + f" ({n} times)" * (n > 1) for what, n in Counter(things).items()]
    more = len(counted) - _MOST_LISTED
    text = "; ".join(counted[:_MOST_LISTED]) + f"; and {more} more" * (more > 0)
    return f"{text}."


def rounded(duration_us: int) -> str:
    return format_duration(round(duration_us / SECOND) * SECOND)
