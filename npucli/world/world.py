"""The world as one transaction sees it. It reads only the nodes and jobs that are asked for."""

from functools import cached_property

from npucli import nodesets
from npucli.catalog.topology import Topology
from npucli.errors import NotFound, suggest
from npucli.host.processes import HostProcess
from npucli.node.node import Node
from npucli.store.documents import WORLD
from npucli.store.journal import Command
from npucli.store.nodes import NodeRow
from npucli.store.tables import Tables
from npucli.world.clock import Clock

# A world that holds this document is monitored: alert rules run, and all is recorded.
MONITOR_DOCUMENT = "drill"
# With this one alone, only how jobs get on and which nodes are in service is recorded.
RECORD_DOCUMENT = "record"


class World:
    def __init__(self, tables: Tables, actor: str | None = None) -> None:
        self.tables = tables
        self.documents, self.journal, self.queue = tables.documents, tables.journal, tables.queue
        self.actor = actor
        self._loaded: dict[int, Node] = {}
        # What has changed since the world last came to rest, by number.
        self.touched_nodes: set[int] = set()
        self.touched_jobs: set[int] = set()
        # The nodes that a command works on. It may change them at any point.
        self.held_nodes: set[int] = set()
        self._unsummarised: set[int] = set()
        # Processes that we started for jobs which have now ended; stopped after the commit.
        self.spent_stand_ins: list[HostProcess] = []
        # Jobs that the scheduler restarted, and that get their process after the commit.
        self.wanted_stand_ins: list[str] = []

    @cached_property
    def clock(self) -> Clock:
        return self.documents.get(WORLD, "clock", Clock)

    @property
    def now_us(self) -> int:
        return self.clock.now_us

    @property
    def is_monitored(self) -> bool:
        return self.documents.has(WORLD, MONITOR_DOCUMENT)

    @property
    def is_recorded(self) -> bool:
        return self.is_monitored or self.documents.has(WORLD, RECORD_DOCUMENT)

    def record(self, command: Command, message: str) -> None:
        """Write in the journal what the caller did to the whole world."""
        self.journal.append(self.now_us, command, WORLD, (), message, actor=self.actor)

    @property
    def name(self) -> str:
        """The cluster's, or the lone server's."""
        is_named = self.documents.has(WORLD, "name")
        return self.documents.get(WORLD, "name", str) if is_named else self.node(0).definition.name

    @property
    def topology(self) -> Topology:
        return self.documents.constant(WORLD, "topology", Topology)

    @property
    def node_count(self) -> int:
        return self.tables.nodes.count

    def node(self, number: int) -> Node:
        """A node, to look at."""
        if (node := self._loaded.get(number)) is None:
            clock, row = self.clock, self.tables.nodes.get(number)
            node = self._loaded[number] = Node(self.tables, row, lambda: clock.now_us, self.actor)
        return node

    def touch(self, number: int) -> Node:
        """A node that is about to change. The next settling works out what follows."""
        self.touched_nodes.add(number)
        self._unsummarised.add(number)
        return self.node(number)

    def hold(self, number: int) -> Node:
        """A node for a command to work on."""
        self.held_nodes.add(number)
        return self.node(number)

    def release(self, node: Node) -> None:
        """End work that changed only a node's memory, which spares summing up its health anew."""
        from npucli.node.health import with_memory

        self.held_nodes.discard(node.number)
        self.tables.nodes.put(with_memory(node, self.tables.nodes.get(node.number)))

    def let_go(self) -> None:
        """The command has done with the nodes that it held."""
        self._unsummarised |= self.held_nodes
        self.held_nodes = set()

    def name_of(self, number: int) -> str:
        return self.tables.nodes.get(number).name

    def numbers_of(self, text: str) -> list[int]:
        """The nodes of a set such as `node-[0-3]`."""
        if text.strip().lower() == nodesets.ALL:
            return list(range(self.node_count))
        return list(dict.fromkeys(map(self._number_of, nodesets.expand(text))))

    def _number_of(self, name: str) -> int:
        """A node by its name, in any letter case, or by its number."""
        if row := self.tables.nodes.named(name):
            return row.number
        if name.isdigit() and int(name) < self.node_count:
            return int(name)
        hint = suggest(name, (row.name for row in self.tables.nodes.all()[:1000]))
        raise NotFound("no_such_node", f"There is no node {name!r}.", f"{hint}See `npu nodes`.")

    def rows(self, numbers: list[int] | None = None) -> list[NodeRow]:
        """The nodes' names and summaries as they are now."""
        self._summarise()
        nodes = self.tables.nodes
        return nodes.all() if numbers is None else [nodes.get(number) for number in numbers]

    def rows_with_room(self) -> list[NodeRow]:
        """Those of the nodes that have a free device."""
        self._summarise()
        return self.tables.nodes.with_room()

    def _summarise(self) -> None:
        if stale := self._unsummarised | self.held_nodes:
            from npucli.node.health import summarise

            for number in stale:
                self.tables.nodes.put(summarise(self.node(number), self.tables.nodes.get(number)))
            # What is still to settle may change again.
            self._unsummarised = set(self.touched_nodes)

    def save(self) -> None:
        self._summarise()
        self.tables.save()
