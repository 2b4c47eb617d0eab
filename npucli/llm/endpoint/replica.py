"""An engine kept in step with the wall clock, so that clients wait as long as they would."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable

from npucli.llm.endpoint.metrics import Meter, Metrics
from npucli.llm.serving.engine import Engine, Lockstep, Request, Sequence
from npucli.llm.serving.memory import Account
from npucli.llm.serving.steps import StepCost


class EngineDead(Exception):
    """A device failed under the engine, which serves nothing more."""


def now_us() -> float:
    return time.monotonic() * 1e6


class _Stream:
    def __init__(self) -> None:
        # How many new tokens each step gave. None is the engine's death.
        self.steps: asyncio.Queue[int | None] = asyncio.Queue()
        self.given, self.last_us = 0, 0.0


class Replica:
    def __init__(
        self,
        pace: Callable[[], StepCost],
        memory: Account,
        metrics: Metrics,
        number: int,
        name: str,
    ) -> None:
        self._pace, self.engine = pace, Engine(pace(), memory)
        self.meter = Meter(metrics, number, name, self.engine)
        self._streams: dict[Sequence, _Stream] = {}
        self.has_work = asyncio.Event()
        self.is_dead = False
        self._preemptions = self._hits = 0
        # Those still on their way to the scheduler count too.
        self.requests = 0

    async def generate(self, request: Request) -> AsyncGenerator[int, None]:
        """How many tokens come, each time that some do. Closing it aborts the request."""
        self.requests += 1
        sequence = None
        try:
            due_us = request.arrival_us + self._pace().deployment.overheads.request_us
            await asyncio.sleep((due_us - now_us()) / 1e6)
            if self.is_dead:
                raise EngineDead
            sequence = self.engine.submit(request)
            stream = self._streams[sequence] = _Stream()
            self.has_work.set()
            left = request.output_tokens
            while left:
                if (tokens := await stream.steps.get()) is None:
                    raise EngineDead
                left -= tokens
                yield tokens
        finally:
            self.requests -= 1
            if sequence is not None:
                del self._streams[sequence]
                self.engine.abort(sequence)

    def die(self) -> None:
        self.is_dead = True
        for stream in self._streams.values():
            stream.steps.put_nowait(None)

    def deliver(self) -> None:
        """What the last step gave."""
        engine, count = self.engine, self.meter.count
        count["num_preemptions"].inc(engine.preemptions - self._preemptions)
        count["prefix_cache_hits"].inc(engine.cached_prompt_tokens - self._hits)
        self._preemptions, self._hits = engine.preemptions, engine.cached_prompt_tokens
        for sequence, stream in self._streams.items():
            if tokens := engine.generated(sequence) - stream.given:
                self._deliver(sequence, stream, tokens)

    def _deliver(self, sequence: Sequence, stream: _Stream, tokens: int) -> None:
        request, meter, at_us = sequence.request, self.meter, self.engine.now_us
        since_arrival_s = (at_us - request.arrival_us) / 1e6
        if stream.given:
            meter.time["inter_token_latency_seconds"].observe((at_us - stream.last_us) / 1e6)
        else:
            queued_s = ((sequence.started_us or at_us) - request.arrival_us) / 1e6
            meter.time["request_queue_time_seconds"].observe(queued_s)
            meter.time["time_to_first_token_seconds"].observe(since_arrival_s)
            meter.count["prompt_tokens"].inc(request.prompt_tokens)
            meter.count["prefix_cache_queries"].inc(request.prompt_tokens)
        meter.count["generation_tokens"].inc(tokens)
        stream.given, stream.last_us = stream.given + tokens, at_us
        if stream.given == request.output_tokens:
            meter.time["e2e_request_latency_seconds"].observe(since_arrival_s)
        stream.steps.put_nowait(tokens)


async def run(replicas: list[Replica], pace: Callable[[], StepCost]) -> None:
    """Step one replica, or those that share their experts, until they die."""
    engines = Lockstep([replica.engine for replica in replicas])
    has_work = asyncio.Event()
    for replica in replicas:
        replica.has_work = has_work
    while not replicas[0].is_dead:
        if engines.is_idle:
            has_work.clear()
            await has_work.wait()
            engines.now_us = now_us()
            continue
        for engine in engines.engines:
            if (cost := pace()) is not engine.cost:
                engine.change_pace(cost)
        engines.advance(engines.now_us)
        # To the step's own end, so that a late wake-up is made good and never adds up.
        await asyncio.sleep((engines.now_us - now_us()) / 1e6)
        for replica in replicas:
            replica.deliver()
