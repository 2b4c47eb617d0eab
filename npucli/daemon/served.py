"""The operations that the daemon serves."""

from npucli.drills.operations import DrillOperations
from npucli.server import wire
from npucli.server.interface import groups
from npucli.server.operation import Operation


def operations() -> dict[str, Operation]:
    """Every one, by its route."""
    return wire.operations([*groups(), DrillOperations])
