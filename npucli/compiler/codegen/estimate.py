"""A kernel's time in closed form.

A pipeline repeats at the pace of its slowest cycle: a busy pipe, or the round trip of a buffer
divided by its copies. Time is the launch, the first tile's way through, and one such period for
each further wave of tiles. `simulate.py` checks this against the instructions themselves.
"""

import math
from typing import Literal

from msgspec import Struct

from npucli.compiler.codegen.bus import Bus, Misses
from npucli.compiler.codegen.plan import Loop, Plan
from npucli.compiler.codegen.tiling import ceil_div
from npucli.ops.work import AiCpu, Host

Pipe = Literal["scalar", "mte2", "mte1", "cube", "fixpipe", "vector", "mte3"]

# Ours: nothing published times the AI CPU or a fallback.
AI_CPU_LAUNCH_US = 20.0
AI_CPU_OPERATIONS_PER_US = 1_000.0
HOST_ROUND_TRIP_US = 60.0
HOST_OPERATIONS_PER_US = 20_000.0


class Cost(Struct, frozen=True, kw_only=True):
    time_us: float
    launch_us: float = 0
    # How long each pipe works, on the mean core of those that run. Pipes overlap.
    pipes_us: dict[Pipe, float] = {}
    # Between the cores and L2 or memory, re-reads included.
    loaded_bytes: float = 0
    stored_bytes: float = 0
    # Of the loads, and of all traffic, what reached memory.
    missed_bytes: float = 0
    memory_bytes: float = 0


def launch_us(plan: Plan) -> float:
    starts_us = plan.cores * plan.loop.start_us if plan.loop else 0.0
    return plan.conditions.timing.launch_us + starts_us


def setup_us(plan: Plan) -> float:
    conditions = plan.conditions
    slowdown = conditions.chip.cores.clock_mhz / conditions.clock_mhz
    return plan.loop.setup_us * slowdown if plan.loop else 0.0


def estimate(plan: Plan, misses: Misses) -> Cost:
    loop = plan.loop
    if loop is None:
        return _off_core(plan)
    bus = Bus(loop, plan.conditions, misses)
    clock = plan.conditions.clock_mhz
    each = loop.jobs / loop.cores
    later = 1 - 1 / each
    load = bus.load_us(sum(loop.load_bytes), loop.issue_cycles, loop.cores, later / loop.steps)
    once = bus.load_us(loop.resident_bytes + each * loop.head_bytes, 0, loop.cores)
    steps, strips = each * loop.steps, each * loop.strips
    moves = sum(loop.move_cycles) * (2 if loop.template == "attention" else 1)
    pipes: dict[Pipe, float] = {
        "scalar": setup_us(plan),
        "mte2": once + steps * load,
        "mte1": steps * moves / clock,
        "cube": steps * loop.cube_cycles / clock,
        "vector": (strips * loop.vector_cycles + steps * loop.score_cycles) / clock,
        "fixpipe": 0.0,
        "mte3": 0.0,
    }
    store = strips * bus.store_us(loop.store_bytes, loop.cores)
    pipes["fixpipe" if loop.exit == "fixpipe" else "mte3"] = store
    if loop.exit != "fixpipe":
        pipes["fixpipe" if loop.exit == "relay" else "vector"] += strips * loop.drain_cycles / clock
    return Cost(
        time_us=duration_us(plan, loop, bus),
        launch_us=launch_us(plan),
        pipes_us=pipes,
        loaded_bytes=bus.loaded_bytes,
        stored_bytes=bus.stored_bytes,
        missed_bytes=bus.missed_bytes,
        memory_bytes=bus.memory_bytes,
    )


def duration_us(plan: Plan, loop: Loop, bus: Bus) -> float:
    body = {"product": _product, "attention": _attention, "stream": _stream}[loop.template]
    clock, latency = plan.conditions.clock_mhz, plan.conditions.timing.latency_us
    return launch_us(plan) + setup_us(plan) + body(loop, bus, clock, latency)


def least_us(plan: Plan) -> float:
    """A quick bound on a product's duration: its busiest pipe, with no wait for the bus."""
    loop, now = plan.loop, plan.conditions
    assert loop is not None
    load_cycles = sum(loop.load_bytes) / now.pipes.gm_to_l1 + loop.issue_cycles
    cycles = max(loop.cube_cycles, sum(loop.move_cycles), load_cycles)
    body_us = ceil_div(loop.jobs, loop.cores) * loop.steps * cycles / now.clock_mhz
    return launch_us(plan) + setup_us(plan) + now.timing.latency_us + body_us


def ai_cpus(plan: Plan) -> int:
    """A kernel takes a core for as much work as its launch lasts, and leaves the rest to others."""
    wanted = math.ceil(plan.work.flops / AI_CPU_OPERATIONS_PER_US / AI_CPU_LAUNCH_US)
    return max(1, min(wanted, plan.conditions.chip.cores.ai_cpus))


def _off_core(plan: Plan) -> Cost:
    work, conditions = plan.work, plan.conditions
    size = work.read_bytes + work.written_bytes
    if isinstance(work, AiCpu):
        launch, rate = AI_CPU_LAUNCH_US, conditions.memory_rate
        compute = work.operations / AI_CPU_OPERATIONS_PER_US / ai_cpus(plan)
    elif isinstance(work, Host):
        launch, rate = HOST_ROUND_TRIP_US, conditions.chip.links.pcie_gb_s * 1e3
        compute = work.operations / HOST_OPERATIONS_PER_US
    else:
        return Cost(time_us=0.0)
    return Cost(
        time_us=launch + compute + size / rate,
        launch_us=launch,
        pipes_us={
            "scalar": compute,
            "mte2": work.read_bytes / rate,
            "mte3": work.written_bytes / rate,
        },
        loaded_bytes=work.read_bytes,
        stored_bytes=work.written_bytes,
        missed_bytes=work.read_bytes,
        memory_bytes=size,
    )


