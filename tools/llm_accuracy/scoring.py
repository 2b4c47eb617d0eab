"""Fitting overheads to cases, and scoring each model with a fit that never saw it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from msgspec import Struct, structs

from npucli.catalog.frameworks import ServingOverheads, TrainingOverheads
from npucli.ops.tensors import Array
from npucli.profiler.calibration.fit import descend
from npucli.units import MIB
from tools.llm_accuracy.cases import Case

Overheads = TypeVar("Overheads", ServingOverheads, TrainingOverheads)

# Where every fit starts, and stays for want of data. These are round figures of the right order.
SERVING_START = ServingOverheads(
    step_us=1500,
    sequence_us=100,
    prompt_us=2000,
    gap_us=2,
    block_dispatch_us=300,
    experts_dispatch_us=1000,
    collective_dispatch_us=100,
    length_dispatch_us=2,
    request_us=30_000,
    reserved_bytes=1e9,
)
TRAINING_START = TrainingOverheads(
    product_factor=1,
    attention_factor=1,
    vector_factor=1,
    exposed_share=0.7,
    block_us=200,
    stage_jitter=0.03,
)
# Changing a figure by a factor of e must buy this much mean log error.
_FIRMNESS = 0.001
_ROUNDS, _MOST_GROWTH = 4, 5


class Score(Struct, frozen=True):
    kind: str
    rows: int
    groups: int
    # Errors in percent.
    median: float
    p90: float
    worst: float


def fit(cases: Sequence[Case], start: Overheads) -> Overheads:
    """A model's rows of one kind share their errors, so n of them weigh as the root of n."""
    cases = [case for case in cases if case.is_fitted]
    names, prior = start.__struct_fields__, np.log(structs.astuple(start))
    groups = Counter((case.kind, case.model) for case in cases)
    weights = np.array([groups[case.kind, case.model] ** -0.5 for case in cases])
    weights /= weights.sum()
    is_share = np.array([name.endswith("_share") for name in names])
    ceiling = np.where(is_share, 0, prior + _MOST_GROWTH)

    def unpack(point: Array) -> Overheads:
        return type(start)(**dict(zip(names, np.exp(point).tolist(), strict=True)))

    def errors(point: Array) -> Array:
        tried = unpack(point)
        return np.log([case.predict(tried) / case.measured for case in cases])

    point, firmness = prior, np.full(len(names), _FIRMNESS)
    for _ in range(_ROUNDS):
        point = descend(errors, point, prior, firmness, ceiling, weights, False)
    return unpack(point)


def fit_reserve(cases: Sequence[Case], start: ServingOverheads) -> ServingOverheads:
    """By the median error or half of the worst, whichever is larger: engines' versions differ."""

    def loss(overheads: ServingOverheads) -> float:
        errors = [abs(case.predict(overheads) / case.measured - 1) for case in cases]
        return max(float(np.median(errors)), max(errors) / 2)

    tried = (structs.replace(start, reserved_bytes=size * MIB) for size in range(0, 2048, 16))
    return min(tried, key=loss)


def predicted(cases: Sequence[Case], overheads: Overheads) -> list[tuple[Case, float]]:
    return [(case, case.predict(overheads)) for case in cases]


def left_out(
    cases: Sequence[Case], fit_to: Callable[[list[Case]], Overheads], group: Callable[[Case], str]
) -> Iterator[tuple[Case, float]]:
    for name in sorted(set(map(group, cases))):
        overheads = fit_to([case for case in cases if group(case) != name])
        yield from predicted([case for case in cases if group(case) == name], overheads)


def scores(predictions: Sequence[tuple[Case, float]]) -> Iterator[Score]:
    for kind in sorted({case.kind for case, _ in predictions}):
        own = [(case, figure) for case, figure in predictions if case.kind == kind]
        errors = [100 * abs(figure / case.measured - 1) for case, figure in own]
        models = len({case.model for case, _ in own})
        yield Score(kind, len(own), models, *np.percentile(errors, (50, 90, 100)).round(1).tolist())
