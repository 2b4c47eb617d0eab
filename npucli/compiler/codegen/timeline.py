"""Kernels in time: what L2 holds for each, and which of them overlap."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, structs

from npucli.catalog.chips import Chip
from npucli.compiler.codegen.bus import Misses
from npucli.compiler.codegen.cache import Footprints
from npucli.compiler.codegen.conditions import Conditions
from npucli.compiler.codegen.estimate import Cost, ai_cpus, estimate
from npucli.compiler.codegen.plan import Plan
from npucli.compiler.codegen.search import OVERLAP_LEVEL, plan_kernel
from npucli.compiler.codegen.simulate import simulate
from npucli.compiler.codegen.tiling import Tiling, ceil_div
from npucli.compiler.kernels import Kernel
from npucli.interconnect import Algorithm, Fabric, exchange
from npucli.ops.work import Collective, Work

# One tiling for every product, or one for each kernel that is named.
Tilings = Tiling | Mapping[str, Tiling] | None
MAX_PIECES = 8


class Scheduled(Struct, frozen=True):
    start_us: float
    plan: Plan
    misses: Misses
    cost: Cost
    # Of a collective.
    algorithm: str | None = None

    @property
    def end_us(self) -> float:
        return self.start_us + self.cost.time_us

    @property
    def busy_us(self) -> float:
        """The time of its busiest pipe, spread over all the chip's cores."""
        plan, now = self.plan, self.plan.conditions
        cores = now.cube_cores if plan.unit == "cube" else now.vector_cores
        return max(self.cost.pipes_us.values()) * plan.cores / cores if plan.loop else 0.0


class Schedule(Struct, frozen=True):
    """Simulated times, with one entry for each kernel given."""

    kernels: tuple[Scheduled, ...]

    @property
    def time_us(self) -> float:
        return max((kernel.end_us for kernel in self.kernels), default=0.0)

    @property
    def load(self) -> float:
        """How hard the chip works, from 0 to 1."""
        busy = sum(kernel.busy_us for kernel in self.kernels)
        return min(1.0, busy / self.time_us) if busy else 0.0


def plan_kernels(
    kernels: Sequence[Kernel], conditions: Conditions, level: int = 3, tiling: Tilings = None
) -> list[Plan]:
    """Tile each kernel. The same work under the same conditions is searched only once."""
    plans = []
    for kernel in kernels:
        given = tiling.get(kernel.name) if isinstance(tiling, Mapping) else tiling
        key = kernel.work, given, level
        if key not in conditions.plans:
            conditions.plans[key] = plan_kernel(kernel.work, conditions, given, level)
        plans.append(conditions.plans[key])
    return plans


def retimed_us(slot: Scheduled, work: Work, level: int) -> float:
    """The time of a little more or less work in a kernel's place, missing L2 as often as it."""
    conditions, before, key = slot.plan.conditions, slot.plan.work, (work, None, level)
    if key not in conditions.plans:
        conditions.plans[key] = plan_kernel(work, conditions, None, level)
    read, written = slot.misses.read_bytes, slot.misses.written_bytes
    misses = Misses(read * work.read_bytes / max(1, before.read_bytes), written)
    return estimate(conditions.plans[key], misses).time_us


class _Device:
    """Starts each kernel once its producers, its units and the memory are free."""

    def __init__(self, overlap: bool, events: bool) -> None:
        self.placed: list[Scheduled] = []
        self._overlap, self._events = overlap, events
        self._free: dict[str, float] = {}
        # Until when the AI cores hold the memory. Scalar code and PCIe take too little to matter.
        self._memory_free = 0.0
        self._costs: dict[tuple[int, Misses], Cost] = {}

    def cost(self, plan: Plan, misses: Misses) -> Cost:
        key = id(plan), misses
        if key not in self._costs:
            cost = estimate(plan, misses)
            if self._events:
                cost = structs.replace(cost, time_us=simulate(plan, misses))
            self._costs[key] = cost
        return self._costs[key]

    def earliest(self, kernel: Kernel, plan: Plan, cost: Cost) -> float:
        ready = max((self.placed[index].end_us for index in kernel.after), default=0.0)
        # Kernels that overlap still queue for the memory's bandwidth.
        slack = cost.time_us - cost.memory_bytes / plan.conditions.memory_rate
        memory = self._memory_free - max(0.0, slack) if plan.loop and cost.memory_bytes else 0.0
        return max(ready, memory, *(self._free.get(unit, 0.0) for unit in self._units(plan)))

    def place(self, entry: Scheduled) -> None:
        self.placed.append(entry)
        self._free.update(dict.fromkeys(self._units(entry.plan), entry.end_us))
        if entry.plan.loop and entry.cost.memory_bytes:
            busy = entry.cost.memory_bytes / entry.plan.conditions.memory_rate
            self._memory_free = max(self._memory_free, entry.start_us) + busy

    def arrive(self, kernel: Kernel, entry: Scheduled, work: Collective) -> "_Arrival":
        before = sorted((self.placed[index] for index in kernel.after), key=lambda e: e.end_us)
        loop = before[-1].plan.loop if before and before[-1].plan.unit == "cube" else None
        if not self._overlap or loop is None:
            return _Arrival(self, entry, work, entry.start_us)
        *others, producer = before
        free = max([self._free.get("link", 0.0), *(other.end_us for other in others)])
        waves = min(MAX_PIECES, ceil_div(loop.jobs, loop.cores))
        return _Arrival(self, entry, work, free, producer, waves)

    def _units(self, plan: Plan) -> tuple[str, ...]:
        if plan.unit == "none":
            return ()
        if not self._overlap:
            return ("stream",)
        if plan.loop and plan.unit == "cube" and plan.loop.exit != "fixpipe":
            return ("cube", "vector")
        if plan.unit == "aicpu":
            cores = [f"aicpu{core}" for core in range(plan.conditions.chip.cores.ai_cpus)]
            return tuple(sorted(cores, key=lambda core: self._free.get(core, 0.0))[: ai_cpus(plan)])
        return (plan.unit,)


