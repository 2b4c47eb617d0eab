"""Which faults strike, where and when: the same for any runbook, spares or checkpoints."""

import math
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate, count

from msgspec import Struct

from npucli.catalog.chips import Chip
from npucli.catalog.faults import Fault
from npucli.catalog.servers import Definition
from npucli.catalog.shipped import is_path, shipped
from npucli.catalog.toml import Document
from npucli.chance import draw
from npucli.drills.chaos.trace import Recorded
from npucli.errors import BadInput, NpuError
from npucli.units import DAY, HOUR, SECOND
from npucli.world import injection

MAX_DAYS = 3650
MAX_FAULTS = 100_000
# The faults of one cluster begin within so long.
_CLUSTER_US = 1 * HOUR
# A record tells of one node, so a fault that would hit its neighbours too is not played as it is.
_OWN = ("device", "node")
_NUMBERED_NODE = re.compile("node-(0|[1-9][0-9]{0,3})", re.I)


class MixEntry(Struct, frozen=True, kw_only=True):
    cause: str
    group: str = ""
    count: int
    kind: str
    variant: str | None = None
    permanent: bool = False
    together: tuple[int, ...] = ()


class FleetMix(Struct, frozen=True):
    nodes: int
    days: int
    delays_h: tuple[float, ...]
    entry: tuple[MixEntry, ...]

    @property
    def faults_per_node_day(self) -> float:
        return sum(entry.count for entry in self.entry) / self.nodes / self.days


class Mix(Struct, frozen=True):
    entry: tuple[MixEntry, ...]
    fleet: FleetMix


class Strike(Struct, frozen=True, kw_only=True):
    """A fault to come. Its times are from the start of the run."""

    time_us: int
    node: int = 0
    device: int
    fault: Fault
    variant: str | None = None
    permanent: bool = False
    # What the source of the mix, or the record, calls it.
    cause: str = ""
    # Those of a replayed fault: its end, and its node's name in the record.
    end_us: int | None = None
    recorded_node: str | None = None
    # The record's name for it matches no fault that we know.
    is_stand_in: bool = False


@cache
def load_mix() -> Mix:
    return Document.open(shipped("state", "chaos.toml")).decode(Mix)


def _chips(servers: Sequence[Definition]) -> list[Chip]:
    return list({server.chip.name: server.chip for server in servers}.values())


def _possible(entries: Sequence[MixEntry], chips: list[Chip]) -> Iterator[tuple[MixEntry, Fault]]:
    for entry in entries:
        fault = injection.find_fault(entry.kind)
        with suppress(BadInput):  # One of the chips cannot have it.
            for chip in chips:
                injection.choose_variant(fault, entry.variant, chip)
            yield entry, fault


def _arrivals(seed: int, span_us: int, per_day: float) -> Iterator[tuple[int, int]]:
    """A Poisson process: the number and the time of each."""
    time_us = 0
    for number in count():
        gap_days = -math.log(1 - draw(seed, "chaos-gap", number)) / per_day
        time_us += max(1, round(min(gap_days, 2 * MAX_DAYS) * DAY / SECOND)) * SECOND
        if time_us >= span_us:
            return
        yield number, time_us


def _pick(bounds: Sequence[float], chance: float) -> int:
    return min(bisect(bounds, chance * bounds[-1]), len(bounds) - 1)


def _strike(entry: MixEntry, fault: Fault, time_us: int, node: int, device: int) -> Strike:
    return Strike(
        time_us=time_us,
        node=node,
        device=device,
        fault=fault,
        variant=entry.variant,
        permanent=entry.permanent,
        cause=_label(entry.group, entry.cause),
    )


def _label(group: str, cause: str) -> str:
    return cause if cause.startswith(group) else f"{group}: {cause}".removesuffix(": ")


def draw_for_server(definition: Definition, span_us: int, per_day: float) -> list[Strike]:
    mix, seed = list(_possible(load_mix().entry, [definition.chip])), definition.seed
    bounds, strikes = list(accumulate(entry.count for entry, _ in mix)), []
    for number, time_us in _arrivals(seed, span_us, per_day):
        device = int(draw(seed, "chaos-device", number) * len(definition.slots))
        entry, fault = mix[_pick(bounds, draw(seed, "chaos-kind", number))]
        strikes.append(_strike(entry, fault, time_us, 0, device))
    return strikes


