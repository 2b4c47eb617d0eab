"""The nodes of the world: listing them, taking them out of service, and their power."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import asdict

from npucli.names import check_name
from npucli.node import repairs
from npucli.node.health import HEALTH_ORDER
from npucli.node.node import Node
from npucli.server import cordoning, events
from npucli.server.caller import Role
from npucli.server.operation import Operations, operation
from npucli.server.transactions import Pending, until
from npucli.store.nodes import Health, NodeRow, NodeState, Summary
from npucli.units import SECOND, format_time
from npucli.world.simulation import Simulation
from npucli.world.world import World

# These times are ours.
_SCHEDULER_US = 1 * SECOND
_CLEAN_US = 30 * SECOND


class NodeInfo(Summary, frozen=True, kw_only=True):
    name: str
    number: int


class NodeList(Struct, frozen=True):
    cluster: str
    time: str
    nodes: list[NodeInfo]
    simulated: bool = True

    def worst_first(self) -> list[NodeInfo]:
        return sorted(
            self.nodes, key=lambda n: (-HEALTH_ORDER.index(n.health), n.schedulable, n.number)
        )


class NodeOperations(Operations):
    subject = "nodes"

    @operation(Role.READER)
    def query(
        self,
        *,
        health: list[Health] | None = None,
        state: list[NodeState] | None = None,
        schedulable: bool | None = None,
    ) -> NodeList:
        """The nodes that were named, or all, in order; of those, the ones that match."""
        with self.local.look() as world:
            named = self.local.named_nodes(world)
            self.local.shows(world, "info", named, None)
            rows = [
                row
                for row in world.rows(named)
                if (not health or row.summary.health in health)
                and (not state or row.summary.state in state)
                and schedulable in (None, row.summary.schedulable)
            ]
            return _listed(world, rows)

    @operation(Role.READER)
    def count(self) -> int:
        """How many nodes the world has."""
        with self.local.look() as world:
            return world.node_count

    @operation(Role.READER)
    def select(self) -> list[str]:
        """The names of the nodes that were named, or of all."""
        with self.local.look() as world:
            return [row.name for row in world.rows(self.local.named_nodes(world))]

    @operation(Role.READER)
    def targets(self) -> list[str]:
        """The names of the nodes that a command would disrupt. It is refused as that is."""
        with self.local.look() as world:
            return [node.name for node in self.local.target_nodes(world)]

    @operation(Role.OPERATOR)
    def cordon(self, *, reason: str = "an operator cordoned it") -> NodeList:
        """Keep new jobs off nodes. What runs there stays."""

        def act(world: World, node: Node) -> int:
            cordoning.cordon(node, check_name(reason, "reason"))
            return world.now_us + _SCHEDULER_US

        return self._each("the scheduler", act)

    @operation(Role.OPERATOR)
    def drain(self, *, reason: str = "an operator drained it") -> NodeList:
        """Cordon nodes and end their jobs. The scheduler starts its own again elsewhere."""

        def act(world: World, node: Node) -> int:
            cordoning.drain(world, node, check_name(reason, "reason"))
            return world.now_us + _SCHEDULER_US

        return self._each("the scheduler", act)

    @operation(Role.OPERATOR)
    def uncordon(self) -> NodeList:
        """Let nodes take jobs again."""

        def act(world: World, node: Node) -> int:
            cordoning.uncordon(node)
            return world.now_us + _SCHEDULER_US

        return self._each("the scheduler", act)

    @operation(Role.OPERATOR)
    def power(self, on: bool) -> NodeList:
        """Switch nodes off, which ends all work on them, or on, which cures what a reboot does."""
        from npucli.world import jobs

        def act(world: World, node: Node) -> int:
            repairs.require_power(node)
            if on and node.chassis.is_off:
                node.record(events.PoweredOn(), node.select(None), f"powered {node.name} on")
                return repairs.begin_boot(node)
            if not on and not node.chassis.is_off:
                node.record(events.PoweredOff(), node.select(None), f"powered {node.name} off")
                jobs.end_all(world, node, "the server was powered off")
                repairs.power_off(node)
            return world.now_us

        return self._each("the boot", act)

    @operation(Role.OPERATOR)
    def clean(self) -> NodeList:
        """Free the nodes' disks of old logs and scratch files."""

        def act(world: World, node: Node) -> int:
            node.require_up()
            node.system.disk_lacks = None
            node.record(events.DiskCleaned(), [], "deleted old logs and scratch files")
            return world.now_us + _CLEAN_US

        return self._each("the cleaning", act)

    def _each(self, what: str, act: Callable[[World, Node], int]) -> NodeList:
        """`act` says when its work on a node is over."""

        def begin(world: Simulation) -> Pending:
            return until(max([act(world, node) for node in self.local.target_nodes(world)]))

        def finish(world: Simulation) -> NodeList:
            return _listed(world, world.rows(self.local.named_nodes(world)))

        return self.local.timed(what, begin, finish)


def _listed(world: World, rows: list[NodeRow]) -> NodeList:
    nodes = [NodeInfo(name=row.name, number=row.number, **asdict(row.summary)) for row in rows]
    return NodeList(world.name, format_time(world.now_us), nodes)
