"""Fitting a chip's timing figures: least absolute log error, held lightly to where they began."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from msgspec import Struct, structs

from npucli.catalog.chips import Spread, Timing
from npucli.ops.tensors import Array
from npucli.profiler.calibration.cases import Case, Predictor
from npucli.profiler.evidence import spread_kind

FIGURES = tuple(
    field.name for field in structs.fields(Timing) if isinstance(field.default, int | float)
)
SHARES = tuple(name for name in FIGURES if name.endswith(("_efficiency", "_usable", "_exposure")))
FOLDS = 5
# Cases of one set that a fit looks at; more change nothing but its running time.
MAX_CASES_PER_SET = 600
# Changing a figure by a factor of e must buy this much mean log error.
_PRIOR = 0.0005
# And this many times more, where the figures come from an earlier fit and are no mere guess.
FITTED_TRUST = 8
# Errors below this count as squares, so that the loss is smooth.
_SMOOTH = 0.03
# Errors above this count less and less: a badly written kernel says little about the chip.
_OUTLIER = 0.15
_ROUNDS, _STEPS = 4, 3


class Fitted(Struct, frozen=True):
    timing: Timing
    # Microseconds that belong to a software stack, not to the chip.
    stack: Mapping[str, float]

    def predict(self, cases: Sequence[Case]) -> Array:
        return np.array(Predictor(cases)(self.timing, self.stack))


def stable_hash(text: str) -> int:
    return zlib.crc32(text.encode())


def folds(cases: Sequence[Case]) -> Array:
    """Each case's fold. A set's groups are dealt out in an order that only their names decide."""
    dealt = {}
    for name in {case.name for case in cases}:
        groups = {case.group for case in cases if case.name == name}
        order = sorted(groups, key=lambda group: (stable_hash(group), group))
        dealt.update({(name, group): place % FOLDS for place, group in enumerate(order)})
    return np.array([dealt[case.name, case.group] for case in cases])


def _sample(cases: Sequence[Case]) -> list[Case]:
    taken: Counter[str] = Counter()
    sample = []
    for case in sorted(cases, key=lambda case: stable_hash(f"{case.group} {case.measured_us}")):
        taken[case.name] += 1
        if taken[case.name] <= MAX_CASES_PER_SET:
            sample.append(case)
    return sample


def _stack_start_us(name: str, cases: Sequence[Case]) -> float:
    """A floor starts among the shortest times, where it is felt; an overhead, well below them."""
    if floors := [case.measured_us for case in cases if case.floor == name]:
        return float(np.percentile(floors, 10))
    felt = [case for case in cases if name in case.overheads]
    return min(case.measured_us / abs(case.overheads[name]) for case in felt) / 3


def fit(
    cases: Sequence[Case],
    start: Timing,
    free: Sequence[str] | None = None,
    trust: float = 1,
    *,
    varied: bool = False,
) -> Fitted:
    """Fit the `free` figures, and the stacks' own times. Figures that no case feels stay put.

    `trust` multiplies how firmly the figures are held to `start`. Where the cases are `varied`
    enough to pin every figure, one that only a few of them feel is held less firmly.
    """
    # A cost that the chip does not have stays at zero.
    free = [name for name in (FIGURES if free is None else free) if getattr(start, name)]
    sizes = Counter(case.name for case in cases)
    cases = _sample(cases)
    stacks = sorted({name for case in cases for name in (*case.overheads, case.floor) if name})
    if not cases or not (free or stacks):
        return Fitted(start, {})
    starts = [getattr(start, name) for name in free]
    prior = np.log(starts + [_stack_start_us(name, cases) for name in stacks])
    # Nothing is known beforehand of a stack's times.
    firmness = np.array([_PRIOR * trust] * len(free) + [_PRIOR / 100] * len(stacks))
    ceiling = np.array([0.0 if name in SHARES else np.log(1e6) for name in (*free, *stacks)])
    measured = np.log([case.measured_us for case in cases])
    sets = {name: np.array([case.name == name for case in cases]) for name in sizes}

    def weigh(found: Array) -> Array:
        """A large set counts for more, though not in proportion, and a scattered one for less."""
        weights = np.zeros(len(cases))
        for name, own in sets.items():
            scatter = np.hypot(found[own], _SMOOTH).mean()
            weights[own] = sizes[name] ** 0.5 / own.sum() / scatter
        return weights / weights.sum()

    def unpack(point: Array) -> Fitted:
        values = [float(f"{value:.4g}") for value in np.exp(point)]
        timing = structs.replace(start, **dict(zip(free, values, strict=False)))
        return Fitted(timing, dict(zip(stacks, values[len(free) :], strict=True)))

    def errors_with(predictor: Predictor) -> Callable[[Array], Array]:
        def errors(point: Array) -> Array:
            trial = unpack(point)
            return np.log(predictor(trial.timing, trial.stack)) - measured

        return errors

    point = prior
    for _ in range(_ROUNDS):
        # Each round searches the tilings again, under the figures found so far.
        errors = errors_with(Predictor(cases))
        point = descend(errors, point, prior, firmness, ceiling, weigh(errors(point)), varied)
    return unpack(point)


def descend(
    errors: Callable[[Array], Array],
    point: Array,
    prior: Array,
    priors: Array,
    ceiling: Array,
    weights: Array,
    varied: bool,
) -> Array:
    """A few damped Gauss-Newton steps, reweighted so that they minimise absolute error."""

    def loss(found: Array, at: Array, firmness: Array) -> float:
        each = _OUTLIER * np.log1p(np.hypot(found, _SMOOTH) / _OUTLIER)
        return float(weights @ each + firmness @ (at - prior) ** 2)

    found, unit = errors(point), np.eye(len(point))
    for _ in range(_STEPS):
        slopes = np.column_stack([(found - errors(point - 0.05 * axis)) / 0.05 for axis in unit])
        felt = np.maximum(weights @ (np.abs(slopes) > 0.02), 1e-4)
        firmness = priors * np.sqrt(felt) if varied else priors
        for damping in (2, 20, 200):
            step = np.zeros_like(point)
            for _ in range(8):
                size = np.hypot(found + slopes @ step, _SMOOTH)
                pull = slopes.T * (weights / size / (1 + size / _OUTLIER))
                # A share that has reached 1 is held there.
                held = 1e3 * (point + step >= ceiling) * (step > 0)
                curvature = pull @ slopes + np.diag((2 + damping) * firmness + held)
                gradient = pull @ found + 2 * firmness * (point - prior) + held * (point - ceiling)
                step = -np.linalg.solve(curvature, gradient - 1e-3 * held)
            trial = np.minimum(point + np.clip(step, -1, 1), ceiling)
            tried = errors(trial)
            if loss(tried, trial, firmness) < loss(found, point, firmness):
                point, found = trial, tried
                break
        else:
            break
    return point


def held_out(cases: Sequence[Case], predict: Callable[[list[Case], list[Case]], Array]) -> Array:
    """What `predict(seen, unseen)` says of each case when it has seen nothing of its group."""
    fold_of, predicted = folds(cases), [np.zeros(0)] * len(cases)
    for fold in np.unique(fold_of):
        seen = [case for case, own in zip(cases, fold_of, strict=True) if own != fold]
        unseen = [case for case, own in zip(cases, fold_of, strict=True) if own == fold]
        for index, value in zip(
            np.flatnonzero(fold_of == fold), predict(seen, unseen), strict=True
        ):
            predicted[index] = value
    return np.array(predicted)


def spreads(predicted: Array, cases: Sequence[Case]) -> tuple[Spread, ...]:
    """From predictions of left-out cases. A range always holds the prediction itself."""
    ratios = defaultdict(list)
    for case, time_us in zip(cases, predicted, strict=True):
        works = [work for work, _ in case.launches(0)]
        whole = case.work is None and len(works) > 2
        kind = "models" if whole else spread_kind(case.work or works[0], time_us)
        ratios[kind].append(case.measured_us / time_us)
    ends = {kind: np.percentile(own, (10, 90)) for kind, own in ratios.items()}
    return tuple(
        Spread(kind, round(min(float(low), 1.0), 2), round(max(float(high), 1.0), 2))
        for kind, (low, high) in sorted(ends.items())
        if kind and len(ratios[kind]) >= FOLDS
    )


class Errors(Struct, frozen=True):
    """Of absolute errors, as a percentage of the measured time."""

    median_percent: float
    p90_percent: float

    def within(self, median: float, p90: float | None) -> bool:
        return self.median_percent <= median and (p90 is None or self.p90_percent <= p90)

    @classmethod
    def of(cls, predicted: Array, cases: Sequence[Case]) -> "Errors":
        errors = 100 * np.abs(predicted / np.array([case.measured_us for case in cases]) - 1)
        return cls(*(round(float(value), 1) for value in np.percentile(errors, (50, 90))))
