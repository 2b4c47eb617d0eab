"""The parts of Kubernetes objects that we read, and the requests that change them."""

from typing import Any, Literal

from msgspec import Struct

Json = dict[str, Any]


class Record(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Owner(Record, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str


class Metadata(Record, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = "0"
    generation: int = 0
    creation_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Owner] = []
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None


class Object(Record, frozen=True):
    metadata: Metadata


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}


class Taint(Record, frozen=True):
    key: str
    effect: str


class NodeSpec(Record, frozen=True):
    unschedulable: bool = False
    taints: list[Taint] = []


class NodeObject(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: Json = {}

    @property
    def is_ready(self) -> bool:
        return condition(self.status, "Ready").get("status") == "True"

    @property
    def has_pressure(self) -> bool:
        conditions = self.status.get("conditions", ())
        return any(c["type"].endswith("Pressure") and c["status"] == "True" for c in conditions)


class Variable(Record, frozen=True):
    name: str
    value: str | None = None


class Resources(Record, frozen=True):
    limits: dict[str, str] = {}


class Security(Record, frozen=True):
    privileged: bool = False


class Container(Record, frozen=True):
    name: str = ""
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    env: list[Variable] = []
    resources: Resources = Resources()
    security_context: Security = Security()
    # Set on an init container that stays as a sidecar.
    restart_policy: str | None = None


class Toleration(Record, frozen=True):
    key: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class PodSpec(Record, frozen=True):
    node_name: str = ""
    containers: list[Container] = []
    init_containers: list[Container] = []
    restart_policy: str = "Always"
    tolerations: list[Toleration] = []


class PodObject(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: Json = {}

    @property
    def has_ended(self) -> bool:
        return self.status.get("phase") in ("Succeeded", "Failed")

    @property
    def is_over(self) -> bool:
        return self.has_ended or self.metadata.deletion_timestamp is not None

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.metadata.namespace}/pods/{self.metadata.name}"


class WorkloadSpec(Record, frozen=True):
    replicas: int = 1
    parallelism: int | None = None
    completions: int | None = None
    paused: bool = False
    suspend: bool = False


class Workload(Object, frozen=True):
    """A Job, a Deployment, a ReplicaSet or a StatefulSet."""

    spec: WorkloadSpec = WorkloadSpec()
    status: Json = {}

    @property
    def size(self) -> int:
        """How many pods it runs at a time."""
        spec = self.spec
        if spec.parallelism is None:
            return spec.replicas
        return min(spec.parallelism, spec.completions or spec.parallelism)


class Write(Struct, frozen=True):
    method: Literal["POST", "PATCH", "DELETE"]
    path: str
    body: Json = {}
    # What to send if the object does not exist.
    otherwise: "Write | None" = None
    # Whether it is done if the object exists already.
    is_once: bool = False


def condition(status: Json, kind: str) -> Json:
    return next((each for each in status.get("conditions", ()) if each["type"] == kind), {})


def contains(seen: Any, wanted: Any) -> bool:
    """Whether an object says all that we would have it say. Others may have added to it."""
    if isinstance(wanted, dict):
        return isinstance(seen, dict) and all(contains(seen.get(k), v) for k, v in wanted.items())
    if isinstance(wanted, list):
        return all(any(contains(each, item) for each in seen or ()) for item in wanted)
    return bool(seen == wanted) or not (seen or wanted)
