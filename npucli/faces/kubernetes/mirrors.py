"""Our copies of the cluster's objects, and the questions that the kubelets ask of them."""

import asyncio
from typing import Any

from npucli.faces.kubernetes.api import Api, Mirror
from npucli.faces.kubernetes.node import demand, device_info, fault_config
from npucli.faces.kubernetes.node.node_object import NODES
from npucli.faces.kubernetes.objects import ConfigMap, NodeObject, Object, PodObject, Workload
from npucli.faces.kubernetes.setup import Setup

_WORKLOADS = {
    "Job": "/apis/batch/v1/jobs",
    "Deployment": "/apis/apps/v1/deployments",
    "ReplicaSet": "/apis/apps/v1/replicasets",
    "StatefulSet": "/apis/apps/v1/statefulsets",
}


def _node_of_map(each: Object) -> str:
    return each.metadata.name.removeprefix(device_info.PREFIX)


class Mirrors:
    def __init__(self, api: Api, setup: Setup, wake: asyncio.Event) -> None:
        maps, ours = device_info.CONFIG_MAPS, setup.selector
        self.nodes = Mirror(api, NODES, NodeObject, wake, labelSelector=ours)
        self.maps = Mirror(api, maps, ConfigMap, wake, _node_of_map, labelSelector=ours)
        self.pods = Mirror(api, "/api/v1/pods", PodObject, wake, lambda pod: pod.spec.node_name)
        named = f"metadata.name={fault_config.NAME}"
        self.rules = Mirror(api, maps, ConfigMap, wake, fieldSelector=named)
        self.workloads = {kind: Mirror(api, p, Workload, wake) for kind, p in _WORKLOADS.items()}
        self.all: list[Mirror[Any]] = [self.nodes, self.maps, self.pods, self.rules]
        self.all += self.workloads.values()
        self._gangs: dict[tuple[str, str], list[PodObject]] | None = None

    def take_changed_nodes(self) -> set[str]:
        """Their names. A change to one pod of a distributed job, or to its owner, hits them all."""
        self._gangs = None
        changed = self.pods.take_changed()
        owners = [mirror.take_changed() for mirror in self.workloads.values()]
        if any(owners) or "" in changed:
            changed |= {pod.spec.node_name for gang in self._all_gangs().values() for pod in gang}
        return changed | self.nodes.take_changed() | self.maps.take_changed()

    def note_written(self, path: str, body: bytes, *, is_new: bool) -> None:
        if path.startswith(NODES):
            self.nodes.note_written(body, is_new=is_new)
        elif path.startswith(device_info.CONFIG_MAPS) and device_info.PREFIX.encode() in body:
            self.maps.note_written(body, is_new=is_new)
        elif path.split("/")[5:6] == ["pods"]:
            self.pods.note_written(body, is_new=False)

    def node(self, name: str) -> NodeObject | None:
        return self.nodes.get(name)

    def device_info(self, name: str) -> ConfigMap | None:
        return self.maps.get(name)

    def pods_on(self, name: str) -> list[PodObject]:
        return self.pods.under(name)

    def _all_gangs(self) -> dict[tuple[str, str], list[PodObject]]:
        if self._gangs is None:
            self._gangs = {}
            for pod in filter(demand.is_distributed, self.pods.by_uid.values()):
                if not pod.is_over:
                    self._gangs.setdefault(_gang_of(pod), []).append(pod)
        return self._gangs

    def peers_of(self, pod: PodObject) -> list[PodObject]:
        """The pods of its distributed job, itself among them."""
        return self._all_gangs().get(_gang_of(pod), [])

    def size_of(self, pod: PodObject) -> int | None:
        """How many pods its owner runs at a time, if we know that kind of owner."""
        for owner in pod.metadata.owner_references:
            if owner.kind in self.workloads:
                found = self.workloads[owner.kind].by_uid.get(owner.uid)
                # An owner that we have not seen yet is waited for.
                return found.size if found else len(self.peers_of(pod)) + 1
        return None


def _gang_of(pod: PodObject) -> tuple[str, str]:
    return pod.metadata.namespace, demand.group_name(pod)
