"""Requests at a rate, from clients who wait for each answer, or at given times; what they get."""

import math
import random
from collections import deque
from collections.abc import Callable, Iterator
from collections.abc import Sequence as Many
from itertools import accumulate
from statistics import fmean, quantiles

from msgspec import Struct, structs

from npucli.llm.serving.engine import Engine, Lockstep, Request, Sequence
from npucli.llm.serving.memory import Account
from npucli.llm.serving.steps import StepCost

MAX_REQUESTS = 1_000_000
# A burst that measures capacity fills the engine so many times, within a limit.
_WAVES, _MOST_IN_BURST = 3, 3000
# Told how many more requests have ended.
Progress = Callable[[int], object]


class Spread(Struct, frozen=True):
    mean: float
    p50: float
    p90: float
    p99: float

    @classmethod
    def of(cls, times_us: list[float]) -> "Spread":
        """In milliseconds."""
        times = [time_us / 1e3 for time_us in times_us]
        cuts = quantiles(times if times[1:] else times * 2, n=100, method="inclusive")
        return cls(fmean(times), cuts[49], cuts[89], cuts[98])


class Outcome(Struct, frozen=True, kw_only=True):
    """In simulated time, as a client measures it."""

    requests: int
    # What was asked for: one of the two or, for a trace, neither.
    rate: float | None
    concurrency: int | None
    duration_s: float
    # The time to the first token; each request's mean time for a later token, if it has any; and
    # the time to the last.
    ttft_ms: Spread
    tpot_ms: Spread | None
    latency_ms: Spread
    requests_per_s: float
    output_tokens_per_s: float
    total_tokens_per_s: float
    preemptions: int
    # Of any one replica.
    peak_running: int
    peak_cache_share: float
    # Of the prompts' tokens, those that the prefix cache saved reading.
    prefix_hit_share: float


class Load(Struct, frozen=True):
    """Without a rate or a concurrency, each request comes at its own time."""

    requests: Many[Request]
    # A second, at random: a Poisson process. Infinity sends all at once.
    rate: float | None = None
    concurrency: int | None = None
    seed: int = 0

    @property
    def longest(self) -> Request:
        return max(self.requests, key=lambda each: each.tokens)

    def timed(self, every: int = 1) -> Many[Request]:
        """With `every`, as they reach a replica that gets one in so many."""
        if self.rate is None:
            return self.requests
        draw = random.Random(self.seed).gammavariate
        gaps_us = (draw(every, 1e6) / self.rate for _ in self.requests[1:])
        pairs = zip(self.requests, accumulate(gaps_us, initial=0.0), strict=True)
        return [structs.replace(request, arrival_us=at_us) for request, at_us in pairs]


def play(
    engine: Engine | Lockstep,
    requests: Many[Request],
    clients: int | None = None,
    delay_us: float = 0,
) -> Iterator[list[Sequence]]:
    """Run one replica to the end, giving the requests as they finish."""
    unsent = iter(requests)
    if clients:
        coming = deque(structs.replace(next(unsent), arrival_us=0.0) for _ in requests[:clients])
    else:
        coming = deque(unsent)
    while coming or not engine.is_idle:
        if engine.is_idle:
            engine.now_us = max(engine.now_us, coming[0].arrival_us + delay_us)
        while coming and coming[0].arrival_us + delay_us <= engine.now_us:
            engine.submit(coming.popleft())
        if finished := engine.advance(coming[0].arrival_us + delay_us if coming else math.inf):
            for _, request in zip(finished, unsent, strict=False):
                coming.append(structs.replace(request, arrival_us=engine.now_us))
            yield finished


