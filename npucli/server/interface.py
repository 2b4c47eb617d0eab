"""The one interface to a server. A command, an RPC route and a Python caller all come through it.

Operations are grouped by subject (`server.memory.allocate`), and each group is imported when it
is first used. They take and return plain values and records, so that they can cross a wire.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from npucli.errors import BadInput
from npucli.server.operation import Operation, Operations

if TYPE_CHECKING:
    from npucli.server.operations.clock import ClockOperations
    from npucli.server.operations.contexts import ContextOperations
    from npucli.server.operations.devices import DeviceOperations
    from npucli.server.operations.errors import ErrorOperations
    from npucli.server.operations.fabric import FabricOperations
    from npucli.server.operations.faults import FaultOperations
    from npucli.server.operations.firmware import FirmwareOperations
    from npucli.server.operations.health import HealthOperations
    from npucli.server.operations.history import HistoryOperations
    from npucli.server.operations.jobs import JobOperations
    from npucli.server.operations.leases import LeaseOperations
    from npucli.server.operations.maintenance import MaintenanceOperations
    from npucli.server.operations.memory import MemoryOperations
    from npucli.server.operations.nodes import NodeOperations
    from npucli.server.operations.ports import PortOperations
    from npucli.server.operations.settings import SettingOperations
    from npucli.server.operations.slices import SliceOperations
    from npucli.server.operations.state import StateOperations
    from npucli.server.operations.system import SystemOperations
    from npucli.server.operations.tickets import TicketOperations

G = TypeVar("G", bound=Operations)

NODE_VARIABLE = "NPU_NODE"


class Group(Generic[G]):
    """A group of operations on a server, imported on first use."""

    def __init__(self, class_name: str) -> None:
        self._class_name = class_name

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def load(self) -> type[G]:
        return getattr(import_module(f"npucli.server.operations.{self._name}"), self._class_name)

    def __get__(self, server: "Server", owner: type | None = None) -> G:
        group = server.__dict__[self._name] = self.load()(server)
        return group


class Server(ABC):
    clock: "Group[ClockOperations]" = Group("ClockOperations")
    contexts: "Group[ContextOperations]" = Group("ContextOperations")
    devices: "Group[DeviceOperations]" = Group("DeviceOperations")
    errors: "Group[ErrorOperations]" = Group("ErrorOperations")
    fabric: "Group[FabricOperations]" = Group("FabricOperations")
    faults: "Group[FaultOperations]" = Group("FaultOperations")
    firmware: "Group[FirmwareOperations]" = Group("FirmwareOperations")
    health: "Group[HealthOperations]" = Group("HealthOperations")
    history: "Group[HistoryOperations]" = Group("HistoryOperations")
    jobs: "Group[JobOperations]" = Group("JobOperations")
    leases: "Group[LeaseOperations]" = Group("LeaseOperations")
    maintenance: "Group[MaintenanceOperations]" = Group("MaintenanceOperations")
    memory: "Group[MemoryOperations]" = Group("MemoryOperations")
    nodes: "Group[NodeOperations]" = Group("NodeOperations")
    ports: "Group[PortOperations]" = Group("PortOperations")
    settings: "Group[SettingOperations]" = Group("SettingOperations")
    slices: "Group[SliceOperations]" = Group("SliceOperations")
    state: "Group[StateOperations]" = Group("StateOperations")
    system: "Group[SystemOperations]" = Group("SystemOperations")
    tickets: "Group[TicketOperations]" = Group("TicketOperations")

    # How many this process has made, to any server. While it stands, the process changed nothing.
    calls = 0
    is_remote = False
    # The node, or the set of nodes, that calls are about. None leaves it unsaid.
    node: str | None = None
    # The layer above, which runs drills, gives this where it opens a server.
    make_drills: "Callable[[Server], Any] | None" = None
    # The contexts open on the user's own server. While there are any, no drill is followed.
    home_contexts = 0
    # Told, while a command waits, what it waits for and how many simulated microseconds are left.
    on_wait: Callable[[str, int], None] | None = None

    @cached_property
    def drills(self) -> Any:
        if self.make_drills is None:
            hint = "Open it with npucli.open_server()."
            raise BadInput("bad_usage", "This server was opened without its drills.", hint)
        return self.make_drills(self)

    def on(self, node: str | None) -> "Server":
        """The same server, with its calls about another node or set of nodes."""
        return _OnNode(self, node)

    def perform(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        Server.calls += 1
        return self.perform_on(self.node, operation, args, kwargs)

    @abstractmethod
    def perform_on(
        self, node: str | None, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Run an operation, wherever this server is."""

    @abstractmethod
    def atomically(self) -> AbstractContextManager[None]:
        """The operations within are all kept, or with an exception none is. Keep it short."""

    @abstractmethod
    def watching(self) -> AbstractContextManager[None]:
        """The reads within are a screen's or a stream's, and a drill credits nobody with them."""

    def environment(self) -> dict[str, str]:
        """The variables under which another process reaches this server. Empty is as unset."""
        return self.address() | {NODE_VARIABLE: self.node or ""}

    @abstractmethod
    def address(self) -> dict[str, str]:
        """Those of them that say where the state is."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _OnNode(Server):
    """It shares its server's connection and transaction, and closing it closes nothing."""

    def __init__(self, server: Server, node: str | None) -> None:
        self._server, self.node, self.is_remote = server, node, server.is_remote
        self.make_drills = server.make_drills

    @property
    def home_contexts(self) -> int:
        return self._server.home_contexts

    @home_contexts.setter
    def home_contexts(self, count: int) -> None:
        self._server.home_contexts = count

    def perform_on(
        self, node: str | None, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        return self._server.perform_on(node, operation, args, kwargs)

    def atomically(self) -> AbstractContextManager[None]:
        return self._server.atomically()

    def watching(self) -> AbstractContextManager[None]:
        return self._server.watching()

    def address(self) -> dict[str, str]:
        return self._server.address()

    def close(self) -> None:
        pass


def groups(*subjects: str) -> list[type[Operations]]:
    """The groups with these names, or all."""
    return [
        value.load()
        for name, value in vars(Server).items()
        if isinstance(value, Group) and (name in subjects or not subjects)
    ]
