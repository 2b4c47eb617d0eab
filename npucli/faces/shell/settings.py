"""What a session on a node is allowed to reach."""

import os
from collections.abc import Callable

from msgspec import Struct

from npucli.errors import BadInput
from npucli.server import Server


class Mount(Struct, frozen=True):
    """A folder of the host that is shown at its own path."""

    path: str
    writable: bool = False


class ClusterAccess(Struct, frozen=True):
    """A Kubernetes cluster on the host's loopback, which is all of the network that is let in."""

    kubeconfig: bytes
    port: int
    # The path of the real `kubectl`, and of `helm`.
    programs: dict[str, str]
    # Called before each program, which then meets a cluster that has acted on all before it.
    catch_up: Callable[[], None]


class Settings(Struct, frozen=True, kw_only=True):
    # Without it, the programs are on the PATH and all else is the host's.
    sandbox: bool = True
    mounts: tuple[Mount, ...] = ()
    allow_network: bool = False
    # Hide what no real node has: `npu health` and our advice.
    real_tools: bool = False
    # Folders of the site's own programs, first on the PATH.
    shims: tuple[str, ...] = ()
    # Paths or patterns to hide, besides the state.
    masks: tuple[str, ...] = ()
    allow_real_host: bool = False
    # Keep the layer until the node is made anew, and not for this session alone.
    keeps_layer: bool = False
    # Keep the layers here instead, as a container has its own.
    layer_folder: str | None = None
    # Without this, a sleep waits until somebody else has moved the clock.
    moves_clock: bool = True
    cluster: ClusterAccess | None = None
    # Called before each program and after the last, with a server whose reads are the script's.
    before_request: Callable[[Server], None] | None = None
    # Called after each program, with a server whose reads are nobody's.
    on_request: Callable[[Server], None] | None = None

    @property
    def lent(self) -> dict[str, str]:
        """Real programs that the command is given, by name."""
        return self.cluster.programs if self.cluster else {}

    def __post_init__(self) -> None:
        if self.mounts and not self.sandbox:
            message = "--mount means nothing with --no-sandbox, where every folder is in reach."
            raise BadInput("bad_usage", message, "Leave out one of them.")


def parse_mount(text: str) -> Mount:
    """`DIR`, `DIR:ro` or `DIR:rw`."""
    path, _, access = text.rpartition(":")
    if access.lower() not in ("ro", "rw") or not path or os.path.isdir(text):
        path, access = text, "ro"
    if not os.path.isdir(path := os.path.expanduser(path)):
        hint = "Write DIR or DIR:rw. It appears on the node at the same path."
        raise BadInput("bad_mount", f"There is no folder {path!r} to mount.", hint)
    return Mount(os.path.abspath(path), access.lower() == "rw")
