"""The fewest devices, and their layout, that serve a rate within latency targets."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from msgspec import Struct, structs

from npucli.llm.layout import Layout
from npucli.llm.serving.deployment import Deployment
from npucli.llm.serving.engine import Request
from npucli.llm.serving.load import Load, Outcome, capacity_per_s, cycled, fill, simulate
from npucli.llm.serving.memory import account
from npucli.llm.serving.sizing import start_problem
from npucli.llm.serving.steps import StepCost

Statistic = Literal["mean", "p50", "p90", "p99"]
_STAGES = (1, 2, 4, 8)
# So many replicas may share one set of experts, each with at most a node's devices.
_SHARERS, _MOST_SHARERS_TP = (2, 4, 8, 16), 8
_TOO_SLOW = "Even for one request alone"
# A replica is tried on at least so many requests, and on enough to fill it so many times.
_LEAST_REQUESTS, _WAVES = 600, 4
# Beside the best plan, those are shown that need up to so many times its devices.
_RUNNERS_UP = 1.5
# Of a target. Other arrivals at the same rate move a percentile by about the rest.
_MARGIN = 0.97


class Goal(Struct, frozen=True, kw_only=True):
    rate: float
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    # Which figure of each latency the targets bound.
    statistic: Statistic = "p99"
    max_devices: int

    def missed_by(self, outcome: Outcome) -> str | None:
        for name, spread, most_ms in (
            ("the first token", outcome.ttft_ms, self.ttft_ms),
            ("each later token", outcome.tpot_ms, self.tpot_ms),
        ):
            if (
                spread
                and most_ms
                and (found_ms := getattr(spread, self.statistic)) > most_ms * _MARGIN
            ):
                return f"{name} takes {found_ms:,.1f} ms"
        return None


class Plan(Struct, frozen=True, kw_only=True):
    chip: str
    device_count: int
    tp: int
    pp: int
    dp: int
    ep: int
    # So many times the flags are started, on so many nodes in all.
    servers: int
    nodes: int
    # Of one replica, or those that share experts, under their share of the rate.
    load: Outcome
    # Of all the replicas.
    capacity_requests_per_s: float
    kv_cache_tokens: int | None
    engine_flags: str

    @property
    def layout(self) -> Layout:
        return Layout(self.tp, self.pp, self.dp, self.ep)


class Rejection(Struct, frozen=True):
    chip: str
    layout: Layout
    reason: str
    # It would start with a lower limit on a request's length.
    lacks_context: bool = False


def _replica_layouts(deployment: Deployment, most: int) -> list[Layout]:
    model = deployment.model
    layouts = [
        Layout(tp, pp, ep=ep)
        for tp in model.tensor_splits()
        for pp in _STAGES
        for ep in ({1, tp} if model.experts >= tp else {1})
        if tp * pp <= most and pp <= len(model.layers)
    ]
    layouts += [
        Layout(tp, dp=dp, ep=tp * dp)
        for tp in model.tensor_splits()
        for dp in _SHARERS
        if tp <= _MOST_SHARERS_TP and tp * dp <= min(most, model.experts)
    ]
    return sorted(layouts, key=lambda each: (each.pp, each.dp > 1, each.devices, each.tp, each.ep))


def _fewest_replicas(replica: Deployment, load: Load, goal: Goal, most: int) -> Plan | str:
    """With at most so many copies of one layout; or why that cannot be."""
    memory, sharers = account(replica), replica.layout.dp
    if problem := start_problem(replica, memory):
        return problem
    cost, requests = StepCost(replica), load.requests
    typical = sorted(requests, key=lambda each: each.prompt_tokens)[len(requests) // 2]
    alone = [Request(typical.prompt_tokens, typical.output_tokens, prefix=typical.prefix)] * 3
    alone_goal = structs.replace(goal, statistic="p50")
    if missed := alone_goal.missed_by(simulate(cost, memory, Load(alone, concurrency=1))):
        return f"{_TOO_SLOW}, {missed}."
    capacity = sharers * capacity_per_s(cost, memory, requests)
    if (low := math.floor(goal.rate / capacity) + 1) > most:
        return f"One replica keeps up with {capacity:.3g} requests a second, so it takes {low}."
    # By Little's law, it holds no more than its share of the capacity of a full batch.
    held = sharers * fill(cost, memory, requests) * min(goal.rate / capacity, 1)
    count = max(_LEAST_REQUESTS, round(_WAVES * held))
    stream = Load(cycled(requests, count), goal.rate, seed=load.seed)

    def outcome(replicas: int) -> Outcome:
        return simulate(cost, memory, Load(stream.timed(every=replicas)), sharers)

    # Look at ever longer strides for enough replicas, and then halve the last stride.
    high, stride = low, 1
    while missed := goal.missed_by(best := outcome(high)):
        if high == most:
            return f"With {most * replica.layout.devices} devices, {missed}."
        low, high, stride = high + 1, min(high + stride, most), 2 * stride
    while low < high:
        middle = (low + high) // 2
        if goal.missed_by(tried := outcome(middle)):
            low = middle + 1
        else:
            high, best = middle, tried
    layout = structs.replace(replica.layout, dp=high * sharers)
    return Plan(
        chip=replica.hardware.chip.name,
        device_count=layout.devices,
        **structs.asdict(layout),
        servers=high if layout.ep > 1 else 1,
        nodes=-(-layout.devices // replica.hardware.fabric.ranks),
        load=structs.replace(best, rate=goal.rate / high),
        capacity_requests_per_s=high * capacity,
        kv_cache_tokens=memory.cache_tokens,
        # The engine would deal the experts across all replicas, so each is a server of its own.
        engine_flags=(replica if layout.ep > 1 else replace(replica, layout=layout)).engine_flags(),
    )


def try_layouts(deployment: Deployment, load: Load, goal: Goal) -> Iterator[Plan | Rejection]:
    """Each layout of a replica that may be among the best. The deployment's own plays no part."""
    deployment.require_length(load.longest.tokens)
    fewest, too_slow = goal.max_devices + 1, set()
    for layout in _replica_layouts(deployment, goal.max_devices):
        # A pipeline or shared experts are more to run and to go wrong, so they must save devices.
        is_plain = layout.devices == layout.tp
        most = min(int(fewest * _RUNNERS_UP), goal.max_devices) if is_plain else fewest - 1
        # More stages never shorten a lone request's steps.
        if layout.devices > most or structs.replace(layout, pp=1) in too_slow:
            continue
        replica = replace(deployment, layout=layout)
        found = _fewest_replicas(replica, load, goal, most // layout.devices)
        if isinstance(found, Plan):
            fewest = min(fewest, found.device_count)
            yield found
        else:
            if found.startswith(_TOO_SLOW):
                too_slow.add(layout)
            longest = account(replica).longest_request(replica.max_tokens)
            lacks_context = load.longest.tokens <= longest < replica.max_tokens
            yield Rejection(deployment.hardware.chip.name, layout, found, lacks_context)


def ranked(plans: list[Plan]) -> list[Plan]:
    """The fewest devices first, and among equals the most room for more load."""
    return sorted(plans, key=lambda plan: (plan.device_count, -plan.capacity_requests_per_s))