class _Arrival(Struct, frozen=True):
    """A rank at a collective, with the product whose waves of tiles it can send one by one."""

    device: _Device
    entry: Scheduled
    work: Collective
    free_us: float
    producer: Scheduled | None = None
    waves: int = 1

    def start_us(self, pieces: int) -> float:
        if self.producer is None or pieces == 1:
            return self.entry.start_us
        return max(self.free_us, self.producer.start_us + self.producer.cost.time_us / pieces)


def _place(
    kernels: Sequence[Sequence[Kernel]],
    plans: Sequence[Sequence[Plan]],
    misses: Sequence[Sequence[Misses]],
    *,
    overlap: bool,
    events: bool,
    fabric: Fabric | None,
    algorithm: Algorithm,
) -> list[Schedule]:
    """Lay out the tiled kernels of each rank. A collective starts when its last rank arrives."""
    devices = [_Device(overlap, events) for _ in kernels]
    while True:
        arrivals = []
        for device, own, own_plans, own_misses in zip(devices, kernels, plans, misses, strict=True):
            for index in range(len(device.placed), len(own)):
                plan, missed = own_plans[index], own_misses[index]
                cost = device.cost(plan, missed)
                entry = Scheduled(device.earliest(own[index], plan, cost), plan, missed, cost)
                if isinstance(plan.work, Collective):
                    arrivals.append(device.arrive(own[index], entry, plan.work))
                    break
                device.place(entry)
        if not arrivals:
            return [Schedule(tuple(device.placed)) for device in devices]
        chip = arrivals[0].entry.plan.conditions.chip
        _meet(arrivals, fabric or Fabric.typical(chip, len(devices)), algorithm)


def _meet(arrivals: Sequence[_Arrival], fabric: Fabric, algorithm: Algorithm) -> None:
    """Place a collective. It may go in pieces, each sent while the next is being computed."""
    work, chip = arrivals[0].work, arrivals[0].entry.plan.conditions.chip
    ready = max(arrival.entry.start_us for arrival in arrivals)
    options = []
    for pieces in range(1, min(arrival.waves for arrival in arrivals) + 1):
        each = exchange(work.kind, work.size_bytes // pieces, chip, fabric, algorithm)
        start = max(arrival.start_us(pieces) for arrival in arrivals)
        end = max(start + pieces * each.time_us, ready + each.time_us)
        options.append((end, start, each.algorithm))
    end, start, chosen = min(options, key=lambda option: option[0])
    for arrival in arrivals:
        entry, cost = arrival.entry, Cost(time_us=end - start)
        arrival.device.place(Scheduled(start, entry.plan, entry.misses, cost, chosen))


def schedule_ranks(
    kernels: Sequence[Sequence[Kernel]],
    conditions: Sequence[Conditions],
    fabric: Fabric | None = None,
    algorithm: Algorithm = "auto",
    *,
    level: int = 3,
    tiling: Tilings = None,
    on_chip: frozenset[str] = frozenset(),
    events: bool = False,
    warm: bool = False,
) -> list[Schedule]:
    """Schedule one job over several devices, which meet at their collectives in order."""
    ranks = list(zip(kernels, conditions, strict=True))
    return _place(
        kernels,
        [plan_kernels(own, state, level, tiling) for own, state in ranks],
        [Footprints(own).misses(state.l2_bytes, on_chip, warm) for own, state in ranks],
        overlap=level >= OVERLAP_LEVEL,
        events=events,
        fabric=fabric,
        algorithm=algorithm,
    )


def schedule(
    kernels: Sequence[Kernel],
    chip: Chip,
    *,
    clock_mhz: float | None = None,
    cores: tuple[int, ...] | None = None,
    level: int = 3,
    tiling: Tilings = None,
    on_chip: frozenset[str] = frozenset(),
    events: bool = False,
    warm: bool = False,
) -> Schedule:
    """Schedule kernels on one device. `events` simulates every instruction."""
    conditions = Conditions(chip, clock_mhz, cores)
    return schedule_ranks(
        [kernels],
        [conditions],
        level=level,
        tiling=tiling,
        on_chip=on_chip,
        events=events,
        warm=warm,
    )[0]
