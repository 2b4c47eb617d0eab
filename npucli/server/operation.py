"""An operation: a typed method that needs a role, and that its server runs or sends elsewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, wraps
from typing import Any, ClassVar, Concatenate, ParamSpec, Protocol, TypeVar, cast

from msgspec import Struct

from npucli.node.node import Node
from npucli.server.caller import Role
from npucli.server.session import Session

P = ParamSpec("P")
R = TypeVar("R")
G = TypeVar("G", bound="Operations")


class Operation(Struct, frozen=True, dict=True):
    group: "type[Operations]"
    name: str
    role: Role
    body: Callable[..., Any]
    # A drill does not take it from one who has its role.
    outlasts_drill: bool = False

    @cached_property
    def title(self) -> str:
        """Such as "drill start"."""
        subject = self.group.__name__.removesuffix("Operations")
        return f"{subject} {self.name}".lower().replace("_", " ")


class Performer(Protocol):
    def perform(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run an operation, wherever the state is."""


class Operations:
    """A group of operations. Their bodies run where the state file is, on `self.local`."""

    # Its attribute on a server, and its part of a route.
    subject: ClassVar[str]

    def __init__(self, server: Performer) -> None:
        self._server = server

    @classmethod
    def operations(cls) -> list[Operation]:
        return [m.describe(cls) for m in vars(cls).values() if hasattr(m, "describe")]

    @property
    def local(self) -> Session:
        return cast("Session", self._server)

    @contextmanager
    def _look_at_node(self) -> Iterator[Node]:
        with self.local.look() as world:
            yield self.local.one_node(world)

    @contextmanager
    def _change_node(self, *, settle: bool = True) -> Iterator[Node]:
        with self.local.change(settle=settle) as world:
            yield self.local.one_node(world)


def operation(
    role: Role, *, outlasts_drill: bool = False
) -> Callable[[Callable[Concatenate[G, P], R]], Callable[Concatenate[G, P], R]]:
    """Make a method an operation, which its server may run or send elsewhere."""

    def decorate(body: Callable[Concatenate[G, P], R]) -> Callable[Concatenate[G, P], R]:
        describe: Callable[..., Operation] = cache(
            lambda group: Operation(group, body.__name__, role, body, outlasts_drill)
        )

        @wraps(body)
        def call(self: G, /, *args: P.args, **kwargs: P.kwargs) -> R:
            return self._server.perform(describe(type(self)), args, kwargs)

        call.describe = describe  # type: ignore[attr-defined]
        return call

    return decorate
