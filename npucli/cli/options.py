"""The options and value types that commands share."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal

import click

from npucli.cli.app import given_parameters
from npucli.errors import BadInput
from npucli.units import parse_duration, parse_size, parse_time

if TYPE_CHECKING:
    from npucli.server import Which

F = Callable[..., Any]
_MOST_NUMBERS = 4096
_MOST_IN_HELP = 100


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """A value that one of our parsers reads. Its errors pass through as they are."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return self._parse(value) if isinstance(value, str) else value


class Number(click.ParamType):  # type: ignore[type-arg]
    """A number within limits, and whole if they are.

    click's ranges would print each limit in the help, where most are only guards.
    """

    def __init__(self, least: float, most: float) -> None:
        self._least, self._most, self._kind = least, most, type(least)
        self.name = f"{least}..{most}" if most <= _MOST_IN_HELP else "n"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        with suppress(ValueError):
            if self._least <= (number := self._kind(value)) <= self._most:
                return number
        wanted = "a whole number" if self._kind is int else "a number"
        message = f"{value!r} is not {wanted} from {self._least:,} to {self._most:,}."
        raise click.BadParameter(message, ctx, param)


def parse_numbers(text: str) -> list[int]:
    """Read `3` or `0,2-4`."""
    numbers: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= _MOST_NUMBERS - len(numbers):
            hint = "Write a number, or a list such as 0,2-4."
            raise BadInput("bad_list", f"{text!r} is not a number or a list of them.", hint)
        numbers += span
    return list(dict.fromkeys(numbers))


def _parse_address(text: str) -> int:
    if re.fullmatch(r"0x[0-9a-f]{1,15}", text.strip().lower()):
        return int(text, 16)
    return parse_size(text)


def _parse_span(text: str) -> int:
    if duration_us := parse_duration(text):
        return duration_us
    raise BadInput("bad_duration", f"{text!r} is no time at all.", "Give a duration above zero.")


def _parse_since(text: str) -> dict[str, int]:
    """The keyword argument that an operation takes for it."""
    if re.match(r"\s*[0-9]{4}-", text):
        return {"since_us": parse_time(text)}
    return {"within_us": parse_duration(text)}


SIZE = Parsed("size", parse_size)
DURATION = Parsed("duration", parse_duration)
SPAN = Parsed("duration", _parse_span)
ADDRESS = Parsed("address", _parse_address)
# Small enough for any column of the state.
COUNT = Number(1, 1 << 40)

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
reason_option = click.option("--reason", help="Why, for those who see it later.")
since_option = click.option(
    "--since",
    type=Parsed("when", _parse_since),
    help="From a simulated time (2026-01-01T08:00) or so long ago (10m).",
)

Default = Literal["all", "first", "required", "unset"]


def device_option(default: Default = "all", *, one: bool = False) -> Callable[[F], F]:
    """Add -i, --card and --chip-id, and pass what they select as `devices`.

    That is a `Which`. With the default "unset" and none of them given, it is `()`.
    """
    said = {"all": "  [default: all]", "first": "  [default: 0]", "required": "  [required]"}

    def decorate(function: F) -> F:
        @click.option(
            "-i",
            "--device",
            metavar="ID" if one else "IDS",
            multiple=True,
            help=("The device." if one else "Devices: 3, 0,2-4 or all.") + said.get(default, ""),
        )
        @click.option(
            "--card", type=Number(0, 1 << 30), metavar="N", help="A card, by npu-smi's id."
        )
        @click.option(
            "--chip-id", type=Number(0, 1 << 30), metavar="M", help="One chip of that card."
        )
        @wraps(function)
        def selecting(
            *args: Any,
            device: tuple[str, ...],
            card: int | None,
            chip_id: int | None,
            **kwargs: Any,
        ) -> Any:
            return function(*args, devices=_select(device, card, chip_id, default), **kwargs)

        return selecting

    return decorate


def with_options(options: Sequence[Callable[[F], F]], function: F) -> F:
    """As if they stood above the function as decorators, in this order."""
    for option in reversed(options):
        function = option(function)
    return function


def place_options(function: F) -> F:
    """Add --switch and --rack, and pass the one that is given as `place`."""

    @click.option("--switch", metavar="NAME", help="A leaf, spine or super pod of `npu fabric`.")
    @click.option("--rack", metavar="NAME", help="A rack of `npu fabric`.")
    @wraps(function)
    def placing(*args: Any, switch: str | None, rack: str | None, **kwargs: Any) -> Any:
        if switch is not None and rack is not None:
            raise click.UsageError("Give --switch or --rack, not both.")
        if rack is not None and rack.isdecimal():
            rack = f"rack-{rack}"
        for name, tiers in ((switch, ("leaf", "spine", "pod")), (rack, ("rack",))):
            if name is not None and not name.strip().lower().startswith(tiers):
                raise click.UsageError("Name a switch as leaf-0 or spine-0, and a rack as rack-0.")
        return function(*args, place=rack if switch is None else switch, **kwargs)

    return placing


def require_alone(option: str, *, beside: tuple[str, ...] = ()) -> None:
    """Refuse whatever `option` would ignore: every parameter that was given, but those `beside`."""
    for other in given_parameters():
        if option not in other.opts and other.name not in beside:
            name = other.opts[-1] if isinstance(other, click.Option) else other.human_readable_name
            raise click.UsageError(f"{name} does not go with {option}.")


def device_needed() -> BadInput:
    return BadInput("device_needed", "No device was named.", "Add -i N, or -i all.")


def _select(
    texts: tuple[str, ...], card: int | None, chip_id: int | None, default: Default
) -> "Which | tuple[()]":
    if card is not None:
        from npucli.server import Card

        if texts:
            raise click.UsageError("Give -i or --card, not both.")
        return Card(card, chip_id)
    if chip_id is not None:
        raise click.UsageError("--chip-id needs --card.")
    if texts:
        text = ",".join(texts)
        return None if text.strip().lower() == "all" else parse_numbers(text)
    if default == "required":
        raise device_needed()
    return () if default == "unset" else [0] if default == "first" else None
