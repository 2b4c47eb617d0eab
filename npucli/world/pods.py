"""What the world knows of Kubernetes."""

from msgspec import Struct


class Pod(Struct, frozen=True, kw_only=True):
    """A container that Kubernetes gave some of a job's ranks."""

    namespace: str
    name: str
    container: str
    node: int
    devices: tuple[int, ...]