def draw_for_fleet(
    servers: Sequence[Definition], span_us: int, per_day: float, *, independent: bool = False
) -> list[Strike]:
    """Faults come in clusters, and some nodes have many more than others, unless `independent`."""
    fleet, seed, nodes = load_mix().fleet, servers[0].seed, len(servers)
    incidents = [
        (entry, fault, size, weight)
        for entry, fault in _possible(fleet.entry, _chips(servers))
        for size, weight in ({1: entry.count} if independent else _sizes(entry, nodes)).items()
    ]
    bounds = list(accumulate(weight for *_, weight in incidents))
    mean_size = sum(size * weight for *_, size, weight in incidents) / bounds[-1]
    # With exponential frailties, the worst 5% of the nodes have 24% of the faults, as in the trace.
    frailties = (-math.log(1 - draw(seed, "chaos-frailty", node)) for node in range(nodes))
    node_bounds = range(1, nodes + 1) if independent else list(accumulate(frailties))
    strikes = []
    for number, first_us in _arrivals(seed, span_us, per_day / mean_size):
        entry, fault, size, _ = incidents[_pick(bounds, draw(seed, "chaos-kind", number))]
        picks = (_pick(node_bounds, draw(seed, "chaos-node", number, n)) for n in count())
        hit: list[int] = []
        while len(hit) < size:
            hit += {next(picks)}.difference(hit)
        for node in hit:
            later_s = int(draw(seed, "chaos-later", number, node) * _CLUSTER_US / SECOND)
            time_us = first_us + later_s * SECOND * (node != hit[0])
            device = int(draw(seed, "chaos-device", number, node) * len(servers[node].slots))
            strikes += [_strike(entry, fault, time_us, node, device)] * (time_us < span_us)
    return sorted(strikes, key=lambda strike: strike.time_us)


def _sizes(entry: MixEntry, nodes: int) -> dict[int, float]:
    """How often a fault hits so many nodes at once. A smaller fleet meets a part of a cluster."""
    share = min(1.0, nodes / load_mix().fleet.nodes)
    sizes: dict[int, float] = {}
    for size, times in Counter(
        [*entry.together, *[1] * (entry.count - sum(entry.together))]
    ).items():
        for met in range(1, min(size, nodes) + 1):
            chance = math.comb(size, met) * share**met * (1 - share) ** (size - met)
            sizes[met] = sizes.get(met, 0.0) + times * chance
    return sizes


def nodes_needed(record: Sequence[Recorded]) -> int:
    """For a fleet with our names. A record that has only such names may skip some."""
    names = {each.node.casefold() for each in record}
    if all(map(_NUMBERED_NODE.fullmatch, names)):
        return max(int(name.removeprefix("node-")) for name in names) + 1
    return len(names)


def _places(record: Sequence[Recorded], names: Sequence[str], seed: int) -> dict[str, int]:
    """A record's node is the fleet's node of that name. The seed places the others."""
    recorded = {each.node.casefold() for each in record}
    known = {name.casefold(): n for n, name in enumerate(names) if name.casefold() in recorded}
    free = sorted({*range(len(names))} - {*known.values()})
    free.sort(key=lambda node: draw(seed, "chaos-place", node))
    return known | dict(zip(sorted(recorded - known.keys()), free, strict=False))


def replay(record: Sequence[Recorded], nodes: dict[str, Definition], span_us: int) -> list[Strike]:
    """The seed picks the devices that a record leaves out."""
    names, servers = list(nodes), list(nodes.values())
    seed, chips = servers[0].seed, _chips(servers)
    numbers, mix = _places(record, names, seed), list(_possible(load_mix().fleet.entry, chips))
    matched = {key: _matched(*key, mix, chips) for key in {(r.kind, r.group) for r in record}}
    strikes = []
    for number, each in enumerate(r for r in record if r.start_us < span_us):
        node = numbers[each.node.casefold()]
        devices = len(servers[node].slots)
        if each.device is not None and each.device >= devices:
            message = f"The record has a fault on device {each.device} of {each.node[:40]!r}."
            raise BadInput("bad_trace", message, f"That node has devices 0 to {devices - 1}.")
        drawn = int(draw(seed, "chaos-device", number) * devices)
        fault, variant = matched[each.kind, each.group] or (mix[0][1], mix[0][0].variant)
        strike = Strike(
            time_us=each.start_us,
            node=node,
            device=drawn if each.device is None else each.device,
            fault=fault,
            variant=variant,
            cause=_label(each.group, each.kind),
            end_us=span_us + DAY if each.end_us is None else each.end_us,
            recorded_node=each.node,
            is_stand_in=matched[each.kind, each.group] is None,
        )
        strikes.append(strike)
    return strikes


def _matched(
    kind: str, group: str, mix: list[tuple[MixEntry, Fault]], chips: list[Chip]
) -> tuple[Fault, str | None] | None:
    """A record may name one of our faults or events, or a cause or a class of the trace."""
    kind, group = kind.casefold(), group.casefold()
    with suppress(NpuError):
        if kind and not is_path(kind):
            fault = injection.find_fault(kind.replace(" ", "-"))
            if all(injection.choose_variant(fault, None, c).at in _OWN for c in chips):
                return fault, None
    for wanted in ((kind, group), (kind, None), (None, group), (None, kind)):
        for entry, fault in mix:
            own = entry.cause.casefold(), entry.group.casefold()
            if all(word in (None, its) for word, its in zip(wanted, own, strict=True)):
                return fault, entry.variant
    return None
