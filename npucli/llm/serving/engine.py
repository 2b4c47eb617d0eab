"""One replica's scheduler, step by step as vLLM's: continuous batching with chunked prompts.

Each step gives every generating request one token, and spends what is left of its budget of tokens
on prompts, first come first served. When the cache is full, the newest request is preempted and
later read again. Steps between which nothing changes are taken together, so the cost follows the
requests and their pages, and not the tokens.
"""

import heapq
import math
from collections import deque
from itertools import count

from msgspec import Struct

from npucli.llm.serving.cache import Lease, PagedCache, Segment
from npucli.llm.serving.memory import Account
from npucli.llm.serving.steps import StepCost


class Request(Struct, frozen=True):
    prompt_tokens: int
    output_tokens: int
    arrival_us: float = 0.0
    # The beginning of the prompt, as far as other requests may have it too.
    prefix: tuple[Segment, ...] = ()

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens


class Sequence(Struct, eq=False):
    """A request inside the engine."""

    request: Request
    # Of the prompt and, after a preemption, of its own output too.
    read_tokens: int = 0
    # It had generated so many at the engine's step `since`, which is None unless it generates.
    generated: int = 0
    since: int | None = None
    # What it adds to each step, and which entry of the engine's agenda is its own.
    attention_us: float = 0.0
    ticket: int = -1
    started_us: float | None = None
    first_token_us: float = math.nan
    finished_us: float = math.nan

    @property
    def tokens(self) -> int:
        return self.request.prompt_tokens + self.generated


# Prompts, and how many tokens of each a step reads.
Chunks = list[tuple[Sequence, int]]


def _steps_until(span_us: float, step_us: float, most: int) -> int:
    return most if most * step_us <= span_us else max(math.ceil(span_us / step_us), 1)


