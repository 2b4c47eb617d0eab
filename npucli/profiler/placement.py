"""Where a model is profiled: on chips as they are rated, or on a server's devices as they are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from npucli.catalog.architectures import Architecture, read_architecture
from npucli.catalog.chips import Chip
from npucli.compiler.codegen import Conditions, Schedule, schedule_ranks
from npucli.compiler.model import CompiledModel
from npucli.compiler.options import Options
from npucli.compiler.sharding import Cut, Mode, ShardedModel, chosen_mode, shard
from npucli.compiler.targets import Source, compile_tuned
from npucli.driver.heat import Outlook
from npucli.interconnect import Algorithm, Fabric
from npucli.server import Server

MAX_DEVICES = 64


@dataclass(frozen=True)
class Placement:
    """The conditions of each rank, and the links between them."""

    conditions: Sequence[Conditions]
    # Empty for a trainee in a drill.
    outlooks: Sequence[Outlook]
    fabric: Fabric
    # None for chips that are not in a server.
    devices: Sequence[int | None]
    # The kernels that loaded microcode enables on all of them.
    features: frozenset[str]
    # The free memory of the device that has least.
    free_bytes: int
    parallel: Mode = "auto"
    algorithm: Algorithm = "auto"

    @classmethod
    def of_chip(cls, chip: Chip, count: int = 1) -> "Placement":
        idle = Outlook(chip.thermal.idle_c)
        fabric = Fabric.typical(chip, count)
        features = frozenset(chip.cores.features)
        free_bytes = chip.memory.capacity_bytes - chip.memory.system_bytes
        conditions = [Conditions(chip)] * count
        return cls(conditions, [idle] * count, fabric, [None] * count, features, free_bytes)

    @classmethod
    def of_devices(cls, server: Server, devices: Sequence[int]) -> "Placement":
        """Nothing on the server changes."""
        found = [server.contexts.conditions([device]) for device in devices]
        chip = found[0].chip
        return cls(
            [Conditions(chip, each.launch.clock_mhz, each.launch.cores) for each in found],
            [each.outlook for each in found if each.outlook],
            Fabric.of(chip, server.devices.topology() if devices[1:] else (), devices),
            devices,
            frozenset.intersection(*(frozenset(each.features) for each in found)),
            min(each.memory.free_bytes for each in server.devices.info(list(devices)).devices),
        )

    @property
    def chip(self) -> Chip:
        return self.conditions[0].chip

    def at_clocks(self, clocks_mhz: Sequence[float]) -> "Placement":
        pairs = zip(clocks_mhz, self.conditions, strict=True)
        return replace(
            self, conditions=[Conditions(self.chip, c, now.core_ids) for c, now in pairs]
        )


@dataclass(frozen=True)
class Placed:
    """A compiled model, shared out among the ranks of a placement."""

    model: CompiledModel
    placement: Placement
    sharded: ShardedModel
    # The items in one run, on all ranks together.
    batch: int
    # Of a language model, whose memory is then counted as an engine would hold it.
    architecture: Architecture | None = None

    @classmethod
    def of(cls, source: Source, placement: Placement, options: Options) -> "Placed":
        count, batch = len(placement.devices), _batch(source)
        architecture = read_architecture(source.target.name) if source.part else None
        if architecture and count > 1:
            sharded = _decoder_parts(source, architecture, placement, options, batch)
            return cls(sharded.ranks[0], placement, sharded, batch, architecture)
        model = source.compile(placement.chip, options)
        return cls(model, placement, shard(model, count, placement.parallel), batch, architecture)

    def alone(self, model: CompiledModel) -> "Placed":
        """Another form of a model that has one device."""
        return replace(self, model=model, sharded=shard(model, 1))

    @cached_property
    def schedules(self) -> list[Schedule]:
        return self.schedule()

    @property
    def time_us(self) -> float:
        return latest(self.schedules)

    def _weight_bytes(self, rank: CompiledModel) -> int:
        if self.architecture is None:
            return rank.memory.weight_bytes
        # The graph has neither quantised weights nor one table for a tied embedding's two uses.
        sharers = len(self.sharded.ranks) if self.sharded.mode == "weights" else 1
        return self.architecture.weight_bytes(_item_bytes(rank.options), sharers)

    def rank_peak_bytes(self, rank: CompiledModel) -> int:
        return rank.memory.peak_bytes - rank.memory.weight_bytes + self._weight_bytes(rank)

    @property
    def weight_bytes(self) -> int:
        """Of the fullest device."""
        return max(map(self._weight_bytes, self.sharded.ranks))

    @property
    def peak_bytes(self) -> int:
        """Of the fullest device."""
        return max(map(self.rank_peak_bytes, self.sharded.ranks))

    @property
    def fits(self) -> bool:
        return self.peak_bytes <= self.placement.free_bytes

    def schedule(self, *, events: bool = False, warm: bool = False) -> list[Schedule]:
        ranks, placement = self.sharded.ranks, self.placement
        whole = all(now.cube_cores == now.chip.cores.ai_cores for now in placement.conditions)
        return schedule_ranks(
            [rank.kernels for rank in ranks],
            placement.conditions,
            placement.fabric,
            placement.algorithm,
            level=self.model.options.level,
            tiling=self.model.options.tiling or (ranks[0].tilings if whole else None),
            on_chip=ranks[0].memory.on_chip,
            events=events,
            warm=warm,
        )


def _batch(source: Source) -> int:
    """The first axis of a model's input, unless that is a matrix given to a bare kernel."""
    graph = source.graph
    shape = graph.inputs[0].shape if graph.inputs else ()
    item_axes = 2 if graph.bare and not source.part else 1
    return source.target.batch or (max(1, shape[0]) if len(shape) > item_axes else 1)


def _item_bytes(options: Options) -> int:
    return 4 if options.precision == "fp32" else 2


def _decoder_parts(
    source: Source, architecture: Architecture, placement: Placement, options: Options, batch: int
) -> ShardedModel:
    """A decoder is split as serving engines split it, with its cache, and as `npu llm` does."""
    build, count, chip = source.part, len(placement.devices), placement.chip
    assert build is not None
    weight_bytes = architecture.weight_bytes(_item_bytes(options))
    mode = chosen_mode(placement.parallel, batch, count, weight_bytes, chip)
    shares = [(batch, count)] * count
    if mode == "data":
        shares = [(Cut(0, batch).shape((batch,), rank, count)[0], 1) for rank in range(count)]
    parts = {share: compile_tuned(build(*share), chip, options) for share in set(shares)}
    return ShardedModel(mode, [parts[share] for share in shares], {}, {})


def latest(schedules: Sequence[Schedule]) -> float:
    return max(schedule.time_us for schedule in schedules)
