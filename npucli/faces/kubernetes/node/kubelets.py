"""One pass of the kubelets and device plugins of some nodes, within one change of the world."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from npucli.errors import NpuError
from npucli.faces.kubernetes.node import (
    containers,
    cordons,
    demand,
    device_info,
    node_object,
    pod_status,
)
from npucli.faces.kubernetes.node.checkpoint import PodState, checkpoint_of
from npucli.faces.kubernetes.node.containers import Tenant
from npucli.faces.kubernetes.node.health import ChipHealth, Levels, chip_health
from npucli.faces.kubernetes.node.node_object import Outage
from npucli.faces.kubernetes.objects import ConfigMap, NodeObject, PodObject, Write, condition
from npucli.faces.kubernetes.setup import Setup
from npucli.node.node import Node
from npucli.server import events
from npucli.world.simulation import Simulation


class Seen(Protocol):
    """The cluster's objects. A name is a node's name there."""

    def node(self, name: str) -> NodeObject | None: ...
    def device_info(self, name: str) -> ConfigMap | None: ...
    def pods_on(self, name: str) -> list[PodObject]: ...
    def peers_of(self, pod: PodObject) -> list[PodObject]: ...
    def size_of(self, pod: PodObject) -> int | None: ...


class Told(Struct):
    """What one node tells the cluster. Each list is sent in order."""

    node: list[Write]
    rest: list[Write]
    # When it next has work, on the simulated clock.
    due_us: int | None


class Kubelets:
    def __init__(
        self,
        world: Simulation,
        setup: Setup,
        seen: Seen,
        numbers: Mapping[str, int],
        levels: Levels,
        endpoint: node_object.Endpoint,
    ) -> None:
        """`numbers` has each of the world's nodes, by its name in the cluster."""
        self._world, self._setup, self._seen = world, setup, seen
        self._numbers, self._levels, self._endpoint = numbers, levels, endpoint
        self._rank_tables: dict[str, list[Write]] = {}
        # The pods of the distributed jobs that this pass has found it cannot start.
        self._incomplete: set[str] = set()
        # The nodes on which a distributed job has started. They have news too.
        self.reached: set[str] = set()

    def run(self, names: Sequence[str]) -> dict[str, Told]:
        """Ends come before starts, so that a replacement takes over from its pod's job."""
        for step in (self._obey, self._follow, self._admit, self._start):
            for name in names:
                step(name, self._world.node(self._numbers[name]))
            if self._world.touched_nodes or self._world.touched_jobs:
                self._world.settle()
        return {name: self._tell(name, self._world.node(self._numbers[name])) for name in names}

    def _chips(self, node: Node) -> list[ChipHealth]:
        return chip_health(node, self._levels, containers.chips_in_use(checkpoint_of(node)))

    def _tenants(self, name: str, node: Node) -> list[Tenant]:
        states = checkpoint_of(node).pods
        pods = (pod for pod in self._seen.pods_on(name) if pod.metadata.uid in states)
        return [Tenant(pod, node, states[pod.metadata.uid]) for pod in pods]

    def _obey(self, name: str, node: Node) -> None:
        """Do what people have asked for through the cluster."""
        world, checkpoint = self._world, checkpoint_of(node)
        cordons.take(world, node, self._seen.node(name))
        if checkpoint.booted_us != node.system.booted_us:
            checkpoint.booted_us = node.system.booted_us
            for state in (state for state in checkpoint.pods.values() if state.stage != "ended"):
                message = "Pod was terminated in response to imminent node shutdown."
                containers.stop(world, node, state, "its node went down")
                containers.close(state, containers.KILLED, message, reason="Terminated")
        if node_object.outage_of(world, node):
            return
        for device in device_info.released(node, self._seen.device_info(name)):
            if node.sip.devices[device].isolation:
                world.touch(node.number).sip.devices[device].isolation = None
                node.record(events.Released(), [device], "removed from ManuallySeparateNPU")
        pods = {pod.metadata.uid: pod for pod in self._seen.pods_on(name)}
        for uid, state in list(checkpoint.pods.items()):
            if (pod := pods.get(uid)) is None:
                containers.stop(world, node, checkpoint.pods.pop(uid), "its pod was deleted")
            elif state.stage != "ended" and (pod.metadata.deletion_timestamp or pod.has_ended):
                is_evicted = condition(pod.status, "DisruptionTarget").get("status") == "True"
                why = f"pod {pod.metadata.name} was {'evicted' if is_evicted else 'deleted'}"
                containers.stop(world, node, state, why, is_evicted=is_evicted)
                containers.close(state, containers.TERMINATED, "")

    def _follow(self, name: str, node: Node) -> None:
        if (tenants := self._tenants(name, node)) and not node_object.outage_of(self._world, node):
            chips = self._chips(node)
            for tenant in tenants:
                containers.follow(self._world, tenant, chips)

    def _admit(self, name: str, node: Node) -> None:
        checkpoint = checkpoint_of(node)
        new = [
            pod
            for pod in self._seen.pods_on(name)
            if not (pod.metadata.uid in checkpoint.pods or pod.is_over)
        ]
        if new and not node_object.outage_of(self._world, node):
            chips = self._chips(node)
            for pod in sorted(new, key=lambda pod: pod.metadata.creation_timestamp or ""):
                containers.admit(node, checkpoint, pod, chips)

    def _start(self, name: str, node: Node) -> None:
        for tenant in self._tenants(name, node):
            if tenant.state.stage != "waiting" or node_object.outage_of(self._world, node):
                continue
            try:
                asked = demand.demand_of(tenant.pod)
            except NpuError as error:
                message = f"{error.message} {error.hint}"
                containers.crash(tenant, containers.NOT_STARTED, message, has_run=False)
                continue
            if not demand.is_distributed(tenant.pod):
                containers.start(self._world, [tenant], asked)
            elif gang := self._gang(tenant.pod, asked.pods):
                containers.start(self._world, gang, asked)
                self.reached |= {each.pod.spec.node_name for each in gang}
                write = pod_status.rank_table_write(self._setup, gang)
                self._rank_tables.setdefault(name, []).append(write)

    def _gang(self, pod: PodObject, size: int | None) -> list[Tenant] | None:
        """The pods of a distributed job, once all of them wait for it."""
        if pod.metadata.uid in self._incomplete:
            return None
        peers, waiting = sorted(self._seen.peers_of(pod), key=demand.order), []
        size = size or self._seen.size_of(pod) or len(peers)
        bound = [peer for peer in peers if peer.spec.node_name in self._numbers]
        for peer in bound if len(bound) >= size else ():
            node = self._world.node(self._numbers[peer.spec.node_name])
            state = checkpoint_of(node).pods.get(peer.metadata.uid)
            if state and state.stage == "waiting" and not node_object.outage_of(self._world, node):
                waiting.append(Tenant(peer, node, state))
        if len(waiting) >= size:
            return waiting[:size]
        self._incomplete |= {peer.metadata.uid for peer in peers}
        return None

    def _tell(self, name: str, node: Node) -> Told:
        world, setup, seen = self._world, self._setup, self._seen.node(name)
        outage, chips = node_object.outage_of(world, node), self._chips(node)
        first = [*node_object.writes(setup, name, node, chips, outage, self._endpoint, seen)]
        first += cordons.writes(name, node, seen)
        states, times = checkpoint_of(node).pods, []
        rest = self._rank_tables.get(name, [])
        if not outage and "device-plugin" not in node.system.stopped:
            in_use, known = containers.chips_in_use(checkpoint_of(node)), self._seen.device_info
            rest += device_info.writes(setup, name, node, chips, in_use, self._levels, known(name))
        for pod in self._seen.pods_on(name):
            state = states.get(pod.metadata.uid)
            if outage and node.state != "rebooting":
                times += [lost_us := _lost_us(pod, outage)]
                if lost_us is not None and lost_us <= world.now_us:
                    rest += _evictions(pod, is_dead=node.state == "off")
            else:
                times += [state.due_us] if state else []
                rest += _pod_writes(pod, node, state)
        times += [outage.noticed_us] if outage else []
        ahead = (time for time in times if time is not None and (time > world.now_us or not outage))
        return Told(first, rest, min(ahead, default=None))