def simulate(
    cost: StepCost,
    memory: Account,
    load: Load,
    replicas: int = 1,
    progress: Progress = lambda _: None,
) -> Outcome:
    """Requests, or clients, are dealt in turn to the replicas, or to those that step together."""
    requests, clients = load.timed(), load.concurrency
    together = min(cost.deployment.layout.expert_replicas, replicas)
    groups = min(replicas // together, clients or replicas, len(requests))
    engines, done = [Engine(cost, memory) for _ in range(groups * together)], []
    shares: list[list[Request]] = [[] for _ in range(groups)]
    for number, request in enumerate(requests):
        shares[number % (clients or groups) % groups].append(request)
    for number, share in enumerate(shares):
        engine = Lockstep(engines[number::groups]) if together > 1 else engines[number]
        own_clients = clients and len(range(number, clients, groups))
        for finished in play(engine, share, own_clients, cost.deployment.overheads.request_us):
            done += finished
            progress(len(finished))
    return _outcome(load, engines, done)


def _outcome(load: Load, engines: list[Engine], done: list[Sequence]) -> Outcome:
    duration_s = max(engine.now_us for engine in engines) / 1e6
    prompt_tokens = sum(each.request.prompt_tokens for each in done)
    output_tokens = sum(each.generated for each in done)
    later = [
        (s.finished_us - s.first_token_us) / (s.generated - 1) for s in done if s.generated > 1
    ]
    return Outcome(
        requests=len(done),
        rate=load.rate,
        concurrency=load.concurrency,
        duration_s=duration_s,
        ttft_ms=Spread.of([each.first_token_us - each.request.arrival_us for each in done]),
        tpot_ms=Spread.of(later) if later else None,
        latency_ms=Spread.of([each.finished_us - each.request.arrival_us for each in done]),
        requests_per_s=len(done) / duration_s,
        output_tokens_per_s=output_tokens / duration_s,
        total_tokens_per_s=(prompt_tokens + output_tokens) / duration_s,
        preemptions=sum(engine.preemptions for engine in engines),
        peak_running=max(engine.peak_running for engine in engines),
        peak_cache_share=max(e.peak_cache_bytes / e.cache.capacity_bytes for e in engines),
        prefix_hit_share=sum(engine.cached_prompt_tokens for engine in engines) / prompt_tokens,
    )


def burst_us(cost: StepCost, memory: Account, requests: Many[Request]) -> float:
    """How long one replica takes over requests that are all there at the start."""
    engine = Engine(cost, memory)
    for request in requests:
        engine.submit(request)
    while not engine.is_idle:
        engine.advance(math.inf)
    return engine.now_us


def cycled(requests: Many[Request], count: int) -> list[Request]:
    """So many requests like these. Only a prefix that all of them have is shared between rounds."""
    common = requests[0].prefix if requests[0].prefix == requests[-1].prefix else ()
    again = [structs.replace(each, prefix=common) for each in requests[:count]]
    return [*requests[:count], *(again[n % len(again)] for n in range(count - len(requests)))]


def fill(cost: StepCost, memory: Account, requests: Many[Request]) -> int:
    """About how many such requests one replica runs at once."""
    tokens = round(fmean(each.tokens for each in requests))
    return max(min(cost.deployment.settings.max_requests, memory.most_requests(tokens)), 1)


def capacity_per_s(cost: StepCost, memory: Account, requests: Many[Request]) -> float:
    """The rate of such requests above which one replica's queue grows without end."""
    burst = cycled(requests, min(_WAVES * fill(cost, memory, requests), _MOST_IN_BURST))
    alone = len(burst) * 1e6 / burst_us(cost, memory, burst)
    if (sharers := cost.deployment.layout.expert_replicas) == 1:
        return alone
    # A burst would have all replicas read their prompts in the same steps. In service, each one's
    # prompts hold up the others. The first third of the requests fills them, and the last drains.
    stream = Load(cycled(requests, len(burst) * sharers), alone * sharers).timed()
    engines = Lockstep([Engine(cost, memory) for _ in range(sharers)])
    ends_us = [each.finished_us for finished in play(engines, stream) for each in finished]
    third = len(ends_us) // 3
    return min(third * 1e6 / max(ends_us[2 * third] - ends_us[third], 1) / sharers, alone)
