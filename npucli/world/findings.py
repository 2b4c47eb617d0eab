"""What the trials across nodes report. Apart from them, so that `npu health` starts quickly."""

from typing import Literal

from msgspec import Struct

Result = Literal["pass", "slow", "wrong", "stuck"]


class Culprit(Struct, frozen=True, kw_only=True):
    """A node, a leaf, a rack, or "spines"; or several nodes that the trials cannot tell apart."""

    name: str
    nodes: list[str]
    result: Result
    detail: str
    next_step: str
    # For a node that fails by itself, the devices that do.
    devices: list[int] = []


class GroupTrial(Struct, frozen=True):
    # As a set, such as node-[0-3].
    nodes: str
    result: Result
    detail: str


class Across(Struct, frozen=True):
    suspects: list[Culprit]
    trials: list[GroupTrial]
    rounds: int
