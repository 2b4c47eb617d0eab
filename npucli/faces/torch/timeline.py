"""One device's simulated time: when each stream and engine is next free, and what L2 holds."""

from collections import defaultdict

from npucli.catalog.chips import Chip
from npucli.compiler.codegen import Conditions, Plan, Scheduled, plan_kernel
from npucli.compiler.codegen.bus import Misses
from npucli.compiler.codegen.cache import L2, Extent
from npucli.compiler.codegen.estimate import estimate
from npucli.compiler.codegen.search import SEARCH_LEVEL
from npucli.driver.launch import Launch
from npucli.ops.work import Conv, Work

# Smaller tensors are taken to be in L2. A miss would cost them less than 0.1 us.
FOLLOWED_FROM_BYTES = 64 * 1024
_MAX_COSTS = 100_000


class Timeline:
    """`level` is the -O level at which kernels are tiled, if the user chose one."""

    def __init__(self, chip: Chip, launch: Launch, level: int | None) -> None:
        self.conditions = Conditions(chip, launch.clock_mhz, launch.cores)
        self.streams_us: defaultdict[int, float] = defaultdict(float)
        self.l2 = L2(self.conditions.l2_bytes)
        self._level = level
        self._engines_us: defaultdict[str, float] = defaultdict(float)
        self._plans: dict[Work, Plan] = {}
        self._costs: dict[tuple[int, Misses], Scheduled] = {}

    @property
    def end_us(self) -> float:
        return max(self.streams_us.values(), default=0.0)

    def adapt(self, launch: Launch) -> bool:
        """Follow the device as it is throttled, or its cores are masked. True if it has changed."""
        now = self.conditions
        if (launch.clock_mhz, launch.cores) != (now.clock_mhz, now.core_ids):
            self.conditions = Conditions(now.chip, launch.clock_mhz, launch.cores)
            self._plans, self._costs = {}, {}
        return self.conditions is not now

    def occupy(self, engine: str, stream: int, ready_us: float, time_us: float) -> float:
        """Queue work on a stream and an engine, and give its start."""
        start_us = max(ready_us, self.streams_us[stream], self._engines_us[engine])
        self.streams_us[stream] = self._engines_us[engine] = start_us + time_us
        return start_us

    def cost(self, work: Work, reads: list[Extent], writes: list[Extent]) -> Scheduled:
        """A kernel's time, were it to run now. With no extents, its operands are all in L2."""
        plan = self._plans.get(work) or self._plan(work)
        misses = self.l2.run(work, reads, writes) if reads or writes else Misses(0, 0)
        if (key := (id(plan), misses)) not in self._costs:
            if len(self._costs) > _MAX_COSTS:
                self._costs.clear()
            self._costs[key] = Scheduled(0.0, plan, misses, estimate(plan, misses))
        return self._costs[key]

    def _plan(self, work: Work) -> Plan:
        # CANN's kernels are tuned, but an eager convolution also converts its operands to the
        # cube's layout and back. The plain tiles of -O 0 stand for that.
        usual = 0 if isinstance(work, Conv) else SEARCH_LEVEL
        level = usual if self._level is None else self._level
        self._plans[work] = plan_kernel(work, self.conditions, level=level)
        return self._plans[work]
