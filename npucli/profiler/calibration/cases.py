"""A measured time beside what it takes to predict it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import attrgetter

from msgspec import Struct, structs

from npucli.catalog.chips import Chip, Timing
from npucli.compiler.codegen import Conditions, Plan, plan_kernel
from npucli.compiler.codegen.bus import Bus, Misses
from npucli.compiler.codegen.cache import Footprints
from npucli.compiler.codegen.estimate import duration_us, estimate
from npucli.compiler.codegen.product import as_product
from npucli.compiler.codegen.search import replan
from npucli.compiler.kernels import Kernel
from npucli.interconnect import Fabric, exchange
from npucli.ops.work import Attention, Collective, Conv, MatMul, Work

# Each kernel of a case with its misses, and how often that pair occurs.
Launches = Mapping[tuple[Work, Misses], int]


def group_of(work: Work) -> str:
    """What stays the same while a batch or a sequence grows: the shape of the weights."""
    if isinstance(work, MatMul):
        return f"{work.n}x{work.k}"
    if isinstance(work, Conv):
        return f"{work.in_channels}x{work.out_channels}x{work.kernel}"
    if isinstance(work, Attention):
        return f"{work.heads}/{work.kv_heads}x{work.head_size}"
    return str(getattr(work, "elements", 0))


class Case(Struct, frozen=True, kw_only=True):
    # The set that it is scored in, and the group that is left out of a fit as a whole.
    name: str
    group: str
    # What tells it from others of its set, where they are also scored apart.
    part: str = ""
    chip: Chip
    measured_us: float
    # Given the bytes that L2 holds.
    launches: Callable[[float], Launches]
    # The software stack's own time, which is fitted apart from the chip's figures: added so many
    # times to the kernels' time, or (a floor) hidden behind it.
    overheads: Mapping[str, float] = {}
    floor: str | None = None
    ranks: int = 1
    # The operator itself, without what the software stack put around it.
    work: Work | None = None
    # For the roofline, which is fitted to each family of operators in a set.
    family: str = ""
    flops: float = 0
    size_bytes: float = 0


def alone(*works: Work, warm_bytes: float = 0) -> Callable[[float], Launches]:
    """Kernels timed on their own, with `warm_bytes` of each one's operands just written."""

    def launches(l2_bytes: float) -> Launches:
        found: Counter[tuple[Work, Misses]] = Counter()
        for work, left_bytes in zip(works, (0, *(w.written_bytes for w in works)), strict=False):
            kept = min(1.0, l2_bytes / max(1, work.read_bytes + work.written_bytes))
            hits = min(max(warm_bytes, left_bytes), work.read_bytes) * kept
            found[work, Misses(work.read_bytes - hits, work.written_bytes * (1 - kept))] += 1
        return found

    return launches


def in_model(*works: Work) -> Callable[[float], Launches]:
    """Kernels timed inside a model, whose operands, but for weights, were just written."""
    first = works[0]
    weights = 0
    if isinstance(first, MatMul | Conv):
        product = as_product(first, 1)
        weights = round(product.batch * product.b_bytes)
    return alone(*works, warm_bytes=max(0, *(work.read_bytes - weights for work in works)))


def looped(*works: Work, weight_bytes: float, sets: int, chip: Chip) -> Callable[[float], Launches]:
    """Kernels timed in a loop, whose last one rotates through `sets` copies of its weights."""
    touched = works[-1].read_bytes + works[-1].written_bytes

    def found(cycle_bytes: float) -> float:
        """A cycle finds all of itself well below L2's size, half at it, and nothing well above."""
        return min(1.0, max(0.0, 2.5 - 2 * cycle_bytes / chip.buffers.l2_bytes))

    warm_bytes = (works[-1].read_bytes - weight_bytes) * found(touched)
    warm_bytes += weight_bytes * found(touched + (sets - 1) * weight_bytes)
    return alone(*works, warm_bytes=warm_bytes)


def whole_model(kernels: Sequence[Kernel], on_chip: frozenset[str]) -> Callable[[float], Launches]:
    footprints, works = Footprints(kernels), [kernel.work for kernel in kernels]

    @cache
    def launches(l2_bytes: float) -> Launches:
        pairs = zip(works, footprints.misses(l2_bytes, on_chip), strict=True)
        return Counter(pair for pair in pairs if pair[0].unit != "none")

    return launches


class Predictor:
    """Times cases under changing figures. Tilings are searched once, under the first."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases
        self._states: dict[str, Conditions] = {}
        self._chosen: dict[tuple[str, Work], Plan] = {}
        self._known: dict[Timing, list[float]] = {}
        # Once the figures begin to change: those that each case reads, and its times by them.
        self._felt: list[Callable[[Timing], object]] = [id] * len(cases)
        self._times: list[dict[object, float]] = [{} for _ in cases]

    def __call__(self, timing: Timing, stack: Mapping[str, float]) -> list[float]:
        if len(self._known) == 1 and timing not in self._known:
            self._felt = [self._figures_felt(case, timing) for case in self._cases]
        if timing not in self._known:
            self._known[timing] = self._kernel_times(timing)
        return [
            max(
                time + sum(stack.get(name, 0) * count for name, count in case.overheads.items()),
                stack.get(case.floor or "", timing.launch_us),
            )
            for case, time in zip(self._cases, self._known[timing], strict=True)
        ]

    def _figures_felt(self, case: Case, timing: Timing) -> Callable[[Timing], object]:
        noting = _Noting(timing)
        self._case_us(case, Conditions(structs.replace(case.chip, timing=noting)))
        return attrgetter(*noting.names)

    def _conditions(self, chip: Chip, timing: Timing) -> Conditions:
        state = self._states.get(chip.name)
        if state is None or state.timing is not timing:
            state = self._states[chip.name] = Conditions(structs.replace(chip, timing=timing))
        return state

    def _kernel_times(self, timing: Timing) -> list[float]:
        found = []
        for case, felt, times in zip(self._cases, self._felt, self._times, strict=True):
            if (values := felt(timing)) not in times:
                times[values] = self._case_us(case, self._conditions(case.chip, timing))
            found.append(times[values])
        return found

    def _case_us(self, case: Case, state: Conditions) -> float:
        total = 0.0
        for (work, misses), count in case.launches(state.l2_bytes).items():
            if (plan := state.plans.get(work)) is None:
                chosen = self._chosen.get((case.chip.name, work))
                plan = replan(chosen, state) if chosen else plan_kernel(work, state)
                state.plans[work] = plan
                self._chosen.setdefault((case.chip.name, work), plan)
            total += count * _time_us(plan, misses, case.ranks)
        return total


class _Noting:
    """Figures that note which of them are read."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self.names: set[str] = set()

    def __getattr__(self, name: str) -> object:
        self.names.add(name)
        return getattr(self._timing, name)


def _time_us(plan: Plan, misses: Misses, ranks: int) -> float:
    work, chip = plan.work, plan.conditions.chip
    if plan.loop:
        return duration_us(plan, plan.loop, Bus(plan.loop, plan.conditions, misses))
    if isinstance(work, Collective):
        return exchange(work.kind, work.size_bytes, chip, Fabric.typical(chip, ranks)).time_us
    return estimate(plan, misses).time_us
