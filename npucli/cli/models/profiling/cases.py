"""The chips, devices and batch sizes that `npu profile` and `npu llm` take, and compare."""

import re
from collections.abc import Callable, Iterable
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from npucli.catalog.shipped import shipped_names
from npucli.cli.base import App
from npucli.cli.models.options import run_devices
from npucli.cli.options import Number, device_option, with_options
from npucli.errors import BadInput

if TYPE_CHECKING:
    from npucli.profiler.placement import Placement
    from npucli.server import Which

F = Callable[..., Any]

MAX_CASES = 256
MAX_BATCH = 1 << 30

chip_option = click.option(
    "--chip",
    "chips",
    multiple=True,
    metavar="NAMES",
    help="Names from `npu chips`, files, or all, in place of the server. Several are compared.",
)
_OPTIONS = (
    device_option("unset"),
    chip_option,
    click.option(
        "--devices",
        "count",
        type=Number(1, 64),
        metavar="N",
        help="How many of each --chip.  [default: 1]",
    ),
    click.option(
        "--batch",
        "batches",
        multiple=True,
        metavar="SIZES",
        help="Items at once. Several, as in 1,8,32, are compared.",
    ),
)


class Cases(NamedTuple):
    """Each batch size on each placement."""

    placements: "list[Placement]"
    # None where none was given.
    batches: list[int | None]
    # As they were typed, since some may be files.
    chips: list[str]

    @property
    def size(self) -> int:
        return len(self.placements) * len(self.batches)

    @property
    def labels(self) -> list[str]:
        """Each case's chip. Chips of one name, as a file and what it extends, go as typed."""
        names = [placement.chip.name for placement in self.placements]
        told = [self.chips[n] if names.count(name) > 1 else name for n, name in enumerate(names)]
        return [label for label in told for _ in self.batches]


def case_options(function: F) -> F:
    """Add the options, and pass them on as `cases`."""

    @wraps(function)
    def gathering(
        app: App,
        /,
        devices: "Which | tuple[()]",
        chips: tuple[str, ...],
        count: int | None,
        batches: tuple[str, ...],
        **given: Any,
    ) -> Any:
        sizes: list[int | None] = [*batch_sizes(batches)] or [None]
        names = chip_names(chips)
        if len(sizes) * max(1, len(names)) > MAX_CASES:
            raise click.UsageError(f"That is more than {MAX_CASES} cases to compare.")
        cases = Cases(_placements(app, devices, names, count), sizes, names)
        return function(app, cases=cases, **given)

    return with_options(_OPTIONS, gathering)


def words(texts: tuple[str, ...]) -> list[str]:
    """The values of an option that may be repeated, or hold a list."""
    return list(dict.fromkeys(word.strip() for text in texts for word in text.split(",")))


def chip_names(texts: tuple[str, ...]) -> list[str]:
    named = (shipped_names("chips") if word.lower() == "all" else [word] for word in words(texts))
    return list(dict.fromkeys(name for names in named for name in names))


def tell_notes(app: App, notes: Iterable[tuple[str, str]]) -> None:
    """Say each note once, with the chips that it is about. JSON holds them itself."""
    from npucli.profiler.evidence import folded

    for note in () if app.json else folded(list(notes)):
        app.note(f"note: {note}")


def batch_sizes(texts: tuple[str, ...]) -> list[int]:
    for word in words(texts):
        if not re.fullmatch("[0-9]{1,10}", word) or not 1 <= int(word) <= MAX_BATCH:
            hint = f"Write a number from 1 to {MAX_BATCH}, or a list such as 1,8,32."
            raise BadInput("bad_batch", f"{word!r} is not a batch size.", hint)
    return [*map(int, words(texts))]


def require_one_choice(has_devices: bool, chips: list[str], count: int | None) -> None:
    if chips and has_devices:
        raise click.UsageError("Give -i or --chip, not both.")
    if count is not None and not chips:
        raise click.UsageError("--devices needs --chip; -i 0-3 chooses among the server's.")


def _placements(
    app: App, devices: "Which | tuple[()]", chips: list[str], count: int | None
) -> "list[Placement]":
    from npucli.catalog.chips import load_chip
    from npucli.profiler.placement import Placement

    require_one_choice(devices != (), chips, count)
    if chips:
        return [Placement.of_chip(load_chip(name), count or 1) for name in chips]
    ids = run_devices(app, [0] if isinstance(devices, tuple) else devices)
    return [Placement.of_devices(app.server, ids)]
