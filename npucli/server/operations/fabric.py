"""The switches, racks and storage between the nodes: seeing them, and working on them."""

from typing import Literal, get_args

from msgspec import Struct

from npucli.catalog.effects import Remedy
from npucli.catalog.faults import places_of
from npucli.catalog.topology import Place, Tier
from npucli.errors import BadInput, TaskFailed
from npucli.interconnect import Network
from npucli.server import events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.server.transactions import Pending, until, while_any, while_working
from npucli.units import format_time
from npucli.world import fabric, registry
from npucli.world.world import World

State = Literal["up", "down"]


class Switch(Struct, frozen=True, kw_only=True):
    name: str
    tier: Literal["leaf", "spine"]
    state: State
    # Those that are cabled to it, which for a spine are none.
    nodes: list[str]
    # A leaf's ports to chips, or a spine's to leaves.
    ports_total: int
    ports_up: int


class Rack(Struct, frozen=True, kw_only=True):
    name: str
    state: State
    nodes: list[str]
    inlet_c: float


class SuperPod(Struct, frozen=True):
    name: str
    nodes: list[str]
    # Its own plane, which has many switches.
    state: Literal["up", "degraded"] = "up"


class Layout(Struct, frozen=True, kw_only=True):
    cluster: str
    time: str
    oversubscription: float
    switches: list[Switch]
    racks: list[Rack]
    pods: list[SuperPod]
    storage: State
    simulated: bool = True


class Cabling(Struct, frozen=True):
    """Where a node's ports are plugged in, as its neighbour tells it over LLDP."""

    leaf: Place
    # Among the leaf's nodes.
    position: int
    reaches_spines: bool


class Done(Struct, frozen=True):
    remedy: Remedy
    places: list[str]
    simulated_s: float


class FabricOperations(Operations):
    subject = "fabric"

    @operation(Role.READER)
    def query(self) -> Layout:
        """What the switches and racks report: all, or those of the nodes that were named."""
        with self.local.look() as world:
            named = self.local.named_nodes(world)
            self.local.shows(world, "fabric", named, None)
            survey = _Survey(world, named)
            return Layout(
                cluster=world.name,
                time=format_time(world.now_us),
                oversubscription=world.topology.oversubscription,
                switches=[*map(survey.leaf, survey.places("leaf")), *survey.spines()],
                racks=list(map(survey.rack, survey.places("rack"))),
                pods=list(map(survey.pod, survey.places("pod"))),
                storage="up" if fabric.storage_answers(world) else "down",
            )

    @operation(Role.READER)
    def cabling(self) -> Cabling:
        """The leaf of one node."""
        with self.local.look() as world:
            number = self.local.one_node(world).number
            leaf = world.topology.place_of("leaf", number)
            position = fabric.nodes_at(world, leaf).index(number)
            return Cabling(leaf, position, fabric.Uplinks(world).share(leaf) > 0)

    @operation(Role.READER)
    def network(self, devices: list[int]) -> Network:
        """What a short collective meets between the named nodes. It fails if ranks cannot meet."""
        from npucli.world import handshake

        with self.local.look() as world:
            nodes = [node.number for node in self.local.target_nodes(world)]
            for number in nodes:
                world.node(number).select(devices)
            for refusal in handshake.refusals(world, dict.fromkeys(nodes, devices)):
                message = f"{world.name_of(refusal.node)} device {refusal.device}: {refusal.text}."
                raise TaskFailed("no_group", message, "Test the nodes with `npu diag`.")
            return fabric.network_for_test(world, nodes, devices)

    @operation(Role.OPERATOR)
    def work(self, remedy: Remedy, place: str | None = None) -> Done:
        """Replace or balance a switch, mend a rack's cooling or power, or mend the storage.

        Without a `place`, it is the leaf or the rack of each node that was named.
        """
        from npucli.world import mending

        if not (tiers := places_of(remedy)):
            hint = f"Choose {', '.join(r for r in get_args(Remedy) if places_of(r))}."
            raise BadInput("bad_part", f"{remedy!r} is nothing that nodes share.", hint)
        places: list[Place] = []
        started_us = 0

        def begin(world: World) -> Pending:
            nonlocal started_us
            started_us, pendings = world.now_us, []
            places[:] = self._places(world, tiers, place)
            for each in places:
                message = "balanced" if remedy == "balance" else f"repaired the {remedy} of"
                world.record(events.WorkedOn(remedy, each.name), f"{message} {each.name}")
                pendings.append(until(mending.work_on(world, each, remedy)))
                booting = map(world.node, fabric.nodes_at(world, each) if remedy == "power" else ())
                pendings += [while_working(node, node.select(None)) for node in booting]
            return while_any(pendings)

        def finish(world: World) -> Done:
            return Done(remedy, [each.name for each in places], (world.now_us - started_us) / 1e6)

        return self.local.timed("the repair", begin, finish)

    def _places(self, world: World, tiers: list[Tier], name: str | None) -> list[Place]:
        if name is not None:
            return [fabric.place_named(world, name, *tiers)]
        tier, named = tiers[0], self.local.named_nodes(world)
        if named and (tier == "leaf" or tier == "rack"):
            return list(dict.fromkeys(world.topology.place_of(tier, node) for node in named))
        fabric.require_only(world, tier)
        return [Place(tier, 0)]


