import random

import numpy as np
import pytest
from msgspec import structs

from npucli.compiler.codegen import (
    Conditions,
    instructions,
    plan_kernel,
    schedule,
    schedule_ranks,
)
from npucli.compiler.codegen.bus import Misses
from npucli.compiler.codegen.estimate import estimate
from npucli.compiler.codegen.simulate import events, simulate
from npucli.ops.work import Attention, Collective
from npucli.units import MIB
from tests.compiler.codegen.kernels import CHIPS, RATED, kernel, matmul, random_work, vector

A2 = CHIPS["910B3"]


def random_plans(count, most_instructions):
    rng = random.Random(3)
    while count:
        work = random_work(rng)
        plan = plan_kernel(work, rng.choice(list(RATED.values())), None, rng.choice([0, 1, 3, 3]))
        if instructions.count(plan) <= most_instructions:
            count -= 1
            yield plan, Misses(work.read_bytes * rng.randrange(2), 0)


@pytest.mark.parametrize(
    ("count", "size"), [(200, 3000), pytest.param(2000, 20_000, marks=pytest.mark.slow)]
)
def test_the_closed_form_agrees_with_the_event_simulation(count, size):
    gaps = [
        abs(estimate(plan, misses).time_us / simulate(plan, misses) - 1)
        for plan, misses in random_plans(count, size)
    ]
    # The goal is 5% for all; docs/accuracy.md counts the few that miss it.
    assert np.percentile(gaps, 99) <= 0.05
    assert max(gaps) <= 0.1


def test_nothing_beats_the_chips_peaks():
    for plan, misses in random_plans(200, 10**9):
        chip, time_us = plan.conditions.chip, estimate(plan, misses).time_us
        assert misses.read_bytes / time_us <= chip.memory.bandwidth_gb_s * 1e3
        assert plan.work.flops / time_us <= chip.cores.ai_cores * chip.cores.clock_mhz * 8192


@pytest.mark.parametrize("chip", CHIPS)
def test_loads_run_ahead_of_the_cube_only_with_several_buffers(chip):
    # So long a latency that only the buffers decide how many loads start before the first arrives.
    timing = structs.replace(CHIPS[chip].timing, latency_us=100)
    conditions = Conditions(structs.replace(CHIPS[chip], timing=timing))

    def loads_ahead(level):
        plan = plan_kernel(matmul(128, 128, 4096), conditions, None, level)
        found = list(events(plan, Misses(0, 0)))
        first = next(event for event in found if event.op == "mmad")
        ahead = sum(event.op == "load_a" and event.start_us < first.start_us for event in found)
        assert ahead == plan.loop.input_slots
        return ahead

    assert loads_ahead(0) == 1 and loads_ahead(1) > 2


def test_idle_cores_take_tiles_from_slow_ones():
    sizes = {"batch": 1, "heads": 1, "kv_heads": 1, "q_length": 4096, "kv_length": 4096}
    work = Attention(**sizes, head_size=128, dtype="float16", causal=True)
    stores = [e for e in events(plan_kernel(work, RATED["910B3"]), Misses(0, 0)) if e.op == "store"]
    tiles = np.bincount([event.core for event in stores])
    # The first core got the longest tile, and the last one of the shorter ones.
    assert tiles[0] == 1 < tiles[-1]


def test_a_lower_clock_and_masked_cores_slow_a_product():
    kernels = [kernel(matmul(4096, 4096, 4096), "x", "y")]
    full = schedule(kernels, A2).time_us
    assert 1.7 < schedule(kernels, A2, clock_mhz=900).time_us / full < 2
    assert 1.7 < schedule(kernels, A2, cores=tuple(range(10))).time_us / full < 2


@pytest.mark.parametrize(("size_bytes", "hit"), [(2 * MIB, True), (400 * MIB, False)])
def test_l2_holds_only_what_earlier_kernels_left(size_bytes, hit):
    work = vector(size_bytes // 2)
    first, second = schedule([kernel(work, "x", "y"), kernel(work, "y", "z", (0,))], A2).kernels
    assert first.cost.missed_bytes == size_bytes
    assert second.cost.missed_bytes == 0 if hit else second.cost.missed_bytes > size_bytes / 2


def test_a_pinned_tensor_outlives_a_flood():
    small, flood = vector(MIB), vector(400 * MIB)
    kernels = [kernel(small, "x", "hot"), kernel(flood, "a", "b"), kernel(small, "hot", "y", (0,))]
    assert schedule(kernels, A2).kernels[2].cost.missed_bytes == 2 * MIB
    assert schedule(kernels, A2, on_chip=frozenset({"hot"})).kernels[2].cost.missed_bytes == 0


def test_independent_branches_overlap_where_the_units_are_separate():
    product, chain = kernel(matmul(2048, 2048, 2048), "a", "b"), kernel(vector(MIB, 200), "c", "d")

    def overlap(chip, level=3, second=chain):
        first, other = schedule([product, second], chip, level=level).kernels
        return other.start_us < first.end_us

    assert overlap(A2)
    assert not overlap(A2, level=2)
    assert not overlap(CHIPS["310P3"])
    assert not overlap(A2, second=kernel(vector(MIB, 200), "b", "d", (0,)))


def test_an_all_reduce_overlaps_its_product_and_waits_for_a_slow_rank():
    work = matmul(8192, 4096, 8192)
    reduce = Collective(kind="all_reduce", size_bytes=work.written_bytes)
    kernels = [[kernel(work, "x", "y"), kernel(reduce, "y", "z", (0,))]] * 2
    rated = RATED["910B3"]
    product, collective = schedule_ranks(kernels, [rated, rated])[0].kernels
    serial = schedule_ranks(kernels, [rated, rated], level=2)[0]
    assert collective.start_us < product.end_us < collective.end_us < serial.time_us
    fast, slow = schedule_ranks(kernels, [rated, Conditions(A2, 720)])
    assert fast.time_us == slow.time_us > collective.end_us
