"""Fitting one chip to a user's own profiler output."""

import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import tomli_w
from msgspec import Struct, structs, to_builtins

from npucli.catalog.chips import Chip, Timing
from npucli.catalog.shipped import is_path
from npucli.errors import BadInput
from npucli.ops.tensors import Array
from npucli.ops.work import Work
from npucli.profiler.calibration.cases import Case, group_of, in_model
from npucli.profiler.calibration.fit import (
    FIGURES,
    FITTED_TRUST,
    Errors,
    Fitted,
    fit,
    held_out,
    spreads,
)
from npucli.profiler.calibration.table import read_rows
from npucli.profiler.calibration.translate import translate
from npucli.profiler.evidence import kind_of
from npucli.text import counted

# Of the work, the fits that each leave some kernels out. The last fit has them all.
_HELD_OUT_PERCENT = 80
MIN_KERNELS = 5


class KindErrors(Struct, frozen=True, kw_only=True):
    kind: str
    kernels: int
    before: Errors
    # Each kernel is predicted by a fit that saw none of its shape.
    after: Errors


class Change(Struct, frozen=True):
    figure: str
    before: float
    after: float


class Calibration(Struct, frozen=True, kw_only=True):
    chip: str
    rows: int
    # Distinct ones; repeats count once, at their median time.
    kernels: int
    before: Errors
    after: Errors
    kinds: tuple[KindErrors, ...]
    changes: tuple[Change, ...]
    # Rows left out, by operator type: we have no such operator, or they have no shapes or time.
    skipped: Mapping[str, int]
    timing: Timing
    output: str | None = None


def calibrate(
    paths: Sequence[str], chip: Chip, advance: Callable[[int], None] = lambda percent: None
) -> Calibration:
    rows = [row for path in paths for row in read_rows(path)]
    times: dict[tuple[Work, ...], list[float]] = defaultdict(list)
    translated: dict[object, tuple[Work, ...]] = {}
    skipped: Counter[str] = Counter()
    for row in rows:
        key = row.op_type, row.inputs, row.outputs, str(row.attrs)
        if key not in translated:
            translated[key] = translate(row)
        if translated[key] and row.duration_us:
            times[translated[key]].append(row.duration_us)
        else:
            skipped[row.op_type] += 1
    if len(times) < MIN_KERNELS:
        left_out = ", ".join(repr(name) for name, _ in skipped.most_common(5)) or "nothing"
        raise BadInput(
            "too_few_measurements",
            f"Only {counted(len(times), 'distinct kernel')} can be used, "
            f"and a fit needs {MIN_KERNELS}. "
            f"Left out: {left_out}.",
            "Profile more of a model, with shapes recorded.",
        )
    cases = [
        Case(
            name=str(kind_of(works[0])),
            group=group_of(works[0]),
            chip=chip,
            measured_us=statistics.median(samples),
            launches=in_model(*works),
        )
        for works, samples in times.items()
    ]
    # One model's weights mostly share a pitch, so its gain cannot be told from the memory's rate.
    free = [name for name in FIGURES if name != "even_pitch_gain"]
    fitted = partial(fit, start=chip.timing, free=free, trust=FITTED_TRUST)
    before = Fitted(chip.timing, {}).predict(cases)

    def predict(seen: list[Case], unseen: list[Case]) -> Array:
        predicted = fitted(seen).predict(unseen)
        advance(_HELD_OUT_PERCENT * len(unseen) // len(cases))
        return predicted

    after = held_out(cases, predict)
    kinds = []
    for name in sorted({case.name for case in cases}):
        chosen = [index for index, case in enumerate(cases) if case.name == name]
        own = [cases[index] for index in chosen]
        errors = Errors.of(before[chosen], own), Errors.of(after[chosen], own)
        kinds.append(KindErrors(kind=name, kernels=len(own), before=errors[0], after=errors[1]))

    measured = {kind for works in times if (kind := kind_of(works[0]))}
    if chip.name in chip.timing.measured_on:
        measured.update(kind for kind in chip.timing.measured if kind != "models")
    spread = {each.kind: each for each in (*chip.timing.spreads, *spreads(after, cases))}
    timing = structs.replace(
        fitted(cases).timing,
        measured=tuple(sorted(measured)),
        measured_on=(chip.name,),
        spreads=tuple(spread.values()),
    )
    changes = [Change(n, getattr(chip.timing, n), getattr(timing, n)) for n in FIGURES]
    return Calibration(
        chip=chip.name,
        rows=len(rows),
        kernels=len(cases),
        before=Errors.of(before, cases),
        after=Errors.of(after, cases),
        kinds=tuple(kinds),
        changes=tuple(c for c in changes if abs(c.after - c.before) > 0.01 * c.before),
        skipped=dict(skipped.most_common()),
        timing=timing,
    )


def chip_file(calibration: Calibration, base: str, path: str) -> str:
    """The text of a chip file, to be saved at `path`, that extends `base`."""
    if is_path(base):
        base = os.path.join(".", os.path.relpath(base, os.path.dirname(os.path.abspath(path))))
    before, after = calibration.before, calibration.after
    return (
        f"# Fitted by `npu calibrate` to {calibration.kernels} measured kernels.\n"
        f"# Median and 90th percentile error: {before.median_percent}% and {before.p90_percent}% "
        f"before, {after.median_percent}% and {after.p90_percent}% after.\n"
    ) + tomli_w.dumps({"extends": base, "timing": to_builtins(calibration.timing)})
