"""Where the jobs' time went, and when nodes were out of service, from a world's record."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Literal

from npucli.units import SECOND
from npucli.world.monitor import Observation, Progress, Service
from npucli.world.state import JobSpec

Use = Literal[
    "useful", "checkpoints", "redone", "stalled", "restarting", "waiting_for_nodes", "slowed",
    "wrong_results",
]  # fmt: skip
# Its start and its end.
Span = tuple[int, int]

# A job below this share of its speed is in an outage.
_SERVED = 0.7
_WAITS: dict[str | None, Use] = {"nodes": "waiting_for_nodes", "restart": "restarting"}


class JobLedger:
    def __init__(self, spec: JobSpec, span: range) -> None:
        self.spec, self._span = spec, span
        self.spent_us: dict[Use, float] = {}
        self.outages: list[Span] = []
        self.restarts = self.spares_used = 0
        self._last: Progress | None = None
        # Steps that count as useful, and that a restart could still take back.
        self._sound_steps = 0.0

    def take(self, progress: Progress) -> None:
        if progress.time_us >= self._span.stop:
            return
        if last := self._last:
            steps = self._pass(last, progress.time_us)
            if progress.restarts > last.restarts:
                self.restarts += progress.restarts - last.restarts
                self.spares_used += len({*progress.nodes}.difference(last.nodes))
                self._go_back(last.step + steps - progress.step)
        self._last = progress

    def close(self) -> None:
        if self._last:
            self._pass(self._last, self._span.stop)

    def _spend(self, use: Use, time_us: float) -> None:
        self.spent_us[use] = self.spent_us.get(use, 0.0) + time_us

    def _costs_us(self, steps: float) -> tuple[float, float]:
        """What so many steps take on sound nodes, and what their checkpoints do."""
        spec = self.spec
        return steps / spec.steps_per_s * SECOND, steps / spec.checkpoint_steps * spec.checkpoint_us

    def _pass(self, progress: Progress, end_us: int) -> float:
        """Book a stretch of time, and say how many steps were done in it."""
        start_us, spec = progress.time_us, self.spec
        took_us = end_us - start_us
        steps = progress.speed * spec.with_checkpoints(spec.steps_per_s) * took_us / SECOND
        if not progress.speed:
            self._spend(_WAITS.get(progress.awaits, "stalled"), took_us)
        elif progress.is_corrupt:
            self._spend("wrong_results", took_us)
            self._sound_steps -= min(self._sound_steps, steps)
        else:
            work_us, saving_us = self._costs_us(steps)
            self._spend("useful", work_us)
            self._spend("checkpoints", saving_us)
            self._spend("slowed", max(0.0, took_us - work_us - saving_us))
            self._sound_steps += steps
        # A leak costs nothing until it ends the job.
        if took_us and (progress.speed < _SERVED or progress.is_corrupt):
            goes_on = self.outages and self.outages[-1][1] == start_us
            self.outages.append((self.outages.pop()[0] if goes_on else start_us, end_us))
        return steps

    def _go_back(self, steps: float) -> None:
        """A served request stays served."""
        if self.spec.kind == "train":
            work_us, saving_us = self._costs_us(max(0.0, min(steps, self._sound_steps)))
            self._spend("useful", -work_us)
            self._spend("checkpoints", -saving_us)
            self._spend("redone", work_us + saving_us)
            self._sound_steps = 0.0


class Ledger:
    def __init__(self, jobs: Iterable[JobSpec], span: range, record: Iterable[Observation]) -> None:
        self.jobs = {spec.name: JobLedger(spec, span) for spec in jobs}
        # By node, when it was out of service.
        self.absences: dict[int, list[Span]] = {}
        for noted in record:
            if isinstance(noted, Progress) and noted.name in self.jobs:
                self.jobs[noted.name].take(noted)
            elif isinstance(noted, Service) and noted.time_us < span.stop:
                own = self.absences.setdefault(noted.node, [])
                now_us = noted.time_us
                own.append((now_us, span.stop) if noted.is_out else (own.pop()[0], now_us))
        for job in self.jobs.values():
            job.close()


def levels(spans: Iterable[tuple[Span, int]], over: range) -> list[tuple[Span, int]]:
    """The sum of the weights of the spans that overlap, for each stretch in which it holds."""
    changes: Counter[int] = Counter({over.start: 0, over.stop: 0})
    for (start_us, end_us), weight in spans:
        changes[start_us] += weight
        changes[end_us] -= weight
    times, level, found = sorted(changes), 0, []
    for start_us, end_us in pairwise(times):
        level += changes[start_us]
        found.append(((start_us, end_us), level))
    return found
