"""The network between the nodes as it is now: what its switches and uplinks can carry."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from npucli.catalog.topology import Place, Tier
from npucli.errors import BadInput, NotFound
from npucli.interconnect import Network
from npucli.node.node import Node
from npucli.text import counted, place_option
from npucli.world import registry
from npucli.world.state import Job
from npucli.world.world import World

STORAGE = Place("storage", 0)


def place_named(world: World, name: str, *tiers: Tier) -> Place:
    """A place such as `leaf-1`, of one of the tiers or of any that can fail."""
    tiers = tiers or ("leaf", "spine", "pod", "rack", "storage")
    counts = {tier: world.topology.count(tier, world.node_count) for tier in tiers}
    match = re.fullmatch(r"([a-z]+)[-_ ]?([0-9]{1,9})", name.strip().lower())
    for tier, count in counts.items():
        if match and match[1] == tier and int(match[2]) < count:
            return Place(tier, int(match[2]))
    known = (f"{t}-0" + f" to {t}-{n - 1}" * (n > 1) for t, n in counts.items() if n)
    hint = f"This world of {counted(world.node_count, 'node')} has {', '.join(known)}."
    raise NotFound("no_such_place", f"There is no {' or '.join(tiers)} {name[:80]!r}.", hint)


def require_only(world: World, tier: Tier) -> None:
    """A place can be left unsaid only where there is no other."""
    if world.topology.count(tier, world.node_count) > 1:
        hint = f"Add {place_option(Place(tier, 0).name)}, or another that `npu fabric` lists."
        raise BadInput("place_needed", f"This world has more than one {tier}: name it.", hint)


def nodes_at(world: World, place: Place) -> range:
    return world.topology.nodes_at(place, world.node_count)


def uplink_rates(world: World) -> dict[Place, float]:
    """The switches that carry less than they should, with the share that is left."""
    rates: dict[Place, float] = {}
    for _, cause in registry.place_causes(world):
        if cause.place and cause.variant.uplink_rate < 1:
            rates[cause.place] = min(cause.variant.uplink_rate, rates.get(cause.place, 1.0))
    return rates


def storage_answers(world: World) -> bool:
    return not any(cause.place == STORAGE for _, cause in registry.place_causes(world))


class Uplinks:
    """What each leaf can send to the spines, counted in nodes that send at their ports' rate."""

    def __init__(self, world: World, *, as_built: bool = False) -> None:
        self._world, self._topology = world, world.topology
        self._rates = {} if as_built else uplink_rates(world)
        lost = sum(1 - rate for place, rate in self._rates.items() if place.tier == "spine")
        self._share = (1 - lost / self._topology.spines) / self._topology.oversubscription

    def share(self, leaf: Place) -> float:
        """Of what all the ports under a leaf could send."""
        return self._share * self._rates.get(leaf, 1.0)

    @property
    def can_congest(self) -> bool:
        return bool(self._rates) or self._share < 1

    def left_for(self, leaf: Place, senders: int) -> float:
        """Of a port's rate, what each of so many nodes gets."""
        return min(1.0, self.share(leaf) * self._topology.nodes_per_leaf / senders)

    def left_for_job(self, job: Job) -> dict[Place, float]:
        """By leaf, beside the other jobs that send through it now."""
        if not (self.can_congest and crosses_leaves(self._world, job.nodes)):
            return {}
        leaves = {self._topology.place_of("leaf", node) for node in job.nodes}
        tight = (leaf for leaf in leaves if self.share(leaf) < 1)
        # A job that waits for a node in place of a lost one may have nobody under that leaf.
        return {leaf: self.left_for(leaf, self._senders(leaf, job) or 1) for leaf in tight}

    def _senders(self, leaf: Place, job: Job) -> int:
        world = self._world
        return sum(
            any(
                other is job or (other.state == "running" and crosses_leaves(world, other.nodes))
                for other in registry.live_jobs(world, world.node(number))
            )
            for number in nodes_at(world, leaf)
        )


def uses_ports(world: World, nodes: Sequence[int]) -> bool:
    """Whether ranks on these nodes meet over RoCE. In one super pod they use its own plane."""
    return _spans(world.topology.nodes_per_pod, nodes)


def crosses_leaves(world: World, nodes: Sequence[int]) -> bool:
    return uses_ports(world, nodes) and _spans(world.topology.nodes_per_leaf, nodes)


def _spans(size: int, nodes: Sequence[int]) -> bool:
    return any(node // size != nodes[0] // size for node in nodes)


def plane_share(world: World, nodes: Iterable[int]) -> float:
    """Of its rating, what is left of the worst super pod's plane that joins some of these."""
    if world.topology.nodes_per_pod == 1:
        return 1.0
    rates, pods = uplink_rates(world), Counter(world.topology.place_of("pod", n) for n in nodes)
    return min((rates.get(pod, 1.0) for pod, count in pods.items() if count > 1), default=1.0)


def network(world: World, nodes: Collection[int], **shares: float) -> Network:
    """The way between some nodes, in the form that the cost of a collective takes."""
    in_pods = Counter(node // world.topology.nodes_per_pod for node in nodes)
    return Network(len(nodes), pod_nodes=max(in_pods.values()), **shares)


def network_for_test(
    world: World, nodes: Sequence[int], devices: Sequence[int], *, as_built: bool = False
) -> Network:
    """What a short test on these nodes meets. For that moment it has the uplinks to itself."""
    uplinks, shares = Uplinks(world, as_built=as_built), {}
    if crosses_leaves(world, nodes):
        senders = Counter(world.topology.place_of("leaf", node) for node in nodes)
        shares["uplink_share"] = min(uplinks.left_for(leaf, n) for leaf, n in senders.items())
    if not as_built:
        goodputs = (world.node(n).driver.port_goodput(d) for n in nodes for d in devices)
        shares |= {"port_share": min(goodputs), "plane_share": plane_share(world, nodes)}
    return network(world, nodes, **shares)


def wake_neighbours(world: World, changed: Iterable[int]) -> None:
    """Where uplinks are short, a change on one node may speed or slow the jobs beside it."""
    if world.node_count > 1 and (uplinks := Uplinks(world)).can_congest:
        for leaf in {world.topology.place_of("leaf", node) for node in changed}:
            for number in nodes_at(world, leaf) if uplinks.share(leaf) < 1 else ():
                world.touched_jobs.update(registry.roster(world.node(number)).live)


def load_ports(world: World, node: Node) -> None:
    """Tell a node's ports what they carry. On a lone server they stand for all of its links."""
    loads: dict[int, tuple[float, bool]] = {}
    if world.node_count == 1:
        loads = {device: (node.driver.link(device).load, False) for device in node.driver.scope}
    for job in registry.live_jobs(world, node):
        is_sending = job.state == "running" or job.spec.recovery == "node"
        if job.spec.nodes > 1 and is_sending and uses_ports(world, job.nodes):
            here = job.on(node.number)
            process = node.sip.processes.get(here.process)
            for device, load in process.load.items() if process else ():
                loads[device] = load * here.uplink_share, here.uplink_share < 1
    for device in node.driver.scope:
        node.driver.set_port_load(device, *loads.get(device, (0.0, False)))
