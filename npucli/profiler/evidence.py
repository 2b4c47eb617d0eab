"""Whether a measurement stands behind a simulated time."""

from collections import defaultdict
from collections.abc import Sequence

from npucli.catalog.chips import Chip, Measured, Spread, SpreadKind
from npucli.ops.work import Attention, Collective, Conv, MatMul, Move, Vector, Work

_KINDS: dict[type, Measured] = {
    MatMul: "matmul",
    Conv: "conv",
    Attention: "attention",
    Vector: "vector",
    Move: "vector",
    Collective: "collective",
}


# Below this, a product's time is mostly its start, which varies more than the rest.
_SHORT_US = 10
# Ours, for what nothing was measured of.
_GUESS = Spread("models", 0.5, 2)


# Notes that name their chip, by a part of their text, and what they say of several.
_FOLDED = {
    " was never measured: ": "Never measured. Each has the timing figures of a measured relative.",
    " stands behind the speed of ": "Estimates, with timing figures borrowed from another chip.",
}


def kind_of(work: Work) -> Measured | None:
    """The name under which a chip's file says that it has measurements of such work."""
    return _KINDS.get(type(work))


def spread_kind(work: Work, time_us: float) -> SpreadKind | None:
    return "short_matmul" if isinstance(work, MatMul) and time_us < _SHORT_US else kind_of(work)


def factors(work: Work, time_us: float, chip: Chip) -> tuple[float, float]:
    """What a simulated time is multiplied by to give the ends of its range."""
    known = {spread.kind: spread for spread in chip.timing.spreads}
    kinds: list[SpreadKind | None] = []
    if work.unit in ("cube", "vector", "link"):
        kinds = [spread_kind(work, time_us), kind_of(work)]
        kinds += ["models"] * (work.unit != "link")
    spread = next((known[kind] for kind in kinds if kind in known), _GUESS)
    return spread.low, spread.high


def is_measured(work: Work, chip: Chip) -> bool:
    return chip.name in chip.timing.measured_on and kind_of(work) in chip.timing.measured


def borrowed(chip: Chip) -> str | None:
    """What every time must say, where neither the chip nor a near kin was measured."""
    if chip.timing.measured_on:
        return None
    return (
        f"No measurement stands behind the speed of the {chip.board.display_name or chip.name}: "
        "its times are estimates, with timing figures borrowed from another chip."
    )


def folded(notes: Sequence[tuple[str, str]]) -> list[str]:
    """The notes of several chips, each a chip's name and a note, with those alike made one."""
    alike: dict[str, dict[str, str]] = defaultdict(dict)
    for chip, note in notes:
        alike[next((each for mark, each in _FOLDED.items() if mark in note), note)][chip] = note
    found = []
    for shared, own in alike.items():
        (chip, note), *others = own.items()
        if others:
            found.append(f"{', '.join(own)}: {shared}")
        else:
            found.append(note if chip in note else f"{chip}: {note}")
    return found


def notes(works: list[Work], chip: Chip) -> list[str]:
    """What a reader should know before trusting the times."""
    timing, found = chip.timing, []
    if caveat := borrowed(chip):
        return [caveat]
    if chip.name not in timing.measured_on:
        found.append(
            f"The {chip.name} was never measured: its timing figures were fitted on the "
            f"{' and '.join(timing.measured_on)}."
        )
    whole_models = "models" in timing.measured
    if whole_models:
        found.append("Only whole models were measured, so single operators are less certain.")
    kinds = {kind_of(work) or work.unit for work in works} - {"none", *timing.measured}
    if whole_models:
        kinds -= {"matmul", "conv", "attention", "vector"}
    if kinds:
        found.append(f"No measurement stands behind these kernels: {', '.join(sorted(kinds))}.")
    return found
