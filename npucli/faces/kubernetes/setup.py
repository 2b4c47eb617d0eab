"""What a cluster keeps in its folder: how it was set up, and how it is doing."""

import os
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import Struct

from npucli.host.folders import PRIVATE_FILE
from npucli.host.writing import write_file
from npucli.names import dns_name
from npucli.server import Caller

T = TypeVar("T", bound=Struct)

# The process that plays every kubelet and device plugin.
AGENT = "npu-kubelet"
# On all that we make, with the world's id as its value.
OWNER_LABEL = "npucli/world"
# On the nodes that join another's cluster.
TAINT = "npucli/simulated"
SYSTEM = "kube-system"
NO_ANSWER = "the API server does not answer"
# A drill for people has a world of its own, and the cluster stays with the one it was made for.
CALLER = Caller(name="kubernetes", knows_drill=True, is_watching=True, stays_home=True)


class Setup(Struct, frozen=True, kw_only=True):
    state: str
    folder: str
    world_id: str
    # The one that we use, and the one that the user is given.
    kubeconfig: str
    given_kubeconfig: str
    # Of our own API server. None is a cluster that was joined.
    port: int | None
    programs: dict[str, str] = {}
    prefix: str = ""
    # Whether `kubectl exec` hides what no real node has.
    real_tools: bool = False

    @property
    def is_joined(self) -> bool:
        return self.port is None

    def name_of(self, node: str) -> str:
        """A node's name in the cluster, which allows fewer characters than the world does."""
        return self.prefix + dns_name(node)

    @property
    def labels(self) -> dict[str, str]:
        return {OWNER_LABEL: self.world_id}

    @property
    def selector(self) -> str:
        return f"{OWNER_LABEL}={self.world_id}"


class Report(Struct, frozen=True, kw_only=True):
    """The agent's latest word."""

    # The `Question` that it had read before it last looked at the world and the cluster.
    answers: str = ""
    nodes: int = 0
    nodes_ready: int = 0
    # Whether the cluster has been told all that there is to tell, and takes pods.
    is_current: bool = False
    # Why `kubectl logs` and `exec` do not work, if so.
    unreachable: str | None = None
    # What the API server refused, or why it cannot be reached.
    problem: str | None = None
    # What was left out of the cluster's fault rules.
    ignored_rules: list[str] = []


class Question(Struct, frozen=True):
    """Asks the agent for a report that is no older than this."""

    id: str = ""


def save(folder: str, record: Struct) -> None:
    write_file(_path(folder, type(record)), msgspec.json.encode(record), mode=PRIVATE_FILE)


def load(folder: str, kind: type[T]) -> T | None:
    with suppress(FileNotFoundError), open(_path(folder, kind), "rb") as file:
        return msgspec.json.decode(file.read(), type=kind)
    return None


def _path(folder: str, kind: type) -> str:
    return os.path.join(folder, f"{kind.__name__.lower()}.json")