def _pod_writes(pod: PodObject, node: Node, state: PodState | None) -> Iterator[Write]:
    if state:
        yield from pod_status.writes(Tenant(pod, node, state))
    if pod.metadata.deletion_grace_period_seconds and (not state or state.stage == "ended"):
        yield _deletion(pod, is_final=True)


def _lost_us(pod: PodObject, outage: Outage) -> int | None:
    taint = "unreachable" if outage.status == "Unknown" else "not-ready"
    tolerated_us = demand.tolerance_us(pod, f"node.kubernetes.io/{taint}")
    return None if tolerated_us is None else outage.noticed_us + tolerated_us


def _evictions(pod: PodObject, *, is_dead: bool) -> Iterator[Write]:
    """As the taint manager's. On a node that may still run it, a pod then stays Terminating."""
    if not pod.is_over or (is_dead and not pod.has_ended):
        marks = [{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}]
        status = {"conditions": marks, **({"phase": "Failed"} if is_dead else {})}
        yield Write("PATCH", f"{pod.path}/status", {"status": status})
        yield _deletion(pod, is_final=is_dead)


def _deletion(pod: PodObject, *, is_final: bool) -> Write:
    options = {"preconditions": {"uid": pod.metadata.uid}}
    return Write("DELETE", pod.path, options | ({"gracePeriodSeconds": 0} if is_final else {}))
