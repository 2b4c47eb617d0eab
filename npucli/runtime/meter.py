"""Simulated time for the kernels that a run really launched, under the conditions that it met."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from npucli.compiler.codegen import Conditions, Schedule, Tiling, retimed_us
from npucli.compiler.codegen.search import similar
from npucli.compiler.kernels import Kernel
from npucli.compiler.model import CompiledModel
from npucli.driver.launch import Launch
from npucli.ops.work import Work

# By kernel index, what ran in place of the compiled kernel: nothing if its result was cached, and
# other work if its shapes, or the steps of its body, depend on data.
Changes = Mapping[int, Sequence[Kernel]]

_KEPT_SHAPES = 256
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


class _Anchor(NamedTuple):
    """The latest shapes that were scheduled in full."""

    memory: object
    works: list[Work]
    schedule: Schedule
    ends_us: list[float]


@dataclass
class _Worked:
    """What is known at one clock, with one set of cores."""

    conditions: Conditions
    tilings: dict[Hashable, Tiling] = field(default_factory=dict)
    anchor: _Anchor | None = None
    # By shapes: the time at which the first so many kernels have all ended.
    ends_us: dict[Hashable, list[float]] = field(default_factory=dict)


# What one device's meters have worked out, kept from one shape of a model to the next.
Timetable = dict[Hashable, _Worked]


class Meter:
    def __init__(
        self,
        model: CompiledModel,
        pinned: bool,
        table: Timetable | None = None,
        shapes: Hashable = None,
    ) -> None:
        self.model, self.pinned = model, pinned
        self._table, self._shapes = {} if table is None else table, shapes
        self._schedules: dict[Conditions, Schedule] = {}

    def _worked(self, launch: Launch) -> _Worked:
        key = launch.clock_mhz, launch.cores, self.pinned
        if key not in self._table or len(self._table[key].conditions.plans) > _KEPT_PLANS:
            self._table[key] = _Worked(Conditions(self.model.chip, launch.clock_mhz, launch.cores))
        return self._table[key]

    def conditions(self, launch: Launch) -> Conditions:
        return self._worked(launch).conditions

    def schedule(self, launch: Launch) -> Schedule:
        """A product takes the tiles that were found for an earlier shape like its own."""
        worked, kernels = self._worked(launch), self.model.kernels
        if worked.conditions not in self._schedules:
            kinds = [similar(kernel.work) for kernel in kernels]
            pairs = zip(kernels, kinds, strict=True)
            known = {k.name: worked.tilings[kind] for k, kind in pairs if kind in worked.tilings}
            schedule = self.model.schedule(worked.conditions, pinned=self.pinned, tilings=known)
            for kind, slot in zip(kinds, schedule.kernels, strict=True):
                if kind and slot.plan.tiling and not slot.plan.tiling.cores:
                    worked.tilings[kind] = slot.plan.tiling
            self._schedules[worked.conditions] = schedule
        return self._schedules[worked.conditions]

    def ends_us(self, launch: Launch) -> list[float]:
        worked = self._worked(launch)
        if self._shapes not in worked.ends_us:
            if len(worked.ends_us) == _KEPT_SHAPES:
                del worked.ends_us[next(iter(worked.ends_us))]
            worked.ends_us[self._shapes] = self._adjusted(worked) or self._in_full(launch)
        return worked.ends_us[self._shapes]

    def _in_full(self, launch: Launch) -> list[float]:
        schedule, works = self.schedule(launch), [kernel.work for kernel in self.model.kernels]
        ends_us = [*itertools.accumulate((k.end_us for k in schedule.kernels), max, initial=0.0)]
        self._worked(launch).anchor = _Anchor(self.model.memory, works, schedule, ends_us)
        return ends_us

    def _adjusted(self, worked: _Worked) -> list[float] | None:
        """When a decoder's cache grows, only attention and copies change. Those are timed again."""
        anchor = worked.anchor
        if anchor is None or anchor.memory is not self.model.memory:
            return None
        delays_us, known = [0.0], dict[Hashable, float]()
        slots = anchor.schedule.kernels
        for kernel, before, slot in zip(self.model.kernels, anchor.works, slots, strict=True):
            work, delay_us = kernel.work, 0.0
            if work is not before and work != before:
                if similar(work):
                    return None
                if (key := (id(work), slot.misses)) not in known:
                    known[key] = retimed_us(slot, work, self.model.options.level)
                delay_us = known[key] - slot.cost.time_us
            delays_us.append(delays_us[-1] + delay_us)
        pairs = zip(anchor.ends_us, delays_us, strict=True)
        return [*itertools.accumulate((end_us + delay_us for end_us, delay_us in pairs), max)]

    def between_us(self, launch: Launch, first: int, end: int, changes: Changes) -> float:
        """How much later the run ends for having the kernels from `first` up to `end`."""
        if not changes:
            ends_us = self.ends_us(launch)
            return ends_us[end] - ends_us[first]
        before, after = (
            self.model.schedule(
                self.conditions(launch),
                kernels=as_launched(self.model.kernels[:count], changes),
                pinned=self.pinned,
            ).time_us
            for count in (first, end)
        )
        return max(0.0, after - before)
