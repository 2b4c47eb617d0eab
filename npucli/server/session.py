"""One caller at a state file: what they may do, which nodes they mean, and what they were shown."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager

from msgspec.structs import replace

from npucli.errors import BadInput, NpuError, StateError
from npucli.node.node import Node
from npucli.node.selection import Which
from npucli.server.caller import Caller, Role
from npucli.server.transactions import Transactions
from npucli.store.database import Database
from npucli.store.documents import WORLD
from npucli.text import at_node
from npucli.world.simulation import Simulation
from npucli.world.world import MONITOR_DOCUMENT, World

# What was asked for, of which nodes and which devices. None is all.
Query = tuple[str, tuple[int, ...] | None, tuple[int, ...] | None]


class Session(Transactions):
    node: str | None = None

    def __init__(
        self, path: str, *, is_default: bool = False, caller: Caller | None = None
    ) -> None:
        super().__init__(path, is_default=is_default, caller=caller)
        self._is_performing = False
        self._query: Query | None = None
        # In a drill, the queries since the last that was charged for.
        self._paid_queries: set[Query] = set()
        # In a world of several, the node that the operation under way is about.
        self._subject: str | None = None
        self._is_real_tools_drill = False

    @contextmanager
    def performing(
        self, node: str | None, role: Role, title: str, outlasts_drill: bool
    ) -> Iterator[None]:
        """Around the body of an operation."""
        is_nested, earlier_node = self._is_performing, self.node
        if not is_nested:
            self._admit(role, title, outlasts_drill)
            self._query = self._subject = None
        self._is_performing, self.node = True, node
        try:
            yield
            if self._query and not is_nested:
                self._note(self._query)
        except NpuError as error:
            if self._subject:
                error.hint = at_node(error.hint, self._subject)
            raise
        finally:
            self._is_performing, self.node = is_nested, earlier_node

    # Who asks

    def _admit(self, role: Role, title: str, outlasts_drill: bool) -> None:
        self.follow()
        if (role > Role.OPERATOR and not outlasts_drill) or self.caller.role < role:
            self.require(role, title)
        if self._is_all_or_nothing and self.role < Role.DIRECTOR and self.in_drill:
            message = "A drill is running, and a trainee may do nothing that can be undone."
            raise StateError("forbidden", message, "Leave out --atomic.", layer="sip")

    @property
    def in_drill(self) -> bool:
        try:
            if self._database:
                return self._database.holds_document(WORLD, MONITOR_DOCUMENT)
            with closing(Database.open(self.path)) as database:
                return database.holds_document(WORLD, MONITOR_DOCUMENT)
        except StateError as error:
            if error.code != "state_missing":
                raise
            return False

    @property
    def role(self) -> Role:
        caller = self.caller
        if caller.role > Role.OPERATOR and not caller.knows_drill and self.in_drill:
            return Role.OPERATOR
        return caller.role

    @property
    def has_only_real_tools(self) -> bool:
        """As of the last look at the world."""
        return self._is_real_tools_drill and not self.caller.knows_drill

    def require(self, role: Role, doing: str) -> None:
        """Refuse a caller who lacks a role. `doing` is such as "see hidden causes"."""
        if self.caller.role < role:
            has, needs = self.caller.role.name.lower(), role.name.lower()
            message = f"The role {has} may not do this ({doing}): it takes the role {needs}."
            hint = "Ask whoever runs the daemon for a token with that role."
            raise StateError("forbidden", message, hint, layer="sip")
        if role > Role.OPERATOR and self.role < role:
            message = f"A drill is running, and a trainee may not do this ({doing})."
            hint = "Finish it with `npu drill check`, or leave it with `npu drill abort`."
            raise StateError("forbidden", message, hint, layer="sip")

    @contextmanager
    def acting_as(self, caller: Caller) -> Iterator[None]:
        earlier, self.caller = self.caller, caller
        try:
            yield
        finally:
            self.caller = earlier

    def watching(self) -> AbstractContextManager[None]:
        return self.acting_as(replace(self.caller, is_watching=True))

    # Which nodes

    def world_in(self, database: Database) -> Simulation:
        world = super().world_in(database)
        # A name that is wrong is refused by every command. A drill can be left under any.
        if self.node is not None and not world.is_monitored:
            world.numbers_of(self.node)
        self._is_real_tools_drill = world.is_monitored and _has_real_tools(world)
        return world

    def named_nodes(self, world: World) -> list[int] | None:
        """The numbers of the nodes that the caller named, if any."""
        return None if self.node is None else world.numbers_of(self.node)

    def first_node(self, world: World) -> Node:
        """Of those that were named, or of all. It stands for the others in what `-i` means."""
        return world.node((self.named_nodes(world) or [0])[0])

    def selected(self, world: World, which: Which) -> list[int] | None:
        """The devices that were named, if any."""
        return None if which is None else self.first_node(world).select(which)

    def one_node(self, world: World) -> Node:
        """The node that was named, or else the first."""
        named = self.named_nodes(world) or [0]
        if len(named) > 1:
            message = f"This takes one node, and {len(named)} were named."
            raise BadInput("bad_node", message, "Name one with --node.")
        return self.take(world, named[0])

    def target_nodes(self, world: World) -> Iterator[Node]:
        """The nodes of a command that disrupts. Among several, they must have been named."""
        named = self.named_nodes(world)
        if named is None and world.node_count > 1:
            hint = "Add --node NAME, or a set such as 'node-[0-3]', or all."
            raise BadInput("node_needed", "There are several nodes, and none was named.", hint)
        return (self.take(world, number) for number in named or [0])

    def take(self, world: World, number: int) -> Node:
        """A node to work on. From now on, the commands that an error suggests name it."""
        node = world.hold(number)
        self._subject = node.name if world.node_count > 1 else None
        return node

    # What was shown

    def shows(
        self, world: World, what: str, nodes: Sequence[int] | None, devices: Sequence[int] | None
    ) -> None:
        """Say that an operation shows the caller something, which a drill counts as a look."""
        if world.is_monitored and not self.caller.is_watching:
            self._query = what, tuple(nodes) if nodes else None, tuple(devices) if devices else None

    def _note(self, query: Query) -> None:
        from npucli.world import recording
        from npucli.world.monitor import monitor

        with self.change(settle=False) as world:
            if not world.is_monitored:
                return
            recording.note_read(world, *query)
            # One command may ask several things. It pays once, and again each time it comes round.
            if not self._paid_queries or query in self._paid_queries:
                self._paid_queries.clear()
                world.run_until(world.now_us + monitor(world).query_us)
            self._paid_queries.add(query)


def _has_real_tools(world: World) -> bool:
    from npucli.world.monitor import monitor

    return monitor(world).real_tools
