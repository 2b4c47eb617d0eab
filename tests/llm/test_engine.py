import math
import random

import pytest

from npucli.catalog.architectures import describe
from npucli.catalog.chips import load_chip
from npucli.llm.hardware import Hardware
from npucli.llm.serving.cache import Segment
from npucli.llm.serving.deployment import Deployment, Settings
from npucli.llm.serving.engine import Engine, Request
from npucli.llm.serving.load import play
from npucli.llm.serving.memory import account
from npucli.llm.serving.steps import StepCost
from tests.llm.configs import LLAMA_8B

HARDWARE = Hardware.of_chip(load_chip("910B3"))


def engine(**settings):
    deployment = Deployment(describe(LLAMA_8B, "x"), HARDWARE, settings=Settings(**settings))
    return Engine(StepCost(deployment), account(deployment))


def some_requests(seed, count, prefixes=((),)):
    draw = random.Random(seed)
    times = sorted(draw.uniform(0, 4e6) for _ in range(count))
    return [
        Request(draw.randint(600, 3000), draw.randint(1, 300), at_us, draw.choice(prefixes))
        for at_us in times
    ]


def token_by_token(engine, requests):
    """The same rules with no short cuts: each request's first and last token's time."""
    cost, settings, memory = engine.cost, engine.cost.deployment.settings, engine.cache
    shape = account(cost.deployment).shape
    coming = [{"request": each, "read": 0, "made": 0} for each in requests]
    waiting, running, times, now = [], [], {}, 0.0

    def length(each):
        return each["request"].prompt_tokens + each["made"]

    def fit(batch):
        return sum(shape.request_bytes(length(each)) for each in batch) <= memory.capacity_bytes

    while coming or waiting or running:
        now = now if waiting or running else max(now, coming[0]["request"].arrival_us)
        while coming and coming[0]["request"].arrival_us <= now:
            waiting.append(coming.pop(0))
        while not fit(running):
            waiting.insert(0, running.pop() | {"read": 0})
        generating = [each for each in running if each["read"] is None]
        budget, chunks = settings.step_tokens - len(generating), []
        while budget:
            if len(generating) + len(chunks) == len(running):
                if not waiting or len(running) == settings.max_requests:
                    break
                if not fit([*running, waiting[0]]):
                    break
                running.append(waiting.pop(0))
            each = running[len(generating) + len(chunks)]
            chunks.append((each, min(budget, length(each) - each["read"])))
            budget -= chunks[-1][1]
        attention = sum(cost.generating_us(length(each)) for each in generating)
        attention += sum(cost.reading_us(e["read"], e["read"] + size) for e, size in chunks)
        tokens = settings.step_tokens - budget
        now += cost.step_us(len(generating) + len(chunks), tokens, attention, len(chunks))
        for each, size in chunks:
            each["read"] += size
            if each["read"] == length(each):
                each["read"] = None
                generating.append(each)
        for each in generating:
            each["made"] += 1
            times[each["request"]] = (times.get(each["request"], (now,))[0], now)
        running = [each for each in running if each["made"] < each["request"].output_tokens]
    return times


@pytest.mark.parametrize(
    ("settings", "preempts"),
    [({}, False), ({"max_requests": 4}, False), ({"memory_utilization": 0.285}, True)],
)
def test_steps_taken_together_give_the_times_of_steps_taken_singly(settings, preempts):
    requests, fast = some_requests(1, 30), engine(page_tokens=16, **settings)
    done = [each for finished in play(fast, requests) for each in finished]
    assert (len(done), fast.preemptions > 0) == (30, preempts)
    expected = token_by_token(fast, requests)
    for each in done:
        times = (each.first_token_us, each.finished_us)
        assert times == pytest.approx(expected[each.request], rel=0.002)


@pytest.mark.parametrize("seed", range(5))
def test_the_cache_never_overflows_and_ends_empty_whatever_is_shared_or_aborted(seed):
    first, second = Segment("a", 256), Segment("b", 300)
    requests = some_requests(seed, 60, [(), (first,), (first, second), (Segment("c", 512),)])
    small, draw = engine(memory_utilization=0.285), random.Random(seed)
    sequences = [small.submit(each) for each in requests]
    while not small.is_idle:
        small.advance(math.inf)
        assert 0 <= small.cache.used_bytes <= small.cache.capacity_bytes
        if draw.random() < 0.05:
            small.abort(draw.choice(sequences))
    assert small.cache.used_bytes == 0 < small.cached_prompt_tokens
    ended = [each for each in sequences if not math.isnan(each.finished_us)]
    assert len(ended) > 40
    assert all(each.generated == each.request.output_tokens for each in ended)


def test_a_prefix_stays_cached_until_its_room_is_needed():
    small, shared = engine(memory_utilization=0.285), Request(2000, 1, prefix=(Segment(0, 1024),))

    def hits(request):
        before = small.cached_prompt_tokens
        list(play(small, [request]))
        return small.cached_prompt_tokens - before

    assert (hits(shared), hits(shared)) == (0, 1024)
    hits(Request(account(small.cost.deployment).cache_tokens - 1, 1))
    assert hits(shared) == 0
