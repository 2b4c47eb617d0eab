"""A node as the API server lists it: its resources, its labels, and whether it is Ready."""

from collections.abc import Iterator
from uuid import NAMESPACE_OID, uuid5

from msgspec import Struct

from npucli.faces.kubernetes.node import naming
from npucli.faces.kubernetes.node.checkpoint import wall_time
from npucli.faces.kubernetes.node.device_info import compact
from npucli.faces.kubernetes.node.health import MANUAL, ChipHealth
from npucli.faces.kubernetes.objects import Json, NodeObject, Write, condition, contains
from npucli.faces.kubernetes.setup import TAINT, Setup
from npucli.node.node import Node
from npucli.sip.events import StateChanged
from npucli.units import GIB, SECOND
from npucli.world.world import World

NODES = "/api/v1/nodes"
# The controller manager's --node-monitor-grace-period, by default.
GRACE_US = 50 * SECOND
# The host of an Atlas 800T A2. We give every node this one.
_HOST = {"cpu": "192", "memory": "1536Gi", "ephemeral-storage": "1Ti", "pods": "110"}
_KUBELET_VERSION = "v1.34.3-simulated"
# By its type, a condition's reason without that pressure, and with it.
_PRESSURES = {
    "MemoryPressure": ("KubeletHasSufficientMemory", "KubeletHasInsufficientMemory"),
    "DiskPressure": ("KubeletHasNoDiskPressure", "KubeletHasDiskPressure"),
    "PIDPressure": ("KubeletHasSufficientPID", "KubeletHasInsufficientPID"),
}
_READY = {"status": "True", "reason": "KubeletReady", "message": "kubelet is posting ready status"}


class Endpoint(Struct, frozen=True):
    """Where the API server finds the kubelet."""

    address: str
    port: int


class Outage(Struct, frozen=True):
    """Why a node's kubelet does no work."""

    # When the cluster takes the node for NotReady.
    noticed_us: int
    status: str
    reason: str
    message: str


_SHUTTING_DOWN = "False", "KubeletNotReady", "node is shutting down"


def outage_of(world: World, node: Node) -> Outage | None:
    system = node.system
    if node.state == "rebooting":
        return Outage(system.booted_us or node.now_us, *_SHUTTING_DOWN)
    if node.state == "off" or "kubelet" in system.stopped:
        since_us = _off_us(world, node) if node.state == "off" else _stopped_us(node, "kubelet")
        message = "Kubelet stopped posting node status."
        return Outage(since_us + GRACE_US, "Unknown", "NodeStatusUnknown", message)
    if "containerd" in system.stopped:
        since_us = _stopped_us(node, "containerd")
        return Outage(since_us, "False", "KubeletNotReady", "container runtime is down")
    return None


def _stopped_us(node: Node, unit: str) -> int:
    return node.system.changed_us.get(unit, node.system.booted_us or 0)


def _off_us(world: World, node: Node) -> int:
    entries = world.journal.entries(["event"], nodes=[node.number], last=1000)
    return max(
        (e.time_us for e in entries if e.read(StateChanged) == StateChanged("off")), default=0
    )


def writes(
    setup: Setup,
    name: str,
    node: Node,
    chips: list[ChipHealth],
    outage: Outage | None,
    endpoint: Endpoint,
    seen: NodeObject | None,
) -> Iterator[Write]:
    path = f"{NODES}/{name}/status"
    ready = _READY
    if outage and outage.noticed_us <= node.now_us:
        ready = {"status": outage.status, "reason": outage.reason, "message": outage.message}
    status = _status(setup, name, node, chips, ready, endpoint)
    metadata = {"labels": _plugin_labels(node), "annotations": _annotations(node, chips)}
    if seen is None:
        labels = metadata["labels"] | _installer_labels(name, node) | setup.labels
        taints = [{"key": TAINT, "value": "true", "effect": "NoSchedule"}] * setup.is_joined
        whole = {
            "metadata": metadata | {"name": name, "labels": labels},
            "spec": {"taints": taints},
        }
        yield Write("POST", NODES, whole | {"status": _stamped(status, {})})
        return
    if seen.status.get("capacity", {}).get(naming.resource_of(node)) != str(len(chips)):
        # The world was made anew, with another server under this name.
        yield Write("DELETE", f"{NODES}/{name}")
        return
    # A kubelet that is down tells nothing more of its chips.
    wanted: Json = {"metadata": metadata, "status": status}
    if outage:
        wanted = {"status": {key: status[key] for key in ("conditions", "daemonEndpoints")}}
    known = {"labels": seen.metadata.labels, "annotations": seen.metadata.annotations}
    if contains({"metadata": known, "status": seen.status}, wanted):
        return
    earlier = seen.status
    has_rebooted = earlier.get("nodeInfo", {}).get("bootID") != status["nodeInfo"]["bootID"]
    if has_rebooted and seen.is_ready and not outage:
        # The clock has passed the whole boot in one step. Those who watch must still see it.
        down = dict(zip(("status", "reason", "message"), _SHUTTING_DOWN, strict=True))
        earlier = _stamped({"conditions": [{"type": "Ready", **down}]}, earlier)
        yield Write("PATCH", path, {"status": earlier})
    yield Write("PATCH", path, wanted | {"status": _stamped(wanted["status"], earlier)})


