"""What a kubelet remembers. It is kept in the world, and changes together with the jobs."""

import time
from typing import Literal

from msgspec import Struct

from npucli.node.node import Node

DOCUMENT = "kubelet"
# `waiting` is up but has no job yet: its peers are missing. `backoff` waits to be started again.
Stage = Literal["waiting", "running", "backoff", "ended"]


class Exit(Struct, frozen=True, kw_only=True):
    code: int
    reason: str
    message: str
    started_at: str
    finished_at: str


class Attempt(Struct, kw_only=True, omit_defaults=True):
    """One start of a pod's container."""

    started_at: str
    started_us: int
    job: str | None = None
    # Its lines in the journal come after the first of these, and up to the second.
    after_entry: int = 0
    last_entry: int | None = None
    exit: Exit | None = None


class PodState(Struct, kw_only=True, omit_defaults=True):
    devices: tuple[int, ...] = ()
    address: str
    admitted_at: str
    stage: Stage = "waiting"
    attempt: Attempt
    previous: Attempt | None = None
    restarts: int = 0
    # The crashes since it last ran for long, which set its back-off.
    crashes: int = 0
    # When the back-off is over, or a pod with no job is done.
    due_us: int | None = None
    # Why the node, and not the container, ended it.
    reason: str | None = None


class Checkpoint(Struct, omit_defaults=True):
    # By the pod's uid.
    pods: dict[str, PodState] = {}
    booted_us: int | None = None
    # The cordon that the world and the cluster last agreed on.
    is_cordoned: bool = False


def checkpoint_of(node: Node) -> Checkpoint:
    return node.document(DOCUMENT, Checkpoint)


def wall_time(ago_s: float = 0) -> str:
    """The controllers compare an object's times with their own clock, so none is simulated."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - ago_s))