def _waves(loop: Loop) -> tuple[int, int]:
    """How many waves of tiles there are, and how many cores work in the last."""
    full, rest = divmod(loop.jobs - 1, loop.cores)
    return full + 1, rest + 1


def _stream(loop: Loop, bus: Bus, clock: float, latency: float) -> float:
    waves, last = _waves(loop)
    size, vector = loop.load_bytes[0], loop.vector_cycles / clock
    first = bus.load_us(size, loop.issue_cycles, loop.cores) + latency + vector
    store = bus.store_us(loop.store_bytes, loop.cores)
    if waves == 1:
        return first + store

    def period(sharers: int) -> float:
        load = bus.load_us(size, loop.issue_cycles, sharers, 1)
        refill = (load + latency + vector) / loop.input_slots
        return max(load, vector, refill)

    last_store = bus.store_us(loop.store_bytes, last)
    fed = (waves - 2) * period(loop.cores) + period(last)
    drained = (waves - 1) * max(store, (vector + store) / loop.out_slots)
    return first + max(fed, drained) + last_store


def _product(loop: Loop, bus: Bus, clock: float, latency: float) -> float:
    waves, last = _waves(loop)
    steps, strips, size = loop.steps, loop.strips, sum(loop.load_bytes)
    move, cube = sum(loop.move_cycles) / clock, loop.cube_cycles / clock
    drain, vector = loop.drain_cycles / clock, loop.vector_cycles / clock
    compute = max(move, cube, (move + cube) / loop.l0_slots)

    # The share of a step's load that goes to its own L1 slot, and not to the residual's.
    staged = 1 - loop.load_bytes[0] / size if loop.residual else 1

    def feed(sharers: int, results: float) -> tuple[float, float]:
        """One step's load, and the pace at which loads can follow each other."""
        load = bus.load_us(size, loop.issue_cycles, sharers, results / steps)
        return load, max(load, (load * staged + latency + move) / loop.input_slots)

    def leave(sharers: int) -> tuple[float, float, float]:
        """A result's way out: its length, its slowest pipe, and how long it holds L0C."""
        store = bus.store_us(loop.store_bytes, sharers)
        if loop.exit == "fixpipe":
            return store, store, max(0.0, store - cube)
        stages = (drain, vector, store) if loop.exit == "relay" else (drain + vector, store)
        pace = max(stages)
        if loop.out_slots == 1:
            pace = vector + max(drain, store)
        hold = max(
            (strips - loop.out_slots * place) * stage + 2 * sum(stages[:place])
            for place, stage in enumerate(stages)
            if strips > loop.out_slots * place
        )
        if loop.out_slots == 1:
            hold = (strips - 1) * pace + stages[0]
        early = vector if loop.exit == "vector" else 0
        return sum(stages) + (strips - 1) * pace, strips * pace, hold - early

    def through(load: float, pace: float) -> float:
        return load + latency + move + cube + (steps - 1) * max(pace, compute)

    def period(sharers: int) -> float:
        load, pace = feed(sharers, 1)
        _, slowest, hold = leave(sharers)
        # While L0C drains, loads run ahead only as far as the buffers reach.
        beyond = steps - loop.input_slots - loop.l0_slots
        starved = beyond * pace + latency + 2 * move + 2 * cube if beyond > 0 else 0
        turn = hold + max(cube + (steps - 1) * compute, starved)
        # A residual's slot is free once the last strip has been through the vector unit.
        waiting = through(load, pace) + max(hold + vector, drain + strips * vector)
        residual = waiting / loop.out_slots if loop.residual else 0
        return max(steps * max(pace, compute), slowest, turn / loop.result_slots, residual)

    first = bus.load_us(loop.resident_bytes, 0, loop.cores) + through(*feed(loop.cores, 0))
    if waves == 1:
        return first + leave(loop.cores)[0]
    return first + (waves - 2) * period(loop.cores) + period(last) + leave(last)[0]


def _attention(loop: Loop, bus: Bus, clock: float, latency: float) -> float:
    waves, last = _waves(loop)
    size = sum(loop.load_bytes)
    turn = (2 * sum(loop.move_cycles) + loop.cube_cycles + loop.score_cycles) / clock
    finish = loop.vector_cycles / clock

    def job(steps: float, sharers: int, results: float) -> float:
        load = bus.load_us(size, loop.issue_cycles, sharers, results / steps)
        loads = bus.load_us(loop.head_bytes, 0, sharers) + steps * load
        refills = steps * (load + latency + turn) / loop.input_slots
        return max(loads, refills, steps * turn + finish)

    load = bus.load_us(size, loop.issue_cycles, loop.cores)
    head = bus.load_us(loop.head_bytes, 0, loop.cores)
    pace = max(load, turn, (load + latency + turn) / loop.input_slots)
    first = head + load + latency + turn + (loop.longest_steps - 1) * pace + finish
    store = bus.store_us(loop.store_bytes, last)
    if waves == 1:
        return first + store
    if loop.longest_steps == loop.steps:
        return (
            first + (waves - 2) * job(loop.steps, loop.cores, 1) + job(loop.steps, last, 1) + store
        )
    # Long jobs go first, so the cores finish within a step of each other.
    each = loop.jobs / loop.cores
    most_steps = ceil_div(round(loop.jobs * loop.steps), loop.cores)
    even = each * job(most_steps / each, loop.cores, 1)
    return max(first, head + load + latency + even) + store
