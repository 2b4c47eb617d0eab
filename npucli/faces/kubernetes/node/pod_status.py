"""A pod's status and annotations, and the rank table of a distributed job."""

from collections.abc import Iterator, Sequence

from msgspec import to_builtins

from npucli.faces.kubernetes.node import demand, naming
from npucli.faces.kubernetes.node.checkpoint import Exit, PodState
from npucli.faces.kubernetes.node.containers import Tenant
from npucli.faces.kubernetes.node.device_info import compact
from npucli.faces.kubernetes.node.node_object import device_address
from npucli.faces.kubernetes.objects import Container, Json, Write, contains
from npucli.faces.kubernetes.plane.programs import LOOPBACK
from npucli.faces.kubernetes.setup import Setup

_CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-910-configuration"


def writes(tenant: Tenant) -> Iterator[Write]:
    pod, status, annotations = tenant.pod, _status(tenant), _annotations(tenant)
    if not (pod.has_ended or contains(pod.status, status)):
        metadata = {"uid": pod.metadata.uid, "annotations": annotations}
        yield Write("PATCH", f"{pod.path}/status", {"metadata": metadata, "status": status})


def _status(tenant: Tenant) -> Json:
    pod, state, exit_ = tenant.pod, tenant.state, tenant.state.attempt.exit
    phase = (
        "Running" if state.stage != "ended" else "Failed" if exit_ and exit_.code else "Succeeded"
    )
    ready = "False" if exit_ else "True"
    since = exit_.finished_at if exit_ else state.attempt.started_at
    conditions = [
        {"type": "Initialized", "status": "True", "lastTransitionTime": state.admitted_at},
        {"type": "ContainersReady", "status": ready, "lastTransitionTime": since},
        {"type": "Ready", "status": ready, "lastTransitionTime": since},
    ]
    status: Json = {
        "phase": phase,
        "startTime": state.admitted_at,
        "hostIP": LOOPBACK,
        "conditions": conditions,
        "containerStatuses": [_container(each, state) for each in pod.spec.containers],
        "initContainerStatuses": [
            _init_container(each, state) for each in pod.spec.init_containers
        ],
    }
    if state.address:
        status["podIP"] = state.address
    if state.reason and exit_:
        status |= {"reason": state.reason, "message": exit_.message}
        if not (state.attempt.job or state.devices):
            # `kubectl get pods` shows a container's reason in place of the pod's.
            for each in status["containerStatuses"]:
                each["state"]["terminated"]["reason"] = state.reason
    return status


def _container(container: Container, state: PodState) -> Json:
    exit_, last = state.attempt.exit, state.previous.exit if state.previous else None
    now: Json = {"running": {"startedAt": state.attempt.started_at}}
    if state.stage == "backoff":
        message = f"back-off restarting failed container={container.name}"
        now, last = {"waiting": {"reason": "CrashLoopBackOff", "message": message}}, exit_
    elif exit_:
        now = _terminated(exit_)
    return {
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "ready": not exit_,
        "started": not exit_,
        "restartCount": state.restarts,
        "state": now,
        "lastState": _terminated(last) if last else {},
    }


def _init_container(container: Container, state: PodState) -> Json:
    if container.restart_policy == "Always":
        return _container(container, state)
    time = state.admitted_at
    done = Exit(code=0, reason="Completed", message="", started_at=time, finished_at=time)
    own = {"ready": True, "started": False, "restartCount": 0, "lastState": {}}
    return _container(container, state) | own | {"state": _terminated(done)}


def _terminated(exit_: Exit) -> Json:
    told = {"exitCode": exit_.code, "reason": exit_.reason, "message": exit_.message}
    return {"terminated": told | {"startedAt": exit_.started_at, "finishedAt": exit_.finished_at}}


def _annotations(tenant: Tenant) -> dict[str, str]:
    pod, node = tenant.pod, tenant.node
    if not tenant.state.devices:
        return {}
    keys = naming.resource_of(node), "huawei.com/kltDev", "huawei.com/AscendReal"
    annotations = dict.fromkeys(keys, naming.listed(node, tenant.state.devices))
    if node.definition.chip.links.network_port:
        annotations[_CONFIGURATION] = compact(
            {
                "pod_name": pod.metadata.name,
                "server_id": pod.metadata.uid,
                "host_ip": LOOPBACK,
                "super_pod_id": naming.super_pod_of(node)[0],
                "devices": _devices(tenant),
            }
        )
    return annotations


def _devices(tenant: Tenant) -> list[Json]:
    node = tenant.node
    is_a3 = node.definition.chip.family == "A3"
    return [
        {
            "device_id": str(node.definition.slots[device].physical_id),
            "device_ip": device_address(node, device),
        }
        | ({"super_device_id": str(naming.super_device_id(node, device))} if is_a3 else {})
        for device in tenant.state.devices
    ]


def rank_table(tenants: Sequence[Tenant]) -> str:
    """`hccl.json`, in which every value is a string."""
    ranks = iter(range(sum(len(tenant.state.devices) for tenant in tenants)))
    servers = [
        {
            "device": [device | {"rank_id": str(next(ranks))} for device in _devices(tenant)],
            "server_id": tenant.pod.metadata.uid,
            "host_ip": LOOPBACK,
            "container_ip": tenant.state.address,
        }
        for tenant in tenants
    ]
    table = {"status": "completed", "server_list": servers, "server_count": str(len(servers))}
    if tenants[0].node.definition.chip.family != "A3":
        return compact(table | {"version": "1.0"})
    pods: dict[int, list[Json]] = {}
    for tenant in tenants:
        server = {"server_id": tenant.pod.metadata.uid}
        pods.setdefault(naming.super_pod_of(tenant.node)[0], []).append(server)
    listed = [{"super_pod_id": str(number), "server_list": own} for number, own in pods.items()]
    return compact(table | {"super_pod_list": listed, "version": "1.2"})


def rank_table_write(setup: Setup, tenants: Sequence[Tenant]) -> Write:
    """Fill the ConfigMap in, as Ascend Operator does. If the user has made none, make it."""
    pod = tenants[0].pod
    name, data = f"rings-config-{demand.group_name(pod)}", {"hccl.json": rank_table(tenants)}
    path = f"/api/v1/namespaces/{pod.metadata.namespace}/configmaps"
    metadata = {
        "name": name,
        "labels": setup.labels,
        "ownerReferences": to_builtins(pod.metadata.owner_references),
    }
    made = Write("POST", path, {"metadata": metadata, "data": data})
    return Write("PATCH", f"{path}/{name}", {"data": data}, otherwise=made)
