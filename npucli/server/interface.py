"""The one interface to a server. A command, an RPC route and a Python caller all come through it.

Operations are grouped by subject (`server.memory.allocate`), and each group is imported when it
is first used. They take and return plain values and records, so that they can cross a wire.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from enum import IntEnum
from functools import wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast

from msgspec import Struct

if TYPE_CHECKING:
    from npucli.server.local import LocalServer
    from npucli.server.operations.clock import ClockOperations
    from npucli.server.operations.contexts import ContextOperations
    from npucli.server.operations.devices import DeviceOperations
    from npucli.server.operations.errors import ErrorOperations
    from npucli.server.operations.faults import FaultOperations
    from npucli.server.operations.firmware import FirmwareOperations
    from npucli.server.operations.health import HealthOperations
    from npucli.server.operations.history import HistoryOperations
    from npucli.server.operations.jobs import JobOperations
    from npucli.server.operations.leases import LeaseOperations
    from npucli.server.operations.maintenance import MaintenanceOperations
    from npucli.server.operations.memory import MemoryOperations
    from npucli.server.operations.settings import SettingOperations
    from npucli.server.operations.state import StateOperations

P = ParamSpec("P")
R = TypeVar("R")
G = TypeVar("G", bound="Operations")


class Card(Struct, frozen=True):
    """Devices as npu-smi names them: a card, and one of its chips or all."""

    card: int
    chip_id: int | None = None


# A device, several, or a card's. None is all.
Which = int | list[int] | Card | None


class Role(IntEnum):
    """Each role may do what those before it may."""

    READER = 1
    OPERATOR = 2
    # Runs the exercise: injects faults, moves the clock, takes snapshots and sees hidden causes.
    DIRECTOR = 3


class Caller(Struct, frozen=True, kw_only=True):
    """Who asks. By default, whoever can open the state file."""

    # Named in the journal.
    name: str | None = None
    role: Role = Role.DIRECTOR
    # A drill makes an operator of everyone but its own engine and a director with a token.
    knows_drill: bool = False
    # On another host, perhaps: its pids mean nothing here, and its jobs are virtual.
    is_remote: bool = False
    # A scrape or a stream, with no person behind each read.
    is_watching: bool = False
    # Its work began on the user's own server, so a drill that has started since does not divert it.
    stays_home: bool = False


class Operation(Struct, frozen=True):
    group: "type[Operations]"
    name: str
    role: Role
    body: Callable[..., Any]
    # A drill does not take it from one who has its role.
    outlasts_drill: bool = False

    @property
    def title(self) -> str:
        """Such as "drill start"."""
        subject = self.group.__name__.removesuffix("Operations")
        return f"{subject} {self.name}".lower().replace("_", " ")


class Operations:
    """A group of operations. Their bodies run where the state file is, on `self.local`."""

    def __init__(self, server: "Server") -> None:
        self._server = server

    @property
    def local(self) -> "LocalServer":
        assert not self._server.is_remote
        return cast("LocalServer", self._server)


def operation(
    role: Role, *, outlasts_drill: bool = False
) -> Callable[[Callable[Concatenate[G, P], R]], Callable[Concatenate[G, P], R]]:
    """Make a method an operation, which its server may run or send elsewhere."""

    def decorate(body: Callable[Concatenate[G, P], R]) -> Callable[Concatenate[G, P], R]:
        def describe(group: type[G]) -> Operation:
            return Operation(group, body.__name__, role, body, outlasts_drill)

        @wraps(body)
        def call(self: G, /, *args: P.args, **kwargs: P.kwargs) -> R:
            return self._server.perform(describe(type(self)), args, kwargs)

        call.describe = describe  # type: ignore[attr-defined]
        return call

    return decorate


class Group(Generic[G]):
    """A group of operations on a server, imported on first use."""

    def __init__(self, class_name: str, *, module: str | None = None) -> None:
        self.class_name = class_name
        self._module = module

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def load(self) -> type[G]:
        module = import_module(self._module or f"npucli.server.operations.{self.name}")
        return getattr(module, self.class_name)

    def operations(self) -> list[Operation]:
        group = self.load()
        return [m.describe(group) for m in vars(group).values() if hasattr(m, "describe")]

    def __get__(self, server: "Server", owner: type | None = None) -> G:
        group = server.__dict__[self.name] = self.load()(server)
        return group


class Server(ABC):
    clock: "Group[ClockOperations]" = Group("ClockOperations")
    contexts: "Group[ContextOperations]" = Group("ContextOperations")
    devices: "Group[DeviceOperations]" = Group("DeviceOperations")
    drills: "Group[Any]" = Group("DrillOperations", module="npucli.drills.operations")
    errors: "Group[ErrorOperations]" = Group("ErrorOperations")
    faults: "Group[FaultOperations]" = Group("FaultOperations")
    firmware: "Group[FirmwareOperations]" = Group("FirmwareOperations")
    health: "Group[HealthOperations]" = Group("HealthOperations")
    history: "Group[HistoryOperations]" = Group("HistoryOperations")
    jobs: "Group[JobOperations]" = Group("JobOperations")
    leases: "Group[LeaseOperations]" = Group("LeaseOperations")
    maintenance: "Group[MaintenanceOperations]" = Group("MaintenanceOperations")
    memory: "Group[MemoryOperations]" = Group("MemoryOperations")
    settings: "Group[SettingOperations]" = Group("SettingOperations")
    state: "Group[StateOperations]" = Group("StateOperations")

    is_remote = False
    # The contexts open on the user's own server. While there are any, no drill is followed.
    home_contexts = 0
    # Told, while a command waits, what it waits for and how many simulated microseconds are left.
    on_wait: Callable[[str, int], None] | None = None

    @abstractmethod
    def perform(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run an operation, wherever this server is."""

    @abstractmethod
    def atomically(self) -> AbstractContextManager[None]:
        """The operations within are all kept, or with an exception none is. Keep it short."""

    @abstractmethod
    def watching(self) -> AbstractContextManager[None]:
        """The reads within are a screen's or a stream's, and a drill credits nobody with them."""

    @abstractmethod
    def environment(self) -> dict[str, str]:
        """The variables under which another process reaches this server. Empty is as unset."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def groups() -> list[Group[Any]]:
    return [value for value in vars(Server).values() if isinstance(value, Group)]