class Engine:
    """The cache must be able to hold each request alone."""

    def __init__(self, cost: StepCost, memory: Account) -> None:
        self.cost, deployment = cost, cost.deployment
        settings, stages = deployment.settings, deployment.layout.pp
        self.cache = PagedCache(memory.shape, memory.cache_bytes)
        self._page_tokens = settings.page_tokens
        self._step_tokens = settings.step_tokens * stages
        self._max_running = min(settings.max_requests, self._step_tokens)
        # A recurrent state cannot be taken up again from the middle of a prompt.
        self._shares_prefixes = settings.prefix_caching and not memory.shape.state_bytes
        self.now_us = 0.0
        self.waiting: deque[Sequence] = deque()
        # In the order of their admission.
        self.running: dict[Sequence, Lease] = {}
        self._reading: deque[Sequence] = deque()
        self._steps = 0
        self._attention_us = 0.0
        # The step at which each generating request ends or needs a new page.
        self._agenda: list[tuple[int, int, Sequence]] = []
        self._tickets = count()
        self.preemptions = self.cached_prompt_tokens = 0
        self.peak_running = self.peak_cache_bytes = 0

    @property
    def is_idle(self) -> bool:
        return not (self.running or self.waiting)

    def submit(self, request: Request) -> Sequence:
        self.waiting.append(sequence := Sequence(request))
        return sequence

    def generated(self, sequence: Sequence) -> int:
        """The tokens that it has given so far."""
        return sequence.generated + (0 if sequence.since is None else self._steps - sequence.since)

    def abort(self, sequence: Sequence) -> None:
        if sequence in self.running:
            self._remove(sequence)
        elif sequence in self.waiting:
            self.waiting.remove(sequence)

    def change_pace(self, cost: StepCost) -> None:
        """Go on under other conditions of the hardware."""
        self.cost, self._attention_us = cost, 0.0
        for sequence in (each for each in self.running if each.since is not None):
            tokens = sequence.request.prompt_tokens + self.generated(sequence)
            sequence.attention_us = cost.generating_us(tokens)
            self._attention_us += sequence.attention_us

    def advance(self, until_us: float) -> list[Sequence]:
        """Take one step, or several equal ones as far as a time. Give the requests that ended."""
        chunks, step_us, most = self.schedule()
        return self.take(chunks, step_us, _steps_until(until_us - self.now_us, step_us, most))

    def schedule(self) -> tuple[Chunks, float, int]:
        """The next step's prompts, its time, and how many steps will be just like it."""
        generating = len(self.running) - len(self._reading)
        chunks = self._chunks(self._step_tokens - generating) if self._has_prompts else []
        tokens, attention_us = generating, self._attention_us
        for sequence, size in chunks:
            tokens += size
            attention_us += self.cost.reading_us(sequence.read_tokens, sequence.read_tokens + size)
        step_us = self.cost.step_us(generating + len(chunks), tokens, attention_us, len(chunks))
        return chunks, step_us, 1 if chunks else self._agenda[0][0] - self._steps

    def take(self, chunks: Chunks, step_us: float, steps: int) -> list[Sequence]:
        self.now_us += steps * step_us
        self._steps += steps
        self.peak_cache_bytes = max(self.peak_cache_bytes, self.cache.used_bytes)
        return self._settle(self._due(chunks))

    @property
    def _has_prompts(self) -> bool:
        return bool(self._reading or self.waiting)

    def _chunks(self, budget: int) -> Chunks:
        chunks: Chunks = []
        while budget > 0 and (len(chunks) < len(self._reading) or self._admit()):
            sequence = self._reading[len(chunks)]
            size = min(sequence.tokens - sequence.read_tokens, budget)
            chunks.append((sequence, size))
            budget -= size
        return chunks

    def _prefix(self, sequence: Sequence) -> tuple[Segment, ...]:
        return sequence.request.prefix if self._shares_prefixes else ()

    def _admit(self) -> bool:
        if not self.waiting or len(self.running) >= self._max_running:
            return False
        sequence = self.waiting[0]
        if (lease := self.cache.admit(sequence.tokens, self._prefix(sequence))) is None:
            return False
        # Only whole pages are shared, and the last token is always read, for its logits.
        cached = min(sum(segment.tokens for segment in lease.shared), sequence.tokens - 1)
        sequence.read_tokens = cached - cached % self._page_tokens
        if sequence.started_us is None:
            sequence.started_us = self.now_us
            self.cached_prompt_tokens += sequence.read_tokens
        self.running[sequence] = lease
        self._reading.append(self.waiting.popleft())
        self.peak_running = max(self.peak_running, len(self.running))
        return True

    def _due(self, chunks: Chunks) -> list[Sequence]:
        """The requests that have just ended their prompt, a page or their output."""
        due, agenda = [], self._agenda
        while agenda and agenda[0][0] <= self._steps:
            _, ticket, sequence = heapq.heappop(agenda)
            if ticket == sequence.ticket:
                sequence.generated, sequence.since = self.generated(sequence), self._steps
                due.append(sequence)
        for sequence, size in chunks:
            sequence.read_tokens += size
            if sequence.read_tokens == sequence.tokens:
                self._reading.popleft()
                self.cache.publish(self.running[sequence], self._prefix(sequence))
                if not sequence.generated:
                    sequence.first_token_us = self.now_us
                sequence.generated, sequence.since = sequence.generated + 1, self._steps
                due.append(sequence)
        return due

    def _settle(self, due: list[Sequence]) -> list[Sequence]:
        finished = [each for each in due if each.generated == each.request.output_tokens]
        for sequence in finished:
            sequence.finished_us = self.now_us
            self._remove(sequence)
        for sequence in due:
            if sequence in self.running:
                self._extend(sequence)
        return finished

    def _extend(self, sequence: Sequence) -> None:
        """Give a request room for its next tokens, up to the end of a page."""
        tokens = sequence.tokens
        while not self.cache.grow(self.running[sequence], tokens):
            newest = next(reversed(self.running))
            self._remove(newest)
            self.waiting.appendleft(newest)
            self.preemptions += 1
            if newest is sequence:
                return
        left = sequence.request.output_tokens - sequence.generated
        steps = min(-tokens % self._page_tokens + 1, left)
        attention_us = self.cost.generating_us(tokens + steps // 2)
        self._attention_us += attention_us - sequence.attention_us
        sequence.attention_us, sequence.ticket = attention_us, next(self._tickets)
        heapq.heappush(self._agenda, (self._steps + steps, sequence.ticket, sequence))

    def _remove(self, sequence: Sequence) -> None:
        self.cache.release(self.running.pop(sequence))
        if sequence.since is None:
            self._reading.remove(sequence)
        self._attention_us -= sequence.attention_us
        sequence.generated = self.generated(sequence)
        sequence.since, sequence.attention_us, sequence.ticket = None, 0.0, -1


class Lockstep:
    """Replicas that share their experts. vLLM pads each one's step to the largest."""

    def __init__(self, engines: list[Engine]) -> None:
        self.engines, self.now_us = engines, 0.0

    @property
    def is_idle(self) -> bool:
        return all(engine.is_idle for engine in self.engines)

    def submit(self, request: Request) -> Sequence:
        engine = min(self.engines, key=lambda each: len(each.running) + len(each.waiting))
        return engine.submit(request)

    def advance(self, until_us: float) -> list[Sequence]:
        busy = [engine for engine in self.engines if not engine.is_idle]
        for engine in busy:
            engine.now_us = self.now_us
        prompts, times_us, mosts = zip(*(engine.schedule() for engine in busy), strict=True)
        step_us = max(times_us)
        steps = _steps_until(until_us - self.now_us, step_us, min(mosts))
        self.now_us += steps * step_us
        pairs = zip(busy, prompts, strict=True)
        return [done for engine, chunks in pairs for done in engine.take(chunks, step_us, steps)]