class _Survey:
    """It opens only the nodes that are unwell, and one of each rack that may be."""

    def __init__(self, world: World, named: list[int] | None) -> None:
        self._world, self._rows, self._named = world, world.rows(), named and {*named}
        self._rates = fabric.uplink_rates(world)
        self._dead = {place for place, rate in self._rates.items() if not rate}
        self._causes = [cause for _, cause in registry.place_causes(world)]

    def places(self, tier: Tier) -> list[Place]:
        every = self._world.topology.places(tier, self._world.node_count)
        return [
            place
            for place in every
            if not self._named or not self._named.isdisjoint(fabric.nodes_at(self._world, place))
        ]

    def names(self, place: Place) -> list[str]:
        return [self._rows[number].name for number in fabric.nodes_at(self._world, place)]

    def leaf(self, place: Place) -> Switch:
        ports = [self._ports(number) for number in fabric.nodes_at(self._world, place)]
        return Switch(
            name=place.name,
            tier="leaf",
            state="down" if place in self._dead else "up",
            nodes=self.names(place),
            ports_total=sum(total for total, _ in ports),
            ports_up=sum(up for _, up in ports),
        )

    def _ports(self, number: int) -> tuple[int, int]:
        node, summary = self._world.node(number), self._rows[number].summary
        total = summary.devices_total * node.definition.chip.links.network_port
        if summary.health == "OK" or not total:
            return total, total
        return total, sum(map(node.has_link, range(total)))

    def spines(self) -> list[Switch]:
        topology, count = self._world.topology, self._world.node_count
        leaves = topology.count("leaf", count)
        alive = leaves - sum(place.tier == "leaf" for place in self._dead)
        return [
            Switch(
                name=place.name,
                tier="spine",
                state="down" if place in self._dead else "up",
                nodes=[],
                ports_total=leaves,
                ports_up=0 if place in self._dead else alive,
            )
            for place in topology.places("spine", count)
        ]

    def pod(self, place: Place) -> SuperPod:
        return SuperPod(place.name, self.names(place), "degraded" if place in self._rates else "up")

    def rack(self, place: Place) -> Rack:
        first = self._world.node(fabric.nodes_at(self._world, place)[0])
        here = [cause.variant for cause in self._causes if cause.place == place]
        return Rack(
            name=place.name,
            state="down" if any(variant.host == "blackout" for variant in here) else "up",
            nodes=self.names(place),
            inlet_c=first.driver.inlet_c(0),
        )
