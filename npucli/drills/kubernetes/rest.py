"""Whether the real controllers still have work, which the simulated clock must wait for."""

from collections.abc import Iterator

from npucli.faces.kubernetes.mirrors import Mirrors
from npucli.faces.kubernetes.node import demand
from npucli.faces.kubernetes.node.naming import RESOURCES
from npucli.faces.kubernetes.objects import NodeObject, PodObject, Workload, condition


def awaited(mirrors: Mirrors) -> set[str]:
    """A key for each thing that a controller or the scheduler is expected to do."""
    return {*_of_workloads(mirrors), *_of_scheduler(mirrors)}


def _of_workloads(mirrors: Mirrors) -> Iterator[str]:
    owned: dict[str, list[PodObject]] = {}
    for pod in mirrors.pods.by_uid.values():
        for owner in pod.metadata.owner_references:
            owned.setdefault(owner.uid, []).append(pod)
    for kind, mirror in mirrors.workloads.items():
        for uid, each in mirror.by_uid.items():
            if _is_behind(kind, each, owned.pop(uid, [])):
                yield f"{uid} {each.metadata.resource_version}"
    # The garbage collector is about to delete the pods of an owner that is gone.
    for uid, pods in owned.items():
        if any(
            not p.is_over and p.metadata.owner_references[0].kind in mirrors.workloads for p in pods
        ):
            yield uid


def _is_behind(kind: str, workload: Workload, pods: list[PodObject]) -> bool:
    status, live = workload.status, sum(not pod.is_over for pod in pods)
    if kind == "Job":
        if workload.spec.suspend or status.get("conditions") or status.get("succeeded"):
            return workload.spec.suspend and live > 0
        return sum(not pod.has_ended for pod in pods) < workload.size
    if status.get("observedGeneration", 0) < workload.metadata.generation:
        return True
    if kind == "Deployment":
        return not workload.spec.paused and status.get("updatedReplicas", 0) != workload.size
    return live != workload.size


def _of_scheduler(mirrors: Mirrors) -> Iterator[str]:
    unbound = [pod for pod in mirrors.pods_on("") if not pod.is_over]
    rooms = {n.metadata.name: _room(mirrors, n) for n in mirrors.nodes.by_uid.values() if unbound}
    for pod in unbound:
        fitting = sorted(name for name, room in rooms.items() if room >= demand.chip_count(pod))
        if fitting or not condition(pod.status, "PodScheduled"):
            yield f"{pod.metadata.uid} {fitting}"


def _room(mirrors: Mirrors, node: NodeObject) -> int:
    """How many more chips it could give. A node that takes no pods has less than none."""
    taints = (taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule")
    # The node controller is about to remove its own taints from a node that is well.
    is_tainted = any(not taint.key.startswith("node.kubernetes.io/") for taint in taints)
    if node.spec.unschedulable or is_tainted or node.has_pressure or not node.is_ready:
        return -1
    pods = (pod for pod in mirrors.pods_on(node.metadata.name) if not pod.has_ended)
    offered = sum(int(node.status["allocatable"].get(resource, 0)) for resource in RESOURCES)
    return offered - sum(map(demand.chip_count, pods))
