"""Which faults strike, and when: the same for any runbook."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, count

from msgspec import Struct

from npucli.catalog.faults import Fault
from npucli.catalog.servers import Definition
from npucli.catalog.shipped import shipped
from npucli.catalog.toml import Document
from npucli.chance import draw
from npucli.drills.scenario.plan import PlannedFault
from npucli.errors import BadInput
from npucli.units import DAY, SECOND
from npucli.world import injection
from npucli.world.injection import MAX_CAUSES, Injection

MAX_DAYS = 3650


class MixEntry(Struct, frozen=True, kw_only=True):
    cause: str
    count: int
    kind: str
    variant: str | None = None
    permanent: bool = False


class Mix(Struct, frozen=True):
    entry: tuple[MixEntry, ...]


def _possible(definition: Definition) -> Iterator[tuple[MixEntry, Fault]]:
    for entry in Document.open(shipped("state", "chaos.toml")).decode(Mix).entry:
        fault = injection.find_fault(entry.kind)
        with suppress(BadInput):  # This chip cannot have it.
            injection.choose_variant(fault, entry.variant, definition.chip)
            yield entry, fault


def draw_faults(definition: Definition, span_us: int, rate: float) -> Iterator[PlannedFault]:
    """A Poisson process. Nothing that a runbook does has a part in it."""
    mix, seed, time_us = list(_possible(definition)), definition.seed, 0
    bounds = list(accumulate(entry.count for entry, _ in mix))
    for number in count():
        gap_days = -math.log(1 - draw(seed, "chaos-gap", number)) / rate
        time_us += max(1, round(min(gap_days, 2 * MAX_DAYS) * DAY / SECOND)) * SECOND
        if time_us >= span_us or number == MAX_CAUSES:
            return
        chosen = draw(seed, "chaos-kind", number) * bounds[-1]
        entry, fault = next(pair for pair, top in zip(mix, bounds, strict=True) if chosen < top)
        yield PlannedFault(
            fault=fault,
            device=int(draw(seed, "chaos-device", number) * len(definition.slots)),
            how=Injection(variant=entry.variant, after_us=time_us, permanent=entry.permanent),
        )
