"""Simulated time for the kernels that a run really launched, under the conditions that it met."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from npucli.compiler.codegen import Conditions, Schedule
from npucli.compiler.model import CompiledModel, Kernel
from npucli.driver.launch import Launch

# By kernel index, what ran in place of the compiled kernel: nothing if its result was cached, and
# other work if its shapes, or the steps of its body, depend on data.
Changes = Mapping[int, Sequence[Kernel]]
_KEPT_SCHEDULES = 64
_KEPT_PLANS = 20_000


def as_launched(kernels: Sequence[Kernel], changes: Changes) -> list[Kernel]:
    launched: list[Kernel] = []
    # For each kernel, the launches whose end stands for its own.
    ends: list[tuple[int, ...]] = []
    for index, kernel in enumerate(kernels):
        after = tuple(sorted({end for earlier in kernel.after for end in ends[earlier]}))
        for part in changes.get(index, [kernel]):
            launched.append(replace(part, after=after))
            after = (len(launched) - 1,)
        ends.append(after[-1:])
    return launched


@dataclass
class Timetable:
    """What one device's meters have worked out, kept from one shape of a model to the next."""

    # By clock and cores. Each holds the tiles that were searched under it.
    conditions: dict[Hashable, Conditions] = field(default_factory=dict)
    # Each with the time at which its first so many kernels have all ended.
    schedules: dict[Hashable, tuple[Schedule, list[float]]] = field(default_factory=dict)


class Meter:
    def __init__(
        self,
        model: CompiledModel,
        pinned: bool,
        table: Timetable | None = None,
        shapes: Hashable = None,
    ) -> None:
        self.model, self.pinned = model, pinned
        self._table, self._shapes = table or Timetable(), shapes

    def conditions(self, launch: Launch) -> Conditions:
        known, key = self._table.conditions, (launch.clock_mhz, launch.cores)
        if key not in known or len(known[key].plans) > _KEPT_PLANS:
            known[key] = Conditions(self.model.chip, *key)
        return known[key]

    def _entry(self, launch: Launch) -> tuple[Schedule, list[float]]:
        known = self._table.schedules
        key = self._shapes, self.pinned, launch.clock_mhz, launch.cores
        if key not in known:
            if len(known) == _KEPT_SCHEDULES:
                del known[next(iter(known))]
            schedule = self._schedule(launch, self.model.kernels)
            ends = itertools.accumulate((k.end_us for k in schedule.kernels), max, initial=0.0)
            known[key] = schedule, list(ends)
        return known[key]

    def _schedule(self, launch: Launch, kernels: Sequence[Kernel]) -> Schedule:
        return self.model.schedule(self.conditions(launch), kernels=kernels, pinned=self.pinned)

    def schedule(self, launch: Launch) -> Schedule:
        return self._entry(launch)[0]

    def between_us(self, launch: Launch, first: int, end: int, changes: Changes) -> float:
        """How much later the run ends for having the kernels from `first` up to `end`."""
        if not changes:
            ends = self._entry(launch)[1]
            return ends[end] - ends[first]
        before, after = (
            self._schedule(launch, as_launched(self.model.kernels[:count], changes)).time_us
            for count in (first, end)
        )
        return max(0.0, after - before)
