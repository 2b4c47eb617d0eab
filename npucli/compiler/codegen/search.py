"""Choosing each kernel's tiling for the chip."""

import math
from collections.abc import Hashable, Iterator

from msgspec import structs

from npucli.compiler.codegen import attention, product, stream
from npucli.compiler.codegen.bus import Bus, Misses
from npucli.compiler.codegen.conditions import Conditions
from npucli.compiler.codegen.estimate import duration_us, least_us
from npucli.compiler.codegen.plan import Plan
from npucli.compiler.codegen.tiling import FRACTAL, Tiling, balanced, ceil_div, refusal
from npucli.ops.work import Attention, Conv, MatMul, Move, Vector, Work

# The -O level at which each step begins.
BUFFERED_LEVEL = 1
SEARCH_LEVEL = 2
OVERLAP_LEVEL = 3

PLAIN_TILE = 128
NEARLY = 1.02


def plan_kernel(
    work: Work, conditions: Conditions, tiling: Tiling | None = None, level: int = 3
) -> Plan:
    """Tile one kernel. A hand tiling applies to products and convolutions."""
    if tiling and tiling.cores and tiling.cores < conditions.cube_cores:
        plan = plan_kernel(work, conditions.on_cores(tiling.cores), tiling, level)
        return structs.replace(plan, conditions=conditions)
    buffered = level >= BUFFERED_LEVEL
    if isinstance(work, Vector | Move) and work.elements:
        return stream.lower(work, conditions, buffered=buffered)
    if not isinstance(work, MatMul | Conv | Attention) or not work.flops:
        return Plan(work=work, conditions=conditions)
    if isinstance(work, Attention):
        return attention.lower(work, conditions, attention.choose(work, conditions))
    if tiling is not None:
        product.check_fit(work, conditions, tiling)
        if tiling.keeps_weights is not None:
            return product.lower(work, conditions, tiling, keep_weights=tiling.keeps_weights)
        return fastest(list(variants(work, conditions, tiling, level)))
    if level < SEARCH_LEVEL:
        shape = product.as_product(work, conditions.pipes.image_channels)
        sides = balanced(shape.m, PLAIN_TILE), balanced(shape.n, PLAIN_TILE)
        if plain := product.deepest(shape, conditions, *sides):
            return product.lower(work, conditions, plain, buffered=buffered)
    tilings = product.candidates(work, conditions)
    plans = [plan for each in tilings for plan in variants(work, conditions, each, level)]
    if not plans:
        message = f"The buffers of {conditions.chip.name} cannot hold the smallest tile."
        raise refusal("tiling_overflow", message, "Check [buffers] in the chip's file.")
    return fastest(plans)


def similar(work: Work) -> Hashable:
    """Products that are equal in this differ by less than a fractal's rows, and can share tiles.

    None for work whose tiles are not searched.
    """
    if isinstance(work, MatMul):
        rows = ceil_div(work.m, FRACTAL) if work.m >= FRACTAL else 0
        return structs.replace(work, m=rows, read_bytes=0, written_bytes=0)
    return work if isinstance(work, Conv) else None


def variants(
    work: MatMul | Conv, conditions: Conditions, tiling: Tiling, level: int, always: bool = False
) -> Iterator[Plan]:
    """One tiling with its weights streamed and, where that can pay, kept in L1.

    It can pay only where a core has several tiles: `always`, if fewer cores may be started.
    """
    streamed = product.lower(work, conditions, tiling, buffered=level >= BUFFERED_LEVEL)
    yield streamed
    shape = product.as_product(work, conditions.pipes.image_channels)
    small = shape.batch == 1 and shape.b_bytes < conditions.chip.buffers.l1_bytes
    several = streamed.loop and streamed.loop.jobs > (1 if always else streamed.cores)
    if level >= SEARCH_LEVEL and small and several:
        yield product.lower(work, conditions, tiling, keep_weights=True)


def fastest(plans: list[Plan]) -> Plan:
    """The quickest over a cold L2 and a warm one; of those nearly as quick, the least traffic."""
    cases = Misses(plans[0].work.read_bytes, 0), Misses(0, 0)
    scores, limit_us = [], math.inf
    for bound_us, place in sorted((least_us(plan), n) for n, plan in enumerate(plans)):
        if len(cases) * bound_us > limit_us:
            break
        plan = plans[place]
        assert plan.loop is not None
        buses = [Bus(plan.loop, plan.conditions, case) for case in cases]
        time_us = sum(duration_us(plan, plan.loop, bus) for bus in buses)
        scores.append((buses[0].loaded_bytes, time_us, place))
        limit_us = min(limit_us, time_us * NEARLY)
    return plans[min(score for score in scores if score[1] <= limit_us)[2]]


def replan(plan: Plan, conditions: Conditions) -> Plan:
    """The same choice of tiles under other figures for the chip, with no new search."""
    work, loop = plan.work, plan.loop
    if isinstance(work, MatMul | Conv) and plan.tiling and loop:
        return product.lower(work, conditions, plan.tiling, keep_weights=loop.resident_bytes > 0)
    if isinstance(work, Attention) and plan.tiling:
        return attention.lower(work, conditions, plan.tiling)
    return plan_kernel(work, conditions)
