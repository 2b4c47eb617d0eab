"""Refitting every family of chips to the published measurements, and scoring on held-out groups."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from msgspec import Struct, structs

from npucli.catalog.chips import Timing
from npucli.errors import BadInput
from npucli.ops.tensors import Array
from npucli.profiler.calibration.cases import Case, alone
from npucli.profiler.calibration.fit import FITTED_TRUST, Errors, Fitted, fit, held_out
from tools.accuracy import reference
from tools.accuracy.roofline import roofline

_FILES = ("ops.csv", "models.csv", "collectives.csv")
_FOLDER_HINT = f"Name a folder with {', '.join(_FILES)}; docs/accuracy.md describes them."
# In order, each with the family whose fitted figures it starts from: the nearest design.
_FAMILIES = {"A2": None, "910": None, "310P": "910", "310B": "310P", "310": "310P"}
# Whole models cannot tell all the figures apart, so only these are fitted to them.
_FEW_FIGURES = {
    "310P": (
        *("launch_us", "memory_efficiency"),
        *("cube_efficiency", "vector_efficiency", "score_passes"),
    ),
    "310B": ("memory_efficiency", "vector_efficiency"),
    "310": ("memory_efficiency", "vector_efficiency"),
}
# Sets and parts that are scored, but not fitted to. These products of 2022 are tiled so badly that
# they hide the chip, and no source records a pool's window.
_UNFITTED = {"gen1_mindspore matmul", "pool"}
# The sets that we hold to a goal: the end of their names, the median and the 90th percentile.
_GOALS = (
    ("bf16 matmul, 910B2", "aiconfigurator matmul", 7, 25),
    ("int8 matmul, 910B2", "aiconfigurator matmul_int8", 10, None),
    ("attention, 910B2", "aiconfigurator attention", 10, None),
    ("convolution, first 910", "gen1_mindspore conv", 15, None),
    ("vector operators", " vector", 20, None),
    ("whole models, 310P3", "models on 310P3", 15, 35),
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


def score(folder: str, progress: Callable[[str], None] = lambda _: None) -> tuple[Accuracy, Points]:
    everything, unscored = load(folder)
    fits: dict[str, Fitted] = {}
    cases: list[Case] = []
    columns = []
    for family, parent in _FAMILIES.items():
        own = [case for case in everything if case.chip.family == family]
        if not own:
            continue
        start = Timing()
        if parent in fits:
            # Thirty cores crowd each other at L2, as the few of an inference chip do not.
            start = structs.replace(fits[parent].timing, l2_efficiency=1.0)
        fits[family], predicted = _score_family(own, start, family, progress)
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
        usable = [case for case in seen if _UNFITTED.isdisjoint((case.name, case.part))]
        trust = FITTED_TRUST if _FAMILIES[family] else 1
        return fit(usable, start, _FEW_FIGURES.get(family), trust, varied=True)

    def predict(seen: list[Case], unseen: list[Case]) -> Array:
        found = fitted(seen)
        return np.column_stack([found.predict(unseen), found.predict([*map(_bare, unseen)])])

    return fitted(cases), held_out(cases, predict)
