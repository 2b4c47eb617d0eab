"""Searching for each kernel's best tiles and number of cores, with the L2 hits that it has here."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from msgspec import structs

from npucli.compiler.codegen import Conditions, Plan, Scheduled, Tiling, plan_kernel, product
from npucli.compiler.codegen.bus import Bus, Misses
from npucli.compiler.codegen.estimate import duration_us, setup_us
from npucli.compiler.codegen.search import variants
from npucli.compiler.codegen.tiling import ceil_div
from npucli.compiler.model import CompiledModel
from npucli.ops.work import Conv, MatMul, Work
from npucli.profiler.placement import Placed

# Below this, two times differ by rounding alone.
_TIE_US = 1e-6


def better_tilings(
    placed: Placed, *, exhaustive: bool = True, advance: Callable[[int], None] | None = None
) -> dict[Work, Tiling]:
    """Those that beat the present ones. Unless `exhaustive`, only the compiler's tiles are tried.

    `advance` is called with each percent of the search that is done.
    """
    uses: dict[Work, list[Scheduled]] = defaultdict(list)
    for entry in placed.schedules[0].kernels:
        if entry.plan.loop:
            uses[entry.plan.work].append(entry)
    conditions, level = placed.placement.conditions[0], placed.model.options.level
    found: dict[Work, Tiling] = {}
    for done, (work, entries) in enumerate(uses.items()):
        search = _Search(entries, conditions, level)
        if isinstance(work, MatMul | Conv):
            search.try_tiles(work, exhaustive)
        else:
            search.try_cores(work)
        if search.best:
            found[work] = search.best
        if advance:
            advance(100 * (done + 1) // len(uses) - 100 * done // len(uses))
    return found


class _Search:
    """For one work, over all its uses in a model."""

    def __init__(self, entries: list[Scheduled], conditions: Conditions, level: int) -> None:
        self._conditions, self._level = conditions, level
        self._misses: Counter[Misses] = Counter(entry.misses for entry in entries)
        self._mean_us = sum(entry.cost.time_us for entry in entries) / len(entries)
        self.best: Tiling | None = None

    def _try(self, plan: Plan, tiling: Tiling) -> None:
        assert plan.loop is not None
        total_us = sum(
            count * duration_us(plan, plan.loop, Bus(plan.loop, plan.conditions, misses))
            for misses, count in self._misses.items()
        )
        if (mean_us := total_us / self._misses.total()) < self._mean_us - _TIE_US:
            self._mean_us, self.best = mean_us, tiling

    def try_cores(self, work: Work) -> None:
        for cores in range(self._conditions.cube_cores, 0, -1):
            tiling = Tiling.on_cores(cores)
            self._try(plan_kernel(work, self._conditions, tiling, self._level), tiling)

    def try_tiles(self, work: MatMul | Conv, exhaustive: bool) -> None:
        """Branch and bound: what cannot be quick enough even at best is never timed."""
        conditions = self._conditions
        queue: list[tuple[float, int, int, Plan]] = []
        tilings = (
            product.every_tiling(work, conditions, self._mean_us)
            if exhaustive
            else product.candidates(work, conditions)
        )
        for tiling in tilings:
            for plan in variants(work, conditions, tiling, self._level, always=True):
                for least_us, cores in self._bounds(work, plan):
                    queue.append((least_us, len(queue), cores, plan))
        heapq.heapify(queue)
        while queue and queue[0][0] < self._mean_us:
            _, _, cores, plan = heapq.heappop(queue)
            assert plan.tiling is not None and plan.loop is not None
            keeps = plan.loop.resident_bytes > 0
            tiling = structs.replace(plan.tiling, cores=cores, keeps_weights=keeps)
            self._try(plan_kernel(work, conditions, tiling, self._level), tiling)

    def _bounds(self, work: MatMul | Conv, plan: Plan) -> Iterator[tuple[float, int]]:
        """For each number of cores: the launch, and the busiest pipe with no wait at all."""
        loop, conditions = plan.loop, self._conditions
        assert loop is not None
        # A core that works alone shares no miss, so this takes the cheaper of the two.
        cheapest = min(loop.miss_cost, 1 / conditions.timing.even_pitch_gain, 1)
        least = min(self._misses, key=lambda misses: misses.read_bytes)
        alone = structs.replace(loop, cores=1, miss_cost=cheapest)
        bus, size = Bus(alone, conditions, Misses(least.read_bytes, 0)), sum(loop.load_bytes)
        cycles = max(loop.cube_cycles, sum(loop.move_cycles))
        step_us = max(cycles / conditions.clock_mhz, bus.load_us(size, loop.issue_cycles, 1))
        shared_us = loop.jobs * loop.steps * bus.shared_us(size)
        fixed_us = conditions.timing.launch_us + conditions.timing.latency_us
        if not work.prologue:  # Its time depends on the cores.
            fixed_us += setup_us(plan)
        for cores in range(conditions.cube_cores, 0, -1):
            used = min(loop.jobs, product.usable_cores(work, conditions.on_cores(cores)))
            body_us = max(ceil_div(loop.jobs, used) * loop.steps * step_us, shared_us)
            if fixed_us + body_us >= self._mean_us:
                return
            if cores == used or work.prologue:
                yield fixed_us + body_us + used * loop.start_us, cores


def with_tilings(model: CompiledModel, tilings: dict[Work, Tiling]) -> CompiledModel:
    named = {k.name: tilings[k.work] for k in model.kernels if k.work in tilings}
    return replace(model, tilings={**model.tilings, **named})