def _stamped(status: Json, earlier: Json) -> Json:
    now, conditions = wall_time(), []
    for each in status["conditions"]:
        before = condition(earlier, each["type"])
        since = before.get("lastTransitionTime") if before.get("status") == each["status"] else now
        conditions.append(each | {"lastHeartbeatTime": now, "lastTransitionTime": since})
    return status | {"conditions": conditions}


def _status(
    setup: Setup, name: str, node: Node, chips: list[ChipHealth], ready: Json, endpoint: Endpoint
) -> Json:
    resource = naming.resource_of(node)
    healthy = sum(chip.is_healthy for chip in chips) * ("device-plugin" not in node.system.stopped)
    felt = {"MemoryPressure": node.system.swollen, "DiskPressure": node.system.disk_lacks}
    pressures = [
        {"type": kind, "status": str(is_felt), "reason": reasons[is_felt]}
        for kind, reasons in _PRESSURES.items()
        for is_felt in [bool(felt.get(kind))]
    ]
    return {
        "capacity": _HOST | {resource: str(len(chips))},
        "allocatable": _HOST | {resource: str(healthy)},
        "conditions": [*pressures, {"type": "Ready", **ready}],
        # The API server dials this for logs and exec.
        "addresses": [
            {"type": "InternalIP", "address": endpoint.address},
            {"type": "Hostname", "address": name},
        ],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": endpoint.port}},
        "nodeInfo": {
            "architecture": "arm64",
            "operatingSystem": "linux",
            "kernelVersion": node.system.kernel,
            "osImage": "npucli (simulated)",
            "containerRuntimeVersion": "containerd://simulated",
            "kubeletVersion": _KUBELET_VERSION,
            "bootID": str(uuid5(NAMESPACE_OID, f"{setup.world_id}/{name}/{node.system.booted_us}")),
        },
    }


def _plugin_labels(node: Node) -> dict[str, str]:
    chip = node.definition.chip
    kind = naming.kind_of(chip)
    labels = {
        "accelerator": f"huawei-{kind}",
        "node.kubernetes.io/npu.chip.name": chip.board.display_name or chip.name,
        "servertype": f"{kind}{'B' * (chip.family == 'A2')}-{chip.cores.ai_cores}",
        "mind-cluster/npu-chip-memory": f"{round(node.definition.slots[0].memory_bytes / GIB)}G",
        "huawei.com/driver.version": node.driver.version,
    }
    if (super_pod := naming.super_pod_of(node)[0]) != naming.NO_SUPER_POD:
        labels["huawei.com/topotree.superpodid"] = str(super_pod)
    # A chip of the user's own may have any name, and a label may not.
    return {
        key: "".join(c for c in text if _fits_label(c)).strip("-_.") for key, text in labels.items()
    }


def _fits_label(character: str) -> bool:
    return character.isascii() and (character.isalnum() or character in "-_.")


def _installer_labels(name: str, node: Node) -> dict[str, str]:
    """These are set once, and are the user's to change."""
    chip, count = node.definition.chip, len(node.definition.slots)
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "arm64",
        # Without these, the node controller rewrites every node to add them.
        "beta.kubernetes.io/os": "linux",
        "beta.kubernetes.io/arch": "arm64",
        "node-role.kubernetes.io/worker": "worker",
        "workerselector": "dls-worker-node",
        "host-arch": "huawei-arm",
        "nodeDEnable": "on",
    }
    if (module := {"A2": "910b", "A3": "a3"}.get(chip.family)) and chip.links.hccs_links:
        is_joined = naming.super_pod_of(node)[0] != naming.NO_SUPER_POD
        labels["accelerator-type"] = f"module-{module}-{count}" + "-super-pod" * is_joined
    return labels


def _annotations(node: Node, chips: list[ChipHealth]) -> dict[str, str]:
    slots, has_ports = node.definition.slots, node.definition.chip.links.network_port
    ports = {
        naming.chip_name(node, slot.id): {
            "IP": device_address(node, slot.id) if has_ports else "",
            "SuperDeviceID": naming.super_device_id(node, slot.id),
        }
        for slot in slots
    }
    separated = [
        {"PhyID": slots[c.device].physical_id, "CardId": slots[c.device].card}
        | {"DeviceId": slots[c.device].chip_id}
        for c in chips
        if c.level in ("SeparateNPU", MANUAL)
    ]
    super_pod, index = naming.super_pod_of(node)
    return {
        "baseDeviceInfos": compact(ports),
        "superPodID": str(super_pod),
        "serverIndex": str(index),
        "serverType": "A3" if node.definition.chip.family == "A3" else "",
        "ResetInfo": compact({"ThirdPartyResetDevs": [], "ManualResetDevs": separated}),
    }


def device_address(node: Node, device: int) -> str:
    return node.port_settings(device).get("address", "")
