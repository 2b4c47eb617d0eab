"""Where a drill's jobs run and where its faults lie, as a seed has it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from npucli.catalog.clusters import Cluster
from npucli.catalog.faults import Fault, Variant
from npucli.catalog.toml import Document, KeyPath
from npucli.catalog.topology import Place
from npucli.chance import draw
from npucli.drills.scenario.plan_records import PlannedFault
from npucli.drills.scenario.schema import FaultEntry, JobEntry, Scenario
from npucli.drills.scenario.site import mistake_at
from npucli.errors import suggest
from npucli.sip.memory import reserved_size
from npucli.text import counted
from npucli.units import SECOND, format_size
from npucli.world import injection
from npucli.world.injection import Injection
from npucli.world.state import JobSpec

T = TypeVar("T")
# A node's number, and a device of it.
Spot = tuple[int, int]

# Notices that leave the health at OK, and need nothing done.
_NOISE = ("ecc-correctable", "CUBE_CORRECTABLE_ECC")
_STEPS_PER_S = {"train": 2.0, "infer": 40.0}


def shuffled(items: Iterable[T], seed: int, *key: str | int) -> list[T]:
    listed = list(items)
    return [listed[n] for n in sorted(range(len(listed)), key=lambda n: draw(seed, *key, n))]


def _turned(items: Sequence[T], chance: float) -> list[T]:
    """A turn of the ring, so that neighbours stay neighbours."""
    turn = int(chance * len(items))
    return [*items[turn:], *items[:turn]]


class Layout:
    def __init__(
        self, document: Document, scenario: Scenario, kinds: Sequence[Fault], cluster: Cluster
    ) -> None:
        """`kinds` are those of the scenario's faults."""
        self._document, self._scenario, self._topology = document, scenario, cluster.topology
        nodes = cluster.nodes()
        self._names, self._definitions = list(nodes), list(nodes.values())
        self._seed = self._definitions[0].seed
        self._spots = [(n, slot.id) for n, d in enumerate(self._definitions) for slot in d.slots]
        # The nodes that have no job yet; and the last that got a small one, with what it has left.
        self._empty = self._node_order()
        self._shared: tuple[int, list[int]] | None = None
        self._taken_bytes = dict.fromkeys(self._spots, 0)
        placed = [self._place_job(index, entry) for index, entry in enumerate(scenario.job)]
        self.jobs = tuple(spec for spec, _ in placed)
        self.placements = tuple(nodes for _, nodes in placed)
        self.faults = self._place_faults(kinds)
        self.faults += tuple(self._noise())

    def _require(self, holds: object, path: KeyPath, problem: str, hint: str) -> None:
        if not holds:
            raise self._document.error(path, problem, hint)

    def _has(self, node: int) -> str:
        return f"The server has devices 0 to {len(self._definitions[node].slots) - 1}."

    def _node_order(self) -> list[int]:
        """Leaf by leaf, as the scheduler packs jobs. A leaf that is not full comes last."""
        count, size = len(self._names), self._topology.nodes_per_leaf
        leaves = [self._topology.nodes_at(p, count) for p in self._topology.places("leaf", count)]
        full = _turned([leaf for leaf in leaves if len(leaf) == size], draw(self._seed, "leaves"))
        chance = draw(self._seed, "nodes")
        return [node for leaf in (*full, *leaves[len(full) :]) for node in _turned(leaf, chance)]

    # Jobs

    def _place_job(self, index: int, entry: JobEntry) -> tuple[JobSpec, tuple[int, ...]]:
        if entry.nodes and len(self._names) > 1:
            nodes = self._take_nodes(("job", index, "nodes"), entry.nodes)
            unused = self._ring(nodes[0])
        else:
            hint = "Add `nodes` to [server]."
            self._require((entry.nodes or 1) == 1, ("job", index, "nodes"), "is too many", hint)
            node, unused = self._shared_node(index, entry)
            nodes = (node,)
        has, slots = self._has(nodes[0]), self._definitions[nodes[0]].slots
        if entry.devices:
            devices = tuple(dict.fromkeys(entry.devices))
            exist = max(devices) < len(slots)
            self._require(exist, ("job", index, "devices"), "names no device", has)
        else:
            ranks = entry.ranks or (len(slots) if entry.nodes else 1)
            problem = f"needs {counted(ranks, 'device')}, and {len(unused)} are left"
            self._require(ranks <= len(unused), ("job", index, "ranks"), problem, has)
            devices, unused[:] = tuple(sorted(unused[:ranks])), unused[ranks:]
        for spot in ((node, device) for node in nodes for device in devices):
            self._reserve(index, entry, spot)
        spec = JobSpec(
            name=entry.name,
            kind=entry.kind,
            devices=devices,
            nodes=len(nodes),
            memory_bytes=entry.memory_bytes,
            load_percent=entry.load_percent,
            steps_per_s=_STEPS_PER_S[entry.kind],
        )
        return spec, nodes

    def _take_nodes(self, path: KeyPath, count: int) -> tuple[int, ...]:
        """So many empty nodes, all alike."""
        first = self._definitions[self._empty[0]] if self._empty else None
        alike = [node for node in self._empty if self._definitions[node] == first]
        problem = f"needs {counted(count, 'node')} of one kind, and {len(alike)} are left"
        self._require(count <= len(alike), path, problem, "Give [server] more nodes.")
        self._empty = [node for node in self._empty if node not in alike[:count]]
        return tuple(sorted(alike[:count]))

    def _ring(self, node: int) -> list[int]:
        return _turned([s.id for s in self._definitions[node].slots], draw(self._seed, "turn"))

    def _shared_node(self, index: int, entry: JobEntry) -> tuple[int, list[int]]:
        """Small jobs fill one node before the next."""
        wanted = 0 if entry.devices else entry.ranks or 1
        if self._shared is None or (self._empty and wanted > len(self._shared[1])):
            [node] = self._take_nodes(("job", index, "name"), 1)
            small = (job for job in self._scenario.job if (job.nodes or 1) == 1)
            named = {device for job in small for device in job.devices or ()}
            self._shared = node, [device for device in self._ring(node) if device not in named]
        return self._shared

    def _reserve(self, index: int, entry: JobEntry, spot: Spot) -> None:
        slot = self._definitions[spot[0]].slots[spot[1]]
        room = slot.memory_bytes - slot.system_memory_bytes - self._taken_bytes[spot]
        size = reserved_size(entry.memory_bytes or slot.memory_bytes // 2)
        problem = f"device {slot.id} has only {format_size(room)} left"
        self._require(size <= room, ("job", index, "memory"), problem, "Ask for less.")
        self._taken_bytes[spot] += size

    # Faults

    def _place_faults(self, kinds: Sequence[Fault]) -> tuple[PlannedFault, ...]:
        entries = self._scenario.fault
        aimed = [self._spot_of(index, entry) for index, entry in enumerate(entries)]
        everywhere = shuffled(self._spots, self._seed, "elsewhere")
        elsewhere = [spot for spot in everywhere if spot not in aimed] or everywhere
        return tuple(
            self._fault(n, kinds[n], spot or elsewhere[aimed[:n].count(None) % len(elsewhere)])
            for n, spot in enumerate(aimed)
        )

    def _spot_of(self, index: int, entry: FaultEntry) -> Spot | None:
        if entry.job is not None:
            place = [job.name for job in self.jobs].index(entry.job)
            ranks = [(n, d) for n in self.placements[place] for d in self.jobs[place].devices]
            rank = int(draw(self._seed, "rank", entry.job) * len(ranks)) + entry.rank_offset
            return ranks[rank % len(ranks)]
        if entry.node is not None:
            hint = f"{suggest(entry.node, self._names)}The first is {self._names[0]}."
            path = "fault", index, "node"
            self._require(entry.node in self._names, path, "names no node", hint)
            node = self._names.index(entry.node)
        elif entry.spare:
            path, hint = ("fault", index, "spare"), "Give [server] more nodes."
            self._require(self._empty, path, "finds no node without a job", hint)
            node = min(self._empty)
        elif entry.device is None:
            return None
        else:
            node = shuffled(range(len(self._names)), self._seed, "node", index)[0]
        devices = self._ring(node)
        device = devices[0] if entry.device is None else entry.device
        path = "fault", index, "device"
        self._require(device in devices, path, "names no device", self._has(node))
        return node, device

    def _fault(self, index: int, kind: Fault, spot: Spot) -> PlannedFault:
        entry, seed, (node, device) = self._scenario.fault[index], self._seed, spot
        definition = self._definitions[node]
        with mistake_at(self._document, "fault", index, "variant" if entry.variant else "kind"):
            variant = injection.choose_variant(kind, entry.variant, definition.chip)
        jitter_s = int(draw(seed, "jitter", index) * entry.jitter_us / SECOND)
        core = int(draw(seed, "core", index) * definition.chip.cores.ai_cores)
        with mistake_at(self._document, "fault", index, "kind"):
            place = self._place_above(variant, node)
            how = Injection(
                variant=variant.name,
                count=entry.count,
                after_us=entry.after_us + jitter_s * SECOND,
                for_us=entry.for_us,
                permanent=entry.permanent,
                core=core if variant.effects.bad_core else None,
                place=place.name if place else None,
            )
            injection.check(definition, kind.name, variant, device, how)
        return PlannedFault(fault=kind, node=node, device=device, how=how, decoy=entry.decoy)

    def _place_above(self, variant: Variant, node: int) -> Place | None:
        return injection.place_above(self._topology, len(self._names), node, variant)

    def _noise(self) -> Iterator[PlannedFault]:
        seed, taken = self._seed, {(fault.node, fault.device) for fault in self.faults}
        quiet = shuffled((spot for spot in self._spots if spot not in taken), seed, "noise")
        for node, device in quiet[: int(draw(seed, "noises") * (self._scenario.noise + 1))]:
            kind = _NOISE[int(draw(seed, "notice", device) * len(_NOISE))]
            how = Injection(
                count=1 + int(draw(seed, "notices", device) * 40),
                after_us=int(draw(seed, "noise-at", device) * 120) * SECOND,
            )
            fault = injection.find_fault(kind)
            yield PlannedFault(fault=fault, node=node, device=device, how=how, decoy=True)
