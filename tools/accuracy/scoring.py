"""Refitting every family of chips to the published measurements, and scoring on held-out groups."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from msgspec import Struct, structs

from npucli.catalog.chips import Spread, Timing, load_chip
from npucli.errors import BadInput
from npucli.ops.tensors import Array
from npucli.profiler.calibration.cases import Case, alone
from npucli.profiler.calibration.fit import (
    FIGURES,
    FITTED_TRUST,
    Errors,
    Fitted,
    fit,
    held_out,
    spreads,
)
from tools.accuracy import reference
from tools.accuracy.roofline import roofline

_FILES = ("ops.csv", "models.csv", "collectives.csv")
_FOLDER_HINT = f"Name a folder with {', '.join(_FILES)}; docs/accuracy.md describes them."


class Family(Struct, frozen=True, kw_only=True):
    """How the figures of a family of chips are fitted."""

    # Its file in state/chips, and one of its chips.
    file: str
    chip: str
    # The nearest design, whose fitted figures it starts from.
    parent: str | None = None
    start: Mapping[str, float] = {}
    free: Sequence[str]


def _all_but(*names: str) -> list[str]:
    return [name for name in FIGURES if name not in names]


# Parents come first.
FAMILIES = {
    "A2": Family(
        file="_A2",
        chip="910B2",
        start={
            "matmul_setup_us": 2.5,
            "aliased_line_cycles": 400,
            "even_pitch_gain": 1.1,
            "stream_hit_exposure": 0.6,
            "depthwise_efficiency": 0.3,
            "rescale_efficiency": 0.2,
        },
        # Its library tiles narrow products well, and no fused activation was measured.
        free=_all_but("narrow_cube_efficiency", "narrow_load_efficiency", "epilogue_efficiency"),
    ),
    "910": Family(
        file="_910",
        chip="910B",
        start={
            "narrow_cube_efficiency": 0.5,
            "narrow_load_efficiency": 0.5,
            "stream_l2_efficiency": 0.7,
            "stream_hit_exposure": 0.5,
            "pool_passes": 6,
            "shared_miss_efficiency": 1,
        },
        # Its operands lie in fractals, which have no pitch.
        free=_all_but(
            "even_pitch_gain",
            "aliased_efficiency",
            "product_hit_exposure",
            "shared_miss_efficiency",
        ),
    ),
    "310P": Family(
        file="310P3",
        chip="310P3",
        parent="910",
        start={
            # Thirty cores crowd each other at L2, as the few of an inference chip do not.
            "l2_efficiency": 1,
            "stream_l2_efficiency": 1,
            # Its models have neither the first 910's badly tiled products nor its training pools.
            "narrow_cube_efficiency": 1,
            "narrow_load_efficiency": 1,
            "pool_passes": 2,
            "product_hit_exposure": 0.45,
            "epilogue_efficiency": 0.25,
            "img2col_bytes_per_cycle": 72,
        },
        # Whole models cannot tell all the figures apart.
        free=(
            *("launch_us", "memory_efficiency", "img2col_bytes_per_cycle"),
            *("epilogue_efficiency", "score_passes", "product_hit_exposure"),
        ),
    ),
    "310B": Family(
        file="310B1",
        chip="310B1",
        parent="310P",
        # Its core is of the A2's generation, which unfolds windows at L1's full rate.
        start={"img2col_bytes_per_cycle": 256, "depthwise_efficiency": 0.5},
        free=("cube_efficiency", "depthwise_efficiency"),
    ),
    "310": Family(file="310", chip="310", parent="310P", free=("depthwise_efficiency",)),
}
# The sets that we hold to a goal: the end of their names, the median and the 90th percentile.
_GOALS = (
    ("bf16 matmul, 910B2", "aiconfigurator matmul", 6, 20),
    ("int8 matmul, 910B2", "aiconfigurator matmul_int8", 10, None),
    ("attention, 910B2", "aiconfigurator attention", 10, None),
    ("convolution, first 910", "gen1_mindspore conv", 15, None),
    ("vector operators", " vector", 14, None),
    ("whole models, 310P3", "models on 310P3", 10, 25),
    ("all-reduce", "all-reduce", 10, None),
)


class Score(Struct, frozen=True, kw_only=True):
    name: str
    rows: int
    ours: Errors
    roofline: Errors
    # The operator alone on a cold L2, as `npu profile` gives it: no software stack is added.
    bare: Errors
    goal_median_percent: float | None = None
    goal_p90_percent: float | None = None
    goal_met: bool | None = None


class Accuracy(Struct, frozen=True, kw_only=True):
    goals: tuple[Score, ...]
    sets: tuple[Score, ...]
    # The sets again, by family of operators or models.
    parts: tuple[Score, ...]
    # Rows that the filter keeps and that we have no operator or model for.
    unscored_rows: int
    # By family, fitted to all its rows.
    fits: Mapping[str, Fitted]


# For each goal: measured, our and the roofline's microseconds, a row to a case.
Points = Mapping[str, Array]


def load(folder: str) -> tuple[list[Case], int]:
    for name in _FILES:
        if not os.path.isfile(os.path.join(folder, name)):
            raise BadInput("bad_measurements", f"{folder} has no {name}.", _FOLDER_HINT)
    try:
        operators, untranslated = reference.operator_cases(folder)
        models, missing = reference.model_cases(folder)
        return operators + reference.collective_cases(folder) + models, untranslated + missing
    except (KeyError, ValueError) as error:
        what = "lacks the column" if isinstance(error, KeyError) else "has a bad number:"
        message = f"A table in {folder} {what} {error}."
        raise BadInput("bad_measurements", message, _FOLDER_HINT) from None


def _bare(case: Case) -> Case:
    launches = alone(case.work) if case.work else case.launches
    return structs.replace(case, launches=launches, overheads={}, floor=None)


def score(
    folder: str, progress: Callable[[str], None] = lambda _: None, families: Sequence[str] = ()
) -> tuple[Accuracy, Points]:
    """Of the `families` alone, if any are named. A parent that is left out has its shipped fit."""
    everything, unscored = load(folder)
    fits: dict[str, Fitted] = {}
    cases: list[Case] = []
    columns = []
    for name, family in FAMILIES.items():
        own = [case for case in everything if case.chip.family == name]
        if not own or (families and name not in families):
            continue
        inherited = Timing()
        if parent := family.parent:
            shipped = load_chip(FAMILIES[parent].chip).timing
            inherited = fits[parent].timing if parent in fits else shipped
        start = structs.replace(inherited, **family.start)
        fits[name], predicted = _score_family(own, start, name, progress)
        cases += own
        columns.append(np.column_stack([predicted, held_out(own, roofline)]))
    if not cases:
        raise BadInput("bad_measurements", f"No row in {folder} can be scored.", _FOLDER_HINT)
    table = np.concatenate(columns)

    sets: dict[str, list[int]] = defaultdict(list)
    parts: dict[str, list[int]] = defaultdict(list)
    for index, case in enumerate(cases):
        sets[case.name].append(index)
        parts[f"{case.name}: {case.part}"].append(index)

    def scored(name: str, chosen: list[int]) -> Score:
        own = [cases[index] for index in chosen]
        ours, bare, base = (Errors.of(column, own) for column in table[chosen].T)
        return Score(name=name, rows=len(own), ours=ours, roofline=base, bare=bare)

    goals, points = [], {}
    for name, ending, median, p90 in _GOALS:
        if chosen := [index for index, case in enumerate(cases) if case.name.endswith(ending)]:
            found = scored(name, chosen)
            limits = {"goal_median_percent": median, "goal_p90_percent": p90}
            goals.append(structs.replace(found, **limits, goal_met=found.ours.within(median, p90)))
            measured = [cases[index].measured_us for index in chosen]
            points[name] = np.column_stack([measured, table[chosen][:, ::2]])
    accuracy = Accuracy(
        goals=tuple(goals),
        sets=tuple(scored(*each) for each in sorted(sets.items())),
        parts=tuple(
            scored(*each) for each in sorted(parts.items()) if each[1] not in sets.values()
        ),
        unscored_rows=unscored,
        fits=fits,
    )
    return accuracy, points


def _score_family(
    cases: Sequence[Case], start: Timing, family: str, progress: Callable[[str], None]
) -> tuple[Fitted, Array]:
    def fitted(seen: Sequence[Case]) -> Fitted:
        progress(f"Fitting {family} to {len(seen)} of {len(cases)} measurements")
        trust = FITTED_TRUST if FAMILIES[family].parent else 1
        return fit(seen, start, FAMILIES[family].free, trust, varied=True)

    def predict(seen: list[Case], unseen: list[Case]) -> Array:
        found = fitted(seen)
        return np.column_stack([found.predict(unseen), found.predict([*map(_bare, unseen)])])

    whole, predicted = fitted(cases), held_out(cases, predict)
    # Two kinds of model say little of a third, so a range is never narrower than the parent's.
    wider = {spread.kind: spread for spread in start.spreads}
    own = [(each, wider.get(each.kind, each)) for each in spreads(predicted[:, 0], cases)]
    ranges = tuple(Spread(a.kind, min(a.low, b.low), max(a.high, b.high)) for a, b in own)
    timing = structs.replace(whole.timing, spreads=ranges)
    return Fitted(timing, whole.stack), predicted
