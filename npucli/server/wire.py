"""Operations as JSON. The daemon, its OpenAPI document and its client all read these forms."""

import inspect
from collections.abc import Iterable
from functools import cache
from typing import Any, get_type_hints

from msgspec import Struct, defstruct

from npucli.server.operation import Operation, Operations
from npucli.server.records import Failure
from npucli.units import MIB

PREFIX = "/v1"
DEFAULT_PORT = 8082
# Before the path of the socket on which a shell on a node reaches its server.
UNIX_SCHEME = "unix:"
MAX_BODY_BYTES = 64 * MIB
# A buffer's bytes cross in parts of this size.
MAX_PART_BYTES = 8 * MIB
TRANSACTIONS = f"{PREFIX}/transactions"
TRANSACTION_HEADER = "Npu-Transaction"
WATCHING_HEADER = "Npu-Watching"
NODE_HEADER = "Npu-Node"
HOME_HEADER = "Npu-Home"


class Refusal(Struct, frozen=True):
    error: Failure


class Progress(Struct, frozen=True):
    """What a request that is under way waits for, if anything, and the simulated time left."""

    what: str | None = None
    left_us: int = 0


class Transaction(Struct, frozen=True):
    id: str


class Form(Struct, frozen=True):
    signature: inspect.Signature
    # Its arguments by name, and its answer as `result`.
    request: type[Any]
    reply: type[Any]


@cache
def form_of(operation: Operation) -> Form:
    hints = get_type_hints(operation.body, include_extras=True)
    parameters = list(inspect.signature(operation.body).parameters.values())[1:]
    fields: list[Any] = [
        (p.name, hints[p.name]) if p.default is p.empty else (p.name, hints[p.name], p.default)
        for p in parameters
    ]
    title = operation.title.title().replace(" ", "")
    return Form(
        inspect.Signature(parameters),
        defstruct(f"{title}Request", fields, kw_only=True, forbid_unknown_fields=True),
        defstruct(f"{title}Reply", [("result", hints["return"])]),
    )


def route_of(subject: str, name: str) -> str:
    return f"{PREFIX}/{subject}/{name}"


def operations(groups: Iterable[type[Operations]]) -> dict[str, Operation]:
    """Every operation of some groups, by its route."""
    return {route_of(g.subject, o.name): o for g in groups for o in g.operations()}
